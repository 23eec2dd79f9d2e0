//! What brokers learn of sites, and when a site tells it.

use std::sync::Arc;

use crate::{Agreements, Book, Micros, Name, Request, Usage};

/// Usage is large, and a site corrects a broker that is wrong about it. So the more accounts it has,
/// the less often it is told: with this many, once a heartbeat.
const MANY_ACCOUNTS: usize = 60;
/// Even with no change, so that a placement which was never started stops counting.
const HEARTBEAT: Micros = 30_000_000;

/// A site's incarnation, then its clock.
pub type Version = (u64, u64);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Load {
    pub capacity: u32,
    pub used: u32,
    /// CPUs freed in a second, lately.
    pub ending: f64,
}

/// Of the first three kinds, only each site's latest version counts.
#[derive(Debug, Clone, PartialEq)]
pub enum Fact {
    Load(Load),
    Usage(Arc<Usage>),
    Agreements(Arc<Agreements>),
    Dispatch(Request),
}

#[derive(Debug, Clone, PartialEq)]
pub struct News {
    pub site: Name,
    pub version: Version,
    /// How long ago it was true. Ages add up from hop to hop, so no two clocks need agree.
    pub age: Micros,
    pub fact: Fact,
}

/// Remembers what one listener was last told of one site.
#[derive(Debug, Clone, Default)]
pub struct Reporter {
    agreements: Option<Arc<Agreements>>,
    load: Option<(Micros, u32, u32)>,
    usage: Option<Micros>,
    least_heartbeat: Micros,
}

impl Reporter {
    pub fn with_heartbeat_of_at_least(least_heartbeat: Micros) -> Self {
        Self { least_heartbeat, ..Self::default() }
    }

    pub fn report(
        &mut self,
        site: &Name,
        version: Version,
        book: &Book,
        capacity: u32,
    ) -> Vec<News> {
        let (now, load, mut facts) = (version.1, book.load_at(capacity), Vec::new());
        if !self.agreements.as_ref().is_some_and(|told| Arc::ptr_eq(told, book.agreements())) {
            self.agreements = Some(book.agreements().clone());
            facts.push(Fact::Agreements(Arc::new(book.current().collect())));
        }
        let (heartbeat, usage) = (HEARTBEAT.max(self.least_heartbeat), book.state(capacity).usage);
        let is_known = |(told, capacity, used)| {
            now < told + heartbeat && (capacity, used) == (load.capacity, load.used)
        };
        if !self.load.is_some_and(is_known) {
            self.load = Some((now, load.capacity, load.used));
            facts.push(Fact::Load(load));
        }
        let load_told = self.load.map_or(0, |(told, ..)| told);
        let pause = heartbeat / MANY_ACCOUNTS as Micros * usage.len().min(MANY_ACCOUNTS) as Micros;
        if self.usage.is_none_or(|told| told < load_told && told + pause <= now) {
            self.usage = Some(now);
            facts.push(Fact::Usage(Arc::new(usage.clone())));
        }
        facts.into_iter().map(|fact| News { site: site.clone(), version, age: 0, fact }).collect()
    }
}
