//! One run of the federation: events in, and a settling after each.

use std::collections::BTreeMap;

use sublet_policy::Seed;

use super::jobs::{Brokers, Scratch};
use super::load::{Event, Load};
use super::meter::Meter;
use super::nodes::{Follower, Nodes};
use super::sized::{Done, SelfSizing, Work};
use super::terms::{Ending, Terms};
use super::trade::Trading;
use super::{Micros, micros, seconds};
use crate::counts::{Change, Counts};
use crate::federation::Federation;
use crate::figures::Usage;

const DRAWN_AT_ONCE: usize = 128;

pub(super) struct Run<'a> {
    pub counts: Vec<Counts<'a>>,
    pub nodes: Vec<Nodes<'a>>,
    /// Those that have queues of jobs, once they have been started.
    pub job_pools: Vec<usize>,
    /// By those of them whose jobs go to brokers.
    pub brokers: BTreeMap<usize, Brokers<'a>>,
    pub scratch: Scratch,
    terms: Terms,
    changes: Vec<Change>,
    pub meter: Meter,
    pub events: u64,
    trading: Option<Trading>,
    /// By workload, for those that size themselves.
    sized: BTreeMap<usize, SelfSizing>,
    /// What they have done, while that is wanted.
    pub work: Option<BTreeMap<usize, Work>>,
}

impl<'a> Run<'a> {
    /// Every node up and idle, and no demand.
    pub fn new(federation: &'a Federation<'a>, seed: Seed) -> Self {
        let pools = || federation.pools.iter();
        let mut run = Self {
            counts: pools().map(Counts::new).collect(),
            nodes: pools().enumerate().map(|(index, pool)| Nodes::new(index, pool, seed)).collect(),
            job_pools: Vec::new(),
            brokers: BTreeMap::new(),
            scratch: Scratch::default(),
            terms: Terms::default(),
            changes: Vec::new(),
            meter: Meter::new(federation),
            events: 0,
            trading: Trading::new(federation),
            sized: pools()
                .flat_map(|pool| &pool.workloads)
                .filter_map(|workload| Some((workload.id, SelfSizing::new(workload, seed)?)))
                .collect(),
            work: None,
        };
        run.trading.iter().for_each(|trading| run.terms.clear_at(trading.next_clearing()));
        for (index, pool) in pools().enumerate() {
            (0..pool.sites.len())
                .for_each(|site| run.nodes[index].start_cycle(site, None, &mut run.terms));
            (0..pool.workloads.len())
                .for_each(|workload| run.meter.review(&run.counts[index], workload));
        }
        run
    }

    /// For a run in which nodes are shown by name, or fail by a script.
    pub fn of_named_nodes(federation: &'a Federation<'a>, seed: Seed) -> Self {
        let mut run = Self::new(federation, seed);
        run.nodes.iter_mut().for_each(Nodes::follow_every_node);
        run
    }

    /// The clearings of its market that fell back on another payment rule.
    pub fn hurried_clearings(&self) -> u64 {
        self.trading.as_ref().map_or(0, Trading::hurried_clearings)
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
        // Drawn many at a time, an event is known by the time that the processor must guess what it does.
        let mut drawn = Vec::with_capacity(DRAWN_AT_ONCE);
        loop {
            drawn.extend(std::iter::from_fn(|| load.next_before(end)).take(DRAWN_AT_ONCE));
            if drawn.is_empty() {
                break;
            }
            drawn.drain(..).for_each(|(time, event)| self.apply(time, event));
        }
        self.advance(end);
        self.meter.take()
    }

    #[inline]
    pub fn apply(&mut self, time: Micros, event: Event) {
        self.advance(time);
        self.events += 1;
        self.tell_market();
        if let Some(pool) = self.take_effect(event) {
            self.settle(pool);
        }
        self.tell_market();
    }

    /// Plays the jobs, and ends the terms, that are due before `time`. Those due at it come after its other events.
    #[inline(always)]
    pub fn advance(&mut self, time: Micros) {
        if !self.job_pools.is_empty() || self.terms.first().is_some_and(|end| end.time < time) {
            self.catch_up(time);
        }
        self.meter.advance(time);
    }

    #[inline(never)]
    fn catch_up(&mut self, time: Micros) {
        loop {
            let term_end = self.next_term_end().filter(|end| *end < time);
            match self
                .next_job_event()
                .filter(|(due, _)| *due < time && term_end.is_none_or(|end| *due <= end))
            {
                Some((due, pool)) => {
                    self.meter.advance(due);
                    self.events += 1;
                    self.counts[pool].hour = hours(due);
                    self.run_jobs(pool, false);
                    self.run_brokers(pool);
                }
                None if term_end.is_some() => self.end_term(),
                None => break,
            }
        }
    }

    #[inline]
    pub fn next_term_end(&mut self) -> Option<Micros> {
        while let Some(end) = self.terms.first() {
            if end.what >= Ending::Cycle || self.nodes[end.pool].guest(end).is_some() {
                return Some(end.time);
            }
            self.terms.pop();
        }
        None
    }

    /// Ends the term, the move or the cycle that `next_term_end` found.
    pub fn end_term(&mut self) {
        let Some(end) = self.terms.pop() else { return };
        self.meter.advance(end.time);
        self.events += 1;
        if end.what == Ending::Clearing {
            return self.trade(true);
        }
        let (nodes, counts) = (&mut self.nodes[end.pool], &mut self.counts[end.pool]);
        counts.hour = hours(end.time);
        if end.what == Ending::Cycle {
            counts.decayed[end.site] =
                (counts.decayed[end.site] + 1).min(counts.pool.sites[end.site].decay_steps);
            nodes.start_cycle(end.site, Some(end), &mut self.terms);
        } else if let Some(holder) = (end.what != Ending::Wait).then(|| nodes.guest(&end)).flatten()
        {
            if end.what == Ending::Move {
                nodes.finish_move(&end);
                counts.change_unready(holder, end.site, -1);
            } else if nodes.is_unready(end.site, end.node) || counts.renews(holder, end.site) {
                return nodes.start_term(holder, end, &mut self.terms);
            } else {
                self.vacate(end.pool, end.site, end.node);
            }
        }
        self.settle(end.pool);
    }

    /// Gives the pool that must settle, if anything changed.
    #[inline(always)]
    pub fn take_effect(&mut self, event: Event) -> Option<usize> {
        match event {
            Event::Demand { pool, workload, nodes } => {
                if nodes == self.counts[pool].demand[workload] {
                    return None;
                }
                self.counts[pool].set_demand(workload, nodes);
                self.nodes[pool].demand_changed(workload);
                self.meter.review(&self.counts[pool], workload);
                Some(pool)
            }
            Event::Tick { pool, workload, jobs } => self.tick(pool, workload, jobs),
            Event::Node { pool, site, node, up } => {
                self.vacate(pool, site, node);
                self.nodes[pool].set_up(site, node, up);
                self.counts[pool].change_up(site, if up { 1 } else { -1 });
                Some(pool)
            }
        }
    }

    #[inline]
    fn tell_market(&mut self) {
        if self
            .trading
            .as_ref()
            .is_some_and(|trading| trading.has_news(&self.counts, self.meter.now))
        {
            self.trade(false);
        }
    }

    /// Reports to the market, and acts on the tickets that it then has.
    #[cold]
    fn trade(&mut self, clears: bool) {
        let Some(mut trading) = self.trading.take() else { return };
        self.events += super::pace::CLEARING_EVENTS as u64;
        trading.report_late_arrivals(&self.counts, self.meter.now);
        trading.report(&self.counts, self.meter.now);
        if clears {
            trading.clear();
            self.terms.clear_at(trading.next_clearing());
        }
        for pool in 0..self.counts.len() {
            trading.issue(&mut self.counts[pool]);
            self.vacate_unsold(pool);
            self.settle(pool);
        }
        trading.report(&self.counts, self.meter.now);
        self.trading = Some(trading);
    }

    fn vacate_unsold(&mut self, pool: usize) {
        let sites = self.counts[pool].pool.sites.iter().enumerate();
        for (site, _) in sites.filter(|(_, site)| site.pool.policy.reserve_price.is_some()) {
            for guest in self.counts[pool].guests[site].iter().collect::<Vec<_>>() {
                while self.counts[pool].holding(guest, site) > self.counts[pool].bought(guest, site)
                    && let Some(node) = self.nodes[pool].last_lease(guest, site)
                {
                    self.vacate(pool, site, node);
                }
            }
        }
    }

    #[inline(never)]
    fn tick(&mut self, pool: usize, index: usize, jobs: u32) -> Option<usize> {
        let workload = &self.counts[pool].pool.workloads[index];
        let ticked = self.sized.get_mut(&workload.id)?.tick(
            index,
            workload,
            jobs.into(),
            &mut self.nodes[pool],
            self.meter.now,
        )?;
        ticked.done.iter().for_each(|done| self.meter.count_work(workload.id, done));
        match (self.work.as_mut().map(|all| all.entry(workload.id).or_default()), ticked.done) {
            (Some(work), Some(Done::Period(period))) => work.periods.push(period),
            (Some(work), Some(Done::Step(step, _))) => work.steps.push(step),
            _ => {}
        }
        self.take_effect(Event::Demand { pool, workload: index, nodes: ticked.demand });
        ticked.leave.into_iter().for_each(|(site, node)| self.vacate(pool, site, node));
        Some(pool)
    }

    pub fn vacate(&mut self, pool: usize, site: usize, node: usize) {
        let now = self.meter.now;
        self.nodes[pool]
            .jobs
            .iter_mut()
            .filter(|jobs| jobs.now < now)
            .for_each(|jobs| jobs.advance(now));
        let (counts, unready) = (&mut self.counts[pool], self.nodes[pool].is_unready(site, node));
        if let Some(workload) = self.nodes[pool].vacate(site, node) {
            let loss = Change { workload, site, by: -1 };
            counts.hour = hours(self.meter.now);
            counts.change_unready(workload, site, -i32::from(unready));
            counts.shift(loss);
            self.meter.change_holding(counts, loss);
        }
    }

    /// Notes what a workload needs, and gives the most that it has needed within its `linger`.
    pub fn linger(&mut self, pool: usize, workload: usize, level: u32, linger: Micros) -> u32 {
        let lingering = self.nodes[pool].lingering(workload);
        lingering.note(self.meter.now, level, linger).inspect(|end| self.terms.wake_at(*end, pool));
        lingering.peak()
    }

    #[inline]
    fn settle(&mut self, pool: usize) {
        self.settle_nodes(pool);
        if !self.brokers.is_empty() {
            self.run_brokers(pool);
        }
    }

    #[inline]
    pub fn settle_nodes(&mut self, pool: usize) {
        match self.nodes[pool].jobs {
            Some(_) => self.run_jobs(pool, true),
            None => self.settle_counts(pool),
        }
    }

    pub fn settle_counts(&mut self, pool: usize) {
        let members = self.counts[pool].pool;
        let lingering = members.workloads.iter().enumerate().take_while(|_| members.lingers);
        for (index, workload) in lingering.filter(|(_, workload)| workload.jobs.is_none()) {
            let (demand, linger) =
                (self.counts[pool].demand[index], members.sites[workload.home].pool.policy.linger);
            self.counts[pool].recent_peak[index] = self.linger(pool, index, demand, micros(linger));
            self.counts[pool].surplus.set(index, true);
        }
        let counts = &mut self.counts[pool];
        counts.hour = hours(self.meter.now);
        counts.settle(&mut Follower {
            nodes: &mut self.nodes[pool],
            terms: &mut self.terms,
            meter: &mut self.meter,
        });
        counts.take_changes(&mut self.changes);
        self.changes.iter().for_each(|change| self.meter.change_holding(counts, *change));
        for ((mean, supply), site) in
            counts.utilisation.iter_mut().zip(&counts.supply).zip(&members.sites)
        {
            mean.note(seconds(self.meter.now), *supply, site.pool.policy.average_over);
        }
        for &site in &counts.pool.adaptive {
            if counts.failed_to_borrow(site) {
                counts.decayed[site] = 0;
            }
        }
    }
}

#[inline]
fn hours(time: Micros) -> f64 {
    time as f64 * (1.0 / 3.6e9)
}
