//! The terms, moves and cycles that are under way, in the order in which they end.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::Micros;

/// What can come to its end, in the order in which they do at one instant.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    Move,
    #[default]
    Term,
    Cycle,
    /// A lease may now be reclaimed, or a node has lingered long enough.
    Wait,
    Clearing,
}

/// The end of a term, a move or a cycle. Those of one instant sort oldest lease first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TermEnd {
    pub time: Micros,
    pub what: Ending,
    pub lease: u64,
    pub pool: usize,
    pub site: usize,
    pub node: usize,
    pub draw: u64,
    pub term: u64,
}

#[derive(Default)]
pub(super) struct Terms {
    /// Terms of one length end in the order in which they begin, and so need no sorting.
    in_order: VecDeque<TermEnd>,
    others: BinaryHeap<Reverse<TermEnd>>,
    pub granted: u64,
}

impl Terms {
    #[inline]
    pub fn push(&mut self, end: TermEnd) {
        match end.what == Ending::Term && self.in_order.back().is_none_or(|last| *last <= end) {
            true => self.in_order.push_back(end),
            false => self.others.push(Reverse(end)),
        }
    }

    #[inline]
    pub fn first(&self) -> Option<&TermEnd> {
        match (self.in_order.front(), self.others.peek()) {
            (Some(one), Some(Reverse(other))) => Some(one.min(other)),
            (one, other) => one.or(other.map(|other| &other.0)),
        }
    }

    #[inline]
    pub fn pop(&mut self) -> Option<TermEnd> {
        let other = self.others.peek();
        let in_order = self.in_order.pop_front_if(|one| other.is_none_or(|other| *one <= other.0));
        in_order.or_else(|| Some(self.others.pop()?.0))
    }

    pub fn wake_at(&mut self, time: Micros, pool: usize) {
        self.push(TermEnd { time, what: Ending::Wait, pool, ..TermEnd::default() });
    }

    pub fn clear_at(&mut self, time: Micros) {
        self.push(TermEnd { time, what: Ending::Clearing, ..TermEnd::default() });
    }
}
