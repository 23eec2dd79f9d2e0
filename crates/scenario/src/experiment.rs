//! How `sublet validate` runs a scenario: where, on what network, with what faults, and how often.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::Fault;

/// Times are model seconds.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Experiment {
    pub run: Stage,
    pub duration: Option<f64>,
    pub speedup: Option<f64>,
    pub tolerance: Option<f64>,
    pub seeds: Vec<u64>,
    /// The runs of each seed.
    pub repeats: u32,
    #[serde(flatten)]
    pub wiring: Wiring,
    pub faults: Vec<Fault>,
}

/// What the sites of a run are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Virtual,
    Processes,
    Containers,
}

/// The network between the sites' daemons, and their clocks.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Wiring {
    #[serde(flatten)]
    pub usual: Wire,
    pub links: Vec<WiredPair>,
    /// By site, the share by which its clock is fast.
    pub skew: BTreeMap<String, f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct WiredPair {
    pub between: [String; 2],
    #[serde(flatten)]
    pub wire: Wire,
}

/// What happens to a message between two sites, in either direction.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Wire {
    pub delay: f64,
    /// The most that a message takes beyond the delay.
    pub jitter: f64,
    pub loss: f64,
}

impl Default for Experiment {
    fn default() -> Self {
        Self {
            run: Stage::Processes,
            duration: None,
            speedup: None,
            tolerance: None,
            seeds: vec![1],
            repeats: 1,
            wiring: Wiring::default(),
            faults: Vec::new(),
        }
    }
}

impl Experiment {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the sites meet nothing that the model leaves out.
    pub fn is_ideal(&self) -> bool {
        self.wiring.is_ideal() && self.faults.is_empty()
    }
}

impl Wiring {
    pub fn between(&self, one: &str, other: &str) -> Wire {
        let joins =
            |link: &&WiredPair| link.between == [one, other] || link.between == [other, one];
        self.links.iter().find(joins).map_or(self.usual, |link| link.wire)
    }

    pub fn wires(&self) -> impl Iterator<Item = &Wire> {
        [&self.usual].into_iter().chain(self.links.iter().map(|link| &link.wire))
    }

    pub fn is_ideal(&self) -> bool {
        self.wires().all(|wire| *wire == Wire::default())
            && self.skew.values().all(|skew| *skew == 0.0)
    }

    /// Between any two sites.
    pub fn set_delay(&mut self, delay: f64) {
        self.usual.delay = delay;
        self.links.iter_mut().for_each(|link| link.wire.delay = delay);
    }
}

impl Wire {
    /// The seconds that a message takes, or `None` if it is lost. `draw` gives numbers from 0 to 1.
    pub fn transit(&self, mut draw: impl FnMut() -> f64) -> Option<f64> {
        (draw() >= self.loss).then(|| self.delay + self.jitter * draw())
    }
}
