//! What a ledger is opened with.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sublet_scenario::{Costs, GuestJobs, Scenario, Site};

use crate::{Micros, Name};

/// A site's part of a scenario.
#[derive(Debug, Clone)]
pub struct Config {
    pub site: Arc<Site>,
    /// For guests that the file does not describe.
    pub costs: Costs,
    /// By site and workload, for those whose costs differ.
    pub own_costs: Arc<BTreeMap<(Name, Name), Costs>>,
    pub finish_moves: bool,
    /// By site and workload, those whose demand is a queue of jobs.
    pub queues: Arc<BTreeSet<(Name, Name)>>,
    /// By workload, which jobs of this site's queues may run elsewhere. Only drivers read it.
    pub guest_jobs: Arc<BTreeMap<String, GuestJobs>>,
    /// The other sites that the file describes, or that this one lends to by name.
    pub named_peers: BTreeSet<Name>,
}

impl Config {
    pub fn new(scenario: &Scenario, site: &Site) -> Self {
        let (mut own_costs, mut queues) = (BTreeMap::new(), BTreeSet::new());
        for home in &scenario.sites {
            let queued =
                home.workloads.iter().filter(|own| scenario.batch_of(own).is_some() && !own.jobs);
            queues.extend(queued.map(|own| (home.name.as_str().into(), own.name.as_str().into())));
            for workload in home.workloads.iter().filter(|other| other.costs != scenario.costs) {
                let key = (home.name.as_str().into(), workload.name.as_str().into());
                own_costs.insert(key, workload.costs.clone());
            }
        }
        let guests = site.pools.iter().flat_map(|pool| &pool.policy.lend_to).flatten();
        let named = scenario.sites.iter().map(|other| &other.name).chain(guests);
        let guest_jobs = (site.workloads.iter()).filter_map(|own| {
            Some((own.name.clone(), scenario.batch_of(own)?.0.guest_jobs.clone()))
        });
        Self {
            guest_jobs: Arc::new(guest_jobs.collect()),
            site: Arc::new(site.clone()),
            costs: scenario.costs.clone(),
            own_costs: Arc::new(own_costs),
            queues: Arc::new(queues),
            finish_moves: scenario.finish_moves,
            named_peers: named
                .filter(|name| **name != site.name)
                .map(|name| (**name).into())
                .collect(),
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Start {
    pub now: Micros,
    /// An unknown time has passed that the clock did not count.
    pub rebooted: bool,
    /// Or else up to this much has.
    pub behind: Micros,
    /// Above that of every earlier run, even one whose records are lost.
    pub incarnation: u64,
    pub observe_only: bool,
    /// Whether a testbed may drive the site. If so, it keeps the pace that it was last given.
    pub testbed: bool,
    pub speedup: Option<f64>,
    /// Whether sites that it has no record of can find it, as they do through a registry.
    pub is_findable: bool,
    /// The operator knows that records were lost before these began. It is acted on once.
    pub recover: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum OpenError {
    #[error("it belongs to the site `{0}`; give each site a data folder of its own")]
    OtherSite(Name),
    #[error("its records are of real hand-overs; give --observe-only a data folder of its own")]
    NotObserving,
    #[error(
        "the pool `{0}` has left the file with nodes that its hooks have yet to release; \
         put it back, and take it out again with `sublet reload`"
    )]
    PoolInUse(Name),
}
