//! What real Slurm clusters made of a scenario's jobs, beside what the model says.

use std::collections::BTreeMap;

use serde::Serialize;
use sublet_evaluator::replay::JobRow;
use sublet_evaluator::{Figures, Prediction};

use crate::Check;

#[derive(Debug, Clone, Serialize)]
pub struct SlurmValidation {
    pub passed: bool,
    /// Of the costs, which no check judges.
    pub error: f64,
    pub tolerance: f64,
    pub checks: Vec<Check>,
    pub failures: Vec<String>,
    pub warnings: Vec<String>,
    /// Its version.
    pub slurm: String,
    /// Waits are as Slurm recorded them, and costs as the daemons did.
    pub measured: Figures,
    /// The model on the jobs as they were submitted, with the times that these clusters take.
    pub replayed: Figures,
    pub predicted: Prediction,
    pub duration: f64,
    pub speedup: f64,
    /// Every run. The other fields are those of the first that failed, or else the first.
    pub runs: Vec<SlurmRun>,
    #[serde(skip)]
    pub jobs: Vec<JobRow>,
}

#[derive(Debug, Clone, Serialize)]
pub struct SlurmRun {
    pub passed: bool,
    /// As measured, by site.
    pub wait_mean: BTreeMap<String, f64>,
}

impl SlurmValidation {
    /// Adds a later run of the same jobs.
    #[must_use]
    pub fn followed_by(mut self, mut next: Self) -> Self {
        self.runs.append(&mut next.runs);
        if self.passed && !next.passed { Self { runs: self.runs, ..next } } else { self }
    }
}
