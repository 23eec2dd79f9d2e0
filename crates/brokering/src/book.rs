//! One site's agreements, and the jobs that it has admitted.
//!
//! Invariant: an id that has started is remembered for an hour after its job ends, so that no repeat
//! starts it again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sublet_scenario::{Agreement, Limit, check_agreements};

use crate::{
    Account, Agreements, Consumer, Load, Micros, Name, Refusal, State, Usage, Use, micros, seconds,
};

const REMEMBERED: Micros = 3_600_000_000;
const MOST_JOBS: usize = 1_000_000;
const MOST_ACCOUNTS: usize = 50_000;
/// What one organisation may publish, so that it cannot take the room of all: agreements, and those
/// of them as a middleman.
const MOST_OF_ONE: (usize, usize) = (250, 25);
/// The seconds over which the pace of endings is averaged.
const PACE_SECONDS: f64 = 30.0;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub consumer: Consumer,
    pub cpus: u32,
    pub time_limit: Micros,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub request: Request,
    accounts: Vec<Account>,
    pub running: bool,
    /// When it is freed or, once it has ended, forgotten.
    pub until: Micros,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Published {
    /// With when it ends. `None` if it was withdrawn, or has ended.
    current: Option<(Agreement, Option<Micros>)>,
    /// As the scenario file last had it. Only a change there overrides one made while running.
    filed: Option<Agreement>,
}

/// What a commitment has spent in its present epoch and burst.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Spending {
    periods: [Micros; 2],
    spent: [f64; 2],
    first_use: Micros,
    as_of: Micros,
}

/// Names a stored entry. Job ids are each organisation's own.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Slot {
    Job(Name, Name),
    Agreement(Name, Name),
    Spending(Account),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Job(Job),
    Agreement(Box<Published>),
    Spending(Spending),
}

#[derive(Debug, Clone, Default)]
pub struct Book {
    now: Micros,
    jobs: BTreeMap<(Name, Name), Job>,
    published: BTreeMap<(Name, Name), Published>,
    spending: BTreeMap<Account, Spending>,

    agreements: Arc<Agreements>,
    usage: Usage,
    used: u32,
    timers: BTreeSet<(Micros, Slot)>,
    /// CPUs freed in a second, lately.
    ending: f64,
    changed: BTreeSet<Slot>,
}

fn key(agreement: &Agreement) -> (Name, Name) {
    (agreement.provider().into(), agreement.to.as_str().into())
}

impl Book {
    pub fn load(&mut self, slot: Slot, entry: Entry) {
        match (slot.clone(), entry) {
            (Slot::Job(organisation, id), Entry::Job(job)) => {
                self.timers.insert((job.until, slot));
                if job.running {
                    self.charge(&job, true);
                }
                self.jobs.insert((organisation, id), job);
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
            _ => {}
        }
        self.changed.clear();
    }

    pub fn entry(&self, slot: &Slot) -> Option<Entry> {
        Some(match slot.clone() {
            Slot::Job(organisation, id) => Entry::Job(self.jobs.get(&(organisation, id))?.clone()),
            Slot::Agreement(from, to) => {
                Entry::Agreement(self.published.get(&(from, to))?.clone().into())
            }
            Slot::Spending(account) => Entry::Spending(*self.spending.get(&account)?),
        })
    }

    /// The entries to store since this was last called.
    pub fn take_changes(&mut self) -> BTreeSet<Slot> {
        std::mem::take(&mut self.changed)
    }

    pub fn next_wake(&self) -> Option<Micros> {
        self.timers.first().map(|(time, _)| *time)
    }

    /// Gives the jobs that reached their time limits and the agreements that ended.
    pub fn advance(&mut self, now: Micros) -> Vec<Slot> {
        let mut ended = Vec::new();
        while let Some((time, slot)) = self.timers.first().filter(|(time, _)| *time <= now).cloned()
        {
            self.timers.pop_first();
            self.accrue(time);
            match slot.clone() {
                Slot::Job(organisation, id) if self.finish(&organisation, &id) == Some(true) => {
                    ended.push(slot)
                }
                Slot::Job(organisation, id) => {
                    self.jobs.remove(&(organisation, id));
                    self.changed.insert(slot);
                }
                Slot::Agreement(from, to) if self.withdraw(&from, &to) => ended.push(slot),
                _ => {}
            }
        }
        self.accrue(now);
        ended
    }

    fn accrue(&mut self, now: Micros) {
        self.ending *= 1.0 / (1.0 + seconds(now.saturating_sub(self.now)) / PACE_SECONDS);
        self.now = self.now.max(now);
        for (account, spending) in &mut self.spending {
            let (used, now) =
                (self.usage.entry(account.clone()).or_default(), self.now.max(spending.as_of));
            for (spent, period) in spending.spent.iter_mut().zip(spending.periods) {
                let began = now - (now - spending.first_use) % period.max(1);
                *spent = if spending.as_of < began { 0.0 } else { *spent };
                *spent += f64::from(used.cpus) * seconds(now - began.max(spending.as_of));
            }
            (spending.as_of, used.spent) = (now, spending.spent);
        }
        self.drop_spending(|book, account| book.usage.get(account) == Some(&Use::default()));
    }

    fn drop_spending(&mut self, is_over: impl Fn(&Self, &Account) -> bool) {
        let over: Vec<Account> =
            self.spending.keys().filter(|account| is_over(self, account)).cloned().collect();
        for account in over {
            self.spending.remove(&account);
            if self.usage.get(&account).is_some_and(|used| used.cpus == 0) {
                self.usage.remove(&account);
            }
            self.usage.entry(account.clone()).and_modify(|used| used.spent = [0.0; 2]);
            self.changed.insert(Slot::Spending(account));
        }
    }

    pub fn state(&self, capacity: u32) -> State<'_> {
        let free = capacity.saturating_sub(self.used);
        State { agreements: &self.agreements, usage: &self.usage, capacity, free }
    }

    pub fn load_at(&self, capacity: u32) -> Load {
        Load { capacity, used: self.used, ending: self.ending }
    }

    pub fn used(&self) -> u32 {
        self.used
    }

    pub fn agreements(&self) -> &Arc<Agreements> {
        &self.agreements
    }

    /// Each with what is left of its lifetime.
    pub fn current(&self) -> impl Iterator<Item = Agreement> {
        self.published.values().filter_map(|record| record.current.clone()).map(
            |(mut agreement, ends)| {
                agreement.lifetime =
                    ends.map(|ends| seconds(ends.saturating_sub(self.now)).max(0.001));
                agreement
            },
        )
    }

    pub fn job(&self, organisation: &str, id: &str) -> Option<&Job> {
        self.jobs.get(&(organisation.into(), id.into()))
    }

    /// Says whether this started the job, or only repeats the call that did.
    pub fn start(&mut self, capacity: u32, id: &Name, request: Request) -> Result<bool, Refusal> {
        let key = (Name::from(request.consumer.organisation()), id.clone());
        match self.jobs.get(&key) {
            Some(job) if !job.running => return Err(Refusal::Ended),
            Some(job) if job.request == request => return Ok(false),
            Some(_) => return Err(Refusal::IdTaken),
            None if self.jobs.len() >= MOST_JOBS => {
                return Err(Refusal::TooMany(MOST_JOBS, "jobs"));
            }
            None => {}
        }
        let route = self.state(capacity).admit(&request.consumer, request.cpus)?;
        if self.usage.len() >= MOST_ACCOUNTS
            && route.iter().any(|step| !self.usage.contains_key(&step.account))
        {
            return Err(Refusal::TooMany(MOST_ACCOUNTS, "consumers' accounts"));
        }
        for step in &route {
            if let Limit::Commitment { epoch, burst } = step.limit {
                let (periods, now) = ([epoch, burst].map(|budget| micros(budget.period)), self.now);
                let fresh = Spending { periods, spent: [0.0; 2], first_use: now, as_of: now };
                self.spending.entry(step.account.clone()).or_insert(fresh);
            }
        }
        let (accounts, until) =
            (route.into_iter().map(|step| step.account).collect(), self.now + request.time_limit);
        let (job, slot) = (
            Job { request, accounts, running: true, until },
            Slot::Job(key.0.clone(), key.1.clone()),
        );
        self.charge(&job, true);
        self.timers.insert((until, slot.clone()));
        self.changed.insert(slot);
        self.jobs.insert(key, job);
        Ok(true)
    }

    /// Says whether it was still running. `None` if it is unknown.
    pub fn finish(&mut self, organisation: &str, id: &str) -> Option<bool> {
        let (key, now) = ((Name::from(organisation), Name::from(id)), self.now);
        let job = self.jobs.get_mut(&key)?;
        if !job.running {
            return Some(false);
        }
        let (was, slot) = (job.clone(), Slot::Job(key.0, key.1));
        (job.running, job.until, job.accounts) = (false, now + REMEMBERED, Vec::new());
        self.timers.remove(&(was.until, slot.clone()));
        self.timers.insert((now + REMEMBERED, slot.clone()));
        self.changed.insert(slot);
        self.charge(&was, false);
        self.ending += f64::from(was.request.cpus) / PACE_SECONDS;
        Some(true)
    }

    fn charge(&mut self, job: &Job, starts: bool) {
        let by = |cpus: u32| if starts { cpus + job.request.cpus } else { cpus - job.request.cpus };
        self.used = by(self.used);
        for account in &job.accounts {
            let used = self.usage.entry(account.clone()).or_default();
            used.cpus = by(used.cpus);
            if self.spending.contains_key(account) {
                self.changed.insert(Slot::Spending(account.clone()));
            } else if used.cpus == 0 {
                self.usage.remove(account);
            }
        }
    }

    /// Adds an agreement, or changes the one between its two parties. Running jobs stay.
    pub fn publish(&mut self, agreement: Agreement) -> Result<(), String> {
        let others = self
            .agreements
            .iter()
            .filter(|other| (other.provider(), &other.to) != (agreement.provider(), &agreement.to));
        let all: Vec<_> = others.chain([&agreement]).collect();
        let own = || {
            all.iter()
                .filter(|other| other.divider().is_some() && other.divider() == agreement.divider())
        };
        if own().count() > MOST_OF_ONE.0
            || own().filter(|other| other.from.is_some()).count() > MOST_OF_ONE.1
        {
            let (most, passed) = MOST_OF_ONE;
            return Err(format!(
                "an organisation may publish {most} agreements, {passed} of them with `from`; use `*`"
            ));
        }
        check_agreements(all).map_err(|(_, fault)| fault)?;
        self.set(key(&agreement), Some(agreement));
        self.reindex();
        Ok(())
    }

    /// Says whether there was such an agreement.
    pub fn withdraw(&mut self, provider: &str, to: &str) -> bool {
        let key = (provider.into(), to.into());
        let held = self.published.get(&key).is_some_and(|record| record.current.is_some());
        if held {
            self.set(key, None);
            self.reindex();
        }
        held
    }

    /// Takes what has changed in the scenario file. If that does not fit with what was published
    /// while running, the file prevails over the provider at fault, and the fault is given.
    pub fn file(&mut self, agreements: &[Agreement]) -> Option<String> {
        let filed: BTreeMap<_, _> =
            agreements.iter().map(|other| (key(other), other.clone())).collect();
        let keys: BTreeSet<_> = self.published.keys().chain(filed.keys()).cloned().collect();
        for key in keys.iter().cloned() {
            let new = filed.get(&key).cloned();
            if std::mem::replace(
                &mut self.published.entry(key.clone()).or_default().filed,
                new.clone(),
            ) != new
            {
                self.set(key, new);
            }
        }
        let mut first_fault = None;
        // Each round sets one provider back. A cycle may need all of them to be.
        let mut set_back = BTreeSet::new();
        loop {
            let current: Vec<_> = self
                .published
                .values()
                .filter_map(|record| Some(&record.current.as_ref()?.0))
                .collect();
            let Err((index, fault)) = check_agreements(current.iter().copied()) else { break };
            let provider = Name::from(current[index].provider());
            let is_new = set_back.insert(provider.clone());
            for key in keys.iter().filter(|key| key.0 == provider || !is_new) {
                self.set(key.clone(), filed.get(key).cloned());
            }
            first_fault.get_or_insert(fault);
            if !is_new {
                break;
            }
        }
        self.reindex();
        first_fault
    }

    fn set(&mut self, key: (Name, Name), agreement: Option<Agreement>) {
        let slot = Slot::Agreement(key.0.clone(), key.1.clone());
        let ends = agreement
            .as_ref()
            .and_then(|agreement| agreement.lifetime)
            .map(|lifetime| self.now + micros(lifetime));
        let published = self.published.entry(key.clone()).or_default();
        if let Some((_, Some(before))) =
            std::mem::replace(&mut published.current, agreement.map(|agreement| (agreement, ends)))
        {
            self.timers.remove(&(before, slot.clone()));
        }
        if *published == Published::default() {
            self.published.remove(&key);
        }
        self.timers.extend(ends.map(|ends| (ends, slot.clone())));
        self.changed.insert(slot);
    }

    fn reindex(&mut self) {
        let current =
            self.published.values().filter_map(|entry| Some(entry.current.as_ref()?.0.clone()));
        self.agreements = Arc::new(current.collect());
        // Under other periods a commitment starts afresh.
        self.drop_spending(|book, account| {
            match book.agreements.governing(account).map(|agreement| agreement.limit) {
                Some(Limit::Commitment { epoch, burst }) => {
                    book.spending[account].periods
                        != [epoch, burst].map(|budget| micros(budget.period))
                }
                _ => true,
            }
        });
    }
}
