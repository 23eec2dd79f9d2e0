//! Whether a federation is at rest, judged from its policies and not by asking the ledgers.

use std::collections::BTreeMap;

use sublet_ledger::{Ledger, Node, Workload};
use sublet_policy::{self as policy, Borrower, Supply};

use crate::World;

impl World {
    /// Why it is not at rest. Under a market, which moves nodes at every clearing, only a federation
    /// with no demand has to be.
    pub fn unrest(&self) -> Option<String> {
        self.ledgers().find_map(|ledger| {
            let name = ledger.name();
            let is_settled = |node: &Node| match &node.holder {
                Some(holder) if holder.site == *name => node.is_usable(),
                Some(guest) => {
                    node.is_usable() && self.usable(&guest.site).contains(&node.name.to_string())
                }
                None => ["idle", "absent"].contains(&node.state()),
            };
            if let Some(node) = ledger.nodes().find(|node| !is_settled(node)) {
                return Some(format!("stranded: {node:?}"));
            } else if ledger.borrowed().count() != self.usable(name).len()
                || ledger.site().roll_call.is_some()
            {
                return Some(format!("{name} has a lease that it cannot use, or waits for a peer"));
            }
            ledger.workloads().find_map(|workload| {
                let short = || {
                    self.ledgers()
                        .find(|owner| workload.short() > 0 && would_serve(owner, ledger, workload))
                };
                let fault = match workload.held() > workload.demand() {
                    true => "holds too much".to_owned(),
                    false => format!("is short beside an idle node at {}", short()?.name()),
                };
                Some(format!("{name}/{} {fault}", workload.rank.workload))
            })
        })
    }

    /// A machine of an elastic pool that exists, and costs money, though nobody holds it.
    pub fn leak(&self) -> Option<String> {
        let is_held = |name: &str| {
            self.ledgers().any(|ledger| ledger.node(name).is_some_and(|node| node.holder.is_some()))
        };
        self.inspector
            .machines
            .existing()
            .find(|node| !is_held(node))
            .map(|node| format!("leaked: {node} still exists"))
    }

    /// How what owners say that they lent differs from what borrowers were told.
    pub fn disagreement(&self) -> Option<String> {
        let (mut lent, mut borrowed) = (BTreeMap::new(), BTreeMap::new());
        for ledger in self.ledgers() {
            for ((peer, pool), account) in ledger.peer_accounts() {
                lent.insert(
                    (ledger.name().clone(), peer.clone(), pool.clone()),
                    account.lent_seconds,
                );
                borrowed.insert((peer, ledger.name().clone(), pool), account.borrowed_seconds);
            }
        }
        [&mut lent, &mut borrowed]
            .into_iter()
            .for_each(|all| all.retain(|_, seconds| *seconds > 0.0));
        (lent != borrowed).then(|| format!("accounts differ: {lent:?} and {borrowed:?}"))
    }
}

/// Only by the plain keys. A rule, a price or a quorum may have reasons of its own.
fn would_serve(owner: &Ledger, home: &Ledger, workload: &Workload) -> bool {
    let (pool, priority) = (&workload.pool, workload.rank.priority);
    let count = |chosen: &dyn Fn(&Node) -> bool| {
        owner.nodes().filter(|node| node.pool == *pool && node.in_service() && chosen(node)).count()
            as u32
    };
    let supply = Supply {
        up: count(&|_| true),
        idle: count(&|node| node.holder.is_none()),
        lent: count(&|node| {
            node.holder.as_ref().is_some_and(|holder| holder.site != *owner.name())
        }),
    };
    let [Some(theirs), Some(ours)] =
        [owner, home].map(|ledger| Some(&ledger.config().site.pool(pool)?.policy))
    else {
        return false;
    };
    let has_reasons =
        [theirs, ours].iter().any(|policy| policy.has_rules() || policy.under_load.is_some());
    let site_borrowed = home.borrowed().filter(|lease| lease.pool == *pool).count() as u32;
    let would_lend = !has_reasons
        && theirs.reserve_price.is_none()
        && policy::borrowing_room(
            ours,
            Borrower { priority, site_borrowed, ..Borrower::default() },
        )
        .is_ok()
        && policy::may_ask(ours, owner.name()).is_ok()
        && policy::lends_to(theirs, home.name()).is_ok()
        && priority >= theirs.donate_threshold
        && policy::may_lend(theirs, supply).is_ok();
    workload.mapping.avoided().next().is_none()
        && if owner.name() == home.name() { supply.idle > 0 } else { would_lend }
}
