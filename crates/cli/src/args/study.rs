//! Arguments of the commands that go from recorded load to the best policy.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum, value_parser};
use sublet_scenario::{Axis, limits};

use super::{Artifacts, Predict, Source, share, speedup, time};

#[derive(Debug, Subcommand)]
pub enum Study {
    /// Turn a recording into a [demand] table
    Fit(Fit),
    /// Predict several scenarios side by side, and say whether their differences are real
    Compare(Compare),
    /// Predict over a grid of settings, and find where policies cross
    Sweep(Sweep),
    /// Search for the best settings, and say what they save
    Advise(Advise),
    /// Fit each site's model to the waits that its log recorded
    Calibrate(Calibrate),
    /// Plan the capacity of greatest utility for a queue whose arrivals are known
    Capacity(Capacity),
}

#[derive(Debug, Args)]
pub struct Fit {
    /// CSV, a log of jobs (sacct, PBS, Grid Engine or SWF), a Prometheus range query, or a Prometheus server's address
    #[arg(required = true, value_name = "DATA")]
    pub files: Vec<String>,
    /// The load that one node serves; for a log of jobs, its CPUs
    #[arg(long, value_name = "X", value_parser = positive)]
    pub per_node: f64,
    /// The most levels in the model
    #[arg(long, default_value_t = 8, value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    pub levels: u16,
    /// The name of the table. With several files, each is named after its file
    #[arg(long, default_value = "fitted", value_parser = name)]
    pub name: String,
    /// The column of times [default: detected]
    #[arg(long, value_name = "NAME")]
    pub time_column: Option<String>,
    /// The column of load; several are summed
    #[arg(long, value_name = "NAME")]
    pub value_column: Vec<String>,
    /// The time between rows, for a file with no time column, or between a server's samples
    #[arg(long, value_parser = time, value_name = "TIME", conflicts_with = "time_column")]
    pub step: Option<f64>,
    /// Of several series: all, or those with these labels, as in job=web,zone=a
    #[arg(long, value_name = "LABEL")]
    pub series: Option<String>,
    /// What to ask a Prometheus server, from and to the dates that are given
    #[arg(long, value_name = "PROMQL")]
    pub query: Option<String>,
    /// For a log of jobs: fit those submitted in each stretch of this time, as a queue needs
    #[arg(long, value_parser = time, value_name = "TIME")]
    pub count_every: Option<f64>,
    /// The zone of times that have no offset
    #[arg(long, default_value = "UTC", value_name = "ZONE")]
    pub timezone: String,
    /// A strptime pattern, or seconds, milliseconds or spreadsheet [default: detected]
    #[arg(long, value_name = "FORMAT")]
    pub time_format: Option<String>,
    /// The decimal mark [default: detected]
    #[arg(long, value_name = "MARK", value_parser = [".", ","])]
    pub decimal: Option<String>,
    /// Skip the recording up to this date, or this long after its start
    #[arg(long, value_name = "WHEN")]
    pub from: Option<String>,
    /// End it at this date, or this long after its start
    #[arg(long, value_name = "WHEN")]
    pub to: Option<String>,
    #[command(flatten)]
    pub artifacts: Artifacts,
}

#[derive(Debug, Args)]
pub struct Compare {
    #[command(flatten)]
    pub predict: Predict,
    /// The scenarios to hold against the first
    #[arg(value_name = "OTHER", required_unless_present = "axes")]
    pub others: Vec<PathBuf>,
    /// Compare these values of a key, as in policy.reclaim=false,true; may repeat
    #[arg(long = "vary", value_name = "KEY=V1,V2,...")]
    pub axes: Vec<Axis>,
}

#[derive(Debug, Args)]
pub struct Sweep {
    /// A key and its values, as in load.mean=0.8,1,1.2 or site.east.nodes=2..8; may repeat. Besides
    /// the scenario's keys there are file, method.engine, method.distance and method.cost_threshold
    #[arg(long = "vary", value_name = "KEY=V1,V2,...", required = true)]
    pub axes: Vec<Axis>,
    /// Write each row here as soon as it is finished
    #[arg(long, value_name = "FILE.csv")]
    pub csv: Option<PathBuf>,
    /// Take only the Ith of every N points. Count from 0 or from 1: N/N is 0/N
    #[arg(long, value_name = "I/N", default_value = "0/1", value_parser = shard)]
    pub shard: (u64, u64),
    /// Refuse to start on more points than this
    #[arg(long, default_value_t = 10_000, value_name = "N")]
    pub max_points: u64,
    /// Plot each curve as a multiple of the first
    #[arg(long)]
    pub relative: bool,
    /// Also run each point on real daemons
    #[arg(long, help_heading = "Live runs")]
    pub live: bool,
    /// Runs of each point, each with its own seed
    #[arg(long, default_value_t = 3, requires = "live", value_name = "N", value_parser = value_parser!(u16).range(1..=1000), help_heading = "Live runs")]
    pub runs: u16,
    /// The model time of each [default: 8000s]
    #[arg(long, value_parser = time, value_name = "TIME", requires = "live", help_heading = "Live runs")]
    pub duration: Option<f64>,
    /// Model seconds in a real second [default: 200]
    #[arg(long, value_parser = speedup, value_name = "N", requires = "live", help_heading = "Live runs")]
    pub speedup: Option<f64>,
    /// The largest error that passes
    #[arg(long, default_value = "0.05", value_parser = share, value_name = "SHARE", help_heading = "Live runs")]
    pub tolerance: f64,
    #[command(flatten)]
    pub predict: Predict,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum Objective {
    /// The mean cost
    Mean,
    /// The cost rate that is passed for 5% of the time
    P95,
    /// The cost rate that is passed for 1% of the time
    P99,
    /// The mean wait of all jobs
    Wait,
}

#[derive(Debug, Args)]
pub struct Advise {
    /// A key and the values to try; may repeat [default: the keys of [policy]]
    #[arg(long = "vary", value_name = "KEY=V1,V2,...")]
    pub axes: Vec<Axis>,
    /// What to make least
    #[arg(long, value_enum, default_value = "mean", ignore_case = true)]
    pub objective: Objective,
    /// No site may pay more than it would alone or, with --objective wait, wait longer
    #[arg(long)]
    pub fair: bool,
    /// The most runs of jobs that may be killed, over the whole of the logs
    #[arg(long, value_name = "N")]
    pub max_kills: Option<u64>,
    /// Write the scenario here, with the best settings in it
    #[arg(long, value_name = "FILE.toml")]
    pub write: Option<PathBuf>,
    #[command(flatten)]
    pub predict: Predict,
}

#[derive(Debug, Args)]
pub struct Calibrate {
    #[command(flatten)]
    pub source: Source,
    /// Write the scenario here, with the fits that held in it
    #[arg(long, value_name = "FILE.toml")]
    pub write: Option<PathBuf>,
    #[command(flatten)]
    pub artifacts: Artifacts,
}

#[derive(Debug, Args)]
#[command(allow_negative_numbers = true)]
pub struct Capacity {
    /// One row for each period, with its new jobs last; or, with --period, a log of jobs
    #[arg(value_name = "ARRIVALS.csv")]
    pub file: PathBuf,
    /// For each job that is run
    #[arg(long, value_name = "A", value_parser = price)]
    pub revenue: f64,
    /// For each job that is left waiting at the end of a period
    #[arg(long, value_name = "B", value_parser = price)]
    pub penalty: f64,
    /// For each node, in each period
    #[arg(long, value_name = "C", value_parser = price)]
    pub cost: f64,
    /// The most nodes; the least is 1
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(limits::DEMAND)))]
    pub max: u32,
    /// For each node that is added
    #[arg(long, value_name = "S", value_parser = price, default_value = "0")]
    pub start_cost: f64,
    /// The periods for which a new node is paid for, and runs nothing
    #[arg(long, value_name = "PERIODS", default_value = "0", value_parser = periods::<0>)]
    pub start_delay: u32,
    /// The periods for which a job may wait with no penalty
    #[arg(long, value_name = "PERIODS", default_value = "0", value_parser = periods::<0>)]
    pub wait: u32,
    /// The periods after its arrival within which a job must be run, or be lost
    #[arg(long, value_name = "PERIODS", value_parser = periods::<1>)]
    pub time_limit: Option<u32>,
    /// The length of a period, in which to count the submissions in a log of jobs
    #[arg(long, value_parser = time, value_name = "TIME")]
    pub period: Option<f64>,
    #[command(flatten)]
    pub artifacts: Artifacts,
}

fn price(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|number| (0.0..=limits::NUMBER).contains(number))
        .ok_or_else(|| "write a number from 0 up".into())
}

fn periods<const LEAST: u32>(text: &str) -> Result<u32, String> {
    text.parse()
        .ok()
        .filter(|count| (LEAST..=limits::PERIODS).contains(count))
        .ok_or_else(|| format!("write a number of periods, from {LEAST} to {}", limits::PERIODS))
}

fn positive(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number > 0.0)
        .ok_or_else(|| "write a number above zero".into())
}

fn name(text: &str) -> Result<String, String> {
    sublet_scenario::is_name(text)
        .then(|| text.into())
        .ok_or_else(|| "write a name of letters, digits, - and _".into())
}

fn shard(text: &str) -> Result<(u64, u64), String> {
    let numbers = text
        .split_once('/')
        .and_then(|(index, count)| index.trim().parse::<u64>().ok().zip(count.trim().parse().ok()));
    let valid = numbers
        .filter(|(index, count)| *count > 0 && index <= count)
        .map(|(index, count)| (index % count, count));
    valid.ok_or_else(|| "write I/N, such as 0/4, where I is at most N".into())
}
