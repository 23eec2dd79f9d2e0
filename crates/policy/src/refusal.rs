//! Why a rule said no.

use serde::{Deserialize, Serialize};

/// A rule that refused, with its numbers. An ordinary outcome, never a fault.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("none of its {up} working nodes is idle")]
    NoneIdle { up: u32 },
    #[error("a guest of priority {guest} holds a node, but reclaim is off")]
    ReclaimOff { guest: u32 },
    #[error("its weakest guest has priority {guest}, which is not below {priority}")]
    GuestNotLower { guest: u32, priority: u32 },
    #[error("a home workload of priority {local} holds a node, but preempt_local is off")]
    PreemptOff { local: u32 },
    #[error("the weakest home workload with a node has priority {local}, not below {priority}")]
    LocalNotLower { local: u32, priority: u32 },
    #[error("priority {priority} is below the borrow_threshold of {threshold}")]
    BorrowThreshold { priority: u32, threshold: u32 },
    #[error("the site has borrowed {borrowed}, and max_borrow is {most}")]
    MaxBorrow { borrowed: u32, most: u32 },
    #[error("the borrower is not in its lend_to")]
    LendTo,
    #[error("priority {priority} is below its donate_threshold of {threshold}")]
    DonateThreshold { priority: u32, threshold: u32 },
    #[error("it has {idle} idle, and keeps a reserve of {reserve}")]
    Reserve { idle: u32, reserve: u32 },
    #[error("{busy} of its {up} nodes are busy, which is not under the donate_below of {share}")]
    DonateBelow { busy: u32, up: u32, share: f64 },
    #[error("it has lent {lent}, and max_lend is {most}")]
    MaxLend { lent: u32, most: u32 },
    #[error("a home workload of priority {short} is short, and the guest has priority {guest}")]
    Needed { short: u32, guest: u32 },
    #[error("the workload has borrowed {borrowed}, and its own max_borrow is {most}")]
    OwnMaxBorrow { borrowed: u32, most: u32 },
    #[error("the borrower's borrow_if is false for it")]
    BorrowIf,
    #[error("its lend_if is false for the workload")]
    LendIf,
    #[error("its renew_if is false for the guest")]
    RenewIf,
    #[error("the move would make `keep` false")]
    Keep,
    #[error(
        "it has lent the site more node-hours than it has had back, by its max_imbalance of {most}"
    )]
    MaxImbalance { most: f64 },
    #[error("it is not in borrow_from")]
    BorrowFrom,
    #[error("it only sells its nodes, and the market has sold the workload no more")]
    Unsold,
    #[error("a guest of the same priority waits, and has fewer of its nodes")]
    Turn,
}

impl Refusal {
    /// The policy key that refused, or `idle` if there was simply no node.
    pub fn rule(&self) -> &'static str {
        match self {
            Self::NoneIdle { .. } => "idle",
            Self::ReclaimOff { .. } | Self::GuestNotLower { .. } => "reclaim",
            Self::PreemptOff { .. } | Self::LocalNotLower { .. } => "preempt_local",
            Self::BorrowThreshold { .. } => "borrow_threshold",
            Self::MaxBorrow { .. } | Self::OwnMaxBorrow { .. } => "max_borrow",
            Self::BorrowIf => "borrow_if",
            Self::LendIf => "lend_if",
            Self::RenewIf => "renew_if",
            Self::BorrowFrom => "borrow_from",
            Self::Unsold => "reserve_price",
            Self::Turn => "fair_share",
            Self::Keep => "keep",
            Self::MaxImbalance { .. } => "max_imbalance",
            Self::LendTo => "lend_to",
            Self::DonateThreshold { .. } => "donate_threshold",
            Self::Reserve { .. } => "reserve",
            Self::DonateBelow { .. } => "donate_below",
            Self::MaxLend { .. } => "max_lend",
            Self::Needed { .. } => "renew",
        }
    }
}
