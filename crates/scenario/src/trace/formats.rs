//! The kinds of recording: a table, a Prometheus range query, or a log of jobs.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::series::Series;
use crate::loader::read_text;
use crate::log::is_swf;
use crate::{Error, JobLog, Trace, limits};

#[derive(Deserialize)]
struct Metric {
    metric: BTreeMap<String, String>,
    values: Vec<(f64, Sample)>,
}

/// Prometheus writes a number as text. One that is no number counts as out of range.
#[derive(Deserialize)]
#[serde(from = "String")]
struct Sample(f64);

impl From<String> for Sample {
    fn from(text: String) -> Self {
        Self(text.parse().unwrap_or(f64::NEG_INFINITY))
    }
}

/// A whole answer, or its `data`.
#[derive(Deserialize)]
struct Answer {
    data: Option<Box<Answer>>,
    result: Option<Vec<Metric>>,
}

/// With its jobs, if it has a `scheduler`.
pub(super) fn read(
    path: &Path,
    trace: &Trace,
    unreadable: impl Fn(String) -> Error,
) -> Result<(Series, Option<JobLog>), Error> {
    let file = path.display().to_string();
    let fault = |message: String| Error::new(&file, message);
    let mut log = if is_swf(path) || trace.batch.is_some() {
        JobLog::read(path, &trace.timezone)?
    } else {
        let text = read_text(path, limits::TRACE_BYTES).map_err(unreadable)?;
        let is_query =
            text.trim_start().starts_with(['[', '{']) && !file.to_lowercase().ends_with(".csv");
        if !is_query {
            super::check_lines(&text, &file)?;
        }
        match (!is_query).then(|| JobLog::from_sacct(&text, &file, &trace.timezone)).flatten() {
            Some(log) => log?,
            None if trace.partitions.is_some() => {
                return Err(fault("is no log of jobs; remove `partitions`".into()));
            }
            None if is_query => {
                let found = from_query(text, trace.series.as_deref()).map_err(fault)?;
                return Ok((from_changes(found, trace).map_err(fault)?, None));
            }
            None if trace.count_every.is_some() => {
                return Err(fault("is no log of jobs; remove `count_every`".into()));
            }
            None => return Ok((Series::parse(&text, &file, trace)?, None)),
        }
    };
    if let Some(names) = &trace.partitions {
        let chosen = log.partition_numbers(names).map_err(fault)?;
        log.jobs.retain(|job| chosen.contains(&job.partition));
    }
    let changes = changes_of(&log, trace);
    let log = trace.batch.is_some().then_some(log);
    Ok((from_changes(changes, trace).map_err(fault)?, log))
}

/// Each is a time, and what it adds to the load.
fn from_changes(mut points: Vec<(f64, f64)>, trace: &Trace) -> Result<Series, String> {
    points.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
    points.dedup_by(|later, kept| (later.0 == kept.0).then(|| kept.1 += later.1).is_some());
    let mut load = 0.0;
    for (_, value) in &mut points {
        load += *value;
        // What is left of adding and taking away fractions must not need a node.
        *value = if load < 1e-9 { 0.0 } else { load };
    }
    Series::of_loads(&points, trace.per_node)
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

fn metrics(text: String) -> Option<Vec<Metric>> {
    if text.trim_start().starts_with('[') {
        return serde_json::from_str(&text).ok();
    }
    let answer: Answer = serde_json::from_str(&text).ok()?;
    answer.result.or_else(|| answer.data?.result)
}

fn from_query(text: String, wanted: Option<&str>) -> Result<Vec<(f64, f64)>, String> {
    let all = metrics(text)
        .ok_or("is not the answer to a Prometheus range query; save /api/v1/query_range")?;
    let labels = |series: &Metric| {
        series.metric.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>()
    };
    let is_wanted = |series: &&Metric| {
        wanted.is_none_or(|text| {
            text == "all" || labels(series).iter().any(|label| label.contains(text))
        })
    };
    let chosen: Vec<&Metric> = all.iter().filter(is_wanted).collect();
    if chosen.is_empty() || (chosen.len() > 1 && wanted.is_none()) {
        let own = |label: &String| !all.iter().all(|other| labels(other).contains(label));
        let example =
            all.first().and_then(|series| labels(series).into_iter().find(own)).unwrap_or_default();
        return Err(format!(
            "has {} series; sum them with series = \"all\", or pick by a label, as in series = {}",
            all.len(),
            format_args!("{example:?}")
        ));
    }
    let mut changes = Vec::with_capacity(chosen.iter().map(|it| it.values.len() + 1).sum());
    for metric in chosen {
        let mut before = 0.0;
        for &(time, Sample(load)) in metric.values.iter().filter(|(_, load)| !load.0.is_nan()) {
            if !(load.is_finite() && load >= 0.0) {
                return Err(format!("the value at {time} is not a load of zero or more"));
            }
            changes.push((time, load - std::mem::replace(&mut before, load)));
        }
        changes.extend(metric.values.last().map(|(time, _)| (*time, -before)));
    }
    Ok(changes)
}
