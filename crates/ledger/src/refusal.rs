//! Why a site does not lend or borrow: its policy, or the state that it is in.

use sublet_scenario::format_seconds;

use crate::{Hook, Name};

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Policy(#[from] sublet_policy::Refusal),
    /// A peer's refusal, as it put it into words.
    #[error("{detail}")]
    Told { rule: Name, detail: Name },
    #[error("the site is drained, so it neither lends nor borrows")]
    Drained,
    #[error("the adopt hook has yet to say who holds {0} of its nodes")]
    Adopting(u32),
    #[error("its data folder is new or restored, and it is asking its peers what they hold")]
    Recovering,
    #[error("its {} hook has failed on node after node", .0.name())]
    Outage(Hook),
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
    /// A lender of the first release does not say which rule it is.
    #[error(
        "it keeps the workload out, by a rule, since it only sells, or since its nodes are avoided"
    )]
    Barred,
    #[error("each node that it could take is shielded by `keep`, or is still being set up")]
    Shielded,
    #[error("the workload has lately left each of its idle nodes")]
    Avoided,
    #[error("its links are not within the bounds of the workload's quorum")]
    OutsideQuorum,
}

impl Refusal {
    /// The scenario key that refused, or a word for the state.
    pub fn rule(&self) -> &str {
        match self {
            Self::Policy(refusal) => refusal.rule(),
            Self::Told { rule, .. } => rule,
            Self::Drained => "drained",
            Self::Adopting(_) => "adopt",
            Self::Recovering => "recovering",
            Self::Outage(hook) => hook.name(),
            Self::Unreported(_) => "unreported",
            Self::Stale(..) => "stale_after",
            Self::NoneSpare(_) | Self::Unlisted => "lendable",
            Self::Offered(_) => "rank",
            Self::Capped { .. } => "priority_caps",
            Self::Observing => "observe_only",
            Self::NoPool(_) => "pool",
            Self::Unreachable | Self::Unresponsive | Self::NoPeers => "unreachable",
            Self::Asking => "pending",
            Self::Unfit(_) => "needs",
            Self::Barred => "lend_if",
            Self::Shielded => "keep",
            Self::Avoided | Self::OutsideQuorum => "quorum",
            Self::Shunned => "attach",
            Self::Repeated => "repeat",
            Self::TooManyGuests(_) => "limit",
        }
    }
}
