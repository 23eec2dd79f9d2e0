//! Staying in a registry, and meeting the sites that are in it.

use std::sync::Arc;
use std::time::Duration;

use sublet_client::{Error, Registry};
use sublet_ledger::{Event, Ledger};
use sublet_proto::{message, v1};
use tonic::Code;

use crate::member::refresh_after;
use crate::server::{self, Trace};
use crate::site::Site;

/// Gives the time until the next refresh.
pub(in crate::site) async fn refresh(
    site: Arc<Site>,
    registry: Registry,
    instance: String,
) -> Result<Duration, Error> {
    let (name, address) = (site.name.to_string(), site.links.address.to_string());
    let takes_jobs = site.engine.read(Ledger::takes_jobs).await.map_err(Error::Refused)?;
    let request =
        message!(v1::RegisterRequest { name, address: address.clone(), instance, takes_jobs });
    let lifetime = match registry.register(request).await {
        Err(Error::Refused(status)) if status.code() == Code::AlreadyExists => {
            Err(Error::Refused(status))
        }
        registered => Ok(registered?),
    };
    // Registering comes first, so of two sites that join together at least one sees the other.
    let members = registry.sites().await?;
    // The name may be that of a data folder which this one replaces, and whose guests must be asked
    // what they hold. If it is at another address it may still be running, so they are left alone.
    let has_its_place =
        |member: &v1::Member| *member.name == *site.name && member.address == address;
    if lifetime.is_err() && !members.iter().any(has_its_place) {
        site.engine.tell(Trace::new(), Event::NameTaken).await;
        return lifetime.map(|_| Duration::ZERO);
    }
    let connected = |ledger: &Ledger| {
        let heard = ledger.peers().iter().filter(|(_, peer)| peer.heard.is_some());
        heard.map(|(name, _)| name.clone()).collect::<Vec<_>>()
    };
    // A peer that is heard is where it is thought to be, whatever an old entry says.
    let connected = site.engine.read(connected).await.map_err(Error::Refused)?;
    for member in members.into_iter().filter(|member| *member.name != *site.name) {
        let peer = server::name("name", member.name).map_err(Error::Refused)?.into();
        let address = member.address.parse::<sublet_client::Address>()?.to_string().into();
        if connected.binary_search(&peer).is_err() {
            site.engine.tell(Trace::new(), Event::Listed { peer, address }).await;
        }
    }
    Ok(refresh_after(lifetime?, Duration::from_secs(60)))
}
