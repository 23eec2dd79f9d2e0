//! How the history lies in the store, and how it keeps to its size.
//!
//! A part's sums and its detail are kept apart, so that a long period can be summed up quickly. Each
//! is a protobuf message, deflated, and cut into pages that are small enough for a record.

use std::io::{self, Read, Write};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use prost::Message;
use serde::{Deserialize, Serialize};
use sublet_proto::{message, v1};

use super::Saved;
use crate::store::{Batch, Reader};

const HEAD: &str = "history/head";
pub(super) const SUMS: &str = "history/sums";
pub(super) const DETAIL: &str = "history/detail";
const PAGE_BYTES: usize = 2250;
/// sled takes up to this many times the room of what it holds.
const ON_DISK: u64 = 3;
/// Old parts go a few at a time, so that lowering the limit does not stall a commit.
const PRUNED_AT_ONCE: usize = 50;
const MOST_INFLATED_BYTES: u64 = 64 << 20;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Head {
    /// Of all pages, with their keys.
    bytes: u64,
    speedup: f64,
    /// Earlier parts are of another pace.
    pub since: u64,
    /// When the last part begins and ends.
    pub last: [u64; 2],
    run_began: u64,
    /// The last one that was finished.
    run: [u64; 2],
}

pub(in crate::site) struct Pages {
    head: Head,
    staged: Vec<Saved>,
}

/// That of a part's first page comes right after this.
pub(super) fn key(folder: &str, from: u64) -> String {
    format!("{folder}/{from:017}")
}

pub(super) fn instant_in(key: &str) -> Option<u64> {
    key.split('/').nth(2)?.parse().ok()
}

pub(super) fn head(reader: &Reader) -> io::Result<Head> {
    Ok(reader.parsed(HEAD)?.unwrap_or_default())
}

fn pages_of(reader: &Reader, folder: &str, from: u64) -> crate::store::Entries {
    reader.under(&key(folder, from))
}

/// Each page is the number of pages, and its piece.
fn cut(message: &impl Message) -> io::Result<Vec<Vec<u8>>> {
    let mut deflater = DeflateEncoder::new(Vec::new(), Compression::default());
    deflater.write_all(&message.encode_to_vec())?;
    let bytes = deflater.finish()?;
    let page =
        |piece| Ok(serde_json::to_vec(&(bytes.len().div_ceil(PAGE_BYTES), BASE64.encode(piece)))?);
    bytes.chunks(PAGE_BYTES).map(page).collect()
}

/// `None` unless all of them are there, as when the part is being pruned.
pub(super) fn joined<T: Message + Default>(pages: &[Vec<u8>]) -> io::Result<Option<T>> {
    let (mut deflated, mut bytes) = (Vec::new(), Vec::new());
    for page in pages {
        let (count, piece): (usize, &str) = serde_json::from_slice(page)?;
        if count != pages.len() {
            return Ok(None);
        }
        BASE64.decode_vec(piece, &mut deflated).map_err(io::Error::other)?;
    }
    if pages.is_empty() {
        return Ok(None);
    }
    DeflateDecoder::new(&*deflated).take(MOST_INFLATED_BYTES).read_to_end(&mut bytes)?;
    Ok(Some(T::decode(&*bytes)?))
}

pub(super) fn stored<T: Message + Default>(
    reader: &Reader,
    folder: &str,
    from: u64,
) -> io::Result<Option<T>> {
    joined(&pages_of(reader, folder, from).map(|page| Ok(page?.1)).collect::<io::Result<Vec<_>>>()?)
}

pub(in crate::site) fn describe(reader: &Reader) -> io::Result<v1::DescribeHistoryResponse> {
    let (head, oldest) = (head(reader)?, reader.under(SUMS).next().transpose()?);
    let from_micros =
        oldest.and_then(|(key, _)| instant_in(&key)).unwrap_or(head.last[0]).max(head.since);
    let [run_from_micros, run_to_micros] =
        if head.run[1] > from_micros { head.run } else { [0; 2] };
    Ok(message!(v1::DescribeHistoryResponse {
        speedup: head.speedup,
        from_micros,
        to_micros: head.last[1],
        run_from_micros,
        run_to_micros
    }))
}

impl Pages {
    pub fn open(reader: &Reader) -> io::Result<Self> {
        Ok(Self { head: head(reader)?, staged: Vec::new() })
    }

    /// When the last part ends.
    pub fn until(&self) -> u64 {
        self.head.last[1]
    }

    pub fn staged(&self) -> usize {
        self.staged.len()
    }

    pub fn add(&mut self, saved: Saved) {
        let ([from, to], head) = ([saved.part.from_micros, saved.part.to_micros], &mut self.head);
        if std::mem::replace(&mut head.speedup, saved.speedup) != saved.speedup {
            head.since = from;
        }
        match saved.run_ends {
            Some(true) => head.run = [head.run_began, to],
            Some(false) => head.run_began = to,
            None => {}
        }
        head.last = [from, to];
        self.staged.pop_if(|earlier| earlier.part.from_micros == from);
        self.staged.extend((saved.room > 0 || head.bytes > 0).then_some(saved));
    }

    /// Moves its new pages into `batch`, with the deletion of old ones.
    pub fn write(&mut self, reader: &Reader, batch: &mut Batch) -> io::Result<()> {
        let Some((first, room)) = self
            .staged
            .first()
            .zip(self.staged.last())
            .map(|(first, last)| (first.part.from_micros, last.room))
        else {
            return Ok(());
        };
        // Only the first can have been stored before.
        self.delete(reader, first, batch)?;
        for Saved { mut part, .. } in
            std::mem::take(&mut self.staged).into_iter().filter(|_| room > 0)
        {
            let detail = cut(&part.detail.take().unwrap_or_default())?;
            for (folder, pages) in [(SUMS, cut(&part)?), (DETAIL, detail)] {
                for (index, page) in pages.into_iter().enumerate() {
                    let key = format!("{}/{index:04}", key(folder, part.from_micros));
                    self.head.bytes += (key.len() + page.len()) as u64;
                    batch.insert(key, Some(page));
                }
            }
        }
        let mut older = reader
            .range(&key(SUMS, 0), &key(SUMS, first))
            .filter(|page| page.as_ref().map_or(true, |(key, _)| key.ends_with("/0000")));
        for _ in 0..PRUNED_AT_ONCE {
            let oldest =
                if self.head.bytes > room / ON_DISK { older.next().transpose()? } else { None };
            let Some(from) = oldest.and_then(|(key, _)| instant_in(&key)) else { break };
            self.delete(reader, from, batch)?;
        }
        batch.insert(HEAD.into(), Some(serde_json::to_vec(&self.head)?));
        Ok(())
    }

    fn delete(&mut self, reader: &Reader, from: u64, batch: &mut Batch) -> io::Result<()> {
        for page in [SUMS, DETAIL].into_iter().flat_map(|folder| pages_of(reader, folder, from)) {
            let (key, page) = page?;
            self.head.bytes = self.head.bytes.saturating_sub((key.len() + page.len()) as u64);
            batch.insert(key, None);
        }
        Ok(())
    }
}

#[test]
fn the_oldest_parts_go_and_the_rest_read_back_whole() {
    use rand::{RngExt, SeedableRng};
    let (folder, mut dice) =
        (tempfile::tempdir().unwrap(), rand_xoshiro::SplitMix64::seed_from_u64(1));
    let part = |hour: u64| {
        let steps =
            message!(v1::Steps { nodes: (0..3000).map(|_| dice.random_range(0..1000)).collect() });
        let detail = Some(message!(v1::HistoryDetail { demand: [("shop".into(), steps)].into() }));
        message!(v1::HistoryPart {
            from_micros: hour * 100,
            to_micros: hour * 100 + 100,
            seconds: 8.0,
            detail
        })
    };
    let (parts, room) = (Vec::from_iter((1..=40).map(part)), 200_000);
    // The last is saved twice, as an open part is.
    super::store_history(folder.path(), parts.iter().chain(parts.last()).cloned(), room).unwrap();
    let reader = crate::store::Store::in_folder(folder.path(), true).unwrap().reader();
    let pages =
        [SUMS, DETAIL].into_iter().flat_map(|folder| reader.under(folder)).map(Result::unwrap);
    let bytes = pages.map(|(key, page)| (key.len() + page.len()) as u64).sum::<u64>();
    assert_eq!(bytes, head(&reader).unwrap().bytes);
    assert!((room / ON_DISK - 8000..=room / ON_DISK).contains(&bytes), "{bytes}");

    let read = |period, detail, step| {
        Vec::from_iter(
            super::read(&reader, super::last(&reader, detail).unwrap(), period, detail, step)
                .map(Result::unwrap),
        )
    };
    let kept = read([0, u64::MAX], true, 0);
    assert_eq!(kept, parts[parts.len() - kept.len()..]);
    assert_eq!(describe(&reader).unwrap().from_micros, kept[0].from_micros);
    let sums = Vec::from_iter(
        read([3750, 4025], false, 150)
            .iter()
            .map(|part| (part.from_micros, part.to_micros, part.seconds)),
    );
    assert_eq!(sums, [(3750, 3900, 12.0), (3900, 4025, 10.0)]);
}
