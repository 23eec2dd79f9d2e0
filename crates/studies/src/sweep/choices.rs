//! The best point of a sweep, among those that meet the same circumstances.

use std::collections::BTreeMap;

use sublet_scenario::Axis;

use super::Row;

/// What to choose where things are as `given` says.
#[derive(Debug, Clone)]
pub struct Choice<'a> {
    /// The settings that nobody chooses.
    pub given: Vec<String>,
    /// The others.
    pub chosen: Vec<String>,
    /// Its point.
    pub row: &'a Row,
}

/// Less load, lower prices and fewer failures always cost less, and are no advice.
pub(crate) fn is_circumstance(key: &str) -> bool {
    let has = |names: &[&str]| key.split('.').any(|step| names.contains(&step));
    let is_of_the_queue =
        has(&["scheduler", "order", "schedule_every", "guest_jobs"]) && !has(&["slowdown"]);
    has(&[
        "load",
        "demand",
        "costs",
        "penalty",
        "failures",
        "down",
        "period",
        "out_of_service",
        "method",
        "warm_up",
        "align_traces",
    ]) && !is_of_the_queue
}

/// Where there are jobs, by how many run and then by their mean wait, and otherwise by cost. Empty if no axis is a choice.
pub fn choices<'a>(axes: &[Axis], rows: &'a [Row]) -> Vec<Choice<'a>> {
    let score = |row: &Row| row.jobs.as_ref().map_or((0, row.costs.total), |jobs| jobs.rank());
    let mut best = BTreeMap::<Vec<usize>, Choice<'a>>::new();
    for row in rows {
        let values = axes.iter().zip(Axis::point(axes, row.point));
        let (given, chosen): (Vec<_>, Vec<_>) =
            values.partition(|(axis, _)| is_circumstance(&axis.key));
        let key = given.iter().map(|(_, value)| *value).collect();
        let [given, chosen] = [given, chosen]
            .map(|values| Vec::from_iter(values.iter().map(|(axis, value)| axis.setting(*value))));
        if !chosen.is_empty() && best.get(&key).is_none_or(|other| score(row) < score(other.row)) {
            best.insert(key, Choice { given, chosen, row });
        }
    }
    best.into_values().collect()
}
