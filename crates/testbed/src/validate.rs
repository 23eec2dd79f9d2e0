//! An experiment, from its prediction to the verdict of its last run.

use sublet_client::{Address, Tls};
use sublet_results::{Role, Validation};
use sublet_scenario::{Fault, FaultKind, PolicyKey, Scenario, Stage};
use sublet_validation::{Forecast, Judge, Observation, Plan, Roster, USUAL_TOLERANCE};

use crate::federation::Federation;
use crate::processes::Processes;
use crate::standing::{self, Testbed};
use crate::{Error, Launch, live};

/// A run that the machine could not keep up with is played again at least this much slower, this often at most.
const SLOWER: f64 = 3.0;
const MOST_SLOWINGS: usize = 2;
/// No pace would bring an error of this many tolerances within one.
const OUT_OF_REACH: f64 = 1000.0;
/// Real seconds. It slows down further only within the first, and begins no run over the second unasked.
const SHORT_REPLAY: f64 = 40.0;
const LONGEST_REPLAY: f64 = 600.0;

#[derive(Debug, Clone)]
pub enum Daemons {
    /// None: the real ledgers run in virtual time.
    Virtual,
    /// Started for the experiment, in the way that it asks for.
    Launch(Launch),
    Running {
        registry: Address,
        tls: Option<Tls>,
    },
    Standing(Box<Testbed>),
}

/// What is given here replaces the scenario's `experiment`.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// In model seconds.
    pub duration: Option<f64>,
    /// With none here or in the file, that of running daemons, if they have one.
    pub speedup: Option<f64>,
    pub tolerance: Option<f64>,
    /// Each is run once.
    pub seeds: Option<Vec<u64>>,
    pub faults: Vec<Fault>,
    pub prediction: sublet_evaluator::Options,
    pub keys: Vec<PolicyKey>,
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
    SlowingTo {
        speedup: f64,
    },
}

/// What a validation has started, and must take away however it ends.
#[derive(Default)]
struct Started {
    processes: Processes,
    testbed: Option<Testbed>,
    driven: Option<Federation>,
}

impl Options {
    pub(crate) fn applied_to(&self, scenario: &Scenario) -> Scenario {
        let mut scenario = scenario.clone();
        let experiment = &mut scenario.experiment;
        experiment.duration = self.duration.or(experiment.duration);
        experiment.speedup = self.speedup.or(experiment.speedup);
        experiment.tolerance = self.tolerance.or(experiment.tolerance);
        if let Some(seeds) = &self.seeds {
            (experiment.seeds, experiment.repeats) = (seeds.clone(), 1);
        }
        if !self.faults.is_empty() {
            experiment.faults.clone_from(&self.faults);
        }
        scenario
    }
}

/// On a thread of its own, so that a signal is heard meanwhile.
pub(crate) async fn compute<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, sublet_validation::Error> + Send + 'static,
) -> Result<T, Error> {
    Ok(tokio::task::spawn_blocking(work).await.map_err(Error::broken)??)
}

/// Gives `None` if `interrupted` came first. Daemons that it started are gone when it returns.
pub async fn validate(
    scenario: &Scenario,
    daemons: &Daemons,
    options: &Options,
    progress: impl Fn(Progress),
    interrupted: impl Future,
) -> Result<Option<Validation>, Error> {
    let (mut started, mut scenario) = (Started::default(), options.applied_to(scenario));
    let warning = Plan::fix_duration(&mut scenario, matches!(daemons, Daemons::Virtual))?;
    let outcome = tokio::select! {
        outcome = run(&scenario, daemons, options, &progress, &mut started) => outcome.map(Some),
        _ = interrupted => Ok(None),
    };
    started.processes.stop().await;
    if let Some(testbed) = started.testbed {
        testbed.down().await?;
    } else if let Some(federation) =
        started.driven.filter(|_| !matches!(daemons, Daemons::Launch(_)))
    {
        let testbed =
            if let Daemons::Standing(testbed) = daemons { Some(&**testbed) } else { None };
        live::undo(&scenario.experiment, &federation, testbed).await;
    }
    let mut run = outcome?;
    run.iter_mut().for_each(|run| run.warnings.extend(warning.clone()));
    Ok(run)
}

/// All that the runs of one experiment share.
#[derive(Clone)]
struct Case {
    scenario: Scenario,
    forecast: Forecast,
    keys: Vec<PolicyKey>,
}

impl Case {
    async fn new(scenario: &Scenario, options: &Options) -> Result<Self, Error> {
        let (scenario, keys, mut prediction) =
            (scenario.clone(), options.keys.clone(), options.prediction.clone());
        prediction.seed = scenario.experiment.seeds.first().copied().unwrap_or(prediction.seed);
        compute(move || {
            Ok(Self { forecast: Forecast::new(&scenario, &prediction)?, scenario, keys })
        })
        .await
    }

    async fn judge(
        &self,
        verdict: impl FnOnce(&Judge<'_>) -> Result<Validation, sublet_validation::Error>
        + Send
        + 'static,
    ) -> Result<Validation, Error> {
        let Self { scenario, forecast, keys } = self.clone();
        let tolerance = scenario.experiment.tolerance.unwrap_or(USUAL_TOLERANCE);
        compute(move || {
            verdict(&Judge {
                roster: &Roster::new(&scenario),
                forecast: &forecast,
                keys: &keys,
                tolerance,
            })
        })
        .await
    }

    async fn every_run(
        &self,
        mut play: impl AsyncFnMut(u64) -> Result<Validation, Error>,
    ) -> Result<Validation, Error> {
        let (experiment, mut all) = (&self.scenario.experiment, None::<Validation>);
        for seed in experiment
            .seeds
            .iter()
            .flat_map(|seed| std::iter::repeat_n(*seed, experiment.repeats as usize))
        {
            let run = play(seed).await?;
            all = Some(match all {
                Some(earlier) => earlier.followed_by(run),
                None => run,
            });
        }
        all.ok_or_else(|| Error::Mismatch("the experiment has no run; give it a seed".into()))
    }
}

async fn run(
    scenario: &Scenario,
    daemons: &Daemons,
    options: &Options,
    progress: &impl Fn(Progress),
    started: &mut Started,
) -> Result<Validation, Error> {
    let running = match daemons {
        Daemons::Virtual => return run_in_virtual_time(scenario, options, progress).await,
        Daemons::Launch(_) => Launch::check(scenario).map(|()| None)?,
        Daemons::Running { registry, tls } => {
            Some(Federation::find(registry, tls.as_ref(), scenario).await?)
        }
        Daemons::Standing(testbed) => Some(find(testbed, scenario).await?),
    };
    let mut speedup = scenario.experiment.speedup;
    if let Some(federation) = running.as_ref().filter(|_| speedup.is_none()) {
        speedup = federation
            .statuses()
            .await?
            .iter()
            .map(|status| status.speedup)
            .find(|speedup| *speedup != 1.0);
    }
    let speedup = speedup.unwrap_or_else(|| Plan::usual_speedup(scenario));
    let testbed = match daemons {
        Daemons::Standing(testbed) => Some((**testbed).clone()),
        Daemons::Launch(launch) => testbed_for(scenario, launch)?,
        _ => None,
    };
    // A slip in the faults or the pace is refused before the prediction, which may take long.
    progress(Progress::Predicting);
    let plan = async |seed, speedup| {
        let scenario = scenario.clone();
        compute(move || Plan::live(&scenario, seed, speedup)).await
    };
    let roster = Roster::new(scenario);
    live::outages(&roster, &plan(0, speedup).await?, testbed.as_ref())?;
    let case = Case::new(scenario, options).await?;

    progress(Progress::Starting);
    let federation = match (running, daemons, &testbed) {
        (Some(federation), ..) => federation,
        (_, Daemons::Launch(launch), Some(testbed)) => {
            started.testbed = (!testbed.is_up()).then(|| testbed.clone());
            testbed.up(&launch.file, std::future::pending()).await?;
            find(testbed, scenario).await?
        }
        (_, Daemons::Launch(launch), None) => {
            Federation::find(&started.processes.start(launch, scenario).await?, None, scenario)
                .await?
        }
        _ => return Err(Error::broken("there are no daemons to drive")),
    };
    started.driven = Some(federation.clone());
    let in_containers = testbed.as_ref().is_some_and(|testbed| !testbed.processes);
    let stage = if in_containers { Stage::Containers } else { Stage::Processes };
    let play = async |seed, speedup| {
        let plan = plan(seed, speedup).await?;
        let seen: Observation =
            live::run(&roster, &plan, &federation, testbed.as_ref(), progress).await?;
        case.judge(move |judge| Ok(judge.verdict(&plan, stage, &seen))).await
    };
    case.every_run(async |seed| {
        at_a_pace_that_holds(speedup, async |speedup| play(seed, speedup).await, progress).await
    })
    .await
}

async fn run_in_virtual_time(
    scenario: &Scenario,
    options: &Options,
    progress: &impl Fn(Progress),
) -> Result<Validation, Error> {
    progress(Progress::Predicting);
    let case = Case::new(scenario, options).await?;
    let play = async |seed| {
        let verdict = move |judge: &Judge<'_>| {
            let scenario = judge.roster.scenario;
            judge.virtual_run(&Plan::in_virtual_time(scenario, seed)?, scenario)
        };
        case.judge(verdict).await
    };
    case.every_run(play).await
}

async fn find(testbed: &Testbed, scenario: &Scenario) -> Result<Federation, Error> {
    Federation::find(&testbed.registry()?, Some(&testbed.tls()?), scenario).await
}

/// Containers, and daemons that are to be killed or paused, need a testbed that stands by itself.
fn testbed_for(scenario: &Scenario, launch: &Launch) -> Result<Option<Testbed>, Error> {
    let (experiment, launch) = (&scenario.experiment, launch.clone());
    let processes = experiment.run != Stage::Containers;
    if processes && experiment.faults.iter().all(|fault| fault.kind == FaultKind::Cut) {
        return Ok(None);
    }
    let options = standing::Options {
        launch,
        processes,
        brokers: (!scenario.has_brokered_jobs()).then_some(0),
        first_port: 0,
        image: None,
    };
    let mut testbed = Testbed::plan(scenario, &options)?;
    testbed.services.retain(|service| service.role != Role::Dashboard);
    Ok(Some(testbed))
}

/// Plays again, slower, while it is the machine that fails the run.
async fn at_a_pace_that_holds(
    first: f64,
    play: impl AsyncFn(f64) -> Result<Validation, Error>,
    progress: &impl Fn(Progress),
) -> Result<Validation, Error> {
    let mut run = play(first).await?;
    for _ in 0..MOST_SLOWINGS {
        let speedup = slower(&run);
        let is_in_reach = run.faults.is_some() || run.error / OUT_OF_REACH <= run.tolerance;
        if !(run.fell_behind && is_in_reach && run.duration / speedup <= LONGEST_REPLAY) {
            break;
        }
        progress(Progress::SlowingTo { speedup });
        run = play(speedup).await?;
    }
    if run.speedup != first {
        let slowed = format!(
            "the machine fell behind at a speed-up of {first}, so the run was played again at {}",
            run.speedup
        );
        run.warnings.insert(0, slowed);
    }
    if run.fell_behind {
        run.failures = vec![format!(
            "the machine fell behind, by up to {:.0} ms, which is enough to explain what differs; \
             try --speedup {} or less, or a quieter machine",
            run.delay.worst_ms.ceil(),
            slower(&run)
        )];
    }
    Ok(run)
}

/// What should bring the error to half the tolerance, as far as a short replay allows. It is round if it can be.
fn slower(run: &Validation) -> f64 {
    let affordable = SHORT_REPLAY * run.speedup / run.duration;
    let factor = (2.0 * run.error / run.tolerance).min(affordable).max(SLOWER);
    let exact = (run.speedup / factor).max(*sublet_scenario::limits::SPEEDUP.start());
    if exact >= 2.0 { exact.floor() } else { exact }
}
