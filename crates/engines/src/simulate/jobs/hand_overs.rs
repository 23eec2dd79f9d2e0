//! In a pool that has queues of jobs: when each node is drained and set up, and what its cluster is told.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fixedbitset::FixedBitSet;
use sublet_batch::{Cluster, Holding, Layout, NodeId};

use crate::federation::Pool;
use crate::simulate::{Micros, micros};

#[derive(Debug, Clone, Copy, Default)]
struct Machine {
    /// The workload that it is still set up for.
    last_user: Option<usize>,
    /// The workload whose jobs are still on it, and the end of their notice.
    drain: Option<(usize, Micros)>,
    arrival: Option<Arrival>,
}

/// A holder that cannot use its node yet.
#[derive(Debug, Clone, Copy)]
struct Arrival {
    workload: usize,
    move_time: Micros,
    /// By the scenario's time for a move, from the decision.
    due: Micros,
    /// Known once the node is drained.
    ready: Option<Micros>,
}

/// Sites, nodes and workloads are known by their places in the pool.
pub(in crate::simulate) struct HandOvers<'a> {
    pool: &'a Pool<'a>,
    layout: &'a Layout<'a>,
    pub now: Micros,
    /// By workload.
    pub clusters: Vec<Option<Cluster<'a>>>,
    machines: Vec<Vec<Machine>>,
    pub draining: Vec<FixedBitSet>,
    pub drains: Vec<u32>,
    /// A time, a site and a node. One that no longer applies is passed over.
    timers: BinaryHeap<Reverse<(Micros, usize, usize)>>,
    /// By workload, the microseconds by which its moves have overrun since this was last emptied.
    pub overruns: Vec<f64>,
    /// An idle node may have become fit to lend.
    pub has_drained: bool,
}

impl<'a> HandOvers<'a> {
    /// `None` if the pool has no queue of jobs. The logs begin at `origin`.
    pub fn new(pool: &'a Pool<'a>, origin: Micros, keeps_every_run: bool) -> Option<Self> {
        let layout = &pool.workloads.iter().find_map(|workload| workload.jobs.as_ref())?.layout;
        let cluster = |workload: &'a crate::federation::Workload<'a>| {
            let mut cluster = Cluster::new(workload.jobs.as_ref()?, origin);
            cluster.keeps_every_run = keeps_every_run;
            Some(cluster)
        };
        let sizes = || pool.sites.iter().map(|site| site.nodes as usize);
        Some(Self {
            pool,
            layout,
            now: 0,
            clusters: pool.workloads.iter().map(cluster).collect(),
            machines: sizes().map(|nodes| vec![Machine::default(); nodes]).collect(),
            draining: sizes().map(FixedBitSet::with_capacity).collect(),
            drains: vec![0; pool.sites.len()],
            timers: BinaryHeap::new(),
            overruns: vec![0.0; pool.workloads.len()],
            has_drained: false,
        })
    }

    fn id(&self, site: usize, node: usize) -> NodeId {
        self.layout.nodes_of(self.pool.sites[site].id).start + node as NodeId
    }

    /// The inverse of that.
    pub fn place_of(&self, node: NodeId) -> (usize, usize) {
        let id = self.layout.site_of(node);
        (
            self.pool.sites.partition_point(|site| site.id < id),
            (node - self.layout.nodes_of(id).start) as usize,
        )
    }

    pub fn next_event(&self) -> Option<Micros> {
        let timer = self.timers.peek().map(|Reverse((time, ..))| *time);
        self.clusters.iter().flatten().filter_map(Cluster::next_event).chain(timer).min()
    }

    /// Jobs end and are submitted.
    pub fn advance(&mut self, now: Micros) {
        self.now = now;
        self.clusters.iter_mut().flatten().for_each(|cluster| cluster.advance(now));
    }

    fn tell(&mut self, workload: usize, site: usize, node: usize, holding: Holding) {
        let id = self.id(site, node);
        self.clusters[workload].iter_mut().for_each(|cluster| cluster.set(id, holding));
    }

    /// The CPU-seconds that its holder would lose with a node, if that runs a queue of jobs.
    pub fn loss(&self, workload: usize, site: usize, node: usize) -> Option<f64> {
        let work = self.clusters[workload].as_ref()?.work_on(
            self.pool.sites[site].id,
            self.id(site, node),
            self.now,
        );
        Some(work.map_or(0.0, |work| work.loss_after(0.0)))
    }

    pub fn gained(&mut self, workload: usize, site: usize, node: usize, is_taken: bool) {
        let taker = &self.pool.workloads[workload];
        let move_time = micros(taker.spec.costs.move_time(site != taker.home, is_taken));
        let machine = &mut self.machines[site][node];
        machine.arrival =
            Some(Arrival { workload, move_time, due: self.now + move_time, ready: None });
        match machine.drain {
            None => self.set_up(site, node),
            Some((user, _)) if user == workload => self.end_drain(site, node),
            Some(_) => self.tell(workload, site, node, Holding::Coming),
        }
    }

    pub fn lost(&mut self, workload: usize, site: usize, node: usize) {
        if let Some(arrival) = self.machines[site][node].arrival.take() {
            self.overruns[workload] += self.now.saturating_sub(arrival.due) as f64;
        }
        self.tell(workload, site, node, Holding::Leaving);
        if self.loss(workload, site, node) > Some(0.0) {
            let until = self.now + micros(self.pool.sites[site].pool.hooks.notice);
            self.machines[site][node].drain = Some((workload, until));
            self.draining[site].insert(node);
            self.drains[site] += 1;
            self.timers.push(Reverse((until, site, node)));
        }
    }

    /// Its holder must have lost it already.
    pub fn set_working(&mut self, site: usize, node: usize, is_up: bool) {
        let id = self.id(site, node);
        self.clusters.iter_mut().flatten().for_each(|cluster| cluster.set_up(id, is_up));
        self.machines[site][node].last_user = None;
        self.end_drain(site, node);
    }

    /// Ends the drains and the set-ups that are due.
    pub fn catch_up(&mut self) {
        loop {
            if let Some(freed) = self.clusters.iter_mut().flatten().find_map(Cluster::take_freed) {
                let (site, node) = self.place_of(freed);
                self.end_drain(site, node);
                continue;
            }
            let Some(&Reverse((time, site, node))) =
                self.timers.peek().filter(|timer| timer.0.0 <= self.now)
            else {
                return;
            };
            self.timers.pop();
            match self.machines[site][node] {
                Machine { drain: Some((user, until)), .. } if until == time => {
                    self.tell(user, site, node, Holding::Gone);
                    self.end_drain(site, node);
                }
                Machine { arrival: Some(Arrival { ready: Some(ready), .. }), .. }
                    if ready == time =>
                {
                    self.make_usable(site, node)
                }
                _ => {}
            }
        }
    }

    fn end_drain(&mut self, site: usize, node: usize) {
        if self.machines[site][node].drain.take().is_some() {
            self.draining[site].remove(node);
            self.drains[site] -= 1;
            self.has_drained = true;
            self.set_up(site, node);
        }
    }

    fn set_up(&mut self, site: usize, node: usize) {
        let Machine { last_user, arrival: Some(arrival), .. } = &mut self.machines[site][node]
        else {
            return;
        };
        let workload = arrival.workload;
        let is_set_up = last_user.take() == Some(workload) && self.clusters[workload].is_some();
        if is_set_up || arrival.move_time == 0 {
            return self.make_usable(site, node);
        }
        let ready = *arrival.ready.insert(self.now + arrival.move_time);
        self.timers.push(Reverse((ready, site, node)));
        self.tell(workload, site, node, Holding::Coming);
    }

    fn make_usable(&mut self, site: usize, node: usize) {
        let machine = &mut self.machines[site][node];
        let Some(Arrival { workload, due, .. }) = machine.arrival.take() else { return };
        machine.last_user = Some(workload);
        self.overruns[workload] += self.now as f64 - due as f64;
        self.tell(workload, site, node, Holding::Usable);
    }
}
