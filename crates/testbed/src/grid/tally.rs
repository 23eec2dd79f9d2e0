//! Adding up what became of each job.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;
use sublet_results::{Requests, Slice};

use super::emulator::Score;

/// A run that goes on far longer than planned has its slices merged, to stay under this many.
const MOST_SLICES: usize = 200;

#[derive(Debug, Default)]
pub(super) enum Fate {
    /// It was given a site, and not started.
    #[default]
    Advised,
    /// `elsewhere` if the site that was first advised refused it.
    Started {
        cpus: u32,
        run_time: f64,
        elsewhere: bool,
    },
    Unplaced(String),
    /// Its client took it to have started, and its site has never had it.
    Lost,
}

#[derive(Debug, Default)]
pub(super) struct Served {
    /// `None` if no broker answered.
    pub adviser: Option<String>,
    pub response: Duration,
    pub failover: Option<Duration>,
    pub score: Option<Score>,
    pub utilisation: f64,
    /// It was left unplaced, though a site would have admitted it at that instant.
    pub had_room: bool,
    pub fate: Fate,
}

#[derive(Debug, Clone, Copy, Default)]
struct Sums {
    requests: f64,
    response: f64,
    utilisation: f64,
    scored: f64,
    of_best: f64,
    of_all: f64,
}

impl std::ops::Add for Sums {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            response: self.response + other.response,
            utilisation: self.utilisation + other.utilisation,
            scored: self.scored + other.scored,
            of_best: self.of_best + other.of_best,
            of_all: self.of_all + other.of_all,
        }
    }
}

impl Sums {
    fn mean_score(&self, sum: f64) -> Option<f64> {
        (self.scored > 0.0).then(|| sum / self.scored)
    }
}

pub(super) struct Tally {
    /// In model seconds.
    width: f64,
    slices: Vec<Sums>,
    /// Without a broker, and with one.
    groups: [Sums; 2],
    /// For each job that started: whether a broker handled it, when, for how long, and its CPUs.
    runs: Vec<(bool, f64, f64, u32)>,
    /// In microseconds.
    pub responses: Histogram<u64>,
    pub placed: u64,
    pub redirected: u64,
    pub lost: u64,
    /// Requests left unplaced, and those of them that had room.
    refused: (u64, u64),
    pub unplaced: BTreeMap<String, u64>,
    pub by_broker: BTreeMap<String, u64>,
    pub failovers: Vec<Duration>,
}

impl Tally {
    pub fn new(duration: f64, unplaced: BTreeMap<String, u64>) -> Self {
        Self {
            width: duration / 60.0,
            slices: Vec::new(),
            groups: Default::default(),
            runs: Vec::new(),
            responses: Histogram::new(3).expect("three digits are within its range"),
            placed: 0,
            redirected: 0,
            lost: 0,
            refused: (0, 0),
            unplaced,
            by_broker: BTreeMap::new(),
            failovers: Vec::new(),
        }
    }

    /// `time` is in model seconds.
    pub fn count(&mut self, time: f64, served: Served) {
        let (handled, score) = (served.adviser.is_some(), served.score);
        let one = Sums {
            requests: 1.0,
            response: served.response.as_secs_f64(),
            utilisation: served.utilisation,
            scored: score.is_some().into(),
            of_best: score.map_or(0.0, |score| score.of_best),
            of_all: score.map_or(0.0, |score| score.of_all),
        };
        while time / self.width >= MOST_SLICES as f64 {
            self.slices = self
                .slices
                .chunks(2)
                .map(|two| two.iter().fold(Sums::default(), |a, b| a + *b))
                .collect();
            self.width *= 2.0;
        }
        let index = (time / self.width) as usize;
        self.slices.resize(self.slices.len().max(index + 1), Sums::default());
        for sums in [&mut self.slices[index], &mut self.groups[usize::from(handled)]] {
            *sums = *sums + one;
        }
        _ = self.responses.record(served.response.as_micros() as u64);
        self.failovers.extend(served.failover);
        served
            .adviser
            .into_iter()
            .for_each(|broker| *self.by_broker.entry(broker).or_default() += 1);
        match served.fate {
            Fate::Advised => self.placed += 1,
            Fate::Started { cpus, run_time, elsewhere } => {
                (self.placed, self.redirected) =
                    (self.placed + 1, self.redirected + u64::from(elsewhere));
                self.runs.push((handled, time, run_time, cpus));
            }
            Fate::Unplaced(reason) => {
                *self.unplaced.entry(reason).or_default() += 1;
                self.refused = (self.refused.0 + 1, self.refused.1 + u64::from(served.had_room));
            }
            Fate::Lost => self.lost += 1,
        }
    }

    pub fn started(&self) -> u64 {
        self.runs.len() as u64
    }

    pub fn accepted_at_first_try(&self) -> Option<f64> {
        let requests = self.placed + self.lost + self.refused.0;
        (requests > 0).then(|| (self.placed - self.redirected) as f64 / requests as f64)
    }

    pub fn refused_needlessly(&self) -> Option<f64> {
        let (all, with_room) = self.refused;
        (all > 0).then(|| with_room as f64 / all as f64)
    }

    /// Over a run of `duration` model seconds.
    pub fn requests(&self, only_handled: bool, duration: f64, capacity: u64) -> Requests {
        let sums =
            self.groups[usize::from(only_handled)..].iter().fold(Sums::default(), |a, b| a + *b);
        let runs = self.runs.iter().filter(|(handled, ..)| *handled || !only_handled);
        let used: f64 = runs
            .map(|(_, start, run_time, cpus)| run_time.min(duration - start) * f64::from(*cpus))
            .sum();
        Requests {
            requests: sums.requests as u64,
            accuracy: sums.mean_score(sums.of_best),
            paper_accuracy: sums.mean_score(sums.of_all),
            utilisation: used / (capacity as f64 * duration) + 0.0,
        }
    }

    /// Without the last, which the end of the run cut short.
    pub fn slices(&self, speedup: f64) -> Vec<Slice> {
        let mut utilisation = 0.0;
        let slice = |(index, sums): (usize, &Sums)| {
            utilisation =
                if sums.requests > 0.0 { sums.utilisation / sums.requests } else { utilisation };
            Slice {
                time: index as f64 * self.width,
                throughput: sums.requests * speedup / self.width,
                response_ms: 1e3 * sums.response / sums.requests.max(1.0),
                accuracy: sums.mean_score(sums.of_best),
                utilisation,
            }
        };
        self.slices[..self.slices.len().saturating_sub(1)].iter().enumerate().map(slice).collect()
    }
}
