//! Job traces in the Standard Workload Format, plain or gzipped.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use super::{JobLog, LoggedJob, NO_WORK};
use crate::{Error, Reading, limits, quote};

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
    let mut jobs = Vec::new();
    read_lines(path.as_ref(), |row, _| jobs.extend(row.map(Row::job)))?;
    jobs.sort_by(|a, b| a.submitted.unwrap_or(0.0).total_cmp(&b.submitted.unwrap_or(0.0)));
    Ok(jobs)
}

/// For a file whose name does not say so. A table with spaces between its columns has no -1.
pub(super) fn is_log(text: &str) -> bool {
    let mut lines =
        super::lines(text).map(str::trim).filter(|it| !it.is_empty() && !it.starts_with(';'));
    lines.next().is_some_and(|line| {
        Row::read(line).is_ok_and(|row| row.is_some_and(|row| row.numbers.contains(&-1.0)))
    })
}

/// Leaves out the jobs that have no submission, run time or processors.
pub(super) fn read_log(path: &Path) -> Result<JobLog, Error> {
    let mut log =
        JobLog { reading: Reading::of("the Standard Workload Format"), ..JobLog::default() };
    let mut dated = None;
    let parts = read_lines(path, |row, comment| {
        let stated = |key: &str| {
            let (_, value) =
                comment.split_once(':').filter(|it| it.0.trim().eq_ignore_ascii_case(key))?;
            value.trim().parse::<u32>().ok().filter(|count| *count > 0)
        };
        log.stated_cpus = log.stated_cpus.or_else(|| stated("MaxProcs"));
        log.stated_nodes = log.stated_nodes.or_else(|| stated("MaxNodes"));
        // Logs that were joined into one file each count from their own start.
        dated = stated("UnixStartTime").map(f64::from).or(dated);
        if !log.is_dated
            && let Some(start) = dated
        {
            (log.is_dated, log.stated_start) = (true, start);
            log.jobs.iter_mut().for_each(|job| job.submitted += start);
        }
        let Some(row) = row else { return };
        if let TracedJob {
            submitted: Some(submitted),
            run_time: Some(run_time),
            cpus: Some(cpus),
            ..
        } = row.job()
        {
            let kibibytes_a_cpu = row.column(10, 1.0).or(row.column(7, 1.0)).unwrap_or(0.0);
            let job = LoggedJob {
                submitted: submitted + dated.unwrap_or(0.0),
                run_time,
                requested_time: row.column(9, 0.0).unwrap_or(0.0),
                waited: row.column(3, 0.0).map(|seconds| seconds as f32),
                cpus,
                memory: (1024.0 * kibibytes_a_cpu * f64::from(cpus)) as f32,
                ..LoggedJob::default()
            };
            let name =
                |number: usize| row.column(number, 0.0).map_or("", |_| row.cells[number - 1]);
            log.add([row.cells[0], name(12), name(16)], job);
        } else {
            let is_submitted = row.job().submitted.is_some();
            log.reading
                .leave_out(if is_submitted { NO_WORK } else { "jobs with no submission" }, 1);
        }
    })?;
    log.reading.leave_out("parts of a job, which counts once", parts);
    Ok(log)
}

/// Gives `take` each line's job, if it has one, and its comment. A job that ran in parts is given once.
/// Returns how many lines were such parts, and so were not given.
fn read_lines(path: &Path, mut take: impl FnMut(Option<&Row<'_>>, &str)) -> Result<usize, Error> {
    let fault = |message: String| Error::new(path.display().to_string(), message);
    let unreadable = |error: std::io::Error| fault(format!("cannot be read: {error}"));
    let mut file = BufReader::new(std::fs::File::open(path).map_err(unreadable)?);
    let bytes: Box<dyn Read> = match file.fill_buf().map_err(unreadable)? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        _ => Box::new(file),
    };
    let mut text = BufReader::new(bytes.take(limits::JOB_TRACE_BYTES));
    let (mut parts, mut line) = (Parts::default(), Vec::new());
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
        let line = encoding_rs::UTF_8.decode_with_bom_removal(&line).0;
        for line in super::lines(&line) {
            let (cells, comment) = line.split_once(';').unwrap_or((line, ""));
            let row = Row::read(cells).map_err(|message| fault(message).on_line(number))?;
            take(row.as_ref().filter(|row| !parts.sets_aside(row, cells)), comment);
        }
    }
    if text.get_ref().limit() == 0 {
        return Err(fault(format!(
            "is larger than the limit of {} MiB",
            limits::JOB_TRACE_BYTES >> 20
        )));
    }
    if parts.whole.is_empty() && parts.count == 0 {
        return Err(fault("has no jobs; name a trace in the Standard Workload Format".into()));
    }
    Ok(parts.finish(|row| take(Some(row), "")))
}

/// A job that was checkpointed has a line for each run, and usually one for the whole as well.
#[derive(Default)]
struct Parts {
    /// The numbers of the jobs that have a line for the whole.
    whole: Vec<u32>,
    /// By job: the line of its first part, and the run time of them all.
    first: BTreeMap<u32, (String, f64)>,
    count: usize,
}

impl Parts {
    fn sets_aside(&mut self, row: &Row<'_>, line: &str) -> bool {
        let (job, is_part) = (row.numbers[0] as u32, (2.0..=4.0).contains(&row.numbers[10]));
        if is_part {
            let (_, run_time) = self.first.entry(job).or_insert_with(|| (line.to_owned(), 0.0));
            *run_time += row.column(4, 0.0).unwrap_or(0.0);
            self.count += 1;
        } else {
            self.whole.push(job);
        }
        is_part
    }

    /// Gives `take` the jobs that have nothing but parts. Returns how many lines that leaves.
    fn finish(mut self, mut take: impl FnMut(&Row<'_>)) -> usize {
        self.whole.iter().for_each(|job| _ = self.first.remove(job));
        for (line, run_time) in self.first.values() {
            if let Ok(Some(mut row)) = Row::read(line) {
                row.numbers[3] = *run_time;
                take(&row);
            }
        }
        self.count - self.first.len()
    }
}

struct Row<'a> {
    cells: [&'a str; COLUMNS],
    numbers: [f64; COLUMNS],
}

impl<'a> Row<'a> {
    fn read(line: &'a str) -> Result<Option<Self>, String> {
        let (mut row, mut count) = (Self { cells: [""; COLUMNS], numbers: [0.0; COLUMNS] }, 0);
        for cell in line.split_whitespace() {
            row.cells.get_mut(count).into_iter().for_each(|place| *place = cell);
            count += 1;
        }
        match count {
            0 => return Ok(None),
            COLUMNS => {}
            _ => {
                return Err(format!(
                    "has {count} columns, and a job has {COLUMNS}, with spaces between; start a comment with `;`"
                ));
            }
        }
        for (index, (cell, number)) in row.cells.iter().zip(&mut row.numbers).enumerate() {
            let fault =
                || format!("column {} has {}; write a number, or -1", index + 1, quote(cell));
            *number =
                cell.parse().ok().filter(|number: &f64| number.abs() < 1e15).ok_or_else(fault)?;
        }
        Ok(Some(row))
    }

    /// Counting from 1, as the format does.
    fn column(&self, number: usize, least: f64) -> Option<f64> {
        Some(self.numbers[number - 1]).filter(|value| *value >= least)
    }

    fn job(&self) -> TracedJob {
        TracedJob {
            submitted: self.column(2, 0.0),
            run_time: self.column(4, f64::MIN_POSITIVE),
            cpus: self.column(5, 1.0).or(self.column(8, 1.0)).map(|cpus| cpus as u32),
            group: self.column(13, 0.0).map(|group| group as u32),
        }
    }
}
