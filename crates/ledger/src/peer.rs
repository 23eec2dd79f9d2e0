//! What a site knows of each other site, and what it still has to tell it.
//!
//! Nothing here is a queue of messages. Each outbox is a set of leases, which empties as they are
//! acknowledged or run out, so a dead peer costs no more memory than the leases that it holds.

use std::collections::{BTreeMap, BTreeSet};

use sublet_scenario::limits;

use crate::record::Contact;
use crate::{
    Availability, BATCH, Call, Decision, Effect, Key, Ledger, Micros, Name, Recall, Rejection,
    Serial, Token, Want, Wants,
};

/// Paces the tries of one kind of call.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Lane {
    pub due: Micros,
    /// Tries since the last answer.
    pub tries: u32,
}

impl Lane {
    /// Says whether a try is due, and if so counts it.
    pub fn try_now(&mut self, now: Micros, patience: Micros) -> bool {
        let due = self.due <= now;
        if due {
            self.due = now + (patience << (self.tries / 4).min(3));
            self.tries = self.tries.saturating_add(1);
        }
        due
    }

    pub fn answered(&mut self, now: Micros) {
        *self = Self { due: now, tries: 0 };
    }

    /// Whether the peer has had its time to answer the first try.
    pub fn is_overdue(&self, now: Micros) -> bool {
        self.tries > 1 || (self.tries == 1 && self.due <= now)
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Outbox {
    pub tokens: BTreeSet<Token>,
    pub lane: Lane,
}

impl Outbox {
    fn batch(&mut self, now: Micros, patience: Micros) -> Vec<Token> {
        if self.tokens.is_empty() {
            self.lane = Lane::default();
        } else if self.lane.try_now(now, patience) {
            return self.tokens.iter().copied().take(BATCH).collect();
        }
        Vec::new()
    }

    pub fn settle<'a>(&mut self, now: Micros, tokens: impl IntoIterator<Item = &'a Token>) {
        tokens.into_iter().for_each(|token| _ = self.tokens.remove(token));
        self.lane.answered(now);
    }

    /// Whether the peer is about to act on these.
    pub fn is_under_way(&self, now: Micros) -> bool {
        !self.tokens.is_empty() && !self.lane.is_overdue(now)
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Peer {
    pub contact: Contact,

    // As a borrower from this site.
    pub wants: Option<Wants>,
    pub seen: Serial,
    pub published: Availability,
    /// By pool: its workloads that a rule has kept out, with the priorities that they claimed and the nodes that they avoid.
    pub ruled_out: BTreeMap<(Name, Name), (u32, Vec<Name>)>,
    /// Nodes held for it, and until when.
    pub offered: u32,
    pub hold_ends: Option<Micros>,
    pub recalls: Outbox,
    pub readies: Outbox,

    // As a lender to this site.
    pub view: Option<Availability>,
    pub declared: Wants,
    pub declaring: Lane,
    pub renewals: Outbox,
    pub returns: Outbox,
    pub shunned_until: Micros,
}

impl Peer {
    fn lacks_wants(&self) -> bool {
        self.view.as_ref().is_some_and(|view| match view.wants {
            Some(version) => version != self.declared.version,
            None => !self.declared.list.is_empty(),
        })
    }

    pub fn next_wake(&self, now: Micros) -> Option<Micros> {
        let outboxes = [&self.recalls, &self.readies, &self.renewals, &self.returns];
        (outboxes.into_iter().filter(|outbox| !outbox.tokens.is_empty()))
            .map(|outbox| outbox.lane.due)
            .chain(self.lacks_wants().then_some(self.declaring.due))
            .chain(self.hold_ends)
            .chain((self.shunned_until > now).then_some(self.shunned_until))
            .min()
    }
}

impl Ledger {
    pub(crate) fn meet(&mut self, name: &Name) -> Result<(), Rejection> {
        if *name == self.site.name {
            return Err(Rejection::OwnName(name.clone()));
        }
        if !self.peers.contains_key(name) {
            if self.peers.len() >= limits::SITES {
                return Err(Rejection::TooManyPeers(limits::SITES));
            }
            self.peers.insert(name.clone(), Peer::default());
        }
        Ok(())
    }

    pub(crate) fn introduce(&mut self, name: &Name, address: Name) -> Result<(), Rejection> {
        self.meet(name)?;
        let Some(peer) = self.peers.get_mut(name) else { return Ok(()) };
        if peer.contact.address.replace(address.clone()).as_ref() != Some(&address) {
            self.log(Decision::new("meet", format!("it is at {address}")).peer(name));
            self.store(Key::Peer(name.clone()));
            self.output.effects.push(Effect::Link { peer: name.clone(), address: Some(address) });
        }
        Ok(())
    }

    pub(crate) fn hear(&mut self, name: &Name, availability: Availability) {
        let now = self.now;
        let Some(peer) = self.peers.get_mut(name) else { return };
        let known = peer.view.as_ref().map(|view| view.version);
        if known >= Some(availability.version) {
            return;
        }
        if known.map(|version| version.incarnation) != Some(availability.version.incarnation) {
            // It is back, so there is no reason to sit out a long pause between tries.
            let outboxes =
                [&mut peer.recalls, &mut peer.readies, &mut peer.renewals, &mut peer.returns];
            let requests = self.requests.values_mut().filter(|request| request.lender == *name);
            let lanes = outboxes.into_iter().map(|outbox| &mut outbox.lane);
            let lanes = lanes.chain(requests.map(|request| &mut request.lane));
            lanes.chain([&mut peer.declaring]).for_each(|lane| lane.due = lane.due.min(now));
        }
        availability.offers.iter().for_each(|offer| self.take_statement(name, offer));
        self.peers.entry(name.clone()).and_modify(|peer| peer.view = Some(availability));
    }

    pub(crate) fn lose_sight(&mut self, name: &Name) {
        self.peers.entry(name.clone()).and_modify(|peer| peer.view = None);
        for request in self.requests.values_mut().filter(|request| request.lender == *name) {
            request.lane.tries = request.lane.tries.max(2);
        }
        self.close_statements(name);
    }

    /// Makes every call that is due.
    pub(crate) fn speak(&mut self, wants: &[Want]) {
        let names: Vec<Name> = self.peers.keys().cloned().collect();
        for name in names {
            let mut calls = self.lease_calls(&name);
            self.update_wants(&name, wants);
            let borrows = self.borrow_calls(&name);
            let (now, patience) = (self.now, self.patience());
            let Some(peer) = self.peers.get_mut(&name) else { continue };
            if !peer.lacks_wants() {
                peer.declaring = Lane::default();
            } else if peer.declaring.try_now(now, patience) && borrows.is_empty() {
                calls.push(Call::Declare(peer.declared.clone()));
            }
            let effect = |call| Effect::Call { peer: name.clone(), call };
            self.output.effects.extend(calls.into_iter().chain(borrows).map(effect));
        }
    }

    fn update_wants(&mut self, name: &Name, wants: &[Want]) {
        let asked =
            |want: &&Want| self.would_take(name, &self.pools[&want.pool], &want.workload).is_ok();
        let list: Vec<Want> = wants
            .iter()
            .filter(asked)
            .take(BATCH)
            .map(|it| Want { avoided: self.workloads[&it.workload].avoided(name), ..it.clone() })
            .collect();
        if list != self.peers[name].declared.list {
            let (version, now) = (self.next_serial(), self.now);
            let Some(peer) = self.peers.get_mut(name) else { return };
            peer.declared = Wants { version, list };
            if !peer.declaring.is_overdue(now) {
                peer.declaring = Lane::default();
            }
        }
    }

    fn lease_calls(&mut self, name: &Name) -> Vec<Call> {
        let (now, patience) = (self.now, self.patience());
        let Some(peer) = self.peers.get_mut(name) else { return Vec::new() };
        let [recalls, readies, returned] =
            [&mut peer.recalls, &mut peer.readies, &mut peer.returns]
                .map(|outbox| outbox.batch(now, patience));
        let tenancy = |token: &Token| self.borrowed.get(&(name.clone(), *token));
        // The lender's grace may be shorter than this site's, and must fit several tries.
        let grace = peer.renewals.tokens.first().and_then(tenancy).map(|lease| lease.grace);
        let renewals =
            peer.renewals.batch(now, grace.map_or(patience, |g| patience.min(g / 8 + 1)));

        let node = |token: &Token| self.nodes.get(self.lent.get(token)?);
        let outgoing = recalls.iter().filter_map(|token| node(token)?.outgoing.as_ref());
        let leases: Vec<Recall> = outgoing
            .map(|out| Recall { lease: out.lease.reference(), reason: out.reason.clone() })
            .collect();
        let mut calls = Vec::new();
        if !leases.is_empty() {
            calls.push(Call::Recall { leases, returned });
        } else if !returned.is_empty() {
            calls.push(Call::Return(returned));
        }
        if !renewals.is_empty() {
            calls.push(Call::Renew(renewals));
        }
        if !readies.is_empty() {
            let leases = readies.iter().filter_map(|token| node(token)?.guest());
            calls.push(Call::Ready(leases.map(|lease| lease.reference()).collect()));
        }
        calls
    }
}
