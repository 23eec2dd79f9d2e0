//! What a sweep keeps of each point.

use std::collections::BTreeMap;

use serde::Serialize;
use sublet_engines::{Costs, Engine, Prediction, SiteFigures, WaitFigures};
use sublet_scenario::{Axis, setting_value};

/// One point of the grid.
#[derive(Debug, Clone, Serialize)]
#[expect(missing_docs, reason = "the other fields are those of its prediction")]
pub struct Row {
    /// Its number in the whole grid.
    pub point: u64,
    /// The value of each varied key.
    pub settings: BTreeMap<String, serde_json::Value>,
    pub engine: Engine,
    #[serde(flatten)]
    pub costs: Costs,
    /// Of the total.
    pub interval: [f64; 2],
    pub p95: f64,
    pub p99: f64,
    pub worst: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs: Option<WaitFigures>,
    pub sites: BTreeMap<String, SiteFigures>,
    pub states: Option<usize>,
    /// What the prediction took.
    #[serde(skip)]
    pub seconds: f64,
    /// `None` if the point was only predicted.
    #[serde(flatten)]
    pub live: Option<Live>,
}

/// The runs of one point on real daemons.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Live {
    /// The model's total on the events of those runs.
    pub replayed: Mean,
    /// The daemons' total.
    pub measured: Mean,
    /// How many there were.
    pub runs: usize,
    /// How many of them passed.
    pub passed: usize,
}

/// A total over several runs.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Mean {
    /// The mean of the runs.
    pub total: f64,
    /// Its 95% interval.
    pub interval: [f64; 2],
}

impl Mean {
    /// Takes the total of each run.
    pub fn of(totals: &[f64]) -> Self {
        let (total, half_width) = sublet_engines::replay::estimate(totals);
        Self { total, interval: [(total - half_width).max(0.0), total + half_width] }
    }
}

impl Row {
    pub(super) fn new(
        axes: &[Axis],
        point: u64,
        prediction: Prediction,
        seconds: f64,
        live: Option<Live>,
    ) -> Self {
        let settings = axes
            .iter()
            .zip(Axis::point(axes, point))
            .map(|(axis, value)| (axis.key.clone(), setting_value(&axis.values[value])))
            .collect();
        let Prediction { engine, figures, intervals, cost_rate, states, .. } = prediction;
        Self {
            point,
            settings,
            engine,
            costs: figures.costs,
            interval: intervals.map_or([figures.costs.total; 2], |intervals| intervals.total),
            p95: cost_rate.p95,
            p99: cost_rate.p99,
            worst: cost_rate.worst,
            jobs: figures.jobs,
            sites: figures.sites,
            states,
            seconds,
            live,
        }
    }
}
