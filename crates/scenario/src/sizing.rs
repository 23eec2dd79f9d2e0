//! Workloads that size themselves: queues of jobs, and parallel jobs that leave bad nodes.

use serde::Serialize;

/// A queue of jobs that each take one node for one period. Prices are for a job or a node, in a period.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Queue {
    /// The seconds of a period.
    pub period: f64,
    /// For each job that is run.
    pub revenue: f64,
    /// For each job that is left waiting beyond the agreement.
    pub penalty: f64,
    /// For each node that is held.
    pub cost: f64,
    /// The most nodes. The least is 1.
    pub max: u32,
    /// For each node that is added.
    pub start_cost: f64,
    /// The periods for which a new node is paid for, and runs nothing.
    pub start_delay: u32,
    /// The periods for which a job may wait with no penalty.
    pub wait: u32,
    /// The periods after its arrival within which a job must be run, or be lost.
    pub time_limit: Option<u32>,
    /// The periods that the controller looks ahead.
    pub horizon: u32,
}

impl Queue {
    /// With no cost or delay for a start, no agreement and no time limit.
    pub fn new(revenue: f64, penalty: f64, cost: f64, max: u32) -> Self {
        Self {
            period: 60.0,
            revenue,
            penalty,
            cost,
            max,
            start_cost: 0.0,
            start_delay: 0,
            wait: 0,
            time_limit: None,
            horizon: 24,
        }
    }
}

/// A job whose tasks each take a node, and in each step compute and then talk to their neighbours.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Quorum {
    /// Their names, in the file's order.
    pub tasks: Vec<String>,
    /// The pairs that talk, by their places in `tasks`.
    pub links: Vec<[usize; 2]>,
    /// The seconds that a task computes in a step, on a node that is wholly free.
    pub compute: f64,
    /// The bytes that cross a link in a step.
    pub transfer: f64,
    /// The free share of a node. More than the most counts as the most.
    pub free: Bounds,
    /// Of a link, in bits per second.
    pub bandwidth: Bounds,
    /// Of a link, in seconds.
    pub delay: Bounds,
    /// Of a link, as a share.
    pub loss: Bounds,
    /// The cap on each running utility. A resource that gives nothing loses 1 in a step.
    pub credit: f64,
    /// The steps for which a node that was left is not taken again.
    pub avoid_for: u64,
    /// Whether it leaves bad nodes and links.
    pub reconfigure: bool,
    /// The sites whose links are all within bounds. `None` is all.
    pub sites: Option<Vec<String>>,
    /// The steps of an emulated job, which then starts again.
    pub steps: u64,
    /// The deviation of an emulated time, as a share of it.
    pub noise: f64,
    /// What goes wrong in an emulated job.
    pub disturbances: Vec<Disturbance>,
    /// The scenario's.
    #[serde(skip)]
    pub network: Network,
}

/// The least and the most, inclusive.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names say it")]
pub struct Bounds {
    pub least: f64,
    pub most: Option<f64>,
}

impl Bounds {
    pub(crate) const ANY: Self = Self { least: 0.0, most: None };

    /// Whether a value is within them.
    pub fn hold(&self, value: f64) -> bool {
        value >= self.least && self.most.is_none_or(|most| value <= most)
    }
}

/// A node that is loaded, or a link that degrades.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Disturbance {
    /// The first step of the job that it hits, from 1.
    pub step: u64,
    /// The first that it no longer hits.
    pub until: Option<u64>,
    /// One node or the two ends of a link, each as `site/node`.
    pub nodes: Vec<String>,
    /// The node's free share, or the link's bandwidth.
    pub value: f64,
}

/// What the links between nodes are like when nothing is wrong.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Network {
    /// Wherever `links` says nothing.
    pub usual: Link,
    /// Between two sites, or within one.
    pub links: Vec<([String; 2], Link)>,
}

/// One link.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Link {
    /// In bits per second.
    pub bandwidth: f64,
    /// In seconds.
    pub delay: f64,
    /// The share of packets.
    pub loss: f64,
}

impl Default for Link {
    fn default() -> Self {
        Self { bandwidth: 1e9, delay: 0.0, loss: 0.0 }
    }
}

impl Network {
    /// Between nodes of these sites.
    pub fn link(&self, one: &str, other: &str) -> Link {
        let joins = |[a, b]: &[String; 2]| (a == one && b == other) || (a == other && b == one);
        self.links.iter().rfind(|(ends, _)| joins(ends)).map_or(self.usual, |(_, link)| *link)
    }

    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl Quorum {
    /// Whether a link is within its bounds.
    pub fn admits(&self, link: Link) -> bool {
        self.links.is_empty()
            || (self.bandwidth.hold(link.bandwidth)
                && self.delay.hold(link.delay)
                && self.loss.hold(link.loss))
    }
}
