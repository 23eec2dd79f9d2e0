//! What a site has asked each lender for, and what it has declared that it still wants.
//!
//! Requests live in memory only. A grant is used only while its request is open, so one that was
//! recalled, given up or asked for before a restart is never used. The owner learns that when it
//! announces the node.

use std::collections::{BTreeMap, BTreeSet};

use crate::context::Context;
use crate::peers::Retry;
use crate::{
    Availability, BATCH, Borrow, Call, Decision, LeaseRef, Micros, Name, Serial, Token, Want,
    Wants, Work,
};

const MOST_TRIES: u32 = 12;
const MOST_OPEN: usize = 16;

#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub borrow: Borrow,
    /// Leases whose recall has overtaken their grant.
    pub recalled: BTreeSet<Token>,
    /// Leases whose announcement has, so that their use need not wait for it to be repeated.
    pub announced: BTreeSet<Token>,
    retry: Retry,
}

#[derive(Debug, Clone, Default)]
struct Declaration {
    declared: Wants,
    /// `None` while the lender is known to have what was declared.
    declaring: Option<Retry>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Requests {
    /// Both are by lender. One with no open request has no entry here, so that sums stay quick.
    open: BTreeMap<Name, BTreeMap<Serial, Request>>,
    declarations: BTreeMap<Name, Declaration>,
}

impl Requests {
    pub fn to(&self, lender: &Name) -> impl Iterator<Item = &Request> + use<'_> {
        self.open.get(lender).into_iter().flat_map(BTreeMap::values)
    }

    pub fn is_overdue(&self, lender: &Name, now: Micros) -> bool {
        self.to(lender).any(|request| request.retry.is_overdue(now))
    }

    pub fn has_room(&self, lender: &Name) -> bool {
        self.to(lender).filter(|request| request.retry.tries > 0).count() < MOST_OPEN
    }

    /// The nodes that have been asked for, and may still be expected.
    pub fn expected(&self, now: Micros, chosen: impl Fn(&Name, &Borrow) -> bool) -> u32 {
        let all =
            self.open.iter().flat_map(|(name, all)| all.values().map(move |open| (name, open)));
        all.filter(|(lender, open)| !open.retry.is_overdue(now) && chosen(lender, &open.borrow))
            .map(|(_, open)| open.borrow.draws.len() as u32)
            .sum()
    }

    /// What it wants of a lender, unless a request is about to say that.
    pub fn declared(&self, lender: &Name) -> Option<Wants> {
        self.declarations
            .get(lender)
            .filter(|_| self.to(lender).next().is_none())
            .map(|to| to.declared.clone())
    }

    pub fn next_wake(&self) -> Option<Micros> {
        let open = self.open.values().flat_map(BTreeMap::values).map(|request| &request.retry);
        open.chain(self.declarations.values().flat_map(|to| &to.declaring))
            .map(|retry| retry.due)
            .min()
    }

    /// Asks for the nodes of `borrow`, in one call with others that have yet to be sent.
    pub fn ask(&mut self, context: &mut Context, lender: &Name, borrow: Borrow) {
        let open = self.open.entry(lender.clone()).or_default();
        let has_room = |request: &&mut Request| {
            let unsent = &request.borrow;
            request.retry.tries == 0
                && unsent.workload == borrow.workload
                && unsent.draws.len() < BATCH
        };
        if let Some(request) = open.values_mut().find(has_room) {
            return request.borrow.draws.extend(borrow.draws);
        }
        let (id, (recalled, announced, retry)) = (context.next_serial(), Default::default());
        open.insert(id, Request { borrow: Borrow { id, ..borrow }, recalled, announced, retry });
    }

    pub fn close(&mut self, lender: &Name, id: Serial) -> Option<Request> {
        self.open.get_mut(lender)?.remove(&id)
    }

    pub fn close_all(&mut self, lender: &Name) {
        self.open.remove(lender);
    }

    pub fn forget(&mut self, lender: &Name) {
        self.close_all(lender);
        self.declarations.remove(lender);
    }

    pub fn give_up_old(&mut self, now: Micros) {
        self.open.retain(|_, open| {
            open.retain(|_, request| request.retry.tries < MOST_TRIES || request.retry.due > now);
            !open.is_empty()
        });
    }

    pub fn note_recall(&mut self, lender: &Name, lease: LeaseRef) {
        if let Some(request) =
            self.open.get_mut(lender).and_then(|open| open.get_mut(&lease.request))
            && request.recalled.insert(lease.token)
            && request.recalled.len() > BATCH
        {
            self.close(lender, lease.request);
        }
    }

    /// Says whether the lease's request is open, so that its grant may yet come.
    pub fn note_announcement(&mut self, lender: &Name, lease: LeaseRef) -> bool {
        let request = self.open.get_mut(lender).and_then(|open| open.get_mut(&lease.request));
        let Some(Request { announced, .. }) = request else { return false };
        if announced.len() < BATCH {
            announced.insert(lease.token);
        }
        true
    }

    pub fn retries(&mut self, lender: &Name) -> impl Iterator<Item = &mut Retry> + use<'_> {
        let open = self.open.get_mut(lender).into_iter().flat_map(BTreeMap::values_mut);
        let declaring = self.declarations.get_mut(lender).and_then(|to| to.declaring.as_mut());
        open.map(|request| &mut request.retry).chain(declaring)
    }

    /// The calls that are due, now that it `wants` this of a lender whose news is `heard`.
    pub fn calls(
        &mut self,
        context: &mut Context,
        lender: &Name,
        (wants, work): (Vec<Want>, BTreeMap<Token, Work>),
        heard: Option<&Availability>,
    ) -> Vec<Call> {
        let (now, patience, mut calls) = (context.now, context.patience, Vec::new());
        let to = self.declarations.entry(lender.clone()).or_default();
        if wants != to.declared.list || work != to.declared.work {
            to.declared = Wants { version: context.next_serial(), list: wants, work };
            to.declaring.take_if(|retry| !retry.is_overdue(now));
        }
        let mut oldest = None;
        for Request { borrow, retry, .. } in
            self.open.get_mut(lender).into_iter().flat_map(BTreeMap::values_mut)
        {
            let floor = *oldest.get_or_insert(borrow.id);
            if retry.tries == 0 {
                let reason =
                    format!("it needs more than home can give, so asks for {}", borrow.draws.len());
                let decision = Decision::new("ask", reason).peer(lender);
                context.log(decision.workload(&context.site.name, &borrow.workload));
            }
            if retry.try_now(now, patience) {
                calls.push(Call::Borrow(Borrow {
                    floor,
                    wants: to.declared.clone(),
                    ..borrow.clone()
                }));
            }
        }
        let lacks_wants = heard.is_some_and(|heard| match heard.wants {
            Some(version) => version != to.declared.version,
            None => !(to.declared.list.is_empty() && to.declared.work.is_empty()),
        });
        if !lacks_wants {
            to.declaring = None;
        } else if to.declaring.get_or_insert_default().try_now(now, patience) && calls.is_empty() {
            calls.push(Call::Declare(to.declared.clone()));
        }
        calls
    }
}
