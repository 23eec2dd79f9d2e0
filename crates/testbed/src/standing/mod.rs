//! A testbed that stands until it is taken down: in containers, or as local processes.
//!
//! Everything that is known of it is in one folder, which `up` makes and `down` removes.

mod compose;
mod containers;
mod detached;
mod services;

use std::fs;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use sublet_client::{Address, Registry, Tls};
use sublet_policy::Seed;
use sublet_results::{Role, ServiceStatus, TestbedStatus};
use sublet_scenario::{FaultKind, Scenario, quote, suggest};
use tokio::process::Command;

pub use self::services::Service;
use crate::health::broker_health;
use crate::{Error, Launch, daemon_health, dashboard_health};

/// In the working folder, with a folder for each testbed.
const HOME: &str = ".sublet";
const STATE_FILE: &str = "testbed.json";
const SCENARIO_FILE: &str = "sublet.toml";
const COMPOSE_FILE: &str = "compose.yml";
const STARTING: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub struct Options {
    pub launch: Launch,
    pub processes: bool,
    /// `None` is two if a workload takes jobs, and otherwise none.
    pub brokers: Option<u32>,
    pub first_port: u16,
    pub image: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Testbed {
    /// Names its containers, networks, volumes and image.
    pub project: String,
    pub processes: bool,
    pub observes: bool,
    /// A validation would send its brokers jobs.
    #[serde(default)]
    is_brokered: bool,
    /// The registry comes first.
    pub services: Vec<Service>,
    /// As given to `--set`.
    pub settings: Vec<String>,
    program: PathBuf,
    given_image: Option<String>,
    folder: PathBuf,
}

/// Gives what it printed, or the end of its complaint.
async fn run(command: &mut Command) -> Result<String, Error> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output.map_err(|error| Error::Broken(format!("{program}: {error}")))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    let lines: Vec<&str> = complaint.trim().lines().collect();
    Err(Error::Broken(format!("{program}: {}", lines[lines.len().saturating_sub(4)..].join("\n"))))
}

fn folder_of(file: &Path) -> Result<PathBuf, Error> {
    let name = services::label(&file.file_stem().unwrap_or_default().to_string_lossy());
    std::path::absolute(Path::new(HOME).join(name)).map_err(Error::broken)
}

impl Testbed {
    /// It starts nothing.
    pub fn plan(scenario: &Scenario, options: &Options) -> Result<Self, Error> {
        Launch::check(scenario)?;
        let Launch { program, file, settings } = options.launch.clone();
        let folder = folder_of(&file)?;
        let (name, place) =
            (folder.file_name().unwrap_or_default(), Seed(0).of(&folder.to_string_lossy()));
        Ok(Self {
            project: format!("sublet-{}-{:08x}", name.to_string_lossy(), place.0 as u32),
            processes: options.processes,
            observes: services::observes(scenario),
            is_brokered: scenario.has_brokered_jobs(),
            services: services::plan(
                scenario,
                options.brokers.unwrap_or_else(|| services::usual_brokers(scenario)),
                options.first_port,
            )?,
            settings,
            program,
            given_image: options.image.clone(),
            folder,
        })
    }

    /// The one that `up` made of this scenario file, from this working folder.
    pub fn of(file: &Path) -> Result<Option<Self>, Error> {
        let state = folder_of(file)?.join(STATE_FILE);
        let Ok(bytes) = fs::read(&state) else { return Ok(None) };
        let read = serde_json::from_slice(&bytes)
            .map_err(|error| Error::Mismatch(format!("{}: {error}", state.display())))?;
        // What is removed is the folder that it was found in, whatever the file says.
        Ok(Some(Self { folder: folder_of(file)?, ..read }))
    }

    /// The stems of the scenario files of all that `up` made from this working folder.
    pub fn all() -> Vec<String> {
        let folders = fs::read_dir(HOME).into_iter().flatten().flatten();
        let standing = folders.filter(|folder| folder.path().join(STATE_FILE).exists());
        standing.map(|folder| folder.file_name().to_string_lossy().into_owned()).collect()
    }

    /// A Compose file that runs on its own, with this scenario file.
    pub fn as_compose_file(&self, scenario: &Path) -> Result<String, Error> {
        let scenario = std::path::absolute(scenario).map_err(Error::broken)?;
        self.compose_file(&scenario.to_string_lossy()).map_err(Error::broken)
    }

    fn certs_arguments(&self, out: &str) -> Vec<String> {
        let identities = self.services.iter().map(Service::identity);
        ["certs".into(), format!("--out={out}"), "operator".into()]
            .into_iter()
            .chain(identities)
            .collect()
    }

    /// The certificates that may do anything.
    pub fn operator(&self) -> PathBuf {
        self.folder.join("certs/operator")
    }

    pub fn tls(&self) -> Result<Tls, Error> {
        Ok(Tls::load(self.operator())?)
    }

    pub fn registry(&self) -> Result<Address, Error> {
        Ok(self.services[0].address().parse()?)
    }

    pub(crate) fn is_up(&self) -> bool {
        self.folder.exists()
    }

    /// Returns once every service is healthy and registered. Otherwise it leaves nothing behind.
    pub async fn up(
        &self,
        file: &Path,
        interrupted: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        if self.is_up() {
            let (folder, file) = (self.folder.display(), file.display());
            return Err(Error::Mismatch(format!(
                "{folder} holds a testbed; first run `sublet testbed down {file}`"
            )));
        }
        if !self.processes {
            containers::find_compose().await?;
        }
        for service in &self.services {
            std::net::TcpListener::bind(service.address()).map_err(|error| {
                Error::Mismatch(format!(
                    "the port {} for {} cannot be had: {error}; stop what uses it, or name another --port (0 takes free ones)",
                    service.port, service.name
                ))
            })?;
        }
        let start = async {
            self.save(file)
                .map_err(|error| Error::Mismatch(format!("{}: {error}", self.folder.display())))?;
            if self.processes {
                self.start_processes().await
            } else {
                self.start_containers().await
            }?;
            self.await_health().await
        };
        let outcome = tokio::select! {
            outcome = start => outcome,
            () = interrupted => Err(Error::Broken("interrupted".into())),
        };
        if outcome.is_err() {
            self.down().await?;
        }
        outcome
    }

    fn save(&self, file: &Path) -> std::io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        fs::write(self.folder.join(STATE_FILE), serde_json::to_vec_pretty(self)?)?;
        // It holds keys.
        fs::write(self.folder.join(".gitignore"), "*\n")?;
        fs::write(self.folder.join(SCENARIO_FILE), fs::read(file)?)?;
        fs::set_permissions(self.folder.join(SCENARIO_FILE), fs::Permissions::from_mode(0o644))
    }

    pub async fn down(&self) -> Result<(), Error> {
        if self.processes {
            self.stop_processes().await
        } else {
            self.remove_containers().await?
        }
        if self.folder.exists() {
            fs::remove_dir_all(&self.folder).map_err(Error::broken)?;
        }
        // It goes only if it is empty.
        _ = self.folder.parent().map(fs::remove_dir);
        Ok(())
    }

    pub async fn status(&self) -> Result<TestbedStatus, Error> {
        let services = self.services.iter().zip(self.health().await?).map(|(service, health)| {
            let Service { name, role, .. } = service.clone();
            ServiceStatus { name, role, address: service.address(), health }
        });
        let (processes, observes) = (self.processes, self.observes);
        Ok(TestbedStatus {
            processes,
            observes,
            tls: self.operator(),
            services: services.collect(),
        })
    }

    /// For each service, why it is not healthy.
    async fn health(&self) -> Result<Vec<Result<(), String>>, Error> {
        let tls = self.tls()?;
        let listed = async {
            let registry = Registry::connect(&self.registry().ok()?, Some(&tls)).await.ok()?;
            let (sites, brokers) = (registry.sites().await.ok()?, registry.brokers().await.ok()?);
            let taking_jobs = sites.iter().filter(|site| site.takes_jobs).count();
            let sites = sites.into_iter().map(|site| (site.name, Role::Site));
            let brokers = brokers.into_iter().map(|broker| (broker.name, Role::Broker));
            Some((Vec::from_iter(sites.chain(brokers)), taking_jobs))
        };
        let listed = tokio::time::timeout(Duration::from_secs(3), listed).await.ok().flatten();
        let check = async |service: &Service| {
            let address = service
                .address()
                .parse()
                .map_err(|error: sublet_client::Error| error.to_string())?;
            if service.role == Role::Dashboard {
                return dashboard_health(&address).await;
            }
            daemon_health(&address, Some(&tls)).await?;
            let listing = listed.as_ref().filter(|(all, _)| {
                matches!(service.role, Role::Registry | Role::Market)
                    || all.contains(&(service.name.clone(), service.role))
            });
            let (_, taking_jobs) = listing.ok_or("it is not in the registry")?;
            match service.role {
                Role::Broker => broker_health(&address, &tls, *taking_jobs).await,
                _ => Ok(()),
            }
        };
        Ok(join_all(self.services.iter().map(check)).await)
    }

    pub(crate) async fn await_health(&self) -> Result<(), Error> {
        let deadline = Instant::now() + STARTING;
        loop {
            let health = self.health().await?;
            match self
                .services
                .iter()
                .zip(health)
                .find_map(|(service, health)| Some((service, health.err()?)))
            {
                None => return Ok(()),
                Some((service, cause)) if Instant::now() > deadline => {
                    let (name, log) = (&service.name, self.log_tail(service).await);
                    return Err(Error::Broken(format!(
                        "after {STARTING:?}, {name} is not healthy: {cause}\n{log}"
                    )));
                }
                Some(_) => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        }
    }

    async fn log_tail(&self, service: &Service) -> String {
        let log = match self.processes {
            true => fs::read(self.folder.join(format!("{}.log", service.label))),
            false => Command::new("docker")
                .args(["logs", &self.container(&service.label)])
                .output()
                .await
                .map(|output| output.stderr),
        };
        String::from_utf8_lossy(&log.unwrap_or_default())
            .lines()
            .last()
            .unwrap_or_default()
            .to_owned()
    }

    /// A site comes before another service of the same name.
    pub fn service(&self, name: &str) -> Result<&Service, Error> {
        let named = self
            .services
            .iter()
            .filter(|service| service.name == name)
            .min_by_key(|service| service.role != Role::Site);
        named.ok_or_else(|| {
            let remedy = suggest(name, self.services.iter().map(|service| service.name.as_str()));
            Error::Mismatch(format!("the testbed has no {}; {remedy}", quote(name)))
        })
    }

    pub fn check_fault(&self, kind: FaultKind, name: &str) -> Result<&Service, Error> {
        match self.service(name)? {
            service if kind == FaultKind::Cut && self.processes && service.role != Role::Site => {
                Err(Error::Mismatch(format!(
                    "among processes only a site can be cut off; pause {name}, or use containers"
                )))
            }
            service => Ok(service),
        }
    }

    pub async fn inflict(&self, kind: FaultKind, name: &str) -> Result<(), Error> {
        let service = self.check_fault(kind, name)?;
        if self.processes {
            self.break_process(kind, service).await
        } else {
            self.break_container(kind, service).await
        }
    }

    /// Undoes whichever faults it has.
    pub async fn mend(&self, name: &str) -> Result<(), Error> {
        let service = self.service(name)?;
        if self.processes {
            self.mend_process(service).await
        } else {
            self.mend_container(service).await
        }
    }
}
