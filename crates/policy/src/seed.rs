//! Randomness as a function of a seed and of names, so that a daemon and the simulator draw the
//! same term and the same lender without ever seeing each other's draws.

use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Exp1, Pareto, Weibull};
use rand_xoshiro::{SplitMix64, Xoshiro256PlusPlus};
use sublet_scenario::Time;

/// A seed that can be split by name and by number into independent seeds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Seed(pub u64);

impl Seed {
    #[must_use]
    #[inline]
    pub fn nth(self, number: u64) -> Self {
        let scramble = |seed| SplitMix64::seed_from_u64(seed).random::<u64>();
        Self(scramble(scramble(self.0) ^ number))
    }

    #[must_use]
    pub fn of(self, name: &str) -> Self {
        name.bytes().fold(self.nth(name.len() as u64), |seed, byte| seed.nth(byte.into()))
    }

    /// A generator whose stream does not change between versions of its crate.
    #[inline]
    pub fn stream(self) -> Xoshiro256PlusPlus {
        Xoshiro256PlusPlus::seed_from_u64(self.0)
    }

    /// The seed of one workload's borrowing.
    #[must_use]
    pub fn borrowing(self, site: &str, workload: &str) -> Self {
        self.of("borrowing").of(site).of(workload)
    }

    /// From [`Self::borrowing`]: the chance that picks the lender for one draw.
    pub fn lot(self, draw: u64) -> f64 {
        self.nth(draw).stream().random()
    }

    /// From [`Self::borrowing`]: the seconds of one term, counted from 0, of one draw's lease.
    pub fn term(self, sampler: &Sampler, draw: u64, term: u64) -> f64 {
        match sampler {
            Sampler::Fixed(seconds) => *seconds,
            _ => sampler.sample(&mut self.nth(draw).nth(term).stream()),
        }
    }
}

/// Numbers a workload's borrowings.
///
/// The number restarts from each change of demand. A plain count would put a daemon and the
/// simulator out of step for good after one passing move.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Draws(u64);

impl Draws {
    const PER_CHANGE: u64 = 1 << 24;

    pub fn starting_at(draw: u64) -> Self {
        Self(draw)
    }

    pub fn demand_changed(&mut self) {
        self.0 = (self.0 | (Self::PER_CHANGE - 1)).wrapping_add(1);
    }

    pub fn upcoming(self) -> u64 {
        self.0
    }

    pub fn take(&mut self) -> u64 {
        let draw = self.0;
        self.0 = draw.wrapping_add(1);
        draw
    }

    /// Undoes [`Self::take`] for a request that was refused, if no later draw was taken.
    pub fn put_back(&mut self, draw: u64) {
        if draw.wrapping_add(1) == self.0 {
            self.0 = draw;
        }
    }
}

/// Draws the seconds of a [`Time`].
#[derive(Debug, Clone, Copy)]
pub enum Sampler {
    Fixed(f64),
    Exponential(f64),
    Pareto(Pareto<f64>),
    Weibull(Weibull<f64>),
}

impl From<Time> for Sampler {
    fn from(time: Time) -> Self {
        let drawn = match time {
            Time::Exponential(mean) => Some(Self::Exponential(mean)),
            Time::Pareto { mean, shape } => {
                Pareto::new(mean * (shape - 1.0) / shape, shape).ok().map(Self::Pareto)
            }
            Time::Weibull { mean, shape } => {
                Weibull::new(mean / libm::tgamma(1.0 + 1.0 / shape), shape).ok().map(Self::Weibull)
            }
            _ => None,
        };
        drawn.unwrap_or(Self::Fixed(time.mean()))
    }
}

impl Sampler {
    #[inline]
    pub fn sample(&self, stream: &mut Xoshiro256PlusPlus) -> f64 {
        match self {
            Self::Fixed(seconds) => *seconds,
            Self::Exponential(mean) => mean * stream.sample::<f64, _>(Exp1),
            Self::Pareto(pareto) => pareto.sample(stream),
            Self::Weibull(weibull) => weibull.sample(stream),
        }
    }
}
