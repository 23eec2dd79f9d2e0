//! Kelly's dynamic programme: the best value for every amount of every resource, bidder by bidder.

use super::Auction;

const MOST_CELLS: f64 = 1e6;
const MOST_WORK: f64 = 2e7;

/// `None` if units are not whole, or if the table would be large. Its size is known before it is made.
pub(super) fn solve(auction: &Auction) -> Option<Vec<Option<usize>>> {
    let (mut wanted, mut bundles) = (vec![0.0; auction.capacity.len()], 0.0);
    for bid in &auction.bids {
        let mut most = std::collections::BTreeMap::<usize, f64>::new();
        for (resource, units) in bid.iter().flat_map(|choice| &choice.units) {
            most.entry(*resource)
                .and_modify(|largest| *largest = largest.max(*units))
                .or_insert(*units);
            (units.fract() == 0.0).then_some(())?;
        }
        most.into_iter().for_each(|(resource, units)| wanted[resource] += units);
        bundles += bid.len().max(1) as f64;
    }
    // A resource that cannot run out needs no dimension.
    let sizes: Vec<f64> = auction
        .capacity
        .iter()
        .zip(&wanted)
        .map(|(has, wanted)| if wanted > has { has.floor() + 1.0 } else { 1.0 })
        .collect();
    let cells: f64 = sizes.iter().product();
    if cells > MOST_CELLS || cells * bundles > MOST_WORK {
        return None;
    }
    let strides: Vec<usize> = sizes
        .iter()
        .scan(1, |stride, size| Some(std::mem::replace(stride, *stride * *size as usize)))
        .collect();
    let is_scarce = |resource: &usize| wanted[*resource] > auction.capacity[*resource];
    let taken = |choice: &super::Choice| {
        choice
            .units
            .iter()
            .filter(|(resource, _)| is_scarce(resource))
            .map(|(resource, units)| {
                (strides[*resource], sizes[*resource] as usize, *units as usize)
            })
            .collect::<Vec<_>>()
    };
    let offset = |taken: &[(usize, usize, usize)]| {
        taken.iter().map(|(stride, _, units)| stride * units).sum::<usize>()
    };
    let (mut best, mut picks) = (vec![0.0; cells as usize], Vec::new());
    for bid in &auction.bids {
        let (before, mut pick) = (best.clone(), vec![None; best.len()]);
        for (index, choice) in
            bid.iter().enumerate().filter(|(_, choice)| choice.fits(&auction.capacity))
        {
            let taken = taken(choice);
            let offset = offset(&taken);
            for cell in (offset..best.len()).filter(|cell| {
                taken.iter().all(|(stride, size, units)| cell / stride % size >= *units)
            }) {
                if before[cell - offset] + choice.value > best[cell] {
                    (best[cell], pick[cell]) =
                        (before[cell - offset] + choice.value, Some(index as u16));
                }
            }
        }
        picks.push(pick);
    }
    let (mut cell, mut won) = (best.len() - 1, vec![None; picks.len()]);
    for (bidder, pick) in picks.iter().enumerate().rev() {
        won[bidder] = pick[cell].map(usize::from);
        cell -= won[bidder].map_or(0, |index| offset(&taken(&auction.bids[bidder][index])));
    }
    Some(won)
}
