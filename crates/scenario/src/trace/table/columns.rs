//! Says what each column of a table is for, by its header and its cells.

use super::header::{Start, names_time, position};
use super::{is_summary, records, times, values, words};
use crate::{Error, Trace, quote, suggest};

/// How many cells are looked at.
const SAMPLED_CELLS: usize = 100_000;
/// Headers of columns whose numbers are names or places, and no load.
const ID_WORDS: &[&str] =
    &["id", "index", "row", "unnamed", "host", "hostname", "instance", "server", "node", "machine"];

pub(super) struct Columns {
    pub time: Option<usize>,
    /// The time of day, if it stands beside the date.
    pub clock: Option<usize>,
    pub values: Vec<usize>,
    /// Those that may tell series apart.
    pub labels: Vec<usize>,
    /// Other columns of numbers, when the first was taken for want of a `value_column`.
    pub passed_over: usize,
    /// Whether a row that begins with a word such as "Total" is unlike the first.
    pub has_summaries: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Empty,
    Text,
    Number,
    Clock,
    Date,
}

fn kind(cell: &str) -> Kind {
    let is_clock = |(hour, rest): (&str, &str)| {
        hour.len() <= 2
            && hour.parse::<u8>().is_ok()
            && rest.starts_with(|c: char| c.is_ascii_digit())
    };
    match cell {
        _ if values::is_no_sample(cell) => Kind::Empty,
        _ if values::is_amount(cell) || cell.starts_with('#') => Kind::Number,
        _ if cell.split_once(':').is_some_and(is_clock) => Kind::Clock,
        _ if times::resembles_date(cell) => Kind::Date,
        _ => Kind::Text,
    }
}

/// What most of each column's filled cells are.
fn kinds(rows: &[Vec<String>]) -> Vec<Kind> {
    let commonest = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.get(column));
        let mut kinds =
            Vec::from_iter(cells.map(|it| kind(it)).filter(|it| *it != Kind::Empty).take(100));
        kinds.sort_unstable();
        kinds.chunk_by(Kind::eq).max_by_key(|same| same.len()).map_or(Kind::Empty, |same| same[0])
    };
    (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(commonest).collect()
}

impl Columns {
    pub fn choose(text: &str, file: &str, start: &Start, trace: &Trace) -> Result<Self, Error> {
        let ((header_line, header), mut cells) = (&start.header, 0);
        let rows = records(text, start.separator).skip(start.skipped).map(|(_, cells)| cells);
        let rows = rows.filter(|row| !row[0].starts_with('#') && row != header);
        let rows = Vec::from_iter(rows.take_while(|row| {
            cells += row.len();
            cells - row.len() < SAMPLED_CELLS
        }));
        let (kinds, first) = (kinds(&rows), rows.first().map_or(&[][..], Vec::as_slice));
        let heading = |column: usize| header.get(column).map_or("", String::as_str);
        let of_kind = |kind: Kind| Vec::from_iter((0..kinds.len()).filter(|it| kinds[*it] == kind));
        let named = |key: &str, name: &String| {
            position(header, name).ok_or_else(|| {
                let remedy = match header.is_empty() {
                    false => suggest(name, header.iter().map(String::as_str)),
                    true => "add a header row".to_owned(),
                };
                let message = format!("has no column {}; {remedy}", quote(name));
                Error::new(file, message).on_line(*header_line).at_key(key)
            })
        };
        let chosen = trace.value_column.iter().map(|name| named("value_column", name));
        let chosen = chosen.collect::<Result<Vec<_>, _>>()?;
        // A sheet whose table starts in a later column is saved with empty ones before it.
        let is_used = |it: &usize| kinds[*it] != Kind::Empty || !heading(*it).is_empty();
        let margin = (0..kinds.len()).find(is_used).unwrap_or(0);
        let (dates, numbers) = (of_kind(Kind::Date), of_kind(Kind::Number));
        let called_time =
            |columns: &[usize]| columns.iter().copied().find(|it| names_time(heading(*it)));
        let time = match (&trace.time_column, trace.step, &dates[..]) {
            (Some(name), ..) => Some(named("time_column", name)?),
            (_, Some(_), _) => None,
            _ if dates.contains(&margin)
                || trace.time_format.is_some()
                    && dates.is_empty()
                    && called_time(&numbers).is_none() =>
            {
                Some(margin)
            }
            _ if numbers.contains(&margin) && names_time(heading(margin)) => Some(margin),
            (.., [only]) => Some(*only),
            (.., []) => called_time(&numbers).or(Some(margin)),
            _ => Some(called_time(&dates).ok_or_else(|| {
                Error::new(file, "has several columns of dates; name `time_column`")
                    .on_line(*header_line)
            })?),
        };
        let is_day = |column: &usize| first.get(*column).is_some_and(|cell| !cell.contains(':'));
        let clock = (time.filter(|it| dates.contains(it) && is_day(it)))
            .and_then(|_| of_kind(Kind::Clock).first().copied());
        let is_free = |column: &usize| Some(*column) != time && !chosen.contains(column);
        let is_id = |column: &usize| match words(heading(*column)).filter(|it| it != "0").last() {
            Some(word) => {
                ID_WORDS.contains(&&*word) && words(heading(*column)).all(|it| it != "per")
            }
            None => !header.is_empty() && *column == margin,
        };
        let (mut ids, mut loads): (Vec<usize>, Vec<usize>) =
            numbers.into_iter().filter(is_free).partition(is_id);
        if loads.is_empty() && chosen.is_empty() {
            loads = std::mem::take(&mut ids);
        }
        let labels = of_kind(Kind::Text).into_iter().filter(is_free).chain(ids).collect();
        if trace.series.as_deref() == Some("all")
            && !loads.iter().all(|it| is_summary(heading(*it)))
        {
            loads.retain(|column| !is_summary(heading(*column)));
        }
        let after_time = loads.iter().find(|column| Some(**column) > time).or(loads.first());
        let (values, passed_over) = match after_time {
            _ if !chosen.is_empty() => (chosen, 0),
            Some(_) if trace.series.as_deref() == Some("all") => (loads, 0),
            Some(column) => (vec![*column], loads.len() - 1),
            None => (vec![if time == Some(margin) { margin + 1 } else { margin }], 0),
        };
        let has_summaries = !first.iter().any(|cell| is_summary(cell));
        Ok(Self { time, clock, values, labels, passed_over, has_summaries })
    }
}
