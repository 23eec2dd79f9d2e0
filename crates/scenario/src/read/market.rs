//! The `[market]` and `[economy]` tables.

use super::Field;
use crate::{Economy, Error, Market, Mechanism};

fn credits(field: &Field<'_>) -> Result<i64, Error> {
    field.count().map(i64::from)
}

fn share(field: &Field<'_>) -> Result<f64, Error> {
    field
        .number()
        .ok()
        .filter(|share| *share <= 1.0)
        .ok_or_else(|| field.expected("a share from 0 to 1"))
}

/// Each site that it names is added to `sites`.
pub(super) fn market<'a>(
    table: &Field<'a>,
    sites: &mut Vec<(String, Field<'a>)>,
) -> Result<Market, Error> {
    table.allow_keys(&[
        "mechanism",
        "clear_every",
        "deliver_within",
        "bid_duration",
        "credits_per_cost",
        "allowance",
        "allowances",
        "allowance_every",
        "tax",
        "tax_above",
        "price",
    ])?;
    let mechanisms = [
        ("vickrey", Mechanism::Vickrey),
        ("pay-as-bid", Mechanism::PayAsBid),
        ("commodity", Mechanism::Commodity),
        ("committee", Mechanism::Committee),
    ];
    let mechanism = table
        .optional("mechanism", |field| field.choice(&mechanisms))?
        .unwrap_or(Mechanism::Vickrey);
    let seconds =
        |key, usual: f64| Ok::<_, Error>(table.optional(key, Field::seconds)?.unwrap_or(usual));
    let (clear_every, allowance) =
        (seconds("clear_every", 60.0)?, table.optional("allowance", credits)?.unwrap_or(100_000));
    let mut allowances = std::collections::BTreeMap::new();
    for (site, field) in table.optional("allowances", Field::entries)?.unwrap_or_default() {
        allowances.insert(site.to_owned(), credits(&field)?);
        sites.push((site.to_owned(), field));
    }
    // A committee's award cannot be saved up.
    let (tax, tax_above) =
        if mechanism == Mechanism::Committee { (1.0, 0) } else { (0.5, allowance) };
    let price = |field: &Field<'_>| {
        field
            .number()
            .ok()
            .filter(|price| *price > 0.0)
            .ok_or_else(|| field.expected("credits for a node-hour, above zero"))
    };
    Ok(Market {
        mechanism,
        clear_every,
        deliver_within: seconds("deliver_within", 600.0)?,
        bid_duration: seconds("bid_duration", 5.0 * clear_every)?,
        credits_per_cost: table.optional("credits_per_cost", Field::number)?.unwrap_or(1.0),
        allowance,
        allowances,
        allowance_every: seconds("allowance_every", 86_400.0)?,
        tax: table.optional("tax", share)?.unwrap_or(tax),
        tax_above: table.optional("tax_above", credits)?.unwrap_or(tax_above),
        price: table.optional("price", price)?.unwrap_or(100.0),
    })
}

pub(super) fn economy(table: &Field<'_>) -> Result<Economy, Error> {
    const MOST_WORK: f64 = 2e7;
    table.allow_keys(&[
        "producers",
        "slots",
        "consumers",
        "over_demand_consumers",
        "budget",
        "morning_jobs",
        "job_probability",
        "job_steps",
        "day_steps",
        "days",
    ])?;
    let mut economy = Economy::default();
    let count = |field: &Field<'_>, least: u32| {
        field
            .count_up_to(10_000)
            .ok()
            .filter(|number| *number >= least)
            .ok_or_else(|| field.expected(&format!("a whole number from {least} to 10000")))
    };
    for (key, target, least) in [
        ("producers", &mut economy.producers, 1),
        ("consumers", &mut economy.consumers, 1),
        ("over_demand_consumers", &mut economy.over_demand_consumers, 1),
        ("day_steps", &mut economy.day_steps, 24),
        ("days", &mut economy.days, 2),
    ] {
        table.update(key, target, |field| count(field, least))?;
    }
    for (key, target, least) in [
        ("slots", &mut economy.slots, 1),
        ("morning_jobs", &mut economy.morning_jobs, 0),
        ("job_steps", &mut economy.job_steps, 1),
    ] {
        table.update(key, target, |field| {
            match field
                .one_or_many()
                .iter()
                .map(|value| count(value, least))
                .collect::<Result<Vec<_>, _>>()?[..]
            {
                [only] => Ok([only; 2]),
                [low, high] if low <= high => Ok([low, high]),
                _ => Err(field.expected("one number, or [LEAST, MOST] in that order")),
            }
        })?;
    }
    table.update("budget", &mut economy.budget, Field::number)?;
    table.update("job_probability", &mut economy.job_probability, share)?;
    let agents = economy.producers + economy.consumers.max(economy.over_demand_consumers);
    match f64::from(agents) * f64::from(economy.days) * f64::from(economy.day_steps.max(economy.morning_jobs[1])) {
        work if work > MOST_WORK => Err(table.error(format!("its agents times its steps are {work:.0e}, over the limit of {:.0e}; simulate fewer days", MOST_WORK))),
        _ => Ok(economy),
    }
}
