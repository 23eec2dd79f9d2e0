//! What each client sends, and when: made up from the `[grid]` table, or replayed from a trace.

use std::collections::{BTreeMap, BTreeSet};

use rand::RngExt;
use sublet_policy::{Sampler, Seed};
use sublet_proto::{message, v1};
use sublet_scenario::{Grid, TracedJob, is_name, limits};

use super::layout::Site;

/// A made-up job asks for this many mean run times, so that its limit does not give its end away.
const LIMIT_IN_MEANS: f64 = 5.0;
const TRACED_LIMIT: f64 = 86_400.0;

/// Times are model seconds.
pub(super) struct Job {
    pub number: u64,
    pub due: f64,
    pub run_time: f64,
    pub request: v1::Job,
}

impl Job {
    fn new(number: u64, due: f64, consumer: String, cpus: u32, run_time: f64, limit: f64) -> Self {
        let time_limit_seconds =
            limit.max(2.0 * run_time).clamp(limits::SHORTEST_TIME, limits::LONGEST_TIME);
        Self {
            number,
            due,
            run_time,
            request: message!(v1::Job { consumer, cpus, time_limit_seconds }),
        }
    }
}

pub(super) struct Load {
    pub clients: Vec<Box<dyn Iterator<Item = Job> + Send>>,
    pub count: f64,
    pub duration: f64,
    /// The trace's lines that cannot be sent, by reason.
    pub unusable: BTreeMap<String, u64>,
}

/// Those that agreements name come first; the rest are made up.
fn organisations(grid: &Grid, sites: &[Site<'_>]) -> Vec<String> {
    let agreements = sites.iter().take(limits::SITES).flat_map(|site| site.agreements);
    let named: BTreeSet<&str> = agreements
        .filter_map(|agreement| agreement.to.split('/').next())
        .filter(|name| is_name(name))
        .collect();
    let made_up =
        (1..).map(|number| format!("org-{number}")).filter(|name| !named.contains(name.as_str()));
    let count = named.len().max(grid.organisations as usize);
    named.iter().map(|name| (*name).to_owned()).chain(made_up).take(count).collect()
}

pub(super) fn made_up(grid: &Grid, sites: &[Site<'_>], duration: f64, seed: u64) -> Load {
    let organisations = std::sync::Arc::new(organisations(grid, sites));
    let &Grid { clients, groups, job_every, job_time, job_cpus, .. } = grid;
    let client = |client: u32| -> Box<dyn Iterator<Item = Job> + Send> {
        let (mut stream, organisations) =
            (Seed(seed).of("jobs").nth(client.into()).stream(), organisations.clone());
        let run_times = Sampler::from(job_time);
        let jobs = (u64::from(client)..).step_by(clients as usize).map(move |number| {
            let organisation = &organisations[stream.random_range(..organisations.len())];
            let consumer = format!("{organisation}/group-{}", stream.random_range(1..=groups));
            let due = number as f64 * job_every / f64::from(clients);
            Job::new(
                number,
                due,
                consumer,
                job_cpus,
                run_times.sample(&mut stream),
                LIMIT_IN_MEANS * job_time.mean(),
            )
        });
        Box::new(jobs.take_while(move |job| job.due < duration))
    };
    let count = f64::from(clients) * duration / job_every;
    Load { clients: (0..clients).map(client).collect(), count, duration, unusable: BTreeMap::new() }
}

/// From its first job on. The trace's group N is the organisation `group-N`.
pub(super) fn replayed(trace: &[TracedJob], clients: u32, duration: Option<f64>) -> Load {
    let first = trace.iter().find_map(|job| job.submitted).unwrap_or(0.0);
    let mut queues: Vec<Vec<Job>> = (0..clients).map(|_| Vec::new()).collect();
    let (mut unusable, mut count, mut last) = (BTreeMap::new(), 0, 0.0);
    for job in trace {
        let reason = match (job.submitted.map(|time| time - first), job.run_time, job.cpus) {
            (Some(due), ..) if duration.is_some_and(|duration| due >= duration) => break,
            (None, ..) => "no submit time",
            (_, None, _) => "no run time",
            (.., None) => "no CPUs",
            (.., Some(cpus)) if cpus > limits::DEMAND => "too many CPUs",
            (Some(due), Some(run_time), Some(cpus)) => {
                let organisation =
                    job.group.map_or("unknown".into(), |group| format!("group-{group}"));
                queues[count % clients as usize].push(Job::new(
                    count as u64,
                    due,
                    organisation,
                    cpus,
                    run_time,
                    TRACED_LIMIT,
                ));
                (count, last) = (count + 1, due);
                continue;
            }
        };
        *unusable.entry(reason.to_owned()).or_default() += 1;
    }
    let clients = queues.into_iter().map(|queue| Box::new(queue.into_iter()) as _).collect();
    Load { clients, count: count as f64, duration: f64::max(last, 1.0), unusable }
}
