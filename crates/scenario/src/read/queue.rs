//! A workload's `queue` table.

use super::Field;
use crate::{Error, Queue, format_seconds, limits};

pub(super) fn queue(table: &Field<'_>) -> Result<Queue, Error> {
    table.allow_keys(&[
        "period",
        "revenue",
        "penalty",
        "cost",
        "max",
        "start_cost",
        "start_delay",
        "wait",
        "time_limit",
        "horizon",
    ])?;
    let number = |key, example| table.require(key, example)?.number();
    let field = table.require("max", "8")?;
    let max = field
        .count_up_to(limits::DEMAND)
        .ok()
        .filter(|max| *max > 0)
        .ok_or_else(|| field.expected("a number of nodes from 1 up"))?;
    let mut queue =
        Queue::new(number("revenue", "50")?, number("penalty", "1")?, number("cost", "30")?, max);
    queue.period = table.require("period", "\"5m\"")?.seconds()?;
    let period = queue.period;
    let periods = |field: &Field<'_>, least: u32| {
        let count = field.seconds_or_zero()? / period;
        match (count - count.round()).abs() < 1e-9
            && (f64::from(least)..=f64::from(limits::PERIODS)).contains(&count.round())
        {
            true => Ok(count.round() as u32),
            false => Err(field.expected(&format!(
                "a time that is from {least} to {} whole periods of {}",
                limits::PERIODS,
                format_seconds(period)
            ))),
        }
    };
    table.update("start_cost", &mut queue.start_cost, Field::number)?;
    table.update("start_delay", &mut queue.start_delay, |field| periods(field, 0))?;
    table.update("wait", &mut queue.wait, |field| periods(field, 0))?;
    table.update("horizon", &mut queue.horizon, |field| periods(field, 1))?;
    queue.time_limit = table.optional("time_limit", |field| periods(field, 1))?;
    Ok(queue)
}
