//! What a policy remembers of the recent past.

use std::collections::VecDeque;

use sublet_scenario::units::Micros;

/// The most nodes that a workload has needed within its `linger`.
#[derive(Debug, Clone, Default)]
pub struct Lingering {
    level: u32,
    /// Earlier needs, highest first, each with the time at which it stops counting.
    peaks: VecDeque<(u32, Micros)>,
}

impl Lingering {
    /// Notes the present need. If that is a fall, gives the time at which to look again.
    pub fn note(&mut self, now: Micros, level: u32, linger: Micros) -> Option<Micros> {
        let before = std::mem::replace(&mut self.level, level);
        while self.peaks.pop_front_if(|(_, until)| *until <= now).is_some() {}
        while self
            .peaks
            .pop_back_if(|(peak, _)| *peak <= level.max(before) && level != before)
            .is_some()
        {}
        (level < before && linger > 0).then(|| {
            self.peaks.push_back((before, now + linger));
            now + linger
        })
    }

    /// As of the last `note`.
    pub fn peak(&self) -> u32 {
        self.peaks.front().map_or(0, |(peak, _)| *peak).max(self.level)
    }
}

/// The share of a pool's working nodes that are held, averaged with a weight that falls off with age.
#[derive(Debug, Clone, Copy, Default)]
pub struct Utilisation {
    mean: f64,
    level: f64,
    /// In seconds.
    since: f64,
}

impl Utilisation {
    pub fn at(&self, time: f64, average_over: f64) -> f64 {
        let weight = libm::exp(-(time - self.since).max(0.0) / average_over);
        self.level + (self.mean - self.level) * weight
    }

    pub fn note(&mut self, time: f64, supply: crate::Supply, average_over: f64) {
        let level = f64::from(supply.up - supply.idle) / f64::from(supply.up.max(1));
        if level != self.level {
            *self = Self { mean: self.at(time, average_over), level, since: time };
        }
    }
}
