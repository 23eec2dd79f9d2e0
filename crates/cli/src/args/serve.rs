//! Arguments of the daemons.

use std::path::PathBuf;

use clap::{Args, Subcommand, value_parser};
use sublet_client::{Address, Identity};

use super::{Certificates, FILE, Mesh, speedup, time};

#[derive(Debug, Subcommand)]
pub enum Serve {
    /// The registry, which introduces sites to each other, and clients to brokers
    Registry(ServeRegistry),
    /// One site's resource manager
    Site(Box<ServeSite>),
    /// A machine's agent, which takes it to a borrower's cluster and home again
    Agent(ServeAgent),
    /// A decision point, which says where jobs should run
    Broker(ServeBroker),
    /// A market, at which sites sell their spare nodes
    Market(super::ServeMarket),
    /// A supervisor, which starts and retires brokers by their load and faults
    Supervisor(ServeSupervisor),
    /// A live, read-only web page of the federation
    Dashboard(ServeDashboard),
}

#[derive(Debug, Args)]
pub struct Daemon {
    /// Where to listen; port 0 takes a free one
    #[arg(long, value_name = "ADDR")]
    pub listen: Address,
    #[command(flatten)]
    pub certificates: Certificates,
    /// Allow plain text on an address that is not loopback
    #[arg(long)]
    pub insecure: bool,
    /// Serve Prometheus metrics at http://ADDR/metrics
    #[arg(long, value_name = "ADDR")]
    pub metrics: Option<Address>,
    #[command(flatten)]
    pub logs: Logs,
    /// For daemons that a testbed starts: exit when standard input closes, and remove the new data
    #[arg(long, hide = true)]
    pub tethered: bool,
}

#[derive(Debug, Args)]
pub struct Logs {
    /// What to log: error, warn, info or debug, or a tracing filter
    #[arg(long, value_name = "LEVEL", default_value = "info", env = "SUBLET_LOG")]
    pub log: String,
    /// Log one JSON object in each line
    #[arg(long)]
    pub log_json: bool,
}

#[derive(Debug, Args)]
pub struct ServeRegistry {
    #[command(flatten)]
    pub daemon: Daemon,
    /// How long a silent member stays listed
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = time)]
    pub lifetime: f64,
}

#[derive(Debug, Args)]
pub struct ServeSite {
    /// The scenario, which is read again on SIGHUP
    #[arg(default_value = FILE)]
    pub file: PathBuf,
    /// Which of the scenario's sites this is
    #[arg(long, value_name = "SITE")]
    pub name: String,
    /// Where it keeps its leases, demand, accounts and history or, with --store, only its hooks' locks
    #[arg(long, value_name = "DIR")]
    pub data: PathBuf,
    #[command(flatten)]
    pub store: super::Store,
    /// Where to meet other sites; may repeat
    #[arg(long = "registry", value_name = "ADDR")]
    pub registries: Vec<Address>,
    /// Where others reach it [default: the address that it listens on]
    #[arg(long, value_name = "ADDR")]
    pub advertise: Option<Address>,
    /// Override a key of the scenario, as in policy.reserve=1; may repeat
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
    /// Sell and buy nodes at this market, with its standbys after commas
    #[arg(long, value_name = "ADDR", value_delimiter = ',')]
    pub market: Vec<Address>,
    /// Bid there for its short workloads, by their penalties
    #[arg(long, requires = "market")]
    pub bid: bool,
    /// Decide and log, but run no hook, and trade only with sites that do the same
    #[arg(long)]
    pub observe_only: bool,
    /// The data folder replaces one that was lost: learn from every peer what it holds, or shut it out
    #[arg(long, conflicts_with = "observe_only")]
    pub recover: bool,
    /// Let `sublet validate` drive it
    #[arg(long)]
    pub testbed: bool,
    /// Model seconds in a real second, for terms, moves and accounts
    #[arg(long, value_name = "N", value_parser = speedup, requires = "testbed")]
    pub speedup: Option<f64>,
    #[command(flatten)]
    pub daemon: Daemon,
}

#[derive(Debug, Args)]
pub struct ServeAgent {
    #[command(flatten)]
    pub site: SiteInFile,
    /// Which of the site's nodes this machine is
    #[arg(long)]
    pub node: String,
    /// Where it keeps its record, and a guest's files
    #[arg(long, value_name = "DIR")]
    pub data: PathBuf,
    #[command(flatten)]
    pub daemon: Daemon,
}

#[derive(Debug, Args)]
pub struct SiteInFile {
    /// The scenario
    #[arg(default_value = FILE)]
    pub file: PathBuf,
    /// Which of the scenario's sites owns the machines
    #[arg(long, value_name = "SITE")]
    pub name: String,
    /// Override a key of the scenario; may repeat
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
}

#[derive(Debug, Args)]
pub struct Machines {
    #[command(flatten)]
    pub site: SiteInFile,
    #[command(flatten)]
    pub certificates: Certificates,
}

#[derive(Debug, Args)]
pub struct ServeBroker {
    /// Its name in the registries [default: that of its certificate, or one made from its address]
    #[arg(long, value_parser = name)]
    pub name: Option<String>,
    /// Where to meet sites, brokers and clients; may repeat
    #[arg(long = "registry", value_name = "ADDR", required = true)]
    pub registries: Vec<Address>,
    /// Where others reach it [default: the address that it listens on]
    #[arg(long, value_name = "ADDR")]
    pub advertise: Option<Address>,
    #[command(flatten)]
    pub mesh: Mesh,
    /// Model seconds in a real second, in a testbed
    #[arg(long, value_name = "N", default_value = "1", value_parser = speedup)]
    pub speedup: f64,
    #[command(flatten)]
    pub daemon: Daemon,
}

#[derive(Debug, Args)]
pub struct ServeSupervisor {
    /// Where brokers register; may repeat
    #[arg(long = "registry", value_name = "ADDR", required = true)]
    pub registries: Vec<Address>,
    /// A shell command that starts the broker named in $SUBLET_BROKER, and returns
    #[arg(long, value_name = "COMMAND")]
    pub start: String,
    /// A shell command that stops it
    #[arg(long, value_name = "COMMAND")]
    pub retire: String,
    /// The fewest sound brokers
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=100))]
    pub min: u32,
    /// The most brokers
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(1..=100))]
    pub max: u32,
    /// The clients that one broker should have, at most
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = value_parser!(u32).range(1..))]
    pub clients_each: u32,
    /// The placements that one broker should make in a second, at most
    #[arg(long, value_name = "N", default_value_t = 5000, value_parser = value_parser!(u32).range(1..))]
    pub placements_each: u32,
    /// Its brokers' names are this and a number; it retires no others
    #[arg(long, default_value = "auto-", value_parser = name)]
    pub prefix: String,
    /// How long it waits after each command
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = time)]
    pub cooldown: f64,
    #[command(flatten)]
    pub certificates: Certificates,
    #[command(flatten)]
    pub logs: Logs,
}

#[derive(Debug, Args)]
pub struct ServeDashboard {
    /// The scenario, for prices and the prediction
    #[arg(default_value = FILE)]
    pub file: PathBuf,
    /// Override a key of the scenario; may repeat
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
    /// Where to find the sites; may repeat
    #[arg(long = "registry", value_name = "ADDR", required = true)]
    pub registries: Vec<Address>,
    /// Where to serve the page; port 0 takes a free one
    #[arg(long, value_name = "ADDR")]
    pub listen: Address,
    /// Serve HTTPS with the folder of `sublet certs dashboard`, to those with a reader's or an operator's certificate
    #[arg(long, value_name = "DIR")]
    pub https: Option<PathBuf>,
    /// Allow the page in plain text on an address that is not loopback, and under any host name
    #[arg(long)]
    pub insecure: bool,
    /// Also show this market
    #[arg(long, value_name = "ADDR")]
    pub market: Option<Address>,
    /// The model time over which the cost is averaged
    #[arg(long, value_name = "TIME", default_value = "2h", value_parser = time)]
    pub window: f64,
    #[command(flatten)]
    pub certificates: Certificates,
    #[command(flatten)]
    pub logs: Logs,
}

#[derive(Debug, Args)]
pub struct Health {
    /// A site, a broker, a market or a registry
    #[arg(value_name = "ADDR")]
    pub address: Address,
    /// It is a dashboard
    #[arg(long)]
    pub dashboard: bool,
    #[command(flatten)]
    pub certificates: Certificates,
}

fn name(text: &str) -> Result<String, &'static str> {
    sublet_scenario::is_name(text).then(|| text.to_owned()).ok_or("write letters, digits, - and _")
}

#[derive(Debug, Args)]
pub struct Certs {
    /// Each is registry, market, dashboard, site/SITE, agent/SITE, broker/NAME, org/ORG, operator[/SITE], manager/SITE[/WORKLOAD] or reader[/SITE]
    #[arg(value_name = "IDENTITY")]
    pub identities: Vec<Identity>,
    /// Also the registry, and the daemon, agents, operator, manager and reader of each site in this file
    /// [default, with no identities: sublet.toml]
    #[arg(long, value_name = "FILE")]
    pub scenario: Option<PathBuf>,
    /// First revoke every certificate that this identity has had; may repeat
    #[arg(long, value_name = "IDENTITY")]
    pub revoke: Vec<Identity>,
    /// Where the authority is kept, with a folder for each identity
    #[arg(long, value_name = "DIR", default_value = "certs")]
    pub out: PathBuf,
    /// A host name or IP address for daemons' certificates, which only other clients than sublet
    /// check; may repeat
    #[arg(long = "host", value_name = "NAME")]
    pub hosts: Vec<String>,
    /// How long the certificates last
    #[arg(long, value_name = "N", default_value_t = 730, value_parser = value_parser!(u32).range(1..=7300))]
    pub days: u32,
}

impl Certs {
    pub fn scenario(&self) -> Option<PathBuf> {
        self.scenario
            .clone()
            .or_else(|| (self.identities.is_empty() && self.revoke.is_empty()).then(|| FILE.into()))
    }
}
