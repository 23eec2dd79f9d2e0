//! What must hold at every step, and what must hold once faults have stopped.
//!
//! The inspector judges by what hooks are told, what callers are answered and what the scenario says.
//! A fault begins with the word for its kind, such as "two users" or "money".

mod machines;
mod money;
mod policy;
mod promises;
mod rest;

use sublet_ledger::{Command, Config, Event, Ledger, Name, Output};

use self::machines::Machines;
use self::promises::Promises;
use crate::Origin;

#[derive(Default)]
pub struct Inspector {
    /// The first that it has seen.
    pub fault: Option<String>,
    machines: Machines,
    /// By the index of the site.
    promises: std::collections::BTreeMap<usize, Promises>,
}

impl Inspector {
    pub fn require(&mut self, holds: bool, fault: impl FnOnce() -> String) {
        if !holds && self.fault.is_none() {
            self.fault = Some(fault());
        }
    }

    fn note(&mut self, fault: Option<String>) {
        self.fault = self.fault.take().or(fault);
    }

    pub(crate) fn event_sent(&mut self, site: usize, event: &Event, origin: &Origin) {
        let promises = self.promises.entry(site).or_default();
        match (event, origin) {
            (_, Origin::Demand(workload, nodes)) => promises.demand_sent(workload, *nodes),
            (Event::Command(Command::SetTickets(tickets)), _) => promises.tickets_told(tickets),
            _ => {}
        }
    }

    /// `config` is the scenario as its operator wrote it.
    pub(crate) fn stepped(
        &mut self,
        site: usize,
        ledger: &Ledger,
        config: &Config,
        output: &Output,
    ) {
        if output.sync {
            let promises = self.promises.entry(site).or_default();
            promises.follow_book(ledger.book());
            let fault = policy::bad_loan(ledger, config, output, promises)
                .or_else(|| policy::bad_job(ledger, output))
                .or_else(|| policy::bad_placement(ledger));
            self.note(fault);
        }
    }

    pub(crate) fn forget_promises(&mut self, site: usize) {
        self.promises.remove(&site);
    }

    pub(crate) fn lost_records(&mut self, site: usize, name: &Name, is_known: bool) {
        self.forget_promises(site);
        self.machines.lost_records(name, is_known);
    }
}
