//! What a controller is held against.

use std::collections::VecDeque;

use serde::Serialize;
use sublet_scenario::Queue;

use crate::{Backlog, Controller, Period, best_plan};

/// The defaults of Kubernetes' autoscaler: it ignores a gap of 10%, and scales down only to the most that it wanted in 5 minutes.
const TOLERANCE: f64 = 0.1;
const STEADYING: f64 = 300.0;
const TARGETS: [f64; 6] = [0.5, 0.6, 0.7, 0.8, 0.9, 1.0];

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Outcome {
    pub utility: f64,
    #[serde(skip)]
    pub periods: Vec<Period>,
}

/// `decide` is given the period's number, its new jobs and all that wait.
pub fn outcome(
    terms: &Queue,
    arrivals: &[u64],
    mut decide: impl FnMut(usize, u64, u64) -> u32,
) -> Outcome {
    let mut backlog = Backlog::new(*terms);
    let periods: Vec<Period> = arrivals
        .iter()
        .enumerate()
        .map(|(period, jobs)| backlog.run(*jobs, decide(period, *jobs, backlog.waiting + jobs)))
        .collect();
    Outcome { utility: periods.iter().map(|period| period.utility).sum(), periods }
}

/// Under the controller, if it gets every node that it asks for.
pub fn controlled(terms: &Queue, arrivals: &[u64]) -> Outcome {
    let mut controller = Controller::default();
    outcome(terms, arrivals, |_, jobs, waiting| controller.decide(terms, jobs, waiting))
}

/// Wants as many nodes as would bring its busy share to the target, and counts waiting jobs as load.
fn autoscaled(terms: &Queue, arrivals: &[u64], target: f64) -> Outcome {
    let (mut nodes, mut wanted) = (1_u32, VecDeque::new());
    outcome(terms, arrivals, |_, _, waiting| {
        let needed = waiting as f64 / target;
        wanted.push_front(if (needed / f64::from(nodes) - 1.0).abs() <= TOLERANCE {
            nodes
        } else {
            (needed.ceil() as u32).clamp(1, terms.max)
        });
        wanted.truncate(1 + (STEADYING / terms.period) as usize);
        nodes = wanted[0].max(nodes.min(wanted.iter().copied().max().unwrap_or(1)));
        nodes
    })
}

/// Each with its parameter chosen in hindsight.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Yardsticks {
    /// `None` if it is too large to work out.
    pub best_plan: Option<Outcome>,
    pub fixed: Outcome,
    pub fixed_capacity: u32,
    pub target: Outcome,
    pub target_utilisation: f64,
}

impl Yardsticks {
    pub fn new(terms: &Queue, arrivals: &[u64]) -> Self {
        let best_plan = best_plan(terms, arrivals)
            .ok()
            .map(|plan| outcome(terms, arrivals, |period, _, _| plan[period]));
        let fixed = |nodes: u32| outcome(terms, arrivals, |_, _, _| nodes);
        // Utility is concave in a fixed capacity.
        let (mut low, mut high) = (1, terms.max);
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if fixed(middle + 1).utility > fixed(middle).utility {
                (middle + 1, high)
            } else {
                (low, middle)
            };
        }
        let scaled =
            TARGETS.map(|utilisation| (autoscaled(terms, arrivals, utilisation), utilisation));
        let (target, target_utilisation) = scaled
            .into_iter()
            .max_by(|a, b| a.0.utility.total_cmp(&b.0.utility))
            .unwrap_or_default();
        Self { best_plan, fixed: fixed(low), fixed_capacity: low, target, target_utilisation }
    }
}
