//! `[[agreement]]` tables, and the `[grid]` table.

use super::Field;
use crate::agreement::check_agreements;
use crate::document::Value;
use crate::{Agreement, Budget, Error, Grid, Limit, limits, parse_share};

/// Each with the table that it came from.
pub(super) type Filed<'a> = Vec<(Agreement, Field<'a>)>;

/// `above`, with those of `owner` added or put in their place.
pub(super) fn agreements<'a>(above: &Filed<'a>, owner: &Field<'a>) -> Result<Filed<'a>, Error> {
    let wanted = "[[agreement]], with double brackets, above each one";
    let tables = owner.optional("agreement", |field| field.list(wanted))?.unwrap_or_default();
    let own = tables.into_iter().map(|table| Ok((agreement(&table)?, table)));
    let own = own.take(limits::AGREEMENTS + 1).collect::<Result<Filed<'a>, Error>>()?;
    let replaced: std::collections::BTreeSet<_> =
        own.iter().map(|(agreement, _)| (agreement.provider(), &agreement.to)).collect();
    let kept = above
        .iter()
        .filter(|(agreement, _)| !replaced.contains(&(agreement.provider(), &agreement.to)));
    let all: Filed<'a> = kept.chain(&own).cloned().collect();
    check_agreements(all.iter().map(|(agreement, _)| agreement))
        .map_err(|(index, fault)| all[index].1.error(fault))?;
    Ok(all)
}

pub(super) fn plain(filed: Filed<'_>) -> Vec<Agreement> {
    filed.into_iter().map(|(agreement, _)| agreement).collect()
}

fn agreement(table: &Field<'_>) -> Result<Agreement, Error> {
    table.allow_keys(&["from", "to", "kind", "share", "epoch", "burst", "lifetime"])?;
    let kinds = ["unlimited", "fixed", "extensible", "commitment"].map(|kind| (kind, kind));
    let kind = table.require("kind", "\"fixed\"")?.choice(&kinds)?;
    let portion = || share(&table.require("share", "\"30%\"")?);
    let budget = |key| {
        let table = table.require(key, "{ period = \"30d\", fraction = \"20%\" }")?;
        table.allow_keys(&["period", "fraction"])?;
        let period = table.require("period", "\"30d\"")?.seconds()?;
        Ok::<_, Error>(Budget::new(period, share(&table.require("fraction", "\"20%\"")?)?))
    };
    let (limit, foreign): (_, &[&str]) = match kind {
        "unlimited" => (Limit::Unlimited, &["share", "epoch", "burst"]),
        "fixed" => (Limit::Fixed(portion()?), &["epoch", "burst"]),
        "extensible" => (Limit::Extensible(portion()?), &["epoch", "burst"]),
        _ => (Limit::Commitment { epoch: budget("epoch")?, burst: budget("burst")? }, &["share"]),
    };
    if let Some(field) = foreign.iter().find_map(|key| table.get(key)) {
        return Err(
            field.error(format!("an agreement of the kind {kind} has no such key; remove it"))
        );
    }
    let (from, to) =
        (table.optional("from", Field::name)?, table.require("to", "\"physics\"")?.text()?);
    let lifetime = table.optional("lifetime", Field::seconds)?;
    Agreement::new(from, to, limit, lifetime).map_err(|fault| table.error(fault))
}

fn share(field: &Field<'_>) -> Result<f64, Error> {
    match field.value() {
        Value::Number(number) => parse_share(&number.to_string()),
        _ => parse_share(&field.text()?),
    }
    .map_err(|fault| field.error(fault))
}

pub(super) fn grid(table: &Field<'_>, agreements: Vec<Agreement>) -> Result<Grid, Error> {
    let mut grid = Grid { agreements, ..Grid::default() };
    let positive = |most: usize| {
        move |field: &Field<'_>| {
            let count = field.count_up_to(most as u32).ok().filter(|count| *count > 0);
            count.ok_or_else(|| field.expected(&format!("a whole number from 1 to {most}")))
        }
    };
    let counts = [
        ("nodes", &mut grid.nodes, 100_000_000),
        ("organisations", &mut grid.organisations, 10_000),
        ("groups", &mut grid.groups, 1000),
        ("clients", &mut grid.clients, 1000),
        ("job_cpus", &mut grid.job_cpus, limits::DEMAND as usize),
        ("brokers", &mut grid.brokers, limits::BROKERS),
    ];
    let keys =
        counts.iter().map(|(key, ..)| *key).chain(["sites", "skew", "job_every", "job_time"]);
    table.allow_keys(&keys.collect::<Vec<_>>())?;
    for (key, target, most) in counts {
        table.update(key, target, positive(most))?;
    }
    grid.sites = table.optional("sites", positive(limits::MEMBERS))?;
    table.update("skew", &mut grid.skew, |field| {
        field
            .number()
            .ok()
            .filter(|skew| *skew <= 3.0)
            .ok_or_else(|| field.expected("a number from 0 to 3"))
    })?;
    table.update("job_every", &mut grid.job_every, Field::seconds)?;
    table.update("job_time", &mut grid.job_time, Field::time)?;
    if grid.sites > Some(grid.nodes) {
        return Err(
            table.error(format!("{} nodes are too few for its sites; raise `nodes`", grid.nodes))
        );
    }
    Ok(grid)
}
