//! `Place` with an id: the broker commits the job to a site, or has one store it while it waits.

use std::time::Duration;

use sublet_brokering::{Selector, Submission};
use sublet_client::Error;
use sublet_client::internal as wire;
use sublet_proto::{message, v1};
use sublet_scenario::units::{Name, seconds};
use tokio::time::{Instant, timeout, timeout_at};
use tonic::{Code, Status};

use super::Broker;
use super::service::written;
use crate::server::jobs::undecided;

/// Sites that may refuse one job before it is given up.
const MOST_SITES: usize = 20;
/// For one site, and for all together. A lookup may follow, inside the call's deadline.
const PATIENCE: Duration = Duration::from_secs(7);
const COMMITTING: Duration = Duration::from_secs(12);
const LOOKING: Duration = Duration::from_secs(1);
/// In the whole federation, so that the leading broker can hold them all.
const MOST_WAITING: u64 = 250_000;

/// What one commit has met so far.
#[derive(Default)]
struct Tries {
    avoid: Vec<String>,
    refusals: Vec<v1::Shortfall>,
    /// Why the job may have been taken, or could be in a moment.
    doubt: Option<String>,
    /// A site that turned out to have to borrow. It is asked again if no other is left.
    borrower: Option<v1::Candidate>,
}

fn candidate((site, address): (Name, Name)) -> v1::Candidate {
    message!(v1::Candidate { site: site.to_string(), address: address.to_string() })
}

impl Broker {
    fn next_site(
        &self,
        new: &Submission,
        selector: Selector,
        tries: &mut Tries,
    ) -> Option<v1::Candidate> {
        let mut view = self.view.lock();
        let refused = match new.wait {
            0 => match written(view.place(self.now(), &new.request, selector, &tries.avoid, 1)) {
                (sites, refusals) if sites.is_empty() => refusals,
                (sites, _) => return sites.into_iter().next(),
            },
            _ if view.waiting_jobs() >= MOST_WAITING => {
                let detail = format!("{MOST_WAITING} jobs are waiting, which is the limit");
                vec![message!(v1::Shortfall {
                    rule: "limit".into(),
                    site: self.options.name.clone(),
                    detail
                })]
            }
            _ => match view.keepers(&new.request) {
                Ok(sites) => {
                    return sites
                        .into_iter()
                        .map(candidate)
                        .find(|it| !tries.avoid.contains(&it.site));
                }
                Err(refusals) => {
                    let silent =
                        view.silent_site(&new.request).map(|site| format!("no word from {site}"));
                    tries.doubt = tries.doubt.take().or(silent);
                    written(Err(refusals)).1
                }
            },
        };
        tries.refusals.extend(refused);
        None
    }

    async fn send(
        &self,
        site: &v1::Candidate,
        new: &Submission,
    ) -> Result<v1::StartJobResponse, Error> {
        let request = message!(v1::StartJobRequest {
            site: site.site.clone(),
            id: new.id.to_string(),
            job: Some(wire::write_job(&new.request)),
            at_once: true,
            only_free: wire::was_said_free(site),
            wait_seconds: seconds(new.wait),
        });
        self.sites
            .to(&site.site, &site.address)?
            .call(async |mut grpc| grpc.start_job(request).await)
            .await
    }

    fn accepted(
        &self,
        new: &Submission,
        site: v1::Candidate,
        status: v1::JobStatus,
    ) -> v1::PlaceResponse {
        let (site, prospect) = match status.state == "waiting" {
            true => (None, Some(self.prospect(&new.request))),
            false => (Some(site), None),
        };
        message!(v1::PlaceResponse { site, prospect, status: Some(status) })
    }

    pub(super) async fn commit(
        &self,
        new: &Submission,
        selector: Selector,
        avoid: Vec<String>,
    ) -> Result<v1::PlaceResponse, Status> {
        let mut tries =
            Tries { avoid: if new.wait == 0 { avoid } else { Vec::new() }, ..Tries::default() };
        let (deadline, mut named) = (Instant::now() + COMMITTING, None);
        for _ in (0..MOST_SITES).take_while(|_| Instant::now() < deadline) {
            let Some(site) = named
                .take()
                .or_else(|| self.next_site(new, selector, &mut tries))
                .or_else(|| tries.borrower.take())
            else {
                break;
            };
            tries.avoid.push(site.site.clone());
            let reply =
                match timeout_at(deadline.min(Instant::now() + PATIENCE), self.send(&site, new))
                    .await
                {
                    Ok(Ok(reply)) => reply,
                    Ok(Err(error)) => {
                        tries.doubt = Some(format!("{}: {error}", site.site));
                        continue;
                    }
                    Err(_) => {
                        tries.doubt = Some(format!("no word from {}", site.site));
                        continue;
                    }
                };
            match (reply.status, reply.refusal) {
                (Some(moved), _) if moved.state == "moved" => {
                    named = self
                        .roster
                        .lock()
                        .address_of(&moved.site)
                        .map(|address| candidate((moved.site.as_str().into(), address)));
                    tries.doubt = Some(format!("no word from {}, which has this id", moved.site));
                    if named.is_none() {
                        break;
                    }
                }
                (Some(status), _) => return Ok(self.accepted(new, site, status)),
                (None, None) => {
                    return Ok(self.accepted(
                        new,
                        site.clone(),
                        first_release_status(new, &site, reply.ended),
                    ));
                }
                (None, Some(refusal)) if refusal.rule == "borrow" => {
                    tries.borrower = Some(wire::as_borrower(site))
                }
                (None, Some(refusal)) => {
                    let is_final =
                        refusal.rule == "id" || (new.wait > 0 && refusal.rule == "limit");
                    match &*refusal.rule {
                        "id" => tries.doubt = None,
                        "unconfirmed" => {
                            tries.doubt = Some(format!("{}: {}", site.site, refusal.detail))
                        }
                        _ => {}
                    }
                    wire::add_refusal(&mut tries.refusals, &site.site, refusal);
                    if is_final {
                        break;
                    }
                }
            }
        }
        // It may be this very job that fills the grid, or the queue.
        let is_this = |known: &v1::JobStatus| {
            wire::keeps_id(known) && known.job == Some(wire::write_job(&new.request))
        };
        let found = timeout(LOOKING, self.find(&new.key(), "")).await;
        let found = found
            .unwrap_or_else(|_| Err(undecided("a site is slow to say whether it has the job")));
        if let Some(silence) =
            found.as_ref().err().filter(|status| status.code() == Code::Unavailable)
        {
            let detail = format!("if this is a repeat, it may be running: {}", silence.message());
            tries.refusals.push(message!(v1::Shortfall {
                rule: "unreachable".into(),
                site: self.options.name.clone(),
                detail
            }));
        }
        match (found.ok().filter(is_this), tries.doubt) {
            (Some(known), _) => Ok(self.accepted(new, wire::place_of(&known), known)),
            (None, Some(doubt)) => Err(undecided(format!("{doubt}; the call is safe to repeat"))),
            (None, None) => {
                let mut prospect = self.prospect(&new.request);
                prospect.waiting_could_help &=
                    !tries.refusals.iter().any(|refusal| refusal.rule == "id");
                Ok(message!(v1::PlaceResponse {
                    refusals: tries.refusals,
                    prospect: Some(prospect)
                }))
            }
        }
    }
}

/// Such a site says only that the job has started.
fn first_release_status(new: &Submission, site: &v1::Candidate, has_ended: bool) -> v1::JobStatus {
    message!(v1::JobStatus {
        id: new.id.to_string(),
        job: Some(wire::write_job(&new.request)),
        state: if has_ended { "finished" } else { "running" }.into(),
        site: site.site.clone(),
        address: site.address.clone(),
    })
}
