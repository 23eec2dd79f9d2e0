//! The first three rules of settling, which need nothing but the site's own state.

use sublet_policy::{Source, come_home, may_come_home, serve_at_home};

use crate::pool::Rank;
use crate::{Holder, Ledger, Name};

impl Ledger {
    pub(crate) fn settle(&mut self) {
        let pools: Vec<Name> = self.pools.keys().cloned().collect();
        for pool in &pools {
            while self.give_back(pool) || self.serve(pool) || self.bring_home(pool) {}
        }
        self.follow_record();
    }

    fn give_back(&mut self, pool: &Name) -> bool {
        let Some((_, _, name)) = self.pools[pool].surplus.first() else { return false };
        let workload = &self.workloads[name];
        let reason = format!("demand is {}", workload.demand.nodes.unwrap_or(0));
        let home = workload.home_nodes.last().cloned();
        // A borrowed node goes first, unless it is busy and a home node is not.
        let lease = (workload.leases.last().cloned())
            .filter(|(empty, ..)| *empty || !home.as_ref().is_some_and(|(empty, _)| *empty));
        match (lease, home) {
            (Some((_, lender, token)), _) => self.leave(&(lender, token), &reason),
            (None, Some((_, node))) => self.vacate(&node, &reason),
            (None, None) => return false,
        }
        true
    }

    fn serve(&mut self, name: &Name) -> bool {
        let pool = &self.pools[name];
        // Until adoption is over, a workload may well hold the nodes that it seems to lack.
        let Some(rank) = pool.short.first().filter(|_| pool.adopting == 0).cloned() else {
            return false;
        };
        // What the first in rank cannot take, no later one can.
        let source = serve_at_home(pool.policy(), rank.0.0, pool.home());
        source.is_some_and(|source| self.take_home_node(name, &rank, source, "it is short"))
    }

    fn bring_home(&mut self, name: &Name) -> bool {
        let pool = &self.pools[name];
        let Some(rank) = pool.away.first().filter(|_| may_come_home(pool.policy())).cloned() else {
            return false;
        };
        let Some(source) = come_home(pool.policy(), rank.0.0, pool.home()) else { return false };
        let Some((_, lender, token)) = self.workloads[&rank.2].leases.last().cloned() else {
            return false;
        };
        self.leave(&(lender, token), "it moves to a home node");
        self.take_home_node(name, &rank, source, "it comes home")
    }

    fn take_home_node(&mut self, pool: &Name, taker: &Rank, source: Source, why: &str) -> bool {
        let (pool, workload) = (&self.pools[pool], &self.workloads[&taker.2]);
        let (node, victim) = match source {
            Source::Idle => {
                (workload.unclaimed.first().or(pool.idle.first().map(|(_, node)| node)), None)
            }
            Source::WeakestGuest => match pool.guests.last_key_value() {
                Some((guest, nodes)) => (nodes.values().next_back(), Some(guest)),
                None => (None, None),
            },
            Source::WeakestLocal => {
                let victim = pool.locals.last();
                let nodes = victim.map(|victim| &self.workloads[&victim.2].home_nodes);
                (nodes.and_then(|nodes| nodes.last()).map(|(_, node)| node), victim)
            }
        };
        let (Some(node), victim) = (node.cloned(), victim.cloned()) else { return false };
        let reason = match victim {
            None => format!("{why}, and the node is idle"),
            Some((priority, site, victim)) => {
                let (low, high, home, name) = (priority.0, taker.0.0, &taker.1, &taker.2);
                let taken = format!("{home}/{name} takes it: priority {high} is above {low}");
                self.vacate(&node, &taken);
                format!("{why}, and outranks {site}/{victim}: priority {high} is above {low}")
            }
        };
        self.hand_over(&node, reason, |_| Holder::Home(taker.2.clone()));
        true
    }
}
