//! What the workload managers of a federation are told, noted from outside its daemons.

use std::collections::BTreeMap;

use sublet_engines::replay::Work;
use sublet_ledger::{Assignment, Name, Token};
use sublet_results::{Happening, Tenure};

use crate::{Books, JobRecord, Outage, Roster};

pub struct Observer<'a> {
    roster: &'a Roster<'a>,
    held: Tenures,
    leaving: Tenures,
    demands: Vec<Vec<(f64, u32)>>,
}

#[derive(Clone)]
struct Tenures {
    all: Vec<Tenure>,
    /// For each site, by owner, node and token: those that it was last told of.
    open: Vec<BTreeMap<(usize, Name, Token), usize>>,
}

/// All that a verdict knows of a run.
#[derive(Debug, Clone, Default)]
pub struct Observation {
    pub tenures: Vec<Tenure>,
    /// The times for which a queue had lost a node, and its jobs could still run there.
    pub drains: Vec<Tenure>,
    /// By a workload's place, for those that are queues of jobs.
    pub jobs: BTreeMap<usize, JobRecord>,
    /// For each workload, its demand from each time on.
    pub demands: Vec<Vec<(f64, u32)>>,
    /// What the daemons' own accounts gained while the run was measured.
    pub books: Books,
    /// By a workload's place, for those that size themselves.
    pub work: BTreeMap<usize, Work>,
    /// The lines of the daemons' audit logs.
    pub decisions: Vec<Happening>,
    pub outages: Vec<Outage>,
    /// A broken promise that whoever ran it could see, and a workload manager cannot.
    pub breach: Option<String>,
    /// `None` in virtual time.
    pub lag: Option<Lag>,
}

/// How far a live run fell behind its script, in real seconds.
#[derive(Debug, Clone, Default)]
pub struct Lag {
    /// For each step, and then each event of a job, from when it was due until it was acknowledged. `None` if its site was away.
    pub steps: Vec<Option<f64>>,
    /// The longest that the machine kept a thread waiting that had nothing to do with any daemon.
    pub stall: f64,
}

impl Lag {
    pub fn mean(&self) -> f64 {
        self.steps.iter().flatten().fold(0.0, |sum, late| sum + late)
            / self.steps.iter().flatten().count().max(1) as f64
    }

    pub fn worst(&self) -> f64 {
        self.steps.iter().flatten().copied().fold(self.stall, f64::max)
    }
}

impl<'a> Observer<'a> {
    pub fn new(roster: &'a Roster<'a>) -> Self {
        let none =
            Tenures { all: Vec::new(), open: vec![BTreeMap::new(); roster.scenario.sites.len()] };
        Self {
            roster,
            held: none.clone(),
            leaving: none,
            demands: vec![Vec::new(); roster.workloads.len()],
        }
    }

    /// What the load asks for. A workload that sizes itself needs what its daemon decides instead.
    pub fn demand(&mut self, time: f64, site: usize, workload: &str, nodes: u32) {
        self.note_demand(time, site, workload, nodes, false);
    }

    pub fn decided_demand(&mut self, time: f64, site: usize, workload: &str, nodes: u32) {
        self.note_demand(time, site, workload, nodes, true);
    }

    fn note_demand(&mut self, time: f64, site: usize, name: &str, nodes: u32, is_decided: bool) {
        if let Some(workload) = self.roster.workload_at(site, name)
            && let member = &self.roster.workloads[workload]
            && (member.sizes_itself() || member.is_brokered) == is_decided
        {
            let (since, before) = self.demands[workload].last().copied().unwrap_or_default();
            self.demands[workload].extend((nodes != before).then_some((time.max(since), nodes)));
        }
    }

    /// All that a site's workloads hold from now on.
    pub fn told(&mut self, time: f64, site: usize, all: impl IntoIterator<Item = Assignment>) {
        let (leaving, held) = all.into_iter().partition(|told| told.is_leaving);
        self.held.told(self.roster, time, site, held);
        self.leaving.told(self.roster, time, site, leaving);
    }

    /// A site that is away tells its workloads nothing. They are taken to go on with what they had,
    /// and to lose a borrowed node when its owner gives it to another.
    pub fn finish(mut self, outages: Vec<Outage>) -> Observation {
        for outage in outages.iter().filter(|outage| outage.silences()) {
            let Some(away) = self.roster.site(&outage.fault.service) else { continue };
            let mut retaken = BTreeMap::<_, Vec<f64>>::new();
            for tenure in self.held.all.iter().filter(|next| outage.covers(next.held)) {
                retaken.entry((tenure.owner, tenure.node.clone())).or_default().push(tenure.held);
            }
            let is_its_lease = |tenure: &&mut Tenure| {
                self.roster.workloads[tenure.workload].home == away && tenure.owner != away
            };
            for lease in self.held.all.iter_mut().chain(&mut self.leaving.all).filter(is_its_lease)
            {
                let times = retaken.get(&(lease.owner, lease.node.clone())).into_iter().flatten();
                let first = times.copied().filter(|time| *time > lease.held).reduce(f64::min);
                first.into_iter().for_each(|time| lease.end_by(time));
            }
        }
        Observation {
            tenures: self.held.all,
            drains: self.leaving.all,
            demands: self.demands,
            outages,
            ..Default::default()
        }
    }
}

impl Tenures {
    fn told(&mut self, roster: &Roster<'_>, time: f64, site: usize, all: Vec<Assignment>) {
        let mut gone = std::mem::take(&mut self.open[site]);
        for Assignment { workload, owner, node, token, is_usable, is_leaving } in all {
            let is_usable = is_usable || is_leaving;
            let known = roster.workload_at(site, &workload).zip(roster.site(&owner));
            let Some((workload, owner)) = known else { continue };
            let key = (owner, node.clone(), token);
            let index = gone.remove(&key).unwrap_or_else(|| {
                let (usable, lost) = (Vec::new(), f64::INFINITY);
                self.all.push(Tenure { workload, owner, node, token, held: time, usable, lost });
                self.all.len() - 1
            });
            let usable = &mut self.all[index].usable;
            match usable.last_mut().filter(|[_, until]| until.is_infinite()) {
                Some([_, until]) if !is_usable => *until = time,
                None if is_usable => usable.push([time, f64::INFINITY]),
                _ => {}
            }
            self.open[site].insert(key, index);
        }
        gone.into_values().for_each(|index| self.all[index].end_by(time));
    }
}
