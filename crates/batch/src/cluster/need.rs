//! How many nodes a queue needs: at home, and from lenders.
//!
//! Home is asked first. Only once it has answered is it known which jobs are left to borrow for.

use sublet_policy::{Block, Need};
use sublet_scenario::limits;
use sublet_scenario::units::micros;

use super::Cluster;
use crate::{Busy, Jobs, Reach};

/// How far down the queue it looks for the jobs that will start on home nodes which are being set up.
const MOST_COVERED: usize = 256;

impl Cluster<'_> {
    /// As it was last given.
    pub fn need(&self) -> &Need {
        &self.told
    }

    /// What it needs, if that is news. Its site must have answered by the next call.
    pub fn next_need(&mut self) -> Option<&Need> {
        if !std::mem::take(&mut self.is_need_stale) {
            return None;
        }
        let mut need = std::mem::take(&mut self.draft);
        need.blocks.clone_from(&self.told.blocks);
        let is_whole = match self.jobs.terms.guest_jobs.span_sites {
            true => self.need_across_sites(&mut need),
            false => self.need_by_site(&mut need),
        };
        self.is_need_stale = !is_whole;
        let is_news = need != self.told;
        self.draft = std::mem::replace(&mut self.told, need);
        is_news.then_some(&self.told)
    }

    fn reach(&self) -> Reach {
        let &Jobs { node_cpus, most_at_a_lender, most_elsewhere, .. } = self.jobs;
        Reach { node_cpus, most_at_a_lender, most_elsewhere }
    }

    /// Whether its site has given all that it can of so many home nodes.
    fn is_home_answered(&self, home: u32) -> bool {
        home.min(self.jobs.layout.nodes_of(self.jobs.home).len() as u32) <= self.told.home
    }

    /// These two say whether the blocks are up to date.
    fn need_across_sites(&mut self, need: &mut Need) -> bool {
        let (shares, home) = (&self.machines.shares, &self.machines.shares[self.jobs.home]);
        let elsewhere = |count: fn(&crate::machines::Share) -> u32| {
            self.lenders().map(|site| count(&shares[site])).sum::<u32>()
        };
        let ([all, may_leave], free) = (self.queue.cpus, elsewhere(|share| share.free_on_busy));
        let only_at_home = self.reach().nodes_for(all - may_leave, home.free_on_busy);
        let more = self.reach().nodes_for(all, home.free_on_busy + free).max(only_at_home);
        let most_away = self.reach().nodes_for(may_leave, free).min(self.jobs.most_elsewhere);
        let away = more.saturating_sub(home.spare().max(only_at_home)).min(most_away);
        need.nodes = (home.busy + elsewhere(|share| share.busy) + more).min(limits::DEMAND);
        need.home = (home.busy + more - away.min(elsewhere(|share| share.spare()))).min(need.nodes);
        let is_answered = self.is_home_answered(need.home);
        let count = if is_answered { away } else { away.min(elsewhere(|share| share.spare())) };
        need.blocks.clear();
        need.blocks.extend((count > 0).then_some(Block { nodes: 1, count }));
        is_answered
    }

    fn need_by_site(&mut self, need: &mut Need) -> bool {
        let (shares, home) = (&self.machines.shares, &self.machines.shares[self.jobs.home]);
        let elsewhere = self.lenders().map(|site| shares[site].busy).sum();
        let busy = Busy { at_home: home.busy, free_at_home: home.free_on_busy, elsewhere };
        self.reach().count_nodes(self.queue.cpus[0], busy, need);
        let is_answered = self.is_home_answered(need.home);
        // Only a pass shows which jobs cannot start on the nodes that it has.
        if is_answered && self.pass_due.is_none() && std::mem::take(&mut self.are_blocks_stale) {
            self.find_blocks(&mut need.blocks);
        } else if self.queue.cpus[0] <= self.machines.free(self.jobs.home).into() {
            need.blocks.clear();
        }
        is_answered
    }

    fn find_blocks(&mut self, blocks: &mut Vec<Block>) {
        blocks.clear();
        self.gives_up_at = None;
        let Some(covered) = self.set_aside_covered() else { return };
        self.reach().find_blocks(self.queue.sizes_that_may_leave(), blocks);
        for (job, may_leave) in covered {
            self.queue.add(job, self.jobs.all[job as usize].expected, may_leave);
        }
    }

    /// Takes out of the queue the first jobs, as far as home nodes that are being set up will run them.
    /// `None` if that leaves none that may leave.
    fn set_aside_covered(&mut self) -> Option<Vec<(u32, bool)>> {
        // A node whose last user is still draining it is waited for only as long as borrowing would take.
        let (home, costs) = (self.jobs.home, &self.jobs.workload.costs);
        let patience = micros(costs.busy_move + costs.remote_move).max(1);
        let coming = self.machines.shares[home].coming.iter().map(|(_, due)| due + patience);
        let coming = coming.filter(|time| *time > self.now && self.queue.cpus[1] > 0);
        let (count, first) =
            coming.fold((0, u64::MAX), |(count, first), time| (count + 1, time.min(first)));
        self.gives_up_at = (count > 0).then_some(first);
        let mut room = if count > 0 {
            u64::from(self.machines.free(home)) + count * u64::from(self.jobs.node_cpus)
        } else {
            0
        };
        if self.queue.cpus[1] == 0 || self.queue.cpus[0] <= room {
            return None;
        }
        let mut covered = Vec::new();
        while room > 0
            && covered.len() < MOST_COVERED
            && let Some(head) = self.queue.head()
            && let Some(left) = room.checked_sub(self.jobs.all[head as usize].cpus.into())
        {
            covered.push((head, self.queue.may_leave(head)));
            self.queue.remove(head);
            room = left;
        }
        Some(covered)
    }
}
