//! Arguments of the commands for auctions and markets.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use sublet_client::Address;

use super::{Artifacts, Certificates, Daemon, FILE, time};

#[derive(Debug, Subcommand)]
pub enum Trade {
    /// Clear one combinatorial auction
    Auction {
        /// The capacity of each resource, and the bids
        #[arg(value_name = "BIDS.json")]
        file: PathBuf,
        /// Then give the best that has been found, with a bound
        #[arg(long, default_value = "10s", value_parser = time, value_name = "TIME")]
        time_limit: f64,
        /// What winners pay: their bids, or the value that they displace
        #[arg(long, default_value = "pay-as-bid", value_parser = ["pay-as-bid", "vickrey"])]
        payments: String,
        #[command(flatten)]
        artifacts: Artifacts,
    },
    /// Simulate commodity markets and auctions side by side
    Economy {
        /// A scenario; with no [economy] table it is G-commerce's
        #[arg(default_value = FILE)]
        file: PathBuf,
        /// Override a key, as in economy.days=10; may repeat
        #[arg(long = "set", value_name = "KEY=VALUE")]
        settings: Vec<String>,
        /// The same seed gives the same jobs
        #[arg(long, default_value_t = 1, value_name = "N")]
        seed: u64,
        #[command(flatten)]
        artifacts: Artifacts,
    },
    /// Bid at a running market, and see its balances and prices
    #[command(subcommand)]
    Market(Market),
}

#[derive(Debug, Args)]
pub struct MarketAddress {
    /// The market's daemon, with its standbys after commas
    #[arg(long, value_name = "ADDR", value_delimiter = ',', required = true)]
    pub market: Vec<Address>,
    #[command(flatten)]
    pub certificates: Certificates,
}

#[derive(Debug, Subcommand)]
pub enum Market {
    /// Bid for nodes, which puts a hold on the site's account
    Bid {
        #[command(flatten)]
        target: MarketAddress,
        /// Who gets the nodes, and whose site pays
        #[arg(value_name = "SITE/WORKLOAD", value_parser = workload)]
        workload: (String, String),
        /// As in 500:west/gpu=2,north/gpu=1; may repeat, and at most one wins
        #[arg(long = "bundle", required = true, value_name = "CREDITS:SITE/POOL=NODES,...", value_parser = bundle, allow_hyphen_values = true)]
        bundles: Vec<(f64, BTreeMap<String, u32>)>,
        /// How long it keeps them
        #[arg(long, value_parser = time, value_name = "TIME")]
        duration: f64,
        /// Names the bid, so that it is safe to repeat [default: made from the time]
        #[arg(long)]
        id: Option<String>,
    },
    /// Withdraw a bid before its clearing
    Cancel {
        #[command(flatten)]
        target: MarketAddress,
        /// The site that bid
        #[arg(value_name = "SITE")]
        account: String,
        /// The bid's id
        id: String,
    },
    /// List bids and allocations
    Bids {
        #[command(flatten)]
        target: MarketAddress,
        /// Only this site's
        #[arg(value_name = "SITE")]
        account: Option<String>,
    },
    /// Show balances, offers and prices
    Status(MarketAddress),
}

#[derive(Debug, Args)]
pub struct ServeMarket {
    /// The scenario, with a [market] table and the sites that have accounts
    #[arg(default_value = FILE)]
    pub file: PathBuf,
    /// Where it keeps its accounts and bids
    #[arg(long, value_name = "DIR", required_unless_present = "store")]
    pub data: Option<PathBuf>,
    #[command(flatten)]
    pub store: super::Store,
    /// Where its standbys reach it [default: the address that it listens on]
    #[arg(long, value_name = "ADDR", requires = "store")]
    pub advertise: Option<Address>,
    /// Override a key of the scenario, as in market.clear_every=10m; may repeat
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
    /// Let `sublet validate` drive it, which erases its accounts
    #[arg(long)]
    pub testbed: bool,
    #[command(flatten)]
    pub daemon: Daemon,
}

fn workload(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('/')
        .map(|(site, name)| (site.into(), name.into()))
        .ok_or("write SITE/WORKLOAD, such as east/shop")
}

fn bundle(text: &str) -> Result<(f64, BTreeMap<String, u32>), &'static str> {
    let part = |part: &str| {
        let (resource, nodes) = part.split_once('=')?;
        Some((
            format!("{}{}", resource.trim(), if resource.contains('/') { "" } else { "/default" }),
            nodes.trim().parse().ok()?,
        ))
    };
    let parsed: Option<(f64, BTreeMap<_, _>)> = text.split_once(':').and_then(|(value, parts)| {
        Some((value.trim().parse().ok()?, parts.split(',').map(part).collect::<Option<_>>()?))
    });
    match parsed {
        Some((_, nodes)) if nodes.len() < text.split(',').count() => {
            Err("it names a pool twice; add those nodes up")
        }
        parsed => parsed.ok_or("write CREDITS:SITE/POOL=NODES, such as 500:west/gpu=2"),
    }
}
