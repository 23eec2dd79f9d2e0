//! Several scenarios side by side, and whether their differences are real.

use serde::Serialize;
use sublet_engines::{Error, Options, Prediction, predict_together};
use sublet_scenario::Scenario;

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
/// As [`predict`](sublet_engines::predict).
pub fn compare(
    scenarios: &[Scenario],
    options: &Options,
) -> Result<Vec<(Prediction, Difference)>, Error> {
    let results = predict_together(scenarios, options)?;
    let first = results.first().map_or(0.0, |(prediction, _)| prediction.figures.costs.total);
    let against_first = |(prediction, half_width): (Prediction, f64)| {
        let total = prediction.figures.costs.total - first;
        (
            prediction,
            Difference {
                total,
                interval: [total - half_width, total + half_width],
                real: total.abs() > half_width + 1e-9 * first,
            },
        )
    };
    Ok(results.into_iter().map(against_first).collect())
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
