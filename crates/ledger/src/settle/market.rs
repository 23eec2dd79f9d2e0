//! What the site tells a market, and what it does about the tickets that it gets back.

use std::collections::{BTreeMap, BTreeSet};

use sublet_market::{Holding, Offer, Position};
use sublet_policy::{self as policy, PoolView, rank};

use super::PoolState;
use crate::{Borrowed, Ledger, Lent, Name, Workload};

fn offer(view: PoolState<'_>) -> Option<Offer> {
    let (ledger, pool, mut buyers) = (view.ledger, &view.pool.name, BTreeSet::new());
    view.policy().reserve_price?;
    for (site, customer) in ledger.offers.customers() {
        let wants =
            customer.wants.iter().flat_map(|wants| &wants.list).chain(customer.kept_out.values());
        let named = wants.filter(|want| want.pool == *pool && view.capped(site, u32::MAX).is_ok());
        let named = named.map(|want| (want.workload.clone(), want.priority));
        let cap = *ledger.config.site.daemon.priority_caps.get(&**site).unwrap_or(&u32::MAX);
        let all = named.chain([(Name::default(), cap)]);
        buyers.extend(all.map(|(name, claimed)| rank(claimed.min(cap), site.clone(), name)));
    }
    let mut offer = policy::offer(&view, pool, view.spare().unwrap_or(0), buyers.iter())?;
    let preparing =
        ledger.lent().filter(|lease| lease.pool == *pool && lease.state == Lent::Preparing);
    offer.nodes += preparing.count() as u32;
    offer.resells &= view.may_trade().is_ok();
    Some(offer)
}

impl Ledger {
    pub fn position(&self) -> Position {
        let (site, mut holdings) = (self.name(), BTreeMap::new());
        let lent =
            self.lent().filter(|lease| matches!(lease.state, Lent::Announcing | Lent::Active));
        let lent = lent.map(|lease| [&lease.guest.site, &lease.guest.workload, site, &lease.pool]);
        // A lease that is only suspended, as after a reboot, has not been lost.
        let borrowed = self.borrowed().filter(|lease| lease.state == Borrowed::Active);
        for names in
            lent.chain(borrowed.map(|lease| [site, &lease.workload, &lease.lender, &lease.pool]))
        {
            let [buyer, workload, seller, pool] = names.map(ToString::to_string);
            *holdings.entry(Holding { buyer, workload, seller, pool }).or_default() += 1;
        }
        holdings.retain(|holding, _| {
            self.entitlement.tickets().iter().any(|ticket| ticket.holding == *holding)
        });
        let shortages = self.workloads().filter_map(|workload| {
            let view = self.view(&workload.pool).without_requests();
            view.may_trade().ok()?;
            policy::shortage(&view, &workload.rank, &workload.pool, workload.spec.penalty)
        });
        Position {
            offers: self.pools.keys().filter_map(|pool| offer(self.view(pool))).collect(),
            shortages: shortages.collect(),
            workloads: self
                .workloads()
                .map(|own| (own.spec.name.clone(), own.spec.pool.clone()))
                .collect(),
            holdings,
        }
    }

    pub(crate) fn recall_unsold(&mut self) {
        self.entitlement.drop_ended(&mut self.context);
        let mut unsold = Vec::new();
        for view in self.pools.keys().map(|pool| self.view(pool)) {
            for (guest, nodes) in
                view.guests.held.iter().filter(|_| view.policy().reserve_price.is_some())
            {
                unsold.extend(nodes.values().skip(view.sold(guest) as usize).cloned());
            }
        }
        unsold.iter().for_each(|node| self.vacate(node, "the market's ticket for it is over"));
    }

    /// How many more nodes it has bought from a seller than it holds there, or how many fewer.
    /// `None`, which is less than any number, if it has bought none.
    pub(crate) fn owed(&self, workload: &Workload, seller: &Name) -> Option<i64> {
        let bought = self.entitlement.sold(&workload.rank, seller, &workload.pool);
        let held = self.borrower.of(&workload.rank.workload).held.iter();
        (bought > 0).then(|| {
            i64::from(bought) - held.filter(|(_, (lender, _))| lender == seller).count() as i64
        })
    }

    /// Asks each seller for what has been bought from it and has yet to come.
    pub(super) fn collect_purchases(&mut self) {
        let holdings = self.entitlement.tickets().iter().map(|ticket| &ticket.holding);
        let bought = holdings.filter(|holding| holding.buyer == **self.name());
        let bought: Vec<[Name; 2]> = bought
            .map(|holding| [&holding.seller, &holding.workload].map(|name| name.as_str().into()))
            .collect();
        for [seller, name] in bought {
            let Some(workload) = self.demand.workloads().get(&name) else { continue };
            let coming = self
                .view(&workload.pool)
                .coming(|lender, borrow| *lender == seller && borrow.workload == name);
            let missing = self.owed(workload, &seller).unwrap_or(0) - i64::from(coming);
            self.ask(
                &workload.pool.clone(),
                &workload.rank.clone(),
                sublet_policy::Block { nodes: 1, count: missing.max(0) as u32 },
                Some(&seller),
            );
        }
    }
}
