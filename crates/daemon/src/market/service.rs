//! `MarketService` and `TestbedService`: each call's role, and its change or view.

use std::time::Instant;

use sublet_market::{BidError, Bundle, Exchange, OnSale, Order, State};
use sublet_proto::v1::market_service_server::MarketService;
use sublet_proto::v1::testbed_service_server::TestbedService;
use sublet_proto::{message, v1};
use tonic::{Code, Request, Response, Status};

use super::{Books, MarketDaemon, wire};
use crate::server::{Access, Caller, Outcome, call_error, invalid, speedup};

fn bid_error(error: BidError) -> Status {
    match error {
        BidError::Invalid { field, fault } => invalid(field, fault),
        BidError::Unknown(message) => call_error(Code::NotFound, "UNKNOWN_NAME", message),
        BidError::BeyondBalance { .. } => {
            call_error(Code::FailedPrecondition, "BEYOND_BALANCE", error.to_string())
        }
        BidError::Conflict(message) => {
            call_error(Code::FailedPrecondition, "BID_CONFLICT", message)
        }
    }
}

/// Whoever may read at some site may see the market.
fn must_read(caller: &Caller) -> Result<(), Status> {
    caller.must_have(
        Access::Read,
        caller.identity.as_ref().and_then(|identity| identity.site()).unwrap_or("SITE"),
    )
}

fn overview(exchange: &Exchange, caller: &Caller) -> v1::GetMarketResponse {
    let accounts = exchange.accounts.iter().map(|(name, account)| {
        let is_sealed = caller.must_have(Access::Read, name).is_err();
        let held = account.held - if is_sealed { exchange.held_for_open_bids(name) } else { 0 };
        (name.clone(), message!(v1::Balance { balance: account.balance, held }))
    });
    let offers = exchange.supply().into_iter().map(|(name, OnSale { nodes, reserve_price })| {
        (name, message!(v1::MarketOffer { nodes, reserve_price }))
    });
    let prices = exchange.prices.values().map(|point| {
        message!(v1::Price {
            unix_seconds: point.time as f64 / 1e6,
            pool: point.pool.clone(),
            price: point.price,
            offered: point.offered,
            sold: point.sold
        })
    });
    message!(v1::GetMarketResponse {
        mechanism: serde_json::json!(exchange.terms.mechanism).as_str().unwrap_or_default().into(),
        seconds_to_clearing: exchange.head.next_clearing.saturating_sub(exchange.head.now) as f64
            / 1e6,
        accounts: accounts.collect(),
        treasury: exchange.head.treasury,
        offers: offers.collect(),
        prices: prices.collect(),
    })
}

#[tonic::async_trait]
impl MarketService for MarketDaemon {
    async fn place_bid(
        &self,
        request: Request<v1::PlaceBidRequest>,
    ) -> Outcome<v1::PlaceBidResponse> {
        let (caller, v1::PlaceBidRequest { account, id, workload, seconds, bundles, .. }) =
            Caller::of(request)?;
        caller.must_have(Access::Report(Some(&workload)), &account)?;
        let bundles = bundles
            .into_iter()
            .map(|bundle| Bundle { value: bundle.value, nodes: bundle.nodes })
            .collect();
        let order = Order { account, id, workload, seconds, bundles };
        let bid = self
            .with(|exchange| exchange.place(order).map(|bid| wire::bid(&bid, exchange.head.now)))
            .await?
            .map_err(bid_error)?;
        Ok(Response::new(message!(v1::PlaceBidResponse { bid: Some(bid) })))
    }

    async fn cancel_bid(
        &self,
        request: Request<v1::CancelBidRequest>,
    ) -> Outcome<v1::CancelBidResponse> {
        let (caller, request) = Caller::of(request)?;
        let cancel = move |exchange: &mut Exchange| {
            let workload =
                exchange.find(&request.account, &request.id).map(|bid| bid.order.workload.as_str());
            caller.must_have(Access::Report(workload), &request.account)?;
            exchange
                .cancel(&request.account, &request.id)
                .map(|bid| wire::bid(&bid, exchange.head.now))
                .map_err(bid_error)
        };
        Ok(Response::new(message!(v1::CancelBidResponse { bid: Some(self.with(cancel).await??) })))
    }

    async fn list_bids(
        &self,
        request: Request<v1::ListBidsRequest>,
    ) -> Outcome<v1::ListBidsResponse> {
        let (caller, request) = Caller::of(request)?;
        must_read(&caller)?;
        let list = move |exchange: &mut Exchange| {
            if !request.account.is_empty() {
                exchange.check_account(&request.account)?;
            }
            let shown = |bid: &sublet_market::Bid| {
                let (mut shown, is_sealed) = (
                    wire::bid(bid, exchange.head.now),
                    caller.must_have(Access::Read, &bid.order.account).is_err(),
                );
                shown
                    .bundles
                    .iter_mut()
                    .filter(|_| is_sealed)
                    .for_each(|bundle| bundle.value = 0.0);
                (!is_sealed || bid.state != State::Open).then_some(shown)
            };
            Ok(exchange
                .bids
                .values()
                .filter(|bid| request.account.is_empty() || bid.order.account == request.account)
                .filter_map(shown)
                .collect())
        };
        Ok(Response::new(message!(v1::ListBidsResponse {
            bids: self.with(list).await?.map_err(bid_error)?
        })))
    }

    async fn get_market(
        &self,
        request: Request<v1::GetMarketRequest>,
    ) -> Outcome<v1::GetMarketResponse> {
        let (caller, _) = Caller::of(request)?;
        must_read(&caller)?;
        self.with(move |exchange| overview(exchange, &caller)).await.map(Response::new)
    }

    async fn trade(&self, request: Request<v1::TradeRequest>) -> Outcome<v1::TradeResponse> {
        let (caller, request) = Caller::of(request)?;
        caller.must_be_site(&request.site)?;
        let (site, position) = (request.site.clone(), wire::read_position(request)?);
        let trade = move |books: &mut Books| {
            books.exchange.check_account(&site)?;
            books.exchange.report(&site, position);
            let mut tickets = books.exchange.tickets();
            tickets
                .retain(|ticket| [&ticket.holding.buyer, &ticket.holding.seller].contains(&&site));
            let tickets = tickets.into_iter().map(|ticket| {
                wire::ticket(ticket.holding, ticket.nodes, books.until(ticket.until))
            });
            Ok((tickets.collect(), books.next_call()))
        };
        let (tickets, due) = self.with_books(trade).await?.map_err(bid_error)?;
        let pause_seconds = due.saturating_duration_since(Instant::now()).as_secs_f64();
        Ok(Response::new(message!(v1::TradeResponse { tickets, pause_seconds })))
    }
}

#[tonic::async_trait]
impl TestbedService for MarketDaemon {
    async fn reset(&self, request: Request<v1::ResetRequest>) -> Outcome<v1::ResetResponse> {
        let (caller, request) = Caller::of(request)?;
        caller.must_operate_everywhere()?;
        let speedup = speedup(request.speedup)?;
        let reset = self.with_books(move |books| books.reset(speedup)).await?;
        reset.map_err(|error| Status::internal(format!("the data cannot be read: {error}")))?;
        Ok(Response::new(v1::ResetResponse::default()))
    }

    async fn set_cut_off(
        &self,
        _: Request<v1::SetCutOffRequest>,
    ) -> Outcome<v1::SetCutOffResponse> {
        Err(Status::unimplemented("only a site can cut itself off; pause the market"))
    }
}
