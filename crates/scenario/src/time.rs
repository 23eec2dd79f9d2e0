//! Times: fixed, or drawn from a distribution.

use serde::Serialize;

use crate::error::quote;
use crate::limits;

/// A span of time, in seconds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Time {
    /// Memoryless, with this mean.
    Exponential(f64),
    /// Heavy-tailed.
    Pareto {
        /// The mean.
        mean: f64,
        /// Above 1. The smaller, the heavier the tail.
        shape: f64,
    },
    /// Ageing if the shape is above 1, bursty if below.
    Weibull {
        /// The mean.
        mean: f64,
        /// At least 0.1.
        shape: f64,
    },
    /// Always the same.
    #[serde(untagged)]
    Fixed(f64),
}

impl Time {
    /// The mean, in seconds.
    pub fn mean(&self) -> f64 {
        match *self {
            Self::Fixed(mean)
            | Self::Exponential(mean)
            | Self::Pareto { mean, .. }
            | Self::Weibull { mean, .. } => mean,
        }
    }
}

/// Reads seconds (`600`) or text (`10m`, `1h 30m`, `2 days`). Zero is allowed.
///
/// # Errors
/// A message with the remedy, if the text is not a time between zero and a century.
pub fn parse_seconds(text: &str) -> Result<f64, String> {
    let text = text.trim();
    let advice = "write seconds, or text such as \"10m\" or \"1h 30m\"";
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(format!("{} could be minutes or months; write `m` or `months`", quote(text)));
    }
    let seconds = match text.parse::<f64>() {
        Ok(seconds) => seconds,
        Err(_) => humantime::parse_duration(&text.to_lowercase())
            .map_err(|_| format!("{} is not a time; {advice}", quote(text)))?
            .as_secs_f64(),
    };
    if (0.0..=limits::LONGEST_TIME).contains(&seconds) {
        Ok(seconds)
    } else {
        Err(format!("{} is not a time from zero to 100 years; {advice}", quote(text)))
    }
}

/// Like [`parse_seconds`], but a leading sign is allowed.
pub(crate) fn parse_signed_seconds(text: &str) -> Result<f64, String> {
    match text.trim().strip_prefix('-') {
        Some(rest) => parse_seconds(rest).map(|seconds| -seconds),
        None => parse_seconds(text.trim().trim_start_matches('+')),
    }
}

/// Writes seconds for people, as in `1h 30m`, in a form that [`parse_seconds`] reads.
pub fn format_seconds(seconds: f64) -> String {
    if seconds < 60.0 {
        return format!("{}s", (seconds * 1000.0).round() / 1000.0);
    }
    let whole = seconds.round() as u64;
    [(whole / 86_400, "d"), (whole / 3600 % 24, "h"), (whole / 60 % 60, "m"), (whole % 60, "s")]
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, unit)| format!("{count}{unit}"))
        .collect::<Vec<_>>()
        .join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_type_them() {
        for (text, seconds) in [
            ("600", 600.0),
            ("10m", 600.0),
            ("1h 30m", 5400.0),
            ("1.5h", 5400.0),
            ("12H", 43_200.0),
            ("2 days", 172_800.0),
            ("10 Min", 600.0),
        ] {
            assert_eq!(parse_seconds(text), Ok(seconds), "{text}");
            assert_eq!(parse_seconds(&format_seconds(seconds)), Ok(seconds), "{text}");
        }
        for text in ["", "soon", "-5", "nan", "inf", "1e30", "10M"] {
            assert!(parse_seconds(text).is_err(), "{text}");
        }
    }
}
