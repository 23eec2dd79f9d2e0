//! The feedback loop of a queue: forecast the horizon, try each capacity on it, and keep only the first step.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use sublet_scenario::Queue;

/// Periods of arrivals that the forecast learns from.
const MEMORY: usize = 200;
/// The forecast is tried with the surprises of this many stretches of the past.
const PATHS: usize = 4;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Controller {
    /// Both have the latest period first.
    arrivals: VecDeque<u32>,
    asked: VecDeque<u32>,
}

/// Arrivals that fall back from their present level to their mean, by their own correlation.
struct Forecast {
    expected: Vec<f64>,
    paths: Vec<Vec<f64>>,
}

impl Forecast {
    fn new(history: &VecDeque<u32>, horizon: usize) -> Self {
        let past: Vec<f64> = history.iter().map(|jobs| f64::from(*jobs)).collect();
        let mean = past.iter().sum::<f64>() / past.len() as f64;
        let covariance = |lag: usize| {
            past.iter()
                .zip(past.iter().skip(lag))
                .map(|(a, b)| (a - mean) * (b - mean))
                .sum::<f64>()
        };
        let memory = (covariance(1) / covariance(0).max(1e-9)).clamp(0.0, 0.98);
        let path = |surprise: &dyn Fn(usize) -> f64| {
            let next = |level: &mut f64, ahead: usize| {
                *level = (mean + memory * (*level - mean) + surprise(ahead)).max(0.0);
                Some(*level)
            };
            (0..horizon).scan(past[0], next).collect::<Vec<f64>>()
        };
        let surprise = |at: usize| {
            past.get(at + 1).map_or(0.0, |before| past[at] - mean - memory * (before - mean))
        };
        let paths = (0..PATHS)
            .map(|nth| path(&|ahead| surprise(((nth + 1) * horizon - 1 - ahead) % past.len())))
            .collect();
        Self { expected: path(&|_| 0.0), paths }
    }
}

impl Controller {
    /// The nodes to ask for, given the period's new jobs and all that wait, with those.
    pub fn decide(&mut self, terms: &Queue, arrivals: u64, waiting: u64) -> u32 {
        self.arrivals.push_front(arrivals.try_into().unwrap_or(u32::MAX));
        self.arrivals.truncate(MEMORY);
        self.asked.resize(terms.start_delay as usize + 1, 1);
        let forecast = Forecast::new(&self.arrivals, (terms.horizon + terms.start_delay) as usize);
        let worth = |nodes: u32| {
            forecast
                .paths
                .iter()
                .map(|path| self.roll_out(terms, nodes, waiting as f64, path, &forecast.expected))
                .sum::<f64>()
        };
        // Worth rises and then falls with capacity, near enough, so ever smaller steps find the top.
        let start = self.asked[0].min(terms.max);
        let (mut best, mut step) = (
            (worth(start), start),
            (waiting.max(start.into()).min(terms.max.into()) as u32).next_power_of_two(),
        );
        while step > 0 {
            let near =
                [best.1.saturating_sub(step).max(1), best.1.saturating_add(step).min(terms.max)];
            match near
                .into_iter()
                .filter(|it| *it != best.1)
                .map(|it| (worth(it), it))
                .find(|it| it.0 > best.0 + 1e-9)
            {
                Some(better) => best = better,
                None => step /= 2,
            }
        }
        self.asked.pop_back();
        self.asked.push_front(best.1);
        best.1
    }

    /// The utility of taking `nodes` now, and of then keeping what the queue can use and adding what the forecast calls for.
    fn roll_out(
        &self,
        terms: &Queue,
        nodes: u32,
        mut waiting: f64,
        path: &[f64],
        expected: &[f64],
    ) -> f64 {
        let (delay, most) = (terms.start_delay as usize, f64::from(terms.max));
        let mut held: Vec<f64> = self.asked.iter().rev().map(|it| f64::from(*it)).collect();
        let jobs = |ahead: usize, back: usize| match back.checked_sub(ahead) {
            Some(past) => self.arrivals.get(past).map_or(0.0, |it| f64::from(*it)),
            None => path[ahead - back - 1],
        };
        let newest = |ahead: usize, periods: u32| {
            (0..periods as usize).map(|back| jobs(ahead, back)).sum::<f64>()
        };
        let (adding, mut utility) = (terms.start_cost + terms.cost * delay as f64, 0.0);
        for ahead in 0..path.len() {
            let before = held[held.len() - 1];
            // Starting n nodes to clear a queue q costs n × adding, and its wait costs penalty × q² / 2n.
            let clearing = if adding > 0.0 {
                (waiting * (terms.penalty / (2.0 * adding)).sqrt()).min(waiting)
            } else {
                waiting
            };
            let wanted = (expected[ahead].min(waiting) + clearing).min(waiting.max(1.0));
            let now = match ahead {
                0 => nodes.into(),
                _ if ahead <= delay => before,
                _ => before.min(waiting).max(wanted).clamp(1.0, most),
            };
            held.push(now);
            let run = held[held.len() - 1 - delay..].iter().copied().fold(waiting, f64::min);
            waiting -= run;
            utility += terms.revenue * run
                - terms.cost * now
                - terms.start_cost * (now - before).max(0.0)
                - terms.penalty * (waiting - newest(ahead, terms.wait)).max(0.0);
            waiting =
                terms.time_limit.map_or(waiting, |limit| waiting.min(newest(ahead, limit - 1)))
                    + path[ahead];
        }
        // What still waits can be run later, at a node's cost.
        utility + waiting * (terms.revenue - terms.cost - terms.penalty).clamp(0.0, terms.revenue)
    }
}
