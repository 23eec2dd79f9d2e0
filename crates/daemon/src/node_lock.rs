//! The lock that keeps a node's hooks from overlapping, even across a restart of the daemon.
//!
//! It is the hook's standard input, so a hook that outlives its daemon still holds it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::command::has_ended;

const POLL: Duration = Duration::from_millis(20);

pub(crate) struct NodeLock {
    file: File,
    /// Holds the id of the hook's first process, and of its group.
    note: PathBuf,
}

impl NodeLock {
    /// A hook from before a restart gets `patience` to end, and is then killed.
    pub async fn take(folder: &Path, patience: Duration) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let (path, note) = (folder.canonicalize()?.join("lock"), folder.join("pid"));
        let deadline = Instant::now() + patience;
        loop {
            let file = File::options().read(true).append(true).create(true).open(&path)?;
            match file.try_lock() {
                Ok(()) => return fs::write(&note, "").map(|()| Self { file, note }),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) => {}
            }
            let noted =
                fs::read_to_string(&note).ok().and_then(|id| Pid::from_raw(id.parse().ok()?));
            if noted.is_some_and(has_ended) {
                // Only a service that the hook left running has the lock now.
                fs::remove_file(&path)?;
            } else if Instant::now() < deadline {
                tokio::time::sleep(POLL).await;
            } else {
                // Ids are reused, so only a process that has this very lock is ever killed.
                let holds = |id: &Pid| {
                    fs::read_link(format!("/proc/{id}/fd/0")).is_ok_and(|input| input == path)
                };
                let killed = noted
                    .filter(holds)
                    .is_some_and(|id| kill_process_group(id, Signal::KILL).is_ok());
                let fate = if killed { "was killed" } else { "could not be killed" };
                return Err(io::Error::other(format!(
                    "a hook from before the last restart hung, and {fate}"
                )));
            }
        }
    }

    pub fn as_input(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// Without the note, a later daemon only waits longer.
    pub fn held_by(&self, process: Pid) {
        _ = fs::write(&self.note, process.to_string());
    }

    /// For every process that has it, so that a service which the hook started does not keep it.
    pub fn release(self) -> io::Result<()> {
        self.file.unlock()
    }
}
