//! From what sites counted to what that cost, priced as a prediction is.

use std::collections::BTreeMap;

use sublet_evaluator::replay::Usage;
use sublet_evaluator::{Figures, WaitFigures};
use sublet_scenario::Scenario;

use crate::history::{SiteHistory, summed};
use crate::{History, Span};

/// Shortage is as each workload's home counted it, and holdings and moves as each owner did. Where an
/// owner's history is missing, the borrower's count stands in.
pub(crate) fn figures(history: &History, scenario: &Scenario, span: Span) -> Figures {
    priced(history, scenario, span, true)
}

/// Hand-overs at home that are quicker or slower than the file says would be so with no sharing too.
pub(crate) fn for_savings(history: &History, scenario: &Scenario) -> Figures {
    priced(history, scenario, history.span, false)
}

fn priced(history: &History, scenario: &Scenario, span: Span, times_home_moves: bool) -> Figures {
    let all =
        scenario.sites.iter().flat_map(|site| site.workloads.iter().map(move |own| (site, own)));
    let places: BTreeMap<String, _> = all
        .enumerate()
        .map(|(place, (site, own))| (format!("{}/{}", site.name, own.name), (place, own)))
        .collect();
    let sums = Vec::from_iter(history.sites.iter().map(|site| {
        let mut sum = summed(&site.parts, span);
        sum.seconds = history.covered(site, &sum, &history.stretches, span);
        sum
    }));
    let mut usage = Usage::zero(scenario);
    let sites =
        || scenario.sites.iter().zip(&sums).enumerate().filter(|(_, (_, sum))| sum.seconds > 0.0);
    for (index, (site, sum)) in sites() {
        for (holder, held) in &sum.holders {
            let (nodes, is_home) =
                (held.node_seconds / sum.seconds, holder.split('/').next() == Some(&site.name));
            usage.running[index] +=
                nodes * site.pool(&held.pool).map_or(0.0, |pool| pool.costs.busy_node);
            usage.lent[index] += if is_home { 0.0 } else { nodes };
            let Some((place, spec)) = places.get(holder) else { continue };
            let own = &mut usage.workloads[*place];
            if times_home_moves || !is_home {
                own.overrun += (held.move_seconds
                    - held.moves_ended * spec.costs.move_time(!is_home, false))
                    / sum.seconds;
            }
            if is_home {
                own.local_moves += held.moves / sum.seconds;
            } else {
                own.remote_moves += held.moves / sum.seconds;
                own.borrowed += nodes;
                own.rent += nodes * spec.costs.rent(&site.name);
            }
        }
    }
    for (_, (site, sum)) in sites() {
        let unknown = Vec::from_iter(
            sum.borrowed_node_seconds.iter().filter(|(lender, _)| !history.has(lender)),
        );
        for (name, counted) in &sum.workloads {
            let Some((place, spec)) = places.get(&format!("{}/{name}", site.name)) else {
                continue;
            };
            let own = &mut usage.workloads[*place];
            (own.short, own.extra) =
                (counted.short_node_seconds / sum.seconds, counted.extra_cost / sum.seconds);
            if !unknown.is_empty() {
                let (paid, time) =
                    unknown.iter().fold((0.0, 0.0), |(paid, time), (lender, held)| {
                        (paid + *held * spec.costs.rent(lender), time + *held)
                    });
                let more = (counted.borrowed_node_seconds / sum.seconds - own.borrowed).max(0.0);
                (own.borrowed, own.rent) = (own.borrowed + more, own.rent + more * paid / time);
                own.remote_moves = own.remote_moves.max(counted.borrowings / sum.seconds);
            }
        }
    }
    usage.figures(scenario)
}

/// Adds the waits of the jobs that the scenario replays.
pub(crate) fn add_waits(figures: &mut Figures, history: &History, scenario: &Scenario) {
    let mut all = Vec::new();
    for (site, SiteHistory { jobs, .. }) in scenario.sites.iter().zip(&history.sites) {
        let before = all.len();
        for workload in site.workloads.iter().filter(|own| scenario.batch_of(own).is_some()) {
            let (first, jobs) =
                (all.len(), jobs.get(&workload.name).into_iter().flat_map(|jobs| jobs.values()));
            let seconds = |from: u64, to: u64| to.saturating_sub(from) as f64 * history.speedup;
            all.extend(
                jobs.map(|job| {
                    [seconds(job.submitted, job.started), seconds(job.started, job.ended)]
                }),
            );
            figures.workloads.entry(format!("{}/{}", site.name, workload.name)).or_default().jobs =
                WaitFigures::of_log(&all[first..]);
        }
        figures.sites.entry(site.name.clone()).or_default().jobs =
            WaitFigures::of_log(&all[before..]);
    }
    figures.jobs = WaitFigures::of_log(&all);
}
