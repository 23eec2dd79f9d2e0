//! What brokers learn of sites, and when a site tells it.

use std::sync::Arc;

use crate::room::sum;
use crate::{Agreements, Book, Micros, Name, Request, Room, Usage};

/// Usage is large, and a site corrects a broker that is wrong about it. So the more accounts it has,
/// the less often it is told: with this many, once a heartbeat.
const MANY_ACCOUNTS: usize = 60;
/// Even with no change, so that a placement which was never started stops counting.
const HEARTBEAT: Micros = 30_000_000;

/// A site's incarnation, then its clock.
pub type Version = (u64, u64);

/// Jobs that wait, and their CPUs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Backlog {
    pub jobs: u32,
    pub cpus: u64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Load {
    pub rooms: Vec<Room>,
    /// CPUs freed in a second, lately.
    pub ending: f64,
    /// Those that run, and the seconds that one of them should have left.
    pub jobs: u32,
    pub stay: f64,
    /// `None` if the site keeps no queue.
    pub backlog: Option<Backlog>,
}

impl Load {
    pub fn capacity(&self) -> u32 {
        sum(&self.rooms, |room| room.capacity)
    }

    pub fn used(&self) -> u32 {
        sum(&self.rooms, |room| room.used)
    }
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
#[derive(Debug, Clone)]
pub struct Reporter {
    agreements: Option<Arc<Agreements>>,
    /// With when, and the book's version.
    load: Option<(Micros, u64, Vec<Room>)>,
    usage: Option<Micros>,
    heartbeat: Micros,
    keeps_queue: bool,
}

impl Reporter {
    /// For a real site, whose clock runs this many times slower than the model's.
    pub fn new(speedup: f64) -> Self {
        let heartbeat = (HEARTBEAT as f64 / speedup) as Micros;
        Self { agreements: None, load: None, usage: None, heartbeat, keeps_queue: true }
    }

    /// For an emulated one, which keeps no queue.
    pub fn emulated(least_heartbeat: Micros) -> Self {
        Self { heartbeat: HEARTBEAT.max(least_heartbeat), keeps_queue: false, ..Self::new(1.0) }
    }

    pub fn set_speedup(&mut self, speedup: f64) {
        self.heartbeat = Self::new(speedup).heartbeat;
    }

    pub fn report(
        &mut self,
        site: &Name,
        version: Version,
        book: &Book,
        supply: &[Room],
    ) -> Vec<News> {
        let (now, mut load, mut facts) = (version.1, book.load_on(supply), Vec::new());
        if !self.agreements.as_ref().is_some_and(|told| Arc::ptr_eq(told, book.agreements())) {
            self.agreements = Some(book.agreements().clone());
            facts.push(Fact::Agreements(Arc::new(book.current().collect())));
        }
        let (heartbeat, usage) = (self.heartbeat, book.state(0).usage);
        // A job may have come and gone, which a queue's leader must hear at once.
        let changes = if self.keeps_queue { book.version() } else { 0 };
        let is_known = |(told, known, rooms): &(Micros, u64, Vec<Room>)| {
            now < told + heartbeat && (*known, rooms) == (changes, &load.rooms)
        };
        if !self.load.as_ref().is_some_and(is_known) {
            self.load = Some((now, changes, load.rooms.clone()));
            if !self.keeps_queue {
                (load.jobs, load.stay, load.backlog) = (0, 0.0, None);
            }
            facts.push(Fact::Load(load));
        }
        let load_told = self.load.as_ref().map_or(0, |(told, ..)| *told);
        let pause = heartbeat / MANY_ACCOUNTS as Micros * usage.len().min(MANY_ACCOUNTS) as Micros;
        if self.usage.is_none_or(|told| told < load_told && told + pause <= now) {
            self.usage = Some(now);
            facts.push(Fact::Usage(Arc::new(usage.clone())));
        }
        facts.into_iter().map(|fact| News { site: site.clone(), version, age: 0, fact }).collect()
    }
}
