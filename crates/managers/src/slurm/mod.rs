//! Slurm, through its own commands.
//!
//! A lent node is drained, and stays in its partitions. A borrowed one is a dynamic node, which a
//! node set puts in the partition `WORKLOAD.LENDER`. No partition is ever changed, so a restart or a
//! `reconfigure` undoes nothing.

mod brokered;
mod ended;
mod examine;
mod jobs;
mod nodes;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sublet_proto::v1::{EndedJob, Finding};
use sublet_scenario::{Attribute, Pool};
use tokio::process::Command;

use crate::{Brokered, Manager, NodeState, Offer, Outcome, Scope, Survey};

/// The reason of sublet's own drains, and a feature of each borrowed node.
const MARK: &str = "sublet";
const PATIENCE: Duration = Duration::from_secs(60);
const SETTINGS_LAST: Duration = Duration::from_secs(300);
const JOBS_IN_AN_UPDATE: usize = 500;
/// Slurm fills the lightest nodes first.
const BORROWED_WEIGHT: u32 = 1_000_000;

/// The partition, node set and feature of the nodes that a workload has from one lender.
pub fn guest_partition(workload: &str, lender: &str) -> String {
    format!("{workload}.{lender}")
}

/// For `slurmd -Z --conf`. The node arrives drained, so that nothing starts on it until it is admitted.
pub fn registration(pool: &Pool, owner: &str, workload: &str) -> String {
    let stated = [
        ("cpu", "CPUs=", 1.0),
        ("memory", "RealMemory=", nodes::MEGABYTE),
        ("gpu", "Gres=gpu:", 1.0),
    ];
    let hardware =
        stated.into_iter().filter_map(|(key, field, unit)| match pool.machine.get(key)? {
            Attribute::Number(amount) if *amount >= unit => {
                Some(format!(" {field}{}", (amount / unit) as u64))
            }
            _ => None,
        });
    format!(
        "Feature={MARK},{} Weight={BORROWED_WEIGHT} State=DRAIN Reason={MARK}{}",
        guest_partition(workload, owner),
        String::from_iter(hardware)
    )
}

#[derive(Debug, Default)]
pub struct Slurm {
    config: Option<PathBuf>,
    counts_memory: Mutex<Option<(Instant, bool)>>,
}

impl Slurm {
    pub fn new(config: Option<PathBuf>) -> Self {
        Self { config, ..Self::default() }
    }

    /// Runs one of Slurm's commands, and gives what it printed.
    pub async fn run(&self, program: &str, arguments: &[&str]) -> Outcome<String> {
        let mut command = Command::new(program);
        command.args(arguments).envs(self.config.as_ref().map(|path| ("SLURM_CONF", path)));
        // Times become seconds since 1970, and the tasks of an array are listed in full.
        command.envs([("SLURM_TIME_FORMAT", "%s"), ("SLURM_BITSTR_LEN", "0")]);
        let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
        let output = tokio::time::timeout(PATIENCE, output).await;
        let output = output.map_err(|_| format!("{program} gave no answer in {PATIENCE:?}"))?;
        let output = output.map_err(|error| format!("{program} could not start: {error}"))?;
        let [printed, complained] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        if output.status.success() {
            return Ok(printed.into_owned());
        }
        let last = printed.lines().chain(complained.lines()).last().unwrap_or("it failed");
        Err(format!("{program}: {}", last.trim_start_matches(program).trim_start_matches(": ")))
    }

    async fn update(&self, node: &str, changes: &[&str]) -> Outcome<()> {
        let subject = ["update", &format!("NodeName={node}")];
        self.run("scontrol", &[&subject, changes].concat()).await.map(drop)
    }

    /// The controller's settings, by name.
    pub async fn settings(&self) -> Outcome<BTreeMap<String, String>> {
        let printed = self.run("scontrol", &["show", "config"]).await?;
        let pairs = printed.lines().filter_map(|line| line.split_once('='));
        Ok(pairs.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())).collect())
    }

    /// Where memory is not handed out, every job seems to ask for all of a node's.
    async fn counts_memory(&self) -> Outcome<bool> {
        let known = *self.counts_memory.lock();
        if let Some((_, counts)) = known.filter(|(read, _)| read.elapsed() < SETTINGS_LAST) {
            return Ok(counts);
        }
        let settings = self.settings().await?;
        let counts = settings.get("SelectTypeParameters").is_some_and(|it| it.contains("MEMORY"));
        *self.counts_memory.lock() = Some((Instant::now(), counts));
        Ok(counts)
    }

    async fn nodes(&self, only: Option<&str>) -> Outcome<BTreeMap<String, nodes::Node>> {
        let only = only.map(|name| format!("--nodes={name}"));
        let arguments = ["--all", "--noheader", "--Node", nodes::FORMAT].into_iter();
        let arguments: Vec<_> = arguments.chain(only.as_deref()).collect();
        nodes::read(&self.run("sinfo", &arguments).await?)
    }

    async fn listed(&self, name: &str) -> Outcome<Option<nodes::Node>> {
        Ok(self.nodes(Some(name)).await?.remove(name))
    }

    /// To resume a node makes it count as not responding for a while, so that is kept for one that is down.
    async fn open(&self, name: &str, node: &nodes::Node) -> Outcome<()> {
        self.update(name, &[if node.is("down") { "State=RESUME" } else { "State=UNDRAIN" }]).await
    }
}

#[async_trait::async_trait]
impl Manager for Slurm {
    fn borrowed_name(&self, owner: &str, node: &str) -> String {
        format!("{owner}.{node}")
    }

    async fn survey(&self, scope: &Scope) -> Outcome<Survey> {
        let counts_memory = self.counts_memory().await?;
        let queue = self.run("squeue", &["--all", "--noheader", jobs::FORMAT]).await?;
        let (jobs, nodes) = (jobs::read(&queue)?, self.nodes(None).await?);
        let licences = match jobs.iter().any(jobs::Job::wants_licences) {
            true => self.run("scontrol", &["--oneliner", "show", "licenses"]).await?,
            false => String::new(),
        };
        Ok(jobs::survey(scope, &nodes, jobs, &licences, counts_memory))
    }

    async fn brokered(&self) -> Outcome<Vec<Brokered>> {
        Ok(brokered::read(
            &self.run("squeue", &["--all", "--noheader", "--states=all", brokered::FORMAT]).await?,
        ))
    }

    async fn ended(&self, scope: &Scope) -> Outcome<Vec<EndedJob>> {
        let states = format!("--states={}", brokered::ENDED.join(","));
        let printed = self.run("squeue", &["--all", "--noheader", &states, ended::FORMAT]).await?;
        if printed.trim().is_empty() {
            return Ok(Vec::new());
        }
        let size = jobs::node_size(scope, &self.nodes(None).await?, self.counts_memory().await?);
        Ok(ended::read(&printed, scope, &size))
    }

    async fn node(&self, name: &str) -> Outcome<Option<NodeState>> {
        let Some(state) = self.listed(name).await?.map(|node| node.state()) else {
            return Ok(None);
        };
        // A suspended job holds no CPU.
        let on_it = ["--all", "--noheader", "--format=%i", &format!("--nodelist={name}")];
        let has_work = state.has_work || !self.run("squeue", &on_it).await?.trim().is_empty();
        Ok(Some(NodeState { has_work, ..state }))
    }

    async fn withdraw(&self, name: &str) -> Outcome<()> {
        match self.listed(name).await? {
            Some(node) if node.state().is_open() => {
                self.update(name, &["State=DRAIN", &format!("Reason={MARK}")]).await
            }
            _ => Ok(()),
        }
    }

    async fn restore(&self, name: &str) -> Outcome<()> {
        match self.listed(name).await? {
            Some(node) if node.state().is_withdrawn => self.open(name, &node).await,
            _ => Ok(()),
        }
    }

    async fn admit(&self, name: &str, _: &str, address: Option<&str>) -> Outcome<()> {
        let node = self.listed(name).await?.filter(|node| node.state().is_borrowed);
        let node = node.ok_or_else(|| {
            format!("{name} has not registered, or is in no partition; run `sublet doctor` at both sites")
        })?;
        if let Some(address) = address {
            self.update(name, &[&format!("NodeAddr={address}")]).await?;
        }
        if node.is("drain") || node.is("down") { self.open(name, &node).await } else { Ok(()) }
    }

    async fn ask_to_leave(&self, _: &str) -> Outcome<()> {
        Ok(())
    }

    async fn remove(&self, name: &str) -> Outcome<()> {
        let node = self.listed(name).await?.map(|node| node.state());
        if node.as_ref().is_some_and(|node| !node.is_borrowed) {
            return Ok(());
        }
        let deletion = ["delete", &format!("NodeName={name}")];
        if node.is_none() {
            // It may have registered in no partition, where nothing can have started on it.
            _ = self.run("scontrol", &deletion).await;
            return Ok(());
        }
        self.update(name, &["State=DOWN", &format!("Reason={MARK}")]).await?;
        self.run("scontrol", &deletion).await.map(drop)
    }

    async fn offer(&self, offers: &[Offer<'_>]) -> Outcome<()> {
        let mut alike = BTreeMap::<_, Vec<&str>>::new();
        for Offer { job, workload, lenders } in offers {
            let guests =
                lenders.iter().map(|lender| format!(",{}", guest_partition(workload, lender)));
            let partitions = format!("Partition={}{}", job.queues, String::from_iter(guests));
            alike.entry((partitions, job.is_resting)).or_default().push(&job.id);
        }
        let mut outcome = Ok(());
        for ((partitions, is_resting), jobs) in &alike {
            for jobs in jobs.chunks(JOBS_IN_AN_UPDATE) {
                let jobs = format!("JobId={}", jobs.join(","));
                // A requeued job rests only so as not to meet its old self, which it cannot at home.
                let changes = ["update", &jobs, partitions].into_iter();
                let changes: Vec<_> =
                    changes.chain(is_resting.then_some("StartTime=now")).collect();
                let refusal = self.run("scontrol", &changes).await.err();
                let is_late = |words: &String| {
                    words.contains("no longer pending") || words.contains("already finished")
                };
                outcome = refusal.filter(|words| !is_late(words)).map_or(outcome, Err);
            }
        }
        outcome
    }

    async fn examine(&self, scope: &Scope) -> Vec<Finding> {
        examine::examine(self, scope).await
    }
}
