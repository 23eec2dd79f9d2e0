//! The kinds of recording: a table, a Prometheus range query, or a log of jobs.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::series::{Series, nodes_for};
use super::times;
use crate::loader::read_text;
use crate::{Error, Trace, limits, quote, read_jobs};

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

pub(super) fn is_sacct(text: &str) -> bool {
    sacct(text.trim_start().lines().next().unwrap_or(""), "", &Trace::new("", 1.0)).is_some()
}

pub(super) fn read(
    path: &Path,
    trace: &Trace,
    unreadable: impl Fn(String) -> Error,
) -> Result<Series, Error> {
    let file = path.display().to_string();
    let fault = |message: String| Error::new(&file, message);
    let found = if [".swf", ".swf.gz"].iter().any(|ending| file.to_lowercase().ends_with(ending)) {
        let spans = read_jobs(path)?.into_iter().filter_map(|job| {
            Some((job.submitted?, job.submitted? + job.run_time?, f64::from(job.cpus?)))
        });
        from_spans(spans.collect(), trace)
    } else {
        let text = read_text(path, limits::TRACE_BYTES).map_err(unreadable)?;
        match sacct(&text, &file, trace) {
            _ if text.trim_start().starts_with(['[', '{'])
                && !file.to_lowercase().ends_with(".csv") =>
            {
                from_query(&text, trace.series.as_deref()).map_err(fault)?
            }
            Some(jobs) => jobs?,
            None if trace.count_every.is_some() => {
                return Err(fault("is no log of jobs; remove `count_every`".into()));
            }
            None => return Series::parse(&text, &file, trace),
        }
    };
    let peak = found.points.iter().map(|(_, load)| *load).fold(0.0, f64::max);
    if found.points.len() < 2 || found.end() - found.start() < limits::SHORTEST_TIME {
        Err(fault("covers no time; name a longer recording".into()))
    } else if nodes_for(peak, trace.per_node) > f64::from(limits::DEMAND) {
        Err(fault(format!(
            "a load of {peak} needs over {} nodes; raise `per_node`",
            limits::DEMAND
        )))
    } else {
        Ok(found)
    }
}

/// `None` unless it is what `sacct --parsable2` prints. A job counts from its submission.
fn sacct(text: &str, file: &str, trace: &Trace) -> Option<Result<Series, Error>> {
    let mut lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let header: Vec<String> =
        lines.next()?.0.split('|').map(|name| name.trim().to_lowercase()).collect();
    let column = |names: &[&str]| {
        names.iter().find_map(|name| header.iter().position(|heading| heading == name))
    };
    let (id, submit) = (column(&["jobid", "jobidraw"]), column(&["submit"]));
    let (Some(start), Some(end), Some(size)) = (
        column(&["start"]),
        column(&["end"]),
        column(&["alloccpus", "ncpus", "nnodes", "allocnodes"]),
    ) else {
        let remedy = "lacks columns; run sacct --allusers --parsable2 --format=JobID,Submit,Start,End,AllocCPUS";
        return id.map(|_| Err(Error::new(file, remedy)));
    };
    let zone = times::zone(&trace.timezone)?;
    let span = |(line, number): (&str, usize)| {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        let bad = |what: String| Error::new(file, what).on_line(number);
        if cells.len() != header.len() {
            return Err(bad(format!(
                "has {} columns, and the header {}; leave out those that may hold a |",
                cells.len(),
                header.len()
            )));
        }
        let time = |index: usize| match cells[index] {
            "Unknown" | "None" | "" => Ok(None),
            cell => {
                let dated = || {
                    Some(
                        zone.to_ambiguous_timestamp(cell.parse().ok()?)
                            .compatible()
                            .ok()?
                            .as_second(),
                    )
                };
                let seconds = cell.parse::<u32>().ok().map(i64::from).or_else(dated);
                seconds.map(|whole| Some(whole as f64)).ok_or_else(|| {
                    bad(format!("{} is not a time; unset SLURM_TIME_FORMAT", quote(cell)))
                })
            }
        };
        let count = cells[size]
            .parse::<u32>()
            .map_err(|_| bad(format!("{} is not a count; add --noconvert", quote(cells[size]))))?;
        let (is_step, submitted) =
            (id.is_some_and(|id| cells[id].contains('.')), time(submit.unwrap_or(start))?);
        let ran = time(start)?.zip(time(end)?).zip(submitted).filter(|_| !is_step);
        Ok(ran.map(|((start, end), submitted)| {
            (submitted, submitted + end - start, f64::from(count))
        }))
    };
    Some(
        lines
            .map(span)
            .filter_map(Result::transpose)
            .collect::<Result<_, _>>()
            .map(|spans| from_spans(spans, trace)),
    )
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
    Series { points, warnings: Vec::new() }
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
