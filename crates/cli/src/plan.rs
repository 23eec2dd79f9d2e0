//! The commands that work on a scenario.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use sublet_scenario::{Loader, Scenario, Shelf, format_seconds};
use sublet_testbed::Progress;

use crate::args::{Engine, Grid, Method, Predict, Source};
use crate::failure::Failure;
use crate::output::{Output, warn};

/// A result, with what it takes to get it again.
#[derive(Serialize)]
pub struct Stamped<'a, T> {
    #[serde(flatten)]
    result: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    seed: Option<u64>,
    version: &'a str,
    scenario: &'a Scenario,
}

pub fn stamped<T>(result: T, seed: Option<u64>, scenario: &Scenario) -> Stamped<'_, T> {
    Stamped { result, seed, version: env!("CARGO_PKG_VERSION"), scenario }
}

pub fn loader(settings: &[String]) -> Loader {
    settings.iter().fold(Loader::new(), Loader::set)
}

impl Source {
    pub fn for_study(&self) -> sublet_studies::Source {
        let Self { file, settings, from, to } = self.clone();
        sublet_studies::Source {
            file,
            settings,
            from,
            to,
            shelf: Shelf::fetching(crate::http::get),
        }
    }

    /// It also prints the scenario's warnings.
    pub fn load(&self) -> Result<Scenario, Failure> {
        let scenario = self.for_study().load_with(&[])?;
        warn(&scenario.warnings);
        Ok(scenario)
    }

    pub fn name(&self) -> String {
        self.file.display().to_string()
    }
}

impl Engine {
    pub fn chosen(self) -> Option<sublet_evaluator::Engine> {
        match self {
            Self::Auto => None,
            Self::Exact => Some(sublet_evaluator::Engine::Exact),
            Self::Coalesced => Some(sublet_evaluator::Engine::Coalesced),
            Self::Simulate => Some(sublet_evaluator::Engine::Simulate),
        }
    }
}

impl Method {
    pub fn prepare(&self) -> Result<sublet_evaluator::Options, Failure> {
        let threads = rayon::ThreadPoolBuilder::new().num_threads(self.threads.unwrap_or(0).into());
        threads.build_global().map_err(Failure::failed)?;
        let mut options = sublet_evaluator::Options::default();
        options.engine = self.engine.chosen();
        options.max_events = self.max_events.unwrap_or(options.max_events);
        options.distance = self.distance.unwrap_or(options.distance);
        options.cost_threshold = self.cost_threshold.unwrap_or(options.cost_threshold);
        (options.check_transitions, options.time_limit) =
            (self.check_transitions, self.time_limit.map(Duration::from_secs_f64));
        options.max_states = self.max_states.map_or(options.max_states, |most| most as usize);
        (options.precision, options.seed, options.alone) =
            (self.precision, self.seed.unwrap_or(options.seed), self.alone);
        Ok(options)
    }
}

pub fn check(source: &Source, output: Output) -> Result<(), Failure> {
    let scenario = source.load()?;
    let predictable = scenario.unpredictable.is_none();
    let result = serde_json::json!({ "valid": true, "predictable": predictable, "warnings": scenario.warnings });
    output.show(&stamped(result, None, &scenario), || {
        sublet_report::scenario(&scenario, &source.name())
    })
}

pub fn spinner() -> ProgressBar {
    let bar = ProgressBar::new_spinner().with_message("Predicting");
    bar.enable_steady_tick(Duration::from_millis(250));
    bar.with_finish(indicatif::ProgressFinish::AndClear)
}

/// Shows that it is busy meanwhile.
pub fn predicting<T>(work: impl FnOnce() -> T) -> T {
    let bar = spinner();
    let result = work();
    bar.finish_and_clear();
    result
}

pub fn predict(args: &Predict, sensitivity: bool, output: Output) -> Result<(), Failure> {
    #[derive(Serialize)]
    struct Answer<'a> {
        #[serde(flatten)]
        prediction: &'a sublet_evaluator::Prediction,
        #[serde(skip_serializing_if = "Option::is_none")]
        sensitivity: Option<Vec<sublet_evaluator::Sensitivity>>,
    }
    let (scenario, mut options) = (args.source.load()?, args.method.prepare()?);
    // People ask what sharing does to their jobs, which takes the waits without it.
    options.alone |= scenario.has_jobs() && (!output.json || args.artifacts.report.is_some());
    options.keeps_job_runs = args.artifacts.export.is_some();
    args.artifacts.check()?;
    let mut prediction = predicting(|| sublet_evaluator::predict(&scenario, &options))?;
    let sensitivity = sensitivity
        .then(|| predicting(|| sublet_evaluator::sensitivity(&scenario, &options)))
        .transpose()?;
    warn(&prediction.warnings);
    prediction.warnings.splice(..0, scenario.warnings.clone());
    let report =
        sublet_report::prediction(&scenario, &args.source.name(), &prediction, options.seed);
    let report = sensitivity.iter().fold(report, |report, changes| {
        report.with_sensitivity(prediction.figures.costs.total, changes)
    });
    args.artifacts.write(&report, &prediction.warnings)?;
    output.show(
        &stamped(Answer { prediction: &prediction, sensitivity }, Some(options.seed), &scenario),
        || &report,
    )
}

pub fn show_progress(bar: &ProgressBar, progress: Progress) {
    match progress {
        Progress::Predicting => {}
        Progress::Starting => bar.set_message("Starting the daemons"),
        Progress::SlowingTo { speedup } => bar.suspend(|| {
            _ = writeln!(
                std::io::stderr(),
                "The machine fell behind, so the load is played again at a speed-up of {speedup}"
            );
        }),
        Progress::Playing { done, of } => {
            if bar.length().is_none() {
                if !std::io::stderr().is_terminal() {
                    _ = writeln!(
                        std::io::stderr(),
                        "Playing the load, which takes {}",
                        format_seconds(of.ceil())
                    );
                }
                let style = ProgressStyle::with_template("Playing the load {wide_bar} {msg:>12}");
                bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
                bar.set_length(1000);
            }
            bar.set_position((1000.0 * done / of) as u64);
            bar.set_message(format!("{} left", format_seconds((of - done).ceil())));
        }
    }
}

pub async fn grid(args: Grid, output: Output) -> Result<(), Failure> {
    let brokers = args.brokers.map(|brokers| format!("grid.brokers={brokers}"));
    let scenario = brokers.iter().fold(loader(&args.settings), Loader::set).load(&args.file)?;
    args.artifacts.check()?;
    let mut clients = sublet_client::GridOptions::default();
    clients.random_broker = args.discovery == "random";
    let options = sublet_testbed::grid::Options {
        launch: sublet_testbed::Launch {
            program: std::env::current_exe().map_err(Failure::failed)?,
            file: args.file.clone(),
            settings: args.settings.clone(),
        },
        real_sites: args.real_sites,
        trace: args.jobs.as_ref().map(sublet_scenario::read_jobs).transpose()?,
        duration: args.duration,
        speedup: args.speedup,
        seed: args.seed,
        interval: args.mesh.interval(),
        connectivity: args.mesh.connectivity,
        direct: args.mesh.direct,
        selector: args.mesh.selector,
        clients,
        service_time: args.service_time,
        advice_only: args.advice_only,
        kill_broker: args.kill_broker,
        kill_registry: args.kill_registry,
    };
    let interrupted = crate::interruption()?;
    let bar = spinner();
    let outcome = sublet_testbed::grid::run(
        &scenario,
        &options,
        |progress| show_progress(&bar, progress),
        interrupted,
    )
    .await;
    bar.finish_and_clear();
    let run = outcome?.ok_or(Failure::silent(130))?;
    warn(&run.warnings);
    let report = sublet_report::grid(&scenario, &args.file.display().to_string(), &run, args.seed);
    args.artifacts.write(&report, &run.warnings)?;
    output.show(&stamped(&run, Some(args.seed), &scenario), || &report)?;
    if run.is_sound() { Ok(()) } else { Err(Failure::silent(1)) }
}
