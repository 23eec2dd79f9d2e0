//! States with the same levels and failed nodes. No policy affects those, so each group's share of
//! time is known beforehand, and all its states lead to the same groups.

use super::chain::Chain;
use super::explore::Space;
use super::numbering::Numbering;
use super::rates::Rates;

/// The colour of the groups for which none other was left. These may lead to each other.
pub(super) const MIXED: u8 = u64::BITS as u8;

pub(super) struct Groups {
    pub of_state: Vec<u32>,
    /// Up to a common factor.
    pub shares: Vec<f64>,
    /// A transition may stay within its group.
    pub has_inner_moves: bool,
}

impl Groups {
    pub fn by_load(space: &Space, rates: &Rates<'_>) -> Result<Self, String> {
        let (layout, level_shares) = (&space.layout, rates.level_shares()?);
        let (mask, mut loads) = (layout.load_mask(), Numbering::new(layout.words));
        let mut load = mask.clone();
        let number = |state: usize| {
            let kept = space.keys.get(state).iter().zip(&mask);
            load.iter_mut().zip(kept).for_each(|(load, (word, mask))| *load = word & mask);
            loads.number(&load)
        };
        let of_state = (0..space.keys.len()).map(number).collect();
        let share = |group: usize| {
            let load = loads.rows.get(group);
            let levels = (layout.levels.iter().zip(&level_shares))
                .map(|(field, shares)| shares[field.get(load) as usize]);
            let downs = (layout.downs.iter().enumerate())
                .map(|(site, field)| rates.down_share(site, field.get(load)));
            levels.chain(downs).product()
        };
        let has_inner_moves = rates.sites.iter().any(|site| site.term_end + site.cycle_end > 0.0);
        Ok(Self { of_state, shares: (0..loads.rows.len()).map(share).collect(), has_inner_moves })
    }

    /// For a chain of which nothing is known.
    pub fn single(states: usize) -> Self {
        Self { of_state: vec![0; states], shares: vec![1.0], has_inner_moves: true }
    }

    pub fn restricted_to(&self, states: &[u32]) -> Self {
        let of_state = states.iter().map(|state| self.of_state[*state as usize]).collect();
        Self { of_state, shares: self.shares.clone(), has_inner_moves: self.has_inner_moves }
    }

    /// By group, such that no transition joins two groups of one colour.
    pub fn colours(&self, chain: &Chain) -> Vec<u8> {
        let (mut colours, mut banned) = (vec![None; self.shares.len()], vec![0; self.shares.len()]);
        let bit = |colour: u8| 1_u64.checked_shl(colour.into()).unwrap_or(0);
        for (state, group) in self.of_state.iter().map(|group| *group as usize).enumerate() {
            if colours[group].is_none() {
                let next = chain.row(state).map(|(to, _)| self.of_state[to] as usize);
                let next: Vec<usize> = next.collect();
                let taken = next.iter().filter_map(|neighbour| colours[*neighbour]).map(bit);
                let colour =
                    taken.fold(banned[group], |all, colour| all | colour).trailing_ones() as u8;
                next.iter().for_each(|neighbour| banned[*neighbour] |= bit(colour));
                colours[group] = Some(colour);
            }
        }
        colours.into_iter().map(Option::unwrap_or_default).collect()
    }
}
