//! A cluster's state, and what happens to it from outside: time passes, and nodes come and go.

mod need;
mod schedule;

use std::collections::BTreeSet;

use sublet_policy::{Need, Work};
use sublet_scenario::units::{Micros, micros};

use crate::machines::{Machines, State};
use crate::queue::Queue;
use crate::{Finish, JobRun, Jobs, NodeId, Record};

/// What a cluster is told of a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holding {
    Coming,
    Usable,
    /// It has been taken away, and its jobs may go on until they end or it is gone.
    Leaving,
    Gone,
}

#[derive(Debug, Default)]
struct Running {
    job: u32,
    start: Micros,
    end: Micros,
    expected_end: Micros,
    /// Each with its site and its CPUs.
    nodes: Vec<(usize, NodeId, u32)>,
    may_leave: bool,
}

#[derive(Debug)]
pub struct Cluster<'a> {
    pub jobs: &'a Jobs<'a>,
    /// The driver's time at which the log begins.
    origin: Micros,
    now: Micros,
    submitted: usize,
    finished: usize,
    queue: Queue,
    machines: Machines,
    /// Home nodes that have failed.
    down: u32,
    running: Vec<Running>,
    vacant: Vec<usize>,
    /// These two hold places in `running`, by when each ends and is expected to.
    ends: BTreeSet<(Micros, usize)>,
    expected_ends: BTreeSet<(Micros, usize)>,
    /// Leaving nodes that have become empty.
    freed: Vec<NodeId>,
    /// When the scheduler next has reason to run.
    pass_due: Option<Micros>,
    last_pass: Option<Micros>,
    /// Since when its queue has waited for home nodes that others hold.
    missing_since: Option<Micros>,
    /// When a home node that is being set up should no longer be counted on.
    gives_up_at: Option<Micros>,
    told: Need,
    draft: Need,
    /// Whether what it would borrow must be worked out anew, and whether anything else must.
    are_blocks_stale: bool,
    is_need_stale: bool,
    record: Record,
    pub keeps_every_run: bool,
    /// A run that loses its node within this time is taken never to have begun.
    pub false_start: Micros,
}

impl<'a> Cluster<'a> {
    pub fn new(jobs: &'a Jobs<'a>, origin: Micros) -> Self {
        let (running, vacant, ends, expected_ends, freed, told, draft) = Default::default();
        let (pass_due, last_pass, missing_since, gives_up_at) = Default::default();
        Self {
            jobs,
            origin,
            now: 0,
            submitted: 0,
            finished: 0,
            queue: Queue::new(jobs),
            machines: Machines::new(&jobs.layout, jobs.node_cpus),
            down: 0,
            running,
            vacant,
            ends,
            expected_ends,
            freed,
            pass_due,
            last_pass,
            missing_since,
            gives_up_at,
            told,
            draft,
            are_blocks_stale: false,
            is_need_stale: false,
            record: Record { finishes: vec![None; jobs.all.len()], runs: Vec::new() },
            keeps_every_run: false,
            false_start: 0,
        }
    }

    pub fn now(&self) -> Micros {
        self.now
    }

    /// When it must next be advanced, if nothing happens to it.
    pub fn next_event(&self) -> Option<Micros> {
        let submission = self.jobs.all.get(self.submitted).map(|job| self.origin + job.submitted);
        let end = self.ends.first().map(|(end, _)| *end);
        [submission, end, self.pass_due, self.gives_up_at].into_iter().flatten().min()
    }

    /// How many jobs have.
    pub fn finished(&self) -> usize {
        self.finished
    }

    pub fn is_done(&self) -> bool {
        self.finished == self.jobs.all.len()
    }

    pub fn into_record(self) -> Record {
        self.record
    }

    /// Ends the jobs that are due, and then submits those that are.
    pub fn advance(&mut self, now: Micros) {
        self.now = self.now.max(now);
        while let Some(&(end, place)) = self.ends.first().filter(|(end, _)| *end <= self.now) {
            self.stop(place, end, false);
        }
        while let Some(job) =
            self.jobs.all.get(self.submitted).filter(|job| self.origin + job.submitted <= self.now)
        {
            self.queue.add(self.submitted as u32, job.expected, job.may_leave);
            self.submitted += 1;
            self.note_change();
        }
        if self.gives_up_at.take_if(|time| *time <= self.now).is_some() {
            self.note_change();
        }
    }

    fn note_change(&mut self) {
        self.is_need_stale = true;
        if self.pass_due.is_some() || self.queue.is_empty() {
            return;
        }
        let every = micros(self.jobs.terms.schedule_every).max(1);
        let tick = self.origin + self.now.saturating_sub(self.origin).div_ceil(every) * every;
        self.pass_due =
            Some(if self.last_pass == Some(self.now) { self.now } else { tick.max(self.now) });
    }

    /// Jobs on a node that is gone are killed.
    pub fn set(&mut self, node: NodeId, holding: Holding) {
        let site = self.jobs.layout.site_of(node);
        let before = self.machines.node(site, node);
        let state = match (holding, before.state) {
            (Holding::Coming, State::Coming(_)) => return,
            (Holding::Coming, _) if before.used == 0 => {
                let costs = &self.jobs.workload.costs;
                State::Coming(self.now + micros(costs.move_time(site != self.jobs.home, false)))
            }
            (Holding::Usable, _) => State::Usable,
            (Holding::Coming | Holding::Leaving, _) if before.used > 0 => State::Leaving,
            _ => State::Absent,
        };
        if state == before.state {
            return;
        }
        if state == State::Absent && before.used > 0 {
            let is_on_it =
                |place: &usize| self.running[*place].nodes.iter().any(|(_, used, _)| *used == node);
            let victims: Vec<usize> =
                self.ends.iter().map(|(_, place)| *place).filter(is_on_it).collect();
            victims.into_iter().for_each(|place| self.stop(place, self.now, true));
            self.freed.retain(|freed| *freed != node);
        }
        self.machines.edit(site, node, |node| node.state = state);
        self.note_change();
    }

    /// Applies a list of all that it has, in order of node.
    pub fn set_all(&mut self, holdings: &[(NodeId, Holding)]) {
        let is_gone =
            |node: &NodeId| holdings.binary_search_by_key(node, |(held, _)| *held).is_err();
        let gone: Vec<NodeId> =
            self.machines.present().map(|(_, node, _)| node).filter(is_gone).collect();
        gone.into_iter().for_each(|node| self.set(node, Holding::Gone));
        holdings.iter().for_each(|(node, holding)| self.set(*node, *holding));
        self.freed.clear();
    }

    /// A node of its pool fails or returns, whoever holds it.
    pub fn set_up(&mut self, node: NodeId, is_up: bool) {
        if self.jobs.layout.site_of(node) == self.jobs.home {
            self.down = self.down.saturating_add_signed(if is_up { -1 } else { 1 });
            self.note_change();
        }
        if !is_up {
            self.set(node, Holding::Gone);
        }
    }

    /// A leaving node whose last job has ended.
    pub fn take_freed(&mut self) -> Option<NodeId> {
        self.freed.pop()
    }

    pub fn work_on(&self, site: usize, node: NodeId, now: Micros) -> Option<Work> {
        self.machines.node(site, node).work(now)
    }

    /// Every node that has a job, with its site.
    pub fn work(&self) -> impl Iterator<Item = (usize, NodeId, Work)> {
        self.machines
            .present()
            .filter_map(|(site, id, node)| Some((site, id, node.work(self.now)?)))
    }

    /// Each lender at which it holds nodes, with how many of them have no job.
    pub fn spare_elsewhere(&self) -> impl Iterator<Item = (usize, u32)> {
        self.lenders().map(|site| (site, self.machines.shares[site].spare()))
    }

    /// Of its nodes with no job at a site, the one to give up first.
    pub fn to_give_back(&self, site: usize) -> Option<NodeId> {
        self.machines.shares[site].to_give_back()
    }

    fn lenders(&self) -> impl Iterator<Item = usize> + Clone {
        self.machines.holding.keys().copied().filter(|site| *site != self.jobs.home)
    }

    fn stop(&mut self, place: usize, end: Micros, is_killed: bool) {
        let mut run = std::mem::take(&mut self.running[place]);
        self.ends.remove(&(run.end, place));
        self.expected_ends.remove(&(run.expected_end, place));
        let job = &self.jobs.all[run.job as usize];
        for &(site, id, cpus) in &run.nodes {
            self.machines.edit(site, id, |node| {
                (node.used, node.cpus_at_stake) = (node.used - cpus, node.cpus_at_stake - job.cpus);
                node.moment -= u128::from(job.cpus) * u128::from(run.start);
                if node.used == 0 && node.state == State::Leaving {
                    node.state = State::Absent;
                    self.freed.push(id);
                }
            });
        }
        let is_elsewhere = run.nodes.iter().any(|(site, ..)| *site != self.jobs.home);
        let has_begun = !is_killed || end - run.start > self.false_start;
        let (start, end) = (run.start - self.origin, end - self.origin);
        match is_killed {
            // Work that was killed elsewhere waits for home, or it could be killed again and again.
            true => {
                self.queue.add(run.job, job.expected, run.may_leave && !(is_elsewhere && has_begun))
            }
            false => {
                self.record.finishes[run.job as usize] = Some(Finish { start, end, is_elsewhere })
            }
        }
        self.finished += usize::from(!is_killed);
        if has_begun && (is_killed || self.keeps_every_run) {
            let nodes = run.nodes.iter().map(|(_, node, cpus)| (*node, *cpus)).collect();
            self.record.runs.push(JobRun { job: run.job, start, end, nodes, is_killed });
        }
        run.nodes.clear();
        self.running[place].nodes = run.nodes;
        self.vacant.push(place);
        self.note_change();
    }
}
