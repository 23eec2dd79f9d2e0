//! What a decision may know.

use sublet_scenario::{Facts, Policy, WorkloadFacts};

use crate::{Borrower, Claim, Home, Source, Supply};

/// One pool at one site. The evaluator and the ledger each implement it, and decide nothing
/// themselves.
pub trait PoolView<'a> {
    /// One of the site's own workloads, or a guest.
    type Workload: Copy;
    /// Another site.
    type Lender: Copy;

    /// The variant that holds at the present load.
    fn policy(&self) -> &'a Policy;
    fn supply(&self) -> Supply;
    fn priority(&self, workload: Self::Workload) -> u32;
    /// For a guest, `held` counts only its nodes here.
    fn workload(&self, workload: Self::Workload) -> WorkloadFacts<'a>;
    /// What a rule reads, with the workload's home as the peer.
    fn facts(&self, workload: Self::Workload) -> Facts<'a>;

    /// The pool as one of its own workloads finds it, or `None` if that cannot use its machines.
    fn home(&self, workload: Self::Workload) -> Option<Home>;
    /// The guests or the locals that hold a node which `taker` could use, last in rank first.
    fn victims(&self, taker: Self::Workload, among: Source)
    -> impl Iterator<Item = Self::Workload>;
    /// The CPU-seconds lost with the node that `victim` would give up to `taker`, if it runs a queue of jobs.
    fn loss(&self, victim: Self::Workload, taker: Self::Workload) -> Option<f64>;
    fn claim(&self, workload: Self::Workload) -> Claim;
    /// The others that wait for a node here and could have one: locals for a local, guests for a guest.
    fn rivals(&self, workload: Self::Workload) -> impl Iterator<Item = Claim>;
    /// The highest priority among the site's short workloads that could use a home node.
    fn strongest_short(&self) -> Option<u32>;
    /// The nodes of this pool that a market has sold to a guest.
    fn sold(&self, guest: Self::Workload) -> u32;

    fn borrower(&self, workload: Self::Workload) -> Borrower;
    /// The sites that it may ask and whose machines it can use, as [`crate::lenders_in_order`]
    /// sorts them.
    fn lenders(&self, workload: Self::Workload) -> impl Iterator<Item = Self::Lender>;
    /// Those of them that may have an idle node, in the same order.
    fn lenders_with_idle(&self, workload: Self::Workload) -> impl Iterator<Item = Self::Lender> {
        self.lenders(workload)
    }
    fn lender(&self, lender: Self::Lender) -> LenderFacts<'a>;
    /// What a rule reads, with the lender as the peer.
    fn facts_toward(&self, workload: Self::Workload, lender: Self::Lender) -> Facts<'a>;
    /// The lender's own [`crate::lend`]. A ledger knows it from the lender's offer, which has a
    /// count, and names the workloads that have asked and that [`crate::admit`] refuses.
    fn would_lend(&self, lender: Self::Lender, workload: Self::Workload) -> bool;
    /// Likewise, for this many nodes at once. It is asked only of a lender that would lend one.
    fn would_lend_all(&self, lender: Self::Lender, workload: Self::Workload, nodes: u32) -> bool;
}

/// What a borrower knows of a lender's pool.
#[derive(Debug, Clone, Copy)]
pub struct LenderFacts<'a> {
    pub name: &'a str,
    pub idle: u32,
    pub donate_threshold: u32,
}
