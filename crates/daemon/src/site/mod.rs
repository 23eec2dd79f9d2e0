//! One site's daemon.
//!
//! ```text
//! transport, drivers --> engine (ledger) --> commit (disk) --> transport, drivers
//! ```

mod commit;
mod drivers;
mod engine;
mod history;
mod options;
mod start;
mod transport;

use std::sync::Arc;

use sublet_client::internal::Connections;
use sublet_ledger::{Command, Config, Event, Ledger, Name, Record, Start};
use sublet_proto::v1::claim_service_server::ClaimServiceServer;
use sublet_proto::v1::history_service_server::HistoryServiceServer;
use sublet_proto::v1::job_service_server::JobServiceServer;
use sublet_proto::v1::peer_service_server::PeerServiceServer;
use sublet_proto::v1::site_service_server::SiteServiceServer;
use sublet_proto::v1::testbed_service_server::TestbedServiceServer;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Mutex, Semaphore, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::{Code, Status};

pub(crate) use commit::journal::{name_in, restored};
pub(crate) use engine::clock::{boot_id, system_time, wall_micros};
pub use history::store_history;
pub use options::SiteOptions;
pub(crate) use options::find;
pub use start::SiteDaemon;

use self::commit::journal::Journal;
use self::commit::{Committer, Stepped};
use self::drivers::clusters::{self, Clusters};
use self::drivers::hooks::HookRunner;
use self::drivers::polling;
use self::engine::Engine;
use self::history::Recorder;
use self::start::Plan;
use self::transport::links::Links;
use self::transport::{
    claim_service, claims, gauges, job_service, membership, peer_service, service, trading,
};
use crate::server::jobs::MOST_WATCHERS;
use crate::server::{Caller, Metrics, Outcome, REQUEST_BYTES, Trace, call_error};
use crate::store::{Reader, Store};
use crate::{Error, Listener};

const MOST_HISTORY_READERS: usize = 4;

/// What the services share.
struct Site {
    name: Name,
    options: SiteOptions,
    engine: Engine,
    links: Arc<Links>,
    store: Reader,
    /// Dry runs and searches of the audit log take turns.
    searches: Arc<Semaphore>,
    watchers: Arc<Semaphore>,
    /// Those who watch jobs take no place of a workload manager's, or a broker's.
    job_watchers: Arc<Semaphore>,
    /// For claims, which leases must not wait behind.
    peers: Connections,
    /// Each holds the whole store in memory, so there is one at a time.
    backups: Arc<Semaphore>,
    history_readers: Arc<Semaphore>,
    /// Keeps an older reading of the file from overtaking a newer one.
    reloading: Mutex<()>,
    in_force: Arc<parking_lot::Mutex<(Config, String)>>,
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
        let (config, text) = config.map_err(|_| engine::stopped())?.map_err(|error| {
            let message = format!("{error} (the old policy stays in force)");
            call_error(Code::FailedPrecondition, "BAD_SCENARIO", message)
        })?;
        let version = |ledger: &Ledger| ledger.site().config_version;
        let before = self.engine.read(version).await?;
        let event = Event::Command(Command::Reconfigure(config.clone().into()));
        // Told from the ledger's thread, in case this call is dropped on the way.
        let site = self.clone();
        let noted = move |ledger: &Ledger| {
            site.reloaded.send_replace(());
            version(ledger)
        };
        let after = self.engine.submit(caller, event, noted).await?.view;
        *self.in_force.lock() = (config, text);
        Ok((after, after != before))
    }
}

/// A site whose ledger runs.
struct Opened {
    site: Arc<Site>,
    instance: String,
    metrics: Arc<Metrics>,
    committer: JoinHandle<Result<(), Error>>,
    hangups: Signal,
}

impl Opened {
    fn new(
        Plan { options, address, in_force }: Plan,
        store: Store,
        stop: CancellationToken,
    ) -> Result<Self, Error> {
        let hangups =
            signal(SignalKind::hangup()).map_err(|error| Error::Halted(error.to_string()))?;
        let (tenure, tls) = (store.tenure(), options.network.tls.clone());
        let (journal, records) = Journal::open(store)?;
        let version = records.iter().find_map(|record| {
            if let Record::Site(site) = record { Some(site.config_version) } else { None }
        });
        let config = in_force.lock().0.clone();
        let start = Start {
            now: journal.clock.now(),
            rebooted: journal.rebooted,
            behind: journal.behind,
            incarnation: wall_micros(),
            observe_only: options.observe_only,
            testbed: options.testbed,
            speedup: options.speedup,
            is_findable: !options.registries.is_empty(),
            recover: options.recover,
        };
        let (ledger, first) = Ledger::open(config, records, start)
            .map_err(|error| Error::at(journal.place(), error))?;
        let recorder = Recorder::new(&ledger, version, journal.history.until(), wall_micros());

        let (name, metrics) = (ledger.site().name.clone(), Arc::<Metrics>::default());
        let (engine, inbox) = Engine::new(journal.clock.clone(), tenure);
        let links = Arc::new(Links::new(name.clone(), address, tls.clone(), engine.clone()));
        let clusters = Arc::new(Clusters::new(&options, engine.clone()));
        let hooks = HookRunner::new(&options, clusters.clone(), engine.clone(), metrics.clone());
        let (instance, store) = (journal.instance.clone(), journal.reader());
        let mut committer =
            Committer::new(journal, links.clone(), hooks, engine.clone(), metrics.clone());
        committer.begin(Stepped::new(&ledger, first, Caller::nobody(Trace::new())))?;
        let committer = inbox.run(ledger, recorder, links.clone(), committer);
        let site = Site {
            name,
            options,
            engine,
            links,
            store,
            watchers: Semaphore::new(MOST_WATCHERS).into(),
            job_watchers: Semaphore::new(MOST_WATCHERS).into(),
            peers: Connections::new(tls),
            searches: Semaphore::new(1).into(),
            backups: Semaphore::new(1).into(),
            history_readers: Semaphore::new(MOST_HISTORY_READERS).into(),
            reloading: Mutex::default(),
            in_force,
            reloaded: watch::Sender::new(()),
            clusters,
            stop,
        };
        Ok(Self { site: site.into(), instance, metrics, committer, hangups })
    }

    async fn serve(self, listener: Listener) -> Result<(), Error> {
        let Self { site, instance, metrics, mut committer, hangups } = self;
        for registry in &site.options.registries {
            let (site, instance, tls) = (site.clone(), instance.clone(), listener.tls.clone());
            let refresh =
                move |registry| membership::refresh(site.clone(), registry, instance.clone());
            tokio::spawn(crate::member::keep(registry.clone(), tls, refresh));
        }
        trading::start(&site, listener.tls.as_ref())?;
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
            "sublet.v1.HistoryService",
        ];
        let peers = PeerServiceServer::new(peer_service::Service(site.clone()));
        let mut routes = Routes::new(peers.max_decoding_message_size(REQUEST_BYTES)).add_service(
            SiteServiceServer::new(service.clone()).max_decoding_message_size(REQUEST_BYTES),
        );
        let (jobs, claims) =
            (job_service::Service(site.clone()), claim_service::Service(site.clone()));
        routes = routes
            .add_service(
                HistoryServiceServer::new(service.clone()).max_decoding_message_size(REQUEST_BYTES),
            )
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
