//! The owner's side: whether to lend, and whether to renew.

use sublet_scenario::{Policy, Renew};

use crate::rules::{rules_let_lend, rules_let_renew};
use crate::{PoolView, Refusal};

/// The counts of one pool at its owner.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Supply {
    pub up: u32,
    pub idle: u32,
    pub lent: u32,
}

/// Whether the owner lends a guest one more node.
#[inline]
pub fn lend<'a, V: PoolView<'a>>(view: &V, guest: V::Workload) -> Result<(), Refusal> {
    may_lend(view.policy(), view.supply())?;
    admit(view, guest)
}

/// How many nodes in a row, up to `most`, [`lend`] would give a guest that it gives one.
pub fn lendable_to<'a, V: PoolView<'a>>(view: &V, guest: V::Workload, most: u32) -> u32 {
    let (policy, most) = (view.policy(), most.min(lendable(view.policy(), view.supply())));
    let after = |lent: u32| {
        let mut facts = view.facts(guest);
        for count in [&mut facts.site.lent, &mut facts.workload.held, &mut facts.peer.lent] {
            *count += lent;
        }
        facts.site.idle -= lent;
        facts
    };
    let mut counts = (1..most).take_while(|_| policy.has_rules());
    counts.find(|lent| rules_let_lend(policy, || after(*lent)).is_err()).unwrap_or(most)
}

/// The part of [`lend`] that depends on who the guest is. A new limit on one guest belongs in
/// [`crate::offer`] too, or a market will sell what this then refuses.
#[inline]
pub fn admit<'a, V: PoolView<'a>>(view: &V, guest: V::Workload) -> Result<(), Refusal> {
    let policy = view.policy();
    deals_with(view, guest)?;
    if policy.reserve_price.is_some() && view.workload(guest).held >= view.sold(guest) {
        return Err(Refusal::Unsold);
    }
    rules_let_lend(policy, || view.facts(guest))
}

/// Whether a guest's lease gets another term. The owner's own need does not end one that was sold.
/// A new reason to decline belongs in [`may_ever_decline`] too.
#[inline]
pub fn renew<'a, V: PoolView<'a>>(view: &V, guest: V::Workload) -> Result<(), Refusal> {
    let (policy, holder) = (view.policy(), view.workload(guest));
    lends_to(policy, holder.site)?;
    let strongest_short = view.strongest_short().filter(|_| view.sold(guest) < holder.held);
    may_renew(policy, holder.priority, strongest_short, view.supply().lent)?;
    let is_paid_for = view.sold(guest) >= holder.held;
    if policy.fair_share
        && !is_paid_for
        && view.rivals(guest).any(|rival| view.claim(guest).has_more_than(rival))
    {
        return Err(Refusal::Turn);
    }
    rules_let_renew(policy, || view.facts(guest))
}

/// Whether [`renew`] can ever refuse. If not, the engines leave the ends of terms out.
pub fn may_ever_decline(policy: &Policy, has_own_workloads: bool) -> bool {
    policy.variants().any(|variant| {
        variant.rules.renew_if.is_some()
            || variant.max_imbalance.is_some()
            || variant.fair_share
            || variant.max_lend != policy.max_lend
            || (has_own_workloads && variant.renew != Renew::Always)
    })
}

/// Whether the owner would ever lend to this guest, whatever the counts.
#[inline]
pub(crate) fn deals_with<'a, V: PoolView<'a>>(view: &V, guest: V::Workload) -> Result<(), Refusal> {
    let policy = view.policy();
    if policy.lend_to.is_some() {
        lends_to(policy, view.workload(guest).site)?;
    }
    lends_to_priority(policy.donate_threshold, view.priority(guest))
}

/// Whether the owner deals with this site at all.
pub fn lends_to(policy: &Policy, borrower: &str) -> Result<(), Refusal> {
    match &policy.lend_to {
        Some(sites) if !sites.iter().any(|site| site == borrower) => Err(Refusal::LendTo),
        _ => Ok(()),
    }
}

/// Whether an owner with this `donate_threshold` lends to this priority.
#[inline]
pub fn lends_to_priority(threshold: u32, priority: u32) -> Result<(), Refusal> {
    if priority < threshold {
        Err(Refusal::DonateThreshold { priority, threshold })
    } else {
        Ok(())
    }
}

/// Whether the owner can spare one more node.
#[inline]
pub fn may_lend(policy: &Policy, Supply { up, idle, lent }: Supply) -> Result<(), Refusal> {
    let busy = up - idle;
    if idle == 0 {
        Err(Refusal::NoneIdle { up })
    } else if idle <= policy.reserve {
        Err(Refusal::Reserve { idle, reserve: policy.reserve })
    } else if f64::from(busy) / f64::from(up) >= policy.donate_below {
        Err(Refusal::DonateBelow { busy, up, share: policy.donate_below })
    } else if let Some(most) = policy.max_lend.filter(|most| lent >= *most) {
        Err(Refusal::MaxLend { lent, most })
    } else {
        Ok(())
    }
}

/// How many nodes in a row [`may_lend`] would allow.
pub fn lendable(policy: &Policy, supply: Supply) -> u32 {
    // Each loan only brings a refusal nearer, so the first refusal can be found by halving.
    let (mut allowed, mut refused) = (0, supply.idle);
    while allowed < refused {
        let loans = allowed.midpoint(refused);
        let after = Supply { idle: supply.idle - loans, lent: supply.lent + loans, ..supply };
        match may_lend(policy, after) {
            Ok(()) => allowed = loans + 1,
            Err(_) => refused = loans,
        }
    }
    allowed
}

/// The most nodes that a pool of so many would ever lend to a site.
pub fn most_lendable(policy: &Policy, nodes: u32, borrower: &str) -> u32 {
    let all_idle = Supply { up: nodes, idle: nodes, lent: 0 };
    let most = policy.variants().map(|variant| lendable(variant, all_idle)).max();
    most.filter(|_| lends_to(policy, borrower).is_ok()).unwrap_or(0)
}

/// `lent` counts this lease too.
#[inline]
pub(crate) fn may_renew(
    policy: &Policy,
    guest: u32,
    strongest_short: Option<u32>,
    lent: u32,
) -> Result<(), Refusal> {
    // Only a policy that changed since the grant can be over its limit.
    if let Some(most) = policy.max_lend.filter(|most| lent > *most) {
        return Err(Refusal::MaxLend { lent, most });
    }
    match (policy.renew, strongest_short) {
        (Renew::UnlessNeeded, Some(short)) => Err(Refusal::Needed { short, guest }),
        (Renew::UnlessOutranked, Some(short)) if short > guest => {
            Err(Refusal::Needed { short, guest })
        }
        _ => Ok(()),
    }
}
