//! From an observation to a verdict.
//!
//! A run is first held against the model's replay. What the model leaves out may still be right:
//! messages that cross, a network, faults. So the real ledgers then play the same load in virtual time,
//! and whatever lies between their runs and the model's is right too.

mod audit;
mod band;
mod checks;
mod describe;
mod jobs;

use rayon::prelude::*;
use sublet_results::{Check, Validation};
use sublet_scenario::{PolicyKey, Scenario, Stage};

use self::band::{Band, Readings};
use self::checks::Comparison;
pub(crate) use self::describe::cost_error;
use crate::forecast::fixed_cost;
use crate::measure::Outcome;
use crate::{
    Conditions, Error, Forecast, Lag, Observation, Outage, Plan, Roster, rehearse, schedule,
};

/// Real seconds by which news may reach the observer late, on a machine that keeps pace.
const BLUR: std::ops::Range<f64> = 0.002..0.010;
/// Real seconds of delay that are enough to change the order of messages, and too few to cost anything.
const SHUFFLE: f64 = 20e-6;
/// Real seconds that sites may take to find each other after a fault.
const RECOVERY: f64 = 3.0;
/// The events that all the rehearsals of one run may play together.
const REHEARSED_EVENTS: usize = 50_000;
const MOST_FAILURES: usize = 5;

pub struct Judge<'a> {
    pub roster: &'a Roster<'a>,
    pub forecast: &'a Forecast,
    pub keys: &'a [PolicyKey],
    pub tolerance: f64,
}

struct Finding {
    failures: Vec<String>,
    /// What it found, if it passed.
    summary: String,
}

/// With four digits.
pub(crate) fn figure(number: f64) -> String {
    let decimals = if number.abs() > 1e-9 { 3.0 - number.abs().log10().floor() } else { 0.0 };
    format!("{:.*}", decimals.clamp(0.0, 9.0) as usize, number + 0.0)
}

fn all_pass(findings: &[Finding]) -> bool {
    findings.iter().all(|finding| finding.failures.is_empty())
}

impl Judge<'_> {
    /// Plays a plan into ledgers that read `served`, and judges them. On a network or with faults they
    /// could be compared only with themselves, so the model is then held against a second run, with none.
    pub fn virtual_run(&self, plan: &Plan, served: &Scenario) -> Result<Validation, Error> {
        let (experiment, luck) = (&self.roster.scenario.experiment, plan.script.seed);
        let services: &[&str] =
            if served.market.is_some() { &["market", "registry"] } else { &["registry"] };
        let (wiring, outages) = (experiment.wiring.clone(), schedule(self.roster, plan, services)?);
        let conditions =
            Conditions { wiring, outages, luck, keeps_decisions: true, ..Conditions::default() };
        let play = |conditions| rehearse(self.roster, served, &plan.script, conditions).0;
        let ideal = Conditions::default();
        let (seen, control) =
            rayon::join(|| play(&conditions), || (!experiment.is_ideal()).then(|| play(&ideal)));
        Ok(self.judge(plan, Stage::Virtual, &seen, control.as_ref()))
    }

    pub fn verdict(&self, plan: &Plan, stage: Stage, seen: &Observation) -> Validation {
        self.judge(plan, stage, seen, None)
    }

    fn judge(
        &self,
        plan: &Plan,
        stage: Stage,
        seen: &Observation,
        control: Option<&Observation>,
    ) -> Validation {
        let outcome = Outcome::of_run(self.roster, &plan.script, seen);
        let compared = control.map(|control| Outcome::of_run(self.roster, &plan.script, control));
        let compared = compared.as_ref().unwrap_or(&outcome);
        let readings = Readings::of(self.roster, compared, plan.duration);
        let findings = |band: &Band, blur: f64, disorder: f64| {
            let (roster, duration, tolerance) = (self.roster, plan.duration, self.tolerance);
            let against = Comparison {
                roster,
                outcome: compared,
                readings: &readings,
                band,
                duration,
                tolerance,
                blur,
            };
            let mut workloads = against.workloads();
            workloads.failures.extend(self.false_accounts(plan, seen, &outcome, blur));
            let jobs = roster.scenario.has_jobs().then(|| against.jobs());
            let all =
                [against.costs(), workloads, against.usable(), self.safety(plan, seen, disorder)];
            Vec::from_iter(all.into_iter().chain(jobs))
        };

        let model = Readings::of(
            self.roster,
            &Outcome::of_model(&plan.replay, plan.duration),
            plan.duration,
        );
        let mut band = Band { runs: vec![model], margin: 0.0 };
        let (blur, worst) = seen.lag.as_ref().map_or((0.0, 0.0), |lag| {
            (
                (2.0 * lag.mean()).clamp(BLUR.start, BLUR.end) * plan.speedup,
                lag.worst() * plan.speedup,
            )
        });
        let mut found = findings(&band, blur, blur + worst + 1e-9);
        let mut basis =
            String::from(if control.is_some() { "with no network or faults, " } else { "" });
        let mut fell_behind = false;
        if !all_pass(&found) {
            let mut rehearsals = self.rehearsals(plan, seen, None);
            if seen.lag.is_none() || self.roster.scenario.experiment.is_ideal() {
                let fixed = fixed_cost(self.roster.scenario);
                let events = plan.events;
                rehearsals.iter_mut().for_each(|run| run.keep_near(&band.runs[0], events, fixed));
                basis += "allowing for messages that cross, ";
            } else {
                band.margin = 0.5;
                basis += "against the ledgers under the same conditions, ";
            }
            band.runs.extend(rehearsals);
            found = findings(&band, blur, blur + worst + 1e-9);
        }
        if let Some(lag) = seen.lag.as_ref().filter(|_| !all_pass(&found)) {
            band.runs.extend(self.rehearsals(plan, seen, Some(lag)));
            band.margin = band.margin.max(0.25);
            fell_behind = all_pass(&findings(&band, blur + worst, 10.0 * (blur + worst)));
        }
        found.insert(4, self.prediction());
        let names = ["costs", "workloads", "usable", "safety", "prediction", "jobs"];
        let mut run = self.describe(plan, stage, seen, &outcome, blur);
        for (name, Finding { mut failures, summary }) in names.into_iter().zip(found) {
            let more = failures.drain(failures.len().min(MOST_FAILURES)..).count();
            let detail = match failures.first() {
                None if ["safety", "prediction"].contains(&name) => summary,
                None => basis.clone() + &summary,
                Some(_) if more > 0 => format!("{}; and {more} more", failures.join("; ")),
                Some(_) => failures.join("; "),
            };
            run.checks.push(Check { name, passed: failures.is_empty(), detail });
            run.failures.extend(failures);
        }
        (run.passed, run.fell_behind) =
            (run.failures.is_empty(), fell_behind && run.checks[4].passed);
        run.runs.iter_mut().for_each(|only| only.passed = run.passed);
        run
    }

    /// What the real ledgers make of a run's load, with messages in other orders. For a live run they
    /// meet its network and faults, and with `lag` its delays too.
    fn rehearsals(&self, plan: &Plan, seen: &Observation, lag: Option<&Lag>) -> Vec<Readings> {
        let (scenario, script) = (self.roster.scenario, &plan.script);
        let most = if seen.lag.is_some() { 24 } else { 2 };
        let count = (REHEARSED_EVENTS / (plan.events * scenario.sites.len()).max(1)).clamp(2, most);
        let rehearsal = |number: usize| {
            let part = number as f64 / (count - 1) as f64;
            let (luck, shuffle) = (number as u64, part * SHUFFLE);
            let mut conditions = Conditions { luck, lag: shuffle, ..Conditions::default() };
            if seen.lag.is_some() {
                let mended = |outage: &Outage| Outage {
                    until: outage.until + part * RECOVERY * plan.speedup,
                    ..outage.clone()
                };
                conditions.outages = seen.outages.iter().map(mended).collect();
                conditions.wiring = scenario.experiment.wiring.clone();
                conditions.speedup = Some(plan.speedup);
            }
            if let Some(lag) = lag {
                conditions.lag = lag.mean() + part * (lag.worst() - lag.mean()) / 2.0;
                conditions.lateness = lag.steps.clone();
            }
            let (seen, _) = rehearse(self.roster, scenario, script, &conditions);
            Readings::of(self.roster, &Outcome::of_run(self.roster, script, &seen), plan.duration)
        };
        (0..count).into_par_iter().map(rehearsal).collect()
    }

    fn prediction(&self) -> Finding {
        let Forecast { predicted, long_run, allowance, .. } = self.forecast;
        let (ours, theirs) = (predicted.figures.costs.total, long_run.figures.costs.total);
        let percent =
            |cost: f64| 100.0 * cost / (theirs - fixed_cost(self.roster.scenario)).max(1e-9);
        let mut summary =
            format!("predicted {} for {} in the long run", figure(ours), figure(theirs));
        if percent(*allowance) < 100.0 {
            summary += &format!(
                ": {:.1}% apart, where {:.1}% is allowed",
                percent((ours - theirs).abs()),
                percent(*allowance)
            );
        }
        let gap = |name: &String| {
            (predicted.figures.workloads[name].costs.total
                - long_run.figures.workloads[name].costs.total)
                .abs()
        };
        let cause = match long_run.distance {
            Some(distance) if distance.total > (theirs - ours) / 2.0 && theirs > ours => Some(
                format!("; the model has no network, and this one adds {}", figure(distance.total)),
            ),
            _ => predicted
                .figures
                .workloads
                .keys()
                .max_by(|a, b| gap(a).total_cmp(&gap(b)))
                .map(|name| format!(", most of all for {name}")),
        };
        let failure = ((ours - theirs).abs() > *allowance)
            .then(|| summary.clone() + &cause.unwrap_or_default());
        let mut failures = Vec::from_iter(failure);
        if let Some((ours, theirs)) =
            predicted.figures.jobs.as_ref().zip(long_run.figures.jobs.as_ref())
        {
            let words = format!(
                "a mean wait of {} s for {} s",
                figure(ours.wait_mean),
                figure(theirs.wait_mean)
            );
            let is_off = (ours.wait_mean - theirs.wait_mean).abs()
                > self.tolerance * theirs.wait_mean.max(jobs::SHORT_WAIT);
            failures.extend(is_off.then(|| format!("predicted {words} in the long run")));
            summary += &format!("; {words}");
        }
        Finding { failures, summary }
    }
}
