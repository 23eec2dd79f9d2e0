//! From the daemons' accounts to what each workload had and did.

use std::collections::BTreeMap;

use sublet_client::v1;
use sublet_evaluator::replay::Usage;
use sublet_scenario::Scenario;

/// One site's accounts.
#[derive(Debug, Clone)]
pub(crate) struct Readings {
    pub start: v1::GetAccountsResponse,
    pub end: v1::GetAccountsResponse,
    /// Once the moves that were under way at the end are over.
    pub after: v1::GetAccountsResponse,
}

pub(crate) fn workload_names(scenario: &Scenario) -> impl Iterator<Item = String> {
    let sites = scenario.sites.iter();
    sites.flat_map(|site| {
        site.workloads.iter().map(|workload| format!("{}/{}", site.name, workload.name))
    })
}

fn holders(accounts: &v1::GetAccountsResponse) -> BTreeMap<(&str, &str), &v1::HolderAccount> {
    accounts.holders.iter().map(|holder| ((&*holder.workload, &*holder.pool), holder)).collect()
}

/// Shortage is as each workload's home counted it. Holdings and moves are as each owner did.
pub(crate) fn usage(scenario: &Scenario, readings: &[Readings]) -> Usage {
    let index: BTreeMap<String, usize> = workload_names(scenario).zip(0..).collect();
    let specs: Vec<_> = scenario.sites.iter().flat_map(|site| &site.workloads).collect();
    let (mut usage, nothing) = (Usage::zero(scenario), v1::HolderAccount::default());
    for (site, Readings { start, end, after }) in readings.iter().enumerate() {
        let span = (end.clock_seconds - start.clock_seconds) * end.speedup;
        for (first, last) in start.workloads.iter().zip(&end.workloads) {
            if let Some(&index) = index.get(&last.workload) {
                usage.workloads[index].extra = (last.extra_cost - first.extra_cost).max(0.0) / span;
                usage.workloads[index].short =
                    (last.short_node_seconds - first.short_node_seconds).max(0.0) / span;
            }
        }
        let (at_start, afterwards) = (holders(start), holders(after));
        for (key @ (holder, pool), last) in holders(end) {
            let Some(&index) = index.get(holder) else { continue };
            let workload = &mut usage.workloads[index];
            let [first, after] =
                [&at_start, &afterwards].map(|all| *all.get(&key).unwrap_or(&&nothing));
            let moves = last.moves.saturating_sub(first.moves) as f64 / span;
            let ended = after.moves_ended.saturating_sub(first.moves_ended).max(1) as f64;
            *workload.moving.get_or_insert(0.0) +=
                moves * (after.move_seconds - first.move_seconds) / ended;
            let held = (last.node_seconds - first.node_seconds) / span;
            usage.running[site] +=
                held * scenario.sites[site].pool(pool).map_or(0.0, |pool| pool.costs.busy_node);
            if holder.split('/').next() == Some(&end.site) {
                workload.local_moves += moves;
            } else {
                workload.rent += held * specs[index].costs.rent(&end.site);
                workload.remote_moves += moves;
                workload.borrowed += held;
                usage.lent[site] += held;
            }
        }
    }
    usage
}

/// An estimate of the cost per second that delays added: what moves took beyond the scenario's
/// times, and a shortage of `delay` model seconds before each borrowed node.
pub(crate) fn cost_of_delay(scenario: &Scenario, usage: &Usage, delay: f64) -> f64 {
    let workloads = scenario.sites.iter().flat_map(|site| &site.workloads).zip(&usage.workloads);
    let costs = workloads.map(|(workload, usage)| {
        let nominal = usage.nominal_moving(workload);
        let overrun = (usage.moving.unwrap_or(nominal) - nominal)
            .clamp(0.0, (usage.local_moves + usage.remote_moves) * delay);
        workload.penalty * (overrun + usage.remote_moves * delay)
    });
    costs.sum()
}
