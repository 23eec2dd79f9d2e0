//! Whether a machine could join its guests, and what their users would miss on it.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use sublet_managers::findings::{FAILED, OK, WARNING, finding, required, some_of};
use sublet_managers::{Outcome, enclosed, path_with_daemons};
use sublet_proto::v1::Finding;
use sublet_scenario::DriverKind;
use tokio::process::Command;

use super::machine::Machine;
use super::slurmd::{KEY, START_MUNGED, lay_out};
use crate::command;

/// Within a call's deadline.
const PATIENCE: Duration = Duration::from_secs(20);
const MOST_LOOKED_UP: usize = 1000;

/// Prints a line for each thing that it learns. The guest's jobs show who its users are, and where they work.
const ASK_THE_GUEST: &str = r#"
exec 2>&1
slurmd -V | sed 's/.* /slurmd /'
scontrol show config | sed -n 's/^SLURM_VERSION *= /controller /p; s/^SlurmdPort *= /port /p'
squeue --all --noheader --states=all --format='user %U' | sort -u
squeue --all --noheader --states=all --format='folder %Z' | sort -u
"#;

pub(super) async fn examine(machine: &Machine, guests: &[String]) -> Vec<Finding> {
    if guests.is_empty() {
        return Vec::new();
    }
    let own = match tokio::time::timeout(PATIENCE, machine.manager.node(&machine.node)).await {
        Ok(Ok(Some(_))) => Ok("the agent reaches its own cluster".into()),
        Ok(Ok(None)) => Err("its own cluster does not know the node".into()),
        Ok(Err(fault)) => Err(fault),
        Err(_) => Err("its own cluster does not answer".into()),
    };
    let mut all = vec![required("cluster", own)];
    if !rustix::process::geteuid().is_root() {
        all.push(finding(
            "rights",
            WARNING,
            "the agent is not root, so it can start jobs only as its own user",
        ));
    }
    all.extend(join_all(guests.iter().map(|site| examine_guest(machine, site))).await.concat());
    all
}

async fn examine_guest(machine: &Machine, site: &str) -> Vec<Finding> {
    let folder = machine.folder_for(site);
    if !folder.is_dir() {
        return vec![finding(
            "keys",
            FAILED,
            format!("it may not join {site}, since there is no {}", folder.display()),
        )];
    }
    if machine.driver.kind != DriverKind::Slurm {
        return vec![finding("keys", OK, format!("it has a folder for {site}"))];
    }
    let key = folder.join(KEY);
    match std::fs::metadata(&key).map(|metadata| metadata.mode() & 0o077) {
        Ok(0) => {}
        Ok(_) => {
            return vec![finding(
                "keys",
                FAILED,
                format!("others than its owner may read {}; chmod 600 it", key.display()),
            )];
        }
        Err(error) => return vec![finding("keys", FAILED, format!("{}: {error}", key.display()))],
    }
    match ask_the_guest(machine, &folder).await {
        Ok(printed) => read_answers(machine, site, &printed).await,
        Err(fault) => vec![finding(
            "keys",
            FAILED,
            format!("the trial of {site}'s settings {fault}; it takes unshare, munged and slurmd"),
        )],
    }
}

async fn ask_the_guest(machine: &Machine, folder: &Path) -> Outcome<String> {
    let place = tempfile::Builder::new().prefix("").rand_bytes(4).tempdir_in(&machine.data);
    let laid_out = place.and_then(|place| lay_out(folder, place.path()).map(|()| place));
    let place =
        laid_out.map_err(|error| format!("could not read {}: {error}", folder.display()))?;
    let mut trial = enclosed(&[START_MUNGED, ASK_THE_GUEST].concat());
    trial.arg(folder.join(KEY)).current_dir(place.path()).stdout(Stdio::piped()).kill_on_drop(true);
    command::run(&mut trial, PATIENCE).await
}

async fn read_answers(machine: &Machine, site: &str, printed: &str) -> Vec<Finding> {
    let said = |kind: &'static str| {
        printed.lines().filter_map(move |line| line.strip_prefix(kind)?.strip_prefix(' '))
    };
    let Some(controller) = said("controller").next() else {
        let fault = match printed.contains("Unable to contact") {
            true => (
                "ports",
                format!(
                    "{site}'s controller cannot be reached; check SlurmctldHost, SlurmctldPort and the firewall"
                ),
            ),
            false => (
                "keys",
                format!(
                    "{site}'s controller refuses its key or its clock: {}",
                    printed.lines().last().unwrap_or("")
                ),
            ),
        };
        return vec![finding(fault.0, FAILED, fault.1)];
    };
    let (slurmd, release) =
        (said("slurmd").next().unwrap_or(""), |version: &str| version.get(..5).map(String::from));
    let versions = match release(slurmd) > release(controller) {
        true => {
            Err(format!("its slurmd, {slurmd}, is newer than {site}'s controller, {controller}"))
        }
        false => {
            Ok(format!("{site}'s controller, {controller}, answers to the key; slurmd is {slurmd}"))
        }
    };
    let port = said("port").next().unwrap_or("");
    let users: BTreeSet<&str> =
        said("user").filter(|id| id.parse::<u32>().is_ok()).take(MOST_LOOKED_UP).collect();
    let mut lookup = Command::new("sh");
    lookup
        .args(["-c", r#"getent passwd "$@" | cut -d: -f3"#, "sh", "0"])
        .args(&users)
        .env("PATH", path_with_daemons());
    let known = command::run(lookup.stdout(Stdio::piped()), PATIENCE).await.unwrap_or_default();
    let strangers = users.iter().copied().filter(|id| !known.lines().any(|line| line == *id));
    let folders: BTreeSet<&str> = said("folder").take(MOST_LOOKED_UP).collect();
    let is_hidden = |folder: &str| {
        machine.driver.scratch.iter().any(|scratch| Path::new(folder).starts_with(scratch))
    };
    let missing =
        folders.iter().copied().filter(|folder| is_hidden(folder) || !Path::new(folder).is_dir());
    vec![
        required("versions", versions),
        finding(
            "ports",
            OK,
            format!("it reaches {site}'s controller, which must reach it on port {port}"),
        ),
        missed("accounts", site, "user ids", users.len(), strangers.collect()),
        missed("files", site, "working folders", folders.len(), missing.collect()),
    ]
}

fn missed(check: &str, site: &str, things: &str, seen: usize, missing: Vec<&str>) -> Finding {
    match missing.len() {
        _ if seen == 0 => finding(
            check,
            WARNING,
            format!("{site} has no jobs now, so its {things} could not be checked"),
        ),
        0 => finding(check, OK, format!("it has all the {things} of {site}'s present jobs")),
        count => finding(
            check,
            WARNING,
            format!(
                "it lacks {count} of the {seen} {things} of {site}'s present jobs: {}",
                some_of(missing)
            ),
        ),
    }
}
