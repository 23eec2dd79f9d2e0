//! The policy keys that a file sets, each with the policies that would hold without it.

use crate::document::{Item, Value};
use crate::read::{self, Field};
use crate::{Error, Policy, Scenario};

/// Each takes a reading of the whole file.
const MOST_KEYS: usize = 500;
/// For a key that is written with the value that it has anyway: values to try instead.
const ALTERNATIVES: [(&str, [&str; 2]); 10] = [
    ("fair_share", ["false", "true"]),
    ("preempt_local", ["false", "true"]),
    ("reclaim", ["false", "true"]),
    ("repatriate", ["false", "true"]),
    ("break_cycles", ["false", "true"]),
    ("borrow_first", ["false", "true"]),
    ("lender", ["in-order", "most-idle"]),
    ("renew", ["always", "unless-needed"]),
    ("lease", ["20m", "10m"]),
    ("cycle", ["2m", "1m"]),
];

#[derive(Debug, Clone)]
pub struct PolicyKey {
    /// As in `--set`.
    pub name: String,
    /// By the places of a site and a pool, the policies that differ without it.
    changes: Vec<(usize, usize, Policy)>,
}

impl PolicyKey {
    pub fn undone_in(&self, scenario: &Scenario) -> Scenario {
        let mut undone = scenario.clone();
        for (site, pool, policy) in &self.changes {
            undone.sites[*site].pools[*pool].policy = policy.clone();
        }
        undone
    }
}

/// The tables listed under `key`, each with the steps to it.
fn named<'a>(owner: &(Vec<&'a str>, &'a Item), key: &'a str) -> Vec<(Vec<&'a str>, &'a Item)> {
    let Some(Value::List(items)) = owner.1.get(key).map(|item| &item.value) else {
        return Vec::new();
    };
    let entered = |item: &'a Item| Some(([&owner.0[..], &[key, item.name()?]].concat(), item));
    items.iter().filter_map(entered).collect()
}

fn written(document: &Item) -> Vec<(Vec<&str>, &str)> {
    let root = (Vec::new(), document);
    let sites = named(&root, "site");
    let pools: Vec<_> = sites.iter().flat_map(|site| named(site, "pool")).collect();
    let mut keys = Vec::new();
    for (steps, owner) in [root].into_iter().chain(sites).chain(pools) {
        if let Some(Value::Table(entries)) = owner.get("policy").map(|table| &table.value) {
            let steps = [&steps[..], &["policy"]].concat();
            keys.extend(entries.iter().map(|(key, _)| (steps.clone(), key.as_str())));
        }
    }
    keys
}

fn changes(given: &Scenario, edited: &Item) -> Option<Vec<(usize, usize, Policy)>> {
    let edited = read::scenario(&Field::root(edited), true).ok()?;
    let mut changes = Vec::new();
    for (site, (given, edited)) in given.sites.iter().zip(edited.sites).enumerate() {
        let pools = given.pools.iter().zip(edited.pools).enumerate();
        let differing = pools.filter(|(_, (given, edited))| given.policy != edited.policy);
        changes.extend(differing.map(|(pool, (_, edited))| (site, pool, edited.policy)));
    }
    Some(changes)
}

/// It leaves out a key without which the file could not be read.
pub(crate) fn list(document: &Item) -> Result<Vec<PolicyKey>, Error> {
    let given = read::scenario(&Field::root(document), true)?;
    let undo = |(steps, key): (Vec<&str>, &str)| {
        let (name, mut without) = (format!("{}.{key}", steps.join(".")), document.clone());
        without.remove(&steps, key);
        let mut found = changes(&given, &without)?;
        let others = ALTERNATIVES.iter().filter(|(known, _)| *known == key);
        for value in others.flat_map(|(_, values)| values) {
            if found.is_empty() && without.set(&format!("{name}={value}")).is_ok() {
                found = changes(&given, &without)?;
            }
        }
        Some(PolicyKey { name, changes: found })
    };
    Ok(written(document).into_iter().take(MOST_KEYS).filter_map(undo).collect())
}
