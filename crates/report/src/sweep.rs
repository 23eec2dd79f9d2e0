//! Costs over a grid of settings.

use sublet_evaluator::{Costs, Engine};
use sublet_scenario::Axis;
use sublet_studies::sweep::{Choice, Crossing, Curves, Row, choices};

use crate::plot::{MOST_SERIES, Plot, Series, Shape, Stroke};
use crate::prediction::doubtful;
use crate::table::{Cell, Table, figure, row};
use crate::waits::spoken;
use crate::{Report, counted};

/// With every column, whatever the rows hold, so that the files of shards can be joined.
pub fn table(axes: &[Axis], rows: &[Row], live: bool, has_jobs: bool) -> Table {
    let mut header: Vec<&str> = axes.iter().map(|axis| axis.key.as_str()).collect();
    header.extend(crate::COST_COLUMNS);
    header.extend(["total low", "total high", "p95", "p99", "worst", "alone", "states", "seconds"]);
    header.extend(
        [
            "replayed",
            "replayed low",
            "replayed high",
            "measured",
            "measured low",
            "measured high",
            "runs passed",
        ]
        .into_iter()
        .filter(|_| live),
    );
    header.extend(["wait mean", "wait p95", "killed"].into_iter().filter(|_| has_jobs));
    let cells = |row: &Row| {
        let mut cells: Vec<Cell> = axes
            .iter()
            .zip(Axis::point(axes, row.point))
            .map(|(axis, value)| Cell::from(&axis.values[value]))
            .collect();
        let mean = |total: f64, interval| {
            [Some(total)].into_iter().chain(doubtful(interval)).map(Cell::from)
        };
        cells.extend(
            row.costs
                .parts()
                .into_iter()
                .map(|(_, cost)| cost.into())
                .chain(mean(row.costs.total, row.interval)),
        );
        cells.extend(row![
            row.p95,
            row.p99,
            row.worst,
            row.sites.values().map(|site| site.alone).sum::<Option<f64>>(),
            row.states.map(|states| states as u64),
            row.seconds
        ]);
        for live in row.live.iter() {
            cells.extend(
                [live.replayed, live.measured]
                    .into_iter()
                    .flat_map(|total| mean(total.total, total.interval))
                    .chain([(live.passed as u64).into()]),
            );
        }
        let jobs = row.jobs.as_ref();
        let waits = row![
            jobs.map(|jobs| jobs.wait_mean),
            jobs.map(|jobs| jobs.wait_p95),
            jobs.map(|jobs| jobs.killed)
        ];
        cells.extend(waits.into_iter().filter(|_| has_jobs));
        cells
    };
    let caption = if has_jobs { "Cost per second, and seconds waited" } else { "Cost per second" };
    Table::new("sweep", caption, &header, rows.iter().map(cells))
}

/// Draws one figure of the rows at a time.
struct Plotter<'a> {
    curves: &'a Curves<'a>,
    /// Each curve is drawn as a multiple of the first.
    relative: bool,
}

impl Plotter<'_> {
    fn plot(
        &self,
        name: &str,
        title: &str,
        y: &'static str,
        value: impl Fn(&Row) -> Option<f64>,
    ) -> Option<Plot> {
        let Curves { along, is_numeric, all } = self.curves;
        let unit = |x: f64| match self.relative {
            true => value(all[0].row_at(x)?).filter(|unit| *unit > 0.0),
            false => Some(1.0),
        };
        let lines = all.iter().take(MOST_SERIES).enumerate().map(|(colour, curve)| {
            let points =
                curve.points.iter().filter_map(|(x, row)| Some((*x, value(row)? / unit(*x)?)));
            let line = Series::line(&curve.label, colour, points);
            Series { stroke: if *is_numeric { Stroke::Thin } else { Stroke::Filled }, ..line }
        });
        let series: Vec<Series> = lines.collect();
        let groups = || {
            let points = all.iter().take(1).flat_map(|curve| &curve.points);
            points.map(|(x, _)| along.values[*x as usize].clone()).collect()
        };
        let shape =
            if *is_numeric { Shape::Lines { x: along.key.clone() } } else { Shape::Bars(groups()) };
        let is_telling = series.iter().flat_map(|line| &line.points).any(|(_, y)| *y != 0.0);
        is_telling.then(|| Plot {
            name: name.into(),
            title: title.into(),
            y: if self.relative { "multiple of the first curve" } else { y },
            shape,
            series,
        })
    }
}

pub fn report(title: String, axes: &[Axis], rows: &[Row], relative: bool, seed: u64) -> Report {
    let (curves, live) = (Curves::new(axes, rows), rows.iter().any(|row| row.live.is_some()));
    let plotter = Plotter { curves: &curves, relative };
    let cost = "cost per second";
    let mut total = plotter.plot(
        "total",
        if live { "Total: lines are predicted, and rings measured" } else { "Total" },
        cost,
        |row| Some(row.costs.total),
    );
    let measured =
        plotter.plot("measured", "Total, as measured", cost, |row| Some(row.live?.measured.total));
    for (total, measured) in total.iter_mut().zip(&measured).filter(|_| curves.is_numeric) {
        total.series.extend(measured.series.iter().map(|line| Series {
            label: String::new(),
            stroke: Stroke::Rings,
            ..line.clone()
        }));
    }
    let is_coalesced = |row: &Row| row.engine == Engine::Coalesced;
    let timed = rows.iter().any(is_coalesced);
    let mut plots = vec![
        plotter
            .plot("wait", "Mean wait", "minutes", |row| Some(row.jobs.as_ref()?.wait_mean / 60.0)),
        total,
        measured.filter(|_| !curves.is_numeric),
        plotter.plot("violation", "Violation", cost, |row| Some(row.costs.violation)),
        plotter.plot("remote", "Remote", cost, |row| Some(row.costs.remote)),
        plotter.plot("reallocation", "Reallocation", cost, |row| Some(row.costs.reallocation)),
        plotter
            .plot("p99", "The rate that is passed for 1% of the time", cost, |row| Some(row.p99)),
        plotter.plot("states", "States solved", "states", |row| {
            row.states.filter(|_| timed).map(|states| states as f64)
        }),
        plotter.plot("seconds", "Time to predict", "seconds", |row| timed.then_some(row.seconds)),
    ];
    for site in rows.iter().take(1).flat_map(|row| row.sites.keys()).take(MOST_SERIES) {
        plots.push(plotter.plot(
            &format!("site-{site}"),
            &format!("Total at {site}"),
            cost,
            |row| Some(row.sites.get(site)?.costs.total),
        ));
    }
    let has_jobs = rows.iter().any(|row| row.jobs.is_some());
    let whole = table(axes, rows, live, has_jobs);
    let unused = |title: &str, cost: fn(&Costs) -> f64| {
        rows.iter().all(|row| cost(&row.costs) == 0.0).then_some(title.to_owned())
    };
    let hidden = [
        unused("operating", |costs| costs.operating),
        unused("extra", |costs| costs.extra),
        Some("p95".into()),
        Some("worst".into()),
        has_jobs.then(|| "p99".into()),
        (!timed).then(|| "seconds".into()),
    ];
    let mut shown = Table { name: "summary", ..whole.clone() };
    for column in (axes.len()..shown.header.len())
        .filter(|column| hidden.contains(&Some(whole.header[*column].clone())))
    {
        shown.rows.iter_mut().for_each(|row| row[column] = Cell::Empty);
    }
    let crossing = |crossing: Crossing| {
        format!(
            "At {} = {}, {} stops being cheaper than {}.",
            crossing.key,
            figure(crossing.at),
            crossing.cheaper_below,
            crossing.cheaper_above
        )
    };
    let cheapest =
        choices(axes, rows).into_iter().take(MOST_SERIES).map(|Choice { given, chosen, row }| {
            let lead = if given.is_empty() {
                "The".into()
            } else {
                format!("With {}, the", given.join(" "))
            };
            match &row.jobs {
                Some(jobs) => format!(
                    "{lead} shortest wait is with {}, at {}.{}",
                    chosen.join(" "),
                    spoken(jobs.wait_mean),
                    crate::waits::passed_over(
                        jobs,
                        rows.iter().flat_map(|row| &row.jobs).filter(|_| given.is_empty())
                    )
                ),
                None => format!(
                    "{lead} cheapest is {}, at {}.",
                    chosen.join(" "),
                    figure(row.costs.total)
                ),
            }
        });
    let left_out = (curves.all.len() > MOST_SERIES)
        .then(|| format!("The plots have the first {MOST_SERIES} of {} curves.", curves.all.len()));
    Report {
        title,
        about: vec![format!(
            "{} of {}, with seed {seed}.",
            counted(rows.len(), "point"),
            Axis::points(axes)
        )],
        tables: vec![shown.tidy()],
        plots: plots.into_iter().flatten().collect(),
        series: vec![whole],
        notes: cheapest
            .chain(curves.crossings().into_iter().map(crossing))
            .chain(left_out)
            .collect(),
        ..Report::default()
    }
}
