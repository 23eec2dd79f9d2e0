//! A daemon's records: keys and JSON values, in a data folder or in etcd.

mod backup;
mod database;
pub(crate) mod etcd;
mod folder;
mod log;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

pub use backup::{Backup, Place, back_up, save_backup};

use self::database::Database;
use self::etcd::Records;
use self::folder::Folder;
use crate::Error;
use crate::error::is_machine_fault;
use crate::standby::{Succession, Tenure};

/// The version of the layout and of the records. Format 2 gave jobs their phases, and added
/// witnesses' notes, CPU-hours, history and a folder's log. Its readers take the records of format 1 as they are.
const FORMAT: u32 = 2;
/// A folder's own count, which is no record.
const COMMITS_KEY: &str = "commits";
pub(crate) const VALUE_BYTES: usize = 6 << 10;

/// `None` deletes.
pub(crate) type Batch = BTreeMap<String, Option<Vec<u8>>>;
pub(crate) type Entries = Box<dyn DoubleEndedIterator<Item = io::Result<(String, Vec<u8>)>>>;

pub(crate) enum Store {
    Folder(Folder),
    Etcd(Records),
}

/// Reads alongside the one writer.
#[derive(Clone)]
pub(crate) enum Reader {
    Folder(Database),
    Etcd(Records),
}

impl Reader {
    pub fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        match self {
            Self::Folder(database) => database.get(key),
            Self::Etcd(records) => records.get(key),
        }
    }

    /// In order of key, from `start` up to but not including `end`.
    pub fn range(&self, start: &str, end: &str) -> Entries {
        match self {
            Self::Folder(database) => database.range(start, end),
            Self::Etcd(records) => records.range(start, end),
        }
    }

    pub fn under(&self, folder: &str) -> Entries {
        self.range(&format!("{folder}/"), &format!("{folder}0"))
    }

    pub fn all(&self) -> Entries {
        Box::new(
            self.range("", "~")
                .filter(|entry| !entry.as_ref().is_ok_and(|(key, _)| key == COMMITS_KEY)),
        )
    }

    pub fn parsed<T: serde::de::DeserializeOwned>(&self, key: &str) -> io::Result<Option<T>> {
        Ok(self.get(key)?.map(|bytes| serde_json::from_slice(&bytes)).transpose()?)
    }
}

impl Store {
    /// Makes the folder if there is none. Commits to a throwaway do not wait for the disk.
    pub fn in_folder(folder: &Path, is_throwaway: bool) -> Result<Self, Error> {
        Folder::open(folder, is_throwaway).map(Self::Folder)
    }

    /// Refuses to start afresh in etcd beside a data folder whose records have not been moved there.
    pub fn must_not_shadow(&self, folder: &Path) -> Result<(), Error> {
        match self {
            Self::Etcd(records) if records.is_empty() && folder::has_data(folder) => {
                Err(Error::at(
                    folder,
                    "has records, and etcd has none; move them with `sublet backup` and `sublet restore --move`, or name a new data folder",
                ))
            }
            _ => Ok(()),
        }
    }

    /// For messages.
    pub fn place(&self) -> &Path {
        match self {
            Self::Folder(folder) => &folder.path,
            Self::Etcd(records) => Path::new(records.place()),
        }
    }

    pub fn tenure(&self) -> Tenure {
        match self {
            Self::Folder(_) => Tenure::default(),
            Self::Etcd(records) => records.tenure().clone(),
        }
    }

    pub fn succession(&self) -> Option<&Succession> {
        if let Self::Etcd(records) = self { records.succession() } else { None }
    }

    pub fn reader(&self) -> Reader {
        match self {
            Self::Folder(folder) => Reader::Folder(folder.database.clone()),
            Self::Etcd(records) => Reader::Etcd(records.clone()),
        }
    }

    /// All of it is durable when this returns. After an error, all of it or none is.
    pub fn commit(&mut self, writes: Batch) -> io::Result<()> {
        let is_large = |(_, value): &(_, &Option<Vec<u8>>)| {
            value.as_ref().is_some_and(|value| value.len() > VALUE_BYTES)
        };
        if let Some((key, _)) = writes.iter().find(is_large) {
            return Err(io::Error::other(format!("the record {key} is too large to store")));
        }
        match self {
            Self::Folder(folder) => folder.commit(writes),
            Self::Etcd(records) => records.commit(writes),
        }
    }
}

/// For a store that is open, but whose records cannot be read.
pub(crate) fn unreadable(folder: &Path, cause: io::Error) -> Error {
    match is_machine_fault(&cause) {
        true => Error::io_at(folder, &cause, format!("cannot be read: {cause}")),
        false => damaged(folder, cause),
    }
}

fn damaged(folder: &Path, cause: impl std::fmt::Display) -> Error {
    let remedy = "move it aside, and make a new one from a backup with `sublet restore`";
    Error::at(folder, format!("the data folder is damaged ({cause}); {remedy}"))
}

fn accept_format(path: &Path, format: u32) -> Result<(), Error> {
    if format > FORMAT {
        let message = format!(
            "has format {format}, and this sublet reads up to {FORMAT}; use a newer sublet"
        );
        return Err(Error::at(path, message));
    }
    Ok(())
}
