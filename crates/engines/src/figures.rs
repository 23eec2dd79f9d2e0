//! From what workloads held to what that cost. Predicted, replayed and measured runs are all
//! priced here.

use std::collections::BTreeMap;

use serde::Serialize;
use sublet_scenario::{Scenario, Site, Workload};

use crate::WaitFigures;

/// Mean costs per second.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Costs {
    /// Penalties for missing nodes.
    pub violation: f64,
    /// The price of borrowed nodes.
    pub remote: f64,
    /// Penalties for the time that nodes take to be set up.
    pub reallocation: f64,
    /// What it costs to own and to run the nodes.
    pub operating: f64,
    /// The terms that the scenario adds, as `costs.extra`.
    pub extra: f64,
    /// All of them together.
    pub total: f64,
}

impl Costs {
    fn add(&mut self, other: Self) {
        self.violation += other.violation;
        self.remote += other.remote;
        self.reallocation += other.reallocation;
        self.operating += other.operating;
        self.extra += other.extra;
        self.total += other.total;
    }

    /// The costs that make up the total, each with its name.
    pub fn parts(&self) -> Vec<(&'static str, f64)> {
        vec![
            ("violation", self.violation),
            ("remote", self.remote),
            ("reallocation", self.reallocation),
            ("operating", self.operating),
            ("extra", self.extra),
        ]
    }
}

/// A federation's costs: in all, by site and by workload.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Figures {
    /// In all.
    #[serde(flatten)]
    pub costs: Costs,
    /// What became of all jobs, where there are queues of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs: Option<WaitFigures>,
    /// The same with no sharing, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs_alone: Option<WaitFigures>,
    /// By the site's name.
    pub sites: BTreeMap<String, SiteFigures>,
    /// By `site/workload`.
    pub workloads: BTreeMap<String, WorkloadFigures>,
}

/// One site's share.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SiteFigures {
    /// The costs of its workloads, and of operating its nodes.
    #[serde(flatten)]
    pub costs: Costs,
    /// Its nodes that guests hold, on average.
    pub lent: f64,
    /// The nodes that its workloads hold elsewhere, on average.
    pub borrowed: f64,
    /// Its total with no sharing, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alone: Option<f64>,
    /// `alone` less its total: negative if sharing costs it more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saving: Option<f64>,
    /// What became of its jobs, where there are queues of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs: Option<WaitFigures>,
    /// The same with no sharing, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs_alone: Option<WaitFigures>,
}

/// One workload's share.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct WorkloadFigures {
    /// Its costs.
    #[serde(flatten)]
    pub costs: Costs,
    /// Nodes missing, on average.
    pub short: f64,
    /// Nodes borrowed, on average.
    pub borrowed: f64,
    /// Home nodes gained per second.
    pub local_moves: f64,
    /// Borrowed nodes gained per second.
    pub remote_moves: f64,
    /// If it is a queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueFigures>,
    /// If it has a quorum.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<JobFigures>,
    /// What became of its jobs, where there are queues of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs: Option<WaitFigures>,
    /// The same with no sharing, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs_alone: Option<WaitFigures>,
}

/// A queue's means, per period. Its utility is its own, and no part of the costs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct QueueFigures {
    /// Revenue, less penalties and the costs of nodes and starts.
    pub utility: f64,
    /// The nodes that it held.
    pub capacity: f64,
    /// The jobs that it ran.
    pub run: f64,
    /// Those that were waiting beyond the agreement.
    pub late: f64,
    /// Those that passed the time limit.
    pub lost: f64,
}

/// A quorum's means.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct JobFigures {
    /// The steps that it finishes in a second.
    pub steps: f64,
    /// The tasks that it moves in a second.
    pub replacements: f64,
}

/// What a workload that sizes itself did, per second.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct WorkRates {
    /// Periods, and the sums over them of the fields of `QueueFigures`.
    pub periods: [f64; 6],
    pub steps: f64,
    pub replacements: f64,
}

impl WorkRates {
    pub fn of_period(period: &sublet_sizing::Period) -> Self {
        Self {
            periods: [
                1.0,
                period.utility,
                period.capacity.into(),
                period.run as f64,
                period.late as f64,
                period.lost as f64,
            ],
            ..Self::default()
        }
    }

    pub fn add(&mut self, other: &Self, weight: f64) {
        self.periods.iter_mut().zip(other.periods).for_each(|(sum, rate)| *sum += weight * rate);
        self.steps += weight * other.steps;
        self.replacements += weight * other.replacements;
    }

    fn queue(&self) -> QueueFigures {
        let [_, utility, capacity, run, late, lost] =
            self.periods.map(|sum| sum / self.periods[0].max(1e-300));
        QueueFigures { utility, capacity, run, late, lost }
    }
}

/// What one workload had and did, per second.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[expect(missing_docs, reason = "the fields are those of WorkloadFigures")]
pub struct WorkloadUsage {
    pub short: f64,
    pub borrowed: f64,
    pub local_moves: f64,
    pub remote_moves: f64,
    /// Nodes that it took from other workloads.
    pub busy_moves: f64,
    /// What it paid its lenders.
    pub rent: f64,
    pub extra: f64,
    pub work: WorkRates,
    /// The time by which its moves took longer than the scenario says. In the model only jobs make
    /// them differ: a node is drained first, or is set up already.
    pub overrun: f64,
}

/// What a federation had and did, in the scenario's order of sites and workloads.
#[derive(Debug, Clone, PartialEq)]
pub struct Usage {
    /// For each workload.
    pub workloads: Vec<WorkloadUsage>,
    /// For each site, the nodes that it lent on average.
    pub lent: Vec<f64>,
    /// For each site, what it paid to run its busy nodes.
    pub running: Vec<f64>,
}

impl Usage {
    /// Counts what a workload did over this many seconds.
    pub fn add_work(&mut self, workload: usize, work: &crate::replay::Work, seconds: f64) {
        let rates = &mut self.workloads[workload].work;
        work.periods
            .iter()
            .for_each(|period| rates.add(&WorkRates::of_period(period), 1.0 / seconds));
        rates.steps += work.steps.len() as f64 / seconds;
        rates.replacements +=
            work.steps.windows(2).filter(|pair| pair[0].nodes != pair[1].nodes).count() as f64
                / seconds;
    }

    /// For an estimate made of differences, which may come out just below zero.
    pub fn raise_to_zero(&mut self) {
        let counts = self.workloads.iter_mut().flat_map(|usage| {
            let WorkloadUsage {
                short,
                borrowed,
                local_moves,
                remote_moves,
                busy_moves,
                rent,
                extra,
                ..
            } = usage;
            [short, borrowed, local_moves, remote_moves, busy_moves, rent, extra]
        });
        counts
            .chain(&mut self.lent)
            .chain(&mut self.running)
            .for_each(|count| *count = count.max(0.0));
    }

    /// Nothing yet, for this scenario.
    pub fn zero(scenario: &Scenario) -> Self {
        let workloads = scenario.sites.iter().map(|site| site.workloads.len()).sum();
        Self {
            workloads: vec![WorkloadUsage::default(); workloads],
            lent: vec![0.0; scenario.sites.len()],
            running: vec![0.0; scenario.sites.len()],
        }
    }

    /// Adds a multiple of another.
    pub fn add(&mut self, other: &Self, weight: f64) {
        for (sum, other) in self.workloads.iter_mut().zip(&other.workloads) {
            sum.short += weight * other.short;
            sum.borrowed += weight * other.borrowed;
            sum.local_moves += weight * other.local_moves;
            sum.remote_moves += weight * other.remote_moves;
            sum.busy_moves += weight * other.busy_moves;
            sum.overrun += weight * other.overrun;
            sum.rent += weight * other.rent;
            sum.extra += weight * other.extra;
            sum.work.add(&other.work, weight);
        }
        for (sum, other) in
            self.lent.iter_mut().zip(&other.lent).chain(self.running.iter_mut().zip(&other.running))
        {
            *sum += weight * other;
        }
    }

    /// Prices it, in all.
    pub fn costs(&self, scenario: &Scenario) -> Costs {
        let mut costs = Costs::default();
        let workloads = scenario.sites.iter().flat_map(|site| &site.workloads);
        for (workload, usage) in workloads.zip(&self.workloads) {
            costs.add(usage.costs(workload));
        }
        scenario
            .sites
            .iter()
            .zip(&self.running)
            .for_each(|(site, running)| costs.add(operating(site, *running)));
        costs
    }

    /// Prices it.
    pub fn figures(&self, scenario: &Scenario) -> Figures {
        let mut figures = Figures { costs: self.costs(scenario), ..Figures::default() };
        let mut usages = self.workloads.iter();
        for ((site, lent), running) in scenario.sites.iter().zip(&self.lent).zip(&self.running) {
            let mut sum = SiteFigures {
                costs: operating(site, *running),
                lent: *lent,
                ..SiteFigures::default()
            };
            for (workload, usage) in site.workloads.iter().zip(&mut usages) {
                let WorkloadUsage { short, borrowed, local_moves, remote_moves, .. } = *usage;
                let costs = usage.costs(workload);
                sum.costs.add(costs);
                sum.borrowed += borrowed;
                figures.workloads.insert(
                    format!("{}/{}", site.name, workload.name),
                    WorkloadFigures {
                        costs,
                        short,
                        borrowed,
                        local_moves,
                        remote_moves,
                        queue: workload.queue.map(|_| usage.work.queue()),
                        job: workload.quorum.as_ref().map(|_| JobFigures {
                            steps: usage.work.steps,
                            replacements: usage.work.replacements,
                        }),
                        ..WorkloadFigures::default()
                    },
                );
            }
            figures.sites.insert(site.name.clone(), sum);
        }
        figures
    }
}

/// What a site pays for its nodes, whatever they do.
pub(crate) fn owning(site: &Site) -> f64 {
    site.pools.iter().map(|pool| pool.costs.node * pool.nodes.len() as f64).sum()
}

fn operating(site: &Site, running: f64) -> Costs {
    let operating = owning(site) + running;
    Costs { operating, total: operating, ..Costs::default() }
}

impl WorkloadUsage {
    /// The time that its moves take by the scenario.
    pub fn nominal_moving(&self, workload: &Workload) -> f64 {
        let times = &workload.costs;
        times.local_move * self.local_moves
            + times.remote_move * self.remote_moves
            + times.busy_move * self.busy_moves
    }

    fn costs(&self, workload: &Workload) -> Costs {
        let (violation, remote, extra) = (workload.penalty * self.short, self.rent, self.extra);
        let reallocation = workload.penalty * (self.nominal_moving(workload) + self.overrun);
        Costs {
            violation,
            remote,
            reallocation,
            operating: 0.0,
            extra,
            total: violation + remote + reallocation + extra,
        }
    }
}
