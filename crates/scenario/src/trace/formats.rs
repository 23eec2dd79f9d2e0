//! The kinds of recording: a table, a Prometheus range query, or a log of jobs.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::series::{Series, nodes_for};
use crate::loader::read_text;
use crate::log::is_swf;
use crate::{Error, JobLog, Trace, limits, quote};

#[derive(Deserialize)]
struct Metric {
    metric: BTreeMap<String, String>,
    values: Vec<(f64, String)>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Answer {
    Result(Vec<Metric>),
    Data { result: Vec<Metric> },
    Whole { data: Box<Answer> },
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
        match JobLog::from_sacct(&text, &file, &trace.timezone).filter(|_| !is_query) {
            Some(log) => log?,
            None if trace.partitions.is_some() => {
                return Err(fault("is no log of jobs; remove `partitions`".into()));
            }
            None if is_query => {
                let found = from_query(&text, trace.series.as_deref()).map_err(fault)?;
                return Ok((checked(found, trace).map_err(fault)?, None));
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
    let spans = log
        .jobs
        .iter()
        .map(|job| (job.submitted, job.submitted + job.run_time, f64::from(job.cpus)));
    let found = checked(from_spans(spans.collect(), trace), trace).map_err(fault)?;
    Ok((found, trace.batch.is_some().then_some(log)))
}

fn checked(found: Series, trace: &Trace) -> Result<Series, String> {
    let peak = found.points.iter().map(|(_, load)| *load).fold(0.0, f64::max);
    if found.points.len() < 2 || found.end() - found.start() < limits::SHORTEST_TIME {
        Err("covers no time; name a longer recording".into())
    } else if nodes_for(peak, trace.per_node) > f64::from(limits::DEMAND) {
        Err(format!("a load of {peak} needs over {} nodes; raise `per_node`", limits::DEMAND))
    } else {
        Ok(found)
    }
}

fn from_changes(mut changes: Vec<(f64, f64)>) -> Series {
    changes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut points, mut load) = (Vec::<(f64, f64)>::new(), 0.0);
    for (time, by) in changes {
        load += by;
        points.pop_if(|(last, _)| *last == time);
        // What is left of adding and taking away fractions must not need a node.
        points.push((time, if load < 1e-9 { 0.0 } else { load }));
    }
    Series { points, warnings: Vec::new(), gap: None }
}

/// Each is a start, an end and a load. Nobody waits in it, so it is demand and not use.
fn from_spans(mut spans: Vec<(f64, f64, f64)>, trace: &Trace) -> Series {
    if let Some(every) = trace.count_every {
        let first = spans.iter().map(|span| span.0).fold(f64::INFINITY, f64::min);
        let edge = |time: f64, more: f64| first + (((time - first) / every).floor() + more) * every;
        spans.iter_mut().for_each(|span| *span = (edge(span.0, 0.0), edge(span.0, 1.0), 1.0));
    }
    let spans = spans.into_iter().filter(|(start, end, _)| end > start);
    from_changes(spans.flat_map(|(start, end, load)| [(start, load), (end, -load)]).collect())
}

fn from_query(text: &str, wanted: Option<&str>) -> Result<Series, String> {
    let mut answer = serde_json::from_str(text)
        .map_err(|_| "is not the answer to a Prometheus range query; save /api/v1/query_range")?;
    let all = loop {
        match answer {
            Answer::Whole { data } => answer = *data,
            Answer::Result(result) | Answer::Data { result } => break result,
        }
    };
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
    let mut changes = Vec::new();
    for metric in chosen {
        let mut before = 0.0;
        for (time, value) in metric.values.iter().filter(|(_, value)| value != "NaN") {
            let load = value.parse().ok().filter(|load: &f64| load.is_finite() && *load >= 0.0);
            let load = load.ok_or_else(|| {
                format!("the value {} at {time} is not a load of zero or more", quote(value))
            })?;
            changes.push((*time, load - std::mem::replace(&mut before, load)));
        }
        changes.extend(metric.values.last().map(|(time, _)| (*time, -before)));
    }
    Ok(from_changes(changes))
}
