//! Prometheus's answers to a range query.

mod server;

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::error::Category;
pub use server::Fetch;
pub(super) use server::{ask, is_server};

use super::labels::{self, Labels};
use super::series::Series;
use super::sum::{Sum, usual_wait};
use crate::{Reading, Trace, format_seconds};

/// How long Prometheus itself lets a scraped sample stand.
const LOOKBACK: f64 = 300.0;
const NO_RANGE: &str = "is not the answer to a Prometheus range query; save /api/v1/query_range";

#[derive(Deserialize)]
struct Metric {
    #[serde(default)]
    metric: Labels,
    values: Vec<(f64, Sample)>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Written {
    Text(String),
    Number(f64),
}

/// Prometheus writes a number as text. One that is no number counts as out of range.
#[derive(Deserialize)]
#[serde(from = "Written")]
struct Sample(f64);

impl From<Written> for Sample {
    fn from(written: Written) -> Self {
        Self(match written {
            Written::Text(text) => text.parse().unwrap_or(f64::NEG_INFINITY),
            Written::Number(number) => number,
        })
    }
}

/// A whole answer, or its `data`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    error: Option<String>,
    warnings: Option<Vec<String>>,
    infos: Option<Vec<String>>,
    data: Option<Box<Answer>>,
    result: Option<Vec<Metric>>,
}

/// The series of one answer, or of several that follow each other.
#[derive(Default)]
pub(super) struct Answers {
    series: BTreeMap<Labels, Vec<(f64, Sample)>>,
    warnings: BTreeSet<String>,
    /// If the query is known.
    step: Option<f64>,
    /// The longest step that an answer shows.
    shown_step: Option<f64>,
    /// Whether any has samples that fit no step.
    is_scraped: bool,
}

/// A server's words may hold anything.
fn passed_on(words: &str) -> String {
    words.chars().take(500).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

impl Answers {
    pub fn add(&mut self, text: &str) -> Result<(), String> {
        let answers: Result<Vec<Answer>, _> = match text.trim_start().starts_with('[') {
            true => serde_json::from_str(text)
                .map(|result| vec![Answer { result, ..Answer::default() }]),
            false => serde_json::Deserializer::from_str(text).into_iter().collect(),
        };
        let unread = |error: serde_json::Error| match error.classify() {
            Category::Eof => "is JSON that is cut short; save the answer again".to_owned(),
            Category::Syntax => format!("is not JSON: {error}; save the answer again"),
            _ => NO_RANGE.to_owned(),
        };
        for answer in answers.map_err(unread)? {
            if let Some(error) = answer.error {
                return Err(format!("Prometheus answered with an error: {}", passed_on(&error)));
            }
            let notes = [answer.warnings, answer.infos].into_iter().flatten().flatten();
            self.warnings
                .extend(notes.map(|note| format!("Prometheus warns: {}", passed_on(&note))));
            let result = answer.result.or_else(|| answer.data?.result).ok_or(NO_RANGE)?;
            self.note_step(&result);
            for mut one in result {
                match self.series.get_mut(&one.metric) {
                    Some(earlier) => earlier.append(&mut one.values),
                    None => _ = self.series.insert(one.metric, one.values),
                }
            }
        }
        Ok(())
    }

    fn note_step(&mut self, result: &[Metric]) {
        let pairs = result.iter().flat_map(|one| one.values.array_windows());
        let waits = pairs.map(|[one, next]| (next.0 - one.0).abs()).filter(|wait| *wait > 0.0);
        let Some(step) =
            waits.reduce(f64::min).map(|step| (step * 1000.0).round().max(1.0) / 1000.0)
        else {
            return;
        };
        let mut times = result.iter().flat_map(|one| &one.values).map(|(time, _)| *time);
        let first = times.next().unwrap_or(0.0);
        let is_off =
            |time: f64| (time - first - ((time - first) / step).round() * step).abs() > 0.002;
        self.shown_step = Some(self.shown_step.map_or(step, |longest| longest.max(step)));
        self.is_scraped |= times.any(is_off);
    }

    fn times(&self) -> impl Iterator<Item = f64> {
        self.series.values().flatten().map(|(time, _)| *time)
    }

    /// The first time and the last.
    fn span(&self) -> Option<[f64; 2]> {
        Some([self.times().reduce(f64::min)?, self.times().reduce(f64::max)?])
    }

    /// The time for which a sample stands, and the longest wait for the next that is no gap.
    fn pace(&self) -> Option<[f64; 2]> {
        let waits = || {
            let pairs = self.series.values().flat_map(|samples| samples.array_windows());
            pairs.map(|[one, next]| next.0 - one.0).filter(|wait| *wait > 0.0)
        };
        if let Some(step) = self.step.or(self.shown_step.filter(|_| !self.is_scraped)) {
            return Some([step, 1.5 * step]);
        }
        // These are samples as they were scraped, which a range selector gives.
        usual_wait(waits()).map(|usual| [usual, LOOKBACK.max(1.5 * usual)])
    }

    pub fn into_series(mut self, file: &str, trace: &Trace) -> Result<Series, String> {
        let mut reading = Reading::of("a Prometheus range query");
        for samples in self.series.values_mut() {
            let all = samples.len();
            samples.sort_by(|a, b| a.0.total_cmp(&b.0));
            samples.dedup_by(|later, kept| later.0 == kept.0);
            reading.leave_out("samples that are given twice", all - samples.len());
        }
        let empty =
            "has no samples; check the query's names, and that the server keeps that period";
        let [first, last] = self.span().ok_or(empty)?;
        let [step, longest_wait] = self.pace().ok_or("covers no time; ask for a longer range")?;
        let all = Vec::from_iter(self.series.keys());
        if all.len() > 1 && trace.series.is_none() {
            return Err(format!(
                "has {} series; sum them with series = \"all\", or pick by a label, as in series = {:?}",
                all.len(),
                labels::example(&all)
            ));
        }
        let (is_chosen, doubt) = labels::choose(&all, trace.series.as_deref().unwrap_or("all"))?;
        let mut sum =
            Sum::new(trace.per_node, [first, last + step], self.times().count() + all.len());
        let (mut absences, mut not_numbers) = (Vec::new(), 0);
        for (samples, is_chosen) in self.series.into_values().zip(&is_chosen) {
            if !is_chosen {
                reading.leave_out("samples of other series", samples.len());
                continue;
            }
            // What is left of rounding may be a hair below zero.
            let is_load =
                |load: f64| load.is_nan() || (-1e-9..1e30).contains(&(load / trace.per_node));
            if let Some((time, _)) = samples.iter().find(|(_, load)| !is_load(load.0)) {
                return Err(format!(
                    "the value at {} is not a load of zero or more",
                    super::utc(*time)
                ));
            }
            not_numbers += samples.iter().filter(|(_, load)| load.0.is_nan()).count();
            reading.rows_used += samples.len();
            let late = samples.first().map_or(0.0, |(time, _)| time - first);
            let lapse = |time: f64, next: Option<f64>| {
                next.is_none_or(|next| next - time > longest_wait).then_some(time + step)
            };
            let absent = late + sum.add(samples.iter().map(|(time, load)| (*time, load.0)), lapse);
            absences.extend((absent > longest_wait - 0.6 * step).then_some(absent));
        }
        let mut warnings = Vec::from_iter(self.warnings.into_iter().chain(doubt));
        warnings.extend(absences.iter().copied().reduce(f64::max).map(|longest| {
            let (count, longest) = (absences.len(), format_seconds(longest.round()));
            format!("{count} series have gaps, with no sample for up to {longest} in all; a series that is absent adds no load")
        }));
        warnings.extend(
            (not_numbers > 0)
                .then(|| format!("{not_numbers} sample(s) are NaN; the value before each holds")),
        );
        if is_chosen.len() > 1 {
            let chosen = is_chosen.iter().filter(|is_chosen| **is_chosen).count();
            reading.read_as += &format!(", summing {chosen} of its {} series", is_chosen.len());
        }
        let warnings = warnings.iter().map(|warning| format!("{file}: {warning}")).collect();
        Ok(sum.finish()?.described(reading, warnings))
    }
}
