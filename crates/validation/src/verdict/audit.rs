//! What must hold of any run, whatever it met: no node has two users, and the accounts are true.

use sublet_results::Tenure;
use sublet_scenario::format_seconds;

use super::checks::FEW_NODES;
use super::{Finding, Judge, figure};
use crate::measure::{Outcome, by_node, overlap};
use crate::{Entry, Observation, Plan};

/// The share of moves that may be undone before any workload hears of them. Owners count those too.
const PASSING: f64 = 0.25;

impl Judge<'_> {
    /// News from two sites may reach the observer `blur` seconds out of order.
    pub(super) fn safety(&self, plan: &Plan, seen: &Observation, blur: f64) -> Finding {
        let mut failures = Vec::new();
        for tenures in by_node(seen.tenures.iter().chain(&seen.drains)) {
            let uses = tenures
                .iter()
                .flat_map(|tenure| tenure.usable.iter().map(move |span| (*span, *tenure)));
            let mut uses: Vec<([f64; 2], &Tenure)> = uses.collect();
            uses.sort_by(|a, b| a.0[0].total_cmp(&b.0[0]));
            let mut latest: Option<([f64; 2], &Tenure)> = None;
            for (span, tenure) in uses {
                let shared = latest.map_or(0.0, |(other, _)| {
                    overlap(span, [other[0], other[1].min(plan.script.end)])
                });
                if let Some((_, other)) =
                    latest.filter(|(_, other)| shared > blur && other.workload != tenure.workload)
                {
                    let [first, second] =
                        [other, tenure].map(|it| &self.roster.workloads[it.workload].name);
                    let (node, at) =
                        (&tenure.node, format_seconds((span[0] - plan.script.start).max(0.0)));
                    failures.push(format!(
                        "{first} and {second} could both use {node} for {}, at {at}",
                        format_seconds(shared)
                    ));
                }
                latest = latest.filter(|(other, _)| other[1] > span[1]).or(Some((span, tenure)));
            }
        }
        failures.extend(seen.breach.clone());
        failures
            .extend(self.forecast.breach.iter().map(|breach| format!("in the long run, {breach}")));
        Finding { failures, summary: "no node had two users".into() }
    }

    /// Where the daemons' accounts differ from what the observer saw.
    pub(super) fn false_accounts(
        &self,
        plan: &Plan,
        seen: &Observation,
        outcome: &Outcome,
        blur: f64,
    ) -> Vec<String> {
        let (scenario, duration) = (self.roster.scenario, plan.duration);
        let wiring = &scenario.experiment.wiring;
        let transit = wiring.wires().map(|wire| wire.delay + wire.jitter).fold(0.0, f64::max);
        let loss = wiring.wires().map(|wire| wire.loss).fold(0.0, f64::max);
        let skew = wiring.skew.values().map(|skew| skew.abs()).fold(0.0, f64::max);
        let grace = scenario.sites.iter().map(|site| site.daemon.grace).fold(0.0, f64::max);
        // While two sites cannot speak, each counts what it last knew. A lost call is soon repeated.
        let retry = (grace / 8.0).min(1.0) * plan.speedup;
        let apart: f64 =
            seen.outages.iter().map(|outage| outage.until - outage.from + 3.0 * retry).sum();
        let per_move = blur + 2.0 * transit + 8.0 * loss * retry;
        let mut failures = Vec::new();
        for (place, member) in self.roster.workloads.iter().enumerate() {
            let (usage, peak) = (&outcome.usage.workloads[place], f64::from(outcome.peak[place]));
            let moves = usage.local_moves + usage.remote_moves;
            let slack =
                per_move * moves + peak * (apart + per_move + 8.0 * loss.sqrt() * retry) / duration;
            let entries = [
                (Entry::Short, "its site's accounts have it short", usage.short),
                (Entry::Borrowed, "its site's accounts have it borrow", usage.borrowed),
                (Entry::Lent, "its lenders' accounts have it borrow", usage.borrowed),
                (Entry::AtHome, "its site's accounts have it hold at home", outcome.at_home[place]),
            ];
            for (entry, what, observed) in entries {
                let stated = seen.books.get(place, entry) / duration;
                if (stated - observed).abs()
                    > (self.tolerance + skew) * observed.max(FEW_NODES) + slack + 1e-6
                {
                    failures.push(format!(
                        "{}: {what} {}, where {} was observed",
                        member.name,
                        figure(stated),
                        figure(observed)
                    ));
                }
            }
            let (stated, observed) = (seen.books.get(place, Entry::Moves), moves * duration);
            let (allowed, passing) = (self.tolerance * observed + 1.5, PASSING * observed);
            if scenario.experiment.is_ideal()
                && !(-allowed..=allowed + passing).contains(&(stated - observed))
            {
                failures.push(format!(
                    "{}: the accounts have {stated:.0} moves, where {observed:.0} were observed",
                    member.name
                ));
            }
        }
        failures
    }
}
