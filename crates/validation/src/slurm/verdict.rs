//! From Slurm's records of jobs to a verdict.

use std::collections::BTreeMap;

use sublet_batch::{Finish, JobRun, Jobs, Record};
use sublet_engines::replay::{Played, Usage};
use sublet_engines::{Figures, WaitFigures};
use sublet_results::{Check, SlurmRun, SlurmValidation};
use sublet_scenario::units::micros;

use super::{SlurmPlan, USUAL_TOLERANCE};
use crate::Roster;
use crate::verdict::{cost_error, figure};

/// Real seconds. Slurm records whole ones, so no smaller difference in a mean wait can be told.
const RESOLUTION: f64 = 1.0;

/// One run of a job. Times are whole real seconds, by Slurm's clock.
#[derive(Debug, Clone)]
pub struct Ran {
    /// Its place among its site's submissions.
    pub job: usize,
    pub submitted: i64,
    pub start: i64,
    pub end: i64,
    /// Each as the place of its owner and its name there, with the job's CPUs on it.
    pub nodes: Vec<(usize, String, u32)>,
    pub has_completed: bool,
}

#[derive(Debug, Clone)]
pub struct SlurmRecords {
    pub version: String,
    /// By site.
    pub runs: Vec<Vec<Ran>>,
    /// By the daemons' accounts, until the logs' end.
    pub usage: Usage,
    /// The real seconds by which a submission was late, at worst.
    pub lateness: f64,
}

/// A job that is requeued gets a new time of submission, so its first counts.
fn record(jobs: &Jobs<'_>, runs: &[Ran], speedup: f64) -> Record {
    let (mut record, mut submitted) = (Record::default(), BTreeMap::new());
    record.finishes.resize(jobs.all.len(), None);
    for run in runs {
        let Some(job) = jobs.all.get(run.job) else { continue };
        let first = *submitted.entry(run.job).or_insert(run.submitted.min(run.start));
        let [start, end] = [run.start, run.end]
            .map(|time| job.submitted + micros((time - first).max(0) as f64 * speedup));
        let is_elsewhere = run.nodes.iter().any(|(owner, ..)| *owner != jobs.home);
        if run.has_completed {
            record.finishes[run.job] = Some(Finish { start, end, is_elsewhere });
        }
        let nodes = run
            .nodes
            .iter()
            .filter_map(|(owner, name, cpus)| Some((jobs.layout.find(*owner, name)?, *cpus)));
        let (job, nodes, is_killed) = (run.job as u32, nodes.collect(), !run.has_completed);
        record.runs.push(JobRun { job, start, end: end.max(start), nodes, is_killed });
    }
    record
}

/// Jobs that did not finish just once, and machines that ran two clusters' jobs at a time.
fn breaches(all: &[&Jobs<'_>], runs: &[Vec<Ran>]) -> Vec<String> {
    let (mut breaches, mut machines) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (jobs, runs) in all.iter().zip(runs) {
        let (site, mut finishes) =
            (&jobs.layout.scenario.sites[jobs.home].name, vec![0; jobs.all.len()]);
        for run in runs {
            finishes
                .get_mut(run.job)
                .into_iter()
                .for_each(|count| *count += u32::from(run.has_completed));
            for (owner, node, _) in &run.nodes {
                machines.entry((*owner, node)).or_default().push((run.start, run.end, site));
            }
        }
        let wrong = finishes.iter().filter(|count| **count != 1).count();
        breaches.extend(
            (wrong > 0).then(|| format!("{site}: {wrong} of its jobs did not finish just once")),
        );
    }
    for ((_, node), mut runs) in machines {
        runs.sort();
        let mut busy_until = BTreeMap::new();
        let clash = runs.into_iter().find_map(|(start, end, site)| {
            busy_until
                .entry(site)
                .and_modify(|until: &mut i64| *until = end.max(*until))
                .or_insert(end);
            let other =
                busy_until.iter().find(|(other, until)| **other != site && **until > start)?.0;
            Some(format!("{node} ran jobs of {other} and of {site} at once"))
        });
        breaches.extend(clash);
    }
    breaches
}

fn waits(figures: &Figures) -> impl Iterator<Item = (&String, &WaitFigures)> {
    figures.sites.iter().filter_map(|(name, site)| Some((name, site.jobs.as_ref()?)))
}

fn check(name: &'static str, failures: &[String], otherwise: String) -> Check {
    let passed = failures.is_empty();
    Check { name, passed, detail: if passed { otherwise } else { failures.join("; ") } }
}

impl SlurmPlan {
    fn tolerance(&self) -> f64 {
        self.played.experiment.tolerance.unwrap_or(USUAL_TOLERANCE)
    }

    /// For each site, whether its mean wait is further from the model's than is allowed, and the words for that.
    fn compare(&self, measured: &Figures, model: &Figures) -> Vec<(bool, String)> {
        let compare =
            |((site, measured), (_, model)): ((&String, &WaitFigures), (_, &WaitFigures))| {
                let (measured, model) = (measured.wait_mean, model.wait_mean);
                let is_apart = (measured - model).abs()
                    > (self.tolerance() * measured).max(RESOLUTION * self.speedup);
                (
                    is_apart,
                    format!(
                        "{site}: a mean wait of {} s for {} s",
                        figure(measured),
                        figure(model)
                    ),
                )
            };
        waits(measured).zip(waits(model)).map(compare).collect()
    }

    fn warnings(&self, measured: &Figures, lateness: f64) -> Vec<String> {
        let is_blurred =
            |jobs: &WaitFigures| self.tolerance() * jobs.wait_mean < RESOLUTION * self.speedup;
        let blurred = waits(measured).filter(|(_, jobs)| is_blurred(jobs)).map(|(site, _)| {
            format!("{site}'s waits are short for Slurm's clock, so it may be off by {} s; lower --speedup to see more", self.speedup)
        });
        let apart = self.compare(measured, &self.predicted.figures).into_iter().filter(|it| it.0).map(|(_, words)| {
            format!("{words} in the file's own prediction, whose times are not rounded and whose moves are its own")
        });
        let was_shared = measured.jobs.as_ref().is_some_and(|jobs| jobs.ran_elsewhere > 0);
        let others = [
            (!was_shared).then(|| {
                "no job ran at another site, so the run shows nothing of sharing".to_owned()
            }),
            (lateness > 2.0 * RESOLUTION).then(|| {
                format!("jobs were submitted up to {lateness:.0} s late; lower --speedup")
            }),
        ];
        blurred.chain(apart).chain(others.into_iter().flatten()).collect()
    }

    pub fn judge(&self, seen: &SlurmRecords, seed: u64) -> SlurmValidation {
        let (scenario, roster) = (&self.played, Roster::new(&self.played));
        let all: Vec<&Jobs<'_>> = roster.workloads.iter().flat_map(|it| &it.jobs).collect();
        let records = Vec::from_iter(
            all.iter().zip(&seen.runs).map(|(jobs, runs)| record(jobs, runs, self.speedup)),
        );
        let played =
            Vec::from_iter(all.iter().zip(&records).map(|(jobs, record)| Played { jobs, record }));
        let mut measured = seen.usage.figures(scenario);
        measured.add_jobs(scenario, &played, seed);

        let (compared, breaches) =
            (self.compare(&measured, &self.replayed), breaches(&all, &seen.runs));
        let apart = Vec::from_iter(compared.into_iter().filter(|it| it.0).map(|it| it.1));
        let checks = vec![
            check("jobs", &apart, "each site's mean wait agrees with the replay's".into()),
            check(
                "safety",
                &breaches,
                "each job finished once, and no machine served two clusters at a time".into(),
            ),
        ];
        let passed = checks.iter().all(|check| check.passed);
        let wait_mean =
            waits(&measured).map(|(site, jobs)| (site.clone(), jobs.wait_mean)).collect();
        SlurmValidation {
            passed,
            error: cost_error(&measured.costs, &self.replayed.costs),
            tolerance: self.tolerance(),
            checks,
            failures: [apart, breaches].concat(),
            warnings: self.warnings(&measured, seen.lateness),
            slurm: seen.version.clone(),
            measured,
            replayed: self.replayed.clone(),
            predicted: self.predicted.clone(),
            duration: scenario.experiment.duration.unwrap_or_default(),
            speedup: self.speedup,
            runs: vec![SlurmRun { passed, wait_mean }],
            jobs: played.iter().flat_map(Played::rows).collect(),
        }
    }
}
