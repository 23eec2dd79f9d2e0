//! What Slurm's `sacct --parsable2` prints.

use super::{JobLog, LoggedJob};
use crate::trace::zone;
use crate::{Error, quote};

pub(super) const COMMAND: &str = "sacct --allusers --allocations --parsable2 --noconvert --starttime DATE \
    --format=JobID,User,Partition,Submit,Start,End,Timelimit,AllocCPUS,NNodes,AllocTRES";

/// The places of the columns that are read.
struct Columns {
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
    read_log(text.trim_start().lines().next().unwrap_or(""), "", "UTC").is_some()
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

pub(super) fn read_log(text: &str, file: &str, timezone: &str) -> Option<Result<JobLog, Error>> {
    let mut lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let header: Vec<String> =
        lines.next()?.0.split('|').map(|name| name.trim().to_lowercase()).collect();
    let column = |names: &[&str]| {
        names.iter().find_map(|name| header.iter().position(|heading| heading == name))
    };
    let (id, size) =
        (column(&["jobid", "jobidraw"]), column(&["alloccpus", "ncpus", "nnodes", "allocnodes"]));
    let (Some(start), Some(end), Some(size)) = (column(&["start"]), column(&["end"]), size) else {
        return id.map(|_| Err(Error::new(file, format!("lacks columns; run {COMMAND}"))));
    };
    let columns = Columns {
        id,
        start,
        end,
        size,
        submit: column(&["submit"]),
        user: column(&["user", "uid"]),
        partition: column(&["partition"]),
        limit: column(&["timelimit"]),
        limit_minutes: column(&["timelimitraw"]),
        nodes: column(&["nnodes", "allocnodes"]),
        resources: column(&["alloctres", "reqtres"]),
        memory: column(&["reqmem"]),
    };
    let (zone, mut log) = (zone(timezone)?, JobLog { is_dated: true, ..JobLog::default() });
    let read = lines.try_for_each(|(line, number)| {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        let added = match cells.len() == header.len() {
            true => columns.add_job(&mut log, &cells, &zone),
            false => Err(format!(
                "has {} columns, and the header {}; leave out those that may hold a |",
                cells.len(),
                header.len()
            )),
        };
        added.map_err(|fault| Error::new(file, fault).on_line(number))
    });
    Some(read.map(|()| log))
}

impl Columns {
    /// Steps, and jobs that have not ended, are passed over.
    fn add_job(
        &self,
        log: &mut JobLog,
        cells: &[&str],
        zone: &jiff::tz::TimeZone,
    ) -> Result<(), String> {
        let time = |index: usize| match cells[index] {
            "Unknown" | "None" | "" => Ok(None),
            cell => {
                let dated = || {
                    Some(
                        zone.to_ambiguous_timestamp(cell.parse().ok()?)
                            .compatible()
                            .ok()?
                            .as_second(),
                    )
                };
                let seconds = cell.parse::<u32>().ok().map(i64::from).or_else(dated);
                let fault = || format!("{} is not a time; unset SLURM_TIME_FORMAT", quote(cell));
                seconds.map(|whole| Some(whole as f64)).ok_or_else(fault)
            }
        };
        let (cell, size) =
            (|column: Option<usize>| column.map_or("", |index| cells[index]), cells[self.size]);
        let cpus =
            size.parse().map_err(|_| format!("{} is not a count; add --noconvert", quote(size)))?;
        let submitted = time(self.submit.unwrap_or(self.start))?;
        let ran = time(self.start)?.zip(time(self.end)?).zip(submitted);
        let Some(((start, end), submitted)) = ran.filter(|_| !cell(self.id).contains('.')) else {
            return Ok(());
        };
        let (nodes, resources) = (cell(self.nodes).parse().unwrap_or(0), cell(self.resources));
        let minutes =
            cell(self.limit_minutes).parse::<u32>().ok().map(|minutes| 60.0 * f64::from(minutes));
        let job = LoggedJob {
            submitted,
            run_time: end - start,
            requested_time: limit(cell(self.limit)).or(minutes).unwrap_or(0.0),
            waited: self.submit.map(|_| (start - submitted).max(0.0) as f32),
            cpus,
            nodes,
            gpus: resource(resources, "gres/gpu").and_then(|count| count.parse().ok()).unwrap_or(0),
            memory: bytes(resource(resources, "mem").unwrap_or(cell(self.memory)), cpus, nodes)
                .unwrap_or(0.0) as f32,
            ..LoggedJob::default()
        };
        let place = (log.jobs.len() + 1).to_string();
        log.add(
            [self.id.map_or(&place, |id| cells[id]), cell(self.user), cell(self.partition)],
            job,
        );
        Ok(())
    }
}
