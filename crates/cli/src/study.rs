//! `fit`, `compare`, `advise`, `calibrate` and `capacity`.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use serde_json::json;
use sublet_evaluator::{Difference, Prediction, Search};
use sublet_scenario::{Scenario, Trace, setting_value};
use sublet_sizing::{TooLarge, Yardsticks, controlled};
use sublet_studies::{blame_axes, check_axes};

use crate::args::{Advise, Calibrate, Capacity, Compare, Fit, Objective, Predict};
use crate::failure::Failure;
use crate::output::{Output, is_another_kind, warn, write_file};
use crate::plan::{predicting, stamped};

pub fn fit(args: &Fit, output: Output) -> Result<(), Failure> {
    args.artifacts.check()?;
    let read = |file: &String| {
        let mut trace = Trace::new(file, args.per_node);
        (trace.time_column, trace.value_column, trace.step) =
            (args.time_column.clone(), args.value_column.clone(), args.step);
        (trace.series, trace.timezone, trace.time_format) =
            (args.series.clone(), args.timezone.clone(), args.time_format.clone());
        (trace.count_every, trace.query) = (args.count_every, args.query.clone());
        trace.decimal = args.decimal.as_ref().and_then(|mark| mark.chars().next());
        trace.scan(args.from.clone(), args.to.clone(), Some(crate::http::get))
    };
    let recordings = args.files.iter().map(|file| read(file).map(|data| (file.as_str(), data)));
    let recordings = recordings.collect::<Result<Vec<_>, _>>()?;
    let (fits, warnings) = sublet_studies::fit_each(&recordings, args.levels.into(), &args.name);
    warn(&warnings);
    args.artifacts.write(&sublet_report::fit(&fits), &warnings)?;
    let toml = fits.iter().map(sublet_report::demand_table).collect::<Vec<_>>().join("\n");
    let demands: BTreeMap<_, _> = fits.iter().map(|named| (&named.name, &named.fit)).collect();
    output.show(&json!({ "demands": demands, "toml": toml, "warnings": warnings, "version": env!("CARGO_PKG_VERSION") }), || &toml)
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
    let Predict { source, method, artifacts } = &args.predict;
    let variants = sublet_studies::variants(&source.for_study(), &args.others, &args.axes)?;
    let (names, scenarios): (Vec<_>, Vec<_>) =
        variants.into_iter().map(|variant| (variant.name, variant.scenario)).unzip();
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
    let mut warnings = Vec::new();
    for entry in &all {
        warnings.extend(
            entry
                .scenario
                .warnings
                .iter()
                .chain(&entry.prediction.warnings)
                .map(|warning| format!("{}: {warning}", entry.name)),
        );
    }
    warn(&warnings);
    let report = sublet_report::comparison(
        &all.iter()
            .map(|entry| (entry.name, entry.prediction, entry.difference))
            .collect::<Vec<_>>(),
        options.seed,
    );
    artifacts.write(&report, &warnings)?;
    output.show(&json!({ "results": all, "warnings": warnings, "seed": options.seed, "version": env!("CARGO_PKG_VERSION") }), || &report)
}

pub fn advise(args: &Advise, output: Output) -> Result<(), Failure> {
    let Predict { source, method, artifacts } = &args.predict;
    check_axes(&args.axes)?;
    let source = source.for_study();
    let (scenario, options, mut search) =
        (source.load_with(&[])?, method.prepare()?, Search::default());
    warn(&scenario.warnings);
    artifacts.check()?;
    check_destination(args.write.as_deref())?;
    (search.axes, search.fair, search.max_kills) = (args.axes.clone(), args.fair, args.max_kills);
    search.objective = match args.objective {
        Objective::Mean => sublet_evaluator::Objective::Mean,
        Objective::P95 => sublet_evaluator::Objective::P95,
        Objective::P99 => sublet_evaluator::Objective::P99,
        Objective::Wait => sublet_evaluator::Objective::Wait,
    };
    let advice = predicting(|| {
        sublet_evaluator::advise(|settings| source.load_with(settings), &search, &options)
    })
    .map_err(|error| blame_axes(&args.axes, error))?;
    let warnings = [&advice.warnings[..], &advice.best.warnings].concat();
    warn(&warnings);
    rewrite(&source, &scenario, &advice.settings, args.write.as_deref())?;
    let report =
        sublet_report::advice(&scenario, &source.name(), &advice, search.objective, options.seed);
    artifacts.write(&report, &warnings)?;
    let mut result = json!({
        "baseline": advice.baseline, "best": advice.best, "difference": advice.difference, "objective": search.objective,
        "tried": advice.tried, "exhaustive": advice.exhaustive, "nodes_saved": advice.nodes_saved, "warnings": warnings,
    });
    result["best"]["settings"] = by_key(&advice.settings);
    if let Some(hardware) = &advice.hardware {
        result["hardware"] = json!(hardware);
    }
    output.show(&stamped(result, Some(options.seed), &scenario), || &report)
}

pub fn calibrate(args: &Calibrate, output: Output) -> Result<(), Failure> {
    let source = args.source.for_study();
    let scenario = source.load_with(&[])?;
    warn(&scenario.warnings);
    args.artifacts.check()?;
    let is_another =
        |file: &&Path| file.exists() && file.canonicalize().ok() != source.file.canonicalize().ok();
    if let Some(file) = args.write.as_deref().filter(is_another).map(Path::display) {
        let remedy = format!("name a new file, or run `sublet calibrate {file} --write {file}`");
        return Err(Failure::input(format!(
            "{file} exists, and is not {}; {remedy}",
            source.name()
        )));
    }
    let fits = predicting(|| sublet_studies::calibrate(&source, &Default::default()))?;
    let settings: Vec<String> =
        fits.iter().filter(|fit| fit.holds).flat_map(|fit| fit.settings.clone()).collect();
    rewrite(&source, &scenario, &settings, args.write.as_deref())?;
    let report = sublet_report::calibration(&scenario, &source.name(), &fits);
    args.artifacts.write(&report, &scenario.warnings)?;
    let result =
        json!({ "fits": fits, "settings": by_key(&settings), "warnings": scenario.warnings });
    output.show(&stamped(result, None, &scenario), || &report)
}

fn by_key(settings: &[String]) -> serde_json::Value {
    let pairs = settings.iter().filter_map(|setting| setting.split_once('='));
    pairs.map(|(key, value)| (key, setting_value(value))).collect()
}

fn check_destination(file: Option<&Path>) -> Result<(), Failure> {
    match file.filter(|file| is_another_kind(file, &["toml"])) {
        Some(file) => Err(Failure::input(format!(
            "{} exists, and is not a scenario; name a FILE.toml",
            file.display()
        ))),
        None => Ok(()),
    }
}

fn rewrite(
    source: &sublet_studies::Source,
    scenario: &Scenario,
    settings: &[String],
    file: Option<&Path>,
) -> Result<(), Failure> {
    let Some(file) = file else { return Ok(()) };
    let text = source.rewritten(scenario, settings, file)?;
    let text = text.ok_or_else(|| {
        Failure::failed("the scenario cannot be rewritten; add the settings by hand")
    })?;
    write_file(file, text.as_bytes())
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
        "utility": plan.utility, "capacity": plan.periods.iter().map(|period| period.capacity).collect::<Vec<_>>(), "periods": plan.periods,
        "controller": controller, "fixed": { "utility": yardsticks.fixed.utility, "capacity": yardsticks.fixed_capacity },
        "target": { "utility": yardsticks.target.utility, "utilisation": yardsticks.target_utilisation }, "version": env!("CARGO_PKG_VERSION"),
    });
    output.show(&result, || &report)
}
