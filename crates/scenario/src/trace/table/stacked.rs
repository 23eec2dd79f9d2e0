//! A table with several series in one column, such as a row for each time and host.

use std::collections::BTreeMap;

use super::header::position;
use super::{Table, is_summary, is_total, loads, values, words};
use crate::trace::labels::{self, Labels};
use crate::trace::series::Series;
use crate::trace::sum::{Sum, usual_wait};
use crate::{Error, Trace, quote};

const MOST_SERIES: usize = 100_000;
const MOST_ROWS: usize = 10_000_000;
/// How many columns are each tried as the one that names a row's series.
const TRIED_COLUMNS: usize = 8;
/// Headers of such a column, perhaps with `name` or `id` after them.
const SERIES_WORDS: &str = "host hostname instance server node machine vm pod container service site \
    cluster partition queue series metric name app region";
/// Headers of a column that says what was measured.
const MEASURE_WORDS: &[&str] = &["metric", "field", "measurement", "variable"];

pub(super) enum Found {
    Several(Stack),
    /// With a warning, if it might be several after all.
    One(Option<String>),
}

/// The rows of a table, grouped by what some of its columns hold.
pub(super) struct Stack {
    columns: Vec<usize>,
    labels: Vec<Labels>,
    series_of_row: Vec<u32>,
}

/// How a grouping lies in time.
struct Pattern {
    /// Rows with the time of an earlier one of their own series.
    repeats: usize,
    /// Whether most rows are of series that have more, and there are several of those.
    recurs: bool,
    /// Whether the series also come back again and again, and do not just follow each other.
    interleaves: bool,
    /// Whether most of them keep their own pace meanwhile.
    is_steady: bool,
}

fn names_series(heading: &str) -> bool {
    let words = Vec::from_iter(words(heading));
    let is_known = |word: &String| SERIES_WORDS.split_whitespace().any(|it| it == word);
    words.first().is_some_and(is_known) && words[1..].iter().all(|it| it == "name" || it == "id")
}

pub(super) fn find(table: &Table<'_>, times: &[f64], trace: &Trace) -> Result<Found, Error> {
    let (wanted, label_columns) = (trace.series.as_deref(), &table.columns.labels);
    let terms =
        wanted.filter(|it| !["all", "none"].contains(it)).into_iter().flat_map(labels::terms);
    let picked = Vec::from_iter(terms.flat_map(|(name, _)| {
        name.and_then(|it| position(&table.header, it)).map_or(label_columns.clone(), |it| vec![it])
    }));
    if wanted == Some("none")
        || label_columns.is_empty()
            && picked.is_empty()
            && (wanted.is_none() || table.columns.spare.is_empty())
    {
        return Ok(Found::One(None));
    }
    let mut order = Vec::from_iter(0..times.len() as u32);
    order.sort_by(|a, b| times[*a as usize].total_cmp(&times[*b as usize]));
    let repeats =
        order.array_windows().filter(|[a, b]| times[*a as usize] == times[*b as usize]).count();
    let is_named = |column: &usize| names_series(&table.name(*column));
    let (named, unnamed): (Vec<usize>, Vec<usize>) =
        label_columns.iter().copied().partition(is_named);
    let single = named.iter().chain(&unnamed).take(TRIED_COLUMNS).map(|column| vec![*column]);
    let joint = [named.clone(), label_columns.clone()].into_iter().filter(|it| it.len() > 1);
    let (mut best, mut doubt) = (None::<(usize, Stack)>, None);
    let spare =
        table.columns.spare.iter().filter(|_| wanted.is_some() && 4 * repeats > times.len());
    for columns in single.chain(joint).chain(spare.take(TRIED_COLUMNS).map(|column| vec![*column]))
    {
        let is_meant = wanted.is_some() || columns.iter().all(is_named);
        let Some(stack) = Stack::of(table, columns)? else { continue };
        let pattern = stack.pattern(times, &order);
        let parts_repeats = pattern.repeats < repeats
            && (is_meant
                || pattern.recurs && repeats - pattern.repeats > (times.len() / 10).max(1));
        let takes_turns = pattern.interleaves && (pattern.is_steady || wanted.is_some());
        if !(parts_repeats || takes_turns && is_meant) {
            doubt = doubt.or(takes_turns.then(|| {
                let (file, names) = (table.file, stack.names(table));
                format!("{file}: its rows take turns by {names}, and are read as one series; give series = \"all\" if they are several to sum, or else series = \"none\"")
            }));
        } else if best.as_ref().is_none_or(|(fewest, _)| pattern.repeats < *fewest) {
            best = Some((pattern.repeats, stack));
        }
        if matches!(best, Some((0, _))) {
            break;
        }
    }
    let best = best.map(|(_, stack)| stack);
    if picked.is_empty() {
        return Ok(best.map_or(Found::One(doubt), Found::Several));
    }
    let columns = best.into_iter().flat_map(|stack| stack.columns).chain(picked).collect();
    let too_many = || {
        Error::new(
            table.file,
            format!("has over the limit of {MOST_SERIES} series; sum some beforehand"),
        )
    };
    Ok(Found::Several(Stack::of(table, columns)?.ok_or_else(too_many)?))
}

impl Stack {
    /// `None` if these columns hold too many different things to be labels.
    fn of(table: &Table<'_>, mut columns: Vec<usize>) -> Result<Option<Self>, Error> {
        columns.sort_unstable();
        columns.dedup();
        let (mut numbers, mut labels, mut series_of_row) =
            (BTreeMap::new(), Vec::new(), Vec::new());
        let (mut row, mut key) = (table.rows(), String::new());
        while row.advance()? {
            key.clear();
            key.extend(columns.iter().flat_map(|column| [row.cells.get(*column), "\0"]));
            let number = numbers.get(&key).copied().unwrap_or(labels.len() as u32);
            if number as usize == labels.len() {
                let label = |it: &usize| (table.name(*it), row.cells.get(*it).to_owned());
                labels.push(columns.iter().map(label).collect());
                numbers.insert(key.clone(), number);
            }
            if labels.len() > MOST_SERIES {
                return Ok(None);
            }
            series_of_row.push(number);
        }
        Ok(Some(Self { columns, labels, series_of_row }))
    }

    fn names(&self, table: &Table<'_>) -> String {
        labels::some_of(self.columns.iter().map(|column| table.name(*column)))
    }

    fn pattern(&self, times: &[f64], order: &[u32]) -> Pattern {
        // For each series: its first time, its last, its longest wait and its rows.
        let mut seen = vec![(f64::NAN, f64::NAN, 0.0_f64, 0_u32); self.labels.len()];
        let (mut repeats, mut turns, mut before) = (0, 0, None);
        for row in order.iter().map(|row| *row as usize) {
            let (series, time) = (self.series_of_row[row], times[row]);
            let (first, last, longest, rows) = seen[series as usize];
            seen[series as usize] = (first.min(time), time, longest.max(time - last), rows + 1);
            repeats += usize::from(last == time);
            turns += usize::from(before.replace(series) != Some(series));
        }
        seen.retain(|(.., rows)| *rows > 1);
        let recurs =
            seen.len() > 1 && 2 * seen.iter().map(|it| it.3 as usize).sum::<usize>() > order.len();
        let keeps_pace = |(first, last, longest, rows): &&(f64, f64, f64, u32)| {
            *longest <= 1.5 * (last - first) / f64::from(rows - 1)
        };
        // One that has had an outage still changes its series with most rows.
        let is_steady = 2 * seen.iter().filter(keeps_pace).count() > seen.len()
            || 3 * turns > 2 * order.len().max(100);
        Pattern { repeats, recurs, interleaves: recurs && turns >= 2 * seen.len(), is_steady }
    }

    /// Which series to sum, and a warning if the choice is in doubt.
    fn choose(
        &self,
        table: &Table<'_>,
        trace: &Trace,
    ) -> Result<(Vec<bool>, Option<String>), String> {
        let all = Vec::from_iter(&self.labels);
        let (mut is_chosen, doubt) =
            labels::choose(&all, trace.series.as_deref().unwrap_or("all"))?;
        let is_total = |labels: &Labels| labels.values().any(|it| is_total(it));
        if all.iter().zip(&is_chosen).any(|(labels, is_chosen)| *is_chosen && !is_total(labels)) {
            is_chosen.iter_mut().zip(&all).for_each(|(is_chosen, it)| *is_chosen &= !is_total(it));
        }
        let unasked = trace.series.is_none().then(|| {
            format!(
                "has a series for each {}, and they are summed; say so with series = \"all\", or pick one, as in series = {:?}",
                self.names(table),
                labels::example(&all)
            )
        });
        let summed = Vec::from_iter(all.iter().zip(&is_chosen).filter(|it| *it.1).map(|it| *it.0));
        let mixture = summed.first().and_then(|first| {
            let is_mixed = |(name, value): &(&String, &String)| {
                words(name).any(|it| MEASURE_WORDS.contains(&&*it)) && summed.iter().any(|it| it.get(*name) != Some(value))
            };
            let (name, value) = first.iter().find(is_mixed)?;
            let example = format!("{name}={value}");
            Some(format!("sums more than one {}; if they measure different things, pick one, as in series = {example:?}", quote(name)))
        });
        Ok((is_chosen, doubt.or(mixture).or(unasked)))
    }

    /// A label such as "All hosts", or the NULL of a database's rollup, may be a total. Its sum tells.
    fn clear_total(&self, all: &mut [Vec<(f64, f64)>]) {
        let sum = |samples: &Vec<(f64, f64)>| samples.iter().map(|it| it.1.max(0.0)).sum::<f64>();
        let whole = all.iter().map(sum).sum::<f64>();
        let is_total = |(samples, labels): &(&mut Vec<(f64, f64)>, &Labels)| {
            labels.values().any(|it| is_summary(it) || values::is_no_sample(it))
                && (2.0 * sum(samples) / whole - 1.0).abs() < 1e-3
        };
        all.iter_mut().zip(&self.labels).find(is_total).into_iter().for_each(|it| it.0.clear());
    }

    pub fn read(
        self,
        table: &Table<'_>,
        times: &[f64],
        decimal: char,
        trace: &Trace,
    ) -> Result<Series, Error> {
        let (file, fault) = (table.file, |message: String| Error::new(table.file, message));
        if times.len() > MOST_ROWS {
            return Err(fault(format!(
                "has over the limit of {MOST_ROWS} rows for a table of several series; sum them beforehand"
            )));
        }
        let (is_chosen, doubt) = self.choose(table, trace).map_err(fault)?;
        let (mut all, mut rows, mut empty) =
            (vec![Vec::new(); self.labels.len()], 0..times.len(), 0);
        let mut held = vec![None; self.labels.len()];
        let mut reading = values::read(table, decimal, |cells| {
            let Some(row) = rows.next() else { return Ok(()) };
            let series = self.series_of_row[row] as usize;
            if is_chosen[series] {
                let held = held[series].get_or_insert_with(|| vec![None; cells.len()]);
                held.iter_mut().zip(cells).for_each(|(held, cell)| *held = cell.or(*held));
                let load = held.iter().flatten().copied().reduce(|sum, load| sum + load);
                // A lone empty cell is left to the sum, which has the rows in order of time.
                let load = load.filter(|_| cells.iter().any(Option::is_some));
                empty += cells.iter().filter(|cell| cell.is_none()).count();
                all[series].push((times[row], load.unwrap_or(f64::NAN)));
            }
            Ok(())
        })?;
        self.clear_total(&mut all);
        all.retain(|samples| !samples.is_empty());
        let chosen = all.iter().map(Vec::len).sum::<usize>();
        for samples in &mut all {
            samples.sort_by(|a: &(f64, f64), b| a.0.total_cmp(&b.0));
            samples.dedup_by(|later, kept| (later.0 == kept.0).then(|| *kept = *later).is_some());
        }
        reading.rows_used = all.iter().map(Vec::len).sum();
        let repeats = chosen - reading.rows_used;
        reading.leave_out("rows of other series, or of their total", times.len() - chosen);
        reading.leave_out("rows whose time a later row has too", repeats);
        reading.read_as = format!(", summing {} series by {}", all.len(), self.names(table));
        let mut instants = times.to_vec();
        instants.sort_unstable_by(f64::total_cmp);
        instants.dedup();
        instants.shrink_to_fit();
        let longest = all.iter().max_by_key(|samples| samples.len()).into_iter().flatten();
        let gap = loads::gaps(&Vec::from_iter(longest.map(|(time, _)| *time)), file);
        let (mut series, absent) = sum(all, &instants, trace.per_node).map_err(fault)?;
        series.gap = gap;
        let absence = (absent > 0).then(|| {
            format!("{absent} series have no rows for a time when others have; a series that is absent adds no load")
        });
        let repetition = (repeats > 0).then(|| {
            format!("{repeats} row(s) repeat the time of an earlier one with the same {}, and the last of each counts", quote(&table.name(self.columns[0])))
        });
        let warnings =
            [doubt, absence, repetition].into_iter().flatten().map(|it| format!("{file}: {it}"));
        Ok(series.described(reading, warnings.chain(values::emptiness(file, empty)).collect()))
    }
}

/// With how many series were absent at times. `instants` are the times of all rows, in order.
fn sum(
    all: Vec<Vec<(f64, f64)>>,
    instants: &[f64],
    per_node: f64,
) -> Result<(Series, usize), String> {
    let span = [instants.first(), instants.last()].map(|time| time.copied().unwrap_or(0.0));
    let mut sum = Sum::new(per_node, span, all.iter().map(|samples| samples.len() + 1).sum());
    let (common, mut absent) = (pace(&all), 0);
    for samples in all {
        // A few rows say little of a series' own pace.
        let pace = pace(std::slice::from_ref(&samples)).filter(|_| samples.len() > 2).or(common);
        let lapse = |time: f64, next: Option<f64>| {
            let pace = pace?;
            let missed =
                *instants.get(instants.partition_point(|other| *other < time + 0.9 * pace))?;
            next.is_none_or(|next| next > missed + 0.5 * pace).then_some(missed)
        };
        let seconds = sum.add(samples.into_iter(), lapse);
        absent += usize::from(pace.is_some_and(|pace| seconds > pace / 2.0));
    }
    Ok((sum.finish()?, absent))
}

/// The time between most rows. Rows that come at no fixed pace record changes, and each holds until the next.
fn pace(all: &[Vec<(f64, f64)>]) -> Option<f64> {
    let waits = || all.iter().flat_map(|it| it.array_windows()).map(|[one, next]| next.0 - one.0);
    usual_wait(waits()).filter(|usual| {
        2 * waits().filter(|wait| (wait / usual - 1.0).abs() < 0.1).count() > waits().count()
    })
}
