//! Hearing what a site tells its workload managers, as one of them would.

use std::convert::Infallible;

use sublet_client::{Site, v1};
use sublet_ledger::Assignment;

use super::play::RETRY;
use super::{Run, sized};
use crate::Error;

/// Ends only if a site that has no faults falls silent.
pub(super) async fn listen(run: &Run<'_>, site: usize) -> Result<Infallible, Error> {
    loop {
        match hear(run, site, &run.federation.sites[site]).await {
            _ if run.may_be_away(site) => tokio::time::sleep(RETRY).await,
            Ok(()) => {
                return Err(Error::Broken(format!(
                    "the site {} hung up",
                    run.roster.site_name(site)
                )));
            }
            Err(error) => return Err(run.failure(site, &error)),
        }
    }
}

async fn hear(run: &Run<'_>, place: usize, site: &Site) -> Result<(), sublet_client::Error> {
    let decides_demand =
        run.roster.workloads.iter().any(|own| own.home == place && own.sizes_itself());
    let mut stream = site.watch_assignments(None).await?;
    while let Some(news) = stream.message().await.map_err(|status| site.error(status))? {
        let all = news.assignments.into_iter().map(assignment);
        run.observer.lock().told(run.clock.now(), place, all);
        if decides_demand {
            sized::statuses(run, place).await?;
        }
    }
    Ok(())
}

pub(super) fn assignment(told: v1::Assignment) -> Assignment {
    Assignment {
        workload: told.workload.split_once('/').map_or("", |(_, name)| name).into(),
        owner: told.owner.into(),
        node: told.node.into(),
        token: told.token,
        is_usable: told.ready,
        is_leaving: told.leaving,
    }
}
