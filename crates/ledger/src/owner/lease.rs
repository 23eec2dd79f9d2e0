//! A lease as its owner sees it.

use sublet_policy::Seed;

use crate::context::Context;
use crate::pools::Pool;
use crate::{Decision, LeaseRef, Micros, Name, Rank, Serial, Term, Token, User, micros};

/// Clocks may drift apart by one part in this many.
pub const DRIFT: Micros = 500;

#[derive(Debug, Clone, PartialEq)]
pub enum Lent {
    /// The node is being set up. The guest cannot use it yet.
    Preparing,
    /// The node is usable, and the guest is being told so.
    Announcing,
    Active,
    /// The lease is over for this reason, and the guest is being told so.
    Recalling(Name),
    /// The guest has heard, and may drain the node until its notice ends.
    Ending(Name),
}

#[derive(Debug, Clone)]
pub(crate) enum LentEvent {
    HandedOver,
    GuestHeardReady,
    Ended(Name),
    GuestHeardRecall,
}

impl Lent {
    pub(crate) fn after(&self, event: LentEvent) -> Self {
        use {Lent::*, LentEvent::*};
        match (self.clone(), event) {
            (Preparing, HandedOver) => Announcing,
            (Announcing, GuestHeardReady) => Active,
            (Preparing | Announcing | Active, Ended(reason)) => Recalling(reason),
            (Recalling(reason), GuestHeardRecall) => Ending(reason),
            (unchanged, _) => unchanged,
        }
    }

    /// Why the guest no longer holds the node.
    pub fn end_reason(&self) -> Option<&Name> {
        match self {
            Self::Recalling(reason) | Self::Ending(reason) => Some(reason),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct LentLease {
    pub token: Token,
    pub node: Name,
    pub pool: Name,
    pub guest: Rank,
    pub state: Lent,
    pub request: Serial,
    pub draw: u64,
    /// The number of the present term, from 0.
    pub term: u64,
    pub term_end: Micros,
    pub grace: Micros,
    /// The time to drain that the guest was promised.
    pub notice: Micros,
    /// By when even a silent borrower has stopped. It only ever moves later.
    pub expires: Micros,
}

impl LentLease {
    pub fn is_held(&self) -> bool {
        self.state.end_reason().is_none()
    }

    pub fn user(&self) -> User {
        let Rank { site, workload, .. } = self.guest.clone();
        User { site, workload, token: self.token }
    }

    pub(crate) fn reference(&self) -> LeaseRef {
        LeaseRef { token: self.token, request: self.request }
    }

    pub(crate) fn decision(&self, action: &str, reason: impl Into<String>) -> Decision {
        Decision::new(action, reason).node(&self.node).peer(&self.guest.site).user(&self.user())
    }

    /// The term starts where the last one ended.
    pub(crate) fn start_term(&mut self, context: &Context, pool: &Pool) {
        let seed = Seed(context.site.seed).borrowing(&self.guest.site, &self.guest.workload);
        let length = seed.term(&pool.spec.policy.lease.into(), self.draw, self.term);
        self.term_end = (self.term_end + micros(length / context.site.speedup)).max(context.now);
        let drift = (self.term_end - context.now + self.notice) / DRIFT;
        self.expires = self.expires.max(self.term_end + self.grace + self.notice + drift);
    }

    /// What the guest is told now.
    pub(crate) fn promise(&self, context: &Context, pool: &Pool) -> Term {
        let longest = pool.longest_promise(context.site.speedup, self.grace);
        let remaining = self.term_end.saturating_sub(context.now).min(longest);
        Term { remaining, grace: self.grace, notice: self.notice }
    }
}
