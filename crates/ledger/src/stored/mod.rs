//! What a site stores, and under which keys.

mod convert;
mod format1;

use std::fmt;

pub use format1::*;
use sublet_brokering::Slot;

use crate::{Name, Token};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Site,
    Node(Name),
    Demand(Name),
    Borrowed(Name, Token),
    Peer(Name),
    Tally(Account),
    Statement(Name, Name),
    Book(Slot),
    Task(Name, usize),
    Quorum(Name, usize),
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
            Self::Quorum(workload, part) => write!(f, "quorum/{workload}/{part}"),
            Self::Ticket(index) => write!(f, "ticket/{index}"),
            Self::Peer(peer) => write!(f, "peer/{peer}"),
            Self::Tally(account) => {
                write!(f, "tally/{}/{}/{}", account.site, account.pool, account.workload)
            }
            Self::Statement(lender, pool) => write!(f, "statement/{lender}/{pool}"),
            Self::Book(Slot::Job(organisation, id)) => write!(f, "job/{organisation}/{id}"),
            Self::Book(Slot::Note(organisation, id)) => write!(f, "note/{organisation}/{id}"),
            Self::Book(Slot::Tally(organisation)) => write!(f, "hours/{organisation}"),
            Self::Book(Slot::Agreement(provider, to)) => write!(f, "agreement/{provider}>{to}"),
            Self::Book(Slot::Spending(account)) => {
                write!(f, "spending/{}>{}", account.via, account.to)
            }
        }
    }
}

impl Record {
    pub fn key(&self) -> Key {
        match self {
            Self::Site(_) => Key::Site,
            Self::Node(node) => Key::Node(node.name.clone()),
            Self::Demand(workload, _) => Key::Demand(workload.clone()),
            Self::Borrowed(lease) => Key::Borrowed(lease.lender.clone(), lease.token),
            Self::Task(workload, task, _) => Key::Task(workload.clone(), *task),
            Self::Quorum(workload, part, _) => Key::Quorum(workload.clone(), *part),
            Self::Ticket(index, _) => Key::Ticket(*index),
            Self::Peer(peer, _) => Key::Peer(peer.clone()),
            Self::Tally(account, _) => Key::Tally(account.clone()),
            Self::Statement(lender, pool, _) => Key::Statement(lender.clone(), pool.clone()),
            Self::Book(slot, _) => Key::Book(slot.clone()),
        }
    }

    /// Marks it as part of a backup that is being restored. No token up to `issued` is issued again.
    pub fn mark_restored(&mut self, issued: Token) {
        if let Self::Site(site) = self {
            (site.token, site.restored) = (site.token.saturating_add(1 << 32).max(issued), true);
        }
    }
}

impl Account {
    pub(crate) fn new(user: &User, pool: &Name) -> Self {
        Self { site: user.site.clone(), pool: pool.clone(), workload: user.workload.clone() }
    }
}
