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

mod distribution;
mod exact;
mod federation;
mod figures;
mod prediction;
mod settle;
mod simulate;

pub use distribution::CostRate;
pub use figures::{Costs, Figures, SiteFigures, WorkloadFigures};
pub use prediction::{Engine, Error, Intervals, Options, Prediction, predict};

/// What sublet's own testbed needs to hold a live run against the model. Not a stable interface.
#[doc(hidden)]
pub mod replay {
    pub use crate::figures::{Usage, WorkloadUsage};
    pub use crate::simulate::script::{Action, Holding, Replay, Script, Step, total_range};
}
