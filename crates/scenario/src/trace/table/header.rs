//! Finds where a table begins in an exported file: its separator, its header and its first row.

use super::times::resembles_date;
use super::{Record, is_summary, records, starts_as_number, words};
use crate::{Trace, limits};

/// How far down the first row of data is looked for.
const SEARCHED_ROWS: usize = 10_000;
const TIME_WORDS: &[&str] = &["time", "timestamp", "date", "datetime", "ts", "epoch", "unixtime"];
/// What may stand beside one of those, as in `Start time (UTC)`. `Response time` is a load.
const TIME_QUALIFIERS: &[&str] =
    &["start", "utc", "gmt", "local", "unix", "s", "ms", "seconds", "iso", "stamp", "sample"];

pub(super) struct Start {
    pub separator: u8,
    /// Its cells are none if there is no header.
    pub header: Record,
    pub units: Vec<String>,
    /// The records before the data.
    pub skipped: usize,
}

pub(super) fn position(header: &[String], name: &str) -> Option<usize> {
    let exact = header.iter().position(|cell| cell == name.trim());
    exact.or_else(|| {
        header.iter().position(|cell| cell.to_lowercase() == name.trim().to_lowercase())
    })
}

pub(super) fn names_time(heading: &str) -> bool {
    words(heading).any(|word| TIME_WORDS.contains(&&*word))
        && words(heading)
            .all(|word| [TIME_WORDS, TIME_QUALIFIERS].iter().any(|all| all.contains(&&*word)))
}

fn separators(text: &str) -> Vec<u8> {
    let first_line =
        text.lines().next().unwrap_or_default().trim_matches(['"', ' ']).to_lowercase();
    match first_line.strip_prefix("sep=").map(str::as_bytes) {
        Some([separator, ..]) if separator.is_ascii() => vec![*separator],
        _ => b"\t;|,".to_vec(),
    }
}

pub(super) fn find(text: &str, trace: &Trace) -> Option<Start> {
    separators(text).into_iter().find_map(|separator| find_with(text, separator, trace))
}

fn find_with(text: &str, separator: u8, trace: &Trace) -> Option<Start> {
    let fewest_cells = if trace.step.is_some() && separator == b',' { 1 } else { 2 };
    // The last two rows that are no data, the later first.
    let mut above: [Option<Record>; 2] = [None, None];
    let mut first_dated = None;
    let mut rows = records(text, separator).take(SEARCHED_ROWS).enumerate().peekable();
    while let Some((index, (line, cells))) = rows.next() {
        let filled: Vec<&String> = cells.iter().filter(|cell| !cell.is_empty()).collect();
        let numbers = filled.iter().filter(|cell| starts_as_number(cell)).count();
        let is_aside = cells[0].starts_with('#')
            || numbers > 0 && is_summary(filled[0]) && trace.step.is_none();
        let next = rows.peek().map_or(&[][..], |(_, (_, cells))| cells);
        let dated = match trace.step {
            None => has_time(&cells, next, &above, trace),
            Some(_) => numbers > 0 && above[0].is_some() || numbers == filled.len(),
        };
        if cells.len() < fewest_cells || is_aside && !dated && above[0].is_some() {
            continue;
        }
        let valued = numbers >= fewest_cells
            || numbers == 1 && resembles_date(filled[0]) && !starts_as_number(filled[0]);
        if dated {
            first_dated.get_or_insert(index);
            if valued || trace.step.is_some() {
                break;
            }
        } else {
            (above, first_dated) = ([Some((line, cells)), above[0].take()], None);
        }
    }
    let (header, units) = match above {
        [Some(last), Some(before)] if is_units(&last.1, &before.1, trace) => (before, last.1),
        [last, _] => (last.unwrap_or((1, Vec::new())), Vec::new()),
    };
    Some(Start { separator, header, units, skipped: first_dated? })
}

fn has_time(cells: &[String], next: &[String], above: &[Option<Record>; 2], trace: &Trace) -> bool {
    let resembles_time = |cell: &String| starts_as_number(cell) || resembles_date(cell);
    let headed = |find: &dyn Fn(&[String]) -> Option<usize>| {
        above.iter().flatten().find_map(|(_, header)| cells.get(find(header)?))
    };
    if let Some(cell) = trace.time_column.as_ref().and_then(|name| headed(&|it| position(it, name)))
    {
        return resembles_time(cell);
    }
    let goes_on = |(cell, below): (&String, &String)| resembles_date(cell) && resembles_date(below);
    cells.iter().find(|cell| !cell.is_empty()).is_some_and(resembles_time)
        || headed(&|header| header.iter().position(|it| names_time(it))).is_some_and(resembles_time)
        || cells.iter().zip(next).any(goes_on)
}

/// Whether `last` gives the units of the header `before`, which is otherwise a title.
fn is_units(last: &[String], before: &[String], trace: &Trace) -> bool {
    let filled = |cells: &[String]| cells.iter().filter(|cell| !cell.is_empty()).count();
    let mut names = trace.time_column.iter().chain(&trace.value_column);
    let has_time = |cells: &[String]| cells.iter().any(|cell| names_time(cell));
    match names.next() {
        _ if last.len() != before.len() || filled(before) < filled(last) => false,
        Some(name) => position(last, name).is_none() && position(before, name).is_some(),
        None => {
            has_time(before) && !before.iter().any(|it| starts_as_number(it) || it.starts_with('#'))
        }
    }
}

/// The same table with a row for each time, if it has a column for each.
pub(super) fn turned_upright(text: &str) -> Option<String> {
    const MOST_CELLS: usize = 5_000_000;
    const FEWEST_TIMES: usize = 3;
    let is_times = |cells: &[String]| {
        cells.len() > FEWEST_TIMES && cells[1..].iter().all(|cell| resembles_date(cell))
    };
    separators(text).into_iter().find_map(|separator| {
        let rows = || records(text, separator).map(|(_, cells)| cells);
        let first = rows().take(20).position(|cells| is_times(&cells))?;
        let width = rows().nth(first)?.len();
        let rows = Vec::from_iter(rows().skip(first).take(MOST_CELLS / width + 1));
        let is_upright = rows.get(1).is_none_or(|second| is_times(second));
        if is_upright
            || rows.len() > MOST_CELLS / width
            || text.len() as u64 > limits::TRACE_BYTES / 4
        {
            return None;
        }
        let mut upright = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
        for column in 0..width {
            let cells = rows.iter().map(|row| row.get(column).map_or("", String::as_str));
            let corner = (column == 0).then_some("time");
            upright.write_record(corner.into_iter().chain(cells.skip(corner.iter().len()))).ok()?;
        }
        String::from_utf8(upright.into_inner().ok()?).ok()
    })
}
