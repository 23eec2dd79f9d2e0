//! Several scenarios side by side, and whether their differences are real.

use serde::Serialize;
use sublet_scenario::Scenario;

use crate::federation::Federation;
use crate::{Engine, Error, Options, Prediction, exact, predict, simulate};

/// One scenario's total, less that of the first.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// Negative if it is cheaper.
    pub total: f64,
    /// Its 95% interval, which is one point if both were solved exactly.
    pub interval: [f64; 2],
    /// Whether that interval leaves out zero.
    pub real: bool,
}

/// Predicts each, and holds it against the first.
///
/// Unless all can be solved exactly, all are simulated on the same draws of demand and failures. Most
/// of the chance then cancels, so a difference is known far better than either total.
///
/// # Errors
/// As [`predict`].
pub fn compare(
    scenarios: &[Scenario],
    options: &Options,
) -> Result<Vec<(Prediction, Difference)>, Error> {
    options.check()?;
    let federations = scenarios.iter().map(Federation::new).collect::<Result<Vec<_>, _>>()?;
    let solve = || {
        federations
            .iter()
            .map(|it| exact::predict(it, options.max_states))
            .collect::<Result<Vec<_>, _>>()
    };
    let simulated = |why: Option<String>| -> Result<Vec<_>, Error> {
        let all = simulate::predict_together(&federations, options)?.into_iter();
        Ok(all
            .map(|(it, reach)| (Prediction { why_simulated: why.clone(), ..it }, reach))
            .collect())
    };
    let exactly = |all: Vec<Prediction>| all.into_iter().map(|it| (it, 0.0)).collect();
    let mut all: Vec<(Prediction, f64)> = match options.engine {
        None => solve().map(exactly).or_else(|why| simulated(Some(why)))?,
        Some(Engine::Exact) => exactly(solve().map_err(Error::NotExact)?),
        Some(Engine::Simulate) => simulated(None)?,
        Some(Engine::Coalesced) => {
            let each = scenarios
                .iter()
                .map(|it| predict(it, &Options { alone: false, ..options.clone() }));
            let each = each.collect::<Result<Vec<_>, _>>()?;
            let reach =
                |it: &Prediction| it.intervals.map_or(0.0, |it| (it.total[1] - it.total[0]) / 2.0);
            each.iter()
                .enumerate()
                .map(|(at, it)| {
                    (it.clone(), if at == 0 { 0.0 } else { reach(it).hypot(reach(&each[0])) })
                })
                .collect()
        }
    };
    for ((prediction, _), scenario) in all.iter_mut().zip(scenarios).filter(|_| options.alone) {
        prediction.add_alone(scenario, options)?;
    }
    let first = all.first().map_or(0.0, |(it, _)| it.figures.costs.total);
    let against_first = |(prediction, reach): (Prediction, f64)| {
        let total = prediction.figures.costs.total - first;
        (
            prediction,
            Difference {
                total,
                interval: [total - reach, total + reach],
                real: total.abs() > reach + 1e-9 * first,
            },
        )
    };
    Ok(all.into_iter().map(against_first).collect())
}

/// Where one curve passes another. Each point is a place, in rising order, then the one curve less the
/// other, then the doubt in that. A gap within its doubt is on neither side. Gives
/// each crossing, and whether the gap rises there.
pub fn crossings(gaps: &[[f64; 3]]) -> Vec<(f64, bool)> {
    let clear: Vec<&[f64; 3]> = gaps.iter().filter(|[_, gap, doubt]| gap.abs() > *doubt).collect();
    let flips = clear.windows(2).filter(|pair| pair[0][1] * pair[1][1] < 0.0);
    flips
        .map(|pair| {
            (
                pair[0][0] + (pair[1][0] - pair[0][0]) * pair[0][1] / (pair[0][1] - pair[1][1]),
                pair[0][1] < 0.0,
            )
        })
        .collect()
}
