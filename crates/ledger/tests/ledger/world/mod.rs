//! Drives ledgers as the daemon does, with every delay and fault drawn from one seed.

mod controls;
mod network;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rand::RngExt;
use rand_xoshiro::Xoshiro256PlusPlus;
use sublet_ledger::{
    Availability, Call, Config, Effect, Event, Hook, HookOutcome, HookRun, Key, Ledger, Micros,
    Name, Output, Record, Reply, Start, Subject,
};
use sublet_policy::Seed;
use sublet_scenario::Loader;

use crate::checker::Checker;

/// A mistake that a daemon could make, planted to show that the checker sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    ReplyBeforeWrite,
    /// The owner waits for much less than the grace that its borrower was told.
    SkippedGrace,
    TimedFromTheAnswer,
    WallClock,
    RebootIgnored,
    HooksUnlocked,
}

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
}

/// Given a message's sender, receiver and content: its delay, or `None` to lose it.
type Interference = Box<dyn FnMut(&str, &str, &Event) -> Option<Micros>>;
/// Given a run of a hook: how long it takes, and how it ends.
type HookScript = Box<dyn FnMut(&HookRun) -> (Micros, HookOutcome)>;

#[derive(Debug, Clone)]
pub enum Origin {
    Nobody,
    Demand(String, u32),
    Peer { site: usize, life: u64, sent: Micros },
}

enum Item {
    /// With a life, only for the process that had it.
    Deliver {
        to: usize,
        life: Option<u64>,
        event: Event,
        origin: Origin,
    },
    Commit(usize, u64),
    Wake(usize),
    Connect {
        watcher: usize,
        life: u64,
        owner: usize,
    },
    HookStarts {
        site: usize,
        life: u64,
        run: Box<HookRun>,
    },
    HookEnds {
        site: usize,
        life: u64,
        run: Box<HookRun>,
        outcome: HookOutcome,
    },
}

pub struct Site {
    pub name: Name,
    pub config: Config,
    pub ledger: Option<Ledger>,
    pub disk: BTreeMap<Key, Record>,
    pub observe_only: bool,
    life: u64,
    /// Written, but not safe from a loss of power.
    cached: Vec<(Key, Option<Record>)>,
    pipeline: VecDeque<(Micros, Output, Origin)>,
    disk_free_at: Micros,
    /// Parts in a million by which its clock is fast.
    pub drift: i64,
    offset: i64,
    wall_offset: i64,
    recorded_clock: Micros,
    pub powered: bool,
    paused_until: Micros,
    wake_at: Option<Micros>,
    published: BTreeMap<Name, Availability>,
    links: BTreeSet<usize>,
}

pub struct World {
    pub now: Micros,
    pub sites: Vec<Site>,
    pub weather: Weather,
    pub bug: Option<Bug>,
    pub luck: Xoshiro256PlusPlus,
    pub checker: Checker,
    pub interference: Option<Interference>,
    pub hook_script: Option<HookScript>,
    pub log: Vec<(Micros, Name, sublet_ledger::Decision)>,
    pub hook_runs: Vec<(Micros, HookRun)>,
    pub steps: u64,
    /// An owner has lost records, so only its hooks keep users apart.
    pub after_restore: bool,
    queue: BTreeMap<(Micros, u64), Item>,
    queued: u64,
    cuts: BTreeSet<(usize, usize)>,
    /// By watcher and owner: when the last news on each open stream arrives.
    streams: BTreeMap<(usize, usize), Micros>,
    /// When a watcher learns that its last stream broke. Nothing of the next one comes before that.
    losses: BTreeMap<(usize, usize), Micros>,
    /// The hook that holds each lock, by when it ends.
    locks: BTreeMap<(usize, Subject), Micros>,
}

pub fn config(text: &str, site: &str) -> Config {
    let scenario = Loader::new().for_daemon().parse(text, "test.toml").unwrap();
    Config::new(&scenario, scenario.site(site).unwrap())
}

impl World {
    /// Every site is stopped.
    pub fn stopped(text: &str, seed: u64) -> Self {
        let scenario = Loader::new().for_daemon().parse(text, "test.toml").unwrap();
        let site = |site: &sublet_scenario::Site| Site {
            name: site.name.as_str().into(),
            config: Config::new(&scenario, site),
            ledger: None,
            disk: BTreeMap::new(),
            observe_only: false,
            life: 0,
            cached: Vec::new(),
            pipeline: VecDeque::new(),
            disk_free_at: 0,
            drift: 0,
            offset: 0,
            wall_offset: 1 << 40,
            recorded_clock: 0,
            powered: true,
            paused_until: 0,
            wake_at: None,
            published: BTreeMap::new(),
            links: BTreeSet::new(),
        };
        Self {
            now: 0,
            sites: scenario.sites.iter().map(site).collect(),
            weather: Weather::default(),
            bug: None,
            luck: Seed(seed).of("world").stream(),
            checker: Checker::default(),
            interference: None,
            hook_script: None,
            log: Vec::new(),
            hook_runs: Vec::new(),
            steps: 0,
            after_restore: false,
            queue: BTreeMap::new(),
            queued: 0,
            cuts: BTreeSet::new(),
            streams: BTreeMap::new(),
            losses: BTreeMap::new(),
            locks: BTreeMap::new(),
        }
    }

    pub fn clock(&self, site: usize) -> Micros {
        let (site, now) = (&self.sites[site], self.now as i64);
        let stepped = if self.bug == Some(Bug::WallClock) { site.wall_offset } else { 0 };
        (now + now * site.drift / 1_000_000 + site.offset + stepped) as Micros
    }

    fn up_to(&mut self, most: Micros) -> Micros {
        self.luck.random_range(0..=most)
    }

    fn after(&mut self, delay: Micros, item: Item) {
        self.queued += 1;
        self.queue.insert((self.now + delay, self.queued), item);
    }

    /// Runs until `end`, or until the checker finds a fault.
    pub fn advance(&mut self, end: Micros) {
        let mut at_this_instant = 0;
        while let Some(entry) = self.queue.first_entry().filter(|entry| entry.key().0 <= end) {
            let ((time, _), item) = entry.remove_entry();
            at_this_instant = if time == self.now { at_this_instant + 1 } else { 0 };
            self.checker.require(at_this_instant < 20_000, || "the sites talk for ever".into());
            self.now = time;
            self.handle(item);
            if self.checker.fault.is_some() {
                return;
            }
        }
        self.now = end;
    }

    fn is_alive(&self, site: usize, life: u64) -> bool {
        self.sites[site].ledger.is_some() && self.sites[site].life == life
    }

    fn handle(&mut self, item: Item) {
        if let Item::Deliver { to: site, .. } | Item::Commit(site, _) | Item::Wake(site) = item
            && self.sites[site].paused_until > self.now
        {
            return self.after(self.sites[site].paused_until - self.now, item);
        }
        match item {
            Item::Deliver { to, life, event, origin }
                if self.is_alive(to, life.unwrap_or(self.sites[to].life)) =>
            {
                self.step(to, event, origin);
            }
            Item::Commit(site, life) if self.is_alive(site, life) => self.commit(site),
            Item::Wake(site) if self.sites[site].wake_at.is_some_and(|at| at <= self.now) => {
                self.sites[site].wake_at = None;
                self.step(site, Event::Tick, Origin::Nobody);
            }
            Item::Connect { watcher, life, owner } if self.is_alive(watcher, life) => {
                self.connect(watcher, owner);
            }
            Item::HookStarts { site, life, run } => self.start_hook(site, life, run),
            Item::HookEnds { site, life, run, outcome } => {
                self.checker.hook_ended(&run, &outcome);
                let event = Event::HookEnded { subject: run.subject, outcome };
                self.after(
                    0,
                    Item::Deliver { to: site, life: Some(life), event, origin: Origin::Nobody },
                );
            }
            _ => {}
        }
    }

    pub fn step(&mut self, site: usize, event: Event, origin: Origin) {
        let now = self.clock(site);
        let Some(ledger) = &mut self.sites[site].ledger else { return };
        if let Origin::Demand(workload, nodes) = &origin {
            self.checker.demand_sent(site, workload, *nodes);
        }
        let mut output = ledger.step(now, event);
        self.steps += 1;
        let effects = output.effects.extract_if(.., |effect| effect.is_only_a_request()).collect();
        self.speak(site, now, &mut Output { effects, ..Output::default() }, Origin::Nobody);
        self.take_output(site, output, origin);
    }

    fn take_output(&mut self, at: usize, mut output: Output, mut origin: Origin) {
        let (clock, delay) = (self.clock(at), self.up_to(self.weather.disk));
        if self.bug == Some(Bug::ReplyBeforeWrite) {
            self.speak(at, clock, &mut output, std::mem::replace(&mut origin, Origin::Nobody));
        }
        let site = &mut self.sites[at];
        site.disk_free_at = site.disk_free_at.max(self.now + if output.sync { delay } else { 0 });
        site.pipeline.push_back((clock, output, origin));
        let (wait, life) = (site.disk_free_at - self.now, site.life);
        let due = site.ledger.as_ref().and_then(Ledger::next_wake).map(|due| {
            let span = due.saturating_sub(clock) as i128;
            self.now + ((span * 1_000_000 + 999_999) / i128::from(1_000_000 + site.drift)) as Micros
        });
        let sooner = due.filter(|due| site.wake_at.is_none_or(|at| *due < at));
        site.wake_at = sooner.or(site.wake_at);
        self.after(wait, Item::Commit(at, life));
        if let Some(due) = sooner {
            self.after(due - self.now, Item::Wake(at));
        }
        self.check();
    }

    fn commit(&mut self, at: usize) {
        let site = &mut self.sites[at];
        let Some((clock, mut output, origin)) = site.pipeline.pop_front() else { return };
        site.cached.append(&mut output.writes);
        if output.sync {
            site.recorded_clock = clock;
            self.flush(at);
        }
        self.speak(at, clock, &mut output, origin);
    }

    fn flush(&mut self, at: usize) {
        let site = &mut self.sites[at];
        // The boot is recorded with the first commit, so until then every start follows a reboot.
        site.powered = true;
        for (key, record) in site.cached.drain(..) {
            match record {
                Some(record) => {
                    self.checker.stored(site.disk.get(&key), &record);
                    site.disk.insert(key, record)
                }
                None => site.disk.remove(&key),
            };
        }
    }

    fn speak(&mut self, at: usize, clock: Micros, output: &mut Output, origin: Origin) {
        let (name, life) = (self.sites[at].name.clone(), self.sites[at].life);
        let age = self.clock(at).saturating_sub(clock);
        self.log
            .extend(output.decisions.drain(..).map(|decision| (self.now, name.clone(), decision)));
        match (output.reply.take(), origin) {
            (Some(Ok(Reply::Done)), Origin::Demand(workload, nodes)) => {
                self.checker.demand_acknowledged(at, &workload, nodes);
            }
            (Some(Ok(Reply::Answer(answer))), Origin::Peer { site, life, sent }) => {
                self.checker.answered(&name, &self.sites[site].name, &answer);
                self.send_answer(at, site, life, sent, answer, age);
            }
            _ => {}
        }
        for effect in output.effects.drain(..) {
            match effect {
                Effect::Link { peer, address } => {
                    self.link(at, self.index(&peer), address.is_some())
                }
                Effect::Call { peer, call } => self.call(at, self.index(&peer), call, clock, age),
                Effect::Publish { peer, availability } => {
                    self.sites[at].published.insert(peer.clone(), availability);
                    self.stream(self.index(&peer), at);
                }
                Effect::RunHook(run) => self.start_hook(at, life, run),
            }
        }
    }

    fn call(&mut self, from: usize, to: usize, call: Call, sent: Micros, age: Micros) {
        let (peer, life) = (self.sites[from].name.clone(), self.sites[from].life);
        if self.sites[from].links.contains(&to) {
            let origin = Origin::Peer { site: from, life, sent };
            self.send(from, to, None, Event::Called { peer, call, age }, origin);
        }
    }

    /// A hook goes on if its daemon dies, and keeps the node's lock until it ends.
    fn start_hook(&mut self, site: usize, life: u64, run: Box<HookRun>) {
        if !self.is_alive(site, life) {
            return;
        }
        let lock = (site, run.subject.clone());
        let held = self.locks.get(&lock).copied().filter(|end| *end >= self.now && *end > 0);
        if let Some(end) = held.filter(|_| self.bug != Some(Bug::HooksUnlocked)) {
            return self.after(end + 1 - self.now, Item::HookStarts { site, life, run });
        }
        let (time, outcome) = match &mut self.hook_script {
            Some(script) => script(&run),
            None => (self.up_to(self.weather.hook), self.draw_outcome(&run)),
        };
        self.checker.hook_started(&run);
        self.hook_runs.push((self.now, (*run).clone()));
        self.locks.insert(lock, self.now + time);
        self.after(time, Item::HookEnds { site, life, run, outcome });
    }

    fn draw_outcome(&mut self, run: &HookRun) -> HookOutcome {
        match (self.luck.random_bool(self.weather.hook_fault), self.luck.random(), run.hook) {
            (false, ..) => HookOutcome::Done(String::new()),
            (_, true, Hook::Release | Hook::Detach) => HookOutcome::Draining,
            (_, true, Hook::Check) => HookOutcome::Drifted,
            _ => HookOutcome::Failed("failed".into()),
        }
    }

    fn open(&mut self, at: usize) {
        let rebooted = !self.sites[at].powered;
        if rebooted {
            self.sites[at].offset += self.sites[at].recorded_clock as i64 - self.clock(at) as i64;
        }
        let site = &self.sites[at];
        let start = Start {
            now: self.clock(at),
            rebooted: rebooted && self.bug != Some(Bug::RebootIgnored),
            incarnation: (self.now as i64 + site.wall_offset) as u64,
            observe_only: site.observe_only,
            testbed: false,
            speedup: None,
        };
        // Records go through their stored form, so that nothing lives on that is not in it.
        let stored = site.disk.values().map(|record| serde_json::to_vec(record).unwrap());
        let records = stored.map(|bytes| serde_json::from_slice(&bytes).unwrap());
        let (ledger, output) = Ledger::open(site.config.clone(), records, start).unwrap();
        self.checker.reopened(at, &ledger);
        self.sites[at].ledger = Some(ledger);
        // A daemon serves nothing until its first write is safe.
        let disk = std::mem::take(&mut self.weather.disk);
        self.take_output(at, output, Origin::Nobody);
        self.weather.disk = disk;
        self.advance(self.now);
    }
}
