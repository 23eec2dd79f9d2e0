//! The time column of a recording. One spelling must fit the whole column: a row is never
//! guessed at on its own.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::fmt::strtime;
use jiff::tz::{AmbiguousOffset, TimeZone};

use super::Table;
use super::values::number;
use crate::error::quote;
use crate::{Error, Trace, limits};

/// Ways to write a date that cannot be confused with each other.
const PLAIN_DATES: &[&str] = &[
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%a, %d %b %Y",
];
/// Day first and month first, which only a day above 12 tells apart.
const RIVAL_DATES: &[[&str; 2]] = &[["%d/%m/%Y", "%m/%d/%Y"], ["%d-%m-%Y", "%m-%d-%Y"]];
const CLOCKS: &[&str] = &["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];
/// Seconds from the day that spreadsheets count from to the Unix epoch.
const SPREADSHEET_EPOCH: f64 = 25_569.0 * 86_400.0;

/// A time as written: its calendar reading, and its offset if it has one.
type Written = (DateTime, Option<jiff::tz::Offset>);

pub(crate) fn zone(name: &str) -> Option<TimeZone> {
    jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name.trim()).ok()
}

fn iso(cell: &str) -> Option<Written> {
    let pieces = jiff::fmt::temporal::Pieces::parse(cell).ok()?;
    let clock = pieces.time().unwrap_or_default();
    Some((pieces.date().to_datetime(clock), pieces.to_numeric_offset()))
}

fn with_date_pattern(cell: &str, pattern: &str) -> Option<Written> {
    let (fields, used) = strtime::BrokenDownTime::parse_prefix(pattern, cell).ok()?;
    let year = match fields.year()? {
        1000.. => fields.year()?,
        _ if pattern.starts_with("%Y") => return None,
        year @ 0..70 => year + 2000,
        year @ 70..100 => year + 1900,
        _ => return None,
    };
    let date = Date::new(year, fields.month()?, fields.day()?).ok()?;
    let rest = cell.get(used..)?.trim_start_matches([' ', ',', 'T', '@']).replace('\u{202f}', " ");
    if rest.is_empty() {
        return Some((date.into(), None));
    }
    CLOCKS.iter().find_map(|clock| {
        let (fields, used) = strtime::BrokenDownTime::parse_prefix(clock, &rest).ok()?;
        let offset = match rest.get(used..)?.trim().to_uppercase().as_str() {
            "" => None,
            "Z" | "UTC" | "GMT" => Some(jiff::tz::Offset::UTC),
            other if other.starts_with(['+', '-']) => Some(zone(other)?.to_fixed_offset().ok()?),
            _ => return None,
        };
        Some((date.to_datetime(fields.to_time().ok()?), offset))
    })
}

pub(crate) fn plain_date(cell: &str) -> Option<Written> {
    iso(cell).or_else(|| PLAIN_DATES.iter().find_map(|pattern| with_date_pattern(cell, pattern)))
}

pub(super) fn is_written_date(cell: &str) -> bool {
    plain_date(cell).is_some()
}

/// Also if its day and its month cannot be told apart.
pub(super) fn resembles_date(cell: &str) -> bool {
    is_written_date(cell)
        || RIVAL_DATES.as_flattened().iter().any(|it| with_date_pattern(cell, it).is_some())
}

/// Seconds since the Unix epoch.
fn resolve((civil, offset): Written, zone: &TimeZone) -> Result<f64, String> {
    let remedy = "export times in UTC or with their offset";
    let offset = match (offset, zone.to_ambiguous_timestamp(civil).offset()) {
        (Some(offset), _) | (None, AmbiguousOffset::Unambiguous { offset }) => offset,
        (None, AmbiguousOffset::Fold { .. }) => {
            return Err(format!(
                "is in the hour that is repeated when daylight saving ends; {remedy}"
            ));
        }
        (None, AmbiguousOffset::Gap { .. }) => {
            return Err(format!(
                "is in the hour that is skipped when daylight saving starts; \
                 check `timezone`, or {remedy}"
            ));
        }
    };
    let instant = offset.to_timestamp(civil).map_err(|_| "is out of range; correct it")?;
    Ok(instant.as_microsecond() as f64 / 1e6)
}

/// Reads a date that someone typed, in UTC unless it has an offset, as seconds since 1970.
pub fn typed_date(text: &str) -> Option<f64> {
    resolve(plain_date(text.trim())?, &TimeZone::UTC).ok()
}

pub fn timestamp(seconds: f64) -> Option<Timestamp> {
    Timestamp::from_microsecond((seconds * 1e6).round() as i64).ok()
}

struct Column<'a> {
    table: &'a Table<'a>,
    zone: TimeZone,
    first: String,
}

impl Column<'_> {
    fn fault(&self, row: usize, message: &str) -> Error {
        let key = self.table.time_name.clone().unwrap_or_else(|| "time".to_owned());
        let (line, time) = self.table.locate(row);
        let time = if time.is_empty() { "an empty cell".to_owned() } else { quote(&time) };
        Error::new(self.table.file, format!("{time} {message}")).on_line(line).at_key(key)
    }

    fn each(&self, read: impl Fn(&str) -> Result<f64, String>) -> Result<Vec<f64>, Error> {
        let mut times = Vec::with_capacity(self.table.most_rows().min(limits::TIMED_ROWS));
        let mut row = self.table.rows();
        while row.advance()? {
            if times.len() == limits::TIMED_ROWS {
                let message =
                    format!("has over the limit of {} rows; sample it less often", times.len());
                return Err(Error::new(self.table.file, message));
            }
            times.push(read(&row.time()).map_err(|message| self.fault(times.len(), &message))?);
        }
        Ok(times)
    }

    fn dates(&self, parse: impl Fn(&str) -> Option<Written>) -> Result<Vec<f64>, Error> {
        let unread =
            "is not a time; write it like 2024-03-01 14:30:00, or give the demand a `time_format`";
        self.each(|cell| resolve(parse(cell).ok_or(unread)?, &self.zone))
    }

    fn numbers(&self) -> Result<Vec<f64>, Error> {
        let unread = "is not a number, as the other times are; correct it";
        self.each(|cell| Ok(number(cell, '.').or_else(|| number(cell, ',')).ok_or(unread)?))
    }

    fn spreadsheet_days(&self) -> Result<Vec<f64>, Error> {
        self.dates(|cell| {
            let days = number(cell, '.').or_else(|| number(cell, ','))?;
            let instant = timestamp((days * 86_400.0).round() - SPREADSHEET_EPOCH)?;
            Some((TimeZone::UTC.to_datetime(instant), None))
        })
    }

    fn by_pattern(&self, pattern: &str) -> Result<Vec<f64>, Error> {
        self.dates(|cell| match strtime::parse(pattern, cell) {
            Ok(fields) => Some((fields.to_datetime().ok()?, fields.offset())),
            // A pattern for the date alone is enough to say which of day and month is first.
            Err(_) => with_date_pattern(cell, pattern),
        })
    }

    fn detect_numbers(&self, named: bool) -> Result<Vec<f64>, Error> {
        let first = &self.first;
        for (digits, pattern) in [(8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")] {
            if first.len() == digits
                && (first.starts_with("19") || first.starts_with("20"))
                && let Ok(times) = self.by_pattern(pattern)
            {
                return Ok(times);
            }
        }
        let numbers = self.numbers()?;
        let largest = numbers.iter().fold(0.0, |largest: f64, time| largest.max(time.abs()));
        let header = self.table.time_name.as_deref().unwrap_or_default().to_lowercase();
        let called_time = named
            || header == "t"
            || ["time", "date", "sec", "ts"].iter().any(|w| header.contains(w));
        let ordered = numbers.is_sorted() || numbers.iter().rev().is_sorted();
        if !called_time && !ordered && largest < 1e8 {
            let message = "starts a column that does not look like times; name `time_column`, \
                or give `step` (such as \"5m\") if the file has none";
            return Err(self.fault(0, message));
        }
        if numbers.iter().all(|time| (25_000.0..75_000.0).contains(time))
            && numbers.iter().any(|time| time.fract() != 0.0)
        {
            let message = "could be seconds or a spreadsheet's count of days; \
                give the demand time_format = \"spreadsheet\" or \"seconds\"";
            return Err(self.fault(0, message));
        }
        // An epoch in seconds stays below 1e11 until the year 5138, and so on for finer units.
        let unit =
            |time: f64| [1e11, 1e14, 1e17].iter().filter(|limit| time.abs() >= **limit).count();
        if let Some(index) = numbers.iter().position(|time| unit(*time) != unit(numbers[0])) {
            let message =
                "is in another unit than the first row; use seconds or milliseconds throughout";
            return Err(self.fault(index, message));
        }
        let per_second = 1000_f64.powi(unit(largest) as i32);
        Ok(numbers.into_iter().map(|time| time / per_second).collect())
    }

    fn detect_dates(&self) -> Result<Vec<f64>, Error> {
        let first = &self.first;
        let fits = |pattern: &&str| with_date_pattern(first, pattern).is_some();
        let Some(rivals) = RIVAL_DATES.iter().find(|rivals| rivals.iter().any(fits)) else {
            return self.dates(plain_date);
        };
        match rivals.map(|pattern| self.dates(|cell| with_date_pattern(cell, pattern))) {
            [Ok(day_first), Ok(month_first)] if day_first != month_first => {
                let [day, month] = rivals;
                let message = format!(
                    "is ambiguous: the day or the month could be first; \
                     give the demand time_format = \"{day}\" or \"{month}\""
                );
                Err(self.fault(0, &message))
            }
            [Ok(times), _] | [_, Ok(times)] => Ok(times),
            [Err(a), Err(b)] => Err(if a.line >= b.line { a } else { b }),
        }
    }
}

/// Each row's time, in seconds since the Unix epoch.
pub(super) fn read(table: &Table<'_>, trace: &Trace) -> Result<Vec<f64>, Error> {
    if !table.rows().advance()? {
        return Ok(Vec::new());
    }
    let (first, zone) = (table.locate(0).1, zone(&trace.timezone).unwrap_or(TimeZone::UTC));
    let column = Column { table, zone, first };
    let times = match trace.time_format.as_deref() {
        Some("seconds") => column.numbers()?,
        Some("milliseconds") => column.numbers()?.into_iter().map(|time| time / 1000.0).collect(),
        Some("spreadsheet") => column.spreadsheet_days()?,
        Some(pattern) => column.by_pattern(pattern)?,
        None if number(&column.first, '.').or(number(&column.first, ',')).is_some() => {
            column.detect_numbers(trace.time_column.is_some())?
        }
        None => column.detect_dates()?,
    };
    match times.iter().position(|time| timestamp(*time).is_none()) {
        Some(index) => Err(column.fault(index, "is out of range; correct it")),
        None => Ok(times),
    }
}
