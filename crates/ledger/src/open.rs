//! Starting from stored records, and fitting them to a scenario file that may have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sublet_policy::{Seed, rank};
use sublet_scenario::{Costs, Hooks, Scenario, Site};

use crate::accounts::Account;
use crate::ledger::Timer;
use crate::peer::Peer;
use crate::pool::{Pool, Workload};
use crate::record::SiteRecord;
use crate::{
    Decision, Effect, Event, Holder, Hook, Key, Ledger, Machine, Micros, Name, Node, Output,
    Record, Subject,
};

/// A site's part of a scenario.
#[derive(Debug, Clone)]
pub struct Config {
    pub site: Arc<Site>,
    /// For guests that the file does not describe.
    pub costs: Costs,
    /// By site and workload, for those whose costs differ.
    pub own_costs: Arc<BTreeMap<(Name, Name), Costs>>,
    pub finish_moves: bool,
}

impl Config {
    pub fn new(scenario: &Scenario, site: &Site) -> Self {
        let all =
            scenario.sites.iter().flat_map(|site| site.workloads.iter().map(move |it| (site, it)));
        let own = all.filter(|(_, it)| it.costs != scenario.costs).map(|(site, it)| {
            ((site.name.as_str().into(), it.name.as_str().into()), it.costs.clone())
        });
        Self {
            site: Arc::new(site.clone()),
            costs: scenario.costs.clone(),
            own_costs: Arc::new(own.collect()),
            finish_moves: scenario.finish_moves,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Start {
    pub now: Micros,
    /// An unknown time has passed that the clock did not count.
    pub rebooted: bool,
    /// Above that of every earlier run, even one whose records are lost.
    pub incarnation: u64,
    pub observe_only: bool,
    /// Whether a testbed may drive the site. If so, it keeps the pace that it was last given.
    pub testbed: bool,
    pub speedup: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum OpenError {
    #[error("it belongs to the site `{0}`; give each site a data folder of its own")]
    OtherSite(Name),
    #[error("its records are of real hand-overs; give --observe-only a data folder of its own")]
    NotObserving,
    #[error(
        "the pool `{0}` has left the file with nodes that its hooks have yet to release; \
         put it back, and take it out again with `sublet reload`"
    )]
    PoolInUse(Name),
}

/// Marks the records of a backup, so that no token at or below `issued` is issued again and no
/// node is reused before it has been released.
pub fn prepare_restored(record: &mut Record, issued: u64) {
    if let Record::Site(site) = record {
        site.token = site.token.saturating_add(1 << 32).max(issued);
        site.restored = true;
    }
}

impl Ledger {
    pub fn open(
        config: Config,
        records: impl IntoIterator<Item = Record>,
        start: Start,
    ) -> Result<(Self, Output), OpenError> {
        let mut ledger = Self::empty(config.clone(), start);
        let (tasks, others): (Vec<_>, Vec<_>) =
            records.into_iter().partition(|it| matches!(it, Record::Task(..)));
        others.into_iter().chain(tasks).for_each(|record| ledger.load(record));
        if *ledger.site.name != config.site.name {
            return Err(OpenError::OtherSite(ledger.site.name));
        }
        let switched = ledger.site.observing != start.observe_only;
        if switched && start.observe_only {
            return Err(OpenError::NotObserving);
        }
        if let Some(pool) = ledger.pool_without_its_hooks().filter(|_| ledger.site.has_had_hooks) {
            return Err(OpenError::PoolInUse(pool.clone()));
        }
        ledger.site.observing = start.observe_only;
        ledger.site.incarnation = start.incarnation.max(ledger.site.incarnation + 1);
        ledger.site.driven &= start.testbed;
        ledger.store(Key::Site);
        ledger.log(Decision::new(
            "start",
            if start.rebooted { "after a reboot" } else { "the daemon started" },
        ));
        ledger.set_speedup(match (start.testbed, start.speedup) {
            (true, None) => ledger.site.speedup,
            (_, speedup) => speedup.unwrap_or(1.0),
        });
        if start.rebooted {
            ledger.workloads.values_mut().for_each(|workload| workload.demand.reported = None);
            ledger.dirty.extend(ledger.workloads.keys().cloned().map(Key::Demand));
        }
        let restored = std::mem::take(&mut ledger.site.restored);
        if restored || switched {
            // Acting on these reports could give up the very nodes that are busy now.
            ledger.workloads.values_mut().for_each(|workload| workload.demand.nodes = None);
        }
        ledger.resume_work();
        ledger.configure(config);
        if start.rebooted {
            for mut lease in ledger.borrowed.values().cloned().collect::<Vec<_>>() {
                ledger.suspend(&mut lease);
                ledger.edit_tenancy(&lease.id(), |stored| *stored = lease.clone());
            }
        }
        if switched {
            ledger.start_over("the site stops observing", |untouched, node| {
                (node.machine, node.suspect) = (untouched, false);
            });
        } else if restored {
            ledger.start_over("the site was restored from a backup", |_, node| node.suspect = true);
        }
        let output = ledger.step(start.now, Event::Tick);
        Ok((ledger, output))
    }

    /// Hooks are not stored, so those of a pool that is not in the file are unknown.
    fn pool_without_its_hooks(&self) -> Option<&Name> {
        let unreleased = self.nodes.values().filter(|node| !node.is_released()).map(|it| &it.pool);
        let attached = self.borrowed.values().filter(|lease| lease.attaching).map(|it| &it.pool);
        unreleased.chain(attached).find(|pool| self.config.site.pool(pool).is_none())
    }

    fn empty(config: Config, start: Start) -> Self {
        let (name, observing) = (config.site.name.as_str().into(), start.observe_only);
        Self {
            config,
            now: start.now,
            decided: start.now,
            site: SiteRecord { name, observing, seed: 1, speedup: 1.0, ..SiteRecord::default() },
            nodes: BTreeMap::new(),
            workloads: BTreeMap::new(),
            borrowed: BTreeMap::new(),
            peers: BTreeMap::new(),
            tallies: BTreeMap::new(),
            statements: BTreeMap::new(),
            book: Default::default(),
            tickets: Vec::new(),
            job_workload: None,
            quorums: Vec::new(),
            pools: BTreeMap::new(),
            lent: BTreeMap::new(),
            timers: BTreeSet::new(),
            sequence: 0,
            requests: BTreeMap::new(),
            moves: BTreeMap::new(),
            hooks: Default::default(),
            traded_before: BTreeMap::new(),
            dirty: BTreeSet::new(),
            output: Output::default(),
        }
    }

    fn load(&mut self, record: Record) {
        match record {
            Record::Site(site) => self.site = site,
            Record::Book(slot, entry) => self.book.load(slot, entry),
            Record::Node(node) => _ = self.nodes.insert(node.name.clone(), *node),
            Record::Demand(name, demand) => {
                let unranked = rank(0, Name::default(), name.clone());
                self.workloads.insert(name, Workload::new(unranked, Name::default(), demand));
            }
            Record::Task(name, task, node) => {
                if let Some(nodes) = self
                    .workloads
                    .get_mut(&name)
                    .map(|it| &mut it.mapping.nodes)
                    .filter(|_| task < sublet_scenario::limits::TASKS)
                {
                    nodes.resize(nodes.len().max(task + 1), None);
                    nodes[task] = Some(node);
                }
            }
            Record::Ticket(_, ticket) => self.tickets.push(ticket),
            Record::Borrowed(lease) => _ = self.borrowed.insert(lease.id(), *lease),
            Record::Peer(name, contact) => {
                self.peers.insert(name, Peer { contact, ..Peer::default() });
            }
            Record::Tally(account, tally) => _ = self.tallies.insert(account, tally),
            Record::Statement(lender, pool, statement) => {
                self.statements.insert((lender, pool), statement);
            }
        }
    }

    /// Says again what may not have been heard, and takes up unfinished moves.
    fn resume_work(&mut self) {
        for (name, peer) in &self.peers {
            let link = |address| Effect::Link { peer: name.clone(), address: Some(address) };
            self.output.effects.extend(peer.contact.address.clone().map(link));
        }
        for node in self.nodes.values().cloned().collect::<Vec<_>>() {
            if let Some((lease, peer)) =
                node.lease().and_then(|l| Some((l, self.peers.get_mut(&l.site)?)))
            {
                peer.recalls.tokens.extend(node.outgoing.is_some().then_some(lease.token));
                peer.readies
                    .tokens
                    .extend((node.guest().is_some() && node.ready).then_some(lease.token));
            }
            if let Some(user) = node.user(&self.site.name).filter(|_| !node.ready) {
                self.resume_move(&node.name, Account::new(&user, &node.pool), user.token);
            }
        }
    }

    /// Ends every holding, since the records no longer say what is on the machines.
    fn start_over(&mut self, reason: &str, reset: impl Fn(Machine, &mut Node)) {
        self.leave_all(None, reason);
        for name in self.nodes.keys().cloned().collect::<Vec<_>>() {
            let untouched = self.untouched_machine(&self.nodes[&name].pool);
            self.vacate(&name, reason);
            self.edit_node(&name, |node| reset(untouched, node));
        }
        self.dirty.extend(self.workloads.keys().cloned().map(Key::Demand));
    }

    pub(crate) fn configure(&mut self, config: Config) {
        let hooks: Vec<&Hooks> = config.site.pools.iter().map(|pool| &pool.hooks).collect();
        let releases = hooks
            .iter()
            .any(|it| it.release.is_some() || it.detach.is_some() || it.destroy.is_some());
        self.site.has_had_hooks |= releases && !self.site.observing;
        let text =
            serde_json::to_string(&(&config.site, &config.costs, config.finish_moves, hooks))
                .unwrap_or_default();
        let digest = format!("{:016x}", Seed(0).of(&text).0);
        if digest != self.site.config_digest {
            self.site.config_digest = digest;
            self.site.config_version += 1;
            let reason = format!("version {} is in force", self.site.config_version);
            self.log(Decision::new("configure", reason));
            self.store(Key::Site);
        }
        self.config = config;
        self.configure_jobs();
        self.rebuild_indexes();
        self.fit_nodes();
        self.set_tickets(self.tickets.clone());
        for lease in self.borrowed.values().cloned().collect::<Vec<_>>() {
            if self.workloads.get(&lease.workload).is_none_or(|w| w.pool != lease.pool) {
                self.leave(&lease.id(), "its workload has left the pool");
            }
        }
    }

    fn rebuild_indexes(&mut self) {
        let site = self.config.site.clone();
        let before = std::mem::take(&mut self.pools);
        for spec in &site.pools {
            self.pools.insert(spec.name.as_str().into(), Pool::new(Arc::new(spec.clone())));
        }
        // A pool that has left the file keeps its hooks until its last node has been released.
        let in_use = self.nodes.values().map(|node| &node.pool);
        for name in in_use.chain(self.borrowed.values().map(|lease| &lease.pool)) {
            if let (false, Some(any)) = (self.pools.contains_key(name), site.pools.first()) {
                let mut spec = any.clone();
                let former =
                    before.get(name).map(|pool| (pool.spec.hooks.clone(), pool.spec.elastic));
                (spec.hooks, spec.elastic) = former.unwrap_or_default();
                spec.name = name.to_string();
                self.pools.insert(name.clone(), Pool::new(Arc::new(spec)));
            }
        }

        let mut former = std::mem::take(&mut self.workloads);
        self.quorums.clear();
        for spec in &site.workloads {
            let name = Name::from(spec.name.as_str());
            let rank = rank(spec.priority, self.site.name.clone(), name.clone());
            let (demand, mut mapping) =
                former.remove(&name).map(|it| (it.demand, it.mapping)).unwrap_or_default();
            let mut workload = Workload::new(rank, spec.pool.as_str().into(), demand);
            workload.spec = Some(Arc::new(spec.clone()));
            if !spec.quorum.as_ref().is_some_and(|it| mapping.suits(it)) {
                self.dirty
                    .extend((0..mapping.nodes.len()).map(|task| Key::Task(name.clone(), task)));
                let placed = std::mem::replace(
                    &mut mapping,
                    spec.quorum.as_ref().map(sublet_sizing::Mapping::new).unwrap_or_default(),
                )
                .nodes;
                mapping.nodes.iter_mut().zip(placed).for_each(|(node, placed)| *node = placed);
            }
            workload.mapping = mapping;
            self.quorums.extend(spec.quorum.is_some().then(|| name.clone()));
            if let Some(pool) = self.pools.get_mut(&workload.pool) {
                workload.fits_home = spec.fits(&pool.spec) && spec.may_run_at(&site.name);
                pool.demand += u64::from(workload.demand.nodes.unwrap_or(0));
                pool.decay_steps = pool.decay_steps.max(sublet_policy::decay_steps(
                    &pool.spec.policy,
                    [spec.priority].into_iter(),
                ));
                pool.reports.insert(workload.report());
            }
            self.workloads.insert(name, workload);
        }
        for (name, gone) in former {
            self.dirty
                .extend((0..gone.mapping.nodes.len()).map(|task| Key::Task(name.clone(), task)));
            self.store(Key::Demand(name));
        }

        self.timers.retain(|(_, timer)| !matches!(timer, Timer::Check(_)));
        self.restart_cycles();
        for node in self.nodes.values().cloned().collect::<Vec<_>>() {
            self.index_node(&node, true);
            self.hooks.touched.insert(Subject::Node(node.name));
        }
        for lease in self.borrowed.values().cloned().collect::<Vec<_>>() {
            self.index_tenancy(&lease, true);
            self.hooks.touched.insert(Subject::Borrowed(lease.lender, lease.token));
        }
        self.workloads
            .keys()
            .cloned()
            .collect::<Vec<_>>()
            .iter()
            .for_each(|name| self.review(name));
        self.pools.keys().cloned().collect::<Vec<_>>().iter().for_each(|p| self.schedule_checks(p));
    }

    /// A node of this pool on which no hook has ever run.
    fn untouched_machine(&self, pool: &Name) -> Machine {
        match () {
            () if self.is_elastic(pool) => Machine::Absent,
            () if self.has_hook(pool, Hook::Adopt) => Machine::Unadopted,
            () => Machine::Clean,
        }
    }

    fn fit_nodes(&mut self) {
        let site = self.config.site.clone();
        let mut listed: BTreeMap<Name, Name> = BTreeMap::new();
        for spec in &site.pools {
            let pool = Name::from(spec.name.as_str());
            listed.extend(spec.nodes.iter().map(|node| (node.as_str().into(), pool.clone())));
        }
        for node in self.nodes.values().cloned().collect::<Vec<_>>() {
            let pool = listed.remove(&node.name);
            let orphaned = matches!(&node.holder, Some(Holder::Home(workload))
                if self.workloads.get(workload).is_none_or(|w| w.pool != node.pool || !w.fits_home));
            if pool.as_ref() != Some(&node.pool) || orphaned {
                self.vacate(&node.name, "the node or its workload has left the pool");
            }
            let in_pool = |workload: &Workload| Some(&workload.pool) == pool.as_ref();
            let busy = node.busy.filter(|name| self.workloads.get(name).is_some_and(in_pool));
            self.edit_node(&node.name, |node| {
                node.retired = pool.is_none();
                node.busy = node.busy.take().and(busy);
                node.pool = pool.unwrap_or(node.pool.clone());
            });
        }
        for (name, pool) in listed {
            let machine = self.untouched_machine(&pool);
            let node = Node { name: name.clone(), pool, machine, ..Node::default() };
            self.index_node(&node, true);
            self.nodes.insert(name.clone(), node);
            self.store(Key::Node(name.clone()));
            self.hooks.touched.insert(Subject::Node(name));
        }
    }
}
