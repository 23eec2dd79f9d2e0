//! The `jobs` check: what became of each workload's jobs.

use sublet_engines::WaitFigures;

use super::band::Figure;
use super::checks::{Comparison, Difference, finding};
use super::{Finding, figure};

/// A mean wait of fewer seconds than this is allowed the same difference as this.
pub(super) const SHORT_WAIT: f64 = 60.0;
/// The pieces of news between a job's submission and its start on a node that must first be drained.
const NEWS_IN_A_START: f64 = 3.0;

pub(super) fn readings(jobs: &WaitFigures) -> [(Figure, f64); 4] {
    [
        (Figure::Wait, jobs.wait_mean),
        (Figure::Finished, (jobs.count - jobs.unfinished) as f64),
        (Figure::Killed, jobs.killed as f64),
        (Figure::RanElsewhere, jobs.ran_elsewhere as f64),
    ]
}

impl Comparison<'_> {
    pub fn jobs(&self) -> Finding {
        let mut differences = Vec::new();
        for (place, member) in
            self.roster.workloads.iter().enumerate().filter(|(_, it)| it.jobs.is_some())
        {
            for (kind, _) in readings(&WaitFigures::default()) {
                let (measured, right) = self.pair(Some(place), kind);
                // One job that starts a moment later changes the turn of some that follow it.
                let counts = self.tolerance * right + right.sqrt() + 0.5;
                let (words, allowed) = match kind {
                    Figure::Wait => (
                        format!("a mean wait of {} s for {} s", figure(measured), figure(right)),
                        self.tolerance * right.max(SHORT_WAIT) + NEWS_IN_A_START * self.blur,
                    ),
                    Figure::Finished => {
                        (format!("{measured:.0} jobs finished for {right:.0}"), 0.5)
                    }
                    Figure::Killed => (format!("{measured:.0} runs killed for {right:.0}"), counts),
                    _ => (format!("{measured:.0} jobs ran elsewhere for {right:.0}"), counts),
                };
                let severity = (measured - right).abs() / (allowed + 1e-9);
                differences
                    .push(Difference { severity, words: format!("{}: {words}", member.name) });
            }
        }
        finding(differences, "waits, kills and where jobs ran all agree")
    }
}
