//! The emulated sites: the file's own, or as many as its `[grid]` table makes up.

use rand::RngExt;
use sublet_policy::Seed;
use sublet_scenario::{Agreement, Grid, Scenario};

pub(super) struct Site<'a> {
    pub name: String,
    pub cpus: u32,
    pub agreements: &'a [Agreement],
}

pub(super) fn sites<'a>(scenario: &'a Scenario, grid: &'a Grid, seed: u64) -> Vec<Site<'a>> {
    let Some(count) = grid.sites else { return scenario.sites.iter().map(described).collect() };
    let digits = count.to_string().len();
    let site = |(index, cpus)| Site {
        name: format!("site-{index:0digits$}"),
        cpus,
        agreements: &grid.agreements,
    };
    (1..).zip(sizes(count, grid.nodes, grid.skew, seed)).map(site).collect()
}

/// With the pool that its jobs run on or, if it names none, with all its nodes.
fn described(site: &sublet_scenario::Site) -> Site<'_> {
    let only = site.workloads.iter().find(|workload| workload.jobs).map(|workload| &workload.pool);
    let pools = site.pools.iter().filter(|pool| only.is_none_or(|only| *only == pool.name));
    let cpus = pools.map(|pool| (pool.nodes.len() as u32).saturating_mul(pool.node_cpus()));
    Site {
        name: site.name.clone(),
        cpus: cpus.fold(0, u32::saturating_add),
        agreements: &site.agreements,
    }
}

/// Lognormal, with at least one node each, and exactly `nodes` together.
fn sizes(count: u32, nodes: u32, skew: f64, seed: u64) -> Vec<u32> {
    let mut stream = Seed(seed).of("sizes").stream();
    let weights: Vec<f64> = (0..count)
        .map(|_| (skew * stream.sample::<f64, _>(rand_distr::StandardNormal)).exp())
        .collect();
    let (all, spare) = (weights.iter().sum::<f64>(), f64::from(nodes - count));
    let (mut sum, mut given) = (0.0, 0);
    let size = |weight: &f64| {
        sum += weight;
        let before = std::mem::replace(&mut given, (spare * sum / all).round() as u32);
        1 + given - before
    };
    weights.iter().map(size).collect()
}

#[test]
fn made_up_sites_have_exactly_the_grids_nodes() {
    for (seed, count, nodes) in [(1, 300, 40_000), (2, 7, 7), (3, 1, 5), (4, 3000, 3001)] {
        let sizes = sizes(count, nodes, 2.0, seed);
        assert_eq!((sizes.len() as u32, sizes.iter().sum::<u32>()), (count, nodes));
        assert!(!sizes.contains(&0));
    }
    assert_eq!(sizes(4, 40, 0.0, 1), [10; 4]);
}
