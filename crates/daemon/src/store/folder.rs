//! A data folder: keys and values that survive a loss of power. Only this module knows of sled.
//!
//! sled's own flush does not reach the disk, and it never syncs the files in which it keeps large
//! values. So each commit also syncs the database file, and values stay small.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use super::{Batch, COMMITS_KEY, Entries, FORMAT, accept_format, damaged, unreadable};
use crate::Error;
use crate::error::is_machine_fault;

const FORMAT_FILE: &str = "format";
/// Locked while a daemon runs. It holds a count of commits that is never ahead of the database.
const LOCK_FILE: &str = "lock";
const CACHE_BYTES: u64 = 16 << 20;

pub(crate) struct Folder {
    pub path: PathBuf,
    pub database: Database,
    database_file: File,
    lock: File,
    commits: u64,
    /// It goes when its daemon does, so commits do not wait for the disk.
    is_throwaway: bool,
}

#[derive(Clone)]
pub(crate) struct Database(sled::Db);

impl Database {
    pub fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(self.0.get(key)?.map(|value| value.to_vec()))
    }

    pub fn range(&self, start: &str, end: &str) -> Entries {
        Box::new(self.0.range(start.as_bytes()..end.as_bytes()).map(|entry| {
            let (key, value) = entry?;
            Ok((String::from_utf8_lossy(&key).into_owned(), value.to_vec()))
        }))
    }
}

pub(super) fn has_data(folder: &Path) -> bool {
    folder.join(FORMAT_FILE).exists()
}

fn in_use(folder: &Path) -> Error {
    let remedy = "stop its daemon, or name another";
    Error::Machine(format!("{}: the data folder is in use; {remedy}", folder.display()))
}

impl Folder {
    /// Makes the folder if there is none.
    pub fn open(folder: &Path, is_throwaway: bool) -> Result<Self, Error> {
        let unusable = |error: io::Error| {
            Error::io_at(folder, &error, format!("cannot be the data folder: {error}"))
        };
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(unusable)?;
        let names = file_names(folder).map_err(unusable)?;
        if !names.iter().any(|name| name == FORMAT_FILE) && !is_vacant(&names) {
            return Err(Error::at(
                folder,
                "has other files in it; name a new or empty data folder",
            ));
        }
        let mut options = File::options();
        let lock = options
            .read(true)
            .write(true)
            .create(true)
            .open(folder.join(LOCK_FILE))
            .map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => in_use(folder),
            TryLockError::Error(error) => unusable(error),
        })?;
        check_format(folder)?;
        // A snapshot that was cut short is of no use, and can keep sled from opening.
        for name in names.iter().filter(|name| name.ends_with(".generating")) {
            fs::remove_file(folder.join(name)).map_err(unusable)?;
        }

        let config =
            sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let database =
            match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| config.open())) {
                Ok(Ok(database)) => Database(database),
                // A daemon that is ending may let go of our lock before it lets go of sled's.
                Ok(Err(error)) if error.to_string().contains("could not acquire lock") => {
                    return Err(in_use(folder));
                }
                // sled's copies of an error keep its kind, and lose its number.
                Ok(Err(sled::Error::Io(error)))
                    if error.raw_os_error().is_some() || is_machine_fault(&error) =>
                {
                    return Err(unusable(error));
                }
                Ok(Err(error)) => return Err(damaged(folder, error)),
                Err(_) => return Err(damaged(folder, "the database cannot be read")),
            };
        // sled silently drops everything after a damaged spot, which only a count can show.
        let stored = database.get(COMMITS_KEY).map_err(|error| unreadable(folder, error))?;
        let commits = stored.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or(0);
        let mut witness = [0; 8];
        if lock.read_exact_at(&mut witness, 0).is_ok() && u64::from_le_bytes(witness) > commits {
            let made = u64::from_le_bytes(witness);
            return Err(damaged(folder, format!("it has {commits} of its {made} commits")));
        }
        for name in ["conf", "db", "blobs", ".", ".."] {
            File::open(folder.join(name)).and_then(|file| file.sync_all()).map_err(unusable)?;
        }
        let database_file = File::open(folder.join("db")).map_err(unusable)?;
        Ok(Self { path: folder.to_owned(), database, database_file, lock, commits, is_throwaway })
    }

    pub fn commit(&mut self, writes: Batch) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in writes {
            match value {
                Some(value) => batch.insert(key.as_bytes(), value),
                None => batch.remove(key.as_bytes()),
            }
        }
        self.commits += 1;
        batch.insert(COMMITS_KEY, self.commits.to_string().as_bytes());
        self.database.0.apply_batch(batch)?;
        if self.is_throwaway {
            return Ok(());
        }
        self.database.0.flush()?;
        self.database_file.sync_data()?;
        self.lock.write_all_at(&self.commits.to_le_bytes(), 0)
    }
}

pub(super) fn file_names(folder: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(folder)?
        .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
        .collect()
}

/// Empty, but for what a fresh volume or an interrupted first start leaves.
pub(super) fn is_vacant(names: &[String]) -> bool {
    names
        .iter()
        .all(|name| ["lost+found", LOCK_FILE].contains(&name.as_str()) || name.starts_with(".tmp"))
}

fn check_format(folder: &Path) -> Result<(), Error> {
    let path = folder.join(FORMAT_FILE);
    let mark = || write_durably(&path, |file| writeln!(file, "{FORMAT}"));
    if !path.exists() {
        return mark();
    }
    let text = fs::read_to_string(&path).map_err(|error| Error::io_at(&path, &error, &error))?;
    let format =
        text.trim().parse().map_err(|_| damaged(folder, "its format file holds no number"))?;
    accept_format(folder, format)?;
    if format < FORMAT { mark() } else { Ok(()) }
}

/// The file appears whole or not at all.
pub(super) fn write_durably(
    path: &Path,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<(), Error> {
    let folder = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    let attempt = || {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        write(file.as_file_mut())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    attempt().map_err(|error| Error::io_at(path, &error, format!("cannot be written: {error}")))
}
