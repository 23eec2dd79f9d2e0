//! The records of separated text, each with its line.

use crate::{Error, limits};

pub(crate) type Record = (usize, Vec<String>);

/// Reads records into one buffer, and passes over the empty ones.
pub(super) struct Cells<'a> {
    text: &'a [u8],
    reader: csv::Reader<&'a [u8]>,
    pub record: csv::StringRecord,
    /// The record's line, and the bytes before it.
    pub line: usize,
    counted: usize,
    /// The place of the last letter or digit.
    last: usize,
}

impl<'a> Cells<'a> {
    pub fn new(text: &'a str, separator: u8) -> Self {
        let (text, mut builder) = (text.as_bytes(), csv::ReaderBuilder::new());
        let reader =
            builder.delimiter(separator).has_headers(false).flexible(true).from_reader(text);
        let last = text.iter().rposition(u8::is_ascii_alphanumeric).unwrap_or(0);
        Self { text, reader, record: csv::StringRecord::new(), line: 1, counted: 0, last }
    }

    pub fn advance(&mut self) -> bool {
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

    /// Whether nothing but empty rows follows.
    pub fn is_last(&self) -> bool {
        self.reader.position().byte() as usize > self.last
    }

    pub fn get(&self, index: usize) -> &str {
        self.record.get(index).unwrap_or("").trim().trim_matches('"').trim()
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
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
