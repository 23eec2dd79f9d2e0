//! How the cost answers to small changes of load, variance, nodes and prices.

use serde::Serialize;
use sublet_engines::{Error, Options, predict};
use sublet_scenario::Scenario;

use crate::{Difference, compare, with_alone};

/// Load, variance and prices are raised by this share.
const STEP: f64 = 0.1;
/// Nodes are added to the pools with the highest penalties, up to this many of them.
const MOST_POOLS: usize = 12;

/// What one change does to the total.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Sensitivity {
    /// In words.
    pub change: String,
    /// From the scenario as it is.
    pub difference: Difference,
    /// It moves no node, so the solution of the scenario as it is was priced again.
    pub reused: bool,
}

/// The effect of 10% more load, variance and price, and of one more node in each pool.
///
/// # Errors
/// As [`predict`].
pub fn sensitivity(scenario: &Scenario, options: &Options) -> Result<Vec<Sensitivity>, Error> {
    let (options, more) = (with_alone(options, false), 1.0 + STEP);
    let base = predict(scenario, &options)?;
    let mut pools = Vec::new();
    for (index, site) in scenario.sites.iter().enumerate() {
        pools.extend(site.pools.iter().enumerate().map(|(place, pool)| {
            let own = site.workloads.iter().filter(|workload| workload.pool == pool.name);
            (
                own.map(|workload| {
                    base.figures.workloads[&format!("{}/{}", site.name, workload.name)]
                        .costs
                        .violation
                })
                .sum::<f64>(),
                index,
                place,
            )
        }));
    }
    pools.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut changes = vec!["10% more load".to_owned(), "10% more variance".into()];
    let mut scenarios = [[1.0, 1.0], [more, 1.0], [1.0, more]]
        .map(|[mean, variance]| scenario.clone().with_load(mean, variance))
        .to_vec();
    for (_, site, pool) in pools.into_iter().take(MOST_POOLS) {
        let mut larger = scenario.clone();
        let site = &mut larger.sites[site];
        changes.push(format!("one more node at {}/{}", site.name, site.pools[pool].name));
        site.pools[pool].add_nodes(1);
        scenarios.push(larger);
    }
    let solved = compare(&scenarios, &options)?.into_iter().skip(1).zip(changes);
    let solved =
        solved.map(|((_, difference), change)| Sensitivity { change, difference, reused: false });

    // No decision reads a price, so each cost is in proportion to its own.
    let (costs, spread) = (base.figures.costs, base.intervals);
    let priced = [
        (
            "10% higher penalties",
            costs.violation + costs.reallocation,
            spread.map(|intervals| {
                [0, 1].map(|end| intervals.violation[end] + intervals.reallocation[end])
            }),
        ),
        ("10% dearer borrowed nodes", costs.remote, spread.map(|intervals| intervals.remote)),
        ("10% dearer operation", costs.operating, spread.map(|intervals| intervals.operating)),
    ];
    let priced =
        priced.into_iter().filter(|(_, cost, _)| *cost > 0.0).map(|(change, cost, interval)| {
            let interval = interval.unwrap_or([cost; 2]).map(|bound| STEP * bound);
            Sensitivity {
                change: change.into(),
                difference: Difference { total: STEP * cost, interval, real: interval[0] > 0.0 },
                reused: true,
            }
        });
    Ok(solved.chain(priced).collect())
}
