//! Live runs: one load played into real daemons and into the simulator, or into brokers.
//!
//! Internal to sublet. It speaks to the daemons only over gRPC, as their users do.

mod federation;
pub mod grid;
mod health;
mod live;
mod processes;
mod series;
mod slurm;
pub mod standing;
mod validate;
pub mod watch;

pub use health::{daemon_health, dashboard_health};
pub use processes::Launch;
pub use series::{validate_repeatedly, validate_with_baseline};
pub use slurm::validate_on_slurm;
pub use validate::{Daemons, Options, Progress, validate};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Evaluator(#[from] sublet_evaluator::Error),
    #[error(transparent)]
    Client(#[from] sublet_client::Error),
    /// The scenario, the flags and the daemons that were named do not fit together.
    #[error("{0}")]
    Mismatch(String),
    /// The run could not be carried through.
    #[error("{0}")]
    Broken(String),
}

impl From<sublet_validation::Error> for Error {
    fn from(error: sublet_validation::Error) -> Self {
        match error {
            sublet_validation::Error::Evaluator(error) => Self::Evaluator(error),
            sublet_validation::Error::Mismatch(message) => Self::Mismatch(message),
        }
    }
}

impl Error {
    fn broken(cause: impl std::fmt::Display) -> Self {
        Self::Broken(cause.to_string())
    }

    fn at_site(site: &str, error: &sublet_client::Error) -> Self {
        Self::Broken(format!("the site {site} failed: {error}"))
    }
}
