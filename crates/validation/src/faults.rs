//! When an experiment's faults come and go.

use std::collections::BTreeMap;

use sublet_scenario::{Fault, FaultKind, quote, suggest};

use crate::{Error, Plan, Roster};

/// A fault, with its times in the script.
#[derive(Debug, Clone, PartialEq)]
pub struct Outage {
    pub fault: Fault,
    pub from: f64,
    pub until: f64,
}

impl Outage {
    /// Whether its daemon can neither hear nor tell its own workloads.
    pub fn silences(&self) -> bool {
        self.fault.kind != FaultKind::Cut
    }

    pub fn covers(&self, time: f64) -> bool {
        (self.from..=self.until).contains(&time)
    }
}

/// Gives the faults of a plan's experiment in order of time. `services` are those besides the sites.
pub fn schedule(roster: &Roster<'_>, plan: &Plan, services: &[&str]) -> Result<Vec<Outage>, Error> {
    let (mut faults, mut ends) = (roster.scenario.experiment.faults.clone(), BTreeMap::new());
    faults.sort_by(|a, b| a.at.total_cmp(&b.at));
    let outage = |fault: Fault| {
        let sites = roster.scenario.sites.iter().map(|site| &*site.name);
        let known: Vec<&str> =
            sites.chain(services.iter().copied().filter(|_| fault.peer.is_none())).collect();
        let mut names = [&fault.service].into_iter().chain(&fault.peer);
        let end = fault.end(plan.duration);
        Err(Error::Mismatch(match names.find(|name| !known.contains(&name.as_str())) {
            Some(name) => format!("the run has no {}; {}", quote(name), suggest(name, known)),
            _ if fault.at >= plan.duration => {
                format!("{fault} is past the end of the run; lengthen --duration")
            }
            _ if ends.insert(fault.target(), end).is_some_and(|last| last >= fault.at) => {
                format!("{fault} comes before its last fault is over; give that a shorter +LENGTH")
            }
            _ => {
                let [from, until] = [fault.at, end].map(|time| plan.script.start + time);
                return Ok(Outage { fault: fault.clone(), from, until });
            }
        }))
    };
    faults.into_iter().map(outage).collect()
}
