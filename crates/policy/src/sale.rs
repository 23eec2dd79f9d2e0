//! What an owner's rules would let it sell, asked before anyone has bought.
//!
//! A rule on the owner's totals limits the offer, so that buyers compete for what it allows. A rule
//! on a buyer limits that buyer. Each `Facts` is of one possible buyer at the owner, as things stand.

use sublet_scenario::{Facts, Policy};

use crate::rules_let_lend;

/// A rule is asked once for each loan, so a look ahead stops here.
const MOST_LOANS_ASKED: u32 = 256;

/// With this many of the owner's lent nodes idle again.
fn returned(mut it: Facts<'_>, nodes: u32) -> Facts<'_> {
    (it.site.idle, it.site.lent) = (it.site.idle + nodes, it.site.lent - nodes);
    it
}

fn lent(mut it: Facts<'_>, nodes: u32) -> Facts<'_> {
    (it.site.idle, it.site.lent) = (it.site.idle.saturating_sub(nodes), it.site.lent + nodes);
    it
}

/// The first of `most` loans that the rules refuse, counted from 0.
fn first_refused<'a>(policy: &Policy, most: u32, after: impl Fn(u32) -> Facts<'a>) -> Option<u32> {
    (0..most.min(MOST_LOANS_ASKED)).find(|loans| rules_let_lend(policy, || after(*loans)).is_err())
}

/// How many of its `spare` nodes the rules let it lend to all buyers together.
pub fn rules_limit_offer<'a>(
    policy: &Policy,
    spare: u32,
    buyers: impl Iterator<Item = Facts<'a>>,
) -> u32 {
    if !policy.has_rules() {
        return spare;
    }
    let mut most = None;
    for mut buyer in buyers {
        (buyer.workload.held, buyer.peer.lent) = (0, 0);
        // One that is refused at the best of times says nothing of the totals.
        if rules_let_lend(policy, || returned(buyer, buyer.site.lent)).is_ok() {
            let Some(allowed) = first_refused(policy, spare, |loans| lent(buyer, loans)) else {
                return spare;
            };
            most = most.max(Some(allowed));
        }
    }
    most.unwrap_or(spare)
}

/// How many more nodes the rules let one buyer have if it outbids all others, where that is a limit.
pub fn rules_limit_buyer<'a>(
    policy: &Policy,
    spare: u32,
    facts: impl FnOnce() -> Facts<'a>,
) -> Option<u32> {
    let buyer = policy.has_rules().then(facts)?;
    let of_others = buyer.site.lent.saturating_sub(buyer.workload.held);
    first_refused(policy, spare + of_others, |loans| {
        let mut it = lent(returned(buyer, of_others), loans);
        (it.workload.held, it.peer.lent) = (it.workload.held + loans, it.peer.lent + loans);
        it
    })
}
