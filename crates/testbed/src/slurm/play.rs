//! Submitting each job when it is due, and waiting for the last to end.

use std::path::Path;
use std::time::Duration;

use futures_util::future::try_join_all;
use sublet_managers::Slurm;
use sublet_validation::{Roster, SlurmPlan, SlurmRecords, Submission};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::clusters::Clusters;
use super::records::{self, CPUS};
use crate::watch::usage;
use crate::{Error, Progress};

const POLL: Duration = Duration::from_secs(1);
/// Slurm holds a requeued job back for two minutes, unless it is told otherwise.
const LAST_PATIENCE: f64 = 150.0;

/// Only a guest partition has a dot in its name.
fn script(job: &Submission) -> String {
    let (home, elsewhere) = (job.sleep, job.sleep_elsewhere.unwrap_or(job.sleep));
    format!(
        "echo $SLURM_JOB_NAME $SLURM_JOB_NODELIST $SLURM_JOB_CPUS_PER_NODE >>{CPUS}
        case $SLURM_JOB_PARTITION in *.*) exec sleep {elsewhere:.2};; *) exec sleep {home:.2};; esac"
    )
}

/// Gives how late it was at worst, once the queue is empty or should long have been.
async fn submit(
    (slurm, folder): (&Slurm, &Path),
    partition: &str,
    jobs: &[Submission],
    [began, deadline]: [Instant; 2],
) -> Result<Duration, Error> {
    let mut lateness = Duration::ZERO;
    for (number, job) in jobs.iter().enumerate() {
        let due = began + Duration::from_secs_f64(job.due);
        sleep_until(due).await;
        let arguments = [
            format!("--job-name={number}"),
            format!("--partition={partition}"),
            format!("--ntasks={}", job.cpus),
            format!("--time={}", job.limit_minutes),
            format!("--chdir={}", folder.display()),
            format!("--wrap={}", script(job)),
            "--output=/dev/null".into(),
            if job.sleep_elsewhere.is_some() { "--requeue" } else { "--no-requeue" }.into(),
        ];
        slurm
            .run("sbatch", &arguments.each_ref().map(String::as_str))
            .await
            .map_err(Error::Broken)?;
        lateness = lateness.max(due.elapsed());
    }
    while Instant::now() < deadline
        && !slurm.run("squeue", &["--noheader"]).await.map_err(Error::Broken)?.is_empty()
    {
        sleep(POLL).await;
    }
    Ok(lateness)
}

pub(super) async fn play(
    plan: &SlurmPlan,
    clusters: &Clusters,
    version: String,
    progress: &impl Fn(Progress),
) -> Result<SlurmRecords, Error> {
    let (roster, submissions) = (Roster::new(&plan.played), plan.submissions());
    let accounts = async || clusters.federation.each(async |site| site.accounts().await).await;
    let (at_start, began) = (accounts().await?, Instant::now());
    let after = |seconds: f64| began + Duration::from_secs_f64(seconds);
    let span = [began, after(2.0 * plan.length + LAST_PATIENCE)];
    let sites = clusters.controllers.iter().zip(&roster.workloads).zip(&submissions);
    let sites = sites.map(|(((slurm, folder), member), jobs)| {
        submit((slurm, folder), &member.spec.name, jobs, span)
    });
    let at_end = async {
        sleep_until(after(plan.played.experiment.duration.unwrap_or_default() / plan.speedup))
            .await;
        accounts().await
    };
    let mut playing = Box::pin(async { tokio::try_join!(try_join_all(sites), at_end) });
    let (lateness, at_end) = loop {
        progress(Progress::Playing {
            done: began.elapsed().as_secs_f64().min(plan.length),
            of: plan.length,
        });
        if let Ok(outcome) = timeout(POLL, &mut playing).await {
            break outcome?;
        }
    };
    let runs = clusters
        .controllers
        .iter()
        .enumerate()
        .map(|(site, (_, folder))| records::read(&roster, site, folder));
    Ok(SlurmRecords {
        version,
        runs: runs.collect::<Result<_, _>>()?,
        usage: usage(&roster, &at_start, &at_end),
        lateness: lateness.into_iter().max().unwrap_or_default().as_secs_f64(),
    })
}
