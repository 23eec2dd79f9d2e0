//! The plots of a validation.

use sublet_evaluator::Figures;
use sublet_results::{Sample, Validation};

use super::chain;
use crate::plot::{BLUE, GREEN, GREY, ORANGE, Plot, Series, Shape, Stroke, time_unit};
use crate::prediction::with_total;

pub(super) fn side_by_side(run: &Validation) -> Plot {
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
        series: chain(run)
            .into_iter()
            .zip([GREY, GREEN, ORANGE, BLUE])
            .map(|((label, figures), colour)| bars(label, colour, figures))
            .collect(),
    }
}

/// What a workload held and, if it borrowed at all, how much of that was borrowed.
pub(super) fn timelines(run: &Validation, index: usize, name: &str) -> Vec<Plot> {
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
