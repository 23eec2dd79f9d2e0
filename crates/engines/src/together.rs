//! Predicting several scenarios by one method, so that their differences mean something.

use rayon::prelude::*;
use sublet_scenario::Scenario;

use crate::federation::Federation;
use crate::{Engine, Error, Options, Prediction, exact, predict, simulate};

/// Gives each prediction, and the half-width of the 95% interval of its total less the first's.
///
/// Unless all can be solved exactly, all are simulated on the same draws.
///
/// # Errors
/// As [`predict`].
pub fn predict_together(
    scenarios: &[Scenario],
    options: &Options,
) -> Result<Vec<(Prediction, f64)>, Error> {
    options.check()?;
    if scenarios.iter().any(Scenario::has_jobs) {
        // Each is played once, on the same logs, so their totals have no doubt of the simulator's making.
        return scenarios
            .par_iter()
            .map(|scenario| Ok((predict(scenario, options)?, 0.0)))
            .collect();
    }
    let federations = scenarios.iter().map(Federation::new).collect::<Result<Vec<_>, _>>()?;
    let solve = || -> Result<Vec<_>, String> {
        let solve_one = |federation| Ok((exact::predict(federation, options.max_states)?, 0.0));
        federations.iter().map(solve_one).collect()
    };
    let simulate = |why: Option<String>| -> Result<Vec<_>, Error> {
        let mut results = simulate::predict_together(&federations, options)?;
        results.iter_mut().for_each(|(prediction, _)| prediction.why_simulated = why.clone());
        Ok(results)
    };
    let mut results = match options.engine {
        None => solve().or_else(|why| simulate(Some(why)))?,
        Some(Engine::Exact) => solve().map_err(Error::NotExact)?,
        Some(Engine::Simulate) => simulate(None)?,
        Some(Engine::Coalesced) => predict_apart(scenarios, options)?,
    };
    if options.alone {
        for ((prediction, _), scenario) in results.iter_mut().zip(scenarios) {
            prediction.add_alone(Prediction::alone(scenario, options)?, options.seed);
        }
    }
    Ok(results)
}

/// The predictions share nothing, so their errors add up as independent ones do.
fn predict_apart(
    scenarios: &[Scenario],
    options: &Options,
) -> Result<Vec<(Prediction, f64)>, Error> {
    let options = Options { alone: false, ..options.clone() };
    let mut first_half_width = None;
    let predict_one = |scenario| {
        let prediction = predict(scenario, &options)?;
        let [low, high] = prediction.intervals.map_or([0.0; 2], |intervals| intervals.total);
        let half_width = (high - low) / 2.0;
        let of_difference = first_half_width.map_or(0.0, |first| half_width.hypot(first));
        first_half_width.get_or_insert(half_width);
        Ok((prediction, of_difference))
    };
    scenarios.iter().map(predict_one).collect()
}
