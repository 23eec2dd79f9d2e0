//! More or less load, and more or less varied, than a demand model or a recording has.

use crate::{Demand, Levels, Scenario, Time, limits};

const MOST_STEPS: usize = 200;

/// Of the shares of time with these moments, the nearest to `shares` in relative entropy. They are
/// `shares` times `exp(a x + b x²)`, and Newton's method finds `a` and `b`. `None` if there are none.
fn bend(nodes: &[u32], shares: &[f64], mean: f64, variance: Option<f64>) -> Option<Vec<f64>> {
    let scale = f64::from(*nodes.iter().max()?).max(1.0);
    let misses = |nodes: &u32| {
        let off = (f64::from(*nodes) - mean) / scale;
        [off, variance.map_or(0.0, |variance| off * off - variance / (scale * scale))]
    };
    let misses: Vec<[f64; 2]> = nodes.iter().map(misses).collect();
    let bent = |[a, b]: [f64; 2]| -> Vec<f64> {
        shares.iter().zip(&misses).map(|(share, [x, y])| share * (a * x + b * y).exp()).collect()
    };
    let mut bends = [0.0; 2];
    for _ in 0..MOST_STEPS {
        let weights = bent(bends);
        let sum: f64 = weights.iter().sum();
        let moment = |term: fn(f64, f64) -> f64| {
            weights.iter().zip(&misses).map(|(w, [x, y])| w * term(*x, *y)).sum::<f64>() / sum
        };
        let (x, y) = (moment(|x, _| x), moment(|_, y| y));
        if x.abs() + y.abs() < 1e-7 {
            return Some(weights.iter().map(|weight| weight / sum).collect());
        }
        let (xx, xy, yy) =
            (moment(|x, _| x * x) + 1e-12, moment(|x, y| x * y), moment(|_, y| y * y) + 1e-12);
        let step =
            [yy * x - xy * y, xx * y - xy * x].map(|numerator| numerator / (xx * yy - xy * xy));
        let tries = (0..40).map(|halvings| {
            [0, 1].map(|index| bends[index] - step[index] / f64::from(halvings).exp2())
        });
        bends = tries.into_iter().find(|bends| bent(*bends).iter().sum::<f64>() <= sum)?;
    }
    None
}

/// The mean and the variance of demands, each with its weight.
fn moments(weighted: impl Iterator<Item = (u32, f64)> + Clone) -> [f64; 2] {
    let moment = |power| {
        weighted.clone().map(|(nodes, weight)| f64::from(nodes).powi(power) * weight).sum::<f64>()
    };
    let mean = moment(1) / moment(0);
    [mean, (moment(2) / moment(0) - mean * mean).max(0.0)]
}

impl Levels {
    fn has_one_row(&self) -> bool {
        self.transitions.iter().all(|row| *row == self.transitions[0])
    }

    /// The share of time at each level, in the long run.
    fn shares(&self) -> Vec<f64> {
        let (count, mut visits) = (self.nodes.len(), self.transitions[0].clone());
        // Half of each visit stays put, so that a model with a fixed period settles too.
        for _ in 0..if self.has_one_row() { 0 } else { (50_000_000 / count.pow(2)).min(20_000) } {
            let mut next: Vec<f64> = visits.iter().map(|share| share / 2.0).collect();
            for (row, visits) in self.transitions.iter().zip(&visits) {
                next.iter_mut().zip(row).for_each(|(next, odds)| *next += visits * odds / 2.0);
            }
            visits = next;
        }
        let times: Vec<f64> =
            visits.iter().zip(&self.dwell).map(|(visits, dwell)| visits * dwell.mean()).collect();
        let sum: f64 = times.iter().sum();
        times.iter().map(|time| time / sum).collect()
    }

    /// The mean and the variance of the demand, in the long run.
    pub fn moments(&self) -> [f64; 2] {
        moments(self.nodes.iter().copied().zip(self.shares()))
    }

    /// Changes the weights or, under rows of transitions, the dwells. `None` if no change is enough.
    pub(crate) fn bend(&mut self, mean: f64, variance: Option<f64>) -> Option<()> {
        let shares = self.shares();
        let bent = bend(&self.nodes, &shares, mean, variance)?;
        let factors =
            bent.iter().zip(&shares).map(|(new, old)| if *old > 0.0 { new / old } else { 1.0 });
        if self.has_one_row() {
            let weights: Vec<f64> =
                factors.zip(&self.transitions[0]).map(|(by, odds)| by * odds).collect();
            let sum: f64 = weights.iter().sum();
            self.transitions.fill(weights.iter().map(|weight| weight / sum).collect());
        } else {
            for (dwell, by) in self.dwell.iter_mut().zip(factors) {
                let (Time::Fixed(mean)
                | Time::Exponential(mean)
                | Time::Pareto { mean, .. }
                | Time::Weibull { mean, .. }) = dwell;
                *mean = (*mean * by).clamp(limits::SHORTEST_TIME, limits::LONGEST_TIME);
            }
        }
        Some(())
    }
}

impl Scenario {
    /// With every demand spread about its mean to `variance` times its variance, and then multiplied by `mean`.
    ///
    /// Demands stay whole numbers. A model's weights make up for the rounding, as far as they can.
    #[must_use]
    pub fn with_load(mut self, mean: f64, variance: f64) -> Self {
        let scaled = |nodes: u32, own: f64| {
            ((mean * (own + (f64::from(nodes) - own) * variance.sqrt())).round() as u32)
                .min(limits::DEMAND)
        };
        for demand in self.demands.values_mut().filter(|_| (mean, variance) != (1.0, 1.0)) {
            if let Demand::Levels(levels) = demand {
                let [own, spread] = levels.moments();
                levels.nodes.iter_mut().for_each(|nodes| *nodes = scaled(*nodes, own));
                let spread = spread * variance * mean * mean;
                _ = levels.bend(mean * own, Some(spread)).or_else(|| levels.bend(mean * own, None));
            }
        }
        let outages: Vec<String> = self.outages().map(str::to_owned).collect();
        for recordings in self.recordings.iter_mut() {
            for (_, trace) in
                recordings.traces.iter_mut().filter(|(name, _)| !outages.contains(name))
            {
                trace.jobs.iter_mut().for_each(|jobs| jobs.stretch *= mean);
                trace
                    .steps
                    .iter_mut()
                    .for_each(|(_, nodes)| *nodes = scaled(*nodes, trace.mean_nodes));
                trace.peak_nodes = scaled(trace.peak_nodes, trace.mean_nodes);
                let ends =
                    trace.steps.iter().skip(1).map(|step| step.0).chain([recordings.duration]);
                trace.mean_nodes =
                    moments(trace.steps.iter().zip(ends).map(|(step, end)| (step.1, end - step.0)))
                        [0];
            }
        }
        self
    }
}
