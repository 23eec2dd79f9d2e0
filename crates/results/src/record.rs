//! All that happened in one run. Times are model seconds from the start of its script.

use sublet_scenario::units::Name;

#[derive(Debug, Clone, Default)]
pub struct Record {
    /// Of the part that was measured.
    pub start: f64,
    pub end: f64,
    pub tenures: Vec<Tenure>,
    pub events: Vec<Happening>,
    pub jobs: Vec<sublet_evaluator::replay::JobRow>,
}

/// One workload's time on one node, as its workload manager was told of it.
#[derive(Debug, Clone)]
pub struct Tenure {
    /// These two are places in the scenario.
    pub workload: usize,
    pub owner: usize,
    pub node: Name,
    pub token: u64,
    pub held: f64,
    /// From when until when it could use the node.
    pub usable: Vec<[f64; 2]>,
    /// Infinite if it never did.
    pub lost: f64,
}

impl Tenure {
    pub fn end_by(&mut self, time: f64) {
        self.lost = self.lost.min(time);
        self.usable.retain(|[from, _]| *from <= time);
        self.usable.iter_mut().for_each(|[_, until]| *until = until.min(time));
    }
}

/// An event of the load, a fault, or a daemon's decision.
#[derive(Debug, Clone, Default)]
pub struct Happening {
    pub time: f64,
    pub site: String,
    pub action: String,
    /// As `site/workload`.
    pub workload: Option<String>,
    pub node: Option<String>,
    pub peer: Option<String>,
    pub token: Option<u64>,
    pub detail: String,
}
