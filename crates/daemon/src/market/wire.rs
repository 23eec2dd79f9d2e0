//! Between the market's types and their protobuf form. What comes in is checked here.

use sublet_market::{Bid, Holding, Limit, Offer, Position, Shortage, Ticket};
use sublet_proto::{message, v1};
use sublet_scenario::limits;
use sublet_scenario::units::Micros;
use tonic::Status;

use crate::server::{at_most, invalid, name};

const MOST_TICKETS: usize = 10_000;
const MOST_LIMITS: usize = 2000;

pub(super) fn bid(bid: &Bid, now: Micros) -> v1::Bid {
    let order = bid.order.clone();
    message!(v1::Bid {
        account: order.account,
        id: order.id,
        workload: order.workload,
        seconds: order.seconds,
        bundles: order
            .bundles
            .into_iter()
            .map(|bundle| message!(v1::Bundle { value: bundle.value, nodes: bundle.nodes }))
            .collect(),
        state: bid.state.name(),
        bundle: bid.bundle.map(|index| index as u32),
        credits: bid.credits,
        reason: bid.reason.clone(),
        seconds_left: if bid.state.is_live() {
            bid.until.saturating_sub(now) as f64 / 1e6
        } else {
            0.0
        },
    })
}

pub(super) fn ticket(
    Holding { buyer, workload, seller, pool }: Holding,
    nodes: u32,
    remaining_micros: Micros,
) -> v1::Ticket {
    message!(v1::Ticket { buyer, workload, seller, pool, nodes, remaining_micros })
}

fn amount(field: &str, nodes: u32, price: f64) -> Result<(), Status> {
    match nodes <= limits::DEMAND && (0.0..=limits::NUMBER).contains(&price) {
        true => Ok(()),
        false => Err(invalid(field, "its nodes or its price are out of range")),
    }
}

pub(crate) fn read_tickets(all: Vec<v1::Ticket>) -> Result<Vec<Ticket>, Status> {
    let read = |form: v1::Ticket| {
        amount("tickets", form.nodes, 0.0)?;
        let holding = Holding {
            buyer: name("buyer", form.buyer)?,
            workload: name("workload", form.workload)?,
            seller: name("seller", form.seller)?,
            pool: name("pool", form.pool)?,
        };
        Ok(Ticket { holding, nodes: form.nodes, until: form.remaining_micros })
    };
    at_most("tickets", all, MOST_TICKETS)?.into_iter().map(read).collect()
}

pub(crate) fn position(site: &str, position: Position) -> v1::TradeRequest {
    let shortage = |Shortage { workload, pool, nodes, surplus, idle_at_home, penalty, sellers }| {
        message!(v1::Shortage { workload, pool, nodes, surplus, idle_at_home, penalty, sellers })
    };
    let limits = position.offers.iter().flat_map(|offer| {
        offer.limits.iter().cloned().map(|Limit { buyer, workload, nodes }| {
            let (pool, workload) = (offer.pool.clone(), workload.unwrap_or_default());
            message!(v1::SaleLimit { pool, buyer, workload, nodes })
        })
    });
    message!(v1::TradeRequest {
        site: site.into(),
        limits: limits.take(MOST_LIMITS).collect(),
        reselling: position
            .offers
            .iter()
            .filter(|offer| offer.resells)
            .map(|offer| offer.pool.clone())
            .collect(),
        offers: position
            .offers
            .into_iter()
            .map(|offer| (
                offer.pool,
                message!(v1::MarketOffer {
                    nodes: offer.nodes,
                    reserve_price: offer.reserve_price
                })
            ))
            .collect(),
        shortages: position.shortages.into_iter().map(shortage).collect(),
        workloads: position.workloads,
        holdings: position
            .holdings
            .into_iter()
            .map(|(holding, nodes)| ticket(holding, nodes, 0))
            .collect(),
    })
}

pub(super) fn read_position(request: v1::TradeRequest) -> Result<Position, Status> {
    let reselling = at_most("reselling", request.reselling, limits::POOLS)?;
    let sale_limits = at_most("limits", request.limits, MOST_LIMITS)?;
    let limit = |limit: &v1::SaleLimit| Limit {
        buyer: limit.buyer.clone(),
        workload: Some(limit.workload.clone()).filter(|workload| !workload.is_empty()),
        nodes: limit.nodes,
    };
    let offer = |(pool, offer): (String, v1::MarketOffer)| {
        amount("offers", offer.nodes, offer.reserve_price)?;
        Ok(Offer {
            limits: sale_limits.iter().filter(|limit| limit.pool == pool).map(limit).collect(),
            resells: reselling.contains(&pool),
            pool: name("pool", pool)?,
            nodes: offer.nodes,
            reserve_price: offer.reserve_price,
        })
    };
    let shortage = |short: v1::Shortage| {
        amount("shortages", short.nodes.max(short.surplus).max(short.idle_at_home), short.penalty)?;
        let sellers: std::collections::BTreeSet<String> =
            at_most("sellers", short.sellers, limits::SITES)?
                .into_iter()
                .filter(|seller| *seller != request.site)
                .collect();
        Ok(Shortage {
            workload: name("workload", short.workload)?,
            pool: name("pool", short.pool)?,
            nodes: short.nodes,
            surplus: short.surplus,
            idle_at_home: short.idle_at_home,
            penalty: short.penalty,
            sellers: sellers.into_iter().collect(),
        })
    };
    Ok(Position {
        offers: at_most("offers", request.offers.into_iter().collect(), limits::POOLS)?
            .into_iter()
            .map(offer)
            .collect::<Result<_, Status>>()?,
        shortages: at_most("shortages", request.shortages, limits::WORKLOADS)?
            .into_iter()
            .map(shortage)
            .collect::<Result<_, Status>>()?,
        workloads: request.workloads,
        holdings: read_tickets(request.holdings)?
            .into_iter()
            .map(|ticket| (ticket.holding, ticket.nodes))
            .collect(),
    })
}
