//! What must hold between the parts after every step. Debug builds check it.

use std::collections::BTreeSet;

use crate::inventory::Inventory;
use crate::{Key, Ledger, Lent, Name, stored};

/// Rebuilding the indexes of a larger site would slow its tests too much.
const MOST_NODES_REINDEXED: usize = 32;

impl Ledger {
    pub(super) fn assert_invariants(&self, changed: &BTreeSet<Key>) {
        for key in changed {
            if let Key::Node(name) = key {
                self.assert_node(name);
            }
        }
        if self.nodes().len() <= MOST_NODES_REINDEXED && !changed.is_empty() {
            let (workloads, nodes) = (self.demand.workloads(), self.nodes().cloned());
            let rebuilt = Inventory::new(self.name(), &self.pools, workloads.keys(), nodes);
            assert_eq!(rebuilt, self.inventory, "the indexes follow the nodes");
            for (name, workload) in workloads {
                let (home, away) = (self.inventory.of(name), self.borrower.of(name));
                let held = (home.held.len() as u32, away.held.len() as u32);
                assert_eq!((workload.local, workload.borrowed), held, "{name} knows what it holds");
            }
        }
    }

    fn assert_node(&self, name: &Name) {
        let (held, ended): (Vec<_>, Vec<_>) =
            self.owner.leases_on(name).partition(|lease| lease.is_held());
        let Some(node) = self.node(name) else {
            return assert!(held.is_empty() && ended.is_empty(), "{name} is gone, but has a lease");
        };
        let guest = node.holder.iter().filter(|holder| holder.site != *self.name()).cloned();
        assert!(guest.eq(held.iter().map(|lease| lease.user())), "a guest has one lease: {node:?}");
        assert_eq!(
            node.leaving_guests as usize,
            ended.len() + self.drains.get(name).iter().len(),
            "{node:?}"
        );
        assert!(!node.is_usable() || ended.is_empty(), "it has two users: {node:?}");
        assert!(node.holder.is_none() || node.in_service(), "it is out of service: {node:?}");
        assert!(
            held.iter().all(|lease| (lease.state != Lent::Preparing) == node.is_usable()),
            "{node:?}"
        );
        let record = stored::Node::new(node, self.owner.leases_on(name));
        let (reopened, _) = record.open(self.name());
        assert_eq!((&reopened.holder, reopened.is_usable()), (&node.holder, node.is_usable()));
    }
}
