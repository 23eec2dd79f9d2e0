//! The new jobs of each period: the last column of a table, or the submissions in a log of jobs.

use std::path::Path;

use super::table::{records, starts_as_number};
use super::{formats, values};
use crate::loader::read_text;
use crate::{Error, Trace, limits, quote};

const MOST_PERIODS: usize = 5_000_000;

/// Reads a table with a row for each period or, given the seconds of a `period`, a log of jobs.
///
/// # Errors
/// The first fault in the file.
pub fn read_arrivals(path: impl AsRef<Path>, period: Option<f64>) -> Result<Vec<u64>, Error> {
    let (path, file) = (path.as_ref(), path.as_ref().display().to_string());
    let fault = |message: String| Error::new(&file, message);
    let too_long =
        || fault(format!("has more than the limit of {MOST_PERIODS} periods; make them longer"));
    let is_log = [".swf", ".gz"].iter().any(|ending| file.to_lowercase().ends_with(ending));
    let text =
        if is_log { String::new() } else { read_text(path, limits::TRACE_BYTES).map_err(fault)? };
    if !is_log && !formats::is_sacct(&text) {
        return table(&text, &file)
            .and_then(|all| if all.len() > MOST_PERIODS { Err(too_long()) } else { Ok(all) });
    }
    let period = period.ok_or_else(|| {
        fault("is a log of jobs; say how long a period is, as in --period 10m".into())
    })?;
    let series =
        formats::read(path, &Trace { count_every: Some(period), ..Trace::new(&file, 1.0) }, fault)?;
    let periods = ((series.end() - series.start()) / period).round() as usize;
    let jobs = |at: usize| {
        series.points[series
            .points
            .partition_point(|it| it.0 <= series.start() + (at as f64 + 0.5) * period)
            - 1]
        .1
        .round() as u64
    };
    if periods > MOST_PERIODS { Err(too_long()) } else { Ok((0..periods).map(jobs).collect()) }
}

fn table(text: &str, file: &str) -> Result<Vec<u64>, Error> {
    let last_line =
        text.lines().rfind(|line| line.contains(|c: char| c.is_ascii_digit())).unwrap_or("");
    let separator =
        b"\t;|".iter().copied().find(|it| last_line.contains(char::from(*it))).unwrap_or(b',');
    let is_fault = |cell: &str| {
        cell.starts_with('#')
            && cell.len() > 3
            && !cell.contains(|c: char| c.is_lowercase() || c == ' ')
    };
    let rows: Vec<_> = records(text, separator)
        .filter(|(_, cells)| !cells[0].starts_with('#') || is_fault(&cells[0]))
        .collect();
    let filled = |cells: &[String]| cells.iter().rposition(|cell| !cell.is_empty()).unwrap_or(0);
    let column = rows.iter().rev().take(100).map(|(_, cells)| filled(cells)).max().unwrap_or(0);
    let is_number =
        |cell: &String| starts_as_number(cell) || cell.parse::<f64>().is_ok() || is_fault(cell);
    // A title may start with a number too, but it is words.
    let is_data = |cells: &[String]| {
        cells.get(column).is_some_and(|it| {
            is_number(it) || (is_number(&cells[0]) && !cells[0].contains(char::is_alphabetic))
        })
    };
    let Some(start) = rows.iter().position(|(_, cells)| is_data(cells)) else {
        return Err(Error::new(
            file,
            "has no numbers in its last column; give one row for each period, with its new jobs last",
        ));
    };
    let header = start.checked_sub(1).map(|at| &rows[at].1);
    let is_one_of = |cell: &str, words: &[&str]| {
        words.contains(&cell.trim_end_matches([':', 's']).to_lowercase().as_str())
    };
    if let Some(name) = header
        .and_then(|it| it.get(column))
        .filter(|it| is_one_of(it, &["period", "time", "timestamp", "date", "step", "t"]))
    {
        return Err(Error::new(
            file,
            format!("its last column is {}; put the new jobs last", quote(name)),
        ));
    }
    let jobs = |(line, cells): &(usize, Vec<String>)| {
        if is_one_of(&cells[0], &["total", "grand total", "sum", "mean", "average"]) {
            return Err(Error::new(
                file,
                format!("{} is no period; remove that row", quote(&cells[0])),
            )
            .on_line(*line));
        }
        let cell = cells.get(column).map_or("", String::as_str);
        let [point, comma] = ['.', ','].map(|mark| {
            values::number(cell, mark)
                .filter(|it| it.fract() == 0.0 && (0.0..=limits::JOBS as f64).contains(it))
        });
        let whole = point.or(comma);
        if point.zip(comma).is_some_and(|(a, b)| a != b)
            && (separator != b',' || cell.contains(','))
        {
            return Err(Error::new(
                file,
                format!("{} could be read two ways; write it with no marks", quote(cell)),
            )
            .on_line(*line));
        }
        let remedy = || {
            format!(
                "{} is not a number of jobs; write a whole number from 0 to {}",
                quote(cell),
                limits::JOBS
            )
        };
        whole.map(|it| it as u64).ok_or_else(|| Error::new(file, remedy()).on_line(*line))
    };
    rows[start..].iter().filter(|(_, cells)| Some(cells) != header).map(jobs).collect()
}
