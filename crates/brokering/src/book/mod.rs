//! One site's agreements, its jobs, and what it has witnessed of other sites' jobs.

mod agreements;
mod claims;
mod job;
mod jobs;
mod moves;
mod totals;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::agreements::{Published, Spending};
use self::claims::Note;
pub use self::claims::{Claim, Contest};
pub use self::job::{Ending, Job, JobKey, LONGEST_NOTE, Phase};
pub use self::jobs::{Absence, LONGEST_WAIT, Submission};
pub use self::totals::Tally;
use self::totals::Totals;
use crate::{Account, Agreements, Micros, Name, State, Usage, seconds};

/// The seconds over which the pace of endings is averaged.
const PACE_SECONDS: f64 = 30.0;

/// Names a stored entry. Job ids are each organisation's own.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Slot {
    Job(Name, Name),
    Agreement(Name, Name),
    Spending(Account),
    Note(Name, Name),
    Tally(Name),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Job(Box<Job>),
    Agreement(Box<Published>),
    Spending(Spending),
    Note(Note),
    Tally(Tally),
}

#[derive(Debug, Clone, Default)]
pub struct Book {
    now: Micros,
    jobs: BTreeMap<JobKey, Job>,
    published: BTreeMap<(Name, Name), Published>,
    spending: BTreeMap<Account, Spending>,
    notes: BTreeMap<JobKey, Note>,
    tallies: BTreeMap<Name, Tally>,

    agreements: Arc<Agreements>,
    usage: Usage,
    totals: Totals,
    /// The ids that the site is asking its witnesses for, each with the number of the attempt.
    claims: BTreeMap<JobKey, u64>,
    /// Grows with each change to a job, and with each call that a broker may have counted as one.
    version: u64,
    by_version: BTreeMap<u64, JobKey>,
    timers: BTreeSet<(Micros, Slot)>,
    /// CPUs freed in a second, and the seconds that a job has run, lately.
    ending: f64,
    usual_run: Option<f64>,
    changed: BTreeSet<Slot>,
}

impl Book {
    pub fn load(&mut self, slot: Slot, entry: Entry) {
        match (slot.clone(), entry) {
            (Slot::Job(organisation, id), Entry::Job(job)) => {
                self.put(&(organisation, id), Some(*job))
            }
            (Slot::Agreement(provider, to), Entry::Agreement(published)) => {
                self.timers.extend(
                    published.current.as_ref().and_then(|(_, ends)| Some(((*ends)?, slot))),
                );
                self.published.insert((provider, to), *published);
            }
            (Slot::Spending(account), Entry::Spending(spending)) => {
                _ = self.spending.insert(account, spending)
            }
            (Slot::Note(organisation, id), Entry::Note(note)) => {
                self.put_note(&(organisation, id), note)
            }
            (Slot::Tally(organisation), Entry::Tally(tally)) => {
                _ = self.tallies.insert(organisation, tally)
            }
            _ => {}
        }
        self.changed.clear();
    }

    pub fn entry(&self, slot: &Slot) -> Option<Entry> {
        Some(match slot.clone() {
            Slot::Job(organisation, id) => {
                Entry::Job(self.jobs.get(&(organisation, id))?.clone().into())
            }
            Slot::Agreement(from, to) => {
                Entry::Agreement(self.published.get(&(from, to))?.clone().into())
            }
            Slot::Spending(account) => Entry::Spending(*self.spending.get(&account)?),
            Slot::Note(organisation, id) => {
                Entry::Note(self.notes.get(&(organisation, id))?.clone())
            }
            Slot::Tally(organisation) => Entry::Tally(*self.tallies.get(&organisation)?),
        })
    }

    /// The entries to store since this was last called.
    pub fn take_changes(&mut self) -> BTreeSet<Slot> {
        std::mem::take(&mut self.changed)
    }

    pub fn now(&self) -> Micros {
        self.now
    }

    pub fn next_wake(&self) -> Option<Micros> {
        self.timers.first().map(|(time, _)| *time)
    }

    /// Gives the jobs whose time ran out, and the agreements that ended.
    pub fn advance(&mut self, now: Micros) -> Vec<Slot> {
        let mut ended = Vec::new();
        while let Some((time, slot)) = self.timers.first().filter(|(time, _)| *time <= now).cloned()
        {
            self.timers.pop_first();
            self.accrue(time);
            let is_news = match slot.clone() {
                Slot::Job(organisation, id) => self.run_out(&(organisation, id)),
                Slot::Agreement(from, to) => self.withdraw(&from, &to),
                Slot::Note(organisation, id) => {
                    self.put_note(&(organisation, id), Note::new());
                    false
                }
                _ => false,
            };
            ended.extend(is_news.then_some(slot));
        }
        self.accrue(now);
        ended
    }

    fn accrue(&mut self, now: Micros) {
        self.ending *= 1.0 / (1.0 + seconds(now.saturating_sub(self.now)) / PACE_SECONDS);
        self.now = self.now.max(now);
        self.spend();
    }

    pub fn state(&self, capacity: u32) -> State<'_> {
        let free = capacity.saturating_sub(self.used());
        State { agreements: &self.agreements, usage: &self.usage, capacity, free }
    }
}
