//! `sweep`: shows a sweep's progress, and keeps each row as soon as it is finished.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Instant;

use futures_util::FutureExt;
use indicatif::ProgressBar;
use serde_json::json;
use sublet_report::sweep as report;
use sublet_scenario::{Axis, format_seconds};
use sublet_studies::sweep::{Curves, Live, Point, Row, Shard, Sweep};
use sublet_testbed::{Daemons, Launch};

use crate::args;
use crate::failure::Failure;
use crate::output::{Output, is_another_kind, unwritable, warn, write_file};
use crate::plan::stamped;

/// A sweep of more points than this says how many before it starts.
const MANY_POINTS: u64 = 100;
/// And one that will take longer than this says so once it can tell.
const MANY_SECONDS: f64 = 60.0;

/// The file that each row goes to.
struct CsvFile<'a> {
    args: &'a args::Sweep,
    path: &'a Path,
    file: File,
    header_bytes: usize,
    has_jobs: bool,
}

impl<'a> CsvFile<'a> {
    fn create(args: &'a args::Sweep, path: &'a Path, has_jobs: bool) -> Result<Self, Failure> {
        if is_another_kind(path, &["csv"]) {
            return Err(Failure::input(format!(
                "{} exists, and is not a table; name a FILE.csv",
                path.display()
            )));
        }
        let header = csv(args, &[], has_jobs)?;
        write_file(path, &header)?;
        let file = File::options().append(true).open(path);
        let file = file.map_err(|error| unwritable(path, &error))?;
        Ok(Self { args, path, file, header_bytes: header.len(), has_jobs })
    }

    fn add(&mut self, row: &Row) -> Result<(), Failure> {
        let table = csv(self.args, std::slice::from_ref(row), self.has_jobs)?;
        let line = &table[self.header_bytes..];
        self.file.write_all(line).map_err(|error| unwritable(self.path, &error))
    }
}

fn csv(args: &args::Sweep, rows: &[Row], has_jobs: bool) -> Result<Vec<u8>, Failure> {
    report::table(&args.axes, rows, args.live, has_jobs).csv().map_err(Failure::failed)
}

fn say(words: &str) {
    _ = writeln!(std::io::stderr(), "{words}");
}

pub async fn run(args: &args::Sweep, output: Output) -> Result<(), Failure> {
    let (source, options) = (args.predict.source.for_study(), args.predict.method.prepare()?);
    let (axes, (index, count)) = (&args.axes, args.shard);
    let mut sweep = Sweep::new(&source, &options, axes, Shard { index, count }, args.max_points)?;
    args.predict.artifacts.check()?;
    let csv_file = args
        .csv
        .as_deref()
        .map(|path| CsvFile::create(args, path, sweep.first().scenario.has_jobs()))
        .transpose()?;
    if args.live {
        let runs = sweep.count() * u64::from(args.runs);
        say(&format!("Sweeping {}, with {runs} live runs", sweep.size_in_words()));
    } else if sweep.count() > MANY_POINTS {
        say(&format!("Sweeping {}", sweep.size_in_words()));
    }

    let bar = ProgressBar::new(sweep.count());
    let outcome = run_points(args, &mut sweep, csv_file, &bar).await;
    bar.finish_and_clear();
    let (rows, warnings, first) = (sweep.rows(), sweep.warnings(), sweep.first());
    if outcome.is_err() && rows.is_empty() {
        return outcome;
    }
    warn(&warnings);
    let title = first.scenario.name.clone().unwrap_or_else(|| first.source.name());
    let report = report::report(title, axes, rows, args.relative, options.seed);
    args.predict.artifacts.write(&report, &warnings)?;
    let result = json!({
        "points": Axis::points(axes),
        "complete": outcome.is_ok(),
        "rows": rows,
        "crossings": Curves::new(axes, rows).crossings(),
        "warnings": warnings,
    });
    output.show(&stamped(result, Some(options.seed), &first.scenario), || &report)?;
    outcome.and(if sweep.failed_runs() > 0 { Err(Failure::silent(1)) } else { Ok(()) })
}

/// Goes on until the sweep is complete, a point fails, or a signal comes.
async fn run_points(
    args: &args::Sweep,
    sweep: &mut Sweep<'_>,
    mut csv_file: Option<CsvFile<'_>>,
    bar: &ProgressBar,
) -> Result<(), Failure> {
    let (interrupted, began) = (crate::interruption()?.shared(), Instant::now());
    while let Some(point) = sweep.next_point()? {
        let (scenario, options) = (point.scenario.clone(), point.options.clone());
        let started = Instant::now();
        let predict = move || sublet_evaluator::predict(&scenario, &options);
        let prediction = tokio::select! {
            biased;
            () = interrupted.clone() => return Err(Failure::silent(130)),
            done = tokio::task::spawn_blocking(predict) => done.map_err(Failure::failed)??,
        };
        let seconds = started.elapsed().as_secs_f64();
        let live = match args.live {
            true => Some(run_live(args, point, interrupted.clone()).await?),
            false => None,
        };
        let row = sweep.record(prediction, seconds, live);
        csv_file.iter_mut().try_for_each(|file| file.add(row))?;
        bar.inc(1);
        let left = began.elapsed().as_secs_f64() * (sweep.count() - 1) as f64;
        if sweep.rows().len() == 1 && left > MANY_SECONDS {
            let left = format_seconds(left.ceil());
            bar.suspend(|| say(&format!("At this pace the rest will take {left}")));
        }
    }
    Ok(())
}

async fn run_live(
    args: &args::Sweep,
    Point { source, scenario, options }: Point,
    interrupted: impl Future + Clone,
) -> Result<Live, Failure> {
    let program = std::env::current_exe().map_err(Failure::failed)?;
    let daemons = Daemons::Launch(Launch { program, file: source.file, settings: source.settings });
    let args::Sweep { duration, speedup, tolerance, runs, .. } = *args;
    let options = sublet_testbed::Options {
        duration,
        speedup,
        tolerance: Some(tolerance),
        prediction: options,
        ..Default::default()
    };
    let live =
        sublet_testbed::validate_repeatedly(&scenario, &daemons, &options, runs, interrupted);
    live.await?.ok_or(Failure::silent(130))
}
