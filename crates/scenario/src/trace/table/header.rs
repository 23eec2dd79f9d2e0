//! Finds where a table begins in an exported file: its separator, its header and its first row.

use jiff::fmt::strtime;

use super::times::resembles_date;
use super::{Record, is_summary, records, starts_as_number, values, words};
use crate::Trace;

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
    ["t", "seconds", "secs", "created_at"].contains(&heading)
        || words(heading).any(|word| TIME_WORDS.contains(&&*word))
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
    let mut found = separators(text).into_iter().filter_map(|it| find_with(text, it, trace));
    // A note may hold another separator than the file's own, and a row split there has no whole time.
    let is_whole = |start: &Start| {
        let cells = records(text, start.separator).nth(start.skipped).unwrap_or_default().1;
        cells.first().is_some_and(|cell| {
            !cell.contains(',')
                || resembles_date(cell)
                || values::is_amount(cell) && start.separator == b';'
        })
    };
    let first = found.next()?;
    if is_whole(&first) { Some(first) } else { found.find(is_whole).or(Some(first)) }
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
            // A data frame heads a series that has no name with `,0`.
            None if filled.len() == 1
                && cells[0].is_empty()
                && next.first().is_some_and(|it| !it.is_empty()) =>
            {
                false
            }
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
    let is_as_stated = |cell: &str| {
        trace
            .time_format
            .as_ref()
            .is_some_and(|it| strtime::parse(it, cell).is_ok() && it.contains('%'))
    };
    let resembles_time =
        |cell: &String| starts_as_number(cell) || resembles_date(cell) || is_as_stated(cell);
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
    // A data frame names its index in a row under the header.
    if filled(last) == 1
        && last.len() == before.len()
        && before[0].is_empty()
        && !last[0].is_empty()
    {
        return true;
    }
    let mut names = trace.time_column.iter().chain(&trace.value_column);
    let has_time = |cells: &[String]| cells.iter().any(|cell| names_time(cell));
    match names.next() {
        _ if last.len() != before.len() || filled(before) < filled(last) => false,
        Some(name) => position(last, name).is_none() && position(before, name).is_some(),
        None => {
            let has_unit = last.iter().any(|it| it.contains(['/', '%']) || it == "UTC");
            (has_time(before) || has_unit && !has_time(last))
                && !before.iter().any(|it| starts_as_number(it) || it.starts_with('#'))
        }
    }
}

/// The same table with a row for each time, if it has a column for each.
pub(super) fn turned_upright(text: &str) -> Option<String> {
    const MOST_CELLS: usize = 5_000_000;
    const MOST_BYTES: usize = 16 << 20;
    const FEWEST_TIMES: usize = 3;
    let times_in = |cells: &[String]| {
        let first = cells.iter().position(|cell| resembles_date(cell))?;
        let count = cells[first..].iter().take_while(|cell| resembles_date(cell)).count();
        let has_no_load = cells[first + count..].iter().all(|cell| !starts_as_number(cell));
        (count >= FEWEST_TIMES && has_no_load).then_some(first..first + count)
    };
    separators(text).into_iter().find_map(|separator| {
        let rows = || records(text, separator).map(|(_, cells)| cells);
        let (first, times) =
            rows().take(20).enumerate().find_map(|(nth, cells)| Some((nth, times_in(&cells)?)))?;
        let most_rows = MOST_CELLS / times.end;
        let rows = Vec::from_iter(
            rows().skip(first).take(most_rows + 1).take_while(|_| text.len() <= MOST_BYTES),
        );
        if rows.get(1).is_none_or(|second| times_in(second).is_some()) || rows.len() > most_rows {
            return None;
        }
        let mut upright = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
        let name =
            |row: &Vec<String>| row[..times.start.min(row.len())].join(" ").trim().to_owned();
        upright
            .write_record(["time".to_owned()].into_iter().chain(rows[1..].iter().map(name)))
            .ok()?;
        for column in times.clone() {
            upright
                .write_record(rows.iter().map(|row| row.get(column).map_or("", String::as_str)))
                .ok()?;
        }
        String::from_utf8(upright.into_inner().ok()?).ok()
    })
}
