//! Streams of the ledger's state. Each holds one reading, so a slow reader costs no more memory.

use std::sync::Arc;
use std::time::Instant;

use futures_util::{Stream, StreamExt, stream};
use sublet_ledger::Ledger;
use tokio::sync::OwnedSemaphorePermit;
use tonic::{Code, Status};

use crate::server::call_error;
use crate::site::engine::stopped;
use crate::site::{MOST_WATCHERS, Site};

/// To be held for as long as a stream is open.
pub(super) fn place(site: &Site) -> Result<OwnedSemaphorePermit, Status> {
    site.watchers.clone().try_acquire_owned().map_err(|_| {
        let message = format!("{MOST_WATCHERS} streams are open, which is the limit; close some");
        call_error(Code::ResourceExhausted, "TOO_MANY_STREAMS", message)
    })
}

/// Gives `view` now, and again whenever it differs.
pub(super) fn watch<T, V>(
    site: &Arc<Site>,
    view: V,
) -> Result<impl Stream<Item = Result<T, Status>> + use<T, V>, Status>
where
    T: Clone + PartialEq + Send + 'static,
    V: Fn(&Ledger) -> T + Clone + Send + Sync + 'static,
{
    let place = place(site)?;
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
                let reading = engine.read(view.clone()).await;
                // However many watch a large site, the ledger keeps time for its own work.
                rest_until = Instant::now() + asked.elapsed();
                if reading.as_ref().ok() != last.as_ref() || reading.is_err() {
                    let last = reading.as_ref().ok().cloned();
                    return Some((reading, (engine, view, changes, last, rest_until, place)));
                }
            }
        });
    let stopping = stream::once(async { Err(stopped()) });
    Ok(readings.take_until(site.stop.clone().cancelled_owned()).chain(stopping))
}
