//! An auction's file.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_with::rust::maps_duplicate_key_is_error;
use sublet_scenario::{limits, quote, suggest};

use super::{Auction, Choice};

const MOST_RESOURCES: usize = 1000;
const MOST_BUNDLES: usize = 10_000;
const MOST_BIDDERS: usize = 100_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(with = "maps_duplicate_key_is_error")]
    capacity: BTreeMap<String, f64>,
    bids: Vec<Bid>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Bid {
    bidder: String,
    bundles: Vec<Bundle>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Bundle {
    value: f64,
    #[serde(with = "maps_duplicate_key_is_error")]
    units: BTreeMap<String, f64>,
}

#[derive(Debug, Clone)]
pub struct Named {
    pub auction: Auction,
    pub resources: Vec<String>,
    pub bidders: Vec<String>,
}

fn amount(number: f64, place: impl FnOnce() -> String) -> Result<f64, String> {
    match number {
        _ if number < 0.0 => Err(format!("{}: {number} is negative; write zero or more", place())),
        _ if number > limits::NUMBER => {
            Err(format!("{}: {number:e} is over the limit of {:e}", place(), limits::NUMBER))
        }
        _ => Ok(number),
    }
}

/// Gives the first fault, with its place.
pub fn read(text: &str) -> Result<Named, String> {
    let file: File = serde_json::from_str(text).map_err(|error| {
        let rest = text
            .lines()
            .nth(error.line().saturating_sub(1))
            .and_then(|line| line.get(error.column().saturating_sub(2)..))
            .unwrap_or("")
            .to_lowercase();
        let is_no_number = ["nan", "inf"]
            .iter()
            .any(|word| rest.trim_start_matches([' ', ':', '-']).starts_with(word));
        if is_no_number {
            format!("line {}: NaN and infinity are no values; write a number", error.line())
        } else {
            error.to_string().replace("expected f64", "expected a number")
        }
    })?;
    if file.capacity.len() > MOST_RESOURCES
        || file.bids.len() > MOST_BIDDERS
        || file.bids.iter().any(|bid| bid.bundles.len() > MOST_BUNDLES)
    {
        return Err(format!(
            "an auction may have {MOST_RESOURCES} resources, {MOST_BIDDERS} bidders and {MOST_BUNDLES} bundles in a bid; split it"
        ));
    }
    let (resources, mut seen): (Vec<String>, _) =
        (file.capacity.keys().cloned().collect(), BTreeSet::new());
    let capacity = file
        .capacity
        .iter()
        .map(|(name, units)| amount(*units, || format!("the capacity of {}", quote(name))))
        .collect::<Result<_, _>>()?;
    let mut bids = Vec::new();
    for Bid { bidder, bundles } in &file.bids {
        if !seen.insert(bidder) {
            return Err(format!("{} bids twice; list its bundles in one bid", quote(bidder)));
        }
        let choice = |(index, bundle): (usize, &Bundle)| {
            let place = |part: &str| format!("bidder {}, bundle {index}, {part}", quote(bidder));
            let unit = |(name, units): (&String, &f64)| match resources.binary_search(name) {
                Ok(resource) => Ok((resource, amount(*units, || place(&quote(name)))?)),
                Err(_) => Err(format!(
                    "{}: unknown resource {}; {}",
                    place("units"),
                    quote(name),
                    suggest(name, resources.iter().map(String::as_str))
                )),
            };
            Ok(Choice {
                value: amount(bundle.value, || place("value"))?,
                units: bundle.units.iter().map(unit).collect::<Result<_, String>>()?,
            })
        };
        bids.push(bundles.iter().enumerate().map(choice).collect::<Result<_, String>>()?);
    }
    Ok(Named {
        auction: Auction { capacity, bids },
        resources,
        bidders: file.bids.into_iter().map(|bid| bid.bidder).collect(),
    })
}
