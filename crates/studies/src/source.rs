//! Where a study's scenario comes from, so that it can be loaded again with other settings.

use std::path::{Path, PathBuf};

use sublet_scenario::{Demand, Error, Loader, Scenario, Shelf, read_scenario, with_settings};

/// A scenario's file, and what the user changed in it.
#[derive(Debug, Clone)]
pub struct Source {
    /// The scenario.
    pub file: PathBuf,
    /// As given to `--set`.
    pub settings: Vec<String>,
    /// Where its recordings start, as given to `--from`.
    pub from: Option<String>,
    /// Where they end, as given to `--to`.
    pub to: Option<String>,
    /// The recordings that it has read.
    pub shelf: Shelf,
}

impl Source {
    /// The scenario, with further settings after its own.
    pub fn load_with(&self, settings: &[String]) -> Result<Scenario, Error> {
        let loader = self
            .settings
            .iter()
            .chain(settings)
            .fold(Loader::new().keeping(self.shelf.clone()), Loader::set);
        let loader = self.from.iter().fold(loader, Loader::from);
        self.to.iter().fold(loader, Loader::to).load(&self.file)
    }

    /// What reports call it.
    pub fn name(&self) -> String {
        self.file.display().to_string()
    }

    /// The file's text with all the settings in it, and with recordings that can be found from
    /// `destination`. `None` if the text cannot take them.
    pub fn rewritten(
        &self,
        scenario: &Scenario,
        settings: &[String],
        destination: &Path,
    ) -> Result<Option<String>, Error> {
        let mut settings = [&self.settings[..], settings].concat();
        let folder = folder_of(&self.file);
        if folder != folder_of(destination) {
            for (name, demand) in &scenario.demands {
                if let Demand::Trace(trace) = demand
                    && !trace.is_server()
                {
                    let quoted = serde_json::json!(folder.join(&trace.trace).to_string_lossy());
                    settings.push(format!("demand.{name}.trace={quoted}"));
                }
            }
        }
        Ok(with_settings(&read_scenario(&self.file)?, &settings))
    }
}

fn folder_of(file: &Path) -> PathBuf {
    let file = std::path::absolute(file).unwrap_or_default();
    file.parent().map(Path::to_owned).unwrap_or_default()
}
