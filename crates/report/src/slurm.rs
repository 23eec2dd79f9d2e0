//! Real Slurm's waits beside the model's.

use sublet_evaluator::{Figures, WaitFigures};
use sublet_results::SlurmValidation;
use sublet_scenario::{Scenario, format_seconds};

use crate::plot::{BLUE, GREY, ORANGE, Plot, Series, Shape};
use crate::table::{Cell, Table, row};
use crate::validation::word;
use crate::waits::{job_runs, minutes};
use crate::{Report, counted, scenario};

const CHAIN: [&str; 3] = ["predicted", "replayed", "Slurm"];

/// Each site, with its jobs in the order of `CHAIN`.
fn sites(run: &SlurmValidation) -> impl Iterator<Item = (&String, [&WaitFigures; 3])> {
    run.measured.sites.keys().filter_map(|name| {
        let chain: [&Figures; 3] = [&run.predicted.figures, &run.replayed, &run.measured];
        let [predicted, replayed, measured] = chain.map(|it| it.sites.get(name)?.jobs.as_ref());
        Some((name, [predicted?, replayed?, measured?]))
    })
}

fn off(wait: f64, measured: f64) -> Cell {
    (measured > 0.0).then(|| format!("{:+.1}%", 100.0 * (wait / measured - 1.0))).into()
}

fn waits(run: &SlurmValidation) -> Table {
    let rows = sites(run).map(|(name, all)| {
        let waits @ [predicted, replayed, measured] = all.map(|jobs| jobs.wait_mean);
        let errors = [off(predicted, measured), off(replayed, measured)];
        [row![name, all[2].count], waits.map(minutes).into(), errors.into()].concat()
    });
    let header = [&["site", "jobs"][..], &CHAIN, &["prediction is off", "replay is off"]].concat();
    Table::new("waits", "Minutes waited, on average", &header, rows)
}

fn sharing(run: &SlurmValidation) -> Table {
    let rows = sites(run).map(|(name, [_, replayed, measured])| {
        row![name, replayed.ran_elsewhere, measured.ran_elsewhere, replayed.killed, measured.killed]
    });
    let header = ["site", "ran elsewhere, replayed", "on Slurm", "killed, replayed", "on Slurm"];
    Table::new("sharing", "Jobs on borrowed nodes", &header, rows)
}

fn spread(run: &SlurmValidation) -> Option<Table> {
    let rows = sites(run).map(|(name, [_, replayed, _])| {
        let all = || run.runs.iter().filter_map(|it| it.wait_mean.get(name).copied());
        let (least, most) = (all().fold(f64::INFINITY, f64::min), all().fold(0.0, f64::max));
        let mean = all().sum::<f64>() / run.runs.len() as f64;
        let spread = (mean > 0.0).then(|| format!("{:.1}%", 100.0 * (most - least) / mean));
        row![
            name,
            minutes(least),
            minutes(mean),
            minutes(most),
            spread,
            off(replayed.wait_mean, mean)
        ]
    });
    let header = ["site", "least", "mean", "most", "spread", "replay is off"];
    let caption = format!("Slurm's mean wait over {}, in minutes", counted(run.runs.len(), "run"));
    (run.runs.len() > 1).then(|| Table::new("runs", &caption, &header, rows))
}

fn plot(run: &SlurmValidation) -> Plot {
    let bars = |(place, colour): (usize, _)| {
        Series::bars(CHAIN[place], colour, sites(run).map(|(_, all)| all[place].wait_mean / 60.0))
    };
    Plot {
        name: "waits".into(),
        title: "Mean waits side by side".into(),
        y: "minutes",
        shape: Shape::Bars(sites(run).map(|(name, _)| name.clone()).collect()),
        series: [GREY, ORANGE, BLUE].into_iter().enumerate().map(bars).collect(),
    }
}

pub fn slurm_validation(scenario: &Scenario, file: &str, run: &SlurmValidation) -> Report {
    let checks = run
        .checks
        .iter()
        .map(|it| row![it.name, word(it.passed), if it.passed { &it.detail } else { "see below" }]);
    let checks = Table::new("checks", "Checks", &["check", "verdict", "what it found"], checks);
    let failed = run.runs.iter().filter(|it| !it.passed).count();
    let verdict = match run.runs.len() {
        _ if run.passed => format!(
            "PASSED every check, with a tolerance of {}%.",
            (1000.0 * run.tolerance).round() / 10.0
        ),
        1 => "FAILED:".to_owned(),
        runs => format!("FAILED in {failed} of {runs} runs. In the first of those:"),
    };
    let failures = run.failures.iter().map(|failure| format!("- {failure}"));
    Report {
        title: scenario::title(scenario, file),
        about: vec![
            format!("Predicted: the file as it is, on the jobs of {}.", format_seconds(run.duration)),
            "Replayed: the model on those jobs as they were submitted, with the times that these clusters take.".into(),
            format!("Slurm: what Slurm {} recorded of them, at a speed-up of {}.", run.slurm, run.speedup),
        ],
        tables: [waits(run), sharing(run)].into_iter().chain(spread(run)).chain([checks]).collect(),
        plots: vec![plot(run)],
        series: vec![job_runs(run.jobs.iter())],
        verdict: Some((run.passed, [verdict].into_iter().chain(failures).collect())),
        ..Report::default()
    }
}
