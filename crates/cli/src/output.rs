//! Results to standard output and to files; everything else to standard error.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use sublet_report::Report;

use crate::args::Artifacts;
use crate::failure::Failure;

#[derive(Debug, Clone, Copy)]
pub struct Output {
    pub json: bool,
}

pub fn print(bytes: &[u8]) -> Result<(), Failure> {
    let mut out = std::io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        // What a shell reports for a command that SIGPIPE ended.
        ErrorKind::BrokenPipe => Failure::silent(141),
        _ => Failure::failed(format!("cannot write the result: {error}")),
    })
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| _ = writeln!(std::io::stderr(), "warning: {warning}"));
}

pub fn unwritable(path: &Path, error: &std::io::Error) -> Failure {
    Failure::input(format!("{}: cannot be written: {error}; name another place", path.display()))
}

pub fn write_file(path: &Path, bytes: &[u8]) -> Result<(), Failure> {
    let folder = path.parent().unwrap_or(Path::new(""));
    std::fs::create_dir_all(folder)
        .and_then(|()| std::fs::write(path, bytes))
        .map_err(|error| unwritable(path, &error))
}

impl Output {
    pub fn show<T: Display>(
        self,
        value: &impl Serialize,
        words: impl FnOnce() -> T,
    ) -> Result<(), Failure> {
        let text = match self.json {
            true => serde_json::to_string_pretty(value).map_err(Failure::failed)?,
            false => words().to_string(),
        };
        print(format!("{}\n", text.trim_end()).as_bytes())
    }

    /// For a stream: JSON takes one line for each.
    pub fn show_next<T: Display>(
        self,
        value: &impl Serialize,
        words: impl FnOnce() -> T,
    ) -> Result<(), Failure> {
        let text = match self.json {
            true => serde_json::to_string(value).map_err(Failure::failed)?,
            false => words().to_string(),
        };
        print(format!("{text}\n").as_bytes())
    }

    pub fn files(self, files: Vec<PathBuf>) -> Result<(), Failure> {
        let lines =
            || files.iter().map(|file| format!("Wrote {}\n", file.display())).collect::<String>();
        self.show(&serde_json::json!({ "files": files.iter().map(|file| file.to_string_lossy()).collect::<Vec<_>>() }), lines)
    }
}

/// Whether writing a file with one of these endings there would destroy, say, the scenario.
pub fn is_another_kind(file: &Path, endings: &[&str]) -> bool {
    let is_same = file.extension().is_some_and(|extension| {
        endings.iter().any(|ending| extension.eq_ignore_ascii_case(ending))
    });
    !is_same && file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0)
}

impl Artifacts {
    /// Finds a place that cannot be written before a long run, not after it.
    pub fn check(&self) -> Result<(), Failure> {
        let page = self.report.iter().map(|file| file.parent().unwrap_or(Path::new("")));
        for folder in page.chain(self.export.as_deref()) {
            let probe = std::fs::create_dir_all(folder)
                .and_then(|()| tempfile::tempfile_in(Path::new(".").join(folder)));
            probe.map_err(|error| unwritable(folder, &error))?;
        }
        match &self.report {
            Some(file) if file.is_dir() => Err(unwritable(file, &ErrorKind::IsADirectory.into())),
            Some(file) if is_another_kind(file, &["html", "htm"]) => Err(Failure::input(format!(
                "{} exists, and is not a page; name a FILE.html",
                file.display()
            ))),
            _ => Ok(()),
        }
    }

    pub fn write(&self, report: &Report, warnings: &[String]) -> Result<(), Failure> {
        if let Some(file) = &self.report {
            write_file(file, report.html(warnings).map_err(Failure::failed)?.as_bytes())?;
        }
        let Some(folder) = &self.export else { return Ok(()) };
        report.files().try_for_each(|file| {
            let (name, bytes) = file.map_err(Failure::failed)?;
            write_file(&folder.join(name), &bytes)
        })
    }
}
