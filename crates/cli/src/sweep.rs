//! `sweep`: one prediction after another, each kept as soon as it is finished.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Instant;

use clap::ValueEnum;
use futures_util::FutureExt;
use indicatif::ProgressBar;
use sublet_evaluator::Options;
use sublet_report::sweep::{self, Live, Mean, Row};
use sublet_scenario::{Axis, Scenario, format_seconds};
use sublet_testbed::{Daemons, Launch};

use crate::args::{Engine, Source, Sweep};
use crate::failure::Failure;
use crate::output::{Output, is_another_kind, unwritable, warn};
use crate::plan::stamped;
use crate::study::{blame_axes, check_axes};

/// A sweep of more points than this says how many before it starts.
const MANY_POINTS: u64 = 100;
/// And one that will take longer than this says so once it can tell.
const MANY_SECONDS: f64 = 60.0;

struct Point {
    source: Source,
    scenario: Scenario,
    options: Options,
}

impl Point {
    fn new(args: &Sweep, options: &Options, values: &[usize]) -> Result<Self, Failure> {
        let (mut source, mut options) = (args.predict.source.clone(), options.clone());
        for (axis, at) in args.axes.iter().zip(values) {
            let (value, bad) = (&axis.values[*at], |remedy: &str| {
                Failure::input(format!("--vary {}: {remedy}", axis.setting(*at)))
            });
            let share = || {
                value
                    .parse()
                    .ok()
                    .filter(|it: &f64| *it >= 0.0)
                    .ok_or_else(|| bad("write a share, such as 0.2"))
            };
            match axis.key.as_str() {
                "file" => source.file = value.into(),
                "method.distance" => options.distance = share()?,
                "method.cost_threshold" => options.cost_threshold = share()?,
                "method.engine" => {
                    options.engine = Engine::from_str(value, true)
                        .map_err(|_| bad("write auto, exact, coalesced or simulate"))?
                        .chosen()
                }
                _ => source.settings.push(axis.setting(*at)),
            }
        }
        let scenario = source.with(&[]).map_err(|fault| blame_axes(&args.axes, fault))?;
        Ok(Self { source, scenario, options })
    }

    /// `None` if it was interrupted.
    async fn live(
        &self,
        args: &Sweep,
        interrupted: &(impl Future + Clone),
    ) -> Result<Option<Live>, Failure> {
        let program = std::env::current_exe().map_err(Failure::failed)?;
        let daemons = Daemons::Launch(Launch {
            program,
            file: self.source.file.clone(),
            settings: self.source.settings.clone(),
        });
        let (mut replayed, mut measured, mut passed) = (Vec::new(), Vec::new(), 0);
        for run in 0..args.runs {
            let mut prediction = self.options.clone();
            (prediction.seed, prediction.alone) = (prediction.seed.wrapping_add(run.into()), false);
            let options = sublet_testbed::Options {
                duration: args.duration,
                speedup: args.speedup,
                tolerance: args.tolerance,
                prediction,
            };
            let Some(run) = sublet_testbed::validate(
                &self.scenario,
                &daemons,
                &options,
                |_| (),
                interrupted.clone(),
            )
            .await?
            else {
                return Ok(None);
            };
            replayed.push(run.replayed.costs.total);
            measured.push(run.measured.costs.total);
            passed += usize::from(run.passed);
        }
        Ok(Some(Live {
            replayed: Mean::of(&replayed),
            measured: Mean::of(&measured),
            runs: measured.len(),
            passed,
        }))
    }
}

/// The file that each row goes to.
struct Journal<'a>(&'a Path, File, usize);

impl<'a> Journal<'a> {
    fn create(path: &'a Path, header: &[u8]) -> Result<Self, Failure> {
        if is_another_kind(path, &["csv"]) {
            return Err(Failure::input(format!(
                "{} exists, and is not a table; name a FILE.csv",
                path.display()
            )));
        }
        crate::output::write_file(path, header)?;
        Ok(Self(
            path,
            File::options().append(true).open(path).map_err(|it| unwritable(path, &it))?,
            header.len(),
        ))
    }

    /// Takes a table of one row.
    fn add(&mut self, csv: &[u8]) -> Result<(), Failure> {
        self.1.write_all(&csv[self.2..]).map_err(|it| unwritable(self.0, &it))
    }
}

fn say(words: &str) {
    _ = writeln!(std::io::stderr(), "{words}");
}

pub async fn run(args: &Sweep, output: Output) -> Result<(), Failure> {
    let (axes, (index, shards), options) = (&args.axes, args.shard, args.predict.method.prepare()?);
    check_axes(axes)?;
    let count = Axis::points(axes).saturating_sub(index).div_ceil(shards);
    let sizes =
        axes.iter().map(|axis| axis.values.len().to_string()).collect::<Vec<_>>().join(" x ");
    if count > args.max_points {
        return Err(Failure::input(format!(
            "that is {count} points ({sizes}), over the limit of {}; list fewer values, spread it with --shard, or raise --max-points",
            args.max_points
        )));
    }
    let first = Point::new(args, &options, &vec![0; axes.len()])?;
    for (at, value) in axes
        .iter()
        .enumerate()
        .flat_map(|(at, axis)| (1..axis.values.len()).map(move |value| (at, value)))
    {
        Point::new(
            args,
            &options,
            &(0..axes.len()).map(|place| if place == at { value } else { 0 }).collect::<Vec<_>>(),
        )?;
    }
    args.predict.artifacts.check()?;
    let csv = |rows: &[Row]| sweep::table(axes, rows, args.live).csv().map_err(Failure::failed);
    let mut journal =
        args.csv.as_deref().map(|path| Journal::create(path, &csv(&[])?)).transpose()?;
    if count > MANY_POINTS || args.live {
        let runs = if args.live {
            format!(", with {} live runs", count * u64::from(args.runs))
        } else {
            String::new()
        };
        say(&format!("Sweeping {count} points ({sizes}){runs}"));
    }

    let (interrupted, bar, began) =
        (crate::interruption()?.shared(), ProgressBar::new(count), Instant::now());
    let (mut rows, mut warnings) = (Vec::new(), first.scenario.warnings.clone());
    let outcome = async {
        for number in (0..count).map(|at| index + at * shards) {
            let point = Point::new(args, &options, &Axis::point(axes, number))?;
            let (scenario, options, started) = (point.scenario.clone(), point.options.clone(), Instant::now());
            let prediction = tokio::select! {
                biased;
                () = interrupted.clone() => return Err(Failure::silent(130)),
                done = tokio::task::spawn_blocking(move || sublet_evaluator::predict(&scenario, &options)) => done.map_err(Failure::failed)??,
            };
            let new: Vec<String> = prediction.warnings.iter().filter(|it| !warnings.contains(it)).cloned().collect();
            warnings.extend(new);
            let mut row = Row::new(axes, number, prediction, started.elapsed().as_secs_f64());
            if args.live {
                row.live = Some(point.live(args, &interrupted).await?.ok_or(Failure::silent(130))?);
            }
            journal.iter_mut().try_for_each(|it| it.add(&csv(std::slice::from_ref(&row))?))?;
            rows.push(row);
            bar.inc(1);
            let left = began.elapsed().as_secs_f64() * (count - 1) as f64;
            if rows.len() == 1 && left > MANY_SECONDS {
                bar.suspend(|| say(&format!("At this pace the rest will take {}", format_seconds(left.ceil()))));
            }
        }
        Ok(())
    }
    .await;
    bar.finish_and_clear();
    if outcome.is_err() && rows.is_empty() {
        return outcome;
    }
    warnings.extend(
        outcome.is_err().then(|| format!("stopped after {} of {count} points", rows.len())),
    );
    let failed: usize = rows.iter().filter_map(|it| it.live).map(|it| it.runs - it.passed).sum();
    warnings.extend(
        (failed > 0)
            .then(|| format!("{failed} live runs did not pass; see why with `sublet validate`")),
    );
    warn(&warnings);
    let report = sweep::report(
        first.scenario.name.clone().unwrap_or_else(|| first.source.name()),
        axes,
        &rows,
        args.relative,
        options.seed,
    );
    args.predict.artifacts.write(&report, &warnings)?;
    let result = serde_json::json!({ "points": Axis::points(axes), "complete": outcome.is_ok(), "rows": rows, "crossings": sweep::crossings(axes, &rows), "warnings": warnings });
    output.show(&stamped(result, Some(options.seed), &first.scenario), || &report)?;
    outcome.and(if failed > 0 { Err(Failure::silent(1)) } else { Ok(()) })
}
