//! Bringing a grid up: any emulator in this process, and registries and brokers as children.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use sublet_client::{Address, Broker, Registry};
use sublet_proto::v1::site_service_server::SiteServiceServer;
use sublet_proto::{message, v1};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use super::Options;
use super::emulator::Emulator;
use crate::Error;
use crate::processes::Processes;

const REGISTRIES: usize = 2;
const STARTING: Duration = Duration::from_secs(60);
/// A third of a registry's usual lifetime.
const REGISTER_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Stage {
    pub registries: Vec<Address>,
    pub brokers: Vec<(String, Broker)>,
    tasks: JoinSet<()>,
}

async fn register(registry: &Registry, sites: &[String], address: &str) {
    let one = |name: &String| {
        let (name, address, instance) = (name.clone(), address.to_owned(), "emulated".into());
        registry.register(message!(v1::RegisterRequest {
            name,
            address,
            instance,
            takes_jobs: true
        }))
    };
    let calls: Vec<_> = sites.iter().map(one).collect();
    stream::iter(calls)
        .buffer_unordered(16)
        .take_while(|reply| std::future::ready(reply.is_ok()))
        .count()
        .await;
}

impl Stage {
    pub async fn with_registries(
        processes: &mut Processes,
        options: &Options,
    ) -> Result<Self, Error> {
        let mut registries = Vec::new();
        for name in (1..=REGISTRIES).map(|number| format!("registry-{number}")) {
            registries.push(
                processes.spawn(&options.launch.program, &name, vec!["registry".into()]).await?,
            );
        }
        Ok(Self { registries, brokers: Vec::new(), tasks: JoinSet::new() })
    }

    pub async fn serve(&mut self, emulator: &Emulator, sites: Vec<String>) -> Result<(), Error> {
        let broken =
            |error: std::io::Error| Error::Broken(format!("cannot listen on loopback: {error}"));
        let incoming =
            TcpIncoming::bind(([127, 0, 0, 1], 0).into()).map_err(broken)?.with_nodelay(Some(true));
        let address = incoming.local_addr().map_err(broken)?.to_string();
        let server = Server::builder()
            .serve_with_incoming(SiteServiceServer::new(emulator.clone()), incoming);
        self.tasks.spawn(async { _ = server.await });
        for listening in &self.registries {
            let (registry, sites, address) =
                (Registry::connect(listening, None).await?, sites.clone(), address.clone());
            register(&registry, &sites, &address).await;
            self.tasks.spawn(async move {
                loop {
                    sleep(REGISTER_EVERY).await;
                    register(&registry, &sites, &address).await;
                }
            });
        }
        Ok(())
    }

    /// Returns once every broker knows the `count` sites that take jobs, and every other broker.
    pub async fn add_brokers(
        &mut self,
        processes: &mut Processes,
        options: &Options,
        speedup: f64,
        brokers: u32,
        count: usize,
    ) -> Result<(), Error> {
        for number in 1..=brokers {
            let name = format!("broker-{number:0digits$}", digits = brokers.to_string().len());
            let mut arguments = vec![
                "broker".to_owned(),
                format!("--name={name}"),
                format!("--interval={}", options.interval),
                format!("--connectivity={}", options.connectivity),
                format!("--selector={}", options.selector),
                format!("--speedup={speedup}"),
            ];
            arguments.extend(options.direct.then(|| "--direct".into()));
            arguments.extend(self.registries.iter().map(|address| format!("--registry={address}")));
            let address = processes
                .spawn(
                    &options.launch.program,
                    &name,
                    arguments.into_iter().map(Into::into).collect(),
                )
                .await?;
            self.brokers.push((name, Broker::connect(&address, None).await?));
        }
        let deadline = Instant::now() + STARTING;
        while !self.is_ready(count).await? {
            if Instant::now() > deadline {
                return Err(Error::Broken(format!(
                    "after {STARTING:?}, not every broker knows every site"
                )));
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    async fn is_ready(&self, sites: usize) -> Result<bool, Error> {
        let listed = Registry::connect(&self.registries[0], None).await?.brokers().await?;
        let knows_all = |status: &v1::GetBrokerStatusResponse| {
            (status.sites as usize, status.brokers as usize) == (sites, self.brokers.len())
        };
        Ok(listed.iter().filter(|broker| !broker.suspect).count() == self.brokers.len()
            && self.statuses().await.iter().all(|status| status.as_ref().is_some_and(knows_all)))
    }

    /// `None` for one that does not answer.
    pub async fn statuses(&self) -> Vec<Option<v1::GetBrokerStatusResponse>> {
        let ask = async |(_, broker): &(String, Broker)| {
            timeout(REGISTER_EVERY, broker.status()).await.ok()?.ok()
        };
        join_all(self.brokers.iter().map(ask)).await
    }
}
