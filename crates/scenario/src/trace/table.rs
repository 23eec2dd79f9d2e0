//! Finds the table in an exported file: its separator, its header and its rows.

use crate::error::{quote, suggest};
use crate::{Error, Trace, limits};

/// Where the columns are that a trace asks for. Its rows are read anew for each pass, and never kept.
pub(super) struct Table<'a> {
    text: &'a str,
    file: &'a str,
    pub separator: u8,
    /// Empty if there is none.
    header: Vec<String>,
    /// The records before the data.
    skipped: usize,
    time_at: Option<usize>,
    value_at: Vec<usize>,
    /// The header of the time column, if there is one.
    pub time_name: Option<String>,
    pub value_names: Vec<String>,
    /// Other named columns, when the second was taken for want of a `value_column`.
    pub passed_over: Vec<String>,
}

/// The rows of a table, one at a time.
pub(super) struct Rows<'a> {
    table: &'a Table<'a>,
    cells: Cells<'a>,
}

/// How far down the first row of data is looked for.
const SEARCHED_ROWS: usize = 10_000;

pub(crate) type Record = (usize, Vec<String>);

/// Reads records into one buffer, and passes over the empty ones.
struct Cells<'a> {
    text: &'a [u8],
    reader: csv::Reader<&'a [u8]>,
    record: csv::StringRecord,
    /// The record's line, and the bytes before it.
    line: usize,
    counted: usize,
}

impl<'a> Cells<'a> {
    fn new(text: &'a str, separator: u8) -> Self {
        let (text, mut builder) = (text.as_bytes(), csv::ReaderBuilder::new());
        let reader =
            builder.delimiter(separator).has_headers(false).flexible(true).from_reader(text);
        Self { text, reader, record: csv::StringRecord::new(), line: 1, counted: 0 }
    }

    fn advance(&mut self) -> bool {
        // The text is valid UTF-8 in memory and rows may be ragged, so no record can fail.
        while self.reader.read_record(&mut self.record).unwrap_or(false) {
            // The reader places a record before the blank lines that precede it.
            let offset = self.record.position().map_or(self.counted, |at| at.byte() as usize);
            let blank = self.text[offset..].iter().take_while(|byte| b"\r\n".contains(byte));
            let start = offset + blank.count();
            self.line += self.text[self.counted..start].iter().filter(|it| **it == b'\n').count();
            self.counted = start;
            if self.all().any(|cell| !cell.is_empty()) {
                return true;
            }
        }
        false
    }

    fn get(&self, index: usize) -> &str {
        self.record.get(index).unwrap_or("").trim().trim_matches('"').trim()
    }

    fn all(&self) -> impl Iterator<Item = &str> {
        (0..self.record.len().min(limits::LINE_BYTES)).map(|index| self.get(index))
    }
}

pub(crate) fn records(text: &str, separator: u8) -> impl Iterator<Item = Record> + '_ {
    let mut cells = Cells::new(text, separator);
    std::iter::from_fn(move || {
        cells.advance().then(|| (cells.line, cells.all().map(String::from).collect()))
    })
}

/// A cell takes far more memory than its text, so one endless row must not be split.
pub(crate) fn check_lines(text: &str, file: &str) -> Result<(), Error> {
    let has_no_end = |part: &[u8]| !part.iter().any(|byte| b"\r\n".contains(byte));
    let is_too_long = text.as_bytes().chunks_exact(limits::LINE_BYTES / 2).any(has_no_end)
        && text.split(['\r', '\n']).any(|line| line.len() > limits::LINE_BYTES);
    let most = limits::LINE_BYTES >> 20;
    let message =
        format!("has a line over the limit of {most} MiB; give each time a row of its own");
    if is_too_long { Err(Error::new(file, message)) } else { Ok(()) }
}

impl Table<'_> {
    pub fn rows(&self) -> Rows<'_> {
        let mut cells = Cells::new(self.text, self.separator);
        (0..self.skipped).for_each(|_| _ = cells.advance());
        Rows { table: self, cells }
    }

    /// No fewer than it has.
    pub fn most_rows(&self) -> usize {
        self.text.bytes().filter(|byte| b"\r\n".contains(byte)).count().min(self.text.len() / 2) + 1
    }

    /// The line and the time of a row, for a message.
    pub fn find(&self, index: usize) -> (usize, String) {
        let mut rows = self.rows();
        (0..=index).for_each(|_| _ = rows.advance());
        (rows.line(), rows.time().to_owned())
    }
}

impl Rows<'_> {
    /// Goes to the next row, if there is one.
    pub fn advance(&mut self) -> Result<bool, Error> {
        let (Table { header, file, separator, .. }, cells) = (self.table, &mut self.cells);
        while cells.advance() {
            if cells.get(0).starts_with('#') || cells.all().eq(header) {
                continue;
            }
            if header.is_empty() || cells.all().skip(header.len()).all(str::is_empty) {
                return Ok(true);
            }
            let message = format!(
                "has {} cells, but the header has {}; put quotes around a value that holds `{}`",
                cells.record.len(),
                header.len(),
                char::from(*separator).escape_default()
            );
            return Err(Error::new(*file, message).on_line(cells.line));
        }
        Ok(false)
    }

    pub fn line(&self) -> usize {
        self.cells.line
    }

    pub fn time(&self) -> &str {
        self.table.time_at.map_or("", |index| self.cells.get(index))
    }

    pub fn values(&self) -> impl Iterator<Item = &str> {
        self.table.value_at.iter().map(|index| self.cells.get(*index))
    }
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

pub(super) fn read<'a>(text: &'a str, file: &'a str, trace: &Trace) -> Result<Table<'a>, Error> {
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
    let first = records(text, separator).nth(skipped);
    // A sheet whose table starts in a later column is saved with empty ones before it.
    let margin = first.and_then(|(_, cells)| cells.iter().position(|cell| !cell.is_empty()));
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

    let label = |index: &usize| name_of(*index).unwrap_or_else(|| format!("column {}", index + 1));
    Ok(Table {
        text,
        file,
        separator,
        skipped,
        time_at,
        time_name: time_at.and_then(name_of),
        value_names: value_at.iter().map(label).collect(),
        passed_over,
        value_at,
        header,
    })
}
