//! Finding a scenario's daemons, and bringing them to the state that a script starts from.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use sublet_client::{Address, Registry, Site, Tls, v1};
use sublet_scenario::Scenario;

use crate::standing::Testbed;
use crate::{Error, Fault, Launch};

const JOINING: Duration = Duration::from_secs(10);
const SETTLING: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

#[derive(Debug, Clone)]
pub enum Daemons {
    Launch(Launch),
    Running { registry: Address, tls: Option<Tls> },
    Standing { testbed: Box<Testbed>, faults: Vec<Fault> },
}

/// In the scenario's order of sites.
#[derive(Debug, Clone)]
pub(crate) struct Federation {
    pub names: Vec<String>,
    pub sites: Vec<Site>,
}

impl Federation {
    /// Changes nothing, so that a wrong address cannot disturb a site in production.
    pub async fn find(
        registry: &Address,
        tls: Option<&Tls>,
        scenario: &Scenario,
    ) -> Result<Self, Error> {
        let (at, registry) = (registry, Registry::connect(registry, tls).await?);
        let names: Vec<String> = scenario.sites.iter().map(|site| site.name.clone()).collect();
        let deadline = Instant::now() + JOINING;
        let members = loop {
            let members = registry.sites().await?;
            match names.iter().find(|name| !members.iter().any(|member| member.name == **name)) {
                None => break members,
                Some(_) if Instant::now() < deadline => tokio::time::sleep(POLL).await,
                Some(name) => {
                    return Err(Error::Mismatch(format!(
                        "the registry at {at} has no site {name}; start it with --testbed --registry {at}"
                    )));
                }
            }
        };
        if let Some(extra) = members.iter().find(|member| !names.contains(&member.name)) {
            return Err(Error::Mismatch(format!(
                "the registry at {at} also has the site {}, which would lend and borrow during the \
                 run; stop it, or add it to the scenario",
                extra.name
            )));
        }
        let connect =
            async |member: &v1::Member| Site::connect(&member.address.parse()?, tls).await;
        let federation = Self { names, sites: try_join_all(members.iter().map(connect)).await? };
        for (site, status) in scenario.sites.iter().zip(federation.statuses().await?) {
            let lacks = |name: &String| !status.workloads.contains_key(name);
            let workloads =
                site.workloads.iter().map(|workload| format!("{}/{}", site.name, workload.name));
            let fault = match workloads.into_iter().find(lacks) {
                _ if !status.testbed => {
                    "was not started with --testbed, so it may not be driven".into()
                }
                Some(workload) => format!("has no workload {workload}; start it on this scenario"),
                None => continue,
            };
            return Err(Error::Mismatch(format!("the daemon of {} {fault}", site.name)));
        }
        Ok(federation)
    }

    /// Asks every site at once.
    pub async fn each<T>(
        &self,
        call: impl AsyncFn(&Site) -> Result<T, sublet_client::Error>,
    ) -> Result<Vec<T>, Error> {
        let ask = async |(name, site): (&String, &Site)| {
            call(site).await.map_err(|it| Error::at_site(name, &it))
        };
        try_join_all(self.names.iter().zip(&self.sites).map(ask)).await
    }

    pub async fn statuses(&self) -> Result<Vec<v1::GetStatusResponse>, Error> {
        self.each(async |site| site.status().await).await
    }

    /// Returns once every node is idle, and every site hears every other.
    pub async fn reset(&self, seed: u64, speedup: f64) -> Result<(), Error> {
        self.each(async |site| site.reset_testbed(seed, speedup).await).await?;
        let deadline = Instant::now() + SETTLING;
        while let Some(unready) =
            self.statuses().await?.iter().find_map(|status| self.unready(status))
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

    fn unready(&self, status: &v1::GetStatusResponse) -> Option<String> {
        let site = &status.site;
        let unheard = |peer: &&String| {
            *peer != site && !status.peers.get(*peer).is_some_and(|it| it.connected)
        };
        if let Some(peer) = self.names.iter().find(unheard) {
            return Some(format!("{site} cannot reach {peer}; check that site's --advertise"));
        }
        let node = status.nodes.iter().find(|node| !["idle", "absent"].contains(&&*node.state))?;
        Some(format!("the node {} of {site} is still {}", node.name, node.state))
    }
}
