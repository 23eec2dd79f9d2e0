//! What a site records of itself, in parts of up to an hour: every change of demand and every job
//! that has ended, and sums of what was held, missed and moved.

mod pages;
mod reading;
mod recorder;

use std::path::Path;

use sublet_proto::v1;

pub(super) use self::pages::{Pages, describe};
pub(super) use self::reading::{last, read};
pub(super) use self::recorder::Recorder;
use crate::Error;
use crate::store::{Batch, Store};

/// What the history is told, beside the ledger's steps.
pub(super) enum Note {
    /// Store all that there is so far.
    Save,
    Jobs(Vec<v1::EndedJob>),
    /// The measured part of a testbed's run begins or ends.
    Run {
        ends: bool,
    },
}

/// A part to store, in place of any that begins at the same instant.
pub(super) struct Saved {
    part: v1::HistoryPart,
    speedup: f64,
    /// A run begins or ends with its end.
    run_ends: Option<bool>,
    /// `daemon.history_size`.
    room: u64,
}

/// Stores parts as a site with this `history_size` would, for a benchmark that cannot wait a year.
pub fn store_history(
    folder: &Path,
    parts: impl Iterator<Item = v1::HistoryPart>,
    room: u64,
) -> Result<(), Error> {
    let mut store = Store::in_folder(folder, false)?;
    let write = || {
        let mut pages = Pages::open(&store.reader())?;
        for part in parts {
            let mut batch = Batch::new();
            pages.add(Saved { part, speedup: 1.0, run_ends: None, room });
            pages.write(&store.reader(), &mut batch)?;
            store.commit(batch)?;
        }
        Ok(())
    };
    write().map_err(|error: std::io::Error| Error::io_at(folder, &error, &error))
}
