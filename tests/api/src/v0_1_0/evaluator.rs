//! `sublet-evaluator`.

use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::time::Duration;

use serde::Serialize;
use sublet_evaluator::{
    Advice, Coalescing, CostRate, Costs, Difference, Engine, Error, Figures, Fit, ImportantState,
    Intervals, JobFigures, Level, Objective, Options, Prediction, QueueFigures, Search,
    Sensitivity, SiteFigures, WorkloadFigures, advise, compare, crossings, fit, peak_together,
    predict, sensitivity,
};
use sublet_scenario::{Axis, Recorded, Scenario, Time};

use crate::checks::AutoTraits;

fields! { Advice:
    settings: Vec<String>, baseline: Prediction, best: Prediction, difference: Difference,
    tried: usize, exhaustive: bool, nodes_saved: Option<u32>, warnings: Vec<String>,
}
implements! { Advice: Debug, Clone, AutoTraits }

fields! { Coalescing:
    distance: f64, important_states: Vec<ImportantState>, bottlenecks: BTreeMap<String, f64>,
    inconsistent_states: Option<Vec<ImportantState>>,
}
implements! { Coalescing: Debug, Clone, PartialEq, Serialize, AutoTraits }

fields! { CostRate:
    mean: f64, deviation: f64, p95: f64, p99: f64, worst: f64, cumulative: Vec<[f64; 2]>,
}
implements! { CostRate: Debug, Clone, Default, PartialEq, Serialize, AutoTraits }

fields! { Costs:
    violation: f64, remote: f64, reallocation: f64, operating: f64, extra: f64, total: f64,
}
implements! { Costs: Debug, Clone, Copy, Default, PartialEq, Serialize, AutoTraits }
const _: fn(&Costs) -> Vec<(&'static str, f64)> = Costs::parts;

fields! { Difference: total: f64, interval: [f64; 2], real: bool }
implements! { Difference: Debug, Clone, Copy, PartialEq, Serialize, AutoTraits }

const _: Engine = Engine::Exact;
const _: Engine = Engine::Simulate;
const _: Engine = Engine::Coalesced;
implements! { Engine: Debug, Clone, Copy, PartialEq, Eq, Serialize, AutoTraits }

const _: fn(sublet_scenario::Error) -> Error = Error::Scenario;
const _: fn(String) -> Error = Error::NotExact;
const _: fn(String) -> Error = Error::OutOfRange;
implements! { Error: Debug, Clone, PartialEq, std::error::Error, Display, AutoTraits }

fields! { Figures:
    costs: Costs, sites: BTreeMap<String, SiteFigures>,
    workloads: BTreeMap<String, WorkloadFigures>,
}
implements! { Figures: Debug, Clone, Default, PartialEq, Serialize, AutoTraits }

fields! { Fit: levels: Vec<Level>, recorded: [f64; 2], fitted: [f64; 2], warnings: Vec<String> }
implements! { Fit: Debug, Clone, PartialEq, Serialize, AutoTraits }

fields! { ImportantState:
    share: f64, cost: f64, short: BTreeMap<String, f64>, next_cost: Option<[f64; 2]>,
}
implements! { ImportantState: Debug, Clone, PartialEq, Serialize, AutoTraits }

fields! { Intervals:
    violation: [f64; 2], remote: [f64; 2], reallocation: [f64; 2], operating: [f64; 2],
    extra: [f64; 2], total: [f64; 2],
}
implements! { Intervals: Debug, Clone, Copy, PartialEq, Serialize, AutoTraits }

fields! { JobFigures: steps: f64, replacements: f64 }
implements! { JobFigures: Debug, Clone, Copy, Default, PartialEq, Serialize, AutoTraits }

fields! { Level: nodes: u32, share: f64, visits: usize, dwell: Time, transitions: Vec<f64> }
implements! { Level: Debug, Clone, PartialEq, Serialize, AutoTraits }

const _: Objective = Objective::Mean;
const _: Objective = Objective::P95;
const _: Objective = Objective::P99;
implements! { Objective: Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, AutoTraits }
const _: fn(Objective, &Prediction) -> f64 = Objective::of;

fields! { Options:
    engine: Option<Engine>, precision: f64, seed: u64, alone: bool, max_states: usize,
    max_events: u64, distance: f64, cost_threshold: f64, check_transitions: bool,
    time_limit: Option<Duration>,
}
implements! { Options: Debug, Clone, PartialEq, Default, AutoTraits }

fields! { Prediction:
    engine: Engine, states: Option<usize>, closed_classes: Option<usize>, residual: Option<f64>,
    events: Option<u64>, runs: Option<usize>, figures: Figures, intervals: Option<Intervals>,
    cost_rate: CostRate, coalescing: Option<Coalescing>, why_simulated: Option<String>,
    warnings: Vec<String>,
}
implements! { Prediction: Debug, Clone, PartialEq, Serialize, AutoTraits }

fields! { QueueFigures: utility: f64, capacity: f64, run: f64, late: f64, lost: f64 }
implements! { QueueFigures: Debug, Clone, Copy, Default, PartialEq, Serialize, AutoTraits }

fields! { Search: axes: Vec<Axis>, objective: Objective, fair: bool }
implements! { Search: Debug, Clone, Default, AutoTraits }

fields! { Sensitivity: change: String, difference: Difference, reused: bool }
implements! { Sensitivity: Debug, Clone, PartialEq, Serialize, AutoTraits }

fields! { SiteFigures:
    costs: Costs, lent: f64, borrowed: f64, alone: Option<f64>, saving: Option<f64>,
}
implements! { SiteFigures: Debug, Clone, Default, PartialEq, Serialize, AutoTraits }

fields! { WorkloadFigures:
    costs: Costs, short: f64, borrowed: f64, local_moves: f64, remote_moves: f64,
    queue: Option<QueueFigures>, job: Option<JobFigures>,
}
implements! { WorkloadFigures: Debug, Clone, Default, PartialEq, Serialize, AutoTraits }

fn call_advise(
    load: impl Fn(&[String]) -> Result<Scenario, sublet_scenario::Error>,
    search: &Search,
    options: &Options,
) -> Result<Advice, Error> {
    advise(load, search, options)
}

const _: fn(&[Scenario], &Options) -> Result<Vec<(Prediction, Difference)>, Error> = compare;
const _: fn(&[[f64; 3]]) -> Vec<(f64, bool)> = crossings;
const _: fn(&Recorded, usize) -> Fit = fit;
const _: fn(&Recorded, &Recorded) -> Option<f64> = peak_together;
const _: fn(&Scenario, &Options) -> Result<Prediction, Error> = predict;
const _: fn(&Scenario, &Options) -> Result<Vec<Sensitivity>, Error> = sensitivity;
