//! The cluster behind each pool that has a driver, and the tasks that follow it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use sublet_client::Tls;
use sublet_client::internal::Agent;
use sublet_ledger::{HookOutcome, HookRun, Ledger};
use sublet_managers::{Manager, Outcome};
use sublet_scenario::Pool;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{ended_jobs, hand_overs, stays, surveys};
use crate::command::folder_of;
use crate::site::engine::Engine;
use crate::site::{Site, SiteOptions};

pub(super) struct Cluster {
    site: String,
    pub pool: Pool,
    pub manager: Arc<dyn Manager>,
    tls: Option<Tls>,
    /// A hand-over has changed what a survey would find.
    pub changed: Notify,
    /// The nodes that were in service at home at the last survey.
    pub at_home: Mutex<BTreeSet<String>>,
}

impl Cluster {
    pub fn agent(&self, node: &str) -> Outcome<Agent> {
        let agent = self.tls.as_ref().and_then(|tls| Agent::of(&self.site, &self.pool, node, tls));
        agent.ok_or("agents take orders only over mutual TLS")?.map_err(|error| error.to_string())
    }
}

pub(in crate::site) struct Clusters {
    site: String,
    folder: PathBuf,
    tls: Option<Tls>,
    engine: Engine,
    /// By pool. One that has left the file stays, so that its nodes can come home.
    known: Mutex<BTreeMap<String, Arc<Cluster>>>,
}

impl Clusters {
    pub fn new(options: &SiteOptions, engine: Engine) -> Self {
        let (site, tls) = (options.name.clone(), options.network.tls.clone());
        Self { site, folder: folder_of(&options.file), tls, engine, known: Mutex::default() }
    }

    /// `None` if the pool has no driver.
    fn of(&self, pool: &Pool) -> Option<Arc<Cluster>> {
        let (driver, mut known) = (pool.hooks.driver.as_ref()?, self.known.lock());
        if known.get(&pool.name).is_none_or(|cluster| cluster.pool != *pool) {
            let cluster = Cluster {
                site: self.site.clone(),
                pool: pool.clone(),
                manager: sublet_managers::manager(driver, &self.folder),
                tls: self.tls.clone(),
                changed: Notify::new(),
                at_home: Mutex::default(),
            };
            known.insert(pool.name.clone(), cluster.into());
        }
        known.get(&pool.name).cloned()
    }

    /// Also gives the cluster, if that should be surveyed anew.
    pub(super) async fn run(&self, run: &HookRun) -> (HookOutcome, Option<Arc<Cluster>>) {
        let mut cluster = self.known.lock().get(&*run.pool).cloned();
        if cluster.is_none() {
            let config = self.engine.read(|ledger: &Ledger| ledger.config().site.clone()).await;
            cluster = config.ok().and_then(|site| self.of(site.pool(&run.pool)?));
        }
        let Some(cluster) = cluster else {
            return (
                HookOutcome::Failed("found no driver; put the pool's back in the file".into()),
                None,
            );
        };
        let outcome = hand_overs::run(&cluster, &self.engine, &self.site, run).await;
        let has_moved = run.user.as_ref().is_some_and(|user| user.site != run.owner)
            && run.hook != sublet_ledger::Hook::Check
            && outcome != HookOutcome::Draining;
        (outcome, has_moved.then_some(cluster))
    }
}

/// Starts each cluster's tasks, and again whenever the file is read anew.
pub(in crate::site) async fn keep(site: Arc<Site>) {
    let mut reloads = site.reloaded.subscribe();
    while let Ok(config) = site.engine.read(|ledger: &Ledger| ledger.config().clone()).await {
        let mut tasks = Vec::new();
        for cluster in config.site.pools.iter().filter_map(|pool| site.clusters.of(pool)) {
            tasks.push(tokio::spawn(surveys::keep(site.clone(), cluster.clone(), config.clone())));
            if config.site.daemon.history_size > 0 {
                tasks.push(tokio::spawn(ended_jobs::keep(site.engine.clone(), cluster.clone())));
            }
            if !site.options.observe_only {
                tasks.push(tokio::spawn(stays::keep(
                    site.engine.clone(),
                    cluster,
                    config.site.daemon.grace,
                )));
            }
        }
        let _until_reloaded = Vec::from_iter(tasks.into_iter().map(AbortOnDropHandle::new));
        _ = reloads.changed().await;
    }
}
