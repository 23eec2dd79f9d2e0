//! A folder's log of recent commits, which makes one durable with a single wait for the disk.
//!
//! The file is filled beforehand and then written over, so a sync has no size or extent to store.
//! It has two halves, so that one takes commits while those of the other go to the database.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use prost::Message;

use super::Batch;

const HALF_BYTES: usize = 1 << 20;
const LOG_BYTES: usize = 2 * HALF_BYTES;
const PAGE_BYTES: usize = 4096;
/// A commit's length and its CRC-32, in little-endian order.
const HEAD_BYTES: usize = 8;

#[derive(Message)]
struct Commit {
    #[prost(uint64, tag = "1")]
    number: u64,
    #[prost(message, repeated, tag = "2")]
    writes: Vec<Write>,
}

#[derive(Message)]
struct Write {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bytes = "vec", optional, tag = "2")]
    value: Option<Vec<u8>>,
}

pub(super) struct Log {
    file: File,
    /// What is left of the half that is in use.
    free: Range<usize>,
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_le_bytes()
}

/// Takes a commit from the front, unless what is there was torn or never written.
fn take(bytes: &mut &[u8]) -> Option<Commit> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (sum, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    *bytes = rest;
    (!body.is_empty() && checksum(body) == *sum).then(|| Commit::decode(body).ok())?
}

impl Log {
    /// Gives the commits that follow number `stored`. They must be stored too before any is added.
    pub fn open(path: &Path, stored: u64) -> io::Result<(Self, Vec<Batch>)> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let mut bytes = Vec::new();
        // With read-ahead the kernel would cache it in large pieces, and each commit would dirty a whole one.
        #[cfg(target_os = "linux")]
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::Random)?;
        (&file).take(LOG_BYTES as u64).read_to_end(&mut bytes)?;
        for start in (bytes.len()..LOG_BYTES).step_by(PAGE_BYTES) {
            file.write_all_at(&[0; PAGE_BYTES], start as u64)?;
        }
        file.sync_all()?;
        // After a half's last commit may come older ones, from its turn before.
        let halves = bytes.chunks(HALF_BYTES);
        let mut commits =
            Vec::from_iter(halves.flat_map(|mut rest| std::iter::from_fn(move || take(&mut rest))));
        commits.retain(|commit| commit.number > stored);
        commits.sort_by_key(|commit| commit.number);
        let commits = commits.into_iter();
        let later = commits.zip(stored + 1..).take_while(|(commit, next)| commit.number == *next);
        let batch =
            |commit: Commit| commit.writes.into_iter().map(|it| (it.key, it.value)).collect();
        Ok((Self { file, free: 0..HALF_BYTES }, later.map(|(commit, _)| batch(commit)).collect()))
    }

    /// Makes a commit durable. False if there is no room for it.
    pub fn add(&mut self, number: u64, batch: &Batch) -> io::Result<bool> {
        let write = |(key, value): (&String, &Option<Vec<u8>>)| Write {
            key: key.clone(),
            value: value.clone(),
        };
        let body = Commit { number, writes: batch.iter().map(write).collect() }.encode_to_vec();
        if HEAD_BYTES + body.len() > self.free.len() {
            return Ok(false);
        }
        let record = [&(body.len() as u32).to_le_bytes()[..], &checksum(&body), &body].concat();
        self.file.write_all_at(&record, self.free.start as u64)?;
        self.file.sync_data()?;
        self.free.start += record.len();
        Ok(true)
    }

    /// Goes on in the other half, once all that that holds is durable elsewhere.
    pub fn turn(&mut self) {
        let start = self.free.end % LOG_BYTES;
        self.free = start..start + HALF_BYTES;
    }
}
