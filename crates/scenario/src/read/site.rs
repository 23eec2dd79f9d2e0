//! `[[site]]` tables, with their pools and workloads.

use std::collections::{BTreeMap, BTreeSet};

use super::{Field, costs, jobs, named_tables, operation, policy, queue, quorum};
use crate::document::Value;
use crate::error::{quote, suggest};
use crate::{
    Attribute, Costs, Daemon, Demand, Error, Failures, Hooks, Maintenance, Policy, Pool, Site,
    Workload, hostlist, limits,
};

const DEFAULT_POOL: &str = "default";
/// Keys of a pool, which a site may give for its own `nodes`.
const POOL_KEYS: [&str; 14] = [
    "name",
    "nodes",
    "machine",
    "policy",
    "failures",
    "hooks",
    "driver",
    "lendable",
    "address",
    "costs",
    "maintenance",
    "elastic",
    "out_of_service",
    "down",
];

/// What sites need from the rest of the file, and what they leave to be checked against it.
pub(super) struct Context<'a, 'b> {
    pub policy: Policy,
    pub costs: Costs,
    pub daemon: Daemon,
    pub agreements: jobs::Filed<'a>,
    pub demands: &'b BTreeMap<String, Demand>,
    pub network: &'b crate::Network,
    /// Every node that a disturbance names.
    pub disturbed: Vec<(String, Field<'a>)>,
    /// Every pool that some site declares.
    pub pools: BTreeSet<String>,
    /// Every mention of a peer.
    pub peers: Vec<Field<'a>>,
    /// Every lender that has a price.
    pub lenders: Vec<(String, Field<'a>)>,
    pub without_demand: Option<Error>,
}

/// The names of the pools that a site's table declares, read leniently.
pub(super) fn declared_pools(table: &Field<'_>) -> Vec<String> {
    let pools = table.get("pool").map(|pools| pools.one_or_many()).unwrap_or_default();
    let named = pools.iter().filter_map(|pool| pool.get("name")?.name().ok());
    named
        .chain(table.get("nodes").or(table.get("elastic")).map(|_| DEFAULT_POOL.to_owned()))
        .collect()
}

pub(super) fn site<'a>(
    name: String,
    table: &Field<'a>,
    context: &mut Context<'a, '_>,
) -> Result<Site, Error> {
    table.allow_keys(&[&POOL_KEYS[..], &["daemon", "pool", "workload", "agreement"]].concat())?;
    let shared = Pool {
        name: DEFAULT_POOL.to_owned(),
        nodes: Vec::new(),
        machine: table.optional("machine", machine)?.unwrap_or_default(),
        policy: policy::overlay(&context.policy, table, &mut context.peers)?,
        failures: table.optional("failures", failures)?,
        maintenance: table.optional("maintenance", maintenance)?,
        costs: costs::overlay(&context.costs, table, true, &mut context.lenders)?,
        out_of_service: table.optional("out_of_service", Field::share)?.unwrap_or(0.0),
        lendable: None,
        down: None,
        elastic: false,
        addresses: BTreeMap::new(),
        hooks: operation::hooks(&Hooks::default(), table)?,
    };
    let mut taken = BTreeSet::new();
    let mut pools = Vec::new();
    if let Some(field) = size(table)? {
        let pool = Pool { nodes: nodes(&field, &name, &mut taken)?, ..shared.clone() };
        pools.push(with_node_details(pool, table, context.demands)?);
    } else if let Some(field) =
        ["lendable", "address", "down"].iter().find_map(|key| table.get(key))
    {
        return Err(field.error("this goes with `nodes`; move it into its [[site.pool]]"));
    }
    for (pool_name, table) in named_tables(table, "pool", "[[site.pool]]")? {
        table.allow_keys(&POOL_KEYS)?;
        if pools.iter().any(|pool| pool.name == pool_name) {
            return Err(
                table.error("the site's own `nodes` are this pool; remove one or the other")
            );
        }
        let stem =
            if pool_name == DEFAULT_POOL { name.clone() } else { format!("{name}-{pool_name}") };
        let mut pool = Pool {
            name: pool_name,
            nodes: nodes(
                &size(&table)?.map_or_else(|| table.require("nodes", "16"), Ok)?,
                &stem,
                &mut taken,
            )?,
            policy: policy::overlay(&shared.policy, &table, &mut context.peers)?,
            hooks: operation::hooks(&shared.hooks, &table)?,
            costs: costs::overlay(&shared.costs, &table, true, &mut context.lenders)?,
            maintenance: table.optional("maintenance", maintenance)?.or(shared.maintenance),
            ..shared.clone()
        };
        pool.machine.extend(table.optional("machine", machine)?.unwrap_or_default());
        table.update("out_of_service", &mut pool.out_of_service, Field::share)?;
        table.update("failures", &mut pool.failures, |field| failures(field).map(Some))?;
        pools.push(with_node_details(pool, &table, context.demands)?);
        if taken.len() > limits::NODES {
            return Err(table.error(format!("a scenario may have at most {} nodes", limits::NODES)));
        }
    }
    if pools.is_empty() {
        let remedy = "add nodes = 3 (or 0, if it only borrows), or a [[site.pool]]";
        return Err(table.error(format!("`nodes` is missing; {remedy}")));
    }

    let declared: Vec<String> = pools.iter().map(|pool| pool.name.clone()).collect();
    let mut workloads = Vec::new();
    for (name, table) in named_tables(table, "workload", "[[site.workload]]")? {
        let mut workload = workload(name, &table, &declared, context)?;
        let home = pools.iter().find(|pool| pool.name == workload.pool).unwrap_or(&shared);
        workload.costs = costs::overlay(&home.costs, &table, false, &mut context.lenders)?;
        if !pools.iter().any(|pool| pool.name == workload.pool) {
            pools.push(Pool { name: workload.pool.clone(), ..shared.clone() });
        }
        let is_driven = |pool: &Pool| pool.name == workload.pool && pool.hooks.driver.is_some();
        let sources = [
            ("quorum", workload.quorum.is_some()),
            ("queue", workload.queue.is_some()),
            ("demand_command", workload.demand_command.is_some()),
        ];
        if let Some(source) = sources.into_iter().filter(|it| it.1).find_map(|it| table.get(it.0))
            && pools.iter().any(is_driven)
        {
            return Err(
                source.error("its pool's `driver` sets its demand; remove one or the other")
            );
        }
        if workload.jobs
            && workloads.iter().any(|it: &Workload| it.jobs && it.pool == workload.pool)
        {
            return Err(table.error("only one workload of a pool can have jobs = true"));
        }
        workloads.push(workload);
    }
    if pools.len() > limits::POOLS {
        return Err(table.error(format!("a site may have at most {} pools", limits::POOLS)));
    }
    pools.sort_by(|a, b| a.name.cmp(&b.name));
    for pool in &mut pools {
        // The file's [policy] may list every site, and a site is not its own peer.
        pool.policy.limit(|policy| {
            for peers in [&mut policy.borrow_from, &mut policy.lend_to].into_iter().flatten() {
                peers.retain(|peer| *peer != name);
            }
        });
    }
    let agreements = jobs::plain(jobs::agreements(&context.agreements, table)?);
    Ok(Site {
        name,
        pools,
        workloads,
        agreements,
        daemon: operation::daemon(&context.daemon, table)?,
    })
}

/// The key that says which nodes a pool has or, if it is elastic, can have.
fn size<'a>(table: &Field<'a>) -> Result<Option<Field<'a>>, Error> {
    match (table.get("nodes"), table.get("elastic")) {
        (Some(nodes), Some(_)) => {
            Err(nodes
                .error("an elastic pool has `max` in place of `nodes`; remove one or the other"))
        }
        (_, Some(elastic)) => elastic
            .allow_keys(&["max", "price"])
            .and_then(|()| elastic.require("max", "20"))
            .map(Some),
        (nodes, _) => Ok(nodes),
    }
}

/// Reads the keys that name a pool's own nodes.
fn with_node_details(
    mut pool: Pool,
    table: &Field<'_>,
    demands: &BTreeMap<String, Demand>,
) -> Result<Pool, Error> {
    pool.down = table.optional("down", |field| match demands.get_key_value(&field.text()?) {
        _ if pool.failures.is_some() || pool.maintenance.is_some() => Err(field.error(
            "a recording takes the place of `failures` and `maintenance`; remove one or the other",
        )),
        Some((name, Demand::Trace(trace))) if trace.batch.is_none() => Ok(name.clone()),
        _ => Err(field.expected("the name of a [demand] table that has a `trace` of nodes")),
    })?;
    if let Some(elastic) = table.get("elastic") {
        if pool.hooks.driver.is_some() {
            return Err(elastic
                .error("a driver makes no machines; give this pool driver = \"none\", and hooks"));
        }
        pool.elastic = true;
        elastic.update("price", &mut pool.costs.busy_node, Field::price)?;
    } else if let Some(field) = table
        .get("hooks")
        .and_then(|hooks| hooks.get("create").or(hooks.get("destroy")))
        .filter(|_| table.get("pool").is_none())
    {
        return Err(field.error(
            "this is for an elastic pool; write elastic = { max = N } in place of `nodes`",
        ));
    }

    table.update("address", &mut pool.addresses, |f| operation::addresses(f, &pool.nodes))?;
    if let Some(field) = table.get("lendable") {
        if matches!(field.value(), Value::Number(_)) {
            return Err(field.expected("the nodes' names, or limit their number with max_lend"));
        }
        let names: BTreeSet<String> = node_names(&field)?.into_iter().collect();
        names.iter().try_for_each(|name| operation::known_node(&field, name, &pool.nodes))?;
        pool.policy.limit(|variant| {
            variant.max_lend = Some(variant.max_lend.unwrap_or(u32::MAX).min(names.len() as u32))
        });
        pool.lendable = Some(names.into_iter().collect());
    }
    Ok(pool)
}

fn workload<'a>(
    name: String,
    table: &Field<'a>,
    own_pools: &[String],
    context: &mut Context<'a, '_>,
) -> Result<Workload, Error> {
    table.allow_keys(&[
        "name",
        "demand",
        "pool",
        "priority",
        "penalty",
        "jobs",
        "demand_command",
        "costs",
        "max_borrow",
        "needs",
        "queue",
        "quorum",
    ])?;
    let sources = ["quorum", "queue", "jobs", "demand_command"]
        .into_iter()
        .chain(table.get("quorum").map(|_| "demand"));
    if let [first, second, ..] =
        sources.filter(|key| table.get(key).is_some()).collect::<Vec<_>>()[..]
        && first != "jobs"
    {
        return Err(table.error(format!(
            "`{first}` sets its demand, so it cannot have `{second}` too; remove one"
        )));
    }
    let demand = table.optional("demand", |field| {
        let demand = field.text()?;
        if context.demands.contains_key(&demand) {
            return Ok(demand);
        }
        let remedy = suggest(&demand, context.demands.keys().map(String::as_str));
        Err(field.error(format!(
            "unknown demand {}: it has no [demand] table; {remedy}",
            quote(&demand)
        )))
    })?;
    let is_brokers = |demand: &crate::Demand| matches!(demand, crate::Demand::Trace(trace) if trace.batch.as_ref().is_some_and(|it| it.scheduler == crate::Scheduler::Brokers));
    // The jobs that brokers send it are then its demand.
    let is_sent_jobs = table.optional("jobs", Field::flag)? == Some(true)
        && context.demands.values().any(is_brokers);
    if demand.is_none()
        && table.get("quorum").is_none()
        && !is_sent_jobs
        && context.without_demand.is_none()
    {
        let message = "`demand` is missing, and a prediction needs it; name a [demand] table";
        context.without_demand = Some(table.error(message));
    }
    let pool = match table.get("pool") {
        Some(field) => {
            let pool = field.name()?;
            if !context.pools.contains(&pool) {
                let remedy = suggest(&pool, context.pools.iter().map(String::as_str));
                return Err(field.error(format!("no site has a pool `{pool}`; {remedy}")));
            }
            pool
        }
        None if own_pools.iter().any(|pool| pool == DEFAULT_POOL) => DEFAULT_POOL.to_owned(),
        None => {
            return Err(table.error(format!(
                "`pool` is missing, and this site has no default pool; add pool = \"{}\"",
                own_pools[0]
            )));
        }
    };
    let priority = table.optional("priority", Field::count)?.unwrap_or(1);
    let penalty = table.optional("penalty", Field::price)?.unwrap_or(f64::from(priority));
    let jobs = table.optional("jobs", Field::flag)?.unwrap_or(false);
    let demand_command = table.optional("demand_command", operation::command)?.flatten();
    let max_borrow = table.optional("max_borrow", Field::limit)?.flatten();
    let (needs, costs) = (table.optional("needs", machine)?.unwrap_or_default(), Costs::default());
    let (queue, at_most) = (table.optional("queue", queue::queue)?, BTreeMap::new());
    let mut workload = Workload {
        name,
        demand,
        pool,
        priority,
        penalty,
        costs,
        max_borrow,
        needs,
        at_most,
        queue,
        quorum: None,
        jobs,
        demand_command,
    };
    if let Some(table) = table.get("quorum") {
        workload.quorum =
            Some(quorum::quorum(&table, &mut workload, context.network, &mut context.disturbed)?);
    }
    Ok(workload)
}

/// A count, a list of names or a host list. `taken` holds the site's names so far.
fn nodes(
    field: &Field<'_>,
    stem: &str,
    taken: &mut BTreeSet<String>,
) -> Result<Vec<String>, Error> {
    let mut names = match field.value() {
        Value::Text(text) if text.trim().parse::<f64>().is_ok() => {
            return Err(field.expected("a count without quotes, or a list of names"));
        }
        Value::Text(_) | Value::List(_) => node_names(field)?,
        _ => {
            let count = field.count_up_to(limits::POOL_NODES as u32)?;
            // A node's name starts with a letter or a digit, though a site's need not.
            let lead = if stem.starts_with(['-', '_']) { "n" } else { "" };
            (1..=count).map(|number| format!("{lead}{stem}-{number}")).collect()
        }
    };
    if let Some(name) = names.iter().find(|name| !taken.insert((*name).clone())) {
        return Err(
            field.error(format!("the node `{name}` is listed twice at this site; remove one"))
        );
    }
    if names.iter().any(|name| name.len() > limits::NODE_NAME_BYTES) {
        return Err(field.error("the nodes' names would be too long; list shorter ones"));
    }
    names.sort();
    Ok(names)
}

fn node_names(field: &Field<'_>) -> Result<Vec<String>, Error> {
    let mut names = Vec::new();
    for entry in field.one_or_many() {
        let expanded = hostlist::expand(&entry.text()?).map_err(|message| entry.error(message))?;
        if expanded.is_empty() || !expanded.iter().all(|name| crate::is_node_name(name)) {
            return Err(
                entry.expected("node names of letters and digits, then also `-`, `_` and `.`")
            );
        }
        names.extend(expanded);
        if names.len() > limits::POOL_NODES {
            return Err(
                field.error(format!("a pool may have at most {} nodes", limits::POOL_NODES))
            );
        }
    }
    Ok(names)
}

fn failures(table: &Field<'_>) -> Result<Failures, Error> {
    table.allow_keys(&["up", "down"])?;
    Ok(Failures {
        up: table.require("up", "{ exponential = \"30d\" }")?.time()?,
        down: table.require("down", "{ exponential = \"2h\" }")?.time()?,
    })
}

fn maintenance(table: &Field<'_>) -> Result<Maintenance, Error> {
    table.allow_keys(&["every", "lasts", "first", "nodes"])?;
    let (every, field) =
        (table.require("every", "\"7d\"")?.seconds()?, table.require("lasts", "\"2h\"")?);
    let lasts = field.seconds()?;
    if lasts >= every {
        return Err(field.expected("a time shorter than `every`"));
    }
    let first = table.optional("first", Field::seconds_or_zero)?.unwrap_or(every - lasts);
    Ok(Maintenance { first, every, lasts, nodes: table.optional("nodes", Field::count)? })
}

fn machine(table: &Field<'_>) -> Result<BTreeMap<String, Attribute>, Error> {
    const MOST_BYTES: usize = limits::MACHINE_BYTES;
    let mut attributes = BTreeMap::new();
    for (key, field) in table.entries()? {
        let attribute = match (key, field.value()) {
            _ if !crate::is_name(key) => {
                return Err(field.error("name an attribute with letters, digits, `-` and `_`"));
            }
            ("memory" | "disk", Value::Text(text)) => {
                let size = text.parse::<bytesize::ByteSize>();
                let size = size.map_err(|_| field.expected("a size such as \"512GiB\""))?;
                Attribute::Number(size.as_u64() as f64)
            }
            ("cpu" | "gpu" | "memory" | "disk", _) | (_, Value::Number(_)) => {
                Attribute::Number(field.number()?)
            }
            (_, Value::Text(text)) if !text.contains(char::is_control) => {
                Attribute::Text(text.clone())
            }
            (_, Value::Flag(flag)) => Attribute::Flag(*flag),
            _ => return Err(field.expected("a number, one line of text, true or false")),
        };
        attributes.insert(key.to_owned(), attribute);
    }
    if attributes.iter().map(|(key, value)| key.len() + value.to_string().len()).sum::<usize>()
        > MOST_BYTES
    {
        return Err(table.error(format!("shorten the attributes to {MOST_BYTES} bytes in all")));
    }
    Ok(attributes)
}
