//! The exact engine: explores the states that the policy can reach, and solves their chain.

mod chain;
mod classes;
pub(crate) mod coalesce;
mod explore;
mod packing;
mod rates;
mod stationary;
mod successors;

use hashbrown::HashMap;

use self::explore::Space;
use self::packing::Layout;
use self::rates::Rates;
use self::stationary::Groups;
use crate::counts::Counts;
use crate::distribution::Histogram;
use crate::federation::{Federation, Pool};
use crate::figures::Usage;
use crate::{Engine, Prediction};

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
        let (space, chain) = explore::explore(pool, rates, max_states)?;
        let solved = classes::long_run(chain, &space.start, Some(&groups(&space, rates)?))?;
        let pool_rates = tally(pool, rates, &space, &solved.shares, &mut usage);
        cost_rates = cost_rates.convolve(&pool_rates);
        states += space.len();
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

/// Groups the states by their levels and failed nodes. No policy affects those, so each group's
/// share of time is known beforehand.
fn groups(space: &Space, rates: &Rates<'_>) -> Result<Groups, String> {
    let level_shares = rates.level_shares()?;
    let mut groups = Groups { of_state: Vec::new(), shares: Vec::new() };
    let mut known: HashMap<Vec<u64>, u32> = HashMap::new();
    let mut load = Vec::new();
    for state in 0..space.len() {
        let key = space.key(state);
        space.layout.load_only(key, &mut load);
        let group = known.entry_ref(load.as_slice()).or_insert_with(|| {
            let levels = (space.layout.levels.iter().zip(&level_shares))
                .map(|(field, shares)| shares[field.get(key) as usize]);
            let downs = (space.layout.downs.iter().enumerate())
                .map(|(site, field)| rates.down_share(site, field.get(key)));
            groups.shares.push(levels.chain(downs).product());
            groups.shares.len() as u32 - 1
        });
        groups.of_state.push(*group);
    }
    Ok(groups)
}

/// Adds a pool's long-run means to `usage`, and gives the distribution of its cost rate.
fn tally(
    pool: &Pool<'_>,
    rates: &Rates<'_>,
    space: &Space,
    shares: &[Option<f64>],

    usage: &mut Usage,
) -> Histogram {
    let (mut counts, mut histogram) = (Counts::new(pool), Histogram::default());
    for (state, share) in shares.iter().enumerate() {
        let Some(share) = *share else { continue };
        space.layout.unpack(space.key(state), rates, &mut counts);
        histogram.add(count_state(&space.layout, &counts, space.moves(state), share, usage), share);
    }
    histogram
}

/// Adds one state to `usage`, with this weight, and gives its cost per second without moves.
fn count_state(
    layout: &Layout,
    counts: &Counts<'_>,
    moves: &[[f64; 3]],
    weight: f64,
    usage: &mut Usage,
) -> f64 {
    let (pool, mut cost_rate) = (counts.pool, 0.0);
    for (at, (workload, [local, remote, busy])) in pool.workloads.iter().zip(moves).enumerate() {
        let short = f64::from(counts.demand[at] - counts.held[at]);
        let extra = workload.spec.costs.extra_rate(counts.workload_facts(at));
        let sum = &mut usage.workloads[workload.id];
        sum.short += weight * short;
        sum.borrowed += weight * f64::from(counts.borrowed[at]);
        sum.local_moves += weight * local;
        sum.remote_moves += weight * remote;
        sum.busy_moves += weight * busy;
        sum.extra += weight * extra;
        cost_rate += workload.penalty * short + extra;
    }
    for &(at, site, _) in
        layout.holdings.iter().filter(|(at, site, _)| counts.holding(*at, *site) > 0)
    {
        let (workload, nodes) = (&pool.workloads[at], f64::from(counts.holding(at, site)));
        let [rent, running] = pool.prices(workload, site).map(|price| price * nodes);
        usage.workloads[workload.id].rent += weight * rent;
        usage.running[pool.sites[site].id] += weight * running;
        cost_rate += rent + running;
    }
    for (site, supply) in pool.sites.iter().zip(&counts.supply) {
        usage.lent[site.id] += weight * f64::from(supply.lent);
    }
    cost_rate
}
