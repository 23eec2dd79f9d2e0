//! A guest's slurmd, with its munged and its jobs, in namespaces of their own.
//!
//! They outlive the agent, so that an upgrade kills no job. The next agent knows them by their
//! standard input, which is a locked file.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use sublet_managers::{Outcome, enclosed, registration};
use tokio::time::{sleep, timeout};

use super::machine::Machine;
use super::record::Guest;
use crate::command::has_ended;

pub(super) const SETTINGS: &str = "slurm.conf";
pub(super) const KEY: &str = "munge.key";
const POLL: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(20);

/// Jobs find the guest's settings and key service at the usual places, which hides the owner's.
pub(super) const START_MUNGED: &str = r#"
munged --force --key-file="$1" --socket="$PWD/run/munge.socket.2" --pid-file="$PWD/munged.pid" \
    --log-file="$PWD/munged.log" --seed-file="$PWD/munged.seed"
export SLURM_CONF="$PWD/etc/slurm.conf"
"#;
const START_SLURMD: &str = r#"
name=$2 registration=$3
shift 3
for folder; do
    [ ! -d "$folder" ] || { mkdir -p "scratch$folder"; chmod 1777 "scratch$folder"; mount --bind "scratch$folder" "$folder"; }
done
[ ! -d /etc/slurm ] || mount --bind etc /etc/slurm
[ ! -d /run/munge ] || mount --bind run /run/munge
slurmd -Z -N "$name" --conf "$registration"
: >started
both_run() { kill -0 "$(cat slurmd.pid)" && kill -0 "$(cat munged.pid)"; }
# A reconfigure replaces slurmd, and so its pid.
while both_run || { sleep 5; both_run; }; do sleep 1 || :; done
"#;

/// Copies a guest's settings to where its daemons will run, with the paths of that place.
pub(super) fn lay_out(guest: &Path, place: &Path) -> io::Result<()> {
    ["etc", "run", "spool"]
        .into_iter()
        .try_for_each(|name| fs::create_dir_all(place.join(name)))?;
    for file in fs::read_dir(guest)? {
        let file = file?;
        if file.path().extension().is_some_and(|ending| ending == "conf") {
            fs::copy(file.path(), place.join("etc").join(file.file_name()))?;
        }
    }
    let own = [
        ("AuthInfo=", "socket=", "run/munge.socket.2"),
        ("SlurmdSpoolDir=", "", "spool"),
        ("SlurmdPidFile=", "", "slurmd.pid"),
        ("SlurmdLogFile=", "", "slurmd.log"),
    ];
    let text = fs::read_to_string(guest.join(SETTINGS))?;
    let is_kept = |line: &&str| {
        let line = line.trim_start().to_lowercase();
        !own.iter().any(|(key, ..)| line.starts_with(&key.to_lowercase()))
    };
    let added =
        own.map(|(key, lead, path)| format!("{key}\"{lead}{}\"", place.join(path).display()));
    let lines: Vec<&str> =
        text.lines().filter(is_kept).chain(added.iter().map(String::as_str)).collect();
    fs::write(place.join("etc").join(SETTINGS), lines.join("\n") + "\n")
}

pub(super) struct GuestSlurmd<'a>(pub &'a Machine);

impl GuestSlurmd<'_> {
    fn place(&self) -> PathBuf {
        self.0.data.join("guest")
    }

    fn lock(&self) -> PathBuf {
        self.0.data.join("guest.lock")
    }

    pub fn is_running(&self) -> bool {
        File::open(self.lock()).is_ok_and(|file| file.try_lock().is_err())
    }

    pub async fn start(&self, guest: &Guest) -> Outcome<()> {
        let (Self(machine), place) = (self, self.place());
        let folder = machine.folder_for(&guest.site);
        let spawn = || {
            lay_out(&folder, &place)?;
            let (lock, log) = (File::create(self.lock())?, File::create(place.join("start.log"))?);
            lock.lock()?;
            let mut command = enclosed(&[START_MUNGED, START_SLURMD].concat());
            command.arg(folder.join(KEY)).arg(machine.name_abroad());
            command.arg(registration(&machine.pool, &machine.site, &guest.workload));
            command.args(&machine.driver.scratch).current_dir(&place);
            command.stdin(lock).stdout(log.try_clone()?).stderr(log).spawn()
        };
        let mut child = spawn().map_err(|error| format!("{}: {error}", folder.display()))?;
        let started = async {
            while !place.join("started").exists() {
                sleep(POLL).await;
            }
        };
        tokio::select! {
            Ok(()) = timeout(PATIENCE, started) => return Ok(()),
            _ = timeout(PATIENCE, child.wait()) => {}
        }
        let log = fs::read_to_string(place.join("start.log")).unwrap_or_default();
        Err(format!(
            "the guest's slurmd did not start: {}",
            log.lines().last().unwrap_or("it hung")
        ))
    }

    /// The first process of a namespace ends only once all the others have.
    pub async fn kill_and_wipe(&self) -> Outcome<()> {
        let (lock, place) = (self.lock(), self.place());
        let holder = |entry: io::Result<fs::DirEntry>| {
            let entry = entry.ok()?;
            let process = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            (fs::read_link(entry.path().join("fd/0")).ok()? == lock).then_some(process)
        };
        let all = fs::read_dir("/proc").map_err(|error| format!("/proc: {error}"))?;
        let holders: Vec<Pid> = all.filter_map(holder).collect();
        holders.iter().for_each(|process| _ = kill_process(*process, Signal::KILL));
        let ended = async {
            while self.is_running() || !holders.iter().copied().all(has_ended) {
                sleep(POLL).await;
            }
        };
        timeout(PATIENCE, ended)
            .await
            .map_err(|_| "a process of the guest's cannot be killed; reboot the machine")?;
        let wiped = tokio::task::spawn_blocking(move || {
            if place.exists() { fs::remove_dir_all(place) } else { Ok(()) }
        });
        let wiped = wiped.await.unwrap_or_else(|error| Err(error.into()));
        wiped.map_err(|error| format!("{} cannot be wiped: {error}", self.place().display()))
    }
}
