//! Questions that take many predictions, or that come before one: fits, comparisons, sweeps and advice.
//!
//! Internal to sublet. `sublet-evaluator` offers some of it, and those items may only grow.
#![warn(missing_docs)]

mod advise;
mod compare;
mod fit;
mod named_fits;
mod sensitivity;
mod source;
pub mod sweep;
mod variants;

use sublet_engines::Options;

pub use advise::{Advice, Objective, Search, advise};
pub use compare::{Difference, compare, crossings};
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
