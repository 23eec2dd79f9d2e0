//! Queues and quorums: their figures, plans and live runs.

use sublet_evaluator::Figures;
use sublet_results::{JobRun, Validation};
use sublet_scenario::{Queue, format_seconds};
use sublet_sizing::{Outcome, Period, Yardsticks};

use crate::plot::{GREY, Plot, Series, Shape, Stroke, time_unit};
use crate::table::{Table, figure, row};
use crate::{Report, counted};

/// A longer run is drawn by the means of its stretches.
const MOST_POINTS: usize = 400;
const MOST_LISTED: usize = 40;

/// `all` has each kind of figure with its name, which is left out if there is only one.
pub(crate) fn figures(all: &[(&str, &Figures)]) -> [Table; 2] {
    let each = || {
        all[0].1.workloads.keys().flat_map(|name| {
            all.iter().map(move |(kind, it)| {
                (name, (all.len() > 1).then_some(*kind), &it.workloads[name])
            })
        })
    };
    let queues = each().filter_map(|(name, kind, it)| {
        it.queue.map(|it| row![name, kind, it.utility, it.capacity, it.run, it.late, it.lost])
    });
    let jobs = each().filter_map(|(name, kind, it)| {
        it.job.map(|it| row![name, kind, 3600.0 * it.steps, 3600.0 * it.replacements])
    });
    [
        Table::new(
            "queues",
            "Queues, per period",
            &["workload", "figure", "utility", "nodes", "run", "late", "lost"],
            queues,
        )
        .tidy(),
        Table::new(
            "quorums",
            "Quorums, per hour",
            &["workload", "figure", "steps", "tasks moved"],
            jobs,
        )
        .tidy(),
    ]
}

fn over_periods(periods: &[Period], value: impl Fn(&Period) -> f64) -> Vec<(f64, f64)> {
    let stride = periods.len().div_ceil(MOST_POINTS).max(1);
    let means = periods.chunks(stride).enumerate().map(|(at, it)| {
        ((at * stride) as f64, it.iter().map(&value).sum::<f64>() / it.len() as f64)
    });
    let mut points: Vec<_> = means.collect();
    points.extend(points.last().map(|it| (periods.len() as f64, it.1)));
    points
}

/// The controller and its yardsticks, each with its name.
fn rivals<'a>(
    controller: (&str, &'a [Period]),
    yardsticks: &'a Yardsticks,
) -> Vec<(String, &'a [Period])> {
    let best = yardsticks
        .best_plan
        .iter()
        .map(|it| ("best plan in hindsight".to_owned(), &it.periods[..]));
    best.chain([
        (controller.0.to_owned(), controller.1),
        (format!("best fixed capacity ({})", yardsticks.fixed_capacity), &yardsticks.fixed.periods),
        (
            format!("best target utilisation ({}%)", 100.0 * yardsticks.target_utilisation),
            &yardsticks.target.periods,
        ),
    ])
    .collect()
}

fn add_queue(report: &mut Report, name: &str, rivals: &[(String, &[Period])]) {
    let sum = |periods: &[Period], of: fn(&Period) -> f64| periods.iter().map(of).sum::<f64>();
    let (first, file) = (sum(rivals[0].1, |it| it.utility), name.replace('/', "-"));
    let rows = rivals.iter().map(|(rival, it)| {
        let utility = sum(it, |it| it.utility);
        row![
            rival,
            utility,
            (first > 0.0).then(|| 100.0 * utility / first),
            sum(it, |it| it.capacity.into()) / it.len().max(1) as f64,
            sum(it, |it| it.run as f64) as u64,
            sum(it, |it| it.lost as f64) as u64
        ]
    });
    let header = ["plan", "utility", "% of the first", "mean nodes", "jobs run", "jobs lost"];
    report.tables.push(
        Table::new(
            "utility",
            &format!("Utility of {name}, over {}", counted(rivals[0].1.len(), "period")),
            &header,
            rows,
        )
        .tidy(),
    );
    let plot = |what: &str, title: &str, y, series| Plot {
        name: format!("{file}-{what}"),
        title: format!("{name}: {title}"),
        y,
        shape: Shape::Steps { x: "period".into(), whole: false },
        series,
    };
    let lines = |count: usize, value: fn(&Period) -> f64| {
        rivals
            .iter()
            .take(count)
            .enumerate()
            .map(move |(at, (rival, it))| Series::line(rival, at, over_periods(it, value)))
    };
    let jobs = Series {
        label: "new jobs".into(),
        colour: GREY,
        stroke: Stroke::Filled,
        points: over_periods(rivals[0].1, |it| it.arrivals as f64),
    };
    let so_far = rivals.iter().enumerate().map(|(at, (rival, it))| {
        let sums =
            it.iter().scan(0.0, |sum, it| Some(*sum + it.utility).inspect(|new| *sum = *new));
        Series::line(
            rival,
            at,
            (1..).map(f64::from).zip(sums).step_by(it.len().div_ceil(MOST_POINTS).max(1)),
        )
    });
    report.plots.extend([
        plot(
            "capacity",
            "capacity",
            "nodes or jobs",
            [jobs].into_iter().chain(lines(2, |it| it.capacity.into())).collect(),
        ),
        plot("waiting", "jobs left waiting", "jobs", lines(2, |it| it.waiting as f64).collect()),
        plot("utility", "utility so far", "utility", so_far.collect()),
    ]);
}

pub fn capacity(
    file: &str,
    terms: &Queue,
    controller: &Outcome,
    yardsticks: &Yardsticks,
) -> Report {
    let plan = yardsticks.best_plan.iter().flat_map(|it| &it.periods);
    let rows = plan.zip(1_u64..).map(|(it, at)| {
        row![at, it.arrivals, it.capacity, it.run, it.waiting, it.late, it.lost, it.utility]
    });
    let plan = Table::new(
        "plan",
        "The best plan",
        &["period", "new jobs", "capacity", "run", "waiting", "late", "lost", "utility"],
        rows,
    );
    let about = format!(
        "A job earns {}, and costs {} for each period that it is late. A node costs {} a period, and {} to start. There are from 1 to {}.",
        terms.revenue, terms.penalty, terms.cost, terms.start_cost, terms.max
    );
    let mut report =
        Report { title: format!("Capacity for {file}"), about: vec![about], ..Report::default() };
    if plan.rows.len() > MOST_LISTED {
        report.notes.push("--json and --export have the plan for each period.".into());
        report.series.push(plan);
    } else {
        report.tables.push(plan);
    }
    add_queue(
        &mut report,
        "the queue",
        &rivals(("controller, with no foresight", &controller.periods), yardsticks),
    );
    report
}

fn add_job(report: &mut Report, name: &str, run: &JobRun) {
    let both: Vec<(&str, &JobRun)> = [("as configured", run)]
        .into_iter()
        .chain(run.without_reconfiguration.as_deref().map(|it| ("without reconfiguration", it)))
        .collect();
    let rows = run
        .placements
        .iter()
        .take(MOST_LISTED)
        .map(|it| row![it.number, format_seconds(it.start.round()), it.nodes.join(", ")]);
    report.tables.push(Table::new(
        "placements",
        &format!("Where the tasks of {name} ran"),
        &["from step", "at", "nodes"],
        rows,
    ));
    report.notes.extend(both.iter().map(|(how, it)| match it.finished_after {
        Some(seconds) => format!("The job of {name}, {how}, finished after {} s.", figure(seconds)),
        None => format!(
            "The job of {name}, {how}, had done {} when the run ended.",
            counted(it.steps.len(), "step")
        ),
    }));
    let first_job = |it: &JobRun| {
        it.steps
            .iter()
            .take_while(|step| it.finished_after.is_none_or(|end| step.end <= end))
            .cloned()
            .collect::<Vec<_>>()
    };
    let (unit, seconds) = time_unit(
        both.iter()
            .filter_map(|it| first_job(it.1).last().map(|step| step.end))
            .fold(0.0, f64::max),
    );
    let plot = |what: &str,
                title: &str,
                x: &str,
                y,
                point: &dyn Fn(&sublet_sizing::Step) -> (f64, f64)| Plot {
        name: format!("{}-{what}", name.replace('/', "-")),
        title: format!("{name}: {title}"),
        y,
        shape: Shape::Lines { x: x.into() },
        series: both
            .iter()
            .enumerate()
            .map(|(at, (how, it))| Series::line(*how, at, first_job(it).iter().map(point)))
            .collect(),
    };
    report.plots.extend([
        plot("steps", "the time of each step", "step", "seconds", &|it| {
            (it.number as f64, it.end - it.start)
        }),
        plot("progress", "progress", unit, "steps done", &|it| {
            (it.end / seconds, it.number as f64)
        }),
    ]);
}

pub(crate) fn with_runs(mut report: Report, run: &Validation) -> Report {
    let rest = report.plots.split_off(1);
    report.tables.extend(
        figures(&[
            ("predicted", &run.predicted.figures),
            ("replayed", &run.replayed),
            ("measured", &run.measured),
        ])
        .into_iter()
        .filter(|it| !it.rows.is_empty()),
    );
    run.queues.iter().for_each(|(name, it)| {
        add_queue(&mut report, name, &rivals(("live controller", &it.periods), &it.yardsticks))
    });
    run.jobs.iter().for_each(|(name, it)| add_job(&mut report, name, it));
    report.plots.extend(rest);
    report
}
