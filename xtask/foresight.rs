//! What a queue's controller reaches of the best plan, and what any controller could.
//!
//! On one log no bound holds, since a controller might guess all of it. So the bound is for a Markov
//! chain that is fitted to the log. On that, the best of all controllers can be worked out exactly.

use rand::{RngExt, SeedableRng};
use sublet_policy::draw_weighted;
use sublet_scenario::Queue;
use sublet_sizing::{best_plan, controlled, outcome};

use crate::Result;

const PERIODS: usize = 864;
const CLASSES: usize = 10;
const SAMPLES: u64 = 40;
/// In periods of work for all nodes. A job past it counts as run at once, by a node that needs no start.
const LONGEST_QUEUE: usize = 8;

struct Chain {
    jobs: Vec<u64>,
    /// From each class to each.
    odds: Vec<Vec<f64>>,
    first: usize,
}

impl Chain {
    /// Its classes are even steps of the square root of a period's jobs.
    fn fitted(log: &[u64]) -> Self {
        let peak = log.iter().copied().max().unwrap_or(0) as f64 + 1.0;
        let class = |jobs: &u64| ((*jobs as f64 / peak).sqrt() * CLASSES as f64) as usize;
        let (mut sums, mut odds) = (vec![0.0; CLASSES], vec![vec![0.0; CLASSES]; CLASSES]);
        for (now, next) in log.iter().zip(log.iter().cycle().skip(1)) {
            sums[class(now)] += *now as f64;
            odds[class(now)][class(next)] += 1.0;
        }
        let mean = |(sum, row): (&f64, &mut Vec<f64>)| {
            let count = row.iter().sum::<f64>().max(1.0);
            row.iter_mut().for_each(|odds| *odds /= count);
            (sum / count).round() as u64
        };
        Self {
            jobs: sums.iter().zip(&mut odds).map(mean).collect(),
            odds,
            first: log.first().map_or(0, class),
        }
    }

    fn sample(&self, seed: u64, periods: usize) -> Vec<u64> {
        let mut dice = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(seed);
        let classes = std::iter::successors(Some(self.first), |now| {
            Some(draw_weighted(&self.odds[*now], dice.random()))
        });
        classes.take(periods).map(|class| self.jobs[class]).collect()
    }

    fn expected_jobs(&self, periods: usize) -> f64 {
        let earlier = |later: Vec<f64>, _| {
            let expected =
                |odds: &[f64]| odds.iter().zip(&later).map(|(odds, jobs)| odds * jobs).sum::<f64>();
            self.jobs
                .iter()
                .zip(&self.odds)
                .map(|(jobs, odds)| *jobs as f64 + expected(odds))
                .collect()
        };
        (0..periods).fold(vec![0.0; CLASSES], earlier)[self.first]
    }

    /// The expected utility of the best controller that knows the chain and the past. A start takes one period.
    fn best_controller(&self, terms: &Queue, periods: usize) -> f64 {
        let (rows, width) = (terms.max as usize, LONGEST_QUEUE * terms.max as usize + 1);
        // By class, nodes less one, and the queue that a period leaves: its penalty, and all that follows.
        let mut after = vec![vec![0.0; rows * width]; CLASSES];
        let mut before = after.clone();
        for _ in 0..periods {
            for (class, after) in after.iter_mut().enumerate() {
                after
                    .iter_mut()
                    .enumerate()
                    .for_each(|(cell, it)| *it = -terms.penalty * (cell % width) as f64);
                for (odds, next) in
                    self.odds[class].iter().zip(&before).filter(|(odds, _)| **odds > 0.0)
                {
                    after.iter_mut().zip(next).for_each(|(sum, next)| *sum += odds * next);
                }
            }
            for ((before, after), jobs) in before.iter_mut().zip(&after).zip(&self.jobs) {
                let run = |row: usize, queue: usize| {
                    let left = (queue + *jobs as usize).saturating_sub(row + 1).min(width - 1);
                    let done = queue + *jobs as usize - left;
                    (
                        terms.revenue * done as f64
                            - terms.cost * done.saturating_sub(row + 1) as f64,
                        left,
                    )
                };
                let holding = |row: usize, left: usize| {
                    after[row * width + left] - terms.cost * (row + 1) as f64
                };
                let (mut shrinking, mut growing) = (vec![f64::MIN; width], vec![f64::MIN; width]);
                for (row, before) in before.chunks_mut(width).enumerate() {
                    for (queue, (best, value)) in shrinking.iter_mut().zip(before).enumerate() {
                        let (earned, left) = run(row, queue);
                        *best = best.max(earned + holding(row, left));
                        *value = *best;
                    }
                }
                for (row, before) in before.chunks_mut(width).enumerate().rev() {
                    for (left, best) in growing.iter_mut().enumerate() {
                        *best = holding(row, left).max(*best - terms.start_cost);
                    }
                    for (queue, value) in before.iter_mut().enumerate() {
                        let (earned, left) = run(row, queue);
                        *value = value.max(earned + growing[left]);
                    }
                }
            }
        }
        before[self.first][0]
    }
}

pub fn run(log: &std::path::Path, period: f64, most_nodes: u32) -> Result<()> {
    let mut log = sublet_scenario::read_arrivals(log, Some(period))?;
    log.truncate(PERIODS);
    let chain = Chain::fitted(&log);
    for (penalty, cost) in [(1.0, 30.0), (5.0, 10.0)] {
        let mut terms = Queue::new(50.0, penalty, cost, most_nodes);
        (terms.start_cost, terms.start_delay) = (20.0, 1);
        let both = |jobs: &[u64]| {
            let plan = best_plan(&terms, jobs)?;
            Result::Ok([
                outcome(&terms, jobs, |period, _, _| plan[period]).utility,
                controlled(&terms, jobs).utility,
            ])
        };
        let ([plan, ours], mut means) = (both(&log)?, [0.0; 2]);
        for sample in (0..SAMPLES).map(|seed| chain.sample(seed, log.len())) {
            // Most of a sample's luck is in how many jobs it has.
            let luck = (terms.revenue - cost)
                * (sample.iter().sum::<u64>() as f64 - chain.expected_jobs(log.len()));
            means
                .iter_mut()
                .zip(both(&sample)?)
                .for_each(|(mean, it)| *mean += (it - luck) / SAMPLES as f64);
        }
        let bound = chain.best_controller(&terms, log.len());
        println!("Penalty {penalty}, cost {cost}");
        println!(
            "  On the log:   best plan {plan:.0}, controller {ours:.0} ({:.1}%)",
            100.0 * ours / plan
        );
        let [of_ours, of_any] = [means[1], bound].map(|utility| 100.0 * utility / means[0]);
        println!(
            "  On its chain: best plan {:.0}, controller {:.0} ({of_ours:.1}%), any controller {bound:.0} ({of_any:.1}%)",
            means[0], means[1]
        );
    }
    Ok(())
}
