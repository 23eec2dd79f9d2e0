//! A broker: one view of the grid, kept up by the tasks around it. It stores nothing.
//!
//! ```text
//! registries --> roster --> links --> view <-- service
//!                (sites it monitors,    |
//!                brokers it pulls from) +--> queue, if it leads --> sites
//! ```

mod commit;
mod feed;
mod job_service;
mod links;
mod queue;
mod roster;
mod service;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::RngExt;
use sublet_brokering::{SHORTEST_INTERVAL, Selector, View, leader_of};
use sublet_client::internal::Connections;
use sublet_client::{Address, Registry, Tls};
use sublet_proto::v1::broker_service_server::BrokerServiceServer;
use sublet_proto::v1::job_service_server::JobServiceServer;
use sublet_proto::{message, v1};
use sublet_scenario::units::{Micros, Name, micros};
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use self::roster::Roster;
use crate::server::jobs::MOST_WATCHERS;
use crate::server::{Gauges, REQUEST_BYTES};
use crate::{Error, Listener, member};

#[derive(Debug, Clone)]
pub struct BrokerOptions {
    pub name: String,
    pub address: Address,
    pub registries: Vec<Address>,
    pub selector: Selector,
    /// Model seconds between exchanges.
    pub interval: f64,
    pub connectivity: f64,
    /// Whether it passes on what other brokers told it.
    pub relays: bool,
    pub speedup: f64,
}

#[derive(Default)]
struct Traffic {
    exchanges: AtomicU64,
    exchanged_bytes: AtomicU64,
    monitored_bytes: AtomicU64,
}

struct Broker {
    options: BrokerOptions,
    tls: Option<Tls>,
    registries: Vec<Registry>,
    started: Instant,
    view: Mutex<View>,
    roster: Mutex<Roster>,
    roster_changed: Notify,
    view_changed: Notify,
    sites: Connections,
    watchers: Arc<Semaphore>,
    stop: CancellationToken,
    /// When each was last served.
    clients: Mutex<BTreeMap<Name, Instant>>,
    traffic: Traffic,
    /// Calls that walk every site take turns.
    surveys: Semaphore,
}

impl Broker {
    /// In model time.
    fn now(&self) -> Micros {
        micros(self.started.elapsed().as_secs_f64() * self.options.speedup)
    }

    fn leads_queue(&self) -> bool {
        let brokers = self.roster.lock().brokers(&self.options);
        leader_of(&brokers).is_some_and(|leader| **leader == *self.options.name)
    }

    fn status(&self) -> v1::GetBrokerStatusResponse {
        let (brokers, neighbours) = {
            let roster = self.roster.lock();
            let (all, neighbours) =
                (roster.brokers(&self.options), roster.neighbours(&self.options));
            (all.len() as u32, neighbours.into_keys().map(|name| name.to_string()).collect())
        };
        let leads_queue = self.leads_queue();
        let (view, count) = (self.view.lock(), |count: &AtomicU64| count.load(Ordering::Relaxed));
        message!(v1::GetBrokerStatusResponse {
            broker: self.options.name.clone(),
            sites: view.states().count() as u32,
            capacity_cpus: view.states().map(|(_, state)| u64::from(state.capacity)).sum(),
            free_cpus: view.states().map(|(_, state)| u64::from(state.free)).sum(),
            brokers,
            neighbours,
            placements: view.placements(),
            waiting_jobs: view.waiting_jobs(),
            leads_queue,
            exchanges: count(&self.traffic.exchanges),
            exchanged_bytes: count(&self.traffic.exchanged_bytes),
            monitored_bytes: count(&self.traffic.monitored_bytes),
        })
    }

    fn gauges(&self) -> Gauges {
        let (mut all, status) = (Gauges::default(), self.status());
        let one = |value: u64| [(vec![], value as f64)];
        all.gauge("grid_sites", "Sites that the broker can offer", one(status.sites.into()));
        all.gauge("grid_cpus", "Their CPUs", one(status.capacity_cpus));
        all.gauge("grid_free_cpus", "Those that it takes to be free", one(status.free_cpus));
        all.gauge("grid_waiting_jobs", "Jobs in the federation's queue", one(status.waiting_jobs));
        all.total("placements", "Jobs sent to a site", one(status.placements));
        all.total(
            "exchanged_bytes",
            "Traffic with the brokers that it pulls from",
            one(status.exchanged_bytes),
        );
        all.total(
            "monitored_bytes",
            "Traffic from the sites that it monitors",
            one(status.monitored_bytes),
        );
        all
    }
}

impl BrokerOptions {
    fn real_interval(&self) -> Duration {
        Duration::from_secs_f64((self.interval / self.speedup).max(SHORTEST_INTERVAL))
    }
}

/// Serves until `stop`.
pub async fn serve_broker(
    listener: Listener,
    options: BrokerOptions,
    stop: CancellationToken,
) -> Result<(), Error> {
    let tls = listener.tls.clone();
    let registries =
        options.registries.iter().map(|address| Registry::connect_lazily(address, tls.as_ref()));
    let origin = rand::make_rng::<rand_xoshiro::SplitMix64>().random();
    let echo = micros(options.real_interval().as_secs_f64() * options.speedup);
    let broker = Arc::new(Broker {
        registries: registries.collect::<Result<_, _>>()?,
        view: View::new(origin, options.relays, echo).into(),
        options,
        sites: Connections::new(tls.clone()),
        watchers: Semaphore::new(MOST_WATCHERS).into(),
        view_changed: Notify::new(),
        stop: stop.clone(),
        tls,
        started: Instant::now(),
        roster: Mutex::default(),
        roster_changed: Notify::new(),
        clients: Mutex::default(),
        traffic: Traffic::default(),
        surveys: Semaphore::new(2),
    });
    let mut tasks = JoinSet::new();
    tasks.spawn(links::keep(broker.clone()));
    tasks.spawn(queue::lead(broker.clone()));
    for address in broker.options.registries.clone() {
        let (broker, contact) = (broker.clone(), Arc::default());
        let tls = broker.tls.clone();
        tasks.spawn(member::keep(address, tls, move |registry| {
            roster::refresh(broker.clone(), registry, Arc::clone(&contact))
        }));
    }
    let service =
        BrokerServiceServer::from_arc(broker.clone()).max_decoding_message_size(REQUEST_BYTES);
    let jobs = JobServiceServer::new(job_service::Service(broker.clone()))
        .max_decoding_message_size(REQUEST_BYTES);
    let routes = Routes::new(service).add_service(jobs);
    let gauges = move || std::future::ready(broker.gauges());
    listener
        .serve(
            routes,
            &["sublet.v1.BrokerService", "sublet.v1.JobService"],
            Arc::default(),
            gauges,
            stop,
        )
        .await
}
