//! The first three rules of settling, which move a site's own workloads.

use sublet_policy::{self as policy, HomeNode, PoolView};

use crate::borrower::LeaseId;
use crate::event::TAKES_IT;
use crate::inventory::Reluctance;
use crate::{Ledger, Name, Rank, Workload};

enum Holding {
    Home(Name),
    Away(LeaseId),
}

/// A workload, the home node that it takes, and who must lose that first.
type Taking = (Rank, Name, Option<Rank>);

impl Ledger {
    pub(crate) fn settle_at_home(&mut self) {
        let pools: Vec<Name> = self.pools.keys().cloned().collect();
        // Where moves must finish, following the record can free a node for the rules.
        if self.config.finish_moves {
            self.follow_record();
        }
        loop {
            let mut has_moved = false;
            for pool in &pools {
                while self.give_back(pool)
                    || self.replace_stuck(pool)
                    || self.serve(pool)
                    || self.bring_home(pool)
                {
                    has_moved = true;
                }
            }
            self.follow_record();
            if !(has_moved && self.config.finish_moves) {
                return;
            }
        }
    }

    pub(super) fn is_movable(&self, node: &Name) -> bool {
        !self.config.finish_moves || self.inventory.nodes()[node].is_usable()
    }

    fn is_moving_in(&self, lease: &LeaseId) -> bool {
        self.config.finish_moves && !self.borrower.leases()[lease].state.is_delivered()
    }

    /// The lease that it would give up, and whether that node is empty. What it has paid for, it keeps.
    fn last_lease(&self, workload: &Workload) -> Option<&(bool, LeaseId)> {
        let name = &workload.rank.workload;
        let mut spare = self.borrower.of(name).held.iter().filter(|(_, id @ (lender, _))| {
            self.owed(workload, lender) < Some(0) && !self.is_moving_in(id)
        });
        match self.jobs.workloads().contains(name) {
            // Jobs are waiting for the older of two nodes that are still being set up.
            true => {
                spare.max_by_key(|(is_empty, id)| (*is_empty, self.borrower.leases()[id].since))
            }
            false => spare.next_back(),
        }
    }

    fn stuck_holding(&self, workload: &Name) -> Option<Holding> {
        let stalled = self.borrower.of(workload).stalled.last().cloned().map(Holding::Away);
        stalled.or(self.inventory.of(workload).stuck.last().cloned().map(Holding::Home))
    }

    /// A borrowed node goes first, unless it is busy and a home node is not.
    fn spare_holding(&self, workload: &Workload) -> Option<Holding> {
        let name = &workload.rank.workload;
        let home = self.inventory.of(name).held.iter().rfind(|(_, node)| self.is_movable(node));
        let moving_in =
            || self.borrower.of(name).held.iter().filter(|(_, id)| self.is_moving_in(id));
        match self.last_lease(workload) {
            Some((empty, lease)) if *empty || !matches!(home, Some((true, _))) => {
                Some(Holding::Away(lease.clone()))
            }
            None if workload.held() - moving_in().count() as u32 <= workload.demand() => None,
            _ => home.map(|(_, node)| Holding::Home(node.clone())),
        }
    }

    fn give_up(&mut self, holding: &Holding, reason: &str) {
        match holding {
            Holding::Home(node) => self.vacate(node, reason),
            Holding::Away(lease) => self.leave(lease, reason),
        }
    }

    /// Whether it keeps what it does not need. It never does while another workload of its site is short.
    fn lingers(&self, workload: &Workload) -> bool {
        let view = self.view(&workload.pool);
        view.policy().linger > 0.0
            && workload.lingering.peak() >= workload.held()
            && workload.borrowed > 0
            && view.strongest_short().is_none()
    }

    fn give_back(&mut self, pool: &Name) -> bool {
        if self
            .demand
            .standing(pool)
            .queues
            .clone()
            .iter()
            .any(|queue| self.give_back_for_jobs(queue))
        {
            return true;
        }
        let found = self.demand.standing(pool).surplus.iter().find_map(|rank| {
            let workload = &self.demand.workloads()[&rank.workload];
            let spare = || self.spare_holding(workload).filter(|_| !self.lingers(workload));
            let holding = self.stuck_holding(&rank.workload).or_else(spare)?;
            Some((holding, workload.demand()))
        });
        found
            .map(|(holding, demand)| self.give_up(&holding, &format!("demand is {demand}")))
            .is_some()
    }

    /// Nobody waits for a node that is stuck while a home node is free.
    fn replace_stuck(&mut self, pool: &Name) -> bool {
        let view = self.view(pool);
        let found = view.standing.waiting.iter().find_map(|rank| {
            let (reluctance, idle) = view.idle_node(rank).filter(|_| view.own(rank).fits_home)?;
            let is_first = view.strongest_short() <= Some(rank.priority);
            let stuck = self.stuck_holding(&rank.workload)?;
            (is_first && reluctance < Reluctance::Unreleased)
                .then(|| (stuck, (rank.clone(), idle.clone(), None)))
        });
        let Some((stuck, taking)) = found else { return false };
        self.give_up(&stuck, "it is slow to come, and another node is idle");
        self.take_home_node(taking, "the node that it waited for is stuck");
        true
    }

    fn taking(&self, taker: &Rank, choice: HomeNode<&Rank>) -> Option<Taking> {
        let view = self.view(&self.demand.workloads()[&taker.workload].pool);
        let (node, victim) = match choice {
            HomeNode::Idle => (view.idle_node(taker)?.1, None),
            HomeNode::TakenFrom(victim) => {
                (view.node_to_take(victim, taker)?.0, Some(victim.clone()))
            }
        };
        Some((taker.clone(), node.clone(), victim))
    }

    fn serve(&mut self, pool: &Name) -> bool {
        let view = self.view(pool);
        // Until adoption is over, a workload may well hold the nodes that it seems to lack.
        let found =
            view.standing.short.iter().filter(|_| view.stock.adopting == 0).find_map(|rank| {
                let choice = policy::serve(&view, rank)?;
                let has_borrowed = view.policy().borrow_first
                    && view.own(rank).need.is_none()
                    && view.coming_to(rank) >= view.own(rank).short();
                self.taking(rank, choice).filter(|_| choice == HomeNode::Idle || !has_borrowed)
            });
        found.map(|taking| self.take_home_node(taking, "it is short")).is_some()
    }

    fn bring_home(&mut self, pool: &Name) -> bool {
        let view = self.view(pool);
        let mut away =
            view.standing.away.iter().take_while(|_| policy::may_come_home(view.policy()));
        let found = away.find_map(|rank| {
            let taking = self.taking(rank, policy::come_home(&view, rank)?)?;
            let (_, lease) = self.last_lease(view.own(rank))?;
            (!self.inventory.nodes()[&taking.1].is_stuck()).then(|| (taking, lease.clone()))
        });
        let Some((taking, lease)) = found else { return false };
        self.leave(&lease, "it moves to a home node");
        self.take_home_node(taking, "it comes home");
        true
    }

    fn take_home_node(&mut self, (taker, node, victim): Taking, why: &str) {
        let mut reason = format!("{why}, and the node is idle");
        if let Some(Rank { priority, site, workload }) = &victim {
            let right = match taker.priority > *priority {
                true => format!("priority {} is above {priority}", taker.priority),
                false => "reclaim is \"always\"".into(),
            };
            self.vacate(&node, &format!("{}/{}{TAKES_IT}{right}", taker.site, taker.workload));
            reason = format!("{why}, and outranks {site}/{workload}: {right}");
        }
        self.hand_over(&node, &taker, reason, victim.is_some());
    }
}
