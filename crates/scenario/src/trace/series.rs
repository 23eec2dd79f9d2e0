//! One recording as a series of demands, sorted by time. It takes 12 bytes a row, or 4 with a `step`.

use std::collections::BTreeMap;

use super::table::{self, Table};
use super::{times, values};
use crate::error::quote;
use crate::{Error, Trace, format_seconds, limits};

/// Marks a row that has no value yet, or whose time a later row has too.
const LEFT_OUT: u32 = u32::MAX;

#[derive(Debug)]
enum Times {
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
    pub warnings: Vec<String>,
    /// A warning, if rows seem to be missing.
    pub gap: Option<String>,
}

/// The seconds and the rows at each load within 2% of the greatest so far, by the load's bits.
#[derive(Default)]
struct Plateau(BTreeMap<u32, (f64, usize)>);

impl Plateau {
    fn add(&mut self, load: f64, seconds: f64) {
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
    fn get(&self, row: usize) -> f64 {
        match self {
            Self::Even { step, skipped } => (row + skipped) as f64 * step,
            Self::Listed(times) => times[row],
        }
    }
}

fn nodes_for(load: f64, per_node: f64) -> f64 {
    // 1.1 / 0.1 is a hair above 11 in binary, and must not need a twelfth node.
    (load / per_node * (1.0 - 1e-12)).ceil()
}

/// Gives `take` each row's number and values, in order of time.
fn in_order(
    table: &Table<'_>,
    file: &str,
    (times, decimal): (&Times, char),
    mut take: impl FnMut(usize, &[Option<f64>]) -> Result<(), Error>,
) -> Result<(), Error> {
    let times = match times {
        Times::Listed(times) if !times.is_sorted() => times,
        _ => {
            let mut rows = 0..;
            return values::read(table, file, decimal, |cells| {
                take(rows.next().unwrap_or(0), cells)
            });
        }
    };
    let width = table.value_names.len();
    let (mut all, mut cells) = (Vec::with_capacity(times.len() * width), Vec::new());
    values::read(table, file, decimal, |cells| {
        all.extend(cells.iter().map(|cell| cell.unwrap_or(f64::NAN)));
        Ok(())
    })?;
    let mut order = Vec::from_iter(0..times.len() as u32);
    order.sort_unstable_by(|a, b| times[*a as usize].total_cmp(&times[*b as usize]).then(a.cmp(b)));
    order.into_iter().map(|row| row as usize).try_for_each(|row| {
        cells.clear();
        cells.extend(all[row * width..][..width].iter().map(|it| (!it.is_nan()).then_some(*it)));
        take(row, &cells)
    })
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
            return Err(format!("a load of {peak} needs over {most} nodes; raise `per_node`"));
        }
        let mut plateau = Plateau::default();
        points.windows(2).for_each(|pair| plateau.add(pair[0].1, pair[1].0 - pair[0].0));
        Ok(Self {
            times: Times::Listed(points.iter().map(|(time, _)| *time).collect()),
            nodes: points.iter().map(|(_, load)| nodes_for(*load, per_node) as u32).collect(),
            share_at_peak: plateau.share_of(length),
            warnings: Vec::new(),
            gap: None,
        })
    }

    pub fn parse(text: &str, file: &str, trace: &Trace) -> Result<Self, Error> {
        let table = table::read(text, file, trace)?;
        let mut times = match trace.step {
            Some(step) => Times::Even { step, skipped: 0 },
            None => Times::Listed(times::read(&table, file, trace)?),
        };
        let decimal = trace.decimal.map_or_else(|| values::decimal_mark(&table, file), Ok)?;
        let (mut nodes, mut plateau) = (Vec::with_capacity(table.most_rows()), Plateau::default());
        let (mut held, mut last) = (vec![None; table.value_names.len()], None::<(f64, f64)>);
        let (mut first_repeat, mut repeats, mut empty) = (None, 0, 0);
        in_order(&table, file, (&times, decimal), |row, cells| {
            empty += cells.iter().filter(|cell| cell.is_none()).count();
            held.iter_mut().zip(cells).for_each(|(held, cell)| *held = cell.or(*held));
            if held.iter().all(Option::is_none) {
                nodes.push(LEFT_OUT);
                return Ok(());
            }
            let (time, load) = (times.get(row), held.iter().flatten().sum::<f64>());
            let needed = nodes_for(load, trace.per_node);
            if needed > f64::from(limits::DEMAND) {
                let message = format!(
                    "a load of {load} needs more than the limit of {} nodes; raise `per_node`",
                    limits::DEMAND
                );
                return Err(Error::new(file, message).on_line(table.find(row).0));
            }
            match (last.replace((time, load)), nodes.last_mut()) {
                (Some((before, _)), Some(earlier)) if before == time => {
                    (*earlier, repeats) = (LEFT_OUT, repeats + 1);
                    first_repeat.get_or_insert(row);
                }
                (Some((before, load)), _) => plateau.add(load, time - before),
                (None, _) => {}
            }
            nodes.push(needed as u32);
            Ok(())
        })?;
        let mut is_kept = nodes.iter().map(|nodes| *nodes != LEFT_OUT);
        match &mut times {
            Times::Even { skipped, .. } => *skipped = is_kept.take_while(|kept| !kept).count(),
            Times::Listed(times) => {
                times.sort_unstable_by(f64::total_cmp);
                times.retain(|_| is_kept.next() == Some(true));
            }
        }
        nodes.retain(|nodes| *nodes != LEFT_OUT);
        if nodes.len() < 2 {
            let message = "needs at least two rows with values and different times, \
                since the last only marks the end";
            return Err(Error::new(file, message));
        }

        let mut warnings = Vec::new();
        if let Some(row) = first_repeat {
            warnings.push(format!(
                "{file}:{}: {repeats} row(s) repeat an earlier time, and the last of each counts; if this \
                 is the hour repeated when daylight saving ends, export times in UTC",
                table.find(row).0
            ));
        }
        if empty > 0 {
            warnings.push(format!("{file}: {empty} empty cell(s); the value before each holds"));
        }
        if !table.passed_over.is_empty() {
            warnings.push(format!(
                "{file}: reading {} and leaving out {} other column(s); name `value_column` to choose",
                quote(&table.value_names[0]),
                table.passed_over.len()
            ));
        }
        let gap = longest_gap(&times).map(|gap| {
            format!(
                "{file}: has gaps of up to {}; the value before each holds",
                format_seconds(gap)
            )
        });
        let share_at_peak = plateau.share_of(times.get(nodes.len() - 1) - times.get(0));
        Ok(Self { times, nodes, share_at_peak, warnings, gap })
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

/// The longest wait between rows, if it is far above the usual one.
fn longest_gap(times: &Times) -> Option<f64> {
    let Times::Listed(times) = times else { return None };
    let waits = || times.windows(2).map(|pair| pair[1] - pair[0]);
    let longest = waits().fold(0.0, f64::max);
    (waits().filter(|wait| longest > 10.0 * wait).count() > (times.len() - 1) / 2)
        .then_some(longest)
}
