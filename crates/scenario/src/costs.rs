//! Prices and set-up times.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{Facts, Rule, WorkloadFacts, limits};

/// Prices and set-up times. A site's override the file's, then a pool's, then a workload's.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Costs {
    /// The price of a borrowed node, per second.
    pub remote_node: f64,
    /// That price by lender, where it differs.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub remote_node_from: BTreeMap<String, f64>,
    /// Seconds to set a node up for a workload of its own site.
    pub local_move: f64,
    /// Seconds to set a node up for another site's workload.
    pub remote_move: f64,
    /// Further seconds, if the node is taken from another workload.
    pub busy_move: f64,
    /// What its owner pays for a node per second, in any state.
    pub node: f64,
    /// What it pays on top of that while a workload holds the node.
    pub busy_node: f64,
    /// A further cost per second for each workload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extra: Option<Rule>,
}

impl Default for Costs {
    fn default() -> Self {
        Self {
            remote_node: 0.0,
            remote_node_from: BTreeMap::new(),
            local_move: 2.0,
            remote_move: 12.0,
            busy_move: 0.0,
            node: 0.0,
            busy_node: 0.0,
            extra: None,
        }
    }
}

impl Costs {
    /// The price of a node from this lender, per second.
    pub fn rent(&self, lender: &str) -> f64 {
        self.remote_node_from.get(lender).copied().unwrap_or(self.remote_node)
    }

    /// The seconds of one move.
    pub fn move_time(&self, remote: bool, busy: bool) -> f64 {
        (if remote { self.remote_move } else { self.local_move })
            + if busy { self.busy_move } else { 0.0 }
    }

    /// What `extra` comes to per second, which is never below zero.
    #[doc(hidden)]
    pub fn extra_rate(&self, workload: WorkloadFacts<'_>) -> f64 {
        let rate = |rule: &Rule| {
            rule.number(&Facts { workload, ..Facts::default() }).clamp(0.0, limits::NUMBER)
        };
        self.extra.as_ref().map_or(0.0, rate)
    }
}
