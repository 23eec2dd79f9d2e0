//! A job's times, which sacct prints by the local clock unless it is told otherwise.

use jiff::tz::{AmbiguousOffset, TimeZone};

use crate::quote;
use crate::trace::plain_date;

/// What a change of the clocks may add to a job's run time, or take from it.
const CLOCK_CHANGES: [f64; 2] = [1800.0, 3600.0];

pub(super) struct Clock {
    zone: TimeZone,
    /// Jobs with a time that the zone has twice, or not at all.
    doubtful: usize,
    /// Jobs whose `Elapsed` shows that the clocks were changed while they ran.
    corrected: usize,
}

impl Clock {
    pub fn new(zone: TimeZone) -> Self {
        Self { zone, doubtful: 0, corrected: 0 }
    }

    /// The earliest and the latest instant that a cell may mean.
    fn instants(&self, cell: &str) -> Result<Option<[f64; 2]>, String> {
        if ["unknown", "none", "nat", ""].iter().any(|word| cell.eq_ignore_ascii_case(word)) {
            return Ok(None);
        }
        let dated = || {
            let (civil, stated) = plain_date(cell)?;
            let offsets = match (stated, self.zone.to_ambiguous_timestamp(civil).offset()) {
                (Some(offset), _) | (_, AmbiguousOffset::Unambiguous { offset }) => [offset; 2],
                (_, AmbiguousOffset::Fold { before, after }) => [before, after],
                (_, AmbiguousOffset::Gap { before, after }) => [after, before],
            };
            let [early, late] = offsets.map(|offset| offset.to_timestamp(civil).ok());
            Some([early?, late?].map(|instant| instant.as_second() as f64))
        };
        let instants = super::count(cell).map(|seconds| [f64::from(seconds); 2]).or_else(dated);
        let remedy = "have sacct print seconds, with SLURM_TIME_FORMAT=%s";
        instants.map(Some).ok_or_else(|| format!("{} is not a time; {remedy}", quote(cell)))
    }

    /// Takes Submit, Eligible, Start and End. Each is the earliest that keeps them in order.
    pub fn read(
        &mut self,
        cells: [&str; 4],
        elapsed: Option<f64>,
    ) -> Result<[Option<f64>; 4], String> {
        let (mut times, mut before, mut is_doubtful) = ([None; 4], f64::MIN, false);
        for (time, cell) in times.iter_mut().zip(cells) {
            if let Some([early, late]) = self.instants(cell)? {
                before = if early < before { late } else { early };
                (*time, is_doubtful) = (Some(before), is_doubtful || early != late);
            }
        }
        self.doubtful += usize::from(is_doubtful);
        if let ([.., Some(start), Some(end)], Some(elapsed)) = (&mut times, elapsed)
            && CLOCK_CHANGES.contains(&(*end - *start - elapsed).abs())
        {
            *end = *start + elapsed;
            self.corrected += usize::from(!is_doubtful);
        }
        Ok(times)
    }

    pub fn warnings(&self, file: &str) -> impl Iterator<Item = String> + use<> {
        let Self { doubtful, corrected, .. } = *self;
        let doubt = format!(
            "{file}: {doubtful} job(s) have a time in the hour that daylight saving repeats or skips, and may be an hour off; \
             with SLURM_TIME_FORMAT=%s sacct leaves no doubt"
        );
        let correction = format!(
            "{file}: {corrected} job(s) ran for another time than lies between Start and End, so Elapsed counts; \
             if daylight saving changed then, name the log's `timezone`"
        );
        [(doubtful, doubt), (corrected, correction)]
            .into_iter()
            .filter(|it| it.0 > 0)
            .map(|it| it.1)
    }
}
