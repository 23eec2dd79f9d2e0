//! A fitted demand model: as a scenario's table, and beside its recording.

use std::fmt::Write;

use sublet_scenario::{Stepwise, Time, format_seconds};
use sublet_studies::NamedFit;

use crate::plot::{BLUE, ORANGE, Plot, Series, Shape, Stroke, time_unit};
use crate::table::{Table, figure, row};
use crate::{Report, printable, scenario};

/// A longer recording is drawn by the peak of each stretch.
const MOST_STEPS: usize = 1500;
/// With more changes than this, the table of them is cut short, and is named so.
const MOST_EXPORTED: usize = 1_000_000;

fn short(number: f64) -> f64 {
    format!("{number:.5e}").parse().unwrap_or(number)
}

fn summary(named: &NamedFit<'_>) -> String {
    let [[mean, deviation], [fitted_mean, fitted_deviation]] =
        [named.fit.recorded, named.fit.fitted].map(|moments| moments.map(figure));
    format!(
        "{}, over {}: a mean of {mean} nodes, deviation {deviation}. The model: {fitted_mean}, deviation {fitted_deviation}.",
        printable(named.file),
        format_seconds(named.data.duration())
    )
}

/// As a `[demand]` table of a scenario.
pub fn demand_table(named: &NamedFit<'_>) -> String {
    let levels = &named.fit.levels;
    let mut text = format!(
        "# {}\n[demand.{}]\nnodes = {:?}\ndwell = [\n",
        summary(named),
        named.name,
        levels.iter().map(|level| level.nodes).collect::<Vec<_>>()
    );
    for level in levels {
        let shaped = |kind: &str, mean: f64, shape: f64| {
            format!("{kind} = {{ mean = {}, shape = {shape:.3} }}", short(mean))
        };
        let dwell = match level.dwell {
            Time::Pareto { mean, shape } => shaped("pareto", mean, shape),
            Time::Weibull { mean, shape } => shaped("weibull", mean, shape),
            other => format!("exponential = {}", short(other.mean())),
        };
        _ = writeln!(
            text,
            "  {{ {dwell} }},  # {} nodes: {:.1}% of the time, in {}",
            level.nodes,
            100.0 * level.share,
            crate::counted(level.visits, "visit")
        );
    }
    text.push_str("]\ntransitions = [\n");
    for level in levels {
        _ = writeln!(
            text,
            "  [{}],",
            level
                .transitions
                .iter()
                .map(|probability| short(*probability).to_string())
                .collect::<Vec<_>>()
                .join(", ")
        );
    }
    text + "]\n"
}

fn plots(named: &NamedFit<'_>) -> [Plot; 2] {
    let (levels, duration) = (&named.fit.levels, named.data.duration());
    let ((unit, seconds), stretch) =
        (time_unit(duration), named.data.steps().count().div_ceil(MOST_STEPS));
    let (mut peaks, mut last) = (Vec::<(f64, u32)>::new(), 0);
    for (index, (time, nodes)) in named.data.steps().enumerate() {
        match peaks.get_mut(index / stretch) {
            Some((_, peak)) => *peak = nodes.max(*peak),
            None => peaks.push((time / seconds, nodes)),
        }
        last = nodes;
    }
    peaks.push((duration / seconds, last));
    let nearest = |nodes: u32| {
        levels
            .iter()
            .map(|level| level.nodes)
            .min_by_key(|level_nodes| level_nodes.abs_diff(nodes))
            .unwrap_or(0)
    };
    let over_time = |label: &str, colour, stroke, level: &dyn Fn(u32) -> u32| Series {
        label: label.into(),
        colour,
        stroke,
        points: peaks.iter().map(|(time, nodes)| (*time, level(*nodes).into())).collect(),
    };
    let recorded = named.data.spans().map(|(nodes, span)| (nodes, span / duration));
    [
        Plot {
            name: format!("{}-demand", named.name),
            title: format!("{}: demand, and the level that stands for it", named.name),
            y: "nodes",
            shape: Shape::Steps { x: unit.into(), whole: false },
            series: vec![
                over_time("recorded", BLUE, Stroke::Filled, &|nodes| nodes),
                over_time("level", ORANGE, Stroke::Thin, &nearest),
            ],
        },
        Plot {
            name: format!("{}-distribution", named.name),
            title: format!("{}: how often demand is above each number of nodes", named.name),
            y: "% of the time",
            shape: Shape::Steps { x: "nodes".into(), whole: false },
            series: vec![
                Series::line("recorded", 0, above(recorded)),
                Series::line(
                    "model",
                    1,
                    above(levels.iter().map(|level| (level.nodes, level.share))),
                ),
            ],
        },
    ]
}

fn above(shares: impl Iterator<Item = (u32, f64)>) -> Vec<(f64, f64)> {
    let mut all = std::collections::BTreeMap::from([(0, 0.0)]);
    shares.for_each(|(nodes, share)| *all.entry(nodes).or_default() += share);
    let rest = |left: &mut f64, (nodes, share): (u32, f64)| {
        *left -= share;
        Some((nodes.into(), 100.0 * left.max(0.0)))
    };
    all.into_iter().scan(1.0, rest).collect()
}

pub fn fit(all: &[NamedFit<'_>]) -> Report {
    let levels = all.iter().flat_map(|named| {
        named.fit.levels.iter().map(|level| {
            row![
                &named.name,
                level.nodes,
                100.0 * level.share,
                level.visits as u64,
                scenario::time(level.dwell)
            ]
        })
    });
    let steps = all
        .iter()
        .flat_map(|named| named.data.steps().map(|(time, nodes)| row![&named.name, time, nodes]));
    let steps = steps.take(MOST_EXPORTED);
    let cut = all.iter().flat_map(|named| named.data.steps()).nth(MOST_EXPORTED);
    let name = if cut.is_some() { "recorded-start" } else { "recorded" };
    Report {
        title: "Fitted demand".into(),
        about: all.iter().map(summary).collect(),
        tables: vec![Table::new(
            "levels",
            "Levels",
            &["demand", "nodes", "% of time", "visits", "dwell"],
            levels,
        )],
        plots: all.iter().flat_map(plots).collect(),
        series: vec![Table::new(name, "", &["demand", "seconds", "nodes"], steps)],
        ..Report::default()
    }
}
