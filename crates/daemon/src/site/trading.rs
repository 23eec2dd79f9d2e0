//! Telling a market what the site has and needs, and taking its tickets.

use std::sync::Arc;
use std::time::Duration;

use sublet_client::{Error, Market};
use sublet_ledger::{Command, Ledger};

use super::Site;
use crate::market::wire;
use crate::member::refresh_after;
use crate::server::{Caller, Trace};

/// Gives the time until it is due again.
pub(super) async fn trade(site: Arc<Site>, market: Market) -> Result<Duration, Error> {
    let mut position = site.engine.read(Ledger::position).await.map_err(Error::Refused)?;
    position.shortages.retain(|_| site.options.bids);
    let reply = market
        .call(async |mut grpc| grpc.trade(wire::position(&site.name, position)).await)
        .await?;
    let tickets = Command::SetTickets(wire::read_tickets(reply.tickets).map_err(Error::Refused)?);
    site.obey::<()>(Caller::nobody(Trace::new()), tickets).await.map_err(Error::Refused)?;
    Ok(refresh_after(3.0 * reply.pause_seconds, Duration::from_secs(5)))
}
