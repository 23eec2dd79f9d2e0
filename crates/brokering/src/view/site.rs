//! What a broker believes of one site: its last reports, and the jobs sent there since.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::gossip::Id;
use crate::room::sum;
use crate::{
    Agreements, Load, Micros, Name, Outlook, Request, Room, State, Usage, Version, seconds,
};

/// Endings are foreseen for at most this many seconds past a report.
const HORIZON: f64 = 5.0;

/// Where a site stands under each selector that sorts: by free CPUs, by use, and by last dispatch.
pub(super) type Keys = [i64; 3];

#[derive(Debug, Clone, Default)]
pub(super) struct Site {
    /// `None` unless a registry lists it.
    pub address: Option<Name>,
    pub last_listed: Micros,
    /// Of its load, usage and agreements: the version held, and its place in the log.
    pub versions: [Option<(Version, Id)>; 3],
    pub load: Load,
    /// When the load was true. It is signed, since that may be before this broker started.
    pub load_time: i64,
    pub reported_usage: Arc<Usage>,
    /// That, with the dispatches since.
    pub usage: Arc<Usage>,
    pub agreements: Arc<Agreements>,
    /// By when they were made: those that the load does not include yet.
    pub dispatches: BTreeMap<(i64, Id), Request>,
    /// Their CPUs, by pool. The first pool has no name.
    pub dispatched: BTreeMap<Option<Name>, u64>,
    /// The load's pools, with those.
    pub rooms: Vec<Room>,
    /// CPUs that this broker has sent so lately that the others cannot know.
    pub unannounced: u64,
    pub last_used: i64,
    /// Breaks ties, differently at each broker so that they do not all pick the same site.
    pub tie_break: u64,
    pub keys: Option<Keys>,
}

impl Site {
    pub fn free(&self) -> u32 {
        sum(&self.rooms, Room::free)
    }

    pub fn recount(&mut self) {
        self.rooms.clone_from(&self.load.rooms);
        for (pool, cpus) in &self.dispatched {
            let named = |room: &&mut Room| pool.as_ref().is_none_or(|pool| *pool == room.pool);
            if let Some(room) = self.rooms.iter_mut().find(named) {
                room.used = (u64::from(room.used) + cpus).try_into().unwrap_or(u32::MAX);
            }
        }
    }

    pub fn outlook(&self) -> Outlook<'_> {
        let (usage, rooms) = (Cow::Borrowed(&*self.usage), Cow::Borrowed(&self.rooms[..]));
        Outlook { agreements: &self.agreements, usage, rooms }
    }

    pub fn state(&self) -> State<'_> {
        State {
            agreements: &self.agreements,
            usage: &self.usage,
            capacity: self.load.capacity(),
            free: self.free(),
        }
    }

    /// With `rivals`, it foresees what has not been heard of yet: jobs that have ended, and jobs
    /// that as many other brokers have sent to the very site that this one chose.
    pub fn keys(&self, now: Micros, rivals: Option<u32>) -> Keys {
        let mut used = f64::from(sum(&self.rooms, |room| room.used));
        if let Some(rivals) = rivals {
            let since = seconds((now as i64 - self.load_time).max(0) as u64).min(HORIZON);
            used += f64::from(rivals) * self.unannounced as f64
                - (self.load.ending * since).min(self.load.used().into());
        }
        let capacity = f64::from(self.load.capacity());
        [(used - capacity).round() as i64, (1e4 * used / capacity.max(1e-3)) as i64, self.last_used]
    }
}
