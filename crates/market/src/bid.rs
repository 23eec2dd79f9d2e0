//! A bid, from its placing to its end.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Micros, micros};

/// Begins the id of a bid that the market made for a site. No other id can have a dot.
pub(crate) const OWN: &str = "own.";

/// Nodes that are of use only together.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    /// The most that the bidder pays for all of them, for the whole time.
    pub value: f64,
    /// By `site/pool`.
    pub nodes: BTreeMap<String, u32>,
}

/// What a bidder asks for. It wins at most one of the bundles.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Order {
    /// A site.
    pub account: String,
    /// Names it within its account.
    pub id: String,
    /// The site's workload that gets the nodes.
    pub workload: String,
    pub seconds: f64,
    pub bundles: Vec<Bundle>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// It waits for a clearing, and its dearest bundle is on hold.
    Open,
    /// Its nodes are on their way, and its price is on hold.
    Won,
    /// It has been paid. What the owners got is on hold at their accounts.
    Delivered,
    Finished,
    Lost,
    Cancelled,
    /// Its nodes did not all come, and it paid nothing.
    Refunded,
    /// It lost a node early, and was paid back for the time that was left.
    CutShort,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bid {
    /// Rises with each bid.
    pub number: u64,
    pub order: Order,
    pub state: State,
    /// The place of the bundle that it won.
    pub bundle: Option<usize>,
    /// On hold, or paid in the end.
    pub credits: i64,
    /// By site, what each owner gets of that.
    pub shares: BTreeMap<String, i64>,
    /// When its present state is over.
    pub until: Micros,
    /// Why it was lost.
    #[serde(default)]
    pub reason: String,
}

impl State {
    pub fn name(self) -> String {
        serde_json::to_value(self)
            .ok()
            .and_then(|value| value.as_str().map(Into::into))
            .unwrap_or_default()
    }

    pub fn is_live(self) -> bool {
        self == Self::Open || self.has_nodes()
    }

    pub(crate) fn has_nodes(self) -> bool {
        matches!(self, Self::Won | Self::Delivered)
    }
}

impl Bid {
    /// The market made it for a site. It runs from one clearing to another.
    pub(crate) fn is_own(&self) -> bool {
        self.order.id.starts_with(OWN)
    }

    /// Pays back a delivered bid for the time that is left.
    pub(crate) fn end_early(&mut self, now: Micros, state: State) {
        let length = micros(self.order.seconds);
        let passed = length.saturating_sub(self.until.saturating_sub(now));
        let used =
            |credits: i64| (i128::from(credits) * i128::from(passed) / i128::from(length)) as i64;
        let kept = used(self.credits - self.shares.values().sum::<i64>());
        self.shares.values_mut().for_each(|share| *share = used(*share));
        (self.state, self.credits, self.until) =
            (state, kept + self.shares.values().sum::<i64>(), now);
    }

    /// Of the bundle that it won: each owner, its pool and the nodes.
    pub fn parts(&self) -> impl Iterator<Item = (&str, &str, u32)> {
        let nodes = self.bundle.iter().flat_map(|index| &self.order.bundles[*index].nodes);
        nodes.filter_map(|(resource, nodes)| {
            resource.split_once('/').map(|(site, pool)| (site, pool, *nodes))
        })
    }
}

/// Why a call changed nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BidError {
    #[error("{fault}")]
    Invalid { field: &'static str, fault: String },
    #[error("{0}")]
    Unknown(String),
    #[error(
        "the bid needs a hold of {needed} credits, and its account has {available} that are free"
    )]
    BeyondBalance { needed: i64, available: i64 },
    #[error("{0}")]
    Conflict(String),
}
