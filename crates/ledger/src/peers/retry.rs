//! Pacing the calls that a peer has yet to answer.
//!
//! Nothing here is a queue of messages. An outbox is a set of leases, which empties as they are
//! acknowledged or run out, so a dead peer costs no more memory than the leases that it holds.

use std::collections::{BTreeMap, BTreeSet};

use crate::{BATCH, Micros, Name, Token};

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Retry {
    pub due: Micros,
    /// Tries since the last answer.
    pub tries: u32,
}

impl Retry {
    /// Says whether a try is due, and if so counts it.
    pub fn try_now(&mut self, now: Micros, patience: Micros) -> bool {
        let is_due = self.due <= now;
        if is_due {
            self.due = now + (patience << (self.tries / 4).min(3));
            self.tries = self.tries.saturating_add(1);
        }
        is_due
    }

    /// Whether the peer has had its time to answer the first try.
    pub fn is_overdue(&self, now: Micros) -> bool {
        self.tries > 1 || (self.tries == 1 && self.due <= now)
    }
}

/// For one kind of call, the leases that each peer must be told of.
#[derive(Debug, Clone, Default)]
pub(crate) struct Outbox(BTreeMap<Name, (BTreeSet<Token>, Retry)>);

impl Outbox {
    pub fn mark(&mut self, peer: &Name, token: Token, present: bool) {
        if present {
            self.0.entry(peer.clone()).or_default().0.insert(token);
        } else if let Some((tokens, _)) = self.0.get_mut(peer) {
            tokens.remove(&token);
        }
    }

    pub fn first(&self, peer: &Name) -> Option<Token> {
        self.0.get(peer).and_then(|(tokens, _)| tokens.first().copied())
    }

    pub fn due(&self, peer: &Name) -> Option<Micros> {
        self.0.get(peer).filter(|(tokens, _)| !tokens.is_empty()).map(|(_, retry)| retry.due)
    }

    /// The leases that the peer is about to act on.
    pub fn under_way(&self, peer: &Name, now: Micros) -> impl Iterator<Item = &Token> + use<'_> {
        let timely = self.0.get(peer).filter(|(_, retry)| !retry.is_overdue(now));
        timely.into_iter().flat_map(|(tokens, _)| tokens)
    }

    /// The leases to tell of now, if a try is due.
    pub fn batch(&mut self, peer: &Name, now: Micros, patience: Micros) -> Vec<Token> {
        let Some((tokens, retry)) = self.0.get_mut(peer) else { return Vec::new() };
        if tokens.is_empty() {
            self.0.remove(peer);
        } else if retry.try_now(now, patience) {
            return tokens.iter().copied().take(BATCH).collect();
        }
        Vec::new()
    }

    /// The peer has answered, or is back, so what is left may go out when it is `due`.
    pub fn restart(&mut self, peer: &Name, due: Micros) {
        self.0.entry(peer.clone()).and_modify(|(_, retry)| *retry = Retry { due, tries: 0 });
    }
}
