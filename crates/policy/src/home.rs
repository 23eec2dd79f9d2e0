//! Serving a workload from its own site's nodes.

use sublet_scenario::{Policy, Reclaim};

use crate::borrow::willing_lenders;
use crate::rules::rules_let_lose;
use crate::{PoolView, Refusal};

/// A pool, as one of its own workloads finds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Home {
    pub idle: u32,
    /// The priority of the guest that is last in rank.
    pub weakest_guest: Option<u32>,
    /// The priority of the last in rank of the home workloads that hold a home node.
    pub weakest_local: Option<u32>,
}

/// Where a home node comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Idle,
    WeakestGuest,
    WeakestLocal,
}

/// The home node that a workload takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HomeNode<Workload> {
    Idle,
    /// One that this workload must lose first.
    TakenFrom(Workload),
}

/// The home node that a short workload takes.
#[inline]
pub fn serve<'a, V: PoolView<'a>>(view: &V, short: V::Workload) -> Option<HomeNode<V::Workload>> {
    let (policy, priority) = (view.policy(), view.priority(short));
    let source = source_when_short(policy, priority, view.home(short)?)?;
    if source == Source::Idle {
        let yields =
            policy.fair_share && view.rivals(short).any(|rival| view.claim(short).yields_to(rival));
        return (!yields).then_some(HomeNode::Idle);
    }
    let local = || {
        choose_victim(
            view,
            short,
            Source::WeakestLocal,
            |local| outranks(priority, Some(local)),
            true,
        )
    };
    let victim = match source {
        // If `keep` shields every guest, it turns to the locals.
        Source::WeakestGuest => choose_victim(
            view,
            short,
            source,
            |guest| may_reclaim(policy, priority, Some(guest)),
            true,
        )
        .or_else(|| policy.preempt_local.then(local)?),
        _ => local(),
    }?;
    let borrows = policy.borrow_first
        && !view.borrower(short).runs_jobs
        && willing_lenders(view, short).is_some_and(|mut lenders| lenders.next().is_some());
    (!borrows).then_some(HomeNode::TakenFrom(victim))
}

/// The home node for which a workload gives up a borrowed one.
#[inline]
pub fn come_home<'a, V: PoolView<'a>>(
    view: &V,
    away: V::Workload,
) -> Option<HomeNode<V::Workload>> {
    let priority = view.priority(away);
    match source_when_away(view.policy(), priority, view.home(away)?)? {
        Source::Idle => Some(HomeNode::Idle),
        source => choose_victim(view, away, source, |guest| outranks(priority, Some(guest)), false)
            .map(HomeNode::TakenFrom),
    }
}

/// The last in rank whom `keep` does not shield or, with a `victim_score`, the one that scores highest.
/// Where that would kill a job, an empty node goes first, and then the least work of equal priority.
fn choose_victim<'a, V: PoolView<'a>>(
    view: &V,
    taker: V::Workload,
    among: Source,
    is_weak_enough: impl Fn(u32) -> bool,
    may_kill: bool,
) -> Option<V::Workload> {
    let (policy, is_guest) = (view.policy(), among == Source::WeakestGuest);
    let mut victims = (view.victims(taker, among))
        .take_while(|victim| is_weak_enough(view.priority(*victim)))
        .filter(|victim| may_kill || view.loss(*victim, taker) <= Some(0.0))
        .filter(|victim| rules_let_lose(policy, is_guest, || view.facts(*victim)).is_ok());
    let Some(rule) = &policy.rules.victim_score else {
        let first = victims.next()?;
        if view.loss(first, taker) <= Some(0.0) {
            return Some(first);
        }
        let cost = |victim| {
            let loss = view.loss(victim, taker);
            (loss != Some(0.0), view.priority(victim), loss.unwrap_or(0.0).to_bits())
        };
        return [first].into_iter().chain(victims).min_by_key(|victim| cost(*victim));
    };
    let scored = victims.map(|victim| (rule.number(&view.facts(victim)), victim));
    let (_, victim) = scored.reduce(|best, next| if next.0 > best.0 { next } else { best })?;
    Some(victim)
}

fn may_reclaim(policy: &Policy, priority: u32, guest: Option<u32>) -> bool {
    match policy.reclaim {
        Reclaim::Always => guest.is_some(),
        Reclaim::Outranked => outranks(priority, guest),
        _ => false,
    }
}

fn outranks(priority: u32, other: Option<u32>) -> bool {
    other.is_some_and(|other| other < priority)
}

#[inline]
pub(crate) fn source_when_short(policy: &Policy, priority: u32, home: Home) -> Option<Source> {
    if home.idle > 0 {
        Some(Source::Idle)
    } else if may_reclaim(policy, priority, home.weakest_guest) {
        Some(Source::WeakestGuest)
    } else if policy.preempt_local && outranks(priority, home.weakest_local) {
        Some(Source::WeakestLocal)
    } else {
        None
    }
}

/// Each reason why [`serve`] finds no node by the counts alone. Empty if it finds one.
pub fn why_not_at_home(policy: &Policy, priority: u32, home: Home, up: u32) -> Vec<Refusal> {
    if source_when_short(policy, priority, home).is_some() {
        return Vec::new();
    }
    let guest = home.weakest_guest.map(|guest| match guest < priority {
        true => Refusal::ReclaimOff { guest },
        false => Refusal::GuestNotLower { guest, priority },
    });
    let local = home.weakest_local.map(|local| match local < priority {
        true => Refusal::PreemptOff { local },
        false => Refusal::LocalNotLower { local, priority },
    });
    [Some(Refusal::NoneIdle { up }), guest, local].into_iter().flatten().collect()
}

/// Whether [`come_home`] can ever move a workload under this policy.
#[inline]
pub fn may_come_home(policy: &Policy) -> bool {
    policy.variants().any(|variant| variant.repatriate || variant.break_cycles)
}

#[inline]
pub(crate) fn source_when_away(policy: &Policy, priority: u32, home: Home) -> Option<Source> {
    let in_cycle = policy.break_cycles && outranks(priority, home.weakest_guest);
    if home.idle > 0 {
        (policy.repatriate || in_cycle).then_some(Source::Idle)
    } else {
        in_cycle.then_some(Source::WeakestGuest)
    }
}
