//! Which part of the histories to take, and which stretches of it to replay.

use sublet_proto::v1::DescribeHistoryResponse as About;
use sublet_scenario::{parse_seconds, quote, typed_date};

use crate::{Error, Span, length, written};

const USUAL_SECONDS: f64 = 30.0 * 86_400.0;
const SHORTEST_SECONDS: f64 = 0.01;
const TOGETHER_SECONDS: f64 = 5.0;
const STRETCHES: usize = 24;
/// Its multiples keep the stretches from falling at one time of the day or week.
const GOLDEN: f64 = 0.618_033_988_749_895;

/// As it was typed. With nothing, it is a testbed's last run, or else the last 30 days.
#[derive(Debug, Clone, Default)]
pub struct Period {
    pub from: Option<String>,
    pub to: Option<String>,
    /// In seconds, up to `to`.
    pub last: Option<f64>,
}

fn shared(spans: impl Iterator<Item = Span>) -> Span {
    spans.fold([0, u64::MAX], |all, one| [all[0].max(one[0]), all[1].min(one[1])])
}

impl Period {
    /// It may reach back before the histories of all but `subject`, or of all but one.
    pub(crate) fn of(
        &self,
        sites: &[&About],
        subject: Option<&str>,
        speedup: f64,
    ) -> Result<Span, Error> {
        let [latest, now] = shared(sites.iter().map(|site| [site.from_micros, site.to_micros]));
        let asked = sites.iter().filter(|site| subject.is_none_or(|subject| subject == site.site));
        let earliest = asked.map(|site| site.from_micros).min().unwrap_or(latest);
        // Daemons that were started together are never quite so.
        let is_together = latest - earliest < (TOGETHER_SECONDS * 1e6) as u64
            && latest - earliest < length([latest, now]);
        let first = if is_together { latest } else { earliest };
        let run = Some(shared(sites.iter().map(|site| [site.run_from_micros, site.run_to_micros])))
            .filter(|run| length(*run) > 0);
        let (real, start) =
            (|seconds: f64| (seconds * 1e6 / speedup) as u64, run.map_or(first, |run| run[0]));
        let instant = |flag: &str, text: &String| match (parse_seconds(text), typed_date(text)) {
            _ if text.trim().eq_ignore_ascii_case("now") => Ok(now),
            (Ok(seconds), _) => Ok(start.saturating_add(real(seconds))),
            (_, Some(date)) => Ok((date * 1e6) as u64),
            _ => Err(Error::Input(format!(
                "{flag}: {} is neither a date such as 2026-03-01 nor a time from the start such as 2d",
                quote(text)
            ))),
        };
        let to = self.to.as_ref().map(|text| instant("--to", text)).transpose()?;
        let to = to.or(run.map(|run| run[1])).unwrap_or(now).min(now);
        let from = match (&self.from, self.last, run) {
            (Some(text), ..) => instant("--from", text)?,
            (None, None, Some(run)) => run[0],
            (None, last, _) => to.saturating_sub(real(last.unwrap_or(USUAL_SECONDS))),
        };
        let span = [from.max(first), to];
        if length(span) < real(SHORTEST_SECONDS).max(1) {
            let (first, now) = (written(first), written(now));
            return Err(Error::Input(format!(
                "nothing is recorded in that period; the history runs from {first} to {now}"
            )));
        }
        Ok(span)
    }
}

/// About this share of the stretches, spread evenly over them.
pub(crate) fn thinned(stretches: &[Span], share: f64) -> Vec<Span> {
    if share >= 1.0 {
        return stretches.into();
    }
    let each = STRETCHES.div_ceil(stretches.len()) as u64;
    let slices = stretches.iter().flat_map(|whole| {
        (0..each).map(move |nth| (whole[0] + nth * length(*whole) / each, length(*whole) / each))
    });
    let piece = |(nth, (start, room)): (usize, (u64, u64))| {
        let kept = ((room as f64 * share) as u64).max(1);
        let start =
            start + (room.saturating_sub(kept) as f64 * (nth as f64 * GOLDEN).fract()) as u64;
        [start, start + kept]
    };
    slices.enumerate().map(piece).collect()
}

#[test]
fn a_sample_has_its_share_of_the_time_and_of_every_part_of_the_day() {
    let day = 86_400_000_000;
    let sample = thinned(&[[0, 24 * day]], 0.01);
    assert_eq!(sample.iter().copied().map(length).sum::<u64>(), 24 * day / 100);
    assert!(sample.windows(2).all(|pair| pair[0][1] <= pair[1][0]));
    for quarter in 0..4 {
        let within = sample.iter().filter(|[from, _]| from % day / (day / 4) == quarter).count();
        assert!((5..=7).contains(&within), "{within} in quarter {quarter}");
    }
}
