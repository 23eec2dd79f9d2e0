//! Calls between sites: answering them, taking in their answers, and making those that are due.

use crate::borrower::BorrowedEvent;
use crate::owner::LentEvent;
use crate::{
    Answer, Availability, BATCH, Borrowed, BorrowedLease, Call, Effect, Ledger, Micros, Name,
    Recall, Want,
};

impl Ledger {
    /// What depends on the settling is left for `complete_answer`.
    pub(super) fn answer(&mut self, peer: &Name, call: Call) -> Answer {
        match call {
            Call::Borrow(borrow) => self.answer_borrow(peer, &borrow),
            Call::Declare(wants) => {
                self.offers.note_wants(peer, wants, self.context.now);
                Answer::Declared
            }
            Call::Donate(availability) => {
                self.note_availability(peer, availability);
                Answer::Donated(None)
            }
            Call::Renew(tokens) => self.answer_renew(peer, &tokens),
            Call::Return(tokens) => {
                self.take_back(peer, &tokens, "it was returned");
                Answer::Returned(tokens)
            }
            Call::Recall { leases, returned } => {
                self.take_back(peer, &returned, "it was returned");
                for Recall { lease, reason } in &leases {
                    self.requests.note_recall(peer, *lease);
                    self.leave(
                        &(peer.clone(), lease.token),
                        &format!("its owner recalled it: {reason}"),
                    );
                }
                let stopping = leases.iter().map(|recall| recall.lease.token).collect();
                let (stopped, availability) = Default::default();
                Answer::Recalled { stopped, stopping, returned, availability }
            }
            Call::Ready(leases) => self.answer_ready(peer, &leases),
            Call::Roll { after, is_recovering } => {
                self.answer_roll_call(peer, after, is_recovering)
            }
        }
    }

    pub(super) fn complete_answer(&self, peer: &Name, answer: &mut Answer) {
        let published = || self.offers.customers()[peer].published.clone();
        match answer {
            Answer::Granted { availability, .. } => *availability = published(),
            Answer::Recalled { stopped, stopping, availability, .. } => {
                let lease = |token| self.borrower.leases().get(&(peer.clone(), token));
                let gone = stopping
                    .extract_if(.., |token| lease(*token).is_none_or(BorrowedLease::has_stopped));
                (*stopped, *availability) = (gone.collect(), published());
            }
            Answer::Donated(wants) => *wants = self.requests.declared(peer),
            _ => {}
        }
    }

    pub(super) fn take_answer(&mut self, peer: &Name, sent: Micros, answer: Answer) {
        let (now, patience) = (self.context.now, self.context.patience);
        match answer {
            Answer::Granted { request, grants, attributes, refusal, availability } => {
                self.take_grants(peer, sent, request, grants, &attributes, refusal);
                self.note_availability(peer, availability);
            }
            Answer::Declared | Answer::Donated(None) => {}
            Answer::Donated(Some(wants)) => self.offers.note_wants(peer, wants, self.context.now),
            Answer::Renewed(renewals) => {
                let [_, outbox] = self.borrower.outboxes();
                outbox.restart(peer, now);
                renewals.into_iter().for_each(|renewal| self.take_renewal(peer, sent, renewal));
            }
            Answer::Returned(tokens) => self.close_returned(peer, &tokens),
            Answer::Recalled { stopped, stopping, returned, availability } => {
                let [recalls, _] = self.owner.outboxes();
                recalls.restart(peer, now);
                self.note_heard(peer, &stopping, LentEvent::GuestHeardRecall);
                self.take_back(peer, &stopped, "its borrower has stopped");
                self.close_returned(peer, &returned);
                self.note_availability(peer, availability);
            }
            Answer::Readied { accepted, disowned } => {
                let ([_, readies], is_early) =
                    (self.owner.outboxes(), accepted.is_empty() && disowned.is_empty());
                readies.restart(peer, now + if is_early { patience / 8 } else { 0 });
                self.note_heard(peer, &accepted, LentEvent::GuestHeardReady);
                self.take_back(peer, &disowned, "its borrower never had the grant");
            }
            Answer::Rolled(claims) => self.take_claims(peer, claims),
        }
    }

    fn note_heard(&mut self, peer: &Name, tokens: &[crate::Token], event: LentEvent) {
        for &token in tokens {
            if self.owner.lease_of(peer, token).is_some() {
                self.owner.advance(&mut self.context, token, event.clone());
            }
        }
    }

    pub(super) fn note_availability(&mut self, peer: &Name, news: Availability) {
        let (now, Some(is_back)) = (self.context.now, self.peers.note_availability(peer, news))
        else {
            return;
        };
        if is_back {
            // There is no reason to sit out a long pause between tries.
            let outboxes = self.owner.outboxes().into_iter().chain(self.borrower.outboxes());
            outboxes.for_each(|outbox| outbox.restart(peer, now));
            self.requests.retries(peer).for_each(|retry| retry.due = retry.due.min(now));
        }
        for offer in self.peers.known()[peer].heard.iter().flat_map(|heard| &heard.offers) {
            self.usage.take_statement(
                &mut self.context,
                peer,
                offer,
                self.pools.contains_key(&offer.pool),
            );
        }
    }

    pub(super) fn lose_lender(&mut self, peer: &Name) {
        self.peers.lose(&mut self.context, peer);
        self.requests.retries(peer).for_each(|retry| retry.tries = retry.tries.max(2));
        self.usage.close_statements(&mut self.context, peer);
        let preparing =
            self.borrower.leases_from(peer, 0).filter(|lease| lease.state == Borrowed::Preparing);
        for id in preparing.map(BorrowedLease::id).collect::<Vec<_>>() {
            self.advance_borrowed(&id, BorrowedEvent::OwnerLost);
        }
    }

    pub(super) fn make_calls(&mut self, wants: &[Want]) {
        for peer in self.peers.known().keys().cloned().collect::<Vec<_>>() {
            let mut calls = self.lease_calls(&peer);
            calls.extend(self.peers.roll_call(&mut self.context, &peer));
            let wanted = wants.iter().filter_map(|want| {
                let workload = &self.demand.workloads()[&want.workload];
                let offer = self.view(&want.pool).would_take(workload, &peer).ok()?;
                offer
                    .most_for
                    .get(&want.workload)
                    .is_none_or(|most| *most >= want.least)
                    .then_some(())?;
                Some(Want { avoided: workload.avoided(&peer), ..want.clone() })
            });
            let (wanted, heard) = (
                (wanted.take(BATCH).collect(), self.work_at(&peer)),
                self.peers.known()[&peer].heard.as_ref(),
            );
            calls.extend(self.requests.calls(&mut self.context, &peer, wanted, heard));
            let effects = calls.into_iter().map(|call| Effect::Call { peer: peer.clone(), call });
            self.context.output.effects.extend(effects);
        }
    }

    fn lease_calls(&mut self, peer: &Name) -> Vec<Call> {
        let (now, patience) = (self.context.now, self.context.patience);
        let [recalls, readies] =
            self.owner.outboxes().map(|outbox| outbox.batch(peer, now, patience));
        // The lender's grace may be shorter than this site's, and must fit several tries.
        let hurried =
            self.borrower.renewal_grace(peer).map_or(patience, |grace| patience.min(grace / 8 + 1));
        let [returns, renewals] = self.borrower.outboxes();
        let (returned, renewals) =
            (returns.batch(peer, now, patience), renewals.batch(peer, now, hurried));

        let lent = |tokens: Vec<_>| tokens.into_iter().map(|token| &self.owner.leases()[&token]);
        let leases: Vec<Recall> = lent(recalls)
            .filter_map(|lease| {
                Some(Recall { lease: lease.reference(), reason: lease.state.end_reason()?.clone() })
            })
            .collect();
        let mut calls = Vec::new();
        if !leases.is_empty() {
            calls.push(Call::Recall { leases, returned });
        } else if !returned.is_empty() {
            calls.push(Call::Return(returned));
        }
        calls.extend((!renewals.is_empty()).then_some(Call::Renew(renewals)));
        calls.extend(
            (!readies.is_empty())
                .then(|| Call::Ready(lent(readies).map(|lease| lease.reference()).collect())),
        );
        calls
    }
}
