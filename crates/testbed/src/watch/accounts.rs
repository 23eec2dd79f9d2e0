//! From the daemons' accounts to what each workload had and did.

use std::collections::BTreeMap;

use sublet_client::v1;
use sublet_evaluator::replay::Usage;
use sublet_validation::Roster;

fn holders(accounts: &v1::GetAccountsResponse) -> BTreeMap<(&str, &str), &v1::HolderAccount> {
    accounts.holders.iter().map(|holder| ((&*holder.workload, &*holder.pool), holder)).collect()
}

/// Shortage is as each workload's home counted it. Holdings and moves are as each owner did.
pub(crate) fn usage(
    roster: &Roster<'_>,
    start: &[v1::GetAccountsResponse],
    end: &[v1::GetAccountsResponse],
) -> Usage {
    let scenario = roster.scenario;
    let (mut usage, nothing) = (Usage::zero(scenario), v1::HolderAccount::default());
    for (site, (start, end)) in start.iter().zip(end).enumerate() {
        let span = (end.clock_seconds - start.clock_seconds) * end.speedup;
        for (first, last) in start.workloads.iter().zip(&end.workloads) {
            if let Some(index) = roster.workload(&last.workload) {
                usage.workloads[index].extra = (last.extra_cost - first.extra_cost).max(0.0) / span;
                usage.workloads[index].short =
                    (last.short_node_seconds - first.short_node_seconds).max(0.0) / span;
            }
        }
        let at_start = holders(start);
        for (key @ (holder, pool), last) in holders(end) {
            let Some(index) = roster.workload(holder) else { continue };
            let workload = &mut usage.workloads[index];
            let (first, costs) =
                (*at_start.get(&key).unwrap_or(&&nothing), &roster.workloads[index].spec.costs);
            let is_home = roster.workloads[index].home == site;
            let moves = last.moves.saturating_sub(first.moves) as f64 / span;
            let ended = last.moves_ended.saturating_sub(first.moves_ended) as f64;
            let nominal = ended * costs.move_time(!is_home, false);
            workload.overrun += (last.move_seconds - first.move_seconds - nominal) / span;
            let held = (last.node_seconds - first.node_seconds) / span;
            usage.running[site] +=
                held * scenario.sites[site].pool(pool).map_or(0.0, |pool| pool.costs.busy_node);
            if is_home {
                workload.local_moves += moves;
            } else {
                workload.rent += held * costs.rent(&end.site);
                workload.remote_moves += moves;
                workload.borrowed += held;
                usage.lent[site] += held;
            }
        }
    }
    usage
}
