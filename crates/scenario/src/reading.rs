//! What a reader made of a file, so that a misread can be seen.

use std::collections::BTreeMap;

use serde::Serialize;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Reading {
    /// The format and, for a table, the columns.
    pub read_as: String,
    /// Rows, samples or jobs.
    pub rows_used: usize,
    /// How many of each kind were left out.
    pub rows_dropped: BTreeMap<&'static str, usize>,
}

impl Reading {
    pub(crate) fn of(format: impl Into<String>) -> Self {
        Self { read_as: format.into(), ..Self::default() }
    }

    pub(crate) fn leave_out(&mut self, kind: &'static str, rows: usize) {
        if rows > 0 {
            *self.rows_dropped.entry(kind).or_default() += rows;
        }
    }
}
