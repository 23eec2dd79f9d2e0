//! What a site's daemon is started with, and reading its part of the scenario.

use std::path::{Path, PathBuf};

use sublet_client::Address;
use sublet_ledger::Config;
use sublet_scenario::{Loader, Pool, Scenario, quote, read_scenario, suggest};

use crate::{Error, Etcd, Network};

#[derive(Debug, Clone)]
pub struct SiteOptions {
    pub file: PathBuf,
    pub loader: Loader,
    pub name: String,
    pub data: PathBuf,
    /// The data folder goes when the daemon does.
    pub throwaway: bool,
    /// Where the records are, if not in the data folder.
    pub etcd: Option<Etcd>,
    pub network: Network,
    pub advertise: Option<Address>,
    pub registries: Vec<Address>,
    /// The daemons of one market.
    pub markets: Vec<Address>,
    /// Whether the market bids for its short workloads.
    pub bids: bool,
    pub observe_only: bool,
    /// The data folder replaces one that was lost.
    pub recover: bool,
    pub testbed: bool,
    pub speedup: Option<f64>,
}

pub(crate) fn find<'a>(
    scenario: &'a Scenario,
    file: &Path,
    name: &str,
) -> Result<&'a sublet_scenario::Site, Error> {
    scenario.site(name).ok_or_else(|| {
        let remedy = suggest(name, scenario.sites.iter().map(|site| site.name.as_str()));
        Error::at(file, format!("has no site {}; {remedy}", quote(name)))
    })
}

impl SiteOptions {
    /// With the file's text.
    pub(super) fn read_config(&self) -> Result<(Config, String), Error> {
        let text = read_scenario(&self.file)?;
        let scenario = self.loader.clone().for_daemon().parse(&text, &self.file)?;
        let site = find(&scenario, &self.file, &self.name)?;
        let driven = || {
            site.pools.iter().filter(|pool| pool.hooks.driver.is_some() && !pool.nodes.is_empty())
        };
        if driven().next().is_some() && self.network.tls.is_none() && !self.observe_only {
            let remedy = "has a `driver`, whose agents take orders only over mutual TLS; give --tls (see `sublet certs`)";
            return Err(Error::at(&self.file, remedy));
        }
        let has_workload = |pool: &Pool| {
            site.workloads.iter().any(|workload| workload.pool == pool.name && !workload.jobs)
        };
        if let Some(Pool { name, .. }) = driven().find(|pool| !has_workload(pool)) {
            let remedy = format!(
                "the pool {name} has a `driver` and no workload for its cluster's own jobs, so they would count for nothing; add one"
            );
            return Err(Error::at(&self.file, remedy));
        }
        Ok((Config::new(&scenario, site), text))
    }
}
