//! What a site stores. These types, as JSON, are the stored format: a new field needs a default,
//! and any other change needs a new format version and a migration.
//!
//! Invariant: no record grows with the size of the site, so each stays within a few KiB.

use std::fmt;

use serde::{Deserialize, Serialize};
use sublet_brokering::{Entry, Slot};

use crate::accounts::{Account, Meter, Statement, Tally};
use crate::{Borrowed, Ledger, Micros, Name, Node, Serial, Token};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Site,
    Node(Name),
    Demand(Name),
    Borrowed(Name, Token),
    Peer(Name),
    Tally(Account),
    /// Lender and pool.
    Statement(Name, Name),
    Book(Slot),
    /// Workload and task.
    Task(Name, usize),
    Ticket(usize),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Site => write!(f, "site"),
            Self::Node(node) => write!(f, "node/{node}"),
            Self::Demand(workload) => write!(f, "demand/{workload}"),
            Self::Borrowed(lender, token) => write!(f, "borrowed/{lender}/{token}"),
            Self::Task(workload, task) => write!(f, "task/{workload}/{task}"),
            Self::Ticket(at) => write!(f, "ticket/{at}"),
            Self::Peer(peer) => write!(f, "peer/{peer}"),
            Self::Tally(of) => write!(f, "tally/{}/{}/{}", of.site, of.pool, of.workload),
            Self::Statement(lender, pool) => write!(f, "statement/{lender}/{pool}"),
            Self::Book(Slot::Job(organisation, id)) => write!(f, "job/{organisation}/{id}"),
            Self::Book(Slot::Agreement(provider, to)) => write!(f, "agreement/{provider}>{to}"),
            Self::Book(Slot::Spending(of)) => write!(f, "spending/{}>{}", of.via, of.to),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Site(SiteRecord),
    Node(Box<Node>),
    Demand(Name, Demand),
    Borrowed(Box<Borrowed>),
    Peer(Name, Contact),
    Tally(Account, Tally),
    Statement(Name, Name, Statement),
    Book(Slot, Entry),
    /// Workload, task and node.
    Task(Name, usize, String),
    Ticket(usize, sublet_market::Ticket),
}

impl Record {
    pub fn key(&self) -> Key {
        match self {
            Self::Site(_) => Key::Site,
            Self::Node(node) => Key::Node(node.name.clone()),
            Self::Demand(workload, _) => Key::Demand(workload.clone()),
            Self::Borrowed(lease) => Key::Borrowed(lease.lender.clone(), lease.token),
            Self::Task(workload, task, _) => Key::Task(workload.clone(), *task),
            Self::Ticket(at, _) => Key::Ticket(*at),
            Self::Peer(peer, _) => Key::Peer(peer.clone()),
            Self::Tally(account, _) => Key::Tally(account.clone()),
            Self::Statement(lender, pool, _) => Key::Statement(lender.clone(), pool.clone()),
            Self::Book(slot, _) => Key::Book(slot.clone()),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SiteRecord {
    pub name: Name,
    pub incarnation: u64,
    /// The last token issued.
    pub token: Token,
    pub drained: bool,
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
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    /// `None` until the workload has reported.
    pub nodes: Option<u32>,
    /// `None` if the age of the report is unknown.
    pub reported: Option<Micros>,
    /// For the workload that runs jobs: what was reported, which its jobs may raise.
    #[serde(default)]
    pub floor: u32,
    pub draws: u64,
    pub short: Meter,
    pub borrowed: Meter,
    /// What `costs.extra` has come to.
    #[serde(default)]
    pub extra: Meter<f64>,
    /// For a workload that sizes itself.
    #[serde(default)]
    pub reports: crate::sized::Reports,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Contact {
    pub address: Option<Name>,
    /// Requests before this one are repeats.
    pub floor: Serial,
    /// So are these, of the floor's incarnation, in rising order.
    pub answered: Vec<u64>,
}

impl Ledger {
    pub(crate) fn record(&self, key: &Key) -> Option<Record> {
        Some(match key.clone() {
            Key::Site => Record::Site(self.site.clone()),
            Key::Book(slot) => Record::Book(slot.clone(), self.book.entry(&slot)?),
            Key::Node(name) => Record::Node(self.nodes.get(&name)?.clone().into()),
            Key::Demand(name) => {
                Record::Demand(name.clone(), self.workloads.get(&name)?.demand.clone())
            }
            Key::Borrowed(lender, token) => {
                Record::Borrowed(self.borrowed.get(&(lender, token))?.clone().into())
            }
            Key::Task(name, task) => Record::Task(
                name.clone(),
                task,
                self.workloads.get(&name)?.mapping.nodes.get(task)?.clone()?,
            ),
            Key::Ticket(at) => Record::Ticket(at, self.tickets.get(at)?.clone()),
            Key::Peer(name) => Record::Peer(name.clone(), self.peers.get(&name)?.contact.clone()),
            Key::Tally(account) => Record::Tally(account.clone(), *self.tallies.get(&account)?),
            Key::Statement(lender, pool) => {
                let statement = *self.statements.get(&(lender.clone(), pool.clone()))?;
                Record::Statement(lender, pool, statement)
            }
        })
    }

    /// Stores this before anything more is said or done.
    pub(crate) fn store(&mut self, key: Key) {
        self.output.sync = true;
        self.dirty.insert(key);
    }

    /// Stores this with the next write that something depends on.
    pub(crate) fn store_later(&mut self, key: Key) {
        self.dirty.insert(key);
    }
}
