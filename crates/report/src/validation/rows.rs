//! What a validation exports, row by row. Times are model seconds from when measuring began.

use sublet_results::Validation;
use sublet_scenario::Scenario;

use crate::table::{Table, row};

/// To the microsecond.
fn since(start: f64, time: f64) -> f64 {
    ((time - start) * 1e6).round() / 1e6 + 0.0
}

pub(super) fn events(all: &Validation) -> Table {
    let rows = all.runs.iter().zip(1_u64..).flat_map(|(run, number)| {
        run.record.events.iter().map(move |event| {
            let (time, [workload, node, peer]) = (
                since(run.record.start, event.time),
                [&event.workload, &event.node, &event.peer].map(Option::as_ref),
            );
            row![
                number,
                time,
                &event.site,
                &event.action,
                workload,
                node,
                peer,
                event.token,
                &event.detail
            ]
        })
    });
    let header = ["run", "seconds", "site", "event", "workload", "node", "peer", "token", "detail"];
    Table::new("events", "", &header, rows)
}

/// Home nodes are there too, so that the rows show all that each workload could use.
pub(super) fn leases(scenario: &Scenario, all: &Validation, names: &[String]) -> Table {
    let rows = all.runs.iter().zip(1_u64..).flat_map(|(run, number)| {
        let record = &run.record;
        let during = |time: f64| (time <= record.end).then(|| since(record.start, time));
        record.tenures.iter().filter(|tenure| tenure.held <= record.end).map(move |tenure| {
            let (workload, owner) = (&names[tenure.workload], &scenario.sites[tenure.owner].name);
            let kind = if workload.split('/').next() == Some(owner) { "home" } else { "borrowed" };
            let usable = tenure.usable.first().and_then(|[from, _]| during(*from));
            row![
                number,
                workload,
                kind,
                owner,
                &*tenure.node,
                tenure.token,
                during(tenure.held),
                usable,
                during(tenure.lost)
            ]
        })
    });
    let header = ["run", "workload", "kind", "owner", "node", "token", "held", "usable", "ended"];
    Table::new("leases", "", &header, rows)
}

pub(super) fn holdings(run: &Validation, names: &[String]) -> Table {
    let rows = run.samples.iter().flat_map(|sample| {
        names.iter().zip(&sample.live).zip(&sample.replayed).map(|((name, live), replayed)| {
            row![
                sample.time,
                name,
                replayed.demand,
                live.local,
                live.borrowed,
                replayed.local,
                replayed.borrowed
            ]
        })
    });
    let header = [
        "seconds",
        "workload",
        "demand",
        "measured local",
        "measured borrowed",
        "replayed local",
        "replayed borrowed",
    ];
    Table::new("holdings", "", &header, rows)
}
