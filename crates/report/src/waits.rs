//! What sharing does to jobs: a sentence and a picture for each site, and the tables behind them.

use sublet_evaluator::replay::{JobDetail, JobRow};
use sublet_evaluator::{Figures, Prediction, SiteFigures, WaitFigures};
use sublet_scenario::Scenario;

use crate::plot::{BLUE, GREY, MOST_SERIES, ORANGE, Plot, Series, Shape, time_unit};
use crate::table::{Cell, Table, row};
use crate::{Lead, Report, counted};

const MONTH: f64 = 365.25 / 12.0 * 86_400.0;
/// The factor by which a recorded mean wait may differ before calibrating is advised.
const CLOSE: f64 = 1.25;

/// A wait, as one would say it.
pub(crate) fn spoken(seconds: f64) -> String {
    match seconds.abs() {
        ..99.5 => format!("{seconds:.0} s"),
        ..597.0 => format!("{:.1} min", seconds / 60.0),
        ..7170.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

pub(crate) fn minutes(seconds: f64) -> Cell {
    Cell::Rounded(seconds / 60.0, 1)
}

/// Says why a shorter wait than that of `best` was not chosen, if there is one.
pub(crate) fn passed_over<'a>(
    best: &WaitFigures,
    mut all: impl Iterator<Item = &'a WaitFigures>,
) -> &'static str {
    match all.any(|other| other.wait_mean < best.wait_mean) {
        true => {
            " Any shorter wait comes from leaving out jobs that are then too large, or never finish."
        }
        false => "",
    }
}

fn with_jobs(figures: &Figures) -> impl Iterator<Item = (&String, &SiteFigures, &WaitFigures)> {
    figures.sites.iter().filter_map(|(name, site)| Some((name, site, site.jobs.as_ref()?)))
}

fn sentence(name: &str, shared: &WaitFigures, alone: Option<&WaitFigures>) -> String {
    if shared.count == 0 {
        return format!("{name}: no job is replayed in the time that counts.");
    }
    let wait = spoken(shared.wait_mean);
    let change = match alone.map(|alone| alone.wait_mean) {
        None => format!("jobs wait {wait} on average"),
        Some(before) if spoken(before) == wait => format!("sharing leaves the mean wait at {wait}"),
        Some(before) => {
            let verb = if shared.wait_mean < before { "cuts" } else { "RAISES" };
            let is_unsure =
                shared.wait_change_interval.is_some_and(|[low, high]| low < 0.0 && high > 0.0);
            let doubt = if is_unsure { ", though other weeks could go either way" } else { "" };
            format!("sharing {verb} the mean wait from {} to {wait}{doubt}", spoken(before))
        }
    };
    let jobs = counted(shared.count as usize, "job");
    let killed = match shared.killed {
        0 => "none is killed".into(),
        1 => "there is 1 kill".into(),
        runs => format!("there are {}", counted(runs as usize, "kill")),
    };
    let elsewhere = match shared.ran_elsewhere {
        0 => "none runs".into(),
        1 => "1 runs".into(),
        jobs => format!("{} run", crate::grouped(jobs as usize)),
    };
    format!("{name}: {change}. Of {jobs}, {elsewhere} elsewhere and {killed}.")
}

fn size_name([least, most]: [u32; 2]) -> String {
    if least == most { counted(most as usize, "CPU") } else { format!("{least}-{most} CPUs") }
}

fn by_size(name: &str, shared: &WaitFigures, alone: Option<&WaitFigures>) -> Plot {
    let bars = |label, colour, jobs: &WaitFigures| {
        let waits =
            [jobs.wait_mean].into_iter().chain(jobs.by_size.iter().map(|band| band.wait_mean));
        Series::bars(label, colour, waits.map(|wait| wait / 60.0))
    };
    let recorded = shared
        .recorded_wait_mean
        .map(|wait| Series::bars("as the log recorded", ORANGE, [wait / 60.0]));
    let series = recorded
        .into_iter()
        .chain(alone.map(|alone| bars("alone", GREY, alone)))
        .chain([bars("with sharing", BLUE, shared)]);
    let groups = ["all jobs".into()]
        .into_iter()
        .chain(shared.by_size.iter().map(|band| size_name(band.cpus)));
    Plot {
        name: format!("waits-{name}"),
        title: format!("Mean wait at {name}"),
        y: "minutes",
        shape: Shape::Bars(groups.collect()),
        series: series.collect(),
    }
}

pub(crate) fn leads(figures: &Figures) -> Vec<Lead> {
    let lead = |(name, site, jobs): (&String, &SiteFigures, &WaitFigures)| {
        let alone = site.jobs_alone.as_ref();
        Lead { sentence: sentence(name, jobs, alone), plot: Some(by_size(name, jobs, alone)) }
    };
    with_jobs(figures).map(lead).collect()
}

pub(crate) fn waits(figures: &Figures) -> Table {
    let sites =
        with_jobs(figures).map(|(name, site, jobs)| (&**name, jobs, site.jobs_alone.as_ref()));
    let all = figures
        .jobs
        .as_ref()
        .filter(|_| with_jobs(figures).count() > 1)
        .map(|jobs| ("all", jobs, figures.jobs_alone.as_ref()));
    let rows = sites.chain(all).map(|(name, jobs, alone)| {
        let range = jobs.wait_change_interval.map(|ends| ends.map(|end| end / 60.0 + 0.0));
        row![
            name,
            jobs.recorded_wait_mean.map(minutes),
            alone.map(|alone| minutes(alone.wait_mean)),
            minutes(jobs.wait_mean),
            range.map(|[low, high]| format!("{low:+.1} to {high:+.1}")),
            alone.map(|alone| minutes(alone.wait_p95)),
            minutes(jobs.wait_p95)
        ]
    });
    let header =
        ["site", "recorded", "alone", "shared", "change, 95% sure", "p95 alone", "p95 shared"];
    Table::new(
        "waits",
        "Minutes waited: the mean, and what 95% of jobs waited at most",
        &header,
        rows,
    )
    .tidy()
}

fn sizes(figures: &Figures) -> Table {
    let rows = with_jobs(figures).flat_map(|(name, site, jobs)| {
        jobs.by_size.iter().map(move |band| {
            let alone = site
                .jobs_alone
                .iter()
                .flat_map(|alone| &alone.by_size)
                .find(|other| other.cpus == band.cpus);
            row![
                name,
                size_name(band.cpus),
                band.count,
                alone.map(|alone| minutes(alone.wait_mean)),
                minutes(band.wait_mean)
            ]
        })
    });
    Table::new(
        "waits-by-size",
        "Minutes waited, by size of job",
        &["site", "size", "jobs", "alone", "shared"],
        rows,
    )
    .tidy()
}

fn work(figures: &Figures) -> Table {
    let rows = with_jobs(figures).map(|(name, site, jobs)| {
        let [lent, borrowed] = [site.lent, site.borrowed].map(|nodes| Cell::Rounded(nodes, 2));
        row![
            name,
            lent,
            borrowed,
            jobs.ran_elsewhere,
            jobs.killed,
            Cell::Rounded(jobs.lost_cpu_seconds / 3600.0, 1)
        ]
    });
    let header = [
        "site",
        "mean nodes lent",
        "borrowed",
        "jobs run elsewhere",
        "runs killed",
        "CPU-hours lost",
    ];
    Table::new("work", "Lending, and the work that it loses", &header, rows)
}

/// Penalties are left out: they are weights, and nobody pays them.
fn money(scenario: &Scenario, prediction: &Prediction) -> Table {
    let lending = prediction.job_detail.iter().flat_map(|detail| &detail.rent);
    let rows = prediction.figures.sites.iter().enumerate().map(|(place, (name, site))| {
        let earned = lending
            .clone()
            .filter(|(lender, _)| **lender == place)
            .fold(0.0, |sum, (_, rent)| sum + rent);
        let (paid, operating) = (site.costs.remote, site.costs.operating);
        let sums = [paid, earned, operating, paid - earned + operating]
            .map(|rate| Cell::Rounded(rate * MONTH, 0));
        [name.into()].into_iter().chain(sums).collect()
    });
    let costs = prediction.figures.costs;
    let rows = rows.filter(|_| costs.remote + costs.operating > 0.0 && scenario.has_jobs());
    Table::new(
        "money",
        "Money a month",
        &["site", "rent paid", "rent earned", "running its nodes", "net cost"],
        rows,
    )
}

fn lending(scenario: &Scenario, detail: &JobDetail) -> Option<Plot> {
    let mut pairs: Vec<_> = detail.lending.iter().collect();
    pairs.sort_by(|a, b| b.1.iter().sum::<f64>().total_cmp(&a.1.iter().sum()));
    let (unit, seconds) = time_unit(detail.slice * pairs.first()?.1.len() as f64);
    let line = |(nth, ((lender, borrower), nodes)): (usize, &(&(usize, usize), &Vec<f64>))| {
        // Single slices are too jagged to tell lines apart.
        let means = nodes
            .chunks(4)
            .map(|slices| slices.iter().sum::<f64>() / slices.len() as f64)
            .chain([0.0]);
        let points = means
            .enumerate()
            .map(|(step, nodes)| (4.0 * step as f64 * detail.slice / seconds, nodes));
        Series::line(
            format!("{} to {}", scenario.sites[*lender].name, scenario.sites[*borrower].name),
            nth,
            points,
        )
    };
    let series = pairs.iter().take(MOST_SERIES).enumerate().map(line).collect();
    let title = if pairs.len() > MOST_SERIES {
        format!("Who lent to whom: the {MOST_SERIES} busiest pairs")
    } else {
        "Who lent to whom".into()
    };
    Some(Plot {
        name: "lending".into(),
        title,
        y: "nodes",
        shape: Shape::Steps { x: unit.into(), whole: false },
        series,
    })
}

fn lending_rows(scenario: &Scenario, detail: &JobDetail) -> Table {
    let rows = detail.lending.iter().flat_map(|((lender, borrower), nodes)| {
        let [lender, borrower] = [lender, borrower].map(|site| &scenario.sites[*site].name);
        nodes
            .iter()
            .enumerate()
            .map(move |(slice, nodes)| row![slice as f64 * detail.slice, lender, borrower, *nodes])
    });
    Table::new("lending", "", &["seconds", "lender", "borrower", "mean nodes"], rows)
}

/// A row for each run of a job.
pub(crate) fn job_runs<'a>(all: impl Iterator<Item = &'a JobRow>) -> Table {
    let rows = all.filter_map(|run| {
        let ([start, end], outcome) = (run.ran?, if run.is_killed { "killed" } else { "finished" });
        let nodes: Vec<String> =
            run.nodes.iter().map(|(node, cpus)| format!("{node}:{cpus}")).collect();
        Some(row![
            &run.workload,
            &run.job,
            run.submit,
            start,
            end,
            run.cpus,
            nodes.join(" "),
            outcome
        ])
    });
    Table::new(
        "jobs",
        "",
        &["workload", "job", "submit", "start", "end", "cpus", "nodes", "outcome"],
        rows,
    )
}

fn too_large(all: &[JobRow]) -> Table {
    let rows = all.iter().filter(|job| job.ran.is_none());
    let rows = rows.map(|job| {
        row![
            &job.workload,
            &job.job,
            job.submit,
            job.cpus,
            if job.fits_shared { "yes" } else { "no" }
        ]
    });
    Table::new("too-large", "", &["workload", "job", "submit", "cpus", "fits with sharing"], rows)
}

fn outside_the_window(scenario: &Scenario) -> Option<String> {
    let recordings = scenario.recordings.as_ref()?;
    let logs = recordings.traces.values().flat_map(|recording| &recording.jobs);
    let outside =
        logs.map(|jobs| jobs.log.jobs.len() - jobs.within(0.0..recordings.duration).len());
    let jobs = counted(Some(outside.sum()).filter(|count| *count > 0)?, "job");
    Some(format!(
        "Left out, as submitted before or after the time that is played: {jobs}. The replay starts with empty clusters, which `warm_up` allows for."
    ))
}

fn notes(scenario: &Scenario, figures: &Figures) -> Vec<String> {
    let left_out = with_jobs(figures).filter(|(.., jobs)| jobs.too_large > 0).map(|(name, _, jobs)| {
        let (all, could) = (counted(jobs.too_large as usize, "job"), jobs.too_large_but_fit_shared);
        format!("Left out at {name}, as too large for its own nodes: {all}, of which {could} could run with sharing. --export lists them.")
    });
    let is_far = |(_, site, _): &(_, &SiteFigures, _)| {
        let pair = site
            .jobs_alone
            .as_ref()
            .and_then(|alone| Some([alone.wait_mean, alone.recorded_wait_mean?]));
        pair.is_some_and(|[ours, theirs]| ours.max(theirs) > CLOSE * ours.min(theirs) + 60.0)
    };
    let far: Vec<&str> = with_jobs(figures).filter(is_far).map(|(name, ..)| &**name).collect();
    let calibrate = (!far.is_empty()).then(|| {
        format!("The waits predicted alone are far from those recorded at {}. Check `nodes`, and try `sublet calibrate`.", far.join(", "))
    });
    let is_short = figures.jobs.as_ref().is_some_and(|jobs| jobs.wait_mean_interval.is_none());
    left_out
        .chain(outside_the_window(scenario))
        .chain(calibrate)
        .chain(is_short.then(|| "Intervals take three weeks of logs or more.".into()))
        .collect()
}

impl Report {
    /// Puts what becomes of jobs first. Where all workloads are jobs, costs are left to an export.
    pub(crate) fn with_waits(mut self, scenario: &Scenario, prediction: &Prediction) -> Self {
        let (figures, Some(detail)) = (&prediction.figures, &prediction.job_detail) else {
            return self;
        };
        if figures.workloads.values().all(|workload| workload.jobs.is_some()) {
            self.series.append(&mut self.tables);
            self.plots.clear();
        }
        self.leads = leads(figures);
        self.tables.splice(
            ..0,
            [waits(figures), sizes(figures), work(figures), money(scenario, prediction)]
                .into_iter()
                .filter(|table| !table.rows.is_empty()),
        );
        self.plots.splice(..0, lending(scenario, detail));
        self.series.extend([
            job_runs(detail.rows.iter()),
            too_large(&detail.rows),
            lending_rows(scenario, detail),
        ]);
        self.notes.extend(notes(scenario, figures));
        self
    }
}
