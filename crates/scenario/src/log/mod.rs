//! Logs of jobs, whatever their format.

mod sacct;
mod swf;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

pub(crate) use sacct::is_sacct;
pub use swf::{TracedJob, read_jobs};

use crate::loader::read_text;
use crate::{Error, limits, quote, suggest};

/// One job that ran. Times are seconds, and 0 stands for what the log does not say.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct LoggedJob {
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

#[derive(Debug, Clone, Default, PartialEq)]
pub struct JobLog {
    /// In order of submission, and then of the file.
    pub jobs: Vec<LoggedJob>,
    /// Whether its times are dates, and not seconds from its own start.
    pub is_dated: bool,
    /// What its header says of the machine.
    pub stated_cpus: Option<u32>,
    pub stated_nodes: Option<u32>,
    pub partitions: BTreeMap<String, u32>,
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

impl JobLog {
    /// # Errors
    /// The first fault in the file, or that it is no log of jobs.
    pub fn read(path: &Path, timezone: &str) -> Result<Self, Error> {
        let file = path.display().to_string();
        if is_swf(path) {
            return Self::from_swf(path);
        }
        let text =
            read_text(path, limits::TRACE_BYTES).map_err(|cause| Error::new(&file, cause))?;
        crate::trace::check_lines(&text, &file)?;
        let log = sacct::read_log(&text, sacct::AS_SAVED, &file, timezone);
        log.map(|log| log.map(Self::sorted)).unwrap_or_else(|| {
            let remedy = format!("name a FILE.swf, or what this prints: {}", sacct::COMMAND);
            Err(Error::new(&file, format!("is no log of jobs; {remedy}")))
        })
    }

    pub(crate) fn from_swf(path: &Path) -> Result<Self, Error> {
        swf::read_log(path).map(Self::sorted)
    }

    /// `None` unless it is what `sacct --parsable2` prints.
    pub(crate) fn from_sacct(
        text: &str,
        file: &str,
        timezone: &str,
    ) -> Option<Result<Self, Error>> {
        Some(sacct::read_log(text, sacct::AS_PRINTED, file, timezone)?.map(Self::sorted))
    }

    fn sorted(mut self) -> Self {
        self.jobs.sort_by(|a, b| a.submitted.total_cmp(&b.submitted));
        self.jobs.shrink_to_fit();
        self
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
