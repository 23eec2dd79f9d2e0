//! The nodes that sites would have to add to pay as little alone.

use sublet_engines::{Error, Options, predict};
use sublet_scenario::Scenario;

const MOST_STEPS_ALONE: u32 = 40;

/// With no sharing each pool of each site stands alone, so one prediction prices a step at all of them.
pub(super) fn nodes_saved(
    scenario: &Scenario,
    total: f64,
    options: &Options,
) -> Result<Option<u32>, Error> {
    let mut alone = scenario.alone();
    let steps: Vec<u32> = alone
        .sites
        .iter()
        .flat_map(|site| &site.pools)
        .map(|pool| 1.max(pool.nodes.len() as u32 / 40))
        .collect();
    let (mut costs, mut taken) = (Vec::<Vec<f64>>::new(), vec![0; steps.len()]);
    loop {
        while costs.len() <= taken.iter().max().unwrap_or(&0) + 1 {
            let workloads = predict(&alone, options)?.figures.workloads;
            let pools =
                alone.sites.iter().flat_map(|site| site.pools.iter().map(move |pool| (site, pool)));
            let cost = |(site, pool): (&sublet_scenario::Site, &sublet_scenario::Pool)| {
                let own = site.workloads.iter().filter(|workload| workload.pool == pool.name);
                own.map(|workload| {
                    workloads[&format!("{}/{}", site.name, workload.name)].costs.total
                })
                .sum()
            };
            costs.push(pools.map(cost).collect());
            for (pool, step) in alone.sites.iter_mut().flat_map(|site| &mut site.pools).zip(&steps)
            {
                pool.nodes.extend((0..*step).map(|index| format!("added-{}-{index}", costs.len())));
            }
        }
        let pools = 0..steps.len();
        if pools.clone().map(|pool| costs[taken[pool]][pool]).sum::<f64>() <= total * (1.0 + 1e-9) {
            return Ok(Some(
                taken.iter().zip(&steps).map(|(taken, step)| *taken as u32 * step).sum(),
            ));
        }
        let gain = |pool: &usize| {
            (costs[taken[*pool]][*pool] - costs[taken[*pool] + 1][*pool]) / f64::from(steps[*pool])
        };
        match pools
            .max_by(|a, b| gain(a).total_cmp(&gain(b)))
            .filter(|pool| gain(pool) > 0.0 && (taken[*pool] as u32) < MOST_STEPS_ALONE)
        {
            Some(pool) => taken[pool] += 1,
            None => return Ok(None),
        }
    }
}
