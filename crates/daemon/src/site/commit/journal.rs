//! How a site lays out its store: the ledger's records, the audit log, the history, and the clock.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use sublet_ledger::{Key, Micros, Record};

use super::audit;
use crate::Error;
use crate::server::Trace;
use crate::site::engine::clock::{Clock, Reading, wall_micros};
use crate::site::history::Pages;
use crate::store::{Batch, Reader, Store, unreadable};

const LEDGER: &str = "ledger";

const CLOCK: &str = "clock";
const INSTANCE: &str = "instance";

pub(in crate::site) struct Journal {
    store: Store,
    pub clock: Clock,
    pub rebooted: bool,
    /// The most time that the clock has missed in passing from another machine.
    pub behind: Micros,
    /// Tells this folder from any other with the same site's name.
    pub instance: String,
    reading: Reading,
    /// The latest of each record that has changed. `None` deletes.
    staged: BTreeMap<Key, Option<Record>>,
    pub audit: audit::Log,
    pub history: Pages,
    /// Whether the store has `instance`.
    is_named: bool,
}

fn parse<T: serde::de::DeserializeOwned>(entry: io::Result<(String, Vec<u8>)>) -> io::Result<T> {
    Ok(serde_json::from_slice(&entry?.1)?)
}

impl Journal {
    pub fn open(store: Store) -> Result<(Self, Vec<Record>), Error> {
        let place = store.place().to_owned();
        Self::read(store).map_err(|error| unreadable(&place, error))
    }

    fn read(store: Store) -> io::Result<(Self, Vec<Record>)> {
        let reader = store.reader();
        let records = reader.under(LEDGER).map(parse).collect::<io::Result<_>>()?;
        let last: Option<Reading> = reader.parsed(CLOCK)?;
        let (last, behind) = last.map(|last| last.taken_over(store.succession())).unzip();
        let ((clock, reading, rebooted), behind) = (Clock::resume(last), behind.unwrap_or(0));
        let instance: Option<String> = reader.parsed(INSTANCE)?;
        let (is_named, instance) =
            (instance.is_some(), instance.unwrap_or_else(|| Trace::new().to_string()));
        let (audit, history, staged) =
            (audit::Log::open(&reader)?, Pages::open(&reader)?, BTreeMap::new());
        Ok((
            Self {
                store,
                clock,
                rebooted,
                behind,
                instance,
                reading,
                staged,
                audit,
                history,
                is_named,
            },
            records,
        ))
    }

    pub fn place(&self) -> &Path {
        self.store.place()
    }

    pub fn reader(&self) -> Reader {
        self.store.reader()
    }

    pub fn staged(&self) -> usize {
        self.staged.len() + self.audit.staged() + self.history.staged()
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
        let reader = self.store.reader();
        self.audit.write(&reader, &mut batch)?;
        self.history.write(&reader, &mut batch)?;
        self.store.commit(batch)
    }
}

/// The site whose records these are.
pub(crate) fn name_in(records: &Batch) -> Option<String> {
    match serde_json::from_slice(records.get(&format!("{LEDGER}/{}", Key::Site))?.as_ref()?) {
        Ok(Record::Site(site)) => Some(site.name.to_string()),
        _ => None,
    }
}

/// Checks a record of a backup, and gives what the new store keeps for it.
pub(crate) fn restored(key: &str, value: Value, is_move: bool) -> serde_json::Result<Vec<u8>> {
    match key.split('/').next() {
        Some(LEDGER) if is_move => {
            Record::deserialize(&value).and_then(|_| serde_json::to_vec(&value))
        }
        _ if is_move => serde_json::to_vec(&value),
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
