//! Taking the machine from one cluster to another. All that is run comes from its own scenario file.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use sublet_managers::{Manager, Outcome, registration_taints};
use sublet_scenario::{Driver, DriverKind, Pool};

use super::record::Guest;
use super::slurmd::GuestSlurmd;
use crate::command;

pub(super) struct Machine {
    pub site: String,
    pub node: String,
    pub pool: Pool,
    pub driver: Driver,
    /// The scenario file's.
    pub folder: PathBuf,
    pub data: PathBuf,
    /// Its own cluster.
    pub manager: Arc<dyn Manager>,
}

impl Machine {
    /// Holds what it takes to join this site. Without it, the site may not have the machine.
    pub fn folder_for(&self, site: &str) -> PathBuf {
        self.folder.join(&self.driver.guests).join(site)
    }

    fn slurmd(&self) -> Option<GuestSlurmd<'_>> {
        (self.driver.kind == DriverKind::Slurm).then_some(GuestSlurmd(self))
    }

    pub fn name_abroad(&self) -> String {
        self.manager.borrowed_name(&self.site, &self.node)
    }

    async fn run(&self, key: &str, words: Option<&Vec<String>>, guest: &Guest) -> Outcome<()> {
        let Some(words) = words else { return Ok(()) };
        let mut command = command::in_folder(&self.folder, words);
        command.env("SUBLET_GUEST_FOLDER", self.folder_for(&guest.site)).envs([
            ("SUBLET_OWNER", &self.site),
            ("SUBLET_NODE", &self.node),
            ("SUBLET_HOLDER_SITE", &guest.site),
            ("SUBLET_WORKLOAD", &guest.workload),
            ("SUBLET_TOKEN", &guest.token.to_string()),
            ("SUBLET_GUEST_NODE", &self.name_abroad()),
            ("SUBLET_GUEST_TAINTS", &registration_taints(&guest.workload)),
        ]);
        let limit = Duration::from_secs_f64(self.pool.hooks.timeout);
        let ran =
            command::run_alone(command.stdout(Stdio::null()), limit, &self.data.join("command"))
                .await;
        ran.map(drop).map_err(|fault| format!("the driver's `{key}` {fault}"))
    }

    pub async fn go_to(&self, guest: &Guest) -> Outcome<()> {
        self.run("stop", Some(&self.driver.stop), guest).await?;
        self.run("join", self.driver.join.as_ref(), guest).await?;
        match self.slurmd() {
            Some(slurmd) => slurmd.start(guest).await,
            None => Ok(()),
        }
    }

    /// Its own cluster gets it only once nothing of the guest's is left.
    pub async fn return_from(&self, guest: &Guest) -> Outcome<()> {
        if let Some(slurmd) = self.slurmd() {
            slurmd.kill_and_wipe().await?;
        }
        self.run("leave", self.driver.leave.as_ref(), guest).await?;
        self.run("start", Some(&self.driver.start), guest).await
    }

    pub fn has_lost_its_guest(&self) -> bool {
        self.slurmd().is_some_and(|slurmd| !slurmd.is_running())
    }
}
