//! A scenario's jobs as real Slurm can play them in less time, and what the model makes of those.
//!
//! Slurm starts jobs once in a real second, and takes time limits in real minutes. So run times are
//! rounded to the one and limits to the other, for Slurm and for the model's replay alike.

mod verdict;

use std::sync::Arc;

use sublet_batch::Jobs;
use sublet_engines::replay::Script;
use sublet_engines::{Figures, Options, Prediction, predict};
use sublet_scenario::units::seconds;
use sublet_scenario::{Demand, QueueOrder, Scenario, format_seconds, limits};

pub use self::verdict::{Ran, SlurmRecords};
use crate::{Error, Roster};

const USUAL_TOLERANCE: f64 = 0.1;
/// Each has an agent and a slurmd.
const MOST_NODES: usize = 100;
/// The times below are real seconds. At the usual pace the mean job runs for this long.
const USUAL_RUN: f64 = 10.0;
/// A sleep ends this long before the pass that is to find it ended.
const SLEEPS_LESS: f64 = 0.5;
/// What Slurm takes to start a job and to hear of its end.
const OVERHEAD: f64 = 0.1;
/// What these clusters take to lend a machine, and to have it back.
const REMOTE_MOVE: f64 = 1.0;
const LOCAL_MOVE: f64 = 1.0;
const LONGEST_RUN: f64 = 31.0 * 86_400.0;
/// In the replay, the partition of the jobs that may run on borrowed nodes.
const MAY_LEAVE: &str = "may-leave";

/// One job for `sbatch`. Times are real seconds.
#[derive(Debug, Clone)]
pub struct Submission {
    pub due: f64,
    pub cpus: u32,
    pub sleep: f64,
    /// `None` if it must stay at home.
    pub sleep_elsewhere: Option<f64>,
    pub limit_minutes: u64,
}

#[derive(Debug, Clone)]
pub struct SlurmPlan {
    /// With the jobs as they are submitted, and the times of these clusters. Each site has one
    /// pool and one workload.
    pub played: Scenario,
    /// The names of the file's demands that are played.
    pub logs: Vec<String>,
    pub speedup: f64,
    /// The real seconds until the replay's last job ends.
    pub length: f64,
    predicted: Prediction,
    replayed: Figures,
}

/// What the scenario has that these clusters cannot play.
fn obstacle(scenario: &Scenario, roster: &Roster<'_>) -> Option<String> {
    let is_plain =
        |site: &sublet_scenario::Site| site.pools.len() == 1 && site.workloads.len() == 1;
    let all: Vec<&Jobs<'_>> = roster.workloads.iter().filter_map(|it| it.jobs.as_ref()).collect();
    let pools = || scenario.sites.iter().flat_map(|site| &site.pools);
    let obstacles = [
        (scenario.has_brokered_jobs(), "has no brokers; leave out --slurm"),
        (all.is_empty(), "needs logs of jobs with a `scheduler`; see `sublet init --from`"),
        (
            !scenario.sites.iter().all(is_plain) || all.len() < scenario.sites.len(),
            "needs one pool and one workload at each site, with a log of jobs and a `scheduler`",
        ),
        (
            all.iter().all(|it| it.all.is_empty()),
            "finds no job to play; give --from, or a longer --duration",
        ),
        (
            all.iter().any(|it| it.node_cpus != all[0].node_cpus),
            "needs the same `per_node` at every site",
        ),
        (
            all.iter().any(|it| it.terms.order != QueueOrder::Submission),
            "has no fair share; leave out `order`",
        ),
        (
            all.iter().any(|it| it.terms.guest_jobs.span_sites),
            "runs no job across sites; leave out `span_sites`",
        ),
        (
            pools().any(|pool| {
                pool.failures.is_some()
                    || pool.maintenance.is_some()
                    || pool.down.is_some()
                    || pool.elastic
            }),
            "plays no `failures`, `maintenance`, `down` or `elastic`; leave them out",
        ),
        (
            pools().any(|pool| pool.machine.contains_key("gpu")),
            "has no GPUs; leave out `machine.gpu`",
        ),
        (
            !scenario.experiment.is_ideal(),
            "plays no network and no faults; take them out of [experiment]",
        ),
    ];
    let nodes: usize = pools().map(|pool| pool.nodes.len()).sum();
    let too_many = format!(
        "starts at most {MOST_NODES} nodes, not {nodes}; give each site fewer, with a greater `per_node`"
    );
    let first = obstacles.into_iter().find(|it| it.0).map(|it| it.1.to_owned());
    first.or((nodes > MOST_NODES).then_some(too_many))
}

fn usual_speedup(roster: &Roster<'_>) -> f64 {
    let jobs = || roster.workloads.iter().flat_map(|it| &it.jobs).flat_map(|jobs| &jobs.all);
    let mean = jobs().map(|job| seconds(job.run_time)).sum::<f64>() / jobs().count() as f64;
    (mean / USUAL_RUN).round().clamp(1.0, *limits::SPEEDUP.end())
}

/// Sites may share a log, so each gets a demand of its own name.
fn as_played(roster: &Roster<'_>, speedup: f64) -> Option<Scenario> {
    let (scenario, mut played) = (roster.scenario, roster.scenario.clone());
    for (member, site) in roster.workloads.iter().zip(&mut played.sites) {
        let (jobs, name) = (member.jobs.as_ref()?, member.spec.demand.as_ref()?);
        let mut recording = scenario.recordings.as_ref()?.traces.get(name)?.clone();
        let (source, mut demand) = (recording.jobs.as_mut()?, scenario.demands.get(name)?.clone());
        let log = Arc::make_mut(&mut source.log);
        log.partitions = [(MAY_LEAVE.to_owned(), 1)].into();
        for job in &jobs.all {
            let run = (seconds(job.run_time) / speedup).round().max(1.0) - SLEEPS_LESS + OVERHEAD;
            let longest = (seconds(job.expected) / speedup)
                .max(run * jobs.terms.guest_jobs.slowdown.max(1.0));
            let entry = &mut log.jobs[job.logged as usize];
            entry.run_time = run * speedup;
            entry.requested_time = 60.0 * ((longest + 1.0) / 60.0).ceil() * speedup;
            (entry.cpus, entry.memory, entry.partition) = (job.cpus, 0.0, job.may_leave.into());
        }
        source.stretch = 1.0;
        let Demand::Trace(trace) = &mut demand else { return None };
        let batch = trace.batch.as_mut()?;
        batch.schedule_every = speedup;
        (batch.guest_jobs.max_cpus, batch.guest_jobs.max_time) = (None, None);
        batch.guest_jobs.partitions = Some(vec![MAY_LEAVE.into()]);

        let workload = site.workloads.first_mut()?;
        workload.demand = Some(member.name.clone());
        let costs = &mut workload.costs;
        (costs.local_move, costs.busy_move, costs.remote_move) =
            (LOCAL_MOVE * speedup, 0.0, REMOTE_MOVE * speedup);
        played.demands.insert(member.name.clone(), demand);
        played.recordings.as_mut()?.traces.insert(member.name.clone(), recording);
    }
    Some(played)
}

impl SlurmPlan {
    /// The scenario's duration must have been fixed.
    pub fn new(scenario: &Scenario, options: &Options) -> Result<Self, Error> {
        let (roster, refusal) =
            (Roster::new(scenario), |words| Error::Mismatch(format!("--slurm {words}")));
        obstacle(scenario, &roster).map_or(Ok(()), |words| Err(refusal(words)))?;
        let speedup = scenario.experiment.speedup.unwrap_or_else(|| usual_speedup(&roster));
        let played =
            as_played(&roster, speedup).ok_or_else(|| refusal("needs logs of jobs".into()))?;
        let script = Script::as_predicted(&played, options.seed)?;
        let length = script.last_job_ends / speedup;
        if length > LONGEST_RUN {
            return Err(refusal(format!(
                "would take {}; raise --speedup",
                format_seconds(length.ceil())
            )));
        }
        let (replayed, predicted) =
            (script.replay(&played, &[])?.figures, predict(scenario, options)?);
        let logs = roster.workloads.iter().filter_map(|it| it.spec.demand.clone()).collect();
        Ok(Self { played, logs, speedup, length, predicted, replayed })
    }

    /// By site, in order of time.
    pub fn submissions(&self) -> Vec<Vec<Submission>> {
        let of_site = |jobs: &Jobs<'_>| {
            let submission = |job: &sublet_batch::Job| {
                let [due, run, limit] = [job.submitted, job.run_time, job.expected]
                    .map(|time| seconds(time) / self.speedup);
                let elsewhere = (run * jobs.terms.guest_jobs.slowdown - OVERHEAD).max(0.0);
                Submission {
                    due,
                    cpus: job.cpus,
                    sleep: run - OVERHEAD,
                    sleep_elsewhere: job.may_leave.then_some(elsewhere),
                    limit_minutes: (limit / 60.0).round() as u64,
                }
            };
            jobs.all.iter().map(submission).collect()
        };
        Roster::new(&self.played).workloads.iter().flat_map(|it| &it.jobs).map(of_site).collect()
    }
}
