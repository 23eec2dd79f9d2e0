//! Backup files: JSON lines, with a header that gives the format, the number of records and a digest.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::etcd::{Candidate, Etcd, Owner};
use super::folder::{file_names, has_data, is_vacant, write_durably};
use super::{Batch, FORMAT, Reader, Store, accept_format, unreadable};
use crate::Error;

const MOST_BYTES: u64 = 8 << 30;

#[derive(Serialize, Deserialize)]
struct Header {
    sublet_backup_format: u32,
    records: usize,
    /// Of the records' lines, without their ends. Whoever means to edit them takes it out.
    sha256: Option<String>,
    /// No daemon was running, so it can stand in for the store that it was taken from.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    stopped: bool,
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
    pub fn dump(&self, stopped: bool) -> io::Result<Vec<u8>> {
        let (mut lines, mut records) = (Vec::new(), 0);
        for entry in self.all() {
            let (key, value) = entry?;
            write!(lines, "\n[{},", Value::from(key))?;
            lines.extend(value.iter().chain(b"]"));
            records += 1;
        }
        let mut digest = Context::new(&SHA256);
        lines.split(|byte| *byte == b'\n').for_each(|line| digest.update(line));
        let header = serde_json::to_vec(&Header {
            sublet_backup_format: FORMAT,
            records,
            sha256: in_hex(digest),
            stopped,
        })?;
        lines.splice(..0, header);
        lines.push(b'\n');
        Ok(lines)
    }
}

/// Where the records of a daemon that is not running are.
#[derive(Debug, Clone)]
pub enum Place {
    Folder(PathBuf),
    Etcd(Etcd),
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Etcd(etcd) => f.write_str(etcd.place()),
        }
    }
}

/// Has the records to itself meanwhile, as their leader.
async fn in_etcd<T: Send + 'static>(
    etcd: &Etcd,
    owner: Owner,
    work: impl FnOnce(Store) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let records = Candidate::new(etcd, owner, None).win_if_vacant().await?;
    let store = Store::Etcd(records.clone());
    let outcome = tokio::task::spawn_blocking(|| work(store)).await;
    let is_cut_short = !records.tenure().holds();
    records.resign().await;
    let outcome = outcome.map_err(|error| Error::Halted(error.to_string()))?;
    outcome.map_err(|error| if is_cut_short { Error::Machine(error.to_string()) } else { error })
}

/// `name` picks a site, or the market, where etcd has several.
pub async fn back_up(place: &Place, name: Option<&str>, file: &Path) -> Result<(), Error> {
    let dump =
        |store: Store| store.reader().dump(true).map_err(|error| unreadable(store.place(), error));
    let bytes = match place {
        Place::Folder(folder) if !has_data(folder) => {
            return Err(Error::at(
                folder,
                "is not a data folder; name the one given to `serve site`",
            ));
        }
        Place::Folder(folder) => dump(Store::in_folder(folder, false)?)?,
        Place::Etcd(etcd) => in_etcd(etcd, named(etcd, name).await?, dump).await?,
    };
    save_backup(&bytes, file)
}

async fn named(etcd: &Etcd, name: Option<&str>) -> Result<Owner, Error> {
    let owners = etcd.owners().await?;
    let name_of = |owner: &Owner| owner.to_string().trim_start_matches("site.").to_owned();
    let found = match name {
        Some(name) => owners.iter().rfind(|owner| name_of(owner) == name),
        None => owners.first().filter(|_| owners.len() == 1),
    };
    found.cloned().ok_or_else(|| {
        let fault = match Vec::from_iter(owners.iter().map(name_of)).join(", ") {
            names if names.is_empty() => "has no records; check its /PREFIX".into(),
            names => format!("has records of {names}; pick one with --name"),
        };
        Error::at(Path::new(etcd.place()), fault)
    })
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

/// A backup that has been read and checked.
pub struct Backup {
    records: Batch,
}

impl Backup {
    /// Makes a new store of it. Gives the number of records.
    pub async fn restore(self, place: &Place) -> Result<usize, Error> {
        let (owner, count) = (self.owner(), self.records.len());
        let fill = |mut store: Store| {
            if store.reader().all().next().is_some() {
                return Err(Error::at(
                    store.place(),
                    "has these records already; name another /PREFIX, or delete them there",
                ));
            }
            store.commit(self.records).map_err(|error| Error::io_at(store.place(), &error, &error))
        };
        match place {
            Place::Folder(folder) if file_names(folder).is_ok_and(|names| !is_vacant(&names)) => {
                Err(Error::at(folder, "is not empty; move it aside, or name a new folder"))
            }
            Place::Folder(folder) => fill(Store::in_folder(folder, false)?),
            Place::Etcd(etcd) => in_etcd(etcd, owner, fill).await,
        }
        .map(|()| count)
    }

    fn owner(&self) -> Owner {
        crate::site::name_in(&self.records).map_or(Owner::Market, Owner::Site)
    }

    /// The records of a move stay as they are. Any others are marked as out of date.
    pub fn read(file: &Path, is_move: bool) -> Result<Self, Error> {
        let bad = |cause: String| {
            Error::at(file, format!("{cause}; name a file that `sublet backup` wrote"))
        };
        let opened = File::open(file).map_err(|error| bad(error.to_string()))?;
        let lines = BufReader::new(opened.take(MOST_BYTES)).lines().enumerate();
        let mut lines =
            lines.filter(|(_, line)| !line.as_ref().is_ok_and(|line| line.trim().is_empty()));
        let header = lines.next().and_then(|(_, line)| Header::read(&line.ok()?));
        let header = header.ok_or_else(|| bad("it has no header".into()))?;
        accept_format(file, header.sublet_backup_format)?;
        if is_move && !header.stopped {
            let remedy = "stop the daemon, and back it up with --data or --store";
            return Err(Error::at(
                file,
                format!(
                    "may have been taken while its daemon ran, so --move could lend a node twice; {remedy}"
                ),
            ));
        }
        let (mut batch, mut digest) = (Batch::new(), Context::new(&SHA256));
        for (index, line) in lines {
            let read = || {
                let line = line?;
                digest.update(line.trim().as_bytes());
                let (key, value): (String, Value) =
                    serde_json::from_str(&line).map_err(|error| {
                        io::Error::other(if error.is_eof() {
                            "it is cut short"
                        } else {
                            "it is not a record"
                        })
                    })?;
                let value = crate::site::restored(&key, value, is_move)?;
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
        Ok(Self { records: batch })
    }
}
