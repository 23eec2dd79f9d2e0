//! Ends a hook with its daemon's tenure, even if the daemon is paused or killed by then.
//!
//! The next leader may be on another machine, where the node's lock does not reach.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use super::Tenure;
use crate::Error;

/// Each line is the seconds that are left. At the end of those, or of its input, it kills its group.
const SCRIPT: &str = r#"left=$1
while left=$(timeout "$left" sh -c 'read -r line && echo "$line"'); do :; done
kill -s KILL 0"#;
const FEED_EVERY: Duration = Duration::from_millis(250);
/// It covers a tenure that is extended between two feeds, and ends before a standby may take over.
const LEEWAY: Duration = Duration::from_millis(600);

/// The leader of a hook's process group. If it is dropped, the group is killed.
pub(crate) struct Watchdog(Child, Tenure);

fn seconds_left(tenure: &Tenure) -> String {
    format!("{:.3}", (tenure.left().unwrap_or_default() + LEEWAY).as_secs_f64())
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.group().inspect(|group| _ = kill_process_group(*group, Signal::KILL));
    }
}

impl Watchdog {
    /// Without these programs every hook would be killed as it starts.
    pub async fn check() -> Result<(), Error> {
        let ran = Command::new("sh").args(["-c", "timeout 9.5 true"]).status().await;
        let lacking = || {
            Error::Usage("hooks under --store need `sh` and `timeout`; install coreutils".into())
        };
        ran.is_ok_and(|status| status.success()).then_some(()).ok_or_else(lacking)
    }

    pub fn start(tenure: &Tenure) -> io::Result<Self> {
        let mut command = Command::new("sh");
        command.args(["-c", SCRIPT, "sh", &seconds_left(tenure)]).process_group(0);
        Ok(Self(
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?,
            tenure.clone(),
        ))
    }

    /// `None` once it has been dismissed.
    pub fn group(&self) -> Option<Pid> {
        Pid::from_raw(self.0.id()? as i32)
    }

    pub async fn feed(&mut self) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(FEED_EVERY).await;
            if let Some(input) = &mut self.0.stdin {
                _ = input.write_all(format!("{}\n", seconds_left(&self.1)).as_bytes()).await;
            }
        }
    }

    /// What the hook has left running in the background stays.
    pub async fn dismiss(mut self) {
        let _open = self.0.stdin.take();
        _ = self.0.kill().await;
    }
}
