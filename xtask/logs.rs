//! Made-up logs of jobs, for the example, the tests and the benchmarks.

use std::fmt::Write;

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

const DAY: f64 = 86_400.0;
const SIZES: [u32; 12] = [1, 1, 1, 2, 4, 4, 8, 16, 16, 32, 32, 64];
const RUN_TIMES: [f64; 2] = [120.0, 43_200.0];
const TIME_LIMITS: [u32; 6] = [1800, 3600, 14_400, 28_800, 43_200, 86_400];

/// A cluster whose users come by day, and are busier in some half-weeks than in others.
#[derive(Debug, Clone, Copy)]
pub struct MadeUp {
    pub seed: u64,
    /// Of 16 CPUs each.
    pub nodes: u32,
    /// The share of them that its jobs would keep busy.
    pub load: f64,
    pub days: u32,
}

/// The sites of `scenarios/jobs`.
pub const EXAMPLE: [(&str, MadeUp); 3] = [
    ("east", MadeUp { seed: 1, nodes: 16, load: 0.72, days: 28 }),
    ("north", MadeUp { seed: 2, nodes: 12, load: 0.45, days: 28 }),
    ("west", MadeUp { seed: 3, nodes: 8, load: 0.62, days: 28 }),
];

impl MadeUp {
    /// In the Standard Workload Format. It records no waits.
    pub fn log(self) -> String {
        let (mut dice, cpus, [shortest, longest]) =
            (Xoshiro256PlusPlus::seed_from_u64(self.seed), 16 * self.nodes, RUN_TIMES);
        let mean_size = f64::from(SIZES.iter().sum::<u32>()) / SIZES.len() as f64;
        let rate = self.load * f64::from(cpus)
            / (mean_size * (longest - shortest) / (longest / shortest).ln());
        let seasons: Vec<f64> =
            (0..=self.days * 2 / 7).map(|_| dice.random_range(0.6..1.4)).collect();
        let mut text = format!(
            "; Note: made up, and no real site's\n; MaxNodes: {}\n; MaxProcs: {cpus}\n",
            self.nodes
        );
        let (mut time, mut id) = (0.0, 0);
        while time < f64::from(self.days) * DAY {
            let by_day = if time % DAY < DAY / 2.0 { 1.5 } else { 0.5 };
            if id == 0
                || dice.random::<f64>() * 1.5 * 1.4
                    < by_day * seasons[(time / (3.5 * DAY)) as usize]
            {
                let (size, user) =
                    (SIZES[dice.random_range(0..SIZES.len())], dice.random_range(1..=12));
                let run_time = (shortest * (longest / shortest).powf(dice.random())) as u32;
                let limit = TIME_LIMITS
                    .into_iter()
                    .find(|limit| *limit >= run_time * 3 / 2)
                    .unwrap_or(run_time);
                id += 1;
                _ = writeln!(
                    text,
                    "{id} {time:.0} -1 {run_time} {size} -1 -1 {size} {limit} -1 1 {user} 1 -1 -1 -1 -1 -1"
                );
            }
            time -= (1.0 - dice.random::<f64>()).ln() / (rate * 1.5 * 1.4);
        }
        text
    }
}
