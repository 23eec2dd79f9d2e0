//! What sharing is worth to queues of jobs, in nodes.
//!
//! Waits are predicted for a ladder of sizes. Each draw of weeks then has its own curve, and its own answer.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::Serialize;
use sublet_engines::replay::{Resampling, Weeks};
use sublet_engines::{Error, Figures, Options, Prediction, WaitFigures, predict};
use sublet_scenario::{Pool, Scenario, Site};

/// The shares of its nodes that a pool adds, and of those that it can spare that it retires.
const ADDED: [f64; 12] = [0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.55, 0.75, 1.0, 1.5, 3.0];
const RETIRED: [f64; 12] = [0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.85, 1.0];
/// Mean waits that are within this many seconds count as the same.
const SAME_WAIT: f64 = 1.0;

/// What sharing is worth in nodes.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Hardware {
    /// By site, the nodes that it would have to buy for its jobs to wait as little alone.
    pub to_buy: BTreeMap<String, NodeCount>,
    /// The nodes that the federation could do without, and still have no longer a mean wait than with no sharing.
    pub to_retire: NodeCount,
}

/// A number of nodes. `None` stands for more than three times what there is.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct NodeCount {
    /// For the logs as they are.
    pub nodes: Option<u32>,
    /// It holds the answers of 95% of other draws of the same weeks. It takes three weeks or more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<[Option<u32>; 2]>,
}

/// Waits against a number of nodes, and the waits to reach.
struct Curve {
    points: Vec<(u32, Weeks)>,
    target: Weeks,
    /// Then more nodes mean longer waits, and the answer is the most that do no harm.
    is_retiring: bool,
}

impl Curve {
    /// Infinite if the curve never reaches the target.
    fn crossing(&self, draw: &[u32]) -> f64 {
        let (target, mut last) = (self.target.mean(draw) + SAME_WAIT, None::<(f64, f64)>);
        for (nodes, wait) in
            self.points.iter().map(|(nodes, weeks)| (f64::from(*nodes), weeks.mean(draw)))
        {
            if (wait > target) == self.is_retiring {
                // Waits fall by a like factor for each node, more nearly than by a like amount.
                let between = |(from, was): (f64, f64)| {
                    let [was, target, wait] = [was, target, wait].map(f64::ln_1p);
                    from + (nodes - from) * (was - target) / (was - wait)
                };
                let exact = last.map_or(0.0, between);
                return if self.is_retiring {
                    (exact + 1e-9).floor()
                } else {
                    (exact - 1e-9).ceil()
                };
            }
            last = Some((nodes, wait));
        }
        f64::INFINITY
    }

    fn as_logged(&self) -> f64 {
        self.crossing(&vec![1; self.target.len()])
    }

    fn is_settled(&self, resampling: &Resampling) -> bool {
        let most = resampling.interval(|draw| self.crossing(draw)).map_or(0.0, |[_, most]| most);
        most.max(self.as_logged()).is_finite()
    }

    fn count(&self, resampling: &Resampling) -> NodeCount {
        let all = self.points.last().map(|(nodes, _)| *nodes).filter(|_| self.is_retiring);
        let whole = |nodes: f64| nodes.is_finite().then_some(nodes as u32).or(all);
        let interval = resampling.interval(|draw| self.crossing(draw));
        NodeCount { nodes: whole(self.as_logged()), interval: interval.map(|ends| ends.map(whole)) }
    }
}

/// Gives the scenario with `change` made to each pool that runs jobs, and by site the nodes that it changed.
/// It is told the nodes that the pool's widest job needs.
fn resized(
    scenario: &Scenario,
    figures: &Figures,
    change: impl Fn(&mut Pool, usize) -> usize,
) -> (Scenario, Vec<u32>) {
    let mut changed = scenario.clone();
    let resize = |Site { name, pools, workloads, .. }: &mut Site| {
        let of_pool = |pool: &mut Pool| {
            let widest = workloads.iter().filter(|own| own.pool == pool.name).filter_map(|own| {
                let sizes =
                    &figures.workloads[&format!("{name}/{}", own.name)].jobs.as_ref()?.by_size;
                Some(sizes.last()?.cpus[1].div_ceil(scenario.batch_of(own)?.1) as usize)
            });
            widest.max().map_or(0, |widest| change(pool, widest)) as u32
        };
        pools.iter_mut().map(of_pool).sum()
    };
    let nodes = changed.sites.iter_mut().map(resize).collect();
    (changed, nodes)
}

fn weeks(jobs: Option<&WaitFigures>) -> Weeks {
    jobs.map(|jobs| jobs.weeks.clone()).unwrap_or_default()
}

impl Hardware {
    /// `shared` has the figures with no sharing too.
    pub(super) fn of(
        scenario: &Scenario,
        shared: &Prediction,
        options: &Options,
    ) -> Result<Self, Error> {
        let figures = &shared.figures;
        let resampling = Resampling::new(weeks(figures.jobs.as_ref()).len(), options.seed);
        let (to_buy, to_retire) = rayon::join(
            || Self::to_buy(&scenario.alone(), figures, &resampling, options),
            || Self::to_retire(scenario, figures, &resampling, options),
        );
        Ok(Self { to_buy: to_buy?, to_retire: to_retire? })
    }

    /// With no sharing each site stands alone, so one prediction gives a point of every curve.
    fn to_buy(
        alone: &Scenario,
        figures: &Figures,
        resampling: &Resampling,
        options: &Options,
    ) -> Result<BTreeMap<String, NodeCount>, Error> {
        let with_jobs =
            figures.sites.iter().enumerate().filter(|(_, (_, site))| site.jobs.is_some());
        let curve = |(place, (name, site)): (usize, (&String, &sublet_engines::SiteFigures))| {
            let (points, target) =
                (vec![(0, weeks(site.jobs_alone.as_ref()))], weeks(site.jobs.as_ref()));
            (place, name.clone(), Curve { points, target, is_retiring: false })
        };
        let mut curves: Vec<_> = with_jobs.map(curve).collect();
        for share in ADDED {
            if curves.par_iter().all(|(.., curve)| curve.is_settled(resampling)) {
                break;
            }
            let (larger, added) = resized(alone, figures, |pool, _| {
                pool.add_nodes((share * pool.nodes.len() as f64).ceil() as usize)
            });
            if curves.iter().any(|(place, _, curve)| {
                curve.points.iter().all(|(nodes, _)| *nodes != added[*place])
            }) {
                let sites = predict(&larger, options)?.figures.sites;
                for (place, name, curve) in &mut curves {
                    curve.points.push((added[*place], weeks(sites[&*name].jobs.as_ref())));
                }
            }
        }
        Ok(curves.into_iter().map(|(_, name, curve)| (name, curve.count(resampling))).collect())
    }

    /// Each pool keeps what its widest job needs, and gives up a like share of the rest.
    fn to_retire(
        scenario: &Scenario,
        figures: &Figures,
        resampling: &Resampling,
        options: &Options,
    ) -> Result<NodeCount, Error> {
        let (points, target) =
            (vec![(0, weeks(figures.jobs.as_ref()))], weeks(figures.jobs_alone.as_ref()));
        let mut curve = Curve { points, target, is_retiring: true };
        for share in RETIRED {
            if curve.is_settled(resampling) {
                break;
            }
            let (smaller, retired) = resized(scenario, figures, |pool, widest| {
                let (in_service, all) = (pool.nodes_in_service(), pool.nodes.len());
                let retired = (share * in_service.saturating_sub(widest) as f64).round() as usize;
                pool.out_of_service = (all - in_service + retired) as f64 / all as f64;
                retired
            });
            let retired = retired.iter().sum();
            if curve.points.iter().all(|(nodes, _)| *nodes != retired) {
                curve
                    .points
                    .push((retired, weeks(predict(&smaller, options)?.figures.jobs.as_ref())));
            }
        }
        Ok(curve.count(resampling))
    }
}
