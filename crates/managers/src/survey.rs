//! A cluster at one instant, in words that fit any workload manager.
//!
//! Sizes are in the manager's unit of CPU, and stand for a job's greatest share of a node, be that
//! of its CPUs, its memory or its GPUs.

use std::collections::{BTreeMap, BTreeSet};

use sublet_scenario::{Pool, Site};

/// The part of a cluster that one pool stands for.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Scope {
    pub nodes: BTreeSet<String>,
    /// Work on the pool's nodes that is no workload's counts as the first one's.
    pub workloads: Vec<String>,
    /// Those of the site's other pools.
    pub other_workloads: Vec<String>,
    pub lenders: Vec<String>,
    /// The CPUs of a node by the scenario, for a pool that has none to measure.
    pub stated_cpus: u32,
}

impl Scope {
    pub fn new(site: &Site, pool: &Pool, lenders: Vec<String>) -> Self {
        let names = |is_own: bool| {
            let mut chosen =
                Vec::from_iter(site.workloads.iter().filter(|it| (it.pool == pool.name) == is_own));
            // Stray work must not pass for brokers' jobs, whose CPUs are counted by their ids.
            chosen.sort_by_key(|workload| workload.jobs);
            chosen.into_iter().map(|workload| workload.name.clone()).collect()
        };
        Self {
            nodes: pool.nodes.iter().cloned().collect(),
            workloads: names(true),
            other_workloads: names(false),
            lenders,
            stated_cpus: pool.node_cpus(),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct NodeState {
    /// It carries sublet's mark, under which no work starts.
    pub is_withdrawn: bool,
    pub is_borrowed: bool,
    /// Why the cluster, or its operator, keeps it out of service.
    pub fault: Option<String>,
    /// That fault is someone's decision, such as a drain or a reservation, and no mere silence.
    pub is_set_aside: bool,
    pub has_work: bool,
    pub free_cpus: u32,
}

impl NodeState {
    pub fn is_open(&self) -> bool {
        !self.is_withdrawn && self.fault.is_none()
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Running {
    /// Its place in the scope's workloads.
    pub workload: usize,
    pub nodes: Vec<String>,
    pub cpus: u32,
    pub seconds: f64,
}

/// A job, or so many alike, that waits for nothing but nodes.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Waiting {
    pub id: String,
    pub workload: usize,
    pub count: u32,
    /// Of each. Never 0.
    pub cpus: u32,
    /// The least that it takes of any node that it runs on.
    pub piece: u32,
    /// The CPUs that it asked for, and its time limit, which `guest_jobs` limits.
    pub asked: (u32, f64),
    /// Whether it could run on another site's machine, and survive the loss of that.
    pub is_portable: bool,
    /// It asks for particular nodes, and one that would do is lent.
    pub needs_lent_node: bool,
    /// The lenders on whose nodes it may start now. `None` where the manager needs no offers.
    pub offered_to: Option<Vec<String>>,
    /// The queues that its user chose.
    pub queues: String,
    /// It has lost a node, and may be held back on that account.
    pub is_resting: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Survey {
    /// Never 0.
    pub node_cpus: u32,
    pub nodes: BTreeMap<String, NodeState>,
    pub running: Vec<Running>,
    /// First in line first.
    pub waiting: Vec<Waiting>,
}

/// A job, or a part of one, that names the id under which a broker placed it.
#[derive(Debug, Clone, PartialEq)]
pub struct Brokered {
    pub organisation: String,
    pub id: String,
    /// In seconds since 1970.
    pub submitted: u64,
    pub has_ended: bool,
}

/// The size that lets as many such jobs into a node as really fit there.
pub(crate) fn undivided(cpus: u32, node_cpus: u32) -> u32 {
    node_cpus.checked_div(node_cpus / cpus.max(1)).unwrap_or(cpus)
}
