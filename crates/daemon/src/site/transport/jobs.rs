//! The calls of `SiteService` that are about jobs and agreements.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use sublet_brokering::{Reporter, SHORTEST_INTERVAL};
use sublet_client::internal as wire;
use sublet_ledger::{Command, Event, Ledger, Reply};
use sublet_proto::{message, v1};
use tonic::codegen::BoxStream;
use tonic::{Code, Request, Response, Status};

use super::watch;
use crate::server::{self, Access, Caller, Outcome, call_error, invalid_field};
use crate::site::Site;
use crate::site::engine::stopped;

const LONGEST_INTERVAL: f64 = 3600.0;

impl Site {
    /// A broker's view may be older than a change of address.
    fn must_be(&self, site: &str) -> Result<(), Status> {
        if site.is_empty() || *site == *self.name {
            return Ok(());
        }
        let message = format!("this is {}, and not {}", self.name, sublet_scenario::quote(site));
        Err(call_error(Code::FailedPrecondition, "WRONG_SITE", message))
    }

    pub(super) async fn start_job(
        &self,
        request: Request<v1::StartJobRequest>,
    ) -> Outcome<v1::StartJobResponse> {
        let (caller, v1::StartJobRequest { site, id, job, .. }) = Caller::of(request)?;
        self.must_be(&site)?;
        let (id, request) =
            (server::name("id", id)?.into(), wire::read_job(job).map_err(invalid_field)?);
        caller.must_have(Access::Run(request.consumer.organisation()), &self.name)?;
        match self.engine.submit(caller, Event::StartJob { id, request }, |_| ()).await?.reply {
            Some(Reply::Job(outcome)) => Ok(Response::new(wire::write_start(outcome))),
            _ => Err(stopped()),
        }
    }

    pub(super) async fn finish_job(
        &self,
        request: Request<v1::FinishJobRequest>,
    ) -> Outcome<v1::FinishJobResponse> {
        let (caller, v1::FinishJobRequest { site, id, consumer, .. }) = Caller::of(request)?;
        self.must_be(&site)?;
        let organisation =
            wire::read_consumer(&consumer).map_err(invalid_field)?.organisation().to_owned();
        caller.must_have(Access::Run(&organisation), &self.name)?;
        self.obey(caller, Command::FinishJob { organisation, id }).await
    }

    pub(super) async fn set_agreement(
        &self,
        request: Request<v1::SetAgreementRequest>,
    ) -> Outcome<v1::SetAgreementResponse> {
        let (caller, v1::SetAgreementRequest { site, agreement, withdraw, .. }) =
            Caller::of(request)?;
        self.must_be(&site)?;
        let agreement = wire::read_agreement(agreement, withdraw).map_err(invalid_field)?;
        caller
            .must_have(agreement.divider().map_or(Access::Operate, Access::Divide), &self.name)?;
        let command = match withdraw {
            true => Command::Withdraw { provider: agreement.provider().into(), to: agreement.to },
            false => Command::Publish(agreement),
        };
        self.obey(caller, command).await
    }

    pub(super) async fn list_agreements(
        &self,
        request: Request<v1::ListAgreementsRequest>,
    ) -> Outcome<v1::ListAgreementsResponse> {
        let (caller, request) = Caller::of(request)?;
        caller.must_have(Access::Survey, &self.name)?;
        let consumer = server::consumer_if_any(&request.consumer)?;
        let list = move |ledger: &Ledger| {
            let state = ledger.book().state(ledger.job_capacity());
            Some(wire::write_agreements(&ledger.site().name, state, consumer.as_ref()))
        };
        Ok(Response::new(message!(v1::ListAgreementsResponse {
            site: self.engine.read(list).await?
        })))
    }

    pub(super) fn watch_capacity(
        self: &Arc<Self>,
        request: Request<v1::WatchCapacityRequest>,
    ) -> Outcome<BoxStream<v1::WatchCapacityResponse>> {
        let (caller, request) = Caller::of(request)?;
        caller.must_have(Access::Survey, &self.name)?;
        // NaN comes out as the shortest.
        let interval = LONGEST_INTERVAL.min(SHORTEST_INTERVAL.max(request.interval_seconds));
        let state = (self.engine.clone(), Reporter::default(), Duration::ZERO, watch::place(self)?);
        let replies =
            stream::unfold(state, move |(engine, mut reporter, mut pause, place)| async move {
                loop {
                    tokio::time::sleep(std::mem::replace(
                        &mut pause,
                        Duration::from_secs_f64(interval),
                    ))
                    .await;
                    let report = move |ledger: &Ledger| {
                        let (site, capacity) = (ledger.site(), ledger.job_capacity());
                        let version = (site.incarnation, ledger.now());
                        (reporter.report(&site.name, version, ledger.book(), capacity), reporter)
                    };
                    let news;
                    (news, reporter) = engine.read(report).await.ok()?;
                    if !news.is_empty() {
                        let news = news.iter().map(wire::write_news).collect();
                        let reply = message!(v1::WatchCapacityResponse { news });
                        return Some((Ok(reply), (engine, reporter, pause, place)));
                    }
                }
            });
        Ok(Response::new(replies.take_until(self.stop.clone().cancelled_owned()).boxed()))
    }
}
