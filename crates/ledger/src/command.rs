//! What operators and workload managers tell a site.

use std::collections::BTreeMap;

use sublet_scenario::{Agreement, limits, quote, suggest};

use crate::{Config, Name, Need, QueueReport, StepReport, Token, Work};

#[derive(Debug, Clone)]
pub enum Command {
    /// `busy` names nodes with work on them. A borrowed one may be named as `owner/node`.
    SetDemand {
        workload: String,
        nodes: u32,
        busy: Vec<String>,
    },
    /// For a queue of jobs. `work` is by owner and node, for each node that has a job.
    SetNeed {
        workload: String,
        need: Need,
        work: BTreeMap<(Name, Name), Work>,
    },
    ReportQueue {
        workload: String,
        report: QueueReport,
    },
    ReportStep {
        workload: String,
        report: StepReport,
    },
    SetNodeUp {
        node: String,
        up: bool,
    },
    /// A borrowed node is of no more use.
    GiveUp {
        lender: Name,
        token: Token,
        reason: String,
        /// Its owner would only lend the same node again, so it is passed over for a while.
        is_faulty: bool,
    },
    /// Ends the lease of a lent node, with its notice.
    Recall {
        node: String,
        reason: String,
    },
    /// With a reason, which may be empty.
    Drain(Target, String),
    /// Undoes a drain, and for nodes also a quarantine.
    Resume(Target),
    Forget {
        peer: String,
    },
    Publish(Agreement),
    /// All that a market has sold to or for this site. Each `until` is a span from now.
    SetTickets(Vec<sublet_market::Ticket>),
    Withdraw {
        provider: String,
        to: String,
    },
    Reconfigure(Box<Config>),
    /// No demand and every node up, for a testbed to start from.
    Reset {
        seed: u64,
        speedup: f64,
    },
}

#[derive(Debug, Clone)]
pub enum Target {
    Site,
    /// If one of them is unknown, none is changed.
    Nodes(Vec<String>),
}

/// What was wrong with a command or a call, which then changed nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CommandError {
    #[error("this site has no {kind} {name}; {remedy}")]
    Unknown { kind: &'static str, name: String, remedy: String },
    #[error("a demand of {0} nodes is over the limit of {limit}", limit = limits::DEMAND)]
    TooMuchDemand(u32),
    #[error("`{0}` is this site's own name; give each site its own")]
    OwnName(Name),
    #[error("this site knows {0} peers, which is the limit; forget some")]
    TooManyPeers(usize),
    #[error("this site takes no jobs; give one of its workloads jobs = true")]
    NoJobs,
    #[error("{0}")]
    Agreement(String),
    #[error(transparent)]
    BadReport(#[from] sublet_sizing::BadReport),
    #[error(
        "report {number} is late, since {last} has come already; to count afresh, first set the workload's demand to 0"
    )]
    LateReport { number: u64, last: u64 },
    #[error("this workload sets its own demand, so it cannot report a batch")]
    SizesItself,
    #[error("this workload has no `{0}` table in the scenario")]
    NotSized(&'static str),
    #[error(
        "its tasks do not all have nodes; start the job by setting its demand, and see `sublet why`"
    )]
    Unplaced,
}

impl CommandError {
    pub(crate) fn unknown<'a>(
        kind: &'static str,
        name: &str,
        known: impl Iterator<Item = &'a Name>,
    ) -> Self {
        let name: String = name.chars().take(2 * limits::NAME_BYTES).collect();
        let remedy = suggest(&name, known.take(1000).map(|name| &**name));
        Self::Unknown { kind, name: quote(&name), remedy }
    }
}
