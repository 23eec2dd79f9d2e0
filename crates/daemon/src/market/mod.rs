//! The market's daemon: one exchange, and its store.
//!
//! Invariant: each call's changes are one commit, made before its lock is let go. After a commit that
//! fails, nothing more is answered.

mod books;
mod service;
pub(crate) mod wire;

use std::path::Path;
use std::sync::Arc;

use sublet_client::Address;
use sublet_market::Exchange;
use sublet_proto::v1::market_service_server::MarketServiceServer;
use sublet_proto::v1::testbed_service_server::TestbedServiceServer;
use sublet_scenario::Market;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::{Code, Status};

use self::books::Books;
use crate::server::{Gauges, REQUEST_BYTES, call_error};
use crate::standby::take_turns;
use crate::store::Store;
use crate::store::etcd::Owner;
use crate::{Error, Etcd, Listener};

#[derive(Debug, Clone)]
pub struct MarketOptions {
    pub terms: Market,
    /// These get an account, as does each that has an allowance of its own.
    pub sites: Vec<String>,
    pub testbed: bool,
}

#[derive(Clone)]
pub struct MarketDaemon {
    state: Arc<Mutex<Result<Books, String>>>,
    testbed: bool,
    stop: CancellationToken,
}

impl MarketDaemon {
    pub fn open(
        options: &MarketOptions,
        data: &Path,
        stop: CancellationToken,
    ) -> Result<Self, Error> {
        Self::on(options, Store::in_folder(data, false)?, stop)
    }

    fn on(options: &MarketOptions, store: Store, stop: CancellationToken) -> Result<Self, Error> {
        let MarketOptions { terms, sites, testbed } = options.clone();
        let accounts = sites.into_iter().chain(terms.allowances.keys().cloned()).collect();
        let books = Books::open(terms, accounts, store, testbed)?;
        Ok(Self { state: Arc::new(Mutex::new(Ok(books))), testbed, stop })
    }

    /// Serves whenever it is elected. `data` is the folder that it had before, if any.
    pub async fn serve_in_turns(
        options: &MarketOptions,
        etcd: &Etcd,
        data: Option<&Path>,
        listener: Listener,
        address: &Address,
        stop: CancellationToken,
    ) -> Result<(), Error> {
        let lead = |store: Store, listener, stop| {
            let (options, checked) =
                (options.clone(), data.map(|folder| store.must_not_shadow(folder)).transpose());
            async move { checked.and_then(|_| Self::on(&options, store, stop))?.serve(listener).await }
        };
        take_turns(etcd, Owner::Market, listener, address, stop, lead).await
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
                .map_err(|error| format!("its store cannot be written: {error}"));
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
