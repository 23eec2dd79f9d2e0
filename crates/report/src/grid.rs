//! A run of brokers over an emulated grid.

use sublet_results::{GridRun, Requests, Slice};
use sublet_scenario::{Scenario, format_seconds};

use crate::plot::{BLUE, Plot, Series, Shape, Stroke, time_unit};
use crate::table::{Table, figure, row};
use crate::{Report, counted, scenario};

pub fn grid(scenario: &Scenario, file: &str, run: &GridRun, seed: u64) -> Report {
    let clients: u32 = run.brokers.values().map(|broker| broker.clients).sum();
    let relays = if run.direct { "from direct neighbours only" } else { "and relay it" };
    let about = vec![
        format!(
            "{} with {}, {} and {}: {} at a speed-up of {}, seed {seed}.",
            counted(run.sites, if run.real_sites { "real site" } else { "emulated site" }),
            counted(run.cpus as usize, "CPU"),
            counted(run.brokers.len(), "broker"),
            counted(clients as usize, "client"),
            format_seconds(run.duration.round()),
            run.speedup
        ),
        format!(
            "Brokers pull news every {} at a connectivity of {}, {relays}.",
            format_seconds(run.interval),
            run.connectivity
        ),
    ];
    let response =
        row![run.throughput, run.response_mean_ms, run.response_p99_ms, run.response_worst_ms];
    let header = ["requests a second", "mean ms", "99th percentile ms", "worst ms"];
    let mut tables = vec![
        jobs(run),
        Table::new("response", "Response, in real time", &header, [response]),
        brokers(run),
    ];
    let mut notes = Vec::new();
    if run.advice_only {
        notes.push("Clients asked as fast as they could, and started nothing.".to_owned());
    } else {
        tables.splice(..0, [acceptance(run), requests(run)]);
        notes.push("Accuracy is the free CPUs at the advised site over those at the best site that admits the job.".into());
        notes.push("The paper's formula divides by the free CPUs of the whole grid.".into());
    }
    notes.extend(run.failover.iter().map(|failover| {
        if failover.moved == 0 {
            return format!(
                "{} was killed, and no other broker served its clients.",
                failover.broker
            );
        }
        format!(
            "{} was killed. Other brokers took {}, after at most {} ms.",
            failover.broker,
            counted(failover.moved, "client"),
            figure(failover.worst_ms)
        )
    }));
    let verdict = match run.is_sound() {
        true => "No job was started twice, or lost.".into(),
        false => format!(
            "FAILED: {} started twice, and {} lost.",
            counted(run.started_twice as usize, "job"),
            run.lost
        ),
    };
    let series = run.slices.iter().map(|slice| {
        row![slice.time, slice.throughput, slice.response_ms, slice.accuracy, slice.utilisation]
    });
    Report {
        listing: String::new(),
        leads: Vec::new(),
        title: scenario::title(scenario, file),
        about,
        tables,
        plots: plots(run),
        series: vec![Table::new(
            "series",
            "",
            &["seconds", "throughput", "response ms", "accuracy", "utilisation"],
            series,
        )],
        notes,
        verdict: (!run.advice_only).then(|| (run.is_sound(), vec![verdict])),
    }
}

fn acceptance(run: &GridRun) -> Table {
    let header = ["accuracy", "accepted at first try", "of refusals, some site had room"];
    let shares = row![run.accuracy, run.accepted_at_first_try, run.refused_needlessly];
    Table::new("acceptance", "How good the advice was, from 0 to 1", &header, [shares])
}

fn requests(run: &GridRun) -> Table {
    let line = |name: &str, requests: Requests| {
        row![
            name,
            requests.requests,
            requests.accuracy,
            requests.paper_accuracy,
            requests.utilisation
        ]
    };
    let rows = [line("handled by a broker", run.handled), line("all, with fallbacks", run.all)];
    Table::new(
        "requests",
        "Requests",
        &["which", "count", "accuracy", "paper's formula", "utilisation"],
        rows,
    )
}

fn jobs(run: &GridRun) -> Table {
    let placed = [
        row!["placed as first advised", run.placed - run.redirected],
        row!["placed after a refusal", run.redirected],
    ];
    let unplaced =
        run.unplaced.iter().map(|(reason, count)| row![format!("not placed: {reason}"), *count]);
    Table::new(
        "jobs",
        "Jobs",
        &["outcome", "jobs"],
        placed.into_iter().chain(unplaced).chain([row!["all", run.jobs]]),
    )
}

fn brokers(run: &GridRun) -> Table {
    let kilobytes = |bytes: Option<f64>| bytes.map(|bytes| bytes / 1e3);
    let rows = run.brokers.iter().map(|(name, broker)| {
        row![
            name,
            broker.clients,
            broker.requests,
            kilobytes(broker.exchanged_bytes_per_second),
            kilobytes(broker.monitored_bytes_per_second)
        ]
    });
    Table::new(
        "brokers",
        "Brokers, with traffic in kB per model second",
        &["broker", "clients", "requests", "from brokers", "from sites"],
        rows,
    )
}

fn plots(run: &GridRun) -> Vec<Plot> {
    let (unit, seconds) = time_unit(run.duration);
    let plot = |title: &str, y, value: fn(&Slice) -> Option<f64>| {
        let points = run
            .slices
            .iter()
            .filter_map(|slice| Some((slice.time / seconds, value(slice)?)))
            .collect();
        Plot {
            name: title.to_lowercase(),
            title: title.into(),
            y,
            shape: Shape::Steps { x: format!("{unit} of model time"), whole: false },
            series: vec![Series {
                label: String::new(),
                colour: BLUE,
                stroke: Stroke::Filled,
                points,
            }],
        }
    };
    let judged = [
        plot("Accuracy", "share of the best", |slice| slice.accuracy),
        plot("Utilisation", "share of CPUs", |slice| Some(slice.utilisation)),
    ];
    let timed = [
        plot("Throughput", "requests a real second", |slice| Some(slice.throughput)),
        plot("Response", "mean ms", |slice| Some(slice.response_ms)),
    ];
    judged.into_iter().filter(|_| !run.advice_only).chain(timed).collect()
}
