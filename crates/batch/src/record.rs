//! What became of a cluster's jobs. Times are from the start of its log's part that is played.

use sublet_scenario::units::Micros;

use crate::NodeId;

/// The run of a job that finished.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Finish {
    pub start: Micros,
    pub end: Micros,
    pub is_elsewhere: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct JobRun {
    /// Its place among the workload's jobs.
    pub job: u32,
    pub start: Micros,
    pub end: Micros,
    /// Each with its CPUs.
    pub nodes: Vec<(NodeId, u32)>,
    pub is_killed: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Record {
    /// For each job, unless it has yet to finish.
    pub finishes: Vec<Option<Finish>>,
    /// Every run that was killed and, if they were wanted, all the others.
    pub runs: Vec<JobRun>,
}
