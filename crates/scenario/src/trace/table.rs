//! Finds the table in an exported file: its separator, its header and its rows.

use crate::error::{quote, suggest};
use crate::{Error, Trace};

/// The columns that a trace asks for, still as text.
pub(super) struct Table {
    pub separator: u8,
    /// The header of the time column, if there is one.
    pub time_name: Option<String>,
    pub value_names: Vec<String>,
    /// Other named columns, when the second was taken for want of a `value_column`.
    pub passed_over: Vec<String>,
    pub rows: Vec<Row>,
}

pub(super) struct Row {
    pub line: usize,
    pub time: String,
    pub values: Vec<String>,
}

/// How far down the first row of data is looked for.
const SEARCHED_ROWS: usize = 10_000;

pub(crate) type Record = (usize, Vec<String>);

pub(crate) fn records(text: &str, separator: u8) -> impl Iterator<Item = Record> + '_ {
    let (mut counted, mut line) = (0, 1);
    csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
        .into_records()
        // The text is valid UTF-8 in memory and rows may be ragged, so no record can fail.
        .map_while(Result::ok)
        .map(move |record| {
            // The reader places a record before the blank lines that precede it.
            let bytes = text.as_bytes();
            let offset = record.position().map_or(counted, |position| position.byte() as usize);
            let offset =
                offset + bytes[offset..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
            line += bytes[counted..offset].iter().filter(|byte| **byte == b'\n').count();
            counted = offset;
            let cell = |cell: &str| cell.trim().trim_matches('"').trim().to_owned();
            (line, record.iter().map(cell).collect::<Vec<_>>())
        })
        .filter(|(_, cells)| cells.iter().any(|cell| !cell.is_empty()))
}

pub(super) fn starts_as_number(cell: &str) -> bool {
    cell.trim_start_matches(['-', '+', '.', ',']).starts_with(|c: char| c.is_ascii_digit())
}

fn resembles_time(cell: &str) -> bool {
    starts_as_number(cell) || super::times::is_written_date(cell)
}

fn position(header: &[String], name: &str) -> Option<usize> {
    let exact = header.iter().position(|cell| cell == name.trim());
    exact.or_else(|| {
        header.iter().position(|cell| cell.to_lowercase() == name.trim().to_lowercase())
    })
}

/// The header, if any, and how many records come before the data.
fn find_start(text: &str, separator: u8, trace: &Trace) -> Option<(Option<Record>, usize)> {
    let fewest_cells = if trace.step.is_some() && separator == b',' { 1 } else { 2 };
    let mut header = None;
    let mut first_dated = None;
    for (index, (line, cells)) in records(text, separator).take(SEARCHED_ROWS).enumerate() {
        let filled: Vec<&String> = cells.iter().filter(|cell| !cell.is_empty()).collect();
        let time_at = match &trace.time_column {
            Some(name) => header.as_ref().and_then(|(_, header): &Record| position(header, name)),
            None => cells.iter().position(|cell| !cell.is_empty()),
        };
        let dated = match time_at.and_then(|index| cells.get(index)) {
            Some(cell) if trace.step.is_none() => resembles_time(cell),
            _ => {
                filled.iter().any(|cell| starts_as_number(cell)) && header.is_some()
                    || filled.iter().all(|cell| starts_as_number(cell))
            }
        };
        if cells.len() < fewest_cells || cells[0].starts_with('#') && header.is_some() {
            continue;
        }
        let numbers = filled.iter().filter(|cell| starts_as_number(cell)).count();
        let valued = numbers >= fewest_cells || numbers == 1 && !starts_as_number(filled[0]);
        if dated && (valued || trace.step.is_some()) {
            return Some((header, first_dated.unwrap_or(index)));
        } else if dated {
            first_dated.get_or_insert(index);
        } else {
            (header, first_dated) = (Some((line, cells)), None);
        }
    }
    first_dated.map(|index| (header, index))
}

pub(super) fn read(text: &str, file: &str, trace: &Trace) -> Result<Table, Error> {
    let first_line =
        text.lines().next().unwrap_or_default().trim_matches(['"', ' ']).to_lowercase();
    let separators = match first_line.strip_prefix("sep=").map(str::as_bytes) {
        Some([separator, ..]) if separator.is_ascii() => vec![*separator],
        _ => b"\t;|,".to_vec(),
    };
    let found = separators.into_iter().find_map(|s| Some((s, find_start(text, s, trace)?)));
    let Some((separator, (header, skipped))) = found else {
        let message = "has no rows with a time and a value; save it as CSV with the time first, \
            or name `time_column`, or give `step` if it has no times";
        return Err(Error::new(file, message));
    };
    let has_header = header.is_some();
    let (header_line, header) = header.unwrap_or((1, Vec::new()));
    let column = |key: &str, name: &String| {
        position(&header, name).ok_or_else(|| {
            let remedy = match has_header {
                true => suggest(name, header.iter().map(String::as_str)),
                false => "add a header row".to_owned(),
            };
            let message = format!("has no column {}; {remedy}", quote(name));
            Error::new(file, message).on_line(header_line).at_key(key)
        })
    };
    let mut data = records(text, separator).skip(skipped).peekable();
    // A sheet whose table starts in a later column is saved with empty ones before it.
    let margin = data.peek().and_then(|(_, cells)| cells.iter().position(|cell| !cell.is_empty()));
    let margin = margin.unwrap_or(0);
    let time_at = match (&trace.time_column, trace.step) {
        (Some(name), _) => Some(column("time_column", name)?),
        (None, Some(_)) => None,
        (None, None) => Some(margin),
    };
    let name_of = |index: usize| header.get(index).filter(|name| !name.is_empty()).cloned();
    let mut passed_over = Vec::new();
    let value_at: Vec<usize> = if trace.value_column.is_empty() {
        let index = if time_at == Some(margin) { margin + 1 } else { margin };
        let others = (index + 1..header.len()).filter(|other| Some(*other) != time_at);
        passed_over = others.filter_map(name_of).collect();
        vec![index]
    } else {
        trace
            .value_column
            .iter()
            .map(|name| column("value_column", name))
            .collect::<Result<_, _>>()?
    };

    let mut rows = Vec::new();
    for (line, cells) in data.filter(|(_, cells)| *cells != header && !cells[0].starts_with('#')) {
        if has_header && cells.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
            let message = format!(
                "has {} cells, but the header has {}; put quotes around a value that holds `{}`",
                cells.len(),
                header.len(),
                char::from(separator).escape_default()
            );
            return Err(Error::new(file, message).on_line(line));
        }
        let cell = |index: &usize| cells.get(*index).cloned().unwrap_or_default();
        let time = time_at.as_ref().map(cell).unwrap_or_default();
        rows.push(Row { line, time, values: value_at.iter().map(cell).collect() });
    }
    let label = |index: &usize| name_of(*index).unwrap_or_else(|| format!("column {}", index + 1));
    Ok(Table {
        separator,
        time_name: time_at.and_then(name_of),
        value_names: value_at.iter().map(label).collect(),
        passed_over,
        rows,
    })
}
