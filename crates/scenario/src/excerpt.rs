//! The part of a scenario file that a site gives out with its history.
//!
//! Keys are listed to be kept, so that a new one which holds a secret stays at home.

use toml::{Table, Value};

const OF_FILE: [&str; 5] = ["name", "costs", "policy", "finish_moves", "market"];
const OF_POOL: [&str; 7] = ["name", "nodes", "elastic", "machine", "policy", "costs", "lendable"];
const OF_WORKLOAD: [&str; 7] =
    ["name", "pool", "priority", "penalty", "costs", "max_borrow", "needs"];
const OF_QUEUE: [&str; 4] = ["scheduler", "order", "schedule_every", "guest_jobs"];

fn only(table: &Value, keys: &[&str]) -> Table {
    keys.iter().filter_map(|key| Some(((*key).to_owned(), table.get(key)?.clone()))).collect()
}

fn listed<'a>(table: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    table.get(key).and_then(Value::as_array).into_iter().flatten()
}

fn text<'a>(table: &'a Value, key: &str) -> Option<&'a str> {
    table.get(key)?.as_str()
}

fn pool(table: &Value) -> Table {
    let hooks =
        table.get("hooks").map(|hooks| only(hooks, &["notice"])).filter(|kept| !kept.is_empty());
    only(table, &OF_POOL)
        .into_iter()
        .chain(hooks.map(|kept| ("hooks".into(), kept.into())))
        .collect()
}

/// How a workload's jobs are scheduled is under `demand."SITE/WORKLOAD"`, which names no recording.
pub(crate) fn of(file: &str, name: &str) -> Option<String> {
    let file = Value::Table(file.parse().ok()?);
    let whole = listed(&file, "site").find(|site| text(site, "name") == Some(name))?;
    let mut pools = Vec::from_iter(listed(whole, "pool").map(|table| Value::from(pool(table))));
    let (mut workloads, mut queues) = (Vec::new(), Table::new());
    for workload in listed(whole, "workload") {
        // A pool that it only borrows in is declared by a peer, which a replay may lack.
        let has_default = whole.get("nodes").or(whole.get("elastic")).is_some();
        if let Some(wanted) =
            text(workload, "pool").filter(|pool| !(*pool == "default" && has_default))
            && pools.iter().all(|pool| text(pool, "name") != Some(wanted))
        {
            pools.push(
                Table::from_iter([
                    ("name".to_owned(), wanted.into()),
                    ("nodes".to_owned(), 0.into()),
                ])
                .into(),
            );
        }
        let demand = text(workload, "demand").and_then(|demand| file.get("demand")?.get(demand));
        let is_own_queue = |demand: &&Value| {
            text(demand, "scheduler")
                .is_some_and(|kind| ["easy", "fcfs"].contains(&&*kind.to_lowercase()))
        };
        if let Some(demand) = demand.filter(is_own_queue) {
            queues.insert(
                format!("{name}/{}", text(workload, "name")?),
                only(demand, &OF_QUEUE).into(),
            );
        }
        workloads.push(Value::from(only(workload, &OF_WORKLOAD)));
    }
    let (mut kept, mut site) = (only(&file, &OF_FILE), pool(whole));
    let lists =
        [("pool", pools), ("workload", workloads)].into_iter().filter(|(_, list)| !list.is_empty());
    site.extend(lists.map(|(key, list)| (key.to_owned(), Value::Array(list))));
    kept.extend((!queues.is_empty()).then(|| ("demand".to_owned(), Value::Table(queues))));
    kept.insert("site".into(), vec![site].into());
    Some(kept.to_string())
}

#[test]
fn commands_addresses_comments_and_other_sites_stay_at_home() {
    let file = "policy.lease = 60 # secret
        [[site]]
        name = 'east'
        nodes = 2
        address = 'secret-{node}'
        hooks = { assign = 'secret', notice = 5 }
        pool = [{ name = 'gpu', nodes = 1, driver = { kind = 'slurm', config = 'secret' } }]
        workload = [{ name = 'shop', priority = 3, demand_command = 'secret' }]
        [[site]]
        name = 'secret'
        nodes = 1";
    let excerpt = crate::Loader::new().set("site.east.nodes=7").excerpt(file, "east").unwrap();
    assert!(!excerpt.contains("secret"), "{excerpt}");
    let site = &crate::Loader::new().for_daemon().parse(&excerpt, "east.toml").unwrap().sites[0];
    let (pool, workload) = (&site.pools[0], &site.workloads[0]);
    assert_eq!(
        (pool.nodes.len(), pool.hooks.notice, pool.policy.lease.mean(), workload.priority),
        (7, 5.0, 60.0, 3)
    );
}
