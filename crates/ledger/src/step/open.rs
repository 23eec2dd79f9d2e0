//! Starting from stored records, and fitting them to a scenario file that may have changed.

use std::collections::BTreeMap;

use sublet_policy::Seed;
use sublet_scenario::Hooks;

use crate::inventory::Inventory;
use crate::machine::Progress;
use crate::pools::Pool;
use crate::stored::{self, Account};
use crate::{
    BorrowedLease, Config, Decision, Event, HandOver, Hook, Key, Ledger, Name, Node, OpenError,
    Output, Record, Start, Subject, micros,
};

/// A node of this pool on which no hook has ever run.
fn untouched(pool: &Pool) -> HandOver {
    match () {
        () if pool.spec.elastic => HandOver::Absent,
        () if pool.has_hook(Hook::Adopt) => HandOver::Unadopted { distrusted: false },
        () => HandOver::Clean,
    }
}

impl Ledger {
    pub fn open(
        config: Config,
        mut records: Vec<Record>,
        start: Start,
    ) -> Result<(Self, Output), OpenError> {
        records.sort_by_cached_key(Record::key);
        let (name, is_new) = (config.site.name.as_str().into(), records.is_empty());
        let site = match records.first() {
            Some(Record::Site(site)) => site.clone(),
            _ => stored::Site {
                name,
                observing: start.observe_only,
                seed: 1,
                speedup: 1.0,
                ..Default::default()
            },
        };
        let stops_observing = site.observing && !start.observe_only;
        if *site.name != config.site.name {
            return Err(OpenError::OtherSite(site.name));
        } else if start.observe_only && !site.observing {
            return Err(OpenError::NotObserving);
        }
        let mut ledger = Self::new(config.clone());
        (ledger.context.now, ledger.context.decided) = (start.now, start.now);
        ledger.context.site = stored::Site {
            observing: start.observe_only,
            incarnation: start.incarnation.max(site.incarnation + 1),
            driven: site.driven && start.testbed,
            restored: false,
            ..site.clone()
        };
        ledger.context.store(Key::Site);
        ledger.context.log(Decision::new(
            "start",
            if start.rebooted { "after a reboot" } else { "the daemon started" },
        ));
        ledger.load(records)?;
        let speedup = start.speedup.unwrap_or(if start.testbed { site.speedup } else { 1.0 });
        ledger.usage.set_speedup(&mut ledger.context, speedup);
        for name in ledger.workload_names() {
            ledger.demand.edit_report(&mut ledger.context, &name, |report| {
                report.reported.take_if(|_| start.rebooted);
                // Acting on such a report could give up the very nodes that are busy now.
                report.nodes.take_if(|_| site.restored || stops_observing);
            });
        }
        ledger.configure(config);
        let in_doubt = ledger.borrowed().filter(|_| start.rebooted || start.behind > 0);
        for id in in_doubt.map(BorrowedLease::id).collect::<Vec<_>>() {
            ledger.edit_borrowed(&id, |lease| match start.rebooted {
                true => lease.suspend(start.now),
                false => lease.hasten(start.behind),
            });
        }
        if stops_observing {
            ledger.start_over("the site stops observing", |pool, _| untouched(pool));
        } else if site.restored {
            ledger.jobs.expire_unstarted();
            ledger.start_over("the site was restored from a backup", |_, old| {
                old.after(Progress::Distrusted)
            });
        }
        let is_lost = site.restored || (start.recover && site.first_token.is_none());
        if (is_new || stops_observing || is_lost) && !start.observe_only {
            ledger.begin_roll_call(start.is_findable, is_lost);
        }
        ledger.listen_for_peers(start.is_findable);
        let output = ledger.step(start.now, Event::Tick);
        Ok((ledger, output))
    }

    fn load(&mut self, records: Vec<Record>) -> Result<(), OpenError> {
        let (context, site, mut nodes) = (&mut self.context, &self.config.site, Vec::new());
        self.pools.configure(context, site, std::iter::empty());
        self.demand.configure(context, site, &self.pools);
        for record in records {
            if !self.demand.load(&record) {
                context.store(record.key());
            }
            match record {
                Record::Node(node) => {
                    let (node, leases) = node.open(&context.site.name);
                    leases
                        .into_iter()
                        .for_each(|lease| _ = self.owner.put(context, lease.token, Some(lease)));
                    if let Some(holder) = node.holder.as_ref().filter(|_| !node.is_usable()) {
                        self.moves.resume(
                            &node.name,
                            Account::new(holder, &node.pool),
                            holder.token,
                            context.now,
                        );
                    }
                    nodes.push(node);
                }
                Record::Borrowed(lease) => {
                    let lease = BorrowedLease::from(*lease);
                    self.borrower.put(context, &lease.id(), Some(lease));
                }
                Record::Peer(name, contact) => self.peers.load(context, name, contact),
                Record::Book(slot, entry) => self.jobs.load(slot, entry),
                Record::Ticket(_, ticket) => self.entitlement.load(ticket),
                other => self.usage.load(other),
            }
        }
        self.inventory = Inventory::new(self.name(), &self.pools, std::iter::empty(), nodes);
        // Hooks are not stored, so those of a pool that is not in the file are unknown.
        let attached =
            self.borrowed().filter(|lease| lease.state.needs_detaching()).map(|lease| &lease.pool);
        let unreleased = self.nodes().filter(|node| !node.is_released()).map(|node| &node.pool);
        let is_gone = |pool: &&Name| self.site().has_had_hooks && !self.pools.contains_key(*pool);
        unreleased
            .chain(attached)
            .find(is_gone)
            .map_or(Ok(()), |pool| Err(OpenError::PoolInUse(pool.clone())))
    }

    /// Ends every holding, since the records no longer say what is on the machines.
    fn start_over(&mut self, reason: &str, reset: impl Fn(&Pool, &HandOver) -> HandOver) {
        self.end_leases(None, reason, reason);
        for name in self.node_names() {
            self.vacate(&name, reason);
            let node = &self.inventory.nodes()[&name];
            let hand_over = reset(&self.pools[&node.pool], &node.hand_over);
            self.edit_node(&name, |node| node.hand_over = hand_over);
        }
    }

    pub(super) fn configure(&mut self, config: Config) {
        self.note_version(&config);
        self.config = config;
        let (context, site) = (&mut self.context, &self.config.site);
        let nodes = self.inventory.nodes().values();
        let borrowed = self.borrower.leases().values().map(|lease| &lease.pool);
        self.pools.configure(context, site, nodes.clone().map(|node| &node.pool).chain(borrowed));
        self.blame.forget(|cause| {
            self.pools.get(&cause.pool).is_none_or(|pool| !pool.has_hook(cause.hook))
        });
        self.jobs.configure(context, site);
        self.demand.configure(context, site, &self.pools);
        let workloads = self.demand.workloads();
        self.usage.keep_workloads(|name| workloads.contains_key(name));
        self.inventory =
            Inventory::new(&context.site.name, &self.pools, workloads.keys(), nodes.cloned());
        self.fit_nodes();
        self.touch_every_node();
        self.recall_unsold();
        for lease in self.borrowed().cloned().collect::<Vec<_>>() {
            self.context.touched.insert(Subject::Borrowed(lease.lender.clone(), lease.token));
            if self
                .demand
                .workloads()
                .get(&lease.workload)
                .is_none_or(|workload| workload.pool != lease.pool)
            {
                self.leave(&lease.id(), "its workload has left the pool");
            }
        }
        self.workload_names().iter().for_each(|name| self.review(name));
    }

    fn note_version(&mut self, config: &Config) {
        let (context, site) = (&mut self.context, &config.site);
        let hooks: Vec<&Hooks> = site.pools.iter().map(|pool| &pool.hooks).collect();
        let undoes = |hooks: &&Hooks| {
            let commands = [&hooks.release, &hooks.detach, &hooks.destroy];
            hooks.driver.is_some() || commands.into_iter().any(Option::is_some)
        };
        context.site.has_had_hooks |= hooks.iter().any(undoes) && !context.site.observing;
        context.patience = micros((site.daemon.grace / 8.0).min(1.0));
        let text = serde_json::to_string(&(site, &config.costs, config.finish_moves, hooks));
        let digest = format!("{:016x}", Seed(0).of(&text.unwrap_or_default()).0);
        if digest != context.site.config_digest {
            (context.site.config_digest, context.site.config_version) =
                (digest, context.site.config_version + 1);
            context.log(Decision::new(
                "configure",
                format!("version {} is in force", context.site.config_version),
            ));
            context.store(Key::Site);
        }
    }

    fn fit_nodes(&mut self) {
        let mut listed: BTreeMap<Name, Name> = BTreeMap::new();
        for spec in &self.config.site.pools {
            let pool = Name::from(spec.name.as_str());
            listed.extend(spec.nodes.iter().map(|node| (node.as_str().into(), pool.clone())));
        }
        for node in self.nodes().cloned().collect::<Vec<_>>() {
            let pool = listed.remove(&node.name);
            let in_pool = |name: &Name| {
                self.demand.workloads().get(name).filter(|found| Some(&found.pool) == pool.as_ref())
            };
            let is_orphan = node
                .home_workload(self.name())
                .is_some_and(|name| in_pool(name).is_none_or(|holder| !holder.fits_home));
            let is_still_busy = node.busy.as_ref().and_then(in_pool).is_some();
            let is_unchecked = node.health.has_failed(Hook::Check)
                && !self.pools[&node.pool].has_hook(Hook::Check);
            if pool.as_ref() != Some(&node.pool) || is_orphan {
                self.vacate(&node.name, "the node or its workload has left the pool");
            }
            self.edit_node(&node.name, |node| {
                node.busy.take_if(|_| !is_still_busy);
                node.health.fault.take_if(|_| is_unchecked);
                (node.retired, node.pool) = (pool.is_none(), pool.unwrap_or(node.pool.clone()));
            });
        }
        for (name, pool) in listed {
            let node = Node {
                name: name.clone(),
                hand_over: untouched(&self.pools[&pool]),
                pool,
                ..Node::default()
            };
            self.inventory.add(&self.pools, node);
            self.context.store(Key::Node(name));
        }
    }
}
