//! What a validation measured, beside what the model says.

use std::collections::BTreeMap;

use serde::Serialize;
use sublet_evaluator::replay::Holding;
use sublet_evaluator::{Costs, Figures, Prediction};
use sublet_scenario::Stage;
use sublet_sizing::{Step, Yardsticks};

use crate::{Harm, Record};

#[derive(Debug, Clone, Serialize)]
pub struct Validation {
    pub passed: bool,
    pub error: f64,
    pub tolerance: f64,
    pub checks: Vec<Check>,
    /// Why it did not pass.
    pub failures: Vec<String>,
    /// It did not pass, but right daemons could have done the same on a machine as slow as this was.
    pub fell_behind: bool,
    pub warnings: Vec<String>,
    pub run: Stage,
    pub measured: Figures,
    pub replayed: Figures,
    pub predicted: Prediction,
    pub long_run: LongRun,
    pub exercised: Exercised,
    /// Holds the total of 99.9% of the model's runs of this length. `None` for a recording, and in virtual time.
    pub range: Option<[f64; 2]>,
    pub duration: f64,
    pub speedup: f64,
    pub events: usize,
    /// Events that were moved slightly, in both runs, to keep them apart.
    pub spread_events: usize,
    pub delay: Delay,
    /// By `site/workload`, for those that size themselves.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub queues: BTreeMap<String, QueueRun>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub jobs: BTreeMap<String, JobRun>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub faults: Option<Harm>,
    /// Every run of the experiment. The other fields are those of the first that failed, or else the first.
    pub runs: Vec<RunSummary>,
    #[serde(skip)]
    pub seed: u64,
    #[serde(skip)]
    pub samples: Vec<Sample>,
}

impl Validation {
    /// Adds a later run of the same experiment.
    #[must_use]
    pub fn followed_by(mut self, mut next: Self) -> Self {
        self.runs.append(&mut next.runs);
        let is_worse = !next.passed && (self.passed || (self.fell_behind && !next.fell_behind));
        if is_worse { Self { runs: self.runs, ..next } } else { self }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub passed: bool,
    pub detail: String,
}

/// What the real ledgers cost in virtual time.
#[derive(Debug, Clone, Serialize)]
pub struct LongRun {
    #[serde(flatten)]
    pub figures: Figures,
    /// Of the total, at 95%.
    pub interval: [f64; 2],
    /// Those that the ledgers played.
    pub runs: usize,
    pub events: usize,
    /// The part of the costs that is due to the experiment's network.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub distance: Option<Costs>,
}

/// How often a run put each thing to the test.
#[derive(Debug, Clone, Serialize)]
pub struct Exercised {
    pub borrows: usize,
    /// The times that a workload went short, and neither its home nor a lender had a node for it.
    pub refusals: usize,
    pub reclaims: usize,
    pub renewals: usize,
    pub expiries: usize,
    /// The policy keys of the file that made no difference on this load, as in `--set`.
    pub unused_keys: Vec<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct RunSummary {
    pub seed: u64,
    pub passed: bool,
    pub error: f64,
    /// These two are totals.
    pub replayed: f64,
    pub measured: f64,
    #[serde(skip)]
    pub record: Record,
}

/// From when an event was due until its daemon had acknowledged it.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Delay {
    pub mean_ms: f64,
    pub worst_ms: f64,
    /// An estimate of the error that such delays cause at this speed-up.
    pub explains: f64,
}

/// Every workload at one instant, in the scenario's order.
#[derive(Debug, Clone)]
pub struct Sample {
    pub time: f64,
    pub live: Vec<Holding>,
    pub replayed: Vec<Holding>,
}

/// A queue's live run, beside what else could have been done with the same arrivals.
#[derive(Debug, Clone, Serialize)]
pub struct QueueRun {
    pub utility: f64,
    #[serde(flatten)]
    pub yardsticks: Yardsticks,
    #[serde(skip)]
    pub periods: Vec<sublet_sizing::Period>,
}

/// A quorum's live run.
#[derive(Debug, Clone, Serialize)]
pub struct JobRun {
    /// The seconds that the whole job took, if the run lasted that long.
    pub finished_after: Option<f64>,
    /// The first step, and each that ran on other nodes than the one before.
    pub placements: Vec<Step>,
    #[serde(skip)]
    pub steps: Vec<Step>,
    /// A second live run, in which it left no node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub without_reconfiguration: Option<Box<JobRun>>,
}
