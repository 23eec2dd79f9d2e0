//! Running a user's command to its end, or killing it with all that it started.

use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

const MOST_OUTPUT: u64 = 4 << 20;

/// Gives what it printed, if its output is piped. Its complaints go to the daemon's own log.
pub(crate) async fn run(command: &mut Command, limit: Duration) -> Result<String, String> {
    let started = command.stdin(Stdio::null()).process_group(0).spawn();
    let mut child = started.map_err(|error| format!("could not start: {error}"))?;
    let (group, mut printed) = (child.id().and_then(|id| Pid::from_raw(id as i32)), Vec::new());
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
