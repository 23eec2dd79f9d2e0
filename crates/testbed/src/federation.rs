//! Finding a scenario's daemons, and bringing them to the state that a script starts from.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use sublet_client::Error::Refused;
use sublet_client::{Address, Broker, Grid, GridOptions, Market, Registry, Site, Tls, v1};
use sublet_scenario::Scenario;

use crate::Error;

const JOINING: Duration = Duration::from_secs(10);
const SETTLING: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

/// In the scenario's order of sites.
#[derive(Debug, Clone)]
pub(crate) struct Federation {
    pub names: Vec<String>,
    pub sites: Vec<Site>,
    market: Option<Market>,
    registry: Address,
    tls: Option<Tls>,
    /// The sites that brokers must have heard of before a run.
    takers: u32,
}

impl Federation {
    /// Changes nothing, so that a wrong address cannot disturb a site in production.
    pub async fn find(
        registry: &Address,
        tls: Option<&Tls>,
        scenario: &Scenario,
    ) -> Result<Self, Error> {
        let (registry_address, registry) = (registry, Registry::connect(registry, tls).await?);
        let names: Vec<String> = scenario.sites.iter().map(|site| site.name.clone()).collect();
        let deadline = Instant::now() + JOINING;
        let members = loop {
            let members = registry.sites().await?;
            match names.iter().find(|name| !members.iter().any(|member| member.name == **name)) {
                None => break members,
                Some(_) if Instant::now() < deadline => tokio::time::sleep(POLL).await,
                Some(name) => {
                    return Err(Error::Mismatch(format!(
                        "the registry at {registry_address} has no site {name}; start it with --testbed --registry {registry_address}"
                    )));
                }
            }
        };
        if let Some(extra) = members.iter().find(|member| !names.contains(&member.name)) {
            return Err(Error::Mismatch(format!(
                "the registry at {registry_address} also has the site {}, which would lend and borrow during the \
                 run; stop it, or add it to the scenario",
                extra.name
            )));
        }
        let connect =
            async |member: &v1::Member| Site::connect(&member.address.parse()?, tls).await;
        let sites = try_join_all(members.iter().map(connect)).await?;
        let takers = members
            .iter()
            .filter(|member| member.takes_jobs && scenario.has_brokered_jobs())
            .count() as u32;
        let mut federation = Self {
            names,
            sites,
            market: None,
            registry: registry_address.clone(),
            tls: tls.cloned(),
            takers,
        };
        let statuses = federation.statuses().await?;
        let market = statuses.iter().find_map(|status| status.market.clone());
        for (site, status) in scenario.sites.iter().zip(statuses) {
            let lacks = |name: &String| !status.workloads.contains_key(name);
            let workloads =
                site.workloads.iter().map(|workload| format!("{}/{}", site.name, workload.name));
            let fault = match workloads.into_iter().find(lacks) {
                _ if !status.testbed => {
                    "was not started with --testbed, so it may not be driven".into()
                }
                Some(workload) => format!("has no workload {workload}; start it on this scenario"),
                None if scenario.market.is_some() && !status.bids => {
                    "does not bid at a market; start it with --market and --bid".into()
                }
                None if scenario.market.is_none() && status.market.is_some() => {
                    "trades at a market, and the scenario has none; leave out --market".into()
                }
                None => continue,
            };
            return Err(Error::Mismatch(format!("the daemon of {} {fault}", site.name)));
        }
        if let Some(address) = market {
            federation.market = Some(Market::connect_lazily(&address.parse()?, tls)?);
        }
        Ok(federation)
    }

    /// For a run that starts its brokers later.
    pub fn without_brokers(self) -> Self {
        Self { takers: 0, ..self }
    }

    /// A client of its brokers.
    pub fn grid(&self) -> Result<Grid, Error> {
        let mut options = GridOptions::default();
        options.tls.clone_from(&self.tls);
        Ok(Grid::new(std::slice::from_ref(&self.registry), options)?)
    }

    /// Until every broker knows the others, and has CPUs to offer at the sites that take jobs.
    async fn await_brokers(&self) -> Result<(), Error> {
        let (deadline, tls) = (Instant::now() + SETTLING / 2, self.tls.as_ref());
        let registry = Registry::connect(&self.registry, tls).await?;
        let mut before = Vec::new();
        loop {
            let status = async |broker: v1::Broker| {
                Broker::connect(&broker.address.parse()?, tls).await?.status().await
            };
            let all = try_join_all(registry.brokers().await?.into_iter().map(status))
                .await
                .unwrap_or_default();
            let is_ready = |it: &v1::GetBrokerStatusResponse| {
                (it.sites, it.brokers as usize, it.waiting_jobs) == (self.takers, all.len(), 0)
                    && it.capacity_cpus > 0
            };
            let cpus = Vec::from_iter(all.iter().map(|it| it.capacity_cpus));
            if !all.is_empty()
                && all.iter().all(is_ready)
                && cpus.iter().all(|it| *it == cpus[0])
                && cpus == before
            {
                return Ok(());
            } else if Instant::now() > deadline {
                let remedy = format!(
                    "start one with `sublet serve broker --interval 0.01 --registry {}`",
                    self.registry
                );
                return Err(Error::Mismatch(format!(
                    "the scenario's jobs need brokers that hear every site; {remedy}"
                )));
            }
            before = cpus;
            tokio::time::sleep(10 * POLL).await;
        }
    }

    /// Asks every site at once.
    pub async fn each<T>(
        &self,
        call: impl AsyncFn(&Site) -> Result<T, sublet_client::Error>,
    ) -> Result<Vec<T>, Error> {
        let ask = async |(name, site): (&String, &Site)| {
            call(site).await.map_err(|error| Error::at_site(name, &error))
        };
        try_join_all(self.names.iter().zip(&self.sites).map(ask)).await
    }

    pub async fn statuses(&self) -> Result<Vec<v1::GetStatusResponse>, Error> {
        self.each(async |site| site.status().await).await
    }

    async fn reset_market(&self, seed: u64, speedup: f64) -> Result<(), Error> {
        let Some(market) = &self.market else { return Ok(()) };
        market.reset_testbed(seed, speedup).await.map_err(|error| match error {
            Refused(_) => Error::Mismatch(format!("the market may not be driven: {error}")),
            _ => error.into(),
        })
    }

    /// Ends every bid and every demand. Gives model time 0, once every node is idle and every site hears every other.
    pub async fn reset(&self, seed: u64, speedup: f64) -> Result<Instant, Error> {
        self.reset_market(seed, speedup).await?;
        self.each(async |site| site.reset_testbed(seed, speedup).await).await?;
        self.await_rest(&["idle", "absent"]).await?;
        if self.takers > 0 {
            self.await_brokers().await?;
        }
        // Clearings are counted from here, as the model's are.
        let began = Instant::now();
        self.reset_market(seed, speedup).await?;
        Ok(began)
    }

    /// Until every site hears every other, and every node is in one of these states.
    pub async fn await_rest(&self, states: &[&str]) -> Result<(), Error> {
        let deadline = Instant::now() + SETTLING;
        while let Some(unready) =
            self.statuses().await?.iter().find_map(|status| self.unready(status, states))
        {
            if Instant::now() > deadline {
                return Err(Error::Broken(format!("after {SETTLING:?}, {unready}")));
            }
            tokio::time::sleep(POLL).await;
        }
        // The last offers are still on their way.
        tokio::time::sleep(5 * POLL).await;
        Ok(())
    }

    fn unready(&self, status: &v1::GetStatusResponse, states: &[&str]) -> Option<String> {
        let site = &status.site;
        let unheard = |peer: &&String| {
            *peer != site && !status.peers.get(*peer).is_some_and(|link| link.connected)
        };
        if let Some(peer) = self.names.iter().find(unheard) {
            return Some(format!("{site} cannot reach {peer}; check that site's --advertise"));
        }
        let node = status.nodes.iter().find(|node| !states.contains(&&*node.state))?;
        Some(format!("the node {} of {site} is still {}", node.name, node.state))
    }
}
