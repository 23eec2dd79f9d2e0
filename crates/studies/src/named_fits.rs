//! Fitting several recordings at once, each under a name of its own.

use std::path::Path;

use sublet_scenario::Scanned;

use crate::Fit;
use crate::fit::{fit_steps, notable_correlation};

/// A fitted model, with the recording that it came from.
#[derive(Debug, Clone)]
pub struct NamedFit<'a> {
    /// Of its `[demand]` table.
    pub name: String,
    /// The recording's file.
    pub file: &'a str,
    /// The recording.
    pub data: &'a Scanned,
    /// The model.
    pub fit: Fit,
}

/// Takes each file with its recording, and gives the fits and their warnings. A lone fit is called
/// `lone_name`, and several are called after their files.
pub fn fit_each<'a>(
    recordings: &'a [(&'a str, Scanned)],
    most_levels: usize,
    lone_name: &str,
) -> (Vec<NamedFit<'a>>, Vec<String>) {
    let (mut fits, mut warnings) = (Vec::<NamedFit<'_>>::new(), Vec::new());
    for (file, data) in recordings {
        let mut name = if recordings.len() == 1 { lone_name.to_owned() } else { name_of(file) };
        while fits.iter().any(|earlier| earlier.name == name) {
            name = format!("{name}-{}", fits.len() + 1);
        }
        let named = NamedFit { name, file, data, fit: fit_steps(data, most_levels) };
        warnings.extend_from_slice(data.warnings());
        warnings.extend(named.fit.warnings.iter().map(|warning| format!("{file}: {warning}")));
        warnings.extend(fits.iter().filter_map(|earlier| correlation_warning(earlier, &named)));
        fits.push(named);
    }
    (fits, warnings)
}

fn name_of(file: &str) -> String {
    let stem = Path::new(file).file_stem().unwrap_or_default().to_string_lossy();
    stem.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-")
}

fn correlation_warning(one: &NamedFit<'_>, other: &NamedFit<'_>) -> Option<String> {
    let correlation = notable_correlation(one.data, other.data)?;
    let (how, effect) =
        if correlation > 0.0 { ("together", "overstate") } else { ("apart", "understate") };
    Some(format!(
        "{} and {} peak {how}, with a correlation of {correlation:.2}. Their models are \
         independent, and will {effect} what sharing saves; replay the recordings, with `trace`",
        one.file, other.file
    ))
}
