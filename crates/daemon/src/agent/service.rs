//! `AgentService`: who may call, and what each call asks of the machine.

use std::sync::Arc;

use sublet_ledger::{Micros, micros, seconds};
use sublet_proto::v1::agent_service_server::AgentService;
use sublet_proto::{message, v1};
use sublet_scenario::{limits, quote};
use tonic::{Code, Request, Response, Status};

use super::moves::{Mover, Refusal, now};
use super::record::{Guest, Place};
use super::{Agent, examine};
use crate::server::{self, Caller, Outcome, at_most, call_error, invalid};
use crate::site::wall_micros;

const MOST_EXAMINED: usize = 100;

pub(super) struct Service(pub Arc<Agent>);

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Failed(fault) => call_error(Code::Unavailable, "MOVE_FAILED", fault),
            Refusal::Outdated(token) => {
                let message = format!(
                    "its agent has since had the token {token}; if the site has lost its data, start it with --recover"
                );
                call_error(Code::FailedPrecondition, "OLD_TOKEN", message)
            }
        }
    }
}

fn stay(seconds: f64) -> Result<Micros, Status> {
    let is_sound = seconds > 0.0 && seconds <= 10.0 * limits::LONGEST_TIME;
    is_sound
        .then(|| micros(seconds))
        .ok_or_else(|| invalid("stay_seconds", "give a time above zero"))
}

impl Service {
    fn admit<T>(&self, request: Request<T>, node: fn(&T) -> &String) -> Result<T, Status> {
        let ((caller, request), machine) = (Caller::of(request)?, &self.0.machine);
        caller.must_own_machines_of(&machine.site)?;
        if *node(&request) != machine.node {
            let asked: String = node(&request).chars().take(limits::NODE_NAME_BYTES).collect();
            let message = format!(
                "this is the agent of {}, not of {}; check the pool's `address`",
                machine.node,
                quote(&asked)
            );
            return Err(call_error(Code::NotFound, "UNKNOWN_NAME", message));
        }
        Ok(request)
    }
}

/// In a task of its own, since a caller that hangs up must not break a move off.
async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, Refusal>> + Send + 'static,
) -> Result<T, Status> {
    Ok(tokio::spawn(work).await.map_err(|error| Refusal::Failed(error.to_string()))??)
}

#[tonic::async_trait]
impl AgentService for Service {
    async fn join(&self, request: Request<v1::JoinRequest>) -> Outcome<v1::JoinResponse> {
        let (request, agent) = (self.admit(request, |it| &it.node)?, self.0.clone());
        let (site, stay) = (server::name("site", request.site)?, stay(request.stay_seconds)?);
        let folder = agent.machine.folder_for(&site);
        if !folder.is_dir() {
            let message = format!(
                "the machine may not join {site}, since it has no folder {}",
                folder.display()
            );
            return Err(call_error(Code::FailedPrecondition, "UNKNOWN_GUEST", message));
        }
        let guest = Guest {
            site,
            workload: server::name("workload", request.workload)?,
            token: request.token,
        };
        let mut record = agent.record.clone().lock_owned().await;
        let joining = async move {
            Mover { machine: &agent.machine, record: &mut record }.join(guest, stay).await
        };
        Ok(Response::new(message!(v1::JoinResponse { in_use: !to_the_end(joining).await? })))
    }

    async fn extend_stay(
        &self,
        request: Request<v1::ExtendStayRequest>,
    ) -> Outcome<v1::ExtendStayResponse> {
        let request = self.admit(request, |it| &it.node)?;
        let (stay, record) = (stay(request.stay_seconds)?, &mut *self.0.record.lock().await);
        match (Mover { machine: &self.0.machine, record }).extend(request.token, stay) {
            Ok(true) => Ok(Response::new(Default::default())),
            Ok(false) => Err(call_error(
                Code::FailedPrecondition,
                "OLD_TOKEN",
                "that guest has left the machine",
            )),
            Err(fault) => Err(Refusal::Failed(fault).into()),
        }
    }

    async fn come_home(
        &self,
        request: Request<v1::ComeHomeRequest>,
    ) -> Outcome<v1::ComeHomeResponse> {
        let (token, agent) = (self.admit(request, |it| &it.node)?.token, self.0.clone());
        let mut record = agent.record.clone().lock_owned().await;
        to_the_end(async move {
            Mover { machine: &agent.machine, record: &mut record }.come_home(token).await
        })
        .await?;
        Ok(Response::new(Default::default()))
    }

    async fn get_agent_status(
        &self,
        request: Request<v1::GetAgentStatusRequest>,
    ) -> Outcome<v1::GetAgentStatusResponse> {
        let request = self.admit(request, |it| &it.node)?;
        let sites = at_most("examine", request.examine, MOST_EXAMINED)?
            .into_iter()
            .map(|site| server::name("examine", site));
        let findings =
            examine::examine(&self.0.machine, &sites.collect::<Result<Vec<_>, _>>()?).await;
        let record = self.0.record.lock().await;
        let (guest, left) = match &record.place {
            Place::Away { guest, until, .. } => {
                (format!("{}/{}", guest.site, guest.workload), until.saturating_sub(now()))
            }
            _ => Default::default(),
        };
        Ok(Response::new(message!(v1::GetAgentStatusResponse {
            guest,
            token: record.place.guest().map_or(record.spent, |guest| guest.token),
            stay_seconds: seconds(left),
            version: env!("CARGO_PKG_VERSION").into(),
            clock_seconds: seconds(wall_micros()),
            findings,
        })))
    }
}
