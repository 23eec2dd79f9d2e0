//! Jobs that brokers send. In each pool they run on the nodes of one workload, whose demand follows them.
//!
//! So jobs and leases draw on the same nodes: one that is lent is not offered, one that the workload
//! could borrow is, and one that jobs need is not lent.

use std::collections::BTreeMap;

use sublet_brokering::{
    Book, DEFAULT_POOL, Ending, Entry, JobKey, Phase, Refusal, Room, Slot, Submission,
};
use sublet_scenario::{Agreement, Limit, Site};

use crate::context::Context;
use crate::{CommandError, Decision, JobEvent, JobReply, Key, Micros, Name, Sighting};

/// By how much a cluster's clock may be behind its site's.
const CLOCK_SKEW: Micros = 60_000_000;

fn agreement_of(provider: &str, to: &str) -> String {
    format!("the agreement of {} and {to}", if provider.is_empty() { "the site" } else { provider })
}

/// A file's times are the model's, and the book's are real.
fn filed(context: &Context, site: &Site) -> Vec<Agreement> {
    let (mut all, speedup) = (site.agreements.clone(), context.site.speedup);
    for agreement in &mut all {
        agreement.lifetime = agreement.lifetime.map(|lifetime| lifetime / speedup);
        if let Limit::Commitment { epoch, burst } = &mut agreement.limit {
            (epoch.period, burst.period) = (epoch.period / speedup, burst.period / speedup);
        }
    }
    all
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Jobs {
    book: Book,
    workloads: Vec<Name>,
}

impl Jobs {
    pub fn book(&self) -> &Book {
        &self.book
    }

    /// Those on whose nodes jobs run, with that of the default pool first.
    pub fn workloads(&self) -> &[Name] {
        &self.workloads
    }

    pub fn must_be_taken(&self) -> Result<(), CommandError> {
        if self.workloads.is_empty() { Err(CommandError::NoJobs) } else { Ok(()) }
    }

    pub fn load(&mut self, slot: Slot, entry: Entry) {
        self.book.load(slot, entry);
    }

    pub fn store_changes(&mut self, context: &mut Context) {
        self.book.take_changes().into_iter().for_each(|slot| context.store(Key::Book(slot)));
    }

    /// Whether a file's agreements fit with those that were made while running.
    pub fn check(&self, context: &Context, site: &Site) -> Result<(), CommandError> {
        let remedy = "that counts agreements made while running, and the old file stays in force";
        let fault = self.book.only_agreements().file(&filed(context, site));
        fault.map_or(Ok(()), |fault| Err(CommandError::Agreement(format!("{fault} ({remedy})"))))
    }

    pub fn configure(&mut self, context: &mut Context, site: &Site) {
        let mut workloads: Vec<_> =
            site.workloads.iter().filter(|workload| workload.jobs).collect();
        workloads.sort_by_key(|workload| (workload.pool != DEFAULT_POOL, &workload.pool));
        self.workloads = workloads.iter().map(|workload| workload.name.as_str().into()).collect();
        self.advance(context);
        if let Some(fault) = self.book.file(&filed(context, site)) {
            let reason =
                format!("agreements made while running give way to the file's, since {fault}");
            context.log(Decision::new("fault", reason));
        }
    }

    pub fn expire_unstarted(&mut self) {
        self.book.expire_unstarted();
    }

    pub fn reset(&mut self, context: &mut Context, site: &Site) {
        self.book.clear_jobs();
        self.configure(context, site);
    }

    pub fn advance(&mut self, context: &mut Context) {
        for ended in self.book.advance(context.now) {
            match ended {
                Slot::Job(organisation, id) => self.log(context, &(organisation, id)),
                Slot::Agreement(from, to) => {
                    context.log(Decision::new("withdraw", agreement_of(&from, &to) + " ended"))
                }
                _ => {}
            }
        }
    }

    /// Says whether any starting job has changed.
    pub fn follow_supply(&mut self, context: &mut Context, supply: &[Room]) -> bool {
        let changed = self.book.follow_supply(supply);
        changed.iter().for_each(|key| self.log(context, key));
        !changed.is_empty()
    }

    /// Tells of the phase that a job has just entered.
    fn log(&self, context: &mut Context, key: &JobKey) {
        let Some(job) = self.book.job(key) else { return };
        let (action, rest) = match &job.phase {
            Phase::Taking(_) => return,
            Phase::Waiting => ("queue-job", " waits".into()),
            Phase::Starting => ("borrow-for-job", format!(" needs {} CPUs", job.request.cpus)),
            Phase::Running => ("start-job", format!(", on {} CPUs", job.request.cpus)),
            Phase::Moved(site) => ("move-job", format!(" is left to {site}")),
            Phase::Ended(Ending::Finished) => ("finish-job", String::new()),
            Phase::Ended(Ending::TimedOut) => ("free-job", " reached its time limit".into()),
            Phase::Ended(Ending::Cancelled) => ("cancel-job", String::new()),
            Phase::Ended(Ending::Expired) => ("expire-job", " waited for as long as it may".into()),
            Phase::Ended(Ending::Refused) => {
                ("refuse-job", ": its nodes could not be borrowed".into())
            }
        };
        context.log(Decision::new(action, format!("{} of {}{rest}", key.1, job.request.consumer)));
    }

    /// Logs the job if this changes it.
    fn change<T>(
        &mut self,
        context: &mut Context,
        key: &JobKey,
        change: impl FnOnce(&mut Book) -> T,
    ) -> T {
        let phase = |book: &Book| book.job(key).map(|job| job.phase.clone());
        let (before, outcome) = (phase(&self.book), change(&mut self.book));
        if phase(&self.book) != before {
            self.log(context, key);
        }
        outcome
    }

    /// `supply` is needed only where a job may be admitted.
    pub fn apply(
        &mut self,
        context: &mut Context,
        supply: &[Room],
        event: JobEvent,
    ) -> Result<JobReply, Refusal> {
        let own = context.site.name.clone();
        match event {
            JobEvent::Claim(new) => {
                let claim = self
                    .book
                    .claim(supply, &new)
                    .inspect_err(|why| log_refusal(context, &new, why))?;
                return Ok(claim.map_or(JobReply::Submitted(false), JobReply::Claimed));
            }
            JobEvent::Submit { new, attempt } => {
                let outcome = self.change(context, &new.key(), |book| match attempt {
                    Some(attempt) => book.submit_claimed(supply, new.clone(), attempt),
                    None => book.submit(supply, new.clone()),
                });
                return outcome
                    .map(JobReply::Submitted)
                    .inspect_err(|why| log_refusal(context, &new, why));
            }
            JobEvent::DropClaim { key, attempt } => _ = self.book.drop_claim(&key, attempt),
            JobEvent::End { key, ending } => {
                let ended = self.change(context, &key, |book| book.end(&key, ending));
                return Ok(ended.map_or_else(JobReply::Absent, |_| JobReply::Done));
            }
            JobEvent::Witness { peer, notes } => {
                let mut rivals = Vec::new();
                for (key, span) in notes {
                    match span {
                        0 => self.book.witness_end(&key, &peer),
                        _ => rivals.extend(self.book.witness(&key, &own, &peer, span)?),
                    }
                }
                return Ok(JobReply::Rivals(rivals));
            }
            JobEvent::Contest { peer, key } => {
                return Ok(JobReply::Contested(self.book.contest(&key, &own, &peer)));
            }
            JobEvent::Take(order) => {
                self.change(context, &order.key(), |book| match order.site == own {
                    true => book.dispatch(supply, &order),
                    false => book.begin_taking(supply, &order),
                })?
            }
            JobEvent::Release { peer, order } => {
                return Ok(JobReply::Released(
                    self.change(context, &order.key(), |book| book.release(&order, &peer)),
                ));
            }
            JobEvent::Taken { answer, is_released } => {
                self.change(context, &answer.key(), |book| {
                    book.end_taking(supply, &answer, is_released)
                })
            }
            JobEvent::Surveyed { pool, found } => self.follow_cluster(context, &pool, &found),
        }
        Ok(JobReply::Done)
    }

    /// A job is over once its cluster says so, or has forgotten it. What ended there before this job was
    /// submitted is an earlier use of its id.
    fn follow_cluster(
        &mut self,
        context: &mut Context,
        pool: &Name,
        found: &BTreeMap<JobKey, Sighting>,
    ) {
        for (key, sighting) in found {
            let earliest =
                self.book.job(key).map_or(0, |job| job.course.submitted.saturating_sub(CLOCK_SKEW));
            if *sighting >= Sighting::Ended(earliest) {
                self.book.note_in_cluster(key, pool);
            }
        }
        let over =
            self.book.in_cluster(pool).filter(|key| found.get(*key) != Some(&Sighting::Alive));
        for key in over.cloned().collect::<Vec<_>>() {
            _ = self.change(context, &key, |book| book.end(&key, Ending::Finished));
        }
    }

    pub fn publish(
        &mut self,
        context: &mut Context,
        agreement: Agreement,
    ) -> Result<(), CommandError> {
        self.must_be_taken()?;
        let reason = format!(
            "{} is {:?}",
            agreement_of(agreement.provider(), &agreement.to),
            agreement.limit
        );
        self.book.publish(agreement).map_err(CommandError::Agreement)?;
        context.log(Decision::new("publish", reason));
        Ok(())
    }

    pub fn withdraw(&mut self, context: &mut Context, provider: &str, to: &str) {
        if self.book.withdraw(provider, to) {
            context.log(Decision::new("withdraw", agreement_of(provider, to) + " is withdrawn"));
        }
    }
}

fn log_refusal(context: &mut Context, Submission { id, request, .. }: &Submission, why: &Refusal) {
    let reason = format!("{id} of {}, on {} CPUs: {why}", request.consumer, request.cpus);
    context.log(Decision::new("refuse-job", reason));
}
