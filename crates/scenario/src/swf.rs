//! Job traces in the Standard Workload Format, plain or gzipped.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use crate::{Error, limits, quote};

const COLUMNS: usize = 18;
const LINE_BYTES: u64 = 4096;

/// One line of a trace. The format writes -1 for what is unknown.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct TracedJob {
    /// Seconds from the start of the trace.
    pub submitted: Option<f64>,
    /// Seconds that it ran. `None` if that is unknown, or not above zero.
    pub run_time: Option<f64>,
    /// The processors that it got or, failing that, asked for.
    pub cpus: Option<u32>,
    /// Its user's group.
    pub group: Option<u32>,
}

/// Reads every job of a trace, in order of submission.
///
/// # Errors
/// The first line that is neither a comment nor 18 numbers.
pub fn read_jobs(path: impl AsRef<Path>) -> Result<Vec<TracedJob>, Error> {
    let fault = |message: String| Error::new(path.as_ref().display().to_string(), message);
    let unreadable = |error: std::io::Error| fault(format!("cannot be read: {error}"));
    let mut file = BufReader::new(std::fs::File::open(&path).map_err(unreadable)?);
    let bytes: Box<dyn Read> = match file.fill_buf().map_err(unreadable)? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        _ => Box::new(file),
    };
    let mut text = BufReader::new(bytes.take(limits::JOB_TRACE_BYTES));
    let (mut jobs, mut line) = (Vec::new(), Vec::new());
    for number in 1.. {
        line.clear();
        match (&mut text).take(LINE_BYTES).read_until(b'\n', &mut line).map_err(unreadable)? as u64
        {
            0 => break,
            LINE_BYTES => {
                return Err(fault(format!("is over {LINE_BYTES} bytes long; save it with LF or CRLF at the end of each line")).on_line(number));
            }
            _ => {}
        }
        let job = job(&encoding_rs::UTF_8.decode_with_bom_removal(&line).0);
        jobs.extend(job.map_err(|message| fault(message).on_line(number))?);
    }
    if text.get_ref().limit() == 0 {
        return Err(fault(format!(
            "is larger than the limit of {} MiB",
            limits::JOB_TRACE_BYTES >> 20
        )));
    }
    if jobs.is_empty() {
        return Err(fault("has no jobs; name a trace in the Standard Workload Format".into()));
    }
    jobs.sort_by(|a, b| a.submitted.unwrap_or(0.0).total_cmp(&b.submitted.unwrap_or(0.0)));
    Ok(jobs)
}

fn job(line: &str) -> Result<Option<TracedJob>, String> {
    let cells: Vec<&str> = line.split(';').next().unwrap_or("").split_whitespace().collect();
    if cells.is_empty() {
        return Ok(None);
    }
    if cells.len() != COLUMNS {
        return Err(format!(
            "has {} columns, and a job has {COLUMNS}, with spaces between; start a comment with `;`",
            cells.len()
        ));
    }
    let number = |(index, cell): (usize, &&str)| {
        let number = cell.parse::<f64>().ok().filter(|number| number.abs() < 1e15);
        number.ok_or_else(|| {
            format!("column {} has {}; write a number, or -1", index + 1, quote(cell))
        })
    };
    let numbers = cells.iter().enumerate().map(number).collect::<Result<Vec<f64>, _>>()?;
    let column =
        |number: usize, least: f64| Some(numbers[number - 1]).filter(|value| *value >= least);
    Ok(Some(TracedJob {
        submitted: column(2, 0.0),
        run_time: column(4, f64::MIN_POSITIVE),
        cpus: column(5, 1.0).or(column(8, 1.0)).map(|cpus| cpus as u32),
        group: column(13, 0.0).map(|group| group as u32),
    }))
}
