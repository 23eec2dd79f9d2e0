//! Starting a controller and a daemon for each site, and a slurmd and an agent for each node.
//!
//! Each controller and each machine is a set of namespaces, which ends with all that is in it when
//! its standard input closes.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use sublet_client::{Address, Tls};
use sublet_managers::{Slurm, enclosed, path_with_daemons};
use sublet_validation::SlurmPlan;
use tokio::process::Command;

use super::settings::{Cluster, Layout, host_name};
use crate::federation::Federation;
use crate::processes::{ANY_PORT, Processes};
use crate::{Error, Launch};

const PROGRAMS: [&str; 7] =
    ["slurmctld", "slurmd", "sbatch", "scontrol", "munged", "unshare", "hostname"];
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);
const CONTROLLER: &str = r#"
mkdir state
(umask 77 && head -c 128 /dev/urandom >munge.key)
munged --force --key-file="$PWD/munge.key" --socket="$PWD/munge" --pid-file="$PWD/munge.process" \
    --log-file="$PWD/munge.messages" --seed-file="$PWD/munge.seed"
hostname "$1"
slurmctld -f "$PWD/slurm.conf"
read -r _"#;
/// The shell stays, as the one that hears of orphans' ends.
const MACHINE: &str = r#"hostname "$1"; slurmd -f "$2" -N "$3"; shift 3; "$@"; exit"#;

/// In the scenario's order of sites.
pub(super) struct Clusters {
    pub federation: Federation,
    pub controllers: Vec<(Slurm, PathBuf)>,
}

async fn output(command: &mut Command) -> Result<String, String> {
    let output = command.env("PATH", path_with_daemons()).stdin(Stdio::null()).output().await;
    let output = output.map_err(|error| error.to_string())?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

pub(super) async fn installed_version() -> Result<String, Error> {
    let is_there = |program: &&str| {
        std::env::split_paths(&path_with_daemons()).any(|it| it.join(program).is_file())
    };
    let missing = Vec::from_iter(PROGRAMS.into_iter().filter(|program| !is_there(program)));
    if !missing.is_empty() {
        return Err(Error::Broken(format!(
            "--slurm needs {}; on Debian or Ubuntu: apt install slurmctld slurmd slurm-client munge",
            missing.join(", ")
        )));
    }
    let refusal = |cause| {
        Error::Broken(format!("--slurm needs namespaces of its own ({cause}); run it as root"))
    };
    output(&mut enclosed("hostname trial")).await.map_err(refusal)?;
    let version = output(Command::new("slurmd").arg("-V")).await.map_err(Error::broken)?;
    Ok(version.rsplit(' ').next().unwrap_or_default().to_owned())
}

/// Asks until the answer is right, and otherwise gives the end of the controller's log.
async fn await_slurm(
    slurm: &Slurm,
    folder: &Path,
    states: &str,
    nodes: usize,
) -> Result<(), Error> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        let listed = slurm.run("sinfo", &["--noheader", "--Node", "--format=%t"]).await;
        if listed.is_ok_and(|it| it.lines().filter(|state| *state == states).count() == nodes) {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
    }
    let log = std::fs::read_to_string(folder.join("controller.log")).unwrap_or_default();
    Err(Error::Broken(format!(
        "Slurm did not come up: {}",
        log.lines().last().unwrap_or("see its message above")
    )))
}

struct Starter<'a> {
    launch: &'a Launch,
    folder: &'a Path,
    layout: Layout<'a>,
    processes: &'a mut Processes,
}

impl Starter<'_> {
    fn tls(&self, identity: &str) -> PathBuf {
        self.folder.join("certs").join(identity.replace('/', "."))
    }

    /// What a site's daemon and its agents are told alike. `data` is short, since it holds a socket.
    fn arguments(&self, kind: &str, cluster: &Cluster<'_>, data: String) -> Vec<OsString> {
        // Which jobs may leave has been settled, and is told by whether they may be requeued.
        let unlimited =
            self.layout.plan.logs.iter().map(|name| format!("demand.{name}.guest_jobs={{}}"));
        let overrides = self.layout.clusters.iter().flat_map(|it| self.layout.overrides(it));
        let settings = self.launch.settings.iter().cloned().chain(overrides).chain(unlimited);
        let (name, file) = (&cluster.site.name, Path::new(".").join(&self.launch.file));
        let mut all = vec![kind.into(), file.into(), format!("--name={name}").into()];
        all.extend(["--data".into(), self.folder.join(data).into()]);
        all.extend(["--tls".into(), self.tls(&format!("{kind}/{name}")).into()]);
        all.extend(settings.map(|setting| format!("--set={setting}").into()));
        all
    }

    async fn make_certificates(&self) -> Result<(), Error> {
        let mut certs = Command::new(&self.launch.program);
        certs.args(["certs", "registry", "operator", "--out"]).arg(self.folder.join("certs"));
        for Cluster { site, .. } in &self.layout.clusters {
            certs.args(["site", "agent"].map(|kind| format!("{kind}/{}", site.name)));
        }
        output(&mut certs).await.map(drop).map_err(Error::broken)
    }

    async fn start_cluster(&mut self, place: usize) -> Result<(Slurm, PathBuf), Error> {
        let cluster = &self.layout.clusters[place];
        let (folder, conf) = (&cluster.folder, cluster.folder.join("slurm.conf"));
        let user = output(Command::new("id").arg("-un")).await.map_err(Error::broken)?;
        let text = self.layout.slurm_conf(cluster, place, &user);
        std::fs::create_dir_all(folder)
            .and_then(|()| std::fs::write(&conf, text))
            .map_err(Error::broken)?;
        let (mut controller, slurm) = (enclosed(CONTROLLER), Slurm::new(Some(conf.clone())));
        controller.arg(host_name(cluster.controller)).current_dir(folder).env("TZ", "UTC");
        self.processes.tether("a controller", controller.stdout(Stdio::null()))?;
        await_slurm(&slurm, folder, "idle", 0).await?;
        for (node, address) in cluster.pool.nodes.iter().zip(&cluster.machines) {
            let mut machine = enclosed(MACHINE);
            machine.arg(host_name(*address)).arg(&conf).arg(node).arg(&self.launch.program);
            let mut arguments = self.arguments("agent", cluster, address.octets()[3].to_string());
            arguments.push(format!("--node={node}").into());
            let listen = format!("{address}:{}", self.layout.agent_port);
            self.processes.serve(machine, node, arguments, &listen).await?;
        }
        await_slurm(&slurm, folder, "idle", cluster.pool.nodes_in_service()).await?;
        Ok((slurm, folder.clone()))
    }

    /// Gives the registry's address.
    async fn start_daemons(&mut self) -> Result<Address, Error> {
        let (program, arguments) = (
            &self.launch.program,
            vec!["registry".into(), "--tls".into(), self.tls("registry").into()],
        );
        let registry = self.processes.spawn(program, "the registry", arguments).await?;
        for (place, cluster) in self.layout.clusters.iter().enumerate() {
            let mut arguments = self.arguments("site", cluster, format!("site{place}"));
            let pace = format!("--speedup={}", self.layout.plan.speedup);
            arguments.extend(
                [format!("--registry={registry}"), "--testbed".into(), pace].map(OsString::from),
            );
            let mut daemon = Command::new(program);
            daemon.env("PATH", path_with_daemons());
            self.processes.serve(daemon, &cluster.site.name, arguments, ANY_PORT).await?;
        }
        Ok(registry)
    }
}

impl Clusters {
    pub async fn start(
        plan: &SlurmPlan,
        launch: &Launch,
        folder: &Path,
        processes: &mut Processes,
    ) -> Result<Self, Error> {
        let (layout, mut controllers) = (Layout::new(plan, folder)?, Vec::new());
        let mut starter = Starter { launch, folder, layout, processes };
        starter.make_certificates().await?;
        for place in 0..starter.layout.clusters.len() {
            controllers.push(starter.start_cluster(place).await?);
        }
        let (registry, tls) = (starter.start_daemons().await?, Tls::load(starter.tls("operator"))?);
        let federation = Federation::find(&registry, Some(&tls), &plan.played).await?;
        federation.await_rest(&["idle", "down"]).await?;
        Ok(Self { federation, controllers })
    }
}
