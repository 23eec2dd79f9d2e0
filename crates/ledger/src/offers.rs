//! What each other site may borrow now, with spare nodes held for the waiting guests of highest
//! rank. Offers are worked out afresh in every step, so a lost one leaves nothing behind.

use std::collections::BTreeMap;

use sublet_policy::{lendable, lends_to, lends_to_priority, may_lend, rank, rules_let_lend};

use crate::obstacle::Obstacle;
use crate::pool::{Pool, Rank};
use crate::{Availability, Call, Effect, Ledger, Micros, Name, Offer, Reason, Wants, micros};

/// One pool's spare nodes, and who they are held for.
struct Allotment {
    spare: Result<u32, Reason>,
    held: BTreeMap<Name, u32>,
}

impl Ledger {
    pub(crate) fn note_wants(&mut self, name: &Name, wants: Wants) {
        if let Some(peer) = self.peers.get_mut(name)
            && peer.wants.as_ref().is_none_or(|known| known.version < wants.version)
        {
            for want in &wants.list {
                peer.ruled_out
                    .entry((want.pool.clone(), want.workload.clone()))
                    .and_modify(|it| *it = (want.priority, want.avoided.clone()));
            }
            peer.wants = Some(wants);
        }
    }

    /// When the oldest demand report of a pool is too old to lend on.
    pub(crate) fn goes_stale(&self, pool: &Pool) -> Option<Micros> {
        let limit = self.config.site.daemon.stale_after.filter(|_| !self.site.driven)?;
        // The site counts its own jobs, so what it knows of them is never old.
        let oldest =
            pool.reports.iter().find(|(.., name)| self.job_workload.as_ref() != Some(name))?;
        Some(oldest.1.map_or(0, |reported| reported + micros(limit)))
    }

    /// How many nodes the pool would lend to somebody. Never zero.
    pub(crate) fn spare(&self, pool: &Pool) -> Result<u32, Obstacle> {
        self.may_trade(pool)?;
        self.knows_demand(pool)?;
        may_lend(pool.policy(), pool.supply())?;
        match lendable(pool.policy(), pool.supply()).min(pool.spare.len() as u32) {
            0 => Err(Obstacle::NoneSpare(pool.supply().idle)),
            spare => Ok(spare),
        }
    }

    /// Whether a node that looks idle can be taken to be so.
    pub(crate) fn knows_demand(&self, pool: &Pool) -> Result<(), Obstacle> {
        match pool.reports.iter().find(|(.., name)| self.job_workload.as_ref() != Some(name)) {
            Some((false, _, workload)) => Err(Obstacle::Unreported(workload.clone())),
            Some((.., workload))
                if self.goes_stale(pool).is_some_and(|stale| stale <= self.now) =>
            {
                let limit = self.config.site.daemon.stale_after.unwrap_or_default();
                Err(Obstacle::Stale(workload.clone(), limit))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn may_trade(&self, pool: &Pool) -> Result<(), Obstacle> {
        match pool.adopting {
            _ if self.site.drained => Err(Obstacle::Drained),
            0 => Ok(()),
            nodes => Err(Obstacle::Adopting(nodes)),
        }
    }

    /// The priority at which a site's workload may be a guest in the pool.
    pub(crate) fn admit(&self, pool: &Pool, site: &str, claimed: u32) -> Result<u32, Obstacle> {
        lends_to(pool.policy(), site)?;
        let threshold = pool.policy().donate_threshold;
        lends_to_priority(threshold, claimed)?;
        match self.config.site.daemon.priority_caps.get(site) {
            Some(&cap) if cap < threshold => Err(Obstacle::Capped { cap, threshold }),
            cap => Ok(cap.map_or(claimed, |cap| claimed.min(*cap))),
        }
    }

    /// Likewise for one workload, which the rules may keep out.
    pub(crate) fn admit_guest(
        &self,
        pool: &Pool,
        site: &Name,
        workload: &Name,
        claimed: u32,
        avoided: &[Name],
    ) -> Result<u32, Obstacle> {
        if !pool.spare.is_empty() && pool.spare.iter().all(|node| avoided.contains(node)) {
            return Err(Obstacle::Avoided);
        }
        let guest = rank(self.admit(pool, site, claimed)?, site.clone(), workload.clone());
        let held = pool.guests.get(&guest).map_or(0, |nodes| nodes.len() as u32);
        if pool.spec.policy.reserve_price.is_some()
            && held >= self.ticketed(site, workload, &self.site.name, &pool.spec.name)
        {
            return Err(Obstacle::Unsold);
        }
        rules_let_lend(pool.policy(), || self.facts(pool, &guest, site))?;
        Ok(guest.0.0)
    }

    /// The other sites' workloads that wait for this pool, in rank order, and for how many nodes.
    pub(crate) fn waiting(&self, pool: &Pool) -> BTreeMap<Rank, u32> {
        let mut waiting = BTreeMap::new();
        for (site, peer) in &self.peers {
            let wants = peer.wants.iter().flat_map(|wants| &wants.list);
            for want in wants.filter(|want| *want.pool == pool.spec.name) {
                if let Ok(priority) =
                    self.admit_guest(pool, site, &want.workload, want.priority, &want.avoided)
                {
                    waiting.insert(rank(priority, site.clone(), want.workload.clone()), want.nodes);
                }
            }
        }
        waiting
    }

    fn allot(&self, pool: &Pool) -> Allotment {
        let (spare, mut held) = (self.spare(pool), BTreeMap::new());
        if let Ok(mut left) = spare {
            for ((_, site, _), wanted) in self.waiting(pool) {
                let nodes = wanted.min(left);
                left -= nodes;
                *held.entry(site).or_default() += nodes;
            }
        }
        Allotment { spare: spare.map_err(Reason::from), held }
    }

    pub(crate) fn make_offers(&mut self) {
        let now = self.now;
        for peer in self.peers.values_mut().filter(|p| p.hold_ends.is_some_and(|end| end <= now)) {
            // If it is alive it sees that its wants are gone, and declares them again.
            (peer.wants, peer.hold_ends, peer.offered) = (None, None, 0);
        }
        let allotments: Vec<Allotment> = self.pools.values().map(|pool| self.allot(pool)).collect();
        let sites: Vec<Name> = self.peers.keys().cloned().collect();
        for site in &sites {
            let offers = (self.pools.iter().zip(&allotments))
                .map(|((name, pool), allotment)| self.offer(site, name, pool, allotment))
                .collect::<Vec<_>>();
            let held = offers.iter().zip(&allotments).map(|(offer, allotment)| {
                allotment.held.get(site).map_or(0, |held| offer.lendable.min(*held))
            });
            let held = held.sum();
            self.publish(site, offers, held);
        }
    }

    fn offer(&self, site: &Name, name: &Name, pool: &Pool, allotment: &Allotment) -> Offer {
        let others = allotment.held.iter().filter(|(other, _)| *other != site);
        let for_others: u32 = others.map(|(_, nodes)| nodes).sum();
        let spare = self.admit(pool, site, u32::MAX).map_err(Reason::from).and_then(|_| {
            match allotment.spare.clone()? - for_others {
                0 => Err(Obstacle::Offered(for_others).into()),
                spare => Ok(spare),
            }
        });
        let mut lendable = *spare.as_ref().unwrap_or(&0);
        let peer = &self.peers[site];
        if peer.returns.is_under_way(self.now) || peer.recalls.is_under_way(self.now) {
            // The site is about to gain or lose nodes, and must settle on that first.
            let before = peer.published.offers.iter().find(|offer| offer.pool == *name);
            lendable = lendable.min(before.map_or(0, |offer| offer.lendable));
        }
        let (lent, lent_seconds) = self.lent_to(site, name);
        let is_barred =
            |((of, workload), (claimed, avoided)): &(&(Name, Name), &(u32, Vec<Name>))| {
                of == name && self.admit_guest(pool, site, workload, *claimed, avoided).is_err()
            };
        Offer {
            machine: pool.attributes.clone(),
            only_sells: pool.spec.policy.reserve_price.is_some(),
            barred: peer.ruled_out.iter().filter(is_barred).map(|(key, _)| key.1.clone()).collect(),
            pool: name.clone(),
            idle: pool.supply().idle - for_others,
            lendable,
            donate_threshold: pool.policy().donate_threshold,
            refusal: spare.err(),
            lent,
            lent_seconds,
        }
    }

    fn publish(&mut self, site: &Name, offers: Vec<Offer>, held: u32) {
        let (hold_ends, version) = (self.now + self.patience(), self.next_serial());
        let Some(peer) = self.peers.get_mut(site) else { return };
        let (wants, seen) = (peer.wants.as_ref().map(|wants| wants.version), peer.seen);
        let before = &peer.published;
        // The seconds of open leases rise all the time, which is no news.
        let same = |(new, old): (&Offer, &Offer)| {
            let lent_seconds = if new.lent > 0 { old.lent_seconds } else { new.lent_seconds };
            Offer { lent_seconds, ..new.clone() } == *old
        };
        if (wants, seen, offers.len()) != (before.wants, before.seen, before.offers.len())
            || !offers.iter().zip(&before.offers).all(same)
        {
            let observing = self.site.observing;
            peer.published = Availability { version, observing, wants, seen, offers };
            let availability = peer.published.clone();
            self.output.effects.push(Effect::Publish { peer: site.clone(), availability });
        }
        if held > std::mem::replace(&mut peer.offered, held) {
            let call = Call::Donate(peer.published.clone());
            self.output.effects.push(Effect::Call { peer: site.clone(), call });
        }
        peer.hold_ends = (held > 0).then_some(peer.hold_ends.unwrap_or(hold_ends));
    }
}
