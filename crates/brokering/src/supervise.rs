//! When to start a broker, and when to retire one.

use std::collections::BTreeMap;

use crate::{BrokerEntry, Name};

/// The rest must be this far below their limits before one is retired, or it would soon be back.
const RETIRE_BELOW: f64 = 0.7;
/// With this many faults a broker that still registers is taken to be overloaded.
const MANY_FAULTS: u32 = 3;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub fewest: u32,
    pub most: u32,
    pub clients_each: u32,
    /// Placements in a second.
    pub load_each: f64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    Start { name: String, reason: String },
    Retire { name: String, reason: String },
}

/// One step towards enough brokers. Only those named `prefix` and a number are ever retired.
pub fn supervise(
    brokers: &BTreeMap<Name, BrokerEntry>,
    limits: Limits,
    prefix: &str,
) -> Option<Action> {
    let clients: u32 = brokers.values().map(|broker| broker.clients).sum();
    let load: f64 = brokers.values().map(|broker| broker.load).sum();
    let faults = brokers.values().fold(0, |sum, broker| broker.faults.saturating_add(sum));
    let sound =
        brokers.values().filter(|broker| !broker.suspect && broker.faults < MANY_FAULTS).count()
            as u32;
    let needed = (f64::from(clients) / f64::from(limits.clients_each)).max(load / limits.load_each);
    let reason = format!(
        "{sound} sound brokers have {clients} clients, {load:.0} placements a second and {faults} faults"
    );
    let names =
        (1..=limits.most.max(brokers.len() as u32) + 1).map(|number| format!("{prefix}{number}"));
    let (own, unused): (Vec<_>, Vec<_>) =
        names.partition(|name| brokers.contains_key(name.as_str()));
    let all = brokers.len() as u32;
    if all < limits.most && (sound < limits.fewest || f64::from(sound) < needed) {
        return Some(Action::Start { name: unused.into_iter().next()?, reason });
    }
    let spare =
        sound > limits.fewest && faults == 0 && needed <= RETIRE_BELOW * f64::from(sound - 1);
    let name = own.into_iter().rev().min_by_key(|name| brokers[name.as_str()].clients)?;
    (spare || all > limits.most).then_some(Action::Retire { name, reason })
}
