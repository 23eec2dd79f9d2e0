//! How a site lays out its store: the ledger's records, the audit log, and the clock.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sublet_ledger::{Decision, Key, Record, prepare_restored};

use super::clock::{Clock, Reading, wall_micros};
use crate::Error;
use crate::server::{Caller, Trace};
use crate::store::{Batch, Reader, Store, damaged};

const LEDGER: &str = "ledger";
const AUDIT: &str = "audit";
const CLOCK: &str = "clock";
const INSTANCE: &str = "instance";
/// Old lines go a part at a time, so that lowering the limit does not stall a commit.
const PRUNED_AT_ONCE: u64 = 2000;

/// A line of the audit log.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub sequence: u64,
    pub time: jiff::Timestamp,
    pub decision: Decision,
    pub trace: String,
    pub caller: Option<String>,
}

pub(super) struct Journal {
    store: Store,
    pub clock: Clock,
    pub rebooted: bool,
    /// Tells this folder from any other with the same site's name.
    pub instance: String,
    reading: Reading,
    staged: Batch,
    /// The sequence numbers of the lines that are kept.
    audit: std::ops::Range<u64>,
}

fn audit_key(sequence: u64) -> String {
    format!("{AUDIT}/{sequence:020}")
}

fn parse<T: serde::de::DeserializeOwned>(entry: io::Result<(String, Vec<u8>)>) -> io::Result<T> {
    Ok(serde_json::from_slice(&entry?.1)?)
}

impl Journal {
    pub fn open(folder: &Path) -> Result<(Self, Vec<Record>), Error> {
        Self::read(Store::open(folder)?).map_err(|error| damaged(folder, error))
    }

    fn read(store: Store) -> io::Result<(Self, Vec<Record>)> {
        let reader = store.reader();
        let records = reader.under(LEDGER).map(parse).collect::<io::Result<_>>()?;
        let last = reader.get(CLOCK)?.map(|bytes| serde_json::from_slice(&bytes)).transpose()?;
        let (clock, reading, rebooted) = Clock::resume(last);
        let instance =
            reader.get(INSTANCE)?.map(|bytes| serde_json::from_slice(&bytes)).transpose()?;
        let instance: String = instance.unwrap_or_else(|| Trace::new().to_string());
        let first = reader.under(AUDIT).next().map(parse::<Entry>).transpose()?;
        let last = reader.under(AUDIT).next_back().map(parse::<Entry>).transpose()?;
        let audit = first.map_or(1, |it| it.sequence)..last.map_or(1, |it| it.sequence + 1);
        let staged = Batch::from([(INSTANCE.to_owned(), Some(serde_json::to_vec(&instance)?))]);
        Ok((Self { store, clock, rebooted, instance, reading, staged, audit }, records))
    }

    pub fn folder(&self) -> &Path {
        &self.store.folder
    }

    pub fn reader(&self) -> Reader {
        self.store.reader().clone()
    }

    pub fn staged(&self) -> usize {
        self.staged.len()
    }

    pub fn stage(&mut self, key: &Key, record: Option<&Record>) -> io::Result<()> {
        self.staged.insert(format!("{LEDGER}/{key}"), record.map(serde_json::to_vec).transpose()?);
        Ok(())
    }

    /// Adds a line to the audit log, which keeps the last `kept`.
    pub fn log(&mut self, decision: Decision, caller: &Caller, kept: u32) -> io::Result<()> {
        let entry = Entry {
            sequence: self.audit.end,
            time: jiff::Timestamp::now(),
            decision,
            trace: caller.trace.to_string(),
            caller: caller.identity.as_ref().map(ToString::to_string),
        };
        self.staged.insert(audit_key(entry.sequence), Some(serde_json::to_vec(&entry)?));
        self.audit.end += 1;
        let oldest =
            self.audit.end.saturating_sub(kept.into()).min(self.audit.start + PRUNED_AT_ONCE);
        self.staged.extend((self.audit.start..oldest).map(|sequence| (audit_key(sequence), None)));
        self.audit.start = self.audit.start.max(oldest);
        Ok(())
    }

    pub fn commit(&mut self) -> io::Result<()> {
        self.reading.time = self.clock.now();
        self.staged.insert(CLOCK.to_owned(), Some(serde_json::to_vec(&self.reading)?));
        self.store.commit(std::mem::take(&mut self.staged))
    }
}

/// The lines before this sequence number, newest first.
pub(super) fn audit(reader: &Reader, before: u64) -> impl Iterator<Item = io::Result<Entry>> {
    reader.range(&audit_key(0), &audit_key(before)).rev().map(parse)
}

/// Checks a record of a backup, and gives what the restored folder stores for it.
pub(crate) fn restored(key: &str, value: Value) -> serde_json::Result<Vec<u8>> {
    match key.split('/').next() {
        Some(LEDGER) => {
            let mut record: Record = serde_json::from_value(value)?;
            // No site has issued a token in every microsecond.
            prepare_restored(&mut record, wall_micros());
            serde_json::to_vec(&record)
        }
        Some(CLOCK) => serde_json::to_vec(&serde_json::from_value::<Reading>(value)?.detached()),
        Some(AUDIT) => serde_json::to_vec(&serde_json::from_value::<Entry>(value)?),
        _ => serde_json::to_vec(&value),
    }
}
