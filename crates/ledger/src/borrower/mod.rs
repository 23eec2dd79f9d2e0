//! The leases that a site has taken, and what it still has to tell their owners.
//!
//! Invariant: the indexes and timers follow the leases, since every change goes through `put`.

mod lease;
mod requests;

use std::collections::{BTreeMap, BTreeSet};

pub use lease::{Borrowed, BorrowedLease};
pub(crate) use lease::{BorrowedEvent, LeaseId};
pub(crate) use requests::Requests;

use crate::context::{Context, Timer, count, mark};
use crate::peers::Outbox;
use crate::{Micros, Name, Token};

/// One workload's borrowed nodes.
#[derive(Debug, Clone, Default)]
pub(crate) struct Away {
    /// Whether each is empty, then its lease, so that the last is the one to give up.
    pub held: BTreeSet<(bool, LeaseId)>,
    pub stalled: BTreeSet<LeaseId>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Borrower {
    leases: BTreeMap<LeaseId, BorrowedLease>,
    workloads: BTreeMap<Name, Away>,
    /// The nodes held for each pool.
    pools: BTreeMap<Name, u32>,
    /// The leases that are not yet out of use, by lender and node.
    by_node: BTreeSet<((Name, Name), Token)>,
    renewals: Outbox,
    returns: Outbox,
}

impl Borrower {
    pub fn leases(&self) -> &BTreeMap<LeaseId, BorrowedLease> {
        &self.leases
    }

    /// By rising token, from `first`.
    pub fn leases_from(
        &self,
        lender: &Name,
        first: Token,
    ) -> impl Iterator<Item = &BorrowedLease> + use<'_> {
        let ids = (lender.clone(), first)..=(lender.clone(), Token::MAX);
        self.leases.range(ids).map(|(_, lease)| lease)
    }

    /// The leases of one node that are not yet out of use, oldest first.
    pub fn leases_on(
        &self,
        lender: &Name,
        node: &Name,
    ) -> impl Iterator<Item = &BorrowedLease> + use<'_> {
        let node = (lender.clone(), node.clone());
        let found = self.by_node.range((node.clone(), 0)..=(node, Token::MAX));
        found.map(|((lender, _), token)| &self.leases[&(lender.clone(), *token)])
    }

    pub fn of(&self, workload: &Name) -> &Away {
        static NONE: Away = Away { held: BTreeSet::new(), stalled: BTreeSet::new() };
        self.workloads.get(workload).unwrap_or(&NONE)
    }

    pub fn borrowed(&self, pool: &Name) -> u32 {
        *self.pools.get(pool).unwrap_or(&0)
    }

    pub fn returns(&self) -> &Outbox {
        &self.returns
    }

    /// Its returns and its renewals, for sending.
    pub fn outboxes(&mut self) -> [&mut Outbox; 2] {
        [&mut self.returns, &mut self.renewals]
    }

    pub fn next_call(&self, lender: &Name) -> Option<Micros> {
        [&self.returns, &self.renewals].into_iter().filter_map(|outbox| outbox.due(lender)).min()
    }

    /// The grace of a lease that is being renewed.
    pub fn renewal_grace(&self, lender: &Name) -> Option<Micros> {
        Some(self.leases.get(&(lender.clone(), self.renewals.first(lender)?))?.grace)
    }

    pub fn ask_to_renew(&mut self, (lender, token): &LeaseId) {
        self.renewals.mark(lender, *token, true);
    }

    /// Adds, replaces or removes a lease, and gives what it was.
    pub fn put(
        &mut self,
        context: &mut Context,
        id: &LeaseId,
        lease: Option<BorrowedLease>,
    ) -> Option<BorrowedLease> {
        let before = self.leases.remove(id);
        before.iter().for_each(|lease| self.index(context, lease, false));
        lease.iter().for_each(|lease| self.index(context, lease, true));
        self.leases.extend(lease.map(|lease| (id.clone(), lease)));
        before
    }

    fn index(&mut self, context: &mut Context, lease: &BorrowedLease, present: bool) {
        let (lender, token) = (&lease.lender, lease.token);
        let times = match lease.state.given_up_at() {
            // By then the owner has ended the lease itself, so there is no point in returning it.
            Some(since) => [lease.last_moment().max(since) + lease.grace; 2],
            None => [lease.renew_at, lease.stop_at],
        };
        for time in times {
            mark(&mut context.timers, (time, Timer::Borrowed(lender.clone(), token)), present);
        }
        // The timer puts it back if it is due.
        self.renewals.mark(lender, token, false);
        self.returns.mark(lender, token, present && lease.has_stopped());
        let node = (lender.clone(), lease.node.clone());
        mark(&mut self.by_node, (node, token), present && !lease.has_stopped());
        if lease.is_held() {
            let away = self.workloads.entry(lease.workload.clone()).or_default();
            mark(&mut away.held, (!lease.busy, lease.id()), present);
            mark(&mut away.stalled, lease.id(), present && lease.state == Borrowed::Stalled);
            count(self.pools.entry(lease.pool.clone()).or_default(), present);
        }
    }
}
