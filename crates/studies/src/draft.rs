//! A first scenario, from one log of jobs for each site.

use std::collections::BTreeSet;
use std::fmt::Write;

use sublet_scenario::{JobLog, limits};

use crate::InputError;

/// CPUs are grouped into larger nodes until no site has more than this many.
const MOST_NODES: u32 = 4096;

/// A site's log.
#[derive(Debug, Clone)]
pub struct SiteLog {
    /// As the scenario is to name it.
    pub file: String,
    /// What it holds.
    pub log: JobLog,
}

/// A scenario's text, and what had to be guessed for it.
#[derive(Debug, Clone)]
pub struct Draft {
    /// In TOML.
    pub text: String,
    /// Sentences.
    pub guesses: Vec<String>,
}

/// The most CPUs in use at once, with each job when the log says that it ran.
fn peak_cpus(log: &JobLog) -> u32 {
    let changes = log.jobs.iter().flat_map(|job| {
        let start = job.started();
        [(start, i64::from(job.cpus)), (start + job.run_time, -i64::from(job.cpus))]
    });
    let mut changes: Vec<(f64, i64)> = changes.collect();
    changes.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    let in_use =
        changes.into_iter().scan(0, |sum, (_, by)| Some(std::mem::replace(sum, *sum + by) + by));
    in_use.max().unwrap_or(0).clamp(1, u32::MAX.into()) as u32
}

fn node_cpus(log: &JobLog) -> Option<u32> {
    let stated = log.stated_cpus.zip(log.stated_nodes).map(|(cpus, nodes)| (cpus / nodes).max(1));
    let on_a_node =
        log.jobs.iter().filter(|job| job.nodes > 0).map(|job| job.cpus.div_ceil(job.nodes));
    stated.or(on_a_node.max()).filter(|cpus| *cpus > 0)
}

/// From a file's name, and unlike those that are taken.
fn site_name(file: &str, taken: &mut BTreeSet<String>) -> String {
    let stem = file
        .rsplit('/')
        .next()
        .unwrap_or(file)
        .split('.')
        .next()
        .unwrap_or_default()
        .to_lowercase();
    let words: Vec<&str> = stem
        .split(|letter: char| !letter.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let plain: String =
        if words.is_empty() { "site".into() } else { words.join("-").chars().take(40).collect() };
    let mut names =
        (1..).map(|nth| if nth == 1 { plain.clone() } else { format!("{plain}-{nth}") });
    names.find(|name| taken.insert(name.clone())).unwrap_or_default()
}

fn alignment(logs: &[SiteLog]) -> (&'static str, &'static str) {
    let ends = |own: &SiteLog| {
        own.log
            .jobs
            .first()
            .zip(own.log.jobs.last())
            .map(|(first, last)| [first.submitted, last.submitted])
    };
    let [start, end] = logs
        .iter()
        .filter_map(ends)
        .fold([f64::MIN, f64::MAX], |all, own| [all[0].max(own[0]), all[1].min(own[1])]);
    match logs.iter().all(|own| own.log.is_dated) && start < end {
        true => (
            "clock",
            "The logs line up by their dates, read as UTC. Only the time that they share is played.",
        ),
        false => (
            "start",
            "The logs share no dates, so each is played from its first job, for as long as the shortest lasts.",
        ),
    }
}

/// # Errors
/// If there are too many logs, or one has no job that ran.
pub fn draft(logs: &[SiteLog]) -> Result<Draft, InputError> {
    if logs.len() > limits::SITES {
        return Err(InputError(format!(
            "that is {} logs, over the limit of {} sites",
            logs.len(),
            limits::SITES
        )));
    }
    if let Some(empty) =
        logs.iter().find(|own| own.log.jobs.iter().all(|job| job.cpus == 0 || job.run_time <= 0.0))
    {
        return Err(InputError(format!(
            "{}: has no job that ran; name a log of finished jobs",
            empty.file
        )));
    }
    let sizes: Vec<u32> =
        logs.iter().map(|own| own.log.stated_cpus.unwrap_or_else(|| peak_cpus(&own.log))).collect();
    let smallest = logs.iter().filter_map(|own| node_cpus(&own.log)).min();
    let grouped = sizes.iter().max().unwrap_or(&1).div_ceil(MOST_NODES).next_power_of_two();
    let per_node = smallest.unwrap_or(1).max(grouped);
    let mut guesses = vec![match smallest {
        Some(cpus) if cpus == per_node => format!(
            "per_node = {per_node}, the CPUs of the smallest node that a log shows. Sites lend nodes of one size."
        ),
        _ if grouped > 1 => format!(
            "per_node = {per_node}, so that no site has over {MOST_NODES} nodes. The logs do not say that."
        ),
        _ => "per_node = 1, since no log says how many CPUs a node has.".into(),
    }];
    let ((align, why), mut names, mut sites) = (alignment(logs), BTreeSet::new(), String::new());
    for (SiteLog { file, log }, cpus) in logs.iter().zip(sizes) {
        let (name, nodes, file) =
            (site_name(file, &mut names), cpus.div_ceil(per_node), serde_json::json!(file));
        let source = match (log.stated_cpus, log.jobs.iter().any(|job| job.waited.is_some())) {
            (Some(_), _) => "that its log's header states",
            (_, true) => "that were in use at the peak",
            _ => "that would be in use at the peak if nobody waited, which is probably too many",
        };
        guesses.push(format!("{name} has nodes = {nodes}, for the {cpus} CPUs {source}."));
        _ = write!(
            sites,
            "\n[demand.{name}]\ntrace = {file}\nper_node = {per_node}\nscheduler = \"easy\"\nguest_jobs = {{ max_time = \"12h\" }}\n\n\
             [[site]]\nname = \"{name}\"\nnodes = {nodes}\nhooks.notice = \"30m\"\nworkload = [{{ name = \"batch\", demand = \"{name}\" }}]\n"
        );
    }
    guesses.extend((logs.len() > 1).then(|| why.into()));
    guesses.push("Each site backfills. A job of up to 12h may run elsewhere, and has 30m to finish when the owner wants its node back.".into());
    let comments: String = guesses.iter().map(|guess| format!("# - {guess}\n")).collect();
    let text =
        format!(include_str!("draft.toml"), guesses = comments, align = align, sites = sites);
    Ok(Draft { text, guesses })
}
