//! A live run beside the model.

use sublet_evaluator::Figures;
use sublet_results::{Fault, Sample, Validation};
use sublet_scenario::{Scenario, format_seconds};

use crate::plot::{BLUE, GREY, ORANGE, Plot, Series, Shape, Stroke, time_unit};
use crate::prediction::{method, with_total};
use crate::table::{Table, figure, row};
use crate::{Report, counted, scenario};

pub fn validation(scenario: &Scenario, file: &str, run: &Validation, seed: u64) -> Report {
    let sites = scenario.sites.iter();
    let names: Vec<String> = sites
        .flat_map(|site| {
            site.workloads.iter().map(|workload| format!("{}/{}", site.name, workload.name))
        })
        .collect();
    let timelines = names.iter().enumerate().flat_map(|(index, name)| timelines(run, index, name));
    let (duration, events) = (format_seconds(run.duration), counted(run.events, "event"));
    let report = Report {
        title: scenario::title(scenario, file),
        about: vec![
            format!("Predicted: {}, {}.", scenario::size(scenario), method(&run.predicted, seed)),
            format!(
                "Measured: {events} played into live daemons, {duration} at a speed-up of {}, seed {seed}.",
                run.speedup
            ),
            "Replayed: the simulator on those very events.".into(),
        ],
        tables: [costs(run), workloads(run)].into_iter().chain(faults(run)).collect(),
        plots: [side_by_side(run)].into_iter().chain(timelines).collect(),
        series: vec![holdings(run, &names)],
        notes: notes(run),
        verdict: Some((run.passed, verdict(run))),
    };
    crate::sized::with_runs(report, run)
}

fn costs(run: &Validation) -> Table {
    let [predicted, replayed, measured] = [&run.predicted.figures, &run.replayed, &run.measured]
        .map(|figures| with_total(&figures.costs, &run.predicted));
    let rows = (0..predicted.len()).map(|index| {
        row![predicted[index].0, predicted[index].1, replayed[index].1, measured[index].1]
    });
    Table::new("costs", "Cost per second", &["cost", "predicted", "replayed", "measured"], rows)
}

fn workloads(run: &Validation) -> Table {
    let rows = run.measured.workloads.iter().zip(run.replayed.workloads.values());
    let rows = rows.zip(run.predicted.figures.workloads.values()).map(
        |(((name, live), replayed), predicted)| {
            row![
                name,
                predicted.costs.total,
                replayed.costs.total,
                live.costs.total,
                live.short,
                live.borrowed
            ]
        },
    );
    let header = ["workload", "predicted", "replayed", "measured", "nodes short", "nodes borrowed"];
    Table::new("workloads", "By workload", &header, rows)
}

fn faults(run: &Validation) -> Option<Table> {
    let line = |fault: &Fault| {
        row![
            fault.kind.to_string(),
            &fault.service,
            format_seconds(fault.at),
            format_seconds(fault.end(run.duration))
        ]
    };
    Some(Table::new(
        "faults",
        "Faults, in model time",
        &["fault", "of", "from", "until"],
        run.faults.as_ref()?.list.iter().map(line),
    ))
}

fn notes(run: &Validation) -> Vec<String> {
    if let Some(harm) = &run.faults {
        let (cost, free) = (figure(harm.cost), figure(run.replayed.costs.total));
        return vec![
            format!(
                "The faults cost {cost} a second, on top of the {free} of the replay, which has none."
            ),
            format!(
                "Of that, {} is demand that rose while its daemon was away, which is in no account.",
                figure(harm.unheard)
            ),
            format!(
                "The grace and restarts take real time, so at this pace each second of them counts as {}.",
                format_seconds(run.speedup)
            ),
        ];
    }
    let range = match run.range {
        Some([low, high]) => format!(
            "By chance alone, 99.9% of runs of this length have a total from {} to {}.",
            figure(low),
            figure(high)
        ),
        None => {
            "The load is a recording, so the prediction is for the part that was played.".into()
        }
    };
    let delay = run.delay;
    let delay = format!(
        "Daemons took {:.1} ms to store an event ({:.0} ms at worst), which explains an error of about {:.4}.",
        delay.mean_ms, delay.worst_ms, delay.explains
    );
    let spread = format!(
        "To keep events apart, both runs moved {} slightly.",
        counted(run.spread_events, "event")
    );
    [range, delay].into_iter().chain((run.spread_events > 0).then_some(spread)).collect()
}

fn verdict(run: &Validation) -> Vec<String> {
    let word = if run.passed { "PASSED" } else { "FAILED" };
    let (error, tolerance) = (run.error, run.tolerance);
    let line = match run.faults {
        Some(_) if run.passed => format!("{word}: every site came back, and their accounts agree."),
        Some(_) => format!("{word}:"),
        None => format!(
            "{word}: measured and replayed costs have an error of {error:.4}, and the tolerance is {tolerance}."
        ),
    };
    [line].into_iter().chain(run.failures.iter().map(|failure| format!("- {failure}"))).collect()
}

fn side_by_side(run: &Validation) -> Plot {
    let bars = |label, colour, figures: &Figures| {
        Series::bars(
            label,
            colour,
            with_total(&figures.costs, &run.predicted).into_iter().map(|(_, cost)| cost),
        )
    };
    Plot {
        name: "costs".into(),
        title: "Costs side by side".into(),
        y: "cost per second",
        shape: Shape::Bars(
            with_total(&run.measured.costs, &run.predicted)
                .iter()
                .map(|&(name, _)| name.to_owned())
                .collect(),
        ),
        series: vec![
            bars("predicted", GREY, &run.predicted.figures),
            bars("replayed", ORANGE, &run.replayed),
            bars("measured", BLUE, &run.measured),
        ],
    }
}

/// What a workload held and, if it borrowed at all, how much of that was borrowed.
fn timelines(run: &Validation, index: usize, name: &str) -> Vec<Plot> {
    let (unit, seconds) = time_unit(run.duration);
    let line = |label: &str, colour, stroke, nodes: &dyn Fn(&Sample) -> u32| {
        let points = run
            .samples
            .iter()
            .map(|sample| (sample.time / seconds, nodes(sample).into()))
            .collect();
        Series { label: label.into(), colour, stroke, points }
    };
    let plot = |what: &str, series| Plot {
        name: format!("{what}-{}-{}", index + 1, &name.replace('/', ".")[..name.len().min(100)]),
        title: format!("{name}: nodes {what}"),
        y: "nodes",
        shape: Shape::Steps { x: format!("{unit} of model time"), whole: true },
        series,
    };
    let held = vec![
        line("demand", GREY, Stroke::Filled, &|sample| sample.replayed[index].demand),
        line("replayed", ORANGE, Stroke::Thick, &|sample| {
            sample.replayed[index].local + sample.replayed[index].borrowed
        }),
        line("measured", BLUE, Stroke::Thin, &|sample| {
            sample.live[index].local + sample.live[index].borrowed
        }),
    ];
    let borrowed = vec![
        line("replayed", ORANGE, Stroke::Thick, &|sample| sample.replayed[index].borrowed),
        line("measured", BLUE, Stroke::Thin, &|sample| sample.live[index].borrowed),
    ];
    let borrows = borrowed.iter().flat_map(|series| &series.points).any(|(_, nodes)| *nodes > 0.0);
    [plot("held", held)].into_iter().chain(borrows.then(|| plot("borrowed", borrowed))).collect()
}

fn holdings(run: &Validation, names: &[String]) -> Table {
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
