//! `JobService`, for the site's own jobs.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use sublet_brokering::{Absence, Consumer, Ending, Job, JobKey, Phase};
use sublet_client::internal as wire;
use sublet_ledger::{Event, JobEvent, JobReply, Ledger, Reply};
use sublet_proto::v1::job_service_server::JobService;
use sublet_proto::{message, v1};
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status};

use crate::server::jobs::{LARGEST_PAGE, Listing, inspect, undecided, unknown, watcher};
use crate::server::{Access, Caller, Outcome, consumer_if_any, invalid_field};
use crate::site::Site;
use crate::site::engine::stopped;

/// The jobs that one reading for a watcher looks at, and its least pause once it is current.
const JOBS_IN_A_READING: usize = 20_000;
const REST: Duration = Duration::from_millis(2);

pub(in crate::site) struct Service(pub Arc<Site>);

/// `own` is the site's address.
pub(super) fn address_of(ledger: &Ledger, own: &str, site: &str) -> String {
    let of_peer = || ledger.peers().get(site)?.contact.address.as_deref();
    if **ledger.name() == *site { own } else { of_peer().unwrap_or("") }.to_owned()
}

fn status(ledger: &Ledger, own: &str, key: &JobKey, job: &Job) -> v1::JobStatus {
    let mut status = wire::write_status(key, job, ledger.name(), ledger.now());
    status.address = address_of(ledger, own, &status.site);
    status
}

fn belongs(job: &Job, consumer: Option<&Consumer>) -> bool {
    consumer.is_none_or(|consumer| job.request.consumer.is_part_of(consumer))
}

impl Site {
    /// A view of one job.
    pub(super) fn status_of(
        &self,
        key: &JobKey,
    ) -> impl FnOnce(&Ledger) -> Option<v1::JobStatus> + Send + use<> {
        let (key, own) = (key.clone(), self.links.address.to_string());
        move |ledger| Some(status(ledger, &own, &key, ledger.book().job(&key)?))
    }

    /// One that has moved is left as it is.
    pub(super) async fn end_job(
        &self,
        caller: Caller,
        key: JobKey,
        ending: Ending,
    ) -> Result<v1::JobStatus, Status> {
        caller.must_have(Access::Run(&key.0), &self.name)?;
        let event = Event::Job(JobEvent::End { key: key.clone(), ending });
        let done = self.engine.submit(caller, event, self.status_of(&key)).await?;
        match done.reply {
            Some(Reply::Job(Ok(JobReply::Absent(Absence::Arriving)))) => {
                Err(undecided("the job is on its way from another site; repeat the call"))
            }
            _ => done.view.ok_or_else(|| unknown("this site has no", &key)),
        }
    }
}

fn list(ledger: &Ledger, own: &str, listing: &Listing) -> v1::ListJobsResponse {
    let organisation = listing.consumer.as_ref().map(Consumer::organisation);
    let first = (organisation.unwrap_or("").into(), "".into());
    let from = match &listing.after {
        Bound::Excluded(key) if *key >= first => listing.after.clone(),
        _ => Bound::Included(first),
    };
    let is_wanted = |job: &Job| match job.phase {
        _ if !listing.states.is_empty() => {
            listing.states.iter().any(|state| state == job.phase.name())
        }
        Phase::Moved(_) => false,
        _ => true,
    };
    let jobs = (ledger.book().jobs_after(from))
        .take_while(|(key, _)| organisation.is_none_or(|organisation| *key.0 == *organisation))
        .filter(|(_, job)| belongs(job, listing.consumer.as_ref()) && is_wanted(job));
    listing.page(
        jobs.take(listing.size + 1).map(|(key, job)| status(ledger, own, key, job)).collect(),
        false,
    )
}

#[derive(Clone)]
struct Watch {
    own: String,
    consumer: Option<Consumer>,
    only_queued: bool,
    /// Of the book: how far it has been read.
    version: u64,
}

impl Watch {
    fn read(mut self, ledger: &Ledger) -> (Self, v1::WatchJobsResponse) {
        let (mut jobs, mut changed) =
            (Vec::new(), ledger.book().jobs_since(self.version).peekable());
        for _ in 0..JOBS_IN_A_READING {
            let Some((version, key, job)) = changed.next_if(|_| jobs.len() < LARGEST_PAGE) else {
                break;
            };
            self.version = version;
            // A job that is being taken may never come.
            let is_told = !matches!(job.phase, Phase::Taking(_))
                && (!self.only_queued || job.course.deadline.is_some());
            if is_told && belongs(job, self.consumer.as_ref()) {
                jobs.push(status(ledger, &self.own, key, job));
            }
        }
        (self, message!(v1::WatchJobsResponse { jobs, current: changed.peek().is_none() }))
    }
}

#[tonic::async_trait]
impl JobService for Service {
    async fn get_job(&self, request: Request<v1::GetJobRequest>) -> Outcome<v1::GetJobResponse> {
        let (caller, request) = Caller::of(request)?;
        let key = wire::read_key(&request.consumer, &request.id).map_err(invalid_field)?;
        caller.must_have(Access::Inspect(Some(&key.0)), &self.0.name)?;
        let job = self.0.engine.submit(caller, Event::Tick, self.0.status_of(&key)).await?.view;
        let job = Some(job.ok_or_else(|| unknown("this site has no", &key))?);
        Ok(Response::new(message!(v1::GetJobResponse { job })))
    }

    async fn list_jobs(
        &self,
        request: Request<v1::ListJobsRequest>,
    ) -> Outcome<v1::ListJobsResponse> {
        let (caller, request) = Caller::of(request)?;
        let (listing, own) = (Listing::read(&request)?, self.0.links.address.to_string());
        caller.must_have(inspect(listing.consumer.as_ref()), &self.0.name)?;
        Ok(Response::new(self.0.engine.read(move |ledger| list(ledger, &own, &listing)).await?))
    }

    async fn watch_jobs(
        &self,
        request: Request<v1::WatchJobsRequest>,
    ) -> Outcome<BoxStream<v1::WatchJobsResponse>> {
        let ((caller, request), site) = (Caller::of(request)?, &self.0);
        let consumer = consumer_if_any(&request.consumer)?;
        caller.must_have(inspect(consumer.as_ref()), &site.name)?;
        // No number of watchers may cut the leader off.
        let places = match request.for_leader {
            true => caller.must_be_broker(None).map(|()| &site.watchers)?,
            false => &site.job_watchers,
        };
        let watch = Watch {
            own: site.links.address.to_string(),
            consumer,
            only_queued: request.for_leader,
            version: 0,
        };
        let state = (
            site.engine.clone(),
            site.engine.job_changes.subscribe(),
            watch,
            false,
            watcher(places)?,
        );
        let replies = stream::unfold(
            state,
            async |(engine, mut changes, mut watch, mut is_current, place)| {
                loop {
                    if is_current {
                        tokio::time::sleep(REST).await;
                        changes.changed().await.ok()?;
                    }
                    let reply;
                    (watch, reply) = engine.read(move |ledger| watch.read(ledger)).await.ok()?;
                    if std::mem::replace(&mut is_current, reply.current) != reply.current
                        || !reply.jobs.is_empty()
                    {
                        return Some((Ok(reply), (engine, changes, watch, is_current, place)));
                    }
                }
            },
        );
        let stopping = stream::once(async { Err(stopped()) });
        Ok(Response::new(
            replies.take_until(site.stop.clone().cancelled_owned()).chain(stopping).boxed(),
        ))
    }

    async fn cancel_job(
        &self,
        request: Request<v1::CancelJobRequest>,
    ) -> Outcome<v1::CancelJobResponse> {
        let (caller, request) = Caller::of(request)?;
        let key = wire::read_key(&request.consumer, &request.id).map_err(invalid_field)?;
        let job = Some(self.0.end_job(caller, key, Ending::Cancelled).await?);
        Ok(Response::new(message!(v1::CancelJobResponse { job })))
    }

    async fn list_statements(
        &self,
        request: Request<v1::ListStatementsRequest>,
    ) -> Outcome<v1::ListStatementsResponse> {
        let (caller, request) = Caller::of(request)?;
        let only = consumer_if_any(&request.organisation)?;
        caller.must_have(inspect(only.as_ref()), &self.0.name)?;
        let list = move |ledger: &Ledger| {
            let all = ledger.book().statements();
            let chosen = all.filter(|(name, _)| {
                only.as_ref().is_none_or(|only| *only.organisation() == ***name)
            });
            Vec::from_iter(chosen.map(|(organisation, tally)| {
                message!(v1::Statement {
                    organisation: organisation.to_string(),
                    site: ledger.name().to_string(),
                    jobs: tally.jobs,
                    cpu_hours: tally.cpu_seconds / 3600.0,
                })
            }))
        };
        Ok(Response::new(message!(v1::ListStatementsResponse {
            statements: self.0.engine.read(list).await?
        })))
    }
}
