//! A bound on what a plan has yet to lose.
//!
//! Let jobs pay a price for a node in each period, and nodes earn it. Then each job and each node can
//! be planned alone. Any prices give a true bound; those of the plan with fractions of nodes give the best.

use super::Planner;
use super::hinges::{Hinge, multipliers};

/// With more, the prices take too much memory.
const MOST_PERIODS: usize = 200_000;

/// At least this much is still to be lost from a state.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Bound {
    pub per_row: f64,
    pub per_job: f64,
    pub rest: f64,
}

/// From the start of one period.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Outlook {
    /// By the capacity of the period before.
    pub before: Bound,
    /// By its own, once the starts for that are paid.
    pub chosen: Bound,
}

impl Bound {
    pub fn of(self, row: usize, queue: u64) -> f64 {
        self.per_row * row as f64 + self.per_job * queue as f64 + self.rest
    }
}

impl Planner<'_> {
    /// For each period: the price of a node, and the part of the penalty that a queued job pays.
    fn prices(&self) -> Vec<[f64; 2]> {
        let (terms, periods) = (self.terms, self.periods());
        let barred =
            2.0 * (terms.revenue + terms.cost + self.adding + terms.penalty * periods as f64);
        // The variables are each period's row and the queue after it, by turns.
        let hinges = |period: usize| {
            let hinge = |weight, [row_before, queue_before, row, queue]: [f64; 4], constant| {
                let (first, factors) = match period {
                    0 => (0, [row, queue, 0.0]),
                    _ if row_before != 0.0 => (2 * period - 2, [row_before, 0.0, row]),
                    _ => (2 * period - 1, [queue_before, row, queue]),
                };
                Hinge { weight, first, factors, constant }
            };
            [
                hinge(barred, [0.0, 1.0, -1.0, -1.0], self.newest(period, 1) as f64 - 1.0),
                hinge(
                    terms.penalty,
                    [0.0, 0.0, 0.0, 1.0],
                    -(self.newest(period, terms.wait) as f64),
                ),
                hinge(self.adding, [-1.0, 0.0, 1.0, 0.0], 0.0),
                hinge(barred, [0.0, 0.0, 0.0, -1.0], 0.0),
                hinge(barred, [0.0, 0.0, -1.0, 0.0], 0.0),
                hinge(barred, [0.0, 0.0, 1.0, 0.0], 1.0 - self.open_rows(period) as f64),
            ]
        };
        let mut costs = [terms.cost, 0.0].repeat(periods);
        costs[2 * periods - 1] = terms.revenue;
        let hinges = Vec::from_iter((0..periods).flat_map(hinges));
        let found = multipliers(&hinges, &costs, terms.cost + terms.penalty);
        found.chunks(6).map(|prices| [prices[0], prices[1]]).collect()
    }

    /// One for each period, and one for the end. `None` where it would not pay, or jobs can be lost.
    pub(super) fn outlooks(&self) -> Option<Vec<Outlook>> {
        let (terms, others) = (self.terms, (self.rows - 1) as f64);
        let is_worth_it = self.adding > 0.0
            && terms.penalty > 0.0
            && (1..=MOST_PERIODS).contains(&self.periods());
        if terms.time_limit.is_some() || !is_worth_it {
            return None;
        }
        // What is still to be lost by a node that is held, by one that is not, by a queued job, and by all else.
        let (mut held, mut unheld, mut per_job, mut rest) = (0.0_f64, 0.0_f64, terms.revenue, 0.0);
        let end = Bound { per_job, ..Bound::default() };
        let mut all = vec![Outlook { before: end, chosen: end }];
        for (period, [price, penalty]) in self.prices().into_iter().enumerate().rev() {
            per_job = price.min(penalty + per_job);
            rest += terms.cost - price + per_job * self.newest(period, 1) as f64
                - penalty * self.newest(period, terms.wait) as f64;
            let bound = |held: f64, unheld: f64| Bound {
                per_row: held - unheld,
                per_job,
                rest: rest + others * unheld,
            };
            let kept = terms.cost - price + held;
            let chosen = bound(kept, unheld);
            held = kept.min(unheld);
            if self.open_rows(period) > 1 {
                unheld = unheld.min(self.adding + kept);
            }
            all.push(Outlook { before: bound(held, unheld), chosen });
        }
        all.reverse();
        Some(all)
    }
}
