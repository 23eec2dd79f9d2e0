//! A scenario with its names turned into indexes. Pools never trade with each other, so each is a
//! federation of its own.

use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet;
use sublet_batch::Jobs;
use sublet_policy::{self as policy, Borrower, lenders_in_order, lends_to, rank};
use sublet_scenario::{Demand, Scenario, WorkloadFacts};

use crate::Error;
use crate::set::Set;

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
    pub has_rules: bool,
    pub has_market: bool,
    pub finish_moves: bool,
    /// What a site can do for its own workloads depends on its counts and theirs alone.
    pub homes_stand_alone: bool,
    /// And nothing comes between two moves of one workload at one site, so many can be made as one.
    pub moves_in_bulk: bool,
    /// Some site's policy has `linger`, `reclaim_after` or `fair_share`.
    pub lingers: bool,
    pub protects_leases: bool,
    pub takes_turns: bool,
    /// The sites whose borrow threshold decays.
    pub adaptive: Vec<usize>,
}

pub(crate) struct Site<'a> {
    /// Its place among the scenario's sites.
    pub id: usize,
    pub name: &'a str,
    pub pool: &'a sublet_scenario::Pool,
    pub nodes: u32,
    /// The sites that it may ask and that deal with it.
    pub lenders: Vec<usize>,
    pub lender_set: Set,
    /// It has no order of its own for them.
    pub asks_by_name: bool,
    pub workloads: Set,
    /// Whether a lease there can ever end at the end of a term.
    pub terms_matter: bool,
    /// The cycles after which its threshold decays no further.
    pub decay_steps: u32,
}

pub(crate) struct Workload<'a> {
    /// Its place among the scenario's workloads, site by site.
    pub id: usize,
    pub name: &'a str,
    pub home: usize,
    pub priority: u32,
    pub penalty: f64,
    pub demand_name: &'a str,
    /// `None` for a quorum.
    pub demand: Option<&'a Demand>,
    pub spec: &'a sublet_scenario::Workload,
    /// If its demand is a queue of them.
    pub jobs: Option<Jobs<'a>>,
    /// If it sends a log of them to the brokers instead.
    pub brokered: Option<Jobs<'a>>,
    site: &'a str,
    /// Some policy may bring it home from a borrowed node.
    pub homing: bool,
    /// The sites whose machines do not meet its needs.
    unfit: FixedBitSet,
}

impl<'a> Workload<'a> {
    #[inline]
    pub fn fits(&self, site: usize) -> bool {
        self.unfit.is_empty() || !self.unfit.contains(site)
    }

    /// Its log, whichever queue that goes to.
    pub fn log(&self) -> Option<&Jobs<'a>> {
        self.jobs.as_ref().or(self.brokered.as_ref())
    }

    /// The seconds between its ticks, if it sizes itself.
    pub fn period(&self) -> Option<f64> {
        self.spec.queue.map(|queue| queue.period).or(self
            .spec
            .quorum
            .as_ref()
            .map(sublet_sizing::Job::period))
    }

    /// As it is while it holds nothing.
    #[inline]
    pub fn borrower(&self) -> Borrower {
        Borrower {
            priority: self.priority,
            max_borrow: self.spec.max_borrow,
            runs_jobs: self.jobs.is_some(),
            ..Borrower::default()
        }
    }

    /// Likewise.
    pub fn facts(&self) -> WorkloadFacts<'a> {
        WorkloadFacts {
            site: self.site,
            name: self.name,
            priority: self.priority,
            ..WorkloadFacts::default()
        }
    }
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
                workloads.extend(here.filter_map(|(index, workload)| {
                    let (demand_name, demand) = match &workload.demand {
                        Some(name) => (name.as_str(), Some(scenario.demands.get(name)?)),
                        None => ("", None),
                    };
                    let (log, is_brokered) = (
                        sublet_brokering::jobs_of(scenario, id, workload),
                        scenario.is_brokered(workload),
                    );
                    let (jobs, brokered) = if is_brokered { (None, log) } else { (log, None) };
                    Some(Workload {
                        id: first_id + index,
                        name: &workload.name,
                        home: sites.len(),
                        priority: workload.priority,
                        penalty: workload.penalty,
                        demand_name,
                        demand,
                        spec: workload,
                        site: &site.name,
                        homing: policy::may_come_home(&pool.policy)
                            && (is_brokered || scenario.batch_of(workload).is_none()),
                        jobs,
                        brokered,
                        unfit: FixedBitSet::new(),
                    })
                }));
                let nodes = pool.nodes.len() as u32;
                let priorities = site
                    .workloads
                    .iter()
                    .filter(|workload| workload.pool == name)
                    .map(|workload| workload.priority);
                let decay_steps = policy::decay_steps(&pool.policy, priorities);
                sites.push(Site {
                    id,
                    name: &site.name,
                    pool,
                    nodes,
                    lenders: Vec::new(),
                    lender_set: Set::default(),
                    asks_by_name: true,
                    workloads: Set::default(),
                    terms_matter: false,
                    decay_steps,
                });
            }
            first_id += site.workloads.len();
        }
        workloads.sort_by_key(|w| rank(w.priority, sites[w.home].name, w.name));

        let index: BTreeMap<&str, usize> =
            sites.iter().enumerate().map(|(index, s)| (s.name, index)).collect();
        for site_index in 0..sites.len() {
            let borrower = &sites[site_index];
            let open = sites.iter().filter(|lender| {
                lender.id != borrower.id
                    && lender.nodes > 0
                    && lends_to(&lender.pool.policy, borrower.name).is_ok()
            });
            let lenders = lenders_in_order(&borrower.pool.policy, open.map(|lender| lender.name));
            let lenders = Vec::from_iter(lenders.into_iter().map(|name| index[name]));
            let own = (0..workloads.len()).filter(|one| workloads[*one].home == site_index);
            sites[site_index].workloads = Set::of(workloads.len(), own);
            sites[site_index].lender_set = Set::of(sites.len(), lenders.clone());
            sites[site_index].asks_by_name = lenders.is_sorted();
            sites[site_index].lenders = lenders;
        }
        for workload in workloads
            .iter_mut()
            .filter(|workload| !workload.spec.needs.is_empty() || workload.spec.quorum.is_some())
        {
            workload.unfit = (0..sites.len())
                .filter(|index| {
                    !(workload.spec.fits(sites[*index].pool)
                        && workload.spec.may_run_at(sites[*index].name))
                })
                .collect();
        }
        let has_rules = sites.iter().any(|site| site.pool.policy.has_rules());
        let adaptive = (0..sites.len()).filter(|index| sites[*index].decay_steps > 0).collect();
        let any = |has: fn(&sublet_scenario::Policy) -> bool| {
            sites.iter().any(|site| has(&site.pool.policy))
        };
        let (lingers, protects_leases) =
            (any(|policy| policy.linger > 0.0), any(|policy| policy.reclaim_after > 0.0));
        // Whether a workload can come home depends on whether its guests' nodes have jobs.
        let meets_jobs =
            workloads.iter().any(|it| it.homing) && workloads.iter().any(|it| it.jobs.is_some());
        let homes_stand_alone = !(has_rules || meets_jobs || protects_leases)
            && scenario.market.is_none()
            && workloads.iter().all(|workload| workload.spec.quorum.is_none());
        let takes_turns = any(|policy| policy.fair_share);
        let moves_in_bulk = homes_stand_alone
            && !(lingers || takes_turns || scenario.finish_moves)
            && !any(|policy| policy.variants().any(|variant| variant.borrow_first))
            && workloads.iter().all(|workload| workload.log().is_none());
        let mut pool = Self {
            takes_turns,
            moves_in_bulk,
            lingers,
            protects_leases,
            sites,
            workloads,
            has_rules,
            homes_stand_alone,
            has_market: scenario.market.is_some(),
            finish_moves: scenario.finish_moves,
            adaptive,
        };
        let terms_matter = pool.terms_matter();
        pool.sites
            .iter_mut()
            .zip(terms_matter)
            .for_each(|(site, matter)| site.terms_matter = matter);
        pool
    }

    /// What a node held at a site costs per second: its rent, if it is borrowed, and its running.
    #[inline]
    pub fn prices(&self, workload: &Workload<'_>, site: usize) -> [f64; 2] {
        let rent = if site == workload.home {
            0.0
        } else {
            workload.spec.costs.rent(self.sites[site].name)
        };
        [rent, self.sites[site].pool.costs.busy_node]
    }

    /// The sites at which a workload can ever hold a node, its home first.
    pub fn usable_sites(&self, workload: &Workload<'_>) -> Vec<usize> {
        let home = &self.sites[workload.home];
        let borrows = policy::may_ever_borrow(&home.pool.policy, workload.borrower());
        let lends = |lender: &usize| {
            let site = &self.sites[*lender];
            let all_idle = policy::Supply { up: site.nodes, idle: site.nodes, lent: 0 };
            workload.fits(*lender)
                && site.pool.policy.variants().any(|rules| {
                    policy::lends_to_priority(rules.donate_threshold, workload.priority).is_ok()
                        && policy::may_lend(rules, all_idle).is_ok()
                })
        };
        let lenders = home.lenders.iter().copied().filter(|lender| borrows && lends(lender));
        [workload.home].into_iter().chain(lenders).collect()
    }

    fn terms_matter(&self) -> Vec<bool> {
        let (mut lends, mut hosts) = (vec![false; self.sites.len()], vec![false; self.sites.len()]);
        for workload in &self.workloads {
            hosts[workload.home] = true;
            self.usable_sites(workload).into_iter().skip(1).for_each(|lender| lends[lender] = true);
        }
        let declines = |(index, site): (usize, &Site<'_>)| {
            lends[index] && policy::may_ever_decline(&site.pool.policy, hosts[index])
        };
        self.sites.iter().enumerate().map(declines).collect()
    }
}
