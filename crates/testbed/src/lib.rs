//! Live runs: one load played into real daemons and into the simulator, or into brokers.
//!
//! Internal to sublet. Every measured figure comes from the daemons' own accounts, over gRPC.

mod faults;
mod federation;
pub mod grid;
mod health;
mod measure;
mod play;
mod processes;
mod series;
mod sized;
pub mod standing;
mod validate;
mod verdict;
pub mod watch;

pub use federation::Daemons;
pub use health::{daemon_health, dashboard_health};
pub use processes::Launch;
pub use series::{validate_repeatedly, validate_with_baseline};
pub use validate::{Options, Progress, validate};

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

impl Error {
    fn broken(cause: impl std::fmt::Display) -> Self {
        Self::Broken(cause.to_string())
    }

    fn at_site(site: &str, error: &sublet_client::Error) -> Self {
        Self::Broken(format!("the site {site} failed: {error}"))
    }
}
