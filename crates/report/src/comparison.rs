//! Several policies side by side, and the best that a search found.

use sublet_evaluator::{Advice, Difference, Objective, Prediction};
use sublet_scenario::Scenario;

use crate::plot::{MOST_SERIES, Plot, Series, Shape, Stroke};
use crate::prediction::{doubtful, method, sites, time_above};
use crate::table::{Table, figure, row};
use crate::{Report, counted, scenario};

/// The first is what the others are held against.
pub fn comparison(all: &[(&str, &Prediction, Difference)], seed: u64) -> Report {
    let mut about: Vec<String> = all
        .iter()
        .map(|(name, prediction, _)| format!("{name}: {}.", method(prediction, seed)))
        .collect();
    about.extend(all.iter().any(|(_, prediction, _)| prediction.runs.is_some()).then(|| {
        "All met the same load, so their differences are known better than their totals.".into()
    }));
    let rare = |cost: fn(&Prediction) -> f64, prediction: &Prediction| {
        all.iter().any(|(_, other, _)| cost(other) > 0.0).then(|| cost(prediction))
    };
    let costs = all.iter().map(|(name, prediction, _)| {
        let (costs, rate) = (prediction.figures.costs, &prediction.cost_rate);
        let (operating, extra) = (
            rare(|prediction| prediction.figures.costs.operating, prediction),
            rare(|prediction| prediction.figures.costs.extra, prediction),
        );
        row![
            *name,
            costs.violation,
            costs.remote,
            costs.reallocation,
            operating,
            extra,
            costs.total,
            rate.p95,
            rate.p99,
            rate.worst
        ]
    });
    let header = [&["scenario"][..], &crate::COST_COLUMNS, &["p95", "p99", "worst"]].concat();
    let first = all[0].1.figures.costs.total;
    let differences = all.iter().skip(1).map(|(name, _, difference)| {
        let [low, high] = doubtful(difference.interval);
        let verdict = match (difference.real, low) {
            (true, _) if difference.total < 0.0 => "cheaper",
            (true, _) => "dearer",
            (_, Some(_)) => "within chance",
            _ => "the same",
        };
        row![
            *name,
            difference.total,
            low,
            high,
            (first > 0.0).then(|| 100.0 * difference.total / first),
            verdict
        ]
    });
    let by_site = all.iter().flat_map(|(name, prediction, _)| {
        prediction.figures.sites.iter().map(move |(site, figures)| (site, name, figures))
    });
    let mut by_site: Vec<_> = by_site.collect();
    by_site.sort_by_key(|(site, ..)| *site);
    let by_site = by_site.into_iter().map(|(site, name, figures)| {
        row![
            site,
            *name,
            figures.costs.total,
            figures.alone,
            figures.saving,
            figures.lent,
            figures.borrowed
        ]
    });
    let drawn = || all.iter().take(MOST_SERIES).enumerate();
    let bars = drawn().map(|(colour, (name, prediction, _))| {
        let costs = prediction.figures.costs;
        Series {
            stroke: Stroke::Filled,
            ..Series::line(
                *name,
                colour,
                [costs.violation, costs.remote, costs.reallocation, costs.total]
                    .map(|cost| (0.0, cost)),
            )
        }
    });
    let shares = all.iter().flat_map(|(name, prediction, _)| {
        prediction.cost_rate.cumulative.iter().map(|[rate, share]| row![*name, *rate, *share])
    });
    Report {
        title: "Side by side".into(),
        about,
        tables: vec![
            Table::new("costs", "Cost per second", &header, costs).tidy(),
            Table::new(
                "differences",
                &format!("Against {}", all[0].0),
                &["scenario", "difference", "95% low", "95% high", "%", "verdict"],
                differences,
            )
            .tidy(),
            Table::new(
                "sites",
                "By site",
                &["site", "scenario", "total", "alone", "saving", "nodes lent", "nodes borrowed"],
                by_site,
            )
            .tidy(),
        ],
        plots: vec![
            Plot {
                name: "costs".into(),
                title: "Costs side by side".into(),
                y: "cost per second",
                shape: Shape::Bars(
                    ["violation", "remote", "reallocation", "total"].map(String::from).into(),
                ),
                series: bars.collect(),
            },
            Plot {
                name: "distribution".into(),
                title: "How often the cost is above each rate".into(),
                y: "% of the time",
                shape: Shape::Steps { x: "cost per second".into(), whole: false },
                series: drawn()
                    .map(|(colour, (name, prediction, _))| {
                        Series::line(*name, colour, time_above(prediction))
                    })
                    .collect(),
            },
        ],
        series: vec![Table::new(
            "distribution",
            "",
            &["scenario", "cost per second", "share of time at or below"],
            shares,
        )],
        ..Report::default()
    }
}

pub fn advice(
    scenario: &Scenario,
    file: &str,
    advice: &Advice,
    objective: Objective,
    seed: u64,
) -> Report {
    let both = [
        ("as it is", &advice.baseline, advice.difference),
        ("advised", &advice.best, advice.difference),
    ];
    let mut report =
        comparison(&both[..if advice.settings.is_empty() { 1 } else { 2 }], seed.wrapping_add(1));
    report.title = scenario::title(scenario, file);
    let how = if advice.exhaustive { "which are all" } else { "one key at a time" };
    let unseen = if scenario.recordings.is_some() {
        "the last part of the recordings, which the search did not see"
    } else {
        "a fresh prediction"
    };
    report.about.insert(
        0,
        format!(
            "Tried {}, {how}. The figures are from {unseen}.",
            counted(advice.tried, "setting")
        ),
    );
    report.tables[2] = Table { caption: "By site, as advised".into(), ..sites(&advice.best) };
    let [before, after] =
        [&advice.baseline, &advice.best].map(|prediction| figure(objective.of(prediction)));
    let settings: Vec<String> =
        advice.settings.iter().map(|setting| format!("--set {setting}")).collect();
    let measure = match objective {
        Objective::P95 => "p95",
        Objective::P99 => "p99",
        _ => "cost",
    };
    report.notes = vec![
        match settings.is_empty() {
            true => "Nothing that was tried is better than the scenario as it is.".into(),
            false => format!(
                "Advised, for a {measure} of {after} in place of {before}: {}",
                settings.join(" ")
            ),
        },
        match advice.nodes_saved {
            Some(0) => "Sharing saves no nodes: the sites would pay no more alone.".into(),
            Some(nodes) => format!(
                "Sharing saves {}: the sites would have to add that many to pay as little alone.",
                counted(nodes as usize, "node")
            ),
            None => "No number of added nodes was found with which the sites pay as little alone."
                .into(),
        },
    ];
    report
}
