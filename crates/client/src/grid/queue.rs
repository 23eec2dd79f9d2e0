//! Jobs that wait: handing them to a broker, and following them through any broker.

use std::time::{Duration, Instant};

use sublet_proto::message;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use super::{Grid, Placement};
use crate::job_wire::is_pending;
use crate::{Broker, Error, v1};

/// A broker that must ask sites gets this long.
const PATIENCE: Duration = Duration::from_secs(22);
const MOST_TRIES: u32 = 7;
/// Each pause is twice the last.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A job that nobody can tell of is asked for until this long after its time has run out.
const MARGIN: Duration = Duration::from_secs(30);

fn may_pass(error: &Error) -> bool {
    let passing = [Code::Unavailable, Code::ResourceExhausted, Code::DeadlineExceeded];
    error.code().is_none_or(|code| passing.contains(&code))
}

/// Looks at a job until it has started, or never will.
pub(super) async fn until_decided<F: Future<Output = Result<v1::JobStatus, Error>>>(
    mut status: v1::JobStatus,
    look: impl Fn(String) -> F,
) -> Result<v1::JobStatus, Error> {
    let (mut pause, mut heard) = (FIRST_PAUSE / 4, Instant::now());
    while is_pending(&status) {
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
        let left =
            Duration::try_from_secs_f64(status.seconds_left.unwrap_or(0.0)).unwrap_or_default();
        match look(status.site.clone()).await {
            Ok(now) => (status, heard) = (now, Instant::now()),
            Err(error) if may_pass(&error) && heard.elapsed().saturating_sub(MARGIN) < left => {}
            Err(error) => return Err(error),
        }
    }
    Ok(status)
}

impl Grid {
    /// Makes a call that is safe to repeat, at another broker if one fails. Gives the one that answered.
    async fn ask<T, F: Future<Output = Result<T, Error>>>(
        &self,
        tries: u32,
        call: impl Fn(Broker) -> F,
    ) -> Result<(String, T), Error> {
        let (discovery, mut last) = (&self.0.discovery, Error::NoBroker(String::new()));
        let mut failed = Vec::new();
        for turn in 0..tries {
            if turn > 1 {
                sleep(FIRST_PAUSE * (1 << turn)).await;
            }
            let chosen = match discovery.broker(&mut failed).await {
                Ok(chosen) => chosen,
                Err(cause) => {
                    (last, failed) = (Error::NoBroker(cause), Vec::new());
                    continue;
                }
            };
            let late = || Error::NoBroker(format!("{} took over {PATIENCE:?}", chosen.name));
            last = match timeout(PATIENCE, call(chosen.broker))
                .await
                .unwrap_or_else(|_| Err(late()))
            {
                Ok(reply) => return Ok((chosen.name, reply)),
                Err(error) if may_pass(&error) => error,
                Err(error) => return Err(error),
            };
            if last.code().is_none() {
                discovery.abandon(&chosen.name).await;
                failed.push(chosen.name);
            }
        }
        Err(last)
    }

    /// Puts a job in the federation's queue for up to `wait`. Unless it is refused, its `status` has
    /// been stored, and [`Self::wait`] follows it. It is safe to repeat.
    ///
    /// # Errors
    /// If no broker or no site could be reached for some seconds. The job may be queued even so.
    pub async fn queue(&self, id: &str, job: &v1::Job, wait: Duration) -> Result<Placement, Error> {
        let request = message!(v1::PlaceRequest {
            job: Some(job.clone()),
            selector: self.0.options.selector.clone(),
            client: self.0.discovery.client.clone(),
            id: id.into(),
            wait_seconds: wait.as_secs_f64(),
        });
        let place = |broker: Broker| {
            let request = request.clone();
            async move { broker.call(async |mut grpc| grpc.place(request).await).await }
        };
        let (broker, v1::PlaceResponse { site, refusals, status, prospect, .. }) =
            self.ask(MOST_TRIES, place).await?;
        if status.is_none() && prospect.is_none() {
            let message = format!("{broker} is of a release that keeps no queue; upgrade it");
            return Err(Error::Refused(Status::unimplemented(message)));
        }
        Ok(Placement { site, broker: Some(broker), refusals, prospect, status })
    }

    /// Until the job has started, or never will. It outlasts the loss of brokers, and a restart of its site.
    pub async fn wait(&self, job: &v1::JobStatus) -> Result<v1::JobStatus, Error> {
        let consumer = job.job.as_ref().map_or("", |job| &job.consumer);
        until_decided(job.clone(), |site| self.look(2, consumer, &job.id, site)).await
    }

    /// What has become of a job, at whichever site.
    pub async fn job(&self, consumer: &str, id: &str) -> Result<v1::JobStatus, Error> {
        self.look(MOST_TRIES, consumer, id, String::new()).await
    }

    pub(super) async fn look_once(&self, consumer: &str, id: &str) -> Option<v1::JobStatus> {
        timeout(self.0.options.patience * 3, self.look(1, consumer, id, String::new()))
            .await
            .ok()?
            .ok()
    }

    async fn look(
        &self,
        tries: u32,
        consumer: &str,
        id: &str,
        site: String,
    ) -> Result<v1::JobStatus, Error> {
        let request =
            message!(v1::GetJobRequest { consumer: consumer.into(), id: id.into(), site });
        let get = |broker: Broker| {
            let request = request.clone();
            async move { broker.jobs().call(async |mut grpc| grpc.get_job(request).await).await }
        };
        Ok(self.ask(tries, get).await?.1.job.unwrap_or_default())
    }

    /// Takes a job out of the queue, or frees its CPUs. One that has ended stays as it was.
    pub async fn cancel(&self, consumer: &str, id: &str) -> Result<v1::JobStatus, Error> {
        let request = message!(v1::CancelJobRequest { consumer: consumer.into(), id: id.into() });
        let cancel = |broker: Broker| {
            let request = request.clone();
            async move { broker.jobs().call(async |mut grpc| grpc.cancel_job(request).await).await }
        };
        Ok(self.ask(MOST_TRIES, cancel).await?.1.job.unwrap_or_default())
    }
}
