//! A run beside the model.

mod plots;
mod rows;

use sublet_evaluator::Figures;
use sublet_results::{Exercised, Validation};
use sublet_scenario::{Fault, Scenario, Stage, format_seconds};

use crate::prediction::{method, with_total};
use crate::table::{Cell, Table, figure, row};
use crate::{Report, counted, scenario, waits};

pub fn validation(scenario: &Scenario, file: &str, run: &Validation) -> Report {
    let sites = scenario.sites.iter();
    let names: Vec<String> = sites
        .flat_map(|site| {
            site.workloads.iter().map(|workload| format!("{}/{}", site.name, workload.name))
        })
        .collect();
    let timelines =
        names.iter().enumerate().flat_map(|(index, name)| plots::timelines(run, index, name));
    let tables = [costs(run), workloads(run)]
        .into_iter()
        .chain(jobs(run))
        .chain(distance(run))
        .chain(faults(run));
    let mut report = Report {
        title: scenario::title(scenario, file),
        about: about(scenario, run),
        tables: tables.chain(runs(run)).chain([checks(run)]).collect(),
        plots: [plots::side_by_side(run)].into_iter().chain(timelines).collect(),
        series: vec![
            rows::holdings(run, &names),
            rows::events(run),
            rows::leases(scenario, run, &names),
        ],
        notes: exercised(&run.exercised).chain(fault_notes(run)).chain(pace_notes(run)).collect(),
        verdict: Some((run.passed, verdict(run))),
        ..Report::default()
    };
    let shown = run.runs.iter().find(|it| it.seed == run.seed).filter(|_| scenario.has_jobs());
    report.series.extend(shown.map(|shown| waits::job_runs(shown.record.jobs.iter())));
    crate::sized::with_runs(report, run)
}

/// Each link of the chain is held against the one before.
pub(super) fn chain(run: &Validation) -> [(&'static str, &Figures); 4] {
    [
        ("predicted", &run.predicted.figures),
        ("long run", &run.long_run.figures),
        ("replayed", &run.replayed),
        ("measured", &run.measured),
    ]
}

fn about(scenario: &Scenario, run: &Validation) -> Vec<String> {
    let (duration, events, seed) =
        (format_seconds(run.duration), counted(run.events, "event"), run.seed);
    let (first_seed, [low, high]) =
        (run.runs.first().map_or(seed, |first| first.seed), run.long_run.interval);
    let range = match [low, high].map(figure) {
        [low, high] if low == high => String::new(),
        [low, high] => format!(", with a total from {low} to {high}"),
    };
    let sites = match run.run {
        Stage::Virtual => "the real ledgers, in virtual time".to_owned(),
        Stage::Processes => format!("live daemons, at a speed-up of {}", run.speedup),
        Stage::Containers => format!("daemons in containers, at a speed-up of {}", run.speedup),
    };
    vec![
        format!("Predicted: {}, {}.", scenario::size(scenario), method(&run.predicted, first_seed)),
        format!("Long run: the real ledgers in virtual time{range}."),
        format!("Replayed: the model on this run's {events}, over {duration}, seed {seed}."),
        format!("Measured: what workloads could use when those were played into {sites}."),
    ]
}

fn costs(run: &Validation) -> Table {
    let columns = chain(run).map(|(_, figures)| with_total(&figures.costs, &run.predicted));
    let rows = (0..columns[0].len()).map(|index| {
        let [predicted, long_run, replayed, measured] = columns.each_ref().map(|all| all[index].1);
        row![columns[0][index].0, predicted, long_run, replayed, measured]
    });
    let header = [&["cost"][..], &chain(run).map(|(name, _)| name)].concat();
    Table::new("costs", "Cost per second", &header, rows)
}

fn workloads(run: &Validation) -> Table {
    let rows = run.measured.workloads.iter().map(|(name, live)| {
        let [predicted, long_run, replayed, measured] =
            chain(run).map(|(_, figures)| figures.workloads.get(name).map(|own| own.costs.total));
        row![name, predicted, long_run, replayed, measured, live.short, live.borrowed]
    });
    let header =
        [&["workload"][..], &chain(run).map(|(name, _)| name), &["nodes short", "nodes borrowed"]]
            .concat();
    Table::new("workloads", "By workload", &header, rows)
}

fn jobs(run: &Validation) -> Option<Table> {
    let rows = run.measured.workloads.iter().filter_map(|(name, live)| {
        let all = chain(run).map(|(_, figures)| figures.workloads.get(name)?.jobs.as_ref());
        let waits = all.map(|jobs| Cell::from(jobs.map(|jobs| waits::minutes(jobs.wait_mean))));
        let (live, replayed) = (live.jobs.as_ref()?, all[2]?);
        Some([row![name, live.count], waits.into(), row![replayed.killed, live.killed]].concat())
    });
    let header = [
        &["workload", "jobs"][..],
        &chain(run).map(|(name, _)| name),
        &["kills replayed", "kills measured"],
    ]
    .concat();
    run.measured
        .jobs
        .as_ref()
        .map(|_| Table::new("waits", "Minutes waited, on average", &header, rows))
}

fn distance(run: &Validation) -> Option<Table> {
    let [added, all] = [run.long_run.distance.as_ref()?, &run.long_run.figures.costs]
        .map(|costs| with_total(costs, &run.predicted));
    let rows = added.into_iter().zip(all).map(|((name, added), (_, all))| {
        row![
            name,
            all - added,
            added,
            (all - added > 1e-12).then(|| format!("{:+.1}%", 100.0 * added / (all - added)))
        ]
    });
    let header = ["cost", "with no network", "distance adds", "which is"];
    Some(Table::new("distance", "What distance costs, per second in the long run", &header, rows))
}

fn faults(run: &Validation) -> Option<Table> {
    let line = |fault: &Fault| {
        let [from, until] = [fault.at, fault.end(run.duration)].map(format_seconds);
        row![fault.kind.to_string(), fault.target(), from, until]
    };
    let rows = run.faults.as_ref()?.list.iter().map(line);
    Some(Table::new("faults", "Faults, in model time", &["fault", "of", "from", "until"], rows))
}

pub(crate) fn word(passed: bool) -> &'static str {
    if passed { "passed" } else { "FAILED" }
}

fn runs(run: &Validation) -> Option<Table> {
    let rows = run.runs.iter().zip(1_u64..).map(|(it, number)| {
        row![number, it.seed, it.replayed, it.measured, it.error, word(it.passed)]
    });
    let header = ["run", "seed", "replayed", "measured", "error", "verdict"];
    (run.runs.len() > 1).then(|| Table::new("runs", "Every run", &header, rows))
}

/// The verdict lists the failures, which would make this table too wide.
fn checks(run: &Validation) -> Table {
    let rows = run.checks.iter().map(|check| match check.passed {
        false if run.fell_behind => row![check.name, "undecided", &check.detail],
        passed => row![check.name, word(passed), if passed { &check.detail } else { "see below" }],
    });
    Table::new("checks", "Checks", &["check", "verdict", "what it found"], rows)
}

fn exercised(counts: &Exercised) -> impl Iterator<Item = String> {
    let expiries = counted(counts.expiries, "expiry").replace("ys", "ies");
    let [borrows, refusals, reclaims, renewals] = [
        (counts.borrows, "borrow"),
        (counts.refusals, "refusal"),
        (counts.reclaims, "reclaim"),
        (counts.renewals, "renewal"),
    ]
    .map(|(count, noun)| counted(count, noun));
    let unused = format!("Never in play, and so not tested: {}.", counts.unused_keys.join(", "));
    [format!("The run had {borrows}, {refusals}, {reclaims}, {renewals} and {expiries}.")]
        .into_iter()
        .chain((!counts.unused_keys.is_empty()).then_some(unused))
}

fn fault_notes(run: &Validation) -> Vec<String> {
    let Some(harm) = &run.faults else { return Vec::new() };
    let [cost, free, unheard] = [harm.cost, run.replayed.costs.total, harm.unheard].map(figure);
    let what =
        if run.long_run.distance.is_some() { "The faults and the network" } else { "The faults" };
    let mut notes = vec![format!(
        "{what} cost {cost} a second, on top of the {free} of the replay, which has none."
    )];
    if harm.unheard > 0.001 * run.measured.costs.total {
        notes.push(format!(
            "Of that, {unheard} is shortage that no daemon heard of, and so is in no account."
        ));
    }
    if run.run != Stage::Virtual {
        let second = format_seconds(run.speedup);
        notes.push(format!("The grace and restarts take real time, so at this pace each second of them counts as {second}."));
    }
    notes
}

fn pace_notes(run: &Validation) -> Vec<String> {
    let (delay, moved) = (run.delay, counted(run.spread_events, "event"));
    let range = run.range.map(|range| range.map(figure)).map(|[low, high]| {
        format!("By chance alone, 99.9% of runs of this length have a total from {low} to {high}.")
    });
    let delay = format!(
        "Events were acknowledged {:.1} ms after they were due ({:.0} ms at worst), which explains an error of about {:.4}.",
        delay.mean_ms, delay.worst_ms, delay.explains
    );
    let spread = (run.spread_events > 0)
        .then(|| format!("To keep events apart, both runs moved {moved} slightly."));
    range.into_iter().chain([delay]).chain(spread).filter(|_| run.run != Stage::Virtual).collect()
}

fn verdict(run: &Validation) -> Vec<String> {
    let passes = run.runs.iter().filter(|it| it.passed).count();
    let runs = format!(
        " in {} of {} runs; above is seed {}",
        if run.passed { passes } else { run.runs.len() - passes },
        run.runs.len(),
        run.seed
    );
    let runs = if run.runs.len() > 1 { &runs } else { "" };
    let failed: Vec<&str> =
        run.checks.iter().filter(|check| !check.passed).map(|check| check.name).collect();
    let line = match () {
        () if run.passed => format!(
            "PASSED every check{runs}. Measured and replayed costs have an error of {:.4}.",
            run.error
        ),
        () if run.fell_behind => format!("UNDECIDED{runs}:"),
        () => format!("FAILED {}{runs}:", failed.join(", ")),
    };
    [line].into_iter().chain(run.failures.iter().map(|failure| format!("- {failure}"))).collect()
}
