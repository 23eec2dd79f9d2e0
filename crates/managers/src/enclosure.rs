//! Processes that can be killed as one, whatever they start.
//!
//! slurmstepd outlives slurmd, and a job may leave daemons behind. None of them can leave a process
//! namespace, and the kernel kills all that is in one when its first process dies.

use std::ffi::OsString;

use tokio::process::Command;

/// Slurm's and munge's daemons are in folders that a user's `PATH` often lacks.
pub fn path_with_daemons() -> OsString {
    let mut path = std::env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/local/sbin:/usr/sbin:/sbin");
    path
}

/// Runs a script as the first process of its own namespaces. Arguments that are added become `$1` and so on.
pub fn enclosed(script: &str) -> Command {
    let mut command = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        command.args(["--map-current-user", "--keep-caps"]);
    }
    command.args(["--pid", "--fork", "--kill-child", "--mount-proc", "--ipc", "--uts"]);
    command.args(["sh", "-ec", script, "sh"]).env("PATH", path_with_daemons()).process_group(0);
    command
}
