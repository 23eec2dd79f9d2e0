//! Scenario files and recordings, as users write them.

mod files;
mod jobs;
mod logs;
mod prometheus;
mod schema;
mod stacked;
mod traces;

use sublet_scenario::{Error, Recorded, Trace};

/// Reads one recording, at one unit of load to a node.
fn read(name: &str, text: &str, change: impl FnOnce(&mut Trace)) -> Result<Recorded, Error> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, text).unwrap();
    let mut trace = Trace::new(path.to_str().unwrap(), 1.0);
    change(&mut trace);
    trace.read(None, None)
}

/// Checks the mean demand, and that there is one warning for each of these words, in order.
#[track_caller]
fn assert_reads(read: Result<Recorded, Error>, mean: f64, warnings: &[&str]) -> Recorded {
    let read = read.unwrap();
    assert!((read.recording.mean_nodes - mean).abs() < 1e-9, "{mean}: {read:#?}");
    let is_warned = read.warnings.iter().zip(warnings).all(|(said, word)| said.contains(word));
    assert!(is_warned && read.warnings.len() == warnings.len(), "{:#?}", read.warnings);
    read
}

#[track_caller]
fn assert_refused(read: Result<Recorded, Error>, words: &str) {
    let error = read.unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}
