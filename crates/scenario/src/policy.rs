//! The policy keys. `sublet-policy` turns them into decisions.

use serde::Serialize;

use crate::Time;

/// The rules of one pool at one site.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Policy {
    /// A workload may take a home node from a home workload of lower priority.
    pub preempt_local: bool,
    /// A workload may take a home node from a guest of lower priority.
    pub reclaim: bool,
    /// A workload on a borrowed node moves home when a home node is idle.
    pub repatriate: bool,
    /// No workload stays on a borrowed node while a guest of lower priority runs at its home.
    pub break_cycles: bool,
    /// The least priority that may borrow.
    pub borrow_threshold: u32,
    /// The most nodes that the site's workloads hold elsewhere, together.
    pub max_borrow: Option<u32>,
    /// The sites that it asks, most preferred first. `None` is all.
    pub borrow_from: Option<Vec<String>>,
    /// How it picks among willing lenders.
    pub lender: LenderChoice,
    /// The least priority that it lends to.
    pub donate_threshold: u32,
    /// Idle nodes that must remain after lending.
    pub reserve: u32,
    /// It lends only while the busy share of its working nodes is below this.
    pub donate_below: f64,
    /// The most nodes lent out at once.
    pub max_lend: Option<u32>,
    /// The sites that it lends to. `None` is all.
    pub lend_to: Option<Vec<String>>,
    /// The term of a lease that it grants.
    pub lease: Time,
    /// What it does at the end of a term.
    pub renew: Renew,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            preempt_local: true,
            reclaim: false,
            repatriate: false,
            break_cycles: false,
            borrow_threshold: 0,
            max_borrow: None,
            borrow_from: None,
            lender: LenderChoice::MostIdle,
            donate_threshold: 0,
            reserve: 0,
            donate_below: 1.0,
            max_lend: None,
            lend_to: None,
            lease: Time::Fixed(600.0),
            renew: Renew::UnlessNeeded,
        }
    }
}

/// How a borrower picks among willing lenders.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum LenderChoice {
    /// The one with most idle nodes, then the first by name.
    MostIdle,
    /// At random, in proportion to idle nodes.
    Proportional,
    /// The first in `borrow_from`, or else by name.
    InOrder,
}

/// What a lender does at the end of a term.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Renew {
    /// It renews.
    Always,
    /// It declines if one of its own workloads is short.
    UnlessNeeded,
    /// It declines if one of its own workloads, of higher priority than the guest, is short.
    UnlessOutranked,
}
