//! Each pool's part of the scenario, and the cycles by which its policy changes of itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use sublet_policy::{Seed, Supply, Utilisation, cycle_seed, decay_steps, has_cycles};
use sublet_scenario::{Site, Time};

use crate::context::{Context, Timer};
use crate::inventory::Inventory;
use crate::{Hook, Micros, Name, micros, seconds};

/// However fast a testbed runs, cycles leave the daemon time for its other work.
const SHORTEST_CYCLE: Micros = 1000;
/// A random term has no limit, so a guest is told of at most this many mean terms at a time.
const MOST_TERMS_PROMISED: f64 = 5.0;

#[derive(Debug, Clone)]
pub(crate) struct Pool {
    pub name: Name,
    pub spec: sublet_scenario::Pool,
    pub attributes: Arc<BTreeMap<String, String>>,
    /// The cycles for which its borrow threshold has decayed.
    pub decayed: u32,
    utilisation: Utilisation,
    most_decay: u32,
    cycles: u64,
    runs_hooks: bool,
}

impl Pool {
    pub fn has_hook(&self, hook: Hook) -> bool {
        let is_driven = self.spec.hooks.driver.is_some() && hook.is_for_drivers();
        self.runs_hooks && (is_driven || hook.command(&self.spec.hooks).is_some())
    }

    /// Whether its hooks shut out a guest that the site knows nothing of.
    pub fn can_fence(&self) -> bool {
        self.has_hook(Hook::Release) && (!self.spec.elastic || self.has_hook(Hook::Destroy))
    }

    /// Whether `lendable` names the node, if the pool has that key.
    pub fn lists(&self, node: &str) -> Option<bool> {
        let names = self.spec.lendable.as_ref()?;
        Some(names.binary_search_by(|name| name.as_str().cmp(node)).is_ok())
    }

    pub fn utilisation(&self, context: &Context) -> f64 {
        self.utilisation
            .at(seconds(context.now) * context.site.speedup, self.spec.policy.average_over)
    }

    pub fn address(&self, node: &Name) -> Name {
        self.spec.addresses.get(&**node).map_or_else(|| node.clone(), |given| (**given).into())
    }

    /// The most that a guest is ever told is left of its term.
    pub fn longest_promise(&self, speedup: f64, grace: Micros) -> Micros {
        let lease = self.spec.policy.lease;
        let terms = if matches!(lease, Time::Fixed(_)) { 1.0 } else { MOST_TERMS_PROMISED };
        micros(terms * lease.mean() / speedup).max(grace)
    }

    fn start_cycle(&self, context: &mut Context, start: Micros) {
        let (policy, site) = (&self.spec.policy, &context.site);
        if has_cycles(policy, self.most_decay) {
            let seed = cycle_seed(Seed(site.seed), &site.name, &self.name);
            let length = seed.term(&policy.cycle.into(), 0, self.cycles);
            let end = (start + micros(length / site.speedup)).max(context.now + SHORTEST_CYCLE);
            context.timers.insert((end, Timer::Cycle(self.name.clone())));
        }
    }

    pub fn schedule_checks(&self, context: &mut Context) {
        if self.has_hook(Hook::Check) {
            let due = context.now + micros(self.spec.hooks.check_every);
            context.timers.insert((due, Timer::Check(self.name.clone())));
        }
    }
}

/// Every node, lease and workload of the site has its pool here.
#[derive(Debug, Clone, Default)]
pub(crate) struct Pools(BTreeMap<Name, Pool>);

impl std::ops::Deref for Pools {
    type Target = BTreeMap<Name, Pool>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Pools {
    /// A pool that has left the file keeps its hooks for as long as it is `in_use`.
    pub fn configure<'a>(
        &mut self,
        context: &mut Context,
        site: &Site,
        in_use: impl Iterator<Item = &'a Name>,
    ) {
        let mut specs: BTreeMap<Name, _> =
            site.pools.iter().map(|spec| (spec.name.as_str().into(), spec.clone())).collect();
        for name in in_use {
            if let Some(mut spec) =
                site.pools.first().filter(|_| !specs.contains_key(name)).cloned()
            {
                let former =
                    self.get(name).map(|pool| (pool.spec.hooks.clone(), pool.spec.elastic));
                ((spec.hooks, spec.elastic), spec.name) =
                    (former.unwrap_or_default(), name.to_string());
                specs.insert(name.clone(), spec);
            }
        }
        let runs_hooks = !context.site.observing;
        let pool = |(name, spec): (Name, sublet_scenario::Pool)| {
            let own = site.workloads.iter().filter(|workload| workload.pool == spec.name);
            let most_decay = decay_steps(&spec.policy, own.map(|workload| workload.priority));
            let attributes =
                spec.machine.iter().map(|(key, value)| (key.clone(), value.to_string()));
            let attributes = Arc::new(attributes.collect());
            (
                name.clone(),
                Pool {
                    name,
                    spec,
                    attributes,
                    decayed: 0,
                    utilisation: Utilisation::default(),
                    most_decay,
                    cycles: 0,
                    runs_hooks,
                },
            )
        };
        self.0 = specs.into_iter().map(pool).collect();
        context.timers.retain(|(_, timer)| !matches!(timer, Timer::Check(_)));
        self.values().for_each(|pool| pool.schedule_checks(context));
        self.restart_cycles(context);
    }

    pub fn restart_cycles(&mut self, context: &mut Context) {
        context.timers.retain(|(_, timer)| !matches!(timer, Timer::Cycle(_)));
        for pool in self.0.values_mut() {
            (pool.decayed, pool.cycles, pool.utilisation) = Default::default();
            pool.start_cycle(context, context.now);
        }
    }

    /// Once the site has settled.
    pub fn note_utilisation(&mut self, context: &Context, inventory: &Inventory) {
        for pool in self.0.values_mut().filter(|pool| pool.spec.policy.has_rules()) {
            let (stock, time) =
                (inventory.stock(&pool.name), seconds(context.now) * context.site.speedup);
            let supply = Supply { up: stock.up, idle: stock.idle.len() as u32, lent: 0 };
            pool.utilisation.note(time, supply, pool.spec.policy.average_over);
        }
    }

    pub fn end_cycle(&mut self, context: &mut Context, name: &Name, due: Micros) {
        let Some(pool) = self.0.get_mut(name) else { return };
        (pool.decayed, pool.cycles) = ((pool.decayed + 1).min(pool.most_decay), pool.cycles + 1);
        pool.start_cycle(context, due);
    }

    /// After a borrowing that failed. Says whether the threshold had decayed.
    pub fn restore_threshold(&mut self, name: &Name) -> bool {
        self.0.get_mut(name).is_some_and(|pool| std::mem::take(&mut pool.decayed) > 0)
    }
}
