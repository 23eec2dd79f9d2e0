//! The simulator: independent runs, until the interval of their mean is narrow enough.
//!
//! Runs are independent, and not batches of one long run, because a federation may fall into one
//! of several long runs and never leave it.

mod jobs;
mod load;
mod meter;
mod nodes;
mod pace;
mod run;
pub(crate) mod runs;
pub(crate) mod script;
pub(crate) mod sized;
mod trade;

use rand::RngExt;
use rayon::prelude::*;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;
use sublet_policy::Seed;
use sublet_scenario::format_seconds;

use self::load::{Event, Sources};
use self::pace::Pace;
use self::run::Run;
use crate::distribution::Histogram;
use crate::federation::Federation;
use crate::figures::{Costs, Usage};
use crate::{Engine, Error, Intervals, Options, Prediction};

/// Whole microseconds, so that events which should coincide do.
pub(crate) type Micros = u64;

const FEWEST_RUNS: usize = 32;
const FEWEST_RUN_EVENTS: f64 = 5e3;
const MOST_RUN_EVENTS: f64 = 2e6;
/// Recordings are played whole, whatever `max_events` says, unless they are over this.
const MOST_EVENTS: u64 = 500_000_000;
const MOST_RUNS: usize = 100_000;
/// Well inside what `Micros` can count.
const LONGEST_RUN: f64 = 1e12;

#[inline]
fn micros(seconds: f64) -> Micros {
    (seconds * 1e6 + 0.5) as Micros
}

/// Like `micros`, but never zero, so that time always moves on.
#[inline]
fn span(seconds: f64) -> Micros {
    micros(seconds).max(1)
}

fn seconds(micros: Micros) -> f64 {
    micros as f64 / 1e6
}

/// The lengths, in seconds, of each run's discarded start and of the part that is measured.
#[derive(Debug, Clone, Copy)]
struct Plan {
    warm_up: f64,
    length: f64,
}

impl Plan {
    fn long_run(length: f64) -> Self {
        Self { warm_up: length / 10.0, length }
    }

    /// A random start keeps a load with a fixed period from being cut at one phase every time.
    fn window(self, seed: Seed) -> [Micros; 2] {
        let start = micros(self.warm_up * (1.0 + seed.stream().random::<f64>()));
        [start, start + micros(self.length).max(2)]
    }
}

struct Simulator<'a> {
    federation: &'a Federation<'a>,
    sources: Sources<'a>,
    seed: Seed,
    pace: Pace,
    max_events: f64,
}

struct Outcome {
    usage: Usage,
    /// The total of the run's second half less that of its first.
    drift: f64,
    rates: Histogram,
    events: u64,
}

/// The runs so far.
struct Sample {
    sum: Usage,
    costs: Vec<Costs>,
    drifts: Vec<f64>,
    rates: Histogram,
    events: u64,
}

impl Sample {
    fn estimate(&self, cost: impl Fn(&Costs) -> f64) -> (f64, f64) {
        estimate(&self.costs.iter().map(cost).collect::<Vec<_>>())
    }

    /// Whether runs were still changing while they were measured, by more than chance explains.
    fn drifts(&self, precision: f64) -> bool {
        let (drift, half_width) = estimate(&self.drifts);
        drift.abs() > 2.0 * half_width
            && drift.abs() > precision / 4.0 * self.estimate(|c| c.total).0
    }
}

pub(crate) fn intervals(runs: &[Costs]) -> Intervals {
    let interval_of = |cost: fn(&Costs) -> f64| {
        let (mean, half_width) = estimate(&runs.iter().map(cost).collect::<Vec<_>>());
        [(mean - half_width).max(0.0), mean + half_width]
    };
    Intervals {
        violation: interval_of(|costs| costs.violation),
        remote: interval_of(|costs| costs.remote),
        reallocation: interval_of(|costs| costs.reallocation),
        operating: interval_of(|costs| costs.operating),
        extra: interval_of(|costs| costs.extra),
        total: interval_of(|costs| costs.total),
    }
}

/// The mean, and half the width of its 95% interval.
pub fn estimate(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let spread = StudentsT::new(0.0, 1.0, count - 1.0)
        .map_or(0.0, |student| student.inverse_cdf(0.975) * values.std_dev() / count.sqrt());
    (values.mean(), spread)
}

impl<'a> Simulator<'a> {
    fn new(federation: &'a Federation<'a>, seed: Seed) -> Self {
        Self {
            federation,
            sources: Sources::new(federation, seed),
            seed,
            pace: Pace::of(federation),
            max_events: MOST_EVENTS as f64,
        }
    }

    fn opening(&self) -> Vec<Event> {
        script::opening(self.federation, &self.sources.first_demands().collect::<Vec<_>>())
    }

    /// Refuses a run of a given length that would take too many events.
    fn check_length(&self, length: f64, most_events: f64) -> Result<(), Error> {
        let events = length * self.pace.events_per_second;
        if events <= most_events {
            return Ok(());
        }
        Err(Error::OutOfRange(format!(
            "a run of {} would take about {events:.0e} events, over the limit of {most_events:.0e}; \
             shorten it, or lengthen the shortest dwell, lease or failure time",
            format_seconds(length)
        )))
    }

    fn run(&self, number: usize, plan: Plan) -> Outcome {
        self.run_from(self.sources.first_demands(), number, plan)
    }

    fn run_from(&self, opening: impl Iterator<Item = Event>, number: usize, plan: Plan) -> Outcome {
        let seed = self.seed.nth(number as u64);
        let mut load = self.sources.start(number as u64);
        let mut run = Run::new(self.federation, seed);
        run.open(opening);
        let [start, end] = plan.window(seed);
        let length = end - start;
        run.play(&mut load, start);
        run.meter.rates = Some(Histogram::default());
        let first = run.play(&mut load, start + length / 2);
        let second = run.play(&mut load, start + length);
        let scenario = self.federation.scenario;
        let (mut usage, first_share) = (Usage::zero(scenario), (length / 2) as f64 / length as f64);
        usage.add(&first, first_share);
        usage.add(&second, 1.0 - first_share);
        let drift = second.costs(scenario).total - first.costs(scenario).total;
        Outcome { usage, drift, rates: run.meter.rates.unwrap_or_default(), events: run.events }
    }

    fn sample(&self, plan: Plan, runs: usize) -> Sample {
        let sum = Usage::zero(self.federation.scenario);
        let mut sample = Sample {
            sum,
            costs: Vec::new(),
            drifts: Vec::new(),
            rates: Histogram::default(),
            events: 0,
        };
        self.extend(&mut sample, plan, runs);
        sample
    }

    /// Adds runs until there are this many, folding them in order whatever thread ran each.
    fn extend(&self, sample: &mut Sample, plan: Plan, runs: usize) {
        const AT_ONCE: usize = 256;
        while sample.costs.len() < runs {
            let numbers = sample.costs.len()..runs.min(sample.costs.len() + AT_ONCE);
            let outcomes: Vec<Outcome> =
                numbers.into_par_iter().map(|run| self.run(run, plan)).collect();
            for outcome in outcomes {
                sample.sum.add(&outcome.usage, 1.0);
                sample.costs.push(outcome.usage.costs(self.federation.scenario));
                sample.drifts.push(outcome.drift);
                sample.rates.merge(&outcome.rates);
                sample.events += outcome.events;
            }
        }
    }

    /// Many short runs are cheap, and less likely than few to miss a rare long run.
    fn first_runs(&self, plan: Plan) -> usize {
        ((self.max_events.min(1e6) / (plan.length * self.pace.events_per_second)) as usize)
            .clamp(FEWEST_RUNS, 256)
    }

    /// Finds a length of run over which the start no longer shows, and gives its first runs.
    fn settle_on_length(&self, precision: f64, warnings: &mut Vec<String>) -> (Plan, Sample) {
        let pace = self.pace;
        let lasting = |events: f64| (events / pace.events_per_second.max(1e-9)).min(LONGEST_RUN);
        let longest = lasting(
            (self.max_events / FEWEST_RUNS as f64).clamp(FEWEST_RUN_EVENTS, MOST_RUN_EVENTS),
        );
        let wanted = pace.slowest * if pace.heavy_tailed { 2000.0 } else { 50.0 };
        let mut plan = Plan::long_run(wanted.clamp(lasting(FEWEST_RUN_EVENTS), longest));
        let mut sample = self.sample(plan, self.first_runs(plan));
        while sample.drifts(precision) && plan.length < longest {
            plan = Plan::long_run((plan.length * 4.0).min(longest));
            sample = self.sample(plan, self.first_runs(plan));
        }
        if sample.drifts(precision) || plan.warm_up < 3.0 * pace.memory {
            warnings.push(format!(
                "runs of {} may be too short for this scenario's slowest changes, so the \
                 intervals may miss the long-run costs",
                format_seconds(plan.length)
            ));
        }
        if pace.heavy_tailed {
            let warning =
                "a Pareto shape of 2 or less has no variance, so the intervals are approximate";
            warnings.push(warning.to_owned());
        }
        (plan, sample)
    }
}

pub(crate) fn predict(federation: &Federation<'_>, options: &Options) -> Result<Prediction, Error> {
    if federation.scenario.has_jobs() {
        return Ok(jobs::play(federation, options)?.0);
    }
    Ok(predict_together(std::slice::from_ref(federation), options)?.swap_remove(0).0)
}

/// One federation's runs.
struct Trial<'a> {
    simulator: Simulator<'a>,
    plan: Plan,
    sample: Sample,
    warnings: Vec<String>,
}

impl<'a> Trial<'a> {
    fn begin(federation: &'a Federation<'a>, options: &Options) -> Result<Self, Error> {
        let simulator = Simulator {
            max_events: options.max_events as f64,
            ..Simulator::new(federation, Seed(options.seed))
        };
        let mut warnings = Vec::new();
        let (plan, sample) = match &federation.scenario.recordings {
            Some(recordings) => {
                let plan = Plan { warm_up: 0.0, length: recordings.duration };
                let runs = if simulator.pace.random { FEWEST_RUNS } else { 1 };
                simulator.check_length(plan.length, MOST_EVENTS as f64 / runs as f64)?;
                (plan, simulator.sample(plan, runs))
            }
            None => simulator.settle_on_length(options.precision, &mut warnings),
        };
        Ok(Self { simulator, plan, sample, warnings })
    }

    fn refine(&mut self, options: &Options) {
        let Self { simulator, plan, sample, warnings } = self;
        loop {
            let (runs, (total, half_width)) =
                (sample.costs.len(), sample.estimate(|costs| costs.total));
            if half_width <= options.precision * total {
                return;
            }
            let affordable = MOST_RUNS.min(
                (options.max_events.saturating_mul(runs as u64) / sample.events.max(1)) as usize,
            );
            if runs >= affordable {
                return warnings.push(format!(
                    "stopped at the limit of {} events or {MOST_RUNS} runs, with a precision \
                     of {:.2e} where {} was wanted",
                    options.max_events,
                    half_width / total,
                    options.precision
                ));
            }
            let needed = runs as f64 * (half_width / (options.precision * total)).powi(2) * 1.1;
            simulator.extend(
                sample,
                *plan,
                (needed as usize).clamp(runs + 8, runs * 8 + 8).min(affordable),
            );
        }
    }

    fn prediction(&self) -> Prediction {
        let (scenario, sample) = (self.simulator.federation.scenario, &self.sample);
        let mut usage = Usage::zero(scenario);
        usage.add(&sample.sum, 1.0 / sample.costs.len() as f64);
        Prediction {
            events: Some(sample.events),
            runs: Some(sample.costs.len()),
            intervals: Some(intervals(&sample.costs)),
            warnings: self.warnings.clone(),
            ..Prediction::new(Engine::Simulate, scenario, &usage, &sample.rates)
        }
    }
}

/// Gives each with half the width of the interval of its difference from the first. All get runs of one
/// length and number, so that each run has the same load in every one.
pub(crate) fn predict_together<'a>(
    federations: &'a [Federation<'a>],
    options: &Options,
) -> Result<Vec<(Prediction, f64)>, Error> {
    let mut trials = federations
        .iter()
        .map(|federation| Trial::begin(federation, options))
        .collect::<Result<Vec<_>, _>>()?;
    let is_endless = |trial: &Trial<'_>| trial.simulator.federation.scenario.recordings.is_none();
    let longest = trials
        .iter()
        .filter(|trial| is_endless(trial))
        .map(|trial| trial.plan.length)
        .fold(0.0, f64::max);
    for trial in &mut trials {
        let fits = trial.simulator.check_length(longest, MOST_RUN_EVENTS).is_ok();
        if is_endless(trial) && trial.plan.length < longest && fits {
            trial.plan = Plan::long_run(longest);
            trial.sample = trial.simulator.sample(trial.plan, FEWEST_RUNS);
        }
        trial.refine(options);
    }
    let runs = trials.iter().map(|trial| trial.sample.costs.len()).max().unwrap_or(0);
    trials.iter_mut().for_each(|trial| trial.simulator.extend(&mut trial.sample, trial.plan, runs));
    let against_first = |trial: &Trial<'_>| {
        let pairs = trial.sample.costs.iter().zip(&trials[0].sample.costs);
        (
            trial.prediction(),
            estimate(&pairs.map(|(costs, first)| costs.total - first.total).collect::<Vec<_>>()).1,
        )
    };
    Ok(trials.iter().map(against_first).collect())
}
