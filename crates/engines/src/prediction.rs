//! Choosing an engine, and what it answers.

use serde::Serialize;
use sublet_scenario::Scenario;

use crate::distribution::{CostRate, Histogram};
use crate::federation::Federation;
use crate::figures::{Figures, Usage};
use crate::{exact, simulate};

/// A way to predict.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Engine {
    /// Solves the Markov chain.
    Exact,
    /// Averages independent runs.
    Simulate,
    /// Solves a chain in which states that are alike have been merged.
    Coalesced,
}

/// How to predict. Start from the default and change what you need.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// `None` picks the exact engine where it applies and fits.
    pub engine: Option<Engine>,
    /// The half-width wanted for a simulated total's interval, as a fraction of the total.
    pub precision: f64,
    /// The same seed gives the same prediction.
    pub seed: u64,
    /// Also predict each site's total with no sharing.
    pub alone: bool,
    /// The most states that the exact engine explores in one pool, or that the coalesced one leaves.
    pub max_states: usize,
    /// The simulator stops near this many events, even if it is short of the precision.
    pub max_events: u64,
    /// Coalesced: merged states differ by less than this share of each count's range.
    pub distance: f64,
    /// Coalesced: and by less than this share in cost.
    pub cost_threshold: f64,
    /// Coalesced: also look for merged states whose members the policy treats differently.
    pub check_transitions: bool,
    /// Coalesced: stop refining after this long. The result then depends on the machine.
    pub time_limit: Option<std::time::Duration>,
    /// Keep a row for each run of each job.
    #[doc(hidden)]
    pub keeps_job_runs: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            engine: None,
            precision: 0.01,
            seed: 1,
            alone: false,
            max_states: 2_000_000,
            max_events: 500_000_000,
            distance: 0.7,
            cost_threshold: 0.2,
            check_transitions: false,
            time_limit: None,
            keeps_job_runs: false,
        }
    }
}

impl Options {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let Self { precision, distance, cost_threshold, .. } = *self;
        Err(Error::OutOfRange(if !(precision > 0.0 && precision < 1.0) {
            format!("a precision of {precision} is not between 0 and 1; 0.01 means 1%")
        } else if !(distance >= 0.0 && cost_threshold >= 1e-9) {
            "the distance must be zero or more, and the cost threshold above zero".into()
        } else {
            return Ok(());
        }))
    }
}

/// 95% confidence intervals, each as its low and high end.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are those of Costs")]
pub struct Intervals {
    pub violation: [f64; 2],
    pub remote: [f64; 2],
    pub reallocation: [f64; 2],
    pub operating: [f64; 2],
    pub extra: [f64; 2],
    pub total: [f64; 2],
}

/// What a federation costs in the long run.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Prediction {
    /// The engine that answered.
    pub engine: Engine,
    /// Exact or coalesced: the states solved, summed over pools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub states: Option<usize>,
    /// Exact: how many different long runs the federation can fall into.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed_classes: Option<usize>,
    /// Exact: the share of all flow between states that the solution leaves unbalanced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub residual: Option<f64>,
    /// Simulated: the events of all runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<u64>,
    /// Simulated: the independent runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs: Option<usize>,
    /// The costs.
    #[serde(flatten)]
    pub figures: Figures,
    /// Simulated or coalesced: how far the costs may be off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intervals: Option<Intervals>,
    /// How the cost is spread over time.
    pub cost_rate: CostRate,
    /// Coalesced: what the merged states show.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coalescing: Option<crate::Coalescing>,
    /// Why the exact engine was passed over, if it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why_simulated: Option<String>,
    /// Reasons to trust the figures less.
    pub warnings: Vec<String>,
    #[doc(hidden)]
    #[serde(skip)]
    pub job_detail: Option<crate::waits::JobDetail>,
    /// Simulated: what a rival needs to be run on the same draws.
    #[serde(skip)]
    pub(crate) run_totals: Vec<f64>,
    #[serde(skip)]
    pub(crate) plan: Option<simulate::Plan>,
}

impl Prediction {
    pub(crate) fn alone(scenario: &Scenario, options: &Options) -> Result<Self, Error> {
        predict(
            &scenario.alone(),
            &Options { alone: false, keeps_job_runs: false, ..options.clone() },
        )
    }

    /// By how much a scenario costs more than this simulated one, if a few of the same runs leave no doubt.
    #[doc(hidden)]
    pub fn clearly_beats(&self, scenario: &Scenario, options: &Options) -> Option<f64> {
        simulate::clear_loss(&Federation::new(scenario).ok()?, options, self)
    }

    /// Adds what a prediction of the same scenario with no sharing says.
    #[doc(hidden)]
    pub fn add_alone(&mut self, alone: Self, seed: u64) {
        for (site, alone) in self.figures.sites.values_mut().zip(alone.figures.sites.values()) {
            site.alone = Some(alone.costs.total);
            site.saving = Some(alone.costs.total - site.costs.total);
        }
        let new = |warning: &String| !self.warnings.contains(warning);
        let more: Vec<String> = alone.warnings.into_iter().filter(new).collect();
        self.warnings.extend(more.iter().map(|warning| format!("with no sharing, {warning}")));
        self.figures.add_jobs_alone(alone.figures, seed);
    }

    pub(crate) fn new(
        engine: Engine,
        scenario: &Scenario,
        usage: &Usage,
        rates: &Histogram,
    ) -> Self {
        let figures = usage.figures(scenario);
        Self {
            engine,
            states: None,
            closed_classes: None,
            residual: None,
            events: None,
            runs: None,
            cost_rate: rates.summary(
                figures.costs.reallocation
                    + scenario.sites.iter().map(crate::figures::owning).sum::<f64>(),
            ),
            figures,
            intervals: None,
            coalescing: None,
            why_simulated: None,
            warnings: Vec::new(),
            job_detail: None,
            run_totals: Vec::new(),
            plan: None,
        }
    }
}

/// Why there is no prediction.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The scenario leaves out something that a prediction needs.
    #[error(transparent)]
    Scenario(sublet_scenario::Error),
    /// The exact engine was asked for, and does not apply or does not fit.
    #[error("the exact engine cannot solve this: {0}; simulate it with --engine simulate")]
    NotExact(String),
    /// An option or a run's length is out of range.
    #[error("{0}")]
    OutOfRange(String),
}

/// Predicts a scenario's long-run costs, or its costs over its recordings.
///
/// # Errors
/// If the scenario is incomplete, or beyond the engine that was asked for.
pub fn predict(scenario: &Scenario, options: &Options) -> Result<Prediction, Error> {
    options.check()?;
    // A replay of jobs keeps only one core busy.
    let alone = || options.alone.then(|| Prediction::alone(scenario, options));
    let (prediction, alone) = match scenario.has_jobs() {
        true => rayon::join(|| predict_shared(scenario, options), alone),
        false => (Ok(predict_shared(scenario, options)?), alone()),
    };
    let mut prediction = prediction?;
    alone.transpose()?.into_iter().for_each(|alone| prediction.add_alone(alone, options.seed));
    Ok(prediction)
}

fn predict_shared(scenario: &Scenario, options: &Options) -> Result<Prediction, Error> {
    let federation = Federation::new(scenario)?;
    Ok(match options.engine {
        Some(Engine::Simulate) => simulate::predict(&federation, options)?,
        Some(Engine::Exact) => {
            exact::predict(&federation, options.max_states).map_err(Error::NotExact)?
        }
        Some(Engine::Coalesced) => {
            exact::coalesce::predict(&federation, options).map_err(Error::NotExact)?
        }
        None => match exact::predict(&federation, options.max_states) {
            Ok(prediction) => prediction,
            Err(why) => {
                Prediction { why_simulated: Some(why), ..simulate::predict(&federation, options)? }
            }
        },
    })
}
