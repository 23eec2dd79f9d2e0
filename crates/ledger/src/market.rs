//! What the site tells a market, and what it does about the tickets that it gets back.
//!
//! A pool with a reserve price lends only against a ticket, and recalls what a ticket no longer covers. A buyer
//! asks for what it has bought, needed or not, and keeps it. In all else these are ordinary leases.

use std::collections::{BTreeMap, BTreeSet};

use sublet_market::{Holding, Limit, Offer, Position, Shortage, Ticket};
use sublet_policy::{borrowing_room, rank, rules_limit_buyer, rules_limit_offer};

use crate::ledger::Timer;
use crate::peer::Peer;
use crate::pool::{Pool, Workload};
use crate::{Key, Ledger, Name};

impl Ledger {
    /// Each ticket's `until` is a span from now.
    pub(crate) fn take_tickets(&mut self, mut tickets: Vec<Ticket>) {
        tickets
            .retain(|it| [&it.holding.buyer, &it.holding.seller].contains(&&self.config.site.name));
        tickets.iter_mut().for_each(|it| it.until = it.until.saturating_add(self.now));
        // The time that a reply takes shifts each end a little, which is not worth a write.
        let is_same = |(old, new): (&Ticket, &Ticket)| {
            (&old.holding, old.nodes) == (&new.holding, new.nodes)
                && old.until.abs_diff(new.until) < self.patience().min((new.until - self.now) / 10)
        };
        if tickets.len() != self.tickets.len() || !self.tickets.iter().zip(&tickets).all(is_same) {
            self.set_tickets(tickets);
        }
    }

    pub(crate) fn set_tickets(&mut self, tickets: Vec<Ticket>) {
        (0..tickets.len().max(self.tickets.len())).for_each(|at| self.store(Key::Ticket(at)));
        self.tickets = tickets.into_iter().filter(|it| it.until > self.now).collect();
        self.timers.retain(|(_, timer)| *timer != Timer::Tickets);
        self.timers.extend(self.tickets.iter().map(|it| (it.until, Timer::Tickets)).min());
        let mut unsold = Vec::new();
        for (name, pool) in
            self.pools.iter().filter(|(_, pool)| pool.spec.policy.reserve_price.is_some())
        {
            for ((_, site, workload), nodes) in &pool.guests {
                unsold.extend(
                    nodes
                        .values()
                        .skip(self.ticketed(site, workload, &self.site.name, name) as usize)
                        .cloned(),
                );
            }
        }
        unsold.iter().for_each(|node| self.vacate(node, "the market's ticket for it is over"));
    }

    pub(crate) fn ticketed(&self, buyer: &str, workload: &str, seller: &str, pool: &str) -> u32 {
        let is_for = |it: &Holding| {
            (&*it.buyer, &*it.workload, &*it.seller, &*it.pool) == (buyer, workload, seller, pool)
        };
        self.tickets
            .iter()
            .filter(|it| is_for(&it.holding))
            .fold(0, |sum, it| it.nodes.saturating_add(sum))
    }

    /// How many more nodes it has bought from a seller than it holds there, or how many fewer.
    pub(crate) fn owed(&self, workload: &Workload, seller: &Name) -> Option<i64> {
        let bought = Some(self.ticketed(&self.site.name, &workload.rank.2, seller, &workload.pool))
            .filter(|it| *it > 0)?;
        Some(i64::from(bought) - workload.leases.iter().filter(|it| it.1 == *seller).count() as i64)
    }

    /// The workloads of a peer that it has heard of, from their wants or its refusals, and their priorities.
    fn known_buyers<'a>(peer: &'a Peer, pool: &Pool) -> BTreeSet<(&'a Name, u32)> {
        let wants = peer.wants.iter().flat_map(|it| &it.list);
        (wants.map(|it| (&it.pool, &it.workload, it.priority)))
            .chain(peer.ruled_out.iter().map(|((of, name), it)| (of, name, it.0)))
            .filter_map(|(of, name, claimed)| (**of == pool.spec.name).then_some((name, claimed)))
            .collect()
    }

    fn market_offer(&self, pool: &Pool) -> Option<Offer> {
        let (reserve_price, spare) =
            (pool.spec.policy.reserve_price?, self.spare(pool).unwrap_or(0));
        let (mut limits, mut buyers) = (Vec::new(), Vec::new());
        for (site, peer) in &self.peers {
            let limit = |workload, nodes| Limit { buyer: site.to_string(), workload, nodes };
            let Ok(highest) = self.admit(pool, site, u32::MAX) else {
                limits.push(limit(None, 0));
                continue;
            };
            // It stands for the peer's workloads that have yet to be heard of.
            buyers.push(rank(highest, site.clone(), Name::default()));
            for (name, claimed) in Self::known_buyers(peer, pool) {
                let most = self.admit(pool, site, claimed).map_or(Some(0), |priority| {
                    let guest = rank(priority, site.clone(), name.clone());
                    buyers.push(guest.clone());
                    rules_limit_buyer(pool.policy(), spare, || self.facts(pool, &guest, site))
                });
                limits.extend(most.map(|nodes| limit(Some(name.to_string()), nodes)));
            }
        }
        let buyers = buyers.iter().map(|it| self.facts(pool, it, &it.1));
        let sold = pool.guests.values().flat_map(BTreeMap::values);
        let unready = sold.filter(|it| !self.nodes[*it].ready).count() as u32;
        Some(Offer {
            pool: pool.spec.name.clone(),
            reserve_price,
            nodes: rules_limit_offer(pool.policy(), spare, buyers) + unready,
            limits,
            resells: pool.short.is_empty() && self.may_trade(pool).is_ok(),
        })
    }

    pub fn position(&self) -> Position {
        let (site, mut holdings) = (&self.site.name, BTreeMap::new());
        let mut count = |names: [&Name; 4]| {
            let [buyer, workload, seller, pool] = names.map(ToString::to_string);
            *holdings.entry(Holding { buyer, workload, seller, pool }).or_default() += 1;
        };
        self.lent().filter(|node| node.ready).for_each(|node| {
            node.guest()
                .into_iter()
                .for_each(|it| count([&it.site, &it.workload, site, &node.pool]))
        });
        self.borrowed()
            .filter(|it| it.is_usable(self.now))
            .for_each(|it| count([site, &it.workload, &it.lender, &it.pool]));
        holdings.retain(|holding, _| self.tickets.iter().any(|it| it.holding == *holding));
        let offers = self.pools.values().filter_map(|pool| self.market_offer(pool));
        let buyers = self.workloads.values().filter(|it| it.short() > 0 || !it.leases.is_empty());
        let shortages = buyers.filter_map(|it| {
            let pool = self.pools.get(&it.pool).filter(|pool| self.may_trade(pool).is_ok())?;
            let idle_at_home = if it.fits_home { pool.idle.len() as u32 } else { 0 };
            let takes = |seller: &&Name| {
                self.would_take(seller, pool, &it.rank.2)
                    .is_ok_and(|offer| offer.donate_threshold <= it.priority())
            };
            let (nodes, sellers) = (
                it.short().min(borrowing_room(pool.policy(), it.borrower(pool)).unwrap_or(0)),
                self.peers.keys().filter(takes).map(ToString::to_string).collect(),
            );
            Some(Shortage {
                workload: it.rank.2.to_string(),
                pool: it.pool.to_string(),
                nodes,
                surplus: it.held().saturating_sub(it.demand.nodes.unwrap_or(0)),
                idle_at_home,
                penalty: it.spec.as_ref()?.penalty,
                sellers,
            })
        });
        let workloads = self
            .workloads
            .iter()
            .map(|(name, it)| (name.to_string(), it.pool.to_string()))
            .collect();
        Position { offers: offers.collect(), shortages: shortages.collect(), workloads, holdings }
    }
}
