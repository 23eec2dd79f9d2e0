//! The last rule of settling: whom to ask for the nodes that home cannot give.
//!
//! Requests live in memory only. A grant is used only while its request is open, so one that was
//! recalled, given up or asked for before a restart is never used, and the owner learns that when
//! it announces the node ready.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sublet_policy::{
    Borrower, Choice, Draws, Seed, best_lenders, borrowing_room, choose_lender, draw_lot,
    lenders_in_order, lends_to_priority, rules_let_borrow,
};

use sublet_scenario::Facts;

use crate::obstacle::Obstacle;
use crate::peer::Lane;
use crate::pool::{Pool, Rank};
use crate::{
    Availability, BATCH, Borrow, Call, Decision, Grant, Key, Ledger, Micros, Name, Offer, Reason,
    Serial, Token, Want,
};

const MOST_TRIES: u32 = 12;
const MOST_REQUESTS_PER_LENDER: usize = 16;

#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub lender: Name,
    pub pool: Name,
    pub workload: Name,
    priority: u32,
    draws: Vec<u64>,
    pub lane: Lane,
    /// Leases whose recall has overtaken their grant.
    pub recalled: BTreeSet<Token>,
}

/// A lender's offer, less what is about to be taken from it.
struct Prospect {
    lender: Name,
    idle: u32,
    lendable: u32,
    donate_threshold: u32,
    open_requests: usize,
    /// Nodes that it has been asked for and has yet to grant.
    asked: u32,
}

impl Ledger {
    pub(crate) fn requests_to(&self, lender: &Name) -> impl Iterator<Item = (&u64, &Request)> {
        self.requests.iter().filter(move |(_, request)| request.lender == *lender)
    }

    pub(crate) fn open_request(&mut self, lender: &Name, id: Serial) -> Option<&mut Request> {
        let request = self.requests.get_mut(&id.sequence)?;
        (id.incarnation == self.site.incarnation && request.lender == *lender).then_some(request)
    }

    /// The nodes that have been asked for and may still be expected.
    pub(crate) fn expected(&self, chosen: impl Fn(&Request) -> bool) -> u32 {
        let timely = self.requests.values().filter(|request| !request.lane.is_overdue(self.now));
        timely.filter(|request| chosen(request)).map(|request| request.draws.len() as u32).sum()
    }

    /// The lender's offer for a pool, if this site would take it up.
    pub(crate) fn may_ask(
        &self,
        lender: &Name,
        pool: &Pool,
    ) -> Result<(&Availability, &Offer), Obstacle> {
        let peer = &self.peers[lender];
        if lenders_in_order(pool.policy(), [&**lender]).is_empty() {
            return Err(Obstacle::NotAsked);
        }
        let view = peer.view.as_ref().ok_or(Obstacle::Unreachable)?;
        if view.observing != self.site.observing {
            return Err(Obstacle::Observing);
        }
        if peer.shunned_until > self.now {
            return Err(Obstacle::Shunned);
        }
        if self.requests_to(lender).any(|(_, request)| request.lane.is_overdue(self.now)) {
            return Err(Obstacle::Unresponsive);
        }
        let offer = view.offers.iter().find(|offer| *offer.pool == pool.spec.name);
        Ok((view, offer.ok_or_else(|| Obstacle::NoPool(pool.spec.name.as_str().into()))?))
    }

    /// Likewise, for a workload whose needs its machines must meet and that the rules must let borrow.
    pub(crate) fn would_take(
        &self,
        lender: &Name,
        pool: &Pool,
        workload: &Name,
    ) -> Result<&Offer, Obstacle> {
        let (offer, workload) =
            (self.fitting_offer(lender, pool, workload)?, &self.workloads[workload]);
        // It waits in line at a lender that has nothing yet, so the rule is told of one idle node.
        rules_let_borrow(pool.policy(), || {
            self.asking_facts(pool, &workload.rank, lender, offer.idle.max(1), [0; 3])
        })?;
        Ok(offer)
    }

    fn fitting_offer(
        &self,
        lender: &Name,
        pool: &Pool,
        workload: &Name,
    ) -> Result<&Offer, Obstacle> {
        let (_, offer) = self.may_ask(lender, pool)?;
        if self.workloads[workload].spec.as_ref().is_some_and(|it| !it.may_run_at(lender)) {
            return Err(Obstacle::OutsideQuorum);
        }
        self.workloads[workload]
            .unmet_need(&offer.machine)
            .map_or(Ok(offer), |need| Err(Obstacle::Unfit(need.into())))
    }

    /// As they will be once what has been asked for has come: for the site, the workload and from the lender.
    fn asking_facts<'a>(
        &'a self,
        pool: &Pool,
        rank: &'a Rank,
        lender: &'a Name,
        idle: u32,
        coming: [u32; 3],
    ) -> Facts<'a> {
        let mut facts = self.facts(pool, rank, lender);
        (facts.site.borrowed, facts.peer.idle, facts.peer.borrowed) =
            (facts.site.borrowed + coming[0], idle, facts.peer.borrowed + coming[2]);
        (facts.workload.held, facts.workload.borrowed) =
            (facts.workload.held + coming[1], facts.workload.borrowed + coming[1]);
        facts
    }

    /// The nodes on their way to the pool, and to the workload.
    fn coming(&self, workload: &Name) -> [u32; 2] {
        let pool = &self.workloads[workload].pool;
        [
            self.expected(|request| request.pool == *pool),
            self.expected(|request| request.workload == *workload),
        ]
    }

    /// How many more nodes it would ask for.
    fn missing(&self, pool: &Pool, workload: &Name) -> u32 {
        let ([for_site, for_it], workload) = (self.coming(workload), &self.workloads[workload]);
        let now = workload.borrower(pool);
        let then = Borrower {
            borrowed: now.borrowed + for_it,
            site_borrowed: now.site_borrowed + for_site,
            ..now
        };
        workload
            .short()
            .saturating_sub(for_it)
            .min(borrowing_room(pool.policy(), then).unwrap_or(0))
    }

    /// Whether all that it lacks is on its way, or a lender would give it more.
    pub(crate) fn can_borrow(&self, pool: &Pool, rank: &Rank) -> bool {
        let coming = self.coming(&rank.2);
        let finds_lender = || {
            self.missing(pool, &rank.2) > 0
                && !self.willing(pool, rank, &self.prospects(pool), coming).is_empty()
        };
        self.may_trade(pool).is_ok()
            && (coming[1] >= self.workloads[&rank.2].short() || finds_lender())
    }

    /// The places of the prospects to choose among.
    fn willing(
        &self,
        pool: &Pool,
        rank: &Rank,
        prospects: &[Prospect],
        coming: [u32; 2],
    ) -> Vec<usize> {
        let facts = |at: usize| {
            let Prospect { lender, idle, asked, .. } = &prospects[at];
            self.asking_facts(pool, rank, lender, *idle, [coming[0], coming[1], *asked])
        };
        let is_willing = |at: &usize| {
            let it = &prospects[*at];
            it.lendable > 0
                && it.open_requests < MOST_REQUESTS_PER_LENDER
                && lends_to_priority(it.donate_threshold, rank.0.0).is_ok()
                && self
                    .fitting_offer(&it.lender, pool, &rank.2)
                    .is_ok_and(|offer| !offer.barred.contains(&rank.2))
                && rules_let_borrow(pool.policy(), || facts(*at)).is_ok()
        };
        let mut willing = (0..prospects.len()).filter(is_willing).collect();
        best_lenders(pool.policy(), &mut willing, facts);
        willing
    }

    fn prospects(&self, pool: &Pool) -> Vec<Prospect> {
        let lenders = lenders_in_order(pool.policy(), self.peers.keys().map(|name| &**name));
        let lenders = lenders.into_iter().filter_map(|lender| self.peers.get_key_value(lender));
        lenders.filter_map(|(lender, _)| self.prospect(lender, pool)).collect()
    }

    fn prospect(&self, lender: &Name, pool: &Pool) -> Option<Prospect> {
        let (view, offer) = self.may_ask(lender, pool).ok()?;
        let incarnation = self.site.incarnation;
        let unseen = self.requests_to(lender).filter(|(sequence, request)| {
            request.pool == offer.pool && Serial { incarnation, sequence: **sequence } > view.seen
        });
        let mut taken: usize = unseen.map(|(_, request)| request.draws.len()).sum();
        let recalls = &self.peers[lender].recalls;
        if recalls.is_under_way(self.now) {
            // A guest that is sent home has first claim on the idle nodes there.
            let nodes = recalls.tokens.iter().filter_map(|token| self.lent.get(token));
            taken += nodes.filter(|node| self.nodes[*node].pool == offer.pool).count();
        }
        Some(Prospect {
            lender: lender.clone(),
            idle: offer.idle.saturating_sub(taken as u32),
            lendable: offer.lendable.saturating_sub(taken as u32),
            donate_threshold: offer.donate_threshold,
            open_requests: self.requests_to(lender).count(),
            asked: self.expected(|request| request.lender == *lender && request.pool == offer.pool),
        })
    }

    /// Opens requests for what can be had now, and gives what is still wanted.
    pub(crate) fn borrow(&mut self) -> Vec<Want> {
        let now = self.now;
        self.requests
            .retain(|_, request| request.lane.tries < MOST_TRIES || request.lane.due > now);
        self.collect_purchases();
        let needy = self.pools.iter().filter(|(_, pool)| !pool.short.is_empty());
        let needy = needy.filter(|(_, pool)| self.may_trade(pool).is_ok());
        let pools: Vec<Name> = needy.map(|(name, _)| name.clone()).collect();
        pools.iter().flat_map(|pool| self.borrow_for(pool)).collect()
    }

    /// Asks each seller for what has been bought from it and has yet to come.
    fn collect_purchases(&mut self) {
        for ticket in self
            .tickets
            .iter()
            .filter(|it| it.holding.buyer == self.config.site.name)
            .cloned()
            .collect::<Vec<_>>()
        {
            let (seller, name): (Name, Name) =
                (ticket.holding.seller.into(), ticket.holding.workload.into());
            let Some(workload) =
                self.workloads.get(&name).filter(|_| self.peers.contains_key(&seller))
            else {
                continue;
            };
            let (pool, coming) = (
                &self.pools[&workload.pool],
                self.expected(|it| it.lender == seller && it.workload == name),
            );
            let room = self
                .may_trade(pool)
                .ok()
                .and(borrowing_room(pool.policy(), workload.borrower(pool)).ok())
                .unwrap_or(0);
            let missing = (self.owed(workload, &seller).unwrap_or(0).min(room.into())
                - i64::from(coming))
            .max(0) as u32;
            let mut prospects = Vec::from_iter(self.prospect(&seller, pool));
            self.ask(&workload.pool.clone(), &workload.rank.clone(), missing, &mut prospects);
        }
    }

    fn borrow_for(&mut self, name: &Name) -> Vec<Want> {
        let (mut prospects, mut wants) = (self.prospects(&self.pools[name]), Vec::new());
        // What waits for a lender counts against max_borrow too, so that no more is held for it.
        let mut room = self.pools[name]
            .policy()
            .max_borrow
            .unwrap_or(u32::MAX)
            .saturating_sub(self.pools[name].borrowed + self.expected(|it| it.pool == *name));
        for rank in self.pools[name].short.iter().cloned().collect::<Vec<_>>() {
            let missing = self.missing(&self.pools[name], &rank.2);
            let found = self.ask(name, &rank, missing, &mut prospects);
            let nodes = (missing - found).min(room.saturating_sub(found));
            room = room.saturating_sub(found + nodes);
            wants.extend((nodes > 0).then(|| Want {
                pool: name.clone(),
                workload: rank.2,
                priority: rank.0.0,
                avoided: Vec::new(),
                nodes,
            }));
        }
        match self.pools.get_mut(name).filter(|pool| pool.decayed > 0 && !wants.is_empty()) {
            Some(pool) => {
                pool.decayed = 0;
                self.borrow_for(name)
            }
            None => wants,
        }
    }

    /// Chooses a lender for each missing node in turn, and says how many found one.
    fn ask(&mut self, pool: &Name, rank: &Rank, missing: u32, prospects: &mut [Prospect]) -> u32 {
        let (priority, workload) = (rank.0.0, &rank.2);
        let (policy, mut coming) = (self.pools[pool].policy(), self.coming(workload));
        let luck = Seed(self.site.seed).borrowing(&self.site.name, workload);
        let mut draws = Draws::starting_at(self.workloads[workload].demand.draws);
        let mut asked = BTreeMap::<usize, Vec<u64>>::new();
        // A large shortfall is met a batch at a time, as the answers come.
        for _ in 0..missing.min(BATCH as u32) {
            let willing = self.willing(&self.pools[pool], rank, prospects, coming);
            let idle: Vec<u32> = willing.iter().map(|at| prospects[*at].idle).collect();
            let at = match choose_lender(policy, &idle) {
                Some(Choice::Lender(at)) => willing[at],
                Some(Choice::ByLot) => willing[draw_lot(&idle, luck.lot(draws.upcoming()))],
                None => break,
            };
            prospects[at].lendable -= 1;
            prospects[at].asked += 1;
            coming = coming.map(|nodes| nodes + 1);
            prospects[at].idle = prospects[at].idle.saturating_sub(1);
            asked.entry(at).or_default().push(draws.take());
        }
        let found = asked.values().map(|draws| draws.len() as u32).sum();
        self.set_draws(workload, draws);
        for (at, draws) in asked {
            prospects[at].open_requests += 1;
            let lender = prospects[at].lender.clone();
            let reason = format!("it needs more than home can give, so asks for {}", draws.len());
            self.log(Decision::new("ask", reason).workload(&rank.1, workload).peer(&lender));
            let (pool, workload, (lane, recalled)) =
                (pool.clone(), workload.clone(), Default::default());
            let request = Request { lender, pool, workload, priority, draws, lane, recalled };
            let id = self.next_serial();
            self.requests.insert(id.sequence, request);
        }
        found
    }

    pub(crate) fn set_draws(&mut self, name: &Name, draws: Draws) {
        if let Some(workload) = self.workloads.get_mut(name)
            && std::mem::replace(&mut workload.demand.draws, draws.upcoming()) != draws.upcoming()
        {
            self.store_later(Key::Demand(name.clone()));
        }
    }

    pub(crate) fn borrow_calls(&mut self, lender: &Name) -> Vec<Call> {
        let (now, patience, incarnation) = (self.now, self.patience(), self.site.incarnation);
        let Some((&floor, _)) = self.requests_to(lender).next() else { return Vec::new() };
        let mut calls = Vec::new();
        for (&sequence, request) in &mut self.requests {
            if request.lender == *lender && request.lane.try_now(now, patience) {
                calls.push(Call::Borrow(Borrow {
                    id: Serial { incarnation, sequence },
                    floor: Serial { incarnation, sequence: floor },
                    pool: request.pool.clone(),
                    workload: request.workload.clone(),
                    priority: request.priority,
                    draws: request.draws.clone(),
                    avoided: self
                        .workloads
                        .get(&request.workload)
                        .map(|it| it.avoided(lender))
                        .unwrap_or_default(),
                    observing: self.site.observing,
                    wants: self.peers[lender].declared.clone(),
                }));
            }
        }
        calls
    }

    pub(crate) fn take_grants(
        &mut self,
        lender: &Name,
        sent: Micros,
        id: Serial,
        grants: Vec<Grant>,
        attributes: &Arc<BTreeMap<String, String>>,
        refusal: Option<Reason>,
    ) {
        let Some(request) = self.open_request(lender, id).cloned() else { return };
        self.requests.remove(&id.sequence);
        if let Some(workload) = self.workloads.get(&request.workload) {
            let mut draws = Draws::starting_at(workload.demand.draws);
            request.draws.iter().skip(grants.len()).rev().for_each(|draw| draws.put_back(*draw));
            self.set_draws(&request.workload, draws);
        }
        if let Some(refusal) = refusal {
            let decision = Decision::new("refused", &*refusal.detail).peer(lender);
            self.log(decision.workload(&self.site.name, &request.workload));
        }
        for grant in grants.into_iter().take(request.draws.len()) {
            if !request.recalled.contains(&grant.token) {
                self.begin_tenancy(&request, sent, grant, attributes);
            }
        }
    }
}
