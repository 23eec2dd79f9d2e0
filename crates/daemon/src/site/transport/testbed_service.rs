//! `TestbedService`: what lets a validation drive the site.

use std::collections::{BTreeMap, BTreeSet};

use sublet_ledger::{Command, Name};
use sublet_proto::v1;
use sublet_proto::v1::testbed_service_server::TestbedService;
use sublet_scenario::{Wire, limits};
use tonic::{Request, Response, Status};

use super::service::Service;
use crate::server::{self, Access, Outcome, at_most, invalid};
use crate::site::history::Note;

const YEAR: f64 = 366.0 * 86_400.0;

fn within(field: &str, value: f64, least: f64, most: f64) -> Result<f64, Status> {
    let fault = || invalid(field, format!("{value} is not from {least} to {most}"));
    (least..=most).contains(&value).then_some(value).ok_or_else(fault)
}

#[tonic::async_trait]
impl TestbedService for Service {
    async fn reset(&self, request: Request<v1::ResetRequest>) -> Outcome<v1::ResetResponse> {
        let (caller, request) = self.admit(request, Access::Operate)?;
        let speedup = server::speedup(request.speedup)?;
        self.0.links.wiring.set(BTreeMap::new(), BTreeSet::new());
        self.0.engine.clock.set_skew(0.0);
        self.0.obey(caller, Command::Reset { seed: request.seed, speedup }).await
    }

    async fn mark_run(&self, request: Request<v1::MarkRunRequest>) -> Outcome<v1::MarkRunResponse> {
        let (_, request) = self.admit(request, Access::Operate)?;
        self.0.engine.note(Note::Run { ends: request.ends }).await;
        Ok(Response::new(v1::MarkRunResponse::default()))
    }

    async fn set_cut_off(
        &self,
        request: Request<v1::SetCutOffRequest>,
    ) -> Outcome<v1::SetCutOffResponse> {
        let (_, request) = self.admit(request, Access::Operate)?;
        self.0.links.wiring.set_cut_off(request.cut_off);
        Ok(Response::new(v1::SetCutOffResponse::default()))
    }

    async fn set_network(
        &self,
        request: Request<v1::SetNetworkRequest>,
    ) -> Outcome<v1::SetNetworkResponse> {
        let (_, request) = self.admit(request, Access::Operate)?;
        let skew = within("skew", request.skew, -limits::SKEW, limits::SKEW)?;
        let (mut wires, mut cuts) = (BTreeMap::new(), BTreeSet::new());
        for (peer, wire) in at_most("wires", Vec::from_iter(request.wires), limits::MEMBERS)? {
            let peer = Name::from(server::name("wires", peer)?);
            cuts.extend(wire.cut.then(|| peer.clone()));
            let wire = Wire {
                delay: within("delay_seconds", wire.delay_seconds, 0.0, YEAR)?,
                jitter: within("jitter_seconds", wire.jitter_seconds, 0.0, YEAR)?,
                loss: within("loss", wire.loss, 0.0, 1.0)?,
            };
            wires.insert(peer, wire);
        }
        self.0.links.wiring.set(wires, cuts);
        self.0.engine.clock.set_skew(skew);
        Ok(Response::new(v1::SetNetworkResponse::default()))
    }
}
