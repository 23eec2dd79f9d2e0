//! The registry: who is in the federation, for as long as they keep saying so.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sublet_client::Address;
use sublet_proto::v1::registry_service_server::{RegistryService, RegistryServiceServer};
use sublet_proto::{message, v1};
use sublet_scenario::limits;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::{Code, Request, Response, Status};

use crate::server::{self, Caller, Metrics, REQUEST_BYTES, refusal};
use crate::{Error, Listener};

struct Entry {
    address: Address,
    instance: String,
    heard: Instant,
}

struct Registry {
    lifetime: Duration,
    members: Mutex<BTreeMap<String, Entry>>,
    metrics: Arc<Metrics>,
}

impl Registry {
    async fn members(&self) -> tokio::sync::MutexGuard<'_, BTreeMap<String, Entry>> {
        let mut members = self.members.lock().await;
        for (site, _) in members.extract_if(.., |_, entry| entry.heard.elapsed() > self.lifetime) {
            tracing::info!(site, "lapsed");
        }
        members
    }
}

#[tonic::async_trait]
impl RegistryService for Registry {
    async fn register(
        &self,
        request: Request<v1::RegisterRequest>,
    ) -> Result<Response<v1::RegisterResponse>, Status> {
        let (caller, request) = Caller::of(request)?;
        let site = server::name("name", request.name)?;
        caller.must_be_site(&site)?;
        let address = server::address(&request.address)?;
        let instance = server::name("instance", request.instance)?;
        let mut members = self.members().await;
        match members.get(&site) {
            Some(entry) if entry.instance != instance => {
                let message = format!(
                    "another data folder is registered as {site}, at {}; \
                     stop that daemon and wait {:?}, or rename this one",
                    entry.address, self.lifetime
                );
                return Err(refusal(Code::AlreadyExists, "NAME_TAKEN", message));
            }
            Some(_) => {}
            None if members.len() >= limits::SITES => {
                let message = format!("the registry has {} sites, its limit", limits::SITES);
                return Err(refusal(Code::ResourceExhausted, "TOO_MANY_SITES", message));
            }
            None => tracing::info!(site, %address, "joined"),
        }
        members.insert(site, Entry { address, instance, heard: Instant::now() });
        let lifetime_seconds = self.lifetime.as_secs_f64();
        Ok(Response::new(message!(v1::RegisterResponse { lifetime_seconds })))
    }

    async fn list_sites(
        &self,
        request: Request<v1::ListSitesRequest>,
    ) -> Result<Response<v1::ListSitesResponse>, Status> {
        Caller::of(request)?;
        let member = |(name, entry): (&String, &Entry)| {
            message!(v1::Member {
                name: name.clone(),
                address: entry.address.to_string(),
                silent_seconds: entry.heard.elapsed().as_secs_f64(),
            })
        };
        let sites = self.members().await.iter().map(member).collect();
        Ok(Response::new(message!(v1::ListSitesResponse { sites })))
    }
}

/// Serves until `stop`. A member lapses after `lifetime` without a word.
pub async fn serve_registry(
    listener: Listener,
    lifetime: Duration,
    stop: CancellationToken,
) -> Result<(), Error> {
    let registry =
        Arc::new(Registry { lifetime, members: Mutex::default(), metrics: Arc::default() });
    let service =
        RegistryServiceServer::from_arc(registry.clone()).max_decoding_message_size(REQUEST_BYTES);
    let metrics = registry.metrics.clone();
    let gauges = move || {
        let registry = registry.clone();
        async move {
            let mut gauges = server::Gauges::default();
            let members = registry.members().await.len() as f64;
            gauges.gauge("members", "Sites that are registered", [(vec![], members)]);
            gauges
        }
    };
    listener
        .serve(Routes::new(service), &["sublet.v1.RegistryService"], metrics, gauges, stop)
        .await
}
