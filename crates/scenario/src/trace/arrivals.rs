//! The new jobs of each period: the last column of a table, or the submissions in a log of jobs.

use std::path::Path;

use super::table::{Record, records, starts_as_number, times, values};
use super::{Remote, formats};
use crate::loader::read_recording;
use crate::{Error, Trace, limits, quote};

const MOST_PERIODS: usize = 5_000_000;
const MOST_CELLS: usize = 12_000_000;
const TIME_NAMES: &[&str] = &["period", "time", "timestamp", "date", "step", "t"];
const SUM_NAMES: &[&str] = &["total", "all", "sum", "mean", "average"];

/// Reads a table with a row for each period or, given the seconds of a `period`, a log of jobs.
///
/// # Errors
/// The first fault in the file.
pub fn read_arrivals(path: impl AsRef<Path>, period: Option<f64>) -> Result<Vec<u64>, Error> {
    let (path, file) = (path.as_ref(), path.as_ref().display().to_string());
    let fault = |message: String| Error::new(&file, message);
    let too_long =
        || fault(format!("has more than the limit of {MOST_PERIODS} periods; make them longer"));
    let is_swf = crate::log::is_swf(path);
    let text = if is_swf { String::new() } else { read_recording(path).map_err(fault)? };
    super::check_lines(&text, &file)?;
    if !is_swf && !crate::log::is_log(&text) {
        return table(&text, &file)
            .and_then(|all| if all.len() > MOST_PERIODS { Err(too_long()) } else { Ok(all) });
    }
    let period = period.ok_or_else(|| {
        fault("is a log of jobs; say how long a period is, as in --period 10m".into())
    })?;
    let (series, _) = formats::read(
        path,
        &Trace { count_every: Some(period), ..Trace::new(&file, 1.0) },
        Remote::default(),
        fault,
    )?;
    let periods = ((series.end() - series.start()) / period).round() as usize;
    let (mut steps, mut jobs) = (series.steps(0.0, series.start(), series.end()).peekable(), 0);
    let jobs = |index: usize| {
        while let Some(step) = steps.next_if(|(time, _)| *time <= (index as f64 + 0.5) * period) {
            jobs = step.1;
        }
        u64::from(jobs)
    };
    if periods > MOST_PERIODS { Err(too_long()) } else { Ok((0..periods).map(jobs).collect()) }
}

fn table(text: &str, file: &str) -> Result<Vec<u64>, Error> {
    let last_line =
        text.lines().rfind(|line| line.contains(|c: char| c.is_ascii_digit())).unwrap_or("");
    let separator =
        b"\t;|".iter().copied().find(|mark| last_line.contains(char::from(*mark))).unwrap_or(b',');
    let (mut rows, mut cells) = (Vec::new(), 0);
    for row in
        records(text, separator).filter(|(_, it)| !it[0].starts_with('#') || is_fault(&it[0]))
    {
        cells += rows.push_mut(row).1.len();
        if cells > MOST_CELLS {
            let message = format!(
                "has more than the limit of {MOST_PERIODS} periods, or of {MOST_CELLS} cells; make periods longer, or keep only the last column"
            );
            return Err(Error::new(file, message));
        }
    }
    let filled = |cells: &[String]| cells.iter().rposition(|cell| !cell.is_empty()).unwrap_or(0);
    let column = rows.iter().rev().take(100).map(|(_, cells)| filled(cells)).max().unwrap_or(0);
    let Some(start) = first_data_row(&rows, column) else {
        return Err(Error::new(
            file,
            "has no numbers in its last column; give one row for each period, with its new jobs last",
        ));
    };
    let header = start.checked_sub(1).map(|index| &rows[index]);
    let refusal = |row: &Record, message: String| Err(Error::new(file, message).on_line(row.0));
    if let Some(row @ (_, cells)) = header {
        match cells.get(column) {
            Some(name) if is_one_of(name, TIME_NAMES) => {
                let message = format!("its last column is {}; put the new jobs last", quote(name));
                return Err(Error::new(file, message));
            }
            None if cells[0].parse::<f64>().is_ok() => {
                return refusal(
                    row,
                    "has fewer cells than a later row; write numbers with no marks".into(),
                );
            }
            _ => {}
        }
    }
    let header = header.map(|row| row.1.clone());
    rows.drain(..start);
    rows.retain(|(_, cells)| Some(cells) != header.as_ref());
    if let Some((row, message)) = stray_row(&rows, header.as_deref(), column) {
        return refusal(row, message);
    }
    let cells =
        || rows.iter().map(|(line, cells)| (*line, cells.get(column).map_or("", String::as_str)));
    let proved = cells().find_map(|(_, cell)| values::proved_mark(cell));
    let read = |(line, cell)| {
        let separator = Some(separator).filter(|_| column > 0);
        jobs(cell, proved, separator)
            .map_err(|fault| Error::new(file, format!("{} {fault}", quote(cell))).on_line(line))
    };
    cells().map(read).collect()
}

/// Whether this is a spreadsheet's error, such as `#DIV/0!`, and so no comment.
fn is_fault(cell: &str) -> bool {
    cell.starts_with('#')
        && cell.len() > 3
        && !cell.contains(|c: char| c.is_lowercase() || c == ' ')
}

fn first_data_row(rows: &[Record], column: usize) -> Option<usize> {
    let is_number = |cell: &String| {
        let is_gap = !cell.is_empty() && values::is_no_sample(cell);
        let is_figure = starts_as_number(cell) || cell.starts_with(char::is_numeric);
        is_figure || cell.parse::<f64>().is_ok() || is_fault(cell) || is_gap
    };
    // A title may start with a number too, but it is words.
    let is_data = |cells: &[String]| {
        cells.get(column).is_some_and(|cell| {
            is_number(cell) || (is_number(&cells[0]) && !cells[0].contains(char::is_alphabetic))
        })
    };
    let start = rows.iter().position(|(_, cells)| is_data(cells))?;
    // A data frame whose series has no name heads its column with a 0.
    let is_unnamed =
        start == 0 && column > 0 && is_odd_one(&rows[0], &rows[1..]) && rows[0].1[column] == "0";
    Some(start + usize::from(is_unnamed))
}

/// A row of data that is not one period in its turn, and what to say of it.
fn stray_row<'a>(
    rows: &'a [Record],
    header: Option<&[String]>,
    column: usize,
) -> Option<(&'a Record, String)> {
    let first = rows.first()?;
    if rows.len() == 1 && column > usize::from(header.is_some()) {
        return Some((
            first,
            "is the one row of numbers; give each period a row of its own".into(),
        ));
    }
    if names_periods(&first.1[..first.1.len().min(column + 1)], rows.len()) {
        return Some((first, "has periods along it; give each period a row of its own".into()));
    }
    if let Some(row) = summary_row(rows, column) {
        return Some((row, format!("{} is no period; remove that row", quote(&row.1[0]))));
    }
    let is_numbered = header.is_some_and(|names| is_one_of(&names[0], &["period"]));
    let row = (column == 1).then(|| out_of_step(rows, is_numbered)).flatten()?;
    let remedy = "give every period a row, oldest first, or remove the first column";
    Some((row, format!("{} is not the next period; {remedy}", quote(&row.1[0]))))
}

/// A row that is named as a total, or an odd last one that has no label or holds the others' sum.
fn summary_row(rows: &[Record], column: usize) -> Option<&Record> {
    let is_named =
        |row: &&Record| row.1[0].split_whitespace().any(|word| is_one_of(word, SUM_NAMES));
    let (last, rest) = rows.split_last()?;
    let count = |row: &Record| row.1.get(column)?.parse::<u32>().ok().map(u64::from);
    let is_sum =
        || rest.iter().map(count).sum::<Option<u64>>().is_some_and(|sum| count(last) == Some(sum));
    let is_footer = column > 0 && is_odd_one(last, rest) && (last.1[0].is_empty() || is_sum());
    rows.iter().find(is_named).or(is_footer.then_some(last))
}

fn is_one_of(cell: &str, words: &[&str]) -> bool {
    words.contains(&cell.trim_end_matches([':', 's']).to_lowercase().as_str())
}

/// Whether these cells head a table of `height` rows that lies on its side.
fn names_periods(cells: &[String], height: usize) -> bool {
    let follows = |pair: &[String]| matches!((pair[0].parse::<i32>(), pair[1].parse::<i32>()), (Ok(a), Ok(b)) if a.checked_add(1) == Some(b));
    let counts_up = || cells.len() > height.max(3) && cells[1..].windows(2).all(follows);
    cells.len() > 2 && (is_one_of(&cells[0], TIME_NAMES) || counts_up())
}

/// Whether every other row's label has a digit, and this one's has none.
fn is_odd_one(row: &Record, others: &[Record]) -> bool {
    let has_digit = |row: &Record| row.1[0].contains(|c: char| c.is_ascii_digit());
    !has_digit(row) && others.len() > 1 && others.iter().all(has_digit)
}

/// If the rows are dated or numbered, the first that goes back or skips a period. Months differ a little.
fn out_of_step(rows: &[Record], is_numbered: bool) -> Option<&Record> {
    let time = |(_, cells): &Record| match cells[0].parse::<u32>() {
        // Larger ones may be dates such as 20260131.
        Ok(number) => (is_numbered && number < 100_000).then_some(number.into()),
        Err(_) => times::typed_date(&cells[0]),
    };
    let times: Vec<f64> = rows.iter().map(time).collect::<Option<_>>()?;
    let gaps = || times.windows(2).map(|pair| pair[1] - pair[0]);
    let shortest = gaps().filter(|gap| *gap > 0.0).reduce(f64::min).unwrap_or(0.0);
    gaps().position(|gap| gap <= 0.0 || gap > 1.5 * shortest).map(|index| &rows[index + 1])
}

/// `proved` is the decimal mark, if some cell leaves no doubt of it. A lone column has no `separator`.
fn jobs(cell: &str, proved: Option<char>, separator: Option<u8>) -> Result<u64, String> {
    let [point, comma] = ['.', ','].map(|mark| values::number(cell, mark));
    let is_whole = |read: &f64| read.fract() == 0.0 && (0.0..=limits::JOBS as f64).contains(read);
    let two_ways = || "could be read two ways; write it with no marks or spaces".to_owned();
    let number = match (proved, separator) {
        (_, None) if cell.contains(' ') && point.is_some() => return Err(two_ways()),
        (Some(mark), _) => values::number(cell, mark),
        _ if point == comma => point,
        (_, Some(b',')) if point.is_some_and(|read| is_whole(&read)) => point,
        (_, None) if cell.contains(',') && !comma.is_some_and(|read| is_whole(&read)) => point,
        (_, Some(b';')) if cell.contains('.') && !point.is_some_and(|read| is_whole(&read)) => {
            comma
        }
        _ => return Err(two_ways()),
    };
    let remedy =
        || format!("is not a number of jobs; write a whole number from 0 to {}", limits::JOBS);
    number.filter(is_whole).map(|jobs| jobs as u64).ok_or_else(remedy)
}
