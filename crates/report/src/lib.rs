//! Results for people: tables for a terminal, one page with plots, and files to take elsewhere.
//!
//! Internal to sublet. Each kind of result becomes a [`Report`], which can be shown in any of these.

mod advice;
mod calibration;
mod comparison;
mod dashboard;
mod export;
mod fit;
mod grid;
pub mod jobs;
mod machines;
pub mod market;
mod page;
mod plot;
mod prediction;
mod recordings;
mod review;
mod scenario;
pub mod site;
mod sized;
mod slurm;
pub mod sweep;
mod table;
mod testbed;
mod validation;
mod waits;

use std::fmt;

pub use advice::advice;
pub use calibration::calibration;
pub use comparison::comparison;
pub use dashboard::{DASHBOARD_SCRIPT, dashboard};
pub use fit::{demand_table, fit};
pub use grid::grid;
pub use machines::{examination, homecomings};
pub use prediction::prediction;
pub use review::review;
pub use scenario::scenario;
pub use sized::capacity;
pub use slurm::slurm_validation;
pub use table::Table;
pub use testbed::testbed;
pub use validation::validation;

use crate::plot::Plot;

const COST_COLUMNS: [&str; 6] =
    ["violation", "remote", "reallocation", "operating", "extra", "total"];

#[derive(Debug, Clone, Default)]
pub struct Report {
    title: String,
    /// The answer, which comes before all else.
    leads: Vec<Lead>,
    /// Sentences on what was asked, and how it was answered.
    about: Vec<String>,
    tables: Vec<Table>,
    plots: Vec<Plot>,
    /// Only for export.
    series: Vec<Table>,
    /// Sentences after the tables.
    notes: Vec<String>,
    /// Lines that are shown as they are, after the notes.
    listing: String,
    /// Whether it passed, and the words for that.
    verdict: Option<(bool, Vec<String>)>,
}

#[derive(Debug, Clone)]
struct Lead {
    sentence: String,
    plot: Option<Plot>,
}

/// Users' and peers' text may hold anything, and a terminal would obey its control characters.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines =
            |lines: &[String]| lines.iter().map(|line| printable(line) + "\n").collect::<String>();
        let (title, about) = (lines(std::slice::from_ref(&self.title)), lines(&self.about));
        let answer: Vec<String> = self.leads.iter().map(|lead| lead.sentence.clone()).collect();
        let mut parts = if answer.is_empty() {
            vec![title + &about]
        } else {
            vec![title, lines(&answer), about]
        };
        parts.extend(
            self.tables.iter().filter(|table| !table.rows.is_empty()).map(Table::to_string),
        );
        parts.push(lines(&self.notes));
        parts.push(self.listing.lines().map(|line| printable(line) + "\n").collect());
        parts.extend(self.verdict.as_ref().map(|(_, words)| lines(words)));
        parts.retain(|part| !part.trim().is_empty());
        f.write_str(&parts.join("\n"))
    }
}

/// As in `12,345`.
fn grouped(count: usize) -> String {
    let digits: Vec<char> = count.to_string().chars().collect();
    digits.rchunks(3).rev().map(String::from_iter).collect::<Vec<_>>().join(",")
}

/// As in `1 site` and `2 sites`.
fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}
