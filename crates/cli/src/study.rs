//! `fit`, `compare`, `advise` and `capacity`.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use serde_json::json;
use sublet_evaluator::{Difference, Prediction, Search};
use sublet_report::Fitted;
use sublet_scenario::{Axis, Demand, Scenario, Trace, setting_value, with_settings};

use sublet_sizing::{TooLarge, Yardsticks, controlled};

use crate::args::{Advise, Capacity, Compare, Fit, Objective, Predict, Source};
use crate::failure::Failure;
use crate::output::{Output, is_another_kind, warn, write_file};
use crate::plan::{predicting, stamped};

const MOST_COMPARED: u64 = 64;

pub fn fit(args: &Fit, output: Output) -> Result<(), Failure> {
    args.artifacts.check()?;
    let read = |file: &String| {
        let mut trace = Trace::new(file, args.per_node);
        (trace.time_column, trace.value_column, trace.step) =
            (args.time_column.clone(), args.value_column.clone(), args.step);
        (trace.series, trace.timezone, trace.time_format) =
            (args.series.clone(), args.timezone.clone(), args.time_format.clone());
        trace.count_every = args.count_every;
        trace.decimal = args.decimal.as_ref().and_then(|mark| mark.chars().next());
        trace.read(args.from.clone(), args.to.clone())
    };
    let recorded = args.files.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    let (mut all, mut warnings) = (Vec::<Fitted<'_>>::new(), Vec::new());
    for (file, data) in args.files.iter().zip(&recorded) {
        let stem = Path::new(file)
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        let mut name = if recorded.len() == 1 { args.name.clone() } else { stem };
        while all.iter().any(|it| it.name == name) {
            name = format!("{name}-{}", all.len() + 1);
        }
        let fit = sublet_evaluator::fit(data, args.levels.into());
        warnings.extend(
            data.warnings
                .iter()
                .cloned()
                .chain(fit.warnings.iter().map(|it| format!("{file}: {it}"))),
        );
        warnings.extend(all.iter().filter_map(|other| {
            let correlation = sublet_evaluator::peak_together(other.data, data)?;
            let (how, effect) = if correlation > 0.0 { ("together", "overstate") } else { ("apart", "understate") };
            Some(format!("{} and {file} peak {how}, with a correlation of {correlation:.2}. Their models are independent, and will {effect} what sharing saves; replay the recordings, with `trace`", other.file))
        }));
        all.push(Fitted { name, file, data, fit });
    }
    warn(&warnings);
    args.artifacts.write(&sublet_report::fit(&all), &warnings)?;
    let toml = all.iter().map(Fitted::toml).collect::<Vec<_>>().join("\n");
    let demands: BTreeMap<_, _> = all.iter().map(|it| (&it.name, &it.fit)).collect();
    output.show(&json!({ "demands": demands, "toml": toml, "warnings": warnings, "version": env!("CARGO_PKG_VERSION") }), || &toml)
}

/// Refuses a key that is varied twice, of which only the last would count.
pub fn check_axes(axes: &[Axis]) -> Result<(), Failure> {
    match axes.iter().enumerate().find(|(at, axis)| axes[..*at].iter().any(|it| it.key == axis.key))
    {
        Some((_, axis)) => Err(Failure::input(format!(
            "--vary {}: it is varied twice; list its values once",
            axis.key
        ))),
        None => Ok(()),
    }
}

/// A fault in a setting names the flag that it came from.
pub fn blame_axes(axes: &[Axis], fault: impl ToString) -> Failure {
    let blame = |message: String, axis: &Axis| {
        message.replace(&format!("--set {}=", axis.key), &format!("--vary {}=", axis.key))
    };
    Failure::input(axes.iter().fold(fault.to_string(), blame))
}

pub fn compare(args: &Compare, output: Output) -> Result<(), Failure> {
    #[derive(Serialize)]
    struct Entry<'a> {
        name: &'a str,
        #[serde(flatten)]
        prediction: &'a Prediction,
        difference: Difference,
        scenario: &'a Scenario,
    }
    let (Predict { source, method, artifacts }, axes) = (&args.predict, &args.axes);
    check_axes(axes)?;
    let count = Axis::points(axes).saturating_mul(1 + args.others.len() as u64);
    if count > MOST_COMPARED {
        return Err(Failure::input(format!(
            "that is {count} scenarios, over the limit of {MOST_COMPARED}; use `sublet sweep`"
        )));
    }
    let (mut names, mut scenarios, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for file in [&source.file].into_iter().chain(&args.others) {
        for point in 0..Axis::points(axes) {
            let settings: Vec<String> = axes
                .iter()
                .zip(Axis::point(axes, point))
                .map(|(axis, at)| axis.setting(at))
                .collect();
            scenarios.push(
                Source { file: file.clone(), ..source.clone() }
                    .with(&settings)
                    .map_err(|it| blame_axes(axes, it))?,
            );
            let file = (!args.others.is_empty()).then(|| file.display().to_string());
            names.push(file.into_iter().chain(settings).collect::<Vec<_>>().join(" "));
        }
    }
    let options = method.prepare()?;
    artifacts.check()?;
    let results = predicting(|| sublet_evaluator::compare(&scenarios, &options))?;
    let all = names.iter().zip(&results).zip(&scenarios);
    let all: Vec<Entry<'_>> = all
        .map(|((name, (prediction, difference)), scenario)| Entry {
            name,
            prediction,
            difference: *difference,
            scenario,
        })
        .collect();
    for it in &all {
        warnings.extend(
            it.scenario
                .warnings
                .iter()
                .chain(&it.prediction.warnings)
                .map(|warning| format!("{}: {warning}", it.name)),
        );
    }
    warn(&warnings);
    let report = sublet_report::comparison(
        &all.iter().map(|it| (it.name, it.prediction, it.difference)).collect::<Vec<_>>(),
        options.seed,
    );
    artifacts.write(&report, &warnings)?;
    output.show(&json!({ "results": all, "warnings": warnings, "seed": options.seed, "version": env!("CARGO_PKG_VERSION") }), || &report)
}

/// The source's text with all the settings in it, and with recordings that can be found from `to`.
fn improved(
    source: &Source,
    scenario: &Scenario,
    settings: &[String],
    to: &Path,
) -> Result<String, Failure> {
    let folder = |file: &Path| {
        std::path::absolute(file)
            .ok()
            .and_then(|it| it.parent().map(Path::to_owned))
            .unwrap_or_default()
    };
    let traces = scenario.demands.iter().filter(|_| folder(&source.file) != folder(to)).filter_map(
        |(name, demand)| match demand {
            Demand::Trace(it) => Some(format!(
                "demand.{name}.trace={}",
                json!(folder(&source.file).join(&it.trace).to_string_lossy())
            )),
            _ => None,
        },
    );
    let all: Vec<String> = source.settings.iter().chain(settings).cloned().chain(traces).collect();
    let text = sublet_scenario::read_scenario(&source.file)?;
    with_settings(&text, &all).ok_or_else(|| {
        Failure::failed("the scenario cannot be rewritten; add the settings by hand")
    })
}

pub fn advise(args: &Advise, output: Output) -> Result<(), Failure> {
    let Predict { source, method, artifacts } = &args.predict;
    check_axes(&args.axes)?;
    let (scenario, options, mut search) = (source.load()?, method.prepare()?, Search::default());
    artifacts.check()?;
    if let Some(file) = args.write.as_ref().filter(|file| is_another_kind(file, &["toml"])) {
        return Err(Failure::input(format!(
            "{} exists, and is not a scenario; name a FILE.toml",
            file.display()
        )));
    }
    (search.axes, search.fair) = (args.axes.clone(), args.fair);
    search.objective = match args.objective {
        Objective::Mean => sublet_evaluator::Objective::Mean,
        Objective::P95 => sublet_evaluator::Objective::P95,
        Objective::P99 => sublet_evaluator::Objective::P99,
    };
    let advice = predicting(|| {
        sublet_evaluator::advise(|settings| source.with(settings), &search, &options)
    })
    .map_err(|it| blame_axes(&args.axes, it))?;
    let warnings = [&advice.warnings[..], &advice.best.warnings].concat();
    warn(&warnings);
    if let Some(file) = &args.write {
        write_file(file, improved(source, &scenario, &advice.settings, file)?.as_bytes())?;
    }
    let report =
        sublet_report::advice(&scenario, &source.name(), &advice, search.objective, options.seed);
    artifacts.write(&report, &warnings)?;
    let mut result = json!({
        "baseline": advice.baseline, "best": advice.best, "difference": advice.difference, "objective": search.objective,
        "tried": advice.tried, "exhaustive": advice.exhaustive, "nodes_saved": advice.nodes_saved, "warnings": warnings,
    });
    result["best"]["settings"] = advice
        .settings
        .iter()
        .filter_map(|it| it.split_once('='))
        .map(|(key, value)| (key, setting_value(value)))
        .collect();
    output.show(&stamped(result, Some(options.seed), &scenario), || &report)
}

pub fn capacity(args: &Capacity, output: Output) -> Result<(), Failure> {
    let arrivals = sublet_scenario::read_arrivals(&args.file, args.period)?;
    args.artifacts.check()?;
    let mut terms = sublet_scenario::Queue::new(args.revenue, args.penalty, args.cost, args.max);
    (terms.start_cost, terms.start_delay, terms.wait, terms.time_limit) =
        (args.start_cost, args.start_delay, args.wait, args.time_limit);
    terms.period = args.period.unwrap_or(terms.period);
    let (yardsticks, controller) = predicting(|| {
        rayon::join(|| Yardsticks::new(&terms, &arrivals), || controlled(&terms, &arrivals))
    });
    let plan = yardsticks.best_plan.as_ref().ok_or(Failure::input(TooLarge))?;
    let report =
        sublet_report::capacity(&args.file.display().to_string(), &terms, &controller, &yardsticks);
    args.artifacts.write(&report, &[])?;
    let result = json!({
        "utility": plan.utility, "capacity": plan.periods.iter().map(|it| it.capacity).collect::<Vec<_>>(), "periods": plan.periods,
        "controller": controller, "fixed": { "utility": yardsticks.fixed.utility, "capacity": yardsticks.fixed_capacity },
        "target": { "utility": yardsticks.target.utility, "utilisation": yardsticks.target_utilisation }, "version": env!("CARGO_PKG_VERSION"),
    });
    output.show(&result, || &report)
}
