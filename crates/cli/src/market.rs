//! `auction`, `economy` and `market`.

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::json;
use sublet_client::v1;
use sublet_proto::message;
use sublet_report::{Report, market as report};

use crate::args::{Artifacts, Market, MarketAddress, Trade};
use crate::failure::Failure;
use crate::operate::{call, serving};
use crate::output::{Output, warn};
use crate::plan::{loader, predicting, stamped};

const AUCTION_BYTES: u64 = 64 << 20;
/// Of the time limit, what is left for reading the file and giving the result.
const MARGIN: f64 = 0.03;

pub async fn run(command: Trade, output: Output) -> Result<(), Failure> {
    match command {
        Trade::Auction { file, time_limit, payments, artifacts } => {
            auction(&file, time_limit, payments == "vickrey", &artifacts, output)
        }
        Trade::Economy { file, settings, seed, artifacts } => {
            let scenario = loader(&settings).for_daemon().load(&file)?;
            artifacts.check()?;
            let terms = scenario.economy.unwrap_or_default();
            let (runs, findings) = predicting(|| sublet_market::economy::simulate(&terms, seed));
            let report = report::economy(
                scenario.name.as_deref().unwrap_or("A simulated economy"),
                &terms,
                &runs,
                &findings,
                seed,
            );
            artifacts.write(&report, &[])?;
            output.show(
                &stamped(json!({ "runs": runs, "findings": findings }), Some(seed), &scenario),
                || &report,
            )
        }
        Trade::Market(command) => market(command, output).await,
    }
}

fn auction(
    file: &Path,
    time_limit: f64,
    vickrey: bool,
    artifacts: &Artifacts,
    output: Output,
) -> Result<(), Failure> {
    let deadline = Instant::now() + Duration::from_secs_f64(time_limit * (1.0 - MARGIN));
    let (name, has_time) = (file.display().to_string(), || Instant::now() < deadline);
    let named = sublet_scenario::read_text(file, AUCTION_BYTES)
        .and_then(|text| sublet_market::auction::read(&text));
    let named = named.map_err(|fault| Failure::input(format!("{name}: {fault}")))?;
    artifacts.check()?;
    let clearing = predicting(|| named.auction.clear(&has_time));
    let displaced =
        vickrey.then(|| predicting(|| named.auction.vickrey(&clearing, &has_time))).flatten();
    let warnings = Vec::from_iter((vickrey && displaced.is_none()).then(|| "Vickrey payments need exact clearings, with and without each winner, so winners pay their bids; with at most 500 bidders, a longer --time-limit may help".to_owned()));
    warn(&warnings);
    let rule = if displaced.is_some() { "vickrey" } else { "pay-as-bid" };
    let payments = displaced.unwrap_or_else(|| named.auction.pay_as_bid(&clearing));
    let winners = named.bidders.iter().zip(&clearing.won).zip(&payments);
    let winners: Vec<_> = winners
        .filter_map(|((bidder, won), payment)| {
            Some(json!({ "bidder": bidder, "bundle": (*won)?, "payment": payment }))
        })
        .collect();
    let report = report::auction(&name, &named, &clearing, &payments);
    artifacts.write(&report, &warnings)?;
    let result = json!({
        "value": clearing.value, "optimal": clearing.optimal, "bound": clearing.bound, "method": clearing.method,
        "payments": rule, "winners": winners, "warnings": warnings, "version": env!("CARGO_PKG_VERSION"),
    });
    output.show(&result, || &report)
}

impl MarketAddress {
    async fn connect(&self) -> Result<sublet_client::Market, Failure> {
        let tls = self.certificates.load()?;
        Ok(sublet_client::Market::connect_lazily(
            serving(&self.market, tls.as_ref()).await?,
            tls.as_ref(),
        )?)
    }
}

pub async fn overview(
    market: &sublet_client::Market,
) -> Result<(v1::GetMarketResponse, Report), sublet_client::Error> {
    let state = call!(market, get_market, v1::GetMarketRequest::default());
    let report =
        report::overview(&state, &call!(market, list_bids, v1::ListBidsRequest::default()).bids);
    Ok((state, report))
}

async fn market(command: Market, output: Output) -> Result<(), Failure> {
    match command {
        Market::Bid { target, workload: (account, workload), bundles, duration: seconds, id } => {
            let id = id.unwrap_or_else(|| {
                format!("{:x}", std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros())
            });
            let bundles = bundles
                .into_iter()
                .map(|(value, nodes)| message!(v1::Bundle { value, nodes }))
                .collect();
            let reply = call!(
                target.connect().await?,
                place_bid,
                message!(v1::PlaceBidRequest { account, id, workload, seconds, bundles })
            );
            output.show(&reply, || report::bids(reply.bid.as_slice()))
        }
        Market::Cancel { target, account, id } => {
            let reply = call!(
                target.connect().await?,
                cancel_bid,
                message!(v1::CancelBidRequest { account, id })
            );
            output.show(&reply, || report::bids(reply.bid.as_slice()))
        }
        Market::Bids { target, account } => {
            let reply = call!(
                target.connect().await?,
                list_bids,
                message!(v1::ListBidsRequest { account: account.unwrap_or_default() })
            );
            output.show(&reply, || report::bids(&reply.bids))
        }
        Market::Status(target) => {
            let (state, report) = overview(&target.connect().await?).await?;
            output.show(&state, || &report)
        }
    }
}
