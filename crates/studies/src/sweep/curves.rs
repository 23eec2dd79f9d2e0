//! A sweep's rows as curves along one key, and where those cross.

use std::collections::BTreeMap;

use serde::Serialize;
use sublet_scenario::{Axis, parse_seconds};

use super::Row;

/// Pairs of more curves than this are not searched for crossings.
const MOST_CURVES: usize = 32;

/// The rows that differ only in one key.
#[derive(Debug)]
pub struct Curve<'a> {
    /// The values of the other keys.
    pub label: String,
    /// Each row with its x, in rising order.
    pub points: Vec<(f64, &'a Row)>,
}

/// All rows, along the first key that has numbers or times, or else along the first.
#[derive(Debug)]
pub struct Curves<'a> {
    /// That key.
    pub along: &'a Axis,
    /// If it is not, a point's x is the index of its value.
    pub is_numeric: bool,
    /// In the order of the other keys' values.
    pub all: Vec<Curve<'a>>,
}

/// Where the cheaper of two curves becomes the dearer.
#[derive(Debug, Clone, Serialize)]
pub struct Crossing {
    /// The key that the curves run along.
    pub key: String,
    /// Its value there.
    pub at: f64,
    /// The label of the curve that is cheaper below that value.
    pub cheaper_below: String,
    /// The label of the other.
    pub cheaper_above: String,
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).or_else(|| parse_seconds(text).ok())
}

impl<'a> Curve<'a> {
    /// Its row at this x.
    pub fn row_at(&self, x: f64) -> Option<&'a Row> {
        self.points.iter().find(|(own_x, _)| *own_x == x).map(|(_, row)| *row)
    }

    /// Its total less the other's, in the form that [`crate::crossings`] takes.
    fn gaps(&self, other: &Self) -> Vec<[f64; 3]> {
        let doubt = |row: &Row| (row.interval[1] - row.interval[0]) / 2.0 + 1e-9 * row.costs.total;
        let gap = |&(x, row): &(f64, &Row)| {
            let other = other.row_at(x)?;
            Some([x, row.costs.total - other.costs.total, doubt(row).hypot(doubt(other))])
        };
        self.points.iter().filter_map(gap).collect()
    }
}

impl<'a> Curves<'a> {
    /// There must be an axis.
    pub fn new(axes: &'a [Axis], rows: &'a [Row]) -> Self {
        let numeric = axes.iter().position(|axis| {
            axis.values.len() > 1 && axis.values.iter().all(|value| number(value).is_some())
        });
        let along = numeric.unwrap_or(0);
        let label = |values: &[usize]| {
            let others = axes.iter().zip(values).enumerate();
            let others =
                others.filter(|(index, (axis, _))| *index != along && axis.values.len() > 1);
            let settings = others.map(|(_, (axis, value))| {
                let key = axis.key.rsplit('.').next().unwrap_or_default();
                format!("{key}={}", axis.values[*value])
            });
            settings.collect::<Vec<_>>().join(" ")
        };
        let mut curves = BTreeMap::<Vec<usize>, Curve<'_>>::new();
        for row in rows {
            let mut values = Axis::point(axes, row.point);
            let value = std::mem::take(&mut values[along]);
            let x = numeric.and_then(|_| number(&axes[along].values[value]));
            let curve = curves
                .entry(values)
                .or_insert_with_key(|values| Curve { label: label(values), points: Vec::new() });
            curve.points.push((x.unwrap_or(value as f64), row));
        }
        for curve in curves.values_mut() {
            curve.points.sort_by(|(left, _), (right, _)| left.total_cmp(right));
        }
        Self {
            along: &axes[along],
            is_numeric: numeric.is_some(),
            all: curves.into_values().collect(),
        }
    }

    /// Of every pair of curves.
    pub fn crossings(&self) -> Vec<Crossing> {
        let mut crossings = Vec::new();
        if !self.is_numeric || self.all.len() > MOST_CURVES {
            return crossings;
        }
        for (index, one) in self.all.iter().enumerate() {
            for other in &self.all[index + 1..] {
                for (at, rises) in crate::crossings(&one.gaps(other)) {
                    let (below, above) = if rises { (one, other) } else { (other, one) };
                    crossings.push(Crossing {
                        key: self.along.key.clone(),
                        at,
                        cheaper_below: below.label.clone(),
                        cheaper_above: above.label.clone(),
                    });
                }
            }
        }
        crossings
    }
}
