//! From a document to a checked [`Scenario`].

mod batch;
mod costs;
mod demand;
mod driver;
mod experiment;
mod field;
mod jobs;
mod market;
mod operation;
mod policy;
mod queue;
mod quorum;
mod site;
mod warnings;

use std::collections::BTreeMap;

pub(crate) use field::Field;

use crate::error::suggest;
use crate::{Alignment, Costs, Daemon, Error, Policy, Scenario, limits};

pub(crate) fn scenario(root: &Field<'_>, for_daemon: bool) -> Result<Scenario, Error> {
    root.allow_keys(&[
        "name",
        "costs",
        "policy",
        "daemon",
        "demand",
        "site",
        "align_traces",
        "agreement",
        "grid",
        "load",
        "finish_moves",
        "network",
        "market",
        "economy",
        "experiment",
        "warm_up",
        "period",
    ])?;
    root.optional("period", period)?;
    let mut demands = BTreeMap::new();
    for (name, table) in root.optional("demand", Field::entries)?.unwrap_or_default() {
        demands.insert(name.to_owned(), demand::demand(&table)?);
    }

    let tables = named_tables(root, "site", "[[site]]")?;
    let agreements = jobs::agreements(&Vec::new(), root)?;
    let grid = root.optional("grid", |table| jobs::grid(table, jobs::plain(agreements.clone())))?;
    let economy = root.optional("economy", market::economy)?;
    let made_up = economy.is_some() || grid.as_ref().is_some_and(|grid| grid.sites.is_some());
    if !(usize::from(!made_up)..=limits::SITES).contains(&tables.len()) {
        let (found, most) = (tables.len(), limits::SITES);
        return Err(root.error(format!("has {found} sites; give from 1 to {most} [[site]] tables")));
    }
    let mut peers = Vec::new();
    let mut lenders = Vec::new();
    let network =
        root.optional("network", |table| quorum::network(table, &mut lenders))?.unwrap_or_default();
    let market = root.optional("market", |table| market::market(table, &mut lenders))?;
    let experiment =
        root.optional("experiment", |table| experiment::experiment(table, &mut lenders))?;
    let mut context = site::Context {
        network: &network,
        disturbed: Vec::new(),
        costs: costs::overlay(&Costs::default(), root, true, &mut lenders)?,
        lenders,
        policy: policy::overlay(&Policy::default(), root, &mut peers)?,
        daemon: operation::daemon(&Daemon::default(), root)?,
        agreements,
        demands: &demands,
        pools: tables.values().flat_map(site::declared_pools).collect(),
        peers,
        without_demand: None,
    };
    let (mut sites, mut nodes, mut workloads) = (Vec::new(), 0, 0);
    for (name, table) in &tables {
        let site = site::site(name.clone(), table, &mut context)?;
        nodes += site.pools.iter().map(|pool| pool.nodes.len()).sum::<usize>();
        workloads += site.workloads.len();
        if nodes > limits::NODES || workloads > limits::WORKLOADS {
            return Err(table.error(format!(
                "a scenario may have at most {} nodes and {} workloads; split it",
                limits::NODES,
                limits::WORKLOADS
            )));
        }
        sites.push(site);
    }

    quorum::check_nodes(&sites, &context.disturbed)?;
    if sites.iter().flat_map(|site| &site.workloads).any(|workload| workload.quorum.is_some()) {
        quorum::choose_sites(&mut sites);
    }
    if market.is_none()
        && let Some(site) = sites
            .iter()
            .find(|site| site.pools.iter().any(|pool| pool.policy.reserve_price.is_some()))
    {
        return Err(tables[&site.name].error(
            "it has a reserve_price, and so only sells; add a [market] table, or remove that key",
        ));
    }
    let peers = context.peers.iter().map(|peer| Ok((peer.name()?, peer.clone())));
    let undescribed = undescribed_peer(
        &peers.chain(context.lenders.into_iter().map(Ok)).collect::<Result<Vec<_>, Error>>()?,
        &tables,
    );
    let unpredictable = match undescribed {
        // Only a file for one daemon leaves its peers out. In any other it is a slip.
        Some(error) if sites.len() > 1 && !for_daemon => return Err(error),
        _ if sites.is_empty() => {
            Some(root.error("has no sites; run it with `sublet grid` or `sublet economy`"))
        }
        _ => undescribed.or(context.without_demand),
    };
    let warnings = warnings::of(&sites, market.as_ref(), &context.costs);
    let mut scenario = Scenario {
        warm_up: root.optional("warm_up", Field::seconds_or_zero)?.unwrap_or(0.0),
        name: root.optional("name", Field::text)?,
        costs: context.costs,
        network: network.clone(),
        market,
        economy,
        experiment: experiment.unwrap_or_default(),
        finish_moves: root.optional("finish_moves", Field::flag)?.unwrap_or(false),
        align_traces: root.optional("align_traces", |field| {
            field.choice(&[("clock", Alignment::Clock), ("start", Alignment::Start)])
        })?,
        demands,
        warnings,
        sites,
        grid,
        recordings: None,
        unpredictable,
    };
    batch::check(&scenario, root)?;
    scenario.warnings.extend(batch::warnings(&scenario));
    Ok(scenario)
}

/// The factors of the `load` table: of the mean, and of the variance.
pub(crate) fn load(table: &Field<'_>) -> Result<[f64; 2], Error> {
    table.allow_keys(&["mean", "variance"])?;
    let factor =
        |key| {
            table.optional(key, |field| {
                field.number().ok().filter(|number| *number <= 1000.0).ok_or_else(|| {
                    field.expected("a factor from 0 to 1000, such as 1.2 for 20% more")
                })
            })
        };
    Ok([factor("mean")?.unwrap_or(1.0), factor("variance")?.unwrap_or(1.0)])
}

/// The instants of the `period` table, in seconds since 1970.
pub(crate) fn period(table: &Field<'_>) -> Result<(f64, f64), Error> {
    table.allow_keys(&["from", "to"])?;
    let instant = |key| {
        let field = table.require(key, "\"2026-03-01\"")?;
        let date = field.text().ok().and_then(|text| crate::trace::typed_date(&text));
        date.ok_or_else(|| {
            field.expected("a date such as \"2026-03-01\" or \"2026-03-01T12:00:00Z\"")
        })
    };
    let (from, to) = (instant("from")?, instant("to")?);
    let is_sound = (limits::SHORTEST_TIME..=limits::LONGEST_TIME).contains(&(to - from));
    is_sound
        .then_some((from, to))
        .ok_or_else(|| table.error("`to` must be after `from`, by up to 100 years"))
}

fn undescribed_peer(
    peers: &[(String, Field<'_>)],
    sites: &BTreeMap<String, Field<'_>>,
) -> Option<Error> {
    let (name, peer) = peers.iter().find(|(name, _)| !sites.contains_key(name))?;
    let remedy = match sites.len() {
        1 => "a prediction needs its [[site]] in this file".to_owned(),
        _ => suggest(name, sites.keys().map(String::as_str)),
    };
    Some(peer.error(format!("unknown site `{name}`; {remedy}")))
}

/// The tables listed under `key`, by their names, which must differ.
fn named_tables<'a>(
    owner: &Field<'a>,
    key: &str,
    header: &str,
) -> Result<BTreeMap<String, Field<'a>>, Error> {
    let mut tables = BTreeMap::new();
    let wanted = format!("{header}, with double brackets, above each one");
    for table in owner.optional(key, |field| field.list(&wanted))?.unwrap_or_default() {
        let entries = table.entries()?;
        if table.get("name").is_none()
            && let Some((_, slip)) = entries
                .iter()
                .find(|(key, _)| strsim::osa_distance(&key.to_lowercase(), "name") <= 1)
        {
            return Err(slip.error("unknown key; did you mean `name`?"));
        }
        let field = table.require("name", "\"east\"")?;
        if tables.insert(field.name()?, table).is_some() {
            return Err(field.error(format!("another {key} has this name; rename one of them")));
        }
    }
    Ok(tables)
}
