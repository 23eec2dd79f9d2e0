//! Calls, which may be lost, repeated and reordered, and streams, which keep order or break.

use rand::RngExt;
use sublet_ledger::{Answer, Call, Event, Micros};

use super::{Item, Origin, World};
use crate::Bug;

const RECONNECT: Micros = 400_000;
const LONGEST_STRAGGLE: Micros = 4_000_000;

impl World {
    pub(super) fn call(&mut self, from: usize, to: usize, call: Call, sent: Micros) {
        let (site, age) = (&self.sites[from], self.clock(from).saturating_sub(sent));
        if site.links.contains(&to) {
            let origin = Origin::Peer { site: from, life: site.life, sent };
            self.send(from, to, None, Event::Called { peer: site.name.clone(), call, age }, origin);
        }
    }

    fn send(&mut self, from: usize, to: usize, life: Option<u64>, event: Event, origin: Origin) {
        let copies = 1 + usize::from(self.dice.random_bool(self.weather.repeat));
        for _ in 0..copies {
            let straggles = self.dice.random_bool(self.weather.straggle);
            let delay = self.up_to(if straggles { LONGEST_STRAGGLE } else { self.weather.latency });
            let lost = self.dice.random_bool(self.weather.loss) || self.cuts.contains(&(from, to));
            if let Some(extra) = self.interfere(from, to, &event).filter(|_| !lost) {
                let (mut event, origin) = (event.clone(), origin.clone());
                if let (Some(Bug::TimedFromTheAnswer), Event::Answered { sent, .. }) =
                    (self.bug, &mut event)
                {
                    *sent = self.clock(to) + delay;
                }
                self.after(delay + extra, Item::Deliver { to, life, event: event.into(), origin });
            }
        }
    }

    fn interfere(&mut self, from: usize, to: usize, event: &Event) -> Option<Micros> {
        let (from, to) = (&self.sites[from].name, &self.sites[to].name);
        self.interference.as_mut().map_or(Some(0), |rule| rule(from, to, event))
    }

    pub(super) fn send_answer(
        &mut self,
        from: usize,
        to: usize,
        life: u64,
        sent: Micros,
        mut answer: Answer,
        age: Micros,
    ) {
        self.bug.inspect(|bug| bug.spoil_answer(&mut answer));
        let event = Event::Answered { peer: self.sites[from].name.clone(), sent, answer, age };
        self.send(from, to, Some(life), event, Origin::Nobody);
    }

    pub(super) fn link(&mut self, watcher: usize, owner: usize, linked: bool) {
        if !linked {
            self.sites[watcher].links.remove(&owner);
            self.break_stream(watcher, owner);
            // The site also ends the stream that the peer has of it.
            self.sites[watcher].published.remove(&owner);
            self.break_stream(owner, watcher);
        } else if self.sites[watcher].links.insert(owner) {
            self.after(0, Item::Connect { watcher, life: self.sites[watcher].life, owner });
        } else {
            // A new link opens a new stream, which starts with the latest news.
            self.stream(watcher, owner);
        }
    }

    pub(super) fn connect(&mut self, watcher: usize, owner: usize) {
        if !self.sites[watcher].links.contains(&owner)
            || self.streams.contains_key(&(watcher, owner))
        {
            return;
        }
        let cut = self.cuts.contains(&(watcher, owner)) || self.cuts.contains(&(owner, watcher));
        if cut || self.sites[owner].ledger.is_none() {
            return self.reconnect(watcher, owner, 0);
        }
        let lost = self.losses.remove(&(watcher, owner)).unwrap_or(0);
        self.streams.insert((watcher, owner), self.now.max(lost));
        let peer = self.sites[watcher].name.clone();
        self.tell(owner, 0, Event::Introduced { address: peer.clone(), peer });
        self.stream(watcher, owner);
    }

    fn reconnect(&mut self, watcher: usize, owner: usize, delay: Micros) {
        let lost = self.losses.entry((watcher, owner)).or_default();
        *lost = (self.now + delay).max(*lost);
        self.tell(watcher, delay, Event::Lost { peer: self.sites[owner].name.clone() });
        self.after(
            delay + RECONNECT,
            Item::Connect { watcher, life: self.sites[watcher].life, owner },
        );
    }

    /// Sends the owner's latest availability, if the stream is open.
    pub(super) fn stream(&mut self, watcher: usize, owner: usize) {
        let latest = self.sites[owner].published.get(&watcher).cloned();
        let (Some(&last), Some(availability)) = (self.streams.get(&(watcher, owner)), latest)
        else {
            return;
        };
        let event = Event::Heard { peer: self.sites[owner].name.clone(), availability };
        let lost = self.dice.random_bool(self.weather.loss / 4.0);
        let Some(extra) = self.interfere(owner, watcher, &event).filter(|_| !lost) else {
            return self.break_stream(watcher, owner);
        };
        let arrives = last.max(self.now + self.up_to(self.weather.latency) + extra);
        self.streams.insert((watcher, owner), arrives);
        self.tell(watcher, arrives - self.now, event);
    }

    pub(super) fn break_stream(&mut self, watcher: usize, owner: usize) {
        let Some(last) = self.streams.remove(&(watcher, owner)) else { return };
        // Each side may take a while to notice.
        let [first, second] = [(); 2].map(|()| self.up_to(20 * self.weather.latency));
        self.tell(owner, first, Event::Unwatched { peer: self.sites[watcher].name.clone() });
        self.reconnect(watcher, owner, second.max(last.saturating_sub(self.now)));
    }
}
