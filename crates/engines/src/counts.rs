//! The state of one pool, as counts.
//!
//! Invariant: each site's working nodes are its idle ones plus everything held there. Only
//! `shift` and `change_up` move nodes.

use sublet_policy::{self as policy, Block, Supply, Utilisation, Willing};
use sublet_scenario::{Facts, PeerFacts, Policy, SiteFacts, WorkloadFacts};

use crate::federation::Pool;
use crate::set::Set;
use crate::simulate::Micros;

/// What one site has lent to another.
#[derive(Debug, Clone, Copy, Default)]
struct Trade {
    nodes: u32,
    /// The node-hours so far are this, plus `nodes` times the present hour.
    offset: f64,
}

/// How much a workload's holding at a site has changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Change {
    pub workload: usize,
    pub site: usize,
    pub by: i32,
}

/// The nodes that one workload has borrowed for brokers' jobs.
#[derive(Debug, Clone, Default)]
pub(crate) struct BorrowedForJobs {
    /// When each is usable, and its lender, in that order. The last is given back first.
    pub nodes: Vec<(Micros, usize)>,
    /// How many of them run a job.
    pub busy: u32,
}

pub(crate) struct Counts<'a> {
    pub pool: &'a Pool<'a>,
    /// For a queue of jobs, the home nodes that it wants and all that it has borrowed. So it is short
    /// just when it lacks a home node.
    pub demand: Vec<u32>,
    /// For a queue of jobs, its whole demand, and what it has yet to borrow. Empty if the pool has none.
    job_demand: Vec<u32>,
    pub blocks: Vec<Vec<Block>>,
    /// The most that each has needed within its `linger`. Empty if none has that key.
    pub recent_peak: Vec<u32>,
    /// Empty unless the pool has brokers' jobs.
    pub for_jobs: Vec<BorrowedForJobs>,
    /// Indexed like `holding`: the count of all gains at each one's last. Empty unless a pool shares fairly.
    pub last_turns: Vec<u64>,
    pub turns: u64,
    /// By site. Empty unless there are rules to read it.
    pub utilisation: Vec<Utilisation>,
    pub held: Vec<u32>,
    pub borrowed: Vec<u32>,
    pub supply: Vec<Supply>,
    /// By workload, then site.
    holding: Vec<u32>,
    /// Those of them that are still being set up. Empty unless moves must finish.
    unready: Vec<u32>,
    /// What the market has sold, indexed like `holding`. Empty if there is none.
    pub tickets: Vec<u32>,
    pub site_borrowed: Vec<u32>,
    site_demand: Vec<u64>,
    /// For each site, the cycles for which its borrow threshold has decayed.
    pub decayed: Vec<u32>,
    /// By lender, then borrower. Empty unless there are rules to read them.
    trades: Vec<Trade>,
    pub hour: f64,
    pub idle: u32,
    pub short: Set,
    /// Workloads that may hold too much.
    pub surplus: Set,
    /// Workloads that hold a borrowed node under a policy that may bring them home.
    pub away: Set,
    /// Workloads at whose home something has changed since the last settling. It has no node for the others.
    pub unsettled: Set,
    pub sites_with_idle: Set,
    /// By workload, the other sites at which it holds a node.
    pub lenders_of: Vec<Set>,
    pub guests: Vec<Set>,
    pub locals: Vec<Set>,
    /// Net changes since the last `take_changes`, indexed like `holding`.
    net: Vec<i32>,
    touched: Vec<(usize, usize)>,
    /// Room for the settling to work in.
    pub willing: Willing<usize>,
}

impl<'a> Counts<'a> {
    /// Every node up and idle, and no demand.
    pub fn new(pool: &'a Pool<'a>) -> Self {
        let (workloads, sites) = (pool.workloads.len(), pool.sites.len());
        let nobody = Set::new(workloads);
        let sized = |is_needed: bool, size: usize| if is_needed { size } else { 0 };
        let queues =
            sized(pool.workloads.iter().any(|workload| workload.jobs.is_some()), workloads);
        Self {
            pool,
            job_demand: vec![0; queues],
            blocks: vec![Vec::new(); queues],
            for_jobs: vec![
                BorrowedForJobs::default();
                sized(pool.workloads.iter().any(|it| it.brokered.is_some()), workloads)
            ],
            recent_peak: vec![0; sized(pool.lingers, workloads)],
            last_turns: vec![0; sized(pool.takes_turns, workloads * sites)],
            turns: 0,
            utilisation: vec![Utilisation::default(); sized(pool.has_rules, sites)],
            demand: vec![0; workloads],
            held: vec![0; workloads],
            borrowed: vec![0; workloads],
            supply: pool
                .sites
                .iter()
                .map(|s| Supply { up: s.nodes, idle: s.nodes, lent: 0 })
                .collect(),
            holding: vec![0; workloads * sites],
            site_borrowed: vec![0; sites],
            idle: pool.sites.iter().map(|site| site.nodes).sum(),
            guests: vec![nobody.clone(); sites],
            locals: vec![nobody.clone(); sites],
            short: nobody.clone(),
            surplus: nobody.clone(),
            away: nobody,
            unsettled: Set::of(workloads, 0..workloads),
            sites_with_idle: Set::of(sites, (0..sites).filter(|site| pool.sites[*site].nodes > 0)),
            lenders_of: vec![Set::new(sites); workloads],
            unready: vec![0; if pool.finish_moves { workloads * sites } else { 0 }],
            site_demand: vec![0; sites],
            tickets: vec![0; if pool.has_market { workloads * sites } else { 0 }],
            decayed: vec![0; sites],
            trades: vec![Trade::default(); if pool.has_rules { sites * sites } else { 0 }],
            hour: 0.0,
            net: vec![0; workloads * sites],
            touched: Vec::new(),
            willing: Willing::default(),
        }
    }

    pub fn cell(&self, workload: usize, site: usize) -> usize {
        workload * self.pool.sites.len() + site
    }

    pub fn holding(&self, workload: usize, site: usize) -> u32 {
        self.holding[self.cell(workload, site)]
    }

    pub fn down(&self, site: usize) -> u32 {
        self.pool.sites[site].nodes - self.supply[site].up
    }

    #[inline(always)]
    pub fn set_demand(&mut self, workload: usize, nodes: u32) {
        let home = self.pool.workloads[workload].home;
        self.unsettle(home);
        let at_site = &mut self.site_demand[home];
        *at_site = *at_site + u64::from(nodes)
            - u64::from(std::mem::replace(&mut self.demand[workload], nodes));
        self.short.set(workload, self.held[workload] < nodes);
        self.surplus.set(workload, self.held[workload] > nodes);
    }

    /// For a queue of jobs. Says whether the settling may now do anything else.
    pub fn set_need(&mut self, workload: usize, nodes: u32, at_home: u32) -> bool {
        let (home, before) = (
            self.pool.workloads[workload].home,
            std::mem::replace(&mut self.job_demand[workload], nodes),
        );
        self.site_demand[home] = self.site_demand[home] + u64::from(nodes) - u64::from(before);
        let was_short = self.short.contains(workload);
        self.demand[workload] = at_home + self.borrowed[workload];
        self.short.set(workload, self.held[workload] < self.demand[workload]);
        self.unsettle(home);
        let reads_demand =
            self.pool.has_rules || self.pool.sites[home].pool.policy.under_load.is_some();
        reads_demand || was_short != self.short.contains(workload)
    }

    #[inline]
    pub fn runs_jobs(&self, workload: usize) -> bool {
        !self.job_demand.is_empty() && self.pool.workloads[workload].jobs.is_some()
    }

    /// What its shortage is counted from.
    #[inline]
    pub fn whole_demand(&self, workload: usize) -> u32 {
        if self.runs_jobs(workload) { self.job_demand[workload] } else { self.demand[workload] }
    }

    /// Idle nodes fail, or nodes return idle.
    #[inline]
    pub fn change_up(&mut self, site: usize, by: i32) {
        self.unsettle(site);
        let supply = &mut self.supply[site];
        for count in [&mut supply.up, &mut supply.idle, &mut self.idle] {
            *count = count.wrapping_add_signed(by);
        }
        self.sites_with_idle.set(site, supply.idle > 0);
    }

    #[inline(always)]
    fn unsettle(&mut self, site: usize) {
        self.unsettled.add_all(&self.pool.sites[site].workloads);
    }

    /// Moves nodes between a workload and a site's idle ones, outside any settling.
    ///
    /// Counts wrap, so a list of changes may be applied in any order.
    #[inline(always)]
    pub fn shift(&mut self, Change { workload, site, by }: Change) {
        let add = |count: &mut u32, by: i32| *count = count.wrapping_add_signed(by);
        let (cell, home) = (self.cell(workload, site), self.pool.workloads[workload].home);
        self.unsettle(site);
        add(&mut self.holding[cell], by);
        add(&mut self.held[workload], by);
        add(&mut self.supply[site].idle, -by);
        add(&mut self.idle, -by);
        self.sites_with_idle.set(site, self.supply[site].idle > 0);
        if site != home && self.runs_jobs(workload) {
            add(&mut self.demand[workload], by);
        }
        self.short.set(workload, self.held[workload] < self.demand[workload]);
        if site == home {
            self.locals[site].set(workload, self.holding[cell] > 0);
        } else {
            self.unsettle(home);
            self.lenders_of[workload].set(site, self.holding[cell] > 0);
            add(&mut self.borrowed[workload], by);
            add(&mut self.site_borrowed[home], by);
            add(&mut self.supply[site].lent, by);
            self.guests[site].set(workload, self.holding[cell] > 0);
            self.away
                .set(workload, self.pool.workloads[workload].homing && self.borrowed[workload] > 0);
            if let Some(trade) = self.trades.get_mut(site * self.pool.sites.len() + home) {
                add(&mut trade.nodes, by);
                trade.offset -= f64::from(by) * self.hour;
            }
        }
    }

    /// Like `shift`, but counted among the changes of the settling.
    #[inline(always)]
    pub fn record(&mut self, change: Change) {
        self.shift(change);
        let cell = self.cell(change.workload, change.site);
        if self.net[cell] == 0 {
            self.touched.push((change.workload, change.site));
        }
        self.net[cell] += change.by;
    }

    /// Says that no rule applies now.
    #[inline]
    pub fn mark_settled(&mut self) {
        if self.pool.homes_stand_alone {
            self.unsettled.clear();
        }
    }

    /// Replaces `changes` with the net changes of the settling, in which passing moves cancel.
    #[inline]
    pub fn take_changes(&mut self, changes: &mut Vec<Change>) {
        changes.clear();
        while let Some((workload, site)) = self.touched.pop() {
            let cell = self.cell(workload, site);
            match std::mem::take(&mut self.net[cell]) {
                0 => {}
                by => changes.push(Change { workload, site, by }),
            }
        }
    }

    /// The variant of a site's policy that holds now.
    #[inline]
    pub fn policy(&self, site: usize) -> &'a Policy {
        policy::in_force(
            &self.pool.sites[site].pool.policy,
            self.site_demand[site],
            self.supply[site].up,
        )
    }

    /// The nodes that can be taken or given up now.
    #[inline]
    pub fn ready(&self, workload: usize, site: usize) -> u32 {
        let cell = self.cell(workload, site);
        self.holding[cell] - self.unready.get(cell).unwrap_or(&0)
    }

    #[inline]
    pub fn bought(&self, workload: usize, site: usize) -> u32 {
        *self.tickets.get(self.cell(workload, site)).unwrap_or(&0)
    }

    /// Only where moves must finish.
    #[inline]
    pub fn change_unready(&mut self, workload: usize, site: usize, by: i32) {
        if self.pool.finish_moves {
            let cell = self.cell(workload, site);
            self.unready[cell] = self.unready[cell].wrapping_add_signed(by);
            self.unsettle(site);
            self.unsettle(self.pool.workloads[workload].home);
            self.surplus.set(workload, true);
        }
    }

    /// A workload as its home knows it.
    pub fn workload_facts(&self, workload: usize) -> WorkloadFacts<'a> {
        let WorkloadFacts { site, name, priority, .. } = self.pool.workloads[workload].facts();
        WorkloadFacts {
            site,
            name,
            priority,
            held: self.held[workload],
            demand: self.whole_demand(workload),
            borrowed: self.borrowed[workload],
        }
    }

    /// A workload as `site` knows it, which for a guest is by its nodes there.
    #[inline]
    pub fn workload_at(&self, site: usize, workload: usize) -> WorkloadFacts<'a> {
        let mut facts = self.workload_facts(workload);
        if self.pool.workloads[workload].home != site {
            facts.held = self.holding(workload, site);
        }
        facts
    }

    /// What `site` knows of a workload and of `peer`, which is the site itself for a local matter.
    pub fn facts(&self, site: usize, workload: usize, peer: usize) -> Facts<'a> {
        let (sites, Supply { up, idle, lent }) = (&self.pool.sites, self.supply[site]);
        let trade = |lender: usize, borrower: usize| {
            let trade = self.trades[lender * sites.len() + borrower];
            (trade.nodes, trade.offset + f64::from(trade.nodes) * self.hour)
        };
        let ((lent_to_peer, lent_hours), (borrowed, borrowed_hours)) =
            (trade(site, peer), trade(peer, site));
        let demand = self.site_demand[site].try_into().unwrap_or(u32::MAX);
        Facts {
            site: SiteFacts {
                name: sites[site].name,
                up,
                idle,
                lent,
                borrowed: self.site_borrowed[site],
                demand,
                utilisation: self.utilisation[site]
                    .at(3600.0 * self.hour, sites[site].pool.policy.average_over),
            },
            workload: self.workload_at(site, workload),
            peer: PeerFacts {
                name: sites[peer].name,
                idle: self.supply[peer].idle,
                lent: lent_to_peer,
                borrowed,
                lent_hours,
                borrowed_hours,
            },
        }
    }
}
