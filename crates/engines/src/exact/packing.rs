//! A state as a few machine words: each count gets only the bits that it can need.

use super::rates::Rates;
use crate::counts::{Change, Counts};
use crate::federation::Pool;

/// Where one count lives in a key.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Field {
    word: usize,
    shift: u32,
    mask: u64,
}

impl Field {
    #[inline]
    pub fn get(self, key: &[u64]) -> u32 {
        (key[self.word] >> self.shift & self.mask) as u32
    }

    #[inline]
    pub fn add(self, key: &mut [u64], by: i32) {
        key[self.word] = key[self.word].wrapping_add((i64::from(by) << self.shift) as u64);
    }
}

pub(super) struct Layout {
    pub words: usize,
    pub levels: Vec<Field>,
    pub downs: Vec<Field>,
    /// The sites whose threshold decays, each with the cycles for which it has.
    pub decays: Vec<(usize, Field)>,
    /// The holdings that can be above zero, as workload, site and field.
    pub holdings: Vec<(usize, usize, Field)>,
    /// Those of them at sites where a node can fail or a term can end.
    pub exposed: Vec<(usize, usize, Field)>,
    /// The same fields by workload, then site.
    by_cell: Vec<Vec<Field>>,
    /// By bit of a key: its field, and what that counts.
    by_bit: Vec<Option<(Field, Meaning)>>,
}

#[derive(Clone, Copy)]
enum Meaning {
    Level { workload: usize },
    Holding { workload: usize, site: usize },
    Decay { site: usize },
    Down { site: usize },
}

/// The counts of one state after another. Only what differs from the last is read.
pub(super) struct Unpacked<'a> {
    pub counts: Counts<'a>,
    key: Vec<u64>,
    layout: &'a Layout,
    rates: &'a Rates<'a>,
}

impl<'a> Unpacked<'a> {
    /// At the key that is all zeros.
    pub fn new(pool: &'a Pool<'a>, rates: &'a Rates<'a>, layout: &'a Layout) -> Self {
        let mut counts = Counts::new(pool);
        rates
            .demands
            .iter()
            .enumerate()
            .for_each(|(workload, it)| counts.set_demand(workload, it.nodes[0]));
        Self { counts, key: vec![0; layout.words], layout, rates }
    }

    /// Any other change to the counts must have been undone.
    #[inline]
    pub fn go_to(&mut self, key: &[u64]) {
        for (word, bits) in self.layout.by_bit.chunks(64).enumerate() {
            let mut differing = self.key[word] ^ key[word];
            while let Some(&Some((field, meaning))) = bits.get(differing.trailing_zeros() as usize)
            {
                differing &= !(field.mask << field.shift);
                let (value, counts) = (field.get(key), &mut self.counts);
                let by = value as i32 - field.get(&self.key) as i32;
                match meaning {
                    Meaning::Holding { workload, site } => {
                        counts.shift(Change { workload, site, by })
                    }
                    Meaning::Level { workload } => counts
                        .set_demand(workload, self.rates.demands[workload].nodes[value as usize]),
                    Meaning::Decay { site } => counts.decayed[site] = value,
                    Meaning::Down { site } => counts.change_up(site, -by),
                }
            }
            self.key[word] = key[word];
        }
    }
}

impl Layout {
    pub fn new(pool: &Pool<'_>, rates: &Rates<'_>) -> Self {
        let (mut word, mut used) = (0, 0);
        let mut field = |largest: u32| {
            let bits = u32::BITS - largest.leading_zeros();
            if used + bits >= u64::BITS {
                (word, used) = (word + 1, 0);
            }
            used += bits;
            Field { word, shift: used - bits, mask: (1 << bits) - 1 }
        };
        let levels: Vec<_> =
            rates.demands.iter().map(|demand| field(demand.nodes.len() as u32 - 1)).collect();
        let downs: Vec<_> = (pool.sites.iter().zip(&rates.sites))
            .map(|(site, rates)| field(if rates.failure > 0.0 { site.nodes } else { 0 }))
            .collect();
        let decays: Vec<_> = pool
            .adaptive
            .iter()
            .map(|site| (*site, field(pool.sites[*site].decay_steps)))
            .collect();
        let mut holdings = Vec::new();
        let mut by_cell = vec![vec![Field::default(); pool.sites.len()]; pool.workloads.len()];
        for (index, (workload, demand)) in pool.workloads.iter().zip(&rates.demands).enumerate() {
            let peak = demand.nodes.iter().copied().max().unwrap_or(0);
            for site in pool.usable_sites(workload) {
                by_cell[index][site] = field(peak.min(pool.sites[site].nodes));
                holdings.push((index, site, by_cell[index][site]));
            }
        }
        let can_end = |site: usize| rates.sites[site].failure + rates.sites[site].term_end > 0.0;
        let exposed = holdings.iter().copied().filter(|(_, site, _)| can_end(*site)).collect();
        let meanings = (levels
            .iter()
            .enumerate()
            .map(|(workload, it)| (*it, Meaning::Level { workload })))
        .chain(downs.iter().enumerate().map(|(site, it)| (*it, Meaning::Down { site })))
        .chain(decays.iter().map(|&(site, it)| (it, Meaning::Decay { site })))
        .chain(
            holdings.iter().map(|&(workload, site, it)| (it, Meaning::Holding { workload, site })),
        );
        let mut by_bit = vec![None; 64 * (word + 1)];
        for (field, meaning) in meanings {
            let bits = &mut by_bit[64 * field.word + field.shift as usize..];
            bits[..field.mask.count_ones() as usize].fill(Some((field, meaning)));
        }
        Self { words: word + 1, levels, downs, decays, holdings, exposed, by_cell, by_bit }
    }

    #[inline]
    pub fn apply(&self, key: &mut [u64], change: Change) {
        self.by_cell[change.workload][change.site].add(key, change.by);
    }

    /// The bits of a key that hold levels and failed nodes, and not who holds what.
    pub fn load_mask(&self) -> Vec<u64> {
        let mut mask = vec![0; self.words];
        self.levels
            .iter()
            .chain(&self.downs)
            .for_each(|field| mask[field.word] |= field.mask << field.shift);
        mask
    }
}
