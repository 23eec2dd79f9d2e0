//! A registry's brokers, and which client uses which.

use std::collections::BTreeMap;

use crate::{Micros, Name};

/// A client that its broker has not seen for this long no longer counts.
const CLIENT_LIFETIME: Micros = 30_000_000;
const FAULT_MEMORY: Micros = 60_000_000;
const MOST_CLIENTS: usize = 100_000;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct BrokerEntry {
    pub address: String,
    /// Placements in a second.
    pub load: f64,
    pub clients: u32,
    /// Reports of faults that have come with under a minute between them.
    pub faults: u32,
    /// A fault was reported, and it has not been heard from since.
    pub suspect: bool,
    pub heard: Micros,
    pub last_fault: Micros,
}

#[derive(Debug, Clone, Default)]
pub struct Directory {
    pub brokers: BTreeMap<Name, BrokerEntry>,
    /// Each client's broker, and when that was last known.
    clients: BTreeMap<Name, (Name, Micros)>,
}

impl Directory {
    pub fn lapse(&mut self, now: Micros, lifetime: Micros) {
        self.brokers.retain(|_, broker| now <= broker.heard + lifetime);
        self.clients.retain(|_, (broker, seen)| {
            now <= *seen + CLIENT_LIFETIME && self.brokers.contains_key(broker)
        });
        for broker in self.brokers.values_mut() {
            broker.clients = 0;
            broker.faults = if now > broker.last_fault + FAULT_MEMORY { 0 } else { broker.faults };
        }
        for (broker, _) in self.clients.values() {
            self.brokers.entry(broker.clone()).and_modify(|broker| broker.clients += 1);
        }
    }

    /// A broker names the clients that it has served, so every registry knows them all.
    pub fn register(
        &mut self,
        now: Micros,
        name: &Name,
        address: String,
        load: f64,
        clients: &[Name],
    ) {
        let broker = self.brokers.entry(name.clone()).or_default();
        (broker.address, broker.load, broker.heard, broker.suspect) = (address, load, now, false);
        for client in clients {
            if self.clients.get(client).is_none_or(|(broker, _)| broker == name) {
                self.assign(now, client, name);
            }
        }
    }

    pub fn report_fault(&mut self, now: Micros, name: &str) {
        if let Some(broker) = self.brokers.get_mut(name) {
            (broker.suspect, broker.faults, broker.last_fault) =
                (true, broker.faults.saturating_add(1), now);
        }
    }

    /// The broker with the fewest clients, and then the least load; or, given a chance from 0 up to
    /// 1, any. The client counts at once, so that many which arrive together still spread evenly.
    pub fn pick(
        &mut self,
        now: Micros,
        client: &Name,
        avoid: &[String],
        chance: Option<f64>,
    ) -> Option<Name> {
        self.unassign(client);
        let mut open: Vec<_> = self
            .brokers
            .iter()
            .filter(|(name, _)| !avoid.iter().any(|avoided| **avoided == ***name))
            .collect();
        if open.iter().any(|(_, broker)| !broker.suspect) {
            open.retain(|(_, broker)| !broker.suspect);
        }
        let picked = match chance {
            Some(chance) => open.get((chance * open.len() as f64) as usize),
            None => open
                .iter()
                .min_by(|a, b| a.1.clients.cmp(&b.1.clients).then(a.1.load.total_cmp(&b.1.load))),
        };
        let name = picked?.0.clone();
        self.assign(now, client, &name);
        Some(name)
    }

    fn assign(&mut self, now: Micros, client: &Name, broker: &Name) {
        self.unassign(client);
        if self.clients.len() < MOST_CLIENTS {
            self.clients.insert(client.clone(), (broker.clone(), now));
            self.brokers.entry(broker.clone()).and_modify(|broker| broker.clients += 1);
        }
    }

    fn unassign(&mut self, client: &Name) {
        if let Some((broker, _)) = self.clients.remove(client) {
            self.brokers
                .entry(broker)
                .and_modify(|broker| broker.clients = broker.clients.saturating_sub(1));
        }
    }
}
