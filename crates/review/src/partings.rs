//! Where the measurements and the model part.

use rayon::prelude::*;
use sublet_evaluator::{Costs, Figures, Options, WorkloadFigures, predict};
use sublet_scenario::{Scenario, format_seconds};

use crate::history::{SiteHistory, summed};
use crate::{History, length, measured, written};

/// Costs part if they differ by this share, and by this share of all that policy can change.
const OF_ITSELF: f64 = 0.1;
const OF_ALL: f64 = 0.02;
/// Mean waits are noisier, and a scheduler takes seconds that the model leaves out.
const OF_WAIT: f64 = 0.25;
const NOTICED_WAIT: f64 = 60.0;
/// The measured sums are of another time than the replay, if their demands differ by this share.
const OF_DEMAND: f64 = 0.005;
const DAY: f64 = 86_400.0;
const MOST_SLICES: f64 = 10.0;
const MOST_NAMED: usize = 8;

pub(crate) fn changeable(costs: &Costs) -> f64 {
    costs.total - costs.operating
}

fn has_parted(measured: f64, replayed: f64, all: f64) -> bool {
    (measured - replayed).abs() > (OF_ITSELF * measured.max(replayed)).max(OF_ALL * all).max(1e-9)
}

/// As a total of which `OF_ALL` is one node missing for a second. Messages take nearly that long.
fn least_noticed(scenario: &Scenario, workload: &str, seconds: f64) -> f64 {
    let spec =
        workload.split_once('/').and_then(|(site, name)| scenario.site(site)?.workload(name));
    spec.map_or(0.0, |spec| spec.penalty) / seconds / OF_ALL
}

/// Why the two may differ though the model is right.
pub(crate) fn excuse(history: &History, scenario: &Scenario) -> Option<&'static str> {
    let is_underway = |site: &SiteHistory| {
        let began = [site.about.from_micros, site.about.run_from_micros];
        began.iter().all(|instant| instant.abs_diff(history.span[0]) > length(history.span) / 100)
    };
    let reads_accounts = |site: &SiteHistory| {
        ["lent_hours", "borrowed_hours", "max_imbalance"]
            .iter()
            .any(|word| site.about.scenario.contains(word))
    };
    if history.sites.iter().any(|site| reads_accounts(site) && is_underway(site)) {
        return Some("a policy reads the accounts, which a replay starts at zero");
    }
    let (mut gap, mut whole) = (0.0, 0.0);
    for site in &history.sites {
        let sum = summed(&site.parts, history.span);
        let covered = history.covered(site, &sum, &history.stretches, history.span);
        for (name, sums) in &sum.workloads {
            let recording =
                scenario.recordings.as_ref()?.traces.get(&format!("{}/{name}", site.about.site));
            let Some(exact) = recording.filter(|it| it.jobs.is_none()).map(|it| it.mean_nodes)
            else {
                continue;
            };
            (gap, whole) =
                (gap + (sums.demand_node_seconds / covered - exact).abs(), whole + exact);
        }
    }
    (gap > OF_DEMAND * whole).then_some("sites keep their sums by the hour, and those do not fit the edges or the gaps of this period; review a longer one")
}

/// By the cost that differs most.
fn how(measured: &WorkloadFigures, replayed: &WorkloadFigures, seconds: f64) -> String {
    let gap = |part: fn(&Costs) -> f64| (part(&measured.costs) - part(&replayed.costs)).abs();
    let (_, verb, unit, figure): (f64, _, _, fn(&WorkloadFigures) -> f64) = [
        (
            gap(|it| it.violation),
            "lacked",
            " node-hours",
            (|it| it.short / 3600.0) as fn(&WorkloadFigures) -> f64,
        ),
        (gap(|it| it.remote), "borrowed", " node-hours", |it| it.borrowed / 3600.0),
        (gap(|it| it.reallocation), "paid", " for hand-overs", |it| it.costs.reallocation),
        (gap(|it| it.extra), "paid", " in extra costs", |it| it.costs.extra),
    ]
    .into_iter()
    .reduce(|most, next| if next.0 > most.0 { next } else { most })
    .unwrap_or((0.0, "paid", "", |it| it.costs.total));
    let [measured, replayed] = [measured, replayed].map(|it| figure(it) * seconds);
    let places = (2.0 - measured.max(replayed).log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{verb} {measured:.places$}{unit}, and in the model {replayed:.places$}")
}

/// By workload, with the widest gaps first. `waits` is the model of what the jobs really met.
pub(crate) fn of_workloads(
    history: &History,
    measured: &Figures,
    [replayed, waits]: [&Figures; 2],
    scenario: &Scenario,
) -> Vec<String> {
    let seconds = history.seconds(history.span);
    let (all, mut found) =
        (changeable(&measured.costs).max(changeable(&replayed.costs)), Vec::new());
    for ((name, seen), (model, queue)) in
        measured.workloads.iter().zip(replayed.workloads.values().zip(waits.workloads.values()))
    {
        match seen
            .jobs
            .as_ref()
            .zip(queue.jobs.as_ref())
            .map(|(seen, model)| [seen.wait_mean, model.wait_mean])
        {
            _ if !history.is_about(name.split('/').next().unwrap_or_default()) => {}
            Some([seen, model])
                if (seen - model).abs() > (OF_WAIT * seen.max(model)).max(NOTICED_WAIT) =>
            {
                let [seen, model] = [seen, model].map(|wait| format_seconds(wait.round()));
                found.push((
                    f64::MAX,
                    format!(
                        "the jobs of {name} waited {seen} on average, and in the model {model}"
                    ),
                ));
            }
            None if has_parted(
                seen.costs.total,
                model.costs.total,
                all.max(least_noticed(scenario, name, seconds)),
            ) =>
            {
                found.push((
                    (seen.costs.total - model.costs.total).abs(),
                    format!("{name} {}", how(seen, model, seconds)),
                ));
            }
            _ => {}
        }
    }
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    found.into_iter().take(MOST_NAMED).map(|(_, words)| words).collect()
}

/// A bad day can hide in a month. A queue of jobs cannot be replayed from the middle, nor a sample by the day.
pub(crate) fn of_days(
    history: &History,
    scenario: &Scenario,
    options: &Options,
    all: f64,
) -> Vec<String> {
    let (span, count) =
        (history.span, (history.seconds(history.span) / DAY).round().min(MOST_SLICES));
    if count < 2.0 || scenario.has_jobs() || history.stretches.len() > 1 {
        return Vec::new();
    }
    let judge = |nth: u32| {
        let [from, to] = [nth, nth + 1].map(|edge| f64::from(edge) / count);
        let slice = [from, to].map(|share| span[0] + (share * length(span) as f64) as u64);
        let replayed =
            predict(&sublet_studies::part(scenario.clone(), from, to), options).ok()?.figures;
        let cost = |figures: &Figures| {
            figures
                .sites
                .iter()
                .filter(|(name, _)| history.is_about(name))
                .map(|(_, site)| changeable(&site.costs))
                .sum::<f64>()
        };
        let (seen, model) = (cost(&measured::figures(history, scenario, slice)), cost(&replayed));
        let when = match history.speedup == 1.0 {
            true => slice.map(written),
            false => [from, to].map(|share| {
                format_seconds((share * history.seconds(span) / 3600.0).round() * 3600.0)
            }),
        };
        let [paid, expected] = [seen, model].map(|rate| rate * history.seconds(slice));
        has_parted(seen, model, all).then(|| {
            format!(
                "from {} to {} the cost was {paid:.0}, and in the model {expected:.0}",
                when[0], when[1]
            )
        })
    };
    (0..count as u32).into_par_iter().filter_map(judge).collect()
}
