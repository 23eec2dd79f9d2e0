//! The rules that users write. Facts are gathered only if there is a rule to read them.

use sublet_scenario::{Facts, Policy, Rule};

use crate::home::{may_reclaim, outranks};
use crate::{Refusal, Source};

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
    kept(policy, facts, |it| {
        (it.site.borrowed, it.workload.held) = (it.site.borrowed + 1, it.workload.held + 1)
    })
}

#[inline]
pub fn rules_let_lend<'a>(policy: &Policy, facts: impl Fn() -> Facts<'a>) -> Result<(), Refusal> {
    balanced(policy, &facts)?;
    check(&policy.rules.lend_if, &facts, Refusal::LendIf)?;
    kept(policy, facts, |it| {
        (it.site.idle, it.site.lent) = (it.site.idle.saturating_sub(1), it.site.lent + 1);
        it.workload.held += 1;
    })
}

#[inline]
pub fn rules_let_renew<'a>(policy: &Policy, facts: impl Fn() -> Facts<'a>) -> Result<(), Refusal> {
    balanced(policy, &facts)?;
    check(&policy.rules.renew_if, facts, Refusal::RenewIf)
}

/// Keeps the willing lenders that share the highest score. `lender` then picks among those.
#[inline]
pub fn best_lenders<'a>(
    policy: &Policy,
    willing: &mut Vec<usize>,
    facts: impl Fn(usize) -> Facts<'a>,
) {
    let Some(rule) = policy.rules.lender_score.as_ref().filter(|_| willing.len() > 1) else {
        return;
    };
    let scores: Vec<f64> = willing.iter().map(|lender| rule.number(&facts(*lender))).collect();
    let (best, mut scores) = (scores.iter().copied().fold(f64::MIN, f64::max), scores.iter());
    willing.retain(|_| scores.next() == Some(&best));
}

/// A workload that could lose a node at a site.
#[derive(Debug, Clone, Copy)]
pub struct Victim<Id> {
    pub id: Id,
    pub priority: u32,
    pub is_guest: bool,
}

/// Who loses a node, once [`crate::serve_at_home`] or [`crate::come_home`] has named `source`.
///
/// `holders` gives the guests or the locals, last in rank first. If `keep` shields every guest, a
/// workload that is short turns to the locals.
pub fn choose_victim<'a, Id, Holders: Iterator<Item = Victim<Id>>>(
    policy: &Policy,
    priority: u32,
    source: Source,
    is_short: bool,
    holders: impl Fn(Source) -> Holders,
    facts: impl Fn(&Id) -> Facts<'a>,
) -> Option<Victim<Id>> {
    let among = |source: Source| {
        let is_weaker = |it: &Victim<Id>| match it.is_guest && is_short {
            true => may_reclaim(policy, priority, Some(it.priority)),
            false => outranks(priority, Some(it.priority)),
        };
        let is_free = |it: &Victim<Id>| {
            let lose = |after: &mut Facts<'a>| {
                (after.workload.held, after.site.lent) =
                    (after.workload.held - 1, after.site.lent - u32::from(it.is_guest))
            };
            kept(policy, || facts(&it.id), lose).is_ok()
        };
        let mut open = holders(source).take_while(is_weaker).filter(is_free);
        let Some(rule) = &policy.rules.victim_score else { return open.next() };
        let scored = open.map(|it| (rule.number(&facts(&it.id)), it));
        scored.reduce(|best, next| if next.0 > best.0 { next } else { best }).map(|(_, it)| it)
    };
    let turns_to_locals = source == Source::WeakestGuest && is_short && policy.preempt_local;
    among(source).or_else(|| turns_to_locals.then(|| among(Source::WeakestLocal))?)
}
