//! Recordings: read, lined up with each other, and cut to the time that they share.

mod alone;
mod arrivals;
mod formats;
mod labels;
mod prometheus;
mod series;
mod sum;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

pub use alone::{Recorded, Scanned, Stepwise};
pub use arrivals::read_arrivals;
pub use prometheus::Fetch;
use serde::Serialize;
pub use table::times::typed_date;
pub(crate) use table::times::{plain_date, zone};
pub(crate) use table::{Record, check_lines, records};

use self::formats::Remote;
use self::series::Series;
use self::table::times;
use crate::error::quote;
use crate::read::Field;
use crate::{
    Alignment, Demand, Error, JobLog, PlayedJobs, Reading, Scenario, Trace, format_seconds, limits,
    parse_seconds,
};

/// The recordings of a scenario, on one time line that starts at zero.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Recordings {
    /// Seconds for which all of them last.
    pub duration: f64,
    /// Each by the name of its demand.
    pub traces: BTreeMap<String, Recording>,
}

/// One recording, as demand for nodes.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Recording {
    /// The time of the file's first row, in UTC, as RFC 3339.
    pub first: String,
    /// The time of its last row.
    pub last: String,
    /// Its rows, counting each time once.
    pub rows: usize,
    /// The mean demand over the part that is used.
    pub mean_nodes: f64,
    /// The greatest demand over that part.
    pub peak_nodes: u32,
    /// What the file was taken to be, and what was left out of it.
    #[doc(hidden)]
    #[serde(flatten)]
    pub reading: Reading,
    /// Seconds from the start, and the nodes needed from then on. The first is at zero.
    #[serde(skip)]
    pub steps: Vec<(f64, u32)>,
    /// If it has a `scheduler`. The steps are then its demand if nobody waited.
    #[doc(hidden)]
    #[serde(skip)]
    pub jobs: Option<PlayedJobs>,
}

/// Recordings that have been read, by their file and how they were read. Clones share them.
#[doc(hidden)]
#[derive(Debug, Clone, Default)]
pub struct Shelf {
    known: Arc<Mutex<BTreeMap<String, Contents>>>,
    fetch: Option<Fetch>,
}

type Contents = (Arc<Series>, Option<Arc<JobLog>>);

impl Shelf {
    /// One that can also ask a server for a recording.
    pub fn fetching(fetch: Fetch) -> Self {
        Self { fetch: Some(fetch), ..Self::default() }
    }

    fn read(
        &self,
        path: &Path,
        trace: &Trace,
        span: Option<[f64; 2]>,
        unreadable: impl Fn(String) -> Error,
    ) -> Result<Contents, Error> {
        let reading = Trace { shift: 0.0, batch: None, ..trace.clone() };
        let span =
            span.filter(|_| trace.is_server()).map(|span| span.map(|time| time - trace.shift));
        let key = format!("{path:?} {reading:?} {span:?} {}", trace.batch.is_some());
        let mut shelf = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = shelf.get(&key) {
            return Ok(known.clone());
        }
        let (series, log) =
            formats::read(path, trace, Remote { fetch: self.fetch, span }, unreadable)?;
        if shelf.len() >= limits::WORKLOADS {
            shelf.clear();
        }
        Ok(shelf.entry(key).or_insert((series.into(), log.map(Arc::new))).clone())
    }
}

/// The part of the recordings to use, as typed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Window {
    pub from: Option<String>,
    pub to: Option<String>,
}

impl Window {
    /// If both of its ends are dates.
    fn dates(&self) -> Option<[f64; 2]> {
        Some([typed_date(self.from.as_ref()?)?, typed_date(self.to.as_ref()?)?])
    }
}

struct Loaded<'a> {
    name: &'a str,
    trace: &'a Trace,
    field: Field<'a>,
    series: Arc<Series>,
    log: Option<Arc<JobLog>>,
    /// What to add to the file's times to put them on the shared time line.
    offset: f64,
}

/// A time of fewer seconds than this is no date, but counts from the start of its recording.
const FIRST_DATE: f64 = 1e8;

fn utc(seconds: f64) -> String {
    times::timestamp(seconds).map_or_else(|| seconds.to_string(), |instant| instant.to_string())
}

pub(crate) fn attach(
    scenario: &mut Scenario,
    root: &Field<'_>,
    folder: &Path,
    window: &Window,
    shelf: &Shelf,
) -> Result<(), Error> {
    let workloads = scenario.sites.iter().flat_map(|site| &site.workloads);
    let used: BTreeSet<&str> = workloads
        .filter_map(|workload| workload.demand.as_deref())
        .chain(scenario.outages())
        .collect();
    let span = root.optional("period", crate::read::period)?.map(Into::into).or(window.dates());
    let mut loaded = Vec::new();
    for (name, table) in root.optional("demand", Field::entries)?.unwrap_or_default() {
        let (Some(Demand::Trace(trace)), true) = (scenario.demands.get(name), used.contains(name))
        else {
            continue;
        };
        let field = table.require("trace", "")?;
        let path = folder.join(&trace.trace);
        let unreadable = |cause| {
            field.error(format!(
                "{} {cause}; name a recording, relative to the scenario file",
                path.display()
            ))
        };
        let (series, log) = shelf.read(&path, trace, span, unreadable)?;
        let guests = trace.batch.as_ref().and_then(|batch| batch.guest_jobs.partitions.as_ref());
        if let Some((log, names)) = log.as_ref().zip(guests) {
            let field = table.require("guest_jobs", "")?.require("partitions", "")?;
            log.partition_numbers(names).map_err(|fault| field.error(fault))?;
        }
        let origin =
            if scenario.align_traces == Some(Alignment::Start) { series.start() } else { 0.0 };
        loaded.push(Loaded { name, trace, field, series, log, offset: trace.shift - origin });
    }
    if loaded.is_empty() {
        return match window.from.as_ref().or(window.to.as_ref()) {
            Some(_) => Err(root.error("--from and --to pick part of a recording, and it has none")),
            None => Ok(()),
        };
    }
    // A recording that counts from its own start has no place among dates, so a header's date is set aside.
    if scenario.align_traces != Some(Alignment::Start)
        && loaded.iter().any(|one| one.series.start() < FIRST_DATE)
    {
        loaded.iter_mut().for_each(|one| one.offset -= one.series.stated_start);
    }
    let stated =
        root.optional("period", |table| stated_span(table, &loaded, scenario.align_traces))?;
    let (start, end) = stated.map_or_else(|| shared_span(&loaded, scenario.align_traces), Ok)?;
    // A date means one instant only if every file's own clock was moved alike.
    let origin = |one: &Loaded<'_>| one.offset - one.trace.shift;
    let clock = Some(origin(&loaded[0])).filter(|o| loaded.iter().all(|one| origin(one) == *o));
    let shared = end - start;
    let (start, end) = narrow(clock, start, end, window)?;
    let traces = loaded
        .iter()
        .map(|one| {
            let jobs = one.log.clone().map(|log| PlayedJobs {
                log,
                offset: one.offset - start,
                stretch: 1.0,
            });
            let demand = cut(&one.series, one.offset, start, end);
            (one.name.to_owned(), Recording { jobs, ..demand })
        })
        .collect();
    let recordings = Recordings { duration: end - start, traces };
    if let Some(field) = root.get("warm_up").filter(|_| scenario.warm_up >= recordings.duration) {
        let length = format_seconds(recordings.duration);
        return Err(
            field.error(format!("it leaves nothing of the {length} that are played; shorten it"))
        );
    }
    let mut warnings: Vec<String> =
        loaded.iter().flat_map(|one| one.series.warnings.clone()).collect();
    warnings.dedup();
    // Recordings that are known to be whole may be silent or flat for as long as they like.
    let curves = loaded.iter().filter(|one| one.log.is_none() && stated.is_none());
    warnings.extend(curves.clone().filter_map(|one| one.series.gap.clone()));
    warnings.extend(curves.flat_map(|one| flattening(one, scenario, &recordings)));
    let length = |one: &Loaded<'_>| one.series.end() - one.series.start();
    let is_cut_short =
        |one: &&Loaded<'_>| one.log.is_some() && stated.is_none() && length(one) > 2.0 * shared;
    warnings.extend(loaded.iter().find(is_cut_short).map(|one| {
        let [whole, shared] = [length(one), shared].map(format_seconds);
        format!("the log `{}` lasts {whole}, but the recordings have only {shared} in common, which is all that is played", one.name)
    }));
    let counted = [start + scenario.warm_up, end];
    let stretching =
        |one: &Loaded<'_>| one.series.stretching(counted[0] - one.offset, counted[1] - one.offset);
    warnings.extend(
        loaded.iter().find_map(stretching).or_else(|| thin_start(&recordings, scenario.warm_up)),
    );
    scenario.warnings.extend(warnings);
    scenario.recordings = Some(recordings);
    Ok(())
}

/// A log may begin with a few stray jobs, long before the rest.
fn thin_start(recordings: &Recordings, warm_up: f64) -> Option<String> {
    const WEEK: f64 = 7.0 * 86_400.0;
    recordings.traces.iter().find_map(|(name, recording)| {
        let played = recording.jobs.as_ref()?;
        let jobs = played.within(warm_up..recordings.duration);
        let lead = jobs.get(jobs.len() / 100)?.submitted + played.offset - warm_up;
        (jobs.len() >= 100 && lead > WEEK.max(recordings.duration / 10.0)).then(|| {
            format!(
                "the first {} of the log `{name}` hold only 1% of its jobs, which thins out every mean over time; give --from the date at which it was meant to begin",
                format_seconds((lead / 86_400.0).floor() * 86_400.0)
            )
        })
    })
}

fn stated_span(
    table: &Field<'_>,
    loaded: &[Loaded<'_>],
    alignment: Option<Alignment>,
) -> Result<(f64, f64), Error> {
    if alignment == Some(Alignment::Start) {
        return Err(
            table.error("dates need the recordings' own clocks; remove align_traces = \"start\"")
        );
    }
    let (from, to) = crate::read::period(table)?;
    let is_outside = |one: &&Loaded<'_>| {
        one.series.end() + one.offset <= from || one.series.start() + one.offset >= to
    };
    match loaded.iter().find(is_outside) {
        Some(one) => Err(table.error(format!(
            "`{}` has nothing in this period: it runs from {} to {}",
            one.name,
            utc(one.series.start()),
            utc(one.series.end())
        ))),
        None => Ok((from, to)),
    }
}

fn shared_span(loaded: &[Loaded<'_>], alignment: Option<Alignment>) -> Result<(f64, f64), Error> {
    let start = |one: &Loaded<'_>| one.series.start() + one.offset;
    let end = |one: &Loaded<'_>| one.series.end() + one.offset;
    let first = &loaded[0];
    if let (None, Some(other)) = (alignment, loaded.iter().find(|one| start(one) != start(first))) {
        return Err(other.field.error(format!(
            "the traces start apart (`{}` at {}, `{}` at {}), and whether they peak together \
             decides the result; at the top of the file, add align_traces = \"clock\" (by their \
             timestamps) or \"start\" (each from its first row)",
            first.name,
            utc(start(first)),
            other.name,
            utc(start(other))
        )));
    }
    let latest = loaded.iter().max_by(|a, b| start(a).total_cmp(&start(b))).unwrap_or(first);
    let shortest = loaded.iter().min_by(|a, b| end(a).total_cmp(&end(b))).unwrap_or(first);
    let length = end(shortest) - start(latest);
    if length < limits::SHORTEST_TIME {
        return Err(latest.field.error(format!(
            "the traces do not overlap: `{}` ends before `{}` starts; \
             use align_traces = \"start\", or change `shift`",
            shortest.name, latest.name
        )));
    }
    if length > limits::LONGEST_TIME {
        return Err(latest.field.error("lasts over 100 years; check its first and last times"));
    }
    Ok((start(latest), end(shortest)))
}

/// `clock` is what to add to a date to put it on the time line.
fn narrow(clock: Option<f64>, start: f64, end: f64, window: &Window) -> Result<(f64, f64), Error> {
    let moment = |flag: &str, text: &Option<String>, default: f64| {
        let Some(text) = text else { return Ok(default) };
        let fault = match (parse_seconds(text), times::typed_date(text), clock) {
            (Ok(seconds), ..) => return Ok((start + seconds).min(end)),
            (_, Some(date), Some(origin)) => return Ok((date + origin).clamp(start, end)),
            (_, Some(_), None) => {
                "is a date, but the traces line up by their starts; give a time such as 2d"
            }
            (_, None, _) => {
                "is neither a date such as 2024-03-01 nor a time from the start such as 2d"
            }
        };
        Err(Error::new(flag, format!("{} {fault}", quote(text))))
    };
    let (from, to) = (moment("--from", &window.from, start)?, moment("--to", &window.to, end)?);
    if to - from < limits::SHORTEST_TIME {
        let since =
            clock.map(|origin| format!(" from {}", utc(start - origin))).unwrap_or_default();
        let length = format_seconds(end - start);
        let message = format!("nothing is left; pick a part of the {length} recorded{since}");
        return Err(Error::new("--from and --to", message));
    }
    Ok((from, to))
}

fn cut(series: &Series, offset: f64, start: f64, end: f64) -> Recording {
    let steps = Vec::from_iter(series.steps(offset, start, end));
    let ends = steps.iter().skip(1).map(|(time, _)| *time).chain([end - start]);
    let node_seconds: f64 =
        steps.iter().zip(ends).map(|((from, nodes), to)| (to - from) * f64::from(*nodes)).sum();
    Recording {
        first: utc(series.start()),
        last: utc(series.end()),
        rows: series.rows(),
        mean_nodes: node_seconds / (end - start),
        peak_nodes: steps.iter().map(|(_, nodes)| *nodes).max().unwrap_or(0),
        reading: series.reading.clone(),
        steps,
        jobs: None,
    }
}

/// Warnings for each workload whose recording is flat at its own site's capacity.
fn flattening(one: &Loaded<'_>, scenario: &Scenario, recordings: &Recordings) -> Vec<String> {
    let (share, peak) = (one.series.share_at_peak, recordings.traces[one.name].peak_nodes);
    let mut warnings = Vec::new();
    for site in scenario.sites.iter().filter(|_| share >= 0.02 && peak > 0) {
        for workload in site.workloads.iter().filter(|w| w.demand.as_deref() == Some(one.name)) {
            if site.pool(&workload.pool).is_some_and(|pool| pool.nodes.len() == peak as usize) {
                warnings.push(format!(
                    "{}/{}: the trace `{}` flattens at the site's capacity of {peak} nodes for \
                     {:.0}% of the time; recorded use hides unmet demand, so sharing may save more \
                     than predicted. Record running plus waiting work if you can",
                    site.name,
                    workload.name,
                    one.name,
                    share * 100.0
                ));
            }
        }
    }
    warnings
}
