//! The market's daemon: one exchange, and its store.
//!
//! Invariant: each call's changes are one commit, made before its lock is let go. After a commit that
//! fails, nothing more is answered.

mod service;
pub(crate) mod wire;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sublet_market::{Bid, Exchange, Record};
use sublet_proto::v1::market_service_server::MarketServiceServer;
use sublet_scenario::{Market, Scenario};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::{Code, Status};

use crate::server::{Gauges, REQUEST_BYTES, refusal};
use crate::site::wall_micros;
use crate::store::{Store, damaged};
use crate::{Error, Listener};

/// Keeps a market's records apart from a site's.
const FOLDER: &str = "market";
/// Every call waits for a clearing, so its search is cut off after this long.
const CLEARING_TIME: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct MarketDaemon {
    state: Arc<Mutex<Result<(Exchange, Store), String>>>,
    /// Between a site's calls, and between the market's own looks at the time.
    pause: Duration,
    stop: CancellationToken,
}

impl MarketDaemon {
    /// Each of the scenario's sites, and each that has an allowance of its own, gets an account.
    pub fn open(
        scenario: &Scenario,
        terms: &Market,
        data: &Path,
        stop: CancellationToken,
    ) -> Result<Self, Error> {
        let store = Store::open(data)?;
        if store
            .reader()
            .range("", "~")
            .flatten()
            .any(|(key, _)| key != "commits" && !key.starts_with(FOLDER))
        {
            return Err(Error::at(
                data,
                "it belongs to a site; give the market a data folder of its own",
            ));
        }
        let records = store
            .reader()
            .under(FOLDER)
            .map(|entry| Ok(serde_json::from_slice(&entry?.1)?))
            .collect::<std::io::Result<Vec<_>>>();
        let mut exchange = Exchange::open(
            terms.clone(),
            records.map_err(|error| damaged(data, error))?,
            wall_micros(),
        );
        scenario
            .sites
            .iter()
            .map(|site| &site.name)
            .chain(terms.allowances.keys())
            .for_each(|site| exchange.open_account(site));
        let pause = Duration::from_secs_f64((terms.clear_every / 5.0).clamp(0.02, 1.0));
        Ok(Self { state: Arc::new(Mutex::new(Ok((exchange, store)))), pause, stop })
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Exchange) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (mut state, stop) = (self.state.clone().lock_owned().await, self.stop.clone());
        let done = tokio::task::spawn_blocking(move || {
            // It stays an error if the work panics, or the commit fails.
            let (mut exchange, mut store) = std::mem::replace(
                &mut *state,
                Err("the market met a fault of its own; restart it".into()),
            )
            .inspect_err(|cause| *state = Err(cause.clone()))
            .ok()?;
            exchange.advance(wall_micros());
            let (result, writes) = (work(&mut exchange), exchange.take_writes());
            for (_, record) in &writes {
                if let Some(Record::Bid(Bid { order, state, credits, reason, .. })) = record {
                    tracing::info!(
                        account = order.account,
                        id = order.id,
                        credits,
                        reason,
                        "a bid is {}",
                        state.name()
                    );
                }
            }
            let writes = writes.into_iter().map(|(key, record)| {
                Ok((
                    format!("{FOLDER}/{key}"),
                    record.as_ref().map(serde_json::to_vec).transpose()?,
                ))
            });
            let stored = writes
                .collect::<std::io::Result<crate::store::Batch>>()
                .and_then(|all| if all.is_empty() { Ok(()) } else { store.commit(all) });
            *state = stored
                .map(|()| (exchange, store))
                .map_err(|error| format!("the data folder cannot be written: {error}"));
            state.is_ok().then_some(result)
        });
        done.await.ok().flatten().ok_or_else(|| {
            stop.cancel();
            refusal(
                Code::Unavailable,
                "STOPPING",
                "the market is stopping; the call is safe to repeat",
            )
        })
    }

    /// Serves until it is stopped, or until a write fails.
    pub async fn serve(self, listener: Listener) -> Result<(), Error> {
        let market = self.clone();
        tokio::spawn(async move {
            let clear = |exchange: &mut Exchange| {
                let deadline = Instant::now() + CLEARING_TIME;
                exchange.clear(&|| Instant::now() < deadline);
            };
            while market.with(clear).await.is_ok() {
                tokio::time::sleep(market.pause).await;
            }
        });
        let market = self.clone();
        let gauges = move || {
            let market = market.clone();
            async move {
                let (mut gauges, accounts) = (
                    Gauges::default(),
                    market.with(|it| it.accounts.clone()).await.unwrap_or_default(),
                );
                gauges.gauge(
                    "balance_credits",
                    "An account's credits, with those on hold",
                    accounts
                        .into_iter()
                        .map(|(name, it)| (vec![("account", name)], it.balance as f64)),
                );
                gauges
            }
        };
        let routes = Routes::new(
            MarketServiceServer::new(self.clone()).max_decoding_message_size(REQUEST_BYTES),
        );
        listener
            .serve(routes, &["sublet.v1.MarketService"], Arc::default(), gauges, self.stop.clone())
            .await?;
        self.state.lock().await.as_ref().map(drop).map_err(|cause| Error::Halted(cause.clone()))
    }
}
