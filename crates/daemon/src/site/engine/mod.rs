//! The one thread that steps the ledger, and the handle through which everything reaches it.
//!
//! Invariant: whatever is read from the ledger goes out through the committer, so nobody relies on
//! a state that a crash could undo. Only requests and offers to peers go out at once.

pub(super) mod clock;

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};

use sublet_ledger::{CommandError, Event, Ledger, Micros, Reply};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};
use tokio::task::JoinHandle;
use tonic::{Code, Status};

use self::clock::{Clock, wall_micros};
use super::commit::{Committer, Respond, Stepped};
use super::history::{Note, Recorder};
use super::transport::links::Links;
use crate::Error;
use crate::server::{Caller, Trace, call_error, invalid};
use crate::standby::Tenure;
use crate::store::Reader;

/// Events that may wait for the ledger or the disk. Senders of more wait their turn.
const MOST_PENDING: usize = 1024;
/// A view of a large site takes a while, so only this many may stand in front of a peer's call.
const MOST_READS: usize = 4;
/// How often the clock is recorded while leases are out, and writes that can wait are made.
const HEARTBEAT: Micros = 1_000_000;
/// With nothing to record, the ledger is stepped only this often.
const IDLE_BEAT: Micros = 10 * HEARTBEAT;
/// A sleeping thread wakes up to this late, which at a speed-up of 200 is 3% of a 2 s move.
const OVERSLEEP: Micros = 300;

type Look = Box<dyn FnOnce(&Ledger, Option<Result<Reply, CommandError>>) -> Respond + Send>;

struct Job {
    event: Event,
    caller: Caller,
    flush: bool,
    note: Option<Note>,
    look: Option<Look>,
    place: Option<OwnedSemaphorePermit>,
}

impl Job {
    fn tick() -> Self {
        let caller = Caller::nobody(Trace::new());
        Self { event: Event::Tick, caller, flush: false, note: None, look: None, place: None }
    }
}

/// An event's outcome, once it is durable.
pub(super) struct Done<T> {
    pub reply: Option<Reply>,
    pub view: T,
    /// How long ago it was decided.
    pub age: Micros,
}

#[derive(Clone)]
pub(super) struct Engine {
    /// `None` stops it.
    jobs: mpsc::Sender<Option<Job>>,
    places: Arc<Semaphore>,
    reads: Arc<Semaphore>,
    pub clock: Clock,
    pub tenure: Tenure,
    /// Marked whenever a node, a lease or a demand has changed.
    pub changes: watch::Sender<()>,
    /// Likewise, for a job.
    pub job_changes: watch::Sender<()>,
}

pub(super) struct Inbox {
    jobs: mpsc::Receiver<Option<Job>>,
    clock: Clock,
    tenure: Tenure,
}

pub(super) fn stopped() -> Status {
    call_error(Code::Unavailable, "STOPPING", "the daemon is stopping; the call is safe to repeat")
}

pub(super) fn failed(error: CommandError) -> Status {
    let message = error.to_string();
    match error {
        CommandError::Unknown { .. } => call_error(Code::NotFound, "UNKNOWN_NAME", message),
        CommandError::TooMuchDemand(_) => invalid("nodes", message),
        CommandError::OwnName(_) => call_error(Code::FailedPrecondition, "OWN_NAME", message),
        CommandError::BadReport(report) => invalid(report.field, message),
        CommandError::LateReport { .. } => {
            call_error(Code::FailedPrecondition, "LATE_REPORT", message)
        }
        CommandError::NotSized(_) => call_error(Code::FailedPrecondition, "NOT_SIZED", message),
        CommandError::SizesItself => invalid("batch", message),
        CommandError::Unplaced => call_error(Code::FailedPrecondition, "UNPLACED", message),
        CommandError::NoJobs => call_error(Code::FailedPrecondition, "NO_JOBS", message),
        CommandError::Agreement(_) => {
            call_error(Code::FailedPrecondition, "BAD_AGREEMENT", message)
        }
        CommandError::TooManyPeers(_) => {
            call_error(Code::ResourceExhausted, "TOO_MANY_SITES", message)
        }
    }
}

impl Engine {
    pub fn new(clock: Clock, tenure: Tenure) -> (Self, Inbox) {
        let (sender, jobs) = mpsc::channel();
        let [places, reads] = [MOST_PENDING, MOST_READS].map(|most| Semaphore::new(most).into());
        (
            Self {
                jobs: sender,
                places,
                reads,
                clock: clock.clone(),
                tenure: tenure.clone(),
                changes: watch::Sender::new(()),
                job_changes: watch::Sender::new(()),
            },
            Inbox { jobs, clock, tenure },
        )
    }

    async fn send(&self, job: Job) {
        let place = self.places.clone().acquire_owned().await.ok();
        _ = self.jobs.send(Some(Job { place, ..job }));
    }

    /// Queues an event, and does not wait for it.
    pub async fn tell(&self, trace: Trace, event: Event) {
        self.send(Job { event, caller: Caller::nobody(trace), ..Job::tick() }).await;
    }

    /// Applies an event, looks at the ledger after it, and waits until both are safe to tell.
    pub async fn submit<T: Send + 'static>(
        &self,
        caller: Caller,
        event: Event,
        view: impl FnOnce(&Ledger) -> T + Send + 'static,
    ) -> Result<Done<T>, Status> {
        let (sender, done) = oneshot::channel();
        let look: Look = Box::new(move |ledger, reply| {
            let outcome = reply.transpose().map(|reply| (reply, view(ledger)));
            Box::new(move |age, _| {
                _ = sender.send(outcome.map(|(reply, view)| Done { reply, view, age }))
            })
        });
        self.send(Job { event, caller, look: Some(look), ..Job::tick() }).await;
        done.await.map_err(|_| stopped())?.map_err(failed)
    }

    pub async fn read<T: Send + 'static>(
        &self,
        view: impl FnOnce(&Ledger) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let turn = self.reads.clone().acquire_owned().await;
        let view = move |ledger: &Ledger| (view(ledger), turn).0;
        Ok(self.submit(Caller::nobody(Trace::new()), Event::Tick, view).await?.view)
    }

    /// Reads the store with everything so far in it, while nothing more is written. The history's last
    /// minute is there only if there is a note for it.
    pub async fn read_store<T: Send + 'static>(
        &self,
        note: Option<Note>,
        read: impl FnOnce(&Reader) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (sender, done) = oneshot::channel();
        let look: Look = Box::new(|_, _| Box::new(|_, reader| _ = sender.send(read(reader))));
        self.send(Job { flush: true, note, look: Some(look), ..Job::tick() }).await;
        done.await.map_err(|_| stopped())
    }

    /// Adds to the history, and does not wait for it.
    pub async fn note(&self, note: Note) {
        self.send(Job { note: Some(note), ..Job::tick() }).await;
    }

    pub fn stop(&self) {
        _ = self.jobs.send(None);
    }
}

impl Inbox {
    /// Starts both threads. The handle is the committer's, which ends last.
    pub fn run(
        self,
        ledger: Ledger,
        recorder: Recorder,
        links: Arc<Links>,
        committer: Committer,
    ) -> JoinHandle<Result<(), Error>> {
        let (sender, steps) = mpsc::sync_channel(MOST_PENDING);
        let (ended, outcome) = oneshot::channel();
        // Not a task, since tokio's timers are too coarse for terms and moves at a high speed-up.
        spawn_thread(move || self.step_for_ever(ledger, recorder, &links, &sender));
        spawn_thread(move || _ = ended.send(committer.run(&steps)));
        tokio::spawn(async { outcome.await.unwrap_or_else(|_| Err(super::crashed())) })
    }

    /// Sleeps until `margin` before `wake`, and polls from then on.
    fn next_job(&self, wake: Micros, margin: Micros) -> Result<Option<Job>, RecvTimeoutError> {
        loop {
            let wait = wake.saturating_sub(self.clock.now() + margin);
            match self.jobs.recv_timeout(self.clock.real_span(wait)) {
                Err(RecvTimeoutError::Timeout) if self.clock.now() < wake => {
                    std::thread::yield_now()
                }
                outcome => return outcome,
            }
        }
    }

    fn step_for_ever(
        self,
        mut ledger: Ledger,
        mut recorder: Recorder,
        links: &Arc<Links>,
        steps: &SyncSender<Stepped>,
    ) {
        let (mut last_beat, mut unflushed) = (self.clock.now(), false);
        loop {
            let is_idle = !unflushed && ledger.lent().next().is_none();
            let heartbeat = last_beat + if is_idle { IDLE_BEAT } else { HEARTBEAT };
            let wake = ledger.next_wake().map_or(heartbeat, |wake| wake.min(heartbeat));
            let margin = if ledger.site().speedup > 1.0 { OVERSLEEP } else { 0 };
            let part_ends = self.clock.now() + recorder.closes().saturating_sub(wall_micros());
            let next = if part_ends < wake {
                self.next_job(part_ends, 0)
            } else {
                self.next_job(wake, margin)
            };
            let (job, is_last) = match next {
                _ if !self.tenure.holds() => return,
                Ok(Some(job)) => (job, false),
                Err(RecvTimeoutError::Timeout) => (Job::tick(), false),
                Ok(None) | Err(RecvTimeoutError::Disconnected) => {
                    (Job { note: Some(Note::Save), ..Job::tick() }, true)
                }
            };
            let mut output = ledger.step(self.clock.now(), job.event);
            for effect in output.effects.extract_if(.., |effect| effect.is_only_a_request()) {
                links.send(effect, ledger.now(), job.caller.trace);
            }
            let history = recorder.follow(&ledger, &output, job.note, wall_micros());
            let beats = ledger.now() >= last_beat + HEARTBEAT;
            unflushed = !beats
                && (unflushed
                    || history.is_some()
                    || !output.writes.is_empty()
                    || !output.decisions.is_empty());
            if beats {
                last_beat = ledger.now();
                // After a reboot only recorded time counts towards the end of a lease.
                output.sync |= ledger.lent().next().is_some();
            }
            let stepped = Stepped {
                respond: job.look.map(|look| look(&ledger, output.reply.take())),
                flush: job.flush || beats,
                history,
                _place: job.place,
                ..Stepped::new(&ledger, output, job.caller)
            };
            if steps.send(stepped).is_err() || is_last {
                return;
            }
        }
    }
}

/// The thread may start tasks.
fn spawn_thread(work: impl FnOnce() + Send + 'static) {
    let runtime = tokio::runtime::Handle::current();
    std::thread::spawn(move || {
        let _entered = runtime.enter();
        work();
    });
}
