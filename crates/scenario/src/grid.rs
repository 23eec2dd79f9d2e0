//! An emulated grid and its jobs, for trying decision points on.

use serde::Serialize;

use crate::Time;

/// The `[grid]` table.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Grid {
    /// How many sites to make up. `None` takes the file's own.
    pub sites: Option<u32>,
    /// Their nodes together, with one CPU each.
    pub nodes: u32,
    /// The deviation of the logarithm of their sizes. At 0 all are alike.
    pub skew: f64,
    /// Organisations that send jobs.
    pub organisations: u32,
    /// Groups in each.
    pub groups: u32,
    /// Hosts that send jobs, each with its own broker.
    pub clients: u32,
    /// Seconds between one client's jobs.
    pub job_every: f64,
    /// How long a job runs.
    pub job_time: Time,
    /// The CPUs that it takes.
    pub job_cpus: u32,
    /// Decision points.
    pub brokers: u32,
    /// The agreements that hold at made-up sites.
    pub agreements: Vec<crate::Agreement>,
}

impl Default for Grid {
    fn default() -> Self {
        Self {
            sites: None,
            nodes: 1000,
            skew: 0.0,
            organisations: 3,
            groups: 1,
            clients: 12,
            job_every: 1.0,
            job_time: Time::Exponential(120.0),
            job_cpus: 1,
            brokers: 3,
            agreements: Vec::new(),
        }
    }
}
