//! Arguments of a standing testbed.

use std::path::PathBuf;

use clap::{Args, Subcommand, value_parser};
use sublet_scenario::FaultKind;

use super::FILE;

#[derive(Debug, Args)]
pub struct TestbedFile {
    /// The scenario that it was started on, from this folder
    #[arg(default_value = FILE)]
    pub file: PathBuf,
}

#[derive(Debug, Args)]
pub struct Layout {
    /// The scenario
    #[arg(default_value = FILE)]
    pub file: PathBuf,
    /// Override a key, as in policy.reserve=1; may repeat
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
    /// The first of its ports on loopback; 0 takes free ones
    #[arg(long, value_name = "N", default_value_t = 7100)]
    pub port: u16,
    /// How many brokers to run [default: 2 if a site takes jobs, or else none]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(0..=100))]
    pub brokers: Option<u32>,
}

#[derive(Debug, Subcommand)]
pub enum Testbed {
    /// Start a registry, each site, brokers and the dashboard, with mutual TLS
    Up {
        #[command(flatten)]
        layout: Layout,
        /// As local processes, and not in containers
        #[arg(long)]
        processes: bool,
        /// Use this image [default: one that is built around this program]
        #[arg(long, value_name = "NAME", conflicts_with = "processes")]
        image: Option<String>,
    },
    /// Remove all that `up` made, with its data
    Down(TestbedFile),
    /// Show each service's address and health
    Status(TestbedFile),
    /// Kill, pause, restart or cut off one service
    Break {
        /// What happens to it; a cut site runs, and reaches no peer
        #[arg(value_name = "kill|pause|restart|cut")]
        kind: FaultKind,
        /// A site, or registry, dashboard, broker-1 and so on
        service: String,
        #[command(flatten)]
        scenario: TestbedFile,
    },
    /// Undo `break`
    Mend {
        /// The one that was broken
        service: String,
        #[command(flatten)]
        scenario: TestbedFile,
    },
    /// Print the Compose file, to run it yourself
    Compose {
        #[command(flatten)]
        layout: Layout,
        /// The image that it names
        #[arg(long, value_name = "NAME", default_value = "sublet")]
        image: String,
    },
}
