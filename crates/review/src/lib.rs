//! Sites' histories: fetched, written as a scenario with recordings, and held against the model.
//!
//! Internal to sublet. A review replays the very files that an export writes, so the two agree.
//! Instants are microseconds on the sites' wall clocks, and seconds are model seconds.

mod advice;
mod export;
mod fetch;
mod history;
mod measured;
mod merge;
mod partings;
mod period;
mod review;

pub use fetch::Sources;
pub use history::History;
pub use period::Period;
pub use review::Questions;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Client(#[from] sublet_client::Error),
    /// The period or the sites were badly chosen.
    #[error("{0}")]
    Input(String),
    #[error("{0}")]
    Failed(String),
}

impl Error {
    fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }
}

/// From the first instant up to the second.
type Span = [u64; 2];

fn length([from, to]: Span) -> u64 {
    to.saturating_sub(from)
}

/// To the second, in UTC.
fn written(instant: u64) -> String {
    jiff::Timestamp::from_second((instant / 1_000_000) as i64).unwrap_or_default().to_string()
}
