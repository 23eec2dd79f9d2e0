//! The agent on a machine that may be lent.
//!
//! ```text
//! service, a timer --> moves --> record (disk)
//!                        '-----> machine --> the scenario's commands, the guest's slurmd
//! ```

mod examine;
mod machine;
mod moves;
mod record;
mod service;
mod slurmd;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sublet_client::Identity;
use sublet_proto::v1::agent_service_server::AgentServiceServer;
use sublet_scenario::{DriverKind, Loader, quote, suggest};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::service::Routes;

use self::machine::Machine;
use self::moves::Mover;
use self::record::Record;
use crate::server::{Gauges, REQUEST_BYTES};
use crate::{Error, Listener, Network, command, site};

const TEND_EVERY: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

#[derive(Debug, Clone)]
pub struct AgentOptions {
    pub file: PathBuf,
    pub loader: Loader,
    pub site: String,
    pub node: String,
    pub data: PathBuf,
    pub network: Network,
}

struct Agent {
    machine: Machine,
    /// Whoever moves the machine holds this.
    record: Arc<Mutex<Record>>,
}

/// An agent that has its socket and its record, and has yet to serve.
pub struct AgentDaemon {
    pub listener: Listener,
    agent: Arc<Agent>,
    _only_one: File,
}

impl AgentOptions {
    fn machine(&self, data: PathBuf) -> Result<Machine, Error> {
        let scenario = self.loader.clone().for_daemon().load(&self.file)?;
        let site = site::find(&scenario, &self.file, &self.site)?;
        let pool =
            site.pools.iter().find(|pool| pool.nodes.contains(&self.node)).ok_or_else(|| {
                let known = site.pools.iter().flat_map(|pool| &pool.nodes).map(String::as_str);
                let (node, remedy) = (quote(&self.node), suggest(&self.node, known));
                Error::at(&self.file, format!("{} has no node {node}; {remedy}", self.site))
            })?;
        let fault =
            |message: &str| Error::at(&self.file, format!("the pool of {} {message}", self.node));
        let driver = pool.hooks.driver.clone().ok_or_else(|| fault("has no `driver`; add one"))?;
        match driver.kind {
            DriverKind::Kubernetes if driver.join.is_none() || driver.leave.is_none() => {
                return Err(fault(
                    "needs `driver.join` and `driver.leave`, to start and stop a guest's kubelet",
                ));
            }
            DriverKind::Slurm if driver.scratch.iter().any(|folder| data.starts_with(folder)) => {
                return Err(fault(
                    "hides --data from guests with its `driver.scratch`; name another folder",
                ));
            }
            _ => {}
        }
        let folder = command::folder_of(&self.file);
        let manager = sublet_managers::manager(&driver, &folder);
        let (site, node, pool) = (self.site.clone(), self.node.clone(), pool.clone());
        Ok(Machine { site, node, pool, driver, folder, data, manager })
    }
}

/// Gives its whole path, and the lock that keeps a second agent out.
fn open_data(folder: &Path) -> Result<(PathBuf, File), Error> {
    let open = || {
        fs::create_dir_all(folder)?;
        Ok((folder.canonicalize()?, File::create(folder.join("lock"))?))
    };
    let (data, lock) =
        open().map_err(|error: std::io::Error| Error::io_at(folder, &error, &error))?;
    match lock.try_lock() {
        Ok(()) => Ok((data, lock)),
        Err(_) => Err(Error::Machine(format!("{}: another agent uses it", folder.display()))),
    }
}

impl AgentDaemon {
    pub async fn start(options: AgentOptions) -> Result<Self, Error> {
        // Guests' jobs can reach loopback too.
        if options.network.tls.is_none() {
            return Err(Error::Usage(format!(
                "an agent takes orders only over mutual TLS; run `sublet certs agent/{}`, and give --tls",
                options.site
            )));
        }
        let (data, _only_one) = open_data(&options.data)?;
        let (record, machine) = (Record::load(&data)?, options.machine(data)?);
        let listener = options.network.bind(&Identity::Agent(options.site)).await?;
        let agent = Arc::new(Agent { machine, record: Arc::new(record.into()) });
        Ok(Self { listener, agent, _only_one })
    }

    /// Serves until `stop`. A guest keeps the machine, for the next agent to find.
    pub async fn serve(self, stop: CancellationToken) -> Result<(), Error> {
        let _tending = AbortOnDropHandle::new(tokio::spawn(tend(self.agent.clone())));
        let service = AgentServiceServer::new(service::Service(self.agent.clone()));
        let routes = Routes::new(service.max_decoding_message_size(REQUEST_BYTES));
        let record = self.agent.record.clone();
        let gauges = move || {
            let is_home = record.try_lock().is_ok_and(|it| it.place == record::Place::Home);
            let mut all = Gauges::default();
            all.gauge(
                "agent_at_home",
                "1 while the machine serves its own cluster",
                [(vec![], f64::from(is_home))],
            );
            std::future::ready(all)
        };
        self.listener.serve(routes, &["sublet.v1.AgentService"], Arc::default(), gauges, stop).await
    }
}

async fn tend(agent: Arc<Agent>) {
    let (mut reminded, mut pause, mut last) = (Instant::now(), TEND_EVERY, None);
    loop {
        let fault = {
            let record = &mut *agent.record.lock().await;
            Mover { machine: &agent.machine, record }.tend(&mut reminded).await.err()
        };
        if let Some(cause) = fault.as_ref().filter(|_| fault != last) {
            tracing::warn!("{cause}; it will keep trying");
        }
        pause = if fault.is_some() { (2 * pause).min(LONGEST_PAUSE) } else { TEND_EVERY };
        last = fault;
        tokio::time::sleep(pause).await;
    }
}
