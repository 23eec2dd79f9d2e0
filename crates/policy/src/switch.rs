//! How a policy changes of itself: with the load, and cycle by cycle.

use sublet_scenario::{Policy, limits};

use crate::Seed;

/// The variant that holds, given the demand of the pool's own workloads and its working nodes.
#[inline]
pub fn in_force(policy: &Policy, demand: u64, up: u32) -> &Policy {
    match &policy.under_load {
        Some(loaded) if demand as f64 > loaded.above * f64::from(up) => &loaded.policy,
        _ => policy,
    }
}

/// The least priority that may borrow, this many cycles after the last borrowing that failed.
#[inline]
pub fn threshold(policy: &Policy, cycles: u32) -> u32 {
    match cycles {
        0 => policy.borrow_threshold,
        // Rounding must not put 10 × 0.3 above 3.
        _ => (f64::from(policy.borrow_threshold) * libm::pow(policy.threshold_decay, cycles.into())
            - 1e-9)
            .ceil() as u32,
    }
}

/// The cycles after which further decay lets in none of these priorities.
pub fn decay_steps(policy: &Policy, priorities: impl Iterator<Item = u32>) -> u32 {
    let lowest =
        priorities.map(|priority| priority.max(1)).min().filter(|_| policy.threshold_decay < 1.0);
    let is_open = |cycles: &u32| {
        policy
            .variants()
            .all(|variant| lowest.is_none_or(|lowest| threshold(variant, *cycles) <= lowest))
    };
    (0..limits::DECAY_STEPS).find(is_open).unwrap_or(limits::DECAY_STEPS)
}

/// Whether the end of a cycle can change a decision.
pub fn has_cycles(policy: &Policy, decay_steps: u32) -> bool {
    decay_steps > 0 || policy.remembers()
}

/// Its terms are the lengths of a pool's cycles.
pub fn cycle_seed(seed: Seed, site: &str, pool: &str) -> Seed {
    seed.of("cycles").of(site).of(pool)
}
