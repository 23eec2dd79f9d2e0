//! Who gets a node, whom to ask, and whether to lend or renew.
//!
//! Internal to sublet. The evaluator and the daemons both decide by these functions, over a
//! [`PoolView`], so a policy is written once. They read no clock and no hidden randomness.
//!
//! | Question | Decision |
//! |---|---|
//! | Which home node does a workload get? | [`serve`], [`come_home`] |
//! | Whom does it ask, and for how many? | [`choose_lender`], [`would_ask`], [`borrowing_room`] |
//! | Does an owner lend, and renew? | [`lend`], [`renew`] |
//! | What does a queue of jobs keep and borrow? | [`fit_blocks`], [`choose_lender_of`] |
//! | What does a site tell a market? | [`offer`], [`shortage`] |

mod borrow;
mod home;
mod jobs;
mod lend;
mod past;
mod refusal;
mod rules;
mod sale;
mod seed;
mod switch;
mod turns;
mod view;

pub use borrow::{
    Borrower, Choice, Willing, borrowable, borrowing_room, choose_lender, choose_lender_of,
    draw_weighted, lenders_in_order, may_ask, may_ever_borrow, most_borrowable, would_ask,
};
pub use home::{Home, HomeNode, Source, come_home, may_come_home, serve, why_not_at_home};
pub use jobs::{Block, Need, Work, fit_blocks};
pub use lend::{
    Supply, admit, lend, lendable, lendable_to, lends_to, lends_to_priority, may_ever_decline,
    may_lend, most_lendable, renew,
};
pub use past::{Lingering, Utilisation};
pub use refusal::Refusal;
pub use sale::{Limit, Offer, Shortage, offer, shortage};
pub use seed::{Draws, Sampler, Seed};
pub use switch::{cycle_seed, decay_steps, has_cycles, in_force, threshold};
pub use turns::Claim;
pub use view::{LenderFacts, PoolView};

/// A workload's place in line. It sorts by priority, highest first, then by site and name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rank<Name> {
    pub priority: u32,
    pub site: Name,
    pub workload: Name,
}

impl<Name: Ord> Ord for Rank<Name> {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        (other.priority, &self.site, &self.workload).cmp(&(
            self.priority,
            &other.site,
            &other.workload,
        ))
    }
}

impl<Name: Ord> PartialOrd for Rank<Name> {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

pub fn rank<Name>(priority: u32, site: Name, workload: Name) -> Rank<Name> {
    Rank { priority, site, workload }
}

#[cfg(test)]
mod tests;
