//! The registry: which sites and brokers there are, for as long as they keep saying so.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rand::RngExt;
use sublet_brokering::{BrokerEntry, Directory};
use sublet_client::Address;
use sublet_proto::v1::registry_service_server::{RegistryService, RegistryServiceServer};
use sublet_proto::{message, v1};
use sublet_scenario::limits;
use sublet_scenario::units::{Micros, Name};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::{Code, Request, Response, Status};

use crate::server::{self, Caller, Metrics, Outcome, REQUEST_BYTES, at_most, call_error};
use crate::{Error, Listener};

/// Looking for lapses takes a while among thousands, so it is not done at every call.
const SWEEP_EVERY: Micros = 50_000;
pub(crate) const CLIENTS_NAMED: usize = 10_000;

struct Entry {
    address: Address,
    instance: String,
    takes_jobs: bool,
    heard: Instant,
}

#[derive(Default)]
struct Members {
    sites: BTreeMap<String, Entry>,
    directory: Directory,
    now: Micros,
    swept: Micros,
}

struct Registry {
    lifetime: Duration,
    started: Instant,
    members: Mutex<Members>,
    metrics: Arc<Metrics>,
}

fn full(count: usize, members: &str) -> Status {
    let (reason, message) =
        (members.to_uppercase(), format!("the registry has {count} {members}, its limit"));
    call_error(Code::ResourceExhausted, &format!("TOO_MANY_{reason}"), message)
}

fn listed((name, entry): (&Name, &BrokerEntry)) -> v1::Broker {
    message!(v1::Broker {
        name: name.to_string(),
        address: entry.address.clone(),
        clients: entry.clients,
        placements_per_second: entry.load,
        faults: entry.faults,
        suspect: entry.suspect,
    })
}

impl Registry {
    fn members(&self) -> MutexGuard<'_, Members> {
        let mut members = self.members.lock();
        let now = self.started.elapsed().as_micros() as Micros;
        members.now = now;
        if now >= members.swept + SWEEP_EVERY {
            members.swept = now;
            members.directory.lapse(now, self.lifetime.as_micros() as Micros);
            for (site, _) in
                members.sites.extract_if(.., |_, entry| entry.heard.elapsed() > self.lifetime)
            {
                tracing::info!(site, "lapsed");
            }
        }
        members
    }

    fn taken(&self, what: &str, name: &str, address: &dyn std::fmt::Display) -> Status {
        let message = format!(
            "another {what} is registered as {name}, at {address}; \
             stop that daemon and wait {:?}, or rename this one",
            self.lifetime
        );
        call_error(Code::AlreadyExists, "NAME_TAKEN", message)
    }

    fn admit_site(&self, site: String, new: Entry) -> Result<(), Status> {
        let sites = &mut self.members().sites;
        match sites.get(&site) {
            Some(old) if old.instance != new.instance => {
                return Err(self.taken("data folder", &site, &old.address));
            }
            Some(_) => {}
            None if sites.len() >= limits::MEMBERS => return Err(full(sites.len(), "sites")),
            None => tracing::info!(site, address = %new.address, "joined"),
        }
        sites.insert(site, new);
        Ok(())
    }

    fn admit_broker(
        &self,
        broker: &str,
        address: String,
        load: v1::BrokerLoad,
    ) -> Result<(), Status> {
        let clients = at_most("clients", load.clients, CLIENTS_NAMED)?.into_iter();
        let clients = clients.map(|client| server::name("clients", client).map(Name::from));
        let clients = clients.collect::<Result<Vec<_>, _>>()?;
        let Members { directory, now, .. } = &mut *self.members();
        match directory.brokers.get(broker) {
            // A broker stores nothing, so one that has been reported dead may come back anywhere.
            Some(old) if old.address != address && !old.suspect => {
                return Err(self.taken("broker", broker, &old.address));
            }
            Some(_) => {}
            None if directory.brokers.len() >= limits::BROKERS => {
                return Err(full(limits::BROKERS, "brokers"));
            }
            None => tracing::info!(broker, address, "joined"),
        }
        let load = Some(load.placements_per_second).filter(|rate| rate.is_finite()).unwrap_or(0.0);
        directory.register(*now, &broker.into(), address, load, &clients);
        Ok(())
    }
}

#[tonic::async_trait]
impl RegistryService for Registry {
    async fn register(
        &self,
        request: Request<v1::RegisterRequest>,
    ) -> Outcome<v1::RegisterResponse> {
        let (caller, request) = Caller::of(request)?;
        let (name, address) =
            (server::name("name", request.name)?, server::address(&request.address)?);
        if let Some(load) = request.broker {
            caller.must_be_broker(Some(&name))?;
            self.admit_broker(&name, address.to_string(), load)?;
        } else {
            caller.must_be_site(&name)?;
            let (instance, takes_jobs) =
                (server::name("instance", request.instance)?, request.takes_jobs);
            self.admit_site(name, Entry { address, instance, takes_jobs, heard: Instant::now() })?;
        }
        let lifetime_seconds = self.lifetime.as_secs_f64();
        Ok(Response::new(message!(v1::RegisterResponse { lifetime_seconds })))
    }

    async fn list_sites(
        &self,
        request: Request<v1::ListSitesRequest>,
    ) -> Outcome<v1::ListSitesResponse> {
        Caller::of(request)?;
        let member = |(name, entry): (&String, &Entry)| {
            message!(v1::Member {
                name: name.clone(),
                address: entry.address.to_string(),
                silent_seconds: entry.heard.elapsed().as_secs_f64(),
                takes_jobs: entry.takes_jobs,
            })
        };
        let sites = self.members().sites.iter().map(member).collect();
        Ok(Response::new(message!(v1::ListSitesResponse { sites })))
    }

    async fn list_brokers(
        &self,
        request: Request<v1::ListBrokersRequest>,
    ) -> Outcome<v1::ListBrokersResponse> {
        Caller::of(request)?;
        let brokers = self.members().directory.brokers.iter().map(listed).collect();
        Ok(Response::new(message!(v1::ListBrokersResponse { brokers })))
    }

    async fn pick_broker(
        &self,
        request: Request<v1::PickBrokerRequest>,
    ) -> Outcome<v1::PickBrokerResponse> {
        let (_, request) = Caller::of(request)?;
        let client = server::name("client", request.client)?.into();
        let avoid = at_most("avoid", request.avoid, limits::BROKERS)?;
        let chance = request.random.then(|| rand::make_rng::<rand_xoshiro::SplitMix64>().random());
        let Members { directory, now, .. } = &mut *self.members();
        let picked = directory.pick(*now, &client, &avoid, chance).ok_or_else(|| {
            call_error(
                Code::NotFound,
                "NO_BROKER",
                "the registry has none; start one with `sublet serve broker`",
            )
        })?;
        let broker = directory.brokers.get_key_value(&picked).map(listed);
        Ok(Response::new(message!(v1::PickBrokerResponse { broker })))
    }

    async fn report_fault(
        &self,
        request: Request<v1::ReportFaultRequest>,
    ) -> Outcome<v1::ReportFaultResponse> {
        let broker = server::name("broker", Caller::of(request)?.1.broker)?;
        let Members { directory, now, .. } = &mut *self.members();
        directory.report_fault(*now, &broker);
        Ok(Response::new(v1::ReportFaultResponse::default()))
    }
}

/// Serves until `stop`. A member lapses after `lifetime` without a word.
pub async fn serve_registry(
    listener: Listener,
    lifetime: Duration,
    stop: CancellationToken,
) -> Result<(), Error> {
    let (members, metrics) = (Mutex::default(), Arc::<Metrics>::default());
    let registry = Arc::new(Registry { lifetime, started: Instant::now(), members, metrics });
    let service =
        RegistryServiceServer::from_arc(registry.clone()).max_decoding_message_size(REQUEST_BYTES);
    let metrics = registry.metrics.clone();
    let gauges = move || {
        let (mut gauges, members) = (server::Gauges::default(), registry.members());
        gauges.gauge(
            "members",
            "Sites that are registered",
            [(vec![], members.sites.len() as f64)],
        );
        let brokers = members.directory.brokers.iter();
        let clients = brokers
            .map(|(name, broker)| (vec![("broker", name.to_string())], broker.clients.into()));
        gauges.gauge("broker_clients", "Clients that use a broker", clients);
        std::future::ready(gauges)
    };
    listener
        .serve(Routes::new(service), &["sublet.v1.RegistryService"], metrics, gauges, stop)
        .await
}
