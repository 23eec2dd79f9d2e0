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
            all.iter().map(move |(kind, figures)| {
                (name, (all.len() > 1).then_some(*kind), &figures.workloads[name])
            })
        })
    };
    let queues = each().filter_map(|(name, kind, workload)| {
        workload.queue.map(|queue| {
            row![name, kind, queue.utility, queue.capacity, queue.run, queue.late, queue.lost]
        })
    });
    let jobs = each().filter_map(|(name, kind, workload)| {
        workload.job.map(|job| row![name, kind, 3600.0 * job.steps, 3600.0 * job.replacements])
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
    let means = periods.chunks(stride).enumerate().map(|(index, stretch)| {
        ((index * stride) as f64, stretch.iter().map(&value).sum::<f64>() / stretch.len() as f64)
    });
    let mut points: Vec<_> = means.collect();
    points.extend(points.last().map(|point| (periods.len() as f64, point.1)));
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
        .map(|plan| ("best plan in hindsight".to_owned(), &plan.periods[..]));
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
    let sum =
        |periods: &[Period], figure: fn(&Period) -> f64| periods.iter().map(figure).sum::<f64>();
    let (first, file) = (sum(rivals[0].1, |period| period.utility), name.replace('/', "-"));
    let rows = rivals.iter().map(|(rival, periods)| {
        let utility = sum(periods, |period| period.utility);
        row![
            rival,
            utility,
            (first > 0.0).then(|| 100.0 * utility / first),
            sum(periods, |period| period.capacity.into()) / periods.len().max(1) as f64,
            sum(periods, |period| period.run as f64) as u64,
            sum(periods, |period| period.lost as f64) as u64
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
        rivals.iter().take(count).enumerate().map(move |(colour, (rival, periods))| {
            Series::line(rival, colour, over_periods(periods, value))
        })
    };
    let jobs = Series {
        label: "new jobs".into(),
        colour: GREY,
        stroke: Stroke::Filled,
        points: over_periods(rivals[0].1, |period| period.arrivals as f64),
    };
    let so_far = rivals.iter().enumerate().map(|(colour, (rival, periods))| {
        let sums = periods
            .iter()
            .scan(0.0, |sum, period| Some(*sum + period.utility).inspect(|new| *sum = *new));
        Series::line(
            rival,
            colour,
            (1..).map(f64::from).zip(sums).step_by(periods.len().div_ceil(MOST_POINTS).max(1)),
        )
    });
    report.plots.extend([
        plot(
            "capacity",
            "capacity",
            "nodes or jobs",
            [jobs].into_iter().chain(lines(2, |period| period.capacity.into())).collect(),
        ),
        plot(
            "waiting",
            "jobs left waiting",
            "jobs",
            lines(2, |period| period.waiting as f64).collect(),
        ),
        plot("utility", "utility so far", "utility", so_far.collect()),
    ]);
}

pub fn capacity(
    file: &str,
    terms: &Queue,
    controller: &Outcome,
    yardsticks: &Yardsticks,
) -> Report {
    let plan = yardsticks.best_plan.iter().flat_map(|plan| &plan.periods);
    let rows = plan.zip(1_u64..).map(|(period, number)| {
        row![
            number,
            period.arrivals,
            period.capacity,
            period.run,
            period.waiting,
            period.late,
            period.lost,
            period.utility
        ]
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
        .chain(
            run.without_reconfiguration
                .as_deref()
                .map(|baseline| ("without reconfiguration", baseline)),
        )
        .collect();
    let rows =
        run.placements.iter().take(MOST_LISTED).map(|step| {
            row![step.number, format_seconds(step.start.round()), step.nodes.join(", ")]
        });
    report.tables.push(Table::new(
        "placements",
        &format!("Where the tasks of {name} ran"),
        &["from step", "at", "nodes"],
        rows,
    ));
    report.notes.extend(both.iter().map(|(how, job)| match job.finished_after {
        Some(seconds) => format!("The job of {name}, {how}, finished after {} s.", figure(seconds)),
        None => format!(
            "The job of {name}, {how}, had done {} when the run ended.",
            counted(job.steps.len(), "step")
        ),
    }));
    let first_job = |job: &JobRun| {
        job.steps
            .iter()
            .take_while(|step| job.finished_after.is_none_or(|end| step.end <= end))
            .cloned()
            .collect::<Vec<_>>()
    };
    let (unit, seconds) = time_unit(
        both.iter()
            .filter_map(|(_, job)| first_job(job).last().map(|step| step.end))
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
            .map(|(colour, (how, job))| {
                Series::line(*how, colour, first_job(job).iter().map(point))
            })
            .collect(),
    };
    report.plots.extend([
        plot("steps", "the time of each step", "step", "seconds", &|step| {
            (step.number as f64, step.end - step.start)
        }),
        plot("progress", "progress", unit, "steps done", &|step| {
            (step.end / seconds, step.number as f64)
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
        .filter(|table| !table.rows.is_empty()),
    );
    run.queues.iter().for_each(|(name, queue)| {
        add_queue(
            &mut report,
            name,
            &rivals(("live controller", &queue.periods), &queue.yardsticks),
        )
    });
    run.jobs.iter().for_each(|(name, job)| add_job(&mut report, name, job));
    report.plots.extend(rest);
    report
}
