//! Turns a scheduler's records into jobs, by the same rules for every scheduler.

use super::{JobLog, LoggedJob, NO_WORK};
use crate::Reading;

/// What one record says of a job. Times are seconds since the Unix epoch.
#[derive(Default)]
pub(super) struct Run<'a> {
    pub id: &'a str,
    pub user: &'a str,
    pub partition: &'a str,
    pub submitted: Option<f64>,
    /// When nothing but a lack of nodes held it back any longer.
    pub eligible: Option<f64>,
    pub start: Option<f64>,
    /// `None` while it runs.
    pub end: Option<f64>,
    /// What it asked for. Its times of submission, waiting and running are not read.
    pub request: LoggedJob,
}

pub(super) struct Runs {
    pub log: JobLog,
    /// The last time that any record names.
    latest: f64,
    backwards: usize,
}

impl Runs {
    pub fn new(format: &str) -> Self {
        let log = JobLog { is_dated: true, reading: Reading::of(format), ..JobLog::default() };
        Self { log, latest: 0.0, backwards: 0 }
    }

    pub fn leave_out(&mut self, kind: &'static str) {
        self.log.reading.leave_out(kind, 1);
    }

    /// One that has passed.
    pub fn note_time(&mut self, time: f64) {
        self.latest = self.latest.max(time);
    }

    pub fn add(&mut self, run: Run<'_>) {
        // `eligible` may lie in the future.
        [run.submitted, run.start, run.end].into_iter().flatten().for_each(|it| self.note_time(it));
        let Some(start) = run.start else { return self.leave_out("jobs that never started") };
        let run_time = run.end.map_or(f64::INFINITY, |end| end - start);
        self.backwards += usize::from(run_time < 0.0);
        if run_time < 0.0 {
            return self.leave_out("jobs that end before they start");
        } else if run_time == 0.0 || run.request.cpus == 0 {
            return self.leave_out(NO_WORK);
        }
        let ready = run.submitted.into_iter().chain(run.eligible).reduce(f64::max);
        let submitted = ready.map_or(start, |ready| ready.min(start));
        let waited = ready.map(|_| (start - submitted) as f32);
        let job = LoggedJob { submitted, run_time, waited, ..run.request };
        self.log.add([run.id, run.user, run.partition], job);
    }

    pub fn finish(mut self, file: &str) -> JobLog {
        self.drop_repeats();
        let Self { mut log, latest, backwards } = self;
        let mut running = 0;
        for job in log.jobs.iter_mut().filter(|job| job.run_time.is_infinite()) {
            // A job whose end was never recorded cannot have outlasted its limit.
            let limit = Some(job.requested_time).filter(|limit| *limit > 0.0);
            job.run_time = (latest - job.started()).min(limit.unwrap_or(f64::INFINITY));
            running += 1;
        }
        let all = log.jobs.len();
        log.jobs.retain(|job| job.run_time > 0.0);
        log.reading.leave_out(NO_WORK, all - log.jobs.len());
        log.warnings.extend((running > 0).then(|| {
            format!("{file}: {running} job(s) were still running; each counts up to the last time in the file, or its time limit")
        }));
        log.warnings.extend((backwards > 0).then(|| {
            format!("{file}: {backwards} job(s) end before they start, and are left out; if daylight saving ended then, name the log's `timezone`")
        }));
        log
    }

    /// The logs of two months both list a job that ran across them, the first perhaps as running.
    fn drop_repeats(&mut self) {
        let log = &mut self.log;
        let key = |index: usize| {
            let job = &log.jobs[index];
            (job.submitted.to_bits(), log.id(job), job.waited.map(f32::to_bits), job.cpus)
        };
        // The record that is kept is the one that saw most of the run.
        let seen = |index: usize| {
            Some(log.jobs[index].run_time).filter(|it| it.is_finite()).unwrap_or(0.0)
        };
        let mut order = Vec::from_iter(0..log.jobs.len());
        order.sort_by(|a, b| key(*a).cmp(&key(*b)).then(seen(*b).total_cmp(&seen(*a))));
        let mut is_repeat = vec![false; order.len()];
        for &[first, second] in order.array_windows() {
            // An id that was cut short may be another job's too.
            is_repeat[second] = key(first) == key(second) && !key(first).1.ends_with('+');
        }
        let mut marks = is_repeat.iter();
        log.jobs.retain(|_| marks.next() == Some(&false));
        log.reading.leave_out("jobs that are listed twice", order.len() - log.jobs.len());
    }
}

/// As `[DAYS-][HOURS:]MINUTES:SECONDS`. Words such as UNLIMITED give `None`.
pub(super) fn clock_time(text: &str) -> Option<f64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let seconds = clock
        .split(':')
        .try_fold(0.0, |sum, part| Some(60.0 * sum + f64::from(part.parse::<u32>().ok()?)));
    let days = f64::from(days.parse::<u32>().ok()?);
    Some(86_400.0 * days + seconds.filter(|_| clock.contains(':'))?)
}

/// A spreadsheet may save 4 as `4.0`.
pub(super) fn count(text: &str) -> Option<u32> {
    let number = text.parse::<f64>().ok()?;
    Some(number as u32).filter(|whole| f64::from(*whole) == number)
}
