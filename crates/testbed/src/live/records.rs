//! What the daemons themselves recorded of a run.

use futures_util::future::try_join_all;
use sublet_client::{Site, v1};
use sublet_ledger::Gist;
use sublet_proto::message;
use sublet_results::Happening;
use sublet_validation::{Books, Roster};

use super::Run;
use crate::Error;

const PAGE: u32 = 5_000;

/// With a `sign` of -1 for a reading at the start, and of 1 for one at the end.
pub(super) fn add_accounts(
    books: &mut Books,
    roster: &Roster<'_>,
    sign: f64,
    accounts: &v1::GetAccountsResponse,
) {
    for own in &accounts.workloads {
        let Some(workload) = roster.workload(&own.workload) else { continue };
        books.add_own(workload, sign, own.short_node_seconds, own.borrowed_node_seconds);
    }
    for holder in &accounts.holders {
        let Some(workload) = roster.workload(&holder.workload) else { continue };
        let is_home = roster.site_name(roster.workloads[workload].home) == accounts.site;
        books.add_holder(workload, sign, is_home, holder.node_seconds, holder.moves);
    }
}

/// Oldest first, as far back as the site keeps them.
async fn since_reset(site: &Site) -> Result<Vec<v1::Decision>, sublet_client::Error> {
    let mut lines = Vec::<v1::Decision>::new();
    loop {
        let before = lines.last().map_or(0, |oldest| oldest.sequence);
        let request = message!(v1::ListDecisionsRequest { limit: PAGE, before });
        let page = site.call(async |mut grpc| grpc.list_decisions(request).await).await?.decisions;
        let is_of_the_run = |line: &v1::Decision| {
            Gist::of(&line.action, &line.reason) != Some(Gist::Reset)
                && (before == 0 || line.sequence < before)
        };
        let known = lines.len();
        lines.extend(page.into_iter().rev().take_while(is_of_the_run));
        if lines.len() - known < PAGE as usize {
            lines.reverse();
            return Ok(lines);
        }
    }
}

/// Their times are by the sites' wall clocks, which are taken to agree with this machine's.
pub(super) async fn decisions(run: &Run<'_>) -> Result<Vec<Happening>, Error> {
    let (wall, now) = (jiff::Timestamp::now(), run.clock.now());
    let read = async |(place, site): (usize, &Site)| {
        let lines = since_reset(site).await.map_err(|error| run.failure(place, &error))?;
        let happening =
            |v1::Decision { time, action, node, workload, peer, token, reason, .. }| {
                let ago = wall.duration_since(time.parse().ok()?).as_secs_f64() * run.plan.speedup;
                let (time, site) = (now - ago, run.roster.site_name(place).to_owned());
                Some(Happening { time, site, action, workload, node, peer, token, detail: reason })
            };
        Ok::<_, Error>(lines.into_iter().filter_map(happening).collect::<Vec<_>>())
    };
    Ok(try_join_all(run.federation.sites.iter().enumerate().map(read)).await?.concat())
}
