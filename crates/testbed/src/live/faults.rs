//! Laying an experiment's network between the daemons, and inflicting its faults.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;
use sublet_client::v1;
use sublet_proto::message;
use sublet_scenario::{Experiment, Fault, FaultKind};
use sublet_validation::{Outage, Plan, Roster, schedule};
use tokio::time::{sleep, timeout};

use super::Run;
use super::play::RETRY;
use crate::Error;
use crate::federation::Federation;
use crate::standing::Testbed;

/// For a site that may be paused.
const PATIENCE: Duration = Duration::from_secs(1);
const COMING_BACK: Duration = Duration::from_secs(60);

/// The experiment's faults, if these daemons can have them.
pub(crate) fn outages(
    roster: &Roster<'_>,
    plan: &Plan,
    testbed: Option<&Testbed>,
) -> Result<Vec<Outage>, Error> {
    let services = testbed.iter().flat_map(|testbed| &testbed.services);
    let others = services.map(|service| &*service.name).filter(|name| roster.site(name).is_none());
    let outages = schedule(roster, plan, &others.collect::<Vec<_>>())?;
    for fault in outages.iter().map(|outage| &outage.fault) {
        match testbed {
            Some(testbed) => drop(testbed.check_fault(fault.kind, &fault.service)?),
            None if fault.kind == FaultKind::Cut => {}
            None => {
                let remedy = "daemons that run elsewhere can only be cut; leave out --registry";
                return Err(Error::Mismatch(format!("{fault} cannot be inflicted: {remedy}")));
            }
        }
    }
    Ok(outages)
}

/// Leaves daemons that go on running as they were, however the experiment ended.
pub(crate) async fn undo(
    experiment: &Experiment,
    federation: &Federation,
    testbed: Option<&Testbed>,
) {
    for fault in experiment.faults.iter().filter(|fault| fault.peer.is_none()) {
        let Some(testbed) = testbed else { break };
        _ = testbed.mend(&fault.service).await;
    }
    let sites = federation.sites.iter().filter(|_| !experiment.is_ideal());
    join_all(sites.map(|site| timeout(PATIENCE, site.set_network(Default::default())))).await;
}

pub(super) struct Saboteur<'a, 'r> {
    run: &'a Run<'r>,
    testbed: Option<&'a Testbed>,
    /// Those that the daemons make themselves.
    cuts: Mutex<Vec<Fault>>,
}

impl<'a, 'r> Saboteur<'a, 'r> {
    pub fn new(run: &'a Run<'r>, testbed: Option<&'a Testbed>) -> Self {
        Self { run, testbed, cuts: Mutex::default() }
    }

    /// Gives the outages as they really came and went. Each is mended by the end.
    pub async fn inflict(&self, planned: &[Outage]) -> Result<Vec<Outage>, Error> {
        let run = self.run;
        if !run.roster.scenario.experiment.wiring.is_ideal() {
            // The opening is the model's, so the network comes only now.
            run.clock.until(run.plan.script.start - run.plan.script.gap).await;
            try_join_all((0..run.federation.sites.len()).map(|site| self.lay_network(site)))
                .await?;
        }
        let mut by_target = BTreeMap::<_, Vec<_>>::new();
        planned
            .iter()
            .for_each(|outage| by_target.entry(outage.fault.target()).or_default().push(outage));
        let in_turn = async |outages: Vec<&Outage>| {
            let mut done = Vec::new();
            for outage in outages {
                run.clock.until(outage.from).await;
                self.set(&outage.fault, true).await?;
                run.clock.until(outage.until).await;
                self.set(&outage.fault, false).await?;
                done.push(Outage { until: run.clock.now(), ..outage.clone() });
            }
            Ok::<_, Error>(done)
        };
        let mut all = try_join_all(by_target.into_values().map(in_turn)).await?.concat();
        all.sort_by(|a, b| a.from.total_cmp(&b.from));
        Ok(all)
    }

    async fn set(&self, fault: &Fault, is_on: bool) -> Result<(), Error> {
        let (sites, roster) = (0..self.run.federation.sites.len(), self.run.roster);
        let Some(testbed) = self.testbed.filter(|_| fault.peer.is_none()) else {
            self.cuts.lock().retain(|cut| cut != fault);
            self.cuts.lock().extend(is_on.then(|| fault.clone()));
            return try_join_all(sites.map(|site| self.lay_network(site))).await.map(drop);
        };
        if is_on {
            return testbed.inflict(fault.kind, &fault.service).await;
        }
        testbed.mend(&fault.service).await?;
        let Some(site) = roster.site(&fault.service) else { return Ok(()) };
        // It is back once it answers. If it has restarted, it has forgotten its network.
        let deadline = Instant::now() + COMING_BACK;
        loop {
            match self.run.federation.sites[site].set_network(self.network_of(site)).await {
                Err(_) if Instant::now() < deadline => sleep(RETRY).await,
                outcome => return outcome.map_err(|error| self.run.failure(site, &error)),
            }
        }
    }

    /// A site that is away gets it when it is mended.
    async fn lay_network(&self, site: usize) -> Result<(), Error> {
        let laying = self.run.federation.sites[site].set_network(self.network_of(site));
        match self.run.may_be_away(site) && self.testbed.is_some() {
            true => Ok(_ = timeout(PATIENCE, laying).await),
            false => laying.await.map_err(|error| self.run.failure(site, &error)),
        }
    }

    fn network_of(&self, site: usize) -> v1::SetNetworkRequest {
        let (scenario, speedup, cuts) =
            (self.run.roster.scenario, self.run.plan.speedup, self.cuts.lock());
        let (wiring, own) = (&scenario.experiment.wiring, &*scenario.sites[site].name);
        let peers = scenario.sites.iter().map(|peer| &*peer.name).filter(|peer| *peer != own);
        let wires = peers.map(|peer| {
            let wire = wiring.between(own, peer);
            let wire = message!(v1::Wire {
                delay_seconds: wire.delay / speedup,
                jitter_seconds: wire.jitter / speedup,
                loss: wire.loss,
                cut: cuts.iter().any(|cut| cut.parts(own, peer)),
            });
            (peer.to_owned(), wire)
        });
        let skew = wiring.skew.get(own).copied().unwrap_or(0.0);
        message!(v1::SetNetworkRequest { wires: wires.collect(), skew })
    }
}
