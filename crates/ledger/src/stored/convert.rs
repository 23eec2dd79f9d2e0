//! Between the three state machines and their stored flags.
//!
//! What a peer has acknowledged is not stored, so after a restart it is told again.

use sublet_policy::rank;

use super::{Borrowed, Holder, Lease, Machine, Node, Outgoing, User};
use crate::machine::{Fault, Health};
use crate::{BorrowedLease, HandOver, Lent, LentLease, Name};

impl Node {
    pub(crate) fn new<'a>(node: &crate::Node, leases: impl Iterator<Item = &'a LentLease>) -> Self {
        let (machine, suspect) = match node.hand_over.clone() {
            HandOver::Unadopted { distrusted } => (Machine::Unadopted, distrusted),
            HandOver::Clean => (Machine::Clean, false),
            HandOver::Assigning(user) | HandOver::Repairing(user) => {
                (Machine::Assigning(user), false)
            }
            HandOver::Assigned(user) => (Machine::Assigned(user), false),
            HandOver::Draining { user, since } => {
                (Machine::Releasing { user: Some(user), since }, false)
            }
            HandOver::Dirty { user, since: None } => {
                (user.map_or(Machine::Clean, Machine::Assigned), true)
            }
            HandOver::Dirty { user, since: Some(since) } | HandOver::Wiping { user, since } => {
                (Machine::Releasing { user, since }, true)
            }
            HandOver::Absent => (Machine::Absent, false),
            HandOver::Creating => (Machine::Creating, false),
            HandOver::Destroying => (Machine::Destroying, false),
        };
        let (mut holder, mut outgoing) =
            (node.holder.clone().map(|user| Holder::Home(user.workload)), Vec::new());
        for lent in leases {
            let LentLease { token, request, draw, term, term_end, grace, notice, expires, .. } =
                *lent;
            let crate::Rank { priority, site, workload } = lent.guest.clone();
            let lease = Lease {
                token,
                site,
                workload,
                priority,
                request,
                draw,
                term,
                term_end,
                grace,
                notice,
                expires,
            };
            match lent.state.end_reason() {
                Some(reason) => outgoing.push(Outgoing { lease, reason: reason.clone() }),
                None => holder = Some(Holder::Guest(lease)),
            }
        }
        Self {
            name: node.name.clone(),
            pool: node.pool.clone(),
            token: node.token,
            holder,
            ready: node.is_usable(),
            machine,
            outgoing: outgoing.pop(),
            also_outgoing: outgoing,
            suspect,
            down: node.down,
            drained: node.drained.is_some(),
            drain_reason: node.drained.clone().unwrap_or_default(),
            retired: node.retired,
            quarantine: node.fault().filter(|_| node.health.is_quarantined()).cloned(),
            drifts: node.health.drifts,
            busy: node.busy.clone(),
        }
    }

    /// The node and its leases, at a site of this name.
    pub fn open(self, owner: &Name) -> (crate::Node, Vec<LentLease>) {
        let Self { name, pool, token, down, retired, busy, drifts, .. } = self;
        let lent = |lease: Lease, state| {
            let Lease { token, request, draw, term, term_end, grace, notice, expires, .. } = lease;
            let (node, pool, guest) =
                (name.clone(), pool.clone(), rank(lease.priority, lease.site, lease.workload));
            LentLease {
                token,
                node,
                pool,
                guest,
                state,
                request,
                draw,
                term,
                term_end,
                grace,
                notice,
                expires,
            }
        };
        let outgoing = self.outgoing.into_iter().chain(self.also_outgoing);
        let mut leases: Vec<_> =
            outgoing.map(|out| lent(out.lease, Lent::Recalling(out.reason))).collect();
        let leaving_guests = leases.len() as u32;
        let holder = self.holder.map(|holder| match holder {
            Holder::Home(workload) => User { site: owner.clone(), workload, token },
            Holder::Guest(lease) => leases
                .push_mut(lent(lease, if self.ready { Lent::Announcing } else { Lent::Preparing }))
                .user(),
        });
        let hand_over = match (self.machine, self.suspect) {
            (Machine::Unadopted, distrusted) => HandOver::Unadopted { distrusted },
            (Machine::Destroying, _) | (Machine::Absent | Machine::Creating, true) => {
                HandOver::Destroying
            }
            (Machine::Absent, false) => HandOver::Absent,
            (Machine::Creating, false) => HandOver::Creating,
            (Machine::Clean, false) => HandOver::Clean,
            (Machine::Assigning(user), false) if self.ready => HandOver::Repairing(user),
            (Machine::Assigning(user), false) => HandOver::Assigning(user),
            (Machine::Assigned(user), false) => HandOver::Assigned(user),
            (Machine::Releasing { user: Some(user), since }, false) => {
                HandOver::Draining { user, since }
            }
            (Machine::Releasing { user, since }, _) => HandOver::Dirty { user, since: Some(since) },
            (Machine::Clean, true) => HandOver::Dirty { user: None, since: None },
            (Machine::Assigning(user) | Machine::Assigned(user), true) => {
                HandOver::Dirty { user: Some(user), since: None }
            }
        };
        let health = Health { drifts, fault: self.quarantine.map(Fault::Quarantined) };
        let drained = self.drained.then_some(self.drain_reason);
        let node = crate::Node {
            name,
            pool,
            token,
            holder,
            hand_over,
            health,
            down,
            drained,
            retired,
            busy,
            leaving_guests,
            ..Default::default()
        };
        (node, leases)
    }
}

impl From<BorrowedLease> for Borrowed {
    fn from(lease: BorrowedLease) -> Self {
        let BorrowedLease {
            token, renew_at, stop_at, grace, notice, suspended, busy, state, ..
        } = lease;
        let BorrowedLease { lender, node, address, attributes, pool, workload, since, .. } = lease;
        let (ready, leaving, attached) =
            (state.is_delivered(), state.given_up_at(), state == crate::Borrowed::Active);
        let attaching = state.needs_detaching();
        Self {
            lender,
            token,
            node,
            address,
            attributes,
            pool,
            workload,
            since,
            renew_at,
            stop_at,
            grace,
            notice,
            ready,
            suspended,
            attaching,
            attached,
            leaving,
            busy,
        }
    }
}

impl From<Borrowed> for BorrowedLease {
    fn from(stored: Borrowed) -> Self {
        use crate::Borrowed::*;
        let state = match (stored.leaving, stored.attaching) {
            (Some(since), true) => Detaching { since },
            (Some(since), false) => Returning { since },
            _ if stored.attached => Active,
            (None, true) => Attaching,
            _ if stored.ready => Ready,
            _ => Preparing,
        };
        let Borrowed { token, renew_at, stop_at, grace, notice, suspended, busy, .. } = stored;
        let Borrowed { lender, node, address, attributes, pool, workload, since, .. } = stored;
        Self {
            lender,
            token,
            node,
            address,
            attributes,
            pool,
            workload,
            state,
            since,
            renew_at,
            stop_at,
            grace,
            notice,
            suspended,
            busy,
        }
    }
}
