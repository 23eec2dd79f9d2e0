//! Takes the luck of each run's load out of their mean, by control variates.
//!
//! A few figures of the load alone go up and down with the cost, and their true means can be worked out.
//! Runs are weighted so that those figures come out right. What is left to chance is then far less.

use std::collections::BTreeMap;

use sublet_scenario::{Demand, Levels};

use super::load::{Event, Sources};
use super::{Micros, student};
use crate::exact::level_shares;
use crate::federation::{Federation, Pool};

/// The true means are sums over each site's combinations of levels, and over all that its pool can lack.
const MOST_COMBINATIONS: f64 = 1e4;
const MOST_WORK: f64 = 5e8;
/// Workloads are put in this many tiers by their penalties.
const TIERS: usize = 3;

/// With no sharing: the penalties, the nodes lacking and the demand. Then, for the dearest tier, the two
/// dearest and all: the nodes that they would lack if they could have every idle one.
pub(super) type Signs = [f64; 3 + TIERS];

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(sums: &mut Signs, signs: Signs, weight: f64) {
    sums.iter_mut().zip(signs).for_each(|(sum, sign)| *sum += weight * sign);
}

struct Member<'a> {
    model: &'a Levels,
    penalty: f64,
    tier: usize,
}

/// One site's pool, with its own workloads in rank order.
struct Home<'a> {
    nodes: u32,
    members: Vec<Member<'a>>,
}

impl Home<'_> {
    /// Its part of its pool's signs. That of a tier is below zero if it has idle nodes.
    fn signs(&self, demands: &[u32]) -> Signs {
        let (mut idle, mut signs) = (self.nodes, Signs::default());
        for (member, demand) in self.members.iter().zip(demands) {
            let lacking = f64::from(demand.saturating_sub(idle));
            idle = idle.saturating_sub(*demand);
            signs[0] += member.penalty * lacking;
            signs[1] += lacking;
            signs[2] += f64::from(*demand);
            signs[3 + member.tier..].iter_mut().for_each(|sign| *sign += lacking);
        }
        signs[3..].iter_mut().for_each(|sign| *sign -= f64::from(idle));
        signs
    }

    /// For each combination of levels, with its long-run share.
    fn outcomes(&self) -> Option<Vec<(Signs, f64)>> {
        let count = self.members.iter().map(|it| it.model.nodes.len() as f64).product::<f64>();
        let shares = self.members.iter().map(|it| level_shares(it.model));
        let shares: Vec<_> =
            (count <= MOST_COMBINATIONS).then(|| shares.collect::<Option<_>>())??;
        let outcome = |mut rest: usize| {
            let mut share = 1.0;
            let demand = |(member, shares): (&Member<'_>, &Vec<f64>)| {
                let level = rest % shares.len();
                (rest, share) = (rest / shares.len(), share * shares[level]);
                member.model.nodes[level]
            };
            (self.signs(&Vec::from_iter(self.members.iter().zip(&shares).map(demand))), share)
        };
        Some((0..count as usize).map(outcome).collect())
    }
}

/// `None` unless every demand is a model of levels.
fn homes<'a>(pool: &Pool<'a>) -> Option<Vec<Home<'a>>> {
    let mut penalties = Vec::from_iter(pool.workloads.iter().map(|workload| workload.penalty));
    penalties.sort_by(|a, b| b.total_cmp(a));
    penalties.dedup();
    let mut homes = Vec::from_iter(
        pool.sites.iter().map(|site| Home { nodes: site.nodes, members: Vec::new() }),
    );
    for workload in &pool.workloads {
        let Demand::Levels(model) = workload.demand? else { return None };
        let tier = TIERS * penalties.partition_point(|it| *it > workload.penalty) / penalties.len();
        homes[workload.home].members.push(Member { model, penalty: workload.penalty, tier });
    }
    Some(homes)
}

/// The mean of what is above zero in the sum of one sign over independent sites.
fn mean_excess(sites: &[Vec<(Signs, f64)>], sign: usize) -> Option<f64> {
    let (mut least, mut shares, mut work) = (0, vec![1.0], 0.0);
    for outcomes in sites {
        let mut parts = BTreeMap::<i64, f64>::new();
        outcomes
            .iter()
            .for_each(|(signs, share)| *parts.entry(signs[sign] as i64).or_default() += share);
        let (low, high) = (*parts.first_key_value()?.0, *parts.last_key_value()?.0);
        let width = shares.len() + (high - low) as usize;
        work += (width * (parts.len() + 10)) as f64;
        let mut sums = (work <= MOST_WORK).then(|| vec![0.0; width])?;
        for (part, odds) in parts {
            sums[(part - low) as usize..]
                .iter_mut()
                .zip(&shares)
                .for_each(|(sum, share)| *sum += odds * share);
        }
        (least, shares) = (least + low, sums);
    }
    Some((least..).zip(shares).map(|(sum, share)| sum.max(0) as f64 * share).sum())
}

pub(super) struct Luck<'a> {
    pools: Vec<Vec<Home<'a>>>,
    true_signs: Signs,
}

/// One pool during a run.
struct Tally {
    /// These two are by site.
    demands: Vec<Vec<u32>>,
    signs: Vec<Signs>,
    sum: Signs,
    since: Micros,
}

impl<'a> Luck<'a> {
    /// `None` if the true means cannot be worked out, or not quickly.
    pub fn of(federation: &Federation<'a>) -> Option<Self> {
        let pools: Vec<_> = federation.pools.iter().map(homes).collect::<Option<_>>()?;
        let mut true_signs = Signs::default();
        for homes in &pools {
            let sites: Vec<_> = homes.iter().map(Home::outcomes).collect::<Option<_>>()?;
            let mut means = Signs::default();
            sites.iter().flatten().for_each(|(signs, share)| add(&mut means, *signs, *share));
            for (sign, mean) in means.iter_mut().enumerate().skip(3) {
                *mean = mean_excess(&sites, sign)?;
            }
            add(&mut true_signs, means, 1.0);
        }
        Some(Self { pools, true_signs })
    }

    /// A run's signs over its measured time, less the true ones.
    pub fn of_run(
        &self,
        federation: &Federation<'_>,
        sources: &Sources<'_>,
        run: u64,
        [start, end]: [Micros; 2],
    ) -> Signs {
        let open = |homes: &Vec<Home<'_>>| {
            let first =
                |home: &Home<'_>| Vec::from_iter(home.members.iter().map(|it| it.model.nodes[0]));
            let (demands, mut sum) = (Vec::from_iter(homes.iter().map(first)), Signs::default());
            let signs =
                Vec::from_iter(homes.iter().zip(&demands).map(|(home, own)| home.signs(own)));
            signs.iter().for_each(|signs| add(&mut sum, *signs, 1.0));
            Tally { demands, signs, sum, since: start }
        };
        let (mut tallies, mut luck) =
            (Vec::from_iter(self.pools.iter().map(open)), self.true_signs.map(|it| -it));
        let mut count = |tally: &mut Tally, now: Micros| {
            let mut signs = tally.sum;
            signs[3..].iter_mut().for_each(|sign| *sign = sign.max(0.0));
            add(&mut luck, signs, now.saturating_sub(tally.since) as f64 / (end - start) as f64);
            tally.since = tally.since.max(now);
        };
        let mut load = sources.start(run);
        while let Some((time, _, event)) = load.next_draw(end) {
            let Event::Demand { pool, workload, nodes } = event else { continue };
            let (tally, members) = (&mut tallies[pool], &federation.pools[pool]);
            let site = members.workloads[workload].home;
            count(tally, time);
            let place =
                members.sites[site].workloads.iter().take_while(|it| *it < workload).count();
            tally.demands[site][place] = nodes;
            let signs = self.pools[pool][site].signs(&tally.demands[site]);
            add(&mut tally.sum, std::mem::replace(&mut tally.signs[site], signs), -1.0);
            add(&mut tally.sum, signs, 1.0);
        }
        tallies.iter_mut().for_each(|tally| count(tally, end));
        luck
    }
}

/// How to take the mean of some runs.
pub(super) struct Weighting {
    pub weights: Vec<f64>,
    /// The ways in which their loads differed, each of length 1 and at right angles to the others.
    axes: Vec<Vec<f64>>,
}

impl Weighting {
    /// Takes each run's signs less the true ones. With none, runs count alike.
    pub fn new(runs: usize, luck: &[Signs]) -> Self {
        let mut found = Self { weights: vec![1.0 / runs as f64; runs], axes: Vec::new() };
        for sign in (0..3 + TIERS).filter(|_| luck.len() == runs) {
            let signs = Vec::from_iter(luck.iter().map(|signs| signs[sign]));
            let mut axis = found.unexplained(&signs);
            let length = dot(&axis, &axis).sqrt();
            let excess = dot(&found.weights, &signs) / length;
            axis.iter_mut().for_each(|part| *part /= length);
            let weights = Vec::from_iter(
                found.weights.iter().zip(&axis).map(|(weight, part)| weight - excess * part),
            );
            // A weight below zero would rest on a few runs that met a rare load.
            if length > 1e-6 * dot(&signs, &signs).sqrt() + 1e-9
                && weights.iter().all(|weight| *weight > 0.0)
            {
                found.weights = weights;
                found.axes.push(axis);
            }
        }
        found
    }

    fn unexplained(&self, values: &[f64]) -> Vec<f64> {
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let mut rest = Vec::from_iter(values.iter().map(|value| value - mean));
        for axis in &self.axes {
            let along = dot(&rest, axis);
            rest.iter_mut().zip(axis).for_each(|(rest, part)| *rest -= along * part);
        }
        rest
    }

    /// The mean, and half the width of its 95% interval.
    pub fn estimate(&self, values: &[f64]) -> (f64, f64) {
        if self.axes.is_empty() {
            return super::estimate(values);
        }
        let (rest, freedom) =
            (self.unexplained(values), (values.len() - self.axes.len() - 1) as f64);
        let variance = dot(&rest, &rest) / freedom * dot(&self.weights, &self.weights);
        (dot(&self.weights, values), student(freedom) * variance.sqrt())
    }
}
