//! The observer and the verdict, on runs in virtual time.

mod catalogue;
mod conditions;
mod jobs;
mod prediction;

use sublet_engines::Options;
use sublet_results::Validation;
use sublet_scenario::{Loader, PolicyKey, Scenario, Stage};
use sublet_validation::{
    Conditions, Forecast, Judge, Observation, Plan, Roster, USUAL_TOLERANCE, rehearse,
};

const FEDERATION: &str = include_str!("federation.toml");
const TWO_SITES: &str = include_str!("../../../../scenarios/two-sites.toml");

fn loader(settings: &[&str]) -> Loader {
    settings.iter().copied().fold(Loader::new(), Loader::set)
}

fn load(text: &str, settings: &[&str]) -> Scenario {
    loader(settings).parse(text, "test.toml").unwrap()
}

/// A scenario as it is meant, with a load to hold federations against.
struct Meant {
    scenario: Scenario,
    forecast: Forecast,
    keys: Vec<PolicyKey>,
    plan: Plan,
}

impl Meant {
    fn new(text: &str, settings: &[&str], duration: f64) -> Self {
        let (mut scenario, mut options) = (load(text, settings), Options::default());
        scenario.experiment.duration = Some(duration);
        (options.precision, options.max_states, options.max_events) = (0.1, 1000, 100_000);
        Self {
            forecast: Forecast::new(&scenario, &options).unwrap(),
            keys: loader(settings).policy_keys(text, "test.toml".as_ref()).unwrap(),
            plan: Plan::in_virtual_time(&scenario, 1).unwrap(),
            scenario,
        }
    }

    fn with_judge<T>(&self, work: impl FnOnce(&Judge<'_>) -> T) -> T {
        let Self { scenario, forecast, keys, .. } = self;
        work(&Judge { roster: &Roster::new(scenario), forecast, keys, tolerance: USUAL_TOLERANCE })
    }

    fn judge(&self, served: &Scenario) -> Validation {
        self.with_judge(|judge| judge.virtual_run(&self.plan, served).unwrap())
    }

    fn run(&self) -> Validation {
        self.judge(&self.scenario)
    }

    /// Judges right ledgers under these conditions, by an observation that has been tampered with.
    fn judge_spoilt(
        &self,
        conditions: &Conditions,
        spoil: impl FnOnce(&mut Observation),
    ) -> Validation {
        self.with_judge(|judge| {
            let (mut seen, _) =
                rehearse(judge.roster, &self.scenario, &self.plan.script, conditions);
            spoil(&mut seen);
            judge.verdict(&self.plan, Stage::Virtual, &seen)
        })
    }
}

fn failed_checks(run: &Validation) -> Vec<&'static str> {
    run.checks.iter().filter(|check| !check.passed).map(|check| check.name).collect()
}

#[track_caller]
fn assert_fails(run: &Validation, check: &str, words: &[&str]) {
    let found = run.checks.iter().find(|found| found.name == check).unwrap();
    let is_named = words.iter().all(|word| found.detail.contains(word));
    assert!(!run.passed && !found.passed && is_named, "{check} {words:?}: {:#?}", run.checks);
}
