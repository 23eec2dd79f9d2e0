//! The nodes that a site owns, and which of them are idle or held.
//!
//! Invariant: the indexes follow the nodes, since every change goes through `add`, `edit` or `remove`.

mod node;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use node::Delay;
pub use node::Node;

use crate::context::{count, mark};
use crate::pools::Pools;
use crate::{Hook, Name};

/// Why an idle node is not the first to take.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reluctance {
    None,
    /// It is one of the few that may be lent.
    Lendable,
    Suspected,
    Unreleased,
    Stuck,
    Busy,
}

/// One pool's nodes.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Stock {
    pub up: u32,
    /// Nodes that wait for the adopt hook.
    pub adopting: u32,
    /// In the order in which they are taken.
    pub idle: BTreeSet<(Reluctance, Name)>,
    /// Those of them that could go to a guest at once.
    pub spare: BTreeSet<(Reluctance, Name)>,
}

/// One home workload's nodes.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct HomeNodes {
    /// Whether each is empty, then its name, so that the last is the one to give up.
    pub held: BTreeSet<(bool, Name)>,
    pub stuck: BTreeSet<Name>,
    pub overdue: BTreeSet<Name>,
    /// Those that its last report called busy.
    pub busy: BTreeSet<Name>,
    /// The busy ones that are idle on the record, which it takes first.
    pub unclaimed: BTreeSet<Name>,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct Indexes {
    site: Name,
    stocks: BTreeMap<Name, Stock>,
    workloads: BTreeMap<Name, HomeNodes>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Inventory {
    nodes: BTreeMap<Name, Node>,
    indexes: Indexes,
}

impl Inventory {
    pub fn new<'a>(
        site: &Name,
        pools: &Pools,
        workloads: impl Iterator<Item = &'a Name>,
        nodes: impl IntoIterator<Item = Node>,
    ) -> Self {
        let indexes = Indexes {
            site: site.clone(),
            stocks: pools.keys().map(|pool| (pool.clone(), Stock::default())).collect(),
            workloads: workloads.map(|name| (name.clone(), HomeNodes::default())).collect(),
        };
        let mut inventory = Self { nodes: BTreeMap::new(), indexes };
        nodes.into_iter().for_each(|node| inventory.add(pools, node));
        inventory
    }

    pub fn nodes(&self) -> &BTreeMap<Name, Node> {
        &self.nodes
    }

    pub fn stock(&self, pool: &Name) -> &Stock {
        &self.indexes.stocks[pool]
    }

    pub fn of(&self, workload: &Name) -> &HomeNodes {
        &self.indexes.workloads[workload]
    }

    pub fn add(&mut self, pools: &Pools, node: Node) {
        self.indexes.mark(pools, &node, true);
        self.nodes.insert(node.name.clone(), node);
    }

    pub fn remove(&mut self, pools: &Pools, name: &Name) {
        self.nodes.remove(name).inspect(|node| self.indexes.mark(pools, node, false));
    }

    /// Gives the node as it was and as it is, if that differs.
    pub fn edit(
        &mut self,
        pools: &Pools,
        name: &Name,
        change: impl FnOnce(&mut Node),
    ) -> Option<(Node, &Node)> {
        let node = self.nodes.get_mut(name)?;
        let before = node.clone();
        change(node);
        if !node.is_being_left() {
            node.delay = Delay::None;
        }
        (*node != before).then(|| {
            self.indexes.mark(pools, &before, false);
            self.indexes.mark(pools, node, true);
            (before, &*node)
        })
    }
}

impl Indexes {
    fn mark(&mut self, pools: &Pools, node: &Node, present: bool) {
        let Some(pool) = pools.get(&node.pool) else { return };
        let (name, is_idle) = (|| node.name.clone(), node.holder.is_none() && node.in_service());
        if let Some(reporter) = node.busy.as_ref().and_then(|name| self.workloads.get_mut(name)) {
            mark(&mut reporter.busy, name(), present);
            mark(&mut reporter.unclaimed, name(), present && is_idle);
        }
        if let Some(holder) =
            node.home_workload(&self.site).and_then(|name| self.workloads.get_mut(name))
        {
            mark(&mut holder.held, (node.busy.is_none(), name()), present);
            mark(&mut holder.stuck, name(), present && node.is_stuck());
            mark(&mut holder.overdue, name(), present && node.delay == Delay::Overdue);
        }
        let stock = self.stocks.entry(node.pool.clone()).or_default();
        if node.in_service() {
            count(&mut stock.up, present);
        } else if node.is_unadopted() && !node.down && node.fault().is_none() {
            count(&mut stock.adopting, present);
        }
        if is_idle {
            let releases_at_once = node.leaving_guests == 0 && !pool.has_hook(Hook::Release);
            let is_listed = pool.lists(&node.name);
            let reluctance = match () {
                () if node.busy.is_some() => Reluctance::Busy,
                () if node.is_stuck() => Reluctance::Stuck,
                () if !node.is_released() && !releases_at_once => Reluctance::Unreleased,
                () if node.fault().is_some() => Reluctance::Suspected,
                () if is_listed == Some(true) => Reluctance::Lendable,
                () => Reluctance::None,
            };
            mark(&mut stock.idle, (reluctance, name()), present);
            let is_sound =
                reluctance <= Reluctance::Suspected && !node.health.has_failed(Hook::Check);
            if is_sound && is_listed != Some(false) {
                mark(&mut stock.spare, (reluctance, name()), present);
            }
        }
    }
}
