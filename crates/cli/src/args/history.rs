//! Arguments of the commands that read sites' histories.

use std::path::PathBuf;

use clap::{ArgGroup, Args, value_parser};
use sublet_client::Address;

use super::{Artifacts, Certificates, time};

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("of").required(true).args(["site", "registry"]))]
pub struct Histories {
    /// One site's daemon, with its standbys after commas
    #[arg(long, value_name = "ADDR", value_delimiter = ',')]
    pub site: Vec<Address>,
    /// A registry, for all its sites
    #[arg(long, value_name = "ADDR")]
    pub registry: Option<Address>,
    /// Begin at this date, or this long after the start [default: 30 days back, or a testbed's last run]
    #[arg(long, value_name = "WHEN")]
    pub from: Option<String>,
    /// End at this date, this long after the start, or `now`
    #[arg(long, value_name = "WHEN")]
    pub to: Option<String>,
    /// Begin this long before the end
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with = "from")]
    pub last: Option<f64>,
    #[command(flatten)]
    pub certificates: Certificates,
}

#[derive(Debug, Args)]
pub struct Export {
    #[command(flatten)]
    pub histories: Histories,
    /// Where to write the files
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
}

#[derive(Debug, Args)]
pub struct Review {
    #[command(flatten)]
    pub histories: Histories,
    /// Advise nothing under which a site pays more, or waits longer, than it would alone
    #[arg(long)]
    pub fair: bool,
    /// The most changes of demand to replay. A period with more is sampled
    #[arg(long, value_name = "N", default_value_t = 500_000, value_parser = value_parser!(u64).range(100..=10_000_000))]
    pub max_changes: u64,
    #[command(flatten)]
    pub artifacts: Artifacts,
}
