//! What a site has acknowledged, and must still know after a restart.

use std::collections::{BTreeMap, BTreeSet};

use sublet_brokering::{Book, Ending, JobKey, Phase};
use sublet_ledger::{JobReply, Ledger, Name, Reply, Workload};
use sublet_market::{Holding, Ticket};

use super::Inspector;
use crate::Origin;

#[derive(Default)]
pub(super) struct Promises {
    /// By workload: the last acknowledged demand, then any sent since.
    demands: BTreeMap<String, (Option<u32>, Vec<u32>)>,
    started_jobs: BTreeSet<JobKey>,
    /// Those whose site took them, and then had no nodes. They may come again.
    given_up_jobs: BTreeSet<JobKey>,
    /// The version of the book that has been searched for those.
    book_version: u64,
    /// By workload, the nodes that its quorum avoided when the site stopped with everything stored.
    avoided: BTreeMap<Name, Vec<String>>,
    /// The most that the market has ever told it was sold.
    pub sold: BTreeMap<Holding, u32>,
}

impl Promises {
    pub fn demand_sent(&mut self, workload: &str, nodes: u32) {
        self.demands.entry(workload.to_owned()).or_default().1.push(nodes);
    }

    pub fn follow_book(&mut self, book: &Book) {
        let changed = book.jobs_since(std::mem::replace(&mut self.book_version, book.version()));
        let given_up = changed.filter(|(.., job)| job.phase == Phase::Ended(Ending::Refused));
        self.given_up_jobs.extend(given_up.map(|(_, key, _)| key.clone()));
    }

    pub fn tickets_told(&mut self, tickets: &[Ticket]) {
        for Ticket { holding, .. } in tickets {
            let nodes = tickets
                .iter()
                .filter(|other| other.holding == *holding)
                .map(|other| other.nodes)
                .sum();
            if self.sold.get(holding) < Some(&nodes) {
                self.sold.insert(holding.clone(), nodes);
            }
        }
    }
}

fn avoided(workload: &Workload) -> Vec<String> {
    workload.mapping.avoided().map(Into::into).collect()
}

impl Inspector {
    pub(crate) fn replied(&mut self, site: usize, reply: Option<Reply>, origin: Origin) {
        let promises = self.promises.entry(site).or_default();
        match origin {
            Origin::Demand(workload, nodes) => {
                let (acknowledged, sent) = promises.demands.entry(workload).or_default();
                sent.remove(0);
                *acknowledged = reply.map_or(*acknowledged, |_| Some(nodes));
            }
            Origin::Job(key) if reply == Some(Reply::Job(Ok(JobReply::Submitted(true)))) => {
                let is_first = promises.started_jobs.insert(key.clone())
                    || promises.given_up_jobs.contains(&key);
                self.require(is_first, || format!("job twice: {} has started again", key.1));
            }
            _ => {}
        }
    }

    /// With the ledger, if all that it knew is on the disk.
    pub(crate) fn stopped(&mut self, site: usize, ledger: Option<&Ledger>) {
        let workloads = ledger.into_iter().flat_map(Ledger::workloads);
        let all = workloads.map(|workload| (workload.rank.workload.clone(), avoided(workload)));
        self.promises.entry(site).or_default().avoided = all.collect();
    }

    pub(crate) fn reopened(&mut self, site: usize, ledger: &Ledger) {
        let promises = self.promises.entry(site).or_default();
        promises.book_version = 0;
        promises.follow_book(ledger.book());
        for workload in ledger.workloads() {
            let (promises, name) =
                (self.promises.entry(site).or_default(), &workload.rank.workload);
            let remembers =
                promises.avoided.remove(name).is_none_or(|before| before == avoided(workload));
            let demand = if workload.spec.jobs {
                Some(workload.report.floor)
            } else {
                workload.report.nodes
            };
            let known = promises.demands.insert(name.to_string(), (demand, Vec::new()));
            // A workload that sizes itself changes its own demand.
            let is_sized = workload.spec.quorum.is_some() || workload.spec.queue.is_some();
            let is_kept = known.as_ref().is_none_or(|(acknowledged, sent)| {
                is_sized
                    || demand == *acknowledged
                    || demand.is_some_and(|nodes| sent.contains(&nodes))
            });
            self.require(is_kept, || format!("lost: {name} has {demand:?} after {known:?}"));
            self.require(remembers, || format!("forgotten: the nodes that {name} avoids"));
        }
    }
}
