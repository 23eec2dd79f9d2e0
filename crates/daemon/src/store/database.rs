//! sled, and in front of it the writes that only the log has so far. Only this module knows of sled.
//!
//! sled's own flush does not reach the disk, and it never syncs the files in which it keeps large
//! values. So each checkpoint also syncs the database file, and values stay small. sled is given
//! nothing in between, since it would reuse space that it wrongly took to be safely replaced.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Bound::{self, Excluded, Included};
use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;

use super::folder::in_use;
use super::{Batch, Entries, damaged};
use crate::Error;
use crate::error::is_machine_fault;

const CACHE_BYTES: u64 = 16 << 20;

struct Recent {
    /// `None` deletes.
    value: Option<Vec<u8>>,
    commit: u64,
}

#[derive(Clone)]
pub(crate) struct Database {
    stored: sled::Db,
    file: Arc<File>,
    recent: Arc<RwLock<BTreeMap<String, Recent>>>,
}

impl Database {
    pub(super) fn open(
        folder: &Path,
        unusable: impl Fn(io::Error) -> Error,
    ) -> Result<Self, Error> {
        let config =
            sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let stored = match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| config.open()))
        {
            Ok(Ok(stored)) => stored,
            // A daemon that is ending may let go of our lock before it lets go of sled's.
            Ok(Err(error)) if error.to_string().contains("could not acquire lock") => {
                return Err(in_use(folder));
            }
            // sled's copies of an error keep its kind, and lose its number.
            Ok(Err(sled::Error::Io(error)))
                if error.raw_os_error().is_some() || is_machine_fault(&error) =>
            {
                return Err(unusable(error));
            }
            Ok(Err(error)) => return Err(damaged(folder, error)),
            Err(_) => return Err(damaged(folder, "the database cannot be read")),
        };
        let file = File::open(folder.join("db")).map_err(unusable)?.into();
        Ok(Self { stored, file, recent: Arc::default() })
    }

    pub fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        match self.recent.read().get(key) {
            Some(recent) => Ok(recent.value.clone()),
            None => Ok(self.stored.get(key)?.map(|value| value.to_vec())),
        }
    }

    pub fn range(&self, start: &str, end: &str) -> Entries {
        Box::new(Range { database: self.clone(), start: Included(start.into()), end: end.into() })
    }

    /// Readers see these at once. They are durable after the next checkpoint.
    pub(super) fn write(&self, commit: u64, writes: Batch) {
        self.recent
            .write()
            .extend(writes.into_iter().map(|(key, value)| (key, Recent { value, commit })));
    }

    /// Gives the work of storing what has been written so far. More may be written while that runs.
    pub(super) fn checkpoint(&self, is_durable: bool) -> impl FnOnce() -> io::Result<()> + use<> {
        let (mut batch, mut last, database) = (sled::Batch::default(), 0, self.clone());
        for (key, Recent { value, commit }) in self.recent.read().iter() {
            last = last.max(*commit);
            match value {
                Some(value) => batch.insert(key.as_bytes(), &value[..]),
                None => batch.remove(key.as_bytes()),
            }
        }
        move || {
            database.stored.apply_batch(batch)?;
            if is_durable {
                database.stored.flush()?;
                database.file.sync_data()?;
            }
            database.recent.write().retain(|_, recent| recent.commit > last);
            Ok(())
        }
    }
}

/// The keys that are left. Each step looks afresh, so it holds no lock between two.
struct Range {
    database: Database,
    start: Bound<String>,
    end: String,
}

impl Range {
    fn step(&mut self, is_back: bool) -> io::Result<Option<(String, Vec<u8>)>> {
        let all_recent = self.database.recent.read();
        while matches!(&self.start, Included(start) | Excluded(start) if *start < self.end) {
            let bounds = (self.start.as_ref(), Excluded(&self.end));
            let mut recent = all_recent.range::<String, _>(bounds);
            let mut stored = self.database.stored.range::<&String, _>(bounds);
            let (recent, stored) = match is_back {
                true => (recent.next_back(), stored.next_back().transpose()?),
                false => (recent.next(), stored.next().transpose()?),
            };
            let goes_first = |(key, _): &(sled::IVec, _)| {
                recent
                    .map(|(new, _)| new.as_bytes())
                    .is_none_or(|new| if is_back { **key > *new } else { **key < *new })
            };
            let (key, value) = match (stored.filter(goes_first), recent) {
                (Some((key, value)), _) => {
                    (String::from_utf8_lossy(&key).into(), Some(value.to_vec()))
                }
                (None, Some((key, recent))) => (key.clone(), recent.value.clone()),
                (None, None) => break,
            };
            match is_back {
                true => self.end.clone_from(&key),
                false => self.start = Excluded(key.clone()),
            }
            if let Some(value) = value {
                return Ok(Some((key, value)));
            }
        }
        Ok(None)
    }
}

impl Iterator for Range {
    type Item = io::Result<(String, Vec<u8>)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.step(false).inspect_err(|_| self.end.clear()).transpose()
    }
}

impl DoubleEndedIterator for Range {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.step(true).inspect_err(|_| self.end.clear()).transpose()
    }
}
