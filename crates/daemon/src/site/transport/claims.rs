//! The calls that a site makes so that an id runs once: to witnesses, to rivals, and to the giver of a job.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use sublet_brokering::{
    Claim, Contest, Inquiry, JobKey, LONGEST_NOTE, Phase, Refusal, Step, Submission, Version,
    Waiting, witnesses,
};
use sublet_client::Error;
use sublet_client::internal as wire;
use sublet_ledger::{Event, JobEvent, JobReply, Ledger, Micros, Name, Reply, seconds};
use sublet_proto::{message, v1};
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use super::job_service::address_of;
use crate::server::jobs::undecided;
use crate::server::{Caller, Trace};
use crate::site::Site;
use crate::site::engine::stopped;

pub(super) const NOTES_IN_A_CALL: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(3);
const TEND_EVERY: Duration = Duration::from_secs(1);
const FETCHED_AT_ONCE: usize = 64;

pub(super) fn version(ledger: &Ledger) -> Version {
    (ledger.site().incarnation, ledger.now())
}

#[derive(Debug, Clone, Default)]
struct Peer {
    address: Name,
    is_heard: bool,
    is_forgotten: bool,
}

impl Peer {
    fn of(ledger: &Ledger, name: &str) -> Self {
        let known = ledger.peers().get(name);
        Self {
            address: known.and_then(|peer| peer.contact.address.clone()).unwrap_or_default(),
            is_heard: **ledger.name() == *name || known.is_some_and(|peer| peer.heard.is_some()),
            is_forgotten: ledger.has_forgotten(name),
        }
    }
}

fn witnesses_of(ledger: &Ledger, key: &JobKey) -> Vec<Name> {
    witnesses(key, ledger.peers().keys().chain([ledger.name()]))
}

/// A job that is being taken, and its giver.
pub(super) struct Order(Waiting, Peer);

impl Order {
    pub fn new(ledger: &Ledger, job: Waiting) -> Self {
        let giver = Peer::of(ledger, &job.site);
        Self(job, giver)
    }
}

fn note((organisation, id): &JobKey, span: Micros) -> v1::JobNote {
    message!(v1::JobNote {
        organisation: organisation.to_string(),
        id: id.to_string(),
        seconds: seconds(span)
    })
}

impl Site {
    pub(in crate::site) async fn tell_of_job<T: Send + 'static>(
        &self,
        caller: Caller,
        event: JobEvent,
        view: impl FnOnce(&Ledger) -> T + Send + 'static,
    ) -> Result<(Result<JobReply, Refusal>, T), Status> {
        let done = self.engine.submit(caller, Event::Job(event), view).await?;
        match done.reply {
            Some(Reply::Job(reply)) => Ok((reply, done.view)),
            _ => Err(stopped()),
        }
    }

    /// `None` if it does not answer. A site of the first release has no part in claims, and gives the default.
    async fn ask<T: Default, F: Future<Output = Result<T, Error>>>(
        &self,
        name: &str,
        peer: &Peer,
        call: impl FnOnce(sublet_client::Site) -> F,
    ) -> Option<T> {
        match timeout(PATIENCE, call(self.peers.to(name, &peer.address).ok()?)).await.ok()? {
            Err(error) if error.code() == Some(Code::Unimplemented) => Some(T::default()),
            reply => reply.ok(),
        }
    }

    async fn tell_witness(
        &self,
        name: &str,
        peer: &Peer,
        notes: Vec<v1::JobNote>,
    ) -> Option<Vec<Name>> {
        let request = message!(v1::WitnessJobsRequest { site: self.name.to_string(), notes });
        let call = |site: sublet_client::Site| async move {
            site.claims(async |mut grpc| grpc.witness_jobs(request).await).await
        };
        Some(self.ask(name, peer, call).await?.rivals.into_iter().map(Name::from).collect())
    }

    async fn contest(&self, rival: &Name, key: &JobKey) -> Option<Contest> {
        let name = rival.clone();
        let peer = self.engine.read(move |ledger| Peer::of(ledger, &name)).await.ok()?;
        if peer.is_forgotten {
            return Some(Contest::Yields(None));
        }
        let (organisation, id) = (key.0.to_string(), key.1.to_string());
        let request =
            message!(v1::ContestJobRequest { site: self.name.to_string(), organisation, id });
        let call = |site: sublet_client::Site| async move {
            site.claims(async |mut grpc| grpc.contest_job(request).await).await
        };
        let v1::ContestJobResponse { keeps, moved_to, .. } = self.ask(rival, &peer, call).await?;
        Some(if keeps {
            Contest::Keeps
        } else {
            Contest::Yields((!moved_to.is_empty()).then(|| moved_to.into()))
        })
    }

    async fn inquire(
        &self,
        new: &Submission,
        claim: &Claim,
        panel: Vec<(Name, Peer)>,
    ) -> Result<(), Refusal> {
        let (key, heard) = (new.key(), panel.iter().filter(|(_, peer)| peer.is_heard).count());
        // One that is not heard may take long to fail, so it is tried only if it is needed.
        let (asks_all, note) =
            (2 * heard <= panel.len(), &note(&key, new.request.horizon(new.wait)));
        let answers = panel.into_iter().map(|(name, peer)| async move {
            let named = match () {
                () if name == self.name => Some(Vec::new()),
                () if peer.is_heard || asks_all => {
                    self.tell_witness(&name, &peer, vec![note.clone()]).await
                }
                () => None,
            };
            (name, named)
        });
        let (mut inquiry, mut step) = Inquiry::begin(&self.name, claim, join_all(answers).await);
        loop {
            step = match step {
                Step::Ask(rival) => {
                    let answer = self.contest(&rival, &key).await;
                    inquiry.after(rival, answer)
                }
                Step::Free => return Ok(()),
                Step::Elsewhere(site) => return Err(Refusal::Elsewhere(site)),
                Step::Unknown(sites) => {
                    let remedy = "if a site is gone for good, see `sublet forget`";
                    return Err(Refusal::Unconfirmed(format!(
                        "no word from {}; {remedy}",
                        sites.join(" or ")
                    )));
                }
            };
        }
    }

    /// Starts or queues a job, unless another site has its id. Says whether this call brought it, and what it now is.
    pub(super) async fn commit(
        self: Arc<Self>,
        caller: Caller,
        new: Submission,
    ) -> Result<(Result<bool, Refusal>, Option<v1::JobStatus>), Status> {
        let (key, brought) = (new.key(), |reply| reply == JobReply::Submitted(true));
        let (status, subject) = (self.status_of(&key), key.clone());
        let view = move |ledger: &Ledger| {
            let panel = witnesses_of(ledger, &subject)
                .into_iter()
                .map(|name| (name.clone(), Peer::of(ledger, &name)));
            (status(ledger), panel.collect())
        };
        let (claim, panel) =
            match self.tell_of_job(caller.clone(), JobEvent::Claim(new.clone()), view).await? {
                (Ok(JobReply::Claimed(claim)), (_, panel)) => (claim, panel),
                (outcome, (status, _)) => return Ok((outcome.map(brought), status)),
            };
        let Err(refusal) = self.inquire(&new, &claim, panel).await else {
            let event = JobEvent::Submit { new, attempt: Some(claim.attempt) };
            let (outcome, status) = self.tell_of_job(caller, event, self.status_of(&key)).await?;
            return Ok((outcome.map(brought), status));
        };
        let (own, found) = (self.links.address.to_string(), refusal.clone());
        let pointer = move |ledger: &Ledger| {
            let Refusal::Elsewhere(site) = found else { return None };
            Some(message!(v1::JobStatus {
                id: new.id.to_string(),
                job: Some(wire::write_job(&new.request)),
                state: "moved".into(),
                address: address_of(ledger, &own, &site),
                site: site.to_string(),
            }))
        };
        let event = JobEvent::DropClaim { key, attempt: claim.attempt };
        Ok((Err(refusal), self.tell_of_job(caller, event, pointer).await?.1))
    }

    /// Asks a job's giver for it. Gives the version of the site's load that has the outcome.
    pub(super) async fn fetch(&self, Order(order, giver): Order) -> Result<Version, Status> {
        let request = message!(v1::ReleaseJobRequest {
            site: self.name.to_string(),
            job: Some(wire::write_waiting(&order))
        });
        let call = |site: sublet_client::Site| async move {
            site.claims(async |mut grpc| grpc.release_job(request).await).await
        };
        let silent = || undecided(format!("no word from {}, which has the job", order.site));
        let released = match giver.is_forgotten {
            true => None,
            false => self.ask(&order.site, &giver, call).await.ok_or_else(silent)?.job,
        };
        let is_released = released.is_some();
        let answer = match wire::read_waiting(released) {
            Ok(told) => Waiting { waited: told.waited, left: told.left, ..order },
            Err(_) => order,
        };
        let event = JobEvent::Taken { answer, is_released };
        Ok(self.tell_of_job(Caller::nobody(Trace::new()), event, version).await?.1)
    }
}

/// How far a site has got with telling witnesses of its jobs.
#[derive(Debug, Clone, Default)]
struct Reminders {
    known: usize,
    heard: BTreeSet<Name>,
    version: u64,
    /// Jobs that last changed by this version are told again, whatever their state.
    again_until: u64,
    /// When that must next be done, or notes would lapse.
    due: Micros,
}

type Letters = BTreeMap<Name, (Peer, Vec<v1::JobNote>)>;

impl Reminders {
    /// A witness that has joined, or was away, has missed some claims. And each is told when a job is over.
    fn next(mut self, ledger: &Ledger) -> (Self, Letters, bool) {
        let (book, peers) = (ledger.book(), ledger.peers());
        let heard: BTreeSet<Name> = peers
            .iter()
            .filter(|(_, peer)| peer.heard.is_some())
            .map(|(name, _)| name.clone())
            .collect();
        if self.known != peers.len() || !heard.is_subset(&self.heard) || self.due <= ledger.now() {
            (self.version, self.again_until, self.due) =
                (0, book.version(), ledger.now() + LONGEST_NOTE / 12);
        }
        (self.known, self.heard) = (peers.len(), heard);
        let (mut letters, mut count) = (Letters::new(), 0);
        for (version, key, job) in book.jobs_since(self.version).take(NOTES_IN_A_CALL / 2) {
            (self.version, count) = (version, count + 1);
            // Of a job that has moved, the first site stays on record, and points to the next.
            let is_live = job.phase.keeps_id() || matches!(job.phase, Phase::Moved(_));
            let again =
                (is_live && version <= self.again_until).then(|| job.horizon(ledger.now()).max(1));
            let spans: Vec<Micros> = again.into_iter().chain(job.is_over().then_some(0)).collect();
            let mut readers = BTreeSet::from_iter(
                spans.first().into_iter().flat_map(|_| witnesses_of(ledger, key)),
            );
            readers.extend(job.course.from.clone().filter(|_| job.is_over()));
            for reader in readers.into_iter().filter(|reader| self.heard.contains(reader)) {
                let letter = letters
                    .entry(reader.clone())
                    .or_insert_with(|| (Peer::of(ledger, &reader), Vec::new()));
                letter.1.extend(spans.iter().map(|span| note(key, *span)));
            }
        }
        (self, letters, count == NOTES_IN_A_CALL / 2)
    }
}

/// Finishes the takings that a crash or a silence broke off, and keeps the witnesses up to date.
pub(in crate::site) async fn keep(site: Arc<Site>) {
    tokio::join!(finish_takings(&site), remind_witnesses(&site));
}

async fn finish_takings(site: &Site) -> Option<()> {
    loop {
        sleep(TEND_EVERY).await;
        let orders = |ledger: &Ledger| {
            Vec::from_iter(ledger.book().taking().map(|job| Order::new(ledger, job)))
        };
        let orders = site.engine.read(orders).await.ok()?;
        let fetch = |order| async move { _ = site.fetch(order).await };
        stream::iter(orders).for_each_concurrent(FETCHED_AT_ONCE, fetch).await;
    }
}

async fn remind_witnesses(site: &Site) -> Option<()> {
    let mut reminders = Reminders::default();
    loop {
        let (letters, has_more);
        (reminders, letters, has_more) =
            site.engine.read(move |ledger| reminders.next(ledger)).await.ok()?;
        let send = |(name, (peer, notes)): (Name, (Peer, _))| async move {
            site.tell_witness(&name, &peer, notes).await
        };
        join_all(letters.into_iter().map(send)).await;
        if !has_more {
            sleep(TEND_EVERY).await;
        }
    }
}
