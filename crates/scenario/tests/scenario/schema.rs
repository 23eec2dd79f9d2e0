//! The schema and the reader are written apart, and must agree on every table.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Map, Value};
use sublet_scenario::{Error, Loader, Scenario, json_schema};

/// A table of `every-table.toml`, with what the schema says of it.
struct Table {
    /// Where it is in the document, as a JSON pointer.
    pointer: String,
    /// The name of its definition in the schema.
    kind: String,
    properties: Map<String, Value>,
}

fn document() -> Value {
    toml::from_str(include_str!("every-table.toml")).unwrap()
}

/// Reads the document, with one more key in one of its tables.
fn read_with(document: &Value, table: &Table, key: &str, value: &Value) -> Result<Scenario, Error> {
    let mut document = document.clone();
    document.pointer_mut(&table.pointer).unwrap()[key] = value.clone();
    read(&document)
}

fn read(document: &Value) -> Result<Scenario, Error> {
    Loader::new().for_daemon().parse(&toml::to_string(document).unwrap(), "every-table.toml")
}

/// Walks the document beside the schema.
fn tables(document: &Value) -> Vec<Table> {
    let root = json_schema();
    let (mut open, mut found) = (vec![(String::new(), "Scenario", &root)], Vec::new());
    while let Some((pointer, kind, schema)) = open.pop() {
        if let Some(reference) = schema["$ref"].as_str() {
            let kind = reference.rsplit('/').next().unwrap();
            open.push((pointer.clone(), kind, &root["definitions"][kind]));
        }
        let branches = ["allOf", "anyOf"].iter().filter_map(|keyword| schema[keyword].as_array());
        open.extend(branches.flatten().map(|branch| (pointer.clone(), kind, branch)));
        match document.pointer(&pointer).unwrap() {
            Value::Array(items) if schema["items"].is_object() => open.extend(
                (0..items.len())
                    .map(|index| (format!("{pointer}/{index}"), kind, &schema["items"])),
            ),
            Value::Object(entries) if schema["type"] == "object" => {
                for key in entries.keys() {
                    let inner = schema["properties"].get(key);
                    let inner = inner.unwrap_or(&schema["additionalProperties"]);
                    open.push((format!("{pointer}/{key}"), kind, inner));
                }
                if let Some(properties) = schema["properties"].as_object().cloned() {
                    assert_eq!(schema["additionalProperties"], false, "{kind} takes any key");
                    found.push(Table { pointer, kind: kind.to_owned(), properties });
                }
            }
            _ => {}
        }
    }
    found
}

/// Every word that stands in quotes in the reader's source, and so could be one of its keys.
fn words_of_the_reader() -> BTreeSet<String> {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/read")).unwrap();
    let source: String =
        files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let is_word = |text: &&str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    source.split('"').filter(is_word).map(str::to_owned).collect()
}

/// A key that the reader knows may still be refused for its value, or for its neighbours.
fn reader_knows(document: &Value, table: &Table, key: &str) -> bool {
    let refusals = ["unknown key", "this key cannot change with load"];
    let outcome = read_with(document, table, key, &Value::Bool(true));
    !outcome.is_err_and(|error| {
        error.key.ends_with(key) && refusals.iter().any(|start| error.message.starts_with(start))
    })
}

#[test]
fn the_sample_has_every_table_of_the_schema() {
    let document = document();
    read(&document).unwrap();
    let found: BTreeSet<String> = tables(&document).into_iter().map(|table| table.kind).collect();
    for kind in json_schema()["definitions"].as_object().unwrap().keys() {
        assert!(found.contains(kind), "add a table of the kind {kind} to every-table.toml");
    }
}

#[test]
fn reader_and_schema_have_the_same_keys_in_each_table() {
    let (document, words) = (document(), words_of_the_reader());
    // The items of a list are taken together, since each may have only some of the keys.
    let mut places = BTreeMap::<String, [BTreeSet<String>; 2]>::new();
    for table in tables(&document) {
        let place = table.pointer.replace(|c: char| c.is_ascii_digit(), "*");
        let [in_reader, in_schema] = places.entry(place).or_default();
        in_schema.extend(table.properties.keys().cloned());
        let known = words.union(in_schema).filter(|key| reader_knows(&document, &table, key));
        in_reader.extend(known.cloned());
    }
    let mut faults = Vec::new();
    for (place, [in_reader, in_schema]) in &places {
        let lacking = |folder, key| format!("{place}/{key} is missing from src/{folder}");
        faults.extend(in_reader.difference(in_schema).map(|key| lacking("schema", key)));
        faults.extend(in_schema.difference(in_reader).map(|key| lacking("read", key)));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn writing_a_default_of_the_schema_changes_nothing() {
    let (document, mut stated, mut accepted) = (document(), BTreeSet::new(), BTreeSet::new());
    // They are compared as JSON, since an `under_load` also remembers which keys it was given.
    let resolved = |scenario: Scenario| {
        let pools = scenario.sites.iter().flat_map(|site| &site.pools);
        let hooks: Vec<_> = pools.map(|pool| &pool.hooks).collect();
        serde_json::json!([scenario, hooks])
    };
    let unchanged = resolved(read(&document).unwrap());
    for table in tables(&document) {
        for (key, property) in &table.properties {
            let Some(default) = property.get("default") else { continue };
            let name = format!("{}.{key}", table.kind);
            stated.insert(name.clone());
            // Some keys rule each other out, so a default need not fit every table of its kind.
            let Ok(scenario) = read_with(&document, &table, key, default) else { continue };
            let is_same = resolved(scenario) == unchanged;
            assert!(is_same, "the default of {}/{key} is not {default}", table.pointer);
            accepted.insert(name);
        }
    }
    assert!(stated.contains("Policy.lease"), "no defaults were found");
    assert_eq!(stated, accepted, "the reader refuses a default");
}

#[test]
fn every_key_has_a_description() {
    for table in tables(&document()) {
        for (key, property) in &table.properties {
            assert!(property["description"].is_string(), "{}.{key}", table.kind);
        }
    }
}
