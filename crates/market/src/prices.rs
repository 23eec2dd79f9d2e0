//! Two ways to set the price of a commodity. Both work on logarithms, so that prices stay above zero.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::linear::solve;

/// With nobody to sell to, a price would otherwise fall for ever.
const RANGE: [f64; 2] = [1e-3, 1e12];
const NEWTON_STEPS: usize = 4;
/// Demand moves in whole jobs, so its slope is taken over this much change in a price.
const POLL_WIDTH: f64 = 0.1;
const LARGEST_MOVE: f64 = 0.25;
const HISTORY: usize = 16;

fn moved(price: f64, by: f64) -> f64 {
    (price * by.clamp(-LARGEST_MOVE, LARGEST_MOVE).exp()).clamp(RANGE[0], RANGE[1])
}

/// Smale's method: Newton steps, turned by the sign of the Jacobian's determinant. `excess` polls every agent.
pub(crate) fn smale<const N: usize>(
    mut prices: [f64; N],
    excess: impl Fn([f64; N]) -> [f64; N],
) -> [f64; N] {
    let size = |excess: [f64; N]| excess.iter().map(|excess| excess * excess).sum::<f64>();
    let mut now = excess(prices);
    for _ in 0..NEWTON_STEPS {
        if size(now) == 0.0 {
            break;
        }
        let nudged = |commodity: usize, by: f64| {
            excess(std::array::from_fn(|other| {
                if other == commodity { moved(prices[other], by) } else { prices[other] }
            }))
        };
        let columns: [[[f64; N]; 2]; N] = std::array::from_fn(|commodity| {
            [nudged(commodity, POLL_WIDTH), nudged(commodity, -POLL_WIDTH)]
        });
        let rows = (0..N).map(|row| {
            columns
                .iter()
                .map(|[up, down]| (down[row] - up[row]) / (2.0 * POLL_WIDTH))
                .chain([now[row]])
                .collect()
        });
        let newton = solve(rows.collect()).map(|(step, determinant)| {
            {
                // Shortened as a whole, so that it keeps its direction.
                let longest =
                    step.iter().fold(LARGEST_MOVE, |longest, change| change.abs().max(longest));
                step.iter()
                    .map(|change| change * determinant.signum() * LARGEST_MOVE / longest)
                    .collect::<Vec<_>>()
            }
        });
        // On a plateau the Jacobian says nothing, and far off it may lead a price towards zero. So each
        // price may also just follow its own excess.
        let downhill = now.map(|excess| LARGEST_MOVE * excess / (excess.abs() + 1.0)).to_vec();
        let tries = newton.iter().chain([&downhill]).flat_map(|step| {
            [1.0, 0.3].map(|share| {
                std::array::from_fn(|commodity| moved(prices[commodity], share * step[commodity]))
            })
        });
        let Some(better) = tries
            .map(|trial| (trial, excess(trial)))
            .filter(|trial| size(trial.1) < size(now))
            .min_by(|a, b| size(a.1).total_cmp(&size(b.1)))
        else {
            // A plateau must be crossed, but more than one step at a time would make a price spike.
            let trial =
                std::array::from_fn(|commodity| moved(prices[commodity], downhill[commodity]));
            return if size(excess(trial)) <= size(now) { trial } else { prices };
        };
        (prices, now) = better;
    }
    prices
}

/// The First Bank of G, for one commodity. It sees only what was asked and offered at the prices that it posted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BankOfG {
    pub price: f64,
    /// Logarithms of prices, each with its excess of demand as a share of demand and supply together.
    history: VecDeque<[f64; 2]>,
}

impl BankOfG {
    pub fn new(price: f64) -> Self {
        Self { price, history: VecDeque::new() }
    }

    /// It feels its way while the excess keeps one sign. After that it moves to the root of a parabola through its history.
    pub fn observe(&mut self, demand: f64, supply: f64) {
        let (here, excess) = (self.price.ln(), (demand - supply) / (demand + supply).max(1.0));
        self.history.push_front([here, excess]);
        self.history.truncate(HISTORY);
        let sum = |term: &dyn Fn(f64, f64) -> f64| {
            self.history.iter().map(|[price, excess]| term(price - here, *excess)).sum::<f64>()
        };
        let rows = (0..3).map(|row| {
            (0..3)
                .map(|column| sum(&|x, _| x.powi(row + column)))
                .chain([sum(&|x, y| x.powi(row) * y)])
                .collect()
        });
        let is_bracketed = self.history.iter().any(|past| past[1] * excess < 0.0);
        let root = solve(rows.collect()).filter(|_| is_bracketed).map(|(fit, _)| {
            2.0 * fit[0] / ((fit[1] * fit[1] - 4.0 * fit[2] * fit[0]).sqrt() - fit[1])
        });
        let groping = LARGEST_MOVE * excess;
        self.price = moved(
            self.price,
            root.filter(|root| (0.0..=1.0).contains(&(root / groping))).unwrap_or(groping),
        );
    }
}
