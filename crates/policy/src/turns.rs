//! `fair_share`: how workloads of equal priority share one pool.

/// A workload's standing at a pool that shares fairly.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Claim {
    pub priority: u32,
    /// Its nodes in this pool.
    pub held: u32,
    /// Rises with each node that the pool gives to anyone: its value when this one last got one.
    pub last_turn: u64,
}

impl Claim {
    /// The least gets the next node.
    pub fn place(self) -> impl Ord {
        (std::cmp::Reverse(self.priority), self.held, self.last_turn)
    }

    /// Whether it must let an equal have the next node first.
    pub fn yields_to(self, rival: Self) -> bool {
        rival.priority == self.priority && rival.place() < self.place()
    }

    /// Whether its lease must end with its term, to give an equal a turn.
    pub fn has_more_than(self, rival: Self) -> bool {
        rival.priority == self.priority && rival.held < self.held
    }
}
