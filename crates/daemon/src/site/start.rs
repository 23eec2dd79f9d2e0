//! Starting a site: on its data folder at once, or on etcd whenever it is elected.

use std::sync::Arc;

use parking_lot::Mutex;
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
    /// The last reading of the file that was taken, with its text. It outlasts a term.
    pub in_force: Arc<Mutex<(Config, String)>>,
}

impl SiteDaemon {
    pub async fn start(options: SiteOptions, stop: CancellationToken) -> Result<Self, Error> {
        let (config, file) = options.read_config()?;
        let listener = options.network.clone().bind(&Identity::Site(options.name.clone())).await?;
        let plan = Plan {
            address: listener.advertised(options.advertise.as_ref())?,
            options,
            in_force: Arc::new((config, file).into()),
        };
        let Some(etcd) = plan.options.etcd.clone() else {
            let store = Store::in_folder(&plan.options.data, plan.options.throwaway)?;
            return Ok(Self {
                listener,
                readiness: Readiness::Opened(Opened::new(plan, store, stop)?),
            });
        };
        etcd.must_be_protected(plan.options.network.insecure).await?;
        if plan.in_force.lock().0.site.pools.iter().any(|pool| pool.hooks.has_commands()) {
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
            let plan = Plan::clone(&plan);
            match plan.options.read_config() {
                Ok(read) => *plan.in_force.lock() = read,
                Err(error) => {
                    tracing::error!("{error} (the old policy stays in force)")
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
