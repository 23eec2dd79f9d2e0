//! Which node each task of a quorum runs on, and when to leave one.
//!
//! A node's or a link's utility in a step is how far its estimate is above the least that the job needs, as a
//! share of that least. These add up to a running utility, which is capped both ways.

mod memory;

use std::collections::BTreeMap;

pub use memory::Memory;
use sublet_scenario::Quorum;

/// A step may count as this many times the least, even if no resource is that good. Else, where the
/// least is all that there is, slow steps would add up and quick ones would not.
const HEADROOM: f64 = 1.5;

/// A node that the workload holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Held {
    /// As `site/node`.
    pub node: String,
    pub is_home: bool,
    pub ready: bool,
}

/// The seconds of one step, in the order of the quorum's tasks and links.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Times {
    pub compute: Vec<f64>,
    pub communicate: Vec<f64>,
}

#[derive(Debug, Clone, PartialEq)]
struct Replacement {
    task: usize,
    /// The place of the running utility that called for it.
    cause: usize,
    reason: String,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Mapping {
    /// By task.
    pub nodes: Vec<Option<String>>,
    /// For each task and then each link, how far its running utility is below the cap.
    deficits: Vec<f64>,
    /// Nodes that were left, each with the steps for which it is still avoided.
    avoided: Vec<(String, u64)>,
    replacing: Option<Replacement>,
    last_move: Option<String>,
    /// By the place of a running utility, the task that it last moved.
    last_moved: BTreeMap<usize, usize>,
    pub moves: u64,
}

pub(crate) fn site_of(node: &str) -> &str {
    node.split('/').next().unwrap_or(node)
}

impl Mapping {
    pub fn new(quorum: &Quorum) -> Self {
        Self {
            nodes: vec![None; quorum.tasks.len()],
            deficits: vec![0.0; quorum.tasks.len() + quorum.links.len()],
            ..Self::default()
        }
    }

    /// If the graph has changed in size, it starts afresh, and only its tasks keep their nodes.
    pub fn resize(&mut self, quorum: Option<&Quorum>) {
        let mut fresh = quorum.map(Self::new).unwrap_or_default();
        if (self.nodes.len(), self.deficits.len()) != (fresh.nodes.len(), fresh.deficits.len()) {
            fresh
                .nodes
                .iter_mut()
                .zip(&mut self.nodes)
                .for_each(|(node, placed)| *node = placed.take());
            *self = fresh;
        }
    }

    pub fn demand(&self) -> u32 {
        self.nodes.len() as u32 + u32::from(self.replacing.is_some())
    }

    /// Each task's node, if all have one.
    pub fn placement(&self) -> Option<Vec<String>> {
        self.nodes.iter().cloned().collect()
    }

    pub fn avoided(&self) -> impl Iterator<Item = &str> {
        self.avoided.iter().map(|(node, _)| node.as_str())
    }

    /// Ready nodes with no task: home first, then by name.
    fn spare(&self, held: &[Held]) -> Vec<String> {
        let is_spare = |candidate: &&Held| {
            candidate.ready && !self.nodes.iter().flatten().any(|node| *node == candidate.node)
        };
        let mut spare: Vec<&Held> = held.iter().filter(is_spare).collect();
        spare.sort_by_key(|candidate| (!candidate.is_home, &candidate.node));
        spare.into_iter().map(|candidate| candidate.node.clone()).collect()
    }

    fn put(&mut self, quorum: &Quorum, task: usize, node: String) -> Option<String> {
        let links = (0..quorum.links.len())
            .filter(|link| quorum.links[*link].contains(&task))
            .map(|link| quorum.tasks.len() + link);
        links.chain([task]).for_each(|part| self.deficits[part] = 0.0);
        self.nodes[task].replace(node)
    }

    /// Takes tasks off nodes that are lost, and places them once there are nodes for all.
    pub fn follow(&mut self, quorum: &Quorum, held: &[Held]) {
        self.nodes.iter_mut().for_each(|node| {
            drop(node.take_if(|node| !held.iter().any(|candidate| candidate.node == *node)))
        });
        let unplaced: Vec<usize> =
            (0..self.nodes.len()).filter(|task| self.nodes[*task].is_none()).collect();
        if unplaced.is_empty() {
            return;
        }
        self.replacing = None;
        let spare = self.spare(held);
        if spare.len() >= unplaced.len() {
            unplaced
                .into_iter()
                .zip(spare)
                .for_each(|(task, node)| drop(self.put(quorum, task, node)));
        }
    }

    /// Takes in a step's times. Gives the nodes to give up now, which `demand` no longer counts.
    pub fn step(&mut self, quorum: &Quorum, times: &Times, held: &[Held]) -> Vec<String> {
        self.follow(quorum, held);
        let Some(nodes) = self.placement() else { return Vec::new() };
        self.avoided
            .retain_mut(|(_, steps)| steps.checked_sub(1).map(|left| *steps = left).is_some());
        let free = times.compute.iter().map(|seconds| (quorum.compute / seconds, 1.0, quorum.free));
        let bandwidths = quorum.links.iter().zip(&times.communicate).map(|([a, b], seconds)| {
            let link = quorum.network.link(site_of(&nodes[*a]), site_of(&nodes[*b]));
            (
                8.0 * quorum.transfer / (seconds - link.delay).max(0.0),
                link.bandwidth,
                quorum.bandwidth,
            )
        });
        let estimates: Vec<_> = free.chain(bandwidths).collect();
        for (deficit, (estimate, whole, bounds)) in self
            .deficits
            .iter_mut()
            .zip(&estimates)
            .filter(|(_, (_, _, bounds))| bounds.least > 0.0)
        {
            let best = whole.min(bounds.most.unwrap_or(f64::MAX)).max(HEADROOM * bounds.least);
            let utility = estimate.min(best) / bounds.least - 1.0;
            *deficit = (*deficit - utility).clamp(0.0, 2.0 * quorum.credit);
        }
        if self
            .replacing
            .as_ref()
            .is_some_and(|replacement| self.deficits[replacement.cause] == 0.0)
        {
            self.replacing = None;
        }
        if let Some(new) = self.spare(held).into_iter().next()
            && let Some(Replacement { task, cause, reason }) = self.replacing.take()
        {
            self.last_move = Some(format!(
                "task {} moved from {} to {new}, since {reason}",
                quorum.tasks[task], nodes[task]
            ));
            self.moves += 1;
            self.last_moved.insert(cause, task);
            self.avoided.truncate(sublet_scenario::limits::TASKS);
            self.avoided.splice(..0, [(nodes[task].clone(), quorum.avoid_for)]);
            self.put(quorum, task, new);
        } else if self.replacing.is_none() && quorum.reconfigure {
            let estimates: Vec<f64> =
                estimates.iter().map(|(estimate, whole, _)| estimate.min(*whole)).collect();
            self.replacing = self.choose_replacement(quorum, &nodes, &estimates);
        }
        self.unused(held)
    }

    /// The nodes that it has no use for, once every task has one.
    pub fn unused(&self, held: &[Held]) -> Vec<String> {
        let is_settled = self.replacing.is_none() && self.nodes.iter().all(Option::is_some);
        held.iter()
            .map(|candidate| &candidate.node)
            .filter(|node| is_settled && !self.nodes.iter().flatten().any(|placed| placed == *node))
            .cloned()
            .collect()
    }

    /// Nodes come first, since a loaded one may be why its links seem slow.
    fn choose_replacement(
        &self,
        quorum: &Quorum,
        nodes: &[String],
        estimates: &[f64],
    ) -> Option<Replacement> {
        let (tasks, is_bad) = (nodes.len(), |part: &usize| self.deficits[*part] > quorum.credit);
        let worst = |places: std::ops::Range<usize>| {
            places.filter(is_bad).max_by(|a, b| self.deficits[*a].total_cmp(&self.deficits[*b]))
        };
        if let Some(task) = worst(0..tasks) {
            let reason = format!(
                "{} had a free share of {:.2}, and it needs {}",
                nodes[task], estimates[task], quorum.free.least
            );
            return Some(Replacement { task, cause: task, reason });
        }
        let cause = worst(tasks..self.deficits.len())?;
        let [a, b] = quorum.links[cause - tasks];
        // The end with more bad links, then the one that did not move last time, then the one with fewer links.
        let blame = |task: usize| {
            let links = || {
                (0..quorum.links.len())
                    .filter(|link| quorum.links[*link].contains(&task))
                    .map(|link| tasks + link)
            };
            let has_stayed = self.last_moved.get(&cause) != Some(&task);
            (links().filter(is_bad).count(), has_stayed, std::cmp::Reverse(links().count()))
        };
        let reason = format!(
            "the link from {} to {} had {:.3} Mbit/s, and it needs {}",
            nodes[a],
            nodes[b],
            estimates[cause] / 1e6,
            quorum.bandwidth.least / 1e6
        );
        Some(Replacement { task: if blame(a) > blame(b) { a } else { b }, cause, reason })
    }

    /// Its latest move, and what it waits for.
    pub fn explain(&self, quorum: &Quorum) -> Vec<String> {
        let waiting = self.replacing.as_ref().map(|replacement| {
            format!(
                "task {} stays until there is a node to take its place, though {}",
                quorum.tasks[replacement.task], replacement.reason
            )
        });
        let unplaced = self
            .placement()
            .is_none()
            .then(|| "its tasks wait until each has a ready node".to_owned());
        let avoided = self
            .avoided
            .iter()
            .map(|(node, steps)| format!("{node} is avoided for {steps} more steps"));
        self.last_move.iter().cloned().chain(waiting).chain(unplaced).chain(avoided).collect()
    }
}
