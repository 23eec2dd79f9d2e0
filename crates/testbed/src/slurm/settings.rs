//! Where each cluster and machine is, and the settings that tell Slurm and sublet so.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

use serde_json::json;
use sublet_managers::guest_partition;
use sublet_policy::Seed;
use sublet_scenario::{Pool, Scheduler, Site, Workload};
use sublet_validation::SlurmPlan;

use crate::Error;

const POLL_EVERY: f64 = 0.5;
/// It runs in the machine's own namespaces, where the pid file is right.
const STOP_SLURMD: &str = r#"
pid=$(cat "$1/$SUBLET_NODE.pid") && kill "$pid" || exit 0
while kill -0 "$pid" 2>/dev/null; do sleep 0.02; done
rm -f "$1/$SUBLET_NODE.pid""#;
const START_SLURMD: &str =
    r#"[ -e "$1/$SUBLET_NODE.pid" ] || slurmd -f "$1/slurm.conf" -N "$SUBLET_NODE""#;

/// The same for every cluster. With `NoInAddrAny` a slurmd listens only where its host's name points.
const COMMON: &str = "AuthType=auth/munge ProctrackType=proctrack/pgid TaskPlugin=task/none MpiDefault=none \
    SelectType=select/cons_tres SelectTypeParameters=CR_CPU SlurmdParameters=config_overrides \
    CommunicationParameters=NoCtldInAddrAny,NoInAddrAny ReturnToService=2 TreeWidth=65533 \
    DebugFlags=NO_CONF_HASH JobCompType=jobcomp/filetxt MaxJobCount=1000000 MinJobAge=10";
/// A pass every second, and one reservation, as in EASY.
const SCHEDULING: &str = "sched_interval=1,batch_sched_delay=0,default_queue_depth=10000,\
    bf_interval=1,bf_resolution=1,bf_job_part_count_reserve=1,bf_max_job_test=10000";

pub(super) struct Cluster<'a> {
    pub site: &'a Site,
    pub pool: &'a Pool,
    pub workload: &'a Workload,
    /// It is also the site's folder among the guests of every machine.
    pub folder: PathBuf,
    pub controller: Ipv4Addr,
    /// In the order of the pool's nodes.
    pub machines: Vec<Ipv4Addr>,
}

pub(super) struct Layout<'a> {
    pub plan: &'a SlurmPlan,
    pub clusters: Vec<Cluster<'a>>,
    controller_port: u16,
    slurmd_port: u16,
    pub agent_port: u16,
}

/// A name that every resolver takes for that address, so that no file of hosts is needed.
pub(super) fn host_name(address: Ipv4Addr) -> String {
    format!("{:#x}", address.to_bits())
}

impl<'a> Layout<'a> {
    /// Every controller and machine has a loopback address of its own, in a block that is as random as `folder`.
    pub fn new(plan: &'a SlurmPlan, folder: &Path) -> Result<Self, Error> {
        let [high, low, ..] = Seed(0).of(&folder.to_string_lossy()).0.to_le_bytes();
        let block = Ipv4Addr::new(127, high.clamp(1, 254), low, 0);
        let mut addresses = (block.to_bits() + 1..).map(Ipv4Addr::from_bits);
        let cluster = |site: &'a Site| {
            let (pool, workload) = (site.pools.first()?, site.workloads.first()?);
            let (controller, folder) = (addresses.next()?, folder.join("guests").join(&site.name));
            let machines = addresses.by_ref().take(pool.nodes.len()).collect();
            Some(Cluster { site, pool, workload, folder, controller, machines })
        };
        let clusters = plan.played.sites.iter().filter_map(cluster).collect();
        let held = [(); 3].map(|()| TcpListener::bind((block, 0)));
        let [controller, slurmd, agent] = held.each_ref().map(|listener| {
            let address = listener.as_ref().map_err(Error::broken)?.local_addr();
            address.map(|address| address.port()).map_err(Error::broken)
        });
        Ok(Self {
            plan,
            clusters,
            controller_port: controller?,
            slurmd_port: slurmd?,
            agent_port: agent?,
        })
    }

    fn node_cpus(&self, cluster: &Cluster<'_>) -> u32 {
        self.plan.played.batch_of(cluster.workload).map_or(1, |(_, cpus)| cpus)
    }

    pub fn slurm_conf(&self, cluster: &Cluster<'_>, place: usize, user: &str) -> String {
        let Cluster { pool, workload, controller, .. } = cluster;
        let (folder, batch) = (cluster.folder.display(), self.plan.played.batch_of(workload));
        let backfills = batch.is_some_and(|(batch, _)| batch.scheduler == Scheduler::Easy);
        let mut lines = Vec::from_iter(COMMON.split(' ').map(String::from));
        lines.extend([
            format!("ClusterName=site{place}\nSlurmUser={user}\nSlurmdUser={user}"),
            format!("SlurmctldHost={}({controller})", host_name(*controller)),
            format!("SlurmctldPort={}\nSlurmdPort={}", self.controller_port, self.slurmd_port),
            format!("SchedulerType=sched/{}", if backfills { "backfill" } else { "builtin" }),
            format!("SchedulerParameters={SCHEDULING}"),
            format!(
                "MaxNodeCount={}",
                self.clusters.iter().map(|it| it.machines.len() + 1).sum::<usize>()
            ),
            format!("AuthInfo=\"socket={folder}/munge\""),
        ]);
        let files = [
            ("StateSaveLocation", "state"),
            ("SlurmctldPidFile", "controller"),
            ("SlurmctldLogFile", "controller.log"),
            ("JobCompLoc", super::records::RUNS),
            ("SlurmdSpoolDir", "%n.spool"),
            ("SlurmdPidFile", "%n.pid"),
            ("SlurmdLogFile", "%n.log"),
        ];
        lines.extend(files.map(|(key, name)| format!("{key}=\"{folder}/{name}\"")));
        for (index, (node, address)) in pool.nodes.iter().zip(&cluster.machines).enumerate() {
            let (host, cpus) = (host_name(*address), self.node_cpus(cluster));
            let state = if index < pool.nodes_in_service() {
                ""
            } else {
                " State=DRAIN Reason=out_of_service"
            };
            lines.push(format!(
                "NodeName={node} NodeAddr={address} NodeHostname={host} CPUs={cpus}{state}"
            ));
        }
        lines.push(format!("PartitionName={} Nodes=\"{}\"", workload.name, pool.nodes.join(",")));
        for lender in self.clusters.iter().filter(|other| other.site.name != cluster.site.name) {
            let name = guest_partition(&workload.name, &lender.site.name);
            lines.push(format!("NodeSet={name} Feature={name}\nPartitionName={name} Nodes={name}"));
        }
        lines.join("\n") + "\n"
    }

    /// For `--set`. They replace all that the file says of real machines, so a production file touches none.
    pub fn overrides(&self, cluster: &Cluster<'_>) -> Vec<String> {
        let Cluster { site, pool, workload, folder, .. } = cluster;
        let (at_site, speedup) = (format!("site.{}", site.name), self.plan.speedup);
        let at_pool = if pool.name == "default" {
            at_site.clone()
        } else {
            format!("{at_site}.pool.{}", pool.name)
        };
        let at_workload = format!("{at_site}.workload.{}", workload.name);
        let driver = [
            ("kind", json!("slurm")),
            ("config", json!(folder.join("slurm.conf").to_string_lossy())),
            ("guests", json!(folder.with_file_name("").to_string_lossy())),
            ("agent_port", json!(self.agent_port)),
            ("scratch", json!([])),
            ("stop", json!(["sh", "-c", STOP_SLURMD, "sh", folder.to_string_lossy()])),
            ("start", json!(["sh", "-c", START_SLURMD, "sh", folder.to_string_lossy()])),
            ("join", json!([])),
            ("leave", json!([])),
        ];
        let lifted = ["release", "assign", "check", "adopt", "attach", "detach"]
            .map(|hook| (hook, json!([])));
        let times = [("notice", json!(pool.hooks.notice / speedup)), ("timeout", json!(60))];
        let addresses = pool
            .nodes
            .iter()
            .zip(&cluster.machines)
            .map(|(node, address)| (&**node, json!(address)));
        let costs = &workload.costs;
        vec![
            format!("{at_pool}.driver={}", table(driver)),
            format!("{at_pool}.hooks={}", table(lifted.into_iter().chain(times))),
            format!("{at_pool}.address={}", table(addresses)),
            format!("{at_pool}.machine.cpu={}", self.node_cpus(cluster)),
            format!("{at_site}.daemon.poll_every={POLL_EVERY}"),
            format!("{at_workload}.demand_command=[]"),
            format!("{at_workload}.costs.local_move={}", costs.local_move),
            format!("{at_workload}.costs.busy_move={}", costs.busy_move),
            format!("{at_workload}.costs.remote_move={}", costs.remote_move),
        ]
    }
}

/// JSON's texts, numbers and lists are TOML's too.
fn table<'a>(entries: impl IntoIterator<Item = (&'a str, serde_json::Value)>) -> String {
    let entries = entries.into_iter().map(|(key, value)| format!("{} = {value}", json!(key)));
    format!("{{ {} }}", Vec::from_iter(entries).join(", "))
}
