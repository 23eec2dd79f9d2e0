//! Reading a ledger as of its last step.

use std::collections::BTreeMap;
use std::sync::Arc;

use sublet_policy::{Home, borrowing_room, lends_to_priority, why_not_at_home};

use crate::obstacle::Obstacle;
use crate::pool::{Pool, Workload};
use crate::record::SiteRecord;
use crate::{Borrowed, Config, Ledger, Machine, Micros, Name, Node, Reason};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WorkloadView {
    pub name: Name,
    pub pool: Name,
    pub priority: u32,
    /// `None` until it has reported.
    pub demand: Option<u32>,
    pub local: u32,
    pub borrowed: u32,
    pub short: u32,
    /// By task, once all of a quorum's have a node.
    pub tasks: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PeerView {
    pub name: Name,
    pub address: Option<Name>,
    pub connected: bool,
    /// What it last said that this site could borrow, in all pools.
    pub lendable: u32,
}

/// One reason why a workload is short, and the site at which it holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hindrance {
    pub site: Name,
    pub reason: Reason,
}

impl Node {
    /// One word for operators.
    pub fn state(&self) -> &'static str {
        match () {
            () if self.down => "down",
            () if self.quarantine.is_some() => "quarantined",
            () if self.machine == Machine::Unadopted => "adopting",
            () if self.holder.is_some() => "held",
            () if (self.drained || self.retired) && !self.is_released() => "draining",
            () if self.drained => "drained",
            () if self.machine == Machine::Absent && self.is_released() => "absent",
            () if self.is_released() => "idle",
            () => "releasing",
        }
    }
}

impl Ledger {
    pub fn now(&self) -> Micros {
        self.now
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn site(&self) -> &SiteRecord {
        &self.site
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values()
    }

    /// The nodes that a borrower may be using, oldest lease first.
    pub fn lent(&self) -> impl Iterator<Item = &Node> {
        self.lent.values().filter_map(|name| self.nodes.get(name))
    }

    pub fn borrowed(&self) -> impl Iterator<Item = &Borrowed> {
        self.borrowed.values()
    }

    pub fn attributes(&self, node: &Node) -> Arc<BTreeMap<String, String>> {
        self.pools.get(&node.pool).map(|pool| pool.attributes.clone()).unwrap_or_default()
    }

    pub fn hooks_running(&self) -> usize {
        self.hooks.running()
    }

    pub fn workloads(&self) -> impl Iterator<Item = WorkloadView> {
        self.workloads.values().map(Workload::view)
    }

    pub fn workload(&self, name: &str) -> Option<WorkloadView> {
        self.workloads.get(name).map(Workload::view)
    }

    pub fn peers(&self) -> impl Iterator<Item = PeerView> {
        self.peers.iter().map(|(name, peer)| PeerView {
            name: name.clone(),
            address: peer.contact.address.clone(),
            connected: peer.view.is_some(),
            lendable: (peer.view.iter().flat_map(|view| &view.offers))
                .fold(0, |sum, offer| offer.lendable.saturating_add(sum)),
        })
    }

    /// How many nodes each pool would lend now, or why none.
    pub fn lendable(&self) -> impl Iterator<Item = (&Name, Result<u32, Reason>)> {
        self.pools.iter().map(|(name, pool)| (name, self.spare(pool).map_err(Reason::from)))
    }

    /// Every rule that keeps a workload short: at home, then at each lender.
    pub fn why(&self, workload: &str) -> Vec<Hindrance> {
        let Some(workload) = self.workloads.get(workload).filter(|w| w.short() > 0) else {
            return Vec::new();
        };
        let (pool, priority) = (&self.pools[&workload.pool], workload.priority());
        // That it cannot take a node from itself goes without saying.
        let others = pool.locals.iter().rfind(|rank| **rank != workload.rank);
        let home = Home { weakest_local: others.map(|rank| rank.0.0), ..pool.home() };
        let mut at_home: Vec<Obstacle> = match workload.unmet_need(&pool.attributes) {
            Some(need) => vec![Obstacle::Unfit(need.into())],
            None if !workload.fits_home => vec![Obstacle::OutsideQuorum],
            None => why_not_at_home(pool.policy(), priority, home, pool.up)
                .into_iter()
                .map(Obstacle::from)
                .collect(),
        };
        if at_home.is_empty() && self.home_node(pool, &workload.rank, true).is_none() {
            at_home.push(if pool.idle.is_empty() { Obstacle::Shielded } else { Obstacle::Avoided });
        }
        let barred = (self.may_trade(pool))
            .and_then(|()| Ok(borrowing_room(pool.policy(), workload.borrower(pool))?))
            .and(if self.peers.is_empty() { Err(Obstacle::NoPeers) } else { Ok(()) })
            .err();
        let lenders = self.peers.keys().filter(|_| barred.is_none()).map(|lender| Hindrance {
            site: lender.clone(),
            reason: self.why_not_from(lender, pool, workload),
        });
        let here = |obstacle: Obstacle| Hindrance {
            site: self.site.name.clone(),
            reason: obstacle.into(),
        };
        let home = at_home.into_iter().chain(barred.clone()).map(here);
        home.chain(lenders).collect()
    }

    fn why_not_from(&self, lender: &Name, pool: &Pool, workload: &Workload) -> Reason {
        let offer = self.would_take(lender, pool, &workload.rank.2).and_then(|offer| {
            lends_to_priority(offer.donate_threshold, workload.priority())?;
            match offer.barred.contains(&workload.rank.2) {
                true if workload.avoided(lender).len() >= offer.idle.max(1) as usize => {
                    Err(Obstacle::Avoided)
                }
                true if offer.only_sells
                    && self.owed(workload, lender).is_none_or(|it| it <= 0) =>
                {
                    Err(Obstacle::Unsold)
                }
                true => Err(Obstacle::Barred),
                false => Ok(offer),
            }
        });
        match offer {
            Ok(offer) => offer.refusal.clone().unwrap_or_else(|| Obstacle::Asking.into()),
            Err(obstacle) => obstacle.into(),
        }
    }
}

impl Workload {
    fn view(&self) -> WorkloadView {
        WorkloadView {
            name: self.rank.2.clone(),
            pool: self.pool.clone(),
            priority: self.priority(),
            demand: self.demand.nodes,
            local: self.home_nodes.len() as u32,
            borrowed: self.leases.len() as u32,
            short: self.short(),
            tasks: self
                .quorum()
                .iter()
                .flat_map(|it| it.tasks.iter().cloned())
                .zip(self.mapping.placement().unwrap_or_default())
                .collect(),
        }
    }
}
