//! From waiting jobs to nodes. The model's clusters and the drivers of real ones both count here.

use sublet_policy::{Block, Need};
use sublet_scenario::limits;

/// Amounts are rounded in logs, which must not make a whole node need one more CPU.
const ROUNDING: f64 = 1.0 - 1e-6;

/// The CPUs that stand for the greatest of a job's shares of a node. Each of `amounts` is what the
/// job takes of a resource, with what one node has of it if that is known.
pub fn cpus_taken(
    cpus: u32,
    amounts: impl IntoIterator<Item = (f64, Option<f64>)>,
    node_cpus: u32,
) -> u32 {
    let share = |(amount, whole): (f64, Option<f64>)| {
        let whole = whole.filter(|_| amount > 0.0)?;
        Some((amount / whole * f64::from(node_cpus) * ROUNDING).ceil() as u32)
    };
    amounts.into_iter().filter_map(share).fold(cpus, u32::max)
}

/// What a queue's nodes are, and how many it could borrow.
#[derive(Debug, Clone, Copy)]
pub struct Reach {
    pub node_cpus: u32,
    pub most_at_a_lender: u32,
    pub most_elsewhere: u32,
}

/// The nodes that run a queue's jobs.
#[derive(Debug, Clone, Copy, Default)]
pub struct Busy {
    pub at_home: u32,
    /// The CPUs that those have free.
    pub free_at_home: u32,
    pub elsewhere: u32,
}

impl Reach {
    pub(crate) fn nodes_for(self, cpus: u64, free: u32) -> u32 {
        let nodes = cpus.saturating_sub(free.into()).div_ceil(self.node_cpus.into());
        nodes.min(limits::DEMAND.into()) as u32
    }

    /// Sets all of a need but its blocks, where a job runs wholly at one site.
    pub fn count_nodes(self, waiting_cpus: u64, busy: Busy, need: &mut Need) {
        need.home =
            (busy.at_home + self.nodes_for(waiting_cpus, busy.free_at_home)).min(limits::DEMAND);
        need.nodes = (need.home + busy.elsewhere).min(limits::DEMAND);
    }

    /// `sizes` are the CPUs of the jobs that are left to borrow for, smallest first, each with their
    /// number. Jobs within one node are packed together. Each larger one is a block.
    pub fn find_blocks(self, sizes: impl IntoIterator<Item = (u32, u32)>, blocks: &mut Vec<Block>) {
        blocks.clear();
        let mut small = 0;
        for (cpus, count) in sizes {
            let nodes = cpus.div_ceil(self.node_cpus);
            match blocks.last_mut() {
                _ if nodes <= 1 => small += u64::from(cpus) * u64::from(count),
                Some(block) if block.nodes == nodes => {
                    block.count = block.count.saturating_add(count)
                }
                _ => blocks.push(Block { nodes, count }),
            }
        }
        blocks
            .splice(..0, (small > 0).then(|| Block { nodes: 1, count: self.nodes_for(small, 0) }));
        blocks.retain(|block| block.nodes <= self.most_at_a_lender);
        blocks.truncate(limits::BLOCKS);
        for block in blocks {
            block.count = block.count.min(self.most_elsewhere / block.nodes);
        }
    }
}
