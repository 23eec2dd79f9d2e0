//! Moving nodes until no rule applies. What to do is `sublet-policy`'s decision, over a `PoolState`.
//! This carries it out in all the parts that it touches.

mod borrowed;
mod borrowing;
mod home;
mod jobs;
mod lending;
mod machines;
mod market;
mod nodes;
mod queues;
mod recovery;
mod view;

use sublet_sizing::Held;
pub(crate) use view::PoolState;

use crate::context::Timer;
use crate::{Ledger, Name, micros};

impl Ledger {
    /// Everything that needs nothing but the site's own state.
    pub(crate) fn settle(&mut self) {
        self.follow_roll_call();
        self.follow_jobs();
        self.follow_quorums();
        self.follow_lingering();
        self.settle_at_home();
        while self.follow_quorums() {
            self.settle_at_home();
        }
        if self.follow_starting_jobs() {
            self.follow_jobs();
            self.follow_lingering();
            self.settle_at_home();
        }
    }

    pub(crate) fn workload_names(&self) -> Vec<Name> {
        self.demand.workloads().keys().cloned().collect()
    }

    pub(crate) fn node_names(&self) -> Vec<Name> {
        self.inventory.nodes().keys().cloned().collect()
    }

    pub(crate) fn set_demand(&mut self, name: &Name, nodes: u32) {
        self.demand.set(&mut self.context, name, nodes);
        self.review(name);
    }

    /// Brings a workload's standing and its meters into line with what it holds.
    pub(crate) fn review(&mut self, name: &Name) {
        if !self.demand.workloads().contains_key(name) {
            return;
        }
        let (home, away) = (self.inventory.of(name), self.borrower.of(name));
        let stuck = home.stuck.len() + away.stalled.len();
        self.demand.set_holdings(
            name,
            home.held.len() as u32,
            away.held.len() as u32,
            stuck as u32,
        );
        let workload = &self.demand.workloads()[name];
        let extra = workload.spec.costs.extra_rate(workload.facts());
        self.usage.meter_workload(
            &mut self.context,
            name,
            workload.short(),
            workload.borrowed,
            extra,
        );
    }

    fn follow_lingering(&mut self) {
        let lingers = |own: &&crate::Workload| {
            own.need.is_none() && self.pools[&own.pool].spec.policy.linger > 0.0
        };
        if self.pools.values().any(|pool| pool.spec.policy.linger > 0.0) {
            let all = self
                .workloads()
                .filter(lingers)
                .map(|own| (own.rank.workload.clone(), own.demand()));
            all.collect::<Vec<_>>()
                .into_iter()
                .for_each(|(name, demand)| _ = self.linger(&name, demand));
        }
    }

    /// Notes what a workload needs, and gives the most that it has needed within its `linger`.
    fn linger(&mut self, name: &Name, level: u32) -> u32 {
        let (policy, now) =
            (&self.pools[&self.demand.workloads()[name].pool].spec.policy, self.now());
        let linger = micros(policy.linger / self.site().speedup);
        let noted =
            self.demand.edit_lingering(name, |past| (past.note(now, level, linger), past.peak()));
        let (end, peak) = noted.unwrap_or_default();
        self.context.timers.extend(end.map(|end| (end, Timer::Settle)));
        peak
    }

    /// Says whether any quorum's demand has changed.
    fn follow_quorums(&mut self) -> bool {
        let mut has_changed = false;
        for name in self.demand.quorums().to_vec() {
            let held = self.held_nodes(&name);
            if let Some(unused) = self.demand.follow_quorum(&mut self.context, &name, &held) {
                self.resize_quorum(&name, &unused);
                has_changed = true;
            }
        }
        has_changed
    }

    /// Follows a quorum's mapping, which has left these nodes.
    pub(crate) fn resize_quorum(&mut self, name: &Name, left: &[String]) {
        self.set_demand(name, self.demand.workloads()[name].mapping.demand());
        for (owner, node) in left.iter().filter_map(|node| node.split_once('/')) {
            let lease =
                self.borrower.leases_on(&owner.into(), &node.into()).find(|lease| lease.is_held());
            match lease.map(|lease| lease.id()) {
                Some(id) => self.leave(&id, "no task runs on it"),
                None => self.vacate(&node.into(), "no task runs on it"),
            }
        }
    }

    pub(crate) fn held_nodes(&self, workload: &Name) -> Vec<Held> {
        let home = self.inventory.of(workload).held.iter().map(|(_, node)| Held {
            node: format!("{}/{node}", self.name()),
            is_home: true,
            ready: self.inventory.nodes()[node].is_usable(),
        });
        let away = self.borrower.of(workload).held.iter().map(|(_, id)| {
            let lease = &self.borrower.leases()[id];
            Held {
                node: format!("{}/{}", lease.lender, lease.node),
                is_home: false,
                ready: lease.is_usable(self.now()),
            }
        });
        home.chain(away).collect()
    }
}
