//! A site's agreements, and what each commitment has spent.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sublet_scenario::{Agreement, Limit, check_agreements};

use super::{Book, Slot};
use crate::{Account, Agreements, Micros, Name, Standing, Use, micros, seconds};

/// What one organisation may publish, so that it cannot take the room of all: agreements, and those
/// of them as a middleman.
const MOST_OF_ONE: (usize, usize) = (250, 25);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Published {
    /// With when it ends. `None` if it was withdrawn, or has ended.
    pub(super) current: Option<(Agreement, Option<Micros>)>,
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

fn key(agreement: &Agreement) -> (Name, Name) {
    (agreement.provider().into(), agreement.to.as_str().into())
}

impl Book {
    pub(super) fn spend(&mut self) {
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

    pub(super) fn drop_spending(&mut self, is_over: impl Fn(&Self, &Account) -> bool) {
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

    pub(super) fn begin_spending(&mut self, route: &[Standing]) {
        for step in route {
            if let Limit::Commitment { epoch, burst } = step.limit {
                let (periods, now) = ([epoch, burst].map(|budget| micros(budget.period)), self.now);
                let fresh = Spending { periods, spent: [0.0; 2], first_use: now, as_of: now };
                self.spending.entry(step.account.clone()).or_insert(fresh);
            }
        }
    }

    pub fn agreements(&self) -> &Arc<Agreements> {
        &self.agreements
    }

    /// A book to try changes on.
    pub fn only_agreements(&self) -> Self {
        Self { now: self.now, published: self.published.clone(), ..Self::default() }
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
