//! Demand that is read from a workload's `demand_command`.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use sublet_ledger::{Command, Ledger};
use sublet_scenario::{Workload, quote};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::command;
use crate::server::{Caller, Trace};
use crate::site::Site;

const AT_ONCE: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(60);

/// Keeps one task for each workload that has a command, so that a slow one delays no other.
pub(in crate::site) async fn keep(site: Arc<Site>) {
    let (mut tasks, places) = (BTreeMap::new(), Arc::new(Semaphore::new(AT_ONCE)));
    let mut reloads = site.reloaded.subscribe();
    while let Ok(config) = site.engine.read(|ledger: &Ledger| ledger.config().site.clone()).await {
        let (every, mut before) =
            (Duration::from_secs_f64(config.daemon.poll_every), std::mem::take(&mut tasks));
        for workload in config.workloads.iter().filter(|workload| workload.demand_command.is_some())
        {
            let key = (
                workload.name.clone(),
                workload.pool.clone(),
                workload.demand_command.clone(),
                every,
            );
            let start = || {
                AbortOnDropHandle::new(tokio::spawn(follow(
                    site.clone(),
                    workload.clone(),
                    every,
                    places.clone(),
                )))
            };
            let task = before.remove(&key).unwrap_or_else(start);
            tasks.insert(key, task);
        }
        drop(before);
        _ = reloads.changed().await;
    }
}

async fn follow(site: Arc<Site>, workload: Workload, every: Duration, places: Arc<Semaphore>) {
    let mut last = None;
    loop {
        let (next, place) = (Instant::now() + every, places.acquire().await);
        let fault = poll(&site, &workload).await.err();
        drop(place);
        if let Some(cause) = fault.as_ref().filter(|_| fault != last) {
            tracing::warn!(
                workload = workload.name,
                "its demand stays as it was, since its demand_command {cause}"
            );
        }
        last = fault;
        sleep_until(next).await;
    }
}

async fn poll(site: &Site, workload: &Workload) -> Result<(), String> {
    let mut command = command::in_folder(
        &command::folder_of(&site.options.file),
        workload.demand_command.as_deref().unwrap_or_default(),
    );
    command.envs([
        ("SUBLET_SITE", &*site.name),
        ("SUBLET_WORKLOAD", &workload.name),
        ("SUBLET_POOL", &workload.pool),
    ]);
    let printed = command::run(command.stdout(Stdio::piped()).kill_on_drop(true), TIMEOUT).await?;
    let mut words = printed.split_whitespace();
    let first = words.next().unwrap_or("");
    let nodes = first
        .parse()
        .map_err(|_| format!("printed {}, and not a number of nodes", quote(first)))?;
    let report = Command::SetDemand {
        workload: workload.name.clone(),
        nodes,
        busy: words.map(Into::into).collect(),
    };
    site.obey::<()>(Caller::nobody(Trace::new()), report)
        .await
        .map(drop)
        .map_err(|status| format!("is refused: {}", status.message()))
}
