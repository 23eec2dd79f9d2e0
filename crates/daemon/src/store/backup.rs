//! Backup files: JSON lines, with a header that gives the format, the number of records and a digest.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Batch, COMMITS_KEY, FORMAT, FORMAT_FILE, Reader, Store, accept_format, file_names, is_vacant,
    write_durably,
};
use crate::Error;

const MOST_BYTES: u64 = 8 << 30;

#[derive(Serialize, Deserialize)]
struct Header {
    sublet_backup_format: u32,
    records: usize,
    /// Of the records' lines, without their ends. Whoever means to edit them takes it out.
    sha256: Option<String>,
}

impl Header {
    fn read(line: &str) -> Option<Self> {
        serde_json::from_str(line.trim_start_matches('\u{feff}')).ok()
    }
}

fn in_hex(digest: Context) -> Option<String> {
    Some(digest.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}

impl Reader {
    /// It is of one instant only if nothing is committed meanwhile.
    pub fn dump(&self) -> io::Result<Vec<u8>> {
        let (mut lines, mut records) = (Vec::new(), 0);
        for entry in self.range("", "~") {
            let (key, value) = entry?;
            if key != COMMITS_KEY {
                write!(lines, "\n[{},", Value::from(key))?;
                lines.extend(value.iter().chain(b"]"));
                records += 1;
            }
        }
        let mut digest = Context::new(&SHA256);
        lines.split(|byte| *byte == b'\n').for_each(|line| digest.update(line));
        let header = serde_json::to_vec(&Header {
            sublet_backup_format: FORMAT,
            records,
            sha256: in_hex(digest),
        })?;
        lines.splice(..0, header);
        lines.push(b'\n');
        Ok(lines)
    }
}

/// Backs up the folder of a daemon that is not running.
pub fn back_up(folder: &Path, file: &Path) -> Result<(), Error> {
    if !folder.join(FORMAT_FILE).exists() {
        return Err(Error::at(folder, "is not a data folder; name the one given to `serve site`"));
    }
    let bytes =
        Store::open(folder)?.reader.dump().map_err(|error| super::unreadable(folder, error))?;
    save_backup(&bytes, file)
}

/// It replaces only an earlier backup.
pub fn save_backup(bytes: &[u8], file: &Path) -> Result<(), Error> {
    let first_line =
        File::open(file).ok().and_then(|old| BufReader::new(old.take(1000)).lines().next());
    if first_line.is_some_and(|line| line.ok().and_then(|line| Header::read(&line)).is_none()) {
        return Err(Error::at(file, "exists, and is not a backup; name the file to write"));
    }
    write_durably(file, |file| file.write_all(bytes))
}

/// Makes a new data folder from a backup. Gives the number of records.
pub fn restore(file: &Path, folder: &Path) -> Result<usize, Error> {
    if file_names(folder).is_ok_and(|names| !is_vacant(&names)) {
        return Err(Error::at(folder, "is not empty; move it aside, or name a new folder"));
    }
    let bad =
        |cause: String| Error::at(file, format!("{cause}; name a file that `sublet backup` wrote"));
    let opened = File::open(file).map_err(|error| bad(error.to_string()))?;
    let lines = BufReader::new(opened.take(MOST_BYTES)).lines().enumerate();
    let mut lines =
        lines.filter(|(_, line)| !line.as_ref().is_ok_and(|line| line.trim().is_empty()));
    let header = lines.next().and_then(|(_, line)| Header::read(&line.ok()?));
    let header = header.ok_or_else(|| bad("it has no header".into()))?;
    accept_format(file, header.sublet_backup_format)?;
    let (mut batch, mut digest) = (Batch::new(), Context::new(&SHA256));
    for (index, line) in lines {
        let read = || {
            let line = line?;
            digest.update(line.trim().as_bytes());
            let (key, value): (String, Value) = serde_json::from_str(&line).map_err(|error| {
                io::Error::other(if error.is_eof() {
                    "it is cut short"
                } else {
                    "it is not a record"
                })
            })?;
            let value = crate::site::restored(&key, value)?;
            io::Result::Ok((key, Some(value)))
        };
        batch.extend([read().map_err(|error| bad(format!("line {}: {error}", index + 1)))?]);
    }
    if batch.len() != header.records {
        return Err(bad(format!("it has {} of its {} records", batch.len(), header.records)));
    }
    if header.sha256.is_some() && header.sha256 != in_hex(digest) {
        return Err(bad("it has changed since it was written".into()));
    }
    let stored = Store::open(folder)?.commit(batch);
    stored.map(|()| header.records).map_err(|error| Error::io_at(folder, &error, &error))
}
