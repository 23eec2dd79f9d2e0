//! `costs` tables, each of which overrides the one above it key by key.

use super::Field;
use crate::rule::{Gives, Scope};
use crate::{Costs, Error};

/// The last two are the owner's, and so not for a workload to set.
const KEYS: &[&str] = &[
    "remote_node",
    "remote_node_from",
    "local_move",
    "remote_move",
    "busy_move",
    "extra",
    "node",
    "busy_node",
];

/// `base` under the `costs` table of `owner`. Each lender that it names is added to `lenders`.
pub(super) fn overlay<'a>(
    base: &Costs,
    owner: &Field<'a>,
    has_nodes: bool,
    lenders: &mut Vec<(String, Field<'a>)>,
) -> Result<Costs, Error> {
    let mut costs = base.clone();
    let Some(table) = owner.get("costs") else { return Ok(costs) };
    table.allow_keys(if has_nodes { KEYS } else { &KEYS[..KEYS.len() - 2] })?;
    table.update("remote_node", &mut costs.remote_node, Field::price)?;
    for (lender, price) in table.optional("remote_node_from", Field::entries)?.unwrap_or_default() {
        costs.remote_node_from.insert(lender.to_owned(), price.price()?);
        lenders.push((lender.to_owned(), price));
    }
    table.update("local_move", &mut costs.local_move, Field::seconds_or_zero)?;
    table.update("remote_move", &mut costs.remote_move, Field::seconds_or_zero)?;
    table.update("busy_move", &mut costs.busy_move, Field::seconds_or_zero)?;
    table.update("node", &mut costs.node, Field::price)?;
    table.update("busy_node", &mut costs.busy_node, Field::price)?;
    table.update("extra", &mut costs.extra, |field| {
        field.rule(&[Scope::Workload, Scope::Need], Gives::Number)
    })?;
    Ok(costs)
}
