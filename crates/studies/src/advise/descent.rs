//! The search itself, over points that somebody else knows how to judge.

use std::collections::BTreeMap;

use sublet_engines::Error;
use sublet_scenario::Axis;

/// For each axis a value, or `None` to leave it as the file has it.
pub(super) type Point = Vec<Option<usize>>;

#[derive(Debug, Clone, Copy)]
pub(super) struct Score {
    /// By how far it breaks the limits.
    pub breach: f64,
    pub objective: f64,
    /// It breaks ties, as between equal percentiles.
    pub total: f64,
    pub shares: bool,
}

type Order = fn(&Score) -> [f64; 3];
const LIMITS_FIRST: Order = |score| [score.breach, score.objective, score.total];
/// Sharing nothing keeps every limit, and one key seldom leads from there to anything better.
const STILL_SHARING: Order =
    |score| [if score.shares { score.breach } else { f64::MAX }, score.objective, score.total];
const NO_LIMITS: Order = |score| [0.0, score.objective, score.total];

pub(super) struct Descent<'a, Judge> {
    pub axes: &'a [Axis],
    pub most_tries: usize,
    /// Gives each point's score, in order.
    pub judge: Judge,
    pub scores: BTreeMap<Point, Score>,
}

impl<Judge: FnMut(&[Point]) -> Result<Vec<Score>, Error>> Descent<'_, Judge> {
    fn is_better(&self, order: Order, new: &Point, old: &Point) -> bool {
        let Some((new, old)) = self.scores.get(new).zip(self.scores.get(old)) else { return false };
        let decisive = order(new)
            .into_iter()
            .zip(order(old))
            .find(|(new, old)| (new - old).abs() > 1e-9 * old);
        decisive.is_some_and(|(new, old)| new < old)
    }

    fn try_all(&mut self, points: &[Point], most: usize) -> Result<(), Error> {
        let new = points.iter().filter(|point| !self.scores.contains_key(*point));
        let new: Vec<Point> = new.take(most.saturating_sub(self.scores.len())).cloned().collect();
        let scores = (self.judge)(&new)?;
        self.scores.extend(new.into_iter().zip(scores));
        Ok(())
    }

    fn best_of(
        &self,
        order: Order,
        first: Point,
        others: impl IntoIterator<Item = Point>,
    ) -> Point {
        others.into_iter().fold(first, |best, point| {
            if self.is_better(order, &point, &best) { point } else { best }
        })
    }

    fn neighbours(&self, point: &Point, axis: usize) -> Vec<Point> {
        let with = |value| [&point[..axis], &[Some(value)], &point[axis + 1..]].concat();
        (0..self.axes[axis].values.len()).map(with).collect()
    }

    /// One key at a time, until none helps or `most` points have been tried.
    fn descend(&mut self, order: Order, mut best: Point, most: usize) -> Result<Point, Error> {
        loop {
            let before = best.clone();
            for axis in 0..self.axes.len() {
                let points = self.neighbours(&best, axis);
                self.try_all(&points, most)?;
                best = self.best_of(order, best, points);
            }
            if best == before {
                return Ok(best);
            }
        }
    }

    /// `grid` is tried whole if it has any point.
    pub fn search(&mut self, grid: &[Point], has_limits: bool) -> Result<Point, Error> {
        let (as_it_is, most) = (vec![None; self.axes.len()], self.most_tries);
        self.try_all(std::slice::from_ref(&as_it_is), usize::MAX)?;
        self.try_all(grid, usize::MAX)?;
        let best = match (grid.is_empty(), has_limits) {
            (false, _) => self.best_of(LIMITS_FIRST, as_it_is, grid.to_vec()),
            (true, false) => self.descend(LIMITS_FIRST, as_it_is, most)?,
            (true, true) => {
                self.descend(STILL_SHARING, as_it_is.clone(), most / 2)?;
                let boldest = self.descend(NO_LIMITS, as_it_is.clone(), 2 * most / 3)?;
                self.descend(STILL_SHARING, boldest, 5 * most / 6)?;
                let best = self.best_of(LIMITS_FIRST, as_it_is, self.scores.keys().cloned());
                self.descend(LIMITS_FIRST, best, most)?
            }
        };
        self.without_idle_keys(best)
    }

    /// A key that was of use on the way may be of none at the end.
    fn without_idle_keys(&mut self, mut best: Point) -> Result<Point, Error> {
        loop {
            let before = best.clone();
            for axis in 0..self.axes.len() {
                let mut plainer = best.clone();
                plainer[axis] = None;
                self.try_all(std::slice::from_ref(&plainer), usize::MAX)?;
                best = if self.is_better(LIMITS_FIRST, &best, &plainer) { best } else { plainer };
            }
            if best == before {
                return Ok(best);
            }
        }
    }
}
