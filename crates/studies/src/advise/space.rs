//! The settings that are tried when the user names none.

use std::collections::BTreeSet;

use sublet_scenario::{Axis, Scenario};

/// With more sites than this, a key for each would leave no tries for the rest.
const MOST_SITES_APART: usize = 6;

fn listed(values: BTreeSet<u32>) -> String {
    values.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
}

/// Only keys that can make a difference to this scenario. Where it must be fair, a site may need its own.
pub(super) fn usual_axes(scenario: &Scenario, is_fair: bool) -> Vec<Axis> {
    let workloads = || scenario.sites.iter().flat_map(|site| &site.workloads);
    let priorities: BTreeSet<u32> = workloads().map(|workload| workload.priority).collect();
    let pools = scenario.sites.iter().flat_map(|site| &site.pools);
    let largest = pools.map(|pool| pool.nodes.len() as u32).max().unwrap_or(0);
    let thresholds = priorities.iter().skip(1).step_by(1 + priorities.len() / 5);
    let reserves = listed([0, 1, largest / 20, largest / 5].into());
    let (has_jobs, has_ranks) = (scenario.has_jobs(), priorities.len() > 1);
    let keys = [
        ("max_borrow=none,0".to_owned(), true),
        ("reclaim=true,false,always".into(), true),
        ("renew=unless-needed,unless-outranked,always".into(), true),
        ("repatriate=true,false".into(), true),
        ("break_cycles=true,false".into(), true),
        (
            "preempt_local=true,false".into(),
            scenario.sites.iter().any(|site| site.workloads.len() > 1),
        ),
        ("borrow_first=true,false".into(), true),
        ("lender=most-idle,in-order".into(), scenario.sites.len() > 2),
        (
            format!("borrow_threshold={}", listed(thresholds.copied().chain([0]).collect())),
            has_ranks,
        ),
        (format!("reserve={reserves}"), true),
        ("donate_below=1,0.9,0.7".into(), true),
        ("linger=0,10m".into(), has_jobs),
        ("reclaim_after=0,1h,4h".into(), has_jobs),
        ("fair_share=true,false".into(), has_jobs && scenario.sites.len() > 2),
    ];
    let shared =
        keys.into_iter().filter(|(_, matters)| *matters).map(|(key, _)| format!("policy.{key}"));
    let apart =
        scenario.sites.iter().filter(|_| is_fair && scenario.sites.len() <= MOST_SITES_APART);
    let apart = apart.flat_map(|site| {
        ["reclaim=always".to_owned(), format!("reserve={reserves}")]
            .map(|key| format!("site.{}.policy.{key}", site.name))
    });
    shared.chain(apart).flat_map(|key| key.parse()).collect()
}

/// Whether a site with no sharing is the same whatever this setting says.
pub(super) fn is_only_about_lending(setting: &str) -> bool {
    let key = setting.split('=').next().unwrap_or_default();
    let at_home =
        ["preempt_local", "fair_share", "keep", "victim_score", "under_load", "average_over"];
    let has = |name: &str| key.split('.').any(|step| step == name);
    has("guest_jobs") || has("policy") && !key.ends_with("policy") && !at_home.into_iter().any(has)
}
