//! An emulated parallel job, slowed by its scenario's disturbances and noise.

use rand::RngExt;
use rand_distr::StandardNormal;
use serde::Serialize;
use sublet_policy::Seed;
use sublet_scenario::Quorum;

use crate::Times;
use crate::mapping::site_of;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Step {
    /// From 1, and on through the job's repeats.
    pub number: u64,
    /// Seconds on the job's clock.
    pub start: f64,
    pub end: f64,
    pub nodes: Vec<String>,
    #[serde(skip)]
    pub times: Times,
}

#[derive(Debug, Clone)]
pub struct Job {
    seed: Seed,
    ticks: u64,
    done: u64,
    /// When the last step ended, unless the job has had to wait since.
    free_since: Option<f64>,
    running: Option<Step>,
}

impl Job {
    pub fn new(seed: Seed, site: &str, workload: &str) -> Self {
        Self {
            seed: seed.of("noise").of(site).of(workload),
            ticks: 0,
            done: 0,
            free_since: None,
            running: None,
        }
    }

    /// The seconds between ticks, which is less than a step takes.
    pub fn period(quorum: &Quorum) -> f64 {
        quorum.compute / 2.0
    }

    /// Moves its clock on, and gives the step that has ended.
    pub fn tick(&mut self, quorum: &Quorum) -> Option<Step> {
        self.ticks += 1;
        let now = self.now(quorum);
        let step = self.running.take_if(|step| step.end <= now)?;
        (self.done, self.free_since) = (step.number, Some(step.end));
        Some(step)
    }

    fn now(&self, quorum: &Quorum) -> f64 {
        self.ticks.saturating_sub(1) as f64 * Self::period(quorum)
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Starts the next step, if every task has a node.
    pub fn start(&mut self, quorum: &Quorum, nodes: Option<Vec<String>>) {
        let start = self.free_since.take().unwrap_or(self.now(quorum));
        let Some(nodes) = nodes else { return };
        let (number, step, rng) =
            (self.done + 1, self.done % quorum.steps + 1, &mut self.seed.nth(self.done).stream());
        let disturbed = |ends: &[&String], usual: f64| {
            let now = quorum.disturbances.iter().filter(|disturbance| {
                (disturbance.step..disturbance.until.unwrap_or(u64::MAX)).contains(&step)
            });
            now.filter(|disturbance| {
                disturbance.nodes.len() == ends.len()
                    && ends.iter().all(|end| disturbance.nodes.contains(end))
            })
            .fold(usual, |value, disturbance| value.min(disturbance.value))
        };
        let mut noisy =
            |seconds: f64| seconds * libm::exp(quorum.noise * rng.sample::<f64, _>(StandardNormal));
        let compute: Vec<f64> =
            nodes.iter().map(|node| noisy(quorum.compute / disturbed(&[node], 1.0))).collect();
        let communicate = quorum.links.iter().map(|[a, b]| {
            let link = quorum.network.link(site_of(&nodes[*a]), site_of(&nodes[*b]));
            link.delay
                + noisy(
                    8.0 * quorum.transfer / disturbed(&[&nodes[*a], &nodes[*b]], link.bandwidth),
                )
        });
        let times = Times { communicate: communicate.collect(), compute };
        let length: f64 = [&times.compute, &times.communicate]
            .iter()
            .map(|all| all.iter().copied().fold(0.0, f64::max))
            .sum();
        self.running = Some(Step { number, start, end: start + length, nodes, times });
    }
}
