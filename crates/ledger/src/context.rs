//! What every part may use in a step: the time, the site's own record, timers and the output.

use std::collections::BTreeSet;

use crate::inventory::Delay;
use crate::{Decision, Key, Micros, Name, Output, Serial, Subject, Token, stored};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// Even a silent borrower has stopped using this lease.
    Expiry(Token),
    /// If this user of a node has yet to leave, that is now this much of a delay.
    Delay(Name, Option<Token>, Delay),
    /// The notice of a home workload that held a node under this token is over.
    Drained(Token),
    /// An emulated move of a node is done.
    Moved(Name, Token),
    /// A borrowed node's lease needs renewing, or has gone unrenewed for too long.
    Borrowed(Name, Token),
    /// A hook that was still draining, or that failed, is due again.
    Retry(Subject),
    /// A pool's nodes are due their checks.
    Check(Name),
    /// A cycle of a pool's policy is over.
    Cycle(Name),
    /// A ticket of the market is over.
    Tickets,
    /// A roll call has reached one of its deadlines.
    Roll,
    /// Something that the settling reads has run out.
    Settle,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Context {
    pub now: Micros,
    /// When the event now being applied was decided, which for a peer's news is before `now`.
    pub decided: Micros,
    pub site: stored::Site,
    /// How long to wait for a peer before asking again, or elsewhere.
    pub patience: Micros,
    pub timers: BTreeSet<(Micros, Timer)>,
    /// Changed since they were last compared with their machines.
    pub touched: BTreeSet<Subject>,
    /// The records to write at the end of this step. If only they change, the write may wait.
    pub dirty: BTreeSet<Key>,
    pub output: Output,
    sequence: u64,
}

impl Context {
    /// Stores this before anything more is said or done.
    pub fn store(&mut self, key: Key) {
        self.output.sync = true;
        self.dirty.insert(key);
    }

    pub fn log(&mut self, decision: Decision) {
        self.output.decisions.push(decision);
    }

    /// Notes that a node's user has been asked to leave.
    pub fn expect_to_leave(&mut self, node: &Name, token: Option<Token>) {
        self.timers
            .insert((self.now + self.patience, Timer::Delay(node.clone(), token, Delay::Stuck)));
    }

    pub fn issue_token(&mut self) -> Token {
        self.site.token += 1;
        self.store(Key::Site);
        self.site.token
    }

    pub fn next_serial(&mut self) -> Serial {
        self.sequence += 1;
        Serial { incarnation: self.site.incarnation, sequence: self.sequence }
    }
}

/// Puts `item` in the set or takes it out. An index is updated by taking the old state out, and
/// putting the new one in.
pub(crate) fn mark<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
    _ = if present { set.insert(item) } else { set.remove(&item) };
}

pub(crate) fn count(counter: &mut u32, present: bool) {
    *counter = if present { *counter + 1 } else { *counter - 1 };
}
