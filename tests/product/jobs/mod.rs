//! Logs of jobs, replayed through each site's queue.

mod logs;
#[path = "../../../xtask/logs.rs"]
mod made_up;
mod one_site;
mod properties;
mod sharing;
mod studies;

use std::fmt::Write;

use serde_json::Value;

use crate::lab::Lab;

const CPUS_PER_NODE: u32 = 4;
/// The seconds for which each log written here lasts.
const SPAN: u32 = 100_000;

#[derive(Debug, Clone, Copy)]
struct Job {
    submit: u32,
    seconds: u32,
    cpus: u32,
    requested: u32,
    user: u32,
    partition: u32,
    kilobytes_per_cpu: i64,
}

fn job(submit: u32, seconds: u32, cpus: u32) -> Job {
    Job { submit, seconds, cpus, requested: seconds, user: 1, partition: 1, kilobytes_per_cpu: -1 }
}

/// Jobs are numbered from 1. One more, which is too large for any site, fixes the log's span.
fn swf(jobs: &[Job]) -> String {
    let mut text = String::new();
    for (id, job) in [(9999, &job(0, SPAN, 9999))].into_iter().chain((1..).zip(jobs)) {
        let Job { submit, seconds, cpus, requested, user, partition, kilobytes_per_cpu } = job;
        _ = writeln!(
            text,
            "{id} {submit} -1 {seconds} {cpus} -1 -1 {cpus} {requested} {kilobytes_per_cpu} 1 {user} 1 -1 -1 {partition} -1 -1"
        );
    }
    text
}

/// Sites with their nodes and jobs, under EASY backfill. Moves and notice take no time. `top` is for the top
/// of the file, and `terms` for each demand.
fn federation(top: &str, terms: &str, sites: &[(&str, u32, &[Job])]) -> Lab {
    let lab = Lab::new("");
    let mut text = format!("costs = {{ local_move = 0, remote_move = 0 }}\n{top}\n");
    for (name, nodes, jobs) in sites {
        _ = writeln!(text, "[[site]]\nname = '{name}'\nnodes = {nodes}\nhooks.notice = 0");
        if !jobs.is_empty() {
            lab.write(&format!("{name}.swf"), &swf(jobs));
            _ = writeln!(
                text,
                "workload = [{{ name = 'batch', demand = '{name}' }}]
                [demand.{name}]
                trace = '{name}.swf'
                per_node = {CPUS_PER_NODE}
                scheduler = 'easy'
                {terms}"
            );
        }
    }
    lab.write("sublet.toml", &text);
    lab
}

/// A row of `jobs.csv`.
#[derive(Debug, Clone, PartialEq)]
struct Run {
    home: String,
    job: usize,
    submit: f64,
    start: f64,
    end: f64,
    cpus: u32,
    nodes: Vec<(String, u32)>,
    is_killed: bool,
}

impl Run {
    fn parse(line: &str) -> Self {
        let cells: Vec<&str> = line.split(',').collect();
        let number = |column: usize| cells[column].parse::<f64>().unwrap();
        let nodes = cells[6].split(' ').map(|part| part.split_once(':').unwrap());
        Self {
            home: cells[0].split('/').next().unwrap().into(),
            job: cells[1].split('_').next().unwrap().parse().unwrap(),
            submit: number(2),
            start: number(3),
            end: number(4),
            cpus: number(5) as u32,
            nodes: nodes.map(|(node, cpus)| (node.into(), cpus.parse().unwrap())).collect(),
            is_killed: cells[7] == "killed",
        }
    }

    /// Where it ran, each site once.
    fn sites(&self) -> Vec<&str> {
        let mut sites: Vec<_> =
            self.nodes.iter().map(|(node, _)| node.split('-').next().unwrap()).collect();
        sites.sort_unstable();
        sites.dedup();
        sites
    }

    fn is_away(&self) -> bool {
        self.sites() != [&*self.home]
    }
}

struct Replay {
    figures: Value,
    /// By site, job and start.
    runs: Vec<Run>,
}

impl Replay {
    /// Of the runs that finished, by job.
    fn starts(&self, home: &str) -> Vec<f64> {
        let finished = self.runs.iter().filter(|run| run.home == home && !run.is_killed);
        finished.map(|run| run.start).collect()
    }
}

impl Lab {
    #[track_caller]
    fn replay(&self, flags: &str) -> Replay {
        self.replay_by(&format!("predict {flags}"))
    }

    #[track_caller]
    fn replay_by(&self, words: &str) -> Replay {
        let figures = self.json(&format!("{words} --export out"));
        let mut runs: Vec<Run> =
            self.read("out/jobs.csv").lines().skip(1).map(Run::parse).collect();
        runs.sort_by(|a, b| {
            (&a.home, a.job).cmp(&(&b.home, b.job)).then(a.start.total_cmp(&b.start))
        });
        Replay { figures, runs }
    }
}
