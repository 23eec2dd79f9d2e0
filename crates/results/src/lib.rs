//! What live runs measure, as plain data.
//!
//! Internal to sublet. `testbed` fills these types in and `report` draws them, so neither needs the
//! other. Their serde names are JSON fields of the command line, and may only grow.

mod faults;
mod grid;
mod machines;
mod record;
mod review;
mod slurm;
mod standing;
mod validation;
mod watch;

pub use faults::Harm;
pub use grid::{BrokerRun, Failover, GridRun, Requests, Slice};
pub use machines::{Examination, Examined, Homecoming};
pub use record::{Happening, Record, Tenure};
pub use review::{Advised, Loan, Moment, Review};
pub use slurm::{SlurmRun, SlurmValidation};
pub use standing::{Role, ServiceStatus, TestbedStatus};
pub use validation::{
    Check, Delay, Exercised, JobRun, LongRun, QueueRun, RunSummary, Sample, Validation,
};
pub use watch::{Cost, Past, Queue, SiteView, Snapshot};
