//! Auctions, a live market, and the simulated economy.

use sublet_market::auction::{Clearing, Method, Named};
use sublet_market::economy::{Finding, Pricing, Run};
use sublet_proto::v1;
use sublet_scenario::{Economy, format_seconds};

use crate::plot::{Plot, Series, Shape};
use crate::table::{Table, figure, row};
use crate::{Report, counted};

const MOST_ROWS: usize = 12;
const MOST_POINTS: usize = 600;

/// `payments` are by bidder.
pub fn auction(file: &str, named: &Named, clearing: &Clearing, payments: &[f64]) -> Report {
    let won = || {
        clearing.won.iter().enumerate().filter_map(|(bidder, won)| {
            Some((bidder, (*won)?, &named.auction.bids[bidder][(*won)?]))
        })
    };
    let mut used = vec![0.0; named.resources.len()];
    won()
        .flat_map(|(_, _, choice)| &choice.units)
        .for_each(|(resource, units)| used[*resource] += units);
    let winners = won().map(|(bidder, index, choice)| {
        row![&named.bidders[bidder], index as u64, choice.value, payments[bidder]]
    });
    let resources = named
        .resources
        .iter()
        .zip(used)
        .zip(&named.auction.capacity)
        .map(|((name, used), has)| row![name, used, *has]);
    let how = if clearing.method == Method::DynamicProgramme {
        "the dynamic programme"
    } else {
        "branch and bound"
    };
    let value = (clearing.value * 1e6).round() / 1e6;
    let outcome = match clearing.optimal {
        true => format!("The value is {value}, and {how} has proved that none is greater."),
        false => format!(
            "The best value found within the time limit is {value}. None is greater than {:.2}.",
            clearing.bound + 0.005
        ),
    };
    Report {
        title: format!(
            "Auction of {file}: {} among {}",
            counted(won().count(), "winner"),
            counted(named.bidders.len(), "bidder")
        ),
        tables: vec![
            Table::new("winners", "Winners", &["bidder", "bundle", "value", "payment"], winners),
            Table::new("resources", "Resources", &["resource", "sold", "capacity"], resources),
        ],
        notes: vec![outcome],
        ..Report::default()
    }
}

fn bid_table<'a>(bids: impl Iterator<Item = &'a v1::Bid>) -> Table {
    let rows = bids.map(|bid| {
        let bundles = bid
            .bundles
            .iter()
            .enumerate()
            .filter(|(index, _)| bid.bundle.is_none_or(|won| won as usize == *index));
        let bundles: Vec<String> = bundles
            .map(|(_, bundle)| {
                bundle
                    .nodes
                    .iter()
                    .map(|(name, nodes)| format!("{name}={nodes}"))
                    .collect::<Vec<_>>()
                    .join(",")
            })
            .collect();
        let left = (bid.seconds_left > 0.0).then(|| format_seconds(bid.seconds_left.ceil()));
        row![
            &bid.account,
            &bid.id,
            &bid.workload,
            bundles.join(" or "),
            format_seconds(bid.seconds),
            &bid.state,
            bid.credits as u64,
            left,
            (!bid.reason.is_empty()).then_some(bid.reason.clone())
        ]
    });
    Table::new(
        "bids",
        "Bids and allocations",
        &[
            "site",
            "id",
            "workload",
            "nodes",
            "duration",
            "state",
            "held or paid",
            "time left",
            "reason",
        ],
        rows,
    )
    .tidy()
}

pub fn bids(bids: &[v1::Bid]) -> Report {
    Report {
        title: if bids.is_empty() { "There are no bids.".into() } else { String::new() },
        tables: vec![bid_table(bids.iter())],
        ..Report::default()
    }
}

/// With the latest of the bids and prices.
pub fn overview(market: &v1::GetMarketResponse, bids: &[v1::Bid]) -> Report {
    let accounts = market
        .accounts
        .iter()
        .map(|(name, account)| row![name, account.balance as u64, account.held as u64]);
    let offers =
        market.offers.iter().map(|(name, offer)| row![name, offer.nodes, offer.reserve_price]);

    let prices = market.prices.iter().rev().take(MOST_ROWS).map(|price| {
        row![
            jiff::Timestamp::from_second(price.unix_seconds as i64).ok().map(|run| run.to_string()),
            &price.pool,
            price.price,
            price.offered,
            price.sold
        ]
    });
    Report {
        title: format!(
            "The market clears by {}, next in {}.",
            market.mechanism,
            format_seconds(market.seconds_to_clearing.ceil())
        ),
        tables: vec![
            Table::new("accounts", "Accounts", &["site", "balance", "held"], accounts),
            Table::new("offers", "Offers", &["resource", "nodes", "reserve price"], offers),
            bid_table(bids.iter().rev().take(MOST_ROWS)),
            Table::new(
                "prices",
                "Credits for a node-hour",
                &["time", "pool", "price", "offered", "sold"],
                prices,
            ),
        ],
        ..Report::default()
    }
}

pub fn economy(
    title: &str,
    terms: &Economy,
    runs: &[Run],
    findings: &[Finding],
    seed: u64,
) -> Report {
    let case = |run: &Run| if run.over_demand { "over-demand" } else { "under-demand" };
    let name = |run: &Run| match run.pricing {
        Pricing::Smale => "Smale",
        Pricing::BankOfG => "Bank of G",
        Pricing::Auction => "auctions",
    };
    let rows = runs.iter().map(|run| {
        row![
            case(run),
            name(run),
            run.mean_price[0],
            run.mean_price[1],
            run.volatility,
            run.distance,
            run.consumer_efficiency,
            run.producer_efficiency[0],
            run.producer_efficiency[1]
        ]
    });
    let header = [
        "case",
        "pricing",
        "CPU price",
        "disk price",
        "volatility",
        "distance",
        "jobs started",
        "CPU sold",
        "disk sold",
    ];
    let plot = |run: &Run| {
        let stride = run.prices.len().div_ceil(MOST_POINTS);
        let line = |label, index: usize| {
            Series::line(
                label,
                index,
                run.prices.iter().enumerate().step_by(stride).map(|(step, prices)| {
                    (step as f64 / f64::from(terms.day_steps), prices[index])
                }),
            )
        };
        let file = format!("{}-{}", case(run), name(run).to_lowercase().replace(' ', "-"));
        Plot {
            name: file,
            title: format!("{}, in {}", name(run), case(run)),
            y: "price of a slot for a step",
            shape: Shape::Lines { x: "days".into() },
            series: vec![line("CPU", 0), line("disk", 1)],
        }
    };
    let steps = runs.iter().flat_map(|run| {
        run.prices
            .iter()
            .zip(0_u64..)
            .map(move |(prices, step)| row![case(run), name(run), step, prices[0], prices[1]])
    });
    Report {
        title: title.into(),
        about: vec![format!(
            "{} of each commodity, and {} or {} consumers with {} a day, over {}, with seed {seed}.",
            counted(terms.producers as usize, "producer"),
            terms.consumers,
            terms.over_demand_consumers,
            figure(terms.budget),
            counted(terms.days as usize, "day")
        )],
        tables: vec![
            Table::new("markets", "After the first day", &header, rows),
            Table::new(
                "findings",
                "Findings",
                &["claim", "in G-commerce", "held", "evidence"],
                findings.iter().map(|finding| {
                    let [claimed, held] =
                        [finding.claimed, finding.held].map(|is| if is { "yes" } else { "no" });
                    row![finding.claim, claimed, held, &finding.evidence]
                }),
            ),
        ],
        plots: runs.iter().map(plot).collect(),
        series: vec![Table::new("prices", "", &["case", "pricing", "step", "CPU", "disk"], steps)],
        ..Report::default()
    }
}
