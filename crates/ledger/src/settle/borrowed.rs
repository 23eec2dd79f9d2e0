//! Using a borrowed node: attaching it, renewing its lease, and giving it up.
//!
//! Invariant: every change goes through `put_borrowed`, which keeps the workloads, the accounts and
//! the store in step with it.

use sublet_policy::{Borrower, PoolView, may_ask, may_ever_borrow};

use crate::borrower::{BorrowedEvent, LeaseId};
use crate::{
    Answer, Borrowed, BorrowedLease, Hook, HookOutcome, HookRun, Key, LeaseRef, Ledger, Micros,
    Name, Refusal, Renewal, Subject, Token, micros,
};

impl Ledger {
    fn put_borrowed(&mut self, id: &LeaseId, after: Option<BorrowedLease>) {
        let before = self.borrower.put(&mut self.context, id, after.clone());
        for (lease, present) in [(before, false), (after, true)] {
            if let Some(lease) = lease.filter(BorrowedLease::is_held) {
                self.usage.count_borrowed(&mut self.context, &lease.lender, &lease.pool, present);
                self.review(&lease.workload);
            }
        }
        let (lender, token) = id.clone();
        self.context.store(Key::Borrowed(lender.clone(), token));
        self.context.touched.insert(Subject::Borrowed(lender, token));
    }

    pub(crate) fn edit_borrowed(&mut self, id: &LeaseId, change: impl FnOnce(&mut BorrowedLease)) {
        let Some(before) = self.borrower.leases().get(id) else { return };
        let mut after = before.clone();
        change(&mut after);
        if after != *before {
            self.put_borrowed(id, Some(after));
        }
    }

    pub(crate) fn advance_borrowed(&mut self, id: &LeaseId, event: BorrowedEvent) {
        self.edit_borrowed(id, |lease| lease.state = lease.state.after(event));
    }

    pub(super) fn begin_borrowed(&mut self, lease: BorrowedLease) {
        let id = lease.id();
        self.context.log(lease.decision(self.name(), "borrow", "its request was granted"));
        self.put_borrowed(&id, Some(lease));
        if let Some(reason) = self.why_unwanted(&self.borrower.leases()[&id]) {
            self.leave(&id, reason);
        }
    }

    /// Only a late grant, or a changed file, can break these rules.
    fn why_unwanted(&self, lease: &BorrowedLease) -> Option<&'static str> {
        let Some(workload) =
            self.demand.workloads().get(&lease.workload).filter(|found| found.pool == lease.pool)
        else {
            return Some("its workload has left the pool");
        };
        let view = self.view(&lease.pool).without_requests();
        let with = view.borrower(&workload.rank);
        let without =
            Borrower { borrowed: with.borrowed - 1, site_borrowed: with.site_borrowed - 1, ..with };
        Some(match workload.fits(&lease.lender, &lease.attributes) {
            _ if self.site().drained => "the site is drained",
            _ if may_ask(view.policy(), &lease.lender).is_err() => {
                "its lender is not in borrow_from"
            }
            Err(Refusal::OutsideQuorum) => "its lender is outside its quorum",
            Err(_) => "the node does not meet its needs",
            _ if may_ever_borrow(&view.pool.spec.policy, without) => return None,
            _ => "max_borrow or borrow_threshold forbids it",
        })
    }

    pub(crate) fn leave(&mut self, id: &LeaseId, reason: &str) {
        if let Some(lease) = self.borrower.leases().get(id).filter(|lease| lease.is_held()) {
            self.context.log(lease.decision(self.name(), "return", reason));
            self.advance_borrowed(id, BorrowedEvent::GivenUp(self.now()));
        }
    }

    pub(crate) fn tend_borrowed(&mut self, id: &LeaseId) {
        let Some(lease) = self.borrower.leases().get(id) else { return };
        match lease.state {
            Borrowed::Returning { .. } => self.put_borrowed(id, None),
            Borrowed::Detaching { .. } => {}
            _ if lease.stop_at <= self.now() => {
                self.leave(id, "its owner did not answer within half the grace")
            }
            _ => match self.why_unwanted(lease) {
                Some(reason) => self.leave(id, reason),
                None => self.borrower.ask_to_renew(id),
            },
        }
    }

    pub(crate) fn take_renewal(&mut self, lender: &Name, sent: Micros, renewal: Renewal) {
        let (id, answered) = ((lender.clone(), renewal.token), self.context.decided);
        match renewal.outcome {
            Err(reason) => self.leave(&id, &format!("its owner declined to renew: {reason}")),
            Ok(term) => self.edit_borrowed(&id, |lease| {
                let mut renewed = lease.clone();
                renewed.set_term(term, sent, answered);
                // A straggler tells less than is known already.
                let is_news = lease.suspended || renewed.renew_at > lease.renew_at;
                if lease.is_held() && is_news && renewed.stop_at > answered {
                    *lease = renewed;
                }
            }),
        }
    }

    pub(crate) fn answer_ready(&mut self, lender: &Name, leases: &[LeaseRef]) -> Answer {
        let (mut accepted, mut disowned) = (Vec::new(), Vec::new());
        for lease @ LeaseRef { token, .. } in leases.iter().copied() {
            let id = (lender.clone(), token);
            if self.borrower.leases().contains_key(&id) {
                self.advance_borrowed(&id, BorrowedEvent::OwnerReady);
                accepted.push(token);
            } else if !self.requests.note_announcement(lender, lease) {
                disowned.push(token);
            }
        }
        Answer::Readied { accepted, disowned }
    }

    pub(crate) fn close_returned(&mut self, lender: &Name, tokens: &[Token]) {
        for id in tokens.iter().map(|token| (lender.clone(), *token)) {
            if self.borrower.leases().get(&id).is_some_and(BorrowedLease::has_stopped) {
                self.put_borrowed(&id, None);
            }
            let [returns, _] = self.borrower.outboxes();
            returns.restart(lender, self.context.now);
        }
    }

    /// An old lease's detach never follows a new one's attach.
    fn borrowed_hook(&self, id: &LeaseId) -> Option<(&BorrowedLease, Hook)> {
        let lease = self.borrower.leases().get(id)?;
        let hook = lease.next_hook(self.now())?;
        let mut others = self.borrower.leases_on(&lease.lender, &lease.node);
        (hook == Hook::Detach || others.all(BorrowedLease::is_held)).then_some((lease, hook))
    }

    pub(super) fn follow_borrowed(&mut self, id @ (lender, token): &LeaseId) {
        let next = self
            .borrowed_hook(id)
            .map(|(lease, hook)| (self.pools[&lease.pool].has_hook(hook), hook));
        match next {
            Some((true, hook)) => {
                self.hooks.enqueue(hook, Subject::Borrowed(lender.clone(), *token));
            }
            Some((_, hook)) if hook == Hook::Attach || !self.awaits_jobs(id) => {
                self.finish_borrowed_step(id, hook)
            }
            _ => {}
        }
    }

    fn finish_borrowed_step(&mut self, id: &LeaseId, hook: Hook) {
        let event =
            if hook == Hook::Attach { BorrowedEvent::Attached } else { BorrowedEvent::Detached };
        self.advance_borrowed(id, event);
        let BorrowedLease { lender, node, .. } = &self.borrower.leases()[id];
        let others = self.borrower.leases_on(lender, node);
        self.context
            .touched
            .extend(others.map(|other| Subject::Borrowed(lender.clone(), other.token)));
    }

    /// When the notice for draining a node ends, which is never past what its owner has promised.
    pub fn must_leave_by(&self, lease: &BorrowedLease) -> Micros {
        let own = micros(self.pools[&lease.pool].spec.hooks.notice);
        let notice = match lease.notice {
            promised if self.runs_jobs(&lease.workload) => promised,
            // An owner of the first release promises none, and waits until the term is over.
            0 => own,
            promised => promised.min(own),
        };
        lease
            .state
            .given_up_at()
            .map_or(Micros::MAX, |since| since + notice)
            .min(lease.last_moment())
    }

    pub(super) fn begin_borrowed_hook(&mut self, id: &LeaseId) -> Option<HookRun> {
        let (lease, hook) = self.borrowed_hook(id)?;
        let pool = &self.pools[&lease.pool];

        let run = HookRun {
            subject: Subject::Borrowed(lease.lender.clone(), lease.token),
            address: lease.address.clone(),
            attributes: lease.attributes.clone(),
            user: Some(lease.user(self.name())),
            notice: if hook == Hook::Detach {
                self.must_leave_by(lease).saturating_sub(self.now())
            } else {
                0
            },
            ..HookRun::new(hook, pool, &lease.lender, &lease.node, lease.token)?
        };
        self.advance_borrowed(id, BorrowedEvent::AttachBegan);
        Some(run)
    }

    pub(super) fn end_borrowed_hook(&mut self, id: &LeaseId, hook: Hook, outcome: &HookOutcome) {
        let Some(lease) = self.borrower.leases().get(id) else { return };
        let fault = (!matches!(outcome, HookOutcome::Done(_))).then(|| outcome.fault(hook));
        let (action, reason) =
            fault.as_deref().map_or((hook.name(), "the hook succeeded"), |fault| ("fault", fault));
        self.context.log(lease.decision(self.name(), action, reason));
        if hook == Hook::Attach && fault.is_some() {
            self.peers.shun(&mut self.context, &lease.lender);
            self.leave(id, reason);
        } else {
            // A node that fails to detach goes home all the same, where its owner's release cuts this site off.
            self.finish_borrowed_step(id, hook);
        }
    }
}
