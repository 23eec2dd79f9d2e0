//! Real brokers, registries and gRPC clients over a grid of emulated sites, or real ones.

mod client;
mod emulator;
mod jobs;
mod layout;
mod real;
mod sites;
mod stage;
mod tally;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::try_join_all;
use sublet_client::{GridOptions, v1};
use sublet_results::{BrokerRun, Failover, GridRun};
use sublet_scenario::{Grid, Scenario, TracedJob, format_seconds, limits};
use tokio::task::JoinSet;

use self::{
    client::Shared, emulator::Emulator, jobs::Load, real::RealSites, sites::Sites, stage::Stage,
    tally::Tally,
};
use crate::processes::{MOST_SITES, Processes};
use crate::{Error, Launch, Progress};

const USUAL_DURATION: f64 = 3600.0;
const USUAL_ADVICE_DURATION: f64 = 10.0;
/// The speed-up is chosen to send about this many jobs in a real second.
const USUAL_PACE: f64 = 1500.0;
const USUAL_PACE_AT_REAL_SITES: f64 = 200.0;
const MOST_JOBS: f64 = 2e7;
const LONGEST_RUN: f64 = 30.0 * 86_400.0;
const STEP: Duration = Duration::from_millis(10);

/// Times are model seconds.
#[derive(Debug, Clone)]
pub struct Options {
    pub launch: Launch,
    /// Each site is a daemon of its own, which borrows and lends.
    pub real_sites: bool,
    pub trace: Option<Vec<TracedJob>>,
    pub duration: Option<f64>,
    pub speedup: Option<f64>,
    pub seed: u64,
    pub interval: f64,
    pub connectivity: f64,
    pub direct: bool,
    pub selector: String,
    pub clients: GridOptions,
    pub service_time: Option<f64>,
    pub advice_only: bool,
    pub kill_broker: Option<f64>,
    pub kill_registry: Option<f64>,
}

fn plan(grid: &Grid, sites: &[layout::Site<'_>], options: &Options) -> Result<(Load, f64), Error> {
    let load = match (&options.trace, options.advice_only) {
        (Some(trace), _) => jobs::replayed(trace, grid.clients, options.duration),
        (None, false) => {
            jobs::made_up(grid, sites, options.duration.unwrap_or(USUAL_DURATION), options.seed)
        }
        (None, true) => {
            let duration = options.duration.unwrap_or(USUAL_ADVICE_DURATION);
            Load { duration, count: 0.0, ..jobs::made_up(grid, sites, f64::INFINITY, options.seed) }
        }
    };
    let pace = if options.real_sites { USUAL_PACE_AT_REAL_SITES } else { USUAL_PACE };
    let usual = match options.advice_only {
        true => 1.0,
        // A small load still gets a few real seconds, so that brokers have time to exchange.
        false => (load.duration / (load.count / pace).max(5.0))
            .round()
            .clamp(1.0, *limits::SPEEDUP.end()),
    };
    let speedup = options.speedup.unwrap_or(usual);
    let kills = options.kill_broker.into_iter().chain(options.kill_registry);
    let longest_service = options.service_time.unwrap_or(0.0) * load.count.max(grid.clients.into());
    let fault = if options.real_sites && grid.sites.is_some_and(|count| count as usize > MOST_SITES)
    {
        format!(
            "one machine is asked to run at most {MOST_SITES} real sites; add --set grid.sites=10"
        )
    } else if sites.iter().all(|site| site.agreements.is_empty()) {
        "no site has an agreement, so none would take a job; \
         add, say, [[agreement]] with to = \"*\" and kind = \"unlimited\""
            .into()
    } else if sites.iter().all(|site| site.cpus == 0) {
        "no site has a node for jobs; give one `nodes`".into()
    } else if load.count > MOST_JOBS {
        format!("{:.0} jobs are over the limit of {MOST_JOBS}; shorten --duration", load.count)
    } else if load.duration.max(longest_service) / speedup > LONGEST_RUN {
        "the run would take over 30 days; raise --speedup".into()
    } else if kills.fold(0.0, f64::max) >= load.duration {
        format!(
            "the run ends after {}, before the kill; name an earlier time",
            format_seconds(load.duration)
        )
    } else {
        return Ok((load, speedup));
    };
    Err(Error::Mismatch(fault))
}

/// Gives `None` if `interrupted` came first. Its daemons are gone when it returns.
pub async fn run(
    scenario: &Scenario,
    options: &Options,
    progress: impl Fn(Progress),
    interrupted: impl Future<Output = ()>,
) -> Result<Option<GridRun>, Error> {
    let mut processes = Processes::default();
    let outcome = tokio::select! {
        run = measure(scenario, options, &mut processes, progress) => run.map(Some),
        () = interrupted => Ok(None),
    };
    processes.stop().await;
    outcome
}

async fn measure(
    scenario: &Scenario,
    options: &Options,
    processes: &mut Processes,
    progress: impl Fn(Progress),
) -> Result<GridRun, Error> {
    let grid = scenario.grid.clone().unwrap_or_default();
    let sites = layout::sites(scenario, &grid, options.seed);
    let (load, speedup) = plan(&grid, &sites, options)?;
    progress(Progress::Starting);
    let mut stage = Stage::with_registries(processes, options).await?;
    let (takers, hosts) = if options.real_sites {
        let real =
            RealSites::start(processes, options, scenario, &sites, &stage.registries, speedup)
                .await?;
        (real.takers, Sites::Real(real.into()))
    } else {
        let emulator = Emulator::new(&sites, speedup);
        stage.serve(&emulator, sites.iter().map(|site| site.name.clone()).collect()).await?;
        (sites.len(), Sites::Emulated(emulator))
    };
    stage.add_brokers(processes, options, speedup, grid.brokers, takers).await?;
    // All arrive at once.
    let arrive = async |_| {
        let client = sublet_client::Grid::new(&stage.registries, options.clients.clone())?;
        Ok::<_, Error>((client.broker().await?.0, client))
    };
    let clients = try_join_all((0..grid.clients).map(arrive)).await?;
    let mut spread = BTreeMap::<String, u32>::new();
    clients.iter().for_each(|(broker, _)| *spread.entry(broker.clone()).or_default() += 1);

    let (before, planned, began) = (stage.statuses().await, load.duration / speedup, hosts.begin());
    let shared = Arc::new(Shared {
        sites: hosts,
        began,
        speedup,
        tally: Tally::new(load.duration, load.unusable).into(),
        advice_until: options.advice_only.then(|| began + Duration::from_secs_f64(planned)),
        killed: OnceLock::new(),
        service_time: options.service_time.map(|time| Duration::from_secs_f64(time / speedup)),
        busy_until: Default::default(),
    });
    let mut sending = JoinSet::new();
    for ((broker, client), jobs) in clients.into_iter().zip(load.clients) {
        sending.spawn(client::send(shared.clone(), client, broker, jobs));
    }
    let (mut kill_broker, mut kill_registry) = (options.kill_broker, options.kill_registry);
    while !matches!(tokio::time::timeout(STEP, sending.join_next()).await, Ok(None)) {
        let done = began.elapsed().as_secs_f64();
        if kill_broker.take_if(|time| *time <= done * speedup).is_some() {
            _ = shared.killed.set((stage.brokers[0].0.clone(), std::time::Instant::now()));
            processes.kill(&stage.brokers[0].0);
        }
        // The one that every client asks first.
        kill_registry
            .take_if(|time| *time <= done * speedup)
            .inspect(|_| processes.kill("registry-1"));
        progress(Progress::Playing { done: done.min(planned), of: planned });
    }
    let seconds = began.elapsed().as_secs_f64();
    let after = stage.statuses().await;

    let [capacity, started, started_twice] = shared.sites.totals().await?;
    let (tally, duration) = (shared.tally.lock(), seconds * speedup);
    let brokers =
        stage.brokers.iter().zip(before.iter().zip(&after)).map(|((name, _), (before, after))| {
            let rate = |counter: fn(&v1::GetBrokerStatusResponse) -> u64| {
                Some((counter(after.as_ref()?) - counter(before.as_ref()?)) as f64 / duration)
            };
            let run = BrokerRun {
                clients: spread.get(name).copied().unwrap_or(0),
                requests: tally.by_broker.get(name).copied().unwrap_or(0),
                exchanged_bytes_per_second: rate(|status| status.exchanged_bytes),
                monitored_bytes_per_second: rate(|status| status.monitored_bytes),
            };
            (name.clone(), run)
        });
    let [all, handled] = [false, true].map(|only| tally.requests(only, duration, capacity));
    // Brokers with a service time are meant to hold their clients up.
    let late = (options.service_time.is_none() && seconds > 1.05 * planned + 0.1).then(|| {
        format!("the run took {seconds:.1} s, not {planned:.1}, so jobs came more slowly than planned; lower --speedup")
    });
    Ok(GridRun {
        jobs: tally.placed + tally.lost + tally.unplaced.values().sum::<u64>(),
        placed: tally.placed,
        redirected: tally.redirected,
        unplaced: tally.unplaced.clone(),
        started_twice,
        lost: tally.lost + started.abs_diff(tally.started()),
        accuracy: all.accuracy,
        accepted_at_first_try: tally.accepted_at_first_try().filter(|_| !options.advice_only),
        refused_needlessly: tally.refused_needlessly().filter(|_| !options.advice_only),
        utilisation: all.utilisation,
        handled,
        all,
        throughput: all.requests as f64 / seconds,
        response_mean_ms: tally.responses.mean() / 1e3,
        response_p99_ms: tally.responses.value_at_quantile(0.99) as f64 / 1e3,
        response_worst_ms: tally.responses.max() as f64 / 1e3,
        brokers: brokers.collect(),
        failover: shared.killed.get().map(|(broker, _)| Failover {
            broker: broker.clone(),
            moved: tally.failovers.len(),
            worst_ms: tally.failovers.iter().max().map_or(0.0, |wait| wait.as_secs_f64() * 1e3),
        }),
        sites: sites.len(),
        real_sites: options.real_sites,
        cpus: capacity,
        duration,
        speedup,
        interval: options.interval.max(sublet_brokering::SHORTEST_INTERVAL * speedup),
        connectivity: options.connectivity,
        direct: options.direct,
        advice_only: options.advice_only,
        warnings: late.into_iter().collect(),
        slices: tally.slices(speedup),
    })
}
