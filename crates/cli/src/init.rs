//! `sublet init`.

use std::io::Write;
use std::path::{Path, PathBuf};

use sublet_scenario::{JobLog, Loader};
use sublet_studies::SiteLog;

use crate::failure::Failure;
use crate::output::{Output, warn};

pub fn init(file: &Path, logs: &[PathBuf], output: Output) -> Result<(), Failure> {
    if logs.is_empty() {
        create(file, include_str!("starter.toml"))?;
        return output.files(vec![file.to_owned()]);
    }
    let read =
        |log: &PathBuf| Ok(SiteLog { file: seen_from(file, log), log: JobLog::read(log, "UTC")? });
    let draft =
        sublet_studies::draft(&logs.iter().map(read).collect::<Result<Vec<_>, Failure>>()?)?;
    let warnings = Loader::new().parse(&draft.text, file)?.warnings;
    create(file, &draft.text)?;
    warn(&warnings);
    let guesses: String = draft.guesses.iter().map(|guess| format!("- {guess}\n")).collect();
    let result = serde_json::json!({ "files": [file.to_string_lossy()], "guesses": draft.guesses, "warnings": warnings });
    output.show(&result, || {
        format!("Wrote {}. Correct these guesses in it:\n{guesses}", file.display())
    })
}

/// A scenario names its logs from its own folder.
fn seen_from(scenario: &Path, log: &Path) -> String {
    let [folder, whole] =
        [scenario, log].map(|path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned()));
    whole
        .strip_prefix(folder.parent().unwrap_or(&folder))
        .unwrap_or(&whole)
        .to_string_lossy()
        .into_owned()
}

fn create(file: &Path, text: &str) -> Result<(), Failure> {
    let name = file.display();
    let write = || {
        std::fs::create_dir_all(file.parent().unwrap_or(Path::new("")))?;
        std::fs::File::create_new(file)?.write_all(text.as_bytes())
    };
    write().map_err(|error| match error.kind() {
        std::io::ErrorKind::AlreadyExists => {
            Failure::input(format!("{name} exists already; name another file"))
        }
        _ => Failure::input(format!("{name}: cannot be written: {error}")),
    })
}
