//! The audit log. The lines of one commit share records, since the store's cost is by the record.

use std::io;

use serde::{Deserialize, Serialize};
use sublet_ledger::Decision;

use crate::server::Caller;
use crate::store::{Batch, Reader};

pub(super) const FOLDER: &str = "audit";
const PAGE_BYTES: usize = 3000;
/// Old lines stay until there are this many of them.
const PRUNED_AFTER: u64 = 256;
/// Old pages go a part at a time, so that lowering the limit does not stall a commit.
const PRUNED_AT_ONCE: usize = 2000;

/// A line of the log.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::site) struct Entry {
    pub sequence: u64,
    pub time: jiff::Timestamp,
    pub decision: Decision,
    pub trace: String,
    pub caller: Option<String>,
}

/// One record, under the number of its first line.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Page {
    Many(Vec<Entry>),
    One(Entry),
}

pub(in crate::site) struct Log {
    /// The sequence numbers of the lines that are stored or staged.
    lines: std::ops::Range<u64>,
    kept: u32,
    /// Each page's first number, and its JSON without the closing bracket.
    staged: Vec<(u64, Vec<u8>)>,
}

fn key(sequence: u64) -> String {
    format!("{FOLDER}/{sequence:020}")
}

/// Those of the pages that begin before `before`, oldest first.
fn lines(reader: &Reader, before: u64) -> impl DoubleEndedIterator<Item = io::Result<Entry>> {
    let read =
        |page: io::Result<(String, Vec<u8>)>| io::Result::Ok(serde_json::from_slice(&page?.1)?);
    reader.range(&key(0), &key(before)).flat_map(move |page| match read(page) {
        Ok(Page::Many(entries)) => entries.into_iter().map(Ok).collect(),
        Ok(Page::One(entry)) => vec![Ok(entry)],
        Err(error) => vec![Err(error)],
    })
}

/// Of the last `kept` lines, those before this sequence number, newest first.
pub(in crate::site) fn newest(
    reader: &Reader,
    before: u64,
    kept: u32,
) -> io::Result<impl Iterator<Item = io::Result<Entry>>> {
    let last = lines(reader, u64::MAX).next_back().transpose()?.map_or(0, |entry| entry.sequence);
    let numbered = |line: &io::Result<Entry>| line.as_ref().ok().map(|entry| entry.sequence);
    let earlier =
        lines(reader, before).rev().skip_while(move |line| numbered(line) >= Some(before));
    Ok(earlier.take_while(move |line| {
        numbered(line).is_none_or(|sequence| sequence + u64::from(kept) > last)
    }))
}

impl Log {
    pub fn open(reader: &Reader) -> io::Result<Self> {
        let first = lines(reader, u64::MAX).next().transpose()?.map_or(1, |entry| entry.sequence);
        let end =
            lines(reader, u64::MAX).next_back().transpose()?.map_or(1, |entry| entry.sequence + 1);
        Ok(Self { lines: first..end, kept: u32::MAX, staged: Vec::new() })
    }

    pub fn staged(&self) -> usize {
        self.staged.len()
    }

    /// Adds a line to the log, which keeps the last `kept`.
    pub fn add(&mut self, decision: Decision, caller: &Caller, kept: u32) -> io::Result<()> {
        let line = serde_json::to_vec(&Entry {
            sequence: self.lines.end,
            time: jiff::Timestamp::now(),
            decision,
            trace: caller.trace.to_string(),
            caller: caller.identity.as_ref().map(ToString::to_string),
        })?;
        match self.staged.last_mut().filter(|(_, page)| page.len() + line.len() < PAGE_BYTES) {
            Some((_, page)) => {
                page.push(b',');
                page.extend(line);
            }
            None => self.staged.push((self.lines.end, [b"[", &line[..]].concat())),
        }
        (self.lines.end, self.kept) = (self.lines.end + 1, kept);
        Ok(())
    }

    /// Moves its new pages into `batch`, with the deletion of old ones.
    pub fn write(&mut self, reader: &Reader, batch: &mut Batch) -> io::Result<()> {
        for (first, mut page) in self.staged.drain(..) {
            page.push(b']');
            batch.insert(key(first), Some(page));
        }
        let oldest = self.lines.end.saturating_sub(self.kept.into());
        if oldest > self.lines.start + PRUNED_AFTER {
            let pages = reader.range(&key(self.lines.start), &key(oldest)).take(PRUNED_AT_ONCE);
            let mut keys = pages.map(|page| Ok(page?.0)).collect::<io::Result<Vec<_>>>()?;
            // The last of them may run on into the lines that are kept.
            let first = keys.pop().and_then(|key| key.rsplit_once('/')?.1.parse().ok());
            self.lines.start = first.unwrap_or(self.lines.start);
            batch.extend(keys.into_iter().map(|key| (key, None)));
        }
        Ok(())
    }
}
