//! What a scenario describes.

use sublet_scenario::{Demand, Policy, Scenario, Time, format_seconds};

use crate::table::{Table, row};
use crate::{Report, counted, recordings};

pub(crate) fn title(scenario: &Scenario, file: &str) -> String {
    scenario.name.clone().unwrap_or_else(|| file.to_owned())
}

pub(crate) fn size(scenario: &Scenario) -> String {
    let nodes = scenario.sites.iter().flat_map(|site| &site.pools).map(|pool| pool.nodes.len());
    let workloads = scenario.sites.iter().map(|site| site.workloads.len()).sum();
    let sites = counted(scenario.sites.len(), "site");
    format!("{sites}, {} and {}", counted(nodes.sum(), "node"), counted(workloads, "workload"))
}

pub(crate) fn time(time: Time) -> String {
    let mean = format_seconds(time.mean());
    match time {
        Time::Exponential(_) => format!("{mean} (exponential)"),
        Time::Pareto { shape, .. } => format!("{mean} (Pareto {shape})"),
        Time::Weibull { shape, .. } => format!("{mean} (Weibull {shape})"),
        _ => mean,
    }
}

/// The keys that differ from their defaults.
fn policy(policy: &Policy, usual: &Policy) -> String {
    let [ours, usual] =
        [policy, usual].map(|policy| serde_json::to_value(policy).unwrap_or_default());
    let changed =
        ours.as_object().into_iter().flatten().filter(|(key, value)| usual[key] != **value);
    let describe =
        |(key, value): (&String, &serde_json::Value)| match (key.as_str(), &policy.under_load) {
            ("lease", _) => format!("lease = {}", time(policy.lease)),
            ("cycle", _) => format!("cycle = {}", time(policy.cycle)),
            ("under_load", Some(switch)) => {
                format!(
                    "above a load of {}: ({})",
                    switch.above,
                    self::policy(&switch.policy, policy)
                )
            }
            _ => format!(
                "{key} = {}",
                value.as_str().map_or_else(|| value.to_string().replace('"', ""), Into::into)
            ),
        };
    let keys: Vec<String> = changed.map(describe).collect();
    if keys.is_empty() { "defaults".into() } else { keys.join(", ") }
}

fn demand(name: &str, demand: &Demand) -> String {
    match demand {
        Demand::Levels(levels) => {
            let [low, high] = [levels.nodes.iter().min(), levels.nodes.iter().max()]
                .map(|nodes| *nodes.unwrap_or(&0));
            format!("{name}: {low} to {high} nodes, in {}", counted(levels.nodes.len(), "level"))
        }
        Demand::Trace(trace) if let Some(batch) = &trace.batch => {
            let scheduler = serde_json::json!(batch.scheduler);
            format!(
                "{name}: the jobs of {}, by {}, at {} CPUs a node",
                trace.trace,
                scheduler.as_str().unwrap_or_default(),
                trace.per_node
            )
        }
        Demand::Trace(trace) => format!("{name}: {}, at {} per node", trace.trace, trace.per_node),
        _ => name.to_owned(),
    }
}

fn about(scenario: &Scenario) -> Vec<String> {
    let own =
        (!scenario.sites.is_empty()).then(|| format!("A valid scenario, with {}.", size(scenario)));
    let agreements = scenario.sites.iter().filter(|site| !site.agreements.is_empty()).map(|site| {
        let takes_jobs = site.workloads.iter().any(|workload| workload.jobs);
        let idle = if takes_jobs { "" } else { ", but no workload with jobs = true" };
        format!("{} has {}{idle}.", site.name, counted(site.agreements.len(), "usage agreement"))
    });
    let grid = scenario.grid.iter().filter_map(|grid| {
        let (sites, nodes) =
            (counted(grid.sites? as usize, "site"), counted(grid.nodes as usize, "node"));
        Some(format!(
            "A valid grid to emulate, with {sites}, {nodes} and {}.",
            counted(grid.agreements.len(), "usage agreement")
        ))
    });
    let market = scenario.market.iter().map(|market| {
        let pools = scenario.sites.iter().flat_map(|site| &site.pools);
        let selling = match pools.filter(|pool| pool.policy.reserve_price.is_some()).count() {
            0 => "but no pool has a reserve_price, so nothing is sold".into(),
            pools => format!("with {} on sale", counted(pools, "pool")),
        };
        format!(
            "A {} market clears every {}, {selling}.",
            serde_json::json!(market.mechanism).as_str().unwrap_or_default(),
            format_seconds(market.clear_every)
        )
    });
    own.into_iter().chain(market).chain(agreements).chain(grid).collect()
}

pub fn scenario(scenario: &Scenario, file: &str) -> Report {
    let pools =
        scenario.sites.iter().flat_map(|site| site.pools.iter().map(move |pool| (site, pool)));
    let pools = pools.map(|(site, pool)| {
        let failures = pool
            .failures
            .map(|failures| format!("up {}, down {}", time(failures.up), time(failures.down)));
        let hooks = &pool.hooks;
        let hooks = [
            &hooks.release,
            &hooks.assign,
            &hooks.check,
            &hooks.adopt,
            &hooks.attach,
            &hooks.detach,
            &hooks.create,
            &hooks.destroy,
        ];
        let hooks = hooks
            .into_iter()
            .zip(["release", "assign", "check", "adopt", "attach", "detach", "create", "destroy"]);
        let hooks: Vec<&str> =
            hooks.filter(|(command, _)| command.is_some()).map(|(_, name)| name).collect();
        let driver =
            pool.hooks.driver.as_ref().map(|driver| format!("the {} driver", driver.kind.name()));
        let hooks = (!hooks.is_empty()).then(|| hooks.join(", ")).or(driver);
        row![
            &site.name,
            &pool.name,
            pool.nodes.len() as u64,
            policy(&pool.policy, &Policy::default()),
            failures,
            hooks
        ]
    });
    let workloads = scenario
        .sites
        .iter()
        .flat_map(|site| site.workloads.iter().map(move |workload| (site, workload)));
    let workloads = workloads.map(|(site, workload)| {
        let model = workload
            .demand
            .as_ref()
            .and_then(|name| Some(demand(name, scenario.demands.get(name)?)));
        let model = match (&workload.queue, &workload.quorum) {
            (Some(queue), _) => Some(format!(
                "a queue of 1 to {} nodes{}",
                queue.max,
                model
                    .map(|description| format!(
                        "; jobs from {}",
                        description.replace(" nodes", "").replace("per node", "per job")
                    ))
                    .unwrap_or_default()
            )),
            (_, Some(quorum)) => Some(format!(
                "a quorum for {}, at {}",
                counted(quorum.tasks.len(), "task"),
                quorum.sites.as_ref().map_or("any site".into(), |sites| sites.join(", "))
            )),
            _ => model,
        };
        let name = format!("{}/{}", site.name, workload.name);
        row![name, &workload.pool, workload.priority, workload.penalty, model]
    });
    let (costs, lasts) =
        (&scenario.costs, scenario.recordings.as_ref().map(|recordings| recordings.duration));
    let mut notes = vec![format!(
        "A borrowed node costs {} a second. A move takes {} at home and {} elsewhere.",
        crate::table::figure(costs.remote_node),
        format_seconds(costs.local_move),
        format_seconds(costs.remote_move)
    )];
    notes.extend(
        lasts.map(|lasts| format!("The recordings run together for {}.", format_seconds(lasts))),
    );
    notes.extend(
        scenario
            .unpredictable
            .as_ref()
            .map(|why| format!("It can be served, but not predicted: {why}")),
    );
    Report {
        title: title(scenario, file),
        about: about(scenario),
        tables: [
            Table::new(
                "pools",
                "Pools",
                &["site", "pool", "nodes", "policy", "failures", "hooks"],
                pools,
            )
            .tidy(),
            Table::new(
                "workloads",
                "Workloads",
                &["workload", "pool", "priority", "penalty", "demand"],
                workloads,
            )
            .tidy(),
        ]
        .into_iter()
        .chain(scenario.recordings.iter().flat_map(recordings::tables))
        .collect(),
        listing: scenario.recordings.as_ref().map(recordings::plots).unwrap_or_default(),
        notes,
        ..Report::default()
    }
}
