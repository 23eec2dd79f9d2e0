//! Adding up parts of a history, which a site and its readers both do.

use crate::v1::HistoryPart;

impl HistoryPart {
    /// Adds a multiple of another's sums. Its ends and its detail stay.
    #[doc(hidden)]
    pub fn add(&mut self, other: &Self, weight: f64) {
        self.seconds += weight * other.seconds;
        self.observed_seconds += weight * other.observed_seconds;
        self.changes += weight * other.changes;
        self.jobs += weight * other.jobs;
        self.reconfigured_micros = self.reconfigured_micros.max(other.reconfigured_micros);
        for (name, more) in &other.workloads {
            let sums = self.workloads.entry(name.clone()).or_default();
            sums.demand_node_seconds += weight * more.demand_node_seconds;
            sums.short_node_seconds += weight * more.short_node_seconds;
            sums.borrowed_node_seconds += weight * more.borrowed_node_seconds;
            sums.extra_cost += weight * more.extra_cost;
            sums.borrowings += weight * more.borrowings;
        }
        for (name, more) in &other.holders {
            let sums = self.holders.entry(name.clone()).or_default();
            sums.pool.clone_from(&more.pool);
            sums.node_seconds += weight * more.node_seconds;
            sums.moves += weight * more.moves;
            sums.moves_ended += weight * more.moves_ended;
            sums.move_seconds += weight * more.move_seconds;
        }
        for (lender, more) in &other.borrowed_node_seconds {
            *self.borrowed_node_seconds.entry(lender.clone()).or_default() += weight * more;
        }
    }

    /// The share of it that lies in a period.
    #[doc(hidden)]
    pub fn share_in(&self, [from, to]: [u64; 2]) -> f64 {
        let shared = self.to_micros.min(to).saturating_sub(self.from_micros.max(from));
        shared as f64 / self.to_micros.saturating_sub(self.from_micros).max(1) as f64
    }
}
