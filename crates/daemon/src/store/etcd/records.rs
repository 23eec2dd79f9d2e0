//! One owner's records, for one term.
//!
//! A commit that is too large for a transaction is first stored whole, in parts. From when the last
//! part is there it counts as made, and whoever leads then writes it out.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;

use parking_lot::RwLock;
use prost::Message;

use super::after;
use super::seat::Term;
use super::wire::{Op, Txn};
use crate::standby::{Succession, Tenure};
use crate::store::{Batch, Entries, VALUE_BYTES};

/// etcd's usual `--max-txn-ops`, less one for the seat.
const MOST_OPS: usize = 127;
/// Within its usual `--max-request-bytes` of 1.5 MiB.
const PART_BYTES: usize = 1 << 20;
const _: () = assert!(MOST_OPS * (VALUE_BYTES + 2048) <= PART_BYTES);
const KEYS_IN_A_PAGE: usize = 20_000;
const RECORDS_IN_A_PAGE: usize = 256;
/// Holds the number of parts, once all are there.
const WHOLE: &str = "whole";

#[derive(Clone)]
pub(crate) struct Records {
    term: Arc<Term>,
    /// What each key starts with in etcd.
    folder: String,
    /// etcd reads backwards only by sorting a whole range, so the keys are kept here too.
    keys: Arc<RwLock<BTreeSet<String>>>,
}

impl Term {
    fn staged(&self, name: impl std::fmt::Display) -> String {
        self.etcd.key("staged", format_args!("{}/{name}", self.owner))
    }

    async fn commit(&self, ops: Vec<Op>) -> io::Result<()> {
        if ops.len() <= MOST_OPS {
            return self.write(ops).await;
        }
        let whole = Txn::of(ops);
        let bytes = whole.encode_to_vec();
        let count = bytes.len().div_ceil(PART_BYTES);
        for (index, part) in bytes.chunks(PART_BYTES).enumerate() {
            let last = (index + 1 == count)
                .then(|| Op::put(&self.staged(WHOLE), count.to_string().into()));
            self.write(
                [Op::put(&self.staged(index), part.into())].into_iter().chain(last).collect(),
            )
            .await?;
        }
        self.write_out(whole).await
    }

    async fn write_out(&self, whole: Txn) -> io::Result<()> {
        for ops in whole.success.chunks(MOST_OPS) {
            self.write(ops.into()).await?;
        }
        self.write(vec![Op::delete(&self.staged(""), &after(&self.staged("")))]).await
    }

    async fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(self.ask(&Txn::of(vec![Op::get(key)])).await?.value())
    }

    /// Finishes the commit that the last leader was making, or drops what there is of it.
    async fn recover(&self) -> io::Result<()> {
        let count = self.get(&self.staged(WHOLE)).await?;
        let mut bytes = Vec::new();
        for index in
            0..count.map(|count| serde_json::from_slice(&count)).transpose()?.unwrap_or(0_usize)
        {
            let part = self.get(&self.staged(index)).await?;
            bytes.extend(
                part.ok_or_else(|| io::Error::other("a part of its last commit is missing"))?,
            );
        }
        self.write_out(Txn::decode(&*bytes)?).await
    }
}

impl Records {
    pub(super) async fn open(term: Arc<Term>) -> io::Result<Self> {
        let recovering = term.clone();
        tokio::spawn(async move { recovering.recover().await }).await??;
        let (folder, mut keys) =
            (term.etcd.key("records", format_args!("{}/", term.owner)), BTreeSet::new());
        loop {
            let start = keys.last().map_or(folder.clone(), |last| format!("{folder}{last}\0"));
            let page =
                term.ask(&Txn::of(vec![Op::keys(&start, &after(&folder), KEYS_IN_A_PAGE)])).await?;
            let before = keys.len();
            keys.extend(
                page.entries()
                    .filter_map(|entry| Some(entry.key.strip_prefix(&folder)?.to_owned())),
            );
            if keys.len() < before + KEYS_IN_A_PAGE {
                return Ok(Self { term, folder, keys: Arc::new(keys.into()) });
            }
        }
    }

    pub fn place(&self) -> &str {
        self.term.etcd.place()
    }

    pub fn tenure(&self) -> &Tenure {
        &self.term.tenure
    }

    pub fn succession(&self) -> Option<&Succession> {
        self.term.succession.as_ref()
    }

    pub async fn resign(&self) {
        self.term.resign().await;
    }

    pub fn is_empty(&self) -> bool {
        self.keys.read().is_empty()
    }

    pub fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        let (term, key) = (self.term.clone(), format!("{}{key}", self.folder));
        self.term.etcd.wait(async move { term.get(&key).await })
    }

    pub fn range(&self, start: &str, end: &str) -> Entries {
        Box::new(Pages {
            records: self.clone(),
            unread: start.into()..end.into(),
            read: Default::default(),
        })
    }

    pub fn commit(&self, batch: Batch) -> io::Result<()> {
        let op = |(key, value): (&String, &Option<Vec<u8>>)| {
            let key = format!("{}{key}", self.folder);
            value.clone().map_or_else(|| Op::delete(&key, ""), |value| Op::put(&key, value))
        };
        let (term, ops) = (self.term.clone(), batch.iter().map(op).collect());
        self.term.etcd.wait(async move { term.commit(ops).await })?;
        let mut keys = self.keys.write();
        for (key, value) in batch {
            _ = if value.is_some() { keys.insert(key) } else { keys.remove(&key) };
        }
        Ok(())
    }
}

type Entry = (String, Vec<u8>);

/// A range, read a page at a time from either end.
struct Pages {
    records: Records,
    unread: std::ops::Range<String>,
    /// What has been read at the front, and at the back.
    read: [VecDeque<Entry>; 2],
}

impl Pages {
    fn take_from(&mut self, is_back: bool) -> io::Result<Option<Entry>> {
        let side = usize::from(is_back);
        while self.read[side].is_empty() && !self.unread.is_empty() {
            self.read[side] =
                self.page(is_back).inspect_err(|_| self.unread = Default::default())?;
        }
        let side = if self.read[side].is_empty() { 1 - side } else { side };
        Ok(if is_back { self.read[side].pop_back() } else { self.read[side].pop_front() })
    }

    fn page(&mut self, is_back: bool) -> io::Result<VecDeque<Entry>> {
        let Records { term, folder, keys } = &self.records;
        let mut page = self.unread.clone();
        let beyond = match is_back {
            true => keys.read().range(page.clone()).nth_back(RECORDS_IN_A_PAGE).cloned(),
            false => keys.read().range(page.clone()).nth(RECORDS_IN_A_PAGE).cloned(),
        };
        match beyond {
            Some(key) if is_back => (page.start, self.unread.end) = (key.clone(), key),
            Some(key) => (page.end, self.unread.start) = (key.clone(), key),
            None => self.unread = Default::default(),
        }
        let request = Txn::of(vec![Op::range(
            &format!("{folder}{}", page.start),
            &format!("{folder}{}", page.end),
        )]);
        let asking = term.clone();
        let reply = term.etcd.wait(async move { asking.ask(&request).await })?;
        Ok(reply
            .entries()
            .filter_map(|entry| Some((entry.key.strip_prefix(folder)?.to_owned(), entry.value)))
            .collect())
    }
}

impl Iterator for Pages {
    type Item = io::Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        self.take_from(false).transpose()
    }
}

impl DoubleEndedIterator for Pages {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.take_from(true).transpose()
    }
}
