//! Format 1. These types, as JSON, are what a site stores. A new field needs a default, and any
//! other change needs a new format and a migration.
//!
//! Invariant: no record grows with the size of the site, so each stays within a few KiB.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Micros, Name, Token};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Site(Site),
    Node(Box<Node>),
    Demand(Name, Demand),
    Borrowed(Box<Borrowed>),
    Peer(Name, Contact),
    Tally(Account, Tally),
    /// Lender and pool.
    Statement(Name, Name, Statement),
    Book(sublet_brokering::Slot, sublet_brokering::Entry),
    /// Workload, task and node.
    Task(Name, usize, String),
    /// Workload, and one numbered part of what its quorum remembers.
    Quorum(Name, usize, sublet_sizing::Memory),
    Ticket(usize, sublet_market::Ticket),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub name: Name,
    pub incarnation: u64,
    /// The last token issued.
    pub token: Token,
    pub drained: bool,
    #[serde(default)]
    pub drain_reason: Name,
    pub observing: bool,
    /// Rises whenever the site's part of the scenario differs from the one before.
    pub config_version: u64,
    pub config_digest: String,
    pub seed: u64,
    pub speedup: f64,
    /// A testbed plays the load, and reports demand only when it changes.
    pub driven: bool,
    /// It came from a backup, and has not been opened since.
    pub restored: bool,
    /// Its nodes may be in a state that only a hook can undo.
    #[serde(default)]
    pub has_had_hooks: bool,
    pub roll_call: Option<RollCall>,
    /// Set once it is sure that records were lost: the tokens before this one are of an earlier life.
    pub first_token: Option<Token>,
}

/// The site may have leases out that its records do not show, and is asking its peers.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct RollCall {
    /// Until then, peers that it does not know of may still call.
    pub listens_until: Micros,
    /// By then every lease of an earlier life has run out.
    pub ends: Micros,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub name: Name,
    pub pool: Name,
    pub token: Token,
    pub holder: Option<Holder>,
    pub ready: bool,
    pub machine: Machine,
    /// A lease that is over, but whose borrower may not have stopped yet.
    #[serde(skip_serializing_if = "is_default")]
    pub outgoing: Option<Outgoing>,
    /// More of them, which only a roll call can turn up.
    #[serde(skip_serializing_if = "is_default")]
    pub also_outgoing: Vec<Outgoing>,
    #[serde(skip_serializing_if = "is_default")]
    pub suspect: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub down: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub drained: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub drain_reason: Name,
    #[serde(skip_serializing_if = "is_default")]
    pub retired: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub quarantine: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub drifts: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub busy: Option<Name>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holder {
    Home(Name),
    Guest(Lease),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub token: Token,
    pub site: Name,
    pub workload: Name,
    pub priority: u32,
    pub request: Serial,
    pub draw: u64,
    pub term: u64,
    pub term_end: Micros,
    pub grace: Micros,
    #[serde(default, skip_serializing_if = "is_default")]
    pub notice: Micros,
    pub expires: Micros,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outgoing {
    pub lease: Lease,
    pub reason: Name,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Machine {
    Unadopted,
    #[default]
    Clean,
    Absent,
    Creating,
    Destroying,
    Assigning(User),
    Assigned(User),
    Releasing {
        user: Option<User>,
        since: Micros,
    },
}

/// Who holds a node, or whom a hook gives access to or takes it from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub site: Name,
    pub workload: Name,
    pub token: Token,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Borrowed {
    pub lender: Name,
    pub token: Token,
    pub node: Name,
    pub address: Name,
    pub attributes: Arc<BTreeMap<String, String>>,
    pub pool: Name,
    pub workload: Name,
    #[serde(default)]
    pub since: Micros,
    pub renew_at: Micros,
    pub stop_at: Micros,
    pub grace: Micros,
    #[serde(default)]
    pub notice: Micros,
    pub ready: bool,
    pub suspended: bool,
    pub attaching: bool,
    pub attached: bool,
    pub leaving: Option<Micros>,
    pub busy: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    #[serde(flatten)]
    pub report: Report,
    #[serde(flatten)]
    pub meters: Meters,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// `None` until the workload has reported.
    pub nodes: Option<u32>,
    /// `None` if the age of the report is unknown.
    pub reported: Option<Micros>,
    /// For the workload that runs jobs: what was reported, which its jobs may raise.
    pub floor: u32,
    pub draws: u64,
    #[serde(rename = "reports")]
    pub sizing: Sizing,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sizing {
    /// The number of the latest period or step.
    pub last: Option<u64>,
    pub controller: sublet_sizing::Controller,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meters {
    pub short: Meter,
    pub borrowed: Meter,
    /// What `costs.extra` has come to.
    pub extra: Meter<f64>,
}

/// A count of nodes or a cost per second, integrated over time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Meter<Level = u32> {
    pub level: Level,
    pub since: Micros,
    pub total: f64,
}

/// A workload, from any site, in one of this site's pools.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Account {
    pub site: Name,
    pub pool: Name,
    pub workload: Name,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub held: Meter,
    pub moves: u64,
    pub moves_ended: u64,
    pub move_seconds: f64,
}

/// What was borrowed from one pool of one lender.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    /// As the lender last stated it. Its record prevails.
    pub stated: Meter,
    /// As this site saw it.
    pub counted: Meter,
}

/// Orders one sender's requests, or versions of its state, across its restarts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Serial {
    pub incarnation: u64,
    pub sequence: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Contact {
    pub address: Option<Name>,
    /// Requests before this one are repeats.
    pub floor: Serial,
    /// So are these, of the floor's incarnation, in rising order.
    pub answered: Vec<u64>,
    /// It has yet to say which of the site's leases it holds.
    pub owes_claims: bool,
    pub forgotten: bool,
}
