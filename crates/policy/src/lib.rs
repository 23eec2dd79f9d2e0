//! Who gets a node, whom to ask, and whether to lend or renew.
//!
//! Internal to sublet. The evaluator and the daemons both decide by these functions, so a policy
//! is written once. They work on counts, and read no clock and no hidden randomness.

mod borrow;
mod home;
mod lend;
mod refusal;
mod rules;
mod sale;
mod seed;
mod switch;

use std::cmp::Reverse;

pub use borrow::{
    Borrower, Choice, borrowing_room, choose_lender, draw_lot, draw_weighted, lenders_in_order,
    may_ever_borrow,
};
pub use home::{Home, Source, come_home, may_come_home, serve_at_home, why_not_at_home};
pub use lend::{Supply, lendable, lends_to, lends_to_priority, may_lend, may_renew};
pub use refusal::Refusal;
pub use rules::{
    Victim, best_lenders, choose_victim, rules_let_borrow, rules_let_lend, rules_let_renew,
};
pub use sale::{rules_limit_buyer, rules_limit_offer};
pub use seed::{Draws, Sampler, Seed};
pub use switch::{cycle_seed, decay_steps, has_cycles, in_force, threshold};

/// Sorts workloads by priority, highest first, then by site and name.
pub fn rank<Name: Ord>(priority: u32, site: Name, workload: Name) -> (Reverse<u32>, Name, Name) {
    (Reverse(priority), site, workload)
}

#[cfg(test)]
mod tests;
