//! A scenario as resolved: defaults filled in, overrides applied, and everything sorted by name.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use crate::{
    Agreement, Costs, Daemon, Error, Grid, Hooks, Loader, Network, Policy, Queue, Quorum,
    Recordings, Time, limits,
};

/// A federation. Only a [`Loader`] makes one, so its contents have been checked.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Scenario {
    /// A title for reports.
    pub name: Option<String>,
    /// Prices and set-up times.
    pub costs: Costs,
    /// A node that is being set up stays with its workload until it is ready.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub finish_moves: bool,
    /// How recordings that start apart line up.
    pub align_traces: Option<Alignment>,
    /// The seconds at the start of a replay of jobs that are played, and not counted.
    #[serde(skip_serializing_if = "is_zero")]
    pub warm_up: f64,
    /// What quorums are held against.
    #[serde(skip_serializing_if = "Network::is_default")]
    pub network: Network,
    /// The demand models, by name.
    pub demands: BTreeMap<String, Demand>,
    /// The sites, sorted by name.
    pub sites: Vec<Site>,
    /// Where pools with a `reserve_price` sell their nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub market: Option<crate::Market>,
    /// What `sublet economy` simulates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub economy: Option<crate::Economy>,
    /// What `sublet grid` emulates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grid: Option<Grid>,
    /// How `sublet validate` runs it.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "crate::Experiment::is_default")]
    pub experiment: crate::Experiment,
    /// The recordings that workloads replay. `None` if there are none, or if loaded for a daemon.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recordings: Option<Recordings>,
    /// What is allowed but probably not meant.
    #[serde(skip)]
    pub warnings: Vec<String>,
    /// Why this file can be served but not predicted, if that is so.
    #[serde(skip)]
    pub unpredictable: Option<Error>,
}

impl Scenario {
    /// Reads a scenario file and its recordings.
    ///
    /// # Errors
    /// The first fault in the file or in a recording.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Loader::new().load(path)
    }

    /// The site of this name.
    pub fn site(&self, name: &str) -> Option<&Site> {
        self.sites.iter().find(|site| site.name == name)
    }

    /// The seconds of the longest move that any workload makes.
    pub fn longest_move(&self) -> f64 {
        let all =
            self.sites.iter().flat_map(|site| &site.workloads).map(|workload| &workload.costs);
        all.map(|costs| costs.remote_move.max(costs.local_move + costs.busy_move))
            .fold(0.0, f64::max)
    }

    /// The names of the recordings that count nodes which are down.
    pub(crate) fn outages(&self) -> impl Iterator<Item = &str> {
        self.sites.iter().flat_map(|site| &site.pools).filter_map(|pool| pool.down.as_deref())
    }

    /// The same federation with no sharing.
    #[must_use]
    pub fn alone(&self) -> Self {
        let mut alone = Self { market: None, ..self.clone() };
        for pool in alone.sites.iter_mut().flat_map(|site| &mut site.pools) {
            pool.policy.limit(|policy| policy.max_borrow = Some(0));
        }
        alone
    }
}

/// How recordings that start at different instants line up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Alignment {
    /// By their timestamps.
    Clock,
    /// Each from its own first row.
    Start,
}

/// How a workload's need for nodes changes.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
#[expect(
    clippy::large_enum_variant,
    reason = "a box would break released programs that match on it"
)]
pub enum Demand {
    /// It moves at random between levels.
    Levels(Levels),
    /// It replays a recording.
    Trace(Trace),
}

/// Demand that moves at random between levels, starting at the first.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Levels {
    /// Nodes needed at each level.
    pub nodes: Vec<u32>,
    /// Time spent at each level.
    pub dwell: Vec<Time>,
    /// For each level, the probability of each next level.
    pub transitions: Vec<Vec<f64>>,
}

/// Where a recording is, and how to read it.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Trace {
    /// The file, relative to the scenario file, or the address of a Prometheus server.
    pub trace: String,
    /// The load that one node serves.
    pub per_node: f64,
    /// The column of times. `None` finds it.
    pub time_column: Option<String>,
    /// The columns to sum. Empty is the first with numbers that is not the time.
    pub value_column: Vec<String>,
    /// The zone of times that have no offset.
    pub timezone: String,
    /// Seconds by which the recording is moved later.
    pub shift: f64,
    /// A `strptime` pattern, `seconds`, `milliseconds` or `spreadsheet`. `None` detects it.
    pub time_format: Option<String>,
    /// The decimal mark. `None` detects it.
    pub decimal: Option<char>,
    /// Seconds between rows, for a file with no time column, or between a server's samples.
    pub step: Option<f64>,
    /// Of several series: `all`, or the labels of those to sum, as `NAME=VALUE`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub series: Option<String>,
    /// What to ask a Prometheus server, in PromQL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// For a log of jobs: the load is those submitted in each stretch of this many seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count_every: Option<f64>,
    /// For a log of jobs: only those of these partitions are read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions: Option<Vec<String>>,
    /// For a log of jobs: the queue that they are replayed through.
    #[serde(flatten)]
    pub batch: Option<crate::Batch>,
}

/// An owner of nodes and home of workloads.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Site {
    /// Its name.
    pub name: String,
    /// Its pools, sorted by name. One that it only borrows from is here too, with no nodes.
    pub pools: Vec<Pool>,
    /// Its workloads, sorted by name.
    pub workloads: Vec<Workload>,
    /// How its daemon runs.
    pub daemon: Daemon,
    /// Who may run jobs here.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub agreements: Vec<Agreement>,
}

pub(crate) fn is_zero(number: &f64) -> bool {
    *number == 0.0
}

impl Pool {
    /// How many of its nodes, from the first by name, are not `out_of_service`. One always is.
    pub fn nodes_in_service(&self) -> usize {
        let out = (self.out_of_service * self.nodes.len() as f64).round() as usize;
        self.nodes.len() - out.min(self.nodes.len().saturating_sub(1))
    }

    /// For a study of what more nodes would do. Gives their number.
    #[doc(hidden)]
    pub fn add_nodes(&mut self, count: usize) -> usize {
        let (out, before) = (self.nodes.len() - self.nodes_in_service(), self.nodes.len());
        self.nodes.extend((before..before + count).map(|number| format!("{ADDED}{number:07}")));
        self.out_of_service = out as f64 / self.nodes.len().max(1) as f64;
        count
    }

    /// Those that the file gives it. They settle which jobs are too large, so that studies play the same jobs.
    #[doc(hidden)]
    pub fn nodes_in_file(&self) -> usize {
        self.nodes.partition_point(|name| !name.starts_with(ADDED))
    }

    /// The CPUs of one node: `machine.cpu`, or else 1.
    pub fn node_cpus(&self) -> u32 {
        match self.machine.get("cpu") {
            Some(Attribute::Number(cpus)) => (*cpus as u32).max(1),
            _ => 1,
        }
    }
}

impl Site {
    /// The pool of this name.
    pub fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.name == name)
    }

    /// The workload of this name, given without its site.
    pub fn workload(&self, name: &str) -> Option<&Workload> {
        self.workloads.iter().find(|workload| workload.name == name)
    }
}

/// Begins no name that a file can give, and sorts after all of them.
const ADDED: &str = "~added";

/// Interchangeable nodes under one policy.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Pool {
    /// Its name, shared with the pools elsewhere that it trades with.
    pub name: String,
    /// The names of its nodes, sorted as bytes.
    pub nodes: Vec<String>,
    /// What each node is. `memory` and `disk` are in bytes.
    pub machine: BTreeMap<String, Attribute>,
    /// Its rules, with the site's and the file's defaults filled in.
    pub policy: Policy,
    /// How each node fails and returns.
    pub failures: Option<Failures>,
    /// Its nodes exist only while they are held.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub elastic: bool,
    /// When its nodes are taken down on purpose.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maintenance: Option<Maintenance>,
    /// The name of a recording of how many of its nodes are down, from the last by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub down: Option<String>,
    /// The share of its nodes that are never in service.
    #[serde(skip_serializing_if = "is_zero")]
    pub out_of_service: f64,
    /// What its nodes cost to own and to run, with the site's and the file's defaults filled in.
    pub costs: Costs,
    /// The only nodes that it may lend, sorted. `None` is all. Their number caps `max_lend`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lendable: Option<Vec<String>>,
    /// Where a borrower reaches each node. One that is not here is reached by its name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub addresses: BTreeMap<String, String>,
    /// The commands that act on its nodes, and on those that its workloads borrow. They may hold
    /// secrets, so results leave them out.
    #[serde(skip)]
    pub hooks: Hooks,
}

/// One fact about a machine.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Attribute {
    /// A count or a size.
    Number(f64),
    /// Anything else.
    Text(String),
    /// Yes or no.
    Flag(bool),
}

impl std::fmt::Display for Attribute {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
            Self::Flag(flag) => flag.fmt(f),
        }
    }
}

/// How a node fails and returns.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Failures {
    /// Time until it fails.
    pub up: Time,
    /// Time until it returns.
    pub down: Time,
}

/// A window that comes round by the clock, in which some of a pool's nodes are down.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Maintenance {
    /// Seconds until the first starts.
    pub first: f64,
    /// Seconds from the start of one to the start of the next.
    pub every: f64,
    /// Its seconds.
    pub lasts: f64,
    /// How many nodes, from the last by name. `None` is all.
    pub nodes: Option<u32>,
}

/// Something that needs nodes.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Workload {
    /// Its name at its site. Elsewhere it is known as `site/name`.
    pub name: String,
    /// The name of its demand model. A daemon needs none.
    pub demand: Option<String>,
    /// The pool that it draws on.
    pub pool: String,
    /// Higher wins.
    pub priority: u32,
    /// The cost of a missing node, per second.
    pub penalty: f64,
    /// Its prices and set-up times, with those of its pool filled in.
    pub costs: Costs,
    /// The most nodes that it holds elsewhere.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_borrow: Option<u32>,
    /// What a node must be: at least each number, and just each text and flag.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub needs: BTreeMap<String, Attribute>,
    /// And at most each of these.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub at_most: BTreeMap<String, f64>,
    /// It sizes itself to a queue of jobs, and its demand model gives the jobs of each period.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<Queue>,
    /// It is a parallel job that leaves bad nodes, and needs no demand model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quorum: Option<Quorum>,
    /// Whether the jobs that brokers send to the site run on its nodes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub jobs: bool,
    /// A program and its arguments, which the daemon runs to learn the demand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub demand_command: Option<Vec<String>>,
}

impl Workload {
    /// The first of its needs that a machine does not meet, given the machine's attributes as text.
    pub fn unmet_need(&self, attribute: impl Fn(&str) -> Option<String>) -> Option<&str> {
        let is_met = |need: &Attribute, has: String| match need {
            Attribute::Number(least) => has.parse().is_ok_and(|has: f64| has >= *least),
            _ => need.to_string().eq_ignore_ascii_case(&has),
        };
        let unmet = self
            .needs
            .iter()
            .find(|(key, need)| !attribute(key).is_some_and(|has| is_met(need, has)));
        let is_over = |(key, most): &(&String, &f64)| {
            attribute(key).and_then(|has| has.parse().ok()).is_some_and(|has: f64| has > **most)
        };
        unmet
            .map(|need| need.0)
            .or(self.at_most.iter().find(is_over).map(|need| need.0))
            .map(String::as_str)
    }

    /// Whether its quorum, if it has one, takes in this site.
    pub fn may_run_at(&self, site: &str) -> bool {
        self.quorum
            .as_ref()
            .and_then(|quorum| quorum.sites.as_ref())
            .is_none_or(|sites| sites.iter().any(|name| name == site))
    }

    /// Whether it can run on a pool's nodes.
    pub fn fits(&self, pool: &Pool) -> bool {
        self.unmet_need(|key| pool.machine.get(key).map(Attribute::to_string)).is_none()
    }
}

/// Whether text may name a site, a pool or a workload.
pub fn is_name(text: &str) -> bool {
    (1..=limits::NAME_BYTES).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// Whether text may name a node. Hooks pass it on, where a leading `-` would read as a flag.
pub fn is_node_name(text: &str) -> bool {
    is_plain(text, b"-_.") && text.starts_with(|c: char| c.is_ascii_alphanumeric())
}

/// Whether text may be a node's address. Nothing in it means anything to a shell but `[` and `]`.
pub fn is_address(text: &str) -> bool {
    is_plain(text, b"-_.:/@%[]") && !text.starts_with('-')
}

fn is_plain(text: &str, marks: &[u8]) -> bool {
    (1..=limits::NODE_NAME_BYTES).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte))
}
