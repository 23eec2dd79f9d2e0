//! Questions that take many predictions, or that come before one: fits, comparisons, sweeps and advice.
//!
//! Internal to sublet. `sublet-evaluator` offers some of it, and those items may only grow.
#![warn(missing_docs)]

mod advise;
mod calibrate;
mod compare;
mod draft;
mod fit;
mod named_fits;
mod sensitivity;
mod source;
pub mod sweep;
mod variants;

use sublet_engines::Options;
use sublet_scenario::{Recording, Scenario};

pub use advise::{Advice, Hardware, NodeCount, Objective, Search, advise};
pub use calibrate::{Calibration, MeanWaits, calibrate};
pub use compare::{Difference, compare, crossings};
pub use draft::{Draft, SiteLog, draft};
pub use fit::{Fit, Level, fit, peak_together};
pub use named_fits::{NamedFit, fit_each};
pub use sensitivity::{Sensitivity, sensitivity};
pub use source::Source;
pub use variants::{Variant, blame_axes, check_axes, variants};

/// A study that cannot be made as it was asked for. The message says what to change.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InputError(String);

/// The same options, but for whether each site is also predicted with no sharing.
fn with_alone(options: &Options, alone: bool) -> Options {
    let mut options = options.clone();
    options.alone = alone;
    options
}

/// Of its recordings, the part from one share of their length to another.
pub fn part(mut scenario: Scenario, from: f64, to: f64) -> Scenario {
    if let Some(recordings) = &mut scenario.recordings {
        let start = from * recordings.duration;
        for Recording { steps, jobs, .. } in recordings.traces.values_mut() {
            steps.drain(..steps.partition_point(|(time, _)| *time <= start).saturating_sub(1));
            steps.iter_mut().for_each(|(time, _)| *time = (*time - start).max(0.0));
            jobs.iter_mut().for_each(|jobs| jobs.offset -= start);
        }
        recordings.duration *= to - from;
    }
    scenario
}
