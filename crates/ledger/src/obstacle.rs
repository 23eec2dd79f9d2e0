//! Why a site does not lend or borrow: a policy's refusal, or the state that the site is in.

use sublet_policy::Refusal;
use sublet_scenario::format_seconds;

use crate::{Name, Reason};

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error(transparent)]
    Policy(#[from] Refusal),
    #[error("the site is drained, so it neither lends nor borrows")]
    Drained,
    #[error("the adopt hook has yet to say who holds {0} of its nodes")]
    Adopting(u32),
    #[error("its workload {0} has not reported its demand, so a node that looks idle may be busy")]
    Unreported(Name),
    #[error("the demand report of its workload {0} is older than {age}", age = format_seconds(*.1))]
    Stale(Name, f64),
    #[error("its {0} idle nodes are being released, are reported busy, or are not `lendable`")]
    NoneSpare(u32),
    #[error("the node is no longer `lendable`")]
    Unlisted,
    #[error("its {0} spare nodes are held for other sites' waiting workloads")]
    Offered(u32),
    #[error("it caps this site's priority at {cap}, below its donate_threshold of {threshold}")]
    Capped { cap: u32, threshold: u32 },
    #[error("one of the two sites only observes, and the other does not")]
    Observing,
    #[error("it has no pool named {0}")]
    NoPool(Name),
    #[error("it is not in borrow_from")]
    NotAsked,
    #[error("it is willing, and its answer is awaited")]
    Asking,
    #[error("it cannot be reached")]
    Unreachable,
    #[error("it has not answered a request")]
    Unresponsive,
    #[error("the attach hook failed on its last node, so it is passed over for a while")]
    Shunned,
    #[error("it was asked already, and this is a repeat")]
    Repeated,
    #[error("it keeps accounts for {0} workloads, which is the limit")]
    TooManyGuests(usize),
    #[error("no other site is known; check that both use the same registry")]
    NoPeers,
    #[error("its machines do not meet the workload's need for {0}")]
    Unfit(Name),
    #[error("it keeps the workload out, by lend_if, keep or max_imbalance")]
    Barred,
    #[error("each node that it could take is shielded by `keep`, or is still being set up")]
    Shielded,
    #[error("the workload has lately left each of its idle nodes")]
    Avoided,
    #[error("its links are not within the bounds of the workload's quorum")]
    OutsideQuorum,
    #[error("it only sells its nodes, and the market has sold the workload no more")]
    Unsold,
}

impl From<Obstacle> for Reason {
    fn from(obstacle: Obstacle) -> Self {
        let rule = match &obstacle {
            Obstacle::Policy(refusal) => refusal.rule(),
            Obstacle::Drained => "drained",
            Obstacle::Adopting(_) => "adopt",
            Obstacle::Unreported(_) => "unreported",
            Obstacle::Stale(..) => "stale_after",
            Obstacle::NoneSpare(_) | Obstacle::Unlisted => "lendable",
            Obstacle::Offered(_) => "rank",
            Obstacle::Capped { .. } => "priority_caps",
            Obstacle::Observing => "observe_only",
            Obstacle::NoPool(_) => "pool",
            Obstacle::NotAsked => "borrow_from",
            Obstacle::Unreachable | Obstacle::Unresponsive | Obstacle::NoPeers => "unreachable",
            Obstacle::Asking => "pending",
            Obstacle::Unfit(_) => "needs",
            Obstacle::Barred => "lend_if",
            Obstacle::Shielded => "keep",
            Obstacle::Unsold => "reserve_price",
            Obstacle::Avoided | Obstacle::OutsideQuorum => "quorum",
            Obstacle::Shunned => "attach",
            Obstacle::Repeated => "repeat",
            Obstacle::TooManyGuests(_) => "limit",
        };
        Self { rule: rule.into(), detail: obstacle.to_string().into() }
    }
}
