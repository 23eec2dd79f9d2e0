//! A simulated economy of CPU and disk, after G-commerce, under three ways of setting prices.

mod agents;

use rayon::prelude::*;
use serde::Serialize;
use statrs::statistics::Statistics;
use sublet_scenario::Economy;

use self::agents::World;
use crate::prices::{BankOfG, smale};

/// Two price setters behave alike if their prices correlate this well, and their efficiencies are this close.
const ALIKE: [f64; 2] = [0.8, 0.1];
/// A burst decays if the morning's price is this many times the evening's.
const DECAY: f64 = 1.5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pricing {
    Smale,
    BankOfG,
    Auction,
}

/// Pairs are for CPU and then disk. The figures leave out the first day, in which producers have no history.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Run {
    pub pricing: Pricing,
    pub over_demand: bool,
    #[serde(serialize_with = "by_commodity")]
    pub mean_price: [f64; 2],
    /// The mean change in a price from one step to the next, as a share of it.
    pub volatility: f64,
    /// The mean gap between demand and supply at the going prices, as a share of all slots.
    pub distance: f64,
    /// The share of jobs that were started.
    pub consumer_efficiency: f64,
    /// The share of slots that were sold.
    #[serde(serialize_with = "by_commodity")]
    pub producer_efficiency: [f64; 2],
    /// By step. For auctions, the mean of what was paid.
    #[serde(skip)]
    pub prices: Vec<[f64; 2]>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Finding {
    pub claim: &'static str,
    pub held: bool,
    /// Whether G-commerce makes the claim for this case. It makes none of them for over-demand.
    pub claimed: bool,
    pub evidence: String,
}

fn by_commodity<S: serde::Serializer>(pair: &[f64; 2], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(["cpu", "disk"].into_iter().zip(pair))
}

fn run(terms: &Economy, seed: u64, pricing: Pricing, over_demand: bool) -> Run {
    let mut world = World::new(
        terms,
        seed,
        if over_demand { terms.over_demand_consumers } else { terms.consumers },
    );
    let (mut prices, mut banks, mut history) = ([1.0; 2], [1.0; 2].map(BankOfG::new), Vec::new());
    let (mut gaps, mut used, day) =
        (Vec::new(), [Vec::new(), Vec::new()], terms.day_steps as usize);
    for _ in 0..terms.days * terms.day_steps {
        world.advance();
        prices = match pricing {
            Pricing::Smale => {
                smale(prices, |prices| world.poll(prices).map(|[demand, supply]| demand - supply))
            }
            Pricing::BankOfG => [banks[0].price, banks[1].price],
            Pricing::Auction => prices,
        };
        let polled = world.poll(prices);
        banks
            .iter_mut()
            .zip(polled)
            .for_each(|(bank, [demand, supply])| bank.observe(demand, supply));
        match pricing {
            Pricing::Auction => prices = world.auction().unwrap_or(prices),
            _ => world.trade(prices),
        }
        history.push(prices);
        gaps.push(
            (0..2)
                .map(|commodity| {
                    (polled[commodity][0] - polled[commodity][1]).abs() / world.slots(commodity)
                })
                .mean(),
        );
        used.iter_mut().enumerate().for_each(|(commodity, used)| {
            used.push(world.sold(commodity) / world.slots(commodity))
        });
    }
    let changes = history[day..].windows(2).flat_map(|pair| {
        [0, 1].map(|commodity| {
            2.0 * (pair[1][commodity] - pair[0][commodity]).abs()
                / (pair[1][commodity] + pair[0][commodity]).max(1e-12)
        })
    });
    Run {
        pricing,
        over_demand,
        mean_price: [0, 1]
            .map(|commodity| history[day..].iter().map(|prices| prices[commodity]).mean()),
        volatility: changes.mean(),
        distance: gaps[day..].mean(),
        consumer_efficiency: world.share_started(),
        producer_efficiency: used.map(|shares| shares[day..].mean()),
        prices: history,
    }
}

/// Under-demand and then over-demand, each under every pricing, on the same jobs.
pub fn simulate(terms: &Economy, seed: u64) -> (Vec<Run>, Vec<Finding>) {
    let cases = [false, true]
        .map(|over| {
            [Pricing::Smale, Pricing::BankOfG, Pricing::Auction].map(|pricing| (pricing, over))
        })
        .concat();
    let runs: Vec<Run> =
        cases.into_par_iter().map(|(pricing, over)| run(terms, seed, pricing, over)).collect();
    let day = terms.day_steps as usize;
    // What a job pays for a step, hour by hour.
    let hourly = |run: &Run| {
        run.prices[day..]
            .chunks(day / 24)
            .map(|hour| hour.iter().map(|prices| prices[0] + prices[1]).mean())
            .collect::<Vec<_>>()
    };
    let mut findings = Vec::new();
    for (case, [smale, bank, auction]) in
        ["under-demand", "over-demand"].into_iter().zip(runs.as_chunks::<3>().0)
    {
        let claimed = !smale.over_demand;
        findings.push(Finding {
            claim: "commodity prices are steadier than auction prices",
            held: smale.volatility.max(bank.volatility) < auction.volatility,
            claimed,
            evidence: format!(
                "{case}: volatilities of {:.3} and {:.3}, against {:.3}",
                smale.volatility, bank.volatility, auction.volatility
            ),
        });
        let (ours, theirs, apart) = (
            hourly(smale),
            hourly(bank),
            (smale.consumer_efficiency - bank.consumer_efficiency).abs(),
        );
        let correlation = ours.iter().covariance(theirs.iter())
            / (ours.iter().std_dev() * theirs.iter().std_dev());
        findings.push(Finding {
            claim: "the two price setters behave alike",
            held: correlation > ALIKE[0] && apart < ALIKE[1],
            claimed,
            evidence: format!("{case}: hourly prices correlate at {correlation:.2}, and consumers' efficiencies are {apart:.3} apart"),
        });
    }
    let decay = |run: &Run| {
        let part = |from: usize, to: usize| {
            run.prices
                .chunks(day)
                .skip(1)
                .flat_map(|day_prices| &day_prices[from * day / 4..to * day / 4])
                .map(|prices| prices[0] + prices[1])
                .mean()
        };
        part(0, 1) / part(3, 4)
    };
    let [smale, bank] = [decay(&runs[0]), decay(&runs[1])];
    findings.push(Finding {
        claim: "a burst each morning decays",
        held: smale.min(bank) > DECAY,
        claimed: true,
        evidence: format!(
            "under-demand: a day's first quarter costs {smale:.1} and {bank:.1} times its last"
        ),
    });
    let [smale, bank, auction] = [0, 1, 2].map(|run| runs[run].mean_price.iter().sum::<f64>());
    findings.push(Finding {
        claim: "auction prices are higher",
        held: auction > smale.max(bank),
        claimed: true,
        evidence: format!(
            "under-demand: a slot of each kind costs {auction:.2} at auction, against {smale:.2} and {bank:.2}"
        ),
    });
    (runs, findings)
}
