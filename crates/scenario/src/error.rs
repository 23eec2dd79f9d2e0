//! What is wrong with a user's file, where, and what to do about it.

use std::fmt;

/// Bad input, with its place and its remedy.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Error {
    /// The file, or the override, that holds the fault.
    pub file: String,
    /// The line in that file, from 1.
    pub line: Option<usize>,
    /// The dotted key, or a recording's column. Empty if the fault is not in one key.
    pub key: String,
    /// What is wrong, then what to do.
    pub message: String,
}

impl Error {
    #[doc(hidden)]
    pub fn new(file: impl Into<String>, message: impl Into<String>) -> Self {
        Self { file: file.into(), line: None, key: String::new(), message: message.into() }
    }

    pub(crate) fn on_line(mut self, line: usize) -> Self {
        self.line = Some(line);
        self
    }

    pub(crate) fn at_key(mut self, key: impl Into<String>) -> Self {
        self.key = key.into();
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file)?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        if !self.key.is_empty() {
            write!(f, ": {}", self.key)?;
        }
        write!(f, ": {}", self.message)
    }
}

impl std::error::Error for Error {}

/// The remedy for an unknown word: the likeliest known one, or else the list.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 20;
    let known: Vec<&str> = known.into_iter().collect();
    let word = word.to_lowercase();
    let likeness = |other: &str| strsim::jaro_winkler(&word, &other.to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(best) if likeness(best) > 0.8 => format!("did you mean `{best}`?"),
        Some(_) if known.len() > LISTED => {
            format!("use one of {}, ...", known[..LISTED].join(", "))
        }
        Some(only) if known.len() == 1 => format!("there is only {only}"),
        Some(_) => format!("use one of {}", known.join(", ")),
        None => "none is defined yet".to_owned(),
    }
}

/// A user's text, cut short and with control characters escaped, fit to quote in a message.
pub fn quote(text: &str) -> String {
    const SHOWN: usize = 60;
    let shown: String = text.chars().take(SHOWN).collect();
    let ellipsis = if shown.len() < text.len() { "..." } else { "" };
    format!("`{}{ellipsis}`", shown.escape_debug())
}
