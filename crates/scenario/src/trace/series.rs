//! One recording as a series of loads, sorted by time.

use super::{table, times, values};
use crate::error::quote;
use crate::{Error, Trace, format_seconds, limits};

#[derive(Debug)]
pub(super) struct Series {
    /// Seconds since the Unix epoch, and the load from then on. The last only marks the end.
    pub points: Vec<(f64, f64)>,
    pub warnings: Vec<String>,
    /// A warning, if rows seem to be missing.
    pub gap: Option<String>,
}

pub(super) fn nodes_for(load: f64, per_node: f64) -> f64 {
    // 1.1 / 0.1 is a hair above 11 in binary, and must not need a twelfth node.
    (load / per_node * (1.0 - 1e-12)).ceil()
}

impl Series {
    pub fn parse(text: &str, file: &str, trace: &Trace) -> Result<Self, Error> {
        let table = table::read(text, file, trace)?;
        let times = times::read(&table, file, trace)?;
        let cells = values::read(&table, file, trace.decimal)?;
        let mut order: Vec<usize> = (0..times.len()).collect();
        order.sort_by(|a, b| times[*a].total_cmp(&times[*b]));

        let mut points: Vec<(f64, f64)> = Vec::new();
        let mut held = vec![None; table.value_names.len()];
        let (mut repeats, mut empty) = (Vec::new(), 0);
        for row in order {
            empty += cells[row].iter().filter(|cell| cell.is_none()).count();
            for (held, cell) in held.iter_mut().zip(&cells[row]) {
                *held = cell.or(*held);
            }
            if held.iter().all(Option::is_none) {
                continue;
            }
            let load: f64 = held.iter().flatten().sum();
            if nodes_for(load, trace.per_node) > f64::from(limits::DEMAND) {
                let message = format!(
                    "a load of {load} needs more than the limit of {} nodes; raise `per_node`",
                    limits::DEMAND
                );
                return Err(Error::new(file, message).on_line(table.rows[row].line));
            }
            if points.pop_if(|(time, _)| *time == times[row]).is_some() {
                repeats.push(row);
            }
            points.push((times[row], load));
        }
        if points.len() < 2 {
            let message = "needs at least two rows with values and different times, \
                since the last only marks the end";
            return Err(Error::new(file, message));
        }

        let mut warnings = Vec::new();
        if let Some(&row) = repeats.first() {
            warnings.push(format!(
                "{file}:{}: {} row(s) repeat an earlier time, and the last of each counts; if this \
                 is the hour repeated when daylight saving ends, export times in UTC",
                table.rows[row].line,
                repeats.len()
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
        let gap = longest_gap(&points).map(|gap| {
            format!(
                "{file}: has gaps of up to {}; the value before each holds",
                format_seconds(gap)
            )
        });
        Ok(Self { points, warnings, gap })
    }

    pub fn start(&self) -> f64 {
        self.points[0].0
    }

    pub fn end(&self) -> f64 {
        self.points[self.points.len() - 1].0
    }

    /// The share of its time that the load spends pressed against its own peak.
    pub fn share_at_peak(&self) -> f64 {
        let spans = || self.points.windows(2).map(|pair| (pair[1].0 - pair[0].0, pair[0].1));
        let peak = spans().map(|(_, load)| load).fold(0.0, f64::max);
        let flat: Vec<f64> =
            spans().filter(|(_, load)| *load >= 0.98 * peak).map(|(span, _)| span).collect();
        // A lone row at the top is just a peak.
        if flat.len() < 2 { 0.0 } else { flat.iter().sum::<f64>() / (self.end() - self.start()) }
    }
}

/// The longest wait between rows, if it is far above the usual one.
fn longest_gap(points: &[(f64, f64)]) -> Option<f64> {
    let mut waits: Vec<f64> = points.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    waits.sort_by(f64::total_cmp);
    waits.last().copied().filter(|longest| *longest > 10.0 * waits[waits.len() / 2])
}
