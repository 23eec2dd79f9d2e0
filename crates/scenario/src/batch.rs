//! How a log of jobs is replayed through a queue.

use serde::Serialize;

/// The queue of a workload whose demand is a log of jobs.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Batch {
    /// Which waiting jobs may start.
    pub scheduler: Scheduler,
    /// Which is first in line.
    pub order: QueueOrder,
    /// Seconds between the scheduler's passes. At 0 it makes one after every event.
    pub schedule_every: f64,
    /// Which jobs may run on borrowed nodes.
    pub guest_jobs: GuestJobs,
    /// Whose jobs they are, if brokers place them. `None` is the name of the workload's site.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub organisation: Option<String>,
}

/// Which waiting jobs may start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Scheduler {
    /// Only the first in line.
    Fcfs,
    /// Also a later one, if it does not delay the first.
    Easy,
    /// The jobs wait in the brokers' queue, for any site that admits them.
    Brokers,
}

/// Which waiting job is first in line.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum QueueOrder {
    /// The oldest.
    Submission,
    /// The oldest of the user who has lately used least.
    FairShare,
}

/// Which jobs may run on borrowed nodes, and how.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct GuestJobs {
    /// The most CPUs.
    pub max_cpus: Option<u32>,
    /// The most seconds that a job is expected to run at home.
    pub max_time: Option<f64>,
    /// The log's partitions whose jobs may. `None` is all.
    pub partitions: Option<Vec<String>>,
    /// Whether one job may have nodes of several sites.
    pub span_sites: bool,
    /// The factor by which a job on a borrowed node runs longer.
    pub slowdown: f64,
}

impl GuestJobs {
    /// Whether a job of so many CPUs, which is expected to run for so long, is within the limits.
    #[doc(hidden)]
    pub fn admits(&self, cpus: u32, seconds: f64) -> bool {
        self.max_cpus.is_none_or(|most| cpus <= most)
            && self.max_time.is_none_or(|most| seconds <= most)
    }
}

impl Default for GuestJobs {
    fn default() -> Self {
        Self { max_cpus: None, max_time: None, partitions: None, span_sites: false, slowdown: 1.0 }
    }
}

impl crate::Scenario {
    /// For a workload whose demand is a queue of jobs: that queue, and the CPUs of a node.
    #[doc(hidden)]
    pub fn batch_of(&self, workload: &crate::Workload) -> Option<(&Batch, u32)> {
        match self.demands.get(workload.demand.as_ref()?)? {
            crate::Demand::Trace(trace) => Some((trace.batch.as_ref()?, trace.per_node as u32)),
            _ => None,
        }
    }

    /// Whether a workload sends its log of jobs to the brokers.
    #[doc(hidden)]
    pub fn is_brokered(&self, workload: &crate::Workload) -> bool {
        self.batch_of(workload).is_some_and(|(batch, _)| batch.scheduler == Scheduler::Brokers)
    }

    /// Whether any workload does.
    #[doc(hidden)]
    pub fn has_brokered_jobs(&self) -> bool {
        self.sites.iter().flat_map(|site| &site.workloads).any(|own| self.is_brokered(own))
    }

    /// Whether any workload's demand is a queue of jobs.
    pub fn has_jobs(&self) -> bool {
        let mut workloads = self.sites.iter().flat_map(|site| &site.workloads);
        workloads.any(|workload| self.batch_of(workload).is_some())
    }
}
