//! The first three rules of settling, which need nothing but the site's own state.

use sublet_policy::{Home, Source, Victim, choose_victim, come_home, may_come_home, serve_at_home};

use crate::pool::{Pool, Rank, Workload};
use crate::tenancy::LeaseId;
use crate::{Holder, Ledger, Name};

/// A home node, and the workload that must lose it first.
pub(crate) type HomeNode = (Name, Option<Rank>);

impl Ledger {
    pub(crate) fn settle(&mut self) {
        let pools: Vec<Name> = self.pools.keys().cloned().collect();
        // Where moves must finish, following the record can free a node for the rules.
        if self.config.finish_moves {
            self.follow_record();
        }
        loop {
            let mut moved = false;
            for pool in &pools {
                while self.give_back(pool) || self.serve(pool) || self.bring_home(pool) {
                    moved = true;
                }
            }
            self.follow_record();
            if !(moved && self.config.finish_moves) {
                return;
            }
        }
    }

    fn is_movable(&self, node: &Name) -> bool {
        !self.config.finish_moves || self.nodes[node].ready
    }

    /// The lease that it would give up, and whether that node is empty.
    fn last_lease(&self, workload: &Workload) -> Option<(bool, LeaseId)> {
        let leases =
            workload.leases.iter().map(|(empty, lender, token)| (*empty, (lender.clone(), *token)));
        // What it has paid for, it keeps.
        leases
            .rev()
            .filter(|(_, id)| self.owed(workload, &id.0).is_none_or(|owed| owed < 0))
            .find(|(_, id)| !self.config.finish_moves || self.borrowed[id].ready)
    }

    /// Its borrowed nodes that are still being set up, where moves must finish.
    fn moving_in(&self, workload: &Workload) -> u32 {
        workload
            .leases
            .iter()
            .filter(|(_, lender, token)| {
                self.config.finish_moves && !self.borrowed[&(lender.clone(), *token)].ready
            })
            .count() as u32
    }

    fn last_home_node<'a>(&self, workload: &'a Workload) -> Option<&'a (bool, Name)> {
        workload.home_nodes.iter().rfind(|(_, node)| self.is_movable(node))
    }

    fn give_back(&mut self, pool: &Name) -> bool {
        let found = self.pools[pool].surplus.iter().find_map(|(_, _, name)| {
            let workload = &self.workloads[name];
            let (demand, home) =
                (workload.demand.nodes.unwrap_or(0), self.last_home_node(workload));
            // A borrowed node goes first, unless it is busy and a home node is not.
            match self.last_lease(workload) {
                Some((empty, lease)) if empty || !home.is_some_and(|it| it.0) => {
                    Some((demand, Ok(lease)))
                }
                None if workload.held() - self.moving_in(workload) <= demand => None,
                _ => Some((demand, Err(home?.1.clone()))),
            }
        });
        match &found {
            Some((demand, Ok(lease))) => self.leave(lease, &format!("demand is {demand}")),
            Some((demand, Err(node))) => self.vacate(node, &format!("demand is {demand}")),
            None => {}
        }
        found.is_some()
    }

    fn serve(&mut self, name: &Name) -> bool {
        let pool = &self.pools[name];
        // Until adoption is over, a workload may well hold the nodes that it seems to lack.
        let found = pool.short.iter().filter(|_| pool.adopting == 0).find_map(|rank| {
            let node = self.home_node(pool, rank, true)?;
            let borrows =
                node.1.is_some() && pool.policy().borrow_first && self.can_borrow(pool, rank);
            (!borrows).then(|| (rank.clone(), node))
        });
        found.map(|(rank, node)| self.take_home_node(&rank, node, "it is short")).is_some()
    }

    fn bring_home(&mut self, name: &Name) -> bool {
        let pool = &self.pools[name];
        let found =
            pool.away.iter().take_while(|_| may_come_home(pool.policy())).find_map(|rank| {
                Some((
                    rank.clone(),
                    self.home_node(pool, rank, false)?,
                    self.last_lease(&self.workloads[&rank.2])?.1,
                ))
            });
        let Some((rank, node, lease)) = found else { return false };
        self.leave(&lease, "it moves to a home node");
        self.take_home_node(&rank, node, "it comes home");
        true
    }

    pub(crate) fn home_node(&self, pool: &Pool, taker: &Rank, is_short: bool) -> Option<HomeNode> {
        let (policy, priority, workload) = (pool.policy(), taker.0.0, &self.workloads[&taker.2]);
        let avoided = workload.avoided(&self.site.name);
        let idle = workload
            .unclaimed
            .iter()
            .chain(pool.idle.iter().map(|it| &it.1))
            .find(|node| !avoided.contains(node));
        let home = Home { idle: idle.map_or(0, |_| pool.idle.len() as u32), ..pool.home() };
        let source = if is_short {
            serve_at_home(policy, priority, home)
        } else {
            come_home(policy, priority, home)
        };
        let source = source.filter(|_| workload.fits_home)?;
        if source == Source::Idle {
            return Some((idle?.clone(), None));
        }
        let can_take = &|node: &&Name| self.is_movable(node) && !avoided.contains(node);
        let holders = |source: Source| {
            let is_guest = source == Source::WeakestGuest;
            let guests = pool.guests.iter().rev().take_while(move |_| is_guest);
            let guests = guests
                .filter_map(move |(rank, nodes)| Some((rank, nodes.values().rfind(can_take)?)));
            let locals = pool.locals.iter().rev().take_while(move |_| !is_guest);
            let locals = locals.filter_map(move |rank| {
                let nodes = &self.workloads[&rank.2].home_nodes;
                Some((rank, nodes.iter().map(|it| &it.1).rfind(can_take)?))
            });
            guests.chain(locals).map(move |id| Victim { id, priority: id.0.0.0, is_guest })
        };
        let victim = choose_victim(policy, priority, source, is_short, holders, |(rank, _)| {
            self.facts(pool, rank, &rank.1)
        })?;
        Some((victim.id.1.clone(), Some(victim.id.0.clone())))
    }

    fn take_home_node(&mut self, taker: &Rank, (node, victim): HomeNode, why: &str) {
        let reason = match &victim {
            None => format!("{why}, and the node is idle"),
            Some((priority, site, victim)) => {
                let (low, high, home, name) = (priority.0, taker.0.0, &taker.1, &taker.2);
                let right = if high > low {
                    format!("priority {high} is above {low}")
                } else {
                    "reclaim is \"always\"".into()
                };
                self.vacate(&node, &format!("{home}/{name} takes it: {right}"));
                format!("{why}, and outranks {site}/{victim}: {right}")
            }
        };
        self.hand_over(&node, reason, |_| Holder::Home(taker.2.clone()));
        if victim.is_some() {
            self.mark_busy_move(&node);
        }
    }
}
