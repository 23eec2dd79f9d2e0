//! Breadth-first search of the settled states that the policy can reach.
//!
//! States are expanded in parallel but numbered in order, so the chain is the same on any number
//! of threads.

use rayon::prelude::*;

use super::chain::Chain;
use super::numbering::{Numbering, Rows};
use super::packing::Layout;
use super::rates::Rates;
use super::successors::{Expander, Successors};
use crate::federation::Pool;

/// The search also stops at this many bytes for each state allowed, since a wide federation's
/// states and transitions are large.
const BYTES_PER_STATE: usize = 400;
/// Roughly how many words of successors one task may produce.
const TASK_WORDS: usize = 1 << 13;
const TASKS_AT_ONCE: usize = 32;

fn most_bytes(max_states: usize) -> usize {
    max_states.max(100_000) * BYTES_PER_STATE
}

pub(super) fn too_many(max_states: usize) -> String {
    format!("it has more than the limit of {max_states} states (--max-states)")
}

pub(super) struct Space {
    pub layout: Layout,
    /// The states that the first settling can end in, with their probabilities.
    pub start: Vec<(usize, f64)>,
    pub keys: Rows,
    /// The bits of `Successors::moves`, which many states have in common.
    moves: Rows,
    moves_of_state: Vec<u32>,
}

impl Space {
    /// By workload: the rates of its local, remote and busy moves.
    pub fn moves(&self, state: usize) -> impl Iterator<Item = [f64; 3]> {
        let row = self.moves.get(self.moves_of_state[state] as usize);
        row.as_chunks().0.iter().map(|bits| bits.map(f64::from_bits))
    }
}

/// What is known so far.
struct Found {
    states: Numbering,
    moves: Numbering,
    moves_of_state: Vec<u32>,
    chain: Chain,
}

impl Found {
    fn add(&mut self, next: &Successors) {
        self.chain.extend(&next.per_state, &self.states.number_all(&next.keys), &next.rates);
        let bits: Vec<u64> = next.moves.as_flattened().iter().map(|rate| rate.to_bits()).collect();
        self.moves_of_state.extend(self.moves.number_all(&bits));
    }

    fn check_size(&self, max_states: usize) -> Result<(), String> {
        let max_bytes = most_bytes(max_states);
        if self.states.rows.len() > max_states {
            Err(too_many(max_states))
        } else if self.chain.bytes() + self.states.rows.bytes() + self.moves.rows.bytes()
            > max_bytes
        {
            Err(format!(
                "its chain is larger than the {} MiB that go with the limit of \
                 {max_states} states (--max-states)",
                max_bytes >> 20
            ))
        } else {
            Ok(())
        }
    }
}

pub(super) fn explore(
    pool: &Pool<'_>,
    rates: &Rates<'_>,
    max_states: usize,
) -> Result<(Space, Chain), String> {
    let max_states = max_states.min(u32::MAX as usize / 2);
    let layout = Layout::new(pool, rates);
    let words = layout.words;
    let mut found = Found {
        states: Numbering::new(words),
        moves: Numbering::new(3 * layout.levels.len()),
        moves_of_state: Vec::new(),
        chain: Chain::default(),
    };
    let first = Expander::new(pool, rates, &layout).first_settling()?;
    let start = first.keys.chunks(words).map(|key| found.states.number(key) as usize);
    let start = start.zip(first.rates).collect();

    let expand = |keys: &[u64]| {
        let mut expander = Expander::new(pool, rates, &layout);
        keys.chunks(words).try_for_each(|key| expander.expand(key)).map(|()| expander.finish())
    };
    let (mut expanded, mut task_states, mut unnumbered) = (0, 1, Vec::new());
    while expanded < found.states.rows.len() || !unnumbered.is_empty() {
        let end = found.states.rows.len().min(expanded + task_states * TASKS_AT_ONCE);
        let batch = found.states.rows.span(std::mem::replace(&mut expanded, end)..end).to_vec();
        // One thread numbers what the last batch led to, while the others expand the next.
        let ((), next) = rayon::join(
            || unnumbered.iter().for_each(|next| found.add(next)),
            || batch.par_chunks(task_states * words).map(expand).collect::<Result<Vec<_>, _>>(),
        );
        unnumbered = next?;
        let produced: usize = unnumbered.iter().map(|successors| successors.keys.len()).sum();
        if let Some(fitting) = (TASK_WORDS * batch.len() / words).checked_div(produced) {
            task_states = fitting.clamp(1, 256);
        }
        found.check_size(max_states)?;
        found.chain.expect_at_most(most_bytes(max_states));
    }
    let Found { states, moves, moves_of_state, chain } = found;
    Ok((Space { layout, start, keys: states.rows, moves: moves.rows, moves_of_state }, chain))
}
