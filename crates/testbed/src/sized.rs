//! The work of workloads that size themselves, emulated against their daemons.

use std::collections::BTreeMap;

use sublet_client::{Error, Site, v1};
use sublet_evaluator::replay::Work;
use sublet_policy::Seed;
use sublet_proto::message;
use sublet_results::{JobRun, QueueRun};
use sublet_scenario::{Quorum, Scenario, Workload};
use sublet_sizing::{Backlog, Job, Step, Yardsticks};

/// One such workload of a site.
#[derive(Debug)]
pub(crate) struct Emulated {
    spec: Workload,
    name: String,
    job: Job,
    backlog: Option<Backlog>,
    /// The jobs of the period under way.
    open: Option<u64>,
    pub work: Work,
}

impl Emulated {
    /// By their names at the site.
    pub fn all(site: &sublet_scenario::Site, seed: u64) -> BTreeMap<String, Self> {
        let new = |workload: &Workload| Self {
            spec: workload.clone(),
            name: format!("{}/{}", site.name, workload.name),
            job: Job::new(Seed(seed), &site.name, &workload.name),
            backlog: workload.queue.map(Backlog::new),
            open: None,
            work: Work::default(),
        };
        site.workloads
            .iter()
            .filter(|workload| workload.queue.is_some() || workload.quorum.is_some())
            .map(|workload| (workload.name.clone(), new(workload)))
            .collect()
    }

    async fn status(name: &str, site: &Site) -> Result<v1::WorkloadStatus, Error> {
        let request = message!(v1::GetStatusRequest { omit_nodes: true });
        Ok(site
            .call(async |mut grpc| grpc.get_status(request).await)
            .await?
            .workloads
            .remove(name)
            .unwrap_or_default())
    }

    pub async fn tick(&mut self, site: &Site, jobs: u64) -> Result<(), Error> {
        if let Some(backlog) = &mut self.backlog {
            let status = Self::status(&self.name, site).await?;
            self.work.periods.extend(
                self.open.take().map(|jobs| backlog.run(jobs, status.local + status.borrowed)),
            );
            let (period, waiting) = (
                self.work.periods.len() as u64,
                (backlog.waiting + jobs).min(sublet_scenario::limits::JOBS),
            );
            let request = message!(v1::ReportQueueRequest {
                workload: self.name.clone(),
                period: Some(period),
                arrivals: Some(jobs as f64),
                waiting: Some(waiting as f64)
            });
            site.call(async |mut grpc| grpc.report_queue(request).await).await?;
            self.open = Some(jobs);
        }
        let Some(quorum) = &self.spec.quorum else { return Ok(()) };
        let step = self.job.tick(quorum);
        if self.job.is_running() {
            return Ok(());
        }
        let told = match &step {
            Some(step) => site
                .call(async |mut grpc| {
                    grpc.report_step(step_report(&self.name, quorum, step)).await
                })
                .await
                .map(|reply| reply.status),
            None => Ok(None),
        };
        self.work.steps.extend(step);
        let status = match told {
            Ok(Some(status)) => status,
            // The job has lost a node in this step.
            Err(Error::Refused(status)) if status.code() != tonic::Code::FailedPrecondition => {
                return Err(Error::Refused(status));
            }
            _ => Self::status(&self.name, site).await?,
        };
        self.job.start(
            quorum,
            quorum.tasks.iter().map(|task| status.tasks.get(task).cloned()).collect(),
        );
        Ok(())
    }
}

fn step_report(workload: &str, quorum: &Quorum, step: &Step) -> v1::ReportStepRequest {
    let link = |([a, b], seconds): (&[usize; 2], &f64)| {
        message!(v1::LinkTime {
            from: quorum.tasks[*a].clone(),
            to: quorum.tasks[*b].clone(),
            seconds: *seconds
        })
    };
    message!(v1::ReportStepRequest {
        workload: workload.into(),
        step: Some(step.number),
        compute_seconds: quorum
            .tasks
            .iter()
            .cloned()
            .zip(step.times.compute.iter().copied())
            .collect(),
        links: quorum.links.iter().zip(&step.times.communicate).map(link).collect(),
    })
}

/// By `site/workload`.
pub(crate) fn runs(
    scenario: &Scenario,
    work: &BTreeMap<String, Work>,
) -> (BTreeMap<String, QueueRun>, BTreeMap<String, JobRun>) {
    let (mut queues, mut jobs) = (BTreeMap::new(), BTreeMap::new());
    for (name, spec) in crate::measure::workload_names(scenario)
        .zip(scenario.sites.iter().flat_map(|site| &site.workloads))
    {
        let Work { periods, steps } = work.get(&name).cloned().unwrap_or_default();
        if let Some(terms) = &spec.queue {
            let yardsticks = Yardsticks::new(
                terms,
                &periods.iter().map(|period| period.arrivals).collect::<Vec<_>>(),
            );
            queues.insert(
                name,
                QueueRun {
                    utility: periods.iter().map(|period| period.utility).sum(),
                    yardsticks,
                    periods,
                },
            );
        } else if let Some(quorum) = &spec.quorum {
            let mut placements = steps.clone();
            placements.dedup_by(|new, old| new.nodes == old.nodes);
            let finished_after = steps.get(quorum.steps as usize - 1).map(|step| step.end);
            jobs.insert(
                name,
                JobRun { finished_after, placements, steps, without_reconfiguration: None },
            );
        }
    }
    (queues, jobs)
}
