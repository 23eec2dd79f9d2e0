//! Policy tables, each of which overrides the one above it key by key.

use super::Field;
use crate::document::Value;
use crate::{Error, LenderChoice, Policy, Renew};

pub(super) const KEYS: &[&str] = &[
    "preempt_local",
    "reclaim",
    "repatriate",
    "break_cycles",
    "borrow_threshold",
    "max_borrow",
    "borrow_from",
    "lender",
    "donate_threshold",
    "reserve",
    "donate_below",
    "max_lend",
    "lend_to",
    "lease",
    "renew",
];

/// `base` under the `policy` table of `owner`. Each peer that it names is added to `peers`.
pub(super) fn overlay<'a>(
    base: &Policy,
    owner: &Field<'a>,
    peers: &mut Vec<Field<'a>>,
) -> Result<Policy, Error> {
    let mut policy = base.clone();
    let Some(table) = owner.get("policy") else { return Ok(policy) };
    table.allow_keys(KEYS)?;
    table.update("preempt_local", &mut policy.preempt_local, Field::flag)?;
    table.update("reclaim", &mut policy.reclaim, Field::flag)?;
    table.update("repatriate", &mut policy.repatriate, Field::flag)?;
    table.update("break_cycles", &mut policy.break_cycles, Field::flag)?;
    table.update("borrow_threshold", &mut policy.borrow_threshold, Field::count)?;
    table.update("max_borrow", &mut policy.max_borrow, limit)?;
    table.update("borrow_from", &mut policy.borrow_from, |field| sites(field, peers))?;
    table.update("lender", &mut policy.lender, |field| {
        field.choice(&[
            ("most-idle", LenderChoice::MostIdle),
            ("proportional", LenderChoice::Proportional),
            ("in-order", LenderChoice::InOrder),
        ])
    })?;
    table.update("donate_threshold", &mut policy.donate_threshold, Field::count)?;
    table.update("reserve", &mut policy.reserve, Field::count)?;
    table.update("donate_below", &mut policy.donate_below, |field| {
        let share = field.number().ok().filter(|share| *share <= 1.0);
        share.ok_or_else(|| field.expected("a share from 0 to 1, such as 0.8 for 80%"))
    })?;
    table.update("max_lend", &mut policy.max_lend, limit)?;
    table.update("lend_to", &mut policy.lend_to, |field| sites(field, peers))?;
    table.update("lease", &mut policy.lease, Field::time)?;
    table.update("renew", &mut policy.renew, |field| {
        field.choice(&[
            ("always", Renew::Always),
            ("unless-needed", Renew::UnlessNeeded),
            ("unless-outranked", Renew::UnlessOutranked),
        ])
    })?;
    Ok(policy)
}

/// A count, or `"none"` to lift a limit that was set further up.
fn limit(field: &Field<'_>) -> Result<Option<u32>, Error> {
    match field.value() {
        Value::Text(text) if text.eq_ignore_ascii_case("none") => Ok(None),
        _ => field.count().map(Some),
    }
}

/// Site names, or `"all"`.
fn sites<'a>(field: &Field<'a>, peers: &mut Vec<Field<'a>>) -> Result<Option<Vec<String>>, Error> {
    if matches!(field.value(), Value::Text(text) if text.eq_ignore_ascii_case("all")) {
        return Ok(None);
    }
    let entries = field.one_or_many();
    if entries.len() > crate::limits::SITES {
        return Err(field.error(format!("name at most {} sites", crate::limits::SITES)));
    }
    let names = entries.iter().map(Field::name).collect::<Result<_, _>>()?;
    peers.extend(entries);
    Ok(Some(names))
}
