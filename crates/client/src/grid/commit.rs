//! Committing a job to the site that was advised, or to another if that refuses.

use sublet_proto::message;
use tonic::Code;

use super::queue::until_decided;
use super::{Grid, Placement};
use crate::job_wire::{add_refusal, as_borrower, is_pending, keeps_id, place_of, was_said_free};
use crate::{Error, v1};

/// Sites that may refuse one job before it is given up.
const MOST_SITES: usize = 20;
/// Calls to a site that has not said whether it started a job.
const MOST_REPEATS: u32 = 4;

fn refusal(rule: &str, detail: String) -> v1::StartJobResponse {
    message!(v1::StartJobResponse {
        refusal: Some(message!(v1::Reason { rule: rule.into(), detail }))
    })
}

impl Grid {
    /// Places a job and commits it, trying other sites while they refuse. Its `site` has started it, and
    /// has first borrowed nodes if it had to. It is safe to repeat: the same site is named again.
    ///
    /// # Errors
    /// As [`Self::place`] and [`Self::start_at`].
    pub async fn start(&self, id: &str, job: &v1::Job) -> Result<Placement, Error> {
        let placement = self.follow(self.place(job, &[]).await?, id, job).await?;
        if placement.site.is_some() || placement.broker.is_none() {
            return Ok(placement);
        }
        // It may be this very job that fills the grid.
        match self.look_once(&job.consumer, id).await.filter(keeps_id) {
            Some(known) if known.state != "waiting" => {
                let site = Some(place_of(&known));
                self.follow(
                    Placement { site, refusals: Vec::new(), prospect: None, ..placement },
                    id,
                    job,
                )
                .await
            }
            status => Ok(Placement { status, ..placement }),
        }
    }

    /// As [`Self::start`], from a placement that was asked for already.
    pub async fn follow(
        &self,
        mut placement: Placement,
        id: &str,
        job: &v1::Job,
    ) -> Result<Placement, Error> {
        let (mut avoid, mut refusals) = (Vec::new(), Vec::new());
        // A site that turned out to have to borrow is asked again if no other is left.
        let mut borrower = None;
        while let Some(site) = placement.site.take().or_else(|| borrower.take()) {
            let v1::StartJobResponse { refusal, status, .. } = self.commit(&site, id, job).await?;
            let Some(refusal) = refusal else {
                return Ok(Placement {
                    site: Some(site),
                    status,
                    refusals: Vec::new(),
                    prospect: None,
                    ..placement
                });
            };
            let is_final = matches!(&*refusal.rule, "id" | "waiting");
            avoid.push(site.site.clone());
            match status.filter(|_| refusal.rule == "elsewhere" || is_final) {
                Some(moved) if !is_final && avoid.len() < MOST_SITES => {
                    placement.site = Some(place_of(&moved));
                    continue;
                }
                status => placement.status = status.filter(|_| is_final),
            }
            match refusal.rule == "borrow" {
                true => borrower = Some(as_borrower(site)),
                false => add_refusal(&mut refusals, &site.site, refusal),
            }
            if is_final {
                break;
            } else if avoid.len() < MOST_SITES {
                placement = self.place(job, &avoid).await?;
            }
        }
        placement.refusals.extend(refusals);
        Ok(placement)
    }

    /// Commits a job to one site. Gives `None` once it has started there, or why it surely has not.
    ///
    /// # Errors
    /// [`Error::Undecided`] if the site may have started it, and has not said so.
    pub async fn start_at(
        &self,
        site: &v1::Candidate,
        id: &str,
        job: &v1::Job,
    ) -> Result<Option<v1::Reason>, Error> {
        Ok(self.commit(&as_borrower(site.clone()), id, job).await?.refusal)
    }

    /// The job has started unless the reply has a refusal.
    async fn commit(
        &self,
        site: &v1::Candidate,
        id: &str,
        job: &v1::Job,
    ) -> Result<v1::StartJobResponse, Error> {
        let mut reply = self.send(site, id, job).await?;
        if let Some(status) =
            reply.status.clone().filter(|status| reply.refusal.is_none() && is_pending(status))
        {
            let look = |_| async {
                let request =
                    message!(v1::GetJobRequest { consumer: job.consumer.clone(), id: id.into() });
                let jobs = self.site(site).await?.jobs();
                Ok(jobs
                    .call(async |mut grpc| grpc.get_job(request).await)
                    .await?
                    .job
                    .unwrap_or_default())
            };
            let undecided = |cause: Error| Error::Undecided {
                site: site.clone().into(),
                cause: cause.to_string(),
            };
            let status = until_decided(status, look).await.map_err(undecided)?;
            if !keeps_id(&status) {
                return Ok(refusal("full", "it could not borrow the nodes after all".into()));
            }
            (reply.ended, reply.status) = (status.state != "running", Some(status));
        }
        if reply.ended { Err(Error::Ended(site.site.clone())) } else { Ok(reply) }
    }

    async fn send(
        &self,
        site: &v1::Candidate,
        id: &str,
        job: &v1::Job,
    ) -> Result<v1::StartJobResponse, Error> {
        let unreached = |error: Error| Ok(refusal("unreachable", error.to_string()));
        // Once a call is lost it may yet arrive, so from then on no refusal is final.
        let mut lost = None;
        for repeat in 0..MOST_REPEATS {
            let request = message!(v1::StartJobRequest {
                site: site.site.clone(),
                id: id.into(),
                job: Some(job.clone()),
                at_once: true,
                only_free: was_said_free(site),
            });
            let outcome = match self.site(site).await {
                Ok(daemon) => daemon.call(async |mut grpc| grpc.start_job(request).await).await,
                Err(error) if lost.is_none() => return unreached(error),
                Err(error) => Err(error),
            };
            let refusal = match outcome {
                Ok(reply) if reply.started || reply.status.is_some() => return Ok(reply),
                Ok(mut reply) => {
                    reply.refusal.get_or_insert_default();
                    Ok(reply)
                }
                Err(error) if error.is_the_callers() => Err(error),
                Err(error) if error.code().is_some_and(changed_nothing) => unreached(error),
                Err(error) => {
                    lost = Some(error.to_string());
                    self.0.sites.lock().remove(&self.key(site));
                    tokio::time::sleep(self.0.options.patience / 4 * repeat).await;
                    continue;
                }
            };
            if lost.is_none() {
                return refusal;
            }
        }
        Err(Error::Undecided { site: site.clone().into(), cause: lost.unwrap_or_default() })
    }
}

fn changed_nothing(code: Code) -> bool {
    matches!(code, Code::FailedPrecondition | Code::ResourceExhausted | Code::Unimplemented)
}
