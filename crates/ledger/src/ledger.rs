//! The state of a site, and the order of work within one step.

use std::collections::{BTreeMap, BTreeSet};

use crate::accounts::{Account, Statement, Tally};
use crate::borrow::Request;
use crate::handover::Move;
use crate::hook::HookQueue;
use crate::peer::Peer;
use crate::pool::{Pool, Workload};
use crate::record::SiteRecord;
use crate::{
    Answer, Borrowed, Call, Config, Decision, Event, Key, Micros, Name, Node, Output, Rejection,
    Reply, Serial, Subject, Token, micros,
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// The term and the grace of a node's lease are over.
    Expiry(Name),
    /// An emulated move of a node is done.
    Moved(Name, Token),
    /// A borrowed node's lease needs renewing, or has gone unrenewed for too long.
    Tenancy(Name, Token),
    /// A hook that was still draining is due again.
    Poll(Subject),
    /// A pool's nodes are due their checks.
    Check(Name),
    /// A cycle of a pool's policy is over.
    Cycle(Name),
    /// A ticket of the market is over.
    Tickets,
}

#[derive(Debug, Clone)]
pub struct Ledger {
    pub(crate) config: Config,
    pub(crate) now: Micros,
    /// When the event now being applied was decided, which for a peer's news is before `now`.
    pub(crate) decided: Micros,

    pub(crate) site: SiteRecord,
    pub(crate) nodes: BTreeMap<Name, Node>,
    pub(crate) workloads: BTreeMap<Name, Workload>,
    /// By lender and token.
    pub(crate) borrowed: BTreeMap<(Name, Token), Borrowed>,
    pub(crate) peers: BTreeMap<Name, Peer>,
    pub(crate) tallies: BTreeMap<Account, Tally>,
    /// By lender and pool.
    pub(crate) statements: BTreeMap<(Name, Name), Statement>,
    pub(crate) book: sublet_brokering::Book,
    pub(crate) tickets: Vec<sublet_market::Ticket>,

    // Indexes, which are rebuilt from the records above.
    pub(crate) pools: BTreeMap<Name, Pool>,
    /// The workload on whose nodes jobs run.
    pub(crate) job_workload: Option<Name>,
    /// The workloads that have a quorum.
    pub(crate) quorums: Vec<Name>,
    /// The node of each lease that a borrower may be using.
    pub(crate) lent: BTreeMap<Token, Name>,
    pub(crate) timers: BTreeSet<(Micros, Timer)>,

    // Work under way, which a restart abandons or starts again.
    pub(crate) sequence: u64,
    pub(crate) requests: BTreeMap<u64, Request>,
    pub(crate) moves: BTreeMap<Name, Vec<Move>>,
    pub(crate) hooks: HookQueue,
    /// By peer and pool: the node-seconds lent and borrowed before a testbed began its run.
    pub(crate) traded_before: BTreeMap<(Name, Name), [f64; 2]>,

    pub(crate) dirty: BTreeSet<Key>,
    pub(crate) output: Output,
}

impl Ledger {
    /// Applies what was due by `now`, then the event, and settles.
    pub fn step(&mut self, now: Micros, event: Event) -> Output {
        self.now = self.now.max(now);
        self.decided = self.now;
        self.run_timers();
        self.advance_jobs();
        let caller = match &event {
            Event::Called { peer, .. } => Some(peer.clone()),
            _ => None,
        };
        let mut reply = self.apply(event);
        self.decided = self.now;
        self.follow_jobs();
        self.follow_quorums();
        self.settle();
        self.follow_quorums();
        let wants = self.borrow();
        self.make_offers();
        self.speak(&wants);
        if let (Some(peer), Some(Ok(Reply::Answer(answer)))) = (caller, &mut reply) {
            self.complete_answer(&peer, answer);
        }
        let dirty = std::mem::take(&mut self.dirty);
        let writes = dirty.into_iter().map(|key| (self.record(&key), key));
        let writes = writes.map(|(record, key)| (key, record)).collect();
        Output { writes, reply, ..std::mem::take(&mut self.output) }
    }

    /// When the next step is due if nothing happens.
    pub fn next_wake(&self) -> Option<Micros> {
        let timer = self.timers.first().map(|(time, _)| *time);
        let requests = self.requests.values().map(|request| request.lane.due);
        let peers = self.peers.values().flat_map(|peer| peer.next_wake(self.now));
        let reports = self.pools.values().filter_map(|pool| self.goes_stale(pool));
        let reports = reports.filter(|time| *time > self.now);
        timer
            .into_iter()
            .chain(self.book.next_wake())
            .chain(requests)
            .chain(peers)
            .chain(reports)
            .min()
    }

    fn run_timers(&mut self) {
        while self.timers.first().is_some_and(|(time, _)| *time <= self.now) {
            let Some((due, timer)) = self.timers.pop_first() else { break };
            match timer {
                Timer::Expiry(node) => self.expire(&node),
                Timer::Moved(node, token) => self.finish_emulated_move(&node, token),
                Timer::Tenancy(lender, token) => self.tend_tenancy(&(lender, token)),
                Timer::Poll(subject) => self.hooks.wake(subject),
                Timer::Tickets => self.set_tickets(self.tickets.clone()),
                Timer::Check(pool) => self.start_checks(&pool),
                Timer::Cycle(pool) => self.end_cycle(&pool, due),
            }
        }
    }

    fn apply(&mut self, event: Event) -> Option<Result<Reply, Rejection>> {
        match event {
            Event::Tick => {}
            Event::Command(command) => return Some(self.obey(command).map(|()| Reply::Done)),
            Event::StartJob { id, request } => return Some(self.start_job(&id, request)),
            Event::Introduced { peer, address } => {
                return Some(self.introduce(&peer, address).map(|()| Reply::Done));
            }
            Event::Called { peer, call, age } => {
                self.decided = self.now.saturating_sub(age);
                return Some(self.meet(&peer).map(|()| Reply::Answer(self.answer(&peer, call))));
            }
            Event::Answered { peer, sent, answer, age } => {
                self.decided = self.now.saturating_sub(age).max(sent).min(self.now);
                self.take_answer(&peer, sent, answer);
            }
            Event::Heard { peer, availability } => self.hear(&peer, availability),
            Event::Lost { peer } => self.lose_sight(&peer),
            Event::Unwatched { peer } => {
                self.peers.entry(peer).and_modify(|peer| peer.wants = None);
            }
            Event::HookEnded { subject, outcome } => self.end_hook(subject, outcome),
        }
        None
    }

    /// What depends on the settling is left for `complete_answer`.
    fn answer(&mut self, peer: &Name, call: Call) -> Answer {
        match call {
            Call::Borrow(borrow) => self.answer_borrow(peer, borrow),
            Call::Declare(wants) => {
                self.note_wants(peer, wants);
                Answer::Declared
            }
            Call::Donate(availability) => {
                self.hear(peer, availability);
                Answer::Donated(None)
            }
            Call::Renew(tokens) => self.answer_renew(peer, &tokens),
            Call::Return(tokens) => {
                self.take_back(peer, &tokens, "it was returned");
                Answer::Returned(tokens)
            }
            Call::Recall { leases, returned } => {
                self.take_back(peer, &returned, "it was returned");
                leases.iter().for_each(|recall| self.obey_recall(peer, recall));
                let stopping = leases.iter().map(|recall| recall.lease.token).collect();
                let availability = Default::default();
                Answer::Recalled { stopped: Vec::new(), stopping, returned, availability }
            }
            Call::Ready(leases) => self.answer_ready(peer, &leases),
        }
    }

    fn complete_answer(&self, name: &Name, answer: &mut Answer) {
        let Some(peer) = self.peers.get(name) else { return };
        match answer {
            Answer::Granted { availability, .. } => *availability = peer.published.clone(),
            Answer::Recalled { stopped, stopping, availability, .. } => {
                *availability = peer.published.clone();
                let has_stopped = |token: &mut Token| {
                    self.borrowed.get(&(name.clone(), *token)).is_none_or(Borrowed::has_stopped)
                };
                *stopped = stopping.extract_if(.., has_stopped).collect();
            }
            Answer::Donated(wants) if self.requests_to(name).next().is_none() => {
                *wants = Some(peer.declared.clone());
            }
            _ => {}
        }
    }

    fn take_answer(&mut self, name: &Name, sent: Micros, answer: Answer) {
        let (now, patience) = (self.now, self.patience());
        let Some(peer) = self.peers.get_mut(name) else { return };
        match answer {
            Answer::Granted { request, grants, attributes, refusal, availability } => {
                self.take_grants(name, sent, request, grants, &attributes, refusal);
                self.hear(name, availability);
            }
            Answer::Declared | Answer::Donated(None) => {}
            Answer::Donated(Some(wants)) => self.note_wants(name, wants),
            Answer::Renewed(renewals) => {
                peer.renewals.lane.answered(now);
                renewals.into_iter().for_each(|renewal| self.take_renewal(name, sent, renewal));
            }
            Answer::Returned(tokens) => self.close_returned(name, &tokens),
            Answer::Recalled { stopped, stopping, returned, availability } => {
                peer.recalls.settle(now, stopped.iter().chain(&stopping));
                self.take_back(name, &stopped, "its borrower has stopped");
                self.close_returned(name, &returned);
                self.hear(name, availability);
            }
            Answer::Readied { accepted, disowned } => {
                peer.readies.settle(now, accepted.iter().chain(&disowned));
                if accepted.is_empty() && disowned.is_empty() {
                    peer.readies.lane.due = now + patience / 8;
                }
                self.take_back(name, &disowned, "its borrower never had the grant");
            }
        }
    }

    /// How long to wait for a peer before asking again, or elsewhere.
    pub(crate) fn patience(&self) -> Micros {
        micros((self.config.site.daemon.grace / 8.0).min(1.0))
    }

    pub(crate) fn next_serial(&mut self) -> Serial {
        self.sequence += 1;
        Serial { incarnation: self.site.incarnation, sequence: self.sequence }
    }

    pub(crate) fn log(&mut self, decision: Decision) {
        self.output.decisions.push(decision);
    }
}
