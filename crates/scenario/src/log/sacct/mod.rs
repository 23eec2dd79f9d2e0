//! What Slurm's `sacct` prints.

mod layout;
mod times;

use self::layout::Layout;
use self::times::Clock;
use super::runs::{Run, Runs, clock_time, count};
use super::{JobLog, LoggedJob, SEARCHED_ROWS};
use crate::trace::zone;
use crate::{Error, quote};

const FIELDS: &str =
    "JobID,User,Partition,Submit,Eligible,Start,End,Timelimit,AllocCPUS,NNodes,AllocTRES";
const OTHER_FIELDS: [&str; 7] =
    ["jobname", "state", "submit", "start", "end", "elapsed", "alloccpus"];
const JOB_ID: [&str; 2] = ["jobid", "jobidraw"];

/// The command whose output is read best. Its times are seconds since 1970, which need no zone.
pub fn sacct_command(days: u32) -> String {
    format!(
        "SLURM_TIME_FORMAT=%s sacct --allusers --allocations --parsable2 --noconvert \
         --starttime=now-{days}days --format={FIELDS}"
    )
}

/// The places of the columns that are read.
struct Columns {
    header: Vec<String>,
    id: Option<usize>,
    cluster: Option<usize>,
    name: Option<usize>,
    submit: Option<usize>,
    eligible: Option<usize>,
    start: usize,
    end: Option<usize>,
    elapsed: Option<usize>,
    cpus: Option<usize>,
    user: Option<usize>,
    partition: Option<usize>,
    limit: Option<usize>,
    limit_minutes: Option<usize>,
    nodes: Option<usize>,
    resources: Option<usize>,
    memory: Option<usize>,
}

struct Found {
    layout: Layout,
    columns: Columns,
    /// The rows up to and with the header. With none, the columns were guessed.
    skipped: usize,
}

pub(super) fn is_log(text: &str) -> bool {
    find(text).is_some()
}

/// `Err` if it is sacct's, but cannot be read.
fn find(text: &str) -> Option<Result<Found, &'static str>> {
    let layouts = Layout::candidates(text);
    let headed = |layout: &Layout| {
        let mut rows = layout.rows(text).take(SEARCHED_ROWS).zip(1..);
        let (columns, skipped) =
            rows.find_map(|((_, cells), nth)| Some((Columns::of(cells)?, nth)))?;
        Some(Ok(Found { layout: layout.clone(), columns, skipped }))
    };
    let lacking = |layout: &Layout| {
        let header = layout.rows(text).next()?.1;
        column(&header, &JOB_ID).and(column(&header, &OTHER_FIELDS)).map(|_| Err("lacks columns"))
    };
    let guessed = |layout: &Layout| {
        let columns = layout.guess_header(text)?.ok().and_then(Columns::of);
        let found = columns.map(|columns| Found { layout: layout.clone(), columns, skipped: 0 });
        Some(found.ok_or("seems to be from sacct, but has no header to say what its columns are"))
    };
    (layouts.iter().find_map(headed))
        .or_else(|| layouts.iter().find_map(lacking))
        .or_else(|| layouts.iter().find_map(guessed))
}

fn column(header: &[String], names: &[&str]) -> Option<usize> {
    let is_named = |heading: &str, name| heading.replace([' ', '_'], "").eq_ignore_ascii_case(name);
    names.iter().find_map(|name| header.iter().position(|heading| is_named(heading, name)))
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
    let Found { layout, columns, skipped } = match find(text)? {
        Ok(found) => found,
        Err(fault) => {
            return Some(Err(Error::new(file, format!("{fault}; run {}", sacct_command(30)))));
        }
    };
    let (mut runs, mut clock) = (Runs::new("Slurm's sacct"), Clock::new(zone(timezone)?));
    for (number, mut cells) in layout.rows(text).skip(skipped) {
        if cells[1..].iter().all(String::is_empty) && !cells[0].starts_with(char::is_numeric) {
            runs.leave_out("notes");
            continue;
        }
        let added =
            columns.fit(&mut cells).and_then(|()| columns.add(&cells, &mut runs, &mut clock));
        if let Err(fault) = added {
            return Some(Err(Error::new(file, fault).on_line(number)));
        }
    }
    let mut log = runs.finish(file);
    log.warnings.extend(clock.warnings(file));
    log.warnings.extend((skipped == 0).then(|| {
        let names = Vec::from_iter(columns.header.iter().filter(|it| !it.is_empty()).cloned());
        format!("{file}: has no header, and is taken to be sacct's {}", names.join(", "))
    }));
    log.warnings.extend((columns.cpus.is_none() && columns.resources.is_none()).then(|| {
        format!(
            "{file}: has no AllocCPUS, so each node counts as one CPU, and `per_node` should be 1"
        )
    }));
    Some(Ok(log))
}

impl Columns {
    fn of(header: Vec<String>) -> Option<Self> {
        let column = |names: &[&str]| column(&header, names);
        let columns = Self {
            id: column(&JOB_ID),
            cluster: column(&["cluster"]),
            name: column(&["jobname"]),
            submit: column(&["submit"]),
            eligible: column(&["eligible"]),
            start: column(&["start"])?,
            end: column(&["end"]),
            elapsed: column(&["elapsedraw", "elapsed"]),
            cpus: column(&["alloccpus", "ncpus", "cpus"])
                .or(column(&["reqcpus"]).filter(|_| column(&["alloctres"]).is_none())),
            user: column(&["user", "uid"]),
            partition: column(&["partition"]),
            limit: column(&["timelimit"]),
            limit_minutes: column(&["timelimitraw"]),
            nodes: column(&["nnodes", "allocnodes"]),
            resources: column(&["alloctres", "reqtres"]),
            memory: column(&["reqmem"]),
            header,
        };
        columns.end.or(columns.elapsed)?;
        columns.cpus.or(columns.nodes).or(columns.resources).map(|_| columns)
    }

    /// Gives a row the header's length, if the separator in a job's name is all that parts them.
    fn fit(&self, cells: &mut Vec<String>) -> Result<(), String> {
        let (found, wanted) = (cells.len(), self.header.len());
        match self.name {
            _ if found == wanted => {}
            Some(name) if found > wanted => drop(cells.drain(name..name + found - wanted)),
            _ => {
                return Err(format!(
                    "has {found} columns, and the header {wanted}; give sacct --parsable2, and leave out columns that may hold the separator"
                ));
            }
        }
        Ok(())
    }

    fn is_step(&self, cells: &[String]) -> Result<bool, String> {
        let Some(id) = self.id.map(|column| &cells[column]) else {
            let is_named_so =
                self.name.is_some_and(|it| ["batch", "extern"].contains(&&*cells[it]));
            return Ok(
                is_named_so || self.user.or(self.partition).is_some_and(|it| cells[it].is_empty())
            );
        };
        // Columns of a fixed width end in + where they are cut. A step has no user or partition.
        match (id.contains('.'), id.ends_with('+'), self.user.or(self.partition)) {
            (false, true, Some(column)) => Ok(cells[column].is_empty()),
            (false, true, None) => Err(format!(
                "{} is cut short, and may be a step of a job; give sacct --parsable2",
                quote(id)
            )),
            (is_step, ..) => Ok(is_step),
        }
    }

    fn add(&self, cells: &[String], runs: &mut Runs, clock: &mut Clock) -> Result<(), String> {
        let cell = |column: Option<usize>| column.map_or("", |index| &cells[index]);
        // The logs of several months, one after another, each have a header.
        if cells.iter().any(|cell| cell.eq_ignore_ascii_case("start"))
            && !cells.iter().any(|it| it.starts_with(char::is_numeric))
        {
            let is_same = cells.iter().zip(&self.header).all(|(a, b)| a.eq_ignore_ascii_case(b));
            let fault = "is a header with other columns than the first; export all months alike";
            return if is_same { Ok(()) } else { Err(fault.into()) };
        } else if self.is_step(cells)? {
            runs.leave_out("steps of a job");
            return Ok(());
        }
        let elapsed = clock_time(cell(self.elapsed)).or(count(cell(self.elapsed)).map(f64::from));
        let times = [self.submit, self.eligible, Some(self.start), self.end].map(cell);
        let [submitted, eligible, start, mut end] = clock.read(times, elapsed)?;
        if let (None, Some(start)) = (self.end, start) {
            let fault = || {
                format!(
                    "{} is not a length of time; give sacct --parsable2",
                    quote(cell(self.elapsed))
                )
            };
            end = Some(start + elapsed.ok_or_else(fault)?);
        }
        if let Some((start, elapsed)) = start.zip(elapsed.filter(|seconds| *seconds > 0.0)) {
            // It leaves out the time for which a job was suspended, and tells how long one has run so far.
            end = end.map(|end| end.min(start + elapsed));
            runs.note_time(start + elapsed);
        }
        let resources = cell(self.resources);
        let size = match (self.cpus, self.resources) {
            (Some(column), _) => &cells[column],
            (_, Some(_)) if resources.ends_with('+') => resources,
            (_, Some(_)) => resource(resources, "cpu").unwrap_or("0"),
            _ => cell(self.nodes),
        };
        let remedy = "write a whole number, which sacct does with --parsable2 --noconvert";
        let cpus = count(size)
            .or(start.is_none().then_some(0))
            .ok_or_else(|| format!("{} is not a count of CPUs; {remedy}", quote(size)))?;
        let nodes = count(cell(self.nodes)).unwrap_or(0);
        let minutes = count(cell(self.limit_minutes)).map(|minutes| 60.0 * f64::from(minutes));
        let memory = resource(resources, "mem").unwrap_or(cell(self.memory));
        let request = LoggedJob {
            requested_time: clock_time(cell(self.limit)).or(minutes).unwrap_or(0.0),
            cpus,
            nodes,
            gpus: resource(resources, "gres/gpu").and_then(count).unwrap_or(0),
            memory: bytes(memory, cpus, nodes).unwrap_or(0.0) as f32,
            ..LoggedJob::default()
        };
        let place = (runs.log.jobs.len() + 1).to_string();
        let (id, user) = (self.id.map_or(&place, |id| &cells[id]), cell(self.user));
        // Each cluster numbers its own jobs.
        let id = &self.cluster.map_or_else(|| id.clone(), |it| format!("{}/{id}", cells[it]));
        let partition = cell(self.partition);
        runs.add(Run { id, user, partition, submitted, eligible, start, end, request });
        Ok(())
    }
}
