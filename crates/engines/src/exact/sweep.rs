//! Gauss-Seidel on a chain's flows, with its states in order of colour and group.
//!
//! Groups of one colour never read each other, so they are swept in parallel with the same result
//! as in turn. A group that is swept whole also gets its known share from its neighbours' shares.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rayon::prelude::*;

use super::chain::Chain;
use super::groups::{Groups, MIXED};
use super::inflows::{Arrivals, Inflows};
use super::krylov::PART;

/// The fewest states that are worth a task.
const TASK_STATES: usize = 2048;

pub(super) struct Sweeper {
    pub inflows: Inflows,
    pub leaving: Vec<f64>,
    /// The number that each state had in the chain.
    pub order: Vec<u32>,
    /// Each group's states, and its share.
    groups: Vec<(Range<usize>, f64)>,
    /// By colour: runs of whole groups.
    tasks: Vec<Vec<Range<usize>>>,
    /// Some transition stays within its group, so a sweep back carries flow further.
    both_ways: bool,
    /// The bits of each state's share of time, during a sweep.
    shared: Vec<AtomicU64>,
}

impl Sweeper {
    pub fn new(chain: Chain, groups: Groups) -> Self {
        let (colours, mut sizes) = (groups.colours(&chain), vec![0; groups.shares.len()]);
        groups.of_state.iter().for_each(|group| sizes[*group as usize] += 1);
        let mut ranked: Vec<usize> = (0..sizes.len()).filter(|group| sizes[*group] > 0).collect();
        ranked.sort_by_key(|group| colours[*group]);
        let (mut spans, mut free, mut end) = (Vec::new(), vec![0; sizes.len()], 0);
        let mut tasks = vec![Vec::<Range<usize>>::new(); usize::from(MIXED) + 1];
        for group in ranked {
            (free[group], end) = (end, end + sizes[group]);
            spans.push((free[group]..end, groups.shares[group]));
            let tasks = &mut tasks[usize::from(colours[group])];
            match tasks.last_mut() {
                Some(last) if last.len() < TASK_STATES || colours[group] == MIXED => last.end = end,
                _ => tasks.push(free[group]..end),
            }
        }
        tasks.retain(|task| !task.is_empty());
        let mut order = vec![0; end];
        for (group, state) in groups.of_state.iter().copied().zip(0..) {
            order[free[group as usize]] = state;
            free[group as usize] += 1;
        }
        let arrivals = Arrivals::of(&chain);
        let both_ways = groups.has_inner_moves;
        // Rows of one length in a run spare the processor its wrong guesses.
        if !both_ways {
            let mut rest = &mut order[..];
            let spans = spans.iter().filter_map(|(span, _)| rest.split_off_mut(..span.len()));
            spans.collect::<Vec<_>>().into_par_iter().for_each(|states| {
                states.sort_by_cached_key(|state| arrivals.at(*state).min(255) as u8);
            });
        }
        let leaving: Vec<f64> = (0..end)
            .into_par_iter()
            .with_min_len(PART)
            .map(|state| chain.row(state).map(|(_, rate)| rate).sum())
            .collect();
        let leaving = order.iter().map(|state| leaving[*state as usize]).collect();
        let inflows = Inflows::new(&chain, &order, arrivals);
        drop(chain);
        let shared = (0..end).map(|_| AtomicU64::new(0)).collect();
        Self { inflows, leaving, order, groups: spans, tasks, both_ways, shared }
    }

    /// Whether every transition goes from one of two colours to the other, as when levels only step up
    /// and down. That is where overshooting pays.
    pub fn alternates(&self) -> bool {
        self.tasks.len() == 2 && !self.both_ways
    }

    /// At most the least share of any group, and the least odds of any transition.
    pub fn rarest(&self) -> f64 {
        let shares = || self.groups.iter().map(|(_, share)| *share);
        let odds = self.inflows.least_rate() / self.leaving.iter().copied().fold(0.0, f64::max);
        odds.min(shares().fold(f64::INFINITY, f64::min) / shares().sum::<f64>())
    }

    /// Scales each group to its known share, which removes the slowest errors in one step.
    pub fn correct(&self, flows: &mut [f64]) {
        for (span, wanted) in &self.groups {
            let (flows, leaving) = (&mut flows[span.clone()], &self.leaving[span.clone()]);
            let share: f64 = flows.iter().zip(leaving).map(|(flow, rate)| flow / rate).sum();
            if (wanted / share).is_normal() {
                flows.iter_mut().for_each(|flow| *flow *= wanted / share);
            }
        }
    }

    fn load(&self, flows: &[f64]) {
        self.shared.par_chunks(PART).enumerate().for_each(|(part, shared)| {
            for (cell, state) in shared.iter().zip(part * PART..) {
                cell.store((flows[state] / self.leaving[state]).to_bits(), Relaxed);
            }
        });
    }

    #[inline]
    fn share(&self, state: usize) -> f64 {
        f64::from_bits(self.shared[state].load(Relaxed))
    }

    fn sweep(&self, states: impl Iterator<Item = usize>, overshoot: f64) {
        let (shared, leaving) = (&self.shared[..], &self.leaving[..]);
        let share = |state: usize| f64::from_bits(shared[state].load(Relaxed));
        let mut inflow = self.inflows.summing(|from, rate| rate * share(from));
        for state in states {
            let next =
                inflow(state) * ((1.0 + overshoot) / leaving[state]) - overshoot * share(state);
            shared[state].store(next.to_bits(), Relaxed);
        }
    }

    /// Puts in `change` what this many sweeps would add to `flows`.
    pub fn change(&self, sweeps: usize, overshoot: f64, flows: &[f64], change: &mut [f64]) {
        self.load(flows);
        let leaving = &self.leaving[..];
        for tasks in (0..sweeps).flat_map(|_| &self.tasks) {
            tasks.par_iter().with_max_len(4).for_each(|task| {
                self.sweep(task.clone(), overshoot);
                if self.both_ways {
                    self.sweep(task.clone().rev(), overshoot);
                }
            });
        }
        change.par_chunks_mut(PART).enumerate().for_each(|(part, change)| {
            change.iter_mut().zip(part * PART..).for_each(|(entry, state)| {
                *entry = self.share(state) * leaving[state] - flows[state]
            });
        });
    }

    /// The share of all flow that is unbalanced.
    pub fn residual(&self, flows: &[f64]) -> f64 {
        let unbalanced = |(part, own): (usize, &[f64])| -> f64 {
            let mut inflow = self.inflows.summing(|from, rate| rate * self.share(from));
            own.iter().zip(part * PART..).map(|(flow, state)| (inflow(state) - flow).abs()).sum()
        };
        self.load(flows);
        let parts: Vec<f64> = flows.par_chunks(PART).enumerate().map(unbalanced).collect();
        parts.iter().sum::<f64>() / flows.iter().sum::<f64>()
    }
}
