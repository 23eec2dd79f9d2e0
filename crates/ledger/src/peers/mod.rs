//! The other sites: where each is, what it last said, and which of its requests are repeats.

mod retry;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use retry::{Outbox, Retry};
use sublet_scenario::limits;

use crate::context::{Context, Timer};
use crate::stored::Contact;
use crate::{Availability, Call, CommandError, Decision, Effect, Key, Micros, Name, Serial, Token};

const REMEMBERED_REQUESTS: usize = 128;
/// How long a lender is passed over after one of its nodes could not be attached.
const SHUN: Micros = 60_000_000;

#[derive(Debug, Clone, Default)]
pub struct Peer {
    pub contact: Contact,
    /// What it could lend, while its stream is open.
    pub heard: Option<Availability>,
    pub(crate) shunned_until: Micros,
    /// The last token that it has claimed in a roll call, and the pace of asking for more.
    claimed: Token,
    roll_call: Retry,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Peers {
    known: BTreeMap<Name, Peer>,
    /// A registry's word does not bring these back. Only their own does.
    forgotten: BTreeSet<Name>,
}

fn link(context: &mut Context, peer: &Name, address: Option<Name>) {
    context.output.effects.push(Effect::Link { peer: peer.clone(), address });
}

impl Peers {
    pub fn known(&self) -> &BTreeMap<Name, Peer> {
        &self.known
    }

    pub fn forgotten(&self) -> &BTreeSet<Name> {
        &self.forgotten
    }

    pub fn load(&mut self, context: &mut Context, name: Name, contact: Contact) {
        if contact.forgotten {
            self.forgotten.insert(name);
        } else {
            contact.address.iter().for_each(|address| link(context, &name, Some(address.clone())));
            self.known.insert(name, Peer { contact, ..Peer::default() });
        }
    }

    pub fn contact(&self, name: &Name) -> Option<Contact> {
        let known = self.known.get(name).map(|peer| peer.contact.clone());
        known.or(self
            .forgotten
            .contains(name)
            .then(|| Contact { forgotten: true, ..Contact::default() }))
    }

    /// Makes a site known, if it is not.
    pub fn add(&mut self, context: &mut Context, name: &Name) -> Result<(), CommandError> {
        if *name == context.site.name {
            return Err(CommandError::OwnName(name.clone()));
        }
        if !self.known.contains_key(name) {
            if self.known.len() >= limits::SITES {
                return Err(CommandError::TooManyPeers(limits::SITES));
            }
            self.forgotten.remove(name);
            let contact = Contact { owes_claims: true, ..Contact::default() };
            self.known.insert(name.clone(), Peer { contact, ..Peer::default() });
            context.store(Key::Peer(name.clone()));
        }
        Ok(())
    }

    pub fn introduce(
        &mut self,
        context: &mut Context,
        name: &Name,
        address: Name,
    ) -> Result<(), CommandError> {
        self.add(context, name)?;
        let Some(peer) = self.known.get_mut(name) else { return Ok(()) };
        if peer.contact.address.replace(address.clone()).as_ref() != Some(&address) {
            context.log(Decision::new("meet", format!("it is at {address}")).peer(name));
            context.store(Key::Peer(name.clone()));
            link(context, name, Some(address));
        }
        Ok(())
    }

    /// A forgotten peer is dialled once. If it is alive, it then calls back.
    pub fn note_listing(
        &mut self,
        context: &mut Context,
        name: &Name,
        address: Name,
    ) -> Result<(), CommandError> {
        if !self.forgotten.contains(name) {
            return self.introduce(context, name, address);
        }
        link(context, name, Some(address));
        Ok(())
    }

    pub fn forget(&mut self, context: &mut Context, name: &Name) {
        if self.forgotten.len() >= limits::SITES {
            context.dirty.extend(self.forgotten.pop_first().map(Key::Peer));
        }
        self.known.remove(name);
        self.forgotten.insert(name.clone());
        context.store(Key::Peer(name.clone()));
        link(context, name, None);
    }

    /// Takes in a peer's availability unless it is stale, and says whether the peer is newly back.
    pub fn note_availability(&mut self, name: &Name, news: Availability) -> Option<bool> {
        let heard = &mut self.known.get_mut(name)?.heard;
        let before = heard.as_ref().map(|heard| heard.version);
        (before < Some(news.version)).then(|| {
            let incarnation = heard.insert(news).version.incarnation;
            before.is_none_or(|before| before.incarnation != incarnation)
        })
    }

    pub fn lose(&mut self, context: &mut Context, name: &Name) {
        match self.known.get_mut(name) {
            Some(peer) => (peer.heard, peer.roll_call) = (None, Retry::default()),
            None => link(context, name, None),
        }
    }

    pub fn shun(&mut self, context: &mut Context, name: &Name) {
        self.known.entry(name.clone()).and_modify(|peer| peer.shunned_until = context.now + SHUN);
        context.timers.insert((context.now + SHUN, Timer::Settle));
    }

    /// Says whether a request is new, and remembers it. Its sender has given up all before `floor`.
    pub fn is_new_request(
        &mut self,
        context: &mut Context,
        name: &Name,
        id: Serial,
        floor: Serial,
    ) -> bool {
        let Some(Peer { contact, .. }) = self.known.get_mut(name) else { return false };
        context.dirty.insert(Key::Peer(name.clone()));
        let floor = floor.min(id).max(Serial { sequence: 0, ..id });
        if floor.incarnation > contact.floor.incarnation {
            contact.answered.clear();
        }
        contact.floor = contact.floor.max(floor);
        contact.answered.retain(|answered| *answered >= contact.floor.sequence);
        let place =
            contact.answered.binary_search(&id.sequence).err().filter(|_| id >= contact.floor);
        place.inspect(|place| contact.answered.insert(*place, id.sequence));
        if contact.answered.len() > REMEMBERED_REQUESTS {
            contact.floor.sequence = contact.answered.remove(0).saturating_add(1);
        }
        place.is_some()
    }

    /// The site's own records are in doubt, so every peer is asked again what it holds. One that
    /// they call forgotten may have come back since, so a registry's word counts for it again.
    pub fn doubt_all(&mut self, context: &mut Context) {
        context.dirty.extend(std::mem::take(&mut self.forgotten).into_iter().map(Key::Peer));
        for (name, peer) in &mut self.known {
            (peer.contact.owes_claims, peer.claimed) = (true, 0);
            context.store(Key::Peer(name.clone()));
        }
    }

    /// A peer is asked only while it is heard.
    pub fn roll_call(&mut self, context: &mut Context, name: &Name) -> Option<Call> {
        let peer = self.known.get_mut(name).filter(|peer| peer.heard.is_some())?;
        let is_owed = peer.contact.owes_claims && !context.site.observing;
        (is_owed && peer.roll_call.try_now(context.now, context.patience)).then(|| {
            context.timers.insert((peer.roll_call.due, Timer::Settle));
            Call::Roll { after: peer.claimed, is_recovering: context.site.roll_call.is_some() }
        })
    }

    /// A peer has made its claims up to `more_after`, or all of them.
    pub fn note_claims(&mut self, context: &mut Context, name: &Name, more_after: Option<Token>) {
        let Some(peer) = self.known.get_mut(name) else { return };
        (peer.claimed, peer.roll_call) =
            (peer.claimed.max(more_after.unwrap_or(0)), Retry::default());
        peer.contact.owes_claims = more_after.is_some();
        context.store(Key::Peer(name.clone()));
    }
}
