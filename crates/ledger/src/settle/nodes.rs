//! Changing who holds one of the site's own nodes.
//!
//! Invariant: a node has at most one holder, with a token of its own. Every change goes through
//! `edit_node`, which keeps the workloads, the accounts and the store in step with it.

use crate::context::Timer;
use crate::inventory::Delay;
use crate::machine::Progress;
use crate::owner::LentEvent;
use crate::stored::Account;
use crate::{Decision, Key, Ledger, Name, Node, Rank, Subject, Token, User, micros};

impl Ledger {
    pub(crate) fn edit_node(&mut self, name: &Name, change: impl FnOnce(&mut Node)) {
        let Some((mut before, after)) = self.inventory.edit(&self.pools, name, change) else {
            return;
        };
        self.context.touched.insert(Subject::Node(name.clone()));
        let (has_changed_hands, mut affected) = (before.holder != after.holder, Vec::new());
        for (node, present) in [(&before, false), (after, true)] {
            if let Some(holder) = node.holder.as_ref().filter(|_| has_changed_hands) {
                self.usage.count_held(&mut self.context, Account::new(holder, &node.pool), present);
            }
            if has_changed_hands || before.delay != after.delay {
                affected.extend(node.home_workload(&self.context.site.name).cloned());
            }
        }
        // A change to these alone needs no write.
        (before.delay, before.is_fenced, before.is_check_due) =
            (after.delay, after.is_fenced, after.is_check_due);
        if before != *after {
            self.context.store(Key::Node(name.clone()));
        }
        affected.iter().for_each(|workload| self.review(workload));
    }

    pub(crate) fn touch_every_node(&mut self) {
        self.context.touched.extend(self.inventory.nodes().keys().cloned().map(Subject::Node));
    }

    /// Gives an idle node to a workload. A guest needs a lease with the token that this returns.
    pub(super) fn hand_over(
        &mut self,
        name: &Name,
        taker: &Rank,
        reason: String,
        preempts: bool,
    ) -> Token {
        let (token, is_home) = (self.context.issue_token(), taker.site == *self.name());
        let holder = User { site: taker.site.clone(), workload: taker.workload.clone(), token };
        let decision = if is_home {
            Decision::new("assign", reason)
        } else {
            Decision::new("lend", reason).peer(&taker.site)
        };
        self.context.log(decision.node(name).user(&holder));
        let account = Account::new(&holder, &self.inventory.nodes()[name].pool);
        self.moves.begin(&mut self.context, &mut self.usage, name, account, token, preempts);
        // Jobs that were being drained off it may stay, if it is their workload that gets it.
        let stays = is_home
            && self.end_drains(|node, drain| node == name && drain.workload == taker.workload);
        self.edit_node(name, |node| {
            node.busy = stays.then(|| holder.workload.clone()).or(node.busy.take());
            if node.busy.take_if(|reporter| !is_home || *reporter != holder.workload).is_some() {
                node.advance(Progress::Distrusted);
            }
            (node.holder, node.token) = (Some(holder), token);
        });
        token
    }

    /// Takes a node from its holder. A guest is recalled, and blocks the node until it has stopped.
    pub(crate) fn vacate(&mut self, name: &Name, reason: &str) {
        let Some(holder) = self.node(name).and_then(|node| node.holder.clone()) else { return };
        let lease = self.owner.lease_of(&holder.site, holder.token);
        let is_guest = lease.is_some();
        let home = || Decision::new("vacate", reason).node(name).user(&holder);
        self.context.log(lease.map_or_else(home, |lease| lease.decision("recall", reason)));
        if is_guest {
            self.owner.advance(&mut self.context, holder.token, LentEvent::Ended(reason.into()));
        }
        self.moves.abandon(&mut self.context, &mut self.usage, name);
        let drains = self.begin_drain(name);
        self.edit_node(name, |node| {
            (node.holder, node.busy) = (None, None);
            node.leaving_guests += u32::from(is_guest || drains);
        });
    }

    /// The guest has stopped using the node, or must have by now.
    pub(crate) fn close_lease(&mut self, token: Token, reason: &str) {
        let Some(lease) = self.owner.put(&mut self.context, token, None) else { return };
        self.context.log(lease.decision("close", reason));
        if lease.is_held() {
            self.moves.abandon(&mut self.context, &mut self.usage, &lease.node);
            self.edit_node(&lease.node, |node| node.holder = None);
        } else {
            self.edit_node(&lease.node, |node| node.leaving_guests -= 1);
        }
    }

    pub(crate) fn take_back(&mut self, site: &Name, tokens: &[Token], reason: &str) {
        for &token in tokens {
            if self.owner.lease_of(site, token).is_some() {
                self.close_lease(token, reason);
            }
        }
    }

    /// The last user of a node, under this token, may be taking long to leave.
    pub(crate) fn note_delay(&mut self, name: &Name, token: Option<Token>, delay: Delay) {
        let Some(node) = self.node(name).filter(|node| node.is_being_left() && node.delay < delay)
        else {
            return;
        };
        let is_releasing = node.hand_over.user().map(|user| user.token) == token;
        if !is_releasing && !self.owner.leases_on(name).any(|lease| Some(lease.token) == token) {
            return;
        }
        let borrowing = micros(self.config.costs.remote_move / self.site().speedup);
        let overdue = (self.now() + borrowing, Timer::Delay(name.clone(), token, Delay::Overdue));
        self.context.timers.extend((delay == Delay::Stuck).then_some(overdue));
        self.edit_node(name, |node| node.delay = delay);
    }

    /// Recalls and gives up every lease, or every lease with one peer.
    pub(crate) fn end_leases(&mut self, peer: Option<&Name>, recalled: &str, given_up: &str) {
        let is_chosen = |site: &Name| peer.is_none_or(|peer| peer == site);
        let lent = self.lent().filter(|lease| lease.is_held() && is_chosen(&lease.guest.site));
        for node in lent.map(|lease| lease.node.clone()).collect::<Vec<_>>() {
            self.vacate(&node, recalled);
        }
        let borrowed = self.borrowed().filter(|lease| is_chosen(&lease.lender));
        for id in borrowed.map(|lease| lease.id()).collect::<Vec<_>>() {
            self.leave(&id, given_up);
        }
    }
}
