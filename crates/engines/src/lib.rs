//! The engines that predict what a federation costs: exact, coalesced and simulated.
//!
//! Internal to sublet. `sublet-evaluator` offers the types at this root, so they may only grow. All
//! code that runs for each state or event is in this one crate, where it can be inlined.
#![warn(missing_docs)]

mod counts;
mod distribution;
mod exact;
mod federation;
mod figures;
mod prediction;
mod set;
mod settle;
mod simulate;
mod together;
mod view;
mod waits;

pub use distribution::CostRate;
pub use exact::coalesce::{Coalescing, ImportantState};
pub use figures::{Costs, Figures, JobFigures, QueueFigures, SiteFigures, WorkloadFigures};
pub use prediction::{Engine, Error, Intervals, Options, Prediction, predict};
pub use together::predict_together;
pub use waits::{SizeBand, WaitFigures};

/// What sublet's own testbed needs to hold a live run against the model. Not a stable interface.
pub mod replay {
    pub use crate::figures::{Usage, WorkloadUsage};
    pub use crate::simulate::estimate;
    pub use crate::simulate::runs::{Runs, events_per_second};
    pub use crate::simulate::script::{Action, Holding, Replay, Script, Step, total_range};
    pub use crate::simulate::sized::Work;
    pub use crate::waits::{JobDetail, JobRow, Played, Resampling, Weeks};
}
