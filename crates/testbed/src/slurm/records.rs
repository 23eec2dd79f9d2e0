//! What a controller has recorded of the jobs that ended.

use std::collections::BTreeMap;
use std::path::Path;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use sublet_scenario::{expand_host_list, quote};
use sublet_validation::{Ran, Roster};

use crate::Error;

/// Slurm's own file, with a line of `Key=value` for each run of a job. Its times are in UTC.
pub(super) const RUNS: &str = "runs.txt";
/// Each run adds its name, its nodes and its CPUs on them, which Slurm's file lacks.
pub(super) const CPUS: &str = "cpus.txt";

/// As in `4(x2),3`.
fn counts(list: &str) -> impl Iterator<Item = u32> {
    list.split(',').flat_map(|entry| {
        let (cpus, times) = entry.trim_end_matches(')').split_once("(x").unwrap_or((entry, "1"));
        std::iter::repeat_n(cpus.parse().unwrap_or(0), times.parse().unwrap_or(0))
    })
}

pub(super) fn read(roster: &Roster<'_>, site: usize, folder: &Path) -> Result<Vec<Ran>, Error> {
    let [runs, cpus] =
        [RUNS, CPUS].map(|name| std::fs::read_to_string(folder.join(name)).unwrap_or_default());
    let cpus: BTreeMap<&str, &str> =
        cpus.lines().filter_map(|line| line.rsplit_once(' ')).collect();
    let own = &roster.scenario.sites[site].pools[0].nodes;
    let owned = |name: &str| match own.iter().any(|node| node == name) {
        true => Some((site, name.to_owned())),
        false => name
            .split_once('.')
            .and_then(|(owner, node)| Some((roster.site(owner)?, node.to_owned()))),
    };
    let ran = |line: &str| {
        let fields: BTreeMap<&str, &str> =
            line.split(' ').filter_map(|it| it.split_once('=')).collect();
        let time = |key| {
            Some(
                TimeZone::UTC
                    .to_timestamp(fields.get(key)?.parse::<DateTime>().ok()?)
                    .ok()?
                    .as_second(),
            )
        };
        let (name, hosts) = (fields.get("Name")?, fields.get("NodeList")?);
        let cpus = counts(cpus.get(&*format!("{name} {hosts}")).unwrap_or(&""))
            .chain(std::iter::repeat(0));
        let nodes =
            expand_host_list(hosts).unwrap_or_default().into_iter().filter_map(|host| owned(&host));
        Some(Ran {
            job: name.parse().ok()?,
            submitted: time("SubmitTime")?,
            start: time("StartTime")?,
            end: time("EndTime")?,
            nodes: nodes.zip(cpus).map(|((owner, node), cpus)| (owner, node, cpus)).collect(),
            has_completed: *fields.get("JobState")? == "COMPLETED",
        })
    };
    let unreadable = |line| {
        Error::Broken(format!("Slurm recorded {}, which is not a run of a job", quote(line)))
    };
    runs.lines().map(|line| ran(line).ok_or_else(|| unreadable(line))).collect()
}
