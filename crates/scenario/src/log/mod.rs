//! Logs of jobs, whatever their format.

mod grid_engine;
mod pbs;
mod runs;
mod sacct;
mod swf;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

pub use sacct::sacct_command;
pub use swf::{TracedJob, read_jobs};

use crate::loader::read_recording;
use crate::{Error, Reading, quote, suggest};

/// How far down a file its format is looked for.
const SEARCHED_ROWS: usize = 20;
const NO_WORK: &str = "jobs with no run time or no CPUs";

/// One job that ran. Times are seconds, and 0 stands for what the log does not say.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct LoggedJob {
    /// Or released, if it was held.
    pub submitted: f64,
    pub run_time: f64,
    pub requested_time: f64,
    pub waited: Option<f32>,
    pub cpus: u32,
    pub nodes: u32,
    pub gpus: u32,
    /// In bytes, for the whole job.
    pub memory: f32,
    /// These two number the log's own names, from 0.
    pub user: u32,
    pub partition: u32,
    /// Its place in the log's ids.
    id: Range<u32>,
}

impl LoggedJob {
    /// By the log, and at once if that has no waits.
    pub fn started(&self) -> f64 {
        self.submitted + f64::from(self.waited.unwrap_or(0.0))
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct JobLog {
    /// In order of submission, and then of the file.
    pub jobs: Vec<LoggedJob>,
    /// Whether its times are dates, and not seconds from its own start.
    pub is_dated: bool,
    /// The date that its header adds to its times, in seconds since the Unix epoch.
    pub stated_start: f64,
    /// What its header says of the machine.
    pub stated_cpus: Option<u32>,
    pub stated_nodes: Option<u32>,
    pub partitions: BTreeMap<String, u32>,
    pub reading: Reading,
    pub warnings: Vec<String>,
    users: BTreeMap<String, u32>,
    ids: String,
}

/// The jobs of a log that a scenario plays.
#[derive(Debug, Clone, PartialEq)]
pub struct PlayedJobs {
    pub log: Arc<JobLog>,
    /// What to add to the log's times for those of the scenario.
    pub offset: f64,
    /// Multiplies each job's times.
    pub stretch: f64,
}

impl PlayedJobs {
    /// Those that are submitted in this part of the scenario's time.
    pub fn within(&self, span: Range<f64>) -> &[LoggedJob] {
        let place = |time| self.log.jobs.partition_point(|job| job.submitted + self.offset < time);
        &self.log.jobs[place(span.start)..place(span.end.max(span.start))]
    }
}

fn number_of(names: &mut BTreeMap<String, u32>, name: &str) -> u32 {
    let next = names.len() as u32;
    names.get(name).copied().unwrap_or_else(|| *names.entry(name.to_owned()).or_insert(next))
}

pub(crate) fn is_swf(path: &Path) -> bool {
    let name = path.to_string_lossy().to_lowercase();
    name.ends_with(".swf") || name.ends_with(".swf.gz")
}

/// Whether a text is a log of jobs, in any format.
pub(crate) fn is_log(text: &str) -> bool {
    [swf::is_log, pbs::is_log, grid_engine::is_log, sacct::is_log].iter().any(|holds| holds(text))
}

/// Whether they end in LF, CRLF or CR.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().flat_map(|line| line.split('\r'))
}

/// The lines that are neither empty nor comments, each with its number.
fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = (1..).zip(lines(text).map(str::trim));
    lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

impl JobLog {
    /// # Errors
    /// The first fault in the file, or that it is no log of jobs.
    pub fn read(path: &Path, timezone: &str) -> Result<Self, Error> {
        let file = path.display().to_string();
        if is_swf(path) {
            return swf::read_log(path).map(Self::sorted);
        }
        let text = read_recording(path).map_err(|cause| Error::new(&file, cause))?;
        crate::trace::check_lines(&text, &file)?;
        Self::parse(&text, path, timezone).unwrap_or_else(|| {
            let message = format!(
                "is no log of jobs; name a file in SWF, an accounting log of PBS or Grid Engine, or what this prints: {}",
                sacct_command(30)
            );
            Err(Error::new(&file, message))
        })
    }

    /// `None` if it is no log of jobs.
    pub(crate) fn parse(text: &str, path: &Path, timezone: &str) -> Option<Result<Self, Error>> {
        let file = path.display().to_string();
        let log = if swf::is_log(text) {
            swf::read_log(path)
        } else if pbs::is_log(text) {
            pbs::read_log(text, &file)
        } else if grid_engine::is_log(text) {
            grid_engine::read_log(text, &file)
        } else {
            sacct::read_log(text, &file, timezone)?
        };
        Some(log.map(Self::sorted))
    }

    fn sorted(mut self) -> Self {
        self.jobs.sort_by(|a, b| a.submitted.total_cmp(&b.submitted));
        self.jobs.shrink_to_fit();
        self.reading.rows_used = self.jobs.len();
        self
    }

    /// When the first job ends, if few are submitted until then. A log of a period also lists the
    /// older jobs that ran into it, but none of the others of their time.
    pub(crate) fn whole_from(&self) -> Option<f64> {
        let first_end =
            self.jobs.iter().map(|job| job.started() + job.run_time).reduce(f64::min)?;
        let (early, later) =
            self.jobs.split_at(self.jobs.partition_point(|job| job.submitted < first_end));
        let rates = [
            early.len() as f64 / (first_end - early.first()?.submitted),
            later.len() as f64 / (later.last()?.submitted - first_end),
        ];
        (later.len() > early.len().max(2) && 3.0 * rates[0] < rates[1]).then_some(first_end)
    }

    fn add(&mut self, [id, user, partition]: [&str; 3], job: LoggedJob) {
        let start = self.ids.len() as u32;
        self.ids.push_str(id);
        let (user, partition) =
            (number_of(&mut self.users, user), number_of(&mut self.partitions, partition));
        self.jobs.push(LoggedJob { id: start..self.ids.len() as u32, user, partition, ..job });
    }

    pub fn id(&self, job: &LoggedJob) -> &str {
        &self.ids[job.id.start as usize..job.id.end as usize]
    }

    /// The numbers of these partitions, or what is wrong with a name.
    pub fn partition_numbers(&self, names: &[String]) -> Result<Vec<u32>, String> {
        let known = || self.partitions.keys().map(String::as_str).filter(|name| !name.is_empty());
        let number = |name: &String| {
            self.partitions.get(name).copied().ok_or_else(|| match known().next() {
                Some(_) => {
                    format!("the log has no partition {}; {}", quote(name), suggest(name, known()))
                }
                None => "the log names no partitions; remove this key".to_owned(),
            })
        };
        names.iter().map(number).collect()
    }
}
