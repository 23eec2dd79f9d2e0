//! Breadth-first search of the settled states that the policy can reach.
//!
//! States are expanded in parallel but numbered in order, so the chain is the same on any number
//! of threads.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use rayon::prelude::*;

use super::chain::Chain;
use super::packing::Layout;
use super::rates::Rates;
use super::successors::{Expander, Successors};
use crate::federation::Pool;

/// The search also stops at this many bytes for each state allowed, since a wide federation's
/// states and transitions are large.
const BYTES_PER_STATE: usize = 400;
/// Roughly how many words of successors one task may produce.
const TASK_WORDS: usize = 1 << 15;
const TASKS_AT_ONCE: usize = 16;

pub(super) fn too_many(max_states: usize) -> String {
    format!("it has more than the limit of {max_states} states (--max-states)")
}

pub(super) struct Space {
    pub layout: Layout,
    /// The states that the first settling can end in, with their probabilities.
    pub start: Vec<(usize, f64)>,
    keys: Vec<u64>,
    /// By state, then workload: the rates of its local, remote and busy moves.
    moves: Vec<[f64; 3]>,
}

impl Space {
    pub fn len(&self) -> usize {
        self.keys.len() / self.layout.words
    }

    pub fn key(&self, state: usize) -> &[u64] {
        &self.keys[state * self.layout.words..][..self.layout.words]
    }

    pub fn moves(&self, state: usize) -> &[[f64; 3]] {
        let workloads = self.layout.levels.len();
        &self.moves[state * workloads..][..workloads]
    }
}

#[derive(Default)]
struct Index {
    table: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl Index {
    fn find(&self, space: &Space, key: &[u64]) -> Option<u32> {
        self.table
            .find(self.hasher.hash_one(key), |state| space.key(*state as usize) == key)
            .copied()
    }

    fn number(&mut self, space: &mut Space, key: &[u64]) -> u32 {
        self.find(space, key).unwrap_or_else(|| {
            let state = space.len() as u32;
            space.keys.extend_from_slice(key);
            let hash = |state: &u32| self.hasher.hash_one(space.key(*state as usize));
            self.table.insert_unique(hash(&state), state, hash);
            state
        })
    }
}

pub(super) fn explore(
    pool: &Pool<'_>,
    rates: &Rates<'_>,
    max_states: usize,
) -> Result<(Space, Chain), String> {
    let max_states = max_states.min(u32::MAX as usize / 2);
    let max_bytes = max_states.max(100_000) * BYTES_PER_STATE;
    let layout = Layout::new(pool, rates);
    let words = layout.words;
    let first = Expander::new(pool, rates, &layout).first_settling()?;
    let mut space = Space { layout, start: Vec::new(), keys: Vec::new(), moves: Vec::new() };
    let (mut index, mut chain) = (Index::default(), Chain::default());
    for (key, odds) in first.keys.chunks(words).zip(first.rates) {
        let state = index.number(&mut space, key);
        space.start.push((state as usize, odds));
    }

    let mut task_states = 1;
    while chain.states() < space.len() {
        let batch: Vec<usize> =
            (chain.states()..space.len()).take(task_states * TASKS_AT_ONCE).collect();
        let expand = |states: &[usize]| -> Result<(Successors, Vec<Option<u32>>), String> {
            let mut expander = Expander::new(pool, rates, &space.layout);
            states.iter().try_for_each(|state| expander.expand(space.key(*state)))?;
            let found = expander.finish();
            let known = found.keys.chunks(words).map(|key| index.find(&space, key)).collect();
            Ok((found, known))
        };
        let tasks: Vec<_> = batch.par_chunks(task_states).map(expand).collect::<Result<_, _>>()?;
        let produced: usize = tasks.iter().map(|(found, _)| found.keys.len()).sum();
        task_states = (TASK_WORDS * batch.len() / produced.max(1)).clamp(1, 1024);
        for (found, known) in tasks {
            let mut transitions = found.keys.chunks(words).zip(found.rates).zip(known);
            for count in found.per_state {
                for ((key, rate), known) in transitions.by_ref().take(count) {
                    chain.push(known.unwrap_or_else(|| index.number(&mut space, key)), rate);
                }
                chain.end_state();
            }
            space.moves.extend(found.moves);
        }
        if space.len() > max_states {
            return Err(too_many(max_states));
        }
        if chain.bytes() + size_of_val(&space.keys[..]) + size_of_val(&space.moves[..]) > max_bytes
        {
            let mebibytes = max_bytes >> 20;
            return Err(format!(
                "its chain is larger than the {mebibytes} MiB that go with the limit of \
                 {max_states} states (--max-states)"
            ));
        }
    }
    Ok((space, chain))
}
