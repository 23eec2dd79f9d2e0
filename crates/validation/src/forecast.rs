//! A prediction, and what the real ledgers cost in the long run.
//!
//! Ledgers alone would need millions of events to pin their mean. So it is taken in two parts: the
//! simulator's mean over many runs, and the ledgers' difference from the simulator on the very same
//! loads, which varies little. An error of the simulator's is in both, and cancels.

use rayon::prelude::*;
use sublet_engines::replay::{Runs, Script, Usage, estimate};
use sublet_engines::{Costs, Engine, Options, Prediction, predict};
use sublet_results::LongRun;
use sublet_scenario::Scenario;

use crate::measure::Outcome;
use crate::plan::effort_per_second;
use crate::{Conditions, Error, Roster, rehearse};

/// The effort of one run of the ledgers. A recording is played whole, up to `WHOLE` times that.
const RUN_EFFORT: f64 = 500.0;
const WHOLE: f64 = 400.0;
const LONGER: f64 = 8.0;
const FIRST_MODEL_RUNS: usize = 32;
const FIRST_LEDGER_RUNS: usize = 16;
const MOST_RUNS: usize = 100_000;
/// A step of a ledger takes about as long as this many events of the simulator.
const EVENTS_IN_A_STEP: u64 = 200;

#[derive(Debug, Clone)]
pub struct Forecast {
    pub predicted: Prediction,
    pub long_run: LongRun,
    /// How far the predicted total may be from the long run's.
    pub(crate) allowance: f64,
    pub(crate) breach: Option<String>,
    pub warnings: Vec<String>,
}

/// What no policy can change. It is left out wherever a difference is weighed.
pub(crate) fn fixed_cost(scenario: &Scenario) -> f64 {
    Usage::zero(scenario).costs(scenario).total
}

fn movable_costs(scenario: &Scenario, usage: &Usage) -> Costs {
    let mut costs = usage.costs(scenario);
    costs.operating -= fixed_cost(scenario);
    costs.total -= fixed_cost(scenario);
    costs
}

/// Independent runs, and the work that they took in events of the simulator.
struct Tally {
    sum: Usage,
    totals: Vec<f64>,
    work: u64,
}

impl Tally {
    fn new(scenario: &Scenario) -> Self {
        Self { sum: Usage::zero(scenario), totals: Vec::new(), work: 0 }
    }

    /// `more` less `less` is one run's value.
    fn add(&mut self, scenario: &Scenario, more: &Usage, less: Option<&Usage>) {
        self.sum.add(more, 1.0);
        less.inspect(|less| self.sum.add(less, -1.0));
        self.totals
            .push(more.costs(scenario).total - less.map_or(0.0, |less| less.costs(scenario).total));
    }

    /// How many runs to have next for a half-width of `wanted`, if more can be afforded.
    fn next_count(&self, wanted: f64, most_work: u64) -> Option<usize> {
        let (runs, (_, half_width)) = (self.totals.len(), estimate(&self.totals));
        let affordable = (most_work as f64 * runs as f64 / self.work.max(1) as f64) as usize;
        let needed = (1.1 * runs as f64 * (half_width / wanted).powi(2)) as usize;
        let count = needed.clamp(runs + 8, 4 * runs + 8).min(affordable).min(MOST_RUNS);
        (half_width > wanted && count > runs).then_some(count)
    }
}

struct Study<'a> {
    roster: &'a Roster<'a>,
    served: &'a Scenario,
    runs: &'a Runs<'a>,
    /// Of the runs that ledgers play.
    length: f64,
    model: Tally,
    ledgers_less_model: Tally,
    /// The ledgers on the experiment's network, less those with none.
    distance: Tally,
    events: usize,
    breach: Option<String>,
}

impl Study<'_> {
    fn simulate(&mut self, count: usize) {
        let numbers: Vec<usize> = (self.model.totals.len()..count).collect();
        for numbers in numbers.chunks(256) {
            let simulate = |number: &usize| self.runs.simulate(*number, self.runs.length);
            for (usage, events) in numbers.par_iter().map(simulate).collect::<Vec<_>>() {
                self.model.add(self.roster.scenario, &usage, None);
                self.model.work += events;
            }
        }
    }

    fn play(&mut self, count: usize) {
        let (scenario, Self { roster, served, runs, length, .. }) = (self.roster.scenario, &*self);
        let wiring = &scenario.experiment.wiring;
        let play = |number: usize| {
            let script = runs.script(number, *length);
            let on = |wiring| {
                let conditions = Conditions { wiring, luck: script.seed, ..Conditions::default() };
                let (seen, steps) = rehearse(roster, served, &script, &conditions);
                (Outcome::of_run(roster, &script, &seen).usage, steps, seen.breach)
            };
            let ideal = (!wiring.is_ideal()).then(|| on(Default::default()).0);
            (runs.simulate(number, *length).0, on(wiring.clone()), ideal, script.steps.len())
        };
        let played: Vec<_> =
            (self.ledgers_less_model.totals.len()..count).into_par_iter().map(play).collect();
        for (model, (ledgers, steps, breach), ideal, events) in played {
            self.ledgers_less_model.add(scenario, &ledgers, Some(&model));
            self.ledgers_less_model.work += steps * EVENTS_IN_A_STEP;
            ideal.inspect(|ideal| self.distance.add(scenario, &ledgers, Some(ideal)));
            self.events += events;
            self.breach = self.breach.take().or(breach);
        }
    }

    /// A difference in short runs may be only in how they begin, so it is measured again in longer ones.
    fn lengthen_if_they_differ(&mut self, share: f64) {
        let (scenario, runs) = (self.roster.scenario, self.ledgers_less_model.totals.len());
        let gap = estimate(&self.ledgers_less_model.totals).0;
        if self.length < self.runs.length
            && gap.abs() > share * (self.total().0 - fixed_cost(scenario))
        {
            self.length = self.runs.length.min(LONGER * self.length);
            (self.ledgers_less_model, self.distance, self.events) =
                (Tally::new(scenario), Tally::new(scenario), 0);
            self.play(runs.div_ceil(2));
        }
    }

    /// The long-run total, and half the width of its 95% interval.
    fn total(&self) -> (f64, f64) {
        let [model, gap] =
            [&self.model, &self.ledgers_less_model].map(|tally| estimate(&tally.totals));
        (model.0 + gap.0, model.1.hypot(gap.1))
    }

    /// Says whether more runs could be afforded.
    fn narrow_to(&mut self, wanted: f64, most_work: u64) -> bool {
        let ledgers = self.ledgers_less_model.next_count(0.6 * wanted, most_work);
        ledgers.inspect(|count| self.play(*count));
        let taken = estimate(&self.ledgers_less_model.totals).1.min(0.6 * wanted);
        let model = self.model.next_count((wanted.powi(2) - taken.powi(2)).sqrt(), most_work);
        model.inspect(|count| self.simulate(*count));
        ledgers.or(model).is_some()
    }

    fn long_run(&self) -> LongRun {
        let scenario = self.roster.scenario;
        let mean_of = |tallies: &[&Tally]| {
            let mut usage = Usage::zero(scenario);
            tallies.iter().for_each(|tally| usage.add(&tally.sum, 1.0 / tally.totals.len() as f64));
            usage
        };
        let mut usage = mean_of(&[&self.model, &self.ledgers_less_model]);
        usage.raise_to_zero();
        let (figures, half_width) = (usage.figures(scenario), self.total().1);
        let distance = (!self.distance.totals.is_empty())
            .then(|| movable_costs(scenario, &mean_of(&[&self.distance])));
        let interval =
            [(figures.costs.total - half_width).max(0.0), figures.costs.total + half_width];
        LongRun {
            figures,
            interval,
            runs: self.ledgers_less_model.totals.len(),
            events: self.events,
            distance,
        }
    }
}

impl Forecast {
    pub fn new(scenario: &Scenario, options: &Options) -> Result<Self, Error> {
        Self::against(scenario, scenario, predict(scenario, options)?, options)
    }

    /// Logs are played once, so the long run is the ledgers on the very load that was predicted.
    fn of_jobs(
        scenario: &Scenario,
        served: &Scenario,
        predicted: Prediction,
        options: &Options,
    ) -> Result<Self, Error> {
        let (roster, script) =
            (Roster::new(scenario), Script::as_predicted(scenario, options.seed)?);
        let on = |wiring| {
            let conditions = Conditions { wiring, luck: script.seed, ..Conditions::default() };
            let seen = rehearse(&roster, served, &script, &conditions).0;
            (Outcome::of_run(&roster, &script, &seen), seen.breach)
        };
        let wiring = &scenario.experiment.wiring;
        let ((outcome, breach), ideal) = rayon::join(
            || on(wiring.clone()),
            || (!wiring.is_ideal()).then(|| on(Default::default()).0),
        );
        let distance = ideal.map(|ideal| {
            let mut added = outcome.usage.clone();
            added.add(&ideal.usage, -1.0);
            movable_costs(scenario, &added)
        });
        let (figures, total) = (outcome.figures.clone(), outcome.figures.costs.total);
        let events =
            script.steps.len() + figures.jobs.as_ref().map_or(0, |jobs| jobs.count as usize);
        let long_run = LongRun { figures, interval: [total; 2], runs: 1, events, distance };
        let allowance = 2.0 * options.precision * (total - fixed_cost(scenario)) + 1e-7;
        Ok(Self { predicted, long_run, allowance, breach, warnings: Vec::new() })
    }

    /// The long run of ledgers that read `served`, pinned well enough to judge this prediction.
    pub fn against(
        scenario: &Scenario,
        served: &Scenario,
        predicted: Prediction,
        options: &Options,
    ) -> Result<Self, Error> {
        if scenario.has_jobs() {
            return Self::of_jobs(scenario, served, predicted, options);
        }
        let effort = RUN_EFFORT * if scenario.recordings.is_some() { WHOLE } else { 1.0 };
        let (affordable, roster) = (effort / effort_per_second(scenario)?, Roster::new(scenario));
        let chance = predicted.intervals.filter(|_| predicted.engine == Engine::Simulate);
        let chance =
            chance.map_or(0.0, |intervals| intervals.total[1] - predicted.figures.costs.total);
        let has_luck = scenario.experiment.wiring.wires().any(|wire| wire.jitter + wire.loss > 0.0);
        let forecast = |runs: &Runs<'_>| {
            let [model, ledgers_less_model, distance] = [(); 3].map(|()| Tally::new(scenario));
            let (roster, length, events, breach) = (&roster, runs.length.min(affordable), 0, None);
            let mut study = Study {
                roster,
                served,
                runs,
                length,
                model,
                ledgers_less_model,
                distance,
                events,
                breach,
            };
            study.simulate(if runs.are_random() { FIRST_MODEL_RUNS } else { 1 });
            study.play(if runs.are_random() || has_luck { FIRST_LEDGER_RUNS } else { 1 });
            study.lengthen_if_they_differ(options.precision / 2.0);
            let (allowance, warning) = loop {
                let (total, half_width) = study.total();
                // The small term is for a total of 0, which the drift of a script's times would miss.
                let precise = options.precision * (total - fixed_cost(scenario)) + 1e-7;
                let allowance = 2.0 * precise.max(chance);
                let is_close_call =
                    ((total - predicted.figures.costs.total).abs() - allowance).abs() < half_width;
                let wanted = if is_close_call {
                    (0.8 * half_width).clamp(precise / 3.0, precise)
                } else {
                    precise
                };
                if half_width <= wanted || !study.narrow_to(wanted, options.max_events) {
                    let warning = (half_width > precise).then(|| format!(
                        "the long run is known only to {:.1}%, so the prediction is judged loosely; raise --max-events",
                        100.0 * options.precision * half_width / precise
                    ));
                    break (allowance.max(2.0 * half_width), warning);
                }
            };
            let (long_run, breach) = (study.long_run(), study.breach);
            Self { predicted, long_run, allowance, breach, warnings: Vec::from_iter(warning) }
        };
        Ok(Runs::with(scenario, options, forecast)?)
    }
}
