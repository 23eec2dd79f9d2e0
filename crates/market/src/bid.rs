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
    /// Its nodes did not all come, and it paid only for the time that it had the others.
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
    /// Why it was lost, or what is unusual about its payment.
    #[serde(default)]
    pub reason: String,
    /// Once nodes have come: the time up to which sites have said that they are there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vouched: Option<Micros>,
    /// Before the whole bundle is there, for each of its parts: the nodes that have come, and their node-seconds so far.
    #[serde(default, skip_serializing_if = "is_left_unstored")]
    pub arrived: Vec<(u32, f64)>,
}

/// A bid is one record of limited size.
fn is_left_unstored(arrived: &[(u32, f64)]) -> bool {
    !(1..=16).contains(&arrived.len())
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
    pub(crate) fn open(number: u64, order: Order, credits: i64, until: Micros) -> Self {
        let (bundle, shares, reason, vouched, arrived) = Default::default();
        Self {
            number,
            order,
            state: State::Open,
            bundle,
            credits,
            shares,
            until,
            reason,
            vouched,
            arrived,
        }
    }

    pub(crate) fn note(&mut self, remark: &str) {
        self.reason += if self.reason.is_empty() { "" } else { "; " };
        self.reason += remark;
    }

    /// The market made it for a site. It runs from one clearing to another.
    pub(crate) fn is_own(&self) -> bool {
        self.order.id.starts_with(OWN)
    }

    /// Pays back all but the time that has `passed` of the whole bundle, and that for which parts of it were
    /// held before. Each owner is paid for its own nodes.
    fn pay_for(&mut self, passed: Micros) {
        let length = micros(self.order.seconds);
        let used = |credits: i64, owner: Option<&str>| {
            let parts =
                || self.parts().enumerate().filter(|(_, part)| owner.is_none_or(|it| it == part.0));
            let held = parts().filter_map(|(index, _)| Some(self.arrived.get(index)?.1));
            let sold = parts().map(|(_, part)| f64::from(part.2) * self.order.seconds);
            let early = (credits as f64 * held.sum::<f64>() / sold.sum::<f64>()).round() as i64;
            let whole = (i128::from(credits) * i128::from(passed) / i128::from(length)) as i64;
            (early + whole).min(credits)
        };
        let kept = used(self.credits - self.shares.values().sum::<i64>(), None);
        let shares =
            self.shares.iter().map(|(owner, share)| (owner.clone(), used(*share, Some(owner))));
        self.shares = shares.collect();
        self.credits = kept + self.shares.values().sum::<i64>();
    }

    /// Pays back a delivered bid for the time after `end`.
    pub(crate) fn pay_until(&mut self, end: Micros) {
        self.pay_for(micros(self.order.seconds).saturating_sub(self.until.saturating_sub(end)));
    }

    /// Counts the time up to `end` for the nodes that have come. None counts for longer than the bid lasts.
    pub(crate) fn count_arrived(&mut self, end: Micros) {
        let seconds = end.saturating_sub(self.vouched.unwrap_or(end)) as f64 / 1e6;
        for (nodes, sum) in &mut self.arrived {
            let nodes = f64::from(*nodes);
            *sum = sum.max((*sum + nodes * seconds).min(nodes * self.order.seconds));
        }
    }

    /// Ends a bid that never came whole.
    pub(crate) fn refund(&mut self) {
        self.pay_for(0);
        self.state = State::Refunded;
        if self.credits > 0 {
            self.note("only some nodes came, and it paid for the time that it had those");
        }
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
