//! The best settings that a search found.

use sublet_evaluator::{Advice, Hardware, NodeCount, Objective};
use sublet_scenario::Scenario;

use crate::prediction::sites;
use crate::table::{Table, figure, row};
use crate::{Lead, Report, comparison, counted, scenario, waits};

pub fn advice(
    scenario: &Scenario,
    file: &str,
    advice: &Advice,
    objective: Objective,
    seed: u64,
) -> Report {
    let both = [
        ("as it is", &advice.baseline, advice.difference),
        ("advised", &advice.best, advice.difference),
    ];
    let mut report =
        comparison(&both[..if advice.settings.is_empty() { 1 } else { 2 }], seed.wrapping_add(1));
    report.title = scenario::title(scenario, file);
    if let Some(hardware) = &advice.hardware {
        return for_jobs(report, advice, hardware, objective);
    }
    let unseen = if scenario.recordings.is_some() {
        "the last part of the recordings, which the search did not see"
    } else {
        "a fresh prediction"
    };
    report.about.insert(0, format!("{} The figures are from {unseen}.", tried(advice)));
    report.tables[2] = Table { caption: "By site, as advised".into(), ..sites(&advice.best) };
    report.notes = vec![
        advised(advice, objective),
        match advice.nodes_saved {
            Some(0) => "Sharing saves no nodes: the sites would pay no more alone.".into(),
            Some(nodes) => format!(
                "Sharing saves {}: the sites would have to add that many to pay as little alone.",
                counted(nodes as usize, "node")
            ),
            None => "No number of added nodes was found with which the sites pay as little alone."
                .into(),
        },
    ];
    report
}

fn tried(advice: &Advice) -> String {
    let how = if advice.exhaustive { "which are all" } else { "one key at a time" };
    format!("Tried {}, {how}.", counted(advice.tried, "setting"))
}

fn advised(advice: &Advice, objective: Objective) -> String {
    let (measure, words): (_, fn(f64) -> String) = match objective {
        Objective::P95 => ("p95", figure),
        Objective::P99 => ("p99", figure),
        Objective::Wait => ("mean wait", waits::spoken),
        _ => ("cost", figure),
    };
    let [before, after] =
        [&advice.baseline, &advice.best].map(|prediction| words(objective.of(prediction)));
    let settings: Vec<String> =
        advice.settings.iter().map(|setting| format!("--set {setting}")).collect();
    match settings.is_empty() {
        true => "Nothing that was tried is better than the scenario as it is.".into(),
        false => format!(
            "Advised, for a {measure} of {after} in place of {before}: {}",
            settings.join(" ")
        ),
    }
}

fn in_words(count: &NodeCount) -> (String, Option<String>) {
    let number = |nodes: Option<u32>| {
        nodes.map_or("over three times its own".into(), |nodes| nodes.to_string())
    };
    (
        number(count.nodes),
        count.interval.map(|[low, high]| format!("{} to {}", number(low), number(high))),
    )
}

fn for_jobs(
    mut report: Report,
    advice: &Advice,
    hardware: &Hardware,
    objective: Objective,
) -> Report {
    let first = Lead { sentence: advised(advice, objective), plot: None };
    report.leads = [first].into_iter().chain(waits::leads(&advice.best.figures)).collect();
    report.about = vec![format!("{} Each was played over the whole of the logs.", tried(advice))];
    report.tables[1] = Table {
        name: "waits-by-site",
        caption: "Minutes waited by site, as advised".into(),
        ..waits::waits(&advice.best.figures)
    };
    let rows = hardware.to_buy.iter().map(|(site, count)| {
        let (nodes, range) = in_words(count);
        row![site, nodes, range]
    });
    let caption = "Nodes that a site would have to buy, to wait as little alone";
    report
        .tables
        .push(Table::new("nodes-to-buy", caption, &["site", "nodes", "95% sure"], rows).tidy());
    let (nodes, range) = in_words(&hardware.to_retire);
    let range = range.map(|range| format!(" ({range}, 95% sure)")).unwrap_or_default();
    report.notes = vec![format!(
        "Or the federation could retire {nodes} of its nodes{range}, and its mean wait would be no longer than with no sharing."
    )];
    report
}
