//! The feedback loop of a queue: forecast the horizon, try each capacity on it, and keep only the first step.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use sublet_scenario::Queue;

use crate::{greatest, least};

/// Periods of arrivals that the forecast learns from.
const MEMORY: usize = 200;
/// The forecast is tried with the surprises of this many stretches of the past.
const PATHS: usize = 8;
/// How much of each surprise the level may take in. The forecast uses the one that has erred least.
const GAINS: [f64; 3] = [0.08, 0.2, 0.5];
/// What is left, after a period, of the level's distance from the mean.
const PERSISTENCE: f64 = 0.97;
/// The most by which a period counts for less than the one before. The rule that is played out is
/// cruder than the controller, so what it does far ahead must not decide the present.
const FADING: f64 = 0.1;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Controller {
    /// Both have the latest period first.
    arrivals: VecDeque<u32>,
    asked: VecDeque<u32>,
}

/// A figure in each of the futures, which the processor then works on together.
type Each = [f64; PATHS];

/// One period of the futures, in jobs.
struct Foreseen {
    /// Those that come after it.
    coming: Each,
    /// Those that came too lately to be late.
    early: Each,
    /// Those that came too lately to be lost.
    alive: Each,
}

#[inline(always)]
fn each(of: impl FnMut(usize) -> f64) -> Each {
    std::array::from_fn(of)
}

/// Futures of a level that is smoothed exponentially, and sinks slowly back to the mean. Each has
/// the surprises of a stretch of the past, in proportion to the level.
fn forecast(history: &VecDeque<u32>, horizon: usize) -> Vec<Each> {
    let past: Vec<f64> = history.iter().rev().map(|jobs| f64::from(*jobs)).collect();
    let mean = past.iter().sum::<f64>() / past.len() as f64;
    let (mut levels, mut errors) = ([past[0]; GAINS.len()], [0.0; GAINS.len()]);
    let smooth = |jobs: &f64| {
        let before = levels;
        for (index, gain) in GAINS.iter().enumerate() {
            errors[index] += (jobs - before[index]).powi(2);
            levels[index] += gain * (jobs - before[index]);
        }
        before
    };
    let expected: Vec<_> = past.iter().map(smooth).collect();
    let best = (0..GAINS.len()).min_by(|a, b| errors[*a].total_cmp(&errors[*b])).unwrap_or(0);
    let ratios =
        past.iter().zip(&expected).map(|(jobs, levels)| (jobs + 0.1) / (levels[best] + 0.1));
    let ratios: Vec<f64> = ratios.collect();
    let usual = ratios.iter().sum::<f64>() / ratios.len() as f64;
    let next = |level: &mut f64, ahead: usize| {
        *level = mean + PERSISTENCE * (*level - mean);
        Some(each(|nth| *level * ratios[(nth * horizon + ahead) % ratios.len()] / usual))
    };
    (0..horizon).scan(levels[best], next).collect()
}

impl Controller {
    /// The nodes to ask for, given the period's new jobs and all that wait, with those.
    pub fn decide(&mut self, terms: &Queue, arrivals: u64, waiting: u64) -> u32 {
        self.arrivals.push_front(arrivals.try_into().unwrap_or(u32::MAX));
        self.arrivals.truncate(MEMORY);
        self.asked.resize(terms.start_delay as usize + 1, 1);
        let paths = self
            .foresee(terms, forecast(&self.arrivals, (terms.horizon + terms.start_delay) as usize));
        let mut tried = Vec::<(u32, f64)>::new();
        let mut worth = |nodes: u32| match tried.iter().find(|(known, _)| *known == nodes) {
            Some((_, worth)) => *worth,
            None => tried.push_mut((nodes, self.roll_out(terms, nodes, waiting as f64, &paths))).1,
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

    /// What holds along the paths whatever the capacity.
    fn foresee(&self, terms: &Queue, paths: Vec<Each>) -> Vec<Foreseen> {
        let known =
            (terms.wait.max(terms.time_limit.unwrap_or(0)) as usize).min(self.arrivals.len());
        let past = self.arrivals.range(..known).rev().map(|jobs| [f64::from(*jobs); PATHS]);
        let mut sums = vec![[0.0; PATHS]];
        for jobs in past.chain(paths.iter().copied()) {
            sums.push(each(|path| sums[sums.len() - 1][path] + jobs[path]));
        }
        let newest = |ahead: usize, periods: u32| {
            let (end, start) =
                (sums[known + ahead], sums[(known + ahead).saturating_sub(periods as usize)]);
            each(|path| end[path] - start[path])
        };
        let period = |(ahead, coming): (usize, Each)| Foreseen {
            coming,
            early: newest(ahead, terms.wait),
            alive: terms
                .time_limit
                .map_or([f64::INFINITY; PATHS], |limit| newest(ahead, limit - 1)),
        };
        paths.into_iter().enumerate().map(period).collect()
    }

    /// The utility of taking `nodes` now, and from then on of a plain rule: give up idle nodes as fast as
    /// their cost outweighs a start, give up those that will soon be idle, and add nodes once the queue
    /// is long enough to pay for them.
    fn roll_out(&self, terms: &Queue, nodes: u32, waiting: f64, paths: &[Foreseen]) -> f64 {
        let (delay, most) = (terms.start_delay as usize, f64::from(terms.max));
        let mut held = Vec::with_capacity(self.asked.len() + paths.len());
        held.extend(self.asked.iter().rev().map(|nodes| [f64::from(*nodes); PATHS]));
        let adding = terms.start_cost + terms.cost * delay as f64;
        let (mut waiting, mut utility) = ([waiting; PATHS], [0.0; PATHS]);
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
        // Where starts are dear, they pay back slowly: it then looks further, and keeps more in reserve.
        let (fading, reserve) =
            ((5.0 * clearing.powi(2)).min(FADING), (0.015 / clearing.powi(2)).clamp(0.8, 1e9));
        let soon = &paths[..paths.len().min(8)];
        let level =
            soon.iter().flat_map(|period| period.coming).sum::<f64>() / (soon.len() * PATHS) as f64;
        let (margin, mut weight) = ((terms.revenue - terms.cost).max(0.0), 1.0);
        for (ahead, period) in paths.iter().enumerate() {
            let (before, fading) =
                (held[held.len() - 1], if ahead + 1 < delay { 0.0 } else { fading });
            let by_rule = |path: usize| {
                let (waiting, before) = (waiting[path], before[path]);
                // At most one of these is above zero, since `clearing` is at most 1.
                let idle = greatest(before - waiting, 0.0);
                let added = greatest(clearing * waiting - before, 0.0);
                let enough = least(reserve * level + clearing * waiting, most);
                greatest(least(before - (1.0 - kept) * idle + added, enough), 1.0)
            };
            let now = if ahead == 0 { [f64::from(nodes); PATHS] } else { each(by_rule) };
            held.push(now);
            let started = held[held.len() - 1 - delay..].iter();
            let run = started.fold(waiting, |run, held| each(|path| least(run[path], held[path])));
            for path in 0..PATHS {
                let left = waiting[path] - run[path];
                let earned = terms.revenue * run[path]
                    - terms.cost * now[path]
                    - terms.start_cost * greatest(now[path] - before[path], 0.0)
                    - terms.penalty * greatest(left - period.early[path], 0.0);
                // What fades is replaced by a guess: each job is run some time, and half the nodes save a start.
                let left = least(left, period.alive[path]);
                utility[path] +=
                    weight * (earned + fading * (margin * left + 0.5 * adding * now[path]));
                waiting[path] = left + period.coming[path];
            }
            weight *= 1.0 - fading;
        }
        // What still waits is run later, and the nodes that it takes need no start.
        let in_the_end = |path: usize| {
            let (last, waiting) = (held[held.len() - 1][path], waiting[path]);
            let periods = (waiting / last).min(1.0 / clearing.max(1e-9));
            let later = waiting * (margin - terms.penalty * periods / 2.0).max(0.0);
            utility[path] + weight * (later + adding * last.min(clearing * waiting))
        };
        (0..PATHS).map(in_the_end).sum()
    }
}
