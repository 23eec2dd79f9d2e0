//! A table with one row for each time.

use super::{Table, values};
use crate::trace::series::{Plateau, Series, Times, nodes_for};
use crate::{Error, Reading, Trace, format_seconds, limits};

/// Marks a row that has no value yet, or whose time a later row has too.
const LEFT_OUT: u32 = u32::MAX;

/// Gives `take` each row's number and values, in order of time.
fn in_order(
    table: &Table<'_>,
    (times, decimal): (&Times, char),
    mut take: impl FnMut(usize, &[Option<f64>]) -> Result<(), Error>,
) -> Result<Reading, Error> {
    let times = match times {
        Times::Listed(times) if !times.is_sorted() => times,
        _ => {
            let mut rows = 0..;
            return values::read(table, decimal, |cells| take(rows.next().unwrap_or(0), cells));
        }
    };
    let width = table.value_names.len();
    let (mut all, mut cells) = (Vec::with_capacity(times.len() * width), Vec::new());
    let reading = values::read(table, decimal, |cells| {
        all.extend(cells.iter().map(|cell| cell.unwrap_or(f64::NAN)));
        Ok(())
    })?;
    let mut order = Vec::from_iter(0..times.len() as u32);
    order.sort_unstable_by(|a, b| times[*a as usize].total_cmp(&times[*b as usize]).then(a.cmp(b)));
    order.into_iter().map(|row| row as usize).try_for_each(|row| {
        cells.clear();
        cells.extend(all[row * width..][..width].iter().map(|it| (!it.is_nan()).then_some(*it)));
        take(row, &cells)
    })?;
    Ok(reading)
}

pub(super) fn read(
    table: &Table<'_>,
    mut times: Times,
    decimal: char,
    trace: &Trace,
) -> Result<Series, Error> {
    let file = table.file;
    let (mut nodes, mut plateau) = (Vec::with_capacity(table.most_rows()), Plateau::default());
    let (mut held, mut last) = (vec![None; table.value_names.len()], None::<(f64, f64)>);
    let (mut first_repeat, mut repeats, mut empty) = (None, 0, 0);
    let mut reading = in_order(table, (&times, decimal), |row, cells| {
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
            return Err(Error::new(file, message).on_line(table.locate(row).0));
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
    let all = nodes.len();
    nodes.retain(|nodes| *nodes != LEFT_OUT);
    if nodes.len() < 2 {
        let message = "needs at least two rows with values and different times, \
            since the last only marks the end";
        return Err(Error::new(file, message));
    }

    reading.rows_used = nodes.len();
    reading.leave_out("rows whose time a later row has too", repeats);
    reading.leave_out("rows before the first value", all - nodes.len() - repeats);
    let mut warnings = Vec::from_iter(first_repeat.map(|row| {
        format!(
            "{file}:{}: {repeats} row(s) repeat an earlier time, and the last of each counts; if this \
             is the hour repeated when daylight saving ends, export times in UTC, and if they are \
             several series, give each a label and series = \"all\"",
            table.locate(row).0
        )
    }));
    warnings.extend(values::emptiness(file, empty));
    let gap = match &times {
        Times::Listed(times) => gaps(times, file),
        Times::Even { .. } => None,
    };
    let mut series = Series::new(times, nodes, &plateau).described(reading, warnings);
    series.gap = gap;
    Ok(series)
}

/// A warning, if the longest wait between these times, which are in order, is far above the usual one.
pub(super) fn gaps(times: &[f64], file: &str) -> Option<String> {
    let waits = || times.windows(2).map(|pair| pair[1] - pair[0]);
    let longest = waits().fold(0.0, f64::max);
    (waits().filter(|wait| longest > 10.0 * wait).count() > waits().len() / 2).then(|| {
        format!(
            "{file}: has gaps of up to {}; the value before each holds",
            format_seconds(longest)
        )
    })
}
