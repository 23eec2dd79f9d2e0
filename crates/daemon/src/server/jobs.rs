//! What a site's `JobService` and a broker's have in common.

use std::ops::Bound;
use std::sync::Arc;

use sublet_brokering::{Consumer, JobKey, Phase};
use sublet_client::internal::read_key;
use sublet_proto::v1;
use sublet_scenario::quote;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Code, Status};

use super::{Access, at_most, call_error, consumer_if_any, invalid};

const USUAL_PAGE: u32 = 100;
pub(crate) const LARGEST_PAGE: usize = 1000;
pub(crate) const MOST_WATCHERS: usize = 256;

/// A request to list jobs, once it is checked.
pub(crate) struct Listing {
    pub consumer: Option<Consumer>,
    pub states: Vec<String>,
    pub size: usize,
    pub after: Bound<JobKey>,
}

impl Listing {
    pub fn read(request: &v1::ListJobsRequest) -> Result<Self, Status> {
        let states = at_most("states", request.states.clone(), 2 * Phase::NAMES.len())?;
        if let Some(state) = states.iter().find(|state| !Phase::NAMES.contains(&state.as_str())) {
            return Err(invalid(
                "states",
                format!("{} is not one of {}", quote(state), Phase::NAMES.join(", ")),
            ));
        }
        let size = if request.page_size == 0 { USUAL_PAGE } else { request.page_size } as usize;
        if size > LARGEST_PAGE {
            return Err(invalid(
                "page_size",
                format!("{size} is over the limit of {LARGEST_PAGE}"),
            ));
        }
        let after = match request.page_token.split_once('/').map(|(owner, id)| read_key(owner, id))
        {
            Some(Ok(key)) => Bound::Excluded(key),
            None if request.page_token.is_empty() => Bound::Unbounded,
            _ => return Err(invalid("page_token", "give that of the last reply, or none")),
        };
        Ok(Self { consumer: consumer_if_any(&request.consumer)?, states, size, after })
    }

    /// `jobs` are in order, with one more than fits if there is another page.
    pub fn page(&self, mut jobs: Vec<v1::JobStatus>, has_more: bool) -> v1::ListJobsResponse {
        let (mut page, has_more) =
            (v1::ListJobsResponse::default(), has_more || jobs.len() > self.size);
        jobs.truncate(self.size);
        if let Some((organisation, id)) = jobs.last().filter(|_| has_more).map(key_of) {
            page.next_page_token = format!("{organisation}/{id}");
        }
        page.jobs = jobs;
        page
    }
}

pub(crate) fn key_of(status: &v1::JobStatus) -> (&str, &str) {
    let consumer = status.job.as_ref().map_or("", |job| &job.consumer);
    (consumer.split('/').next().unwrap_or(""), &status.id)
}

pub(crate) fn inspect(consumer: Option<&Consumer>) -> Access<'_> {
    Access::Inspect(consumer.map(Consumer::organisation))
}

pub(crate) fn unknown(subject: &str, (organisation, id): &JobKey) -> Status {
    let message = format!(
        "{subject} job {id} of {organisation}; one that has ended is remembered for an hour"
    );
    call_error(Code::NotFound, "UNKNOWN_NAME", message)
}

/// A call that may work later, and is safe to repeat.
pub(crate) fn undecided(message: impl Into<String>) -> Status {
    call_error(Code::Unavailable, "UNDECIDED", message)
}

/// To be held for as long as a stream is open.
pub(crate) fn watcher(places: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit, Status> {
    places.clone().try_acquire_owned().map_err(|_| {
        let message = format!("{MOST_WATCHERS} streams are open, which is the limit; close some");
        call_error(Code::ResourceExhausted, "TOO_MANY_STREAMS", message)
    })
}
