//! A data folder: keys and values that survive a loss of power.
//!
//! A commit goes to the log. When half of that is full, its commits go to the database as one.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use super::database::Database;
use super::log::Log;
use super::{Batch, COMMITS_KEY, FORMAT, accept_format, damaged, unreadable};
use crate::Error;

const FORMAT_FILE: &str = "format";
/// Locked while a daemon runs. It holds a count of commits that is never ahead of the disk.
const LOCK_FILE: &str = "lock";
const LOG_FILE: &str = "log";

pub(crate) struct Folder {
    pub path: PathBuf,
    pub database: Database,
    /// A throwaway has none. It goes when its daemon does, so its commits do not wait for the disk.
    log: Option<Log>,
    checkpoint: Option<JoinHandle<io::Result<()>>>,
    lock: File,
    commits: u64,
}

pub(super) fn has_data(folder: &Path) -> bool {
    folder.join(FORMAT_FILE).exists()
}

pub(super) fn in_use(folder: &Path) -> Error {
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

        let database = Database::open(folder, unusable)?;
        let stored = database.get(COMMITS_KEY).map_err(|error| unreadable(folder, error))?;
        let stored = stored.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or(0);
        let log = folder.join(LOG_FILE);
        let log = (!is_throwaway || log.exists()).then(|| Log::open(&log, stored));
        let (log, logged) = log.transpose().map_err(unusable)?.unzip();
        let logged = logged.unwrap_or_default();
        // Everything after a damaged spot is dropped in silence, which only a count can show.
        let (commits, mut witness) = (stored + logged.len() as u64, [0; 8]);
        if lock.read_exact_at(&mut witness, 0).is_ok() && u64::from_le_bytes(witness) > commits {
            let made = u64::from_le_bytes(witness);
            return Err(damaged(folder, format!("it has {commits} of its {made} commits")));
        }
        logged.into_iter().for_each(|writes| database.write(commits, writes));
        database.checkpoint(true)().map_err(unusable)?;
        for name in ["conf", "db", "blobs", ".", ".."] {
            File::open(folder.join(name)).and_then(|file| file.sync_all()).map_err(unusable)?;
        }
        let log = log.filter(|_| !is_throwaway);
        Ok(Self { path: folder.to_owned(), database, log, checkpoint: None, lock, commits })
    }

    pub fn commit(&mut self, mut writes: Batch) -> io::Result<()> {
        self.commits += 1;
        writes.insert(COMMITS_KEY.into(), Some(self.commits.to_string().into()));
        let Some(log) = &mut self.log else {
            self.database.write(self.commits, writes);
            return self.database.checkpoint(false)();
        };
        let mut is_logged = log.add(self.commits, &writes)?;
        if !is_logged {
            finish(&mut self.checkpoint)?;
            self.checkpoint =
                Some(std::thread::Builder::new().spawn(self.database.checkpoint(true))?);
            log.turn();
            is_logged = log.add(self.commits, &writes)?;
        }
        if is_logged {
            self.database.write(self.commits, writes);
        } else {
            finish(&mut self.checkpoint)?;
            self.database.write(self.commits, writes);
            self.database.checkpoint(true)()?;
        }
        self.lock.write_all_at(&self.commits.to_le_bytes(), 0)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // The log has all that a failure here would lose.
        _ = finish(&mut self.checkpoint);
    }
}

fn finish(checkpoint: &mut Option<JoinHandle<io::Result<()>>>) -> io::Result<()> {
    let panicked = |_| Err(io::Error::other("the database has failed"));
    checkpoint.take().map_or(Ok(()), |thread| thread.join().unwrap_or_else(panicked))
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::{RngExt, SeedableRng};

    use super::*;

    /// A copy, since sled lets go of its lock only some time after it is dropped.
    fn reopened(folder: &mut Folder, at: &Path) -> Result<Folder, Error> {
        finish(&mut folder.checkpoint).unwrap();
        fs::create_dir(at).unwrap();
        for name in file_names(&folder.path).unwrap().iter().filter(|name| *name != "blobs") {
            fs::copy(folder.path.join(name), at.join(name)).unwrap();
        }
        Folder::open(at, false)
    }

    #[test]
    fn reads_agree_with_a_map_through_checkpoints_and_crashes() {
        let (home, mut map) = (tempfile::tempdir().unwrap(), BTreeMap::new());
        let mut folder = Folder::open(&home.path().join("first"), false).unwrap();
        let rng = &mut rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1);
        for round in 0..200_u8 {
            let mut write = |_| {
                let key = format!("k{:02}", rng.random_range(0..60));
                (key, rng.random_bool(0.7).then(|| vec![round; 5000]))
            };
            let mut writes: Batch = (0..12).map(&mut write).collect();
            // More than half the log has room for.
            writes.extend(
                (0..250)
                    .filter(|_| round == 135)
                    .map(|it| (format!("k30-{it}"), Some(vec![1; 5000]))),
            );
            map.extend(writes.clone());
            folder.commit(writes).unwrap();
            if round % 70 == 69 {
                folder = reopened(&mut folder, &home.path().join(round.to_string())).unwrap();
            }
            let [(start, _), (end, _)] = [0, 1].map(write);
            let within = map.iter().filter(|(key, _)| (&start..&end).contains(key));
            let expected = within.filter_map(|(key, value)| Some((key.clone(), value.clone()?)));
            let found = || folder.database.range(&start, &end).map(Result::unwrap);
            assert!(found().eq(expected.clone()) && found().rev().eq(expected.rev()), "{round}");
            assert_eq!(folder.database.get(&end).unwrap(), map.get(&end).cloned().flatten());
        }
    }

    #[test]
    fn a_crash_before_a_checkpoint_is_done_leaves_its_commits_in_the_other_half() {
        let home = tempfile::tempdir().unwrap();
        let mut folder = Folder::open(&home.path().join("first"), false).unwrap();
        let empty = fs::read(folder.path.join("db")).unwrap();
        for commit in 0..15 {
            let write = |one| (format!("k{commit}-{one}"), Some(vec![1; 5000]));
            folder.commit((0..20).map(write).collect()).unwrap();
        }
        assert!(folder.checkpoint.is_some());
        finish(&mut folder.checkpoint).unwrap();
        fs::write(folder.path.join("db"), empty).unwrap();
        let folder = reopened(&mut folder, &home.path().join("second")).unwrap();
        assert_eq!(folder.database.range("k", "l").count(), 300);
    }

    #[test]
    fn a_torn_commit_is_dropped_unless_it_was_acknowledged() {
        let home = tempfile::tempdir().unwrap();
        let mut folder = Folder::open(&home.path().join("first"), false).unwrap();
        for value in ["earlier", "later"] {
            folder.commit([("key".into(), Some(value.into()))].into()).unwrap();
        }
        let mut log = fs::read(folder.path.join(LOG_FILE)).unwrap();
        let place = log.windows(5).position(|bytes| bytes == b"later").unwrap();
        log[place] = 0;
        fs::write(folder.path.join(LOG_FILE), log).unwrap();
        let refusal = reopened(&mut folder, &home.path().join("damaged")).err().unwrap();
        assert!(refusal.to_string().contains("1 of its 2 commits"), "{refusal}");

        fs::write(folder.path.join(LOCK_FILE), 1_u64.to_le_bytes()).unwrap();
        let torn = reopened(&mut folder, &home.path().join("torn")).unwrap();
        assert_eq!(torn.database.get("key").unwrap().unwrap(), b"earlier");
    }
}
