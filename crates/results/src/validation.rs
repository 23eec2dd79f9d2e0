//! What a validation measured, beside what the model says.

use std::collections::BTreeMap;

use serde::Serialize;
use sublet_evaluator::replay::Holding;
use sublet_evaluator::{Figures, Prediction};
use sublet_proto::v1;
use sublet_sizing::{Step, Yardsticks};

use crate::Harm;

#[derive(Debug, Clone, Serialize)]
pub struct Validation {
    pub passed: bool,
    pub error: f64,
    pub tolerance: f64,
    /// Why it did not pass.
    pub failures: Vec<String>,
    pub warnings: Vec<String>,
    pub measured: Figures,
    pub replayed: Figures,
    pub predicted: Prediction,
    /// Holds the total of 99.9% of the model's runs of this length. `None` for a recording.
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
    /// With faults, these decide the verdict, and `error` does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub faults: Option<Harm>,
    #[serde(skip)]
    pub samples: Vec<Sample>,
}

/// From when an event was due until its daemon had it on disk and said so.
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
    pub live: Vec<v1::WorkloadStatus>,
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
