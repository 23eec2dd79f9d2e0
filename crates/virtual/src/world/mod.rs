//! The queue of what happens next, and the stepping of ledgers.

mod controls;
mod machines;
mod market;
mod network;
mod site;

use std::collections::{BTreeMap, BTreeSet};

use rand::RngExt;
use rand_xoshiro::Xoshiro256PlusPlus;
pub use site::Backup;
pub(crate) use site::Site;
use sublet_ledger::{
    Assignment, Config, Decision, Effect, Event, HookOutcome, HookRun, Ledger, Micros, Name,
    Output, Reply, Subject,
};
use sublet_policy::Seed;
use sublet_scenario::Scenario;

use self::market::{Market, Trade};
use self::site::Pending;
use crate::{Bug, Inspector};

/// Among a few small sites, more events than this at one instant mean that the sites will never agree.
const MOST_AT_ONCE: usize = 20_000;

/// Upper bounds of delays, and chances of faults.
#[derive(Debug, Clone, Copy, Default)]
pub struct Weather {
    pub latency: Micros,
    pub disk: Micros,
    pub hook: Micros,
    pub loss: f64,
    pub repeat: f64,
    pub straggle: f64,
    pub hook_fault: f64,
    /// The chance that a release or a detach is still draining.
    pub draining: f64,
}

/// Given a message's sender, receiver and content: its delay, or `None` to lose it.
type Interference = Box<dyn FnMut(&str, &str, &Event) -> Option<Micros>>;
/// Given a run of a hook: how long it takes, and how it ends.
type HookScript = Box<dyn FnMut(&HookRun) -> (Micros, HookOutcome)>;

/// What a site's workload managers are told.
#[derive(Debug, Clone)]
pub struct News {
    pub assignments: Vec<Assignment>,
    /// Of each workload, by its name.
    pub demands: Vec<(Name, u32)>,
}

/// Who waits for the reply to an event.
#[derive(Debug, Clone)]
pub enum Origin {
    Nobody,
    Demand(String, u32),
    Job(sublet_brokering::JobKey),
    Peer { site: usize, life: u64, sent: Micros },
}

/// A `life` names one run of a site's daemon.
enum Item {
    Deliver { to: usize, life: Option<u64>, event: Box<Event>, origin: Origin },
    Commit { site: usize, life: u64 },
    Wake(usize),
    Connect { watcher: usize, life: u64, owner: usize },
    HookStarts { site: usize, life: u64, run: Box<HookRun> },
    HookEnds { site: usize, life: u64, run: Box<HookRun>, outcome: HookOutcome },
    Trade { site: usize, life: u64, stage: Trade },
}

pub struct World {
    pub now: Micros,
    pub weather: Weather,
    pub inspector: Inspector,
    pub interference: Option<Interference>,
    pub hook_script: Option<HookScript>,
    /// Each decision once it is stored, with its time and site.
    pub log: Vec<(Micros, Name, Decision)>,
    pub hook_runs: Vec<(Micros, HookRun)>,
    pub steps: u64,
    /// While it is wanted: the time and the place of each site whose workloads hear news.
    pub news: Option<Vec<(Micros, usize, News)>>,
    pub(crate) sites: Vec<Site>,
    pub(crate) bug: Option<Bug>,
    market: Option<Market>,
    dice: Xoshiro256PlusPlus,
    queue: BTreeMap<(Micros, u64), Item>,
    queued: u64,
    /// The events so far at this instant.
    at_once: usize,
    most_at_once: usize,
    /// From one site to another. The market counts as the site after the last.
    cuts: BTreeSet<(usize, usize)>,
    /// By watcher and owner: when the last news on each open stream arrives.
    streams: BTreeMap<(usize, usize), Micros>,
    /// When a watcher learns that its last stream broke. Nothing of the next one comes before that.
    losses: BTreeMap<(usize, usize), Micros>,
    /// The hook that holds each lock, by when it ends.
    locks: BTreeMap<(usize, Subject), Micros>,
}

impl World {
    /// Every site is stopped, and nothing is delayed or lost.
    pub fn new(scenario: &Scenario, seed: u64) -> Self {
        let (weather, inspector, log, hook_runs, queue, cuts, streams, losses, locks) =
            Default::default();
        let pools = scenario.sites.iter().flat_map(|site| &site.pools);
        let nodes: usize = pools.map(|pool| pool.nodes.len()).sum();
        Self {
            now: 0,
            sites: scenario
                .sites
                .iter()
                .map(|site| Site::new(Config::new(scenario, site)))
                .collect(),
            market: scenario.market.clone().map(Market::new),
            dice: Seed(seed).of("world").stream(),
            bug: None,
            interference: None,
            hook_script: None,
            steps: 0,
            news: None,
            queued: 0,
            at_once: 0,
            most_at_once: (MOST_AT_ONCE + 10 * nodes)
                * scenario.sites.len().div_ceil(8).max(1).pow(2),
            weather,
            inspector,
            log,
            hook_runs,
            queue,
            cuts,
            streams,
            losses,
            locks,
        }
    }

    fn up_to(&mut self, most: Micros) -> Micros {
        self.dice.random_range(0..=most)
    }

    fn after(&mut self, delay: Micros, item: Item) {
        self.queued += 1;
        self.queue.insert((self.now + delay, self.queued), item);
    }

    /// Delivers an event to the daemon that runs now, and to no later one.
    fn tell(&mut self, to: usize, delay: Micros, event: Event) {
        let life = Some(self.sites[to].life);
        self.after(delay, Item::Deliver { to, life, event: event.into(), origin: Origin::Nobody });
    }

    /// Runs until `end`, or until the inspector finds a fault.
    pub fn advance(&mut self, end: Micros) {
        self.at_once = 0;
        while self.inspector.fault.is_none()
            && let Some(entry) = self.queue.first_entry().filter(|entry| entry.key().0 <= end)
        {
            let ((time, _), item) = entry.remove_entry();
            self.at_once = if time == self.now { self.at_once + 1 } else { 0 };
            let is_stuck = self.is_stuck();
            self.inspector.require(!is_stuck, || "the sites talk for ever".into());
            self.now = time;
            self.handle(item);
        }
        if self.inspector.fault.is_none() {
            self.now = end;
        }
    }

    /// When something next happens, if nobody does anything.
    pub fn next_time(&self) -> Option<Micros> {
        self.queue.first_key_value().map(|((time, _), _)| *time)
    }

    /// Whether time has stopped, because the sites will never agree.
    pub fn is_stuck(&self) -> bool {
        self.at_once >= self.most_at_once
    }

    fn is_alive(&self, site: usize, life: u64) -> bool {
        self.sites[site].ledger.is_some() && self.sites[site].life == life
    }

    fn handle(&mut self, item: Item) {
        if let Item::Deliver { to: site, .. }
        | Item::Commit { site, .. }
        | Item::Wake(site)
        | Item::Trade { site, .. } = item
            && self.sites[site].paused_until > self.now
        {
            return self.after(self.sites[site].paused_until - self.now, item);
        }
        match item {
            Item::Deliver { to, life, event, origin }
                if life.is_none_or(|life| self.is_alive(to, life)) =>
            {
                self.step(to, *event, origin);
            }
            Item::Commit { site, life } if self.is_alive(site, life) => self.commit(site),
            Item::Wake(site)
                if self.sites[site].wake_at.take_if(|due| *due <= self.now).is_some() =>
            {
                self.step(site, Event::Tick, Origin::Nobody);
            }
            Item::Connect { watcher, life, owner } if self.is_alive(watcher, life) => {
                self.connect(watcher, owner)
            }
            Item::HookStarts { site, life, run } => self.start_hook(site, life, run),
            Item::HookEnds { site, life, run, outcome } => self.end_hook(site, life, *run, outcome),
            Item::Trade { site, life, stage } if self.is_alive(site, life) => {
                self.trade(site, life, stage)
            }
            _ => {}
        }
    }

    /// Hands a running site an event at this instant.
    pub fn step(&mut self, index: usize, event: Event, origin: Origin) {
        let (clock, site) = (self.clock(index), &mut self.sites[index]);
        let Some(ledger) = &mut site.ledger else { return };
        self.inspector.event_sent(index, &event, &origin);
        let mut output = ledger.step(clock, event);
        self.inspector.stepped(index, ledger, &site.config, &output);
        self.steps += 1;
        for effect in
            output.effects.extract_if(.., |effect| effect.is_only_a_request()).collect::<Vec<_>>()
        {
            self.carry_out(index, clock, effect);
        }
        self.take_output(index, output, origin);
    }

    fn take_output(&mut self, index: usize, output: Output, origin: Origin) {
        let (clock, delay) = (self.clock(index), self.up_to(self.weather.disk));
        if output.is_news() {
            self.spread_news(index);
        }
        let mut pending = Pending { clock, output, origin };
        if self.bug == Some(Bug::ReplyBeforeWrite) {
            self.release(index, &mut pending);
        }
        let site = &mut self.sites[index];
        site.disk_free_at =
            site.disk_free_at.max(self.now + if pending.output.sync { delay } else { 0 });
        site.pipeline.push_back(pending);
        let (wait, life) = (site.disk_free_at - self.now, site.life);
        let due = site.ledger.as_ref().and_then(Ledger::next_wake);
        let due = due.map(|due| self.now + site.real_span(due.saturating_sub(clock)));
        let sooner = due.filter(|due| site.wake_at.is_none_or(|planned| *due < planned));
        site.wake_at = sooner.or(site.wake_at);
        self.after(wait, Item::Commit { site: index, life });
        if let Some(due) = sooner {
            self.after(due - self.now, Item::Wake(index));
        }
        self.check_users(index);
    }

    fn spread_news(&mut self, index: usize) {
        if let Some((news, ledger)) = self.news.as_mut().zip(self.sites[index].ledger.as_ref()) {
            let demands = ledger.workloads().map(|own| (own.rank.workload.clone(), own.demand()));
            let (assignments, demands) = (ledger.assignments().collect(), demands.collect());
            news.push((self.now, index, News { assignments, demands }));
        }
        self.call_market_soon(index);
    }

    fn commit(&mut self, index: usize) {
        let site = &mut self.sites[index];
        let Some(mut pending) = site.pipeline.pop_front() else { return };
        site.cached.append(&mut pending.output.writes);
        if pending.output.sync {
            site.flush(pending.clock, self.bug, &mut self.inspector);
        }
        self.release(index, &mut pending);
    }

    /// Lets out what had to wait for the disk.
    fn release(&mut self, index: usize, Pending { clock, output, origin }: &mut Pending) {
        let name = self.sites[index].name.clone();
        self.log
            .extend(output.decisions.drain(..).map(|decision| (self.now, name.clone(), decision)));
        match (output.reply.take(), std::mem::replace(origin, Origin::Nobody)) {
            (Some(Ok(Reply::Answer(answer))), Origin::Peer { site, life, sent }) => {
                self.inspector.answered(&name, &self.sites[site].name, &answer);
                let age = self.clock(index).saturating_sub(*clock);
                self.send_answer(index, site, life, sent, answer, age);
            }
            (Some(reply), origin) => self.inspector.replied(index, reply.ok(), origin),
            (None, _) => {}
        }
        output.effects.drain(..).for_each(|effect| self.carry_out(index, *clock, effect));
    }

    fn carry_out(&mut self, index: usize, decided: Micros, effect: Effect) {
        match effect {
            Effect::Link { peer, address } => {
                self.link(index, self.index(&peer), address.is_some())
            }
            Effect::Call { peer, call } => self.call(index, self.index(&peer), call, decided),
            Effect::Publish { peer, availability } => {
                let watcher = self.index(&peer);
                self.sites[index].published.insert(watcher, availability);
                self.stream(watcher, index);
            }
            Effect::RunHook(run) => self.start_hook(index, self.sites[index].life, run),
        }
    }
}
