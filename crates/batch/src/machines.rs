//! The nodes that a cluster has, and the CPUs that are free on them.
//!
//! Invariant: each site's counts and sets follow its nodes, since every change goes through `edit`.

use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet;
use sublet_policy::Work;
use sublet_scenario::units::{Micros, seconds};

use crate::{Layout, NodeId};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    Absent,
    /// It is held, and is being set up. With when that should be over.
    Coming(Micros),
    Usable,
    /// It has been taken away, and starts no new job.
    Leaving,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Node {
    pub state: State,
    pub used: u32,
    /// Of the jobs on it: all their CPUs, and the sum of those times their starts.
    pub cpus_at_stake: u32,
    pub moment: u128,
}

/// The nodes at one site that are held.
#[derive(Debug)]
pub(crate) struct Share {
    first: NodeId,
    /// These two are by a node's place at the site. The first has those with a job and a free CPU.
    shared: FixedBitSet,
    empty: FixedBitSet,
    pub coming: BTreeSet<(NodeId, Micros)>,
    pub busy: u32,
    /// Usable ones, with no job.
    pub idle: u32,
    pub free_on_busy: u32,
}

#[derive(Debug)]
pub(crate) struct Machines {
    node_cpus: u32,
    /// A cluster has nodes of few sites, out of what may be very many.
    nodes: Vec<Vec<Node>>,
    pub shares: Vec<Share>,
    /// By site: its nodes, and how many of them are held.
    sizes: Vec<u32>,
    pub holding: BTreeMap<usize, u32>,
}

impl Share {
    /// With no job, whether usable or not.
    pub fn spare(&self) -> u32 {
        self.idle + self.coming.len() as u32
    }

    /// One that is still being set up, or else the last by name.
    pub fn to_give_back(&self) -> Option<NodeId> {
        let coming = self.coming.last().map(|(node, _)| *node);
        coming.or_else(|| Some(self.first + self.empty.maximum()? as NodeId))
    }
}

impl Machines {
    pub fn new(layout: &Layout<'_>, node_cpus: u32) -> Self {
        let share = |site| {
            let (shared, empty, coming, busy, idle, free_on_busy) = Default::default();
            Share {
                first: layout.nodes_of(site).start,
                shared,
                empty,
                coming,
                busy,
                idle,
                free_on_busy,
            }
        };
        let sites = || 0..layout.sites();
        let sizes = sites().map(|site| layout.nodes_of(site).len() as u32).collect();
        let (nodes, shares) = (vec![Vec::new(); layout.sites()], sites().map(share).collect());
        Self { node_cpus, nodes, shares, sizes, holding: BTreeMap::new() }
    }

    pub fn node(&self, site: usize, node: NodeId) -> Node {
        self.nodes[site].get((node - self.shares[site].first) as usize).copied().unwrap_or_default()
    }

    /// Every node that is not absent, with its site.
    pub fn present(&self) -> impl Iterator<Item = (usize, NodeId, &Node)> {
        let sites = self.nodes.iter().zip(&self.shares).enumerate();
        let all = sites.flat_map(|(site, (nodes, share))| {
            (share.first..).zip(nodes).map(move |(id, node)| (site, id, node))
        });
        all.filter(|(.., node)| node.state != State::Absent)
    }

    /// On the usable nodes of a site.
    pub fn free(&self, site: usize) -> u32 {
        self.shares[site]
            .free_on_busy
            .saturating_add(self.shares[site].idle.saturating_mul(self.node_cpus))
    }

    pub fn edit(&mut self, site: usize, id: NodeId, change: impl FnOnce(&mut Node)) {
        let (nodes, share) = (&mut self.nodes[site], &mut self.shares[site]);
        if nodes.is_empty() {
            nodes.resize(self.sizes[site] as usize, Node::default());
            [&mut share.shared, &mut share.empty].into_iter().for_each(|set| set.grow(nodes.len()));
        }
        let place = (id - share.first) as usize;
        let before = nodes[place];
        change(&mut nodes[place]);
        let mut held = 0;
        for (node, is_now, by) in [(before, false, -1), (nodes[place], true, 1)] {
            let add = |count: &mut u32, amount: u32| {
                *count = count.wrapping_add_signed(by * amount as i32)
            };
            match node.state {
                State::Absent | State::Leaving => continue,
                State::Coming(due) if is_now => _ = share.coming.insert((id, due)),
                State::Coming(due) => _ = share.coming.remove(&(id, due)),
                State::Usable if node.used == 0 => {
                    add(&mut share.idle, 1);
                    share.empty.set(place, is_now);
                }
                State::Usable => {
                    add(&mut share.busy, 1);
                    add(&mut share.free_on_busy, self.node_cpus - node.used);
                    share.shared.set(place, is_now && node.used < self.node_cpus);
                }
            }
            held += by;
        }
        if held != 0 {
            let count = self.holding.entry(site).or_default();
            *count = count.wrapping_add_signed(held);
            if *count == 0 {
                self.holding.remove(&site);
            }
        }
    }

    /// The first usable node of a site that has a job and room, or the first that is empty, with its free CPUs.
    pub fn next_free(&self, site: usize, in_use: bool) -> Option<(NodeId, u32)> {
        let share = &self.shares[site];
        let (count, set) =
            if in_use { (share.free_on_busy, &share.shared) } else { (share.idle, &share.empty) };
        let place = (count > 0).then(|| set.minimum())??;
        Some((share.first + place as NodeId, self.node_cpus - self.nodes[site][place].used))
    }
}

impl Node {
    pub fn work(&self, now: Micros) -> Option<Work> {
        let elapsed =
            (u128::from(self.cpus_at_stake) * u128::from(now)).saturating_sub(self.moment);
        (self.used > 0)
            .then(|| Work { cpus: self.cpus_at_stake, cpu_seconds: elapsed as f64 * seconds(1) })
    }
}
