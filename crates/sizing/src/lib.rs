//! Workloads that size themselves and leave bad nodes.
//!
//! Internal to sublet. [`Controller`] and [`Mapping`] decide, in the daemons and in the simulator alike.
//! [`Backlog`] and [`Job`] stand in for the work itself, in the simulator and in a live run.

mod backlog;
mod controller;
mod job;
mod mapping;
mod plan;
mod reports;
mod yardsticks;

pub use backlog::{Backlog, Period};
pub use controller::Controller;
pub use job::{Job, Step};
pub use mapping::{Held, Mapping, Memory, Times};
pub use plan::{TooLarge, best_plan};
pub use reports::{BadReport, QueueReport, StepReport};
pub use yardsticks::{Outcome, Yardsticks, controlled, outcome};

/// `f64::min` minds NaN, and so is not vectorised.
#[inline(always)]
fn least(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}

#[inline(always)]
fn greatest(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

#[cfg(test)]
mod tests;
