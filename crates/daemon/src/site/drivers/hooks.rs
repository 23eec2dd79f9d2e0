//! Runs one hook as a process group of its own, under its node's lock.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::OptionFuture;
use rustix::process::{Pid, Signal, kill_process_group};
use sublet_ledger::{Event, HookOutcome, HookRun, seconds};
use sublet_scenario::{format_seconds, quote};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::time::timeout;

use super::clusters::Clusters;
use crate::command::{folder_of, in_folder};
use crate::node_lock::NodeLock;
use crate::server::{Metrics, Trace};
use crate::site::SiteOptions;
use crate::site::engine::Engine;
use crate::standby::Watchdog;

/// `EX_TEMPFAIL`.
const STILL_DRAINING: i32 = 75;
const DRIFTED: i32 = 10;
/// How much of the end of each output is kept.
const KEPT_BYTES: usize = 300;
/// What a hook left running in the background may keep its outputs open.
const LAST_WORDS: Duration = Duration::from_millis(50);

pub(in crate::site) struct HookRunner {
    site: String,
    locks: PathBuf,
    /// The scenario file's, where hooks run.
    folder: PathBuf,
    clusters: Arc<Clusters>,
    engine: Engine,
    metrics: Arc<Metrics>,
}

impl HookRunner {
    pub fn new(
        options: &SiteOptions,
        clusters: Arc<Clusters>,
        engine: Engine,
        metrics: Arc<Metrics>,
    ) -> Self {
        let (site, locks) = (options.name.clone(), options.data.join("hooks"));
        Self { site, locks, folder: folder_of(&options.file), clusters, engine, metrics }
    }

    pub async fn run(self: Arc<Self>, run: HookRun, trace: Trace) {
        let started = Instant::now();
        let work = async {
            match run.command.is_empty() {
                true => self.clusters.run(&run).await,
                false => (
                    self.attempt(&run, trace).await.unwrap_or_else(|error| {
                        HookOutcome::Failed(format!("could not start: {error}"))
                    }),
                    None,
                ),
            }
        };
        let Ok((outcome, changed)) = self.engine.tenure.guard(work).await else { return };
        let label = match outcome {
            HookOutcome::Done(_) => "done",
            HookOutcome::Draining => "draining",
            HookOutcome::Drifted => "drifted",
            HookOutcome::InUse => "in_use",
            HookOutcome::Failed(_) => "failed",
        };
        self.metrics.count_hook(run.hook.name(), label, started.elapsed());
        tracing::debug!(%trace, hook = run.hook.name(), node = &*run.node, ?outcome, "a hook ended");
        self.engine.tell(trace, Event::HookEnded { subject: run.subject, outcome }).await;
        changed.inspect(|cluster| cluster.changed.notify_one());
    }

    async fn attempt(&self, run: &HookRun, trace: Trace) -> io::Result<HookOutcome> {
        let limit = Duration::from_micros(run.timeout);
        let lock = NodeLock::take(&self.locks.join(&*run.owner).join(&*run.node), limit).await?;
        let (tenure, mut command) = (&self.engine.tenure, self.command(run, trace));
        let mut watchdog = tenure.may_end().then(|| Watchdog::start(tenure)).transpose()?;
        let watched = watchdog.as_ref().and_then(Watchdog::group);
        command.stdin(lock.as_input()?).process_group(watched.map_or(0, Pid::as_raw_pid));
        tenure.left().map_err(io::Error::other)?;
        let mut child = command.spawn().map_err(|error| {
            let program = run.command.first().map_or("", String::as_str);
            io::Error::other(format!("{}: {error}", quote(program)))
        })?;
        let process = child.id().and_then(|id| Pid::from_raw(id as i32));
        process.inspect(|process| lock.held_by(*process));
        let group = watched.or(process);
        let (mut printed, mut complained) = (VecDeque::new(), VecDeque::new());
        let ended = {
            let outputs = (
                tail(child.stdout.take(), &mut printed),
                tail(child.stderr.take(), &mut complained),
            );
            let mut reading = std::pin::pin!(futures_util::future::maybe_done(
                futures_util::future::join(outputs.0, outputs.1)
            ));
            let wait = async {
                tokio::select! {
                    status = child.wait() => status,
                    () = &mut reading => child.wait().await,
                }
            };
            let wait = async {
                tokio::select! {
                    status = wait => status,
                    Some(never) = OptionFuture::from(watchdog.as_mut().map(Watchdog::feed)) => match never {},
                }
            };
            let ended = timeout(limit, wait).await;
            OptionFuture::from(watchdog.map(Watchdog::dismiss)).await;
            if let (Err(_), Some(group)) = (&ended, group) {
                _ = kill_process_group(group, Signal::KILL);
                // One that cannot die keeps the lock, and so keeps the node out of use.
                _ = timeout(Duration::from_secs(1), child.wait()).await;
            }
            _ = timeout(LAST_WORDS, reading).await;
            ended
        };
        let [printed, complained] = [printed, complained].map(|bytes| {
            String::from_utf8_lossy(&Vec::from(bytes))
                .replace(char::is_control, " ")
                .trim()
                .to_owned()
        });
        let Ok(status) = ended else {
            let limit = format_seconds(seconds(run.timeout));
            return Ok(failed(format!("was killed after {limit}"), &complained));
        };
        lock.release()?;
        Ok(judge(status?, printed, &complained))
    }

    fn command(&self, run: &HookRun, trace: Trace) -> Command {
        let mut command = in_folder(&self.folder, &run.command);
        let user = run.user.as_ref();
        let attributes = run.attributes.iter().map(|(key, value)| {
            (format!("SUBLET_MACHINE_{}", key.to_uppercase().replace('-', "_")), value)
        });
        command.envs(attributes).envs([
            ("SUBLET_HOOK", run.hook.name()),
            ("SUBLET_SITE", &self.site),
            ("SUBLET_OWNER", &run.owner),
            ("SUBLET_NODE", &run.node),
            ("SUBLET_ADDRESS", &run.address),
            ("SUBLET_POOL", &run.pool),
            ("SUBLET_HOLDER_SITE", user.map_or("", |user| &user.site)),
            ("SUBLET_WORKLOAD", user.map_or("", |user| &user.workload)),
            ("SUBLET_TOKEN", &user.map_or(run.token, |user| user.token).to_string()),
            ("SUBLET_NOTICE_SECONDS", &run.notice.div_ceil(1_000_000).to_string()),
            ("SUBLET_TRACE", &trace.to_string()),
        ]);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

async fn tail(output: Option<impl AsyncRead + Unpin>, kept: &mut VecDeque<u8>) {
    let (Some(mut output), mut chunk) = (output, vec![0; 8192]) else { return };
    while let Ok(length @ 1..) = output.read(&mut chunk).await {
        kept.extend(&chunk[length.saturating_sub(KEPT_BYTES)..length]);
        kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
    }
}

fn judge(status: ExitStatus, printed: String, complained: &str) -> HookOutcome {
    match status.code() {
        Some(0) => HookOutcome::Done(printed),
        Some(STILL_DRAINING) => HookOutcome::Draining,
        Some(DRIFTED) => HookOutcome::Drifted,
        Some(code) => failed(format!("exited with {code}"), complained),
        None => failed(format!("ended with {status}"), complained),
    }
}

fn failed(how: String, complained: &str) -> HookOutcome {
    HookOutcome::Failed(if complained.is_empty() { how } else { format!("{how}: {complained}") })
}
