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
        let levels =
            rates.demands.iter().map(|demand| field(demand.nodes.len() as u32 - 1)).collect();
        let downs = (pool.sites.iter().zip(&rates.sites))
            .map(|(site, rates)| field(if rates.failure > 0.0 { site.nodes } else { 0 }))
            .collect();
        let decays = pool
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
        Self { words: word + 1, levels, downs, decays, holdings, exposed, by_cell }
    }

    #[inline]
    pub fn apply(&self, key: &mut [u64], change: Change) {
        self.by_cell[change.workload][change.site].add(key, change.by);
    }

    /// Makes `counts`, whatever they held before, those of this state.
    pub fn unpack(&self, key: &[u64], rates: &Rates<'_>, counts: &mut Counts<'_>) {
        for (workload, (field, demand)) in self.levels.iter().zip(&rates.demands).enumerate() {
            let nodes = demand.nodes[field.get(key) as usize];
            if nodes != counts.demand[workload] {
                counts.set_demand(workload, nodes);
            }
        }
        for &(workload, site, field) in &self.holdings {
            match field.get(key) as i32 - counts.holding(workload, site) as i32 {
                0 => {}
                by => counts.shift(Change { workload, site, by }),
            }
        }
        self.decays.iter().for_each(|(site, field)| counts.decayed[*site] = field.get(key));
        for (site, field) in self.downs.iter().enumerate() {
            counts.change_up(site, counts.down(site) as i32 - field.get(key) as i32);
        }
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
