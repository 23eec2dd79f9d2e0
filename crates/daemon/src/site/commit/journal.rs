//! How a site lays out its store: the ledger's records, the audit log, and the clock.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde_json::Value;
use sublet_ledger::{Key, Record};

use super::audit;
use crate::Error;
use crate::server::Trace;
use crate::site::engine::clock::{Clock, Reading, wall_micros};
use crate::store::{Batch, Reader, Store, unreadable};

const LEDGER: &str = "ledger";

const CLOCK: &str = "clock";
const INSTANCE: &str = "instance";

pub(in crate::site) struct Journal {
    store: Store,
    pub clock: Clock,
    pub rebooted: bool,
    /// Tells this folder from any other with the same site's name.
    pub instance: String,
    reading: Reading,
    /// The latest of each record that has changed. `None` deletes.
    staged: BTreeMap<Key, Option<Record>>,
    pub audit: audit::Log,
    /// Whether the store has `instance`.
    is_named: bool,
}

fn parse<T: serde::de::DeserializeOwned>(entry: io::Result<(String, Vec<u8>)>) -> io::Result<T> {
    Ok(serde_json::from_slice(&entry?.1)?)
}

impl Journal {
    pub fn open(folder: &Path, is_throwaway: bool) -> Result<(Self, Vec<Record>), Error> {
        let mut store = Store::open(folder)?;
        store.is_throwaway = is_throwaway;
        Self::read(store).map_err(|error| unreadable(folder, error))
    }

    fn read(store: Store) -> io::Result<(Self, Vec<Record>)> {
        let reader = store.reader();
        let records = reader.under(LEDGER).map(parse).collect::<io::Result<_>>()?;
        let last = reader.get(CLOCK)?.map(|bytes| serde_json::from_slice(&bytes)).transpose()?;
        let (clock, reading, rebooted) = Clock::resume(last);
        let instance =
            reader.get(INSTANCE)?.map(|bytes| serde_json::from_slice(&bytes)).transpose()?;
        let is_named = instance.is_some();
        let instance: String = instance.unwrap_or_else(|| Trace::new().to_string());
        let (audit, staged) = (audit::Log::open(reader)?, BTreeMap::new());
        Ok((Self { store, clock, rebooted, instance, reading, staged, audit, is_named }, records))
    }

    pub fn folder(&self) -> &Path {
        &self.store.folder
    }

    pub fn reader(&self) -> Reader {
        self.store.reader().clone()
    }

    pub fn staged(&self) -> usize {
        self.staged.len() + self.audit.staged()
    }

    pub fn stage(&mut self, writes: impl IntoIterator<Item = (Key, Option<Record>)>) {
        self.staged.extend(writes);
    }

    pub fn commit(&mut self) -> io::Result<()> {
        self.reading.time = self.clock.now();
        let mut batch = Batch::from([(CLOCK.to_owned(), Some(serde_json::to_vec(&self.reading)?))]);
        if !std::mem::replace(&mut self.is_named, true) {
            batch.insert(INSTANCE.to_owned(), Some(serde_json::to_vec(&self.instance)?));
        }
        for (key, record) in std::mem::take(&mut self.staged) {
            batch.insert(
                format!("{LEDGER}/{key}"),
                record.as_ref().map(serde_json::to_vec).transpose()?,
            );
        }
        self.audit.write(self.store.reader(), &mut batch)?;
        self.store.commit(batch)
    }
}

/// Checks a record of a backup, and gives what the restored folder stores for it.
pub(crate) fn restored(key: &str, value: Value) -> serde_json::Result<Vec<u8>> {
    match key.split('/').next() {
        Some(LEDGER) => {
            let mut record: Record = serde_json::from_value(value)?;
            // No site has issued a token in every microsecond.
            record.mark_restored(wall_micros());
            serde_json::to_vec(&record)
        }
        Some(CLOCK) => serde_json::to_vec(&serde_json::from_value::<Reading>(value)?.detached()),
        Some(audit::FOLDER) => serde_json::to_vec(&serde_json::from_value::<audit::Page>(value)?),
        _ => serde_json::to_vec(&value),
    }
}
