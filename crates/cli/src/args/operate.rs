//! Arguments of the commands that work on a running site, or on its data.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Subcommand, value_parser};
use sublet_client::Address;

use super::{Certificates, Store};

#[derive(Debug, Args)]
pub struct SiteAddress {
    /// The site's daemon, with its standbys after commas
    #[arg(long, value_name = "ADDR", value_delimiter = ',', required = true)]
    pub site: Vec<Address>,
    #[command(flatten)]
    pub certificates: Certificates,
}

#[derive(Debug, Args)]
pub struct Target {
    #[command(flatten)]
    pub address: SiteAddress,
    /// Nodes or host lists, as in n[01-04]; if one is unknown, none is changed
    #[arg(value_name = "NODE", required_unless_present = "whole_site")]
    pub nodes: Vec<String>,
    /// The site's part in the federation: all that it lends and borrows
    #[arg(long, conflicts_with = "nodes")]
    pub whole_site: bool,
}

#[derive(Debug, Subcommand)]
pub enum Operate {
    /// Tell a site what a workload needs now
    #[command(allow_negative_numbers = true)]
    Demand {
        #[command(flatten)]
        address: SiteAddress,
        /// Its name at the site
        workload: String,
        /// All the nodes that it needs, with those that it holds
        #[arg(value_parser = value_parser!(u32).range(0..=i64::from(sublet_scenario::limits::DEMAND)))]
        nodes: u32,
        /// Its nodes that have work on them, which it gives up last
        #[arg(long, value_name = "NODE,...", value_delimiter = ',')]
        busy: Vec<String>,
        /// Only say what the site would decide
        #[arg(long)]
        dry_run: bool,
    },
    /// Report a queue's latest period, from which the site sets the workload's demand
    #[command(allow_negative_numbers = true)]
    Queue {
        #[command(flatten)]
        address: SiteAddress,
        /// Its name at the site
        workload: String,
        /// The jobs that have come since the last report
        #[arg(long, value_name = "JOBS")]
        arrivals: f64,
        /// All that wait now, with those
        #[arg(long, value_name = "JOBS")]
        waiting: f64,
        /// Rises with each report [default: the time now, in milliseconds]
        #[arg(long, value_name = "N")]
        period: Option<u64>,
    },
    /// Report how long a step of a quorum's job took, and learn where its tasks belong
    Step {
        #[command(flatten)]
        address: SiteAddress,
        /// Its name at the site
        workload: String,
        /// Rises with each step
        step: u64,
        /// Of every task and link, as in a=10.2 b=9.8 a:b=0.4
        #[arg(value_name = "TASK[:TASK]=SECONDS", required = true, value_parser = timing)]
        times: Vec<(String, f64)>,
    },
    /// Tell a site that a node has failed, or is back
    Node {
        #[command(flatten)]
        address: SiteAddress,
        /// One of the site's own
        node: String,
        /// What it now is
        #[arg(value_parser = ["down", "up"])]
        state: String,
    },
    /// Show one site, or the whole federation
    #[command(group = ArgGroup::new("of").required(true).args(["site", "registry"]))]
    Status {
        /// A site's daemon, with its standbys after commas
        #[arg(long, value_name = "ADDR", value_delimiter = ',')]
        site: Vec<Address>,
        /// A registry
        #[arg(long, value_name = "ADDR")]
        registry: Option<Address>,
        #[command(flatten)]
        certificates: Certificates,
    },
    /// Say why a workload is short: each rule that refused, with its numbers
    Why {
        #[command(flatten)]
        address: SiteAddress,
        /// Its name at the site
        workload: String,
    },
    /// List the nodes that a site's workloads hold, and where to reach them
    Assignments {
        #[command(flatten)]
        address: SiteAddress,
        /// Only this one's
        workload: Option<String>,
        /// List them again after each change
        #[arg(long)]
        watch: bool,
    },
    /// List the leases that a site has granted or holds
    Leases {
        #[command(flatten)]
        address: SiteAddress,
        /// List them again after each change
        #[arg(long)]
        watch: bool,
    },
    /// Show the node-hours lent to and borrowed from each peer
    Accounts {
        #[command(flatten)]
        address: SiteAddress,
        /// Give the result as CSV
        #[arg(long, conflicts_with = "json")]
        csv: bool,
    },
    /// Show what a site decided, and why
    Audit {
        #[command(flatten)]
        address: SiteAddress,
        /// Only lines about this node, workload or peer
        about: Option<String>,
        /// The most lines, from the newest back
        #[arg(long, value_name = "N", default_value_t = 50, value_parser = value_parser!(u32).range(1..=10_000))]
        limit: u32,
        /// Only lines before this one
        #[arg(long, value_name = "LINE")]
        before: Option<u64>,
    },
    /// Take nodes out of service, or a site out of the federation
    Drain {
        #[command(flatten)]
        target: Target,
        /// Why; `status` shows it until `resume`
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Undo `drain`, or lift a node's quarantine
    Resume(Target),
    /// Drop a dead peer; its leases still run out first
    Forget {
        #[command(flatten)]
        address: SiteAddress,
        /// The other site
        peer: String,
    },
    /// Have a site read its scenario file again
    Reload(SiteAddress),
    /// Save a site's records to one file
    #[command(group = ArgGroup::new("of").required(true).args(["site", "data", "store"]))]
    Backup {
        /// Where to save them
        file: PathBuf,
        /// A running daemon, with its standbys after commas
        #[arg(long, value_name = "ADDR", value_delimiter = ',')]
        site: Vec<Address>,
        /// The data folder of a stopped one
        #[arg(long, value_name = "DIR")]
        data: Option<PathBuf>,
        #[command(flatten)]
        store: Store,
        /// Whose records in etcd, if it has several: a site's name, or `market`
        #[arg(long, requires = "store")]
        name: Option<String>,
        #[command(flatten)]
        certificates: Certificates,
    },
    /// Make a new data folder, or new records in etcd, from a backup
    #[command(group = ArgGroup::new("to").required(true).args(["data", "store"]))]
    Restore {
        /// What `backup` wrote
        file: PathBuf,
        /// A folder that is empty or does not exist
        #[arg(long, value_name = "DIR")]
        data: Option<PathBuf>,
        #[command(flatten)]
        store: Store,
        /// Keep every lease: the backup is of a stopped daemon, whose old records will never be used again
        #[arg(long = "move")]
        is_move: bool,
    },
}

fn timing(text: &str) -> Result<(String, f64), String> {
    let parsed = text
        .split_once('=')
        .and_then(|(name, seconds)| Some((name.trim().to_owned(), seconds.trim().parse().ok()?)));
    parsed.ok_or_else(|| "write TASK=SECONDS, or TASK:TASK=SECONDS for a link".into())
}
