//! A chain's transitions by the state that they lead to. A sweep mostly waits for these to be read, so
//! where it can, one word has both a transition's source and the number of its rate.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rayon::prelude::*;

use super::chain::Chain;

/// The chain is turned in this many parts at once. Each takes a count for every state.
const PARTS: usize = 2;

pub(super) struct Inflows {
    starts: Vec<usize>,
    words: Vec<AtomicU32>,
    /// As many as a power of two.
    rates: Vec<f64>,
    /// A transition takes two words.
    is_wide: bool,
}

/// By part of the chain: how many of its transitions lead to each state.
pub(super) struct Arrivals(Vec<Vec<u32>>);

fn part(chain: &Chain, index: usize) -> std::ops::Range<usize> {
    chain.states() * index / PARTS..chain.states() * (index + 1) / PARTS
}

impl Arrivals {
    pub fn of(chain: &Chain) -> Self {
        let count = |index: usize| {
            let mut counts = vec![0; chain.states()];
            chain.entries(part(chain, index)).iter().for_each(|[to, _]| counts[*to as usize] += 1);
            counts
        };
        Self((0..PARTS).into_par_iter().map(count).collect())
    }

    #[inline]
    pub fn at(&self, state: u32) -> usize {
        self.0.iter().map(|counts| counts[state as usize] as usize).sum()
    }
}

impl Inflows {
    /// State `order[n]` of the chain becomes state n.
    pub fn new(chain: &Chain, order: &[u32], arrivals: Arrivals) -> Self {
        let mut rates = Vec::from_iter(chain.rates());
        rates.resize(rates.len().next_power_of_two(), 0.0);
        let (rate_bits, is_wide) =
            (rates.len().ilog2(), order.len() * rates.len() > u32::MAX as usize);
        let (mut place, mut starts) = (vec![0; order.len()], Vec::with_capacity(order.len() + 1));
        starts.push(0);
        for (state, position) in order.iter().zip(0..) {
            place[*state as usize] = position;
            starts.push(starts[position as usize] + arrivals.at(*state));
        }
        let count = starts[order.len()] << u8::from(is_wide);
        let words: Vec<_> =
            (0..count).into_par_iter().with_min_len(1 << 16).map(|_| AtomicU32::new(0)).collect();
        (0..PARTS).into_par_iter().for_each(|index| {
            let earlier = |state: usize| {
                arrivals.0[..index].iter().map(|it| it[state] as usize).sum::<usize>()
            };
            let first_free =
                |(state, place): (usize, &u32)| starts[*place as usize] + earlier(state);
            let mut free = Vec::from_iter(place.iter().enumerate().map(first_free));
            for from in part(chain, index) {
                for &[to, rate] in chain.entries(from..from + 1) {
                    let at = free[to as usize];
                    free[to as usize] += 1;
                    if is_wide {
                        words[2 * at].store(place[from], Relaxed);
                        words[2 * at + 1].store(rate, Relaxed);
                    } else {
                        words[at].store(place[from] << rate_bits | rate, Relaxed);
                    }
                }
            }
        });
        Self { starts, words, rates, is_wide }
    }

    pub fn least_rate(&self) -> f64 {
        self.rates.iter().copied().filter(|rate| *rate > 0.0).fold(f64::INFINITY, f64::min)
    }

    /// For a state, the sum over its inflows of what `of` makes of each source and rate.
    #[inline(always)]
    pub fn summing(&self, mut of: impl FnMut(usize, f64) -> f64) -> impl FnMut(usize) -> f64 {
        // Kept apart from `self`, these stay in registers.
        let (starts, words, rates, is_wide) =
            (&self.starts[..], &self.words[..], &self.rates[..], self.is_wide);
        let rate_bits = rates.len().ilog2();
        move |state| {
            let (start, end) = (starts[state], starts[state + 1]);
            let read = |word: &AtomicU32| word.load(Relaxed) as usize;
            if is_wide {
                let pairs = words[2 * start..2 * end].as_chunks().0.iter();
                return pairs.map(|[from, rate]| of(read(from), rates[read(rate)])).sum();
            }
            let words = words[start..end].iter().map(read);
            words.map(|word| of(word >> rate_bits, rates[word & (rates.len() - 1)])).sum()
        }
    }
}

#[test]
fn a_chain_with_many_rates_is_turned_like_one_with_few() {
    const STATES: u32 = 70_000;
    for kinds in [3, STATES] {
        let (mut chain, rate) = (Chain::default(), |from: u32| f64::from(1 + from % kinds));
        for from in 0..STATES {
            chain.push((from + 1) % STATES, rate(from));
            chain.end_state();
        }
        let inflows =
            Inflows::new(&chain, &Vec::from_iter((0..STATES).rev()), Arrivals::of(&chain));
        assert_eq!(inflows.is_wide, kinds == STATES);
        let mut found = inflows.summing(|from, rate| from as f64 * 1e6 + rate);
        assert!((1..STATES).all(
            |from| found(from as usize - 1) == f64::from(from) * 1e6 + rate(STATES - 1 - from)
        ));
    }
}
