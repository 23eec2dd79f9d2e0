//! The leases that a site has given, and what it still has to tell their guests.
//!
//! Invariant: a lease stays here, and blocks its node, until its guest says that it has stopped or
//! it expires. The indexes follow the leases, since every change goes through `put`.

mod lease;
mod offers;

use std::collections::{BTreeMap, BTreeSet};

pub use lease::DRIFT;
pub(crate) use lease::LentEvent;
pub use lease::{Lent, LentLease};
pub(crate) use offers::Offers;

use crate::context::{Context, Timer, count, mark};
use crate::peers::Outbox;
use crate::{Key, Name, Rank, Token};

/// The guests of one pool.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Guests {
    pub lent: u32,
    /// Each one's nodes, oldest lease first.
    pub held: BTreeMap<Rank, BTreeMap<Token, Name>>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Owner {
    leases: BTreeMap<Token, LentLease>,
    by_node: BTreeSet<(Name, Token)>,
    pools: BTreeMap<Name, Guests>,
    /// These two are not stored. The first is when each lease has run for its `reclaim_after`.
    protected_until: BTreeMap<Token, crate::Micros>,
    /// Under `fair_share`, each guest's latest lease, by its site and name.
    last_turns: BTreeMap<(Name, Name), Token>,
    readies: Outbox,
    recalls: Outbox,
}

impl Owner {
    pub fn leases(&self) -> &BTreeMap<Token, LentLease> {
        &self.leases
    }

    /// A site's own lease, and no other's.
    pub fn lease_of(&self, site: &Name, token: Token) -> Option<&LentLease> {
        self.leases.get(&token).filter(|lease| lease.guest.site == *site)
    }

    /// Oldest first.
    pub fn leases_on(&self, node: &Name) -> impl Iterator<Item = &LentLease> + use<'_> {
        let tokens = self.by_node.range((node.clone(), 0)..=(node.clone(), Token::MAX));
        tokens.map(|(_, token)| &self.leases[token])
    }

    pub fn guests(&self, pool: &Name) -> &Guests {
        static NONE: Guests = Guests { lent: 0, held: BTreeMap::new() };
        self.pools.get(pool).unwrap_or(&NONE)
    }

    pub fn recalls(&self) -> &Outbox {
        &self.recalls
    }

    /// Its recalls and its announcements, for sending.
    pub fn outboxes(&mut self) -> [&mut Outbox; 2] {
        [&mut self.recalls, &mut self.readies]
    }

    pub fn next_call(&self, site: &Name) -> Option<crate::Micros> {
        [&self.recalls, &self.readies].into_iter().filter_map(|outbox| outbox.due(site)).min()
    }

    /// Adds, replaces or removes a lease, and gives what it was.
    pub fn put(
        &mut self,
        context: &mut Context,
        token: Token,
        lease: Option<LentLease>,
    ) -> Option<LentLease> {
        if lease.is_none() {
            self.protected_until.remove(&token);
        }
        let before = self.leases.remove(&token);
        before.iter().for_each(|lease| self.index(context, lease, false));
        lease.iter().for_each(|lease| self.index(context, lease, true));
        self.leases.extend(lease.map(|lease| (token, lease)));
        before
    }

    /// Adds a lease that has just been granted under this policy.
    pub fn grant(
        &mut self,
        context: &mut Context,
        lease: LentLease,
        policy: &sublet_scenario::Policy,
    ) {
        if policy.reclaim_after > 0.0 {
            let until = context.now + crate::micros(policy.reclaim_after / context.site.speedup);
            self.protected_until.insert(lease.token, until);
            context.timers.insert((until, Timer::Settle));
        }
        if policy.fair_share {
            self.last_turns
                .insert((lease.guest.site.clone(), lease.guest.workload.clone()), lease.token);
        }
        self.put(context, lease.token, Some(lease));
    }

    pub fn may_reclaim(&self, token: Token, now: crate::Micros) -> bool {
        self.protected_until.get(&token).is_none_or(|until| *until <= now)
    }

    pub fn last_turn(&self, guest: &Rank) -> Token {
        self.last_turns.get(&(guest.site.clone(), guest.workload.clone())).copied().unwrap_or(0)
    }

    /// The node's record holds every change of state that must outlast a restart.
    pub fn advance(&mut self, context: &mut Context, token: Token, event: LentEvent) {
        if let Some(lease) = self.leases.get(&token) {
            let after = LentLease { state: lease.state.after(event), ..lease.clone() };
            self.put(context, token, Some(after));
        }
    }

    pub fn renew(&mut self, context: &mut Context, token: Token, pool: &crate::pools::Pool) {
        let mut lease = self.leases[&token].clone();
        lease.term += 1;
        lease.start_term(context, pool);
        context.log(lease.decision("renew", format!("term {} starts", lease.term + 1)));
        context.store(Key::Node(lease.node.clone()));
        self.put(context, token, Some(lease));
    }

    fn index(&mut self, context: &mut Context, lease: &LentLease, present: bool) {
        let (token, site) = (lease.token, &lease.guest.site);
        mark(&mut context.timers, (lease.expires, Timer::Expiry(token)), present);
        mark(&mut self.by_node, (lease.node.clone(), token), present);
        match lease.state {
            Lent::Announcing => self.readies.mark(site, token, present),
            Lent::Recalling(_) if present => {
                self.recalls.mark(site, token, true);
                context.expect_to_leave(&lease.node, Some(token));
            }
            Lent::Recalling(_) => self.recalls.mark(site, token, false),
            _ => {}
        }
        if lease.is_held() {
            let guests = self.pools.entry(lease.pool.clone()).or_default();
            count(&mut guests.lent, present);
            let held = guests.held.entry(lease.guest.clone()).or_default();
            _ = if present { held.insert(token, lease.node.clone()) } else { held.remove(&token) };
            if held.is_empty() {
                guests.held.remove(&lease.guest);
            }
        }
    }
}
