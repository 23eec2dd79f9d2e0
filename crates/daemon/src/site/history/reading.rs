//! Reading a period of the history back from the store.

use std::io;

use sublet_proto::{message, v1};

use super::pages::{DETAIL, SUMS, head, instant_in, joined, key, stored};
use crate::store::Reader;

type Parts = Box<dyn Iterator<Item = io::Result<v1::HistoryPart>>>;

pub(in crate::site) fn last(reader: &Reader, detail: bool) -> io::Result<Option<v1::HistoryPart>> {
    let sums = stored(reader, SUMS, head(reader)?.last[0])?;
    if detail { with_detail(reader, sums) } else { Ok(sums) }
}

fn with_detail(
    reader: &Reader,
    sums: Option<v1::HistoryPart>,
) -> io::Result<Option<v1::HistoryPart>> {
    let Some(mut part) = sums else { return Ok(None) };
    part.detail = stored(reader, DETAIL, part.from_micros)?;
    Ok(part.detail.is_some().then_some(part))
}

/// Those that begin before `to`, from the one that `from` is in.
fn closed(reader: &Reader, [from, to]: [u64; 2], detail: bool) -> io::Result<Parts> {
    let from = from.max(head(reader)?.since).min(to);
    let before = reader.range(&key(SUMS, 0), &key(SUMS, from + 1)).next_back().transpose()?;
    let first = before.and_then(|(key, _)| instant_in(&key)).unwrap_or(from);
    let (mut pages, reader) =
        (reader.range(&key(SUMS, first), &key(SUMS, to)).peekable(), reader.clone());
    let next = std::iter::from_fn(move || {
        let part = pages.next()?.and_then(|(key, page)| {
            let is_its = |next: &io::Result<(String, Vec<u8>)>| {
                next.as_ref().is_ok_and(|(other, _)| instant_in(other) == instant_in(&key))
            };
            let more = std::iter::from_fn(|| pages.next_if(is_its)).flatten().map(|(_, page)| page);
            let sums = joined(&Vec::from_iter([page].into_iter().chain(more)))?;
            if detail { with_detail(&reader, sums) } else { Ok(sums) }
        });
        Some(part)
    });
    Ok(Box::new(next.filter_map(Result::transpose)))
}

fn clipped(mut whole: v1::HistoryPart, period: [u64; 2]) -> Option<v1::HistoryPart> {
    let (from_micros, to_micros) =
        (whole.from_micros.max(period[0]), whole.to_micros.min(period[1]));
    let mut part =
        message!(v1::HistoryPart { from_micros, to_micros, detail: whole.detail.take() });
    part.add(&whole, whole.share_in(period));
    (from_micros < to_micros).then_some(part)
}

/// `last` is the part that may still change. Sums are added up until they are `step` long.
pub(in crate::site) fn read(
    reader: &Reader,
    last: Option<v1::HistoryPart>,
    period: [u64; 2],
    detail: bool,
    step: u64,
) -> Parts {
    let until = last.as_ref().map_or(0, |last| last.from_micros).min(period[1]);
    let earlier = closed(reader, [period[0], until], detail)
        .unwrap_or_else(|error| Box::new([Err(error)].into_iter()));
    let all = earlier
        .chain(last.map(Ok))
        .filter_map(move |part| part.map(|part| clipped(part, period)).transpose());
    let mut all = all.peekable();
    Box::new(std::iter::from_fn(move || {
        let sum = all.next()?.map(|mut sum| {
            while !detail
                && sum.to_micros - sum.from_micros < step
                && let Some(Ok(next)) = all.next_if(Result::is_ok)
            {
                sum.add(&next, 1.0);
                sum.to_micros = next.to_micros;
            }
            sum
        });
        Some(sum)
    }))
}
