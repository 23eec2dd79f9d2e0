//! The rules that users write. Facts are gathered only if there is a rule to read them.

use sublet_scenario::{Facts, Policy, Rule};

use crate::Refusal;

fn check<'a>(
    rule: &Option<Rule>,
    facts: impl FnOnce() -> Facts<'a>,
    refusal: Refusal,
) -> Result<(), Refusal> {
    if rule.as_ref().is_none_or(|rule| rule.holds(&facts())) { Ok(()) } else { Err(refusal) }
}

#[inline]
fn balanced<'a>(policy: &Policy, facts: impl FnOnce() -> Facts<'a>) -> Result<(), Refusal> {
    let Some(most) = policy.max_imbalance else { return Ok(()) };
    let peer = facts().peer;
    if peer.lent_hours - peer.borrowed_hours < most {
        Ok(())
    } else {
        Err(Refusal::MaxImbalance { most })
    }
}

/// `change` makes the facts those after the move.
fn kept<'a>(
    policy: &Policy,
    facts: impl FnOnce() -> Facts<'a>,
    change: impl FnOnce(&mut Facts<'a>),
) -> Result<(), Refusal> {
    let after = || {
        let mut facts = facts();
        change(&mut facts);
        facts
    };
    check(&policy.rules.keep, after, Refusal::Keep)
}

#[inline]
pub fn rules_let_borrow<'a>(policy: &Policy, facts: impl Fn() -> Facts<'a>) -> Result<(), Refusal> {
    check(&policy.rules.borrow_if, &facts, Refusal::BorrowIf)?;
    kept(policy, facts, |after| {
        (after.site.borrowed, after.workload.held) =
            (after.site.borrowed + 1, after.workload.held + 1)
    })
}

#[inline]
pub fn rules_let_lend<'a>(policy: &Policy, facts: impl Fn() -> Facts<'a>) -> Result<(), Refusal> {
    balanced(policy, &facts)?;
    check(&policy.rules.lend_if, &facts, Refusal::LendIf)?;
    kept(policy, facts, |after| {
        (after.site.idle, after.site.lent) =
            (after.site.idle.saturating_sub(1), after.site.lent + 1);
        after.workload.held += 1;
    })
}

#[inline]
pub fn rules_let_renew<'a>(policy: &Policy, facts: impl Fn() -> Facts<'a>) -> Result<(), Refusal> {
    balanced(policy, &facts)?;
    check(&policy.rules.renew_if, facts, Refusal::RenewIf)
}

/// Whether `keep` lets a guest or a local lose one of its nodes.
#[inline]
pub fn rules_let_lose<'a>(
    policy: &Policy,
    is_guest: bool,
    facts: impl FnOnce() -> Facts<'a>,
) -> Result<(), Refusal> {
    kept(policy, facts, |after| {
        after.workload.held = after.workload.held.saturating_sub(1);
        after.site.lent -= u32::from(is_guest);
    })
}

/// Keeps the willing lenders that share the highest score. `lender` then picks among those.
#[inline]
pub fn keep_best_lenders<'a, Lender: Copy>(
    policy: &Policy,
    willing: &mut Vec<Lender>,
    facts: impl Fn(Lender) -> Facts<'a>,
) {
    let Some(rule) = policy.rules.lender_score.as_ref().filter(|_| willing.len() > 1) else {
        return;
    };
    let scores: Vec<f64> = willing.iter().map(|lender| rule.number(&facts(*lender))).collect();
    let (best, mut scores) = (scores.iter().copied().fold(f64::MIN, f64::max), scores.iter());
    willing.retain(|_| scores.next() == Some(&best));
}
