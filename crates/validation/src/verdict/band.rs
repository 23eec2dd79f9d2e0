//! What right federations do on one load: for each figure, the least and the most.

use std::collections::BTreeMap;

use crate::Roster;
use crate::measure::Outcome;

/// The share of a figure that messages which cross may explain, in a run of many events.
const CROSSING: f64 = 0.15;
const MANY_EVENTS: f64 = 4000.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Figure {
    Short,
    Borrowed,
    /// The nodes borrowed from the site at this place.
    From(usize),
    LocalMoves,
    RemoteMoves,
    Utility,
    Steps,
    Lateness,
    /// These four are of its jobs.
    Wait,
    Finished,
    Killed,
    RanElsewhere,
    /// By its place in `Costs::parts`.
    Cost(usize),
}

/// A figure of a workload or, with `None`, of the whole federation.
pub(super) type Key = (Option<usize>, Figure);

/// What is missing is 0. Moves and steps are counts for the whole `duration`.
#[derive(Debug, Clone, Default)]
pub(super) struct Readings(pub BTreeMap<Key, f64>);

impl Readings {
    pub fn of(roster: &Roster<'_>, outcome: &Outcome, duration: f64) -> Self {
        let (figures, mut all) = (&outcome.figures, BTreeMap::new());
        let costs = |whose, costs: &sublet_engines::Costs| {
            let parts = costs.parts().into_iter().enumerate();
            parts.map(move |(part, (_, cost))| ((whose, Figure::Cost(part)), cost))
        };
        all.extend(costs(None, &figures.costs));
        for (place, member) in roster.workloads.iter().enumerate() {
            let own = &figures.workloads[&member.name];
            let readings = [
                (Figure::Short, own.short),
                (Figure::Borrowed, own.borrowed),
                (Figure::LocalMoves, own.local_moves * duration),
                (Figure::RemoteMoves, own.remote_moves * duration),
                (Figure::Lateness, outcome.lateness[place]),
            ];
            let utility = own.queue.map(|queue| (Figure::Utility, queue.utility));
            let steps = own.job.map(|job| (Figure::Steps, job.steps * duration));
            let readings = readings
                .into_iter()
                .chain(utility)
                .chain(steps)
                .chain(own.jobs.iter().flat_map(super::jobs::readings));
            all.extend(readings.map(|(figure, value)| ((Some(place), figure), value)));
            all.extend(costs(Some(place), &own.costs));
        }
        let lenders = outcome.lenders.iter();
        all.extend(
            lenders
                .map(|((workload, site), nodes)| ((Some(*workload), Figure::From(*site)), *nodes)),
        );
        Self(all)
    }

    /// With no network and no faults, only messages that cross can part ledgers from the model. That is
    /// rare, so it can explain only so much, and less the more events there are. This cuts off the rest.
    pub fn keep_near(&mut self, model: &Self, events: usize, fixed_cost: f64) {
        let crossing = CROSSING * (MANY_EVENTS / events.max(1) as f64).sqrt().max(1.0);
        let costs = model.0.iter().filter(|((whose, _), _)| whose.is_none());
        let movable = costs.map(|(_, cost)| cost).sum::<f64>() - fixed_cost;
        for (key @ (whose, figure), value) in &mut self.0 {
            let right = model.get(*key);
            let reach = crossing
                * match figure {
                    Figure::Cost(_) => movable.max(0.0) / 5.0,
                    Figure::LocalMoves
                    | Figure::RemoteMoves
                    | Figure::Steps
                    | Figure::Killed
                    | Figure::RanElsewhere => right.max(20.0),
                    Figure::Finished => 0.0,
                    // A crossing mostly changes the lender, and so moves whole nodes from one to another.
                    Figure::From(_) => model.get((*whose, Figure::Borrowed)).max(1.0),
                    _ => right.abs().max(0.5),
                };
            *value = value.clamp(right - reach, right + reach);
        }
    }

    pub fn get(&self, key: Key) -> f64 {
        self.0.get(&key).copied().unwrap_or(0.0)
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Band {
    pub runs: Vec<Readings>,
    /// The share of its width that is added on each side, where the runs are a sample of chance.
    pub margin: f64,
}

impl Band {
    /// Of the values that are right, the nearest to this one.
    pub fn nearest(&self, key: Key, value: f64) -> f64 {
        let values = || self.runs.iter().map(|run| run.get(key));
        let (least, most) =
            (values().fold(f64::INFINITY, f64::min), values().fold(f64::NEG_INFINITY, f64::max));
        value.max(least - self.margin * (most - least)).min(most + self.margin * (most - least))
    }
}
