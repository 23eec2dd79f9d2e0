//! What a workload that sizes itself reports, and whether a report is whole and sound.

use std::collections::BTreeMap;

use sublet_scenario::{Quorum, limits, quote};

use crate::Times;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{fault}")]
pub struct BadReport {
    pub field: &'static str,
    pub fault: String,
}

#[derive(Debug, Clone)]
pub struct QueueReport {
    pub period: Option<u64>,
    pub arrivals: Option<f64>,
    pub waiting: Option<f64>,
}

#[derive(Debug, Clone)]
pub struct StepReport {
    pub step: Option<u64>,
    /// Seconds by task.
    pub compute: BTreeMap<String, f64>,
    /// Seconds by the two tasks of a link.
    pub communicate: Vec<([String; 2], f64)>,
}

fn bad<T>(field: &'static str, fault: impl Into<String>) -> Result<T, BadReport> {
    Err(BadReport { field, fault: fault.into() })
}

fn numbered(field: &'static str, number: Option<u64>) -> Result<u64, BadReport> {
    number.map_or_else(
        || bad(field, "it is missing; number the reports, so that a repeat is known"),
        Ok,
    )
}

fn jobs(field: &'static str, count: Option<f64>) -> Result<u64, BadReport> {
    match count {
        Some(count) if count.fract() == 0.0 && (0.0..=limits::JOBS as f64).contains(&count) => {
            Ok(count as u64)
        }
        Some(count) => {
            bad(field, format!("{count} is not a whole number of jobs from 0 to {}", limits::JOBS))
        }
        None => bad(field, "it is missing; send 0 if there are none"),
    }
}

fn seconds(field: &'static str, of: String, time: Option<&f64>) -> Result<f64, BadReport> {
    match time {
        Some(&time) if time > 0.0 && time <= limits::LONGEST_TIME => Ok(time),
        Some(time) => bad(field, format!("{time} for {of} is not a time above zero")),
        None => bad(field, format!("the time of {of} is missing")),
    }
}

impl QueueReport {
    /// Its period, arrivals and waiting jobs.
    pub fn checked(&self) -> Result<(u64, u64, u64), BadReport> {
        let (arrivals, waiting) =
            (jobs("arrivals", self.arrivals)?, jobs("waiting", self.waiting)?);
        Ok((numbered("period", self.period)?, arrivals, waiting))
    }
}

impl StepReport {
    /// Its step, and its times in the order of the quorum's tasks and links.
    pub fn checked(&self, quorum: &Quorum) -> Result<(u64, Times), BadReport> {
        let mut named =
            self.compute.keys().chain(self.communicate.iter().flat_map(|(ends, _)| ends));
        if let Some(name) = named.find(|name| !quorum.tasks.contains(name)) {
            return bad("compute_seconds", format!("the workload has no task {}", quote(name)));
        }
        let either_way =
            self.communicate.iter().flat_map(|([a, b], time)| [([a, b], *time), ([b, a], *time)]);
        let told: BTreeMap<[&String; 2], f64> = either_way.collect();
        let compute = (quorum.tasks.iter())
            .map(|task| seconds("compute_seconds", format!("task {task}"), self.compute.get(task)));
        let links = quorum.links.iter().map(|ends| ends.map(|task| &quorum.tasks[task]));
        let communicate = links
            .map(|[a, b]| seconds("links", format!("the link from {a} to {b}"), told.get(&[a, b])));
        let times = Times {
            compute: compute.collect::<Result<_, _>>()?,
            communicate: communicate.collect::<Result<_, _>>()?,
        };
        let links = quorum.links.len();
        if self.communicate.len() != links {
            return bad(
                "links",
                format!("the workload has {links} links; report each once, and no other"),
            );
        }
        Ok((numbered("step", self.step)?, times))
    }
}
