//! The JSON Schema of a scenario file, with which editors complete and check it.
//!
//! The types here describe the file as it is written, and their doc comments are what an editor
//! shows. Files are read by `read`, which also checks what a schema cannot, such as whether a name
//! is defined. `tests/scenario/schema.rs` fails if the two differ in a key or a default.
#![expect(dead_code, reason = "these types only describe, and are never built")]

mod demand;
mod experiment;
mod jobs;
mod market;
mod operation;
mod policy;
mod site;
mod sizing;
mod values;

use std::collections::BTreeMap;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

/// The schema, in draft 7, which is the newest that TOML editors read.
pub fn json_schema() -> Value {
    let mut settings = SchemaSettings::draft07();
    settings.transforms.insert(0, Box::new(RecursiveTransform(forbid_null)));
    settings.transforms.push(Box::new(RecursiveTransform(unwrap_description)));
    settings.into_generator().into_root_schema_for::<Scenario>().to_value()
}

/// TOML has no null, so an optional key can only be left out.
fn forbid_null(schema: &mut Schema) {
    for (keyword, null) in
        [("type", json!("null")), ("enum", Value::Null), ("anyOf", json!({ "type": "null" }))]
    {
        if let Some(Value::Array(choices)) = schema.get_mut(keyword) {
            choices.retain(|choice| *choice != null);
        }
    }
    if let Some([only]) = schema.get("type").and_then(Value::as_array).map(Vec::as_slice) {
        schema.insert("type".to_owned(), only.clone());
    }
    if let Some([Value::Object(only)]) =
        schema.get("anyOf").and_then(Value::as_array).cloned().as_deref()
    {
        schema.remove("anyOf");
        for (keyword, value) in only {
            schema.ensure_object().entry(keyword).or_insert_with(|| value.clone());
        }
    }
}

/// An editor wraps the text itself, so the line ends of a doc comment are in its way.
fn unwrap_description(schema: &mut Schema) {
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}

/// A federation of sites that lend each other idle nodes, with their policies and their load.
#[derive(JsonSchema)]
#[schemars(title = "sublet scenario", deny_unknown_fields)]
struct Scenario {
    /// A title for reports.
    name: Option<String>,
    /// Prices and set-up times, for every site.
    costs: Option<site::Costs>,
    /// The policy of every site. A site's or a pool's own overrides it key by key.
    policy: Option<policy::Policy>,
    /// How every site's daemon runs.
    daemon: Option<operation::Daemon>,
    /// Models and recordings of demand, by the name that a workload's `demand` gives.
    demand: Option<BTreeMap<String, demand::Demand>>,
    /// The sites. A file for one daemon may hold that site alone.
    site: Option<Vec<site::Site>>,
    /// How recordings that start at different instants line up.
    align_traces: Option<demand::Alignment>,
    /// The time that the recordings are known to cover, whatever their first and last rows.
    period: Option<Period>,
    /// The time at the start of a replay of jobs that is played, and not counted.
    #[schemars(extend("default" = 0))]
    warm_up: Option<values::Quantity>,
    /// Usage agreements that hold at every site.
    agreement: Option<Vec<jobs::Agreement>>,
    /// The emulated grid of `sublet grid`.
    grid: Option<jobs::Grid>,
    /// Changes every demand, recorded or not.
    load: Option<demand::Load>,
    /// Whether moves are delays that cannot be aborted. Give it to every site's file.
    #[schemars(extend("default" = false))]
    finish_moves: Option<bool>,
    /// The links between nodes, which a quorum's bounds are held against.
    network: Option<sizing::Network>,
    /// The terms of the market at which pools with a `reserve_price` sell.
    market: Option<market::Market>,
    /// The simulated economy of `sublet economy`.
    economy: Option<market::Economy>,
    /// How `sublet validate` runs this file. Daemons and predictions do not read it.
    experiment: Option<experiment::Experiment>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Period {
    /// Its start, such as "2026-03-01" or "2026-03-01T12:00:00Z".
    from: String,
    /// Its end.
    to: String,
}
