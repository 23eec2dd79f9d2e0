//! Jobs that brokers send. They run on the nodes of one workload, whose demand follows them.
//!
//! So jobs and leases draw on the same nodes: one that is lent is not offered, one that the workload
//! has borrowed is, and one that jobs need is not lent.

use sublet_brokering::{Book, Entry, Request, Slot};
use sublet_scenario::{Agreement, Site, quote};

use crate::context::Context;
use crate::{CommandError, Decision, Key, Name, Reply};

fn agreement_of(provider: &str, to: &str) -> String {
    format!("the agreement of {} and {to}", if provider.is_empty() { "the site" } else { provider })
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Jobs {
    book: Book,
    workload: Option<Name>,
}

impl Jobs {
    pub fn book(&self) -> &Book {
        &self.book
    }

    /// The workload on whose nodes jobs run.
    pub fn workload(&self) -> Result<&Name, CommandError> {
        self.workload.as_ref().ok_or(CommandError::NoJobs)
    }

    pub fn load(&mut self, slot: Slot, entry: Entry) {
        self.book.load(slot, entry);
    }

    pub fn store_changes(&mut self, context: &mut Context) {
        self.book.take_changes().into_iter().for_each(|slot| context.store(Key::Book(slot)));
    }

    /// Whether a file's agreements fit with those that were made while running.
    pub fn check(&self, site: &Site) -> Result<(), CommandError> {
        let remedy = "that counts agreements made while running, and the old file stays in force";
        let fault = self.book.clone().file(&site.agreements);
        fault.map_or(Ok(()), |fault| Err(CommandError::Agreement(format!("{fault} ({remedy})"))))
    }

    pub fn configure(&mut self, context: &mut Context, site: &Site) {
        let workload = site.workloads.iter().find(|workload| workload.jobs);
        self.workload = workload.map(|workload| workload.name.as_str().into());
        self.advance(context);
        if let Some(fault) = self.book.file(&site.agreements) {
            let reason =
                format!("agreements made while running give way to the file's, since {fault}");
            context.log(Decision::new("fault", reason));
        }
    }

    pub fn advance(&mut self, context: &mut Context) {
        for ended in self.book.advance(context.now) {
            let (action, reason) = match ended {
                Slot::Job(organisation, id) => {
                    ("free-job", format!("{id} of {organisation} reached its time limit"))
                }
                Slot::Agreement(from, to) => ("withdraw", agreement_of(&from, &to) + " ended"),
                Slot::Spending(_) => continue,
            };
            context.log(Decision::new(action, reason));
        }
    }

    pub fn start(
        &mut self,
        context: &mut Context,
        capacity: u32,
        id: &Name,
        request: Request,
    ) -> Reply {
        let job = format!("{id} of {}, on {} CPUs", request.consumer, request.cpus);
        let outcome = self.book.start(capacity, id, request);
        match &outcome {
            Ok(true) => context.log(Decision::new("start-job", job)),
            Ok(false) => {}
            Err(refusal) => context.log(Decision::new("refuse-job", format!("{job}: {refusal}"))),
        }
        Reply::Job(outcome)
    }

    pub fn finish(
        &mut self,
        context: &mut Context,
        organisation: &str,
        id: &str,
    ) -> Result<(), CommandError> {
        let remedy = "name the site that started it, and its organisation".to_owned();
        let unknown = CommandError::Unknown { kind: "job", name: quote(id), remedy };
        if self.book.finish(organisation, id).ok_or(unknown)? {
            context.log(Decision::new("finish-job", format!("{id} of {organisation}")));
        }
        Ok(())
    }

    pub fn publish(
        &mut self,
        context: &mut Context,
        agreement: Agreement,
    ) -> Result<(), CommandError> {
        self.workload()?;
        let reason = format!(
            "{} is {:?}",
            agreement_of(agreement.provider(), &agreement.to),
            agreement.limit
        );
        self.book.publish(agreement).map_err(CommandError::Agreement)?;
        context.log(Decision::new("publish", reason));
        Ok(())
    }

    pub fn withdraw(&mut self, context: &mut Context, provider: &str, to: &str) {
        if self.book.withdraw(provider, to) {
            context.log(Decision::new("withdraw", agreement_of(provider, to) + " is withdrawn"));
        }
    }
}
