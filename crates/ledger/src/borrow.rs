//! The last rule of settling: whom to ask for the nodes that home cannot give.
//!
//! Requests live in memory only. A grant is used only while its request is open, so one that was
//! recalled, given up or asked for before a restart is never used, and the owner learns that when
//! it announces the node ready.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sublet_policy::{
    Choice, Draws, Luck, borrowing_room, choose_lender, draw_lot, lenders_in_order,
    lends_to_priority,
};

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
        })
    }

    /// Opens requests for what can be had now, and gives what is still wanted.
    pub(crate) fn borrow(&mut self) -> Vec<Want> {
        let now = self.now;
        self.requests
            .retain(|_, request| request.lane.tries < MOST_TRIES || request.lane.due > now);
        let needy = self.pools.iter().filter(|(_, pool)| !pool.short.is_empty());
        let needy = needy.filter(|(_, pool)| self.may_trade(pool).is_ok());
        let pools: Vec<Name> = needy.map(|(name, _)| name.clone()).collect();
        pools.iter().flat_map(|pool| self.borrow_for(pool)).collect()
    }

    fn borrow_for(&mut self, name: &Name) -> Vec<Want> {
        let pool = &self.pools[name];
        let lenders = lenders_in_order(pool.policy(), self.peers.keys().map(|name| &**name));
        let lenders = lenders.into_iter().filter_map(|lender| self.peers.get_key_value(lender));
        let mut prospects: Vec<Prospect> =
            lenders.filter_map(|(lender, _)| self.prospect(lender, pool)).collect();
        let mut promised = pool.borrowed + self.expected(|request| request.pool == *name);
        let (spec, short) = (pool.spec.clone(), pool.short.iter().cloned().collect::<Vec<_>>());
        let mut wants = Vec::new();
        for rank in short {
            let (priority, workload) = (rank.0.0, rank.2.clone());
            let Ok(room) = borrowing_room(&spec.policy, priority, promised) else { break };
            let expected = self.expected(|request| request.workload == workload);
            let missing = self.workloads[&workload].short().saturating_sub(expected).min(room);
            promised = promised.saturating_add(missing);
            let nodes = missing - self.ask(name, &rank, missing, &mut prospects);
            wants.extend((nodes > 0).then(|| Want {
                pool: name.clone(),
                workload,
                priority,
                nodes,
            }));
        }
        wants
    }

    /// Chooses a lender for each missing node in turn, and says how many found one.
    fn ask(&mut self, pool: &Name, rank: &Rank, missing: u32, prospects: &mut [Prospect]) -> u32 {
        let (priority, workload) = (rank.0.0, &rank.2);
        let policy = self.pools[pool].policy();
        let luck = Luck(self.site.seed).borrowing(&self.site.name, workload);
        let mut draws = Draws::starting_at(self.workloads[workload].demand.draws);
        let mut asked = BTreeMap::<usize, Vec<u64>>::new();
        // A large shortfall is met a batch at a time, as the answers come.
        for _ in 0..missing.min(BATCH as u32) {
            let (willing, idle): (Vec<usize>, Vec<u32>) = (prospects.iter().enumerate())
                .filter(|(_, p)| p.lendable > 0 && p.open_requests < MOST_REQUESTS_PER_LENDER)
                .filter(|(_, p)| lends_to_priority(p.donate_threshold, priority).is_ok())
                .map(|(at, prospect)| (at, prospect.idle))
                .unzip();
            let at = match choose_lender(policy, &idle) {
                Some(Choice::Lender(at)) => willing[at],
                Some(Choice::ByLot) => willing[draw_lot(&idle, luck.lot(draws.upcoming()))],
                None => break,
            };
            prospects[at].lendable -= 1;
            prospects[at].idle = prospects[at].idle.saturating_sub(1);
            asked.entry(at).or_default().push(draws.take());
        }
        let found = asked.values().map(|draws| draws.len() as u32).sum();
        self.set_draws(workload, draws);
        for (at, draws) in asked {
            prospects[at].open_requests += 1;
            let lender = prospects[at].lender.clone();
            let reason = format!("it needs {} more than home can give", draws.len());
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
