//! Independent runs, each of which can be simulated, or written out for real ledgers to play.

use sublet_policy::Seed;
use sublet_scenario::Scenario;

use super::load::Event;
use super::script::Script;
use super::{Plan, Simulator};
use crate::federation::Federation;
use crate::figures::Usage;
use crate::{Error, Options};

/// The runs of one scenario, by number.
pub struct Runs<'a> {
    simulator: Simulator<'a>,
    opening: Vec<Event>,
    /// The seconds over which a run's start no longer shows, or those of the recordings.
    pub length: f64,
}

/// Roughly, and erring high. A clearing of the market counts as one.
///
/// # Errors
/// If the scenario is incomplete.
pub fn events_per_second(scenario: &Scenario) -> Result<f64, Error> {
    let clearings = scenario.market.as_ref().map_or(0.0, |market| 1.0 / market.clear_every);
    let pace = super::Pace::of(&Federation::new(scenario)?);
    Ok(pace.events_per_second - (super::pace::CLEARING_EVENTS - 1.0) * clearings)
}

impl Runs<'_> {
    /// Their loads are none of those that a prediction with these options draws.
    ///
    /// # Errors
    /// If the scenario is incomplete.
    pub fn with<T>(
        scenario: &Scenario,
        options: &Options,
        work: impl FnOnce(&Runs<'_>) -> T,
    ) -> Result<T, Error> {
        let federation = Federation::new(scenario)?;
        let simulator = Simulator {
            max_events: options.max_events as f64,
            ..Simulator::new(&federation, Seed(options.seed).of("long run"))
        };
        let length = match &scenario.recordings {
            Some(recordings) => recordings.duration,
            None => simulator.settle_on_length(options.precision, &mut Vec::new()).0.length,
        };
        let opening = simulator.opening();
        Ok(work(&Runs { simulator, opening, length }))
    }

    /// Whether two runs can differ.
    pub fn are_random(&self) -> bool {
        self.simulator.pace.random
    }

    fn plan(&self, length: f64) -> Plan {
        match self.simulator.federation.scenario.recordings {
            Some(_) => Plan { warm_up: 0.0, length },
            None => Plan::long_run(length),
        }
    }

    /// Gives the means over `length` seconds, and the events that it took.
    pub fn simulate(&self, number: usize, length: f64) -> (Usage, u64) {
        let outcome =
            self.simulator.run_from(self.opening.iter().copied(), number, self.plan(length));
        (outcome.usage, outcome.events)
    }

    /// The very events that `simulate` plays.
    pub fn script(&self, number: usize, length: f64) -> Script {
        let (simulator, seed) = (&self.simulator, self.simulator.seed.nth(number as u64));
        let window = self.plan(length).window(seed);
        let mut load = simulator.sources.start(number as u64);
        let events = std::iter::from_fn(|| load.next_before(window[1]));
        Script::unspaced(simulator.federation, seed, &self.opening, events, window)
    }
}
