//! A lease as its borrower sees it.
//!
//! Invariant: a node is usable only before `stop_at`, and is drained only for its notice after that.
//! Both are timed from when the call that told the term was sent, which is before the owner
//! answered. So they end well before the owner's `expires`, however long the answer took.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Decision, Hook, Micros, Name, Term, Token, User};

/// A lender and its token.
pub(crate) type LeaseId = (Name, Token);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Borrowed {
    /// The owner is setting the node up.
    #[default]
    Preparing,
    /// So it was when it was last heard, so the workload would rather have another node.
    Stalled,
    /// The owner is done, and the attach hook is due.
    Ready,
    Attaching,
    Active,
    /// It is given up, and the detach hook is draining it.
    Detaching {
        since: Micros,
    },
    /// It is out of use for good, and the owner is being told so.
    Returning {
        since: Micros,
    },
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum BorrowedEvent {
    OwnerLost,
    OwnerReady,
    AttachBegan,
    Attached,
    GivenUp(Micros),
    Detached,
}

impl Borrowed {
    pub(crate) fn after(self, event: BorrowedEvent) -> Self {
        use {Borrowed::*, BorrowedEvent::*};
        match (self, event) {
            (Preparing, OwnerLost) => Stalled,
            (Preparing | Stalled, OwnerReady) => Ready,
            (Ready, AttachBegan) => Attaching,
            (Ready | Attaching, Attached) => Active,
            (Preparing | Stalled | Ready, GivenUp(since)) => Returning { since },
            (Attaching | Active, GivenUp(since)) => Detaching { since },
            (Detaching { since }, Detached) => Returning { since },
            (unchanged, _) => unchanged,
        }
    }

    pub fn given_up_at(self) -> Option<Micros> {
        match self {
            Self::Detaching { since } | Self::Returning { since } => Some(since),
            _ => None,
        }
    }

    pub(crate) fn needs_detaching(self) -> bool {
        matches!(self, Self::Attaching | Self::Active | Self::Detaching { .. })
    }

    /// Whether the owner has said that the node is set up, and it has not been given up.
    pub(crate) fn is_delivered(self) -> bool {
        matches!(self, Self::Ready | Self::Attaching | Self::Active)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct BorrowedLease {
    pub lender: Name,
    pub token: Token,
    pub node: Name,
    pub address: Name,
    pub attributes: Arc<BTreeMap<String, String>>,
    pub pool: Name,
    pub workload: Name,
    pub state: Borrowed,
    /// When it was granted.
    pub since: Micros,
    /// The best guess at when the owner's term ends.
    pub renew_at: Micros,
    pub stop_at: Micros,
    pub grace: Micros,
    /// The time to drain that the owner has promised.
    pub notice: Micros,
    /// Its term is in doubt, so it is not used until the owner confirms it.
    pub suspended: bool,
    pub busy: bool,
}

impl BorrowedLease {
    pub(crate) fn id(&self) -> LeaseId {
        (self.lender.clone(), self.token)
    }

    pub fn is_held(&self) -> bool {
        self.state.given_up_at().is_none()
    }

    pub fn has_stopped(&self) -> bool {
        matches!(self.state, Borrowed::Returning { .. })
    }

    /// Whether the owner's word covers using it at this instant.
    pub fn is_valid(&self, now: Micros) -> bool {
        self.state.is_delivered() && !self.suspended && now < self.stop_at
    }

    pub fn is_usable(&self, now: Micros) -> bool {
        self.state == Borrowed::Active && self.is_valid(now)
    }

    /// By when the node must be empty, unless the lease gets another term.
    pub fn last_moment(&self) -> Micros {
        self.stop_at + self.notice
    }

    pub(crate) fn next_hook(&self, now: Micros) -> Option<Hook> {
        match self.state {
            Borrowed::Detaching { .. } => Some(Hook::Detach),
            Borrowed::Ready | Borrowed::Attaching if self.is_valid(now) => Some(Hook::Attach),
            _ => None,
        }
    }

    pub(crate) fn set_term(&mut self, term: Term, sent: Micros, answered: Micros) {
        let earliest_end = sent + term.remaining;
        (self.grace, self.notice, self.suspended) = (term.grace, term.notice, false);
        self.stop_at = earliest_end + term.grace / 2;
        self.renew_at = (answered + term.remaining).min(earliest_end + term.grace / 8);
    }

    /// Asks the owner at once, and waits as long for its answer as at the end of a term. The node
    /// may be another's by now, so no notice can be counted on.
    pub(crate) fn suspend(&mut self, now: Micros) {
        (self.suspended, self.notice) = (true, 0);
        (self.renew_at, self.stop_at) = (now, now + self.grace / 2);
    }

    /// For a clock that may have missed this much time.
    pub(crate) fn hasten(&mut self, by: Micros) {
        [self.renew_at, self.stop_at] =
            [self.renew_at, self.stop_at].map(|time| time.saturating_sub(by));
    }

    pub(crate) fn user(&self, site: &Name) -> User {
        User { site: site.clone(), workload: self.workload.clone(), token: self.token }
    }

    pub(crate) fn decision(&self, site: &Name, action: &str, reason: &str) -> Decision {
        Decision::new(action, reason).node(&self.node).peer(&self.lender).user(&self.user(site))
    }
}
