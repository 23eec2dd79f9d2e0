//! One site's daemon.
//!
//! ```text
//! transport, drivers --> engine (ledger) --> commit (disk) --> transport, drivers
//! ```

mod commit;
mod drivers;
mod engine;
mod transport;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sublet_client::internal::Connections;
use sublet_client::{Address, Identity};
use sublet_ledger::{Command, Config, Event, Ledger, Name, Start};
use sublet_proto::v1::claim_service_server::ClaimServiceServer;
use sublet_proto::v1::job_service_server::JobServiceServer;
use sublet_proto::v1::peer_service_server::PeerServiceServer;
use sublet_proto::v1::site_service_server::SiteServiceServer;
use sublet_proto::v1::testbed_service_server::TestbedServiceServer;
use sublet_scenario::{Loader, Pool, Scenario, quote, suggest};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Mutex, Semaphore, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::{Code, Status};

pub(crate) use commit::journal::restored;
pub(crate) use engine::clock::{boot_id, system_time, wall_micros};

use self::commit::journal::Journal;
use self::commit::{Committer, Stepped};
use self::drivers::clusters::{self, Clusters};
use self::drivers::hooks::HookRunner;
use self::drivers::polling;
use self::engine::Engine;
use self::transport::links::Links;
use self::transport::{
    claim_service, claims, gauges, job_service, membership, peer_service, service, trading,
};
use crate::server::jobs::MOST_WATCHERS;
use crate::server::{Caller, Metrics, Outcome, REQUEST_BYTES, Trace, call_error};
use crate::store::Reader;
use crate::{Error, Listener, Network};

#[derive(Debug, Clone)]
pub struct SiteOptions {
    pub file: PathBuf,
    pub loader: Loader,
    pub name: String,
    pub data: PathBuf,
    /// The data folder goes when the daemon does.
    pub throwaway: bool,
    pub network: Network,
    pub advertise: Option<Address>,
    pub registries: Vec<Address>,
    pub market: Option<Address>,
    /// Whether the market bids for its short workloads.
    pub bids: bool,
    pub observe_only: bool,
    /// The data folder replaces one that was lost.
    pub recover: bool,
    pub testbed: bool,
    pub speedup: Option<f64>,
}

pub(crate) fn find<'a>(
    scenario: &'a Scenario,
    file: &Path,
    name: &str,
) -> Result<&'a sublet_scenario::Site, Error> {
    scenario.site(name).ok_or_else(|| {
        let remedy = suggest(name, scenario.sites.iter().map(|site| site.name.as_str()));
        Error::at(file, format!("has no site {}; {remedy}", quote(name)))
    })
}

impl SiteOptions {
    fn read_config(&self) -> Result<Config, Error> {
        let scenario = self.loader.clone().for_daemon().load(&self.file)?;
        let site = find(&scenario, &self.file, &self.name)?;
        let driven = || {
            site.pools.iter().filter(|pool| pool.hooks.driver.is_some() && !pool.nodes.is_empty())
        };
        if driven().next().is_some() && self.network.tls.is_none() && !self.observe_only {
            let remedy = "has a `driver`, whose agents take orders only over mutual TLS; give --tls (see `sublet certs`)";
            return Err(Error::at(&self.file, remedy));
        }
        let has_workload = |pool: &Pool| {
            site.workloads.iter().any(|workload| workload.pool == pool.name && !workload.jobs)
        };
        if let Some(Pool { name, .. }) = driven().find(|pool| !has_workload(pool)) {
            let remedy = format!(
                "the pool {name} has a `driver` and no workload for its cluster's own jobs, so they would count for nothing; add one"
            );
            return Err(Error::at(&self.file, remedy));
        }
        Ok(Config::new(&scenario, site))
    }
}

/// What the services share.
struct Site {
    name: Name,
    options: SiteOptions,
    engine: Engine,
    links: Arc<Links>,
    audit: Reader,
    /// Dry runs and searches of the audit log take turns.
    searches: Arc<Semaphore>,
    watchers: Arc<Semaphore>,
    /// Those who watch jobs take no place of a workload manager's, or a broker's.
    job_watchers: Arc<Semaphore>,
    /// For claims, which leases must not wait behind.
    peers: Connections,
    /// Each holds the whole store in memory, so there is one at a time.
    backups: Arc<Semaphore>,
    /// Keeps an older reading of the file from overtaking a newer one.
    reloading: Mutex<()>,
    reloaded: watch::Sender<()>,
    clusters: Arc<Clusters>,
    stop: CancellationToken,
}

impl Site {
    async fn obey<T: Default>(&self, caller: Caller, command: Command) -> Outcome<T> {
        self.engine.submit(caller, Event::Command(command), |_| ()).await?;
        Ok(tonic::Response::new(T::default()))
    }

    /// Gives the version now in force, and whether it is new.
    async fn reload(self: &Arc<Self>, caller: Caller) -> Result<(u64, bool), Status> {
        let (_turn, site) = (self.reloading.lock().await, self.clone());
        let config = tokio::task::spawn_blocking(move || site.options.read_config()).await;
        let config = config.map_err(|_| engine::stopped())?.map_err(|error| {
            let message = format!("{error} (the old policy stays in force)");
            call_error(Code::FailedPrecondition, "BAD_SCENARIO", message)
        })?;
        let version = |ledger: &Ledger| ledger.site().config_version;
        let before = self.engine.read(version).await?;
        let event = Event::Command(Command::Reconfigure(config.into()));
        // Told from the ledger's thread, in case this call is dropped on the way.
        let site = self.clone();
        let noted = move |ledger: &Ledger| {
            site.reloaded.send_replace(());
            version(ledger)
        };
        let after = self.engine.submit(caller, event, noted).await?.view;

        Ok((after, after != before))
    }
}

/// A daemon that has its sockets and its data, and has yet to serve.
pub struct SiteDaemon {
    pub listener: Listener,
    site: Arc<Site>,
    instance: String,
    metrics: Arc<Metrics>,
    committer: JoinHandle<Result<(), Error>>,
    hangups: Signal,
}

impl SiteDaemon {
    pub async fn start(options: SiteOptions, stop: CancellationToken) -> Result<Self, Error> {
        let hangups =
            signal(SignalKind::hangup()).map_err(|error| Error::Halted(error.to_string()))?;
        let config = options.read_config()?;
        let listener = options.network.clone().bind(&Identity::Site(options.name.clone())).await?;
        let address = listener.advertised(options.advertise.as_ref())?;

        let (journal, records) = Journal::open(&options.data, options.throwaway)?;
        let start = Start {
            now: journal.clock.now(),
            rebooted: journal.rebooted,
            incarnation: wall_micros(),
            observe_only: options.observe_only,
            testbed: options.testbed,
            speedup: options.speedup,
            is_findable: !options.registries.is_empty(),
            recover: options.recover,
        };
        let (ledger, first) = Ledger::open(config, records, start)
            .map_err(|error| Error::at(&options.data, error))?;

        let (name, metrics) = (ledger.site().name.clone(), Arc::<Metrics>::default());
        let (engine, inbox) = Engine::new(journal.clock.clone());
        let links =
            Arc::new(Links::new(name.clone(), address, listener.tls.clone(), engine.clone()));
        let clusters = Arc::new(Clusters::new(&options, engine.clone()));
        let hooks = HookRunner::new(&options, clusters.clone(), engine.clone(), metrics.clone());
        let (instance, audit) = (journal.instance.clone(), journal.reader());
        let mut committer =
            Committer::new(journal, links.clone(), hooks, engine.clone(), metrics.clone());
        committer.begin(Stepped::new(&ledger, first, Caller::nobody(Trace::new())))?;
        let committer = inbox.run(ledger, links.clone(), committer);
        let site = Site {
            name,
            options,
            engine,
            links,
            audit,
            watchers: Semaphore::new(MOST_WATCHERS).into(),
            job_watchers: Semaphore::new(MOST_WATCHERS).into(),
            peers: Connections::new(listener.tls.clone()),
            searches: Semaphore::new(1).into(),
            backups: Semaphore::new(1).into(),
            reloading: Mutex::default(),
            reloaded: watch::Sender::new(()),
            clusters,
            stop,
        };
        Ok(Self { listener, site: site.into(), instance, metrics, committer, hangups })
    }

    /// Serves until it is stopped, or until a write fails.
    pub async fn serve(self) -> Result<(), Error> {
        let Self { listener, site, instance, metrics, mut committer, hangups } = self;
        for registry in &site.options.registries {
            let (site, instance, tls) = (site.clone(), instance.clone(), listener.tls.clone());
            let refresh =
                move |registry| membership::refresh(site.clone(), registry, instance.clone());
            tokio::spawn(crate::member::keep(registry.clone(), tls, refresh));
        }
        if let Some(address) = &site.options.market {
            let (site, market) = (
                site.clone(),
                sublet_client::Market::connect_lazily(address, listener.tls.as_ref())?,
            );
            tokio::spawn(crate::member::keep_calling("market", address.clone(), move || {
                trading::trade(site.clone(), market.clone())
            }));
        }
        tokio::spawn(reload_on(hangups, site.clone()));
        tokio::spawn(claims::keep(site.clone()));
        if !site.options.testbed {
            tokio::spawn(polling::keep(site.clone()));
        }
        // A testbed that only observes is told its demand, whatever cluster the file names.
        if !(site.options.testbed && site.options.observe_only) {
            tokio::spawn(clusters::keep(site.clone()));
        }

        let service = service::Service(site.clone());
        let mut services = vec![
            "sublet.v1.SiteService",
            "sublet.v1.PeerService",
            "sublet.v1.JobService",
            "sublet.v1.ClaimService",
        ];
        let peers = PeerServiceServer::new(peer_service::Service(site.clone()));
        let mut routes = Routes::new(peers.max_decoding_message_size(REQUEST_BYTES)).add_service(
            SiteServiceServer::new(service.clone()).max_decoding_message_size(REQUEST_BYTES),
        );
        let (jobs, claims) =
            (job_service::Service(site.clone()), claim_service::Service(site.clone()));
        routes = routes
            .add_service(JobServiceServer::new(jobs).max_decoding_message_size(REQUEST_BYTES))
            .add_service(ClaimServiceServer::new(claims).max_decoding_message_size(REQUEST_BYTES));
        if site.options.testbed {
            routes = routes.add_service(
                TestbedServiceServer::new(service).max_decoding_message_size(REQUEST_BYTES),
            );
            services.push("sublet.v1.TestbedService");
        }
        let engine = site.engine.clone();
        let gauges = move || {
            let engine = engine.clone();
            async move { engine.read(gauges::read).await.unwrap_or_default() }
        };
        let serving = listener.serve(routes, &services, metrics, gauges, site.stop.clone());
        tokio::pin!(serving);
        let served = tokio::select! {
            served = &mut serving => served,
            ended = outcome(&mut committer) => {
                // It stops as it would on a signal, so that health watchers and streams are told.
                site.stop.cancel();
                _ = serving.await;
                return Err(ended.err().unwrap_or_else(crashed));
            }
        };
        site.engine.stop();
        outcome(&mut committer).await.and(served)
    }
}

async fn outcome(committer: &mut JoinHandle<Result<(), Error>>) -> Result<(), Error> {
    committer.await.unwrap_or_else(|_| Err(crashed()))
}

fn crashed() -> Error {
    Error::Halted(
        "the daemon met a fault of its own; nothing acknowledged is lost, so restart it".into(),
    )
}

async fn reload_on(mut hangups: Signal, site: Arc<Site>) {
    while hangups.recv().await.is_some() {
        match site.reload(Caller::nobody(Trace::new())).await {
            Ok((version, changed)) => tracing::info!(version, changed, "reloaded"),
            Err(status) => tracing::error!("{}", status.message()),
        }
    }
}
