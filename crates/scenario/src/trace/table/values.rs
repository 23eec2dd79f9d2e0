//! The value columns of a recording, in whichever way the file writes its numbers.

use super::Table;
use crate::{Error, Reading, quote};

/// What spreadsheets, data frames and Grafana write where there is no sample.
const NO_SAMPLE: &[&str] =
    &["", "-", "null", "undefined", "n/a", "#n/a", "na", "<na>", "nan", "-nan", "none"];

pub fn is_no_sample(cell: &str) -> bool {
    NO_SAMPLE.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// Reads a number with this decimal mark. Other marks must stand between groups of digits.
pub fn number(cell: &str, decimal: char) -> Option<f64> {
    if cell.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.' && decimal == '.') {
        return cell.parse().ok().filter(|number: &f64| number.is_finite());
    }
    let (whole, fraction) = cell.split_once(decimal).unwrap_or((cell, ""));
    let groups: Vec<&str> = whole.split([',', '.', ' ', '\'', '’', '\u{a0}', '\u{202f}']).collect();
    if let [first, middle @ .., last] = &groups[..] {
        let first = first.trim_start_matches(['-', '+']);
        let grouped = (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && middle.iter().all(|group| (2..=3).contains(&group.len()))
            && last.len() == 3
            && last.bytes().all(|byte| byte.is_ascii_digit());
        if !grouped {
            return None;
        }
    }
    let point = if fraction.is_empty() { "" } else { "." };
    format!("{}{point}{fraction}", groups.concat()).parse().ok().filter(|n: &f64| n.is_finite())
}

fn without_unit(cell: &str) -> &str {
    cell.trim_matches(|c: char| !c.is_ascii_digit() && c != '-')
}

/// Whether it is a number with either decimal mark, perhaps with a unit after it or a currency before.
pub(super) fn is_amount(cell: &str) -> bool {
    let is_named = cell.starts_with(|c: char| c.is_alphabetic() || c == '/');
    !is_named && ['.', ','].iter().any(|mark| number(without_unit(cell), *mark).is_some())
}

/// The decimal mark, if the cell is a number with only one of the two.
pub fn proved_mark(cell: &str) -> Option<char> {
    match (number(cell, '.'), number(cell, ',')) {
        (Some(_), None) => Some('.'),
        (None, Some(_)) => Some(','),
        _ => None,
    }
}

/// The decimal mark: the one that some cell proves, or else the one that the separator implies.
pub(super) fn decimal_mark(table: &Table<'_>) -> Result<char, Error> {
    let (mut doubtful, mut row) = (None, table.rows());
    while row.advance()? {
        for cell in row.values().filter(|cell| cell.contains([',', '.'])) {
            if let Some(mark) = proved_mark(cell) {
                return Ok(mark);
            }
            doubtful =
                doubtful.or_else(|| number(cell, '.').map(|_| (row.line(), cell.to_owned())));
        }
    }
    let usual = if table.separator == b';' { ',' } else { '.' };
    match doubtful {
        Some((line, cell)) if !cell.contains(usual) => {
            let message = format!(
                "{} is ambiguous: its mark could be decimal or set off thousands; \
                 give the demand decimal = \".\" or decimal = \",\"",
                quote(&cell)
            );
            Err(Error::new(table.file, message).on_line(line))
        }
        _ => Ok(usual),
    }
}

/// Gives `take` each row's values. An empty cell is `None`.
pub(super) fn read(
    table: &Table<'_>,
    decimal: char,
    mut take: impl FnMut(&[Option<f64>]) -> Result<(), Error>,
) -> Result<Reading, Error> {
    let value = |line: usize, column: &String, cell: &str| {
        if is_no_sample(cell) {
            return Ok(None);
        }
        let fault = match number(cell, decimal) {
            Some(value) if value >= 0.0 => return Ok(Some(value)),
            Some(_) => "is negative; load is zero or more, so correct the cell or leave it empty",
            None if cell.starts_with('#') => {
                "is a spreadsheet's error; correct its formula, or leave the cell empty"
            }
            None if number(without_unit(cell), decimal).is_some() => {
                "has a unit, and units may differ from row to row; export plain numbers \
                 (in Grafana, turn off \"Formatted data\")"
            }
            None if number(cell, '.').or(number(cell, ',')).is_some() => {
                "has another decimal mark than the rest of the file; write them all one way"
            }
            None => "is not a number; correct the cell, or leave it empty to keep the value before",
        };
        Err(Error::new(table.file, format!("{} {fault}", quote(cell))).on_line(line).at_key(column))
    };
    let (mut row, mut values) = (table.rows(), vec![None; table.value_names.len()]);
    while row.advance()? {
        for ((column, cell), place) in table.value_names.iter().zip(row.values()).zip(&mut values) {
            *place = value(row.line(), column, cell)?;
        }
        take(&values)?;
    }
    Ok(row.reading)
}

pub(super) fn emptiness(file: &str, cells: usize) -> Option<String> {
    (cells > 0).then(|| format!("{file}: {cells} empty cell(s); the value before each holds"))
}
