//! `policy` tables.

use schemars::JsonSchema;

use super::values::{
    AllWord, AlwaysWord, Count, Either, Name, Number, OneOrMany, OrNone, Quantity, RandomTime,
    Rule, Share,
};

type Sites = Either<AllWord, OneOrMany<Name>>;

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Policy {
    #[schemars(flatten)]
    switchable: Switchable,
    /// The sites that it asks, most preferred first.
    #[schemars(extend("default" = "all"))]
    borrow_from: Option<Sites>,
    /// The sites that it lends to.
    #[schemars(extend("default" = "all"))]
    lend_to: Option<Sites>,
    /// Which of the willing sites it asks.
    #[schemars(extend("default" = "most-idle"))]
    lender: Option<LenderChoice>,
    /// The term of a lease that it grants.
    #[schemars(extend("default" = "10m"))]
    lease: Option<RandomTime>,
    /// Credits for a node-hour. With it, the pool lends only what the market has sold.
    #[schemars(extend("default" = "none"))]
    reserve_price: Option<OrNone<Number>>,
    /// The most node-hours by which its loans to a peer may pass the peer's loans to it.
    #[schemars(extend("default" = "none"))]
    max_imbalance: Option<OrNone<Number>>,
    /// Each `cycle` multiplies `borrow_threshold` by this, and a borrowing that fails restores it.
    #[schemars(extend("default" = 1))]
    threshold_decay: Option<Share>,
    /// How often the threshold decays, and rules on node-hours are looked at again.
    #[schemars(extend("default" = "1m"))]
    cycle: Option<RandomTime>,
    /// How long a workload keeps a borrowed node that it no longer needs.
    #[schemars(extend("default" = 0))]
    linger: Option<Quantity>,
    /// How long a lease must have run before its node can be reclaimed.
    #[schemars(extend("default" = 0))]
    reclaim_after: Option<Quantity>,
    /// Workloads of equal priority share its nodes evenly, and guests take turns.
    #[schemars(extend("default" = false))]
    fair_share: Option<bool>,
    /// The time over which a rule's `site.utilisation` is averaged.
    #[schemars(extend("default" = "1h"))]
    average_over: Option<Quantity>,
    /// The keys that hold instead while the load is high.
    under_load: Option<OrNone<UnderLoad>>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct UnderLoad {
    /// It holds while the pool's own demand, over its working nodes, is above this.
    above: Option<Number>,
    #[schemars(flatten)]
    switchable: Switchable,
}

// The keys that `under_load` may set too.
#[derive(JsonSchema)]
struct Switchable {
    /// A workload may take a node from a home workload of lower priority.
    #[schemars(extend("default" = true))]
    preempt_local: Option<bool>,
    /// A workload may take a home node from a guest of lower priority, or with "always" from any.
    #[schemars(extend("default" = false))]
    reclaim: Option<Either<bool, AlwaysWord>>,
    /// A workload takes no node from another while it can borrow one.
    #[schemars(extend("default" = false))]
    borrow_first: Option<bool>,
    /// A workload leaves a borrowed node when a home node is idle.
    #[schemars(extend("default" = false))]
    repatriate: Option<bool>,
    /// No workload stays on a borrowed node while a guest of lower priority runs at its home.
    #[schemars(extend("default" = false))]
    break_cycles: Option<bool>,
    /// The least priority that may borrow.
    #[schemars(extend("default" = 0))]
    borrow_threshold: Option<Count>,
    /// The most nodes that the site's workloads hold elsewhere, together.
    #[schemars(extend("default" = "none"))]
    max_borrow: Option<OrNone<Count>>,
    /// The least priority that it lends to.
    #[schemars(extend("default" = 0))]
    donate_threshold: Option<Count>,
    /// Idle nodes that must remain after lending.
    #[schemars(extend("default" = 0))]
    reserve: Option<Count>,
    /// It lends only while the busy share of its working nodes is below this.
    #[schemars(extend("default" = 1))]
    donate_below: Option<Share>,
    /// The most nodes lent at once.
    #[schemars(extend("default" = "none"))]
    max_lend: Option<OrNone<Count>>,
    /// What the lender does at the end of a term.
    #[schemars(extend("default" = "unless-needed"))]
    renew: Option<Renew>,
    /// A rule: whether a workload may borrow a node from a peer.
    borrow_if: Option<Rule>,
    /// A rule: whether to lend a guest one more node.
    lend_if: Option<Rule>,
    /// A rule: whether a guest gets another term.
    renew_if: Option<Rule>,
    /// A rule: what must be true after each loan, borrowing and preemption.
    keep: Option<Rule>,
    /// A rule: the willing lender that scores highest is asked.
    lender_score: Option<Rule>,
    /// A rule: of the workloads that may lose a node, the one that scores highest does.
    victim_score: Option<Rule>,
}

#[derive(JsonSchema)]
#[schemars(inline, rename_all = "kebab-case")]
enum LenderChoice {
    /// The one with most idle nodes, then the first by name.
    MostIdle,
    /// At random, in proportion to idle nodes.
    Proportional,
    /// The first in `borrow_from`, or else by name.
    InOrder,
}

#[derive(JsonSchema)]
#[schemars(inline, rename_all = "kebab-case")]
enum Renew {
    /// It renews.
    Always,
    /// It declines if one of its own workloads is short.
    UnlessNeeded,
    /// It declines if one of its own workloads, of higher priority than the guest, is short.
    UnlessOutranked,
}
