//! Costs over a grid of settings.
//!
//! A [`Sweep`] hands out its points one by one and collects their rows. Its caller makes each
//! prediction, so it can time it, keep the row at once, and stop between any two points.

mod choices;
mod curves;
mod row;

use sublet_engines::{Engine, Options, Prediction};
use sublet_scenario::{Axis, Scenario};

pub(crate) use self::choices::is_circumstance;
pub use self::choices::{Choice, choices};
pub use self::curves::{Crossing, Curve, Curves};
pub use self::row::{Live, Mean, Row};
use crate::variants::count_in_words;
use crate::{InputError, Source, blame_axes, check_axes};

/// The part of the grid that one of several sweeps takes: every `count`th point, from `index` on.
#[derive(Debug, Clone, Copy)]
pub struct Shard {
    /// Counts from 0.
    pub index: u64,
    /// How many shards there are.
    pub count: u64,
}

/// One point of the grid, ready to predict.
#[derive(Debug, Clone)]
pub struct Point {
    /// With the point's file and settings.
    pub source: Source,
    /// Loaded from that source.
    pub scenario: Scenario,
    /// With the point's method.
    pub options: Options,
}

impl Point {
    /// `values` has the index of a value for each axis.
    fn new(
        source: &Source,
        options: &Options,
        axes: &[Axis],
        values: &[usize],
    ) -> Result<Self, InputError> {
        let (mut source, mut options) = (source.clone(), options.clone());
        for (axis, &index) in axes.iter().zip(values) {
            let (value, setting) = (&axis.values[index], axis.setting(index));
            let bad = |remedy: &str| InputError(format!("--vary {setting}: {remedy}"));
            let share = || {
                let share = value.parse().ok().filter(|share: &f64| *share >= 0.0);
                share.ok_or_else(|| bad("write a share, such as 0.2"))
            };
            match axis.key.as_str() {
                "file" => source.file = value.into(),
                "method.distance" => options.distance = share()?,
                "method.cost_threshold" => options.cost_threshold = share()?,
                "method.engine" => {
                    options.engine = match value.to_ascii_lowercase().as_str() {
                        "auto" => None,
                        "exact" => Some(Engine::Exact),
                        "coalesced" => Some(Engine::Coalesced),
                        "simulate" => Some(Engine::Simulate),
                        _ => return Err(bad("write auto, exact, coalesced or simulate")),
                    }
                }
                _ => source.settings.push(setting),
            }
        }
        let scenario = source.load_with(&[]).map_err(|error| blame_axes(axes, error))?;
        Ok(Self { source, scenario, options })
    }
}

/// A sweep under way.
#[derive(Debug)]
pub struct Sweep<'a> {
    source: &'a Source,
    options: &'a Options,
    axes: &'a [Axis],
    shard: Shard,
    count: u64,
    first: Point,
    rows: Vec<Row>,
    warnings: Vec<String>,
}

impl<'a> Sweep<'a> {
    /// Tries each value of each axis once, so that a bad one shows before hours of work.
    pub fn new(
        source: &'a Source,
        options: &'a Options,
        axes: &'a [Axis],
        shard: Shard,
        max_points: u64,
    ) -> Result<Self, InputError> {
        check_axes(axes)?;
        if Axis::points(axes) == u64::MAX {
            return Err(InputError(format!(
                "that is {}, over the limit of {max_points}; list fewer values",
                size_in_words(u64::MAX, axes)
            )));
        }
        let count = Axis::points(axes).saturating_sub(shard.index).div_ceil(shard.count);
        if count > max_points {
            return Err(InputError(format!(
                "that is {}, over the limit of {max_points}; list fewer values, spread it with \
                 --shard, or raise --max-points",
                size_in_words(count, axes)
            )));
        }
        let first = Point::new(source, options, axes, &vec![0; axes.len()])?;
        for (index, axis) in axes.iter().enumerate() {
            for value in 1..axis.values.len() {
                let mut values = vec![0; axes.len()];
                values[index] = value;
                Point::new(source, options, axes, &values)?;
            }
        }
        let warnings = first.scenario.warnings.clone();
        Ok(Self { source, options, axes, shard, count, first, rows: Vec::new(), warnings })
    }

    /// How many points its shard has.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// As in `12 points (3 x 4)`.
    pub fn size_in_words(&self) -> String {
        size_in_words(self.count, self.axes)
    }

    /// The point with the first value of every axis, which stands for the sweep in reports.
    pub fn first(&self) -> &Point {
        &self.first
    }

    /// Those that are finished.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// Whether every point has its row.
    pub fn is_complete(&self) -> bool {
        self.rows.len() as u64 == self.count
    }

    fn next_number(&self) -> u64 {
        self.shard.index + self.rows.len() as u64 * self.shard.count
    }

    /// The first point that has no row yet.
    pub fn next_point(&self) -> Result<Option<Point>, InputError> {
        let values = (!self.is_complete()).then(|| Axis::point(self.axes, self.next_number()));
        values.map(|values| Point::new(self.source, self.options, self.axes, &values)).transpose()
    }

    /// Finishes the next point. `seconds` is what its prediction took.
    pub fn record(&mut self, prediction: Prediction, seconds: f64, live: Option<Live>) -> &Row {
        let is_new = |warning: &&String| !self.warnings.contains(warning);
        let new: Vec<String> = prediction.warnings.iter().filter(is_new).cloned().collect();
        self.warnings.extend(new);
        self.rows.push(Row::new(self.axes, self.next_number(), prediction, seconds, live));
        &self.rows[self.rows.len() - 1]
    }

    /// How many live runs did not pass.
    pub fn failed_runs(&self) -> usize {
        self.rows.iter().filter_map(|row| row.live).map(|live| live.runs - live.passed).sum()
    }

    /// The reasons to trust its rows less, if it ends now.
    pub fn warnings(&self) -> Vec<String> {
        let (mut warnings, failed) = (self.warnings.clone(), self.failed_runs());
        if !self.is_complete() {
            warnings.push(format!("stopped after {} of {} points", self.rows.len(), self.count));
        }
        if failed > 0 {
            warnings
                .push(format!("{failed} live runs did not pass; see why with `sublet validate`"));
        }
        warnings
    }
}

fn size_in_words(count: u64, axes: &[Axis]) -> String {
    let sizes: Vec<String> = axes.iter().map(|axis| axis.values.len().to_string()).collect();
    format!("{} points ({})", count_in_words(count), sizes.join(" x "))
}
