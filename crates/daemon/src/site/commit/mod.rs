//! Store, then speak: makes each group of steps durable, and only then lets their effects out.

pub(super) mod audit;
pub(super) mod journal;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use sublet_ledger::{Decision, Effect, Ledger, Micros, Output};
use tokio::sync::OwnedSemaphorePermit;

use self::journal::Journal;
use super::drivers::hooks::HookRunner;
use super::engine::Engine;
use super::history::Saved;
use super::transport::links::Links;
use crate::Error;
use crate::server::{Caller, Metrics};
use crate::store::Reader;

const LARGEST_GROUP: usize = 512;
/// Writes that could wait are made anyway once there are this many.
const MOST_STAGED: usize = 4096;

/// Given how long ago the step was decided.
pub(super) type Respond = Box<dyn FnOnce(Micros, &Reader) + Send>;

pub(super) struct Stepped {
    pub output: Output,
    pub time: Micros,
    pub caller: Caller,
    /// Writes that could wait must be made now.
    pub flush: bool,
    pub audit_entries: u32,
    pub is_news: bool,
    pub has_job_news: bool,
    pub history: Option<Saved>,
    pub respond: Option<Respond>,
    pub _place: Option<OwnedSemaphorePermit>,
}

impl Stepped {
    pub fn new(ledger: &Ledger, output: Output, caller: Caller) -> Self {
        let (time, audit_entries) = (ledger.now(), ledger.config().site.daemon.audit_entries);
        let (is_news, has_job_news) = (output.is_news(), output.has_job_news());
        Self {
            output,
            time,
            caller,
            flush: false,
            is_news,
            has_job_news,
            audit_entries,
            history: None,
            respond: None,
            _place: None,
        }
    }
}

pub(super) struct Committer {
    journal: Journal,
    reader: Reader,
    links: Arc<Links>,
    hooks: Arc<HookRunner>,
    engine: Engine,
    metrics: Arc<Metrics>,
}

impl Committer {
    pub fn new(
        journal: Journal,
        links: Arc<Links>,
        hooks: HookRunner,
        engine: Engine,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self { reader: journal.reader(), journal, links, hooks: hooks.into(), engine, metrics }
    }

    /// For the output of opening the ledger, which must be durable before anything else happens.
    pub fn begin(&mut self, mut first: Stepped) -> Result<(), Error> {
        self.stage(&mut first)
            .and_then(|()| self.journal.commit())
            .map_err(|error| self.halted(&error))?;
        self.release(first);
        Ok(())
    }

    /// The first failed write ends it, since the ledger is then ahead of the disk for good.
    pub fn run(mut self, steps: &Receiver<Stepped>) -> Result<(), Error> {
        self.commit_all(steps).map_err(|error| self.halted(&error))
    }

    fn halted(&self, error: &io::Error) -> Error {
        Error::Halted(format!(
            "cannot write to {}: {error}; nothing acknowledged is lost, \
             so make room or mend the disk, and start the daemon again",
            self.journal.place().display()
        ))
    }

    fn commit_all(&mut self, steps: &Receiver<Stepped>) -> io::Result<()> {
        while let Ok(first) = steps.recv() {
            let mut waiting = Vec::new();
            for mut step in [first].into_iter().chain(steps.try_iter().take(LARGEST_GROUP)) {
                self.stage(&mut step)?;
                let due = self.journal.staged() > if step.flush { 0 } else { MOST_STAGED };
                if step.output.sync || due || !waiting.is_empty() {
                    waiting.push(step);
                } else {
                    self.release(step);
                }
            }
            if !waiting.is_empty() {
                let started = Instant::now();
                self.journal.commit()?;
                self.metrics.count_commit(started.elapsed());
                waiting.into_iter().for_each(|step| self.release(step));
            }
        }
        self.journal.commit()
    }

    fn stage(&mut self, step: &mut Stepped) -> io::Result<()> {
        self.journal.stage(step.output.writes.drain(..));
        step.history.take().into_iter().for_each(|saved| self.journal.history.add(saved));
        let mut decisions = step.output.decisions.iter().cloned();
        decisions.try_for_each(|decision| {
            self.journal.audit.add(decision, &step.caller, step.audit_entries)
        })
    }

    fn release(&self, step: Stepped) {
        // Another daemon may lead by now, and know better.
        if !self.engine.tenure.holds() {
            return;
        }
        let trace = step.caller.trace;
        for effect in step.output.effects {
            match effect {
                Effect::RunHook(run) => _ = tokio::spawn(self.hooks.clone().run(*run, trace)),
                effect => self.links.send(effect, step.time, trace),
            }
        }
        if let Some(respond) = step.respond {
            respond(self.engine.clock.now().saturating_sub(step.time), &self.reader);
        }
        if step.is_news {
            self.engine.changes.send_replace(());
        }
        if step.has_job_news {
            self.engine.job_changes.send_replace(());
        }
        if !step.output.decisions.is_empty() {
            let _span = tracing::info_span!("event", %trace).entered();
            step.output.decisions.iter().for_each(|decision| self.report(decision));
        }
    }

    fn report(&self, Decision { action, node, workload, peer, token, reason }: &Decision) {
        self.metrics.count_decision(action);
        let (node, workload, peer) = (node.as_deref(), workload.as_deref(), peer.as_deref());
        match action.as_str() {
            "quarantine" | "fault" | "outage" | "recover" | "await" => {
                tracing::warn!(action, node, workload, peer, token, "{reason}")
            }
            _ => tracing::info!(action, node, workload, peer, token, "{reason}"),
        }
    }
}
