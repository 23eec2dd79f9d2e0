//! One validation, from prediction to verdict.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use sublet_client::v1;
use sublet_evaluator::replay::{Holding, Script, total_range};
use sublet_evaluator::{Prediction, predict};
use sublet_results::{Delay, Harm, Sample, Validation};
use sublet_scenario::{Scenario, format_seconds};

use crate::federation::Federation;
use crate::measure::{self, Readings};
use crate::play::{SiteReadings, play};
use crate::processes::Processes;
use crate::sized::{self, Emulated};
use crate::{Daemons, Error, Launch, faults, verdict};

const USUAL_DURATION: f64 = 8000.0;
const USUAL_SPEEDUP: f64 = 200.0;
/// Real seconds between events, so that each has settled before the next.
const GAP: f64 = 0.005;
/// Likewise, and for the market to have heard of it. News that misses a clearing waits for the next.
const MARKET_GAP: f64 = 0.03;
/// Real seconds between a market's clearings, for its nodes to be delivered in good time.
const CLEARING_GAP: f64 = 0.2;
const SAMPLES: f64 = 400.0;
/// Real seconds between samples, at the least.
const SAMPLE_GAP: f64 = 0.02;
const LONGEST_RUN: f64 = 366.0 * 86_400.0;

#[derive(Debug, Clone)]
pub struct Options {
    /// In model seconds.
    pub duration: Option<f64>,
    /// `None` is that of running daemons, if they have one.
    pub speedup: Option<f64>,
    pub tolerance: f64,
    pub prediction: sublet_evaluator::Options,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Progress {
    Predicting,
    Starting,
    /// In real seconds.
    Playing {
        done: f64,
        of: f64,
    },
}

/// What the model says before any daemon is driven.
struct Plan {
    script: Script,
    duration: f64,
    speedup: f64,
    sample_times: Vec<f64>,
    replay: sublet_evaluator::replay::Replay,
    predicted: Prediction,
    range: Option<[f64; 2]>,
    warnings: Vec<String>,
}

impl Plan {
    fn new(mut scenario: Scenario, options: &Options, speedup: f64) -> Result<Self, Error> {
        let (mut duration, mut warnings) = (options.duration.unwrap_or(USUAL_DURATION), Vec::new());
        if let Some(recordings) = &mut scenario.recordings {
            if options.duration > Some(recordings.duration) {
                warnings.push(format!(
                    "the recordings end after {}, and so does the run",
                    format_seconds(recordings.duration)
                ));
            }
            // The prediction, too, is for the part that is played.
            duration = duration.min(recordings.duration);
            recordings.duration = duration;
        }
        if let Some(market) =
            scenario.market.as_ref().filter(|market| market.clear_every / speedup < CLEARING_GAP)
        {
            warnings.push(format!(
                "at this pace the market has little time between clearings; try --speedup {}",
                (market.clear_every / CLEARING_GAP).floor().max(1.0)
            ));
        }
        let seed = options.prediction.seed;
        let gap = if scenario.market.is_some() { MARKET_GAP } else { GAP };
        let script = Script::new(&scenario, seed, duration, gap * speedup)?;
        if script.end / speedup > LONGEST_RUN {
            return Err(Error::Mismatch("the run would take over a year; raise --speedup".into()));
        }
        let samples = (duration / speedup / SAMPLE_GAP).clamp(1.0, SAMPLES).floor();
        let sample_times: Vec<f64> = (0..samples as usize)
            .map(|index| script.start + duration * (index as f64 + 0.5) / samples)
            .collect();
        Ok(Self {
            replay: script.replay(&scenario, &sample_times)?,
            predicted: predict(&scenario, &options.prediction)?,
            range: scenario
                .recordings
                .is_none()
                .then(|| total_range(&scenario, seed, 0.0, duration))
                .transpose()?,
            script,
            duration,
            speedup,
            sample_times,
            warnings,
        })
    }
}

/// Gives `None` if `interrupted` came first. Daemons that it started are gone when it returns.
pub async fn validate(
    scenario: &Scenario,
    daemons: &Daemons,
    options: &Options,
    progress: impl Fn(Progress),
    interrupted: impl Future,
) -> Result<Option<Validation>, Error> {
    let mut processes = Processes::default();
    let outcome = tokio::select! {
        outcome = run(scenario, daemons, options, &progress, &mut processes) => outcome.map(Some),
        _ = interrupted => Ok(None),
    };
    processes.stop().await;
    if let (Daemons::Standing { testbed, faults }, false) =
        (daemons, matches!(outcome, Ok(Some(_))))
    {
        for fault in faults {
            _ = testbed.mend(&fault.service).await;
        }
    }
    outcome
}

async fn run(
    scenario: &Scenario,
    daemons: &Daemons,
    options: &Options,
    progress: &impl Fn(Progress),
    processes: &mut Processes,
) -> Result<Validation, Error> {
    let plan = async |speedup: f64| {
        progress(Progress::Predicting);
        let (scenario, options) = (scenario.clone(), options.clone());
        let plan = tokio::task::spawn_blocking(move || Plan::new(scenario, &options, speedup));
        plan.await.map_err(|error| Error::Broken(error.to_string()))?
    };
    let running = async |registry, tls: Option<_>| {
        let federation = Federation::find(&registry, tls.as_ref(), scenario).await?;
        let theirs = federation
            .statuses()
            .await?
            .iter()
            .map(|status| status.speedup)
            .find(|speedup| *speedup != 1.0);
        Ok::<_, Error>((
            federation,
            plan(options.speedup.or(theirs).unwrap_or(USUAL_SPEEDUP)).await?,
        ))
    };
    let (federation, plan) = match daemons {
        Daemons::Launch(launch) => {
            Launch::check(scenario)?;
            let plan = plan(options.speedup.unwrap_or(USUAL_SPEEDUP)).await?;
            progress(Progress::Starting);
            let registry = processes.start(launch, scenario).await?;
            (Federation::find(&registry, None, scenario).await?, plan)
        }
        Daemons::Running { registry, tls } => running(registry.clone(), tls.clone()).await?,
        Daemons::Standing { testbed, .. } => {
            running(testbed.registry()?, Some(testbed.tls()?)).await?
        }
    };
    let (testbed, list) = match daemons {
        Daemons::Standing { testbed, faults } => {
            (Some(testbed), faults::check(faults, testbed, plan.duration)?)
        }
        _ => (None, Vec::new()),
    };
    let (seed, speedup, duration) = (options.prediction.seed, plan.speedup, plan.duration);
    let began = federation.reset(seed, speedup).await?;
    let real_seconds = plan.script.end / plan.speedup;
    let played = |time: f64| {
        progress(Progress::Playing {
            done: real_seconds.min(time / plan.speedup),
            of: real_seconds,
        })
    };
    let faulty: Vec<_> = list.iter().map(|fault| fault.service.as_str()).collect();
    let emulated = scenario.sites.iter().map(|site| Emulated::all(site, seed)).collect();
    let playing = play(
        (&federation, emulated),
        &plan.script,
        &plan.sample_times,
        speedup,
        &faulty,
        began,
        &played,
    );
    let start = began + Duration::from_secs_f64(plan.script.start / speedup);
    let breaking = async {
        let Some(testbed) = testbed else { return Ok(()) };
        faults::inflict(&list, testbed, start, duration, speedup).await
    };
    let (by_site, ()) = tokio::try_join!(playing, breaking)?;
    if let Some(testbed) = testbed.filter(|_| !list.is_empty()) {
        testbed.await_health().await?;
    }

    let longest_move = scenario.longest_move() / plan.speedup;
    let after =
        accounts_once_moved(&federation, Duration::from_secs_f64(2.0 * longest_move + 1.0)).await?;
    let mut run = judge(scenario, plan, options.tolerance, &by_site, after)?;
    if !list.is_empty() {
        let unheard = faults::unheard_cost(scenario, &by_site, duration, speedup);
        let cost = run.measured.costs.total + unheard - run.replayed.costs.total;
        let accounts_agree =
            faults::accounts_come_to_agree(&federation, scenario, seed, speedup).await?;
        let failure = "after healing, a lender's and a borrower's accounts differ";
        (run.passed, run.failures) =
            (accounts_agree, Vec::from_iter((!accounts_agree).then(|| failure.into())));
        run.faults = Some(Harm { list, cost, unheard, accounts_agree });
    }
    Ok(run)
}

async fn accounts_once_moved(
    federation: &Federation,
    patience: Duration,
) -> Result<Vec<v1::GetAccountsResponse>, Error> {
    let deadline = Instant::now() + patience;
    loop {
        let accounts = federation.each(async |site| site.accounts().await).await?;
        let moving = accounts
            .iter()
            .flat_map(|site| &site.holders)
            .any(|holder| holder.moves_ended < holder.moves);
        if !moving || Instant::now() > deadline {
            return Ok(accounts);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

fn judge(
    scenario: &Scenario,
    plan: Plan,
    tolerance: f64,
    by_site: &[SiteReadings],
    after: Vec<v1::GetAccountsResponse>,
) -> Result<Validation, Error> {
    let readings = by_site.iter().zip(after).map(|(site, after)| match &site.accounts[..] {
        [start, end] if end.clock_seconds > start.clock_seconds => {
            Ok(Readings { start: start.clone(), end: end.clone(), after })
        }
        _ => Err(Error::Broken(format!("the accounts of {} cover no time", after.site))),
    });
    let mut usage = measure::usage(scenario, &readings.collect::<Result<Vec<_>, _>>()?);
    let emulated = scenario.sites.iter().zip(by_site).flat_map(|(site, site_readings)| {
        site_readings
            .emulated
            .iter()
            .map(|(name, emulated)| (format!("{}/{name}", site.name), emulated.work.clone()))
    });
    let work: BTreeMap<String, _> = emulated.collect();
    for (index, work) in measure::workload_names(scenario)
        .enumerate()
        .filter_map(|(index, name)| Some((index, work.get(&name)?)))
    {
        usage.add_work(index, work, plan.duration);
    }
    let (queues, jobs) = sized::runs(scenario, &work);
    let (measured, replayed) = (usage.figures(scenario), plan.replay.figures);
    let mut failures = verdict::differences(&measured, &replayed, tolerance);
    failures.extend(verdict::work_differences(scenario, &measured, &replayed, tolerance));
    failures
        .extend(plan.range.and_then(|range| {
            verdict::outside(&measured.costs, &replayed.costs, range, tolerance)
        }));

    let delays: Vec<f64> = by_site.iter().flat_map(|site| site.delays.iter().copied()).collect();
    let mean = delays.iter().sum::<f64>() / delays.len().max(1) as f64;
    let delay = Delay {
        mean_ms: mean * 1000.0,
        worst_ms: delays.iter().copied().fold(0.0, f64::max) * 1000.0,
        explains: verdict::share(
            measure::cost_of_delay(scenario, &usage, mean * plan.speedup),
            &replayed.costs,
        ),
    };
    let mut warnings = plan.warnings;
    if measured.sites.values().all(|site| site.borrowed == 0.0) {
        warnings
            .push("nothing was borrowed, so this run shows little; try a longer --duration".into());
    }
    if delay.explains > tolerance / 2.0 {
        warnings.push("delays take up much of the tolerance at this pace; lower --speedup".into());
    }

    let names: Vec<String> = measure::workload_names(scenario).collect();
    let sample = |(index, (time, replayed)): (usize, (&f64, Vec<Holding>))| {
        let sites = by_site.iter().filter_map(|site| site.samples.get(index));
        let all: BTreeMap<_, _> = sites.flat_map(|site| &site.workloads).collect();
        let live = names.iter().map(|name| all.get(name).copied().cloned().unwrap_or_default());
        Sample { time: time - plan.script.start, live: live.collect(), replayed }
    };
    Ok(Validation {
        passed: failures.is_empty(),
        error: verdict::error(&measured.costs, &replayed.costs),
        tolerance,
        failures,
        warnings,
        measured,
        replayed,
        predicted: plan.predicted,
        range: plan.range,
        duration: plan.duration,
        speedup: plan.speedup,
        events: plan.script.steps.len(),
        spread_events: plan.script.spread,
        delay,
        faults: None,
        queues,
        jobs,
        samples: plan
            .sample_times
            .iter()
            .zip(plan.replay.holdings)
            .enumerate()
            .map(sample)
            .collect(),
    })
}
