//! Predicts what a federation's policies cost in the long run.
//!
//! ```
//! use sublet_evaluator::{Engine, Options, predict};
//!
//! let text = r#"
//!     demand.web = { nodes = [1, 4], dwell = { exponential = 100 }, weights = [3, 1] }
//!     site = [{ name = "east", nodes = 3, workload = [{ name = "shop", demand = "web" }] }]
//! "#;
//! let scenario = sublet_scenario::Loader::new().parse(text, "east.toml")?;
//! let prediction = predict(&scenario, &Options::default())?;
//! assert_eq!(prediction.engine, Engine::Exact);
//! assert!((prediction.figures.workloads["east/shop"].short - 0.25).abs() < 1e-9);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Work is spread over the current `rayon` pool. The result does not depend on its size.
#![warn(missing_docs)]

mod advise;
mod compare;
mod counts;
mod distribution;
mod exact;
mod federation;
mod figures;
mod fit;
mod prediction;
mod sensitivity;
mod settle;
mod simulate;

pub use advise::{Advice, Objective, Search, advise};
pub use compare::{Difference, compare, crossings};
pub use distribution::CostRate;
pub use exact::coalesce::{Coalescing, ImportantState};
pub use figures::{Costs, Figures, JobFigures, QueueFigures, SiteFigures, WorkloadFigures};
pub use fit::{Fit, Level, fit, peak_together};
pub use prediction::{Engine, Error, Intervals, Options, Prediction, predict};
pub use sensitivity::{Sensitivity, sensitivity};

/// What sublet's own testbed needs to hold a live run against the model. Not a stable interface.
#[doc(hidden)]
pub mod replay {
    pub use crate::figures::{Usage, WorkloadUsage};
    pub use crate::simulate::estimate;
    pub use crate::simulate::script::{Action, Holding, Replay, Script, Step, total_range};
    pub use crate::simulate::sized::Work;
}
