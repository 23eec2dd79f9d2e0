//! Starting a site: on its data folder at once, or on etcd whenever it is elected.

use sublet_client::{Address, Identity};
use sublet_ledger::Config;
use tokio_util::sync::CancellationToken;

use super::{Opened, SiteOptions};
use crate::standby::{Watchdog, take_turns};
use crate::store::Store;
use crate::store::etcd::Owner;
use crate::{Error, Etcd, Listener};

/// A daemon that has its sockets, and has yet to serve.
pub struct SiteDaemon {
    pub listener: Listener,
    readiness: Readiness,
}

enum Readiness {
    Opened(Opened),
    /// It opens its records whenever it is elected.
    InTurns(Etcd, Box<Plan>, CancellationToken),
}

/// All that it takes to open a site, but for its store.
#[derive(Clone)]
pub(super) struct Plan {
    pub options: SiteOptions,
    pub address: Address,
    pub config: Config,
    pub file: String,
}

impl SiteDaemon {
    pub async fn start(options: SiteOptions, stop: CancellationToken) -> Result<Self, Error> {
        let (config, file) = options.read_config()?;
        let listener = options.network.clone().bind(&Identity::Site(options.name.clone())).await?;
        let plan = Plan {
            address: listener.advertised(options.advertise.as_ref())?,
            options,
            config,
            file,
        };
        let Some(etcd) = plan.options.etcd.clone() else {
            let store = Store::in_folder(&plan.options.data, plan.options.throwaway)?;
            return Ok(Self {
                listener,
                readiness: Readiness::Opened(Opened::new(plan, store, stop)?),
            });
        };
        etcd.must_be_protected(plan.options.network.insecure).await?;
        if plan.config.site.pools.iter().any(|pool| pool.hooks.has_commands()) {
            Watchdog::check().await?;
        }
        Ok(Self { listener, readiness: Readiness::InTurns(etcd, plan.into(), stop) })
    }

    /// Serves until it is stopped, or until a write fails.
    pub async fn serve(self) -> Result<(), Error> {
        let (etcd, plan, stop) = match self.readiness {
            Readiness::Opened(opened) => return opened.serve(self.listener).await,
            Readiness::InTurns(etcd, plan, stop) => (etcd, plan, stop),
        };
        let lead = |store: Store, listener, stop| {
            let mut plan = Plan::clone(&plan);
            match plan.options.read_config() {
                Ok(read) => (plan.config, plan.file) = read,
                Err(error) => {
                    tracing::error!("{error} (the file that it started with is in force)")
                }
            }
            async move {
                store.must_not_shadow(&plan.options.data)?;
                Opened::new(plan, store, stop)?.serve(listener).await
            }
        };
        take_turns(
            &etcd,
            Owner::Site(plan.options.name.clone()),
            self.listener,
            &plan.address,
            stop,
            lead,
        )
        .await
    }
}
