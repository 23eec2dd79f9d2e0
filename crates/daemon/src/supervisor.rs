//! The supervisor: reads brokers' load and faults, and starts or retires one by a command.

use std::collections::BTreeMap;
use std::time::Duration;

use sublet_brokering::{Action, BrokerEntry, Limits, supervise};
use sublet_client::{Address, Registry, Tls, v1};
use sublet_scenario::units::Name;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::Error;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, Clone)]
pub struct SupervisorOptions {
    pub registries: Vec<Address>,
    pub tls: Option<Tls>,
    pub limits: Limits,
    /// Of the names of the brokers that it starts.
    pub prefix: String,
    /// Shell commands. They get the broker's name in the environment.
    pub start: String,
    pub retire: String,
    /// After a command, and after a registry was away, the figures need this long to settle.
    pub cooldown: Duration,
}

/// Runs until it is dropped.
pub async fn run_supervisor(options: SupervisorOptions) -> Result<(), Error> {
    let registries = options
        .registries
        .iter()
        .map(|address| Registry::connect_lazily(address, options.tls.as_ref()));
    let registries = registries.collect::<Result<Vec<_>, _>>()?;
    loop {
        let pause = match brokers(&registries)
            .await
            .map(|brokers| supervise(&brokers, options.limits, &options.prefix))
        {
            Some(None) => LOOK_EVERY,
            Some(Some(action)) => {
                let (word, command, broker, reason) = match action {
                    Action::Start { name, reason } => ("start", &options.start, name, reason),
                    Action::Retire { name, reason } => ("retire", &options.retire, name, reason),
                };
                tracing::info!(action = word, broker, "{reason}");
                let mut shell = Command::new("sh");
                shell.args(["-c", command]).env("SUBLET_BROKER", &broker);
                if let Err(cause) = crate::command::run(&mut shell, COMMAND_TIMEOUT).await {
                    tracing::error!(action = word, broker, "the command {cause}");
                }
                options.cooldown
            }
            None => {
                tracing::warn!("no registry answers, so nothing is started or retired");
                options.cooldown
            }
        };
        sleep(pause).await;
    }
}

/// Those in any registry, so that one which has just restarted hides none. `None` if none answers.
async fn brokers(registries: &[Registry]) -> Option<BTreeMap<Name, BrokerEntry>> {
    let lists = futures_util::future::join_all(
        registries.iter().rev().map(|registry| timeout(PATIENCE, registry.brokers())),
    )
    .await;
    let lists: Vec<_> = lists.into_iter().flatten().flatten().collect();
    let entry =
        |v1::Broker { name, clients, placements_per_second: load, faults, suspect, .. }| {
            (name.into(), BrokerEntry { clients, load, faults, suspect, ..BrokerEntry::default() })
        };
    (!lists.is_empty()).then(|| lists.into_iter().flatten().map(entry).collect())
}
