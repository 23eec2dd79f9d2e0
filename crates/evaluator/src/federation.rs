//! A scenario with its names turned into indexes. Pools never trade with each other, so each is a
//! federation of its own.

use std::collections::{BTreeMap, BTreeSet};

use sublet_policy::{lenders_in_order, lends_to, rank};
use sublet_scenario::{Demand, Scenario};

use crate::Error;

pub(crate) struct Federation<'a> {
    pub scenario: &'a Scenario,
    pub pools: Vec<Pool<'a>>,
    /// How many workloads there are in all pools together.
    pub workloads: usize,
}

/// The pools of one name at every site.
pub(crate) struct Pool<'a> {
    /// By name.
    pub sites: Vec<Site<'a>>,
    /// In rank order, so that a lower index always goes first.
    pub workloads: Vec<Workload<'a>>,
}

pub(crate) struct Site<'a> {
    /// Its place among the scenario's sites.
    pub id: usize,
    pub name: &'a str,
    pub pool: &'a sublet_scenario::Pool,
    pub nodes: u32,
    /// The sites that it may ask and that deal with it.
    pub lenders: Vec<usize>,
}

pub(crate) struct Workload<'a> {
    /// Its place among the scenario's workloads, site by site.
    pub id: usize,
    pub name: &'a str,
    pub home: usize,
    pub priority: u32,
    pub penalty: f64,
    pub demand_name: &'a str,
    pub demand: &'a Demand,
}

impl<'a> Federation<'a> {
    pub fn new(scenario: &'a Scenario) -> Result<Self, Error> {
        if let Some(error) = &scenario.unpredictable {
            return Err(Error::Scenario(error.clone()));
        }
        let workloads = || scenario.sites.iter().flat_map(|site| &site.workloads);
        let used: BTreeSet<&str> = workloads().map(|workload| workload.pool.as_str()).collect();
        let pools = used.into_iter().map(|name| Pool::new(scenario, name)).collect();
        Ok(Self { scenario, pools, workloads: workloads().count() })
    }
}

impl<'a> Pool<'a> {
    fn new(scenario: &'a Scenario, name: &str) -> Self {
        let (mut sites, mut workloads, mut first_id) = (Vec::new(), Vec::new(), 0);
        for (id, site) in scenario.sites.iter().enumerate() {
            if let Some(pool) = site.pool(name) {
                let here = site.workloads.iter().enumerate().filter(|(_, w)| w.pool == name);
                workloads.extend(here.filter_map(|(at, workload)| {
                    let (demand_name, demand) =
                        scenario.demands.get_key_value(workload.demand.as_ref()?)?;
                    Some(Workload {
                        id: first_id + at,
                        name: &workload.name,
                        home: sites.len(),
                        priority: workload.priority,
                        penalty: workload.penalty,
                        demand_name,
                        demand,
                    })
                }));
                let nodes = pool.nodes.len() as u32;
                sites.push(Site { id, name: &site.name, pool, nodes, lenders: Vec::new() });
            }
            first_id += site.workloads.len();
        }
        workloads.sort_by_key(|w| rank(w.priority, sites[w.home].name, w.name));

        let index: BTreeMap<&str, usize> =
            sites.iter().enumerate().map(|(at, s)| (s.name, at)).collect();
        for at in 0..sites.len() {
            let borrower = &sites[at];
            let open = sites.iter().filter(|lender| {
                lender.id != borrower.id
                    && lender.nodes > 0
                    && lends_to(&lender.pool.policy, borrower.name).is_ok()
            });
            let lenders = lenders_in_order(&borrower.pool.policy, open.map(|lender| lender.name));
            sites[at].lenders = lenders.into_iter().map(|name| index[name]).collect();
        }
        Self { sites, workloads }
    }

    /// The sites at which a workload can ever hold a node, its home first.
    pub fn reach(&self, workload: &Workload<'_>) -> Vec<usize> {
        let home = &self.sites[workload.home];
        let borrows =
            sublet_policy::borrowing_room(&home.pool.policy, workload.priority, 0).is_ok();
        let lends = |lender: &usize| {
            let (policy, nodes) = (&self.sites[*lender].pool.policy, self.sites[*lender].nodes);
            let all_idle = sublet_policy::Supply { up: nodes, idle: nodes, lent: 0 };
            sublet_policy::lends_to_priority(policy.donate_threshold, workload.priority).is_ok()
                && sublet_policy::may_lend(policy, all_idle).is_ok()
        };
        let lenders = home.lenders.iter().copied().filter(|lender| borrows && lends(lender));
        [workload.home].into_iter().chain(lenders).collect()
    }

    /// For each site, whether a lease there can ever end at the end of a term.
    pub fn terms_matter(&self) -> Vec<bool> {
        let mut matter = vec![false; self.sites.len()];
        for lender in self.workloads.iter().flat_map(|w| self.reach(w).into_iter().skip(1)) {
            matter[lender] = self.sites[lender].pool.policy.renew != sublet_scenario::Renew::Always;
        }
        // Only a short workload of its own makes a lender decline.
        let mut hosts = vec![false; self.sites.len()];
        self.workloads.iter().for_each(|workload| hosts[workload.home] = true);
        matter.iter().zip(hosts).map(|(matter, hosts)| *matter && hosts).collect()
    }
}
