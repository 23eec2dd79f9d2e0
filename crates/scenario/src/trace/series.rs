//! One recording as a series of demands, sorted by time. It takes 12 bytes a row, or 4 with a `step`.

use std::collections::BTreeMap;

use crate::{Reading, format_seconds, limits};

#[derive(Debug)]
pub(super) enum Times {
    /// Rows this many seconds apart, of which the first few are left out.
    Even { step: f64, skipped: usize },
    /// Seconds since the Unix epoch.
    Listed(Vec<f64>),
}

#[derive(Debug)]
pub(super) struct Series {
    times: Times,
    /// The demand from each time on. The last only marks the end.
    nodes: Vec<u32>,
    /// The share of its time that the load spends pressed against its own peak.
    pub share_at_peak: f64,
    pub reading: Reading,
    pub warnings: Vec<String>,
    /// A warning, if rows seem to be missing.
    pub gap: Option<String>,
    /// For a log that begins with a few old jobs: when the rest begin, and its file.
    pub whole_from: Option<(f64, String)>,
    /// What its header added to its times.
    pub stated_start: f64,
}

/// The seconds and the rows at each load within 2% of the greatest so far, by the load's bits.
#[derive(Default)]
pub(super) struct Plateau(BTreeMap<u32, (f64, usize)>);

impl Plateau {
    pub fn add(&mut self, load: f64, seconds: f64) {
        let peak = self.0.last_key_value().map_or(0.0, |(bits, _)| f32::from_bits(*bits));
        let load = load.abs() as f32;
        if load >= 0.98 * peak {
            let (sum, rows) = self.0.entry(load.to_bits()).or_default();
            (*sum, *rows) = (*sum + seconds, *rows + 1);
        }
        while let Some(least) =
            self.0.first_entry().filter(|it| f32::from_bits(*it.key()) < 0.98 * load)
        {
            least.remove();
        }
    }

    fn share_of(&self, whole: f64) -> f64 {
        let (seconds, rows) = self.0.values().fold((0.0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
        // A lone row at the top is just a peak.
        if rows < 2 { 0.0 } else { seconds / whole }
    }
}

impl Times {
    pub fn get(&self, row: usize) -> f64 {
        match self {
            Self::Even { step, skipped } => (row + skipped) as f64 * step,
            Self::Listed(times) => times[row],
        }
    }
}

pub(super) fn nodes_for(load: f64, per_node: f64) -> f64 {
    // 1.1 / 0.1 is a hair above 11 in binary, and must not need a twelfth node. Nor may
    // what rounding leaves of a load of zero need a first.
    (load / per_node * (1.0 - 1e-12) - 1e-9).ceil()
}

impl Series {
    /// Each point is a time and the load from then on, in order.
    pub fn of_loads(points: &[(f64, f64)], per_node: f64) -> Result<Self, String> {
        let peak = points.iter().map(|(_, load)| *load).fold(0.0, f64::max);
        let length =
            points.first().zip(points.last()).map_or(0.0, |(first, last)| last.0 - first.0);
        if length < limits::SHORTEST_TIME {
            return Err("covers no time; name a longer recording".into());
        } else if nodes_for(peak, per_node) > f64::from(limits::DEMAND) {
            let most = limits::DEMAND;
            return Err(format!("its peak needs over the limit of {most} nodes; raise `per_node`"));
        }
        let mut plateau = Plateau::default();
        points.windows(2).for_each(|pair| plateau.add(pair[0].1, pair[1].0 - pair[0].0));
        let times = Times::Listed(points.iter().map(|(time, _)| *time).collect());
        let nodes = points.iter().map(|(_, load)| nodes_for(*load, per_node) as u32).collect();
        Ok(Self::new(times, nodes, &plateau))
    }

    /// `nodes` has the demand from each of `times` on.
    pub fn new(times: Times, nodes: Vec<u32>, plateau: &Plateau) -> Self {
        let share_at_peak = plateau.share_of(times.get(nodes.len() - 1) - times.get(0));
        let (reading, warnings, gap, whole_from, stated_start) = Default::default();
        Self { times, nodes, share_at_peak, reading, warnings, gap, whole_from, stated_start }
    }

    pub fn described(self, reading: Reading, warnings: Vec<String>) -> Self {
        Self { reading, warnings, ..self }
    }

    /// A warning, if old jobs stretch a good part of what is used from `start` to `end`.
    pub fn stretching(&self, start: f64, end: f64) -> Option<String> {
        let (whole_from, file) = self.whole_from.as_ref()?;
        let lead = whole_from - start;
        (lead > (end - start) / 10.0 && *whole_from < end).then(|| {
            let unit = if lead > 86_400.0 { 86_400.0 } else { 60.0 };
            format!(
                "{file}: no job ends in its first {}, which hold only the old jobs that ran into the log and so thin out every mean; give --from {}",
                format_seconds((lead / unit).round() * unit),
                super::utc(*whole_from)
            )
        })
    }

    pub fn rows(&self) -> usize {
        self.nodes.len()
    }

    pub fn start(&self) -> f64 {
        self.times.get(0)
    }

    pub fn end(&self) -> f64 {
        self.times.get(self.nodes.len() - 1)
    }

    /// Each change of demand between two times, in seconds from the first, and first the demand then.
    /// `offset` is added to the series' own times.
    pub fn steps(&self, offset: f64, start: f64, end: f64) -> impl Iterator<Item = (f64, u32)> {
        let rows = self.nodes.iter().enumerate();
        let rows = rows.map(move |(row, nodes)| (self.times.get(row) + offset, *nodes));
        let rows = rows.take_while(move |(time, _)| *time < end);
        let rows = rows.map(move |(time, nodes)| ((time - start).max(0.0), nodes));
        let (mut rows, mut before) = ([(0.0, 0)].into_iter().chain(rows).peekable(), None);
        std::iter::from_fn(move || {
            loop {
                let (time, nodes) = rows.next()?;
                let holds = rows.peek().is_none_or(|(next, _)| *next > time);
                if holds && before.replace(nodes) != Some(nodes) {
                    return Some((time, nodes));
                }
            }
        })
    }
}
