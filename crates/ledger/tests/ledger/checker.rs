//! What must hold at every step, and what must hold once faults have stopped.

use std::collections::BTreeMap;

use sublet_ledger::{
    Answer, Borrowed, Hook, HookOutcome, HookRun, Key, Ledger, Name, Node, Record, Token, User,
};
use sublet_policy::{Supply, borrowing_room, lenders_in_order, lends_to, may_lend};

use crate::world::{Site, World};

#[derive(Default)]
pub struct Checker {
    pub fault: Option<String>,
    /// By owner and node: whom the hooks have let in, and not yet shut out.
    access: BTreeMap<(Name, Name), User>,
    /// By owner and node: the highest token that a hook has been given to assign.
    fences: BTreeMap<(Name, Name), Token>,
    /// By owner and node: its hooks that are running.
    running: BTreeMap<(Name, Name), u32>,
    /// By owner and token: the node and the site that it was spoken of for.
    spoken: BTreeMap<(Name, Token), (Name, Name)>,
    /// By site and workload: the last acknowledged demand, then any sent since.
    demands: BTreeMap<(usize, String), (Option<u32>, Vec<u32>)>,
}

impl Checker {
    pub fn require(&mut self, holds: bool, fault: impl FnOnce() -> String) {
        if !holds && self.fault.is_none() {
            self.fault = Some(fault());
        }
    }

    pub fn demand_sent(&mut self, site: usize, workload: &str, nodes: u32) {
        self.demands.entry((site, workload.to_owned())).or_default().1.push(nodes);
    }

    pub fn demand_acknowledged(&mut self, site: usize, workload: &str, nodes: u32) {
        let (acknowledged, sent) = self.demands.entry((site, workload.to_owned())).or_default();
        sent.remove(0);
        *acknowledged = Some(nodes);
    }

    pub fn reopened(&mut self, site: usize, ledger: &Ledger) {
        for view in ledger.workloads() {
            let known =
                self.demands.insert((site, view.name.to_string()), (view.demand, Vec::new()));
            let (acknowledged, sent) = known.unwrap_or((view.demand, Vec::new()));
            let kept =
                view.demand == acknowledged || view.demand.is_some_and(|n| sent.contains(&n));
            self.require(kept, || format!("lost: {} had acknowledged {acknowledged:?}", view.name));
        }
    }

    /// A restore knowingly goes back to older reports.
    pub fn restored(&mut self, site: usize) {
        self.demands.retain(|(at, _), _| *at != site);
    }

    pub fn stored(&mut self, before: Option<&Record>, after: &Record) {
        if let (Some(Record::Node(before)), Record::Node(after)) = (before, after) {
            self.require(after.token >= before.token, || format!("token fell on {}", after.name));
        }
    }

    fn token_spoken(&mut self, owner: &Name, token: Token, node: &Name, site: &Name) {
        let meaning = (node.clone(), site.clone());
        let before = self.spoken.insert((owner.clone(), token), meaning.clone());
        self.require(before.is_none_or(|it| it == meaning), || {
            format!("token {token} issued twice")
        });
    }

    pub fn answered(&mut self, owner: &Name, borrower: &Name, answer: &Answer) {
        if let Answer::Granted { grants, .. } = answer {
            grants
                .iter()
                .for_each(|grant| self.token_spoken(owner, grant.token, &grant.node, borrower));
        }
    }

    pub fn hook_started(&mut self, run: &HookRun) {
        if matches!(run.hook, Hook::Attach | Hook::Detach) {
            return;
        }
        let node = (run.owner.clone(), run.node.clone());
        let running = *self.running.entry(node.clone()).and_modify(|n| *n += 1).or_insert(1);
        self.require(running == 1, || format!("two hooks at once on {}", run.node));
        if let (Hook::Assign, Some(user)) = (run.hook, &run.user) {
            self.token_spoken(&run.owner, user.token, &run.node, &user.site);
            let fence = self.fences.insert(node.clone(), user.token);
            self.require(fence <= Some(user.token), || format!("token fell on {}", run.node));
            let before = self.access.insert(node, user.clone());
            let same = |old: &User| (&old.site, &old.workload) == (&user.site, &user.workload);
            self.require(before.as_ref().is_none_or(same), || {
                format!(
                    "two users: {} is assigned to {user:?} while {before:?} has access",
                    run.node
                )
            });
        }
    }

    pub fn hook_ended(&mut self, run: &HookRun, outcome: &HookOutcome) {
        let node = (run.owner.clone(), run.node.clone());
        if !matches!(run.hook, Hook::Attach | Hook::Detach) {
            self.running.entry(node.clone()).and_modify(|running| *running -= 1);
        }
        if run.hook == Hook::Release && matches!(outcome, HookOutcome::Done(_)) {
            self.access.remove(&node);
        }
    }
}

impl Site {
    /// From memory while it runs, and from its disk while it does not.
    fn own_node(&self, name: &Name) -> Option<&Node> {
        match (&self.ledger, self.disk.get(&Key::Node(name.clone()))) {
            (Some(ledger), _) => ledger.nodes().find(|node| node.name == *name),
            (None, Some(Record::Node(node))) => Some(node),
            _ => None,
        }
    }

    fn tenancies(&self) -> Vec<&Borrowed> {
        match &self.ledger {
            Some(ledger) => ledger.borrowed().collect(),
            None => (self.disk.values())
                .filter_map(|record| match record {
                    Record::Borrowed(lease) if self.powered => Some(&**lease),
                    _ => None,
                })
                .collect(),
        }
    }
}

impl World {
    /// No node has two users: whoever may use one is the one that its owner has on record.
    pub fn check(&mut self) {
        for (at, site) in self.sites.iter().enumerate() {
            let now = self.clock(at);
            for used in site.tenancies().into_iter().filter(|lease| lease.is_valid(now)) {
                let lease =
                    self.sites[self.index(&used.lender)].own_node(&used.node).and_then(Node::lease);
                let backed = lease.is_some_and(|l| l.token == used.token && l.site == site.name);
                self.checker.require(backed || self.after_restore, || {
                    format!(
                        "two users: {} uses {}, which its owner has let go",
                        site.name, used.node
                    )
                });
            }
            for node in site.ledger.iter().flat_map(|ledger| ledger.nodes()) {
                self.checker.require(!node.ready || node.outgoing.is_none(), || {
                    format!("two users: {} is ready while its last guest may be on it", node.name)
                });
                self.checker.require(node.holder.is_none() || node.in_service(), || {
                    format!("{} is held while out of service", node.name)
                });
            }
        }
    }

    /// Why the federation is not at rest, judged from the policy and not by asking the ledgers.
    pub fn unrest(&self) -> Option<String> {
        let ledgers: Vec<&Ledger> = self.sites.iter().flat_map(|site| &site.ledger).collect();
        for ledger in &ledgers {
            let name = &ledger.site().name;
            for node in ledger.nodes() {
                let used = |lease: &sublet_ledger::Lease| {
                    self.usable(&lease.site).contains(&node.name.to_string())
                };
                let settled = match &node.holder {
                    Some(_) => node.ready && node.guest().is_none_or(used),
                    None => node.state() == "idle",
                };
                if !settled {
                    return Some(format!("stranded: {node:?}"));
                }
            }
            if ledger.borrowed().count() != self.usable(name).len() {
                return Some(format!("{name} has a lease that it cannot use"));
            }
            for workload in ledger.workloads() {
                if workload.local + workload.borrowed > workload.demand.unwrap_or(0) {
                    return Some(format!("{name}/{} holds too much", workload.name));
                }
                let serves = |owner: &&&Ledger| {
                    would_serve(owner, ledger, &workload.pool, workload.priority)
                };
                if let Some(owner) = ledgers.iter().find(serves).filter(|_| workload.short > 0) {
                    let (workload, owner) = (&workload.name, &owner.site().name);
                    return Some(format!(
                        "{name}/{workload} is short beside an idle node at {owner}"
                    ));
                }
            }
        }
        None
    }
}

fn would_serve(owner: &Ledger, home: &Ledger, pool: &str, priority: u32) -> bool {
    let count = |chosen: fn(&Node) -> bool| {
        owner.nodes().filter(|node| *node.pool == *pool && chosen(node)).count() as u32
    };
    let supply = Supply {
        up: count(Node::in_service),
        idle: count(|node| node.state() == "idle"),
        lent: count(|node| node.guest().is_some()),
    };
    let (lender, borrower) = (&*owner.site().name, &*home.site().name);
    let (Some(theirs), Some(ours)) =
        (owner.config().site.pool(pool), home.config().site.pool(pool))
    else {
        return false;
    };
    if lender == borrower {
        return supply.idle > 0;
    }
    let borrowed = home.borrowed().filter(|lease| *lease.pool == *pool).count() as u32;
    borrowing_room(
        &ours.policy,
        sublet_policy::Borrower { priority, site_borrowed: borrowed, ..Default::default() },
    )
    .is_ok()
        && !lenders_in_order(&ours.policy, [lender]).is_empty()
        && lends_to(&theirs.policy, borrower).is_ok()
        && priority >= theirs.policy.donate_threshold
        && may_lend(&theirs.policy, supply).is_ok()
}
