//! What a file may say, but probably does not mean.

use std::collections::BTreeSet;

use crate::{Costs, Market, Rule, Site, quote, suggest};

pub(super) fn of(sites: &[Site], market: Option<&Market>, costs: &Costs) -> Vec<String> {
    let too_slow = market.filter(|terms| terms.deliver_within <= costs.remote_move).map(|_| {
        "market.deliver_within is no longer than costs.remote_move, so bids will be refunded".into()
    });
    let unmodelled = sites.iter().flat_map(unmodelled);
    unmodelled.chain(unserved(sites)).chain(unknown_names(sites)).chain(too_slow).collect()
}

/// Settings that change what a daemon decides, but that a prediction follows only roughly.
fn unmodelled(site: &Site) -> Vec<String> {
    let name = &site.name;
    let caps = (!site.daemon.priority_caps.is_empty())
        .then(|| format!("{name} has priority_caps, which predictions leave out"));
    let trial = site.pools.iter().any(|pool| pool.lendable.is_some()).then(|| {
        format!("{name} lends only its `lendable` nodes, which predictions treat as a max_lend")
    });
    caps.into_iter().chain(trial).collect()
}

/// Workloads whose needs no pool in the file meets.
fn unserved(sites: &[Site]) -> Vec<String> {
    let all =
        sites.iter().flat_map(|site| site.workloads.iter().map(move |workload| (site, workload)));
    let fits = |workload: &crate::Workload| {
        sites
            .iter()
            .filter_map(|site| site.pool(&workload.pool))
            .any(|pool| !pool.nodes.is_empty() && workload.fits(pool))
    };
    let unserved = all.filter(|(_, workload)| !workload.needs.is_empty() && !fits(workload));
    unserved
        .map(|(site, workload)| {
            format!("no `machine` in this file meets the needs of {}/{}", site.name, workload.name)
        })
        .collect()
}

fn rules(site: &Site) -> impl Iterator<Item = &Rule> {
    let costs = site.workloads.iter().filter_map(|workload| workload.costs.extra.as_ref());
    site.pools.iter().flat_map(|pool| pool.policy.all_rules()).chain(costs)
}

/// A slip in `peer.name != "west"` would lend to west. A file of one site leaves its peers out.
fn unknown_names(sites: &[Site]) -> Vec<String> {
    let compared: BTreeSet<_> = sites.iter().flat_map(rules).flat_map(Rule::names).collect();
    let unknown = |(variable, name): (&str, &str)| {
        let known: BTreeSet<&str> = match variable {
            "workload.name" => sites
                .iter()
                .flat_map(|site| &site.workloads)
                .map(|workload| &*workload.name)
                .collect(),
            _ => sites.iter().map(|site| &*site.name).collect(),
        };
        (sites.len() > 1 && !known.contains(name)).then(|| {
            let remedy = suggest(name, known);
            format!(
                "a rule holds {variable} against {}, which this file lacks; {remedy}",
                quote(name)
            )
        })
    };
    compared.into_iter().filter_map(unknown).collect()
}
