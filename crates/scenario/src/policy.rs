//! The policy keys. `sublet-policy` turns them into decisions.

use serde::Serialize;

use crate::{Rule, Time};

/// The rules of one pool at one site.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Policy {
    /// A workload may take a home node from a home workload of lower priority.
    pub preempt_local: bool,
    /// From which guests a workload may take a home node.
    pub reclaim: Reclaim,
    /// A workload takes no node from another while it can borrow one.
    pub borrow_first: bool,
    /// A workload on a borrowed node moves home when a home node is idle.
    pub repatriate: bool,
    /// No workload stays on a borrowed node while a guest of lower priority runs at its home.
    pub break_cycles: bool,
    /// The least priority that may borrow.
    pub borrow_threshold: u32,
    /// Each cycle multiplies that threshold by this, and a borrowing that fails restores it.
    pub threshold_decay: f64,
    /// How often the threshold decays, and rules on node-hours are looked at again.
    pub cycle: Time,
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
    /// The seconds for which a workload keeps a borrowed node that it no longer needs.
    #[serde(skip_serializing_if = "crate::model::is_zero")]
    pub linger: f64,
    /// The seconds for which a lease must have run before its node can be reclaimed.
    #[serde(skip_serializing_if = "crate::model::is_zero")]
    pub reclaim_after: f64,
    /// Workloads of equal priority share its nodes evenly, and guests take turns.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub fair_share: bool,
    /// The seconds over which a rule's `site.utilisation` is averaged.
    #[serde(skip_serializing_if = "is_an_hour")]
    pub average_over: f64,
    /// Credits for a node-hour. With it, the pool lends only what the market has sold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserve_price: Option<f64>,
    /// The most node-hours by which its loans to a peer may pass the peer's to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_imbalance: Option<f64>,
    /// The rules that were written as expressions.
    #[serde(flatten)]
    pub rules: Rules,
    /// What holds instead while the load is high.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub under_load: Option<Box<UnderLoad>>,
}

const HOUR: f64 = 3600.0;

fn is_an_hour(seconds: &f64) -> bool {
    *seconds == HOUR
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            preempt_local: true,
            reclaim: Reclaim::Never,
            borrow_first: false,
            threshold_decay: 1.0,
            cycle: Time::Fixed(60.0),
            rules: Rules::default(),
            under_load: None,
            linger: 0.0,
            reclaim_after: 0.0,
            fair_share: false,
            average_over: HOUR,
            reserve_price: None,
            max_imbalance: None,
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

impl Policy {
    /// This, and then what holds under load.
    pub fn variants(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.under_load.as_ref().map(|loaded| &loaded.policy))
    }

    /// Changes every variant.
    pub(crate) fn limit(&mut self, change: impl Fn(&mut Self)) {
        change(self);
        self.under_load.iter_mut().for_each(|loaded| change(&mut loaded.policy));
    }

    /// Whether a decision reads the past: the node-hours traded, or the mean utilisation.
    pub fn remembers(&self) -> bool {
        self.max_imbalance.is_some() || self.all_rules().any(Rule::remembers)
    }

    /// Whether a decision reads more than the pool's own counts.
    pub fn has_rules(&self) -> bool {
        self.max_imbalance.is_some() || self.all_rules().next().is_some()
    }

    /// Every rule of every variant.
    pub(crate) fn all_rules(&self) -> impl Iterator<Item = &Rule> {
        let all = self.variants().map(|variant| &variant.rules);
        all.flat_map(|rules| {
            [
                &rules.borrow_if,
                &rules.lend_if,
                &rules.renew_if,
                &rules.keep,
                &rules.lender_score,
                &rules.victim_score,
            ]
        })
        .flatten()
    }
}

/// Rules that were written as expressions. Each adds to the plain keys, and lifts none of them.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Rules {
    /// Whether a workload may borrow from a peer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub borrow_if: Option<Rule>,
    /// Whether to lend to a guest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lend_if: Option<Rule>,
    /// Whether a guest may have another term.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renew_if: Option<Rule>,
    /// What must be true after each loan, borrowing and preemption.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep: Option<Rule>,
    /// The willing lender that scores highest is asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lender_score: Option<Rule>,
    /// Of those that may lose a node, the one that scores highest does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub victim_score: Option<Rule>,
}

/// A second policy, for high load.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct UnderLoad {
    /// It holds while the pool's own demand, over its working nodes, is above this.
    pub above: f64,
    /// The keys that it sets.
    #[serde(skip)]
    pub keys: Vec<String>,
    /// With the other keys as at low load.
    #[serde(flatten)]
    pub policy: Policy,
}

/// From which guests an owner takes its nodes back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reclaim {
    /// None: `false`.
    Never,
    /// Those of lower priority: `true`.
    Outranked,
    /// All: `"always"`.
    Always,
}

impl Serialize for Reclaim {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Always => serializer.serialize_str("always"),
            _ => serializer.serialize_bool(*self == Self::Outranked),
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
