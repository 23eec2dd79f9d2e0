//! The last rule of settling: asking other sites for the nodes that home cannot give.

use std::collections::BTreeMap;
use std::sync::Arc;

use sublet_policy::{self as policy, Block, Choice, PoolView, Seed, Willing};
use sublet_scenario::limits;

use super::PoolState;
use crate::borrower::BorrowedEvent;
use crate::{
    BATCH, Borrow, BorrowedLease, Decision, Grant, Hook, Ledger, Micros, Name, Rank, Refusal,
    Serial, Want, micros,
};

impl Ledger {
    /// Opens requests for what can be had now, and gives what is still wanted.
    pub(crate) fn borrow(&mut self) -> Vec<Want> {
        self.requests.give_up_old(self.now());
        self.collect_purchases();
        let is_needy = |pool: &&Name| {
            let view = self.view(pool);
            !(view.standing.short.is_empty() && view.standing.waiting.is_empty())
                && view.may_trade().is_ok()
        };
        let pools: Vec<Name> = self.pools.keys().filter(is_needy).cloned().collect();
        pools.iter().flat_map(|pool| self.borrow_for(pool)).collect()
    }

    fn borrow_for(&mut self, pool: &Name) -> Vec<Want> {
        let (standing, mut wants, mut wanted) = (self.demand.standing(pool), Vec::new(), 0);
        for rank in &standing.short | &standing.waiting {
            let view = self.view(pool);
            let workload = view.own(&rank);
            if workload.need.is_some() {
                wants.extend(self.borrow_blocks(&rank).inspect(|want| wanted += want.nodes));
                continue;
            }
            let hopeless = self.inventory.of(&rank.workload).overdue.len()
                + self.borrower.of(&rank.workload).stalled.len();
            let lacking = (workload.demand() + hopeless as u32)
                .saturating_sub(workload.held() + view.coming_to(&rank));
            // What waits for a lender counts against max_borrow too, so that no more is held for it.
            let mut borrower = view.borrower(&rank);
            borrower.site_borrowed += wanted;
            let room = policy::borrowing_room(view.policy(), borrower).unwrap_or(0);
            let singly = Block { nodes: 1, count: lacking };
            let nodes = lacking.min(room).saturating_sub(self.ask(pool, &rank, singly, None));
            wanted += nodes;
            let Rank { workload, priority, .. } = rank;
            wants.extend((nodes > 0).then(|| Want {
                pool: pool.clone(),
                workload,
                priority,
                nodes,
                least: 0,
                avoided: Vec::new(),
            }));
        }
        match !wants.is_empty() && self.pools.restore_threshold(pool) {
            true => self.borrow_for(pool),
            false => wants,
        }
    }

    /// Chooses a lender for each of these blocks in turn, and says how many found one. A large
    /// shortfall is met a batch at a time, as the answers come.
    pub(super) fn ask(
        &mut self,
        pool: &Name,
        rank: &Rank,
        Block { nodes, count }: Block,
        only_lender: Option<&Name>,
    ) -> u32 {
        let most = count.min((BATCH as u32 / nodes).max(1));
        for found in 0..most {
            let (view, mut willing) =
                (PoolState { only_lender, ..self.view(pool) }, Willing::default());
            let (workload, hooks) = (view.own(rank), &view.pool.spec.hooks);
            let chosen = match policy::choose_lender_of(&view, rank, nodes, &mut willing) {
                Some(Choice::Lender(index)) => index,
                Some(Choice::ByLot) => {
                    let seed = Seed(self.site().seed).borrowing(&rank.site, &rank.workload);
                    policy::draw_weighted(&willing.idle, seed.lot(workload.report.draws))
                }
                None => return found,
            };
            let lender = willing.lenders[chosen].name.clone();
            let borrow = Borrow {
                pool: pool.clone(),
                workload: rank.workload.clone(),
                priority: rank.priority,
                whole: workload.need.is_some(),
                avoided: workload.avoided(&lender),
                observing: self.site().observing,
                notice: match view.pool.has_hook(Hook::Detach) && hooks.driver.is_none() {
                    true => micros(hooks.notice),
                    false
                        if workload.need.is_some()
                            || (workload.spec.jobs && hooks.driver.is_some()) =>
                    {
                        micros(limits::LONGEST_TIME)
                    }
                    false => 0,
                },
                ..Borrow::default()
            };
            for _ in 0..nodes {
                let mut one = borrow.clone();
                self.demand.edit_draws(&mut self.context, &rank.workload, |draws| {
                    one.draws.push(draws.take())
                });
                self.requests.ask(&mut self.context, &lender, one);
            }
        }
        most
    }

    pub(crate) fn take_grants(
        &mut self,
        lender: &Name,
        sent: Micros,
        id: Serial,
        grants: Vec<Grant>,
        attributes: &Arc<BTreeMap<String, String>>,
        refusal: Option<Refusal>,
    ) {
        let Some(request) = self.requests.close(lender, id) else { return };
        let Borrow { pool, workload, draws: asked, .. } = request.borrow;
        self.demand.edit_draws(&mut self.context, &workload, |draws| {
            asked.iter().skip(grants.len()).rev().for_each(|draw| draws.put_back(*draw));
        });
        if let Some(refusal) = refusal {
            let decision = Decision::new("refused", refusal.to_string()).peer(lender);
            self.context.log(decision.workload(&self.context.site.name, &workload));
        }
        // The owner learns that these are not used when it announces them.
        let is_usable = self.pools.contains_key(&pool);
        let grants = grants.into_iter().take(asked.len());
        for Grant { token, node, address, term } in
            grants.filter(|grant| is_usable && !request.recalled.contains(&grant.token))
        {
            let (lender, attributes) = (lender.clone(), attributes.clone());
            let (pool, workload) = (pool.clone(), workload.clone());
            let mut lease = BorrowedLease {
                lender,
                token,
                node,
                address,
                attributes,
                pool,
                workload,
                since: self.now(),
                ..Default::default()
            };
            lease.set_term(term, sent, self.context.decided);
            if request.announced.contains(&token) {
                lease.state = lease.state.after(BorrowedEvent::OwnerReady);
            }
            if sent + term.remaining <= self.now() {
                lease.suspend(self.now());
            }
            self.begin_borrowed(lease);
        }
    }
}
