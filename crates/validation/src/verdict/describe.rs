//! The figures of a validation, apart from its checks.

use sublet_engines::{Costs, Figures};
use sublet_results::{Delay, Harm, Record, RunSummary, Sample, Validation};
use sublet_scenario::Stage;

use super::Judge;
use crate::exercise::{exercised, happenings};
use crate::measure::{Outcome, holding_at, played, standings};
use crate::{Entry, Observation, Plan, work};

/// The differences of the costs together, as a share of the replayed total unless that is 0.
pub(crate) fn cost_error(measured: &Costs, replayed: &Costs) -> f64 {
    let parts = measured.parts().into_iter().zip(replayed.parts());
    share(parts.map(|((_, measured), (_, replayed))| (measured - replayed).abs()).sum(), replayed)
}

fn share(cost: f64, replayed: &Costs) -> f64 {
    if replayed.total > 0.0 { cost / replayed.total } else { cost }
}

impl Judge<'_> {
    pub(super) fn describe(
        &self,
        plan: &Plan,
        stage: Stage,
        seen: &Observation,
        outcome: &Outcome,
        blur: f64,
    ) -> Validation {
        let (roster, script, forecast) = (self.roster, &plan.script, self.forecast);
        let (measured, replayed) = (outcome.figures.clone(), plan.replay.figures.clone());
        let (standings, (queues, jobs)) = (standings(roster, seen), work::runs(roster, &seen.work));
        let transit =
            roster.scenario.experiment.wiring.wires().map(|wire| wire.delay + wire.jitter);
        let asking = 4.0 * (blur + transit.fold(0.0, f64::max));
        let exercised = exercised(roster, plan, self.keys, (seen, &standings), asking);
        let sample = |(time, replayed): (&f64, &Vec<_>)| Sample {
            time: time - script.start,
            live: standings.iter().map(|all| holding_at(all, *time)).collect(),
            replayed: replayed.clone(),
        };
        let (error, delay) =
            (cost_error(&measured.costs, &replayed.costs), self.delay(plan, seen, outcome));
        let mut warnings =
            [&plan.warnings[..], &forecast.predicted.warnings, &forecast.warnings].concat();
        if measured.sites.values().all(|site| site.borrowed == 0.0) {
            warnings.push(
                "nothing was borrowed, so this run shows little; try a longer --duration".into(),
            );
        }
        if delay.explains > self.tolerance / 2.0 {
            warnings
                .push("delays take up much of the tolerance at this pace; lower --speedup".into());
        }
        let record = Record {
            start: script.start,
            end: script.end,
            tenures: seen.tenures.clone(),
            events: happenings(roster, plan, seen),
            jobs: played(roster, seen).iter().flat_map(|played| played.rows()).collect(),
        };
        let (seed, totals) =
            (script.seed, [&replayed, &measured].map(|figures| figures.costs.total));
        Validation {
            passed: false,
            error,
            tolerance: self.tolerance,
            checks: Vec::new(),
            failures: Vec::new(),
            fell_behind: false,
            warnings,
            run: stage,
            faults: self.harm(plan, seen, outcome, [&measured, &replayed], blur),
            measured,
            replayed,
            predicted: forecast.predicted.clone(),
            long_run: forecast.long_run.clone(),
            exercised,
            range: plan.range,
            duration: plan.duration,
            speedup: plan.speedup,
            events: plan.events,
            spread_events: script.spread,
            delay,
            queues,
            jobs,
            runs: vec![RunSummary {
                seed,
                passed: false,
                error,
                replayed: totals[0],
                measured: totals[1],
                record,
            }],
            seed,
            samples: plan.sample_times.iter().zip(&plan.replay.holdings).map(sample).collect(),
        }
    }

    /// It counts half a mean delay for each home node gained, and two for each that was borrowed.
    fn delay(&self, plan: &Plan, seen: &Observation, outcome: &Outcome) -> Delay {
        let lag = seen.lag.clone().unwrap_or_default();
        let workloads = self.roster.workloads.iter().zip(&outcome.usage.workloads);
        let waits = workloads.map(|(member, usage)| {
            member.spec.penalty * (usage.local_moves / 2.0 + 2.0 * usage.remote_moves)
        });
        let cost = waits.sum::<f64>() * lag.mean() * plan.speedup;
        Delay {
            mean_ms: 1000.0 * lag.mean(),
            worst_ms: 1000.0 * lag.worst(),
            explains: share(cost, &plan.replay.figures.costs),
        }
    }

    fn harm(
        &self,
        plan: &Plan,
        seen: &Observation,
        outcome: &Outcome,
        [measured, replayed]: [&Figures; 2],
        blur: f64,
    ) -> Option<Harm> {
        let unheard = self.roster.workloads.iter().enumerate().map(|(place, member)| {
            let counted = seen.books.get(place, Entry::Short) / plan.duration;
            member.spec.penalty * (outcome.usage.workloads[place].short - counted).max(0.0)
        });
        (!seen.outages.is_empty()).then(|| Harm {
            list: seen.outages.iter().map(|outage| outage.fault.clone()).collect(),
            cost: measured.costs.total - replayed.costs.total,
            unheard: unheard.sum(),
            accounts_agree: seen.breach.is_none()
                && self.false_accounts(plan, seen, outcome, blur).is_empty(),
        })
    }
}
