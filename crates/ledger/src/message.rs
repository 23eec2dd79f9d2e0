//! What sites say to each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Micros, Name, Refusal, Serial, Token, Work};

/// The most nodes or leases in one list of one call.
pub const BATCH: usize = 1000;

#[derive(Debug, Clone, PartialEq)]
pub enum Call {
    Borrow(Borrow),
    Declare(Wants),
    /// The owner is holding nodes for the callee.
    Donate(Availability),
    Renew(Vec<Token>),
    Return(Vec<Token>),
    /// One event may both recall and return, and the callee must settle on both at once.
    Recall {
        leases: Vec<Recall>,
        returned: Vec<Token>,
    },
    Ready(Vec<LeaseRef>),
    /// An owner asks which of its leases the callee holds, `after` this token. While it `is_recovering`,
    /// a grant that is still on its way may be of an earlier life, and must not be used.
    Roll {
        after: Token,
        is_recovering: bool,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    Granted {
        request: Serial,
        grants: Vec<Grant>,
        attributes: Arc<BTreeMap<String, String>>,
        refusal: Option<Refusal>,
        availability: Availability,
    },
    Declared,
    /// `None` while a request to the donor is under way, since that carries the wants.
    Donated(Option<Wants>),
    Renewed(Vec<Renewal>),
    Returned(Vec<Token>),
    /// Leases that are `stopping` will be returned.
    Recalled {
        stopped: Vec<Token>,
        stopping: Vec<Token>,
        returned: Vec<Token>,
        availability: Availability,
    },
    /// `disowned` leases will never be used. Those in neither list have grants still on the way.
    Readied {
        accepted: Vec<Token>,
        disowned: Vec<Token>,
    },
    /// `None` stands in for a peer that is too old to know the question.
    Rolled(Option<Claims>),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Borrow {
    pub id: Serial,
    /// The sender has stopped asking for every request before this one.
    pub floor: Serial,
    pub pool: Name,
    pub workload: Name,
    pub priority: u32,
    /// One for each node asked for. Random terms are a function of it.
    pub draws: Vec<u64>,
    /// Nodes that it will not take.
    pub avoided: Vec<Name>,
    pub observing: bool,
    /// The time to drain a node that it asks for.
    pub notice: Micros,
    /// The workload is a queue of jobs, and would rather have none of these nodes than some.
    pub whole: bool,
    /// What the sender still wants if this is granted.
    pub wants: Wants,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Grant {
    pub token: Token,
    pub node: Name,
    pub address: Name,
    pub term: Term,
}

/// A term as of the instant at which the owner answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Term {
    pub remaining: Micros,
    pub grace: Micros,
    /// However the lease ends, the guest may drain the node for this long.
    pub notice: Micros,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Renewal {
    pub token: Token,
    /// The present term, or why the lease is over.
    pub outcome: Result<Term, Name>,
}

/// Names a lease even to a borrower that has not had its grant yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LeaseRef {
    pub token: Token,
    pub request: Serial,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Recall {
    pub lease: LeaseRef,
    pub reason: Name,
}

/// The leases that a site says it has from one owner, by rising token. A full list has a sequel.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Claims {
    pub leases: Vec<Claim>,
    pub has_ever_borrowed: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Claim {
    pub token: Token,
    pub node: Name,
    pub workload: Name,
    /// How long it may go on using or draining the node.
    pub remaining: Micros,
}

/// All that a site would borrow from one lender.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Wants {
    pub version: Serial,
    pub list: Vec<Want>,
    /// By lease, the jobs on the lender's nodes that queues hold, so that it can reclaim the cheapest.
    pub work: BTreeMap<Token, Work>,
}

/// A workload tells every lender the same number, whatever each would give it. So one that waits in
/// vain at all of them still uses up its part of its site's `max_borrow`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Want {
    pub pool: Name,
    pub workload: Name,
    pub priority: u32,
    pub nodes: u32,
    /// For a queue of jobs, the fewest nodes that are of any use to it. Otherwise 0.
    pub least: u32,
    /// The lender's nodes that it will not take.
    pub avoided: Vec<Name>,
}

/// All that an owner could lend to one site.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Availability {
    pub version: Serial,
    pub observing: bool,
    /// The version of the site's wants that the owner holds.
    pub wants: Option<Serial>,
    /// The site's latest request that the counts allow for.
    pub seen: Serial,
    pub offers: Vec<Offer>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Offer {
    pub pool: Name,
    pub idle: u32,
    pub lendable: u32,
    pub donate_threshold: u32,
    /// Why nothing is lendable.
    pub refusal: Option<Refusal>,
    /// The nodes that the site holds now.
    pub lent: u32,
    /// The owner's account of all that the site has held.
    pub lent_seconds: f64,
    /// What each node is.
    pub machine: Arc<BTreeMap<String, String>>,
    /// The site's workloads that have asked and are kept out now, each with the refusal.
    pub barred: BTreeMap<Name, Refusal>,
    /// For those of its queues that a rule has refused: the most nodes that the rules allow each now.
    pub most_for: BTreeMap<Name, u32>,
    /// It lends only what a market has sold.
    pub only_sells: bool,
    /// What it would lend the site if all its nodes were idle.
    pub most_lendable: u32,
}
