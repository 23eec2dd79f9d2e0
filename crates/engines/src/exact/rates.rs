//! A pool's times as rates, which they must all be for its states to form a Markov chain.

use statrs::distribution::{Binomial, Discrete};
use sublet_scenario::{Demand, Levels, Time, format_seconds};

use super::chain::Chain;
use super::{ACCURACY, classes};
use crate::federation::Pool;

pub(super) struct Rates<'a> {
    pub demands: Vec<DemandRates<'a>>,
    pub sites: Vec<SiteRates>,
}

pub(super) struct DemandRates<'a> {
    pub nodes: &'a [u32],
    /// Between levels, without the draws that leave the level as it is.
    pub changes: std::sync::Arc<Chain>,
}

/// Each per node, and zero for what never happens.
pub(super) struct SiteRates {
    nodes: u32,
    pub failure: f64,
    pub repair: f64,
    pub term_end: f64,
    /// For the site as a whole.
    pub cycle_end: f64,
}

fn rate(time: Time, what: impl FnOnce() -> String) -> Result<f64, String> {
    let kind = match time {
        Time::Exponential(mean) => return Ok(1.0 / mean),
        Time::Fixed(seconds) => format!("a fixed {}", format_seconds(seconds)),
        Time::Pareto { .. } => "Pareto".to_owned(),
        _ => "Weibull".to_owned(),
    };
    Err(format!("{} is {kind}, not exponential", what()))
}

fn level_chain(
    levels: &Levels,
    rate: impl Fn(Time) -> Result<f64, String>,
) -> Result<Chain, String> {
    let mut chain = Chain::default();
    for (from, (dwell, row)) in levels.dwell.iter().zip(&levels.transitions).enumerate() {
        for (to, odds) in row.iter().enumerate().filter(|(to, odds)| *to != from && **odds > 0.0) {
            chain.push(to as u32, odds * rate(*dwell)?);
        }
        chain.end_state();
    }
    Ok(chain)
}

fn long_run_shares(chain: Chain) -> Result<Vec<f64>, String> {
    let solved = classes::long_run(chain, &[(0, 1.0)], None, ACCURACY)?;
    Ok(solved.shares.into_iter().map(Option::unwrap_or_default).collect())
}

/// The long-run share of each level, which depends on its dwell only through the mean.
pub(crate) fn level_shares(levels: &Levels) -> Option<Vec<f64>> {
    level_chain(levels, |dwell| Ok(1.0 / dwell.mean())).and_then(long_run_shares).ok()
}

impl<'a> Rates<'a> {
    pub fn new(pool: &Pool<'a>) -> Result<Self, String> {
        if pool.has_market {
            return Err("its market remembers balances and prices".into());
        } else if pool.finish_moves {
            return Err(
                "its moves take a fixed time, which finish_moves makes part of its state".into()
            );
        }
        let remembering = [
            ("linger", pool.lingers),
            ("reclaim_after", pool.protects_leases),
            ("fair_share", pool.takes_turns),
        ];
        if let Some((key, _)) = remembering.iter().find(|(_, is_set)| *is_set) {
            return Err(format!("its `{key}` remembers the past"));
        } else if pool.sites.iter().any(|site| site.pool.out_of_service > 0.0) {
            return Err("some of its nodes are out_of_service; lower `nodes` instead".into());
        }
        let mut chains = std::collections::BTreeMap::new();
        let mut demands = Vec::new();
        for workload in &pool.workloads {
            let name = workload.demand_name;
            if workload.period().is_some() {
                return Err(format!("the workload `{}` sizes itself", workload.name));
            }
            let Some(Demand::Levels(levels)) = workload.demand else {
                return Err(format!("demand `{name}` replays a recording"));
            };
            if !chains.contains_key(name) {
                let rate = |dwell| rate(dwell, || format!("the dwell of demand `{name}`"));
                chains.insert(name, std::sync::Arc::new(level_chain(levels, rate)?));
            }
            demands.push(DemandRates { nodes: &levels.nodes, changes: chains[name].clone() });
        }
        let mut sites = Vec::new();
        for site in &pool.sites {
            let mut rates = SiteRates {
                nodes: site.nodes,
                failure: 0.0,
                repair: 0.0,
                term_end: 0.0,
                cycle_end: 0.0,
            };
            if let Some(failures) = site.pool.failures.filter(|_| site.nodes > 0) {
                rates.failure =
                    rate(failures.up, || format!("the time to failure at `{}`", site.name))?;
                rates.repair = rate(failures.down, || format!("the time down at `{}`", site.name))?;
            }
            if site.pool.down.is_some() {
                return Err(format!("the nodes that are down at `{}` are a recording", site.name));
            }
            if site.pool.maintenance.is_some() {
                return Err(format!("maintenance at `{}` follows the clock", site.name));
            } else if site.pool.policy.remembers() {
                return Err(format!(
                    "a rule at `{}` reads the past, as node-hours or a mean utilisation",
                    site.name
                ));
            } else if site.decay_steps > 0 {
                rates.cycle_end =
                    rate(site.pool.policy.cycle, || format!("the cycle at `{}`", site.name))?;
            }
            if site.terms_matter {
                rates.term_end =
                    rate(site.pool.policy.lease, || format!("the lease term at `{}`", site.name))?;
            }
            sites.push(rates);
        }
        Ok(Self { demands, sites })
    }

    /// Every combination of reachable levels and failed nodes is at least one state.
    pub fn fewest_states(&self) -> f64 {
        let levels = self.demands.iter().map(|demand| demand.changes.reachable_from_first() as f64);
        let downs = self
            .sites
            .iter()
            .filter(|site| site.failure > 0.0)
            .map(|site| f64::from(site.nodes) + 1.0);
        levels.chain(downs).product()
    }

    /// For each workload, the long-run share of each level.
    pub fn level_shares(&self) -> Result<Vec<Vec<f64>>, String> {
        self.demands.iter().map(|demand| long_run_shares(Chain::clone(&demand.changes))).collect()
    }

    /// The long-run share of time for which a site has this many nodes down.
    pub fn down_share(&self, site: usize, down: u32) -> f64 {
        let SiteRates { nodes, failure, repair, .. } = self.sites[site];
        // A site whose nodes never fail has no such distribution, and none down for certain.
        Binomial::new(failure / (failure + repair), nodes.into())
            .map_or(1.0, |odds| odds.pmf(down.into()))
    }
}
