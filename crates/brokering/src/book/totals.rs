//! What a site's jobs come to together.
//!
//! Invariant: the totals, the usage and the timers follow the jobs, since every change goes through `put`.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sublet_scenario::limits;

use super::jobs::MOST_ACCOUNTS;
use super::{Book, Job, JobKey, Phase, Slot};
use crate::{Backlog, Load, Name, Outlook, Room, seconds};

/// Stands in statements for the organisations beyond the limit.
const ALL_OTHERS: &str = "*";

/// One organisation's jobs at a site, ever.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub jobs: u64,
    pub cpu_seconds: f64,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Cpus {
    /// With those of starting jobs.
    pub used: u32,
    pub running: u32,
    /// Those of the running ones that are the site's own.
    pub at_home: u32,
}

/// CPUs, and the sum of those times an instant of each job.
#[derive(Debug, Clone, Copy, Default)]
struct Moment {
    cpus: i128,
    sum: i128,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Totals {
    pools: BTreeMap<Name, Cpus>,
    /// By the version at which each was admitted.
    pub starting: BTreeMap<u64, JobKey>,
    pub taking: BTreeSet<JobKey>,
    pub in_cluster: BTreeSet<JobKey>,
    /// By organisation.
    pub waiting: BTreeMap<Name, u32>,
    backlog: Backlog,
    running: u32,
    /// Of the running jobs' time limits and, by organisation, their starts.
    limits: Moment,
    starts: BTreeMap<Name, Moment>,
}

impl Moment {
    fn add(&mut self, cpus: i32, time: u64) {
        self.cpus += i128::from(cpus);
        self.sum += i128::from(cpus) * i128::from(time);
    }

    /// Negative, if the instants are still to come.
    fn cpu_seconds_until(self, now: u64) -> f64 {
        (self.cpus * i128::from(now) - self.sum) as f64 * seconds(1)
    }
}

fn mark(set: &mut BTreeSet<JobKey>, key: &JobKey, by: i32) {
    _ = if by > 0 { set.insert(key.clone()) } else { set.remove(key) };
}

impl Totals {
    /// Jobs in a pool that takes none any more count in the first that does.
    pub fn in_room(&self, supply: &[Room], index: usize) -> Cpus {
        let room_of = |pool: &Name| supply.iter().position(|room| room.pool == *pool).unwrap_or(0);
        let own = self.pools.iter().filter(|(pool, _)| room_of(pool) == index);
        own.fold(Cpus::default(), |sum, (_, cpus)| Cpus {
            used: sum.used + cpus.used,
            running: sum.running + cpus.running,
            at_home: sum.at_home + cpus.at_home,
        })
    }

    /// `by` is 1 or -1.
    fn count(&mut self, key: &JobKey, job: &Job, by: i32) {
        let (pool, cpus) = job.place();
        let cpus = by * cpus as i32;
        match job.phase {
            Phase::Waiting => {
                let count = self.waiting.entry(key.0.clone()).or_default();
                *count = count.wrapping_add_signed(by);
                if *count == 0 {
                    self.waiting.remove(&key.0);
                }
                self.backlog.jobs = self.backlog.jobs.wrapping_add_signed(by);
                self.backlog.cpus = self.backlog.cpus.wrapping_add_signed(cpus.into());
                return;
            }
            Phase::Taking(_) => return mark(&mut self.taking, key, by),
            Phase::Moved(_) | Phase::Ended(_) => return,
            Phase::Starting if by > 0 => _ = self.starting.insert(job.version, key.clone()),
            Phase::Starting => _ = self.starting.remove(&job.version),
            Phase::Running => self.count_running(key, job, by, cpus),
        }
        let pool = self.pools.entry(pool).or_default();
        pool.used = pool.used.wrapping_add_signed(cpus);
        if job.phase == Phase::Running {
            pool.running = pool.running.wrapping_add_signed(cpus);
            pool.at_home = pool.at_home.wrapping_add_signed(cpus - by * job.course.borrowed as i32);
        }
    }

    fn count_running(&mut self, key: &JobKey, job: &Job, by: i32, cpus: i32) {
        self.running = self.running.wrapping_add_signed(by);
        self.limits.add(cpus, job.until);
        if job.course.in_cluster {
            mark(&mut self.in_cluster, key, by);
        }
        let Some(started) = job.course.started else { return };
        let starts = self.starts.entry(key.0.clone()).or_default();
        starts.add(cpus, started);
        if starts.cpus == 0 {
            self.starts.remove(&key.0);
        }
    }
}

impl Book {
    /// `None` forgets it.
    pub(super) fn put(&mut self, key: &JobKey, job: Option<Job>) {
        let slot = Slot::Job(key.0.clone(), key.1.clone());
        self.version += 1;
        // What its witnesses and rivals said may no longer hold.
        self.claims.remove(key);
        let old = self.jobs.remove(key);
        if let Some(old) = &old {
            self.timers.remove(&(old.until, slot.clone()));
            self.by_version.remove(&old.version);
            self.totals.count(key, old, -1);
            self.charge(old, -1);
        }
        if let Some(job) = job.map(|job| Job { version: self.version, ..job }) {
            self.timers.insert((job.until, slot.clone()));
            self.by_version.insert(job.version, key.clone());
            self.totals.count(key, &job, 1);
            self.charge(&job, 1);
            self.jobs.insert(key.clone(), job);
        }
        self.changed.insert(slot);
    }

    fn charge(&mut self, job: &Job, by: i32) {
        let cpus = by * job.place().1 as i32;
        for account in &job.accounts {
            let used = self.usage.entry(account.clone()).or_default();
            used.cpus = used.cpus.wrapping_add_signed(cpus);
            if self.spending.contains_key(account) {
                self.changed.insert(Slot::Spending(account.clone()));
            } else if used.cpus == 0 {
                self.usage.remove(account);
            }
        }
    }

    pub(super) fn tally(&mut self, organisation: &Name) -> &mut Tally {
        let has_room =
            self.tallies.len() < MOST_ACCOUNTS || self.tallies.contains_key(organisation);
        let name = if has_room { organisation.clone() } else { ALL_OTHERS.into() };
        self.changed.insert(Slot::Tally(name.clone()));
        self.tallies.entry(name).or_default()
    }

    /// By organisation, with its running jobs as far as they have got.
    pub fn statements(&self) -> impl Iterator<Item = (&Name, Tally)> {
        self.tallies.iter().map(|(organisation, tally)| {
            let starts = self.totals.starts.get(organisation).copied().unwrap_or_default();
            let cpu_seconds = tally.cpu_seconds + starts.cpu_seconds_until(self.now);
            (organisation, Tally { cpu_seconds, ..*tally })
        })
    }

    /// The CPUs of the running jobs and the starting ones.
    pub fn used(&self) -> u32 {
        self.totals.pools.values().map(|cpus| cpus.used).sum()
    }

    pub fn running(&self) -> u32 {
        self.totals.pools.values().map(|cpus| cpus.running).sum()
    }

    pub fn backlog(&self) -> Backlog {
        self.totals.backlog
    }

    /// The pools that take jobs, each with what its jobs use.
    pub fn rooms(&self, supply: &[Room]) -> Vec<Room> {
        let used = |(index, room): (usize, &Room)| Room {
            used: self.totals.in_room(supply, index).used,
            ..room.clone()
        };
        supply.iter().enumerate().map(used).collect()
    }

    /// The nodes that the jobs of one pool need, and how many of the `borrowed` ones that it holds have a
    /// job. A job cannot move, so those are kept even when there is room at home.
    pub fn need(&self, supply: &[Room], room: usize, borrowed: u32) -> (u32, u32) {
        let (cpus, nodes) = (self.totals.in_room(supply, room), |cpus: u32| {
            cpus.div_ceil(supply[room].machine.cpus)
        });
        let busy = nodes(cpus.running - cpus.at_home).min(borrowed);
        (nodes(cpus.used).max(busy + nodes(cpus.at_home)).min(limits::DEMAND), busy)
    }

    pub fn outlook(&self, supply: &[Room]) -> Outlook<'_> {
        let (usage, rooms) = (Cow::Borrowed(&self.usage), self.rooms(supply).into());
        Outlook { agreements: &self.agreements, usage, rooms }
    }

    pub fn load_on(&self, supply: &[Room]) -> Load {
        let limits = self.totals.limits;
        let until_limit = -limits.cpu_seconds_until(self.now) / (limits.cpus.max(1) as f64);
        Load {
            rooms: self.rooms(supply),
            ending: self.ending,
            jobs: self.totals.running,
            stay: self.usual_run.map_or(until_limit, |usual| usual.min(until_limit)),
            backlog: Some(self.totals.backlog),
        }
    }
}
