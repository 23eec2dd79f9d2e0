//! An event in and an output out: routes the event to the parts, and then settles.

mod calls;
mod commands;
mod invariants;
mod open;
mod views;

pub use self::views::Assignment;
use crate::borrower::{Borrower, Requests};
use crate::context::{Context, Timer};
use crate::demand::{Demand, Jobs};
use crate::entitlement::Entitlement;
use crate::event::ITS_TERM;
use crate::hooks::HookQueue;
use crate::inventory::Inventory;
use crate::machine::{Blame, Drains};
use crate::owner::{Offers, Owner};
use crate::peers::Peers;
use crate::pools::Pools;
use crate::usage::{Moves, Usage};
use crate::{CommandError, Config, Event, JobEvent, Key, Micros, Output, Record, Reply, stored};

#[derive(Debug, Clone)]
pub struct Ledger {
    pub(crate) config: Config,
    pub(crate) context: Context,
    pub(crate) pools: Pools,
    pub(crate) demand: Demand,
    pub(crate) jobs: Jobs,
    pub(crate) inventory: Inventory,
    pub(crate) hooks: HookQueue,
    pub(crate) blame: Blame,
    pub(crate) owner: Owner,
    pub(crate) offers: Offers,
    pub(crate) borrower: Borrower,
    pub(crate) requests: Requests,
    pub(crate) peers: Peers,
    pub(crate) entitlement: Entitlement,
    pub(crate) usage: Usage,
    pub(crate) moves: Moves,
    pub(crate) drains: Drains,
}

impl Ledger {
    fn new(config: Config) -> Self {
        let (context, pools, demand, jobs, inventory, hooks, blame, owner) = Default::default();
        let (offers, borrower, requests, peers, entitlement, usage, moves) = Default::default();
        Self {
            config,
            context,
            pools,
            demand,
            jobs,
            inventory,
            hooks,
            blame,
            owner,
            offers,
            borrower,
            requests,
            peers,
            entitlement,
            usage,
            moves,
            drains: Drains::default(),
        }
    }

    /// Applies what was due by `now`, then the event, and settles.
    pub fn step(&mut self, now: Micros, event: Event) -> Output {
        self.context.now = self.context.now.max(now);
        self.context.decided = self.context.now;
        self.run_timers();
        let caller =
            if let Event::Called { peer, .. } = &event { Some(peer.clone()) } else { None };
        let mut reply = self.apply(event).transpose();
        self.context.decided = self.context.now;
        self.settle();
        self.pools.note_utilisation(&self.context, &self.inventory);
        let wants = self.borrow();
        self.make_offers();
        self.make_calls(&wants);
        if let (Some(peer), Some(Ok(Reply::Answer(answer)))) = (caller, &mut reply) {
            self.complete_answer(&peer, answer);
        }
        let dirty = std::mem::take(&mut self.context.dirty);
        if cfg!(debug_assertions) {
            self.assert_invariants(&dirty);
        }
        let writes = dirty.into_iter().map(|key| (key.clone(), self.record(key))).collect();
        Output { writes, reply, ..std::mem::take(&mut self.context.output) }
    }

    /// When the next step is due if nothing happens.
    pub fn next_wake(&self) -> Option<Micros> {
        let timer = self.context.timers.first().map(|(time, _)| *time);
        let calls = (self.peers.known().keys())
            .flat_map(|peer| [self.owner.next_call(peer), self.borrower.next_call(peer)]);
        let stale = self.pools.keys().map(|pool| self.demand.goes_stale(&self.context, pool));
        let parts =
            [timer, self.book().next_wake(), self.requests.next_wake(), self.offers.next_wake()];
        let stale = stale.filter(|time| *time > Some(self.context.now));
        parts.into_iter().chain(calls).chain(stale).flatten().min()
    }

    fn run_timers(&mut self) {
        while self.context.timers.first().is_some_and(|(time, _)| *time <= self.context.now)
            && let Some((due, timer)) = self.context.timers.pop_first()
        {
            match timer {
                Timer::Expiry(token) => self.close_lease(
                    token,
                    &format!("{ITS_TERM}and the whole grace passed without a word"),
                ),
                Timer::Delay(node, token, delay) => self.note_delay(&node, token, delay),
                Timer::Drained(token) => _ = self.end_drains(|_, drain| drain.token == token),
                Timer::Moved(node, token) => self.finish_emulated_move(&node, token),
                Timer::Borrowed(lender, token) => self.tend_borrowed(&(lender, token)),
                Timer::Retry(subject) => self.retry_hook(&subject),
                Timer::Check(pool) => self.start_checks(&pool),
                Timer::Cycle(pool) => self.pools.end_cycle(&mut self.context, &pool, due),
                Timer::Tickets => self.recall_unsold(),
                Timer::Roll => self.review_roll_call(),
                Timer::Settle => self.blame.forget_old(self.context.now),
            }
        }
        self.jobs.advance(&mut self.context);
    }

    fn apply(&mut self, event: Event) -> Result<Option<Reply>, CommandError> {
        let (context, done) = (&mut self.context, |()| Some(Reply::Done));
        match event {
            Event::Tick => {}
            Event::Command(command) => return self.obey(command).map(done),
            Event::Job(event) => {
                let supply = match event {
                    JobEvent::Claim(_) | JobEvent::Submit { .. } | JobEvent::Take(_) => {
                        self.jobs.must_be_taken()?;
                        self.settled_supply()
                    }
                    JobEvent::Taken { .. } => self.settled_supply(),
                    _ => Vec::new(),
                };
                return Ok(Some(Reply::Job(self.jobs.apply(&mut self.context, &supply, event))));
            }
            Event::Listed { peer, address } => {
                return self.peers.note_listing(context, &peer, address).map(done);
            }
            Event::Introduced { peer, address } => {
                return self.peers.introduce(context, &peer, address).map(done);
            }
            Event::Called { peer, call, age } => {
                context.decided = context.now.saturating_sub(age);
                self.peers.add(context, &peer)?;
                return Ok(Some(Reply::Answer(self.answer(&peer, call))));
            }
            Event::Answered { peer, sent, answer, age } => {
                context.decided = context.now.saturating_sub(age).max(sent).min(context.now);
                if self.peers.known().contains_key(&peer) {
                    self.take_answer(&peer, sent, answer);
                }
            }
            Event::NameTaken => self.listen_for_peers(true),
            Event::Heard { peer, availability } => self.note_availability(&peer, availability),
            Event::Lost { peer } => self.lose_lender(&peer),
            Event::Unwatched { peer } => self.offers.drop_wants(&peer),
            Event::HookEnded { subject, outcome } => self.end_hook(subject, outcome),
        }
        Ok(None)
    }

    fn record(&self, key: Key) -> Option<Record> {
        let workload = |name| self.demand.workloads().get(name);
        Some(match &key {
            Key::Site => Record::Site(self.context.site.clone()),
            Key::Node(name) => {
                Record::Node(stored::Node::new(self.node(name)?, self.owner.leases_on(name)).into())
            }
            Key::Borrowed(lender, token) => {
                let lease = self.borrower.leases().get(&(lender.clone(), *token))?;
                Record::Borrowed(Box::new(lease.clone().into()))
            }
            Key::Demand(name) => {
                let (report, meters) = (workload(name)?.report.clone(), self.usage.meters(name));
                Record::Demand(name.clone(), stored::Demand { report, meters })
            }
            Key::Task(name, task) => Record::Task(
                name.clone(),
                *task,
                workload(name)?.mapping.nodes.get(*task)?.clone()?,
            ),
            Key::Quorum(name, part) => Record::Quorum(
                name.clone(),
                *part,
                workload(name)?.mapping.memory().into_iter().nth(*part)?,
            ),
            Key::Book(slot) => Record::Book(slot.clone(), self.book().entry(slot)?),
            Key::Ticket(index) => {
                Record::Ticket(*index, self.entitlement.tickets().get(*index)?.clone())
            }
            Key::Peer(name) => Record::Peer(name.clone(), self.peers.contact(name)?),
            Key::Tally(account) => {
                Record::Tally(account.clone(), *self.usage.tallies().get(account)?)
            }
            Key::Statement(lender, pool) => {
                let statement = self.usage.statements().get(&(lender.clone(), pool.clone()))?;
                Record::Statement(lender.clone(), pool.clone(), *statement)
            }
        })
    }
}
