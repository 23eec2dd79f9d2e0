//! From a recording to a demand model.

use std::collections::BTreeMap;

use serde::Serialize;
use statrs::function::gamma::ln_gamma;
use sublet_scenario::{Recorded, Time};

const DAY: f64 = 86_400.0;
/// A shape must make the dwells this much likelier, in logarithms, than the exponential does.
const EVIDENCE: f64 = 4.0;
const FEWEST_DWELLS: usize = 20;
const NOTABLE_CORRELATION: f64 = 0.3;

/// One level of a fitted model.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Level {
    /// The nodes that it needs: the mean of the demands that it stands for.
    pub nodes: u32,
    /// The recording's share of time there.
    pub share: f64,
    /// How often the recording came there.
    pub visits: usize,
    /// The likeliest distribution of those that have the recorded mean.
    pub dwell: Time,
    /// The probability of each next level.
    pub transitions: Vec<f64>,
}

/// A demand model, beside the recording that it came from.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Fit {
    /// From the lowest up.
    pub levels: Vec<Level>,
    /// The mean and the deviation of the recorded demand.
    pub recorded: [f64; 2],
    /// The same for the model.
    pub fitted: [f64; 2],
    /// What the model misses.
    pub warnings: Vec<String>,
}

/// Each demand with how long it lasted.
fn spans(data: &Recorded) -> impl Iterator<Item = (u32, f64)> {
    let steps = &data.recording.steps;
    let ends = steps.iter().skip(1).map(|(time, _)| *time).chain([data.duration]);
    steps.iter().zip(ends).map(|((start, nodes), end)| (*nodes, end - start))
}

fn moments(shares: impl Iterator<Item = (u32, f64)> + Clone) -> [f64; 2] {
    let moment = |power| {
        shares.clone().map(|(nodes, share)| f64::from(nodes).powi(power) * share).sum::<f64>()
    };
    [moment(1), (moment(2) - moment(1).powi(2)).max(0.0).sqrt()]
}

/// The level of each demand, by Lloyd's method from even steps, which keeps rare peaks apart.
fn levels(shares: &BTreeMap<u32, f64>, most: usize) -> BTreeMap<u32, u32> {
    let [low, high] =
        [shares.keys().next(), shares.keys().last()].map(|nodes| f64::from(*nodes.unwrap_or(&0)));
    let mut centres: Vec<f64> = match shares.len() <= most {
        true => shares.keys().map(|nodes| f64::from(*nodes)).collect(),
        false => {
            (0..most).map(|index| low + (high - low) * (index as f64 + 0.5) / most as f64).collect()
        }
    };
    let nearest = |centres: &[f64], nodes: u32| {
        centres.windows(2).filter(|pair| pair[0] + pair[1] < 2.0 * f64::from(nodes)).count()
    };
    for _ in 0..100 {
        let mut sums = vec![(0.0, 0.0); centres.len()];
        for (nodes, share) in shares {
            let sum = &mut sums[nearest(&centres, *nodes)];
            *sum = (sum.0 + f64::from(*nodes) * share, sum.1 + share);
        }
        centres =
            sums.iter().filter(|(_, share)| *share > 0.0).map(|(sum, share)| sum / share).collect();
    }
    shares.keys().map(|nodes| (*nodes, centres[nearest(&centres, *nodes)].round() as u32)).collect()
}

/// The shape is chosen by likelihood. The mean stays the recorded one, which keeps the mean demand.
fn dwell(dwells: &[f64]) -> Time {
    let count = dwells.len() as f64;
    let (mean, logs) =
        (dwells.iter().sum::<f64>() / count, dwells.iter().map(|dwell| dwell.ln()).sum::<f64>());
    let shortest = dwells.iter().copied().fold(f64::INFINITY, f64::min);
    let exponential = (-count * (mean.ln() + 1.0) + EVIDENCE, Time::Exponential(mean));
    // Dwells of just one sample's length say nothing of a shape.
    let ties = dwells.iter().filter(|dwell| **dwell < shortest * 1.001).count();
    if dwells.len() < FEWEST_DWELLS || ties == dwells.len() {
        return exponential.1;
    }
    let weibull = (-24..=32).map(|step| {
        let shape = (f64::from(step) / 16.0).exp();
        let scale = mean.ln() - ln_gamma(1.0 + 1.0 / shape);
        let powers: f64 = dwells.iter().map(|dwell| (shape * (dwell.ln() - scale)).exp()).sum();
        (
            count * (shape.ln() - shape * scale) + (shape - 1.0) * logs - powers,
            Time::Weibull { mean, shape },
        )
    });
    let shape = count / (logs - count * shortest.ln());
    let likelihood = count * (shape.ln() + shape * shortest.ln()) - (shape + 1.0) * logs;
    let pareto = (shape > 1.05 && ties * 10 <= dwells.len())
        .then_some((likelihood, Time::Pareto { mean, shape }));
    weibull
        .chain(pareto)
        .fold(exponential, |best, next| if next.0 > best.0 { next } else { best })
        .1
}

/// Of `one` now and `other` this many seconds later. `None` if they share under three days.
fn correlation(one: &Recorded, other: &Recorded, lag: f64) -> Option<f64> {
    const SAMPLES: usize = 5000;
    let from = one.start.max(other.start - lag);
    let length = (one.start + one.duration).min(other.start + other.duration - lag) - from;
    let samples = |data: &Recorded, lag: f64| -> Vec<f64> {
        let (steps, start) = (&data.recording.steps, from + lag - data.start);
        let demand_at = |time: f64| {
            f64::from(steps[steps.partition_point(|step| step.0 <= time).saturating_sub(1)].1)
        };
        (0..SAMPLES)
            .map(|sample| demand_at(start + length * sample as f64 / SAMPLES as f64))
            .collect()
    };
    use statrs::statistics::Statistics;
    let (a, b) = (samples(one, 0.0), samples(other, lag));
    Some(a.iter().covariance(b.iter()) / (a.iter().std_dev() * b.iter().std_dev()))
        .filter(|correlation| correlation.is_finite() && length >= 3.0 * DAY)
}

/// How much two recordings peak together, if that is enough to make independent models mislead.
pub fn peak_together(one: &Recorded, other: &Recorded) -> Option<f64> {
    correlation(one, other, 0.0).filter(|correlation| correlation.abs() > NOTABLE_CORRELATION)
}

/// Fits at most this many levels to a recording.
pub fn fit(data: &Recorded, most_levels: usize) -> Fit {
    let mut shares = BTreeMap::<u32, f64>::new();
    spans(data).for_each(|(nodes, span)| *shares.entry(nodes).or_default() += span / data.duration);
    let level_of = levels(&shares, most_levels.max(1));
    let mut visits = Vec::<(u32, f64)>::new();
    for (nodes, span) in spans(data) {
        let before =
            visits.pop_if(|(level, _)| *level == level_of[&nodes]).map_or(0.0, |(_, span)| span);
        visits.push((level_of[&nodes], before + span));
    }
    let mut all: Vec<u32> = level_of.values().copied().collect();
    all.dedup();
    let level = |nodes: &u32| {
        let own = || visits.iter().enumerate().filter(|(_, (level, _))| level == nodes);
        let dwells: Vec<f64> = own().map(|(_, (_, dwell))| *dwell).collect();
        let mut transitions = vec![0.0; all.len()];
        // The last visit leads back to the first, so the model has the recording's shares of time.
        own().for_each(|(index, _)| {
            transitions
                [all.partition_point(|level| *level < visits[(index + 1) % visits.len()].0)] +=
                1.0 / dwells.len() as f64
        });
        // The recording cuts its first and last visits short, so they do not count for the shape.
        let whole: Vec<f64> = own()
            .filter(|(index, _)| (1..visits.len() - 1).contains(index))
            .map(|(_, (_, dwell))| *dwell)
            .collect();
        let mean = (dwells.iter().sum::<f64>() / dwells.len() as f64)
            .max(sublet_scenario::limits::SHORTEST_TIME);
        let dwell = match dwell(&whole) {
            Time::Weibull { shape, .. } => Time::Weibull { mean, shape },
            Time::Pareto { shape, .. } => Time::Pareto { mean, shape },
            _ => Time::Exponential(mean),
        };
        Level {
            nodes: *nodes,
            share: dwells.iter().sum::<f64>() / data.duration,
            visits: dwells.len(),
            dwell,
            transitions,
        }
    };
    let levels: Vec<Level> = all.iter().map(level).collect();
    let (recorded, fitted) = (
        moments(shares.iter().map(|(a, b)| (*a, *b))),
        moments(levels.iter().map(|level| (level.nodes, level.share))),
    );

    let mut warnings = Vec::new();
    let [half, whole] = [DAY / 2.0, DAY].map(|lag| correlation(data, data, lag));
    if let Some((_, whole)) =
        half.zip(whole).filter(|(half, whole)| whole - half > NOTABLE_CORRELATION && *whole > 0.1)
    {
        warnings.push(format!("it has a daily cycle, with a correlation of {whole:.2} from day to day, which the model misses; replay the recording, with `trace`"));
    }
    if levels.len() > 1 && visits.len() < 5 * levels.len() {
        warnings.push(format!("it changes level only {} times, so the dwells and odds are rough; fit a longer recording", visits.len() - 1));
    }
    if (fitted[0] - recorded[0]).abs() > 0.05 * recorded[0] || fitted[1] < 0.9 * recorded[1] {
        warnings.push("the levels are too few to follow it; raise --levels".into());
    }
    Fit { levels, recorded, fitted, warnings }
}
