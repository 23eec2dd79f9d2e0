//! What a policy will cost.

use sublet_evaluator::{Costs, Prediction, SiteFigures};
use sublet_scenario::{Scenario, format_seconds};

use crate::plot::{BLUE, GREEN, GREY, INK, ORANGE, Plot, Series, Shape, Stroke};
use crate::table::{Table, figure, row};
use crate::{Report, counted, scenario};

const MOST_BARS: usize = 16;

/// The three costs and their total, each with its name.
pub(crate) fn with_total(costs: &Costs) -> [(&'static str, f64); 4] {
    let [violation, remote, reallocation] = costs.parts();
    [violation, remote, reallocation, ("total", costs.total)]
}

pub(crate) fn method(prediction: &Prediction, seed: u64) -> String {
    match (prediction.states, prediction.events, prediction.runs) {
        (Some(states), ..) => format!("solved exactly, over {}", counted(states, "state")),
        (_, events, runs) => {
            let (events, runs) =
                (counted(events.unwrap_or(0) as usize, "event"), counted(runs.unwrap_or(0), "run"));
            format!("simulated with seed {seed}, over {events} in {runs}")
        }
    }
}

pub fn prediction(scenario: &Scenario, file: &str, prediction: &Prediction, seed: u64) -> Report {
    let mut about = vec![format!("{}, {}.", scenario::size(scenario), method(prediction, seed))];
    about.extend(
        prediction.why_simulated.as_ref().map(|why| format!("It is not solved exactly: {why}.")),
    );
    about.extend(scenario.recordings.as_ref().map(|it| {
        format!("The figures are means over {} of recorded load.", format_seconds(it.duration))
    }));
    about.extend(prediction.closed_classes.filter(|classes| *classes > 1).map(|classes| {
        format!("Chance leads it into one of {classes} long runs for good. The figures weigh each by its odds.")
    }));
    let rate = &prediction.cost_rate;
    let spread = row![rate.mean, rate.deviation, rate.p95, rate.p99, rate.worst];
    let shares = rate.cumulative.iter().map(|[rate, share]| row![*rate, *share]);
    Report {
        title: scenario::title(scenario, file),
        about,
        tables: vec![
            costs(prediction),
            sites(prediction),
            workloads(prediction),
            Table::new(
                "cost-rate",
                "Cost per second, over time",
                &["mean", "deviation", "p95", "p99", "worst"],
                [spread],
            ),
        ],
        plots: vec![costs_by_site(prediction), distribution(prediction)],
        series: vec![Table::new(
            "distribution",
            "",
            &["cost per second", "share of time at or below"],
            shares,
        )],
        ..Report::default()
    }
}

fn costs(prediction: &Prediction) -> Table {
    let intervals = prediction
        .intervals
        .filter(|it| it.total[0] < it.total[1])
        .map(|it| [it.violation, it.remote, it.reallocation, it.total]);
    let rows =
        with_total(&prediction.figures.costs).into_iter().enumerate().map(|(at, (cost, mean))| {
            let interval = intervals.map(|all| all[at]);
            row![cost, mean, interval.map(|it| it[0]), interval.map(|it| it[1])]
        });
    Table::new("costs", "Cost per second", &["cost", "mean", "95% low", "95% high"], rows).tidy()
}

fn sites(prediction: &Prediction) -> Table {
    let rows = prediction.figures.sites.iter().map(|(name, it)| {
        let Costs { violation, remote, reallocation, total, .. } = it.costs;
        row![
            name,
            violation,
            remote,
            reallocation,
            total,
            it.alone,
            it.saving,
            it.lent,
            it.borrowed
        ]
    });
    let header = [
        "site",
        "violation",
        "remote",
        "reallocation",
        "total",
        "alone",
        "saving",
        "nodes lent",
        "nodes borrowed",
    ];
    Table::new("sites", "By site", &header, rows).tidy()
}

fn workloads(prediction: &Prediction) -> Table {
    let rows = prediction.figures.workloads.iter().map(|(name, it)| {
        row![
            name,
            it.costs.total,
            it.short,
            it.borrowed,
            it.local_moves * 3600.0,
            it.remote_moves * 3600.0
        ]
    });
    let header =
        ["workload", "total", "nodes short", "nodes borrowed", "local moves/h", "remote moves/h"];
    Table::new("workloads", "By workload", &header, rows)
}

fn costs_by_site(prediction: &Prediction) -> Plot {
    let mut sites: Vec<_> = prediction.figures.sites.iter().collect();
    let mut title = "Cost by site".to_owned();
    if sites.len() > MOST_BARS {
        sites.sort_by(|a, b| b.1.costs.total.total_cmp(&a.1.costs.total));
        sites.truncate(MOST_BARS);
        title = format!("Cost at the {MOST_BARS} dearest sites");
    }
    let bars = |label, colour, cost: fn(&SiteFigures) -> Option<f64>| {
        Series::bars(label, colour, sites.iter().filter_map(|(_, site)| cost(site)))
    };
    let mut series = vec![
        bars("violation", ORANGE, |site| Some(site.costs.violation)),
        bars("remote", BLUE, |site| Some(site.costs.remote)),
        bars("reallocation", GREEN, |site| Some(site.costs.reallocation)),
        bars("total", INK, |site| Some(site.costs.total)),
        bars("total with no sharing", GREY, |site| site.alone),
    ];
    series.retain(|series| !series.points.is_empty());
    let shape = Shape::Bars(sites.iter().map(|(name, _)| (*name).clone()).collect());
    Plot { name: "sites".into(), title, y: "cost per second", shape, series }
}

fn distribution(prediction: &Prediction) -> Plot {
    let rate = &prediction.cost_rate;
    let above = rate.cumulative.iter().map(|[rate, share]| (*rate, 100.0 * (1.0 - share)));
    let points = [(0.0, 100.0)].into_iter().chain(above).collect();
    Plot {
        name: "distribution".into(),
        title: format!("How often the cost is above each rate (mean {})", figure(rate.mean)),
        y: "% of the time",
        shape: Shape::Steps { x: "cost per second".into(), whole: false },
        series: vec![Series { label: "", colour: BLUE, stroke: Stroke::Filled, points }],
    }
}
