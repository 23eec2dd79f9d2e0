//! The accounting logs of PBS Professional, OpenPBS and Torque: `TIME;TYPE;ID;KEY=VALUE ...`.

use std::collections::BTreeMap;

use super::runs::{Run, Runs, clock_time, count};
use super::{JobLog, LoggedJob, SEARCHED_ROWS, numbered_lines};
use crate::{Error, quote};

const NO_END: &str = "records of other events than a job's end";

#[derive(Clone, Copy)]
struct Record<'a> {
    kind: char,
    id: &'a str,
    fields: &'a str,
}

pub(super) fn is_log(text: &str) -> bool {
    numbered_lines(text)
        .take(SEARCHED_ROWS)
        .any(|(_, line)| Record::of(line).is_some_and(|it| it.fields.contains('=')))
}

pub(super) fn read_log(text: &str, file: &str) -> Result<JobLog, Error> {
    let (mut runs, mut started) = (Runs::new("a PBS accounting log"), BTreeMap::new());
    let run_of = |(number, record)| {
        Record::run(record).map_err(|fault| Error::new(file, fault).on_line(number))
    };
    for (number, line) in numbered_lines(text) {
        let Some(record) = Record::of(line) else {
            runs.leave_out("lines that are no record");
            continue;
        };
        // An end, a rerun, an abort, a deletion or a new start closes the start before it.
        if "ERADS".contains(record.kind) && started.remove(record.id).is_some() {
            runs.leave_out(NO_END);
        }
        match record.kind {
            'E' | 'S' if record.id.contains("[]") => runs.leave_out("summaries of job arrays"),
            'E' => runs.add(run_of((number, record))?),
            'S' => _ = started.insert(record.id, (number, record)),
            _ => runs.leave_out(NO_END),
        }
    }
    for start in started.into_values() {
        runs.add(run_of(start)?);
    }
    Ok(runs.finish(file))
}

impl<'a> Record<'a> {
    fn of(line: &'a str) -> Option<Self> {
        let mut parts = line.splitn(4, ';');
        let (stamp, kind) = (parts.next()?, parts.next()?.parse::<char>().ok()?);
        let (id, fields) = (parts.next()?, parts.next()?);
        let is_stamped = stamp.matches('/').count() == 2 && stamp.matches(':').count() == 2;
        let has_fields = fields.is_empty() || fields.contains(['=', ' ']);
        (is_stamped && kind.is_ascii_alphabetic() && has_fields).then_some(Self {
            kind,
            id,
            fields,
        })
    }

    fn run(self) -> Result<Run<'a>, String> {
        let fields: BTreeMap<&str, &str> =
            self.fields.split_whitespace().filter_map(|field| field.split_once('=')).collect();
        let text = |key: &str| fields.get(key).copied().unwrap_or("");
        let time = |key: &str| match text(key) {
            "" | "0" => Ok(None),
            cell => count(cell)
                .map(|seconds| Some(f64::from(seconds)))
                .ok_or_else(|| format!("{key} is {}, and not seconds since 1970", quote(cell))),
        };
        let (start, end) = (time("start")?, time("end")?);
        // Torque gives a job that asked for `nodes=2:ppn=6` one `ncpus`, or none.
        let cpus = ["Resource_List.ncpus", "Resource_List.procs", "total_execution_slots"]
            .map(|key| count(text(key)))
            .into_iter()
            .chain([
                slots(text("exec_host")),
                chunk_cpus(text("exec_vnode")),
                requested_slots(text("Resource_List.nodes")),
            ])
            .max()
            .flatten();
        if start.is_some() && (cpus.is_none() || self.kind == 'E' && end.is_none()) {
            return Err("is cut short: it lacks the job's CPUs or its end; remove the line".into());
        }
        Ok(Run {
            id: self.id,
            user: text("user"),
            partition: text("queue"),
            submitted: time("ctime")?.or(time("qtime")?),
            eligible: time("etime")?,
            start,
            end,
            request: LoggedJob {
                cpus: cpus.unwrap_or(0),
                nodes: count(text("Resource_List.nodect")).unwrap_or(0),
                gpus: count(text("Resource_List.ngpus")).unwrap_or(0),
                memory: bytes(text("Resource_List.mem")).unwrap_or(0.0) as f32,
                requested_time: clock_time(text("Resource_List.walltime")).unwrap_or(0.0),
                ..LoggedJob::default()
            },
        })
    }
}

/// As `a/0*4+b/0*4` from PBS, and `a/0+a/1` or `a/0-3,6` from Torque.
fn slots(hosts: &str) -> Option<u32> {
    let places = hosts.split('+').map(|host| host.split_once('/').map_or("", |parts| parts.1));
    places.flat_map(|places| places.split(',')).try_fold(0_u32, |sum, place| {
        let cpus = match (place.split_once('*'), place.split_once('-')) {
            (Some((_, cpus)), _) => count(cpus)?,
            (_, Some((first, last))) => count(last)?.checked_sub(count(first)?)?.checked_add(1)?,
            _ => count(place).map(|_| 1)?,
        };
        sum.checked_add(cpus)
    })
}

/// As `(a:ncpus=8:mem=1gb)+(b:ncpus=8)`.
fn chunk_cpus(chunks: &str) -> Option<u32> {
    let counts =
        chunks.split([':', '+', ')']).filter_map(|part| count(part.strip_prefix("ncpus=")?));
    counts.reduce(u32::saturating_add)
}

/// As `2:ppn=6+bignode:ppn=16`.
fn requested_slots(nodes: &str) -> Option<u32> {
    nodes.split('+').try_fold(0_u32, |sum, group| {
        let mut parts = group.split(':');
        let hosts = parts.next().filter(|first| !first.is_empty()).map(count)?.unwrap_or(1);
        let each = parts.find_map(|part| count(part.strip_prefix("ppn=")?)).unwrap_or(1);
        sum.checked_add(hosts.checked_mul(each)?)
    })
}

/// As `4gb`.
fn bytes(text: &str) -> Option<f64> {
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = ["b", "kb", "mb", "gb", "tb"].iter().position(|it| unit.eq_ignore_ascii_case(it));
    Some(digits.parse::<u64>().ok()? as f64 * 1024_f64.powi(power.unwrap_or(0) as i32))
}
