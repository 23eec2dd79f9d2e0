//! Running a testbed as local processes that outlive the command which started them.

use std::fs::{self, File};
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use sublet_client::Site;
use sublet_results::Role;
use sublet_scenario::FaultKind;
use tokio::process::Command;

use super::services::{Service, Setting};
use super::{SCENARIO_FILE, Testbed, run};
use crate::Error;

const STOPPING: Duration = Duration::from_secs(5);

impl Testbed {
    fn file(&self, name: &str) -> String {
        self.folder.join(name).to_string_lossy().into_owned()
    }

    fn command_line(&self, service: &Service) -> Vec<String> {
        service.arguments(&Setting {
            in_container: false,
            scenario: &self.file(SCENARIO_FILE),
            certificates: &self.file("certs"),
            data: &self.file("data"),
            services: &self.services,
            settings: &self.settings,
            observes: self.observes,
            is_brokered: self.is_brokered,
        })
    }

    /// An id may have passed to another process, so it counts only with the service's own arguments.
    fn running(&self, service: &Service) -> Option<Pid> {
        let id: i32 = fs::read_to_string(self.file(&format!("{}.pid", service.label)))
            .ok()?
            .trim()
            .parse()
            .ok()?;
        let words = fs::read(format!("/proc/{id}/cmdline")).ok()?;
        words
            .ends_with((self.command_line(service).join("\0") + "\0").as_bytes())
            .then(|| Pid::from_raw(id))?
    }

    fn start_process(&self, service: &Service) -> std::io::Result<()> {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.file(&format!("{}.log", service.label)))?;
        let mut command = Command::new(&self.program);
        command.args(self.command_line(service)).process_group(0);
        let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;
        fs::write(self.file(&format!("{}.pid", service.label)), child.id().unwrap_or(0).to_string())
    }

    fn signal(&self, service: &Service, signal: Signal) {
        self.running(service).inspect(|id| _ = kill_process(*id, signal));
    }

    async fn end(&self, services: &[Service], first: Signal) {
        for signal in [first, Signal::KILL] {
            for service in services {
                self.signal(service, signal);
                self.signal(service, Signal::CONT);
            }
            let deadline = Instant::now() + STOPPING;
            while services.iter().any(|service| self.running(service).is_some())
                && Instant::now() < deadline
            {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
    }

    pub(super) async fn start_processes(&self) -> Result<(), Error> {
        run(Command::new(&self.program).args(self.certs_arguments(&self.file("certs")))).await?;
        self.services
            .iter()
            .try_for_each(|service| self.start_process(service))
            .map_err(Error::broken)
    }

    pub(super) async fn stop_processes(&self) {
        self.end(&self.services, Signal::TERM).await;
    }

    /// Processes share one network, so the daemon itself drops its peers' traffic.
    async fn set_cut_off(&self, service: &Service, cut_off: bool) -> Result<(), Error> {
        let site = Site::connect(&service.address().parse()?, Some(&self.tls()?)).await?;
        Ok(site.set_cut_off(cut_off).await?)
    }

    pub(super) async fn break_process(
        &self,
        kind: FaultKind,
        service: &Service,
    ) -> Result<(), Error> {
        let only = std::slice::from_ref(service);
        match kind {
            FaultKind::Kill => self.end(only, Signal::KILL).await,
            FaultKind::Pause => self.signal(service, Signal::STOP),
            FaultKind::Restart => {
                self.end(only, Signal::TERM).await;
                self.start_process(service).map_err(Error::broken)?;
            }
            FaultKind::Cut => self.set_cut_off(service, true).await?,
        }
        Ok(())
    }

    pub(super) async fn mend_process(&self, service: &Service) -> Result<(), Error> {
        if self.running(service).is_none() {
            return self.start_process(service).map_err(Error::broken);
        }
        self.signal(service, Signal::CONT);
        if service.role == Role::Site {
            // One that is still starting is not cut off.
            _ = self.set_cut_off(service, false).await;
        }
        Ok(())
    }
}
