//! The settling loop of one pool, on counts. Both engines run this same loop.
//!
//! Invariant: each site's working nodes are its idle ones plus everything held there. Only
//! `shift` and `change_up` move nodes.

use fixedbitset::FixedBitSet;
use sublet_policy::{self as policy, Choice, Home, Source, Supply};

use crate::federation::Pool;

/// Follows a settling, and supplies its luck.
pub(crate) trait Observer {
    fn gained(&mut self, _workload: usize, _site: usize) {}
    fn lost(&mut self, _workload: usize, _site: usize) {}
    /// Picks among willing lenders with these idle nodes. `None` suspends the settling.
    fn draw_lot(&mut self, workload: usize, idle: &[u32]) -> Option<usize>;
}

/// How much a workload's holding at a site has changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Change {
    pub workload: usize,
    pub site: usize,
    pub by: i32,
}

pub(crate) struct Counts<'a> {
    pool: &'a Pool<'a>,
    pub demand: Vec<u32>,
    pub held: Vec<u32>,
    pub borrowed: Vec<u32>,
    pub supply: Vec<Supply>,
    /// By workload, then site.
    holding: Vec<u32>,
    site_borrowed: Vec<u32>,
    idle: u32,
    short: FixedBitSet,
    /// Workloads that hold a borrowed node under a policy that may bring them home.
    away: FixedBitSet,
    guests: Vec<FixedBitSet>,
    locals: Vec<FixedBitSet>,
    /// The only workload that can hold too much is the one whose demand changed.
    changed_demand: Option<usize>,
    /// Net changes since the last `take_changes`, indexed like `holding`.
    net: Vec<i32>,
    touched: Vec<(usize, usize)>,
    willing: Vec<usize>,
    willing_idle: Vec<u32>,
}

impl<'a> Counts<'a> {
    /// Every node up and idle, and no demand.
    pub fn new(pool: &'a Pool<'a>) -> Self {
        let (workloads, sites) = (pool.workloads.len(), pool.sites.len());
        let nobody = FixedBitSet::with_capacity(workloads);
        Self {
            pool,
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
            away: nobody,
            changed_demand: None,
            net: vec![0; workloads * sites],
            touched: Vec::new(),
            willing: Vec::new(),
            willing_idle: Vec::new(),
        }
    }

    fn cell(&self, workload: usize, site: usize) -> usize {
        workload * self.pool.sites.len() + site
    }

    pub fn holding(&self, workload: usize, site: usize) -> u32 {
        self.holding[self.cell(workload, site)]
    }

    pub fn down(&self, site: usize) -> u32 {
        self.pool.sites[site].nodes - self.supply[site].up
    }

    pub fn set_demand(&mut self, workload: usize, nodes: u32) {
        self.demand[workload] = nodes;
        self.short.set(workload, self.held[workload] < nodes);
        self.changed_demand = Some(workload);
    }

    /// Idle nodes fail, or nodes return idle.
    pub fn change_up(&mut self, site: usize, by: i32) {
        let supply = &mut self.supply[site];
        for count in [&mut supply.up, &mut supply.idle, &mut self.idle] {
            *count = count.wrapping_add_signed(by);
        }
    }

    /// Moves nodes between a workload and a site's idle ones, outside any settling.
    ///
    /// Counts wrap, so a list of changes may be applied in any order.
    pub fn shift(&mut self, Change { workload, site, by }: Change) {
        let add = |count: &mut u32, by: i32| *count = count.wrapping_add_signed(by);
        let (cell, home) = (self.cell(workload, site), self.pool.workloads[workload].home);
        add(&mut self.holding[cell], by);
        add(&mut self.held[workload], by);
        add(&mut self.supply[site].idle, -by);
        add(&mut self.idle, -by);
        self.short.set(workload, self.held[workload] < self.demand[workload]);
        if site == home {
            self.locals[site].set(workload, self.holding[cell] > 0);
        } else {
            add(&mut self.borrowed[workload], by);
            add(&mut self.site_borrowed[home], by);
            add(&mut self.supply[site].lent, by);
            self.guests[site].set(workload, self.holding[cell] > 0);
            let homing = policy::may_come_home(&self.pool.sites[home].pool.policy);
            self.away.set(workload, homing && self.borrowed[workload] > 0);
        }
    }

    /// Like `shift`, but counted among the changes of the settling.
    pub fn record(&mut self, change: Change) {
        self.shift(change);
        let cell = self.cell(change.workload, change.site);
        if self.net[cell] == 0 {
            self.touched.push((change.workload, change.site));
        }
        self.net[cell] += change.by;
    }

    /// Replaces `changes` with the net changes of the settling, in which passing moves cancel.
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

    pub fn renews(&self, guest: usize, site: usize) -> bool {
        let workloads = &self.pool.workloads;
        let short = self.short.ones().map(|at| &workloads[at]).find(|w| w.home == site);
        let rules = &self.pool.sites[site].pool.policy;
        let strongest = short.map(|workload| workload.priority);
        policy::may_renew(rules, workloads[guest].priority, strongest, self.supply[site].lent)
            .is_ok()
    }

    /// Applies the rules until none applies. False if the observer suspended it.
    pub fn settle(&mut self, observer: &mut impl Observer) -> bool {
        if let Some(workload) = self.changed_demand.take() {
            while self.held[workload] > self.demand[workload] {
                let site = self.last_lender(workload).unwrap_or(self.pool.workloads[workload].home);
                self.lose(workload, site, observer);
            }
        }
        loop {
            if let Some((workload, source)) = self.first_served(&self.short, policy::serve_at_home)
            {
                self.take_home_node(workload, source, observer);
            } else if let Some((workload, source)) =
                self.first_served(&self.away, policy::come_home)
            {
                if let Some(lender) = self.last_lender(workload) {
                    self.lose(workload, lender, observer);
                }
                self.take_home_node(workload, source, observer);
            } else if let Some((workload, choice)) = self.first_borrower() {
                let picked = match choice {
                    Choice::Lender(at) => Some(at),
                    Choice::ByLot => observer.draw_lot(workload, &self.willing_idle),
                };
                let Some(at) = picked else { return false };
                self.gain(workload, self.willing[at], observer);
            } else {
                return true;
            }
        }
    }

    fn gain(&mut self, workload: usize, site: usize, observer: &mut impl Observer) {
        self.record(Change { workload, site, by: 1 });
        observer.gained(workload, site);
    }

    fn lose(&mut self, workload: usize, site: usize, observer: &mut impl Observer) {
        self.record(Change { workload, site, by: -1 });
        observer.lost(workload, site);
    }

    fn last_lender(&self, workload: usize) -> Option<usize> {
        let home = self.pool.workloads[workload].home;
        let sites = if self.borrowed[workload] > 0 { self.pool.sites.len() } else { 0 };
        (0..sites).rfind(|site| *site != home && self.holding(workload, *site) > 0)
    }

    fn first_served(
        &self,
        candidates: &FixedBitSet,
        rule: impl Fn(&sublet_scenario::Policy, u32, Home) -> Option<Source>,
    ) -> Option<(usize, Source)> {
        let weakest =
            |holders: &FixedBitSet| holders.maximum().map(|w| self.pool.workloads[w].priority);
        candidates.ones().find_map(|at| {
            let workload = &self.pool.workloads[at];
            let home = Home {
                idle: self.supply[workload.home].idle,
                weakest_guest: weakest(&self.guests[workload.home]),
                weakest_local: weakest(&self.locals[workload.home]),
            };
            Some((at, rule(&self.pool.sites[workload.home].pool.policy, workload.priority, home)?))
        })
    }

    fn take_home_node(&mut self, workload: usize, source: Source, observer: &mut impl Observer) {
        let home = self.pool.workloads[workload].home;
        let victim = match source {
            Source::Idle => None,
            Source::WeakestGuest => self.guests[home].maximum(),
            Source::WeakestLocal => self.locals[home].maximum(),
        };
        if let Some(victim) = victim {
            self.lose(victim, home, observer);
        }
        self.gain(workload, home, observer);
    }

    /// The first short workload that finds a lender. Leaves its willing lenders in `willing`.
    fn first_borrower(&mut self) -> Option<(usize, Choice)> {
        if self.idle == 0 {
            return None;
        }
        self.short.ones().find_map(|at| {
            let workload = &self.pool.workloads[at];
            let home = &self.pool.sites[workload.home];
            let borrowed = self.site_borrowed[workload.home];
            policy::borrowing_room(&home.pool.policy, workload.priority, borrowed).ok()?;
            self.willing.clear();
            self.willing_idle.clear();
            for &lender in home.lenders.iter().filter(|lender| self.supply[**lender].idle > 0) {
                let rules = &self.pool.sites[lender].pool.policy;
                if policy::lends_to_priority(rules.donate_threshold, workload.priority).is_ok()
                    && policy::may_lend(rules, self.supply[lender]).is_ok()
                {
                    self.willing.push(lender);
                    self.willing_idle.push(self.supply[lender].idle);
                }
            }
            Some((at, policy::choose_lender(&home.pool.policy, &self.willing_idle)?))
        })
    }
}
