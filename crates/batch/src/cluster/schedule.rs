//! One pass of the scheduler: FCFS or EASY backfill on the cluster's own nodes, and then on borrowed ones.

use sublet_scenario::Scheduler;
use sublet_scenario::units::{Micros, micros};

use super::{Cluster, Running};
use crate::machines::State;
use crate::queue::{ANY_TIME, Among};

/// The nodes on which a job may be placed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Scope {
    Home,
    Lender(usize),
    /// These two only where a job may span sites.
    Lenders,
    Everywhere,
}

/// What is kept for the first in line.
struct Reservation {
    /// How long from now it is expected to start.
    after: Micros,
    /// The CPUs that it will not need then.
    spare: u32,
}

impl Cluster<'_> {
    /// Makes a pass if one is due, and says whether it did.
    pub fn schedule(&mut self) -> bool {
        if self.pass_due.take_if(|due| *due <= self.now).is_none() {
            return false;
        }
        (self.last_pass, self.are_blocks_stale, self.is_need_stale) = (Some(self.now), true, true);
        // If the first in line starts at a lender, the next may fit at home.
        while self.pass().is_some_and(|blocked| self.queue.head() != Some(blocked)) {}
        true
    }

    /// Gives the first job that did not fit on the cluster's own nodes.
    fn pass(&mut self) -> Option<u32> {
        let blocked = loop {
            let Some(head) = self.queue.head() else { break None };
            let scope = self.scope_of(head);
            if self.jobs.all[head as usize].cpus > self.free(scope) {
                break Some((head, scope));
            }
            self.start(head, scope);
        };
        let Some((head, scope)) = blocked else {
            self.missing_since = None;
            return None;
        };
        if self.jobs.terms.scheduler == Scheduler::Easy {
            self.backfill(head, scope);
        }
        // The first in line has no use for these nodes, so nobody who starts on them passes it.
        match self.jobs.terms.guest_jobs.span_sites {
            true if scope == Scope::Home => self.fill(Scope::Lenders),
            true => {}
            false => self
                .lenders()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|site| self.fill(Scope::Lender(site))),
        }
        Some(head)
    }

    fn scope_of(&self, job: u32) -> Scope {
        let may_span = self.jobs.terms.guest_jobs.span_sites && self.queue.may_leave(job);
        if may_span { Scope::Everywhere } else { Scope::Home }
    }

    fn covers(&self, scope: Scope, site: usize) -> bool {
        match scope {
            Scope::Home => site == self.jobs.home,
            Scope::Lender(lender) => site == lender,
            Scope::Lenders => site != self.jobs.home,
            Scope::Everywhere => true,
        }
    }

    fn free(&self, scope: Scope) -> u32 {
        match scope {
            Scope::Home => self.machines.free(self.jobs.home),
            Scope::Lender(site) => self.machines.free(site),
            _ => (self.machines.holding.keys().filter(|site| self.covers(scope, **site)))
                .fold(0, |sum, site| self.machines.free(*site).saturating_add(sum)),
        }
    }

    fn fill(&mut self, scope: Scope) {
        while let Some(job) =
            self.queue.first(self.free(scope), |_| (Among::ThoseThatMayLeave, ANY_TIME))
        {
            self.start(job, scope);
        }
    }

    fn backfill(&mut self, head: u32, scope: Scope) {
        let missing = self.missing_home_nodes();
        self.missing_since = self.missing_since.or(Some(self.now)).filter(|_| missing > 0);
        if self.queue.first(self.free(scope), |_| (Among::All, ANY_TIME)).is_none() {
            return;
        }
        let mut kept = self.reserve(self.jobs.all[head as usize].cpus, scope, missing);
        loop {
            let (at_home, slowdown) = (self.free(Scope::Home), self.jobs.terms.guest_jobs.slowdown);
            let limit = |cpus: u32| match (cpus <= at_home, cpus <= kept.spare) {
                (true, true) => (Among::All, ANY_TIME),
                (true, false) => (Among::All, kept.after),
                (false, true) => (Among::ThoseThatMayLeave, ANY_TIME),
                (false, false) => {
                    (Among::ThoseThatMayLeave, (kept.after as f64 / slowdown) as Micros)
                }
            };
            let Some(job) = self.queue.first(self.free(scope), limit) else { return };
            let ends_late = self.start(job, scope) - self.now > kept.after;
            kept.spare = kept.spare.saturating_sub(if ends_late {
                self.jobs.all[job as usize].cpus
            } else {
                0
            });
        }
    }

    /// Those that work, and that a guest or another workload holds.
    fn missing_home_nodes(&self) -> u32 {
        let (home, jobs) = (&self.machines.shares[self.jobs.home], self.jobs);
        (jobs.layout.nodes_of(jobs.home).len() as u32)
            .saturating_sub(self.down + home.busy + home.spare())
    }

    /// A missing home node may be back at any moment, so that no job is let past on its account. Once it is
    /// away for longer than a term and its notice, it is expected to stay as long again.
    fn missing_nodes_return(&self) -> Micros {
        let pool = self.jobs.layout.pool(self.jobs.home);
        let patience = pool.map_or(0, |pool| micros(pool.policy.lease.mean() + pool.hooks.notice));
        self.now + (self.now - self.missing_since.unwrap_or(self.now)).saturating_sub(patience)
    }

    /// With no instant at which enough CPUs are expected to be free, nothing is kept.
    fn reserve(&self, cpus: u32, scope: Scope, missing: u32) -> Reservation {
        let node_cpus = u64::from(self.jobs.node_cpus);
        let sites = self.machines.holding.keys().filter(|site| self.covers(scope, **site));
        let coming = sites.flat_map(|site| &self.machines.shares[*site].coming);
        let mut arrivals: Vec<(Micros, u64)> =
            coming.map(|(_, due)| (self.now.max(*due), node_cpus)).collect();
        arrivals.extend(
            (missing > 0).then(|| (self.missing_nodes_return(), u64::from(missing) * node_cpus)),
        );
        arrivals.sort_unstable_by(|a, b| b.cmp(a));
        let comes_back = |(site, node, _): &&(usize, _, u32)| {
            self.covers(scope, *site) && self.machines.node(*site, *node).state == State::Usable
        };
        let endings = self.expected_ends.iter().map(|(time, place)| {
            (
                *time,
                self.running[*place]
                    .nodes
                    .iter()
                    .filter(comes_back)
                    .map(|(.., cpus)| u64::from(*cpus))
                    .sum(),
            )
        });
        let (mut endings, mut free, mut time) =
            (endings.peekable(), u64::from(self.free(scope)), self.now);
        loop {
            let next_arrival = arrivals.last().map_or(Micros::MAX, |(time, _)| *time);
            let next: Option<(Micros, u64)> =
                endings.next_if(|(time, _)| *time <= next_arrival).or_else(|| arrivals.pop());
            match next {
                Some((when, more)) if free < cpus.into() || when <= time => {
                    (time, free) = (time.max(when), free + more)
                }
                _ if free < cpus.into() => return Reservation { after: ANY_TIME, spare: u32::MAX },
                _ => {
                    return Reservation {
                        after: time - self.now,
                        spare: (free - u64::from(cpus)).try_into().unwrap_or(u32::MAX),
                    };
                }
            }
        }
    }

    /// Home nodes fill before borrowed ones, and nodes in use before empty ones. Gives its expected end.
    fn start(&mut self, index: u32, scope: Scope) -> Micros {
        let (job, now, home) = (self.jobs.all[index as usize], self.now, self.jobs.home);
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.running.push(Running::default());
            self.running.len() - 1
        });
        let (mut nodes, mut left) = (std::mem::take(&mut self.running[place].nodes), job.cpus);
        let order = [
            (Scope::Home, true),
            (Scope::Home, false),
            (Scope::Lenders, true),
            (Scope::Lenders, false),
        ];
        for (part, in_use) in order {
            while left > 0 {
                let sites = self
                    .machines
                    .holding
                    .keys()
                    .filter(|site| self.covers(part, **site) && self.covers(scope, **site));
                let mut free =
                    sites.filter_map(|site| Some((*site, self.machines.next_free(*site, in_use)?)));
                let Some((site, (id, room))) = free.next() else { break };
                let cpus = room.min(left);
                self.machines.edit(site, id, |node| {
                    (node.used, node.cpus_at_stake) =
                        (node.used + cpus, node.cpus_at_stake + job.cpus);
                    node.moment += u128::from(job.cpus) * u128::from(now);
                });
                nodes.push((site, id, cpus));
                left -= cpus;
            }
        }
        let slowdown = Some(self.jobs.terms.guest_jobs.slowdown).filter(|factor| *factor != 1.0);
        let slowdown = slowdown.filter(|_| nodes.iter().any(|(site, ..)| *site != home));
        let ending = |time: Micros| {
            now + slowdown.map_or(time, |factor| ((time as f64 * factor).round() as Micros).max(1))
        };
        let (end, expected_end, may_leave) =
            (ending(job.run_time), ending(job.expected), self.queue.may_leave(index));
        self.running[place] =
            Running { job: index, start: now, end, expected_end, nodes, may_leave };
        self.ends.insert((end, place));
        if self.jobs.terms.scheduler == Scheduler::Easy {
            self.expected_ends.insert((expected_end, place));
        }
        self.queue.remove(index);
        self.queue.charge(index, f64::from(job.cpus) * job.run_time as f64 / 1e6, now);
        expected_end
    }
}
