//! Why a daemon cannot start, or had to stop.

use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Scenario(#[from] sublet_scenario::Error),
    #[error(transparent)]
    Client(#[from] sublet_client::Error),
    /// A flag is wrong, or the machine does not allow it.
    #[error("{0}")]
    Usage(String),
    /// A file or a folder that the user named cannot be used.
    #[error("{}: {message}", .path.display())]
    Path { path: PathBuf, message: String },
    /// It was running, and cannot go on.
    #[error("{0}")]
    Halted(String),
}

impl Error {
    pub(crate) fn at(path: &Path, message: impl ToString) -> Self {
        Self::Path { path: path.to_owned(), message: message.to_string() }
    }
}
