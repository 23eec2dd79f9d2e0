//! What a run of a grid measured.

use std::collections::BTreeMap;

use serde::Serialize;

#[derive(Debug, Clone, Serialize)]
pub struct GridRun {
    /// Each is placed, lost, or counted in `unplaced`.
    pub jobs: u64,
    pub placed: u64,
    /// Placed, but only after a site had refused them.
    pub redirected: u64,
    pub unplaced: BTreeMap<String, u64>,
    pub started_twice: u64,
    /// Jobs that only their client, or only their site, takes to have started.
    pub lost: u64,
    /// Of all requests.
    pub accuracy: Option<f64>,
    /// The share of requests whose job started at the site that was first advised.
    pub accepted_at_first_try: Option<f64>,
    /// The share of the requests left unplaced whose job some site would have admitted.
    pub refused_needlessly: Option<f64>,
    pub utilisation: f64,
    pub handled: Requests,
    pub all: Requests,
    /// Requests in a real second.
    pub throughput: f64,
    pub response_mean_ms: f64,
    pub response_p99_ms: f64,
    pub response_worst_ms: f64,
    pub brokers: BTreeMap<String, BrokerRun>,
    pub failover: Option<Failover>,
    pub sites: usize,
    /// Each was a daemon, and not emulated.
    pub real_sites: bool,
    pub cpus: u64,
    /// In model seconds.
    pub duration: f64,
    pub speedup: f64,
    /// Model seconds between exchanges.
    pub interval: f64,
    pub connectivity: f64,
    pub direct: bool,
    pub advice_only: bool,
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub slices: Vec<Slice>,
}

#[derive(Debug, Clone, Serialize)]
pub struct BrokerRun {
    /// Once all had arrived.
    pub clients: u32,
    pub requests: u64,
    /// With the brokers that it pulls from, in a model second. `None` if it was killed.
    pub exchanged_bytes_per_second: Option<f64>,
    /// From the sites that it monitors.
    pub monitored_bytes_per_second: Option<f64>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Failover {
    pub broker: String,
    /// Its clients that another broker went on to serve.
    pub moved: usize,
    /// The longest that one of them waited for that.
    pub worst_ms: f64,
}

/// One of the paper's row groups.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Requests {
    pub requests: u64,
    /// `None` if no request could have been admitted anywhere, or none was judged.
    pub accuracy: Option<f64>,
    /// By the paper's formula: the free CPUs at the site that was advised, over the whole grid's.
    pub paper_accuracy: Option<f64>,
    /// The share of the grid's CPU time that their jobs used during the run.
    pub utilisation: f64,
}

/// A stretch of the run.
#[derive(Debug, Clone, Copy)]
pub struct Slice {
    /// When it begins, in model seconds.
    pub time: f64,
    pub throughput: f64,
    pub response_ms: f64,
    pub accuracy: Option<f64>,
    pub utilisation: f64,
}

impl GridRun {
    pub fn is_sound(&self) -> bool {
        self.started_twice + self.lost == 0
    }
}
