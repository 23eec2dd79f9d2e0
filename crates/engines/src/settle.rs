//! The settling loop of one pool, on counts. Every engine runs this same loop.

use sublet_policy::{self as policy, Choice, HomeNode, PoolView};

use crate::counts::{BorrowedForJobs, Change, Counts};
use crate::set::Set;
use crate::view::Avoidance;

/// Follows a settling, and draws its lots.
pub(crate) trait Observer: Avoidance {
    /// `busy` if the node was taken from another workload.
    fn gained(&mut self, workload: usize, site: usize, nodes: u32, busy: bool);
    /// `taker` if the node goes straight to that workload.
    fn lost(&mut self, _workload: usize, _site: usize, _nodes: u32, _taker: Option<usize>) {}
    /// Picks among willing lenders with these idle nodes. `None` suspends the settling.
    fn draw_lot(&mut self, workload: usize, idle: &[u32]) -> Option<usize>;
}

impl Counts<'_> {
    pub fn renews(&self, guest: usize, site: usize) -> bool {
        policy::renew(&self.view(site, &()), guest).is_ok()
    }

    /// Applies the rules until none applies. False if the observer suspended it.
    pub fn settle(&mut self, observer: &mut impl Observer) -> bool {
        self.give_back(observer);
        loop {
            let serve =
                |short| Some((short, policy::serve(&self.home_view(short, observer), short)?));
            let come_home = |away| {
                let node = policy::come_home(&self.home_view(away, observer), away)?;
                Some((away, self.last_lender(away)?, node))
            };
            if let Some((workload, node)) = self.first_unsettled(&self.short, serve) {
                self.take_home_nodes(workload, node, observer);
            } else if let Some((workload, lender, node)) =
                self.first_unsettled(&self.away, come_home)
            {
                self.lose(workload, lender, 1, observer);
                self.take_home_nodes(workload, node, observer);
            } else if let Some((workload, choice)) = self.first_borrower(observer) {
                let picked = match choice {
                    Choice::Lender(index) => Some(index),
                    Choice::ByLot => observer.draw_lot(workload, &self.willing.idle),
                };
                let Some(index) = picked else { return false };
                for _ in 0..self.take_block(workload) {
                    self.gain(workload, self.willing.lenders[index], 1, false, observer);
                }
            } else {
                self.mark_settled();
                return true;
            }
            if self.pool.lingers {
                self.give_back(observer);
            }
        }
    }

    /// One that lingers is looked at again, since any move may leave another of its site short.
    #[inline]
    fn give_back(&mut self, observer: &mut impl Observer) {
        let mut from = 0;
        while let Some(workload) = { self.surplus.iter().find(|workload| *workload >= from) } {
            while let Some(site) = self.gives_back(workload) {
                let spare =
                    (self.held[workload] - self.demand[workload]).min(self.holding(workload, site));
                self.lose(
                    workload,
                    site,
                    if self.pool.moves_in_bulk { spare } else { 1 },
                    observer,
                );
            }
            self.surplus.set(
                workload,
                self.held[workload] > self.demand[workload] && self.lingers(workload),
            );
            from = workload + 1;
        }
    }

    #[inline(always)]
    fn first_unsettled<T>(&self, workloads: &Set, find: impl Fn(usize) -> Option<T>) -> Option<T> {
        for workload in workloads.shared_with(&self.unsettled) {
            if let found @ Some(_) = find(workload) {
                return found;
            }
        }
        None
    }

    /// After a settling: whether a workload of the site tried to borrow, and is still short.
    pub fn failed_to_borrow(&self, site: usize) -> bool {
        let view = self.view(site, &());
        let mut own = self.short.shared_with(&self.pool.sites[site].workloads);
        own.any(|short| {
            self.next_block(short).is_some()
                && policy::borrowing_room(view.policy(), view.borrower(short)).is_ok()
        })
    }

    /// How many nodes a short workload would borrow at once. A queue of jobs may want none.
    #[inline]
    pub fn next_block(&self, workload: usize) -> Option<u32> {
        if self.runs_jobs(workload) { Some(self.blocks[workload].first()?.nodes) } else { Some(1) }
    }

    /// A queue of jobs does even when it is not short, if its home nodes are slow to be drained.
    #[inline]
    fn would_borrow(&self, workload: usize) -> bool {
        if self.runs_jobs(workload) {
            !self.blocks[workload].is_empty()
        } else {
            self.short.contains(workload)
        }
    }

    #[inline]
    fn take_block(&mut self, workload: usize) -> u32 {
        let Some(blocks) = self.blocks.get_mut(workload).filter(|blocks| !blocks.is_empty()) else {
            return 1;
        };
        blocks[0].count -= 1;
        if blocks[0].count == 0 { blocks.remove(0).nodes } else { blocks[0].nodes }
    }

    /// Whether it keeps what it does not need. It never does while another workload of its site is short.
    #[inline]
    fn lingers(&self, workload: usize) -> bool {
        self.recent_peak.get(workload).is_some_and(|peak| *peak >= self.held[workload])
            && self.borrowed[workload] > 0
            && self.home_view(workload, &()).strongest_short().is_none()
    }

    #[inline]
    fn gain(
        &mut self,
        workload: usize,
        site: usize,
        nodes: u32,
        busy: bool,
        observer: &mut impl Observer,
    ) {
        self.record(Change { workload, site, by: nodes as i32 });
        self.change_unready(workload, site, nodes as i32);
        if self.pool.takes_turns && site != self.pool.workloads[workload].home {
            let cell = self.cell(workload, site);
            self.turns += 1;
            self.last_turns[cell] = self.turns;
        }
        observer.gained(workload, site, nodes, busy);
    }

    #[inline]
    fn lose(&mut self, workload: usize, site: usize, nodes: u32, observer: &mut impl Observer) {
        self.record(Change { workload, site, by: -(nodes as i32) });
        if let Some(own) = self.for_jobs.get_mut(workload)
            && let Some(newest) = own.nodes.iter().rposition(|(_, lender)| *lender == site)
        {
            own.nodes.remove(newest);
        }
        observer.lost(workload, site, nodes, None);
    }

    /// The site at which it gives up a node. It gives up a home node to keep a borrowed one only if that has a job.
    #[inline]
    fn gives_back(&self, workload: usize) -> Option<usize> {
        let (home, demand) = (self.pool.workloads[workload].home, self.demand[workload]);
        let at_home = || {
            (self.held[workload] - self.moving_in(workload) > demand
                && self.ready(workload, home) > 0)
                .then_some(home)
        };
        let are_all_busy =
            || self.for_jobs.get(workload).is_some_and(|own| own.busy >= self.borrowed[workload]);
        (self.held[workload] > demand && !self.lingers(workload)).then(|| {
            are_all_busy()
                .then(at_home)
                .flatten()
                .or_else(|| self.last_lender(workload))
                .or_else(at_home)
        })?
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
    #[inline]
    fn last_lender(&self, workload: usize) -> Option<usize> {
        let has_spare = |site: &usize| {
            self.ready(workload, *site) > 0
                && self.holding(workload, *site) > self.bought(workload, *site)
        };
        let newest =
            |own: &BorrowedForJobs| own.nodes.iter().map(|(_, site)| *site).rfind(has_spare);
        self.for_jobs
            .get(workload)
            .and_then(newest)
            .or_else(|| self.lenders_of[workload].falling().find(has_spare))
    }

    /// One, or as many idle ones as it lacks.
    #[inline]
    fn take_home_nodes(
        &mut self,
        workload: usize,
        node: HomeNode<usize>,
        observer: &mut impl Observer,
    ) {
        let home = self.pool.workloads[workload].home;
        if let HomeNode::TakenFrom(victim) = node {
            self.record(Change { workload: victim, site: home, by: -1 });
            observer.lost(victim, home, 1, Some(workload));
        }
        let lacking = self.demand[workload].saturating_sub(self.held[workload]);
        let nodes =
            if self.pool.moves_in_bulk { lacking.min(self.supply[home].idle).max(1) } else { 1 };
        self.gain(workload, home, nodes, node != HomeNode::Idle, observer);
    }

    /// The first short workload that finds a lender. Leaves its willing lenders in `willing`.
    fn first_borrower(&mut self, observer: &impl Observer) -> Option<(usize, Choice)> {
        if self.idle == 0 || (self.short.last().is_none() && self.blocks.is_empty()) {
            return None;
        }
        let mut willing = std::mem::take(&mut self.willing);
        let try_to_borrow = |short: usize| {
            let nodes = self.next_block(short).filter(|nodes| *nodes <= self.idle)?;
            Some((
                short,
                policy::choose_lender_of(
                    &self.home_view(short, observer),
                    short,
                    nodes,
                    &mut willing,
                )?,
            ))
        };
        let found = match self.blocks.is_empty() {
            true => self.short.iter().find_map(try_to_borrow),
            false => {
                (0..self.blocks.len()).filter(|one| self.would_borrow(*one)).find_map(try_to_borrow)
            }
        };
        self.willing = willing;
        found
    }
}
