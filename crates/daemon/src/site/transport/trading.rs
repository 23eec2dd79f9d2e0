//! Telling a market what the site has and needs, and taking its tickets.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::TryFutureExt;
use sublet_client::{Error, Market, Tls};
use sublet_ledger::{Command, Ledger};
use tokio::time::{Instant, timeout_at};

use crate::market::wire;
use crate::server::{Caller, Trace};
use crate::site::Site;

const LONGEST_PAUSE: f64 = 2.0;

/// Waits for a change, or for when the market asks to be called. Gives any time left to rest.
async fn trade(site: Arc<Site>, market: Market) -> Result<Duration, Error> {
    let (mut changes, asked) = (site.engine.changes.subscribe(), Instant::now());
    let mut position = site.engine.read(Ledger::position).await.map_err(Error::Refused)?;
    // However often a large site changes, the ledger keeps time for its own work.
    let rested = Instant::now() + asked.elapsed();
    position.shortages.retain(|_| site.options.bids);
    let reply = market
        .call(async |mut grpc| grpc.trade(wire::position(&site.name, position)).await)
        .await?;
    let pause = Duration::try_from_secs_f64(reply.pause_seconds.min(LONGEST_PAUSE));
    let due = Instant::now() + pause.unwrap_or_default();
    let tickets = Command::SetTickets(wire::read_tickets(reply.tickets).map_err(Error::Refused)?);
    site.obey::<()>(Caller::nobody(Trace::new()), tickets).await.map_err(Error::Refused)?;
    _ = timeout_at(due, changes.changed()).await;
    Ok(rested.min(due).saturating_duration_since(Instant::now()))
}

/// After a call that fails, the next goes to the next of the market's daemons.
pub(in crate::site) fn start(site: &Arc<Site>, tls: Option<&Tls>) -> Result<(), Error> {
    let Some(first) = site.options.markets.first().cloned() else { return Ok(()) };
    let markets = site.options.markets.iter().map(|address| Market::connect_lazily(address, tls));
    let (markets, site, turn) =
        (markets.collect::<Result<Vec<_>, _>>()?, site.clone(), Arc::<AtomicUsize>::default());
    tokio::spawn(crate::member::keep_calling("market", first, move || {
        let (this, turn) = (turn.fetch_add(1, Ordering::Relaxed), turn.clone());
        trade(site.clone(), markets[this % markets.len()].clone())
            .inspect_ok(move |_| turn.store(this, Ordering::Relaxed))
    }));
    Ok(())
}
