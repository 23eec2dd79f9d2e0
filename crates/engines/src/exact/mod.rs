//! The exact engine: explores the states that the policy can reach, and solves their chain.

mod chain;
mod classes;
pub(crate) mod coalesce;
mod explore;
mod groups;
mod inflows;
mod krylov;
mod numbering;
mod packing;
mod rates;
mod stationary;
mod successors;
mod sweep;

use rayon::prelude::*;
use sublet_scenario::Scenario;

use self::classes::LongRun;
use self::explore::Space;
use self::groups::Groups;
use self::packing::Unpacked;
use self::rates::Rates;
pub(crate) use self::rates::level_shares;
use crate::counts::Counts;
use crate::distribution::Histogram;
use crate::federation::{Federation, Pool};
use crate::figures::Usage;
use crate::{Engine, Prediction};

/// The error, as a share, that the solver aims to stay under.
const ACCURACY: f64 = 1e-7;

/// Fails with the reason why the scenario is no chain, or too large a one.
pub(crate) fn predict(
    federation: &Federation<'_>,
    max_states: usize,
) -> Result<Prediction, String> {
    let scenario = federation.scenario;
    let all_rates: Vec<Rates<'_>> =
        federation.pools.iter().map(Rates::new).collect::<Result<_, _>>()?;
    if all_rates.iter().any(|rates| rates.fewest_states() > max_states as f64) {
        return Err(explore::too_many(max_states));
    }
    let (mut usage, mut cost_rates) = (Usage::zero(scenario), Histogram::certain(0.0));
    let (mut states, mut closed_classes, mut residual) = (0, 1_usize, 0.0_f64);
    for (pool, rates) in federation.pools.iter().zip(&all_rates) {
        let (space, solved) = solve(pool, rates, max_states, ACCURACY)?;
        let pool_rates = tally(scenario, pool, rates, &space, &solved.shares, &mut usage);
        cost_rates = cost_rates.convolve(&pool_rates);
        states += space.keys.len();
        closed_classes = closed_classes.saturating_mul(solved.closed_classes);
        residual = residual.max(solved.residual);
    }
    Ok(Prediction {
        states: Some(states),
        closed_classes: Some(closed_classes),
        residual: Some(residual),
        ..Prediction::new(Engine::Exact, scenario, &usage, &cost_rates)
    })
}

fn solve(
    pool: &Pool<'_>,
    rates: &Rates<'_>,
    max_states: usize,
    accuracy: f64,
) -> Result<(Space, LongRun), String> {
    let (space, chain) = explore::explore(pool, rates, max_states)?;
    let groups = Groups::by_load(&space, rates)?;
    let solved = classes::long_run(chain, &space.start, Some(groups), accuracy)?;
    Ok((space, solved))
}

/// Adds a pool's long-run means to `usage`, and gives the distribution of its cost rate.
fn tally(
    scenario: &Scenario,
    pool: &Pool<'_>,
    rates: &Rates<'_>,
    space: &Space,
    shares: &[Option<f64>],
    usage: &mut Usage,
) -> Histogram {
    const PART: usize = 1 << 14;
    let part = |(part, shares): (usize, &[Option<f64>])| {
        let (mut usage, mut histogram) = (Usage::zero(scenario), Histogram::default());
        let mut unpacked = Unpacked::new(pool, rates, &space.layout);
        for (state, share) in (part * PART..).zip(shares) {
            let Some(share) = *share else { continue };
            unpacked.go_to(space.keys.get(state));
            let cost = count_state(&unpacked.counts, space.moves(state), share, &mut usage);
            histogram.add(cost, share);
        }
        (usage, histogram)
    };
    let mut histogram = Histogram::default();
    for part in shares.par_chunks(PART).enumerate().map(part).collect::<Vec<_>>() {
        usage.add(&part.0, 1.0);
        histogram.merge(&part.1, 1.0);
    }
    histogram
}

/// Adds one state to `usage`, with this weight, and gives its cost per second without moves.
fn count_state(
    counts: &Counts<'_>,
    moves: impl Iterator<Item = [f64; 3]>,
    weight: f64,
    usage: &mut Usage,
) -> f64 {
    let (pool, mut cost_rate) = (counts.pool, 0.0);
    for (index, (workload, [local, remote, busy])) in pool.workloads.iter().zip(moves).enumerate() {
        let short = f64::from(counts.demand[index] - counts.held[index]);
        let costs = &workload.spec.costs;
        let extra =
            costs.extra.as_ref().map_or(0.0, |_| costs.extra_rate(counts.workload_facts(index)));
        let sum = &mut usage.workloads[workload.id];
        sum.short += weight * short;
        sum.borrowed += weight * f64::from(counts.borrowed[index]);
        sum.local_moves += weight * local;
        sum.remote_moves += weight * remote;
        sum.busy_moves += weight * busy;
        sum.extra += weight * extra;
        cost_rate += workload.penalty * short + extra;
        for site in counts.lenders_of[index].iter().chain([workload.home]) {
            let ([rent, running], nodes) =
                (pool.prices(workload, site), f64::from(counts.holding(index, site)));
            sum.rent += weight * nodes * rent;
            usage.running[pool.sites[site].id] += weight * nodes * running;
            cost_rate += nodes * (rent + running);
        }
    }
    for (site, supply) in pool.sites.iter().zip(&counts.supply) {
        usage.lent[site.id] += weight * f64::from(supply.lent);
    }
    cost_rate
}
