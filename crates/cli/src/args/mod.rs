//! The command line. Scripts rely on every name here.

mod history;
mod jobs;
mod market;
mod operate;
mod plan;
mod serve;
mod study;
mod testbed;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use sublet_client::Tls;
use sublet_daemon::{Etcd, EtcdAddress};

pub use self::history::{Export, Histories, Review};
pub use self::jobs::{
    Agreement, Grid, Job, Jobs, Mesh, OneJob, Parties, Place, SiteOrGrid, SomeJobs,
};
pub use self::market::{Market, MarketAddress, ServeMarket, Trade};
pub use self::operate::{Operate, SiteAddress, Target};
pub use self::plan::{Artifacts, Engine, Method, Predict, Source, Validate};
pub use self::serve::{
    Certs, Daemon, Health, Logs, Machines, Serve, ServeAgent, ServeBroker, ServeDashboard,
    ServeRegistry, ServeSite, ServeSupervisor,
};
pub use self::study::{Advise, Calibrate, Capacity, Compare, Fit, Objective, Study, Sweep};
pub use self::testbed::{Layout, Testbed, TestbedFile};
use crate::failure::Failure;

const FILE: &str = "sublet.toml";

/// Sites lend each other their idle nodes, under policies whose cost is known beforehand.
#[derive(Debug, Parser)]
#[command(
    version,
    after_help = "To start: sublet init --from LOG... && sublet predict\n\n\
    Exit status: 0 for success, 1 for a check or call that failed, 2 for bad input."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Give the result as one JSON object
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Write a commented starter scenario, or one with a site for each log of jobs
    #[command(after_help = format!("For a log from Slurm:\n\n{}", sublet_scenario::sacct_command(30)))]
    Init {
        /// Where to write it
        #[arg(default_value = FILE)]
        file: PathBuf,
        /// One log for each site: from sacct, PBS or Grid Engine, or in SWF
        #[arg(long = "from", value_name = "LOG", num_args = 1..)]
        logs: Vec<PathBuf>,
    },
    /// Print the sacct command whose output is read best
    Sacct {
        /// How far back it is to look
        #[arg(long, default_value_t = 30, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
        days: u32,
    },
    /// Check a scenario, and say what it describes and what its recordings hold
    Check(Source),
    /// Predict what a scenario costs and how long its jobs wait, by site and workload
    #[group(skip)]
    Predict {
        #[command(flatten)]
        args: Predict,
        /// Add what more load, variance and price, and one more node, do to the total
        #[arg(long)]
        sensitivity: bool,
    },
    #[command(flatten)]
    Study(Study),
    /// Run the federation live, and hold it against the model
    Validate(Validate),
    /// Stand a scenario up in containers or as processes, and break it
    #[command(subcommand)]
    Testbed(Testbed),
    /// Run a daemon
    #[command(subcommand)]
    Serve(Serve),
    #[command(flatten)]
    Operate(Operate),
    /// Write the history of a site or the federation as recordings, with a scenario that replays them
    Export(Export),
    /// Say what happened in a period, against the model and against no sharing, and what to change
    Review(Review),
    #[command(flatten)]
    Jobs(Jobs),
    #[command(flatten)]
    Trade(Trade),
    /// Check that a site's cluster and machines are ready to lend and to borrow
    Doctor(Machines),
    /// Take every lent machine of a site back at once, with or without its daemon
    BringHome(Machines),
    /// Exit with 0 if a daemon serves, and with 1 if not
    Health(Health),
    /// Make a certificate authority, and certificates for mutual TLS
    Certs(Certs),
    /// Write the .proto files, for clients in other languages
    Proto {
        /// Where to write them
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Print a JSON Schema for scenarios, with which editors complete and check them
    Schema,
    /// Print a completion script for a shell
    Completions {
        /// As in `source <(sublet completions bash)`
        shell: clap_complete::Shell,
    },
}

#[derive(Debug, Args)]
pub struct Certificates {
    /// Use mutual TLS, with a folder that `sublet certs` wrote
    #[arg(long, value_name = "DIR", env = "SUBLET_TLS")]
    tls: Option<PathBuf>,
}

impl Certificates {
    /// Those that `load` reads.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let names = sublet_client::internal::FILES;
        self.tls.iter().flat_map(move |folder| names.map(|name| folder.join(name)))
    }

    pub fn load(&self) -> Result<Option<Tls>, Failure> {
        Ok(self.tls.as_ref().map(Tls::load).transpose()?)
    }
}

#[derive(Debug, Args)]
pub struct Store {
    /// The records are in etcd, where daemons of one name stand by for each other
    #[arg(long, value_name = "etcd://ADDR[,ADDR...][/PREFIX]")]
    store: Option<EtcdAddress>,
    /// Reach etcd over TLS, with this folder's ca.pem, cert.pem and key.pem
    #[arg(long, value_name = "DIR", requires = "store")]
    store_tls: Option<PathBuf>,
}

impl Store {
    pub fn etcd(&self) -> Result<Option<Etcd>, Failure> {
        Ok(self
            .store
            .as_ref()
            .map(|address| Etcd::new(address, self.store_tls.as_deref()))
            .transpose()?)
    }

    /// `data` is what stands in its place.
    pub fn or(&self, data: Option<PathBuf>) -> Result<sublet_daemon::Place, Failure> {
        let place =
            self.etcd()?.map(sublet_daemon::Place::Etcd).or(data.map(sublet_daemon::Place::Folder));
        place.ok_or_else(|| Failure::input("give --data or --store"))
    }
}

fn time(text: &str) -> Result<f64, String> {
    match sublet_scenario::parse_seconds(text)? {
        seconds if seconds >= sublet_scenario::limits::SHORTEST_TIME => Ok(seconds),
        _ => Err("write a time above zero, such as 8000 or 2h".into()),
    }
}

fn speedup(text: &str) -> Result<f64, String> {
    let (range, number) = (sublet_scenario::limits::SPEEDUP, text.parse().ok());
    let remedy = || format!("write a number from {} to {}", range.start(), range.end());
    number.filter(|number| range.contains(number)).ok_or_else(remedy)
}

/// As `0.05` or as `5%`.
fn share(text: &str) -> Result<f64, String> {
    let (digits, scale) = text.strip_suffix('%').map_or((text, 1.0), |digits| (digits, 100.0));
    let number =
        digits.trim().parse::<f64>().ok().filter(|number| number.is_finite() && *number >= 0.0);
    number.map(|number| number / scale).ok_or_else(|| "write a share, such as 0.05 or 5%".into())
}

#[test]
fn the_definitions_are_consistent() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}

#[test]
fn every_command_and_argument_has_help() {
    let mut open = vec![<Cli as clap::CommandFactory>::command()];
    while let Some(command) = open.pop() {
        assert!(command.get_about().is_some(), "{command}");
        for argument in command.get_arguments() {
            assert!(
                argument.get_help().is_some() || argument.is_hide_set(),
                "{command} {}",
                argument.get_id()
            );
        }
        open.extend(command.get_subcommands().cloned());
    }
}
