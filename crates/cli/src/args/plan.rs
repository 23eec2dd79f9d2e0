//! Arguments of the commands that work on a scenario.

use std::path::PathBuf;

use clap::{Args, ValueEnum, value_parser};
use sublet_client::Address;
use sublet_scenario::limits;

use super::{Certificates, FILE, share, speedup, time};

const COALESCED: &str = "The coalesced engine";

#[derive(Debug, Clone, Args)]
pub struct Source {
    /// The scenario
    #[arg(default_value = FILE)]
    pub file: PathBuf,
    /// Override a key, as in policy.reserve=1 or site.east.nodes=4; may repeat
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
    /// Skip recordings up to this date, or this long after their start
    #[arg(long, value_name = "WHEN")]
    pub from: Option<String>,
    /// End recordings at this date, or this long after their start
    #[arg(long, value_name = "WHEN")]
    pub to: Option<String>,
}

#[derive(Debug, Args)]
pub struct Artifacts {
    /// Write one self-contained page, with plots
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// Write the tables and series as CSV, and the plots as SVG
    #[arg(long, value_name = "DIR")]
    pub export: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum Engine {
    /// Exact where that applies and fits, and otherwise simulate
    Auto,
    /// Solve the Markov chain
    Exact,
    /// Solve a chain in which states that are alike have been merged
    Coalesced,
    /// Average independent runs
    Simulate,
}

#[derive(Debug, Args)]
pub struct Method {
    /// How to predict
    #[arg(long, value_enum, default_value = "auto", ignore_case = true)]
    pub engine: Engine,
    /// The half-width wanted for a simulated total's 95% interval, as a share of it
    #[arg(long, default_value = "0.01", value_parser = share, value_name = "SHARE")]
    pub precision: f64,
    /// The most states that the exact engine explores in one pool, or that the coalesced one leaves [default: 2000000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub max_states: Option<u32>,
    /// The same seed gives the same prediction, and the same load in a live run [default: 1]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Threads for predicting [default: one for each core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// Add what each site would pay with no sharing
    #[arg(long)]
    pub alone: bool,
    /// The most events to simulate, or steps to walk, even if that misses the precision [default: 500000000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub max_events: Option<u64>,
    /// Merge states whose counts differ by under this share of their ranges [default: 0.7]
    #[arg(long, value_parser = share, value_name = "SHARE", help_heading = COALESCED)]
    pub distance: Option<f64>,
    /// And whose costs differ by under this share [default: 0.2]
    #[arg(long, value_parser = share, value_name = "SHARE", help_heading = COALESCED)]
    pub cost_threshold: Option<f64>,
    /// List merged states whose members the policy treats differently
    #[arg(long, help_heading = COALESCED)]
    pub check_transitions: bool,
    /// Stop refining after this long
    #[arg(long, value_parser = time, value_name = "TIME", help_heading = COALESCED)]
    pub time_limit: Option<f64>,
}

#[derive(Debug, Args)]
pub struct Predict {
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    pub method: Method,
    #[command(flatten)]
    pub artifacts: Artifacts,
}

#[derive(Debug, Args)]
pub struct Validate {
    /// The model time to play [default: 8000s, or more with --virtual]
    #[arg(long, value_parser = time, value_name = "TIME")]
    pub duration: Option<f64>,
    /// Model seconds in a real second [default: that of running daemons, or else 200]
    #[arg(long, value_parser = speedup, value_name = "N")]
    pub speedup: Option<f64>,
    /// The largest error that passes [default: 0.05, or 0.1 with --slurm]
    #[arg(long, value_parser = share, value_name = "SHARE")]
    pub tolerance: Option<f64>,
    /// Run the real ledgers in virtual time, and start no daemon
    #[arg(long = "virtual", conflicts_with_all = ["registry", "testbed"])]
    pub is_virtual: bool,
    /// Submit the logs' jobs to real Slurm clusters on this machine, and hold their waits against the model
    #[arg(long, conflicts_with_all = ["registry", "testbed", "is_virtual", "delay", "faults"])]
    pub slurm: bool,
    /// How long a message takes between any two sites, one way, in model time
    #[arg(long, value_parser = delay, value_name = "TIME")]
    pub delay: Option<f64>,
    /// Drive the daemons in this registry, which must run with --testbed, and start none
    #[arg(long, value_name = "ADDR")]
    pub registry: Option<Address>,
    /// Drive the testbed that `sublet testbed up` started on this file
    #[arg(long, conflicts_with = "registry")]
    pub testbed: bool,
    /// Kill, pause, restart or cut a site, as in kill:east@10m+30m, or cut a pair, as in cut:east,west@10m; may repeat
    #[arg(long = "fault", value_name = "KIND:SITE@TIME[+LENGTH]")]
    pub faults: Vec<sublet_scenario::Fault>,
    #[command(flatten)]
    pub certificates: Certificates,
    #[command(flatten)]
    pub predict: Predict,
}

fn delay(text: &str) -> Result<f64, String> {
    let seconds = sublet_scenario::parse_seconds(text)?;
    (seconds <= limits::TRANSIT)
        .then_some(seconds)
        .ok_or_else(|| "write a time of up to a day, such as 40ms".into())
}
