//! Granting and renewing leases, and offering what is spare.
//!
//! Spare nodes are held for the waiting guests of highest rank. Offers are worked out afresh in
//! every step, so a lost one leaves nothing behind.

use std::collections::BTreeMap;

use sublet_policy::{self as policy, PoolView, rank};

use super::PoolState;
use crate::event::ITS_TERM;
use crate::stored::Account;
use crate::{
    Answer, Borrow, Decision, Grant, Ledger, Lent, LentLease, Name, Offer, Rank, Refusal, Renewal,
    Token, Want, micros,
};

const MOST_ACCOUNTS: usize = 50_000;

/// The nodes that a guest waits for, and the fewest that are of use to it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lack {
    nodes: u32,
    least: u32,
}

impl PoolState<'_> {
    /// The priority that a site's guest gets, of what it claims.
    pub fn capped(&self, site: &Name, claimed: u32) -> Result<u32, Refusal> {
        let threshold = self.policy().donate_threshold;
        policy::lends_to(self.policy(), site)?;
        policy::lends_to_priority(threshold, claimed)?;
        match self.ledger.config.site.daemon.priority_caps.get(&**site) {
            Some(&cap) if cap < threshold => Err(Refusal::Capped { cap, threshold }),
            cap => Ok(cap.map_or(claimed, |cap| claimed.min(*cap))),
        }
    }

    /// `policy::admit`, and what the site's state adds to it. Gives the guest's rank.
    fn screen_guest(&self, site: &Name, want: &Want) -> Result<Rank, Refusal> {
        let spare = &self.stock.spare;
        if !spare.is_empty() && spare.iter().all(|(_, node)| want.avoided.contains(node)) {
            return Err(Refusal::Avoided);
        }
        let guest = rank(self.capped(site, want.priority)?, site.clone(), want.workload.clone());
        self.ledger.blame.may_lend(
            &self.pool.name,
            Some((site, &want.workload)),
            self.ledger.now(),
        )?;
        policy::admit(self, &guest)?;
        Ok(guest)
    }

    /// The other sites' workloads that wait for this pool, in rank order.
    pub(super) fn waiting(&self) -> BTreeMap<Rank, Lack> {
        let (mut waiting, spare) = (BTreeMap::new(), || self.spare().unwrap_or(1));
        for (site, customer) in self.ledger.offers.customers() {
            let wants = customer.wants.iter().flat_map(|wants| &wants.list);
            let wants = wants.filter(|want| {
                want.pool == self.pool.name && (want.least <= 1 || want.least <= spare())
            });
            waiting.extend(wants.filter_map(|want| {
                let lack = Lack { nodes: want.nodes, least: want.least.max(1) };
                Some((self.screen_guest(site, want).ok()?, lack))
            }));
        }
        waiting
    }

    /// `screen_guest`, and under `fair_share` the guest's turn among those of its own site, for which
    /// nodes are held together.
    fn screen_turn(&self, site: &Name, want: &Want) -> Result<Rank, Refusal> {
        let guest = self.screen_guest(site, want)?;
        let is_ahead = |rival: &Rank| {
            rival.site == *site && self.claim_of(&guest).yields_to(self.claim_of(rival))
        };
        match self.policy().fair_share && self.waiting().keys().any(is_ahead) {
            true => Err(policy::Refusal::Turn.into()),
            false => Ok(guest),
        }
    }

    /// How many of the spare nodes are for each site, if its guests wait for these.
    fn share_out(&self, spare: u32, waiting: BTreeMap<Rank, Lack>) -> BTreeMap<Name, u32> {
        let (mut left, mut shares) = (spare, BTreeMap::new());
        if !self.policy().fair_share {
            for (guest, Lack { nodes, .. }) in waiting {
                *shares.entry(guest.site).or_default() += nodes.min(left);
                left = left.saturating_sub(nodes);
            }
            return shares;
        }
        let mut claims: Vec<_> = waiting
            .iter()
            .map(|(guest, lack)| (self.claim_of(guest), *lack, &guest.site))
            .collect();
        while let Some((claim, lack, site)) = (claims.iter_mut())
            .filter(|(_, lack, _)| lack.least <= lack.nodes.min(left))
            .min_by_key(|(claim, ..)| claim.place())
        {
            (left, lack.nodes) = (left - lack.least, lack.nodes - lack.least);
            (claim.held, claim.last_turn) = (claim.held + lack.least, u64::MAX - u64::from(left));
            *shares.entry((*site).clone()).or_default() += lack.least;
        }
        shares
    }

    /// How many of the spare nodes a guest that asks for these must leave to other sites.
    fn ahead_of(&self, guest: &Rank, asked: Lack, spare: u32) -> u32 {
        let mut waiting = self.waiting();
        waiting.retain(|other, _| other.site != guest.site);
        if !self.policy().fair_share {
            return waiting.range(..guest).fold(0, |sum, (_, lack)| lack.nodes.saturating_add(sum));
        }
        waiting.insert(guest.clone(), asked);
        self.share_out(spare, waiting)
            .iter()
            .filter(|(site, _)| **site != guest.site)
            .map(|(_, nodes)| nodes)
            .sum()
    }

    /// The most nodes that the rules allow a queue of jobs, if there are any and they allow one.
    fn most_for(&self, site: &Name, want: &Want) -> Option<u32> {
        let guest = (want.least > 0 && self.policy().has_rules())
            .then(|| self.screen_guest(site, want).ok())??;
        Some(policy::lendable_to(self, &guest, u32::MAX))
    }

    /// `held` gives the spare nodes that are held for each site.
    fn offer(
        &self,
        site: &Name,
        spare: &Result<u32, Refusal>,
        held: &BTreeMap<Name, u32>,
    ) -> Offer {
        let (ledger, name, now) = (self.ledger, &self.pool.name, self.ledger.now());
        let for_others: u32 =
            held.iter().filter(|(other, _)| *other != site).map(|(_, nodes)| nodes).sum();
        let spare = self.capped(site, u32::MAX).and_then(|_| match spare.clone()? - for_others {
            0 => Err(Refusal::Offered(for_others)),
            spare => Ok(spare),
        });
        let (customer, mut lendable) =
            (ledger.offers.customers().get(site), *spare.as_ref().unwrap_or(&0));
        let mut under_way = ledger
            .borrower
            .returns()
            .under_way(site, now)
            .chain(ledger.owner.recalls().under_way(site, now));
        if under_way.next().is_some() {
            // The site is about to gain or lose nodes, and must settle on that first.
            let mut before = customer.iter().flat_map(|customer| &customer.published.offers);
            lendable = lendable
                .min(before.find(|offer| offer.pool == *name).map_or(0, |offer| offer.lendable));
        }
        let kept_out = customer.iter().flat_map(|customer| customer.kept_out.values());
        let barred = kept_out.filter(|want| want.pool == *name);
        let most_for = barred
            .clone()
            .filter_map(|want| Some((want.workload.clone(), self.most_for(site, want)?)));
        let barred = barred
            .filter_map(|want| Some((want.workload.clone(), self.screen_turn(site, want).err()?)));
        let (lent, lent_seconds) = ledger.usage.lent_to(&ledger.context, site, name);
        Offer {
            pool: name.clone(),
            idle: self.supply().idle - for_others,
            lendable,
            donate_threshold: self.policy().donate_threshold,
            refusal: spare.err(),
            lent,
            lent_seconds,
            machine: self.pool.attributes.clone(),
            barred: barred.collect(),
            most_for: most_for.collect(),
            only_sells: self.policy().reserve_price.is_some(),
            most_lendable: policy::most_lendable(&self.pool.spec.policy, self.stock.up, site),
        }
    }
}

impl Ledger {
    pub(crate) fn make_offers(&mut self) {
        self.offers.end_holds(self.now());
        let mut all: Vec<_> =
            self.peers().keys().map(|site| (site.clone(), Vec::new(), 0)).collect();
        for view in self.pools.keys().map(|pool| self.view(pool)) {
            let spare = view.spare();
            let held = spare
                .as_ref()
                .map(|spare| view.share_out(*spare, view.waiting()))
                .unwrap_or_default();
            for (site, offers, total_held) in &mut all {
                let offer = offers.push_mut(view.offer(site, &spare, &held));
                *total_held += offer.lendable.min(*held.get(site).unwrap_or(&0));
            }
        }
        for (site, offers, held) in all {
            self.offers.publish(&mut self.context, &site, offers, held);
        }
    }

    pub(crate) fn answer_borrow(&mut self, site: &Name, borrow: &Borrow) -> Answer {
        self.offers.note_request(site, borrow, self.context.now);
        let (mut tokens, mut refusal) = (Vec::new(), Some(Refusal::Repeated));
        if self.peers.is_new_request(&mut self.context, site, borrow.id, borrow.floor) {
            refusal = self.grant(site, borrow, &mut tokens).err();
            if let Some(refusal) = &refusal {
                let reason =
                    format!("it gets {} of {} nodes: {refusal}", tokens.len(), borrow.draws.len());
                self.context.log(
                    Decision::new("refuse", reason).peer(site).workload(site, &borrow.workload),
                );
            }
        } else {
            let earlier =
                self.lent().filter(|lease| lease.request == borrow.id && lease.guest.site == *site);
            tokens.extend(earlier.filter(|lease| lease.is_held()).map(|lease| lease.token));
        }
        let grant = |token: &Token| {
            let lease = &self.owner.leases()[token];
            let (pool, node) = (&self.pools[&lease.pool], lease.node.clone());
            Grant {
                token: *token,
                address: pool.address(&node),
                node,
                term: lease.promise(&self.context, pool),
            }
        };
        Answer::Granted {
            request: borrow.id,
            grants: tokens.iter().map(grant).collect(),
            attributes: self
                .pools
                .get(&borrow.pool)
                .map(|pool| pool.attributes.clone())
                .unwrap_or_default(),
            refusal: refusal.filter(|_| tokens.len() < borrow.draws.len()),
            availability: Default::default(),
        }
    }

    /// Lends as many of the nodes as the policy allows, and says why not more.
    fn grant(
        &mut self,
        site: &Name,
        borrow: &Borrow,
        tokens: &mut Vec<Token>,
    ) -> Result<(), Refusal> {
        let Borrow { pool, workload, priority, avoided, .. } = borrow.clone();
        let account =
            Account { site: site.clone(), pool: pool.clone(), workload: workload.clone() };
        if borrow.observing != self.site().observing {
            return Err(Refusal::Observing);
        } else if self.usage.tallies().len() >= MOST_ACCOUNTS
            && !self.usage.tallies().contains_key(&account)
        {
            return Err(Refusal::TooManyGuests(MOST_ACCOUNTS));
        } else if !self.pools.contains_key(&pool) {
            return Err(Refusal::NoPool(pool));
        }
        let (want, mut ahead) = (
            Want { pool, workload, priority, nodes: 0, least: borrow.whole.into(), avoided },
            None,
        );
        for (&draw, left) in borrow.draws.iter().zip((1..=borrow.draws.len() as u32).rev()) {
            let view = self.view(&want.pool);
            let spare = view.capped(site, priority).and_then(|_| view.spare())?;
            let screened = match borrow.whole && !tokens.is_empty() {
                true => view.screen_guest(site, &want),
                false => view.screen_turn(site, &want),
            };
            let guest = match screened {
                Ok(guest) => guest,
                Err(refusal) => {
                    self.offers.keep_out(site, want);
                    return Err(refusal);
                }
            };
            // Only a rule can let others in, or shut them out, as the loans are made.
            ahead.take_if(|_| view.policy().has_rules());
            let asked = Lack { nodes: left, least: if borrow.whole { left } else { 1 } };
            let ahead = *ahead.get_or_insert_with(|| view.ahead_of(&guest, asked, spare));
            let is_outranked = spare.saturating_sub(ahead) < asked.least;
            if tokens.is_empty()
                && !is_outranked
                && view.most_for(site, &want).is_some_and(|most| most < left)
            {
                self.offers.keep_out(site, want);
                return Err(policy::Refusal::LendIf.into());
            }
            let node = view.stock.spare.iter().find(|(_, node)| !want.avoided.contains(node));
            let (_, node) =
                node.filter(|_| !is_outranked).cloned().ok_or(Refusal::Offered(spare))?;
            let reason = format!(
                "it asked at priority {}, with {} idle",
                guest.priority,
                view.supply().idle
            );
            let token = self.hand_over(&node, &guest, reason, false);
            let pool = &self.pools[&want.pool];
            let mut lease = LentLease {
                token,
                node,
                pool: want.pool.clone(),
                guest,
                state: Lent::Preparing,
                request: borrow.id,
                draw,
                term: 0,
                term_end: self.now(),
                grace: micros(self.config.site.daemon.grace),
                notice: borrow.notice.min(match borrow.whole {
                    true => self.notice_for_jobs(pool),
                    false => micros(pool.spec.hooks.notice),
                }),
                expires: 0,
            };
            lease.start_term(&self.context, pool);
            self.owner.grant(&mut self.context, lease, &pool.spec.policy);
            tokens.push(token);
        }
        Ok(())
    }

    /// Decides at the end of a term. An earlier or repeated request only learns the present term.
    pub(crate) fn answer_renew(&mut self, site: &Name, tokens: &[Token]) -> Answer {
        // Of the terms that have ended, the oldest lease goes first, whoever asks first. Ending one
        // gives no new reason to end an older one, so the search never has to go back.
        let mut searched = 0;
        let renew = |&token| {
            while self
                .owner
                .lease_of(site, token)
                .and_then(|lease| self.why_decline(lease))
                .is_some()
                && let Some((lease, refusal)) = (self.owner.leases().range(searched.min(token)..))
                    .find_map(|(_, lease)| Some((lease.clone(), self.why_decline(lease)?)))
            {
                searched = lease.token;
                self.vacate(&lease.node, &format!("{ITS_TERM}ended, and {refusal}"));
                self.settle_at_home();
            }
            Renewal { token, outcome: self.renew(site, token) }
        };
        Answer::Renewed(tokens.iter().map(renew).collect())
    }

    fn renew(&mut self, site: &Name, token: Token) -> Result<crate::Term, Name> {
        let lease =
            self.owner.lease_of(site, token).ok_or("its owner has no such lease any more")?;
        lease.state.end_reason().cloned().map_or(Ok(()), Err)?;
        let pool = &self.pools[&lease.pool];
        // A term that is over is never just confirmed: that would stretch the borrower's grace.
        if lease.term_end <= self.now() {
            self.owner.renew(&mut self.context, token, pool);
        }
        Ok(self.owner.leases()[&token].promise(&self.context, pool))
    }

    fn why_decline(&self, lease: &LentLease) -> Option<Refusal> {
        let view =
            (lease.is_held() && lease.term_end <= self.now()).then(|| self.view(&lease.pool))?;
        match () {
            () if view.pool.lists(&lease.node) == Some(false) => Some(Refusal::Unlisted),
            () if !self.is_movable(&lease.node) => {
                policy::lends_to(view.policy(), &lease.guest.site).err().map(Into::into)
            }
            () => policy::renew(&view, &lease.guest).err().map(Into::into),
        }
    }
}
