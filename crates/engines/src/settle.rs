//! The settling loop of one pool, on counts. Every engine runs this same loop.

use fixedbitset::FixedBitSet;
use sublet_policy::{self as policy, Borrower, Choice, Home, Source, Victim};

use crate::counts::{Change, Counts};

/// Follows a settling, and draws its lots.
pub(crate) trait Observer {
    /// `busy` if the node was taken from another workload.
    fn gained(&mut self, workload: usize, site: usize, busy: bool);
    /// `taker` if the node goes straight to that workload.
    fn lost(&mut self, _workload: usize, _site: usize, _taker: Option<usize>) {}
    /// False if the workload avoids every node that the victim holds at the site.
    fn accepts_from(&self, _workload: usize, _site: usize, _victim: usize) -> bool {
        true
    }
    /// False if the workload avoids every idle node of the site.
    fn accepts(&self, _workload: usize, _site: usize) -> bool {
        true
    }
    /// Picks among willing lenders with these idle nodes. `None` suspends the settling.
    fn draw_lot(&mut self, workload: usize, idle: &[u32]) -> Option<usize>;
}

/// A home node, as the workload that must lose it first. `None` is an idle one.
type HomeNode = Option<usize>;

impl Counts<'_> {
    pub fn renews(&self, guest: usize, site: usize) -> bool {
        let (workloads, rules) = (&self.pool.workloads, self.policy(site));
        let is_sold = self.bought(guest, site) >= self.holding(guest, site);
        let short =
            self.short.ones().map(|at| &workloads[at]).find(|w| w.home == site && w.fits(site));
        let strongest = short.map(|workload| workload.priority).filter(|_| !is_sold);
        policy::may_renew(rules, workloads[guest].priority, strongest, self.supply[site].lent)
            .is_ok()
            && policy::rules_let_renew(rules, || self.facts(site, guest, workloads[guest].home))
                .is_ok()
    }

    /// Applies the rules until none applies. False if the observer suspended it.
    pub fn settle(&mut self, observer: &mut impl Observer) -> bool {
        while let Some(workload) = self.surplus.minimum() {
            while let Some(site) = self.gives_back(workload) {
                self.lose(workload, site, observer);
            }
            self.surplus.remove(workload);
        }
        loop {
            if let Some((workload, node)) =
                self.first_unsettled(&self.short, |at| Some((at, self.served(at, observer)?)))
            {
                self.take_home_node(workload, node, observer);
            } else if let Some((workload, lender, node)) = self.first_unsettled(&self.away, |at| {
                let node = self.home_node(at, false, observer)?;
                Some((at, self.last_lender(at)?, node))
            }) {
                self.lose(workload, lender, observer);
                self.take_home_node(workload, node, observer);
            } else if let Some((workload, choice)) = self.first_borrower(observer) {
                let picked = match choice {
                    Choice::Lender(at) => Some(at),
                    Choice::ByLot => observer.draw_lot(workload, &self.willing_idle),
                };
                let Some(at) = picked else { return false };
                self.gain(workload, self.willing[at], false, observer);
            } else {
                self.mark_settled();
                return true;
            }
        }
    }

    #[inline]
    fn first_unsettled<T>(
        &self,
        workloads: &FixedBitSet,
        find: impl Fn(usize) -> Option<T>,
    ) -> Option<T> {
        workloads
            .ones()
            .filter(|at| self.needs_settling[self.pool.workloads[*at].home])
            .find_map(find)
    }

    /// After a settling: whether a workload of the site tried to borrow, and is still short.
    pub fn failed_to_borrow(&self, site: usize) -> bool {
        self.short.ones().any(|at| self.pool.workloads[at].home == site && self.has_room(at))
    }

    fn gain(&mut self, workload: usize, site: usize, busy: bool, observer: &mut impl Observer) {
        self.record(Change { workload, site, by: 1 });
        self.change_unready(workload, site, 1);
        observer.gained(workload, site, busy);
    }

    fn lose(&mut self, workload: usize, site: usize, observer: &mut impl Observer) {
        self.record(Change { workload, site, by: -1 });
        observer.lost(workload, site, None);
    }

    /// The site at which it gives up a node. It never gives up a home node to keep a borrowed one.
    #[inline]
    fn gives_back(&self, workload: usize) -> Option<usize> {
        let (home, demand) = (self.pool.workloads[workload].home, self.demand[workload]);
        let at_home = || {
            (self.held[workload] - self.moving_in(workload) > demand
                && self.ready(workload, home) > 0)
                .then_some(home)
        };
        (self.held[workload] > demand).then(|| self.last_lender(workload).or_else(at_home))?
    }

    /// Its borrowed nodes that are still being set up.
    fn moving_in(&self, workload: usize) -> u32 {
        let elsewhere =
            (0..self.pool.sites.len()).filter(|site| *site != self.pool.workloads[workload].home);
        if self.pool.finish_moves {
            elsewhere.map(|site| self.holding(workload, site) - self.ready(workload, site)).sum()
        } else {
            0
        }
    }

    /// What it has paid for, it keeps.
    fn last_lender(&self, workload: usize) -> Option<usize> {
        let home = self.pool.workloads[workload].home;
        let sites = if self.borrowed[workload] > 0 { self.pool.sites.len() } else { 0 };
        (0..sites).rfind(|site| {
            *site != home
                && self.ready(workload, *site) > 0
                && self.holding(workload, *site) > self.bought(workload, *site)
        })
    }

    #[inline]
    fn served(&self, workload: usize, observer: &impl Observer) -> Option<HomeNode> {
        let node = self.home_node(workload, true, observer)?;
        let borrows = || {
            self.policy(self.pool.workloads[workload].home).borrow_first
                && self.lenders(workload, observer).next().is_some()
        };
        (node.is_none() || !borrows()).then_some(node)
    }

    #[inline]
    fn home_node(&self, at: usize, is_short: bool, observer: &impl Observer) -> Option<HomeNode> {
        let workloads = &self.pool.workloads;
        let (site, priority) = (workloads[at].home, workloads[at].priority);
        let weakest = |holders: &FixedBitSet| holders.maximum().map(|it| workloads[it].priority);
        let home = Home {
            idle: if observer.accepts(at, site) { self.supply[site].idle } else { 0 },
            weakest_guest: weakest(&self.guests[site]),
            weakest_local: weakest(&self.locals[site]),
        };
        let rules = self.policy(site);
        let source = if is_short {
            policy::serve_at_home(rules, priority, home)
        } else {
            policy::come_home(rules, priority, home)
        };
        let source = source.filter(|_| workloads[at].fits(site))?;
        if source == Source::Idle {
            return Some(None);
        }
        let holders = |source: Source| {
            let is_guest = source == Source::WeakestGuest;
            let all = if is_guest { &self.guests[site] } else { &self.locals[site] };
            let ready = all.ones().rev().filter(move |id| {
                self.ready(*id, site) > 0 && observer.accepts_from(at, site, *id)
            });
            ready.map(move |id| Victim { id, priority: workloads[id].priority, is_guest })
        };
        let facts = |id: &usize| self.facts(site, *id, workloads[*id].home);
        policy::choose_victim(rules, priority, source, is_short, holders, facts)
            .map(|it| Some(it.id))
    }

    fn take_home_node(&mut self, workload: usize, node: HomeNode, observer: &mut impl Observer) {
        let home = self.pool.workloads[workload].home;
        if let Some(victim) = node {
            self.record(Change { workload: victim, site: home, by: -1 });
            observer.lost(victim, home, Some(workload));
        }
        self.gain(workload, home, node.is_some(), observer);
    }

    #[inline]
    pub fn has_room(&self, at: usize) -> bool {
        let home = self.pool.workloads[at].home;
        let now = Borrower {
            borrowed: self.borrowed[at],
            site_borrowed: self.site_borrowed[home],
            decayed: self.decayed[home],
            ..self.pool.workloads[at].borrower()
        };
        policy::borrowing_room(self.policy(home), now).is_ok()
    }

    /// The sites that would lend it a node now.
    #[inline]
    fn lenders(&self, at: usize, observer: &impl Observer) -> impl Iterator<Item = usize> {
        let workload = &self.pool.workloads[at];
        let asked =
            if self.has_room(at) { &self.pool.sites[workload.home].lenders[..] } else { &[] };
        asked.iter().copied().filter(|lender| self.supply[*lender].idle > 0).filter(
            move |&lender| {
                let (rules, home) = (self.policy(lender), workload.home);
                policy::lends_to_priority(rules.donate_threshold, workload.priority).is_ok()
                    && policy::may_lend(rules, self.supply[lender]).is_ok()
                    && workload.fits(lender)
                    && (rules.reserve_price.is_none()
                        || self.holding(at, lender) < self.bought(at, lender))
                    && observer.accepts(at, lender)
                    && policy::rules_let_borrow(self.policy(home), || self.facts(home, at, lender))
                        .is_ok()
                    && policy::rules_let_lend(rules, || self.facts(lender, at, home)).is_ok()
            },
        )
    }

    /// The first short workload that finds a lender. Leaves its willing lenders in `willing`.
    fn first_borrower(&mut self, observer: &impl Observer) -> Option<(usize, Choice)> {
        if self.idle == 0 || self.short.is_clear() {
            return None;
        }
        let (mut willing, mut idle) =
            (std::mem::take(&mut self.willing), std::mem::take(&mut self.willing_idle));
        let found = self.short.ones().find_map(|at| {
            let home = self.pool.workloads[at].home;
            willing.clear();
            willing.extend(self.lenders(at, observer));
            policy::best_lenders(self.policy(home), &mut willing, |lender| {
                self.facts(home, at, lender)
            });
            idle.clear();
            idle.extend(willing.iter().map(|lender| self.supply[*lender].idle));
            Some((at, policy::choose_lender(self.policy(home), &idle)?))
        });
        (self.willing, self.willing_idle) = (willing, idle);
        found
    }
}
