//! Serving a workload from its own site's nodes.

use sublet_scenario::{Policy, Reclaim};

use crate::Refusal;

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

pub(crate) fn may_reclaim(policy: &Policy, priority: u32, guest: Option<u32>) -> bool {
    match policy.reclaim {
        Reclaim::Always => guest.is_some(),
        Reclaim::Outranked => outranks(priority, guest),
        _ => false,
    }
}

pub(crate) fn outranks(priority: u32, other: Option<u32>) -> bool {
    other.is_some_and(|other| other < priority)
}

/// The home node that a short workload takes.
#[inline]
pub fn serve_at_home(policy: &Policy, priority: u32, home: Home) -> Option<Source> {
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

/// Each reason why [`serve_at_home`] finds nothing. Empty if it finds a node.
pub fn why_not_at_home(policy: &Policy, priority: u32, home: Home, up: u32) -> Vec<Refusal> {
    if serve_at_home(policy, priority, home).is_some() {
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
    policy.variants().any(|it| it.repatriate || it.break_cycles)
}

/// The home node for which a workload gives up a borrowed one.
#[inline]
pub fn come_home(policy: &Policy, priority: u32, home: Home) -> Option<Source> {
    let in_cycle = policy.break_cycles && outranks(priority, home.weakest_guest);
    if home.idle > 0 {
        (policy.repatriate || in_cycle).then_some(Source::Idle)
    } else {
        in_cycle.then_some(Source::WeakestGuest)
    }
}
