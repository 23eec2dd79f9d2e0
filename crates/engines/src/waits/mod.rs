//! From what became of each job to how long jobs waited. Predicted and measured runs are both summed here.

mod detail;
mod weeks;

use serde::Serialize;
use sublet_batch::{Job, Jobs, Record};
use sublet_scenario::Scenario;
use sublet_scenario::units::{Micros, micros, seconds};

pub use self::detail::{JobDetail, JobRow};
pub use self::weeks::{Resampling, Weeks};
use crate::Figures;

/// A job that is shorter counts as this long in its slowdown.
const SHORT_JOB: f64 = 10.0;

/// What became of a set of jobs. Times are seconds.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct WaitFigures {
    /// The jobs that were replayed.
    pub count: u64,
    /// Those that were left out, since they need more than their home pool has.
    pub too_large: u64,
    /// Those of them that the nodes which their site may borrow could run.
    pub too_large_but_fit_shared: u64,
    /// From submission to the start of the run that finished.
    pub wait_mean: f64,
    /// The median of that, by nearest rank.
    pub wait_p50: f64,
    /// What 95% of jobs waited at most.
    pub wait_p95: f64,
    /// The time from submission to end over the logged run time, which counts as 10 s at least.
    pub slowdown_mean: f64,
    /// Runs that were killed.
    pub killed: u64,
    /// The work in them.
    pub lost_cpu_seconds: f64,
    /// Jobs whose finished run used a borrowed node.
    pub ran_elsewhere: u64,
    /// Replayed jobs that never got the nodes to finish. No other figure has them.
    #[serde(skip_serializing_if = "is_none")]
    pub unfinished: u64,
    /// The mean wait that the log recorded for the same jobs, if it did for most of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recorded_wait_mean: Option<f64>,
    /// And their median.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recorded_wait_p50: Option<f64>,
    /// 95% of the means of other draws of the same weeks lie in it. It takes three weeks or more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_mean_interval: Option<[f64; 2]>,
    /// Likewise, for the mean wait less that with no sharing, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_change_interval: Option<[f64; 2]>,
    /// Smallest first.
    pub by_size: Vec<SizeBand>,
    #[doc(hidden)]
    #[serde(skip)]
    pub weeks: Weeks,
}

impl WaitFigures {
    /// Of jobs that a cluster ran, each with its wait and its run time. `None` if there are none.
    #[doc(hidden)]
    pub fn of_log(jobs: &[[f64; 2]]) -> Option<Self> {
        let mut waits = Vec::from_iter(jobs.iter().map(|[wait, _]| micros(*wait)));
        let mean = |of: fn(&[f64; 2]) -> f64| jobs.iter().map(of).sum::<f64>() / jobs.len() as f64;
        (!jobs.is_empty()).then(|| Self {
            count: jobs.len() as u64,
            wait_mean: mean(|[wait, _]| *wait),
            wait_p50: nearest_rank(&mut waits, 0.5),
            wait_p95: nearest_rank(&mut waits, 0.95),
            slowdown_mean: mean(|[wait, ran]| slowdown(wait + ran, *ran)),
            ..Self::default()
        })
    }
}

/// The finished jobs within a range of sizes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SizeBand {
    /// The fewest and the most CPUs.
    pub cpus: [u32; 2],
    /// How many there are.
    pub count: u64,
    /// Their mean wait.
    pub wait_mean: f64,
}

/// One workload's jobs, and what became of them.
#[derive(Debug, Clone, Copy)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Played<'a> {
    pub jobs: &'a Jobs<'a>,
    pub record: &'a Record,
}

fn is_none(count: &u64) -> bool {
    *count == 0
}

/// Each band ends at a power of four.
fn band_of(cpus: u32) -> usize {
    cpus.saturating_sub(1).checked_ilog2().map_or(0, |power| power as usize / 2 + 1)
}

fn slowdown(stay: f64, run_time: f64) -> f64 {
    (stay / run_time.max(SHORT_JOB)).max(1.0)
}

fn nearest_rank(waits: &mut [Micros], share: f64) -> f64 {
    let rank = ((share * waits.len() as f64 - 1e-9).ceil() as usize).max(1);
    if waits.is_empty() { 0.0 } else { seconds(*waits.select_nth_unstable(rank - 1).1) }
}

impl WaitFigures {
    fn of(scenario: &Scenario, all: &[Played<'_>], resampling: &Resampling) -> Self {
        let mut sum = Self { weeks: Weeks::of(scenario), ..Self::default() };
        let (warm_up, mut waits, mut recorded) = (micros(scenario.warm_up), Vec::new(), Vec::new());
        let (counts, mut bands) = (|job: &Job| job.submitted >= warm_up, [SizeBand::default(); 18]);
        for Played { jobs, record } in all {
            for left_out in jobs.too_large.iter().filter(|left_out| counts(&left_out.job)) {
                sum.too_large += 1;
                sum.too_large_but_fit_shared += u64::from(left_out.fits_shared);
            }
            for run in record
                .runs
                .iter()
                .filter(|run| run.is_killed && counts(&jobs.all[run.job as usize]))
            {
                sum.killed += 1;
                sum.lost_cpu_seconds +=
                    f64::from(jobs.all[run.job as usize].cpus) * seconds(run.end - run.start);
            }
            for (job, finish) in
                jobs.all.iter().zip(&record.finishes).filter(|(job, _)| counts(job))
            {
                sum.count += 1;
                let Some(finish) = finish else { continue };
                let wait = seconds(*waits.push_mut(finish.start - job.submitted));
                sum.wait_mean += wait;
                sum.slowdown_mean +=
                    slowdown(seconds(finish.end - job.submitted), seconds(job.run_time));
                sum.ran_elsewhere += u64::from(finish.is_elsewhere);
                sum.weeks.add(job.submitted - warm_up, wait);
                let band = &mut bands[band_of(job.cpus)];
                let least = if band.count == 0 { job.cpus } else { band.cpus[0].min(job.cpus) };
                *band = SizeBand {
                    cpus: [least, band.cpus[1].max(job.cpus)],
                    count: band.count + 1,
                    wait_mean: band.wait_mean + wait,
                };
                recorded.extend(jobs.logged(job).waited.map(|wait| micros(wait.into())));
            }
        }
        let (finished, used) =
            (waits.len().max(1) as f64, bands.into_iter().filter(|band| band.count > 0));
        let is_recorded = 2 * recorded.len() > waits.len();
        Self {
            unfinished: sum.count - waits.len() as u64,
            wait_mean: sum.wait_mean / finished,
            wait_p50: nearest_rank(&mut waits, 0.5),
            wait_p95: nearest_rank(&mut waits, 0.95),
            slowdown_mean: sum.slowdown_mean / finished,
            recorded_wait_mean: is_recorded.then(|| {
                recorded.iter().copied().map(seconds).sum::<f64>() / recorded.len() as f64
            }),
            recorded_wait_p50: is_recorded.then(|| nearest_rank(&mut recorded, 0.5)),
            wait_mean_interval: resampling.interval(|draw| sum.weeks.mean(draw)),
            by_size: used
                .map(|band| SizeBand { wait_mean: band.wait_mean / band.count as f64, ..band })
                .collect(),
            ..sum
        }
    }

    /// Less is better. A job that never runs is in no wait, so those come first.
    #[doc(hidden)]
    pub fn rank(&self) -> (u64, f64) {
        (self.too_large + self.unfinished, self.wait_mean)
    }

    /// The 95% interval of its mean wait less another's on the same logs, each draw of weeks being the same for both.
    #[doc(hidden)]
    pub fn change_from(&self, other: &Self, resampling: &Resampling) -> Option<[f64; 2]> {
        let change = |draw: &[u32]| self.weeks.mean(draw) - other.weeks.mean(draw);
        resampling.interval(change).filter(|_| self.weeks.len() == other.weeks.len())
    }
}

impl Figures {
    /// `played` is in the scenario's order of workloads.
    #[doc(hidden)]
    pub fn add_jobs(&mut self, scenario: &Scenario, played: &[Played<'_>], seed: u64) {
        let resampling = Resampling::new(Weeks::of(scenario).len(), seed);
        let sum = |part: &[Played<'_>]| {
            (!part.is_empty()).then(|| WaitFigures::of(scenario, part, &resampling))
        };
        self.jobs = sum(played);
        for at_site in played.chunk_by(|one, other| one.jobs.home == other.jobs.home) {
            let (site, whole) = (&scenario.sites[at_site[0].jobs.home].name, sum(at_site));
            for one in at_site {
                let own =
                    if at_site.len() == 1 { whole.clone() } else { sum(std::slice::from_ref(one)) };
                self.workloads
                    .entry(format!("{site}/{}", one.jobs.workload.name))
                    .or_default()
                    .jobs = own;
            }
            self.sites.entry(site.clone()).or_default().jobs = whole;
        }
    }

    pub(crate) fn add_jobs_alone(&mut self, alone: Self, seed: u64) {
        let resampling =
            Resampling::new(self.jobs.as_ref().map_or(0, |jobs| jobs.weeks.len()), seed);
        let sites = self.sites.values_mut().zip(alone.sites.into_values());
        let workloads = self.workloads.values_mut().zip(alone.workloads.into_values());
        let all = [(&mut self.jobs, &mut self.jobs_alone, alone.jobs)]
            .into_iter()
            .chain(sites.map(|(site, alone)| (&mut site.jobs, &mut site.jobs_alone, alone.jobs)))
            .chain(workloads.map(|(own, alone)| (&mut own.jobs, &mut own.jobs_alone, alone.jobs)));
        for (shared, slot, alone) in all {
            if let Some((shared, alone)) = shared.as_mut().zip(alone.as_ref()) {
                shared.wait_change_interval = shared.change_from(alone, &resampling);
            }
            *slot = alone;
        }
    }
}

pub(crate) fn warnings(figures: &Figures) -> Vec<String> {
    let warning = |(name, own): (&String, &crate::WorkloadFigures)| match own.jobs.as_ref()? {
        jobs if jobs.unfinished > 0 => Some(format!(
            "{name}: {} jobs never had their nodes for long enough to finish, and are in no wait",
            jobs.unfinished
        )),
        jobs if jobs.too_large > jobs.count => Some(format!(
            "{name}: most of its jobs are too large for its pool; check `nodes` and `per_node`"
        )),
        _ => None,
    };
    figures.workloads.iter().filter_map(warning).collect()
}
