//! The emulated batch clusters of one site, which play its logs on the nodes that its daemon gives them.
//!
//! At each instant a driver advances them, sends their reports until there is none, lets them
//! schedule, and begins again if that did anything.

use std::collections::BTreeMap;

use sublet_batch::{Cluster, Holding, NodeId, Record};
use sublet_engines::replay::{Action, Script, Step};
use sublet_ledger::{Assignment, Micros, Name, Need, Work, micros};

use crate::Roster;

/// Real seconds. A job that loses its node sooner was started on news that was already old.
const FALSE_START: f64 = 0.005;

/// What a cluster tells its site.
#[derive(Debug, Clone)]
pub struct NeedReport {
    /// Without its site.
    pub workload: String,
    pub need: Need,
    /// By owner and node.
    pub work: BTreeMap<(Name, Name), Work>,
}

struct Member<'a> {
    place: usize,
    cluster: Cluster<'a>,
    /// The CPUs at stake on each node, as last reported. `None` if its site knows nothing.
    reported: Option<Vec<(NodeId, u32)>>,
}

/// Times are model microseconds from the start of the script.
pub struct Clusters<'a> {
    roster: &'a Roster<'a>,
    members: Vec<Member<'a>>,
    /// The failures and repairs still to come, the next last. A cluster sees those for itself.
    failures: Vec<&'a Step>,
    deadline: Micros,
}

impl<'a> Clusters<'a> {
    /// `None` if the site has no queue of jobs. `speedup` is that of a run in real time.
    pub fn of(
        roster: &'a Roster<'a>,
        site: usize,
        script: &'a Script,
        speedup: Option<f64>,
    ) -> Option<Self> {
        let own = roster
            .workloads
            .iter()
            .enumerate()
            .filter(|(_, member)| member.home == site && !member.is_brokered);
        let members = own.filter_map(|(place, member)| {
            let mut cluster = Cluster::new(member.jobs.as_ref()?, micros(script.start));
            (cluster.keeps_every_run, cluster.false_start) =
                (true, micros(FALSE_START * speedup.unwrap_or(0.0)));
            Some(Member { place, cluster, reported: None })
        });
        let members: Vec<_> = members.collect();
        let failures =
            script.steps.iter().rev().filter(|step| matches!(step.action, Action::Node { .. }));
        (!members.is_empty()).then(|| Self {
            roster,
            members,
            failures: failures.collect(),
            deadline: micros(script.deadline()),
        })
    }

    /// `None` if nothing is due before the run must end.
    pub fn next_event(&self) -> Option<Micros> {
        let own = self.members.iter().filter_map(|member| member.cluster.next_event());
        let failure =
            self.failures.last().filter(|_| !self.is_done()).map(|step| micros(step.time));
        own.chain(failure).min().filter(|time| *time <= self.deadline)
    }

    pub fn is_done(&self) -> bool {
        self.members.iter().all(|member| member.cluster.is_done())
    }

    pub fn advance(&mut self, now: Micros) {
        self.members.iter_mut().for_each(|member| member.cluster.advance(now));
        while let Some(step) = self.failures.pop_if(|step| micros(step.time) <= now) {
            let Action::Node { node, up } = &step.action else { continue };
            for Member { cluster, .. } in &mut self.members {
                cluster
                    .jobs
                    .layout
                    .find(step.site, node)
                    .into_iter()
                    .for_each(|node| cluster.set_up(node, *up));
            }
        }
    }

    /// All that the site's workloads hold from now on.
    pub fn told(&mut self, all: &[Assignment]) {
        for Member { cluster, .. } in &mut self.members {
            let holding = |told: &Assignment| {
                let node = cluster.jobs.layout.find(self.roster.site(&told.owner)?, &told.node)?;
                let state = if told.is_usable { Holding::Usable } else { Holding::Coming };
                Some((node, if told.is_leaving { Holding::Leaving } else { state }))
            };
            let mut own: Vec<_> = all
                .iter()
                .filter(|told| *told.workload == *cluster.jobs.workload.name)
                .filter_map(holding)
                .collect();
            // A node that it has lost and gained again is listed twice, and still has its jobs.
            own.sort_by_key(|(node, holding)| (*node, *holding != Holding::Leaving));
            own.dedup_by_key(|(node, _)| *node);
            cluster.set_all(&own);
        }
    }

    /// Their site has restarted, and must be told again.
    pub fn forget_reports(&mut self) {
        self.members.iter_mut().for_each(|member| member.reported = None);
    }

    /// The site must have answered each by the next call.
    pub fn reports(&mut self) -> Vec<NeedReport> {
        let report = |Member { cluster, reported, .. }: &mut Member<'_>| {
            let is_news = cluster.next_need().is_some();
            let at_stake: Vec<_> =
                cluster.work().map(|(_, node, work)| (node, work.cpus)).collect();
            let named = |(site, node, work)| {
                ((self.roster.site_name(site).into(), cluster.jobs.layout.name(node).into()), work)
            };
            (reported.replace(at_stake) != *reported || is_news).then(|| NeedReport {
                workload: cluster.jobs.workload.name.clone(),
                need: cluster.need().clone(),
                work: cluster.work().map(named).collect(),
            })
        };
        self.members.iter_mut().filter_map(report).collect()
    }

    /// Says whether any made a pass.
    pub fn schedule(&mut self) -> bool {
        self.members.iter_mut().fold(false, |any, member| member.cluster.schedule() | any)
    }

    /// Each with its workload's place.
    pub fn into_records(self) -> impl Iterator<Item = (usize, Record)> {
        self.members.into_iter().map(|member| (member.place, member.cluster.into_record()))
    }
}
