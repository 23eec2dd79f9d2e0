//! Reading a scenario from disk: the only file I/O in this crate.

use std::io::Read;
use std::path::Path;

use crate::document::Item;
use crate::{Error, Scenario, limits, read, trace};

/// Reads scenarios, with overrides.
#[derive(Debug, Clone, Default)]
pub struct Loader {
    settings: Vec<String>,
    window: trace::Window,
    for_daemon: bool,
    shelf: Option<trace::Shelf>,
}

impl Loader {
    /// A loader that takes the file as it is.
    pub fn new() -> Self {
        Self::default()
    }

    /// Overrides a key, as in `policy.reserve=1` or `site.east.nodes=4`.
    #[must_use]
    pub fn set(mut self, setting: impl Into<String>) -> Self {
        self.settings.push(setting.into());
        self
    }

    /// Skips recordings up to a date, or up to a time from their start.
    #[must_use]
    pub fn from(mut self, moment: impl Into<String>) -> Self {
        self.window.from = Some(moment.into());
        self
    }

    /// Ends recordings at a date, or at a time from their start.
    #[must_use]
    pub fn to(mut self, moment: impl Into<String>) -> Self {
        self.window.to = Some(moment.into());
        self
    }

    /// Opens no recording, and accepts peers that the file does not describe.
    #[must_use]
    pub fn for_daemon(mut self) -> Self {
        self.for_daemon = true;
        self
    }

    /// Reads each recording only once, however often it loads.
    #[doc(hidden)]
    #[must_use]
    pub fn keeping(mut self, shelf: trace::Shelf) -> Self {
        self.shelf = Some(shelf);
        self
    }

    /// Reads a scenario file.
    ///
    /// # Errors
    /// The first fault in the file, an override or a recording.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Scenario, Error> {
        self.parse(&read_scenario(path.as_ref())?, path)
    }

    /// Reads a scenario from text. Messages name `path`, and recordings are found beside it.
    ///
    /// # Errors
    /// The first fault in the text, an override or a recording.
    pub fn parse(&self, text: &str, path: impl AsRef<Path>) -> Result<Scenario, Error> {
        let path = path.as_ref();
        let document = self.document(text, path)?;
        let root = read::Field::root(&document);
        let mut scenario = read::scenario(&root, self.for_daemon)?;
        if self.for_daemon {
            let message = "loaded for a daemon, without its recordings; load it again to predict";
            scenario.unpredictable = Some(root.error(message));
        } else {
            let folder = path.parent().unwrap_or(Path::new(""));
            trace::attach(
                &mut scenario,
                &root,
                folder,
                &self.window,
                &self.shelf.clone().unwrap_or_default(),
            )?;
        }
        Ok(match root.optional("load", read::load)? {
            Some([mean, variance]) => scenario.with_load(mean, variance),
            None => scenario,
        })
    }

    /// Each key of the file's policy tables, with what would hold without it.
    #[doc(hidden)]
    pub fn policy_keys(&self, text: &str, path: &Path) -> Result<Vec<crate::PolicyKey>, Error> {
        crate::policy_keys::list(&self.document(text, path)?)
    }

    /// What a replay needs of one site's part of a file, as TOML with no comment, command or address.
    #[doc(hidden)]
    pub fn excerpt(&self, text: &str, site: &str) -> Option<String> {
        crate::excerpt::of(&crate::with_settings(text, &self.settings)?, site)
    }

    #[doc(hidden)]
    pub fn overridden_keys(&self) -> Vec<String> {
        self.settings
            .iter()
            .filter_map(|setting| Some(setting.split_once('=')?.0.trim().to_owned()))
            .collect()
    }

    fn document(&self, text: &str, path: &Path) -> Result<Item, Error> {
        let mut document = Item::parse(text, &path.display().to_string())?;
        self.settings.iter().try_for_each(|setting| document.set(setting))?;
        Ok(document)
    }
}

#[doc(hidden)]
pub fn read_scenario(path: &Path) -> Result<String, Error> {
    read_text(path, limits::SCENARIO_BYTES).map_err(|cause| {
        let remedy = "name a scenario file, or write one with `sublet init`";
        Error::new(path.display().to_string(), format!("{cause}; {remedy}"))
    })
}

#[doc(hidden)]
pub fn read_text(path: &Path, limit: u64) -> Result<String, String> {
    read_unpacked(path, limit, |file| file)
}

pub(crate) fn read_recording(path: &Path) -> Result<String, String> {
    match path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gz")) {
        true => read_unpacked(path, limits::TRACE_BYTES, flate2::read::MultiGzDecoder::new),
        false => read_text(path, limits::TRACE_BYTES),
    }
}

fn read_unpacked<Bytes: Read>(
    path: &Path,
    limit: u64,
    unpack: impl FnOnce(std::fs::File) -> Bytes,
) -> Result<String, String> {
    let read = |file: std::fs::File| {
        let mut text = String::with_capacity(file.metadata()?.len().min(limit) as usize + 1);
        let mut decoding = encoding_rs_io::DecodeReaderBytesBuilder::new();
        let decoded =
            decoding.encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(unpack(file));
        // A character may straddle the limit, which is then no fault of the text.
        let mut within = decoded.take(limit + 1);
        let outcome = within.read_to_string(&mut text);
        if within.limit() == 0 { Ok(None) } else { outcome.map(|_| Some(text)) }
    };
    std::fs::File::open(path)
        .and_then(read)
        .map_err(|error| format!("cannot be read: {error}"))?
        .ok_or_else(|| format!("is larger than the limit of {} MiB", limit >> 20))
}
