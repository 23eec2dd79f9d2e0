//! Says what each column of a table is for, by its header and its cells.

use super::header::{Start, names_time, position};
use super::{is_total, records, times, values, words};
use crate::{Error, Trace, quote, suggest};

/// How many cells are looked at.
const SAMPLED_CELLS: usize = 100_000;
/// Headers of columns whose numbers are names or places, and no load.
const ID_WORDS: &[&str] =
    &["index", "row", "host", "hostname", "instance", "server", "node", "machine"];
/// Headers of columns that each say something else of one load, and so have no sum.
const STATISTICS: &[&str] =
    &["average", "avg", "mean", "median", "min", "minimum", "max", "maximum"];

pub(super) struct Columns {
    pub time: Option<usize>,
    /// The time of day, if it stands beside the date.
    pub clock: Option<usize>,
    pub values: Vec<usize>,
    /// Those that may tell series apart.
    pub labels: Vec<usize>,
    /// Columns of numbers that are not read. They may be labels too, such as a status.
    pub spare: Vec<usize>,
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
        _ if cell.parse::<std::net::Ipv4Addr>().is_ok() => Kind::Text,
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

fn is_one_of(heading: &str, names: &[&str]) -> bool {
    names.iter().any(|name| heading.eq_ignore_ascii_case(name))
}

/// Whether most rows end, by another column, after the next row begins.
fn overlap(rows: &[Vec<String>], start: usize, end: usize) -> bool {
    let time = |row: &Vec<String>, column: usize| times::typed_date(row.get(column)?);
    let overlaps = |[one, next]: &&[Vec<String>; 2]| {
        time(next, start) > time(one, start) && time(one, end) > time(next, start)
    };
    2 * rows.array_windows().filter(overlaps).count() >= rows.len()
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
        let begins = |column: &usize| {
            header.is_empty() || words(heading(*column)).any(|it| it == "start" || it == "submit")
        };
        if let Some(start) = time.filter(begins).filter(|_| trace.time_column.is_none())
            && dates.iter().any(|end| overlap(&rows, start, *end))
        {
            let message = "its rows overlap in time, as jobs do; for a log of jobs, head its columns Start, End and AllocCPUS";
            return Err(Error::new(file, message));
        }
        let is_day = |column: &usize| first.get(*column).is_some_and(|cell| !cell.contains(':'));
        let clock = time.filter(|it| dates.contains(it) && is_day(it)).and_then(|date| {
            of_kind(Kind::Clock).into_iter().find(|it| *it == date + 1 || names_time(heading(*it)))
        });
        let is_free = |column: &usize| Some(*column) != time && !chosen.contains(column);
        let is_id = |column: &usize| match heading(*column) {
            "" => !header.is_empty() && *column == margin,
            // These are what a data frame and InfluxDB number their rows with.
            name if name.starts_with("Unnamed: ") => true,
            "table" => position(header, "_value").is_some(),
            name => is_one_of(name, ID_WORDS) || words(name).last().is_some_and(|it| it == "id"),
        };
        let (mut ids, mut loads): (Vec<usize>, Vec<usize>) =
            numbers.into_iter().filter(is_free).partition(is_id);
        if loads.is_empty() && chosen.is_empty() {
            loads = std::mem::take(&mut ids);
        }
        let labels = of_kind(Kind::Text).into_iter().filter(is_free).chain(ids).collect();
        let after_time = loads.iter().find(|column| Some(**column) > time).or(loads.first());
        let (values, passed_over, spare) = match after_time {
            _ if !chosen.is_empty() => (chosen, 0, loads),
            Some(_) if trace.series.as_deref() == Some("all") && loads.len() > 1 => {
                loads.retain(|column| !is_total(heading(*column)));
                if loads.is_empty() || loads.iter().any(|it| is_one_of(heading(*it), STATISTICS)) {
                    return Err(Error::new(
                        file,
                        "has columns that make no sum together; name `value_column`",
                    ));
                }
                (loads, 0, Vec::new())
            }
            Some(column) => (vec![*column], loads.len() - 1, Vec::new()),
            None => (vec![if time == Some(margin) { margin + 1 } else { margin }], 0, Vec::new()),
        };
        let has_summaries = !first.iter().any(|cell| is_total(cell));
        Ok(Self { time, clock, values, labels, spare, passed_over, has_summaries })
    }
}
