//! The checks that hold a run against what right federations do: `costs`, `workloads` and `usable`.

use std::collections::BTreeSet;

use sublet_engines::Costs;

use super::band::{Band, Figure, Readings};
use super::{Finding, figure};
use crate::Roster;
use crate::forecast::fixed_cost;
use crate::measure::Outcome;

/// A mean of fewer nodes than this is allowed the same difference as this.
pub(super) const FEW_NODES: f64 = 0.1;

pub(super) struct Comparison<'a> {
    pub roster: &'a Roster<'a>,
    pub outcome: &'a Outcome,
    pub readings: &'a Readings,
    pub band: &'a Band,
    pub duration: f64,
    pub tolerance: f64,
    /// The model seconds by which news may reach the observer late.
    pub blur: f64,
}

/// A figure, with how many times its allowance it is off.
pub(super) struct Difference {
    pub severity: f64,
    pub words: String,
}

pub(super) fn finding(mut differences: Vec<Difference>, if_exact: &str) -> Finding {
    differences.sort_by(|a, b| b.severity.total_cmp(&a.severity));
    let worst = differences.first().filter(|worst| worst.severity > 1e-3);
    let summary =
        worst.map_or(if_exact.into(), |worst| format!("the furthest off is {}", worst.words));
    let failures = differences.into_iter().take_while(|it| it.severity > 1.0).map(|it| it.words);
    Finding { failures: failures.collect(), summary }
}

impl Comparison<'_> {
    /// The measured value, and the nearest right one.
    pub fn pair(&self, workload: Option<usize>, figure: Figure) -> (f64, f64) {
        let measured = self.readings.get((workload, figure));
        (measured, self.band.nearest((workload, figure), measured))
    }

    /// Names each cost that makes up a real part of an error over the tolerance, the largest first.
    pub fn costs(&self) -> Finding {
        let gap = |whose, part| {
            let (measured, right) = self.pair(whose, Figure::Cost(part));
            (measured - right).abs()
        };
        let mut parts: Vec<_> =
            Costs::default().parts().into_iter().map(|(name, _)| name).enumerate().collect();
        parts.sort_by(|a, b| gap(None, b.0).total_cmp(&gap(None, a.0)));
        let right: f64 = parts.iter().map(|(part, _)| self.pair(None, Figure::Cost(*part)).1).sum();
        let fixed = fixed_cost(self.roster.scenario);
        let scale =
            Some(right - fixed).filter(|movable| *movable > 1e-12 * right.max(1.0)).unwrap_or(1.0);
        let error = parts.iter().map(|(part, _)| gap(None, *part)).sum::<f64>() / scale;
        let is_named = |(part, _): &(usize, &str)| {
            error > self.tolerance && gap(None, *part) / scale >= error / 5.0
        };
        let describe = |(part, cost): (usize, &str)| {
            let (measured, right) = self.pair(None, Figure::Cost(part));
            let all = self.roster.workloads.iter().enumerate();
            let worst = all.max_by(|a, b| gap(Some(a.0), part).total_cmp(&gap(Some(b.0), part)));
            let whose = worst.filter(|(place, _)| gap(Some(*place), part) > 0.0);
            let whose = whose.map(|(_, member)| format!(", most of all for {}", member.name));
            format!(
                "{cost} differs: measured {} for {}{}",
                figure(measured),
                figure(right),
                whose.unwrap_or_default()
            )
        };
        let of_what = if fixed > 0.0 { " of the costs that a policy can change" } else { "" };
        Finding {
            summary: format!(
                "an error of {error:.4}{of_what}, where {} is allowed",
                self.tolerance
            ),
            failures: parts.into_iter().filter(is_named).map(describe).collect(),
        }
    }

    pub fn workloads(&self) -> Finding {
        let runs = self.band.runs.iter().chain([self.readings]);
        let keys: BTreeSet<_> = runs.flat_map(|run| run.0.keys()).collect();
        let differences =
            keys.into_iter().filter_map(|(workload, kind)| self.difference((*workload)?, *kind));
        finding(differences.collect(), "shortage, borrowing, moves and accounts all agree")
    }

    fn difference(&self, workload: usize, kind: Figure) -> Option<Difference> {
        let (member, (measured, right)) =
            (&self.roster.workloads[workload], self.pair(Some(workload), kind));
        let usage = &self.outcome.usage.workloads[workload];
        let blurred = self.blur * (usage.local_moves + usage.remote_moves);
        let nodes = |scale: f64| self.tolerance * scale.max(FEW_NODES) + blurred;
        // One more may fall on either side of the start or the end.
        let counts = self.tolerance * right + 1.5;
        let (what, allowed) = match kind {
            Figure::Short => ("short".to_owned(), nodes(right)),
            Figure::Borrowed => ("borrowed".to_owned(), nodes(right)),
            Figure::From(site) => {
                let in_all = self.pair(Some(workload), Figure::Borrowed).1;
                (format!("borrowed from {}", self.roster.site_name(site)), nodes(in_all))
            }
            Figure::LocalMoves => ("local moves".to_owned(), counts),
            Figure::RemoteMoves => ("remote moves".to_owned(), counts),
            Figure::Steps => ("steps".to_owned(), counts),
            Figure::Utility => {
                let turnover =
                    member.spec.queue?.cost * (self.outcome.at_home[workload] + usage.borrowed);
                ("utility in a period".to_owned(), self.tolerance * right.abs().max(turnover))
            }
            Figure::Lateness
            | Figure::Cost(_)
            | Figure::Wait
            | Figure::Finished
            | Figure::Killed
            | Figure::RanElsewhere => return None,
        };
        let is_count = matches!(kind, Figure::LocalMoves | Figure::RemoteMoves | Figure::Steps);
        let [ours, theirs] =
            [measured, right].map(|it| if is_count { format!("{it:.0}") } else { figure(it) });
        let severity = (measured - right).abs() / (allowed + 1e-9);
        Some(Difference { severity, words: format!("{}: {what} {ours} for {theirs}", member.name) })
    }

    pub fn usable(&self) -> Finding {
        let difference = |(workload, member): (usize, &crate::roster::Member<'_>)| {
            let (usage, (measured, right)) = (
                &self.outcome.usage.workloads[workload],
                self.pair(Some(workload), Figure::Lateness),
            );
            let moves = usage.local_moves + usage.remote_moves;
            let nominal = match moves * self.duration > 0.5 {
                true => usage.nominal_moving(member.spec) / moves,
                false => member.spec.costs.move_time(usage.borrowed > 0.0, false),
            };
            let [ours, theirs] = [measured, right].map(|late| nominal + late);
            Difference {
                severity: (measured - right).abs() / (self.tolerance * theirs + self.blur + 1e-3),
                words: format!(
                    "{}: a node is usable after {ours:.2} s for {theirs:.2} s",
                    member.name
                ),
            }
        };
        let differences = self.roster.workloads.iter().enumerate().map(difference);
        finding(differences.collect(), "nodes were usable when the scenario says")
    }
}
