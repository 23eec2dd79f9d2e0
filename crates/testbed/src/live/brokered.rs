//! The clients of a live run: they queue the logs' jobs at real brokers, and finish each after its time.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use sublet_brokering::{LONGEST_WAIT, Logs, Played};
use sublet_client::internal::write_job;
use sublet_client::{Grid, v1};
use sublet_ledger::{Micros, micros, seconds};
use sublet_proto::message;
use sublet_validation::JobRecord;
use tokio::time::{sleep, sleep_until};

use super::Run;
use super::play::RETRY;
use crate::Error;

/// Ends when the jobs have, or when they should have long ago. Gives each workload's record, by its place.
pub(super) async fn play(run: &Run<'_>) -> Result<BTreeMap<usize, JobRecord>, Error> {
    let script = &run.plan.script;
    let Some(logs) = run.roster.logs(micros(script.start)) else { return Ok(BTreeMap::new()) };
    let mut by_log = BTreeMap::<usize, Vec<_>>::new();
    logs.submissions().into_iter().for_each(|due| by_log.entry(due.1.log).or_default().push(due));
    let (logs, grid) = (Mutex::new(logs), run.federation.grid()?);
    let sending = try_join_all(by_log.into_values().map(|jobs| send(run, &grid, &logs, jobs)));
    let takers = run.roster.workloads.iter().enumerate().filter(|(_, member)| member.is_brokered);
    let running = try_join_all(takers.map(|(place, _)| Cluster::new(run, &logs, place).follow()));
    let done = async {
        sending.await?;
        while !logs.lock().is_done() && run.clock.now() < script.deadline() {
            sleep(RETRY).await;
        }
        Ok::<_, Error>(())
    };
    tokio::select! {
        Err(error) = running => return Err(error),
        done = done => done?,
    }
    Ok(logs.into_inner().into_records().collect())
}

/// One at a time, so that a log's jobs keep their order.
async fn send(
    run: &Run<'_>,
    grid: &Grid,
    logs: &Mutex<Logs<'_>>,
    jobs: Vec<(Micros, Played)>,
) -> Result<(), Error> {
    for (due, job) in jobs {
        let Some(request) = logs.lock().request(job) else { continue };
        let due = run.clock.instant(seconds(due));
        sleep_until(due.into()).await;
        let mut form = write_job(&request);
        form.time_limit_seconds = (form.time_limit_seconds / run.plan.speedup).max(1.0);
        // A job that is refused never finishes, which is for the verdict to say.
        while let Err(error) =
            grid.queue(&job.id(), &form, Duration::from_micros(LONGEST_WAIT)).await
        {
            if run.roster.scenario.experiment.faults.is_empty() {
                return Err(error.into());
            } else if run.clock.now() > run.plan.script.deadline() {
                return Ok(());
            }
        }
        if run.roster.scenario.experiment.faults.is_empty() {
            run.job_lateness.lock().push(due.elapsed().as_secs_f64());
        }
    }
    Ok(())
}

/// What runs the jobs that one site has started.
struct Cluster<'a, 'r> {
    run: &'a Run<'r>,
    logs: &'a Mutex<Logs<'r>>,
    /// The place of the site's workload.
    workload: usize,
    /// The CPUs of the jobs that are starting or running.
    holding: BTreeMap<String, u32>,
    started: BTreeSet<Played>,
}

impl<'a, 'r> Cluster<'a, 'r> {
    fn new(run: &'a Run<'r>, logs: &'a Mutex<Logs<'r>>, workload: usize) -> Self {
        Self { run, logs, workload, holding: BTreeMap::new(), started: BTreeSet::new() }
    }

    async fn follow(mut self) -> Result<Infallible, Error> {
        let (run, mut running) = (self.run, FuturesUnordered::new());
        let site = run.roster.workloads[self.workload].home;
        let (jobs, mut news) = (run.federation.sites[site].jobs(), None);
        loop {
            let next = async {
                let stream = match &mut news {
                    Some(stream) => stream,
                    None => news.insert(
                        jobs.call(async |mut grpc| {
                            grpc.watch_jobs(v1::WatchJobsRequest::default()).await
                        })
                        .await?,
                    ),
                };
                let reply = stream.message().await.map_err(|status| jobs.error(status))?;
                reply.ok_or_else(|| jobs.error(tonic::Status::unavailable("it hung up")))
            };
            let told = tokio::select! {
                Some(finished) = running.next() => {
                    finished?;
                    continue;
                }
                told = next => told,
            };
            match told {
                Ok(reply) => {
                    let begun = self.hear(reply.jobs).into_iter();
                    running.extend(begun.map(|(job, status)| {
                        finish(run, self.logs, site, job, run.clock.now(), status)
                    }));
                }
                Err(_) if run.may_be_away(site) => {
                    news = None;
                    sleep(RETRY).await;
                }
                Err(error) => return Err(run.failure(site, &error)),
            }
        }
    }

    /// Gives the jobs that have just started.
    fn hear(&mut self, jobs: Vec<v1::JobStatus>) -> Vec<(Played, v1::JobStatus)> {
        let (run, mut begun) = (self.run, Vec::new());
        for status in jobs {
            match &*status.state {
                "starting" | "running" => {
                    self.holding.insert(status.id.clone(), status.counted_cpus)
                }
                _ => self.holding.remove(&status.id),
            };
            let job = self.logs.lock().find(&status.id).filter(|_| status.state == "running");
            begun.extend(job.filter(|job| self.started.insert(*job)).map(|job| (job, status)));
        }
        let member = &run.roster.workloads[self.workload];
        let pool = run.roster.scenario.sites[member.home].pool(&member.spec.pool);
        let nodes =
            self.holding.values().sum::<u32>().div_ceil(pool.map_or(1, |pool| pool.node_cpus()));
        run.observer.lock().decided_demand(run.clock.now(), member.home, &member.spec.name, nodes);
        begun
    }
}

/// A job runs from when its site started it, which is a little before that was `heard`.
async fn finish(
    run: &Run<'_>,
    logs: &Mutex<Logs<'_>>,
    site: usize,
    job: Played,
    heard: f64,
    status: v1::JobStatus,
) -> Result<(), Error> {
    let start = (heard - status.ran_seconds * run.plan.speedup).max(0.0);
    let end = start + seconds(logs.lock().run_time(job));
    sleep_until(run.clock.instant(end).into()).await;
    let request = message!(v1::FinishJobRequest {
        id: status.id,
        consumer: status.job.unwrap_or_default().consumer
    });
    while let Err(error) = run.federation.sites[site]
        .call(async |mut grpc| grpc.finish_job(request.clone()).await)
        .await
    {
        if !run.may_be_away(site) {
            return Err(run.failure(site, &error));
        }
        sleep(RETRY).await;
    }
    logs.lock().note_run(job, [start, end].map(micros), status.borrowed);
    Ok(())
}
