//! Which node each count stands for, and when its lease ends.
//!
//! A workload takes the first idle node by name and gives up its last, or its newest lease. The
//! daemons do the same, so that a failure which names its node hits the same holder in both.

use fixedbitset::FixedBitSet;
use sublet_policy::{Draws, Lingering, Sampler, Seed, cycle_seed, draw_weighted, has_cycles};

use super::jobs::HandOvers;
use super::meter::Meter;
use super::terms::{Ending, TermEnd, Terms};
use super::{Micros, micros, span};
use crate::federation::{Pool, Site};
use crate::settle::Observer;
use crate::view::Avoidance;

#[derive(Debug, Clone, Copy, Default)]
struct Node {
    holder: Option<usize>,
    /// Numbers its hand-over. Zero while it is idle.
    lease: u64,
    unready: bool,
    since: Micros,
}

struct Holder {
    home_nodes: FixedBitSet,
    /// Site and node, oldest first.
    leases: Vec<(usize, usize)>,
    seed: Seed,
    draws: Draws,
    /// Sites and nodes that it will not take.
    avoided: Vec<(usize, usize)>,
    lingering: Lingering,
}

pub(super) struct Nodes<'a> {
    index: usize,
    pool: &'a Pool<'a>,
    nodes: Vec<Vec<Node>>,
    idle: Vec<FixedBitSet>,
    holders: Vec<Holder>,
    /// `None` where terms cannot matter.
    terms: Vec<Option<Sampler>>,
    seed: Seed,
    /// If not, only the leases that can end are followed, and a node's number just tells them apart.
    names_matter: bool,
    pub jobs: Option<Box<HandOvers<'a>>>,
}

impl<'a> Nodes<'a> {
    pub fn new(index: usize, pool: &'a Pool<'a>, seed: Seed) -> Self {
        let holder = |workload: &crate::federation::Workload<'_>| Holder {
            home_nodes: FixedBitSet::with_capacity(pool.sites[workload.home].nodes as usize),
            leases: Vec::new(),
            seed: seed.borrowing(pool.sites[workload.home].name, workload.name),
            draws: Draws::default(),
            avoided: Vec::new(),
            lingering: Lingering::default(),
        };
        let all_idle = |site: &Site<'_>| {
            let mut idle = FixedBitSet::with_capacity(site.nodes as usize);
            idle.insert_range(..);
            idle
        };
        let is_always_up = |site: &Site<'_>| {
            let pool = site.pool;
            pool.failures.is_none()
                && pool.maintenance.is_none()
                && pool.down.is_none()
                && pool.out_of_service == 0.0
        };
        Self {
            index,
            pool,
            seed,
            names_matter: !(pool.moves_in_bulk
                && pool.sites.iter().all(is_always_up)
                && pool.workloads.iter().all(|it| it.period().is_none())),
            jobs: None,
            nodes: pool
                .sites
                .iter()
                .map(|site| vec![Node::default(); site.nodes as usize])
                .collect(),
            idle: pool.sites.iter().map(all_idle).collect(),
            holders: pool.workloads.iter().map(holder).collect(),
            terms: (pool.sites.iter())
                .map(|site| site.terms_matter.then(|| site.pool.policy.lease.into()))
                .collect(),
        }
    }

    /// For a run that is watched node by node, or that gets faults which the scenario has not.
    pub fn follow_every_node(&mut self) {
        self.names_matter = true;
    }

    #[inline]
    pub fn demand_changed(&mut self, workload: usize) {
        self.holders[workload].draws.demand_changed();
    }

    pub fn set_up(&mut self, site: usize, node: usize, up: bool) {
        self.idle[site].set(node, up);
        self.jobs.iter_mut().for_each(|jobs| jobs.set_working(site, node, up));
    }

    pub fn lingering(&mut self, workload: usize) -> &mut Lingering {
        &mut self.holders[workload].lingering
    }

    pub fn holder(&self, site: usize, node: usize) -> Option<usize> {
        self.nodes[site][node].holder
    }

    #[inline]
    pub fn idle_and_draining(&self, site: usize) -> u32 {
        let jobs = self.jobs.as_ref().filter(|jobs| jobs.drains[site] > 0);
        jobs.map_or(0, |jobs| jobs.draining[site].intersection_count(&self.idle[site]) as u32)
    }

    /// Whether it could have a node there with no jobs on it.
    pub fn has_idle_for(&self, workload: usize, site: usize) -> bool {
        self.acceptable(workload, site).is_some_and(|node| !self.is_draining(site, node))
    }

    #[inline]
    fn is_draining(&self, site: usize, node: usize) -> bool {
        self.jobs.as_ref().is_some_and(|jobs| jobs.draining[site].contains(node))
    }

    /// Its sites and nodes, each with when it got it.
    pub fn held(&self, workload: usize) -> impl Iterator<Item = (usize, usize, Micros)> {
        let (holder, home) = (&self.holders[workload], self.pool.workloads[workload].home);
        let all = holder
            .home_nodes
            .ones()
            .map(move |node| (home, node))
            .chain(holder.leases.iter().copied());
        all.map(|(site, node)| (site, node, self.nodes[site][node].since))
    }

    /// As `site/node`.
    pub fn name(&self, site: usize, node: usize) -> String {
        format!("{}/{}", self.pool.sites[site].name, self.pool.sites[site].pool.nodes[node])
    }

    pub fn avoid<'n>(&mut self, workload: usize, names: impl Iterator<Item = &'n str>) {
        let find = |name: &str| {
            let (site, node) = name.split_once('/')?;
            let site = self.pool.sites.iter().position(|candidate| candidate.name == site)?;
            Some((
                site,
                self.pool.sites[site]
                    .pool
                    .nodes
                    .binary_search_by(|known| known.as_str().cmp(node))
                    .ok()?,
            ))
        };
        self.holders[workload].avoided = names.filter_map(find).collect();
    }

    /// The first idle node that it does not avoid. Only at home, and for want of another, is that one with jobs.
    #[inline]
    fn acceptable(&self, workload: usize, site: usize) -> Option<usize> {
        let idle = || {
            self.idle[site]
                .ones()
                .filter(|node| !self.holders[workload].avoided.contains(&(site, *node)))
        };
        let at_home = || idle().next().filter(|_| site == self.pool.workloads[workload].home);
        idle().find(|node| !self.is_draining(site, *node)).or_else(at_home)
    }

    /// Its last ready node at a site, of those that the `taker` can have now. Where they have jobs, the cheapest.
    #[inline]
    fn to_give_up(
        &self,
        workload: usize,
        site: usize,
        taker: Option<usize>,
        now: Micros,
    ) -> Option<usize> {
        let (holder, avoided) =
            (&self.holders[workload], taker.map_or(&[][..], |taker| &self.holders[taker].avoided));
        let can_go =
            |node: &usize| !self.is_unready(site, *node) && !avoided.contains(&(site, *node));
        if site == self.pool.workloads[workload].home {
            return self.cheapest(workload, site, holder.home_nodes.ones().rev().filter(can_go));
        }
        let least_run = taker
            .filter(|_| self.pool.protects_leases)
            .map_or(0, |_| micros(self.pool.sites[site].pool.policy.reclaim_after));
        let leases =
            holder.leases.iter().rev().filter(|(lender, _)| *lender == site).map(|(_, node)| *node);
        self.cheapest(
            workload,
            site,
            leases.filter(|node| can_go(node) && self.nodes[site][*node].since + least_run <= now),
        )
    }

    #[inline]
    fn cheapest(
        &self,
        workload: usize,
        site: usize,
        mut nodes: impl Iterator<Item = usize>,
    ) -> Option<usize> {
        match self.jobs.as_ref().filter(|jobs| jobs.clusters[workload].is_some()) {
            Some(jobs) => {
                nodes.min_by_key(|node| jobs.loss(workload, site, *node).map(f64::to_bits))
            }
            None => nodes.next(),
        }
    }

    pub fn is_unready(&self, site: usize, node: usize) -> bool {
        self.nodes[site][node].unready
    }

    pub fn finish_move(&mut self, end: &TermEnd) {
        self.nodes[end.site][end.node].unready = false;
    }

    /// Queues the end of the cycle after `last`, or of the first, if the site has cycles.
    pub fn start_cycle(&self, site: usize, last: Option<TermEnd>, terms: &mut Terms) {
        let (owner, last) = (&self.pool.sites[site], last.unwrap_or_default());
        if has_cycles(&owner.pool.policy, owner.decay_steps) {
            let length = cycle_seed(self.seed, owner.name, &owner.pool.name).term(
                &owner.pool.policy.cycle.into(),
                0,
                last.term,
            );
            let time = last.time.saturating_add(span(length));
            terms.push(TermEnd {
                time,
                what: Ending::Cycle,
                pool: self.index,
                site,
                term: last.term + 1,
                ..last
            });
        }
    }

    /// Makes a node idle, and says who held it.
    pub fn vacate(&mut self, site: usize, node: usize) -> Option<usize> {
        let workload = std::mem::take(&mut self.nodes[site][node]).holder?;
        let holder = &mut self.holders[workload];
        if site == self.pool.workloads[workload].home {
            holder.home_nodes.remove(node);
        } else if let Some(position) =
            holder.leases.iter().rposition(|lease| *lease == (site, node))
        {
            holder.leases.remove(position);
        }
        self.idle[site].insert(node);
        self.jobs.iter_mut().for_each(|jobs| jobs.lost(workload, site, node));
        Some(workload)
    }

    /// The holder of the lease, unless it has ended already.
    pub fn guest(&self, end: &TermEnd) -> Option<usize> {
        let node = self.nodes[end.site][end.node];
        node.holder.filter(|_| node.lease == end.lease)
    }

    /// Its newest lease at a site.
    pub fn last_lease(&self, workload: usize, site: usize) -> Option<usize> {
        self.holders[workload]
            .leases
            .iter()
            .rfind(|(lender, _)| *lender == site)
            .map(|(_, node)| *node)
    }

    /// Queues the end of the term that starts at `start.time`.
    pub fn start_term(&self, guest: usize, start: TermEnd, terms: &mut Terms) {
        if let Some(sampler) = &self.terms[start.site] {
            let length = span(self.holders[guest].seed.term(sampler, start.draw, start.term));
            let time = start.time.saturating_add(length);
            terms.push(TermEnd { time, term: start.term + 1, ..start });
        }
    }
}

/// Follows a settling at one instant, node by node.
pub(super) struct Follower<'a, 'b> {
    pub nodes: &'b mut Nodes<'a>,
    pub terms: &'b mut Terms,
    pub meter: &'b mut Meter,
}

impl Avoidance for Follower<'_, '_> {
    #[inline]
    fn accepts(&self, workload: usize, site: usize) -> bool {
        let has_drains = self.nodes.jobs.as_ref().is_some_and(|jobs| jobs.drains[site] > 0);
        (self.nodes.holders[workload].avoided.is_empty() && !has_drains)
            || self.nodes.acceptable(workload, site).is_some()
    }

    #[inline]
    fn accepts_from(&self, workload: usize, site: usize, victim: usize) -> bool {
        (self.nodes.holders[workload].avoided.is_empty() && !self.nodes.pool.protects_leases)
            || self.nodes.to_give_up(victim, site, Some(workload), self.meter.now).is_some()
    }

    fn idle_and_draining(&self, site: usize) -> u32 {
        self.nodes.idle_and_draining(site)
    }

    #[inline]
    fn loss(&self, victim: usize, site: usize, taker: usize) -> Option<f64> {
        let jobs = self.nodes.jobs.as_ref()?;
        jobs.loss(victim, site, self.nodes.to_give_up(victim, site, Some(taker), self.meter.now)?)
    }
}

impl Follower<'_, '_> {
    fn gain(&mut self, workload: usize, site: usize, busy: bool) {
        let (nodes, now) = (&mut *self.nodes, self.meter.now);
        let node = nodes
            .acceptable(workload, site)
            .or(nodes.idle[site].minimum())
            .expect("the counts had an idle node here");
        nodes.idle[site].remove(node);
        self.terms.granted += 1;
        let (lease, unready, taker) =
            (self.terms.granted, nodes.pool.finish_moves, &nodes.pool.workloads[workload]);
        nodes.nodes[site][node] = Node { holder: Some(workload), lease, unready, since: now };
        let start =
            TermEnd { time: now, lease, pool: nodes.index, site, node, ..TermEnd::default() };
        if unready {
            let time =
                now.saturating_add(span(taker.spec.costs.move_time(site != taker.home, busy)));
            self.terms.push(TermEnd { time, what: Ending::Move, ..start });
        }
        nodes.jobs.iter_mut().for_each(|jobs| jobs.gained(workload, site, node, busy));
        let holder = &mut nodes.holders[workload];
        if site == taker.home {
            return holder.home_nodes.insert(node);
        }
        holder.leases.push((site, node));
        let least_run = nodes.pool.sites[site].pool.policy.reclaim_after;
        if least_run > 0.0 {
            self.terms.wake_at(now + micros(least_run), nodes.index);
        }
        let draw = holder.draws.take();
        nodes.start_term(workload, TermEnd { draw, ..start }, self.terms);
    }

    #[inline(always)]
    fn tracks(&self, workload: usize, site: usize) -> bool {
        self.nodes.names_matter
            || site != self.nodes.pool.workloads[workload].home && self.nodes.terms[site].is_some()
    }
}

impl Observer for Follower<'_, '_> {
    #[inline(always)]
    fn gained(&mut self, workload: usize, site: usize, nodes: u32, busy: bool) {
        if busy {
            self.meter.count_busy_move(self.nodes.pool.workloads[workload].id);
        }
        if self.tracks(workload, site) {
            (0..nodes).for_each(|_| self.gain(workload, site, busy));
        } else if site != self.nodes.pool.workloads[workload].home {
            self.nodes.holders[workload].draws.take();
        }
    }

    #[inline(always)]
    fn lost(&mut self, workload: usize, site: usize, nodes: u32, taker: Option<usize>) {
        let tracked = if self.tracks(workload, site) { nodes } else { 0 };
        for _ in 0..tracked {
            let node = self.nodes.to_give_up(workload, site, taker, self.meter.now);
            self.nodes.vacate(site, node.expect("the counts had a ready node here"));
        }
    }

    fn draw_lot(&mut self, workload: usize, idle: &[u32]) -> Option<usize> {
        let holder = &self.nodes.holders[workload];
        Some(draw_weighted(idle, holder.seed.lot(holder.draws.upcoming())))
    }
}
