//! The observer and the verdict that serve every kind of run, and runs in virtual time.
//!
//! Internal to sublet. A [`Plan`] is a load with the model's replay of it. Whoever plays that load
//! tells an [`Observer`] what the workload managers hear, and hands the [`Observation`] to a [`Judge`].
//! Times are model seconds from the start of the script, unless they are called real.

mod books;
mod brokers;
mod clusters;
mod exercise;
mod faults;
mod forecast;
mod measure;
mod observer;
mod plan;
mod rehearsal;
mod roster;
mod slurm;
mod verdict;
mod work;

pub use books::{Books, Entry};
pub use clusters::{Clusters, NeedReport};
pub use faults::{Outage, schedule};
pub use forecast::Forecast;
pub use observer::{Lag, Observation, Observer};
pub use plan::Plan;
pub use rehearsal::{Conditions, rehearse};
pub use roster::Roster;
pub use slurm::{Ran, SlurmPlan, SlurmRecords, Submission};
pub use sublet_batch::Record as JobRecord;
pub use verdict::Judge;
pub use work::{Emulated, Report};

pub const USUAL_TOLERANCE: f64 = 0.05;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Evaluator(#[from] sublet_engines::Error),
    /// The scenario and the experiment do not fit together.
    #[error("{0}")]
    Mismatch(String),
}
