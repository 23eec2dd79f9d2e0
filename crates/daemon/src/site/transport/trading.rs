//! Telling a market what the site has and needs, and taking its tickets.

use std::sync::Arc;
use std::time::Duration;

use sublet_client::{Error, Market};
use sublet_ledger::{Command, Ledger};
use tokio::time::{Instant, timeout_at};

use crate::market::wire;
use crate::server::{Caller, Trace};
use crate::site::Site;

const LONGEST_PAUSE: f64 = 2.0;

/// Waits for a change, or for when the market asks to be called. Gives any time left to rest.
pub(in crate::site) async fn trade(site: Arc<Site>, market: Market) -> Result<Duration, Error> {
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
