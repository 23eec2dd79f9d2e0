//! The nodes that a site owns.
//!
//! Invariant: a node has at most one holder, and only `hand_over` gives it one, with a new token.
//! Every change goes through `edit_node`, which keeps the indexes, the accounts and the store in
//! step with it.

use serde::{Deserialize, Serialize};
use sublet_policy::rank;

use crate::accounts::Account;
use crate::ledger::Timer;
use crate::pool::{Reluctance, count, mark};
use crate::{Decision, Key, LeaseRef, Ledger, Micros, Name, Serial, Subject, Token};

/// Most of its fields are at their defaults, and are then not stored.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: Name,
    pub pool: Name,
    /// Of its latest hand-over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub token: Token,
    #[serde(default, skip_serializing_if = "is_default")]
    pub holder: Option<Holder>,
    /// Whether it has been set up for its holder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ready: bool,
    /// A lease that is over, but whose borrower may not have stopped yet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outgoing: Option<Outgoing>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub machine: Machine,
    /// Anything may be on it, so it must be released before its next use.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspect: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub down: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub drained: bool,
    /// It has left the scenario file, and is forgotten once released.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retired: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub quarantine: Option<String>,
    /// Checks in a row that found it drifted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drifts: u32,
    /// The workload whose last report called it busy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub busy: Option<Name>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holder {
    Home(Name),
    Guest(Lease),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub token: Token,
    pub site: Name,
    pub workload: Name,
    pub priority: u32,
    pub request: Serial,
    pub draw: u64,
    /// The number of the present term, from 0.
    pub term: u64,
    pub term_end: Micros,
    pub grace: Micros,
    /// By when even a silent borrower has stopped.
    pub expires: Micros,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outgoing {
    pub lease: Lease,
    pub reason: Name,
}

/// What the hooks have made of a node. A step is stored before its hook starts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Machine {
    Unadopted,
    #[default]
    Clean,
    /// Only in an elastic pool.
    Absent,
    Creating,
    Destroying,
    Assigning(User),
    Assigned(User),
    Releasing {
        user: Option<User>,
        since: Micros,
    },
}

/// Whom a hook gives access to, or takes it from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub site: Name,
    pub workload: Name,
    pub token: Token,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Lease {
    pub(crate) fn reference(&self) -> LeaseRef {
        LeaseRef { token: self.token, request: self.request }
    }
}

impl Machine {
    pub fn user(&self) -> Option<&User> {
        match self {
            Self::Assigning(user) | Self::Assigned(user) => Some(user),
            Self::Releasing { user, .. } => user.as_ref(),
            _ => None,
        }
    }
}

impl Node {
    pub fn in_service(&self) -> bool {
        let out = self.down || self.drained || self.retired || self.quarantine.is_some();
        !out && self.machine != Machine::Unadopted
    }

    pub fn guest(&self) -> Option<&Lease> {
        match &self.holder {
            Some(Holder::Guest(lease)) => Some(lease),
            _ => None,
        }
    }

    /// The lease under which a borrower may be using it. No node is lent until the last is gone.
    pub fn lease(&self) -> Option<&Lease> {
        self.guest().or(self.outgoing.as_ref().map(|outgoing| &outgoing.lease))
    }

    /// Its holder, at a site of this name.
    pub fn user(&self, owner: &Name) -> Option<User> {
        let (site, workload) = match self.holder.as_ref()? {
            Holder::Home(workload) => (owner, workload),
            Holder::Guest(lease) => (&lease.site, &lease.workload),
        };
        Some(User { site: site.clone(), workload: workload.clone(), token: self.token })
    }

    /// Whether nobody can still have access to it.
    pub fn is_released(&self) -> bool {
        matches!(self.machine, Machine::Clean | Machine::Absent)
            && !self.suspect
            && self.outgoing.is_none()
    }
}

impl Ledger {
    pub(crate) fn edit_node(&mut self, name: &Name, change: impl FnOnce(&mut Node)) {
        let Some(before) = self.nodes.get(name).cloned() else { return };
        let mut after = before.clone();
        change(&mut after);
        if after == before {
            return;
        }
        self.index_node(&before, false);
        self.index_node(&after, true);
        if before.user(&self.site.name) != after.user(&self.site.name) {
            for (node, present) in [(&before, false), (&after, true)] {
                if let Some(user) = node.user(&self.site.name) {
                    self.tally_node(Account::new(&user, &node.pool), present);
                }
                if let Some(Holder::Home(workload)) = &node.holder {
                    self.review(workload);
                }
            }
        }
        self.nodes.insert(name.clone(), after);
        self.store(Key::Node(name.clone()));
        self.hooks.touched.insert(Subject::Node(name.clone()));
    }

    pub(crate) fn index_node(&mut self, node: &Node, present: bool) {
        let name = || node.name.clone();
        if let Some(lease) = node.lease() {
            mark(&mut self.timers, (lease.expires, Timer::Expiry(name())), present);
            match present {
                true => self.lent.insert(lease.token, name()),
                false => self.lent.remove(&lease.token),
            };
        }
        if let Some(workload) = node.busy.as_ref().and_then(|w| self.workloads.get_mut(w)) {
            mark(&mut workload.busy, name(), present);
            mark(
                &mut workload.unclaimed,
                name(),
                present && node.holder.is_none() && node.in_service(),
            );
        }
        let released = node.is_released() || self.releases_at_once(node);
        let Some(pool) = self.pools.get_mut(&node.pool) else { return };
        if node.in_service() {
            count(&mut pool.up, present);
        } else if node.machine == Machine::Unadopted && !node.down && node.quarantine.is_none() {
            count(&mut pool.adopting, present);
        }
        match &node.holder {
            None if node.in_service() => {
                let listed = (pool.spec.lendable.as_ref())
                    .map(|names| names.binary_search_by(|n| n.as_str().cmp(&node.name)).is_ok());
                let reluctance = match (&node.busy, released, listed) {
                    (Some(_), ..) => Reluctance::Busy,
                    (_, false, _) => Reluctance::Unreleased,
                    (_, _, Some(true)) => Reluctance::Lendable,
                    _ => Reluctance::None,
                };
                mark(&mut pool.idle, (reluctance, name()), present);
                if reluctance <= Reluctance::Lendable && listed != Some(false) {
                    mark(&mut pool.spare, name(), present);
                }
            }
            None => {}
            Some(Holder::Home(workload)) => {
                if let Some(workload) = self.workloads.get_mut(workload) {
                    mark(&mut workload.home_nodes, (node.busy.is_none(), name()), present);
                }
            }
            Some(Holder::Guest(lease)) => {
                count(&mut pool.lent, present);
                let guest = rank(lease.priority, lease.site.clone(), lease.workload.clone());
                let held = pool.guests.entry(guest.clone()).or_default();
                match present {
                    true => held.insert(lease.token, name()),
                    false => held.remove(&lease.token),
                };
                if held.is_empty() {
                    pool.guests.remove(&guest);
                }
            }
        }
    }

    pub(crate) fn issue_token(&mut self) -> Token {
        self.site.token += 1;
        self.store(Key::Site);
        self.site.token
    }

    /// Gives an idle node to the holder that `holder` makes from the new token.
    pub(crate) fn hand_over(
        &mut self,
        name: &Name,
        reason: String,
        holder: impl FnOnce(Token) -> Holder,
    ) {
        let token = self.issue_token();
        self.edit_node(name, |node| {
            let holder = holder(token);
            let others_work =
                node.busy.take_if(|workload| holder != Holder::Home(workload.clone()));
            node.suspect |= others_work.is_some();
            (node.holder, node.token, node.ready) = (Some(holder), token, false);
        });
        let Some(node) = self.nodes.get(name) else { return };
        let Some(user) = node.user(&self.site.name) else { return };
        let account = Account::new(&user, &node.pool);
        let decision = match node.guest() {
            Some(lease) => Decision::new("lend", reason).peer(&lease.site),
            None => Decision::new("assign", reason),
        };
        self.log(decision.node(name).workload(&user.site, &user.workload).token(token));
        self.begin_move(name, account, token);
    }

    /// Takes a node from its holder. A guest is recalled, and blocks the node until it has stopped.
    pub(crate) fn vacate(&mut self, name: &Name, reason: &str) {
        let Some(node) = self.nodes.get(name) else { return };
        let Some(user) = node.user(&self.site.name) else { return };
        let guest = node.guest().cloned();
        let mut decision = Decision::new("vacate", reason);
        if let Some(lease) = &guest {
            decision = Decision::new("recall", reason).peer(&lease.site);
            if let Some(peer) = self.peers.get_mut(&lease.site) {
                peer.readies.tokens.remove(&lease.token);
                peer.recalls.tokens.insert(lease.token);
            }
        }
        self.log(decision.node(name).workload(&user.site, &user.workload).token(user.token));
        self.abandon_move(name);
        self.edit_node(name, |node| {
            (node.holder, node.ready, node.busy) = (None, false, None);
            if let Some(lease) = guest {
                node.outgoing = Some(Outgoing { lease, reason: reason.into() });
            }
        });
    }
}
