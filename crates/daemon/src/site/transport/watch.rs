//! Streams of the ledger's state. Each holds one reading, so a slow reader costs no more memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{Stream, StreamExt, stream};
use sublet_ledger::Ledger;
use tonic::Status;

use crate::server::jobs::{MOST_WATCHERS, watcher};
use crate::site::Site;
use crate::site::engine::stopped;

/// Gives `view` now, and again whenever it differs.
pub(super) fn watch<T, V>(
    site: &Arc<Site>,
    view: V,
) -> Result<impl Stream<Item = Result<T, Status>> + use<T, V>, Status>
where
    T: Clone + PartialEq + Send + 'static,
    V: Fn(&Ledger) -> T + Clone + Send + Sync + 'static,
{
    let place = watcher(&site.watchers)?;
    let mut changes = site.engine.changes.subscribe();
    changes.mark_changed();
    let state = (site.engine.clone(), view, changes, None, Instant::now(), place);
    let readings =
        stream::unfold(state, async |(engine, view, mut changes, last, mut rest_until, place)| {
            loop {
                changes.changed().await.ok()?;
                if rest_until > Instant::now() {
                    tokio::time::sleep_until(rest_until.into()).await;
                }
                let asked = Instant::now();
                let timed = view.clone();
                let reading = engine
                    .read(move |ledger| {
                        let began = Instant::now();
                        (timed(ledger), began.elapsed())
                    })
                    .await;
                let (work, reading) = (
                    reading.as_ref().map_or(Duration::ZERO, |(_, work)| *work),
                    reading.map(|(seen, _)| seen),
                );
                // However many watch a large site, the ledger keeps time for its own work. A wait that
                // no watchers can explain, as for a stalled machine, must not make the next reading late too.
                rest_until = Instant::now() + asked.elapsed().min(work * MOST_WATCHERS as u32);
                if reading.as_ref().ok() != last.as_ref() || reading.is_err() {
                    let last = reading.as_ref().ok().cloned();
                    return Some((reading, (engine, view, changes, last, rest_until, place)));
                }
            }
        });
    let stopping = stream::once(async { Err(stopped()) });
    Ok(readings.take_until(site.stop.clone().cancelled_owned()).chain(stopping))
}
