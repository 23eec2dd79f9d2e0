//! The calls of `SiteService` that are about jobs and agreements.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use sublet_brokering::{Ending, Refusal, Reporter, SHORTEST_INTERVAL, Submission};
use sublet_client::internal as wire;
use sublet_ledger::{Command, Ledger};
use sublet_proto::{message, v1};
use sublet_scenario::limits;
use tokio::time::{Instant, timeout_at};
use tonic::codegen::BoxStream;
use tonic::{Code, Request, Response, Status};

use crate::server::jobs::{undecided, watcher};
use crate::server::{self, Access, Caller, Outcome, call_error, invalid_field};
use crate::site::engine::stopped;
use crate::site::{Site, wall_micros};

const LONGEST_INTERVAL: f64 = 3600.0;
/// Well inside a call's deadline.
const LONGEST_BORROWING: Duration = Duration::from_secs(20);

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
        self: &Arc<Self>,
        request: Request<v1::StartJobRequest>,
    ) -> Outcome<v1::StartJobResponse> {
        let (caller, v1::StartJobRequest { site, id, job, at_once, wait_seconds, only_free, .. }) =
            Caller::of(request)?;
        self.must_be(&site)?;
        let new = Submission {
            id: server::name("id", id)?.into(),
            request: wire::read_job(job).map_err(invalid_field)?,
            wait: wire::read_wait(wait_seconds).map_err(invalid_field)?,
            submitted: wall_micros(),
            only_free,
        };
        caller.must_have(Access::Run(new.request.consumer.organisation()), &self.name)?;
        if new.wait > 0 {
            // They keep the queue within its limit.
            caller.must_be_broker(None)?;
        }
        let (key, may_wait, mut changes) =
            (new.key(), new.wait > 0, self.engine.job_changes.subscribe());
        // In a task, so that a caller who hangs up leaves no claim behind.
        let committed = tokio::spawn(self.clone().commit(caller, new)).await;
        let (mut outcome, mut status) = committed.map_err(|_| stopped())??;
        let deadline = Instant::now() + LONGEST_BORROWING;
        let is_in = |status: &Option<v1::JobStatus>, states: &[&str]| {
            status.as_ref().is_some_and(|status| states.contains(&&*status.state))
        };
        while outcome.is_ok() && !(at_once || may_wait) && is_in(&status, &["starting"]) {
            if timeout_at(deadline, changes.changed()).await.is_err() {
                return Err(undecided(
                    "nodes are still being borrowed for the job; repeat the call",
                ));
            }
            status = self.engine.read(self.status_of(&key)).await?;
        }
        if outcome.is_ok() && !may_wait && is_in(&status, &["waiting", "moved"]) {
            outcome = Err(Refusal::Waiting);
        }
        Ok(Response::new(wire::write_start(outcome, status)))
    }

    pub(super) async fn finish_job(
        &self,
        request: Request<v1::FinishJobRequest>,
    ) -> Outcome<v1::FinishJobResponse> {
        let (caller, v1::FinishJobRequest { site, id, consumer, .. }) = Caller::of(request)?;
        self.must_be(&site)?;
        let organisation =
            wire::read_consumer(&consumer).map_err(invalid_field)?.organisation().into();
        let key =
            (organisation, id.chars().take(2 * limits::NAME_BYTES).collect::<String>().into());
        let status = self.end_job(caller, key, Ending::Finished).await?;
        if status.state == "moved" {
            let message = format!("{} has gone to {}; finish it there", status.id, status.site);
            return Err(call_error(Code::NotFound, "UNKNOWN_NAME", message));
        }
        Ok(Response::new(v1::FinishJobResponse::default()))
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
            let state = ledger.book().state(ledger.book().load_on(&ledger.job_supply()).capacity());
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
        let state =
            (self.engine.clone(), Reporter::new(1.0), Duration::ZERO, watcher(&self.watchers)?);
        let replies =
            stream::unfold(state, move |(engine, mut reporter, mut pause, place)| async move {
                loop {
                    tokio::time::sleep(std::mem::replace(
                        &mut pause,
                        Duration::from_secs_f64(interval),
                    ))
                    .await;
                    let report = move |ledger: &Ledger| {
                        let (site, supply) = (ledger.site(), ledger.job_supply());
                        reporter.set_speedup(site.speedup);
                        let version = (site.incarnation, ledger.now());
                        (reporter.report(&site.name, version, ledger.book(), &supply), reporter)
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
