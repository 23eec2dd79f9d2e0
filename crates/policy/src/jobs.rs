//! What a queue of jobs asks of its site, and what its nodes are worth to it.

/// Nodes that are of use only all together, at one lender.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Block {
    pub nodes: u32,
    /// How many such blocks are wanted.
    pub count: u32,
}

/// One number is too little for a queue: a borrowed node cannot stand in for a home node that a job needs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Need {
    /// The nodes that run a job, and as many more as the waiting jobs need. Shortage is counted from it.
    pub nodes: u32,
    /// The home nodes that it would hold.
    pub home: u32,
    /// What it would borrow beyond the nodes that run a job, smallest first.
    pub blocks: Vec<Block>,
}

/// The jobs that would be killed with a node.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Work {
    /// All of theirs, on this node or another.
    pub cpus: u32,
    pub cpu_seconds: f64,
}

impl Work {
    /// The CPU-seconds that are lost if the node goes this much later. Never 0, which is an empty node's.
    pub fn loss_after(self, seconds: f64) -> f64 {
        (self.cpu_seconds + f64::from(self.cpus) * seconds).max(f64::MIN_POSITIVE)
    }
}

/// Fits blocks into the empty nodes that a workload has at each lender. Leaves in `empty` those that
/// no block can use, which it must give back, and in `unmet` the blocks that it has yet to borrow.
/// The largest go first, so that a new small job does not break up a block that is being set up.
pub fn fit_blocks(blocks: &[Block], empty: &mut [u32], unmet: &mut Vec<Block>) {
    unmet.clear();
    let mut left: u32 = empty.iter().sum();
    for &Block { nodes, mut count } in blocks.iter().rev().filter(|block| block.nodes > 0) {
        if left >= nodes {
            for at_lender in empty.iter_mut() {
                let fitted = count.min(*at_lender / nodes);
                (count, *at_lender, left) =
                    (count - fitted, *at_lender - fitted * nodes, left - fitted * nodes);
            }
        }
        unmet.extend((count > 0).then_some(Block { nodes, count }));
    }
    unmet.reverse();
}
