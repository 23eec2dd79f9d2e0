//! `JobService`, for the whole federation. The broker stores nothing, and asks the sites.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use sublet_brokering::JobKey;
use sublet_client::internal as wire;
use sublet_client::{Error, Jobs};
use sublet_proto::v1::job_service_server::JobService;
use sublet_proto::{message, v1};
use tokio::time::{Instant, timeout, timeout_at};
use tonic::codegen::BoxStream;
use tonic::{Code, Request, Response, Status};

use super::Broker;
use super::feed::Feed;
use super::service::SITES_ASKED_AT_ONCE;
use crate::server::jobs::{Listing, inspect, key_of, undecided, unknown, watcher};
use crate::server::{Access, Caller, Outcome, consumer_if_any, invalid_field};

/// For one site, and for all together.
const PATIENCE: Duration = Duration::from_secs(2);
const SURVEYING: Duration = Duration::from_secs(4);
const MOST_HOPS: usize = 16;
const REFRESH: Duration = Duration::from_secs(1);

pub(super) struct Service(pub Arc<Broker>);

/// Of what several sites say of one id, the greatest is the latest.
fn recency(status: &v1::JobStatus) -> (bool, u64, u32, bool) {
    (wire::keeps_id(status), status.submitted_micros, status.dispatches, status.state != "moved")
}

impl Broker {
    /// `None` if it does not know of the job, or is of a release that cannot say.
    async fn ask_site<T, F: Future<Output = Result<T, Error>>>(
        &self,
        site: &str,
        call: impl FnOnce(Jobs) -> F,
    ) -> Result<Option<T>, String> {
        let address =
            self.roster.lock().address_of(site).ok_or("no registry lists it as taking jobs")?;
        let jobs = self.sites.to(site, &address).map_err(|error| error.to_string())?.jobs();
        match timeout(PATIENCE, call(jobs)).await.map_err(|_| "it did not answer in time")? {
            Err(error) if matches!(error.code(), Some(Code::NotFound | Code::Unimplemented)) => {
                Ok(None)
            }
            reply => reply.map(Some).map_err(|error| error.to_string()),
        }
    }

    /// Gives the replies, and why each of the other sites gave none.
    async fn ask_all<T, F: Future<Output = Result<T, Error>>>(
        &self,
        call: impl Fn(Jobs) -> F,
    ) -> (Vec<T>, BTreeMap<String, String>) {
        let (sites, deadline, call) =
            (self.roster.lock().sites(), Instant::now() + SURVEYING, &call);
        let ask = |site: String| async move {
            let reply = timeout_at(deadline, self.ask_site(&site, call)).await;
            (site, reply.unwrap_or_else(|_| Err("it did not answer in time".into())))
        };
        let names = Vec::from_iter(sites.keys().map(ToString::to_string));
        let mut answers = stream::iter(names).map(ask).buffer_unordered(SITES_ASKED_AT_ONCE);
        let (mut replies, mut unreachable) = (Vec::new(), BTreeMap::new());
        while let Some((site, answer)) = answers.next().await {
            match answer {
                Ok(reply) => replies.extend(reply),
                Err(cause) => _ = unreachable.insert(site, cause),
            }
        }
        (replies, unreachable)
    }

    /// Makes a call about one job at a site, and again wherever the job has moved.
    async fn chase<F: Future<Output = Result<v1::JobStatus, Error>>>(
        &self,
        mut site: String,
        call: impl Fn(Jobs) -> F,
    ) -> Result<Option<v1::JobStatus>, Status> {
        for _ in 0..MOST_HOPS {
            let silent = |cause| undecided(format!("no word of the job from {site}: {cause}"));
            match self.ask_site(&site, &call).await.map_err(silent)? {
                Some(status) if status.state == "moved" => site = status.site,
                found => return Ok(found),
            }
        }
        Err(undecided("the job is between two sites; repeat the call"))
    }

    /// `hint` is where it was last seen, if anywhere.
    pub(super) async fn find(&self, key: &JobKey, hint: &str) -> Result<v1::JobStatus, Status> {
        let get = |jobs: Jobs| async move {
            let request =
                message!(v1::GetJobRequest { consumer: key.0.to_string(), id: key.1.to_string() });
            Ok(jobs
                .call(async |mut grpc| grpc.get_job(request).await)
                .await?
                .job
                .unwrap_or_default())
        };
        let hinted = if hint.is_empty() { Ok(None) } else { self.chase(hint.into(), get).await };
        if let Some(status) = hinted.clone().ok().flatten().filter(wire::keeps_id) {
            return Ok(status);
        }
        let (told, unreachable) = self.ask_all(get).await;
        let found = match told.into_iter().max_by_key(recency) {
            Some(status) if status.state == "moved" => self.chase(status.site, get).await?,
            Some(status) if wire::keeps_id(&status) => Some(status),
            // An earlier try of the id says nothing of the one at a silent site.
            earlier => hinted?.or(earlier),
        };
        found.ok_or_else(|| match unreachable.first_key_value() {
            Some((site, cause)) => undecided(format!("no word of the job from {site}: {cause}")),
            None if !self.roster.lock().is_known() => undecided("no registry has answered yet"),
            None => unknown("no site has a", key),
        })
    }
}

fn read_key(consumer: &str, id: &str, hint: &str) -> Result<JobKey, Status> {
    let hinted =
        Some(hint).filter(|hint| !hint.is_empty()).map(|hint| wire::read_name("site", hint));
    hinted.transpose().and(wire::read_key(consumer, id)).map_err(invalid_field)
}

#[tonic::async_trait]
impl JobService for Service {
    async fn get_job(&self, request: Request<v1::GetJobRequest>) -> Outcome<v1::GetJobResponse> {
        let (caller, request) = Caller::of(request)?;
        let key = read_key(&request.consumer, &request.id, &request.site)?;
        caller.must_ask_broker(Access::Inspect(Some(&key.0)))?;
        Ok(Response::new(message!(v1::GetJobResponse {
            job: Some(self.0.find(&key, &request.site).await?)
        })))
    }

    async fn list_jobs(
        &self,
        request: Request<v1::ListJobsRequest>,
    ) -> Outcome<v1::ListJobsResponse> {
        let (caller, request) = Caller::of(request)?;
        let (listing, request) = (Listing::read(&request)?, &request);
        caller.must_ask_broker(inspect(listing.consumer.as_ref()))?;
        let _turn = self.0.surveys.acquire().await;
        let list = |jobs: Jobs| async move {
            jobs.call(async |mut grpc| grpc.list_jobs(request.clone()).await).await
        };
        let (pages, unreachable) = self.0.ask_all(list).await;
        let has_more = pages.iter().any(|page| !page.next_page_token.is_empty());
        let mut jobs: Vec<_> = pages.into_iter().flat_map(|page| page.jobs).collect();
        jobs.sort_by(|a, b| key_of(a).cmp(&key_of(b)).then(recency(b).cmp(&recency(a))));
        jobs.dedup_by(|a, b| key_of(a) == key_of(b));
        let mut page = listing.page(jobs, has_more);
        page.unreachable = unreachable;
        Ok(Response::new(page))
    }

    async fn watch_jobs(
        &self,
        request: Request<v1::WatchJobsRequest>,
    ) -> Outcome<BoxStream<v1::WatchJobsResponse>> {
        let (caller, mut request) = Caller::of(request)?;
        caller.must_ask_broker(inspect(consumer_if_any(&request.consumer)?.as_ref()))?;
        request.for_leader = false;
        let state = (
            Feed::new(self.0.clone(), request),
            tokio::time::interval(REFRESH),
            watcher(&self.0.watchers)?,
        );
        let replies = stream::unfold(state, async |(mut feed, mut refreshes, place)| {
            loop {
                let mut jobs = tokio::select! {
                    _ = refreshes.tick() => {
                        feed.refresh(true);
                        continue;
                    }
                    told = feed.next() => told?.1.unwrap_or_default().jobs,
                };
                jobs.retain(|job| job.state != "moved");
                if !jobs.is_empty() {
                    return Some((
                        Ok(message!(v1::WatchJobsResponse { jobs })),
                        (feed, refreshes, place),
                    ));
                }
            }
        });
        let stopping =
            stream::once(async { Err(undecided("the broker is stopping; watch at another")) });
        Ok(Response::new(
            replies.take_until(self.0.stop.clone().cancelled_owned()).chain(stopping).boxed(),
        ))
    }

    async fn cancel_job(
        &self,
        request: Request<v1::CancelJobRequest>,
    ) -> Outcome<v1::CancelJobResponse> {
        let (caller, request) = Caller::of(request)?;
        let (key, request) = (read_key(&request.consumer, &request.id, &request.site)?, &request);
        caller.must_act_for(&key.0)?;
        let cancel = |jobs: Jobs| async move {
            Ok(jobs
                .call(async |mut grpc| grpc.cancel_job(request.clone()).await)
                .await?
                .job
                .unwrap_or_default())
        };
        let cancelled = self.0.chase(self.0.find(&key, &request.site).await?.site, cancel).await?;
        let job = Some(cancelled.ok_or_else(|| unknown("no site has a", &key))?);
        Ok(Response::new(message!(v1::CancelJobResponse { job })))
    }

    async fn list_statements(
        &self,
        request: Request<v1::ListStatementsRequest>,
    ) -> Outcome<v1::ListStatementsResponse> {
        let (caller, request) = Caller::of(request)?;
        caller.must_ask_broker(inspect(consumer_if_any(&request.organisation)?.as_ref()))?;
        let (_turn, request) = (self.0.surveys.acquire().await, &request);
        let list = |jobs: Jobs| async move {
            jobs.call(async |mut grpc| grpc.list_statements(request.clone()).await).await
        };
        let (replies, unreachable) = self.0.ask_all(list).await;
        let mut statements: Vec<_> =
            replies.into_iter().flat_map(|reply| reply.statements).collect();
        statements.sort_by(|a, b| (&a.organisation, &a.site).cmp(&(&b.organisation, &b.site)));
        Ok(Response::new(message!(v1::ListStatementsResponse { statements, unreachable })))
    }
}
