//! A job's way through one site: it is admitted or queued, starts once its nodes are usable, and ends.
//!
//! Invariant: an id that has started is remembered for an hour after its job ends, so that no repeat
//! starts it again.

use std::ops::Bound;

use super::job::{Course, LONGEST_START, REMEMBERED};
use super::{Book, Ending, Job, JobKey, PACE_SECONDS, Phase};
use crate::{Fit, Micros, Name, Refusal, Request, Room, seconds};

pub const LONGEST_WAIT: Micros = 30 * 86_400_000_000;
pub(super) const MOST_JOBS: usize = 1_000_000;
pub(super) const MOST_ACCOUNTS: usize = 50_000;
/// Of one organisation, so that it cannot fill the queue for all.
const MOST_WAITING: u32 = 100_000;
/// About how many jobs the usual run time is a mean of.
const RUNS_AVERAGED: f64 = 16.0;

#[derive(Debug, Clone, PartialEq)]
pub struct Submission {
    pub id: Name,
    pub request: Request,
    /// Above 0, it only joins the queue.
    pub wait: Micros,
    /// Since 1970.
    pub submitted: u64,
    /// No node may be borrowed for it.
    pub only_free: bool,
}

/// Why a job cannot be ended here.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Absence {
    Unknown,
    Moved(Name),
    Arriving,
}

impl Submission {
    /// One that may not wait, from a caller that has no calendar.
    pub fn at_once(id: &str, request: Request) -> Self {
        Self { id: id.into(), request, wait: 0, submitted: 1, only_free: false }
    }

    pub fn key(&self) -> JobKey {
        (self.request.consumer.organisation().into(), self.id.clone())
    }
}

impl Book {
    pub fn job(&self, key: &JobKey) -> Option<&Job> {
        self.jobs.get(key)
    }

    /// In order of key.
    pub fn jobs_after(&self, key: Bound<JobKey>) -> impl Iterator<Item = (&JobKey, &Job)> {
        self.jobs.range((key, Bound::Unbounded))
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    /// Those that have changed since then, in that order, each with the version that it changed at.
    pub fn jobs_since(&self, version: u64) -> impl Iterator<Item = (u64, &JobKey, &Job)> {
        self.by_version.range(version + 1..).map(|(version, key)| (*version, key, &self.jobs[key]))
    }

    /// Whether it is new, and not a repeat.
    pub(super) fn is_new(&self, key: &JobKey, request: &Request) -> Result<bool, Refusal> {
        match self.jobs.get(key).filter(|job| job.phase.keeps_id()) {
            Some(Job { phase: Phase::Ended(_), .. }) => Err(Refusal::Ended),
            Some(job) if job.request == *request => Ok(false),
            Some(_) => Err(Refusal::IdTaken),
            None if self.jobs.len() >= MOST_JOBS => Err(Refusal::TooMany(MOST_JOBS, "jobs")),
            None => Ok(true),
        }
    }

    /// A refusal counts as a change, so that a broker which was wrong soon hears from the site.
    pub(super) fn fit(&mut self, supply: &[Room], request: &Request) -> Result<Fit, Refusal> {
        let is_new =
            |fit: &Fit| fit.route.iter().any(|step| !self.usage.contains_key(&step.account));
        let fit = self.outlook(supply).fit(request).and_then(|fit| match self.usage.len() {
            MOST_ACCOUNTS.. if is_new(&fit) => {
                Err(Refusal::TooMany(MOST_ACCOUNTS, "consumers' accounts"))
            }
            _ => Ok(fit),
        });
        fit.inspect_err(|_| self.version += 1)
    }

    /// `None` if it may join the queue.
    pub(super) fn consider(
        &mut self,
        supply: &[Room],
        new: &Submission,
    ) -> Result<Option<Fit>, Refusal> {
        if new.wait == 0 {
            return match self.fit(supply, &new.request)? {
                Fit { borrows: lacking @ 1.., .. } if new.only_free => {
                    self.version += 1;
                    Err(Refusal::Borrow(lacking))
                }
                fit => Ok(Some(fit)),
            };
        }
        self.outlook(supply).could_ever_fit(&new.request)?;
        match self.totals.waiting.get(new.request.consumer.organisation()) {
            Some(MOST_WAITING..) => {
                Err(Refusal::TooMany(MOST_WAITING as usize, "waiting jobs of this organisation"))
            }
            _ => Ok(None),
        }
    }

    /// Says whether this call brought the job, or only repeats the one that did. `supply` is each pool
    /// that takes jobs.
    pub fn submit(&mut self, supply: &[Room], new: Submission) -> Result<bool, Refusal> {
        let key = new.key();
        if !self.is_new(&key, &new.request)? {
            return Ok(false);
        }
        let (fit, deadline) = (self.consider(supply, &new)?, self.now + new.wait);
        let course = Course {
            submitted: new.submitted,
            since: self.now as i64,
            deadline: (new.wait > 0).then_some(deadline),
            ..Course::default()
        };
        let job = Job::new(new.request, Phase::Waiting, deadline, course);
        match fit {
            Some(fit) => self.admit(supply, &key, job, fit),
            None => self.put(&key, Some(job)),
        }
        Ok(true)
    }

    pub(super) fn admit(&mut self, supply: &[Room], key: &JobKey, mut job: Job, fit: Fit) {
        self.begin_spending(&fit.route);
        job.accounts = fit.route.into_iter().map(|step| step.account).collect();
        job.course.place = Some((supply[fit.room].pool.clone(), fit.cpus));
        (job.phase, job.until) = (Phase::Starting, self.now + LONGEST_START);
        self.put(key, Some(job));
        if fit.borrows == 0 {
            self.run(supply, fit.room, key);
        }
    }

    fn run(&mut self, supply: &[Room], room: usize, key: &JobKey) {
        let (mut job, Room { capacity, borrowed, .. }) = (self.jobs[key].clone(), &supply[room]);
        let at_home = self.totals.in_room(supply, room).at_home + job.place().1;
        job.course.borrowed =
            at_home.saturating_sub(capacity - borrowed).min(job.place().1).min(*borrowed);
        (job.phase, job.until) = (Phase::Running, self.now + job.request.time_limit);
        job.course.started = Some(self.now);
        self.tally(&key.0).jobs += 1;
        self.put(key, Some(job));
    }

    pub fn has_starting(&self) -> bool {
        !self.totals.starting.is_empty()
    }

    /// Runs the starting jobs whose nodes are usable, and gives up those whose nodes cannot be had.
    /// Gives both kinds.
    pub fn follow_supply(&mut self, supply: &[Room]) -> Vec<JobKey> {
        let starting: Vec<JobKey> = self.totals.starting.values().cloned().collect();
        let (mut changed, mut promised) = (Vec::new(), vec![0; supply.len()]);
        for key in starting {
            let (pool, cpus) = self.jobs[&key].place();
            let index = supply.iter().position(|room| room.pool == pool);
            let needed =
                |index| self.totals.in_room(supply, index).running + promised[index] + cpus;
            match index.map(|index| (index, &supply[index], needed(index))) {
                Some((index, room, needed)) if needed <= room.capacity => {
                    self.run(supply, index, &key)
                }
                Some((index, room, needed)) if needed - room.capacity <= room.borrowable => {
                    promised[index] += cpus;
                    continue;
                }
                _ => self.give_up(&key),
            }
            changed.push(key);
        }
        changed
    }

    fn give_up(&mut self, key: &JobKey) {
        let mut job = self.jobs[key].clone();
        (job.accounts, job.course.place) = (Vec::new(), None);
        match job.course.deadline {
            Some(until) if until > self.now => {
                self.put(key, Some(Job { phase: Phase::Waiting, until, ..job }))
            }
            Some(_) => self.close(key, job, Ending::Expired),
            None => self.close(key, job, Ending::Refused),
        }
    }

    /// Says whether more happened than that it was forgotten.
    pub(super) fn run_out(&mut self, key: &JobKey) -> bool {
        let Some(job) = self.jobs.get(key).cloned() else { return false };
        match job.phase {
            Phase::Waiting => self.close(key, job, Ending::Expired),
            // Only its giver can say whose it is.
            Phase::Taking(_) => self.put(key, Some(Job { until: self.now + REMEMBERED, ..job })),
            Phase::Starting => self.give_up(key),
            Phase::Running => self.close(key, job, Ending::TimedOut),
            Phase::Moved(_) | Phase::Ended(_) => self.put(key, None),
        }
        self.jobs.contains_key(key)
    }

    /// Says whether it had yet to end. One that has not run can only be cancelled.
    pub fn end(&mut self, key: &JobKey, ending: Ending) -> Result<bool, Absence> {
        let job = self.jobs.get(key).ok_or(Absence::Unknown)?.clone();
        match job.phase {
            Phase::Moved(site) => return Err(Absence::Moved(site)),
            Phase::Taking(_) => return Err(Absence::Arriving),
            Phase::Ended(_) => return Ok(false),
            Phase::Running => self.close(key, job, ending),
            Phase::Waiting | Phase::Starting => self.close(key, job, Ending::Cancelled),
        }
        Ok(true)
    }

    fn close(&mut self, key: &JobKey, mut job: Job, ending: Ending) {
        let (cpus, ran) = (f64::from(job.place().1), seconds(job.ran(self.now)));
        if job.phase == Phase::Running {
            self.ending += cpus / PACE_SECONDS;
            self.tally(&key.0).cpu_seconds += cpus * ran;
            let usual = self.usual_run.get_or_insert(ran);
            *usual += (ran - *usual) / RUNS_AVERAGED;
        }
        (job.phase, job.until) = (Phase::Ended(ending), self.now + REMEMBERED);
        (job.accounts, job.course.ended) = (Vec::new(), Some(self.now));
        self.put(key, Some(job));
    }

    /// The running jobs that a driver has seen in the cluster of this pool.
    pub fn in_cluster(&self, pool: &str) -> impl Iterator<Item = &JobKey> {
        self.totals.in_cluster.iter().filter(move |key| *self.jobs[*key].place().0 == *pool)
    }

    pub fn note_in_cluster(&mut self, key: &JobKey, pool: &str) {
        let is_news = |job: &&Job| {
            job.phase == Phase::Running && !job.course.in_cluster && *job.place().0 == *pool
        };
        if let Some(mut job) = self.jobs.get(key).filter(is_news).cloned() {
            job.course.in_cluster = true;
            self.put(key, Some(job));
        }
    }

    /// A backup's waiting jobs may have run elsewhere since, so each must be sent, and claimed, again.
    pub fn expire_unstarted(&mut self) {
        let is_open =
            |job: &Job| matches!(job.phase, Phase::Waiting | Phase::Taking(_) | Phase::Starting);
        let open = self
            .jobs
            .iter()
            .filter(|(_, job)| is_open(job))
            .map(|(key, job)| (key.clone(), job.clone()));
        Vec::from_iter(open)
            .into_iter()
            .for_each(|(key, job)| self.close(&key, job, Ending::Expired));
    }

    /// For a testbed to start from: no job, and nothing spent.
    pub fn clear_jobs(&mut self) {
        Vec::from_iter(self.jobs.keys().cloned()).iter().for_each(|key| self.put(key, None));
        self.drop_spending(|_, _| true);
    }
}

impl Job {
    pub(super) fn new(request: Request, phase: Phase, until: Micros, course: Course) -> Self {
        Self { request, accounts: Vec::new(), phase, until, course, version: 0 }
    }
}
