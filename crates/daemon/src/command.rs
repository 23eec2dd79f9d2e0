//! Running a user's command to its end, or killing it with all that it started.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::node_lock::NodeLock;

const MOST_OUTPUT: u64 = 4 << 20;

pub(crate) fn folder_of(scenario: &Path) -> PathBuf {
    let mut folder = std::path::absolute(scenario).unwrap_or_default();
    folder.pop();
    folder
}

/// A program that is named by a path is sought in the folder that it runs in.
pub(crate) fn in_folder(folder: &Path, words: &[String]) -> Command {
    let program = words.first().map_or("", String::as_str);
    let mut command =
        Command::new(if program.contains('/') { folder.join(program) } else { program.into() });
    command.args(words.iter().skip(1)).current_dir(folder);
    command
}

pub(crate) fn has_ended(process: Pid) -> bool {
    let state = std::fs::read_to_string(format!("/proc/{process}/stat"));
    let is_zombie = state
        .is_ok_and(|stat| stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('Z')));
    is_zombie || test_kill_process(process) == Err(rustix::io::Errno::SRCH)
}

/// Gives what it printed, if its output is piped. Its complaints go to the daemon's own log.
pub(crate) async fn run(command: &mut Command, limit: Duration) -> Result<String, String> {
    follow(command.stdin(Stdio::null()), limit, |_| {}).await
}

/// Not before any command has ended that an earlier daemon started with this folder.
pub(crate) async fn run_alone(
    command: &mut Command,
    limit: Duration,
    folder: &Path,
) -> Result<String, String> {
    let refusal = |error| format!("could not start: {error}");
    let lock = NodeLock::take(folder, limit).await.map_err(refusal)?;
    let input = lock.as_input().map_err(refusal)?;
    let outcome = follow(command.stdin(input), limit, |process| lock.held_by(process)).await;
    _ = lock.release();
    outcome
}

async fn follow(
    command: &mut Command,
    limit: Duration,
    note: impl FnOnce(Pid),
) -> Result<String, String> {
    let started = command.process_group(0).spawn();
    let mut child = started.map_err(|error| format!("could not start: {error}"))?;
    let (group, mut printed) = (child.id().and_then(|id| Pid::from_raw(id as i32)), Vec::new());
    if let Some(process) = group {
        note(process);
    }
    let ended = async {
        if let Some(output) = child.stdout.take() {
            output.take(MOST_OUTPUT).read_to_end(&mut printed).await?;
        }
        child.wait().await
    };
    match tokio::time::timeout(limit, ended).await {
        Ok(Ok(status)) if status.success() => Ok(String::from_utf8_lossy(&printed).into_owned()),
        Ok(Ok(status)) => Err(format!("ended with {status}")),
        Ok(Err(error)) => Err(format!("was lost: {error}")),
        Err(_) => {
            group.inspect(|group| _ = kill_process_group(*group, Signal::KILL));
            Err(format!("was killed after {limit:?}"))
        }
    }
}
