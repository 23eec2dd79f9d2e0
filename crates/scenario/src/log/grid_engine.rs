//! Grid Engine's `accounting` file: a line of fields between colons for each job that has ended.

use super::runs::{Run, Runs, count};
use super::{JobLog, LoggedJob, SEARCHED_ROWS, numbered_lines};
use crate::Error;

/// Places in a line, from 0. The manual page accounting(5) counts from 1.
const QUEUE: usize = 0;
const OWNER: usize = 3;
const JOB_NUMBER: usize = 5;
const SUBMISSION: usize = 8;
const START: usize = 9;
const END: usize = 10;
const SLOTS: usize = 34;
const ARRAY_TASK: usize = 35;
const CATEGORY: usize = 39;
const PARALLEL_TASK: usize = 41;

struct Record<'a> {
    fields: Vec<&'a str>,
    /// Of submission, start and end. The file has 0 for what never happened.
    times: [Option<f64>; 3],
    slots: u32,
}

pub(super) fn is_log(text: &str) -> bool {
    numbered_lines(text).take(SEARCHED_ROWS).any(|(_, line)| Record::of(line).is_some())
}

pub(super) fn read_log(text: &str, file: &str) -> Result<JobLog, Error> {
    let (mut runs, mut has_begun) = (Runs::new("a Grid Engine accounting file"), false);
    for (number, line) in numbered_lines(text).filter(|(_, line)| line.len() > 1) {
        let record = match Record::of(line) {
            Some(record) => record,
            None if !has_begun => continue,
            None => {
                let message =
                    "is no whole accounting record, as the lines before it are; remove it";
                return Err(Error::new(file, message).on_line(number));
            }
        };
        has_begun = true;
        if record.is_parallel_task() {
            runs.leave_out("tasks of a parallel job, which has a record of its own");
            continue;
        }
        let (fields, [submitted, start, end]) = (&record.fields, record.times);
        let id = match fields[ARRAY_TASK] {
            "0" => fields[JOB_NUMBER].to_owned(),
            task => format!("{}.{task}", fields[JOB_NUMBER]),
        };
        let limit = fields[CATEGORY].split([' ', ',']).find_map(|it| it.strip_prefix("h_rt="));
        runs.add(Run {
            id: &id,
            user: fields[OWNER],
            partition: fields[QUEUE],
            submitted,
            eligible: None,
            start,
            end: end.or(start),
            request: LoggedJob {
                cpus: record.slots,
                requested_time: limit.and_then(count).map_or(0.0, f64::from),
                ..LoggedJob::default()
            },
        });
    }
    Ok(runs.finish(file))
}

impl<'a> Record<'a> {
    fn of(line: &'a str) -> Option<Self> {
        let fields: Vec<&str> = line.split(':').collect();
        fields.get(PARALLEL_TASK)?;
        let time = |place: usize| {
            let number = fields[place].parse::<u64>().ok().filter(|it| *it < 10_u64.pow(14))?;
            // Univa's and Altair's versions write milliseconds.
            let seconds = number as f64 / if number < 10_u64.pow(11) { 1.0 } else { 1000.0 };
            Some((number > 0).then_some(seconds))
        };
        let times = [time(SUBMISSION)?, time(START)?, time(END)?];
        Some(Self { times, slots: count(fields[SLOTS])?, fields })
    }

    /// Such a task is named like `1.node7`. A colon in the category may have moved its field.
    fn is_parallel_task(&self) -> bool {
        self.fields[PARALLEL_TASK..].iter().take(5).any(|name| {
            name.parse::<f64>().is_err()
                && name.split_once('.').is_some_and(|it| count(it.0).is_some())
        })
    }
}
