//! How the cost per second is spread over time.

use hashbrown::HashMap;
use serde::Serialize;

/// The distribution of the cost per second, over time.
///
/// At any instant the rate is the penalties and remote prices then running. Moves are instants,
/// so their cost is spread evenly over all time, which makes the mean equal the total.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CostRate {
    /// The mean.
    pub mean: f64,
    /// The standard deviation.
    pub deviation: f64,
    /// The rate is at most this for 95% of the time.
    pub p95: f64,
    /// The rate is at most this for 99% of the time.
    pub p99: f64,
    /// The highest rate that can recur or, in a simulation, that was seen.
    pub worst: f64,
    /// Rising rates, each with the share of time spent at or below it. At most 200 pairs.
    pub cumulative: Vec<[f64; 2]>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Bin {
    weight: f64,
    sum: f64,
    squares: f64,
    highest: f64,
}

/// Weights by rate. Rates within a thousandth of each other share a bin, which bounds its size.
#[derive(Debug, Clone, Default)]
pub(crate) struct Histogram(HashMap<u64, Bin>);

impl Histogram {
    pub fn certain(rate: f64) -> Self {
        let mut histogram = Self::default();
        histogram.add(rate, 1.0);
        histogram
    }

    #[inline]
    pub fn add(&mut self, rate: f64, weight: f64) {
        self.add_bin(Bin {
            weight,
            sum: weight * rate,
            squares: weight * rate * rate,
            highest: rate,
        });
    }

    #[inline]
    fn add_bin(&mut self, other: Bin) {
        const DROPPED_BITS: u32 = f64::MANTISSA_DIGITS - 11;
        let bin = self.0.entry(other.highest.to_bits() >> DROPPED_BITS).or_default();
        bin.weight += other.weight;
        bin.sum += other.sum;
        bin.squares += other.squares;
        bin.highest = bin.highest.max(other.highest);
    }

    /// In rising order, so that no sum depends on the order of the hash table.
    fn bins(&self) -> Vec<Bin> {
        let mut bins: Vec<Bin> = self.0.values().copied().collect();
        bins.sort_by(|a, b| a.highest.total_cmp(&b.highest));
        bins
    }

    pub fn merge(&mut self, other: &Self, by: f64) {
        for Bin { weight, sum, squares, highest } in other.0.values().copied() {
            self.add_bin(Bin {
                weight: by * weight,
                sum: by * sum,
                squares: by * squares,
                highest,
            });
        }
    }

    /// The distribution of the sum of two independent rates.
    pub fn convolve(&self, other: &Self) -> Self {
        let (mut sums, others) = (Self::default(), other.bins());
        for a in self.bins() {
            for b in &others {
                sums.add_bin(Bin {
                    weight: a.weight * b.weight,
                    sum: a.sum * b.weight + a.weight * b.sum,
                    squares: a.squares * b.weight + 2.0 * a.sum * b.sum + a.weight * b.squares,
                    highest: a.highest + b.highest,
                });
            }
        }
        sums
    }

    /// `steady` is added to every rate.
    pub fn summary(&self, steady: f64) -> CostRate {
        let bins = self.bins();
        let weight: f64 = bins.iter().map(|bin| bin.weight).sum();
        let mean = bins.iter().map(|bin| bin.sum).sum::<f64>() / weight;
        let squares = bins.iter().map(|bin| bin.squares).sum::<f64>() / weight;
        let mut below = 0.0;
        let mut cumulative: Vec<[f64; 2]> = (bins.iter())
            .map(|bin| {
                below += bin.weight / weight;
                [bin.highest + steady, below.min(1.0)]
            })
            .collect();
        let worst = cumulative.last().map_or(0.0, |[rate, _]| *rate);
        let percentile = |share: f64| {
            cumulative
                .iter()
                .find(|[_, below]| *below >= share - 1e-12)
                .map_or(worst, |[rate, _]| *rate)
        };
        let (p95, p99) = (percentile(0.95), percentile(0.99));
        let stride = cumulative.len().div_ceil(200).max(1);
        cumulative = cumulative.chunks(stride).map(|chunk| chunk[chunk.len() - 1]).collect();
        let deviation = (squares - mean * mean).max(0.0).sqrt();
        CostRate { mean: mean + steady, deviation, p95, p99, worst, cumulative }
    }
}
