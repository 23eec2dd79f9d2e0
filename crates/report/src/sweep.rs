//! Costs over a grid of settings.

use std::collections::BTreeMap;

use serde::Serialize;
use sublet_evaluator::{Costs, Engine, Prediction};
use sublet_scenario::{Axis, parse_seconds, setting_value};

use crate::plot::{MOST_SERIES, Plot, Series, Shape, Stroke};
use crate::prediction::doubtful;
use crate::table::{Cell, Table, figure, row};
use crate::{Report, counted};

/// Pairs of more curves than this are not searched for crossings.
const MOST_CURVES: usize = 32;

/// One point of the grid.
#[derive(Debug, Clone, Serialize)]
pub struct Row {
    pub point: u64,
    pub settings: BTreeMap<String, serde_json::Value>,
    pub engine: Engine,
    #[serde(flatten)]
    pub costs: Costs,
    pub interval: [f64; 2],
    pub p95: f64,
    pub p99: f64,
    pub worst: f64,
    pub sites: BTreeMap<String, sublet_evaluator::SiteFigures>,
    pub states: Option<usize>,
    /// What the prediction took.
    #[serde(skip)]
    pub seconds: f64,
    #[serde(flatten)]
    pub live: Option<Live>,
}

/// The runs of one point on real daemons.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Live {
    pub replayed: Mean,
    pub measured: Mean,
    pub runs: usize,
    pub passed: usize,
}

/// Over several runs, with its 95% interval.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Mean {
    pub total: f64,
    pub interval: [f64; 2],
}

/// Where the cheaper of two curves becomes the dearer.
#[derive(Debug, Clone, Serialize)]
pub struct Crossing {
    pub key: String,
    pub at: f64,
    pub cheaper_below: String,
    pub cheaper_above: String,
}

impl Mean {
    pub fn of(totals: &[f64]) -> Self {
        let (total, reach) = sublet_evaluator::replay::estimate(totals);
        Self { total, interval: [(total - reach).max(0.0), total + reach] }
    }
}

impl Row {
    pub fn new(axes: &[Axis], point: u64, prediction: Prediction, seconds: f64) -> Self {
        let settings = axes
            .iter()
            .zip(Axis::point(axes, point))
            .map(|(axis, at)| (axis.key.clone(), setting_value(&axis.values[at])))
            .collect();
        let Prediction { engine, figures, intervals, cost_rate: rate, states, .. } = prediction;
        let interval = intervals.map_or([figures.costs.total; 2], |it| it.total);
        Self {
            point,
            settings,
            engine,
            costs: figures.costs,
            interval,
            p95: rate.p95,
            p99: rate.p99,
            worst: rate.worst,
            sites: figures.sites,
            states,
            seconds,
            live: None,
        }
    }
}

/// With every column, whatever the rows hold, so that the files of shards can be joined.
pub fn table(axes: &[Axis], rows: &[Row], live: bool) -> Table {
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
    let cells = |it: &Row| {
        let mut cells: Vec<Cell> = axes
            .iter()
            .zip(Axis::point(axes, it.point))
            .map(|(axis, at)| Cell::from(&axis.values[at]))
            .collect();
        let mean = |total: f64, interval| {
            [Some(total)].into_iter().chain(doubtful(interval)).map(Cell::from)
        };
        cells.extend(
            it.costs
                .parts()
                .into_iter()
                .map(|(_, cost)| cost.into())
                .chain(mean(it.costs.total, it.interval)),
        );
        cells.extend(row![
            it.p95,
            it.p99,
            it.worst,
            it.sites.values().map(|site| site.alone).sum::<Option<f64>>(),
            it.states.map(|it| it as u64),
            it.seconds
        ]);
        for live in it.live.iter() {
            cells.extend(
                [live.replayed, live.measured]
                    .into_iter()
                    .flat_map(|it| mean(it.total, it.interval))
                    .chain([(live.passed as u64).into()]),
            );
        }
        cells
    };
    Table::new("sweep", "Cost per second", &header, rows.iter().map(cells))
}

/// The rows as curves along the first key that has numbers or times, or else along the first.
struct Curves<'a> {
    along: &'a Axis,
    is_numeric: bool,
    relative: bool,
    all: Vec<(String, Vec<(f64, &'a Row)>)>,
}

impl<'a> Curves<'a> {
    fn new(axes: &'a [Axis], rows: &'a [Row]) -> Self {
        let number = |text: &String| {
            text.parse().ok().filter(|it: &f64| it.is_finite()).or_else(|| parse_seconds(text).ok())
        };
        let numeric = axes.iter().position(|axis| {
            axis.values.len() > 1 && axis.values.iter().all(|it| number(it).is_some())
        });
        let (along, mut all) =
            (numeric.unwrap_or(0), BTreeMap::<Vec<usize>, (String, Vec<_>)>::new());
        for row in rows {
            let mut point = Axis::point(axes, row.point);
            let at = std::mem::take(&mut point[along]);
            let others = axes
                .iter()
                .zip(&point)
                .enumerate()
                .filter(|(place, (axis, _))| *place != along && axis.values.len() > 1);
            let label: Vec<String> = others
                .map(|(_, (axis, value))| {
                    format!(
                        "{}={}",
                        axis.key.rsplit('.').next().unwrap_or_default(),
                        axis.values[*value]
                    )
                })
                .collect();
            let x = numeric.and_then(|_| number(&axes[along].values[at])).unwrap_or(at as f64);
            all.entry(point).or_insert((label.join(" "), Vec::new())).1.push((x, row));
        }
        all.values_mut().for_each(|(_, points)| points.sort_by(|a, b| a.0.total_cmp(&b.0)));
        Self {
            along: &axes[along],
            is_numeric: numeric.is_some(),
            relative: false,
            all: all.into_values().collect(),
        }
    }

    fn plot(
        &self,
        name: &str,
        title: &str,
        y: &'static str,
        value: impl Fn(&Row) -> Option<f64>,
    ) -> Option<Plot> {
        let unit = |x: f64| match self.relative {
            true => value(self.all[0].1.iter().find(|it| it.0 == x)?.1).filter(|it| *it > 0.0),
            false => Some(1.0),
        };
        let lines = self.all.iter().take(MOST_SERIES).enumerate().map(|(at, (label, points))| {
            let line = Series::line(
                label,
                at,
                points.iter().filter_map(|(x, row)| Some((*x, value(row)? / unit(*x)?))),
            );
            Series { stroke: if self.is_numeric { Stroke::Thin } else { Stroke::Filled }, ..line }
        });
        let series: Vec<Series> = lines.collect();
        let groups = || {
            self.all
                .iter()
                .take(1)
                .flat_map(|it| &it.1)
                .map(|(at, _)| self.along.values[*at as usize].clone())
                .collect()
        };
        let shape = if self.is_numeric {
            Shape::Lines { x: self.along.key.clone() }
        } else {
            Shape::Bars(groups())
        };
        let is_telling = series.iter().flat_map(|it| &it.points).any(|(_, y)| *y != 0.0);
        is_telling.then(|| Plot {
            name: name.into(),
            title: title.into(),
            y: if self.relative { "multiple of the first curve" } else { y },
            shape,
            series,
        })
    }
}

pub fn crossings(axes: &[Axis], rows: &[Row]) -> Vec<Crossing> {
    let (curves, mut found) = (Curves::new(axes, rows), Vec::new());
    for (at, one) in curves
        .all
        .iter()
        .enumerate()
        .filter(|_| curves.is_numeric && curves.all.len() <= MOST_CURVES)
    {
        for other in &curves.all[at + 1..] {
            let reach =
                |row: &Row| (row.interval[1] - row.interval[0]) / 2.0 + 1e-9 * row.costs.total;
            let gap = |(x, a): &(f64, &Row)| {
                other
                    .1
                    .iter()
                    .find(|it| it.0 == *x)
                    .map(|(_, b)| [*x, a.costs.total - b.costs.total, reach(a).hypot(reach(b))])
            };
            found.extend(
                sublet_evaluator::crossings(&one.1.iter().filter_map(gap).collect::<Vec<_>>())
                    .into_iter()
                    .map(|(at, rises)| {
                        let [below, above] =
                            if rises { [one, other] } else { [other, one] }.map(|it| it.0.clone());
                        Crossing {
                            key: curves.along.key.clone(),
                            at,
                            cheaper_below: below,
                            cheaper_above: above,
                        }
                    }),
            );
        }
    }
    found
}

pub fn report(title: String, axes: &[Axis], rows: &[Row], relative: bool, seed: u64) -> Report {
    let (curves, live) =
        (Curves { relative, ..Curves::new(axes, rows) }, rows.iter().any(|it| it.live.is_some()));
    let cost = "cost per second";
    let mut total = curves.plot(
        "total",
        if live { "Total: lines are predicted, and rings measured" } else { "Total" },
        cost,
        |it| Some(it.costs.total),
    );
    let measured =
        curves.plot("measured", "Total, as measured", cost, |it| Some(it.live?.measured.total));
    for (total, measured) in total.iter_mut().zip(&measured).filter(|_| curves.is_numeric) {
        total.series.extend(measured.series.iter().map(|it| Series {
            label: String::new(),
            stroke: Stroke::Rings,
            ..it.clone()
        }));
    }
    let is_coalesced = |it: &Row| it.engine == Engine::Coalesced;
    let timed = rows.iter().any(is_coalesced);
    let mut plots = vec![
        total,
        measured.filter(|_| !curves.is_numeric),
        curves.plot("violation", "Violation", cost, |it| Some(it.costs.violation)),
        curves.plot("remote", "Remote", cost, |it| Some(it.costs.remote)),
        curves.plot("reallocation", "Reallocation", cost, |it| Some(it.costs.reallocation)),
        curves.plot("p99", "The rate that is passed for 1% of the time", cost, |it| Some(it.p99)),
        curves.plot("states", "States solved", "states", |it| {
            it.states.filter(|_| timed).map(|it| it as f64)
        }),
        curves.plot("seconds", "Time to predict", "seconds", |it| timed.then_some(it.seconds)),
    ];
    for site in rows.iter().take(1).flat_map(|it| it.sites.keys()).take(MOST_SERIES) {
        plots.push(curves.plot(&format!("site-{site}"), &format!("Total at {site}"), cost, |it| {
            Some(it.sites.get(site)?.costs.total)
        }));
    }
    let whole = table(axes, rows, live);
    let unused = |title: &str, cost: fn(&Costs) -> f64| {
        rows.iter().all(|it| cost(&it.costs) == 0.0).then_some(title.to_owned())
    };
    let hidden = [
        unused("operating", |it| it.operating),
        unused("extra", |it| it.extra),
        Some("p95".into()),
        Some("worst".into()),
        (!timed).then(|| "seconds".into()),
    ];
    let mut shown = Table { name: "summary", ..whole.clone() };
    for at in (axes.len()..shown.header.len())
        .filter(|at| hidden.contains(&Some(whole.header[*at].clone())))
    {
        shown.rows.iter_mut().for_each(|row| row[at] = Cell::Empty);
    }
    let crossing = |it: Crossing| {
        format!(
            "At {} = {}, {} stops being cheaper than {}.",
            it.key,
            figure(it.at),
            it.cheaper_below,
            it.cheaper_above
        )
    };
    let cheapest = rows.iter().min_by(|a, b| a.costs.total.total_cmp(&b.costs.total)).map(|it| {
        let settings: Vec<String> = axes
            .iter()
            .zip(Axis::point(axes, it.point))
            .map(|(axis, at)| axis.setting(at))
            .collect();
        format!("The cheapest is {}, at {}.", settings.join(" "), figure(it.costs.total))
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
            .into_iter()
            .chain(crossings(axes, rows).into_iter().map(crossing))
            .chain(left_out)
            .collect(),
        verdict: None,
    }
}
