//! The borrower's side of a lease: using it, renewing it and giving it up.
//!
//! Invariant: a node is usable only before `stop_at`. That is timed from when the call that told
//! the term was sent, which is before the owner answered, so it falls well before the owner's
//! `expires` however long the answer took.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sublet_policy::{Borrower, lenders_in_order, may_ever_borrow};

use crate::borrow::Request;
use crate::ledger::Timer;
use crate::pool::{count, mark};
use crate::{
    Answer, BATCH, Decision, Grant, Key, LeaseRef, Ledger, Micros, Name, Recall, Renewal, Subject,
    Term, Token,
};

pub(crate) type LeaseId = (Name, Token);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Borrowed {
    pub lender: Name,
    pub token: Token,
    pub node: Name,
    pub address: Name,
    pub attributes: Arc<BTreeMap<String, String>>,
    pub pool: Name,
    pub workload: Name,
    /// The best guess at when the owner's term ends.
    pub renew_at: Micros,
    pub stop_at: Micros,
    pub grace: Micros,
    /// The owner has set the node up.
    pub ready: bool,
    /// Its term is in doubt, so it is not used until the owner confirms it.
    pub suspended: bool,
    /// The attach hook has started, so the detach hook must run.
    pub attaching: bool,
    pub attached: bool,
    /// Since when it is being given up.
    pub leaving: Option<Micros>,
    pub busy: bool,
}

impl Borrowed {
    pub(crate) fn id(&self) -> LeaseId {
        (self.lender.clone(), self.token)
    }

    /// Whether the owner's word covers using it at this instant.
    pub fn is_valid(&self, now: Micros) -> bool {
        self.ready && !self.suspended && self.leaving.is_none() && now < self.stop_at
    }

    pub fn is_usable(&self, now: Micros) -> bool {
        self.is_valid(now) && self.attached
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.leaving.is_some() && !self.attaching
    }

    /// By now the owner has ended the lease itself, so there is no point in returning it.
    fn forget_at(&self) -> Micros {
        self.stop_at.max(self.leaving.unwrap_or(0)) + self.grace
    }

    fn set_term(&mut self, term: Term, sent: Micros, answered: Micros) {
        let earliest_end = sent + term.remaining;
        self.grace = term.grace;
        self.stop_at = earliest_end + term.grace / 2;
        self.renew_at = (answered + term.remaining).min(earliest_end + term.grace / 8);
    }
}

impl Ledger {
    pub(crate) fn edit_tenancy(&mut self, id: &LeaseId, change: impl FnOnce(&mut Borrowed)) {
        let Some(before) = self.borrowed.get(id) else { return };
        let mut after = before.clone();
        change(&mut after);
        if after != *before {
            self.replace_tenancy(id, Some(after));
        }
    }

    fn replace_tenancy(&mut self, id: &LeaseId, after: Option<Borrowed>) {
        let before = self.borrowed.remove(id);
        let versions = [(&before, false), (&after, true)];
        let versions = versions.map(|(lease, present)| lease.as_ref().map(|l| (l, present)));
        for (lease, present) in versions.into_iter().flatten() {
            self.index_tenancy(lease, present);
            if lease.leaving.is_none() {
                self.count_borrowed(&lease.lender, &lease.pool, present);
            }
        }
        versions.into_iter().flatten().for_each(|(lease, _)| self.review(&lease.workload));
        self.borrowed.extend(after.map(|lease| (id.clone(), lease)));
        self.store(Key::Borrowed(id.0.clone(), id.1));
        self.hooks.touched.insert(Subject::Borrowed(id.0.clone(), id.1));
    }

    pub(crate) fn index_tenancy(&mut self, lease: &Borrowed, present: bool) {
        let (lender, token) = lease.id();
        let held = lease.leaving.is_none();
        if !held && lease.attaching {
            mark(&mut self.hooks.detaching, (lender.clone(), lease.node.clone()), present);
        }
        let times = if held { [lease.renew_at, lease.stop_at] } else { [lease.forget_at(); 2] };
        for time in times {
            mark(&mut self.timers, (time, Timer::Tenancy(lender.clone(), token)), present);
        }
        if let Some(peer) = self.peers.get_mut(&lender) {
            mark(&mut peer.returns.tokens, token, present && lease.has_stopped());
            // The timer puts it back if it is due.
            peer.renewals.tokens.remove(&token);
        }
        let workload = self.workloads.get_mut(&lease.workload).filter(|w| w.pool == lease.pool);
        if let (Some(workload), Some(pool), true) =
            (workload, self.pools.get_mut(&lease.pool), held)
        {
            mark(&mut workload.leases, (!lease.busy, lender, token), present);
            count(&mut pool.borrowed, present);
        }
    }

    pub(crate) fn begin_tenancy(
        &mut self,
        request: &Request,
        sent: Micros,
        grant: Grant,
        attributes: &Arc<BTreeMap<String, String>>,
    ) {
        let mut lease = Borrowed {
            lender: request.lender.clone(),
            token: grant.token,
            node: grant.node,
            address: grant.address,
            attributes: attributes.clone(),
            pool: request.pool.clone(),
            workload: request.workload.clone(),
            ..Borrowed::default()
        };
        lease.set_term(grant.term, sent, self.decided);
        if sent + grant.term.remaining <= self.now {
            self.suspend(&mut lease);
        }
        let (id, decision) = (lease.id(), self.about(&lease, "borrow", "its request was granted"));
        self.log(decision);
        self.replace_tenancy(&id, Some(lease));
        if let Some(reason) = self.why_unwanted(&self.borrowed[&id]) {
            self.leave(&id, reason);
        }
    }

    /// Asks the owner at once, and waits as long for its answer as at the end of a term.
    pub(crate) fn suspend(&self, lease: &mut Borrowed) {
        (lease.suspended, lease.renew_at, lease.stop_at) =
            (true, self.now, self.now + lease.grace / 2);
    }

    /// Only a late grant, or a changed file, can break these rules.
    pub(crate) fn why_unwanted(&self, lease: &Borrowed) -> Option<&'static str> {
        let workload = self.workloads.get(&lease.workload).filter(|w| w.pool == lease.pool);
        let (Some(workload), Some(pool)) = (workload, self.pools.get(&lease.pool)) else {
            return Some("its workload has left the pool");
        };
        let now = workload.borrower(pool);
        let others = Borrower {
            borrowed: now.borrowed.saturating_sub(1),
            site_borrowed: now.site_borrowed.saturating_sub(1),
            ..now
        };
        if self.site.drained {
            Some("the site is drained")
        } else if lenders_in_order(pool.policy(), [&*lease.lender]).is_empty() {
            Some("its lender is not in borrow_from")
        } else if workload.unmet_need(&lease.attributes).is_some() {
            Some("the node does not meet its needs")
        } else if workload.spec.as_ref().is_some_and(|it| !it.may_run_at(&lease.lender)) {
            Some("its lender is outside its quorum")
        } else if !may_ever_borrow(&pool.spec.policy, others) {
            Some("max_borrow or borrow_threshold forbids it")
        } else {
            None
        }
    }

    pub(crate) fn about(&self, lease: &Borrowed, action: &str, reason: &str) -> Decision {
        let decision = Decision::new(action, reason).node(&lease.node).peer(&lease.lender);
        decision.workload(&self.site.name, &lease.workload).token(lease.token)
    }

    pub(crate) fn leave(&mut self, id: &LeaseId, reason: &str) {
        if let Some(lease) = self.borrowed.get(id).filter(|lease| lease.leaving.is_none()) {
            let now = self.now;
            self.log(self.about(lease, "return", reason));
            self.edit_tenancy(id, |lease| lease.leaving = Some(now));
        }
    }

    /// Gives up every lease, or every lease from one site.
    pub(crate) fn leave_all(&mut self, lender: Option<&Name>, reason: &str) {
        let ids = self.borrowed.keys().filter(|id| lender.is_none_or(|lender| id.0 == *lender));
        for id in ids.cloned().collect::<Vec<_>>() {
            self.leave(&id, reason);
        }
    }

    pub(crate) fn tend_tenancy(&mut self, id: &LeaseId) {
        let Some(lease) = self.borrowed.get(id) else { return };
        if lease.leaving.is_some() {
            if lease.has_stopped() {
                self.replace_tenancy(id, None);
            }
        } else if lease.stop_at <= self.now {
            self.leave(id, "its owner did not answer within half the grace");
        } else if let Some(reason) = self.why_unwanted(lease) {
            self.leave(id, reason);
        } else if let Some(peer) = self.peers.get_mut(&id.0) {
            peer.renewals.tokens.insert(id.1);
        }
    }

    pub(crate) fn take_renewal(&mut self, lender: &Name, sent: Micros, renewal: Renewal) {
        let (id, answered) = ((lender.clone(), renewal.token), self.decided);
        match renewal.outcome {
            Err(reason) => self.leave(&id, &format!("its owner declined to renew: {reason}")),
            Ok(term) => self.edit_tenancy(&id, |lease| {
                let mut renewed = Borrowed { suspended: false, ..lease.clone() };
                renewed.set_term(term, sent, answered);
                // A straggler tells less than is known already.
                let is_news = lease.suspended || renewed.renew_at > lease.renew_at;
                if lease.leaving.is_none() && is_news && renewed.stop_at > answered {
                    *lease = renewed;
                }
            }),
        }
    }

    pub(crate) fn obey_recall(&mut self, lender: &Name, Recall { lease, reason }: &Recall) {
        if let Some(request) = self.open_request(lender, lease.request) {
            request.recalled.insert(lease.token);
            if request.recalled.len() > BATCH {
                self.requests.remove(&lease.request.sequence);
            }
        }
        self.leave(&(lender.clone(), lease.token), &format!("its owner recalled it: {reason}"));
    }

    pub(crate) fn answer_ready(&mut self, lender: &Name, leases: &[LeaseRef]) -> Answer {
        let (mut accepted, mut disowned) = (Vec::new(), Vec::new());
        for lease in leases {
            let id = (lender.clone(), lease.token);
            if self.borrowed.contains_key(&id) {
                self.edit_tenancy(&id, |lease| lease.ready = true);
                accepted.push(lease.token);
            } else if self.open_request(lender, lease.request).is_none() {
                disowned.push(lease.token);
            }
        }
        Answer::Readied { accepted, disowned }
    }

    pub(crate) fn close_returned(&mut self, lender: &Name, tokens: &[Token]) {
        for token in tokens {
            let id = (lender.clone(), *token);
            if self.borrowed.get(&id).is_some_and(Borrowed::has_stopped) {
                self.replace_tenancy(&id, None);
            }
        }
        if let Some(peer) = self.peers.get_mut(lender).filter(|_| !tokens.is_empty()) {
            peer.returns.lane.answered(self.now);
        }
    }
}
