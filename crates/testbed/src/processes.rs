//! Daemons as child processes on free loopback ports.
//!
//! Each child is tethered by its standard input. When this process ends, however it ends, the child
//! sees that close, removes its own data folder and exits.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use sublet_client::Address;
use sublet_scenario::Scenario;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

use crate::Error;

pub(crate) const ANY_PORT: &str = "127.0.0.1:0";
const PATIENCE: Duration = Duration::from_secs(60);
/// Each takes tens of megabytes, and every one is connected to every other.
pub(crate) const MOST_SITES: usize = 100;

/// How to start the daemons.
#[derive(Debug, Clone)]
pub struct Launch {
    /// The `sublet` binary.
    pub program: PathBuf,
    pub file: PathBuf,
    /// As given to `--set`.
    pub settings: Vec<String>,
}

#[derive(Debug, Default)]
pub(crate) struct Processes {
    children: Vec<(String, Child)>,
    folders: Vec<PathBuf>,
}

fn not_started(who: &str, cause: impl std::fmt::Display) -> Error {
    Error::Broken(format!("the daemon for {who} did not start: {cause}"))
}

/// For a broker in a sped-up run, where a usual interval would add minutes to each wait.
pub(crate) fn quickest_interval() -> String {
    format!("--interval={}", sublet_brokering::SHORTEST_INTERVAL)
}

impl Launch {
    pub(crate) fn check(scenario: &Scenario) -> Result<(), Error> {
        match scenario.sites.len() {
            ..=MOST_SITES => Ok(()),
            sites => Err(Error::Mismatch(format!(
                "{sites} sites are over the {MOST_SITES} that one machine is asked to run; \
                 start them elsewhere, and name their --registry"
            ))),
        }
    }
}

impl Processes {
    /// Gives the registry's address.
    pub async fn start(&mut self, launch: &Launch, scenario: &Scenario) -> Result<Address, Error> {
        let registry = self.spawn(&launch.program, "the registry", vec!["registry".into()]).await?;
        self.start_sites(launch, scenario, std::slice::from_ref(&registry)).await?;
        for number in (1..=2).filter(|_| scenario.has_brokered_jobs()) {
            let name = format!("broker-{number}");
            let words = [
                "broker".into(),
                format!("--name={name}"),
                format!("--registry={registry}"),
                quickest_interval(),
            ];
            self.spawn(&launch.program, &name, words.map(Into::into).into()).await?;
        }
        Ok(registry)
    }

    /// With their market, if they have one.
    pub async fn start_sites(
        &mut self,
        launch: &Launch,
        scenario: &Scenario,
        registries: &[Address],
    ) -> Result<(), Error> {
        // Observing daemons run no hook, so even a production file touches no machine.
        let mut shared = vec!["--observe-only".into()];
        shared.extend(registries.iter().map(|registry| format!("--registry={registry}")));
        if scenario.market.is_some() {
            let market = self.spawn_with_data(launch, "the market", ["market".into()]).await?;
            shared.extend([format!("--market={market}"), "--bid".into()]);
        }
        for site in &scenario.sites {
            let own = ["site".into(), format!("--name={}", site.name)];
            self.spawn_with_data(launch, &site.name, own.into_iter().chain(shared.clone())).await?;
        }
        Ok(())
    }

    async fn spawn_with_data(
        &mut self,
        launch: &Launch,
        who: &str,
        words: impl IntoIterator<Item = String>,
    ) -> Result<Address, Error> {
        // Only the name is taken here: a folder made before its child exists could be left behind.
        let name = tempfile::Builder::new().prefix("sublet-").rand_bytes(12).make(|_| Ok(()));
        let folder = name.map_err(Error::broken)?.path().to_owned();
        let settings = launch.settings.iter().map(|setting| format!("--set={setting}"));
        let mut arguments: Vec<OsString> =
            words.into_iter().chain(settings).map(Into::into).collect();
        let file = PathBuf::from(".").join(&launch.file);
        arguments.extend(["--testbed".into(), "--data".into(), folder.clone().into(), file.into()]);
        self.folders.push(folder);
        self.spawn(&launch.program, who, arguments).await
    }

    pub async fn spawn(
        &mut self,
        program: &Path,
        who: &str,
        arguments: Vec<OsString>,
    ) -> Result<Address, Error> {
        self.serve(Command::new(program), who, arguments, ANY_PORT).await
    }

    /// Gives its standard output, if that is piped.
    pub fn tether(
        &mut self,
        who: &str,
        command: &mut Command,
    ) -> Result<Option<ChildStdout>, Error> {
        // In a group of its own, a signal meant for this process cannot stop it halfway.
        let child = command.stdin(Stdio::piped()).process_group(0).spawn();
        let mut child = child.map_err(|error| not_started(who, error))?;
        let output = child.stdout.take();
        self.children.push((who.to_owned(), child));
        Ok(output)
    }

    /// `command` ends with the `sublet` binary.
    pub async fn serve(
        &mut self,
        mut command: Command,
        who: &str,
        arguments: Vec<OsString>,
        listen: &str,
    ) -> Result<Address, Error> {
        command.arg("serve").args(arguments).args(["--listen", listen, "--tethered", "--json"]);
        command
            .env_remove("SUBLET_TLS")
            .env("SUBLET_LOG", std::env::var("SUBLET_LOG").unwrap_or("error".into()));
        let output = self.tether(who, command.stdout(Stdio::piped()))?;
        let first_line = async { BufReader::new(output?).lines().next_line().await.ok()? };
        let line = timeout(PATIENCE, first_line).await.ok().flatten().unwrap_or_default();
        let announced: serde_json::Value = serde_json::from_str(&line).unwrap_or_default();
        let address = announced["listen"].as_str().and_then(|address| address.parse().ok());
        address.ok_or_else(|| not_started(who, "see its message above"))
    }

    /// With no warning, as a crash would.
    pub fn kill(&mut self, who: &str) {
        self.children
            .iter_mut()
            .filter(|(name, _)| name == who)
            .for_each(|(_, child)| _ = child.start_kill());
    }

    /// Returns once every child and folder is gone.
    pub async fn stop(&mut self) {
        self.children.iter_mut().for_each(|(_, child)| drop(child.stdin.take()));
        for (_, mut child) in self.children.drain(..) {
            if timeout(Duration::from_secs(5), child.wait()).await.is_err() {
                _ = child.kill().await;
            }
        }
        self.folders.drain(..).for_each(|folder| _ = std::fs::remove_dir_all(folder));
    }
}
