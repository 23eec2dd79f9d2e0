//! `[demand.NAME]` tables.

use super::Field;
use crate::document::Value;
use crate::error::quote;
use crate::{Demand, Error, Levels, Time, Trace, limits};

const LEVEL_KEYS: &[&str] = &["nodes", "dwell", "weights", "transitions", "mean", "variance"];
const TRACE_KEYS: &[&str] = &[
    "trace",
    "per_node",
    "time_column",
    "value_column",
    "timezone",
    "shift",
    "time_format",
    "decimal",
    "step",
    "series",
    "query",
    "count_every",
    "partitions",
    "scheduler",
    "order",
    "schedule_every",
    "guest_jobs",
    "organisation",
];

pub(super) fn demand(table: &Field<'_>) -> Result<Demand, Error> {
    table.allow_keys(&[LEVEL_KEYS, TRACE_KEYS].concat())?;
    let replays = table.get("trace").is_some();
    let (foreign, remedy) = if replays {
        (LEVEL_KEYS, "a demand with a `trace` has no levels; remove one or the other")
    } else {
        (TRACE_KEYS, "this key is for recordings; add trace = \"load.csv\", or remove it")
    };
    if let Some(field) = foreign.iter().find_map(|key| table.get(key)) {
        return Err(field.error(remedy));
    }
    if replays { trace(table).map(Demand::Trace) } else { levels(table).map(Demand::Levels) }
}

fn levels(table: &Field<'_>) -> Result<Levels, Error> {
    let field = table.require("nodes", "[0, 1, 2]")?;
    let nodes = field.one_or_many();
    let nodes: Vec<u32> =
        nodes.iter().map(|level| level.count_up_to(limits::DEMAND)).collect::<Result<_, _>>()?;
    let count = nodes.len();
    if !(1..=limits::LEVELS).contains(&count) {
        return Err(field.error(format!("has {count} levels; give from 1 to {}", limits::LEVELS)));
    }
    let dwell = match table.get("dwell") {
        // A constant demand never changes, so any memoryless dwell describes it.
        None if count == 1 => vec![Time::Exponential(3600.0)],
        _ => {
            let dwell = table.require("dwell", "{ exponential = 100 }")?;
            match dwell.value() {
                Value::List(_) => {
                    per_level(&dwell, count)?.iter().map(Field::time).collect::<Result<_, _>>()?
                }
                _ => vec![dwell.time()?; count],
            }
        }
    };
    let transitions = match (table.get("weights"), table.get("transitions")) {
        (Some(weights), None) => vec![probabilities(&weights, count)?; count],
        (None, Some(rows)) => per_level(&rows, count)?
            .iter()
            .map(|row| probabilities(row, count))
            .collect::<Result<_, _>>()?,
        (None, None) if count == 1 => vec![vec![1.0]],
        (None, None) => {
            return Err(table.error("add `weights`, one for each level, or rows of `transitions`"));
        }
        (Some(_), Some(rows)) => {
            return Err(rows.error("give `weights` or `transitions`, not both"));
        }
    };
    let mut levels = Levels { nodes, dwell, transitions };
    if let Some(field) = table.get("variance").or(table.get("mean")) {
        let mean = table.optional("mean", Field::number)?.unwrap_or_else(|| levels.moments()[0]);
        let remedy = "these levels cannot have that mean and variance; ask for less, or add levels";
        levels
            .bend(mean, table.optional("variance", Field::number)?)
            .ok_or_else(|| field.error(remedy))?;
    }
    Ok(levels)
}

fn per_level<'a>(field: &Field<'a>, levels: usize) -> Result<Vec<Field<'a>>, Error> {
    let entries = field.list("a list with one entry for each level")?;
    if entries.len() != levels {
        return Err(field.error(format!(
            "has {} entries, but `nodes` has {levels} levels; give one for each level",
            entries.len()
        )));
    }
    Ok(entries)
}

fn probabilities(row: &Field<'_>, levels: usize) -> Result<Vec<f64>, Error> {
    let weights: Vec<f64> =
        per_level(row, levels)?.iter().map(Field::number).collect::<Result<_, _>>()?;
    let sum: f64 = weights.iter().sum();
    if sum <= 0.0 {
        return Err(row.error("the weights sum to zero; make at least one of them positive"));
    }
    Ok(weights.iter().map(|weight| weight / sum).collect())
}

fn trace(table: &Field<'_>) -> Result<Trace, Error> {
    let per_node = table.require("per_node", "500 (the load that one node serves)")?;
    let timezone = table.optional("timezone", |field| {
        let name = field.text()?;
        crate::trace::zone(&name).map(|_| name.clone()).ok_or_else(|| {
            let remedy = "use a name such as \"Europe/Oslo\", or an offset such as \"+05:30\"";
            field.error(format!("{} is not a time zone; {remedy}", quote(&name)))
        })
    })?;
    let value_column = table
        .optional("value_column", |field| field.one_or_many().iter().map(Field::text).collect())?;
    if let (Some(step), Some(_)) = (table.get("step"), table.get("time_column")) {
        return Err(step.error("`step` is for a file with no time column; remove one or the other"));
    }
    Ok(Trace {
        trace: table.require("trace", "\"load.csv\"")?.text()?,
        per_node: (per_node.number().ok().filter(|load| *load > 0.0))
            .ok_or_else(|| per_node.expected("the load that one node serves, above zero"))?,
        time_column: table.optional("time_column", Field::text)?,
        value_column: value_column.unwrap_or_default(),
        timezone: timezone.unwrap_or_else(|| "UTC".to_owned()),
        shift: table.optional("shift", Field::signed_seconds)?.unwrap_or(0.0),
        time_format: table.optional("time_format", Field::text)?,
        decimal: table.optional("decimal", |field| field.choice(&[(".", '.'), (",", ',')]))?,
        step: table.optional("step", Field::seconds)?,
        series: table.optional("series", Field::text)?,
        query: table.optional("query", Field::text)?,
        count_every: table.optional("count_every", Field::seconds)?,
        partitions: table.optional("partitions", super::batch::partitions)?.flatten(),
        batch: super::batch::batch(table)?,
    })
}
