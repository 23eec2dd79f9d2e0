//! Arguments of the commands that are about jobs, agreements and brokers.

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{ArgGroup, Args, Subcommand, value_parser};
use sublet_brokering::{Phase, Selector};
use sublet_client::{Address, v1};
use sublet_proto::message;
use sublet_scenario::{limits, parse_share};

use super::{Artifacts, Certificates, FILE, speedup, time};

#[derive(Debug, Subcommand)]
pub enum Jobs {
    /// Ask the least-used broker where a job should run
    Place(Place),
    /// Free the CPUs of a job that `place --start` started
    Finish {
        #[command(flatten)]
        job: OneJob,
    },
    /// Get, list, watch or cancel jobs, or show their CPU-hours
    #[command(subcommand)]
    Job(Job),
    /// List, set or withdraw usage agreements
    #[command(subcommand)]
    Agreement(Agreement),
    /// Run live brokers over a grid of emulated or real sites, and measure them
    Grid(Box<Grid>),
}

#[derive(Debug, Args)]
pub struct OneJob {
    #[command(flatten)]
    pub target: SiteOrGrid,
    /// The job's organisation
    #[arg(long)]
    pub org: String,
    /// The id that `place --start` gave
    pub id: String,
}

#[derive(Debug, Args)]
pub struct SomeJobs {
    #[command(flatten)]
    pub target: SiteOrGrid,
    /// Only those of this organisation, or ORG/GROUP
    #[arg(long)]
    pub org: Option<String>,
}

#[derive(Debug, Subcommand)]
pub enum Job {
    /// Show what has become of a job
    Get(OneJob),
    /// List the jobs that wait, run or have lately ended
    List {
        #[command(flatten)]
        jobs: SomeJobs,
        /// Only those in this state; may repeat
        #[arg(long = "state", value_name = "STATE", value_delimiter = ',', value_parser = PossibleValuesParser::new(Phase::NAMES))]
        states: Vec<String>,
        /// The most to show
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..=1000))]
        limit: u32,
        /// Go on after this job, as the last page said
        #[arg(long, value_name = "ORG/ID")]
        after: Option<String>,
    },
    /// Print a line for each job, and another whenever it changes
    Watch(SomeJobs),
    /// Take a job out of the queue, or free its CPUs
    Cancel(OneJob),
    /// Show CPU-hours by organisation and site
    Statement(SomeJobs),
}

fn memory(text: &str) -> Result<u64, String> {
    let size =
        text.parse::<bytesize::ByteSize>().ok().filter(|_| text.ends_with(char::is_alphabetic));
    size.map(|size| size.as_u64()).ok_or_else(|| "write a size with its unit, such as 16GiB".into())
}

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("commit").multiple(true).args(["start", "wait"]))]
pub struct Place {
    /// Where to find brokers; may repeat
    #[arg(long = "registry", value_name = "ADDR", required_unless_present = "site")]
    pub registries: Vec<Address>,
    /// Ask no broker, and start it at this site
    #[arg(long, value_name = "ADDR", requires = "start", conflicts_with_all = ["registries", "wait"])]
    pub site: Option<Address>,
    /// The organisation, or ORG/GROUP
    #[arg(long)]
    pub org: String,
    /// The CPUs that the job needs, all at one site
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(limits::DEMAND)))]
    pub cpus: u32,
    /// The memory that the whole job needs, such as 16GiB
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    pub memory: Option<u64>,
    /// The GPUs that the whole job needs
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub gpus: u32,
    /// The pool that it must run in [default: any]
    #[arg(long)]
    pub pool: Option<String>,
    /// Its CPUs are freed after this long, even if it is never finished
    #[arg(long, value_name = "TIME", default_value = "1d", value_parser = time)]
    pub time_limit: f64,
    /// How to choose among the sites that admit it [default: the broker's]
    #[arg(long, value_parser = PossibleValuesParser::new(Selector::NAMES))]
    pub selector: Option<String>,
    /// Also commit the job to the site, under this id or a new one; an id runs once, however often it is given
    #[arg(long, value_name = "ID")]
    pub start: Option<Option<String>>,
    /// Queue the job for up to this long, and return once it has started
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with = "selector")]
    pub wait: Option<f64>,
    /// Return as soon as it is queued
    #[arg(long, requires = "wait")]
    pub detach: bool,
    /// Only list this many of the best sites, and count the job at none
    #[arg(long, value_name = "N", conflicts_with = "commit", value_parser = value_parser!(u32).range(1..=1000))]
    pub list: Option<u32>,
    #[command(flatten)]
    pub certificates: Certificates,
}

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("place").required(true).args(["site", "registries"]))]
pub struct SiteOrGrid {
    /// At this site's daemon
    #[arg(long, value_name = "ADDR")]
    pub site: Option<Address>,
    /// At every site, through a broker in this registry; may repeat
    #[arg(long = "registry", value_name = "ADDR")]
    pub registries: Vec<Address>,
    #[command(flatten)]
    pub certificates: Certificates,
}

#[derive(Debug, Args)]
pub struct Parties {
    /// ORG or ORG/GROUP; *, ORG/* and */* stand for each that has no agreement of its own
    pub to: String,
    /// The organisation that passes on part of its share, as a middleman
    #[arg(long, value_name = "ORG")]
    pub from: Option<String>,
}

#[derive(Debug, Subcommand)]
pub enum Agreement {
    /// List agreements or, for one consumer, its use against them
    List {
        #[command(flatten)]
        target: SiteOrGrid,
        /// ORG or ORG/GROUP
        consumer: Option<String>,
    },
    /// Publish an agreement, or change the one between its two parties
    #[command(group = ArgGroup::new("kind").required(true).args(["unlimited", "fixed", "extensible", "epoch"]))]
    Set {
        #[command(flatten)]
        target: SiteOrGrid,
        #[command(flatten)]
        parties: Parties,
        /// Whatever is free
        #[arg(long)]
        unlimited: bool,
        /// Never above this share, as 0.3 or 30%
        #[arg(long, value_name = "SHARE", value_parser = parse_share)]
        fixed: Option<f64>,
        /// Above this share only onto idle capacity
        #[arg(long, value_name = "SHARE", value_parser = parse_share)]
        extensible: Option<f64>,
        /// A commitment's long budget, as 20%/30d
        #[arg(long, value_name = "SHARE/TIME", value_parser = budget, requires = "burst")]
        epoch: Option<v1::Budget>,
        /// Its short one, as 60%/1h
        #[arg(long, value_name = "SHARE/TIME", value_parser = budget, conflicts_with_all = ["unlimited", "fixed", "extensible"])]
        burst: Option<v1::Budget>,
        /// It ends by itself after this long
        #[arg(long, value_name = "TIME", value_parser = time)]
        lifetime: Option<f64>,
    },
    /// End an agreement; its running jobs stay
    Withdraw {
        #[command(flatten)]
        target: SiteOrGrid,
        #[command(flatten)]
        parties: Parties,
    },
}

fn budget(text: &str) -> Result<v1::Budget, String> {
    let (share, period) =
        text.split_once('/').ok_or("write a share and a period, such as 20%/30d")?;
    Ok(message!(v1::Budget { fraction: parse_share(share)?, period_seconds: time(period)? }))
}

/// How brokers choose, and tell each other.
#[derive(Debug, Args)]
pub struct Mesh {
    /// How a broker chooses among the sites that admit a job
    #[arg(long, default_value = "most-free", value_parser = PossibleValuesParser::new(Selector::NAMES))]
    pub selector: String,
    /// The share of the other brokers that each pulls news from
    #[arg(long, value_name = "SHARE", default_value = "1", value_parser = parse_share)]
    pub connectivity: f64,
    /// The time between exchanges [default: 0.25s, or 3m with --direct]
    #[arg(long, value_name = "TIME", value_parser = time)]
    interval: Option<f64>,
    /// The DI-GRUBER paper's rule: pass on only first-hand news, and foresee nothing
    #[arg(long)]
    pub direct: bool,
}

impl Mesh {
    pub fn interval(&self) -> f64 {
        self.interval.unwrap_or(if self.direct { 180.0 } else { 0.25 })
    }
}

#[derive(Debug, Args)]
pub struct Grid {
    /// The scenario
    #[arg(default_value = FILE)]
    pub file: PathBuf,
    /// Override a key, as in grid.sites=3000; may repeat
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
    /// Replay a trace in the Standard Workload Format, plain or gzipped
    #[arg(long, value_name = "TRACE.swf")]
    pub jobs: Option<PathBuf>,
    /// Run each site as a daemon of its own, which borrows and lends
    #[arg(long)]
    pub real_sites: bool,
    /// How many brokers to start [default: grid.brokers]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=limits::BROKERS as i64))]
    pub brokers: Option<u32>,
    #[command(flatten)]
    pub mesh: Mesh,
    /// Which broker a client takes
    #[arg(long, default_value = "least-used", value_parser = ["least-used", "random"])]
    pub discovery: String,
    /// The model time that a broker takes over each placement, one at a time, as on a machine of its own
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub service_time: Option<f64>,
    /// The model time to play [default: 1h, or the whole trace]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub duration: Option<f64>,
    /// Model seconds in a real second [default: enough for about 1,500 jobs a second, or 200 at real sites]
    #[arg(long, value_name = "N", value_parser = speedup)]
    pub speedup: Option<f64>,
    /// The same seed gives the same sites and jobs
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// Kill one broker at this model time
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub kill_broker: Option<f64>,
    /// Kill one of the two registries at this model time
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub kill_registry: Option<f64>,
    /// Benchmark the brokers: ask without pause, by default for 10 s, and start nothing
    #[arg(long, conflicts_with = "jobs")]
    pub advice_only: bool,
    #[command(flatten)]
    pub artifacts: Artifacts,
}
