//! Why a daemon cannot start, or had to stop, and whether to start it again could help.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

const PROBE_BYTES: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Scenario(#[from] sublet_scenario::Error),
    #[error(transparent)]
    Client(#[from] sublet_client::Error),
    /// A flag is wrong.
    #[error("{0}")]
    Usage(String),
    /// A file or a folder that the user named is not what it should be.
    #[error("{}: {message}", .path.display())]
    Path { path: PathBuf, message: String },
    /// The input may be right, but the machine lacks something now: a port, room, or a sound disk.
    #[error("{0}")]
    Machine(String),
    /// It was running, and cannot go on.
    #[error("{0}")]
    Halted(String),
}

impl Error {
    /// Whether the same command could succeed later, so that a service manager should repeat it.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Machine(_) | Self::Halted(_))
    }

    pub(crate) fn at(path: &Path, message: impl ToString) -> Self {
        Self::Path { path: path.to_owned(), message: message.to_string() }
    }

    /// For a failed use of a path. The cause decides whether the path or the machine is to blame.
    pub(crate) fn io_at(path: &Path, cause: &io::Error, message: impl ToString) -> Self {
        let error = Self::at(path, message);
        if is_machine_fault(cause) { Self::Machine(error.to_string()) } else { error }
    }
}

/// Only known mistakes count as the user's. A needless restart costs a line in a log, but a missed
/// one keeps a site down until someone comes.
pub(crate) fn is_machine_fault(error: &io::Error) -> bool {
    let is_wrong_name = matches!(
        error.kind(),
        ErrorKind::NotFound
            | ErrorKind::PermissionDenied
            | ErrorKind::AlreadyExists
            | ErrorKind::NotADirectory
            | ErrorKind::IsADirectory
            | ErrorKind::InvalidFilename
            | ErrorKind::InvalidInput
    ) || Errno::from_io_error(error) == Some(Errno::LOOP);
    // The system never gives the kind `Other`, so that comes from a reader of the contents.
    let is_wrong_content = matches!(
        error.kind(),
        ErrorKind::InvalidData | ErrorKind::UnexpectedEof | ErrorKind::Other
    );
    !is_wrong_name && !is_wrong_content
}

/// Finds whether it is the machine that keeps one of these files from being read.
///
/// The readers of scenarios and certificates give only words, so ask this after one has failed.
pub fn machine_fault_in(files: &[PathBuf]) -> Option<Error> {
    let read = |file: &Path| match fs::metadata(file)?.is_file() {
        true => io::copy(&mut File::open(file)?.take(PROBE_BYTES), &mut io::sink()),
        // To open a pipe again could wait for ever.
        false => Ok(0),
    };
    files.iter().find_map(|file| {
        let cause = read(file).err().filter(is_machine_fault)?;
        Some(Error::io_at(file, &cause, format!("cannot be read: {cause}")))
    })
}

#[test]
fn only_a_wrong_name_or_content_is_the_users_fault() {
    let passing = [Errno::NOSPC, Errno::DQUOT, Errno::IO, Errno::ROFS, Errno::STALE, Errno::MFILE];
    let mistakes = [Errno::NOENT, Errno::ACCESS, Errno::NOTDIR, Errno::LOOP, Errno::NAMETOOLONG];
    for (codes, expected) in [(&passing[..], true), (&mistakes[..], false)] {
        for &code in codes {
            let error = io::Error::from(code);
            assert_eq!(is_machine_fault(&error), expected, "{error}");
        }
    }
    let garbled = serde_json::from_str::<u32>("{").unwrap_err();
    assert!(!is_machine_fault(&garbled.into()));
}
