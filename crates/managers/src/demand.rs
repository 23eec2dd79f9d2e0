//! What one workload of a surveyed cluster needs, and which of its jobs to offer to which lender.
//!
//! The nodes are counted by the job model's own functions. The jobs are chosen as its scheduler
//! chooses them: home first, and then at each lender the first in line that fit.

use std::collections::BTreeMap;

use sublet_batch::{Busy, Reach};
use sublet_policy::{Need, Work};
use sublet_scenario::{GuestJobs, limits};

use crate::{Scope, Survey, Waiting};

/// A node that the site has borrowed.
#[derive(Debug, Clone)]
pub struct Borrowed {
    pub lender: String,
    /// Its place in the scope's workloads.
    pub workload: usize,
    /// Its lease is in force, and it has been admitted.
    pub is_usable: bool,
}

/// One workload, with what its site knows of it.
#[derive(Debug, Clone, Copy)]
pub struct Queue<'a> {
    pub survey: &'a Survey,
    pub scope: &'a Scope,
    pub workload: usize,
    pub guest_jobs: &'a GuestJobs,
    /// Model seconds in a real one.
    pub speedup: f64,
    /// By the cluster's names for them.
    pub borrowed: &'a BTreeMap<String, Borrowed>,
    /// Lent nodes that will be back soon enough to wait for.
    pub coming_home: u32,
}

/// A change to the lenders on whose nodes a job may start.
#[derive(Debug, Clone, PartialEq)]
pub struct Offer<'a> {
    pub job: &'a Waiting,
    pub workload: &'a str,
    pub lenders: Vec<&'a str>,
}

#[derive(Debug, Clone, Default)]
pub struct Assessment<'a> {
    pub need: Need,
    /// By the cluster's name for each node that has a job.
    pub work: BTreeMap<&'a str, Work>,
    pub offers: Vec<Offer<'a>>,
}

/// Free CPUs at one site.
#[derive(Debug, Clone, Copy, Default)]
struct Room {
    on_busy: u32,
    on_empty: u32,
}

impl Room {
    fn all(self) -> u32 {
        self.on_busy.saturating_add(self.on_empty)
    }

    /// Gives how many of these jobs fit, and how many of those need no empty node.
    fn take(&mut self, cpus: u32, count: u32) -> (u32, u32) {
        let taken = count.min(self.all() / cpus);
        let on_busy = (taken * cpus).min(self.on_busy);
        *self = Self {
            on_busy: self.on_busy - on_busy,
            on_empty: self.on_empty - (taken * cpus - on_busy),
        };
        (taken, on_busy / cpus)
    }
}

impl<'a> Queue<'a> {
    fn waiting(self) -> impl Iterator<Item = &'a Waiting> {
        self.survey.waiting.iter().filter(move |job| job.workload == self.workload)
    }

    fn may_leave(self, job: &Waiting) -> bool {
        let (cpus, seconds) = job.asked;
        let is_listed =
            |all: &Vec<String>| all.iter().any(|it| job.queues.split(',').any(|own| own == it));
        job.is_portable
            && self.guest_jobs.admits(cpus, seconds * self.speedup)
            && (job.queues.is_empty() || self.guest_jobs.partitions.as_ref().is_none_or(is_listed))
    }

    /// A home node with the jobs of several workloads counts for the first of them.
    fn work(self) -> BTreeMap<&'a str, Work> {
        let mut all = BTreeMap::<&str, (usize, Work)>::new();
        for job in &self.survey.running {
            for node in &job.nodes {
                let home = self.scope.nodes.contains(node).then_some(job.workload);
                let Some(user) = home.or(self.borrowed.get(node).map(|it| it.workload)) else {
                    continue;
                };
                let (first, work) = all.entry(node).or_insert((user, Work::default()));
                *first = user.min(*first);
                work.cpus = work.cpus.saturating_add(job.cpus);
                work.cpu_seconds += f64::from(job.cpus) * job.seconds * self.speedup;
            }
        }
        let own = all.into_iter().filter(|(_, (user, _))| *user == self.workload);
        own.map(|(node, (_, work))| (node, work)).collect()
    }

    /// Remnants that no waiting job could use are left out.
    fn room(self, nodes: impl Iterator<Item = &'a String>, least: u32) -> Room {
        let open = nodes.filter_map(|name| self.survey.nodes.get(name));
        let mut room = Room::default();
        for node in open.filter(|node| node.is_open() && node.free_cpus >= least) {
            let part = if node.has_work { &mut room.on_busy } else { &mut room.on_empty };
            *part = part.saturating_add(node.free_cpus);
        }
        room
    }

    pub fn assess(self) -> Assessment<'a> {
        let (node_cpus, most) = (self.survey.node_cpus, limits::DEMAND);
        let reach = Reach { node_cpus, most_at_a_lender: most, most_elsewhere: most };
        let (work, least) = (self.work(), self.waiting().map(|job| job.piece).min().unwrap_or(1));
        let mut home = self.room(self.scope.nodes.iter(), least);
        let is_in_service = |node: &&&str| {
            self.scope.nodes.contains(**node)
                && self.survey.nodes.get(**node).is_some_and(|node| node.fault.is_none())
        };
        let busy = Busy {
            at_home: work.keys().filter(is_in_service).count() as u32,
            free_at_home: home.on_busy,
            elsewhere: work.keys().filter(|node| self.borrowed.contains_key(**node)).count() as u32,
        };
        let mut need = Need::default();
        let cpus = self.waiting().map(|job| u64::from(job.cpus) * u64::from(job.count)).sum();
        reach.count_nodes(cpus, busy, &mut need);
        // A site counts nodes and cannot ask for one by name, so all of them must come back.
        if self.waiting().any(|job| job.needs_lent_node) {
            need.home = need.home.max(self.scope.nodes.len() as u32);
            need.nodes = need.nodes.max(need.home);
        }
        home.on_empty = home.on_empty.saturating_add(self.coming_home.saturating_mul(node_cpus));
        let (sizes, offers) = self.place(home, least);
        reach.find_blocks(sizes, &mut need.blocks);
        Assessment { need, work, offers }
    }

    /// Gives the sizes of the jobs that need an empty node at a lender, with their numbers.
    fn place(self, mut home: Room, least: u32) -> (BTreeMap<u32, u32>, Vec<Offer<'a>>) {
        let room_at = |lender: &'a String| {
            let there = self.borrowed.iter().filter(|(_, node)| {
                node.is_usable && node.workload == self.workload && node.lender == *lender
            });
            (lender.as_str(), self.room(there.map(|(name, _)| name), least))
        };
        let mut away: Vec<_> = self.scope.lenders.iter().map(room_at).collect();
        away.retain(|(_, room)| room.all() > 0);
        let (mut sizes, mut offers) = (BTreeMap::<u32, u32>::new(), Vec::new());
        for job in self.waiting() {
            let mut left = job.count - home.take(job.cpus, job.count).0;
            if left > 0 {
                // Nobody is known to pass a job that must wait at home.
                home = Room::default();
            }
            left *= u32::from(self.may_leave(job));
            let (mut unsettled, mut lenders) = (left, Vec::new());
            for (lender, room) in &mut away {
                let (taken, on_busy) = room.take(job.cpus, left);
                (left, unsettled) = (left - taken, unsettled - on_busy);
                lenders.extend((taken > 0).then_some(*lender));
            }
            if unsettled > 0 {
                let count = sizes.entry(job.cpus).or_default();
                *count = count.saturating_add(unsettled);
            }
            if job.offered_to.as_ref().is_some_and(|before| *before != lenders) {
                offers.push(Offer { job, workload: &self.scope.workloads[self.workload], lenders });
            }
        }
        (sizes, offers)
    }
}

#[cfg(test)]
mod tests {
    use sublet_policy::Block;

    use super::*;
    use crate::{NodeState, Running};

    /// Nodes have four CPUs, and are given as their names with those in use. `w` and `x` are borrowed.
    fn assess(nodes: &[(&str, u32)], jobs: &[(u32, u32, bool)]) -> (Need, Vec<String>) {
        let mut survey = Survey { node_cpus: 4, ..Survey::default() };
        let (workloads, lenders) = (vec!["batch".into()], vec!["west".into()]);
        let (mut scope, mut borrowed) =
            (Scope { workloads, lenders, ..Scope::default() }, BTreeMap::new());
        for &(name, cpus) in nodes {
            let state = NodeState { has_work: cpus > 0, free_cpus: 4 - cpus, ..Default::default() };
            survey.nodes.insert(name.into(), state);
            let job = Running { nodes: vec![name.into()], cpus, ..Running::default() };
            survey.running.extend((cpus > 0).then_some(job));
            let lease = Borrowed { lender: "west".into(), workload: 0, is_usable: true };
            match name {
                "w" | "x" => _ = borrowed.insert(name.into(), lease),
                _ => _ = scope.nodes.insert(name.into()),
            }
        }
        for (id, &(cpus, piece, is_portable)) in jobs.iter().enumerate() {
            let (id, offered_to) = (id.to_string(), Some(Vec::new()));
            let job = Waiting { id, count: 1, cpus, piece, is_portable, ..Waiting::default() };
            survey.waiting.push(Waiting { offered_to, ..job });
        }
        let guest_jobs = GuestJobs::default();
        let Assessment { need, offers, .. } = Queue {
            survey: &survey,
            scope: &scope,
            workload: 0,
            guest_jobs: &guest_jobs,
            speedup: 1.0,
            borrowed: &borrowed,
            coming_home: 0,
        }
        .assess();
        (need, offers.iter().map(|offer| offer.job.id.clone()).collect())
    }

    fn need(nodes: u32, home: u32, blocks: &[(u32, u32)]) -> Need {
        let blocks = blocks.iter().map(|&(nodes, count)| Block { nodes, count }).collect();
        Need { nodes, home, blocks }
    }

    #[test]
    fn nothing_is_borrowed_for_a_job_that_fits_at_home_or_cannot_leave() {
        assert_eq!(assess(&[("a", 2), ("b", 0)], &[(6, 1, true)]), (need(2, 2, &[]), vec![]));
        assert_eq!(assess(&[("a", 4)], &[(4, 1, false)]), (need(2, 2, &[]), vec![]));
    }

    #[test]
    fn small_jobs_share_a_node_and_a_wide_one_is_a_block() {
        let jobs = [(9, 1, true), (1, 1, true), (2, 1, true)];
        assert_eq!(assess(&[("a", 4)], &jobs).0, need(4, 4, &[(1, 1), (3, 1)]));
    }

    #[test]
    fn remnants_of_nodes_do_not_stand_in_for_a_job_that_cannot_be_split() {
        let nodes = [("a", 2), ("b", 2)];
        assert_eq!(assess(&nodes, &[(4, 1, true)]).0, need(2, 2, &[]));
        assert_eq!(assess(&nodes, &[(4, 3, true)]).0, need(3, 3, &[(1, 1)]));
    }

    #[test]
    fn the_first_jobs_that_fit_are_offered_and_an_empty_node_is_kept_only_for_them() {
        let (nodes, jobs) = ([("a", 4), ("w", 2), ("x", 0)], [(8, 1, true), (2, 1, true)]);
        assert_eq!(assess(&nodes, &jobs), (need(5, 4, &[(2, 1)]), vec!["1".into()]));
        assert_eq!(assess(&nodes, &[(3, 1, true)]), (need(3, 2, &[(1, 1)]), vec!["0".into()]));
    }
}
