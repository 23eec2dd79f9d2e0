//! Jobs that brokers send. They run on the nodes of one workload, whose demand follows them.
//!
//! So jobs and leases draw on the same nodes: one that is lent is not offered, one that the workload
//! has borrowed is, and one that jobs need is not lent.

use sublet_brokering::{Book, Request, Slot};
use sublet_scenario::{Agreement, limits, quote};

use crate::{Decision, Key, Ledger, Name, Rejection, Reply};

fn parties(provider: &str, to: &str) -> String {
    format!("{} and {to}", if provider.is_empty() { "the site" } else { provider })
}

impl Ledger {
    pub fn book(&self) -> &Book {
        &self.book
    }

    pub fn takes_jobs(&self) -> bool {
        self.job_workload.is_some()
    }

    /// The CPUs of the nodes that the job workload holds, or could take at once.
    pub fn job_capacity(&self) -> u32 {
        let Some(workload) = self.job_workload.as_ref().and_then(|it| self.workloads.get(it))
        else {
            return 0;
        };
        let pool = &self.pools[&workload.pool];
        let idle = self.knows_demand(pool).map_or(0, |()| pool.supply().idle);
        let open = !self.site.drained && !self.site.observing && pool.adopting == 0;
        if open { (workload.held() + idle).saturating_mul(pool.spec.node_cpus()) } else { 0 }
    }

    pub(crate) fn check_filed(&self, agreements: &[Agreement]) -> Result<(), Rejection> {
        let remedy = "that counts agreements made while running, and the old file stays in force";
        let fault = self.book.clone().file(agreements);
        fault.map_or(Ok(()), |fault| Err(Rejection::Agreement(format!("{fault} ({remedy})"))))
    }

    pub(crate) fn configure_jobs(&mut self) {
        let site = self.config.site.clone();
        let workload = site.workloads.iter().find(|workload| workload.jobs);
        self.job_workload = workload.map(|workload| workload.name.as_str().into());
        self.advance_jobs();
        if let Some(fault) = self.book.file(&site.agreements) {
            let reason =
                format!("agreements made while running give way to the file's, since {fault}");
            self.log(Decision::new("fault", reason));
        }
    }

    pub(crate) fn advance_jobs(&mut self) {
        for ended in self.book.advance(self.now) {
            self.log(match ended {
                Slot::Job(organisation, id) => Decision::new(
                    "free-job",
                    format!("{id} of {organisation} reached its time limit"),
                ),
                Slot::Agreement(provider, to) => Decision::new(
                    "withdraw",
                    format!("the agreement of {} ended", parties(&provider, &to)),
                ),
                Slot::Spending(_) => continue,
            });
        }
    }

    pub(crate) fn start_job(&mut self, id: &Name, request: Request) -> Result<Reply, Rejection> {
        self.job_workload.as_ref().ok_or(Rejection::NoJobs)?;
        let job = format!("{id} of {}, on {} CPUs", request.consumer, request.cpus);
        // Timers may just have changed what is idle.
        self.follow_jobs();
        self.settle();
        let outcome = self.book.start(self.job_capacity(), id, request);
        match &outcome {
            Ok(true) => self.log(Decision::new("start-job", job)),
            Ok(false) => {}
            Err(refusal) => self.log(Decision::new("refuse-job", format!("{job}: {refusal}"))),
        }
        Ok(Reply::Job(outcome))
    }

    pub(crate) fn finish_job(&mut self, organisation: &str, id: &str) -> Result<(), Rejection> {
        let remedy = "name the site that started it, and its organisation".to_owned();
        let unknown = Rejection::Unknown { kind: "job", name: quote(id), remedy };
        if self.book.finish(organisation, id).ok_or(unknown)? {
            self.log(Decision::new("finish-job", format!("{id} of {organisation}")));
        }
        Ok(())
    }

    pub(crate) fn publish_agreement(&mut self, agreement: Agreement) -> Result<(), Rejection> {
        self.job_workload.as_ref().ok_or(Rejection::NoJobs)?;
        let parties = parties(agreement.provider(), &agreement.to);
        let reason = format!("the agreement of {parties} is {:?}", agreement.limit);
        self.book.publish(agreement).map_err(Rejection::Agreement)?;
        self.log(Decision::new("publish", reason));
        Ok(())
    }

    pub(crate) fn withdraw_agreement(&mut self, provider: &str, to: &str) {
        if self.book.withdraw(provider, to) {
            let reason = format!("the agreement of {} is withdrawn", parties(provider, to));
            self.log(Decision::new("withdraw", reason));
        }
    }

    pub(crate) fn report_demand(&mut self, name: &Name, nodes: u32) {
        match self.workloads.get_mut(name).filter(|_| self.job_workload.as_ref() == Some(name)) {
            Some(workload) => {
                workload.demand.floor = nodes;
                self.store(Key::Demand(name.clone()));
                self.follow_jobs();
            }
            None => self.set_demand(name, nodes),
        }
    }

    /// Stores what has changed in the book, and asks for the nodes that its jobs need.
    pub(crate) fn follow_jobs(&mut self) {
        self.book.take_changes().into_iter().for_each(|slot| self.store(Key::Book(slot)));
        let Some(name) = self.job_workload.clone() else { return };
        let workload = &self.workloads[&name];
        let needed = self.book.used().div_ceil(self.pools[&workload.pool].spec.node_cpus());
        let nodes = needed.max(workload.demand.floor).min(limits::DEMAND);
        if workload.demand.nodes != Some(nodes) {
            self.set_demand(&name, nodes);
        }
    }
}
