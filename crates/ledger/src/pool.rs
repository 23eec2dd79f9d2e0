//! The indexes by which a pool settles without looking at every node or workload.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sublet_policy::{Borrower, Home, Supply};
use sublet_scenario::{Policy, WorkloadFacts};

use crate::record::Demand;
use crate::{Key, Ledger, Micros, Name, Token};

/// Priority, site and workload: see `sublet_policy::rank`.
pub(crate) type Rank = (Reverse<u32>, Name, Name);

#[derive(Debug, Clone)]
pub(crate) struct Pool {
    pub spec: Arc<sublet_scenario::Pool>,
    pub attributes: Arc<BTreeMap<String, String>>,
    pub up: u32,
    pub lent: u32,
    pub borrowed: u32,
    /// Of its own workloads together.
    pub demand: u64,
    /// The cycles for which its borrow threshold has decayed, and after which it decays no further.
    pub decayed: u32,
    pub decay_steps: u32,
    pub cycles: u64,
    /// Nodes that wait for the adopt hook.
    pub adopting: u32,
    /// In the order in which home workloads take them.
    pub idle: BTreeSet<(Reluctance, Name)>,
    /// The idle nodes that could go to a guest at once.
    pub spare: BTreeSet<Name>,
    /// Each guest's nodes, oldest lease first.
    pub guests: BTreeMap<Rank, BTreeMap<Token, Name>>,
    /// Home workloads that hold a home node.
    pub locals: BTreeSet<Rank>,
    pub short: BTreeSet<Rank>,
    pub surplus: BTreeSet<Rank>,
    /// Home workloads that hold a borrowed node.
    pub away: BTreeSet<Rank>,
    /// Every home workload, those that have not reported first, then the oldest report.
    pub reports: BTreeSet<(bool, Option<Micros>, Name)>,
}

/// Why an idle node is not the first to take.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reluctance {
    None,
    /// It is one of the few that may be lent.
    Lendable,
    Unreleased,
    Busy,
}

impl Pool {
    pub fn new(spec: Arc<sublet_scenario::Pool>) -> Self {
        let attributes = spec.machine.iter().map(|(key, value)| (key.clone(), value.to_string()));
        Self {
            attributes: Arc::new(attributes.collect()),
            spec,
            up: 0,
            lent: 0,
            borrowed: 0,
            demand: 0,
            decayed: 0,
            decay_steps: 0,
            cycles: 0,
            adopting: 0,
            idle: BTreeSet::new(),
            spare: BTreeSet::new(),
            guests: BTreeMap::new(),
            locals: BTreeSet::new(),
            short: BTreeSet::new(),
            surplus: BTreeSet::new(),
            away: BTreeSet::new(),
            reports: BTreeSet::new(),
        }
    }

    /// The variant that holds at the present load.
    pub fn policy(&self) -> &Policy {
        sublet_policy::in_force(&self.spec.policy, self.demand, self.up)
    }

    pub fn supply(&self) -> Supply {
        Supply { up: self.up, idle: self.idle.len() as u32, lent: self.lent }
    }

    pub fn home(&self) -> Home {
        Home {
            idle: self.idle.len() as u32,
            weakest_guest: self.guests.last_key_value().map(|(rank, _)| rank.0.0),
            weakest_local: self.locals.last().map(|rank| rank.0.0),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Workload {
    pub rank: Rank,
    pub pool: Name,
    pub demand: Demand,
    /// `None` only while the ledger is being opened.
    pub spec: Option<Arc<sublet_scenario::Workload>>,
    /// Whether the nodes of its home meet its needs.
    pub fits_home: bool,
    /// Empty unless it has a quorum.
    pub mapping: sublet_sizing::Mapping,
    /// In words, for a queue.
    pub last_sizing: Option<String>,
    /// Whether each is empty, then its name, so that the last is the one to give up.
    pub home_nodes: BTreeSet<(bool, Name)>,
    /// Likewise: whether empty, lender and token.
    pub leases: BTreeSet<(bool, Name, Token)>,
    /// Home nodes that its last report called busy.
    pub busy: BTreeSet<Name>,
    /// Those of them that are idle on the record, which it takes first.
    pub unclaimed: BTreeSet<Name>,
}

impl Workload {
    pub fn new(rank: Rank, pool: Name, demand: Demand) -> Self {
        let (home_nodes, leases, busy, unclaimed) = Default::default();
        Self {
            spec: None,
            fits_home: true,
            mapping: Default::default(),
            last_sizing: None,
            rank,
            pool,
            demand,
            home_nodes,
            leases,
            busy,
            unclaimed,
        }
    }

    pub fn priority(&self) -> u32 {
        self.rank.0.0
    }

    /// The first of its needs that a machine does not meet.
    pub fn unmet_need(&self, machine: &BTreeMap<String, String>) -> Option<&str> {
        self.spec.as_ref()?.unmet_need(|key| machine.get(key).cloned())
    }

    pub fn borrower(&self, pool: &Pool) -> Borrower {
        let max_borrow = self.spec.as_ref().and_then(|spec| spec.max_borrow);
        Borrower {
            priority: self.priority(),
            max_borrow,
            borrowed: self.leases.len() as u32,
            site_borrowed: pool.borrowed,
            decayed: pool.decayed,
        }
    }

    pub fn facts(&self) -> WorkloadFacts<'_> {
        let (demand, borrowed) = (self.demand.nodes.unwrap_or(0), self.leases.len() as u32);
        WorkloadFacts {
            site: &self.rank.1,
            name: &self.rank.2,
            priority: self.priority(),
            held: self.held(),
            demand,
            borrowed,
        }
    }

    pub fn held(&self) -> u32 {
        (self.home_nodes.len() + self.leases.len()) as u32
    }

    pub fn short(&self) -> u32 {
        self.demand.nodes.unwrap_or(0).saturating_sub(self.held())
    }

    pub fn report(&self) -> (bool, Option<Micros>, Name) {
        (self.demand.nodes.is_some(), self.demand.reported, self.rank.2.clone())
    }
}

/// Puts `item` in the set or takes it out.
pub(crate) fn mark<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
    if present {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}

pub(crate) fn count(counter: &mut u32, present: bool) {
    *counter = if present { *counter + 1 } else { *counter - 1 };
}

impl Ledger {
    /// Brings the pool's indexes and the accounts into line with a workload's demand and holdings.
    pub(crate) fn review(&mut self, name: &Name) {
        let Some(workload) = self.workloads.get_mut(name) else { return };
        let Some(pool) = self.pools.get_mut(&workload.pool) else { return };
        let (short, borrowed) = (workload.short(), workload.leases.len() as u32);
        let surplus = workload.demand.nodes.is_some_and(|nodes| workload.held() > nodes);
        mark(&mut pool.short, workload.rank.clone(), short > 0);
        mark(&mut pool.surplus, workload.rank.clone(), surplus);
        mark(&mut pool.away, workload.rank.clone(), borrowed > 0);
        mark(&mut pool.locals, workload.rank.clone(), !workload.home_nodes.is_empty());
        let (at, speedup) = (self.decided, self.site.speedup);
        let extra =
            workload.spec.as_ref().map_or(0.0, |spec| spec.costs.extra_rate(workload.facts()));
        if workload.demand.extra.set(extra, at, speedup)
            | workload.demand.short.set(short, at, speedup)
            | workload.demand.borrowed.set(borrowed, at, speedup)
        {
            self.store_later(Key::Demand(name.clone()));
        }
    }
}
