//! A workload's `quorum` table, and the `[network]` that it is held against.

use super::Field;
use crate::document::Value;
use crate::{
    Attribute, Bounds, Disturbance, Error, Link, Network, Quorum, Site, Workload, limits, suggest,
};

type Read = fn(&Field<'_>) -> Result<f64, Error>;

fn bandwidth(field: &Field<'_>) -> Result<f64, Error> {
    let Value::Text(text) = field.value() else { return field.number() };
    let units = [("bit/s", 1.0), ("bit", 1.0), ("bps", 1.0), ("b/s", 1.0), ("B/s", 8.0)];
    let bits = |(unit, bits): (&str, f64)| {
        Some(
            text.trim().strip_suffix(unit)?.trim().parse::<bytesize::ByteSize>().ok()?.as_u64()
                as f64
                * bits,
        )
    };
    units
        .into_iter()
        .find_map(bits)
        .ok_or_else(|| field.expected("bits per second, or text such as \"100Mbit\" or \"12MB/s\""))
}

fn size(field: &Field<'_>) -> Result<f64, Error> {
    let Value::Text(text) = field.value() else { return field.number() };
    text.parse::<bytesize::ByteSize>()
        .map(|size| size.as_u64() as f64)
        .map_err(|_| field.expected("a size such as \"512GiB\""))
}

fn share(field: &Field<'_>) -> Result<f64, Error> {
    field
        .number()
        .ok()
        .filter(|number| *number <= 1.0)
        .ok_or_else(|| field.expected("a share from 0 to 1"))
}

fn positive(field: &Field<'_>, read: Read) -> Result<f64, Error> {
    Some(read(field)?)
        .filter(|number| *number > 0.0)
        .ok_or_else(|| field.expected("a value above zero"))
}

/// `[LEAST, MOST]`, or one value: the least where more is better, and else the most.
fn bounds(field: &Field<'_>, read: Read, more_is_better: bool) -> Result<Bounds, Error> {
    match field.one_or_many().iter().map(read).collect::<Result<Vec<_>, _>>()?[..] {
        [least] if more_is_better => Ok(Bounds { least, most: None }),
        [most] => Ok(Bounds { least: 0.0, most: Some(most) }),
        [least, most] if least <= most => Ok(Bounds { least, most: Some(most) }),
        _ => Err(field.expected("one value, or [LEAST, MOST] in that order")),
    }
}

pub(super) fn pair(field: &Field<'_>, example: &str) -> Result<[String; 2], Error> {
    let names: Vec<String> =
        field.list(example)?.iter().map(Field::text).collect::<Result<_, _>>()?;
    names.try_into().map_err(|_| field.error(format!("write two names, as in {example}")))
}

/// Each site that it names is added to `sites`.
pub(super) fn network<'a>(
    table: &Field<'a>,
    sites: &mut Vec<(String, Field<'a>)>,
) -> Result<Network, Error> {
    let link = |table: &Field<'_>, mut link: Link, more: &str| {
        table.allow_keys(&["bandwidth", "delay", "loss", more])?;
        table.update("bandwidth", &mut link.bandwidth, |field| positive(field, bandwidth))?;
        table.update("delay", &mut link.delay, Field::seconds_or_zero)?;
        table.update("loss", &mut link.loss, share).map(|()| link)
    };
    let mut network = Network { usual: link(table, Link::default(), "links")?, links: Vec::new() };
    let tables =
        table.optional("links", |field| field.list("a list of tables"))?.unwrap_or_default();
    if tables.len() > limits::LINKS {
        return Err(table.error(format!("list at most {} links", limits::LINKS)));
    }
    for table in tables {
        let field = table.require("between", "[\"east\", \"west\"]")?;
        let ends = pair(&field, "[\"east\", \"west\"]")?;
        sites.extend(ends.iter().map(|name| (name.clone(), field.clone())));
        network.links.push((ends, link(&table, network.usual, "between")?));
    }
    Ok(network)
}

/// Bounds on a node become the workload's needs. Each node that a disturbance names is added to `nodes`.
pub(super) fn quorum<'a>(
    table: &Field<'a>,
    workload: &mut Workload,
    network: &Network,
    nodes: &mut Vec<(String, Field<'a>)>,
) -> Result<Quorum, Error> {
    table.allow_keys(&[
        "tasks",
        "links",
        "compute",
        "transfer",
        "node",
        "link",
        "credit",
        "avoid_for",
        "reconfigure",
        "steps",
        "noise",
        "disturbances",
    ])?;
    let field = table.require("tasks", "[\"a\", \"b\", \"c\"]")?;
    let tasks: Vec<String> =
        field.list("a list of names")?.iter().map(Field::name).collect::<Result<_, _>>()?;
    if !(1..=limits::TASKS).contains(&tasks.len())
        || (1..tasks.len()).any(|index| tasks[..index].contains(&tasks[index]))
    {
        return Err(field.error(format!("name from 1 to {} tasks, each once", limits::TASKS)));
    }
    let mut links = Vec::<[usize; 2]>::new();
    for field in
        table.optional("links", |field| field.list("a list of pairs of tasks"))?.unwrap_or_default()
    {
        let place = |name: String| {
            tasks.iter().position(|task| *task == name).ok_or_else(|| {
                field.error(format!(
                    "unknown task {}; {}",
                    crate::quote(&name),
                    suggest(&name, tasks.iter().map(String::as_str))
                ))
            })
        };
        let [a, b] = pair(&field, "[\"a\", \"b\"]")?.map(place);
        let (a, b) = (a?, b?);
        if a == b
            || links.contains(&[a, b])
            || links.contains(&[b, a])
            || links.len() == limits::LINKS
        {
            return Err(field.error(format!(
                "list each of at most {} pairs once, with two different tasks",
                limits::LINKS
            )));
        }
        links.push([a, b]);
    }
    let transfer = if links.is_empty() {
        0.0
    } else {
        positive(&table.require("transfer", "\"50MB\"")?, size)?
    };
    let (any, compute) = (Bounds::ANY, table.require("compute", "\"10s\"")?.seconds()?);
    let mut quorum = Quorum {
        tasks,
        links,
        compute,
        transfer,
        free: any,
        bandwidth: any,
        delay: any,
        loss: any,
        credit: 3.0,
        avoid_for: 200,
        reconfigure: true,
        sites: None,
        steps: 200,
        noise: 0.05,
        disturbances: Vec::new(),
        network: network.clone(),
    };
    if let Some(node) = table.get("node") {
        node.allow_keys(&["cpu", "gpu", "memory", "disk", "free"])?;
        node.update("free", &mut quorum.free, |field| bounds(field, share, true))?;
        for (key, field) in node.entries()?.into_iter().filter(|(key, _)| *key != "free") {
            let Bounds { least, most } = bounds(&field, size, true)?;
            workload.needs.insert(key.to_owned(), Attribute::Number(least));
            workload.at_most.extend(most.map(|most| (key.to_owned(), most)));
        }
    }
    if let Some(link) = table.get("link") {
        link.allow_keys(&["bandwidth", "delay", "loss"])?;
        link.update("bandwidth", &mut quorum.bandwidth, |field| bounds(field, bandwidth, true))?;
        link.update("delay", &mut quorum.delay, |field| {
            bounds(field, |value| value.seconds_or_zero(), false)
        })?;
        link.update("loss", &mut quorum.loss, |field| bounds(field, share, false))?;
    }
    let count = |field: &Field<'_>| field.count().map(u64::from);
    table.update("credit", &mut quorum.credit, |field| positive(field, |value| value.number()))?;
    table.update("avoid_for", &mut quorum.avoid_for, count)?;
    table.update("reconfigure", &mut quorum.reconfigure, Field::flag)?;
    table.update("steps", &mut quorum.steps, |field| {
        positive(field, |value| value.count().map(f64::from)).map(|steps| steps as u64)
    })?;
    table.update("noise", &mut quorum.noise, share)?;
    for table in
        table.optional("disturbances", |field| field.list("a list of tables"))?.unwrap_or_default()
    {
        let (field, names, value) = match table.get("link") {
            Some(link) => (
                link.clone(),
                pair(&link, "[\"east/east-1\", \"west/west-1\"]")?.to_vec(),
                ("bandwidth", "\"10Mbit\"", bandwidth as Read),
            ),
            None => table.require("node", "\"east/east-1\"").and_then(|node| {
                Ok((node.clone(), vec![node.text()?], ("free", "0.25", share as Read)))
            })?,
        };
        table.allow_keys(&[
            "step",
            "until",
            if names.len() == 2 { "link" } else { "node" },
            value.0,
        ])?;
        nodes.extend(names.iter().map(|name| (name.clone(), field.clone())));
        let (step, until) =
            (count(&table.require("step", "50")?)?, table.optional("until", count)?);
        quorum.disturbances.push(Disturbance {
            step,
            until,
            nodes: names,
            value: positive(&table.require(value.0, value.1)?, value.2)?,
        });
    }
    Ok(quorum)
}

/// Checks the nodes that disturbances name, in a file that describes their sites.
pub(super) fn check_nodes(sites: &[Site], named: &[(String, Field<'_>)]) -> Result<(), Error> {
    let all = || {
        sites.iter().flat_map(|site| {
            site.pools
                .iter()
                .flat_map(|pool| &pool.nodes)
                .map(|node| format!("{}/{node}", site.name))
        })
    };
    match named.iter().find(|(name, _)| sites.len() > 1 && !all().any(|known| known == *name)) {
        Some((name, field)) => Err(field.error(format!(
            "unknown node {}; write SITE/NODE; {}",
            crate::quote(name),
            suggest(name, all().take(1000).collect::<Vec<_>>().iter().map(String::as_str))
        ))),
        None => Ok(()),
    }
}

/// Gives each quorum its sites: its home, and then each other by name whose links to those so far are within bounds.
pub(super) fn choose_sites(sites: &mut [Site]) {
    let described = sites.to_vec();
    for site in sites {
        for workload in &mut site.workloads {
            let Some(quorum) = &workload.quorum else { continue };
            let named = quorum.network.links.iter().flat_map(|(ends, _)| ends);
            let mut others: Vec<&String> =
                described.iter().map(|other| &other.name).chain(named).collect();
            others.sort();
            let mut chosen = Vec::<String>::new();
            for name in [&site.name].into_iter().chain(others) {
                let pool = described
                    .iter()
                    .find(|other| other.name == *name)
                    .map(|other| other.pool(&workload.pool));
                let has_nodes = pool.is_none_or(|pool| {
                    pool.is_some_and(|described_pool| {
                        !described_pool.nodes.is_empty() && workload.fits(described_pool)
                    })
                });
                let is_lone =
                    pool.flatten().is_some_and(|described_pool| described_pool.nodes.len() == 1);
                let mut ends = chosen.iter().chain((!is_lone).then_some(name));
                if has_nodes
                    && !chosen.contains(name)
                    && ends.all(|other| quorum.admits(quorum.network.link(name, other)))
                {
                    chosen.push(name.clone());
                }
            }
            let is_open = quorum.admits(quorum.network.usual)
                && quorum.network.links.iter().all(|(_, link)| quorum.admits(*link));
            workload
                .quorum
                .iter_mut()
                .for_each(|quorum| quorum.sites = (!is_open).then(|| chosen.clone()));
        }
    }
}
