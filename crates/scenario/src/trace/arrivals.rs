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
    match period {
        None if is_log => {
            Err(fault("is a log of jobs; say how long a period is, as in --period 10m".into()))
        }
        None => table(&read_text(path, limits::TRACE_BYTES).map_err(fault)?, &file)
            .and_then(|all| if all.len() > MOST_PERIODS { Err(too_long()) } else { Ok(all) }),
        Some(period) => {
            let series = formats::read(
                path,
                &Trace { count_every: Some(period), ..Trace::new(&file, 1.0) },
                fault,
            )?;
            let periods = ((series.end() - series.start()) / period).round() as usize;
            let jobs = |at: usize| {
                series.points[series
                    .points
                    .partition_point(|it| it.0 <= series.start() + (at as f64 + 0.5) * period)
                    - 1]
                .1
                .round() as u64
            };
            if periods > MOST_PERIODS {
                Err(too_long())
            } else {
                Ok((0..periods).map(jobs).collect())
            }
        }
    }
}

fn table(text: &str, file: &str) -> Result<Vec<u64>, Error> {
    let last_line =
        text.lines().rfind(|line| line.contains(|c: char| c.is_ascii_digit())).unwrap_or("");
    let separator =
        b"\t;|".iter().copied().find(|it| last_line.contains(char::from(*it))).unwrap_or(b',');
    let rows: Vec<_> =
        records(text, separator).filter(|(_, cells)| !cells[0].starts_with('#')).collect();
    let filled = |cells: &[String]| cells.iter().rposition(|cell| !cell.is_empty()).unwrap_or(0);
    let column = rows.iter().rev().take(100).map(|(_, cells)| filled(cells)).max().unwrap_or(0);
    let is_data = |cells: &[String]| {
        cells.get(column).is_some_and(|it| starts_as_number(it) || it.parse::<f64>().is_ok())
    };
    let Some(start) = rows.iter().position(|(_, cells)| is_data(cells)) else {
        return Err(Error::new(
            file,
            "has no numbers in its last column; give one row for each period, with its new jobs last",
        ));
    };
    let header = start.checked_sub(1).map(|at| &rows[at].1);
    let jobs = |(line, cells): &(usize, Vec<String>)| {
        let cell = cells.get(column).map_or("", String::as_str);
        let marks = if separator == b';' { [',', '.'] } else { ['.', ','] };
        let whole = marks
            .into_iter()
            .find_map(|mark| values::number(cell, mark))
            .filter(|it| it.fract() == 0.0 && (0.0..=limits::JOBS as f64).contains(it));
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
