//! One combinatorial auction: each bidder wins at most one of its bundles, and the total value is greatest.

mod read;
mod search;
mod table;

use serde::Serialize;

pub use read::{Named, read};

/// A value, and the units that it takes of each resource, by the resource's place.
#[derive(Debug, Clone, PartialEq)]
pub struct Choice {
    pub value: f64,
    pub units: Vec<(usize, f64)>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Auction {
    pub capacity: Vec<f64>,
    pub bids: Vec<Vec<Choice>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    DynamicProgramme,
    BranchAndBound,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Clearing {
    /// By bidder, the bundle that it wins.
    pub won: Vec<Option<usize>>,
    pub value: f64,
    /// No clearing is worth more.
    pub bound: f64,
    pub optimal: bool,
    pub method: Method,
}

/// Says whether there is time to go on.
pub type HasTime<'a> = &'a (dyn Fn() -> bool + Sync);

impl Choice {
    fn fits(&self, room: &[f64]) -> bool {
        self.units.iter().all(|(resource, units)| *units <= room[*resource] + 1e-9)
    }

    fn take(&self, room: &mut [f64], times: f64) {
        self.units.iter().for_each(|(resource, units)| room[*resource] -= times * units);
    }
}

impl Auction {
    fn value(&self, won: &[Option<usize>]) -> f64 {
        self.bids.iter().zip(won).filter_map(|(bid, won)| Some(bid[(*won)?].value)).sum::<f64>()
            + 0.0
    }

    /// What each bidder pays if each winner pays its bid.
    pub fn pay_as_bid(&self, clearing: &Clearing) -> Vec<f64> {
        let bids = self.bids.iter().zip(&clearing.won);
        bids.map(|(bid, won)| won.map_or(0.0, |choice| bid[choice].value)).collect()
    }

    /// With no auction: each bidder in turn takes its most valuable bundle that is still to be had.
    pub(crate) fn in_turn(&self) -> Vec<Option<usize>> {
        let mut room = self.capacity.clone();
        let take = |bid: &Vec<Choice>| {
            let (index, best) = bid
                .iter()
                .enumerate()
                .filter(|(_, choice)| choice.value > 0.0 && choice.fits(&room))
                .max_by(|a, b| a.1.value.total_cmp(&b.1.value))?;
            best.take(&mut room, 1.0);
            Some(index)
        };
        self.bids.iter().map(take).collect()
    }

    pub fn clear(&self, has_time: HasTime<'_>) -> Clearing {
        let Some(won) = table::solve(self) else { return search::solve(self, has_time) };
        let value = self.value(&won);
        Clearing { won, value, bound: value, optimal: true, method: Method::DynamicProgramme }
    }

    /// By bidder, the value that the others lose by its being there. `None` unless every clearing is exact.
    pub fn vickrey(&self, clearing: &Clearing, has_time: HasTime<'_>) -> Option<Vec<f64>> {
        let payment = |(bidder, won): (usize, &Option<usize>)| {
            let Some(won) = won else { return Some(0.0) };
            let (mut without, own) = (self.clone(), self.bids[bidder][*won].value);
            without.bids[bidder].clear();
            let others =
                has_time().then(|| without.clear(has_time)).filter(|rerun| rerun.optimal)?;
            Some((others.value - (clearing.value - own)).clamp(0.0, own))
        };
        clearing.optimal.then(|| clearing.won.iter().enumerate().map(payment).collect())?
    }
}
