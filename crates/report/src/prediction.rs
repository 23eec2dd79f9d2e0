//! What a policy will cost.

use sublet_evaluator::{Coalescing, Costs, ImportantState, Prediction, Sensitivity, SiteFigures};
use sublet_scenario::{Scenario, format_seconds};

use crate::plot::{BLUE, GREEN, GREY, INK, ORANGE, Plot, Series, Shape, Stroke};
use crate::table::{Table, figure, row};
use crate::{Lead, Report, counted, scenario};

const MOST_BARS: usize = 16;

/// Whether to show a cost. Those that few scenarios have are left out where they are zero.
pub(crate) fn is_shown(name: &str, cost: f64) -> bool {
    cost > 0.0 || !["operating", "extra"].contains(&name)
}

/// The costs that `like` shows and their total, each with its name.
pub(crate) fn with_total(costs: &Costs, like: &Prediction) -> Vec<(&'static str, f64)> {
    let parts = costs
        .parts()
        .into_iter()
        .zip(like.figures.costs.parts())
        .filter(|(_, (name, cost))| is_shown(name, *cost));
    parts.map(|(part, _)| part).chain([("total", costs.total)]).collect()
}

pub(crate) fn method(prediction: &Prediction, seed: u64) -> String {
    match (prediction.states, prediction.events, prediction.runs) {
        _ if let Some(jobs) = &prediction.figures.jobs => {
            format!("replayed over {}", counted(jobs.count as usize, "job"))
        }
        (Some(states), ..) if prediction.coalescing.is_some() => {
            format!("coalesced with seed {seed}, to {}", counted(states, "state"))
        }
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
    let recorded =
        scenario.recordings.as_ref().map(|recordings| format_seconds(recordings.duration));
    if let Some(span) = recorded.as_ref().filter(|_| scenario.has_jobs()) {
        about.push(format!("The logs cover {span}."));
    } else {
        let why = prediction.why_simulated.as_ref();
        about.extend(why.map(|why| format!("It is not solved exactly: {why}.")));
        about.extend(
            recorded.map(|span| format!("The figures are means over {span} of recorded load.")),
        );
    }
    about.extend(prediction.closed_classes.filter(|classes| *classes > 1).map(|classes| {
        format!("Chance leads it into one of {classes} long runs for good. The figures weigh each by its odds.")
    }));
    let rate = &prediction.cost_rate;
    let spread = row![rate.mean, rate.deviation, rate.p95, rate.p99, rate.worst];
    let shares = rate.cumulative.iter().map(|[rate, share]| row![*rate, *share]);
    Report {
        title: scenario::title(scenario, file),
        leads: savings(prediction),
        about,
        tables: [
            costs(prediction),
            sites(prediction),
            workloads(prediction),
            Table::new(
                "cost-rate",
                "Cost per second, over time",
                &["mean", "deviation", "p95", "p99", "worst"],
                [spread],
            ),
        ]
        .into_iter()
        .chain(prediction.coalescing.iter().flat_map(coalescing))
        .chain(crate::sized::figures(&[("", &prediction.figures)]))
        .filter(|table| !table.rows.is_empty())
        .collect(),
        plots: vec![costs_by_site(prediction), distribution(prediction)],
        notes: prediction
            .coalescing
            .iter()
            .filter(|coalescing| coalescing.inconsistent_states == Some(Vec::new()))
            .map(|_| "The members of each merged state lead to like costs.".into())
            .collect(),
        series: vec![Table::new(
            "distribution",
            "",
            &["cost per second", "share of time at or below"],
            shares,
        )],
        ..Report::default()
    }
    .with_waits(scenario, prediction)
}

/// What sharing does to each site's costs, if that was asked for.
fn savings(prediction: &Prediction) -> Vec<Lead> {
    let lead = |(name, site): (&String, &SiteFigures)| {
        let (alone, shared) = (site.alone?, site.costs.total);
        let sentence = match 100.0 * (shared / alone - 1.0) {
            change if change.is_nan() || change.abs() < 0.5 => {
                format!("{name}: sharing leaves its costs as they are.")
            }
            f64::INFINITY => format!("{name}: it has no costs alone, and sharing brings some."),
            change => format!(
                "{name}: sharing {} its costs by {:.0}%.",
                if change < 0.0 { "cuts" } else { "RAISES" },
                change.abs()
            ),
        };
        Some(Lead { sentence, plot: None })
    };
    let sites = &prediction.figures.sites;
    sites.iter().filter(|_| sites.len() <= MOST_BARS).filter_map(lead).collect()
}

fn coalescing(left: &Coalescing) -> [Table; 3] {
    let states = |name, caption, states: &[ImportantState]| {
        let rows = states.iter().map(|state| {
            let short: Vec<String> =
                state.short.iter().map(|(name, nodes)| format!("{name} {nodes:.1}")).collect();
            row![
                100.0 * state.share,
                state.cost,
                state.next_cost.map(|range| range[0]),
                state.next_cost.map(|range| range[1]),
                short.join(", ")
            ]
        });
        Table::new(
            name,
            caption,
            &["% of time", "cost", "next cost from", "next cost to", "nodes short"],
            rows,
        )
        .tidy()
    };
    let mut pools: Vec<_> = left.bottlenecks.iter().filter(|(_, cost)| **cost > 0.0).collect();
    pools.sort_by(|a, b| b.1.total_cmp(a.1));
    let all: f64 = left.bottlenecks.values().sum();
    let pools = pools.into_iter().map(|(pool, cost)| row![pool, *cost, 100.0 * cost / all]);
    [
        Table::new("bottlenecks", "Bottlenecks", &["pool", "penalties", "% of all"], pools),
        states("important-states", "The states that cost most", &left.important_states),
        states(
            "inconsistent-states",
            "Merged states whose members lead to different costs",
            left.inconsistent_states.as_deref().unwrap_or_default(),
        ),
    ]
}

impl Report {
    /// Adds how the total answers to each change.
    #[must_use]
    pub fn with_sensitivity(mut self, total: f64, changes: &[Sensitivity]) -> Self {
        let share = |change: &Sensitivity| {
            if total > 0.0 { 100.0 * change.difference.total / total } else { 0.0 }
        };
        let rows = changes.iter().map(|change| {
            let [low, high] = doubtful(change.difference.interval);
            row![
                &change.change,
                change.difference.total,
                low,
                high,
                share(change),
                if change.reused { "priced again" } else { "solved again" }
            ]
        });
        self.tables.push(
            Table::new(
                "sensitivity",
                "What a change adds to the total",
                &["change", "adds", "95% low", "95% high", "%", "method"],
                rows,
            )
            .tidy(),
        );
        let short = |change: &Sensitivity| {
            change
                .change
                .replace("one more node at", "+1")
                .replace("/default", "")
                .replace("10% more", "+")
                .replace("10% higher", "+")
                .replace("10% dearer", "+")
        };
        self.plots.push(Plot {
            name: "sensitivity".into(),
            title: "What 10% more of each, or one more node, adds to the total".into(),
            y: "% of the total",
            shape: Shape::Bars(changes.iter().map(short).collect()),
            series: vec![Series::bars("", BLUE, changes.iter().map(share))],
        });
        self
    }
}

/// The ends of an interval, unless it is one point.
pub(crate) fn doubtful([low, high]: [f64; 2]) -> [Option<f64>; 2] {
    [low, high].map(|end| (low < high).then_some(end))
}

fn costs(prediction: &Prediction) -> Table {
    let rows = with_total(&prediction.figures.costs, prediction).into_iter().map(|(cost, mean)| {
        let interval = prediction
            .intervals
            .filter(|intervals| intervals.total[0] < intervals.total[1])
            .map(|intervals| match cost {
                "violation" => intervals.violation,
                "remote" => intervals.remote,
                "reallocation" => intervals.reallocation,
                "operating" => intervals.operating,
                "extra" => intervals.extra,
                _ => intervals.total,
            });
        row![cost, mean, interval.map(|range| range[0]), interval.map(|range| range[1])]
    });
    Table::new("costs", "Cost per second", &["cost", "mean", "95% low", "95% high"], rows).tidy()
}

pub(crate) fn sites(prediction: &Prediction) -> Table {
    let rows = prediction.figures.sites.iter().map(|(name, site)| {
        let Costs { violation, remote, reallocation, total, .. } = site.costs;
        let all = prediction.figures.costs;
        row![
            name,
            violation,
            remote,
            reallocation,
            (all.operating > 0.0).then_some(site.costs.operating),
            (all.extra > 0.0).then_some(site.costs.extra),
            total,
            site.alone,
            site.saving,
            site.lent,
            site.borrowed
        ]
    });
    let header =
        [&["site"][..], &crate::COST_COLUMNS, &["alone", "saving", "nodes lent", "nodes borrowed"]]
            .concat();
    Table::new("sites", "By site", &header, rows).tidy()
}

fn workloads(prediction: &Prediction) -> Table {
    let rows = prediction.figures.workloads.iter().map(|(name, workload)| {
        row![
            name,
            workload.costs.total,
            workload.short,
            workload.borrowed,
            workload.local_moves * 3600.0,
            workload.remote_moves * 3600.0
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

/// Each rate, with the percentage of time for which the cost is above it.
pub(crate) fn time_above(prediction: &Prediction) -> impl Iterator<Item = (f64, f64)> {
    [(0.0, 100.0)].into_iter().chain(
        prediction.cost_rate.cumulative.iter().map(|[rate, share]| (*rate, 100.0 * (1.0 - share))),
    )
}

fn distribution(prediction: &Prediction) -> Plot {
    let rate = &prediction.cost_rate;
    let points = time_above(prediction).collect();
    Plot {
        name: "distribution".into(),
        title: format!("How often the cost is above each rate (mean {})", figure(rate.mean)),
        y: "% of the time",
        shape: Shape::Steps { x: "cost per second".into(), whole: false },
        series: vec![Series { label: String::new(), colour: BLUE, stroke: Stroke::Filled, points }],
    }
}
