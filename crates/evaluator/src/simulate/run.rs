//! One run of the federation: events in, and a settling after each.

use std::cmp::Reverse;

use sublet_policy::Luck;

use super::Micros;
use super::load::{Event, Load};
use super::meter::Meter;
use super::nodes::{Follower, Nodes, Terms};
use crate::federation::Federation;
use crate::figures::Usage;
use crate::settle::{Change, Counts};

pub(super) struct Run<'a> {
    federation: &'a Federation<'a>,
    pub counts: Vec<Counts<'a>>,
    nodes: Vec<Nodes<'a>>,
    terms: Terms,
    changes: Vec<Change>,
    pub meter: Meter,
    pub events: u64,
}

impl<'a> Run<'a> {
    /// Every node up and idle, and no demand.
    pub fn new(federation: &'a Federation<'a>, luck: Luck) -> Self {
        let pools = || federation.pools.iter();
        Self {
            federation,
            counts: pools().map(Counts::new).collect(),
            nodes: pools().enumerate().map(|(at, pool)| Nodes::new(at, pool, luck)).collect(),
            terms: Terms::default(),
            changes: Vec::new(),
            meter: Meter::new(federation),
            events: 0,
        }
    }

    /// Sets every first demand at once, then settles at no cost.
    pub fn open(&mut self, demands: impl Iterator<Item = Event>) {
        for event in demands {
            self.take_effect(event);
        }
        (0..self.counts.len()).for_each(|pool| self.settle(pool));
        self.meter.take();
    }

    /// Plays the load until `end`, and gives the means since the last measuring.
    pub fn play(&mut self, load: &mut Load<'_>, end: Micros) -> Usage {
        while let Some((time, event)) = load.next_before(end) {
            self.apply(time, event);
        }
        self.advance(end);
        self.meter.take()
    }

    #[inline]
    pub fn apply(&mut self, time: Micros, event: Event) {
        self.advance(time);
        self.events += 1;
        if let Some(pool) = self.take_effect(event) {
            self.settle(pool);
        }
    }

    /// Ends the terms that are due before `time`. Those due at it come after its other events.
    #[inline]
    pub fn advance(&mut self, time: Micros) {
        while self.next_term_end().is_some_and(|end| end < time) {
            self.end_term();
        }
        self.meter.advance(time);
    }

    #[inline]
    pub fn next_term_end(&mut self) -> Option<Micros> {
        while let Some(Reverse(end)) = self.terms.queue.peek() {
            if self.nodes[end.pool].guest(end).is_some() {
                return Some(end.time);
            }
            self.terms.queue.pop();
        }
        None
    }

    /// Renews or declines the lease that `next_term_end` found.
    pub fn end_term(&mut self) {
        let Some(Reverse(end)) = self.terms.queue.pop() else { return };
        let Some(guest) = self.nodes[end.pool].guest(&end) else { return };
        self.meter.advance(end.time);
        self.events += 1;
        if self.counts[end.pool].renews(guest, end.site) {
            self.nodes[end.pool].start_term(guest, end, &mut self.terms);
        } else {
            self.vacate(end.pool, end.site, end.node);
            self.settle(end.pool);
        }
    }

    /// Gives the pool that must settle, if anything changed.
    #[inline]
    fn take_effect(&mut self, event: Event) -> Option<usize> {
        match event {
            Event::Demand { pool, workload, nodes } => {
                let rise = i64::from(nodes) - i64::from(self.counts[pool].demand[workload]);
                if rise == 0 {
                    return None;
                }
                self.counts[pool].set_demand(workload, nodes);
                self.nodes[pool].demand_changed(workload);
                self.meter.change_short(self.federation.pools[pool].workloads[workload].id, rise);
                Some(pool)
            }
            Event::Node { pool, site, node, up } => {
                self.vacate(pool, site, node);
                self.nodes[pool].set_up(site, node, up);
                self.counts[pool].change_up(site, if up { 1 } else { -1 });
                Some(pool)
            }
        }
    }

    fn vacate(&mut self, pool: usize, site: usize, node: usize) {
        if let Some(workload) = self.nodes[pool].vacate(site, node) {
            let loss = Change { workload, site, by: -1 };
            self.counts[pool].shift(loss);
            self.meter.change_holding(&self.federation.pools[pool], loss);
        }
    }

    fn settle(&mut self, pool: usize) {
        let mut follower =
            Follower { nodes: &mut self.nodes[pool], terms: &mut self.terms, now: self.meter.now };
        self.counts[pool].settle(&mut follower);
        self.counts[pool].take_changes(&mut self.changes);
        for change in &self.changes {
            self.meter.change_holding(&self.federation.pools[pool], *change);
        }
    }
}
