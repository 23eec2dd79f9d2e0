//! What a mapping knows beside its tasks' nodes, in parts that are small enough to store.

use serde::{Deserialize, Serialize};

use super::{Mapping, Replacement};

const SUMS_IN_A_PART: usize = 64;
const NODES_IN_A_PART: usize = 8;

/// As JSON, part of a site's stored format: a new field needs a default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    Moves {
        count: u64,
        last: Option<String>,
        /// The task that waits for another node, the sum that called for that, and the reason.
        pending: Option<(usize, usize, String)>,
    },
    /// From the `first` of a graph's `total` sums: each one's deficit, and the task that it last moved.
    Sums { first: usize, total: usize, sums: Vec<(f64, Option<usize>)> },
    /// Nodes, each with the steps for which it is still avoided.
    Avoided(Vec<(String, u64)>),
}

impl Mapping {
    /// Empty for a workload that has no quorum.
    pub fn memory(&self) -> Vec<Memory> {
        let pending =
            self.replacing.clone().map(|Replacement { task, cause, reason }| (task, cause, reason));
        let moves = Memory::Moves { count: self.moves, last: self.last_move.clone(), pending };
        let total = self.deficits.len();
        let sums = (0..total).step_by(SUMS_IN_A_PART).map(|first| {
            let sum = |place| (self.deficits[place], self.last_moved.get(&place).copied());
            Memory::Sums {
                first,
                total,
                sums: (first..total).take(SUMS_IN_A_PART).map(sum).collect(),
            }
        });
        let avoided =
            self.avoided.chunks(NODES_IN_A_PART).map(|nodes| Memory::Avoided(nodes.into()));
        [moves].into_iter().chain(sums).chain(avoided).filter(|_| total > 0).collect()
    }

    /// Takes the parts back, in their order. `None` for one that was made for another graph.
    pub fn remember(&mut self, memory: &Memory) -> Option<()> {
        let (tasks, places) = (self.nodes.len(), self.deficits.len());
        match memory.clone() {
            _ if places == 0 => return None,
            Memory::Moves { count, last, pending } => {
                let pending = pending.filter(|(task, cause, _)| *task < tasks && *cause < places);
                self.replacing =
                    pending.map(|(task, cause, reason)| Replacement { task, cause, reason });
                (self.moves, self.last_move) = (count, last);
            }
            Memory::Sums { total, .. } if total != places => return None,
            Memory::Sums { first, sums, .. } => {
                for (place, (deficit, moved)) in (first..places).zip(sums) {
                    self.deficits[place] = deficit;
                    self.last_moved.extend(moved.map(|task| (place, task)));
                }
            }
            Memory::Avoided(nodes) => self.avoided.extend(nodes),
        }
        Some(())
    }
}
