//! The scenarios that `--vary` and several files stand for.

use std::path::PathBuf;

use sublet_scenario::{Axis, Scenario};

use crate::{InputError, Source};

const MOST_COMPARED: u64 = 64;

/// One scenario of a comparison.
#[derive(Debug, Clone)]
pub struct Variant {
    /// What sets it apart: its file if there are several, and its settings.
    pub name: String,
    /// With those settings.
    pub scenario: Scenario,
}

/// Fails for a key that is varied twice, of which only the last would count.
pub fn check_axes(axes: &[Axis]) -> Result<(), InputError> {
    for (index, Axis { key, .. }) in axes.iter().enumerate() {
        if axes[..index].iter().any(|earlier| earlier.key == *key) {
            let message = format!("--vary {key}: it is varied twice; list its values once");
            return Err(InputError(message));
        }
    }
    Ok(())
}

/// For a count that stops at the largest that can be held.
pub(crate) fn count_in_words(count: u64) -> String {
    if count == u64::MAX { "more than 10^19".into() } else { count.to_string() }
}

/// Makes an error in a setting name the flag that the setting came from.
pub fn blame_axes(axes: &[Axis], error: impl ToString) -> InputError {
    let blame = |message: String, axis: &Axis| {
        message.replace(&format!("--set {}=", axis.key), &format!("--vary {}=", axis.key))
    };
    InputError(axes.iter().fold(error.to_string(), blame))
}

/// Every point of the axes, for the source's file and then for each other file.
pub fn variants(
    source: &Source,
    other_files: &[PathBuf],
    axes: &[Axis],
) -> Result<Vec<Variant>, InputError> {
    check_axes(axes)?;
    let count = Axis::points(axes).saturating_mul(1 + other_files.len() as u64);
    if count > MOST_COMPARED {
        return Err(InputError(format!(
            "that is {} scenarios, over the limit of {MOST_COMPARED}; use `sublet sweep`",
            count_in_words(count)
        )));
    }
    let mut variants = Vec::new();
    for file in [&source.file].into_iter().chain(other_files) {
        let source = Source { file: file.clone(), ..source.clone() };
        for point in 0..Axis::points(axes) {
            let values = axes.iter().zip(Axis::point(axes, point));
            let settings: Vec<String> = values.map(|(axis, value)| axis.setting(value)).collect();
            let scenario = source.load_with(&settings).map_err(|error| blame_axes(axes, error))?;
            let file_name = (!other_files.is_empty()).then(|| source.name());
            let name = file_name.into_iter().chain(settings).collect::<Vec<_>>().join(" ");
            variants.push(Variant { name, scenario });
        }
    }
    Ok(variants)
}
