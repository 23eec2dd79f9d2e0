//! Noting a cluster's jobs in the site's history as they end.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use sublet_ledger::{Ledger, Name};
use sublet_managers::Scope;
use sublet_proto::v1::EndedJob;

use super::clusters::Cluster;
use crate::site::engine::Engine;
use crate::site::history::Note;
use crate::site::wall_micros;

/// Slurm forgets a job five minutes after its end, unless it is told otherwise.
const SECONDS_BETWEEN: [f64; 2] = [3.0, 60.0];
const SURVEYS_BETWEEN: f64 = 10.0;
/// Kubernetes may list a pod for months. After a restart, only this much is noted again.
const SECONDS_BACK: u64 = 600;

pub(super) async fn keep(engine: Engine, cluster: Arc<Cluster>) {
    let (mut known, since) = (BTreeSet::new(), wall_micros() / 1_000_000 - SECONDS_BACK);
    let standing = |ledger: &Ledger| {
        (ledger.config().site.clone(), ledger.peers().keys().map(Name::to_string).collect())
    };
    while let Ok((site, peers)) = engine.read(standing).await {
        match cluster.manager.ended(&Scope::new(&site, &cluster.pool, peers)).await {
            // A survey fails too, and is the one to say so.
            Err(cause) => tracing::debug!(
                pool = cluster.pool.name,
                "its ended jobs cannot be listed: {cause}"
            ),
            Ok(mut jobs) => {
                let name = |job: &EndedJob| (job.id.clone(), job.ended);
                let before = std::mem::replace(&mut known, jobs.iter().map(name).collect());
                // Brokers' jobs may have been sent to any site, so they are no log of this one.
                let is_own = |job: &EndedJob| {
                    site.workload(&job.workload).is_some_and(|workload| !workload.jobs)
                };
                jobs.retain(|job| {
                    job.ended >= since && is_own(job) && !before.contains(&name(job))
                });
                if !jobs.is_empty() {
                    engine.note(Note::Jobs(jobs)).await;
                }
            }
        }
        let pause = (SURVEYS_BETWEEN * site.daemon.poll_every)
            .clamp(SECONDS_BETWEEN[0], SECONDS_BETWEEN[1]);
        tokio::time::sleep(Duration::from_secs_f64(pause)).await;
    }
}
