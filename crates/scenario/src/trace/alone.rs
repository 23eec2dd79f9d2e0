//! One recording on its own, to fit a model to.

use std::path::Path;

use super::series::Series;
use super::{Fetch, Recording, Remote, Window, cut, formats, narrow, prometheus, times};
use crate::{Error, Trace};

/// A recording, and the doubts that came up in reading it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Recorded {
    /// Its demand.
    pub recording: Recording,
    /// Its first time, in seconds since the Unix epoch.
    pub start: f64,
    /// In seconds.
    pub duration: f64,
    /// What is allowed but probably not meant.
    pub warnings: Vec<String>,
}

/// The same in a fraction of the memory, since its steps are worked out when they are asked for.
#[doc(hidden)]
#[derive(Debug)]
pub struct Scanned {
    series: Series,
    start: f64,
    end: f64,
}

/// A demand that changes in steps.
#[doc(hidden)]
pub trait Stepwise {
    /// In seconds since the Unix epoch.
    fn start(&self) -> f64;
    fn duration(&self) -> f64;
    /// As `Recording::steps`.
    fn steps(&self) -> impl Iterator<Item = (f64, u32)>;

    /// Each demand with how long it lasted.
    fn spans(&self) -> impl Iterator<Item = (u32, f64)> {
        let mut steps = self.steps().peekable();
        std::iter::from_fn(move || {
            let (start, nodes) = steps.next()?;
            Some((nodes, steps.peek().map_or(self.duration(), |(end, _)| *end) - start))
        })
    }
}

impl Stepwise for Recorded {
    fn start(&self) -> f64 {
        self.start
    }

    fn duration(&self) -> f64 {
        self.duration
    }

    fn steps(&self) -> impl Iterator<Item = (f64, u32)> {
        self.recording.steps.iter().copied()
    }
}

impl Stepwise for Scanned {
    fn start(&self) -> f64 {
        self.start
    }

    fn duration(&self) -> f64 {
        self.end - self.start
    }

    fn steps(&self) -> impl Iterator<Item = (f64, u32)> {
        self.series.steps(0.0, self.start, self.end)
    }
}

impl Scanned {
    pub fn warnings(&self) -> &[String] {
        &self.series.warnings
    }
}

impl Trace {
    /// With every other key at its default.
    pub fn new(file: impl Into<String>, per_node: f64) -> Self {
        let (time_column, value_column, shift, time_format, decimal, step) = Default::default();
        Self {
            trace: file.into(),
            per_node,
            timezone: "UTC".into(),
            time_column,
            value_column,
            shift,
            time_format,
            decimal,
            step,
            series: None,
            query: None,
            count_every: None,
            partitions: None,
            batch: None,
        }
    }

    /// Reads its file alone, from and to a date or a time from its start.
    ///
    /// # Errors
    /// The first fault in the file. Remedies are given as the flags of `sublet fit`.
    pub fn read(&self, from: Option<String>, to: Option<String>) -> Result<Recorded, Error> {
        let Scanned { series, start, end } = self.scan(from, to, None)?;
        let recording = cut(&series, 0.0, start, end);
        Ok(Recorded { recording, start, duration: end - start, warnings: series.warnings })
    }

    /// Whether it names a Prometheus server, and no file.
    #[doc(hidden)]
    pub fn is_server(&self) -> bool {
        prometheus::is_server(&self.trace)
    }

    #[doc(hidden)]
    pub fn scan(
        &self,
        from: Option<String>,
        to: Option<String>,
        fetch: Option<Fetch>,
    ) -> Result<Scanned, Error> {
        times::zone(&self.timezone)
            .ok_or_else(|| Error::new("--timezone", "name a zone such as Europe/Oslo"))?;
        let unreadable = |cause| Error::new(&self.trace, cause);
        let window = Window { from, to };
        let read = formats::read(
            Path::new(&self.trace),
            self,
            Remote { fetch, span: window.dates() },
            unreadable,
        );
        let (mut found, _) =
            read.map_err(|error| Error { message: with_flags(&error.message), ..error })?;
        // A scenario takes the first of several, with this warning. A model is easier to mistake.
        if let Some(warning) =
            found.warnings.iter().find(|warning| warning.contains("`value_column`"))
        {
            let first = warning
                .split_once(": reading ")
                .and_then(|parts| parts.1.split(" and leaving").next());
            return Err(unreadable(format!(
                "has several series; pick one, such as {}, with --value-column, or sum them with --series all, and give --step if it has no times",
                first.unwrap_or("the first")
            )));
        }
        let (start, end) = narrow(Some(0.0), found.start(), found.end(), &window)?;
        let doubts = [found.gap.take(), found.stretching(start, end)].into_iter().flatten();
        found.warnings = found.warnings.drain(..).chain(doubts).map(|it| with_flags(&it)).collect();
        Ok(Scanned { series: found, start, end })
    }
}

/// The readers name keys of a scenario, which here are flags.
fn with_flags(message: &str) -> String {
    const KEYS: &[&str] = &[
        "time_column",
        "value_column",
        "time_format",
        "per_node",
        "timezone",
        "step",
        "decimal",
        "series",
        "query",
        "count_every",
    ];
    KEYS.iter().fold(message.replace("give the demand ", "give "), |message, key| {
        let flag = format!("--{}", key.replace('_', "-"));
        message
            .replace(&format!("`{key}`"), &flag)
            .replace(&format!("{key} = "), &format!("{flag} "))
    })
}
