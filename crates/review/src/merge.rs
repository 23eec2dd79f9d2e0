//! One scenario from the excerpts that sites give of theirs.

use toml::{Table, Value};

use crate::{Error, History};

/// Tables that a site's own overrides key by key.
const INHERITED: [&str; 2] = ["costs", "policy"];
const NESTED: [&str; 2] = ["under_load", "remote_node_from"];

/// Sites, each with a key of `[policy]` that has gone into its own table.
pub(crate) type Moved = Vec<(String, String)>;

pub(crate) fn table<'a>(owner: &'a mut Table, key: &str) -> Option<&'a mut Table> {
    owner.entry(key).or_insert_with(|| Table::new().into()).as_table_mut()
}

pub(crate) fn tables<'a>(
    owner: &'a mut Table,
    key: &str,
) -> impl Iterator<Item = &'a mut Table> + use<'a> {
    owner
        .get_mut(key)
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
        .filter_map(Value::as_table_mut)
}

fn inherit(own: &mut Table, above: Table) {
    for (key, value) in above {
        match (own.get_mut(&key), value) {
            (Some(Value::Table(own)), Value::Table(above)) if NESTED.contains(&&*key) => {
                inherit(own, above)
            }
            (Some(_), _) => {}
            (None, value) => _ = own.insert(key, value),
        }
    }
}

/// Takes out every mention of a site that is not there.
fn keep_peers(owner: &mut Table, is_there: &impl Fn(&str) -> bool) {
    for (key, value) in
        owner.iter_mut().filter(|(key, _)| !["machine", "needs"].contains(&key.as_str()))
    {
        match (key.as_str(), &mut *value) {
            ("borrow_from" | "lend_to", Value::Array(names)) => {
                names.retain(|name| name.as_str().is_some_and(is_there))
            }
            ("borrow_from" | "lend_to", Value::String(name))
                if !name.eq_ignore_ascii_case("all") && !is_there(name) =>
            {
                *value = Value::Array(Vec::new());
            }
            ("remote_node_from" | "allowances", Value::Table(by_site)) => {
                by_site.retain(|name, _| is_there(name))
            }
            (_, Value::Table(inner)) => keep_peers(inner, is_there),
            (_, Value::Array(items)) => items
                .iter_mut()
                .filter_map(Value::as_table_mut)
                .for_each(|inner| keep_peers(inner, is_there)),
            _ => {}
        }
    }
}

/// What all the files say alike stays at the top, where `advise` can vary it. The rest goes into each site's own table.
pub(crate) fn merged(history: &History) -> Result<(Table, Moved), Error> {
    let read = |site: &crate::history::SiteHistory| {
        site.about.scenario.parse().map_err(|error| {
            Error::Failed(format!("the scenario of {} cannot be read: {error}", site.about.site))
        })
    };
    let files: Vec<Table> = history.sites.iter().map(read).collect::<Result<_, _>>()?;
    let (mut whole, moved) = merge(files);
    keep_peers(&mut whole, &|name| history.has(name));
    Ok((whole, moved))
}

fn merge(mut files: Vec<Table>) -> (Table, Moved) {
    let mut moved = Moved::new();
    let (mut whole, mut sites) = (Table::new(), Vec::<Value>::new());
    for name in INHERITED {
        let mut common =
            files.first_mut().and_then(|file| table(file, name)).cloned().unwrap_or_default();
        common.retain(|key, value| {
            files.iter().all(|file| file.get(name).and_then(|own| own.get(key)) == Some(value))
        });
        for file in &mut files {
            let Some(Value::Table(mut rest)) = file.remove(name) else { continue };
            rest.retain(|key, _| !common.contains_key(key));
            for site in tables(file, "site").filter(|_| !rest.is_empty()) {
                let site_name =
                    site.get("name").and_then(Value::as_str).unwrap_or_default().to_owned();
                let Some(own) = table(site, name) else { continue };
                let keys = rest.keys().filter(|key| name == "policy" && !own.contains_key(*key));
                moved.extend(keys.map(|key| (site_name.clone(), key.clone())));
                inherit(own, rest.clone());
            }
        }
        whole.extend((!common.is_empty()).then(|| (name.to_owned(), common.into())));
    }
    for (key, value) in files.into_iter().flatten() {
        match (key.as_str(), value) {
            ("site", Value::Array(own)) => sites.extend(own),
            ("demand", Value::Table(queues)) => {
                table(&mut whole, "demand").into_iter().for_each(|all| all.extend(queues.clone()))
            }
            (_, value) => _ = whole.entry(key).or_insert(value),
        }
    }
    whole.insert("site".into(), sites.into());
    (whole, moved)
}

#[test]
fn each_site_keeps_its_own_policy_and_only_the_peers_that_are_there() {
    let files = [
        "policy = { lease = 60, reserve = 1, max_lend = 3, lend_to = ['west', 'north'] }
         site = [{ name = 'east', nodes = 2, policy.max_lend = 2, costs.remote_node_from = { north = 1, west = 2 } }]",
        "policy = { lease = 60, borrow_from = 'north' }
         site = [{ name = 'west', nodes = 2 }]",
    ];
    let (mut whole, moved) = merge(files.map(|text| text.parse().unwrap()).into());
    assert_eq!(
        Vec::from_iter(moved.iter().map(|(site, key)| format!("{site} {key}"))),
        ["east lend_to", "east reserve", "west borrow_from"]
    );
    keep_peers(&mut whole, &|name| name != "north");
    let expected = "policy.lease = 60
        [[site]]
        name = 'east'
        nodes = 2
        policy = { reserve = 1, max_lend = 2, lend_to = ['west'] }
        costs.remote_node_from.west = 2
        [[site]]
        name = 'west'
        nodes = 2
        policy.borrow_from = []";
    assert_eq!(whole, expected.parse().unwrap());
}
