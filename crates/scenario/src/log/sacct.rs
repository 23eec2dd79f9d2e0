//! What Slurm's `sacct --parsable2` prints.

use super::{JobLog, LoggedJob};
use crate::trace::{Record, plain_date, records, zone};
use crate::{Error, quote};

pub(super) const COMMAND: &str = "sacct --allusers --allocations --parsable2 --noconvert --starttime DATE \
    --format=JobID,User,Partition,Submit,Start,End,Timelimit,AllocCPUS,NNodes,AllocTRES";

/// The separator that sacct prints, and those that a spreadsheet may save in its place.
pub(super) const AS_PRINTED: &[u8] = b"|";
pub(super) const AS_SAVED: &[u8] = b"|\t;,";
/// How far down the header is looked for.
const SEARCHED_ROWS: usize = 20;
const JOB_ID: [&str; 2] = ["jobid", "jobidraw"];

/// The places of the columns that are read.
struct Columns {
    count: usize,
    id: Option<usize>,
    submit: Option<usize>,
    start: usize,
    end: usize,
    size: usize,
    user: Option<usize>,
    partition: Option<usize>,
    limit: Option<usize>,
    limit_minutes: Option<usize>,
    nodes: Option<usize>,
    resources: Option<usize>,
    memory: Option<usize>,
}

pub(crate) fn is_sacct(text: &str) -> bool {
    find_header(text, AS_PRINTED).is_some()
}

fn rows(text: &str, separator: u8) -> Box<dyn Iterator<Item = Record> + '_> {
    if separator != b'|' {
        return Box::new(records(text, separator));
    }
    // sacct quotes nothing, so a quote in a job's name must not open a cell.
    let cells =
        |line: &str| line.split('|').map(|cell| cell.trim().trim_matches('"').into()).collect();
    let rows = (1..).zip(text.lines().map(cells));
    Box::new(rows.filter(|(_, cells): &Record| cells.iter().any(|cell| !cell.is_empty())))
}

/// The columns, and the rows below them. `Err` if it is sacct's, with too few columns.
fn find_header<'a>(
    text: &'a str,
    separators: &[u8],
) -> Option<Result<(Columns, impl Iterator<Item = Record> + use<'a>), ()>> {
    let whole = separators.iter().find_map(|separator| {
        let mut rows = rows(text, *separator);
        let columns =
            rows.by_ref().take(SEARCHED_ROWS).find_map(|(_, cells)| Columns::of(&cells))?;
        Some(Ok((columns, rows)))
    });
    let names_jobs = |separator: &u8| {
        rows(text, *separator).next().is_some_and(|(_, cells)| column(&cells, &JOB_ID).is_some())
    };
    whole.or_else(|| separators.iter().any(names_jobs).then_some(Err(())))
}

fn column(header: &[String], names: &[&str]) -> Option<usize> {
    let is_named = |heading: &str, name| heading.replace([' ', '_'], "").eq_ignore_ascii_case(name);
    names.iter().find_map(|name| header.iter().position(|heading| is_named(heading, name)))
}

/// A spreadsheet may save 4 as `4.0`.
fn count(text: &str) -> Option<u32> {
    let number = text.parse::<f64>().ok()?;
    Some(number as u32).filter(|whole| f64::from(*whole) == number)
}

/// As `[DAYS-][HOURS:]MINUTES:SECONDS`. Words such as UNLIMITED give `None`.
fn limit(text: &str) -> Option<f64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let seconds = clock
        .split(':')
        .try_fold(0.0, |sum, part| Some(60.0 * sum + f64::from(part.parse::<u32>().ok()?)));
    Some(
        86_400.0 * f64::from(days.parse::<u32>().ok()?)
            + seconds.filter(|_| clock.contains(':'))?,
    )
}

/// As `4G`, or in older versions `4Gc` for each CPU and `4Gn` for each node. With no unit it is MiB.
fn bytes(text: &str, cpus: u32, nodes: u32) -> Option<f64> {
    let each = [('c', cpus), ('n', nodes.max(1))]
        .into_iter()
        .find_map(|(mark, count)| Some((text.strip_suffix(mark)?, count)));
    let (text, count) = each.unwrap_or((text, 1));
    let unit = ['K', 'M', 'G', 'T', 'P']
        .into_iter()
        .zip(1..)
        .find_map(|(unit, power)| Some((text.strip_suffix(unit)?, power)));
    let (digits, power) = unit.unwrap_or((text, 2));
    let amount = digits.parse::<f64>().ok().filter(|amount| (0.0..1e15).contains(amount))?;
    Some(amount * 1024_f64.powi(power) * f64::from(count))
}

fn resource<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    list.split(',').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
}

pub(super) fn read_log(
    text: &str,
    separators: &[u8],
    file: &str,
    timezone: &str,
) -> Option<Result<JobLog, Error>> {
    let Ok((columns, mut rows)) = find_header(text, separators)? else {
        return Some(Err(Error::new(file, format!("lacks columns; run {COMMAND}"))));
    };
    let (zone, mut log) = (zone(timezone)?, JobLog { is_dated: true, ..JobLog::default() });
    let read = rows.try_for_each(|(number, cells)| {
        let added = match cells.len() == columns.count {
            // The logs of several months, one after another, each have a header.
            true if cells[columns.start].eq_ignore_ascii_case("start") => Ok(()),
            true => columns.add_job(&mut log, &cells, &zone),
            false => Err(format!(
                "has {} columns, and the header {}; leave out those that may hold the separator",
                cells.len(),
                columns.count
            )),
        };
        added.map_err(|fault| Error::new(file, fault).on_line(number))
    });
    Some(read.map(|()| log))
}

impl Columns {
    fn of(header: &[String]) -> Option<Self> {
        let column = |names: &[&str]| column(header, names);
        Some(Self {
            count: header.len(),
            id: column(&JOB_ID),
            start: column(&["start"])?,
            end: column(&["end"])?,
            size: column(&["alloccpus", "ncpus", "nnodes", "allocnodes"])?,
            submit: column(&["submit"]),
            user: column(&["user", "uid"]),
            partition: column(&["partition"]),
            limit: column(&["timelimit"]),
            limit_minutes: column(&["timelimitraw"]),
            nodes: column(&["nnodes", "allocnodes"]),
            resources: column(&["alloctres", "reqtres"]),
            memory: column(&["reqmem"]),
        })
    }

    /// Steps, and jobs that have not ended, are passed over.
    fn add_job(
        &self,
        log: &mut JobLog,
        cells: &[String],
        zone: &jiff::tz::TimeZone,
    ) -> Result<(), String> {
        let time = |index: usize| match &*cells[index].to_lowercase() {
            "unknown" | "none" | "" => Ok(None),
            cell => {
                let dated = || {
                    let (civil, offset) = plain_date(&cells[index])?;
                    let local = || zone.to_ambiguous_timestamp(civil).compatible();
                    let instant = offset.map_or_else(local, |offset| offset.to_timestamp(civil));
                    Some(instant.ok()?.as_second())
                };
                let seconds = cell.parse::<u32>().ok().map(i64::from).or_else(dated);
                let remedy = "write it as 2026-03-01T12:00:00, which sacct does if you unset SLURM_TIME_FORMAT";
                let fault = || format!("{} is not a time; {remedy}", quote(&cells[index]));
                seconds.map(|whole| Some(whole as f64)).ok_or_else(fault)
            }
        };
        let (cell, size) =
            (|column: Option<usize>| column.map_or("", |index| &cells[index]), &cells[self.size]);
        let cpus =
            count(size).ok_or_else(|| format!("{} is not a count of CPUs; write a whole number, which sacct does with --noconvert", quote(size)))?;
        let submitted = time(self.submit.unwrap_or(self.start))?;
        let ran = time(self.start)?.zip(time(self.end)?).zip(submitted);
        let Some(((start, end), submitted)) = ran.filter(|_| !cell(self.id).contains('.')) else {
            return Ok(());
        };
        let (nodes, resources) = (count(cell(self.nodes)).unwrap_or(0), cell(self.resources));
        let minutes = count(cell(self.limit_minutes)).map(|minutes| 60.0 * f64::from(minutes));
        let job = LoggedJob {
            submitted,
            run_time: end - start,
            requested_time: limit(cell(self.limit)).or(minutes).unwrap_or(0.0),
            waited: self.submit.map(|_| (start - submitted).max(0.0) as f32),
            cpus,
            nodes,
            gpus: resource(resources, "gres/gpu").and_then(|gpus| gpus.parse().ok()).unwrap_or(0),
            memory: bytes(resource(resources, "mem").unwrap_or(cell(self.memory)), cpus, nodes)
                .unwrap_or(0.0) as f32,
            ..LoggedJob::default()
        };
        let place = (log.jobs.len() + 1).to_string();
        log.add(
            [self.id.map_or(&place, |id| &cells[id]), cell(self.user), cell(self.partition)],
            job,
        );
        Ok(())
    }
}
