//! Reading a ledger as of its last step.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sublet_policy::{Home, PoolView, borrowing_room, lends_to_priority, why_not_at_home};

use crate::peers::Peer;
use crate::settle::PoolState;
use crate::usage::Usage;
use crate::{
    BorrowedLease, Cause, CommandError, Config, Ledger, LentLease, Micros, Name, Node, PeerAccount,
    Refusal, Token, Workload, stored,
};

type Attributes = Arc<BTreeMap<String, String>>;

/// A node that one of the site's workloads holds, as its workload manager is told.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Assignment {
    pub workload: Name,
    pub owner: Name,
    pub node: Name,
    pub token: Token,
    pub is_usable: bool,
    /// It is no longer held, but a queue's jobs may go on there for as long as it is listed.
    pub is_leaving: bool,
}

impl Ledger {
    pub fn now(&self) -> Micros {
        self.context.now
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn site(&self) -> &stored::Site {
        &self.context.site
    }

    pub fn name(&self) -> &Name {
        &self.context.site.name
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.inventory.nodes().values()
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.inventory.nodes().get(name)
    }

    /// The leases under which a borrower may be using a node, oldest first.
    pub fn lent(&self) -> impl Iterator<Item = &LentLease> {
        self.owner.leases().values()
    }

    pub fn borrowed(&self) -> impl Iterator<Item = &BorrowedLease> {
        self.borrower.leases().values()
    }

    /// The site's own nodes first.
    pub fn assignments(&self) -> impl Iterator<Item = Assignment> {
        let home = self.nodes().filter_map(|node| {
            Some(Assignment {
                workload: node.home_workload(self.name())?.clone(),
                owner: self.name().clone(),
                node: node.name.clone(),
                token: node.token,
                is_usable: node.is_usable(),
                is_leaving: false,
            })
        });
        let drained = self.drains.iter().map(|(node, drain)| Assignment {
            workload: drain.workload.clone(),
            owner: self.name().clone(),
            node: node.clone(),
            token: drain.token,
            is_usable: false,
            is_leaving: true,
        });
        let is_listed = |lease: &&BorrowedLease| {
            let runs_jobs = || {
                self.demand.workloads().get(&lease.workload).is_some_and(|own| own.need.is_some())
            };
            lease.is_held() || (!lease.has_stopped() && lease.busy && runs_jobs())
        };
        home.chain(drained).chain(self.borrowed().filter(is_listed).map(|lease| Assignment {
            workload: lease.workload.clone(),
            owner: lease.lender.clone(),
            node: lease.node.clone(),
            token: lease.token,
            is_usable: lease.is_usable(self.now()),
            is_leaving: !lease.is_held(),
        }))
    }

    /// Where an assigned node is, what it is, and its pool.
    pub fn machine_of(&self, held: &Assignment) -> Option<(Name, Attributes, Name)> {
        if held.owner == *self.name() {
            let pool = &self.pools[&self.node(&held.node)?.pool];
            return Some((pool.address(&held.node), pool.attributes.clone(), pool.name.clone()));
        }
        let lease = self.borrower.leases().get(&(held.owner.clone(), held.token))?;
        Some((lease.address.clone(), lease.attributes.clone(), lease.pool.clone()))
    }

    pub fn workloads(&self) -> impl Iterator<Item = &Workload> {
        self.demand.workloads().values()
    }

    /// Takes `shop` or `east/shop`.
    pub fn workload(&self, name: &str) -> Result<&Workload, CommandError> {
        self.demand.find(self.name(), name)
    }

    pub fn sizing_notes(&self, workload: &Workload) -> Vec<String> {
        workload.sizing_notes(&self.context)
    }

    pub fn peers(&self) -> &BTreeMap<Name, Peer> {
        self.peers.known()
    }

    pub fn usage(&self) -> &Usage {
        &self.usage
    }

    /// By peer and pool.
    pub fn peer_accounts(&self) -> BTreeMap<(Name, Name), PeerAccount> {
        self.usage.peer_accounts(&self.context)
    }

    pub fn book(&self) -> &sublet_brokering::Book {
        self.jobs.book()
    }

    pub fn takes_jobs(&self) -> bool {
        self.jobs.must_be_taken().is_ok()
    }

    /// Whether an operator has said that a site is gone for good.
    pub fn has_forgotten(&self, peer: &str) -> bool {
        self.peers.forgotten().contains(peer)
    }

    /// By pool, the nodes that are down, drained or quarantined.
    pub fn nodes_out(&self) -> impl Iterator<Item = (&Name, u32)> {
        self.pools.iter().map(|(name, pool)| {
            let stock = self.inventory.stock(name);
            (name, (pool.spec.nodes.len() as u32).saturating_sub(stock.up + stock.adopting))
        })
    }

    pub fn hooks_running(&self) -> usize {
        self.hooks.running().len()
    }

    /// The hooks that fail on node after node, each with its latest fault.
    pub fn outages(&self) -> impl Iterator<Item = (&Cause, &Name)> {
        self.blame.outages()
    }

    /// Those that the site neither owns nor has borrowed. A borrowed one may be `OWNER/NODE`.
    pub fn unknown_nodes(&self, mut names: Vec<String>) -> Vec<String> {
        names.retain(|name| self.node(name).is_none());
        let both = |lease: &BorrowedLease| {
            [lease.node.to_string(), format!("{}/{}", lease.lender, lease.node)]
        };
        let borrowed: BTreeSet<String> =
            self.borrowed().take_while(|_| !names.is_empty()).flat_map(both).collect();
        names.retain(|name| !borrowed.contains(name));
        names
    }

    /// How many nodes each pool would lend now, or why none.
    pub fn lendable(&self) -> impl Iterator<Item = (&Name, Result<u32, Refusal>)> {
        self.pools.keys().map(|name| (name, self.view(name).spare()))
    }

    /// Every refusal that keeps a workload short, with its site: at home, then at each lender.
    pub fn why(&self, workload: &Workload) -> Vec<(Name, Refusal)> {
        if workload.short() == 0 {
            return Vec::new();
        }
        let view = self.view(&workload.pool).without_requests();
        let may_borrow = (view.may_trade())
            .and_then(|()| Ok(borrowing_room(view.policy(), view.borrower(&workload.rank))?))
            .and(self.peers().keys().next().ok_or(Refusal::NoPeers));
        let at_home = why_not_here(view, workload).into_iter().chain(may_borrow.clone().err());
        let lenders = self.peers().keys().filter(|_| may_borrow.is_ok());
        let elsewhere =
            lenders.map(|lender| (lender.clone(), why_not_from(view, workload, lender)));
        at_home.map(|refusal| (self.name().clone(), refusal)).chain(elsewhere).collect()
    }
}

fn why_not_here(view: PoolState<'_>, workload: &Workload) -> Vec<Refusal> {
    let (rank, supply) = (&workload.rank, view.supply());
    let Some(home) = view.home(rank) else {
        return workload.fits(&rank.site, &view.pool.attributes).err().into_iter().collect();
    };
    // That it cannot take a node from itself goes without saying.
    let weakest_local =
        view.standing.locals.iter().rfind(|local| *local != rank).map(|local| local.priority);
    let home = Home { weakest_local, idle: supply.idle, ..home };
    let mut refusals: Vec<Refusal> = why_not_at_home(view.policy(), rank.priority, home, supply.up)
        .into_iter()
        .map(Into::into)
        .collect();
    if refusals.is_empty() && sublet_policy::serve(&view, rank).is_none() {
        refusals.push(if supply.idle == 0 { Refusal::Shielded } else { Refusal::Avoided });
    }
    refusals
}

fn why_not_from(view: PoolState<'_>, workload: &Workload, lender: &Name) -> Refusal {
    let refusal = view.would_take(workload, lender).and_then(|offer| {
        lends_to_priority(offer.donate_threshold, workload.rank.priority)?;
        let refusal = offer.barred.get(&workload.rank.workload).or(offer.refusal.as_ref());
        Ok(refusal.cloned().unwrap_or(Refusal::Asking))
    });
    refusal.unwrap_or_else(|refusal| refusal)
}
