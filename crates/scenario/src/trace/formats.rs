//! The kinds of recording: a table, a Prometheus range query, or a log of jobs.

use std::path::Path;

use super::prometheus::{self, Answers, Fetch};
use super::series::Series;
use crate::loader::read_recording;
use crate::log::is_swf;
use crate::{Error, JobLog, Trace};

/// What it takes to read a recording from a server.
#[derive(Clone, Copy, Default)]
pub(super) struct Remote {
    pub fetch: Option<Fetch>,
    /// In seconds since the Unix epoch.
    pub span: Option<[f64; 2]>,
}

/// With its jobs, if it has a `scheduler`.
pub(super) fn read(
    path: &Path,
    trace: &Trace,
    remote: Remote,
    unreadable: impl Fn(String) -> Error,
) -> Result<(Series, Option<JobLog>), Error> {
    let file = if trace.is_server() { trace.trace.clone() } else { path.display().to_string() };
    let fault = |message: String| Error::new(&file, message);
    let refuse = |key: &str, is_given: bool| match is_given {
        true => Err(fault(format!("is no log of jobs; remove `{key}`"))),
        false => Ok(()),
    };
    let of_answers =
        |answers: Answers| Ok((answers.into_series(&file, trace).map_err(fault)?, None));
    if trace.is_server() {
        if file.contains('@') {
            let remedy = "set SUBLET_PROMETHEUS_AUTH in its place, since reports show the address";
            return Err(Error::new("the server's address", format!("holds a password; {remedy}")));
        }
        refuse("scheduler", trace.batch.is_some())?;
        refuse("partitions", trace.partitions.is_some())?;
        return of_answers(prometheus::ask(trace, remote.span, remote.fetch).map_err(fault)?);
    } else if trace.query.is_some() {
        return Err(fault(
            "is no server's address, such as http://localhost:9090; remove `query`".into(),
        ));
    } else if is_swf(path) || trace.batch.is_some() {
        return of_log(JobLog::read(path, &trace.timezone)?, &file, trace).map_err(fault);
    }
    let text = read_recording(path).map_err(unreadable)?;
    if text.trim_start().starts_with(['[', '{']) && !file.to_lowercase().ends_with(".csv") {
        refuse("partitions", trace.partitions.is_some())?;
        let mut answers = Answers::default();
        answers.add(&text).map_err(fault)?;
        drop(text);
        return of_answers(answers);
    }
    super::check_lines(&text, &file)?;
    // A table of the user's own may have columns that are named like sacct's, but not its separator.
    let names_columns = (trace.time_column.is_some() || !trace.value_column.is_empty())
        && !text.lines().take(3).any(|line| line.contains('|') && line.contains("Start"));
    match JobLog::parse(&text, path, &trace.timezone) {
        Some(Ok(log)) if !names_columns => of_log(log, &file, trace).map_err(fault),
        Some(Err(error)) if !names_columns => Err(error),
        _ => {
            refuse("partitions", trace.partitions.is_some())?;
            refuse("count_every", trace.count_every.is_some())?;
            Ok((super::table::read(&text, &file, trace)?, None))
        }
    }
}

fn of_log(mut log: JobLog, file: &str, trace: &Trace) -> Result<(Series, Option<JobLog>), String> {
    if let Some(names) = &trace.partitions {
        let chosen = log.partition_numbers(names)?;
        log.jobs.retain(|job| chosen.contains(&job.partition));
        let all = std::mem::replace(&mut log.reading.rows_used, log.jobs.len());
        log.reading.leave_out("jobs of other partitions", all - log.jobs.len());
    }
    if log.jobs.is_empty() {
        let dropped =
            log.reading.rows_dropped.iter().map(|(kind, rows)| format!("; {kind}: {rows}"));
        return Err(format!("has no job that ran{}", String::from_iter(dropped)));
    }
    let (mut points, whole_from) = (changes_of(&log, trace), log.whole_from());
    let (reading, warnings) = (log.reading.clone(), log.warnings.clone());
    let (stated_start, log) = (log.stated_start, trace.batch.is_some().then_some(log));
    points.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    points.dedup_by(|later, kept| (later.0 == kept.0).then(|| kept.1 += later.1).is_some());
    let mut load = 0.0;
    for (_, value) in &mut points {
        load += *value;
        *value = load;
    }
    let mut series = Series::of_loads(&points, trace.per_node)?.described(reading, warnings);
    series.whole_from = whole_from.map(|time| (time, file.to_owned()));
    series.stated_start = stated_start;
    Ok((series, log))
}

/// Nobody waits in it, so it is demand and not use.
fn changes_of(log: &JobLog, trace: &Trace) -> Vec<(f64, f64)> {
    let first = log.jobs.first().map_or(0.0, |job| job.submitted);
    let mut changes = Vec::with_capacity(2 * log.jobs.len());
    for job in &log.jobs {
        let (start, end, load) = match trace.count_every {
            Some(every) => {
                let period = ((job.submitted - first) / every).floor();
                (first + period * every, first + (period + 1.0) * every, 1.0)
            }
            None => (job.submitted, job.submitted + job.run_time, f64::from(job.cpus)),
        };
        if end > start {
            changes.extend([(start, load), (end, -load)]);
        }
    }
    changes
}
