//! Adds up several series, each of which may come and go.

use super::series::Series;
use crate::limits;

/// Loads are added as whole numbers of these to a node, so that one that ends leaves nothing behind.
const PARTS_OF_A_NODE: f64 = (1_u64 << 40) as f64;

pub(super) struct Sum {
    per_node: f64,
    /// In seconds since the Unix epoch.
    span: [f64; 2],
    changes: Vec<(f64, i64)>,
}

/// Times that are equal on paper must be equal here, or a load that passes on would count twice.
fn to_the_millisecond(time: f64) -> f64 {
    (time * 1000.0).round() / 1000.0
}

impl Sum {
    pub fn new(per_node: f64, span: [f64; 2], samples: usize) -> Self {
        let (span, mut changes) = (span.map(to_the_millisecond), Vec::with_capacity(samples + 2));
        changes.extend(span.map(|time| (time, 0)));
        Self { per_node, span, changes }
    }

    /// Takes times and loads in order. A load that is NaN keeps the one before it. `lapse` is given
    /// a sample's time and the next one's, and says when the series stops between them, if it does.
    /// Returns the seconds for which it was absent after its first sample.
    pub fn add(
        &mut self,
        samples: impl Iterator<Item = (f64, f64)>,
        lapse: impl Fn(f64, Option<f64>) -> Option<f64>,
    ) -> f64 {
        let (mut samples, mut held, mut absent) = (samples.peekable(), 0, 0.0);
        while let Some((time, load)) = samples.next() {
            let nodes = (load / self.per_node).clamp(0.0, 2.0 * f64::from(limits::DEMAND));
            let parts = if load.is_nan() { held } else { (nodes * PARTS_OF_A_NODE) as i64 };
            self.changes
                .push((to_the_millisecond(time), parts - std::mem::replace(&mut held, parts)));
            let next = samples.peek().map(|(time, _)| *time);
            if let Some(end) =
                lapse(time, next).map(to_the_millisecond).filter(|end| *end < self.span[1])
            {
                self.changes.push((end, -std::mem::take(&mut held)));
                absent += next.unwrap_or(self.span[1]) - end;
            }
        }
        absent
    }

    pub fn finish(self) -> Result<Series, String> {
        let Self { per_node, mut changes, .. } = self;
        changes.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let mut parts = 0_i128;
        let mut points = Vec::from_iter(changes.into_iter().map(|(time, change)| {
            parts += i128::from(change);
            (time, parts as f64 / PARTS_OF_A_NODE * per_node)
        }));
        points.dedup_by(|later, kept| (later.0 == kept.0).then(|| kept.1 = later.1).is_some());
        Series::of_loads(&points, per_node)
    }
}

/// The median of the times between one sample and the next, over all series.
pub(super) fn usual_wait(waits: impl Iterator<Item = f64>) -> Option<f64> {
    const SAMPLED: usize = 1_000_000;
    let mut waits = Vec::from_iter(waits.filter(|wait| *wait > 0.0).take(SAMPLED));
    let middle = waits.len().checked_sub(1)? / 2;
    Some(*waits.select_nth_unstable_by(middle, f64::total_cmp).1)
}
