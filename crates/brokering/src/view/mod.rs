//! A broker's view of the grid.
//!
//! Invariant: it depends on which reports and dispatches have been heard, and not on their order or
//! on how often. Only sites that a registry lists are offered, so old news cannot bring one back.

mod queue;
mod select;
mod site;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use sublet_policy::Seed;
use sublet_scenario::limits;

pub use self::queue::Prospect;
pub use self::select::{Candidate, Selector, Shortfall};
use self::site::Site;
use crate::gossip::{Id, Log};
use crate::{Fact, Load, Micros, Name, News, Origin, Request, Rumour, State};

/// Beyond this many, the dispatches that would lapse first are dropped early.
const MOST_DISPATCHES: usize = 200_000;
/// A site reports each change. So a dispatch that no report has followed for this long, and for this
/// many exchanges, was never started.
const UNFOLLOWED: (Micros, Micros) = (10_000_000, 20);
/// What is known of a site is kept this long after it has left the registries.
const KEPT_UNLISTED: Micros = 600_000_000;

#[derive(Debug, Clone, Default)]
pub struct View {
    origin: Origin,
    /// How many other brokers there are. `None` if it passes nothing on and foresees nothing.
    rivals: Option<u32>,
    /// About how long until the others have heard of a dispatch.
    echo: Micros,
    sites: BTreeMap<Name, Site>,
    listed: Vec<Name>,
    orders: [BTreeSet<(i64, u64, Name)>; 3],
    log: Log,
    /// Every dispatch, by when it lapses.
    lapses: BTreeMap<(i64, Id), (Name, i64)>,
    unannounced: VecDeque<(Micros, Name, u32)>,
    last_placed: Name,
    placements: u64,
}

impl View {
    /// `origin` must differ for each run of each broker.
    pub fn new(origin: Origin, relays: bool, echo: Micros) -> Self {
        Self { origin, rivals: relays.then_some(0), echo, ..Self::default() }
    }

    pub fn set_brokers(&mut self, brokers: usize) {
        self.rivals = self.rivals.map(|_| brokers.saturating_sub(1) as u32);
    }

    /// Takes the registries' sites, with their addresses.
    pub fn set_sites(&mut self, now: Micros, listed: &BTreeMap<Name, Name>) {
        self.listed = listed.keys().cloned().collect();
        for name in listed.keys() {
            self.sites.entry(name.clone()).or_insert_with(|| Site {
                tie_break: Seed(self.origin).of(name).0,
                ..Site::default()
            });
        }
        for name in self.sites.keys().cloned().collect::<Vec<_>>() {
            let Some(site) = self.sites.get_mut(&name) else { continue };
            site.address = listed.get(&name).cloned();
            site.last_listed = if site.address.is_some() { now } else { site.last_listed };
            let gone = site.last_listed + KEPT_UNLISTED < now;
            self.sort(now, &name);
            if gone {
                self.drop_dispatches(&name, i64::MAX);
                let versions =
                    self.sites.remove(&name).map(|site| site.versions).unwrap_or_default();
                versions.into_iter().flatten().for_each(|(_, id)| self.log.drop(id));
            }
        }
        self.log.forget_old_origins(self.origin, now);
    }

    /// Listed sites of which some part has never been heard.
    pub fn unheard(&self) -> impl Iterator<Item = &Name> {
        self.listed.iter().filter(|name| self.sites[*name].versions.contains(&None))
    }

    /// The sites that can be offered.
    pub fn states(&self) -> impl Iterator<Item = (&Name, State<'_>)> {
        self.sites
            .iter()
            .filter(|(_, site)| site.keys.is_some())
            .map(|(name, site)| (name, site.state()))
    }

    pub fn placements(&self) -> u64 {
        self.placements
    }

    pub fn digest(&self) -> BTreeMap<Origin, u64> {
        self.log.digest()
    }

    /// What a broker with this digest has not heard, and whether there is more.
    pub fn since(&self, now: Micros, digest: &BTreeMap<Origin, u64>) -> (Vec<Rumour>, bool) {
        self.log.since(digest, self.rivals.is_none().then_some(self.origin), now)
    }

    /// Takes news first-hand.
    pub fn learn(&mut self, now: Micros, news: News) {
        let (origin, sequence) = self.log.next_id(self.origin);
        self.apply_rumour(now, Rumour { origin, sequence, news });
    }

    /// A site that this broker monitors cannot be reached, so nobody should be sent there.
    pub fn lose(&mut self, now: Micros, name: &Name) {
        let known = self.sites.get(name).filter(|site| !site.load.rooms.is_empty());
        if let Some(((incarnation, time), _)) = known.and_then(|site| site.versions[0]) {
            let (version, fact) =
                ((incarnation, time.saturating_add(1)), Fact::Load(Load::default()));
            self.learn(now, News { site: name.clone(), version, age: 0, fact });
        }
    }

    pub fn apply_rumour(&mut self, now: Micros, Rumour { origin, sequence, news }: Rumour) {
        let (id, name, time) =
            ((origin, sequence), news.site.clone(), now as i64 - news.age as i64);
        let has_room = self.sites.len() < 2 * limits::MEMBERS || self.sites.contains_key(&name);
        if !self.log.advance_to(id, now) || !has_room {
            return;
        }
        let fresh = || Site {
            last_listed: now,
            tie_break: Seed(self.origin).of(&name).0,
            ..Site::default()
        };
        let site = self.sites.entry(name.clone()).or_insert_with(fresh);
        let part = match &news.fact {
            Fact::Load(_) => 0,
            Fact::Usage(_) => 1,
            Fact::Agreements(_) => 2,
            Fact::Dispatch(dispatch) => {
                if site.versions[0].is_none() || time >= site.load_time {
                    self.count(&name, id, time, dispatch.clone());
                    self.log.keep(id, now, news);
                    self.lapse(now);
                }
                return self.sort(now, &name);
            }
        };
        if site.versions[part].is_some_and(|(held, _)| held >= news.version) {
            return;
        }
        if let Some((_, outdated)) = site.versions[part].replace((news.version, id)) {
            self.log.drop(outdated);
        }
        match &news.fact {
            Fact::Usage(usage) => {
                (site.usage, site.reported_usage) = (usage.clone(), usage.clone())
            }
            Fact::Agreements(agreements) => site.agreements = agreements.clone(),
            Fact::Load(load) => {
                (site.load, site.load_time) = (load.clone(), time);
                self.drop_dispatches(&name, time);
            }
            Fact::Dispatch(_) => {}
        }
        self.log.keep(id, now, news);
        self.sort(now, &name);
    }

    fn lapses_at(&self, time: i64, dispatch: &Request) -> i64 {
        let unfollowed = self
            .rivals
            .map_or(Micros::MAX, |_| UNFOLLOWED.0.max(UNFOLLOWED.1.saturating_mul(self.echo)));
        time + dispatch.time_limit.min(unfollowed) as i64
    }

    fn count(&mut self, name: &Name, id: Id, time: i64, dispatch: Request) {
        let lapses = self.lapses_at(time, &dispatch);
        let Some(site) = self.sites.get_mut(name) else { return };
        let state = State { free: u32::MAX, ..site.state() };
        // Its share stays charged until the site's next report of usage replaces this guess.
        for step in state.admit(&dispatch.consumer, dispatch.cpus).unwrap_or_default() {
            let used = Arc::make_mut(&mut site.usage).entry(step.account).or_default();
            used.cpus = used.cpus.saturating_add(dispatch.cpus);
        }
        *site.dispatched.entry(dispatch.pool.clone()).or_default() += u64::from(dispatch.cpus);
        site.last_used = time.max(site.last_used + 1);
        self.lapses.insert((lapses, id), (name.clone(), time));
        site.dispatches.insert((time, id), dispatch);
    }

    fn drop_dispatches(&mut self, name: &Name, before: i64) {
        let oldest = |view: &Self| Some(*view.sites.get(name)?.dispatches.first_key_value()?.0);
        while let Some(key) = oldest(self).filter(|(time, _)| *time < before) {
            self.drop_dispatch(name, key);
        }
    }

    fn drop_dispatch(&mut self, name: &Name, (time, id): (i64, Id)) {
        let Some(site) = self.sites.get_mut(name) else { return };
        let Some(dispatch) = site.dispatches.remove(&(time, id)) else { return };
        site.dispatched
            .entry(dispatch.pool.clone())
            .and_modify(|cpus| *cpus -= u64::from(dispatch.cpus));
        site.dispatched.retain(|_, cpus| *cpus > 0);
        self.lapses.remove(&(self.lapses_at(time, &dispatch), id));
        self.log.drop(id);
    }

    /// Stops counting what has run out.
    fn lapse(&mut self, now: Micros) {
        while let Some((&(ends, id), (name, time))) = self.lapses.first_key_value() {
            if ends > now as i64 && self.lapses.len() <= MOST_DISPATCHES {
                break;
            }
            let (name, time) = (name.clone(), *time);
            self.lapses.pop_first();
            self.drop_dispatch(&name, (time, id));
            if let Some(site) = self.sites.get_mut(&name).filter(|site| site.dispatches.is_empty())
            {
                site.usage = site.reported_usage.clone();
            }
            self.sort(now, &name);
        }
        while let Some((_, name, cpus)) = self.unannounced.pop_front_if(|(known, ..)| *known <= now)
        {
            self.sites
                .entry(name.clone())
                .and_modify(|site| site.unannounced = site.unannounced.saturating_sub(cpus.into()));
            self.sort(now, &name);
        }
    }

    /// Brings the foreseen endings up to date.
    pub fn tick(&mut self, now: Micros) {
        self.lapse(now);
        let moved = |(_, site): &(&Name, &Site)| {
            site.keys.is_some_and(|keys| keys != site.keys(now, self.rivals))
        };
        let moved: Vec<Name> =
            self.sites.iter().filter(moved).map(|(name, _)| name.clone()).collect();
        moved.iter().for_each(|name| self.sort(now, name));
    }

    fn sort(&mut self, now: Micros, name: &Name) {
        let Some(site) = self.sites.get_mut(name) else { return };
        site.recount();
        let offered = site.address.is_some() && !site.versions.contains(&None);
        let keys = offered.then(|| site.keys(now, self.rivals));
        let before = std::mem::replace(&mut site.keys, keys);
        for (index, order) in self.orders.iter_mut().enumerate() {
            let [old, new] = [before, keys]
                .map(|keys| keys.map(|keys| (keys[index], site.tie_break, name.clone())));
            if old != new {
                old.inspect(|old| _ = order.remove(old));
                order.extend(new);
            }
        }
    }
}
