//! A table, with its numbers kept as numbers until it is shown.

use std::{fmt, io};

use comfy_table::CellAlignment;

use crate::printable;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Cell {
    Text(String),
    Count(u64),
    Number(f64),
    /// Shown with so many decimals, whatever its column holds.
    Rounded(f64, usize),
    Empty,
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<&String> for Cell {
    fn from(text: &String) -> Self {
        Self::Text(text.clone())
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<u64> for Cell {
    fn from(count: u64) -> Self {
        Self::Count(count)
    }
}

impl From<u32> for Cell {
    fn from(count: u32) -> Self {
        Self::Count(count.into())
    }
}

impl From<f64> for Cell {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Empty, Into::into)
    }
}

macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($crate::table::Cell::from($cell)),*] };
}
pub(crate) use row;

/// Enough decimals for four digits of the largest number, and never fewer than it takes to tell
/// costs of about 1 apart.
pub(crate) fn decimals(largest: f64) -> usize {
    if largest > 0.0 { (3.0 - largest.log10().floor()).clamp(0.0, 12.0) as usize } else { 0 }
}

/// What rounds to zero has no sign.
fn rounded(number: f64, places: usize) -> String {
    let text = format!("{number:.places$}");
    if text.contains(|c: char| !"-0.".contains(c)) { text } else { text.replace('-', "") }
}

pub(crate) fn figure(number: f64) -> String {
    format!("{number:.*}", decimals(number.abs()))
}

#[derive(Debug, Clone)]
pub struct Table {
    /// Names its file.
    pub(crate) name: &'static str,
    pub(crate) caption: String,
    pub(crate) header: Vec<String>,
    pub(crate) rows: Vec<Vec<Cell>>,
}

impl Table {
    pub(crate) fn new(
        name: &'static str,
        caption: &str,
        header: &[&str],
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) -> Self {
        let header = header.iter().map(|title| (*title).to_owned()).collect();
        Self { name, caption: caption.to_owned(), header, rows: rows.into_iter().collect() }
    }

    /// Leaves out the columns that have nothing in them.
    pub(crate) fn tidy(mut self) -> Self {
        for column in (0..self.header.len()).rev() {
            if self.rows.iter().all(|row| row[column] == Cell::Empty) {
                self.header.remove(column);
                self.rows.iter_mut().for_each(|row| drop(row.remove(column)));
            }
        }
        self
    }

    pub(crate) fn is_numeric(&self, column: usize) -> bool {
        self.rows
            .iter()
            .any(|row| matches!(row[column], Cell::Count(_) | Cell::Number(_) | Cell::Rounded(..)))
    }

    /// Each column's numbers have the same decimals, so that they line up.
    pub(crate) fn shown(&self) -> Vec<Vec<String>> {
        let largest = |column: usize| {
            let size = |row: &Vec<Cell>| {
                if let Cell::Number(number) = row[column] { number.abs() } else { 0.0 }
            };
            self.rows.iter().map(size).fold(0.0, f64::max)
        };
        let places: Vec<usize> =
            (0..self.header.len()).map(|column| decimals(largest(column))).collect();
        let show = |(cell, places): (&Cell, &usize)| match cell {
            Cell::Text(text) => printable(text),
            Cell::Count(count) => count.to_string(),
            Cell::Number(number) => rounded(*number, *places),
            Cell::Rounded(number, places) => rounded(*number, *places),
            Cell::Empty => "-".to_owned(),
        };
        self.rows.iter().map(|row| row.iter().zip(&places).map(show).collect()).collect()
    }

    pub fn csv(&self) -> io::Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(
            self.header
                .iter()
                .map(|title| title.trim_start_matches(['=', '+', '@']).replace([' ', '-'], "_")),
        )?;
        for row in &self.rows {
            writer.write_record(row.iter().map(|cell| match cell {
                // A spreadsheet would take it for a formula.
                Cell::Text(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => {
                    format!("'{text}")
                }
                Cell::Text(text) => text.clone(),
                Cell::Count(count) => count.to_string(),
                Cell::Number(number) | Cell::Rounded(number, _) => number.to_string(),
                Cell::Empty => String::new(),
            }))?;
        }
        writer.into_inner().map_err(csv::IntoInnerError::into_error)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = comfy_table::Table::new();
        table
            .load_style(comfy_table::presets::NOTHING)
            .set_header(&self.header)
            .add_rows(self.shown());
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((2, 0));
            if self.is_numeric(index) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        writeln!(f, "{}\n{}", self.caption, table.trim_fmt())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_a_spreadsheet_and_in_a_terminal() {
        let table =
            Table::new("t", "T", &["the name", "n"], [row!["-2-3", -1.5], row!["a\x1b[2J", 0.25]]);
        assert_eq!(table.csv().unwrap(), b"the_name,n\n'-2-3,-1.5\na\x1b[2J,0.25\n");
        assert_eq!(table.shown(), [["-2-3", "-1.500"], ["a [2J", "0.250"]]);
    }

    #[test]
    fn small_prices_keep_their_digits() {
        assert_eq!(
            [0.0, 0.000_012_34, 0.54, 12.0, 12_345.6].map(figure),
            ["0", "0.00001234", "0.5400", "12.00", "12346"]
        );
    }
}
