//! A table of times and loads, as spreadsheets, databases and dashboards export one.

mod cells;
mod columns;
mod header;
mod loads;
mod stacked;
pub(super) mod times;
pub(super) mod values;

use std::borrow::Cow;

use self::cells::Cells;
pub(crate) use self::cells::{Record, check_lines, records};
use self::columns::Columns;
use super::labels::some_of;
use super::series::{Series, Times};
use crate::{Error, Reading, Trace, quote};

const SUMMARY_WORDS: &[&str] = &[
    "total", "totals", "subtotal", "sum", "all", "mean", "average", "avg", "median", "min",
    "minimum", "max", "maximum", "peak", "count",
];

const NOTES: &str = "notes";

/// Where the columns are that a trace asks for. Its rows are read anew for each pass, and never kept.
struct Table<'a> {
    text: &'a str,
    file: &'a str,
    separator: u8,
    /// Empty if there is none.
    header: Vec<String>,
    /// The row under the header, if that is no data either.
    units: Vec<String>,
    /// The records before the data.
    skipped: usize,
    columns: Columns,
    /// The header of the time column, if there is one.
    time_name: Option<String>,
    value_names: Vec<String>,
}

/// The rows of a table, one at a time.
struct Rows<'a> {
    table: &'a Table<'a>,
    cells: Cells<'a>,
    /// What has been passed over so far.
    reading: Reading,
}

pub(super) fn starts_as_number(cell: &str) -> bool {
    cell.trim_start_matches(['-', '+', '.', ',']).starts_with(|c: char| c.is_ascii_digit())
}

fn words(cell: &str) -> impl Iterator<Item = String> {
    cell.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty()).map(str::to_lowercase)
}

fn is_summary(cell: &str) -> bool {
    !starts_as_number(cell) && words(cell).any(|word| SUMMARY_WORDS.contains(&&*word))
}

/// Whether it says nothing but that it is a sum.
fn is_total(cell: &str) -> bool {
    let name = Vec::from_iter(words(cell)).join(" ");
    ["total", "totals", "grand total", "sum", "all"].contains(&&*name)
}

pub(super) fn read(text: &str, file: &str, trace: &Trace) -> Result<Series, Error> {
    if let Some(upright) = header::turned_upright(text) {
        let without_line = |error: Error| Error { line: None, ..error };
        return read_upright(&upright, file, trace).map_err(without_line);
    }
    read_upright(text, file, trace)
}

fn read_upright(text: &str, file: &str, trace: &Trace) -> Result<Series, Error> {
    let table = Table::find(text, file, trace)?;
    let times = match trace.step {
        Some(step) => Times::Even { step, skipped: 0 },
        None => Times::Listed(times::read(&table, trace)?),
    };
    let decimal = trace.decimal.map_or_else(|| values::decimal_mark(&table), Ok)?;
    let stack = match &times {
        Times::Listed(times) => stacked::find(&table, times, trace)?,
        Times::Even { .. } => stacked::Found::One(None),
    };
    let (columns, wanted) = (&table.columns, trace.series.as_deref().filter(|it| *it != "none"));
    let sums_columns = trace.value_column.is_empty() && columns.values.len() > 1;
    if sums_columns && matches!(stack, stacked::Found::Several(_)) {
        let message =
            "has several columns of numbers, and several series in each; name `value_column`";
        return Err(Error::new(file, message));
    } else if trace.step.is_some()
        && wanted.is_some()
        && !sums_columns
        && !columns.labels.is_empty()
    {
        return Err(Error::new(
            file,
            "its series can be told apart only by their times; remove `step`",
        ));
    }
    let mut series = match (stack, times) {
        (stacked::Found::Several(stack), Times::Listed(times)) => {
            stack.read(&table, &times, decimal, trace)?
        }
        (stack, times) => {
            let mut series = loads::read(&table, times, decimal, trace)?;
            if let stacked::Found::One(doubt) = stack {
                series.warnings.extend(doubt);
            }
            series
        }
    };
    let when = table.columns.time.map(|time| format!(" by {}", quote(&table.name(time))));
    let (what, more) = (some_of(table.value_names.iter()), &series.reading.read_as);
    series.reading.read_as = format!("a table of {what}{}{more}", when.unwrap_or_default());
    series.reading.leave_out("rows of units", usize::from(!table.units.is_empty()));
    if table.columns.passed_over > 0 {
        series.warnings.push(format!(
            "{file}: reading {what} and leaving out {} other column(s); name `value_column` to choose",
            table.columns.passed_over
        ));
    }
    Ok(series)
}

impl<'a> Table<'a> {
    fn find(text: &'a str, file: &'a str, trace: &Trace) -> Result<Self, Error> {
        let Some(start) = header::find(text, trace) else {
            let message = "has no rows with a time and a value; save it as CSV with the time first, \
                or name `time_column`, or give `step` if it has no times";
            return Err(Error::new(file, message));
        };
        let columns = Columns::choose(text, file, &start, trace)?;
        let header::Start { separator, header: (_, header), units, skipped } = start;
        let time_name =
            columns.time.and_then(|it| header.get(it)).filter(|it| !it.is_empty()).cloned();
        let value_names = Vec::new();
        let mut table =
            Self { text, file, separator, header, units, skipped, columns, time_name, value_names };
        table.value_names = table.columns.values.iter().map(|column| table.name(*column)).collect();
        Ok(table)
    }

    fn name(&self, column: usize) -> String {
        let name = self.header.get(column).filter(|name| !name.is_empty());
        name.cloned().unwrap_or_else(|| format!("column {}", column + 1))
    }

    fn rows(&self) -> Rows<'_> {
        let mut cells = Cells::new(self.text, self.separator);
        (0..self.skipped).for_each(|_| _ = cells.advance());
        Rows { table: self, cells, reading: Reading::default() }
    }

    /// No fewer than it has.
    fn most_rows(&self) -> usize {
        self.text.bytes().filter(|byte| b"\r\n".contains(byte)).count().min(self.text.len() / 2) + 1
    }

    /// The line and the time of a row, for a message.
    fn locate(&self, index: usize) -> (usize, String) {
        let mut rows = self.rows();
        (0..=index).for_each(|_| _ = rows.advance());
        (rows.line(), rows.time().into_owned())
    }
}

impl Rows<'_> {
    /// Goes to the next row, if there is one.
    fn advance(&mut self) -> Result<bool, Error> {
        let Table { header, file, separator, .. } = self.table;
        while self.cells.advance() {
            if let Some(kind) = self.no_sample() {
                if kind == NOTES
                    && self.cells.all().all(|cell| header.iter().any(|it| it == cell))
                    && self.cells.record.len() > 1
                {
                    let message =
                        "has the header again, in another order; give all rows the same columns";
                    return Err(Error::new(*file, message).on_line(self.cells.line));
                }
                self.reading.leave_out(kind, 1);
                continue;
            }
            if header.is_empty() || self.cells.all().skip(header.len()).all(str::is_empty) {
                return Ok(true);
            }
            let message = format!(
                "has {} cells, but the header has {}; put quotes around a value that holds `{}`",
                self.cells.record.len(),
                header.len(),
                char::from(*separator).escape_default()
            );
            return Err(Error::new(*file, message).on_line(self.cells.line));
        }
        Ok(false)
    }

    /// What this row is, if it is no sample.
    fn no_sample(&self) -> Option<&'static str> {
        let (Table { header, units, columns, .. }, cells) = (self.table, &self.cells);
        let time = columns.time.map(|column| cells.get(column));
        let has_digit = |cell: &str| cell.contains(|c: char| c.is_ascii_digit());
        if cells.get(0).starts_with('#') {
            Some("comments")
        } else if cells.all().eq(header) || cells.all().eq(units) {
            Some("repeats of the header")
        } else if let Some(time) = time {
            let is_total = || {
                cells.all().find(|cell| !cell.is_empty()).is_some_and(is_summary)
                    || is_summary(time)
            };
            if time.ends_with("Total") {
                Some("totals")
            } else if starts_as_number(time) && !time.contains(" row")
                || times::is_written_date(time)
            {
                // The exception is a database's closing count, as in "5 rows selected".
                None
            } else if is_total()
                || !has_digit(time) && self.values().any(has_digit) && cells.is_last()
            {
                Some("totals")
            } else {
                (!self.values().any(has_digit)).then_some(NOTES)
            }
        } else {
            // With no times, a label such as "peak" may well be a row's own.
            let label = cells.get(0);
            (columns.has_summaries && !starts_as_number(label) && is_total(label))
                .then_some("totals")
        }
    }

    fn line(&self) -> usize {
        self.cells.line
    }

    fn time(&self) -> Cow<'_, str> {
        let Columns { time, clock, .. } = self.table.columns;
        let date = time.map_or("", |column| self.cells.get(column));
        clock.map_or(date.into(), |column| format!("{date} {}", self.cells.get(column)).into())
    }

    fn values(&self) -> impl Iterator<Item = &str> {
        self.table.columns.values.iter().map(|column| self.cells.get(*column))
    }
}
