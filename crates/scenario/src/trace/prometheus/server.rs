//! Asks a Prometheus server for a long range, a page at a time.

use super::{Answers, passed_on};
use crate::trace::utc;
use crate::{Trace, limits};

/// Prometheus refuses a query for over 11,000 points of a series.
const PAGE_POINTS: u64 = 10_000;
const MOST_PAGES: u64 = 1_000;
const USUAL_STEP: f64 = 60.0;

/// Gets a URL with these parameters and at most so many bytes, and gives the status and the body.
/// The caller brings it, so that loading a scenario reaches no network unless that is meant.
#[doc(hidden)]
pub type Fetch = fn(&str, &[(&str, String)], u64) -> Result<(u16, String), String>;

pub fn is_server(trace: &str) -> bool {
    ["http://", "https://"].iter().any(|scheme| trace.starts_with(scheme))
}

/// `span` is in seconds since the Unix epoch, and its end is left out.
pub fn ask(trace: &Trace, span: Option<[f64; 2]>, fetch: Option<Fetch>) -> Result<Answers, String> {
    let query = trace.query.as_ref().filter(|_| !trace.trace.contains('?')).ok_or(
        "is a server; give its address alone, and `query` an expression such as sum(rate(requests_total[5m]))",
    )?;
    let [from, to] = span.filter(|[from, to]| from < to).ok_or(
        "is a server, which needs two dates; give --from and --to, or a scenario's `period`",
    )?;
    let fetch = fetch.ok_or("is a server, which is not asked here; name a file of its answer")?;
    let step = trace.step.unwrap_or(USUAL_STEP);
    let points = ((to - from) / step).ceil() as u64;
    if points > PAGE_POINTS * MOST_PAGES {
        let most = PAGE_POINTS * MOST_PAGES;
        return Err(format!("{points} points are over the limit of {most}; give a longer `step`"));
    }
    let url = format!("{}/api/v1/query_range", trace.trace.trim_end_matches('/'));
    let (mut answers, mut room) =
        (Answers { step: Some(step), ..Answers::default() }, limits::TRACE_BYTES);
    for first in (0..points).step_by(PAGE_POINTS as usize) {
        let [start, end] = [first, (first + PAGE_POINTS).min(points) - 1]
            .map(|point| format!("{:.3}", from + point as f64 * step));
        let parameters =
            [("query", query.clone()), ("start", start), ("end", end), ("step", step.to_string())];
        let (status, body) = fetch(&url, &parameters, room)?;
        if matches!(status, 401 | 403) {
            return Err(format!(
                "refused with status {status}; set SUBLET_PROMETHEUS_AUTH to an Authorization header that it takes"
            ));
        } else if !body.starts_with('{') || status != 200 && !body.contains("\"error\"") {
            let words = passed_on(body.lines().next().unwrap_or_default());
            return Err(format!("gave no answer of Prometheus's, but status {status}: {words}"));
        }
        room = room.saturating_sub(body.len() as u64);
        answers.add(&body)?;
    }
    if let Some([first, last]) =
        answers.span().filter(|it| it[0] > from + step || it[1] < to - 2.0 * step)
    {
        let [first, last] = [first, last].map(utc);
        answers.warnings.insert(format!("has samples only from {first} to {last}"));
    }
    Ok(answers)
}
