//! From a recording to a demand model.

use std::collections::BTreeMap;

use serde::Serialize;
use statrs::function::gamma::ln_gamma;
use statrs::statistics::Statistics;
use sublet_scenario::{Recorded, Stepwise, Time};

const DAY: f64 = 86_400.0;
/// A shape must make the dwells this much likelier, in logarithms, than the exponential does.
const EVIDENCE: f64 = 4.0;
const FEWEST_DWELLS: f64 = 20.0;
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
        let above =
            centres.partition_point(|centre| *centre < f64::from(nodes)).min(centres.len() - 1);
        above
            - usize::from(
                above > 0 && centres[above - 1] + centres[above] >= 2.0 * f64::from(nodes),
            )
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

/// The lengths of a level's whole visits. Those within a thousandth of each other count as their mean.
#[derive(Clone, Default)]
struct Dwells(BTreeMap<u64, (f64, f64)>);

impl Dwells {
    fn add(&mut self, seconds: f64) {
        let (count, sum) =
            self.0.entry(seconds.to_bits() >> (f64::MANTISSA_DIGITS - 11)).or_default();
        (*count, *sum) = (*count + 1.0, *sum + seconds);
    }

    fn sum(&self, of: impl Fn(f64) -> f64) -> f64 {
        self.0.values().map(|(count, sum)| count * of(sum / count)).sum()
    }

    /// The shape is chosen by likelihood. The mean is the one given, which keeps the mean demand.
    fn likeliest(&self, mean: f64) -> Time {
        let (count, logs) = (self.sum(|_| 1.0), self.sum(f64::ln));
        let own_mean = self.sum(|dwell| dwell) / count;
        let shortest = self.0.values().next().map_or(0.0, |(count, sum)| sum / count);
        let exponential = (-count * (own_mean.ln() + 1.0) + EVIDENCE, Time::Exponential(mean));
        // Dwells of just one sample's length say nothing of a shape.
        let ties = self.sum(|dwell| u8::from(dwell < shortest * 1.001).into());
        if count < FEWEST_DWELLS || ties == count {
            return exponential.1;
        }
        let weibull = (-24..=32).map(|step| {
            let shape = (f64::from(step) / 16.0).exp();
            let scale = own_mean.ln() - ln_gamma(1.0 + 1.0 / shape);
            let powers = self.sum(|dwell| (shape * (dwell.ln() - scale)).exp());
            (
                count * (shape.ln() - shape * scale) + (shape - 1.0) * logs - powers,
                Time::Weibull { mean, shape },
            )
        });
        let shape = count / (logs - count * shortest.ln());
        let likelihood = count * (shape.ln() + shape * shortest.ln()) - (shape + 1.0) * logs;
        let pareto = (shape > 1.05 && ties * 10.0 <= count)
            .then_some((likelihood, Time::Pareto { mean, shape }));
        let best = |best: (f64, Time), next: (f64, Time)| if next.0 > best.0 { next } else { best };
        weibull.chain(pareto).fold(exponential, best).1
    }
}

/// What one level's visits add up to.
#[derive(Clone, Default)]
struct Visits {
    seconds: f64,
    /// By the level that came next.
    onward: Vec<usize>,
    whole: Dwells,
}

/// By level. `level_of` gives the number of a demand's.
fn visits(data: &impl Stepwise, levels: usize, level_of: impl Fn(u32) -> usize) -> Vec<Visits> {
    let mut all = vec![Visits { onward: vec![0; levels], ..Visits::default() }; levels];
    let (mut spans, mut first) =
        (data.spans().map(|(nodes, seconds)| (level_of(nodes), seconds)).peekable(), None);
    while let Some((level, mut seconds)) = spans.next() {
        while let Some((_, more)) = spans.next_if(|(next, _)| *next == level) {
            seconds += more;
        }
        let (next, own) = (spans.peek().map(|(next, _)| *next), &mut all[level]);
        // The recording cuts its first and last visits short, so they do not count for the shape.
        if first.and(next).is_some() {
            own.whole.add(seconds);
        }
        // The last visit leads back to the first, so the model has the recording's shares of time.
        own.onward[next.unwrap_or(*first.get_or_insert(level))] += 1;
        own.seconds += seconds;
    }
    all
}

/// The demand at even times over `length` seconds, from this date on.
fn samples(data: &impl Stepwise, from: f64, length: f64) -> Vec<f64> {
    const SAMPLES: usize = 5000;
    let (mut steps, mut nodes) = (data.steps().peekable(), 0);
    let demand_at = |sample: usize| {
        let time = (from - data.start() + length * sample as f64 / SAMPLES as f64).max(0.0);
        while let Some(step) = steps.next_if(|step| step.0 <= time) {
            nodes = step.1;
        }
        f64::from(nodes)
    };
    (0..SAMPLES).map(demand_at).collect()
}

/// Of `one` now and `other` this many seconds later. `None` if they share under three days.
fn correlation<Data: Stepwise>(one: &Data, other: &Data, lag: f64) -> Option<f64> {
    let from = one.start().max(other.start() - lag);
    let length = (one.start() + one.duration()).min(other.start() + other.duration() - lag) - from;
    if length < 3.0 * DAY {
        return None;
    }
    let (a, b) = (samples(one, from, length), samples(other, from + lag, length));
    Some(a.iter().covariance(b.iter()) / (a.iter().std_dev() * b.iter().std_dev()))
        .filter(|correlation| correlation.is_finite())
}

pub(crate) fn notable_correlation<Data: Stepwise>(one: &Data, other: &Data) -> Option<f64> {
    correlation(one, other, 0.0).filter(|correlation| correlation.abs() > NOTABLE_CORRELATION)
}

/// How much two recordings peak together, if that is enough to make independent models mislead.
pub fn peak_together(one: &Recorded, other: &Recorded) -> Option<f64> {
    notable_correlation(one, other)
}

/// Fits at most this many levels to a recording.
pub fn fit(data: &Recorded, most_levels: usize) -> Fit {
    fit_steps(data, most_levels)
}

pub(crate) fn fit_steps(data: &impl Stepwise, most_levels: usize) -> Fit {
    let (mut shares, duration) = (BTreeMap::<u32, f64>::new(), data.duration());
    data.spans().for_each(|(nodes, span)| *shares.entry(nodes).or_default() += span / duration);
    // Each level with the least demand that it stands for.
    let mut all = Vec::from_iter(levels(&shares, most_levels.max(1)));
    all.dedup_by_key(|(_, level)| *level);
    let level_of = |nodes: u32| all.partition_point(|(least, _)| *least <= nodes) - 1;
    let level = |((_, nodes), own): (&(u32, u32), Visits)| {
        let visits: usize = own.onward.iter().sum();
        let mean = (own.seconds / visits as f64).max(sublet_scenario::limits::SHORTEST_TIME);
        Level {
            nodes: *nodes,
            share: own.seconds / duration,
            visits,
            dwell: own.whole.likeliest(mean),
            transitions: own.onward.iter().map(|count| *count as f64 / visits as f64).collect(),
        }
    };
    let levels: Vec<Level> = all.iter().zip(visits(data, all.len(), level_of)).map(level).collect();
    let visits: usize = levels.iter().map(|level| level.visits).sum();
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
    if levels.len() > 1 && visits < 5 * levels.len() {
        warnings.push(format!("it changes level only {} times, so the dwells and odds are rough; fit a longer recording", visits - 1));
    }
    if (fitted[0] - recorded[0]).abs() > 0.05 * recorded[0] || fitted[1] < 0.9 * recorded[1] {
        warnings.push("the levels are too few to follow it; raise --levels".into());
    }
    Fit { levels, recorded, fitted, warnings }
}
