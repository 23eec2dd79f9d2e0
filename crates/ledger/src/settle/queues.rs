//! Workloads that are queues of jobs: what they keep and borrow, and draining their nodes.
//!
//! With no hook to ask, a node that is taken from such a workload is drained by its reports: it is
//! free once one of them shows no job on it, or when the notice ends.

use std::collections::BTreeMap;

use sublet_policy::{self as policy, Block, Need, PoolView, Work};

use crate::borrower::LeaseId;
use crate::context::Timer;
use crate::inventory::Delay;
use crate::machine::Drain;
use crate::pools::Pool;
use crate::{
    BorrowedLease, Hook, Ledger, Micros, Name, Rank, Subject, Token, Want, Workload, micros,
    seconds,
};

impl Ledger {
    /// `work` is by owner and node.
    pub(crate) fn report_need(
        &mut self,
        name: &Name,
        need: Need,
        work: BTreeMap<(Name, Name), Work>,
    ) {
        let own = work
            .keys()
            .filter(|(owner, _)| owner == self.name())
            .map(|(_, node)| &**node)
            .collect();
        self.mark_busy_at_home(name, own);
        let has_jobs =
            |lease: &BorrowedLease| work.contains_key(&(lease.lender.clone(), lease.node.clone()));
        let changed = self
            .borrowed()
            .filter(|lease| lease.workload == *name && lease.busy != has_jobs(lease));
        for id in changed.map(BorrowedLease::id).collect::<Vec<_>>() {
            self.edit_borrowed(&id, |lease| lease.busy = !lease.busy);
            // A node that is being drained may now be empty.
            self.hooks.wake(&mut self.context, &Subject::Borrowed(id.0, id.1));
        }
        let site = self.name().clone();
        self.end_drains(|node, drain| {
            drain.workload == *name && !work.contains_key(&(site.clone(), node.clone()))
        });
        let nodes = need.nodes;
        self.demand.set_need(name, Some(need), work);
        self.set_demand(name, nodes);
    }

    /// The notice that a pool gives. With no hook that takes real time, it is model time.
    pub(super) fn notice_for_jobs(&self, pool: &Pool) -> Micros {
        let speedup = if pool.has_hook(Hook::Release) { 1.0 } else { self.site().speedup };
        micros(pool.spec.hooks.notice / speedup)
    }

    pub(super) fn runs_jobs(&self, workload: &Name) -> bool {
        self.demand.workloads().get(workload).is_some_and(|own| own.need.is_some())
    }

    /// For a node that is being taken from its holder. Says whether a home workload must now drain it.
    pub(super) fn begin_drain(&mut self, name: &Name) -> bool {
        let node = &self.inventory.nodes()[name];
        let (pool, token) = (&self.pools[&node.pool], node.token);
        let has_jobs = |workload: &&Name| {
            self.runs_jobs(workload) && node.busy.is_some() && !pool.has_hook(Hook::Release)
        };
        let drain = node
            .home_workload(self.name())
            .filter(has_jobs)
            .filter(|_| self.drains.get(name).is_none());
        let drain = drain.map(|workload| Drain { workload: workload.clone(), token });
        let until = self.now() + self.notice_for_jobs(pool);
        if drain.is_some()
            || node
                .holder
                .as_ref()
                .is_some_and(|guest| self.guest_loss(&guest.site, token) > Some(0.0))
        {
            // It is known to take a while, so nobody need first wait to find that out.
            self.context
                .timers
                .insert((self.now(), Timer::Delay(name.clone(), Some(token), Delay::Stuck)));
        }
        drain.map(|drain| self.drains.begin(&mut self.context, name, drain, until)).is_some()
    }

    /// Says whether there was one.
    pub(crate) fn end_drains(&mut self, is_over: impl Fn(&Name, &Drain) -> bool) -> bool {
        let ended = self.drains.end(is_over);
        ended.iter().for_each(|node| self.edit_node(node, |node| node.leaving_guests -= 1));
        !ended.is_empty()
    }

    /// Whether a borrowed node that was given up must wait for its jobs. If so, it is looked at again in time.
    pub(super) fn awaits_jobs(&mut self, id: &LeaseId) -> bool {
        let lease = &self.borrower.leases()[id];
        let until = self.must_leave_by(lease);
        let waits = lease.busy && self.runs_jobs(&lease.workload) && self.now() < until;
        self.context
            .timers
            .extend(waits.then(|| (until, Timer::Retry(Subject::Borrowed(id.0.clone(), id.1)))));
        waits
    }

    fn model_seconds_since(&self, time: Micros) -> f64 {
        seconds(self.now().saturating_sub(time)) * self.site().speedup
    }

    /// The CPU-seconds that a home workload would lose with a node, if it runs jobs.
    pub(super) fn home_loss(&self, workload: &Workload, node: &Name) -> Option<f64> {
        let since = self.model_seconds_since(workload.report.reported.unwrap_or(0));
        let work = workload
            .need
            .as_ref()
            .map(|_| workload.work.get(&(self.name().clone(), node.clone())))?;
        Some(work.map_or(0.0, |work| work.loss_after(since)))
    }

    /// Likewise for a guest, by what its site has declared.
    pub(super) fn guest_loss(&self, site: &Name, token: Token) -> Option<f64> {
        let customer = self.offers.customers().get(site)?;
        let work = customer.wants.as_ref()?.work.get(&token)?;
        Some(if work.cpus == 0 {
            0.0
        } else {
            work.loss_after(self.model_seconds_since(customer.declared_at))
        })
    }

    /// What it declares to a lender: the jobs on each node that a queue has there.
    pub(crate) fn work_at(&self, lender: &Name) -> BTreeMap<Token, Work> {
        let leases = self.borrower.leases_from(lender, 0).take_while(|_| self.demand.has_queues());
        let work = leases.filter(|lease| lease.is_held()).filter_map(|lease| {
            let workload =
                self.demand.workloads().get(&lease.workload).filter(|own| own.need.is_some())?;
            Some((
                lease.token,
                workload
                    .work
                    .get(&(lender.clone(), lease.node.clone()))
                    .copied()
                    .unwrap_or_default(),
            ))
        });
        work.collect()
    }

    /// By lender, the empty nodes that no block can use. And the blocks that are left to borrow.
    fn fit_blocks(&self, workload: &Workload, need: &Need) -> (BTreeMap<Name, u32>, Vec<Block>) {
        let (name, view) = (&workload.rank.workload, self.view(&workload.pool));
        let coming =
            |lender: &Name| view.coming(|from, borrow| from == lender && borrow.workload == *name);
        let mut spare: BTreeMap<Name, u32> =
            self.peers().keys().map(|peer| (peer.clone(), coming(peer))).collect();
        for (_, id) in self.borrower.of(name).held.iter().filter(|(is_empty, _)| *is_empty) {
            *spare.entry(id.0.clone()).or_default() += 1;
        }
        let (mut empty, mut unmet): (Vec<u32>, _) = (spare.values().copied().collect(), Vec::new());
        policy::fit_blocks(&need.blocks, &mut empty, &mut unmet);
        // What is still on its way cannot be given back yet.
        let left = spare
            .into_keys()
            .zip(empty)
            .map(|(lender, nodes)| (nodes.saturating_sub(coming(&lender)), lender));
        (
            left.filter(|(nodes, _)| *nodes > 0).map(|(nodes, lender)| (lender, nodes)).collect(),
            unmet,
        )
    }

    /// Of its empty nodes at a site, those still being set up go first, and then the last by name.
    pub(super) fn give_back_for_jobs(&mut self, rank: &Rank) -> bool {
        let (name, workload) = (&rank.workload, &self.demand.workloads()[&rank.workload]);
        let Some(need) = &workload.need else { return false };
        // A real cluster may start a job on another node than the empty one that it was given.
        let nodes = self.inventory.of(name);
        let surplus = (workload.local + nodes.unclaimed.len() as u32).saturating_sub(need.home);
        let mut at_home: Vec<_> = (nodes.held.iter().take_while(|_| surplus > 0))
            .filter(|(is_empty, _)| *is_empty)
            .map(|(_, node)| (!self.inventory.nodes()[node].is_usable(), node.clone()))
            .collect();
        at_home.sort_unstable_by(|a, b| b.cmp(a));
        at_home.truncate(surplus as usize);

        let ((mut unwanted, _), borrowed) = (self.fit_blocks(workload, need), workload.borrowed);
        let mut away: Vec<_> = (self
            .borrower
            .of(name)
            .held
            .iter()
            .filter(|(is_empty, _)| *is_empty))
        .map(|(_, id)| &self.borrower.leases()[id])
        .map(|lease| {
            (lease.lender.clone(), !lease.is_usable(self.now()), lease.node.clone(), lease.token)
        })
        .collect();
        away.sort_unstable_by(|a, b| b.cmp(a));
        away.retain(|(lender, ..)| {
            unwanted
                .get_mut(lender)
                .is_some_and(|left| left.checked_sub(1).map(|less| *left = less).is_some())
        });
        let kept = self.linger(name, borrowed - away.len() as u32);
        away.truncate(borrowed.saturating_sub(kept) as usize);

        at_home.iter().for_each(|(_, node)| self.vacate(node, "no job needs it"));
        away.iter().for_each(|(lender, .., token)| {
            self.leave(&(lender.clone(), *token), "no job can start on it")
        });
        !(at_home.is_empty() && away.is_empty())
    }

    /// Opens requests for the blocks that can be had now, and gives what is still wanted.
    pub(super) fn borrow_blocks(&mut self, rank: &Rank) -> Option<Want> {
        let workload = &self.demand.workloads()[&rank.workload];
        let (pool, (_, mut unmet)) =
            (workload.pool.clone(), self.fit_blocks(workload, workload.need.as_ref()?));
        // The smallest come first, so once one cannot be had no later one can.
        for block in &mut unmet {
            block.count -= self.ask(&pool, rank, *block, None);
            if block.count > 0 {
                break;
            }
        }
        let view = self.view(&pool);
        let room = policy::borrowing_room(view.policy(), view.borrower(rank)).ok()?;
        let least = unmet
            .iter()
            .find(|block| block.count > 0)
            .map(|block| block.nodes)
            .filter(|nodes| *nodes <= room)?;
        let nodes = unmet
            .iter()
            .fold(0, |sum, block| block.nodes.saturating_mul(block.count).saturating_add(sum));
        let (Rank { workload, priority, .. }, nodes) =
            (rank.clone(), nodes.min(room).min(sublet_scenario::limits::DEMAND));
        Some(Want { pool, workload, priority, nodes, least, avoided: Vec::new() })
    }
}
