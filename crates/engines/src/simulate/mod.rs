//! The simulator: independent runs, until the interval of their mean is narrow enough.
//!
//! Runs are independent, and not batches of one long run, because a federation may fall into one
//! of several long runs and never leave it.

mod jobs;
mod load;
mod luck;
mod meter;
mod nodes;
mod pace;
mod run;
pub(crate) mod runs;
pub(crate) mod script;
pub(crate) mod sized;
mod terms;
mod trade;

use rand::RngExt;
use rayon::prelude::*;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;
use sublet_policy::Seed;
use sublet_scenario::format_seconds;

use self::load::{Event, Sources};
use self::luck::{Luck, Signs, Weighting};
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
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Plan {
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
    /// Where runs are weighted by their luck.
    luck: Option<Luck<'a>>,
}

struct Outcome {
    usage: Usage,
    /// The total of the run's second half less that of its first.
    drift: f64,
    rates: Histogram,
    events: u64,
    hurried_clearings: u64,
    luck: Option<Signs>,
}

/// The runs so far.
struct Sample {
    sum: Usage,
    /// These two are by run, where runs are weighted.
    luck: Vec<Signs>,
    each: Vec<(Usage, Histogram)>,
    hurried_clearings: u64,
    costs: Vec<Costs>,
    drifts: Vec<f64>,
    rates: Histogram,
    events: u64,
}

impl Sample {
    fn weighting(&self) -> Weighting {
        Weighting::new(self.costs.len(), &self.luck)
    }

    fn totals(&self) -> Vec<f64> {
        self.costs.iter().map(|costs| costs.total).collect()
    }

    fn total(&self) -> (f64, f64) {
        self.weighting().estimate(&self.totals())
    }

    /// The mean of its totals less those of the same runs of a rival, and half the width of its interval.
    fn against(&self, rival: &[f64]) -> (f64, f64) {
        let gaps =
            Vec::from_iter(self.costs.iter().zip(rival).map(|(own, rival)| own.total - rival));
        Weighting::new(gaps.len(), self.luck.get(..gaps.len()).unwrap_or(&[])).estimate(&gaps)
    }

    /// Whether runs were still changing while they were measured, by more than chance explains.
    fn drifts(&self, precision: f64) -> bool {
        let (drift, half_width) = estimate(&self.drifts);
        drift.abs() > 2.0 * half_width && drift.abs() > precision / 4.0 * self.total().0
    }
}

pub(crate) fn intervals(runs: &[Costs], estimate: impl Fn(&[f64]) -> (f64, f64)) -> Intervals {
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
    let spread =
        if count > 1.0 { student(count - 1.0) * values.std_dev() / count.sqrt() } else { 0.0 };
    (values.mean(), spread)
}

/// Half the width of a 95% interval, in standard errors.
fn student(freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom).map_or(0.0, |student| student.inverse_cdf(0.975))
}

impl<'a> Simulator<'a> {
    fn new(federation: &'a Federation<'a>, seed: Seed) -> Self {
        Self {
            federation,
            sources: Sources::new(federation, seed),
            seed,
            pace: Pace::of(federation),
            max_events: MOST_EVENTS as f64,
            luck: None,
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
        run.meter.follow_rates();
        let first = run.play(&mut load, start + length / 2);
        let second = run.play(&mut load, start + length);
        let scenario = self.federation.scenario;
        let (mut usage, first_share) = (Usage::zero(scenario), (length / 2) as f64 / length as f64);
        usage.add(&first, first_share);
        usage.add(&second, 1.0 - first_share);
        let drift = second.costs(scenario).total - first.costs(scenario).total;
        let of_run = |luck: &Luck<'_>| {
            luck.of_run(self.federation, &self.sources, number as u64, [start, end])
        };
        let luck = self.luck.as_ref().map(of_run);
        let (rates, hurried_clearings) = (run.meter.take_rates(), run.hurried_clearings());
        Outcome { usage, drift, rates, events: run.events, hurried_clearings, luck }
    }

    fn sample(&self, plan: Plan, runs: usize) -> Sample {
        let sum = Usage::zero(self.federation.scenario);
        let mut sample = Sample {
            sum,
            luck: Vec::new(),
            each: Vec::new(),
            hurried_clearings: 0,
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
                sample.rates.merge(&outcome.rates, 1.0);
                sample.events += outcome.events;
                sample.hurried_clearings += outcome.hurried_clearings;
                sample.luck.extend(outcome.luck);
                sample.each.extend(outcome.luck.map(|_| (outcome.usage, outcome.rates)));
            }
        }
    }

    /// Many short runs are cheap, and less likely than few to miss a rare long run.
    fn first_runs(&self, plan: Plan) -> usize {
        if self.luck.is_some() {
            return FEWEST_RUNS;
        }
        ((self.max_events.min(1e6) / (plan.length * self.pace.events_per_second)) as usize)
            .clamp(FEWEST_RUNS, 256)
    }

    /// Finds a length of run over which the start no longer shows, and gives its first runs.
    fn settle_on_length(&self, precision: f64, warnings: &mut Vec<String>) -> (Plan, Sample) {
        let (pace, most) = (
            self.pace,
            (self.max_events / FEWEST_RUNS as f64).clamp(FEWEST_RUN_EVENTS, MOST_RUN_EVENTS),
        );
        let wanted = pace.slowest * if pace.heavy_tailed { 2000.0 } else { 50.0 };
        let mut rate = pace.events_per_second.max(1e-9);
        // The pace takes every node to be lent, which in a large federation would cut runs far too short.
        if wanted * rate > most {
            let trial = Plan::long_run((most / rate).min(LONGEST_RUN));
            let seen = self.run(0, trial).events as f64 / trial.length;
            rate = if 4.0 * seen < rate { seen.max(rate / 100.0) } else { rate };
        }
        let lasting = |events: f64| (events / rate).min(LONGEST_RUN);
        let longest = lasting(most);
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
        let mut simulator = Simulator::new(federation, Seed(options.seed));
        simulator.max_events = options.max_events as f64;
        // Weighting plays each load a second time, which pays only where little of the time goes to that.
        if simulator.pace.has_slow_events && !simulator.pace.heavy_tailed {
            simulator.luck = Luck::of(federation);
        }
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
            let (runs, (total, half_width)) = (sample.costs.len(), sample.total());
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
        let (weighting, mut rates) = (sample.weighting(), Histogram::default());
        if sample.each.is_empty() {
            usage.add(&sample.sum, 1.0 / sample.costs.len() as f64);
            rates.merge(&sample.rates, 1.0);
        }
        for ((own, own_rates), weight) in sample.each.iter().zip(&weighting.weights) {
            usage.add(own, *weight);
            rates.merge(own_rates, *weight);
        }
        let hurried = (sample.hurried_clearings > 0).then(|| {
            format!(
                "{} clearings were too large for Vickrey's payments, so their winners paid their bids",
                sample.hurried_clearings
            )
        });
        Prediction {
            events: Some(sample.events),
            runs: Some(sample.costs.len()),
            intervals: Some(intervals(&sample.costs, |values| weighting.estimate(values))),
            warnings: self.warnings.iter().cloned().chain(hurried).collect(),
            run_totals: sample.totals(),
            plan: Some(self.plan),
            ..Prediction::new(Engine::Simulate, scenario, &usage, &rates)
        }
    }
}

/// By how much it costs more than a simulated rival, if a few runs on the same draws leave no doubt.
pub(crate) fn clear_loss(
    federation: &Federation<'_>,
    options: &Options,
    rival: &Prediction,
) -> Option<f64> {
    let (simulator, plan) = (Simulator::new(federation, Seed(options.seed)), rival.plan?);
    simulator.check_length(plan.length, MOST_RUN_EVENTS).ok()?;
    let (mut sample, mut runs) = (simulator.sample(plan, 0), FEWEST_RUNS / 4);
    // Past a quarter of the rival's runs, there is little left to save.
    while runs <= rival.run_totals.len() / 4 {
        simulator.extend(&mut sample, plan, runs);
        let (loss, doubt) = sample.against(&rival.run_totals);
        // Twice the doubt, since it looks several times, and at many candidates.
        if loss.abs() > 2.0 * doubt {
            return (loss > 0.0).then_some(loss);
        }
        runs *= 4;
    }
    None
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
    let first = trials.first().map(|trial| trial.sample.totals()).unwrap_or_default();
    let against_first = |trial: &Trial<'_>| (trial.prediction(), trial.sample.against(&first).1);
    Ok(trials.iter().map(against_first).collect())
}
