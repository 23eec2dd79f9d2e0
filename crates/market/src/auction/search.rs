//! Branch and bound, beside a search that solves a few bidders again at a time.
//!
//! At any prices of zero or more, the capacity's worth plus each bidder's best profit is a bound on the value.
//! Subgradient steps look for the prices that make it least.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rand::RngExt;
use rand::seq::IndexedRandom;
use sublet_policy::Seed;

use super::{Auction, Choice, Clearing, HasTime, Method};

const ROOT_STEPS: usize = 1500;
const NODE_STEPS: usize = 12;
/// A search that ends within this many nodes needs no help.
const QUICK_NODES: u64 = 2000;
/// With more bidders a proof is out of reach, and its recursion too deep.
const MOST_PROVED: usize = 500;
const NEIGHBOURHOOD_NODES: u64 = 400;

#[derive(Clone)]
struct Solution {
    value: f64,
    /// By bidder, the bundle that it wins.
    won: Vec<Option<usize>>,
}

struct Search<'a> {
    auction: &'a Auction,
    best: &'a Mutex<Solution>,
    /// By how much a better value must be better.
    step: f64,
    /// For each resource, the square of a usual amount, so that their units do not matter.
    scales: &'a [f64],
    has_time: HasTime<'a>,
    nodes_left: u64,
    won: Vec<Option<usize>>,
    room: Vec<f64>,
}

fn profit(choice: &Choice, prices: &[f64]) -> f64 {
    choice.value
        - choice.units.iter().map(|(resource, units)| prices[*resource] * units).sum::<f64>()
}

fn lock(best: &Mutex<Solution>) -> std::sync::MutexGuard<'_, Solution> {
    best.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// A bidder that is still to be decided, and those of its bundles that still may win.
type Open = (usize, Vec<usize>);

impl Search<'_> {
    fn target(&self) -> f64 {
        lock(self.best).value + self.step
    }

    /// Lowers the bound on what the open bidders can add, towards `goal`. Leaves its prices in `prices`.
    fn bound(&self, open: &[Open], prices: &mut [f64], goal: f64, steps: usize) -> f64 {
        let (mut trial, mut least, mut pace, mut direction) =
            (prices.to_vec(), f64::INFINITY, 1.5, vec![0.0; prices.len()]);
        let mut slack = self.room.clone();
        for _ in
            (0..steps).take_while(|step| *step == 0 || steps <= NODE_STEPS || (self.has_time)())
        {
            slack.copy_from_slice(&self.room);
            let mut bound: f64 =
                trial.iter().zip(&self.room).map(|(price, room)| price * room).sum();
            for (bidder, bundles) in open {
                let profits = bundles
                    .iter()
                    .map(|index| &self.auction.bids[*bidder][*index])
                    .map(|choice| (profit(choice, &trial), choice));
                if let Some((profit, choice)) = profits
                    .reduce(|a, b| if b.0 > a.0 { b } else { a })
                    .filter(|(profit, _)| *profit > 0.0)
                {
                    bound += profit;
                    choice.take(&mut slack, 1.0);
                }
            }
            if bound < least {
                least = bound;
                prices.copy_from_slice(&trial);
            } else {
                pace *= 1.0 - 6.0 / (steps as f64 + 24.0);
            }
            let mut length = 0.0;
            for (((direction, slack), price), scale) in
                direction.iter_mut().zip(&slack).zip(&trial).zip(self.scales)
            {
                *direction =
                    if *price == 0.0 && *slack > 0.0 { 0.0 } else { slack + 0.6 * *direction };
                length += *direction * *direction / scale;
            }
            if least < goal || length == 0.0 {
                break;
            }
            let stride = pace * (bound - goal + self.step) / length;
            trial
                .iter_mut()
                .zip(&direction)
                .zip(self.scales)
                .for_each(|((price, by), scale)| *price = (*price - stride * by / scale).max(0.0));
        }
        least
    }

    /// False if it was cut short.
    fn branch(&mut self, open: &[Open], value: f64, prices: &[f64]) -> bool {
        if self.nodes_left == 0 || !(self.has_time)() {
            return false;
        }
        self.nodes_left -= 1;
        if value >= self.target() {
            let mut best = lock(self.best);
            if value > best.value {
                *best = Solution { value, won: self.won.clone() };
            }
        }
        let bids = &self.auction.bids;
        let fitting = |(bidder, bundles): &Open| {
            (
                *bidder,
                bundles
                    .iter()
                    .copied()
                    .filter(|index| bids[*bidder][*index].fits(&self.room))
                    .collect::<Vec<_>>(),
            )
        };
        let (mut open, mut prices): (Vec<Open>, _) = (
            open.iter().map(fitting).filter(|(_, bundles)| !bundles.is_empty()).collect(),
            prices.to_vec(),
        );
        let bound = value + self.bound(&open, &mut prices, self.target() - value, NODE_STEPS);
        let gap = bound - self.target();
        if gap < 0.0 || open.is_empty() {
            return true;
        }
        // Each way for a bidder to go, with what it takes off the bound.
        let losses = |(bidder, bundles): &Open| {
            let mut ways: Vec<(f64, Option<usize>)> = bundles
                .iter()
                .map(|index| (profit(&bids[*bidder][*index], &prices), Some(*index)))
                .chain([(0.0, None)])
                .collect();
            ways.sort_by(|a, b| b.0.total_cmp(&a.0));
            let top = ways[0].0;
            ways.into_iter()
                .map(|(profit, way)| (top - profit, way))
                .take_while(|(loss, _)| *loss <= gap)
                .collect::<Vec<_>>()
        };
        let mut ways: Vec<_> = open.iter().map(losses).collect();
        open.iter_mut().zip(&ways).for_each(|((_, bundles), ways)| {
            *bundles = ways.iter().filter_map(|(_, way)| *way).collect()
        });
        let urgency = |index: &usize| {
            ways[*index]
                .get(1)
                .map_or(-1.0, |(second_loss, _)| second_loss + gap * ways[*index].len() as f64)
        };
        let next = (0..open.len()).min_by(|a, b| urgency(a).total_cmp(&urgency(b))).unwrap_or(0);
        let (bidder, mut is_whole) = (open.swap_remove(next).0, true);
        for (loss, way) in ways.swap_remove(next) {
            if is_whole && bound - loss >= self.target() {
                let choice = way.map(|index| &bids[bidder][index]);
                choice.inspect(|choice| choice.take(&mut self.room, 1.0));
                self.won[bidder] = way;
                is_whole =
                    self.branch(&open, value + choice.map_or(0.0, |choice| choice.value), &prices);
                self.won[bidder] = None;
                choice.inspect(|choice| choice.take(&mut self.room, -1.0));
            }
        }
        is_whole
    }

    fn open(&self, bidder: usize) -> Open {
        (
            bidder,
            (0..self.auction.bids[bidder].len())
                .filter(|index| self.auction.bids[bidder][*index].fits(&self.auction.capacity))
                .collect(),
        )
    }

    /// Gives each bidder in turn its most profitable bundle that fits, and then its most valuable.
    fn fill(&mut self, prices: &[f64]) {
        let bids = &self.auction.bids;
        let mut order: Vec<(f64, usize)> = bids
            .iter()
            .map(|bid| bid.iter().map(|choice| profit(choice, prices)).fold(f64::MIN, f64::max))
            .zip(0..)
            .collect();
        order.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (mut won, mut room) = (vec![None::<usize>; bids.len()], self.auction.capacity.clone());
        for prices in [prices, &vec![0.0; prices.len()]] {
            for &(_, bidder) in &order {
                won[bidder].inspect(|index| bids[bidder][*index].take(&mut room, -1.0));
                let fitting = bids[bidder]
                    .iter()
                    .enumerate()
                    .filter(|(_, choice)| choice.fits(&room))
                    .map(|(index, choice)| (profit(choice, prices), index));
                won[bidder] = fitting
                    .filter(|(profit, _)| *profit > 0.0)
                    .max_by(|a, b| a.0.total_cmp(&b.0))
                    .map(|(_, index)| index);
                won[bidder].inspect(|index| bids[bidder][*index].take(&mut room, 1.0));
            }
        }
        let (value, mut best) = (self.auction.value(&won), lock(self.best));
        if value > best.value {
            *best = Solution { value, won };
        }
    }

    /// Frees a few bidders, mostly those whose bundle is not their best at these prices, and solves for them again.
    fn improve(&mut self, prices: &[f64], has_time: HasTime<'_>) {
        let (bids, rng, all) = (
            &self.auction.bids,
            &mut Seed(1).stream(),
            (0..self.auction.bids.len()).collect::<Vec<_>>(),
        );
        while has_time() {
            let Solution { mut value, won } = lock(self.best).clone();
            self.won = won;
            let doubt = |bidder: &usize| {
                let profits = (0..bids[*bidder].len()).map(Some).chain([None]).map(|way| {
                    (way, way.map_or(0.0, |index| profit(&bids[*bidder][index], prices)))
                });
                let (own, rival) = profits.fold((0.0, f64::MIN), |(own, rival), (way, profit)| {
                    if way == self.won[*bidder] {
                        (profit, rival)
                    } else {
                        (own, rival.max(profit))
                    }
                });
                rival - own
            };
            let mut freed: Vec<usize> = (0..rng.random_range(6..=24))
                .filter_map(|_| {
                    let rivals = rng.random_range(1..=8);
                    all.sample(rng, rivals).copied().max_by(|a, b| doubt(a).total_cmp(&doubt(b)))
                })
                .collect();
            freed.sort_unstable();
            freed.dedup();
            freed.iter().for_each(|bidder| {
                value -= self.won[*bidder].take().map_or(0.0, |index| bids[*bidder][index].value)
            });
            self.room.copy_from_slice(&self.auction.capacity);
            bids.iter().zip(&self.won).for_each(|(bid, won)| {
                _ = won.inspect(|index| bid[*index].take(&mut self.room, 1.0))
            });
            self.nodes_left = NEIGHBOURHOOD_NODES;
            self.branch(
                &freed.iter().map(|bidder| self.open(*bidder)).collect::<Vec<_>>(),
                value,
                prices,
            );
        }
    }
}

pub(super) fn solve(auction: &Auction, has_time: HasTime<'_>) -> Clearing {
    let (bidders, choices) = (auction.bids.len(), || auction.bids.iter().flatten());
    let ceiling: f64 = auction
        .bids
        .iter()
        .map(|bid| bid.iter().map(|choice| choice.value).fold(0.0, f64::max))
        .sum();
    // Values in whole numbers, or in tenths or cents, can only be beaten by as much.
    let grain = [1.0, 0.1, 0.01].into_iter().find(|grain| {
        choices().all(|choice| (choice.value / grain - (choice.value / grain).round()).abs() < 1e-9)
    });
    let step = grain.map_or(0.0, |grain| grain * 0.999).max(1e-12 * ceiling).max(f64::MIN_POSITIVE);
    let (best, scales) = (
        Mutex::new(Solution { value: 0.0, won: vec![None; bidders] }),
        auction.capacity.iter().map(|units| (units * units).max(1e-18)).collect::<Vec<_>>(),
    );
    let new = |nodes_left| Search {
        auction,
        best: &best,
        step,
        scales: &scales,
        has_time,
        nodes_left,
        won: vec![None; bidders],
        room: auction.capacity.clone(),
    };

    let (mut root, mut prices, mut bound) =
        (new(QUICK_NODES), vec![0.0; auction.capacity.len()], ceiling);
    let open: Vec<Open> = (0..bidders).map(|bidder| root.open(bidder)).collect();
    root.fill(&prices);
    for steps in [ROOT_STEPS / 10, ROOT_STEPS / 10, ROOT_STEPS] {
        bound = bound.min(root.bound(&open, &mut prices, root.target(), steps));
        for dearer in [1.0, 1.02, 1.1] {
            root.fill(&prices.iter().map(|price| price * dearer).collect::<Vec<_>>());
        }
    }
    let proved = AtomicBool::new(
        bound < root.target() || (bidders <= 64 && root.branch(&open, 0.0, &prices)),
    );
    if !proved.load(Ordering::Relaxed) {
        std::thread::scope(|threads| {
            threads.spawn(|| {
                new(0).improve(&prices, &|| {
                    has_time() && !proved.load(Ordering::Relaxed) && bound >= new(0).target()
                })
            });
            proved.store(
                bidders <= MOST_PROVED && new(u64::MAX).branch(&open, 0.0, &prices),
                Ordering::Relaxed,
            );
        });
    }
    let (optimal, won) = (proved.into_inner() || bound < root.target(), lock(&best).won.clone());
    let value = auction.value(&won);
    Clearing {
        won,
        value,
        bound: if optimal { value } else { bound.max(value) },
        optimal,
        method: Method::BranchAndBound,
    }
}
