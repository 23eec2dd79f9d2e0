//! Staying in a registry, and meeting the sites that are in it.

use std::sync::Arc;
use std::time::Duration;

use sublet_client::Address;
use sublet_client::internal::{REGISTRY, endpoint, root_cause};
use sublet_ledger::Event;
use sublet_proto::v1::registry_service_client::RegistryServiceClient;
use sublet_proto::{message, v1};
use tonic::Status;
use tonic::transport::Channel;

use super::Site;
use crate::server::{self, Trace};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(super) async fn keep(site: Arc<Site>, registry: Address, instance: String) {
    let mut client = match endpoint(&registry, site.links.tls.as_ref(), REGISTRY) {
        Ok(endpoint) => {
            RegistryServiceClient::new(endpoint.timeout(Duration::from_secs(5)).connect_lazy())
        }
        Err(error) => return tracing::error!(%registry, "{error}"),
    };
    let (mut pause, mut last) = (FIRST_PAUSE, None);
    loop {
        let outcome = refresh(&site, &mut client, &instance).await.map_err(|it| root_cause(&it));
        pause = *outcome.as_ref().unwrap_or(&LONGEST_PAUSE.min(pause * 2));
        if last.replace(outcome.clone()).as_ref() != Some(&outcome) {
            match outcome {
                Ok(_) => tracing::info!(%registry, "registered"),
                Err(cause) => {
                    tracing::warn!(%registry, "cannot register, and will keep trying: {cause}")
                }
            }
        }
        tokio::time::sleep(pause).await;
    }
}

/// Gives the time until the next refresh.
async fn refresh(
    site: &Site,
    client: &mut RegistryServiceClient<Channel>,
    instance: &str,
) -> Result<Duration, Status> {
    let (name, address) = (site.name.to_string(), site.links.address.to_string());
    let request = message!(v1::RegisterRequest { name, address, instance: instance.to_owned() });
    let lifetime = client.register(request).await?.into_inner().lifetime_seconds;
    // Registering comes first, so of two sites that join together at least one sees the other.
    let members = client.list_sites(v1::ListSitesRequest::default()).await?.into_inner().sites;
    let connected = |ledger: &sublet_ledger::Ledger| {
        ledger.peers().filter(|peer| peer.connected).map(|peer| peer.name).collect::<Vec<_>>()
    };
    // A peer that is heard is where it is thought to be, whatever an old entry says.
    let connected = site.engine.read(connected).await?;
    for member in members.into_iter().filter(|member| *member.name != *site.name) {
        let peer = server::name("name", member.name)?.into();
        let address = server::address(&member.address)?.to_string().into();
        if connected.binary_search(&peer).is_err() {
            site.engine.tell(Trace::new(), Event::Introduced { peer, address }).await;
        }
    }
    let refresh = Duration::try_from_secs_f64(lifetime / 3.0).unwrap_or(LONGEST_PAUSE);
    Ok(refresh.clamp(FIRST_PAUSE, Duration::from_secs(60)))
}
