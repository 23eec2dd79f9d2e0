//! `ClaimService`: answering other sites about ids, and taking the jobs that a broker sends.

use std::sync::Arc;

use sublet_brokering::{Contest, LONGEST_NOTE, Waiting};
use sublet_client::internal as wire;
use sublet_ledger::{JobEvent, JobReply, Ledger, Name, micros, seconds};
use sublet_proto::v1::claim_service_server::ClaimService;
use sublet_proto::{message, v1};
use tonic::{Code, Request, Response, Status};

use super::claims::{NOTES_IN_A_CALL, Order, version};
use crate::server::{self, Caller, Outcome, at_most, call_error, invalid_field};
use crate::site::Site;
use crate::site::engine::stopped;

pub(in crate::site) struct Service(pub Arc<Site>);

fn peer(caller: &Caller, site: String) -> Result<Name, Status> {
    let site = server::name("site", site)?;
    caller.must_be_site(&site).map(|()| site.into())
}

#[tonic::async_trait]
impl ClaimService for Service {
    async fn witness_jobs(
        &self,
        request: Request<v1::WitnessJobsRequest>,
    ) -> Outcome<v1::WitnessJobsResponse> {
        let (caller, request) = Caller::of(request)?;
        let peer = peer(&caller, request.site)?;
        let notes = at_most("notes", request.notes, NOTES_IN_A_CALL)?.into_iter().map(|note| {
            let span = micros(note.seconds.clamp(0.0, seconds(LONGEST_NOTE)));
            Ok((wire::read_key(&note.organisation, &note.id).map_err(invalid_field)?, span))
        });
        let notes = notes.collect::<Result<_, Status>>()?;
        match self.0.tell_of_job(caller, JobEvent::Witness { peer, notes }, |_| ()).await?.0 {
            Ok(JobReply::Rivals(rivals)) => {
                let rivals = rivals.iter().map(Name::to_string).collect();
                Ok(Response::new(message!(v1::WitnessJobsResponse { rivals })))
            }
            Ok(_) => Err(stopped()),
            Err(full) => {
                Err(call_error(Code::ResourceExhausted, "TOO_MANY_JOBS", full.to_string()))
            }
        }
    }

    async fn contest_job(
        &self,
        request: Request<v1::ContestJobRequest>,
    ) -> Outcome<v1::ContestJobResponse> {
        let (caller, request) = Caller::of(request)?;
        let key = wire::read_key(&request.organisation, &request.id).map_err(invalid_field)?;
        let event = JobEvent::Contest { peer: peer(&caller, request.site)?, key };
        Ok(Response::new(match self.0.tell_of_job(caller, event, |_| ()).await?.0 {
            Ok(JobReply::Contested(Contest::Yields(site))) => {
                message!(v1::ContestJobResponse { moved_to: site.as_deref().unwrap_or("").into() })
            }
            _ => message!(v1::ContestJobResponse { keeps: true }),
        }))
    }

    async fn take_job(&self, request: Request<v1::TakeJobRequest>) -> Outcome<v1::TakeJobResponse> {
        let (caller, request) = Caller::of(request)?;
        caller.must_be_broker(None)?;
        let order = wire::read_waiting(request.job).map_err(invalid_field)?;
        let key = order.key();
        let view = move |ledger: &Ledger| {
            (ledger.book().being_taken(&key).map(|job| Order::new(ledger, job)), version(ledger))
        };
        let (outcome, (taking, mut version)) =
            self.0.tell_of_job(caller, JobEvent::Take(order), view).await?;
        if let Some(order) = taking {
            version = self.0.fetch(order).await?;
        }
        let (refused, (incarnation, sequence)) = (outcome.is_err(), version);
        Ok(Response::new(message!(v1::TakeJobResponse { refused, incarnation, sequence })))
    }

    async fn release_job(
        &self,
        request: Request<v1::ReleaseJobRequest>,
    ) -> Outcome<v1::ReleaseJobResponse> {
        let (caller, request) = Caller::of(request)?;
        let order = wire::read_waiting(request.job).map_err(invalid_field)?;
        let (key, peer) = (order.key(), peer(&caller, request.site)?);
        let view = move |ledger: &Ledger| {
            Some(Waiting::of(&key, ledger.book().job(&key)?, ledger.name(), ledger.now()))
        };
        let (outcome, job) =
            self.0.tell_of_job(caller, JobEvent::Release { peer, order }, view).await?;
        let job = job
            .filter(|_| outcome == Ok(JobReply::Released(true)))
            .as_ref()
            .map(wire::write_waiting);
        Ok(Response::new(message!(v1::ReleaseJobResponse { job })))
    }
}
