//! The work of workloads that size themselves, emulated against their sites.

use std::collections::BTreeMap;

use sublet_engines::replay::Work;
use sublet_policy::Seed;
use sublet_results::{JobRun, QueueRun};
use sublet_scenario::{Quorum, Workload, limits};
use sublet_sizing::{Backlog, Job, QueueReport, Step, StepReport, Yardsticks};

use crate::Roster;

/// One such workload.
#[derive(Debug)]
pub struct Emulated<'a> {
    spec: &'a Workload,
    job: Job,
    backlog: Option<Backlog>,
    /// The jobs of the period under way.
    open: Option<u64>,
    pub work: Work,
}

/// What it has to tell its site.
#[derive(Debug)]
pub enum Report {
    Queue(QueueReport),
    Step(StepReport),
}

impl<'a> Emulated<'a> {
    /// By their places.
    pub fn all(roster: &Roster<'a>, seed: u64) -> BTreeMap<usize, Self> {
        let sized = roster.workloads.iter().enumerate().filter(|(_, member)| member.sizes_itself());
        let emulated = sized.map(|(place, member)| {
            let (spec, site) = (member.spec, roster.site_name(member.home));
            let (job, backlog) =
                (Job::new(Seed(seed), site, &spec.name), spec.queue.map(Backlog::new));
            (place, Self { spec, job, backlog, open: None, work: Work::default() })
        });
        emulated.collect()
    }

    /// A period begins, in which a queue gets these jobs. The last is judged by the nodes held now.
    pub fn tick(&mut self, jobs: u64, held: u32) -> Option<Report> {
        if let Some(backlog) = &mut self.backlog {
            self.work.periods.extend(self.open.replace(jobs).map(|jobs| backlog.run(jobs, held)));
            return Some(Report::Queue(QueueReport {
                period: Some(self.work.periods.len() as u64),
                arrivals: Some(jobs as f64),
                waiting: Some((backlog.waiting + jobs).min(limits::JOBS) as f64),
            }));
        }
        let quorum = self.spec.quorum.as_ref()?;
        let step = self.work.steps.push_mut(self.job.tick(quorum)?);
        Some(Report::Step(step_report(quorum, step)))
    }

    /// Whether it must next be told where its tasks belong.
    pub fn awaits_nodes(&self) -> bool {
        self.spec.quorum.is_some() && !self.job.is_running()
    }

    /// Each task's node, or `None` until all have one.
    pub fn place(&mut self, nodes: Option<Vec<String>>) {
        self.spec.quorum.iter().for_each(|quorum| self.job.start(quorum, nodes.clone()));
    }
}

fn step_report(quorum: &Quorum, step: &Step) -> StepReport {
    let links = quorum.links.iter().map(|ends| ends.map(|task| quorum.tasks[task].clone()));
    StepReport {
        step: Some(step.number),
        compute: quorum.tasks.iter().cloned().zip(step.times.compute.iter().copied()).collect(),
        communicate: links.zip(step.times.communicate.iter().copied()).collect(),
    }
}

/// By `site/workload`.
pub(crate) fn runs(
    roster: &Roster<'_>,
    work: &BTreeMap<usize, Work>,
) -> (BTreeMap<String, QueueRun>, BTreeMap<String, JobRun>) {
    let (mut queues, mut jobs) = (BTreeMap::new(), BTreeMap::new());
    for (member, work) in work.iter().map(|(place, work)| (&roster.workloads[*place], work)) {
        let Work { periods, steps } = work.clone();
        if let Some(terms) = &member.spec.queue {
            let arrivals: Vec<u64> = periods.iter().map(|period| period.arrivals).collect();
            let utility = periods.iter().map(|period| period.utility).sum();
            let yardsticks = Yardsticks::new(terms, &arrivals);
            queues.insert(member.name.clone(), QueueRun { utility, yardsticks, periods });
        } else if let Some(quorum) = &member.spec.quorum {
            let mut placements = steps.clone();
            placements.dedup_by(|new, old| new.nodes == old.nodes);
            let finished_after = steps.get(quorum.steps as usize - 1).map(|step| step.end);
            let run = JobRun { finished_after, placements, steps, without_reconfiguration: None };
            jobs.insert(member.name.clone(), run);
        }
    }
    (queues, jobs)
}
