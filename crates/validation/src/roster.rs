//! A scenario's workloads, by their places in it.

use std::collections::BTreeMap;

use sublet_batch::Jobs;
use sublet_brokering::Logs;
use sublet_ledger::Micros;
use sublet_scenario::{Scenario, Workload};

#[derive(Debug, Clone)]
pub struct Member<'a> {
    /// As `site/workload`.
    pub name: String,
    /// The place of its site.
    pub home: usize,
    pub spec: &'a Workload,
    /// If its demand is a queue of them.
    pub jobs: Option<Jobs<'a>>,
    /// Its own log, if it has one, goes to the brokers, and its demand is the jobs that they send it.
    pub is_brokered: bool,
}

#[derive(Debug, Clone)]
pub struct Roster<'a> {
    pub scenario: &'a Scenario,
    pub workloads: Vec<Member<'a>>,
    places: Vec<BTreeMap<&'a str, usize>>,
}

impl Member<'_> {
    /// Then its daemon decides its demand.
    pub fn sizes_itself(&self) -> bool {
        self.spec.queue.is_some() || self.spec.quorum.is_some()
    }
}

impl<'a> Roster<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let (mut workloads, mut places) = (Vec::new(), vec![BTreeMap::new(); scenario.sites.len()]);
        let has_brokers = scenario.has_brokered_jobs();
        for (home, site) in scenario.sites.iter().enumerate() {
            for spec in &site.workloads {
                places[home].insert(&*spec.name, workloads.len());
                let (name, jobs) = (
                    format!("{}/{}", site.name, spec.name),
                    sublet_brokering::jobs_of(scenario, home, spec),
                );
                workloads.push(Member {
                    name,
                    home,
                    spec,
                    jobs,
                    is_brokered: spec.jobs && has_brokers,
                });
            }
        }
        Self { scenario, workloads, places }
    }

    /// The logs that go to brokers, if there are any. They begin at `origin`.
    pub fn logs(&'a self, origin: Micros) -> Option<Logs<'a>> {
        let brokered = self.workloads.iter().enumerate().filter(|(_, member)| member.is_brokered);
        let logs = brokered.filter_map(|(place, member)| Some((place, member.jobs.as_ref()?)));
        logs.clone().next().map(|_| Logs::new(logs, origin, true))
    }

    pub fn site(&self, name: &str) -> Option<usize> {
        self.scenario.sites.binary_search_by(|site| (*site.name).cmp(name)).ok()
    }

    pub fn site_name(&self, site: usize) -> &'a str {
        &self.scenario.sites[site].name
    }

    /// Takes the name without its site.
    pub fn workload_at(&self, site: usize, name: &str) -> Option<usize> {
        self.places[site].get(name).copied()
    }

    /// Takes `site/workload`.
    pub fn workload(&self, name: &str) -> Option<usize> {
        let (site, name) = name.split_once('/')?;
        self.workload_at(self.site(site)?, name)
    }
}
