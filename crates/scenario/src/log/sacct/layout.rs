//! Finds the rows and the header in what `sacct` printed, or a spreadsheet saved of it.

use std::ops::Range;

use super::FIELDS;
use crate::log::{SEARCHED_ROWS, lines};
use crate::trace::{Record, plain_date, records};

/// How many rows of a file with no header are looked at to name its columns.
const SAMPLED_ROWS: usize = 1000;

#[derive(Clone)]
pub(super) enum Layout {
    Separated(u8),
    /// The bytes of each column, as the line of dashes under the header shows them.
    Fixed(Vec<Range<usize>>),
    Spaced,
}

fn is_rule(line: &str) -> bool {
    line.starts_with("--") && line.contains(" -") && line.trim_matches(['-', ' ']).is_empty()
}

impl Layout {
    /// Those that a text may have, the likeliest first.
    pub fn candidates(text: &str) -> Vec<Self> {
        let fixed = lines(text).take(SEARCHED_ROWS).find(|line| is_rule(line)).map(|rule| {
            let starts = || rule.match_indices(" -").map(|(space, _)| space + 1);
            let ends = starts().chain([usize::MAX]);
            Self::Fixed([0].into_iter().chain(starts()).zip(ends).map(|(a, b)| a..b).collect())
        });
        b"|\t;,".map(Self::Separated).into_iter().chain(fixed).chain([Self::Spaced]).collect()
    }

    pub fn rows<'a>(&self, text: &'a str) -> Box<dyn Iterator<Item = Record> + 'a> {
        let layout = self.clone();
        match layout {
            // sacct quotes nothing, so a quote in a job's name must not open a cell.
            Self::Separated(separator) if separator != b'|' => Box::new(records(text, separator)),
            _ => {
                let lines = (1..).zip(lines(text)).filter(|(_, line)| !is_rule(line));
                let rows = lines.map(move |(number, line)| (number, layout.cells(line)));
                Box::new(rows.filter(|(_, cells)| cells.iter().any(|cell| !cell.is_empty())))
            }
        }
    }

    fn cells(&self, line: &str) -> Vec<String> {
        let tidy = |cell: &str| cell.trim().trim_matches('"').to_owned();
        let within = |column: &Range<usize>| {
            let bytes = line.as_bytes().get(column.start..column.end.min(line.len()));
            tidy(&String::from_utf8_lossy(bytes.unwrap_or_default()))
        };
        match self {
            Self::Separated(separator) => line.split(char::from(*separator)).map(tidy).collect(),
            Self::Fixed(columns) => columns.iter().map(within).collect(),
            Self::Spaced => line.split_whitespace().map(tidy).collect(),
        }
    }

    /// For `sacct --noheader`. `None` if the rows are no jobs, and `Err` if their columns are in doubt.
    pub fn guess_header(&self, text: &str) -> Option<Result<Vec<String>, ()>> {
        let is_epoch = |cell: &str| cell.parse::<u32>().is_ok_and(|it| it > 1_000_000_000);
        let is_date = |cell: &str| cell.contains(':') && plain_date(cell).is_some();
        let is_time = |cell: &str| is_epoch(cell) || is_date(cell);
        let rows: Vec<Vec<String>> = self.rows(text).take(SAMPLED_ROWS).map(|row| row.1).collect();
        let first = rows.first()?;
        let all = |column: usize, holds: &dyn Fn(&str) -> bool| {
            rows.iter().all(|row| row.get(column).is_some_and(|cell| holds(cell)))
        };
        let is_id = |cell: &str| cell.starts_with(|c: char| c.is_ascii_digit()) && !is_time(cell);
        let has_dates = rows.iter().any(|row| row.iter().filter(|it| is_date(it)).count() >= 2);
        let has_epochs = rows.iter().any(|row| row.iter().filter(|it| is_epoch(it)).count() >= 3);
        if !all(0, &is_id) || !(has_dates || has_epochs) {
            return None;
        }
        let columns = |holds: &dyn Fn(&str) -> bool| {
            Vec::from_iter((1..first.len()).filter(|column| all(*column, holds)))
        };
        let times = columns(&|cell| is_time(cell) || ["Unknown", "None"].contains(&cell));
        let counts = columns(&|cell| cell.parse::<u32>().is_ok() && !is_epoch(cell));
        let is_in_order = |row: &&Vec<String>| {
            times.iter().map(|column| &row[*column]).filter(|cell| is_time(cell)).is_sorted()
        };
        let mut header = vec![String::new(); first.len()];
        let names: &[&str] = match (times.len(), counts.len()) {
            _ if 10 * rows.iter().filter(is_in_order).count() < 9 * rows.len() => &[],
            _ if times == [3, 4, 5, 6] && counts.ends_with(&[8, 9]) && first.len() == 11 => {
                return Some(Ok(FIELDS.split(',').map(String::from).collect()));
            }
            (2, 1) => &["JobID", "Start", "End", "AllocCPUS"],
            (3, 1) => &["JobID", "Submit", "Start", "End", "AllocCPUS"],
            (4, 1) => &["JobID", "Submit", "Eligible", "Start", "End", "AllocCPUS"],
            _ => &[],
        };
        for (column, name) in [0].iter().chain(&times).chain(&counts).zip(names) {
            (*name).clone_into(&mut header[*column]);
        }
        Some(if names.is_empty() { Err(()) } else { Ok(header) })
    }
}
