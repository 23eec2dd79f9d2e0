//! Running a testbed under Docker.

use std::path::Path;

use sublet_scenario::FaultKind;
use tokio::process::Command;

use super::services::Service;
use super::{COMPOSE_FILE, SCENARIO_FILE, Testbed, compose, run};
use crate::Error;

async fn docker(arguments: &[&str]) -> Result<String, Error> {
    run(Command::new("docker").args(arguments)).await
}

/// Gives the words that start Compose, which may be a plug-in or a program of its own.
pub(super) async fn find_compose() -> Result<&'static [&'static str], Error> {
    let remedy = "or run the testbed as local processes, with --processes";
    if let Err(cause) = docker(&["version", "--format", "{{.Server.Version}}"]).await {
        return Err(Error::Mismatch(format!(
            "Docker cannot be used ({cause}); install and start it, {remedy}"
        )));
    }
    for words in [&["docker", "compose"][..], &["docker-compose"]] {
        if run(Command::new(words[0]).args(&words[1..]).arg("version")).await.is_ok() {
            return Ok(words);
        }
    }
    Err(Error::Mismatch(format!("Docker has no Compose; install that, {remedy}")))
}

impl Testbed {
    pub(super) fn image(&self) -> String {
        self.given_image.clone().unwrap_or_else(|| self.project.clone())
    }

    async fn compose(&self, arguments: &[&str]) -> Result<String, Error> {
        let words = find_compose().await?;
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).args(["-p", &self.project, "-f", COMPOSE_FILE]).args(arguments);
        run(command.current_dir(&self.folder)).await
    }

    /// From scratch, around this very program, and the libraries that it needs if it is not static.
    async fn build_image(&self) -> Result<(), Error> {
        let context = tempfile::tempdir().map_err(Error::broken)?;
        let linked = run(Command::new("ldd").arg(&self.program)).await.unwrap_or_default();
        let libraries = linked
            .split_whitespace()
            .filter_map(|word| Some((Path::new(word), word.strip_prefix('/')?)));
        let user = compose::USER;
        let dockerfile = format!(
            "FROM scratch\nCOPY root /\nCOPY --chown={user} writable /\nUSER {user}\n\
             ENV SUBLET_IN_CONTAINER=1\nENTRYPOINT [\"/sublet\"]\n"
        );
        let fill = || {
            for (from, to) in libraries.chain([(&*self.program, "sublet")]) {
                let to = context.path().join("root").join(to);
                to.parent().map(std::fs::create_dir_all).transpose()?;
                std::fs::copy(from, to)?;
            }
            std::fs::create_dir_all(context.path().join("writable/certs"))?;
            std::fs::create_dir_all(context.path().join("writable/data"))?;
            std::fs::write(context.path().join("Dockerfile"), dockerfile)
        };
        fill().map_err(Error::broken)?;
        run(Command::new("docker")
            .args(["build", "--quiet", "--force-rm", "--tag", &self.image()])
            .arg(context.path()))
        .await
        .map(drop)
    }

    pub(super) async fn start_containers(&self) -> Result<(), Error> {
        let text = self.compose_file(&format!("./{SCENARIO_FILE}")).map_err(Error::broken)?;
        std::fs::write(self.folder.join(COMPOSE_FILE), text).map_err(Error::broken)?;
        if self.given_image.is_none() {
            self.build_image().await?;
        }
        self.compose(&["up", "--detach"]).await?;
        std::fs::create_dir_all(self.folder.join("certs")).map_err(Error::broken)?;
        let from = format!("{}:/certs/operator", self.container("certs"));
        run(Command::new("docker").args(["cp", &from]).arg(self.operator())).await.map(drop)
    }

    pub(super) async fn remove_containers(&self) -> Result<(), Error> {
        if self.folder.join(COMPOSE_FILE).exists() {
            self.compose(&["down", "--volumes", "--timeout", "3"]).await?;
        }
        if self.given_image.is_none()
            && !docker(&["images", "--quiet", &self.project]).await?.trim().is_empty()
        {
            docker(&["rmi", &self.project]).await?;
        }
        Ok(())
    }

    pub(super) async fn break_container(
        &self,
        kind: FaultKind,
        service: &Service,
    ) -> Result<(), Error> {
        let name = self.container(&service.label);
        match kind {
            FaultKind::Kill => docker(&["kill", &name]).await,
            FaultKind::Pause => docker(&["pause", &name]).await,
            FaultKind::Restart => docker(&["restart", &name]).await,
            FaultKind::Cut => {
                docker(&["network", "disconnect", &self.container("mesh"), &name]).await
            }
        }
        .map(drop)
    }

    pub(super) async fn mend_container(&self, service: &Service) -> Result<(), Error> {
        let (name, mesh) = (self.container(&service.label), self.container("mesh"));
        let format =
            "{{.State.Status}}{{range $name, $_ := .NetworkSettings.Networks}} {{$name}}{{end}}";
        let state = docker(&["inspect", "--format", format, &name]).await?;
        if !state.split_whitespace().any(|word| word == mesh) {
            docker(&["network", "connect", "--alias", &service.alias(), &mesh, &name]).await?;
        }
        docker(&[if state.starts_with("paused") { "unpause" } else { "start" }, &name])
            .await
            .map(drop)
    }
}
