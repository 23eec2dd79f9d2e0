//! What an operator does with a site's machines directly, whether or not its daemon runs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use sublet_client::Tls;
use sublet_client::internal::Agent;
use sublet_ledger::seconds;
use sublet_managers::Scope;
use sublet_managers::findings::{FAILED, OK, WARNING, finding, required, some_of};
use sublet_proto::{message, v1};
use sublet_results::{Examination, Examined, Homecoming};
use sublet_scenario::{Loader, Pool, Scenario, Site};

use crate::Error;
use crate::command::folder_of;
use crate::site::{find, wall_micros};

const AT_ONCE: usize = 32;
/// Seconds. munge refuses a credential from further in the future than its life, which is 300 s.
const LARGE_SKEW: f64 = 60.0;

pub(crate) fn is_lendable(pool: &Pool, node: &str) -> bool {
    pool.lendable.as_ref().is_none_or(|all| all.iter().any(|lendable| lendable == node))
}

/// The pools of one site that have a driver.
pub struct Machines {
    file: PathBuf,
    scenario: Scenario,
    site: Site,
    tls: Tls,
}

impl Machines {
    pub fn of(file: PathBuf, loader: Loader, site: &str, tls: Option<Tls>) -> Result<Self, Error> {
        let scenario = loader.for_daemon().load(&file)?;
        let site = find(&scenario, &file, site)?.clone();
        if site.pools.iter().all(|pool| pool.hooks.driver.is_none()) {
            return Err(Error::at(
                &file,
                format!(
                    "{} has no `driver`; add driver = {{ kind = \"slurm\" }}, or \"kubernetes\"",
                    site.name
                ),
            ));
        }
        let remedy = format!(
            "agents answer only over mutual TLS; give --tls, with the certificate of operator/{}",
            site.name
        );
        Ok(Self { tls: tls.ok_or(Error::Usage(remedy))?, file, scenario, site })
    }

    /// Those of the lendable nodes, and of any other that its cluster says is away.
    async fn agents(&self, pool: &Pool) -> Result<Vec<Agent>, Error> {
        let mut known = BTreeMap::new();
        if let (Some(driver), Some(_)) = (&pool.hooks.driver, &pool.lendable) {
            let manager = sublet_managers::manager(driver, &folder_of(&self.file));
            let survey = manager.survey(&Scope::new(&self.site, pool, Vec::new())).await;
            known = survey.unwrap_or_default().nodes;
        }
        let is_away = |node: &str| known.get(node).is_some_and(|state| state.is_withdrawn);
        let nodes = pool.nodes.iter().filter(|node| is_lendable(pool, node) || is_away(node));
        let agents = nodes.filter_map(|node| Agent::of(&self.site.name, pool, node, &self.tls));
        Ok(agents.collect::<Result<_, _>>()?)
    }

    /// Guests get no notice. Their clusters put the jobs that they lose back in the queue.
    pub async fn bring_home(&self) -> Result<Vec<Homecoming>, Error> {
        let bring = async |agent: Agent| {
            let (node, mut guest) = (agent.node.clone(), None);
            let brought = async {
                let status = status(&agent, Vec::new()).await?;
                guest = Some(status.guest).filter(|guest| !guest.is_empty());
                let order =
                    message!(v1::ComeHomeRequest { node: node.clone(), token: status.token });
                agent.call(async |mut grpc| grpc.come_home(order).await).await
            };
            let error = brought.await.err().map(|error| error.to_string());
            Homecoming { node, guest, error }
        };
        let agents = try_join_all(self.site.pools.iter().map(|pool| self.agents(pool))).await?;
        Ok(stream::iter(agents.concat()).map(bring).buffered(AT_ONCE).collect().await)
    }

    /// Those that a policy names, or else the file's other sites.
    fn peers(&self, named: &Option<Vec<String>>, most: Option<u32>) -> Vec<String> {
        let others = self
            .scenario
            .sites
            .iter()
            .map(|site| site.name.clone())
            .filter(|name| *name != self.site.name);
        if most == Some(0) { Vec::new() } else { named.clone().unwrap_or_else(|| others.collect()) }
    }

    /// Machines of which the same is found share a line.
    pub async fn examine(&self) -> Result<Examination, Error> {
        let mut all = Vec::new();
        for pool in &self.site.pools {
            let Some(driver) = &pool.hooks.driver else { continue };
            let (policy, subject) = (&pool.policy, format!("pool {}", pool.name));
            let scope =
                Scope::new(&self.site, pool, self.peers(&policy.borrow_from, policy.max_borrow));
            let mut found =
                sublet_managers::manager(driver, &folder_of(&self.file)).examine(&scope).await;
            let guests = self.peers(&policy.lend_to, policy.max_lend);
            if guests.is_empty() && scope.lenders.is_empty() {
                found.push(finding("peers", WARNING, "the file names no other site, so nothing was checked against one; set lend_to and borrow_from"));
            }
            all.extend(
                found.into_iter().map(|finding| Examined { subject: subject.clone(), finding }),
            );

            let ask =
                async |agent: Agent| (examine_agent(&agent, guests.clone()).await, agent.node);
            let answers: Vec<_> =
                stream::iter(self.agents(pool).await?).map(ask).buffered(AT_ONCE).collect().await;
            let mut alike = BTreeMap::<_, Vec<&String>>::new();
            for (findings, node) in &answers {
                findings.iter().for_each(|it| {
                    alike.entry((&it.check, &it.verdict, &it.detail)).or_default().push(node)
                });
            }
            all.extend(alike.into_iter().map(|((check, verdict, detail), nodes)| Examined {
                subject: some_of(nodes),
                finding: finding(check, verdict, detail),
            }));
        }
        Ok(Examination { passed: all.iter().all(|it| it.finding.verdict != FAILED), findings: all })
    }
}

async fn status(
    agent: &Agent,
    examine: Vec<String>,
) -> Result<v1::GetAgentStatusResponse, sublet_client::Error> {
    let request = message!(v1::GetAgentStatusRequest { node: agent.node.clone(), examine });
    agent.call(async |mut grpc| grpc.get_agent_status(request).await).await
}

async fn examine_agent(agent: &Agent, guests: Vec<String>) -> Vec<v1::Finding> {
    let status = match status(agent, guests).await {
        Ok(status) => status,
        Err(error) => return vec![finding("ports", FAILED, error.to_string())],
    };
    let clock = match (status.clock_seconds - seconds(wall_micros())).abs() {
        skew if skew < LARGE_SKEW => {
            Ok(format!("its clock is within {LARGE_SKEW} s of this machine's"))
        }
        skew => Err(format!("its clock is {skew:.0} s from this machine's; set both by NTP")),
    };
    let verdict = if status.version == env!("CARGO_PKG_VERSION") { OK } else { WARNING };
    let version = finding(
        "versions",
        verdict,
        format!("its agent answers, and is sublet {}", status.version),
    );
    [vec![required("clocks", clock), version], status.findings].concat()
}
