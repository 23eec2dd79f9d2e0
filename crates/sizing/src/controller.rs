//! The feedback loop of a queue: forecast the horizon, try each capacity on it, and keep only the first step.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use sublet_scenario::Queue;

/// Periods of arrivals that the forecast learns from.
const MEMORY: usize = 200;
/// The forecast is tried with the surprises of this many stretches of the past.
const PATHS: usize = 8;
/// How much of each surprise the level may take in. The forecast uses the one that has erred least.
const GAINS: [f64; 3] = [0.08, 0.2, 0.5];
/// What is left, after a period, of the level's distance from the mean.
const PERSISTENCE: f64 = 0.97;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Controller {
    /// Both have the latest period first.
    arrivals: VecDeque<u32>,
    asked: VecDeque<u32>,
}

/// One period of a future, in jobs.
struct Foreseen {
    /// Those that come after it.
    coming: f64,
    /// Those that came too lately to be late.
    early: f64,
    /// Those that came too lately to be lost.
    alive: f64,
}

/// Futures of a level that is smoothed exponentially, and sinks slowly back to the mean. Each has
/// the surprises of a stretch of the past, in proportion to the level.
fn forecast(history: &VecDeque<u32>, horizon: usize) -> Vec<Vec<f64>> {
    let past: Vec<f64> = history.iter().rev().map(|jobs| f64::from(*jobs)).collect();
    let mean = past.iter().sum::<f64>() / past.len() as f64;
    let smooth = |gain: f64| {
        let (mut level, mut error, mut ratios) = (past[0], 0.0, Vec::new());
        for jobs in &past {
            ratios.push((jobs + 0.1) / (level + 0.1));
            error += (jobs - level).powi(2);
            level += gain * (jobs - level);
        }
        (error, level, ratios)
    };
    let (_, level, ratios) =
        GAINS.map(smooth).into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
    let usual = ratios.iter().sum::<f64>() / ratios.len() as f64;
    let path = |nth: usize| {
        let next = |level: &mut f64, ahead: usize| {
            *level = mean + PERSISTENCE * (*level - mean);
            Some(*level * ratios[(nth * horizon + ahead) % ratios.len()] / usual)
        };
        (0..horizon).scan(level, next).collect()
    };
    (0..PATHS).map(path).collect()
}

impl Controller {
    /// The nodes to ask for, given the period's new jobs and all that wait, with those.
    pub fn decide(&mut self, terms: &Queue, arrivals: u64, waiting: u64) -> u32 {
        self.arrivals.push_front(arrivals.try_into().unwrap_or(u32::MAX));
        self.arrivals.truncate(MEMORY);
        self.asked.resize(terms.start_delay as usize + 1, 1);
        let paths = forecast(&self.arrivals, (terms.horizon + terms.start_delay) as usize);
        let paths: Vec<_> = paths.iter().map(|path| self.foresee(terms, path)).collect();
        let worth = |nodes: u32| {
            paths.iter().map(|path| self.roll_out(terms, nodes, waiting as f64, path)).sum::<f64>()
        };
        // Worth rises and then falls with capacity, near enough, so ever smaller steps find the top.
        let start = self.asked[0].min(terms.max);
        let (mut best_worth, mut best) = (worth(start), start);
        let mut step = (waiting.max(start.into()).min(terms.max.into()) as u32).next_power_of_two();
        while step > 0 {
            let near = [best.saturating_sub(step).max(1), best.saturating_add(step).min(terms.max)];
            match near
                .into_iter()
                .filter(|nodes| *nodes != best)
                .map(|nodes| (worth(nodes), nodes))
                .find(|(worth, _)| *worth > best_worth + 1e-9)
            {
                Some(better) => (best_worth, best) = better,
                None => step /= 2,
            }
        }
        self.asked.pop_back();
        self.asked.push_front(best);
        best
    }

    /// What holds along a path whatever the capacity.
    fn foresee(&self, terms: &Queue, path: &[f64]) -> Vec<Foreseen> {
        let past = self.arrivals.iter().map(|jobs| f64::from(*jobs));
        let latest_first: Vec<f64> = path.iter().rev().copied().chain(past).collect();
        let newest = |ahead: usize, periods: u32| {
            latest_first[path.len() - ahead..].iter().take(periods as usize).sum::<f64>()
        };
        let period = |(ahead, coming): (usize, &f64)| Foreseen {
            coming: *coming,
            early: newest(ahead, terms.wait),
            alive: terms.time_limit.map_or(f64::INFINITY, |limit| newest(ahead, limit - 1)),
        };
        path.iter().enumerate().map(period).collect()
    }

    /// The utility of taking `nodes` now, and from then on of a plain rule: give up idle nodes as fast as
    /// their cost outweighs a start, and add nodes once the queue is long enough to pay for them.
    fn roll_out(&self, terms: &Queue, nodes: u32, mut waiting: f64, path: &[Foreseen]) -> f64 {
        let (delay, most) = (terms.start_delay as usize, f64::from(terms.max));
        let mut held = Vec::with_capacity(self.asked.len() + path.len());
        held.extend(self.asked.iter().rev().map(|nodes| f64::from(*nodes)));
        let (adding, mut utility) = (terms.start_cost + terms.cost * delay as f64, 0.0);
        // Starting n nodes to clear a queue q costs n × adding, and its wait about penalty × q² / n.
        let clearing = if adding > 0.0 {
            (terms.penalty / adding)
                .sqrt()
                .max(terms.time_limit.map_or(0.0, |limit| 1.0 / f64::from(limit)))
                .min(1.0)
        } else {
            1.0
        };
        let kept = 0.5 * adding / (adding + terms.cost).max(1e-300);
        for (ahead, period) in path.iter().enumerate() {
            let before = held[held.len() - 1];
            let now = match ahead {
                0 => nodes.into(),
                _ if waiting < before => waiting + kept * (before - waiting),
                _ => before.max(clearing * waiting),
            };
            let now = now.clamp(1.0, most);
            held.push(now);
            let run = held[held.len() - 1 - delay..].iter().copied().fold(waiting, f64::min);
            waiting -= run;
            utility += terms.revenue * run
                - terms.cost * now
                - terms.start_cost * (now - before).max(0.0)
                - terms.penalty * (waiting - period.early).max(0.0);
            waiting = waiting.min(period.alive) + period.coming;
        }
        // What still waits is run later, and the nodes that it takes need no start.
        let last = held[held.len() - 1];
        let periods = (waiting / last).min(1.0 / clearing.max(1e-9));
        utility
            + waiting * (terms.revenue - terms.cost - terms.penalty * periods / 2.0).max(0.0)
            + adding * last.min(clearing * waiting)
    }
}
