//! Intervals, by drawing whole weeks again. Waits within a week hang together, and so do the sites' in it.

use rand::RngExt;
use sublet_policy::Seed;
use sublet_scenario::Scenario;
use sublet_scenario::units::{Micros, micros};

const WEEK: Micros = 7 * 86_400_000_000;
const FEWEST_WEEKS: usize = 3;
const DRAWS: usize = 1000;

/// For each week, the waits of the jobs submitted in it, and their number. Days left over go to the last.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Weeks(Vec<(f64, u64)>);

/// Draws of as many weeks as there are. Each says how often it has each week.
#[derive(Debug, Clone)]
pub struct Resampling(Vec<Vec<u32>>);

impl Weeks {
    pub(super) fn of(scenario: &Scenario) -> Self {
        let duration = scenario.recordings.as_ref().map_or(0.0, |recordings| recordings.duration);
        let weeks = (micros(duration - scenario.warm_up) + WEEK / 2) / WEEK;
        Self(vec![(0.0, 0); weeks.max(1) as usize])
    }

    pub(super) fn add(&mut self, submitted: Micros, wait: f64) {
        let week = ((submitted / WEEK) as usize).min(self.0.len() - 1);
        self.0[week] = (self.0[week].0 + wait, self.0[week].1 + 1);
    }

    /// How many there are.
    #[expect(clippy::len_without_is_empty, reason = "there is always one")]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The mean wait in a draw.
    pub fn mean(&self, draw: &[u32]) -> f64 {
        let weighted =
            self.0.iter().zip(draw).map(|((waits, jobs), times)| {
                (waits * f64::from(*times), jobs * u64::from(*times))
            });
        let (waits, jobs) = weighted.fold((0.0, 0), |sum, week| (sum.0 + week.0, sum.1 + week.1));
        waits / jobs.max(1) as f64
    }
}

impl Resampling {
    /// The same number and seed give the same draws.
    pub fn new(weeks: usize, seed: u64) -> Self {
        let mut dice = Seed(seed).of("weeks").stream();
        let draw = |_| {
            let mut times = vec![0; weeks];
            (0..weeks).for_each(|_| times[dice.random_range(0..weeks)] += 1);
            times
        };
        Self((0..if weeks < FEWEST_WEEKS { 0 } else { DRAWS }).map(draw).collect())
    }

    /// What holds 95% of the draws' values. `None` with too few weeks.
    pub fn interval(&self, value: impl Fn(&[u32]) -> f64) -> Option<[f64; 2]> {
        let mut values: Vec<f64> = self.0.iter().map(|draw| value(draw)).collect();
        values.sort_by(f64::total_cmp);
        let tail = values.len() / 40;
        Some([*values.get(tail)?, values[values.len() - 1 - tail]])
    }
}
