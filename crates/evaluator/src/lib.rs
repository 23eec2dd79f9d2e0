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

// This crate is the promise: what it names only grows. The crates behind it may change freely.
#[doc(inline)]
pub use sublet_engines::{
    Coalescing, CostRate, Costs, Engine, Error, Figures, ImportantState, Intervals, JobFigures,
    Options, Prediction, QueueFigures, SiteFigures, SizeBand, WaitFigures, WorkloadFigures,
    predict,
};
#[doc(inline)]
pub use sublet_studies::{
    Advice, Difference, Fit, Hardware, Level, NodeCount, Objective, Search, Sensitivity, advise,
    compare, crossings, fit, peak_together, sensitivity,
};

#[doc(hidden)]
pub use sublet_engines::replay;
