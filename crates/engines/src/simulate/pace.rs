//! How fast and how slowly things happen in a scenario, which decides how long a run must be.

use sublet_scenario::{Demand, LenderChoice, Levels, Time};

use crate::federation::{Federation, Pool};

/// A clearing takes about as long as this many other events.
pub(super) const CLEARING_EVENTS: f64 = 20.0;

/// Between one level and the next.
const MANY_NODES: usize = 16;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Pace {
    /// Roughly, and erring high.
    pub events_per_second: f64,
    /// Seconds for which the start plainly still shows.
    pub memory: f64,
    /// Seconds in which even rare changes are likely to have happened.
    pub slowest: f64,
    /// Some time has an infinite variance.
    pub heavy_tailed: bool,
    /// A market, a controller, a rule or a move of many nodes takes far longer than drawing the load.
    pub has_slow_events: bool,
    /// Two runs can differ.
    pub random: bool,
}

impl Pace {
    pub fn of(federation: &Federation<'_>) -> Self {
        let mut pace = Self::default();
        if let Some(market) = &federation.scenario.market {
            pace.events_per_second += CLEARING_EVENTS / market.clear_every;
            pace.note(
                Time::Fixed(market.bid_duration),
                market.bid_duration,
                market.bid_duration.max(market.allowance_every / 10.0),
            );
        }
        let is_slow = |pool: &Pool<'_>| {
            pool.has_market
                || pool.has_rules
                || pool.workloads.iter().any(|it| it.period().is_some())
        };
        pace.has_slow_events = federation.pools.iter().any(is_slow);
        let mut level_rates = std::collections::BTreeMap::new();
        for pool in &federation.pools {
            for workload in &pool.workloads {
                if let Some(period) = workload.period() {
                    pace.events_per_second += 1.0 / period;
                    pace.random |=
                        workload.spec.quorum.as_ref().is_some_and(|quorum| quorum.noise > 0.0);
                    pace.note(
                        Time::Fixed(period),
                        10.0 * period,
                        period
                            * workload.spec.quorum.as_ref().map_or(10, |quorum| quorum.steps)
                                as f64,
                    );
                }
                if let Some((jobs, all)) =
                    workload.log().zip(federation.scenario.recordings.as_ref())
                {
                    pace.events_per_second += 2.0 * jobs.all.len() as f64 / all.duration;
                }
                if let Some(Demand::Levels(levels)) = workload.demand {
                    let rate = level_rates
                        .entry(workload.demand_name)
                        .or_insert_with(|| pace.note_levels(levels));
                    pace.events_per_second += *rate;
                }
            }
            for site in &pool.sites {
                let (nodes, policy) = (f64::from(site.nodes), &site.pool.policy);
                pace.random |= policy.lender == LenderChoice::Proportional;
                if let Some(failures) = site.pool.failures.filter(|_| site.nodes > 0) {
                    let (up, down) = (failures.up.mean(), failures.down.mean());
                    pace.events_per_second += 2.0 * nodes / (up + down);
                    pace.note(failures.up, up.min(down), up + down);
                    pace.note(failures.down, 0.0, 0.0);
                }
                if let Some(window) = site.pool.maintenance {
                    pace.events_per_second += 2.0 * nodes / window.every;
                    pace.note(
                        Time::Fixed(window.every),
                        window.first / 3.0,
                        window.every.max(window.first),
                    );
                }
                if sublet_policy::has_cycles(policy, site.decay_steps) {
                    pace.events_per_second += 1.0 / policy.cycle.mean();
                    pace.note(
                        policy.cycle,
                        policy.cycle.mean(),
                        policy.cycle.mean() * f64::from(site.decay_steps),
                    );
                }
                if site.terms_matter {
                    pace.events_per_second += nodes / policy.lease.mean();
                    pace.note(policy.lease, policy.lease.mean(), policy.lease.mean());
                }
            }
        }
        pace
    }

    fn note(&mut self, time: Time, memory: f64, slowest: f64) {
        self.memory = self.memory.max(memory);
        self.slowest = self.slowest.max(slowest);
        self.random |= !matches!(time, Time::Fixed(_));
        self.heavy_tailed |= matches!(time, Time::Pareto { shape, .. } if shape <= 2.0);
    }

    /// Gives the model's own events per second.
    fn note_levels(&mut self, levels: &Levels) -> f64 {
        let count = levels.nodes.len();
        let range =
            levels.nodes.iter().max().zip(levels.nodes.iter().min()).map_or(0, |(a, b)| a - b);
        self.has_slow_events |= range as usize >= MANY_NODES * count;
        let rows = || levels.dwell.iter().zip(&levels.transitions).enumerate();
        for (level, (dwell, row)) in rows().filter(|(level, (_, row))| row[*level] < 1.0) {
            let rarest = row.iter().copied().filter(|odds| *odds > 0.0).fold(1.0, f64::min);
            let choices = row.iter().filter(|odds| **odds > 0.0).count();
            // A walk between neighbouring levels takes the square of their number to cross them.
            let crossing = (count as f64 / choices as f64).powi(2);
            self.note(
                *dwell,
                dwell.mean() / (1.0 - row[level]),
                dwell.mean() * crossing.max(1.0 / rarest),
            );
            self.random |= rarest < 1.0;
        }
        if count == 1 {
            return 0.0;
        }
        // The mean dwell over the first few draws from an even start.
        let mut visits = vec![1.0 / count as f64; count];
        let mut elapsed = 0.0;
        const DRAWS: u32 = 20;
        for _ in 0..DRAWS {
            let mut next = vec![0.0; count];
            for (level, (dwell, row)) in rows() {
                elapsed += visits[level] * dwell.mean();
                next.iter_mut().zip(row).for_each(|(next, odds)| *next += visits[level] * odds);
            }
            visits = next;
        }
        f64::from(DRAWS) / elapsed
    }
}
