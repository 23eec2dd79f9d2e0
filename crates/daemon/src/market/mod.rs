//! The market's daemon: one exchange, and its store.
//!
//! Invariant: each call's changes are one commit, made before its lock is let go. After a commit that
//! fails, nothing more is answered.

mod books;
mod service;
pub(crate) mod wire;

use std::path::Path;
use std::sync::Arc;

use sublet_market::Exchange;
use sublet_proto::v1::market_service_server::MarketServiceServer;
use sublet_proto::v1::testbed_service_server::TestbedServiceServer;
use sublet_scenario::{Market, Scenario};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::{Code, Status};

use self::books::Books;
use crate::server::{Gauges, REQUEST_BYTES, call_error};
use crate::{Error, Listener};

#[derive(Clone)]
pub struct MarketDaemon {
    state: Arc<Mutex<Result<Books, String>>>,
    testbed: bool,
    stop: CancellationToken,
}

impl MarketDaemon {
    /// Each of the scenario's sites, and each that has an allowance of its own, gets an account.
    pub fn open(
        scenario: &Scenario,
        terms: &Market,
        data: &Path,
        testbed: bool,
        stop: CancellationToken,
    ) -> Result<Self, Error> {
        let sites = scenario.sites.iter().map(|site| &site.name);
        let accounts = sites.chain(terms.allowances.keys()).cloned().collect();
        let books = Books::open(terms.clone(), accounts, data, testbed)?;
        Ok(Self { state: Arc::new(Mutex::new(Ok(books))), testbed, stop })
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Exchange) -> T + Send + 'static,
    ) -> Result<T, Status> {
        self.with_books(|books| work(&mut books.exchange)).await
    }

    async fn with_books<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Books) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (mut state, stop) = (self.state.clone().lock_owned().await, self.stop.clone());
        let done = tokio::task::spawn_blocking(move || {
            // It stays an error if the work panics, or the commit fails.
            let mut books = std::mem::replace(
                &mut *state,
                Err("the market met a fault of its own; restart it".into()),
            )
            .inspect_err(|cause| *state = Err(cause.clone()))
            .ok()?;
            books.catch_up();
            let result = work(&mut books);
            *state = (books.commit().map(|()| books))
                .map_err(|error| format!("the data folder cannot be written: {error}"));
            state.is_ok().then_some(result)
        });
        done.await.ok().flatten().ok_or_else(|| {
            stop.cancel();
            call_error(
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
            while let Ok(due) = market.with_books(|books| books.next_call()).await {
                tokio::time::sleep_until(due.into()).await;
            }
        });
        let market = self.clone();
        let gauges = move || {
            let market = market.clone();
            async move {
                let (mut gauges, accounts) = (
                    Gauges::default(),
                    market.with(|exchange| exchange.accounts.clone()).await.unwrap_or_default(),
                );
                gauges.gauge(
                    "balance_credits",
                    "An account's credits, with those on hold",
                    accounts
                        .into_iter()
                        .map(|(name, account)| (vec![("account", name)], account.balance as f64)),
                );
                gauges
            }
        };
        let mut services = vec!["sublet.v1.MarketService"];
        let mut routes = Routes::new(
            MarketServiceServer::new(self.clone()).max_decoding_message_size(REQUEST_BYTES),
        );
        if self.testbed {
            routes = routes.add_service(
                TestbedServiceServer::new(self.clone()).max_decoding_message_size(REQUEST_BYTES),
            );
            services.push("sublet.v1.TestbedService");
        }
        listener.serve(routes, &services, Arc::default(), gauges, self.stop.clone()).await?;
        self.state.lock().await.as_ref().map(drop).map_err(|cause| Error::Halted(cause.clone()))
    }
}
