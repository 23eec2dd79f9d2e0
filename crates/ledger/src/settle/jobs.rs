//! The nodes that brokers' jobs run on: what a site can offer them, and what they make it ask for.

use sublet_brokering::{Nodes, Room};
use sublet_policy::{self as policy, PoolView};

use crate::{Ledger, Name, Workload};

impl Ledger {
    /// Each pool that takes jobs.
    pub fn job_supply(&self) -> Vec<Room> {
        self.rooms(|workload| self.nodes_for_jobs(workload))
    }

    fn rooms(&self, nodes: impl Fn(&Workload) -> Nodes) -> Vec<Room> {
        let room = |name: &Name| {
            let workload = &self.demand.workloads()[name];
            Room::of(&self.pools[&workload.pool].spec, workload.pool.clone(), nodes(workload))
        };
        self.jobs.workloads().iter().map(room).collect()
    }

    fn nodes_for_jobs(&self, workload: &Workload) -> Nodes {
        let (view, rank, site) = (self.view(&workload.pool), &workload.rank, self.site());
        if site.observing && !site.driven {
            return Nodes::default();
        }
        let at_home = |nodes: u32| if workload.fits_home { nodes } else { 0 };
        let lendable =
            view.lenders(rank).map(|lender| lender.most_lendable()).fold(0, u32::saturating_add);
        // Nodes that are down or drained may come back, so a job may wait for them.
        let ever = Nodes {
            own: at_home(view.pool.spec.nodes.len() as u32),
            most_borrowable: policy::most_borrowable(
                &view.pool.spec.policy,
                view.borrower(rank),
                lendable,
            ),
            ..Nodes::default()
        };
        if view.may_trade().is_err() {
            return ever;
        }
        let held = self.borrower.of(&rank.workload).held.iter();
        let usable =
            held.filter(|(_, id)| self.borrower.leases()[id].is_usable(self.now())).count() as u32;
        // A node that looks idle may be busy, and any demand would be met at home first.
        let is_known = self.demand.is_known(&self.context, &workload.pool).is_ok();
        Nodes {
            at_home: workload.local + if is_known { at_home(view.supply().idle) } else { 0 },
            usable,
            coming: workload.borrowed - usable + view.coming_to(rank),
            borrowable: if is_known { policy::borrowable(&view, rank) } else { 0 },
            ..ever
        }
    }

    /// Timers may just have changed what is idle.
    pub(crate) fn settled_supply(&mut self) -> Vec<Room> {
        self.settle();
        self.job_supply()
    }

    /// Asks for the nodes that the site's jobs need.
    pub(crate) fn follow_jobs(&mut self) {
        self.jobs.store_changes(&mut self.context);
        let rooms = self.rooms(|_| Nodes::default());
        for (room, name) in self.jobs.workloads().to_vec().iter().enumerate() {
            let Workload { report, borrowed, pool, .. } = &self.demand.workloads()[name];
            let (needed, busy) = self.book().need(&rooms, room, *borrowed);
            let (nodes, told, has_floor) =
                (needed.max(report.floor), report.nodes, report.floor > 0);
            if self.pools[pool].spec.hooks.driver.is_none() {
                self.mark_busy_leases(name, busy, has_floor);
            }
            if told != Some(nodes) {
                self.set_demand(name, nodes);
            }
        }
    }

    /// With no driver to say which nodes have jobs, they are taken to be those that would be given up
    /// last. Whoever set a floor may have named others.
    fn mark_busy_leases(&mut self, name: &Name, busy: u32, has_floor: bool) {
        let mut held = Vec::from_iter(self.borrower.of(name).held.iter().cloned());
        held.sort_by_key(|(is_empty, id)| (*is_empty, self.borrower.leases()[id].since));
        let marked = held.iter().take_while(|(is_empty, _)| !is_empty).count();
        let more = (held.iter().skip(marked))
            .filter(|(_, id)| self.borrower.leases()[id].is_usable(self.now()))
            .take((busy as usize).saturating_sub(marked));
        let fewer = held.iter().take(marked).skip(busy as usize).filter(|_| !has_floor);
        for (is_empty, id) in more.chain(fewer).cloned().collect::<Vec<_>>() {
            self.edit_borrowed(&id, |lease| lease.busy = is_empty);
        }
    }

    /// Says whether any has started, or has been given up.
    pub(super) fn follow_starting_jobs(&mut self) -> bool {
        self.book().has_starting() && {
            let supply = self.job_supply();
            self.jobs.follow_supply(&mut self.context, &supply)
        }
    }
}
