//! The log that brokers pull from each other.
//!
//! Each run of a broker is an origin, which numbers what it learns first-hand. A puller says how far
//! it has got with each origin, and is sent the rest in order. So a repeat is ignored, an overtaken
//! reply adds nothing, and a restarted broker starts afresh. What is outdated leaves the log.

use std::collections::BTreeMap;

use crate::{Fact, Micros, News};

/// Roughly the most entries of maps and lists in one reply, to keep it well inside a message.
const REPLY_WEIGHT: usize = 10_000;
/// An origin with nothing left in the log is forgotten after this long.
const FORGOTTEN_AFTER: Micros = 3_600_000_000;

pub type Origin = u64;
pub(crate) type Id = (Origin, u64);

#[derive(Debug, Clone, PartialEq)]
pub struct Rumour {
    pub origin: Origin,
    pub sequence: u64,
    pub news: News,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Log {
    /// Each with when it was heard.
    entries: BTreeMap<Id, (Micros, News)>,
    /// For each origin, the last number heard and when.
    reached: BTreeMap<Origin, (u64, Micros)>,
}

impl Log {
    pub fn digest(&self) -> BTreeMap<Origin, u64> {
        self.reached.iter().map(|(origin, (sequence, _))| (*origin, *sequence)).collect()
    }

    pub fn next_id(&self, origin: Origin) -> Id {
        (origin, self.reached.get(&origin).map_or(1, |(sequence, _)| sequence.saturating_add(1)))
    }

    /// Says whether it is new.
    pub fn advance_to(&mut self, (origin, sequence): Id, now: Micros) -> bool {
        let reached = self.reached.entry(origin).or_default();
        let new = sequence > reached.0;
        *reached = (sequence.max(reached.0), now);
        new
    }

    pub fn keep(&mut self, id: Id, now: Micros, news: News) {
        self.entries.insert(id, (now, news));
    }

    pub fn drop(&mut self, id: Id) {
        self.entries.remove(&id);
    }

    pub fn forget_old_origins(&mut self, own: Origin, now: Micros) {
        self.reached.retain(|origin, (_, heard)| {
            let has_entries =
                self.entries.range((*origin, 0)..=(*origin, u64::MAX)).next().is_some();
            *origin == own || has_entries || now < *heard + FORGOTTEN_AFTER
        });
    }

    /// What a puller with this digest lacks, of one origin or of all, and whether there is more.
    pub fn since(
        &self,
        digest: &BTreeMap<Origin, u64>,
        only: Option<Origin>,
        now: Micros,
    ) -> (Vec<Rumour>, bool) {
        let origins = self.reached.keys().filter(|origin| only.is_none_or(|only| only == **origin));
        let mut unheard = origins.flat_map(|origin| {
            let next = digest.get(origin).map_or(0, |reached| reached.saturating_add(1));
            self.entries.range((*origin, next)..=(*origin, u64::MAX))
        });
        let (mut rumours, mut weight) = (Vec::new(), 0);
        while weight < REPLY_WEIGHT {
            let Some((&(origin, sequence), (heard, news))) = unheard.next() else {
                return (rumours, false);
            };
            weight += 1 + match &news.fact {
                Fact::Usage(usage) => usage.len(),
                Fact::Agreements(agreements) => agreements.iter().count(),
                _ => 0,
            };
            let news = News { age: news.age + now.saturating_sub(*heard), ..news.clone() };
            rumours.push(Rumour { origin, sequence, news });
        }
        (rumours, true)
    }
}
