//! One clearing: who wins which nodes, and at what price.

use std::collections::BTreeMap;

use sublet_scenario::Mechanism;

use crate::auction::{Auction, Choice, HasTime};
use crate::bid::OWN;
use crate::exchange::Key;
use crate::prices::BankOfG;
use crate::{Bid, Bundle, Exchange, Micros, Order, PricePoint, State, micros};

const HURRIED: &str =
    "it pays its bid, since the clearing had no time to work out Vickrey's payments";

/// What one pool of one site has for sale.
#[derive(Debug, Clone, Copy)]
pub struct OnSale {
    pub nodes: u32,
    pub reserve_price: f64,
}

/// By `site/pool`.
pub(crate) type Supply = BTreeMap<String, OnSale>;

/// What one clearing has sold of the pools of one name.
#[derive(Clone, Copy, Default)]
struct Sales {
    credits: f64,
    node_hours: f64,
    nodes: u32,
}

fn pool_of(resource: &str) -> &str {
    resource.split_once('/').map_or("", |(_, pool)| pool)
}

fn node_hours(order: &Order, nodes: u32) -> f64 {
    f64::from(nodes) * order.seconds / 3600.0
}

impl Exchange {
    /// What sites have offered lately, less what has been sold and not yet taken.
    pub fn supply(&self) -> Supply {
        let (mut supply, mut sold) = (Supply::new(), BTreeMap::new());
        self.tickets()
            .into_iter()
            .for_each(|ticket| *sold.entry(ticket.holding).or_insert(0) += ticket.nodes);
        for (site, position) in self.recent() {
            for offer in &position.offers {
                let owed = sold
                    .iter()
                    .filter(|(holding, _)| holding.seller == *site && holding.pool == offer.pool)
                    .map(|(holding, nodes)| {
                        nodes.saturating_sub(*position.holdings.get(holding).unwrap_or(&0))
                    });
                supply.insert(
                    format!("{site}/{}", offer.pool),
                    OnSale {
                        nodes: offer.nodes.saturating_sub(owed.sum()),
                        reserve_price: offer.reserve_price,
                    },
                );
            }
        }
        supply
    }

    /// For how long a site's word is recent.
    pub(crate) fn patience(&self) -> Micros {
        micros(self.terms.clear_every.max(5.0))
    }

    pub(crate) fn recent(&self) -> impl Iterator<Item = (&String, &crate::Position)> {
        let oldest: Micros = self.head.now.saturating_sub(self.patience());
        self.positions
            .iter()
            .filter(move |(_, (time, _))| *time >= oldest)
            .map(|(site, (_, position))| (site, position))
    }

    /// The most nodes that the owner of a resource would add to what a workload holds there.
    pub(crate) fn limit(&self, buyer: &str, workload: &str, resource: &str) -> u32 {
        let (seller, pool) = resource.split_once('/').unwrap_or_default();
        let offers =
            self.positions.get(seller).into_iter().flat_map(|(_, position)| &position.offers);
        let limits = offers.filter(|offer| offer.pool == pool).flat_map(|offer| &offer.limits);
        limits
            .filter(|limit| {
                limit.buyer == buyer
                    && limit.workload.as_ref().is_none_or(|limited| limited == workload)
            })
            .fold(u32::MAX, |most, limit| most.min(limit.nodes))
    }

    fn is_vetoed(&self, order: &Order, bundle: &Bundle) -> bool {
        let limit = |resource| self.limit(&order.account, &order.workload, resource);
        bundle.nodes.iter().any(|(resource, nodes)| *nodes > limit(resource))
    }

    /// Credits for a node-hour, if the owner sells at the price that the mechanism sets.
    pub(crate) fn asking(&self, resource: &str, reserve: f64) -> Option<f64> {
        match self.terms.mechanism {
            Mechanism::Commodity => {
                Some(self.posted.get(pool_of(resource)).map_or(self.terms.price, |bank| bank.price))
                    .filter(|price| *price >= reserve)
            }
            Mechanism::Committee => Some(self.terms.price),
            _ => Some(reserve),
        }
    }

    /// By owner, the least that a bundle costs. `None` if some of it is not for sale, or is worth less.
    fn floor(
        &self,
        order: &Order,
        bundle: &Bundle,
        supply: &Supply,
    ) -> Option<BTreeMap<String, i64>> {
        let part = |(resource, nodes): (&String, &u32)| {
            let price = self.asking(resource, supply.get(resource)?.reserve_price)?
                * node_hours(order, *nodes);
            Some((resource.split('/').next()?.to_owned(), (price - 1e-9).ceil().min(1e16) as i64))
        };
        bundle.nodes.iter().map(part).collect::<Option<BTreeMap<_, _>>>().filter(|parts| {
            parts.values().map(|credits| *credits as f64).sum::<f64>() <= bundle.value
        })
    }

    /// For each order, the bundle that it wins and what it pays above that bundle's floor. Then whether
    /// that is its bid only because time ran out.
    fn decide(
        &self,
        orders: &[(Option<u64>, Order)],
        supply: &Supply,
        has_time: HasTime<'_>,
    ) -> (Vec<Option<(usize, i64)>>, bool) {
        let names: Vec<&String> = supply.keys().collect();
        // A site's own order was made within the owners' limits, and may name nodes that it holds.
        let floor = |(number, order): &(Option<u64>, Order), bundle: &Bundle| {
            let is_vetoed = number.is_some() && self.is_vetoed(order, bundle);
            self.floor(order, bundle, supply).filter(|_| !is_vetoed)
        };
        let choice = |order, bundle: &Bundle| match floor(order, bundle) {
            // Under a credit in all, so that a bid of just the floor beats no sale.
            Some(floor) => Choice {
                value: bundle.value - floor.values().sum::<i64>() as f64
                    + 0.5 / orders.len() as f64,
                units: bundle
                    .nodes
                    .iter()
                    .filter_map(|(name, nodes)| {
                        Some((names.binary_search(&name).ok()?, f64::from(*nodes)))
                    })
                    .collect(),
            },
            None => Choice { value: 0.0, units: Vec::new() },
        };
        let bids = orders
            .iter()
            .map(|numbered @ (_, order)| {
                order.bundles.iter().map(|bundle| choice(numbered, bundle)).collect()
            })
            .collect();
        let auction = Auction {
            capacity: supply.values().map(|on_offer| on_offer.nodes.into()).collect(),
            bids,
        };
        if !matches!(self.terms.mechanism, Mechanism::Vickrey | Mechanism::PayAsBid) {
            return (auction.in_turn().into_iter().map(|won| Some((won?, 0))).collect(), false);
        }
        let clearing = auction.clear(has_time);
        let vickrey = (self.terms.mechanism == Mechanism::Vickrey)
            .then(|| auction.vickrey(&clearing, has_time))
            .flatten();
        let pays = |bidder: usize, won: usize| {
            vickrey
                .as_ref()
                .map_or(f64::MAX, |payments| payments[bidder].round())
                .min(auction.bids[bidder][won].value.floor()) as i64
        };
        let sound = |bidder: usize| {
            clearing.won[bidder].filter(|won| auction.bids[bidder][*won].value > 0.0)
        };
        let outcomes =
            (0..orders.len()).map(|bidder| sound(bidder).map(|won| (won, pays(bidder, won))));
        (outcomes.collect(), self.terms.mechanism == Mechanism::Vickrey && vickrey.is_none())
    }

    fn why_lost(&self, order: &Order, supply: &Supply) -> &'static str {
        let is_offered = |bundle: &&Bundle| {
            bundle.nodes.iter().all(|(name, nodes)| {
                supply.get(name).is_some_and(|on_offer| on_offer.nodes >= *nodes)
            })
        };
        let mut allowed =
            order.bundles.iter().filter(|bundle| !self.is_vetoed(order, bundle)).peekable();
        if allowed.peek().is_none() {
            return "an owner's policy would not lend it those nodes";
        }
        let mut offered = allowed.filter(is_offered).peekable();
        if offered.peek().is_none() {
            "too few nodes were on offer"
        } else if offered.all(|bundle| self.floor(order, bundle, supply).is_none()) {
            "it was below the price asked"
        } else {
            "other bids won the nodes"
        }
    }

    /// Clears, if that is due.
    pub fn clear(&mut self, has_time: HasTime<'_>) {
        let now = self.head.now;
        if now < self.head.next_clearing {
            return;
        }
        // One that is late does not put off the next.
        let interval = micros(self.terms.clear_every).max(1);
        self.head.next_clearing = now + interval - (now - self.head.next_clearing) % interval;
        let mut supply = self.supply();
        let ended = self.end_own_bids(&mut supply);
        let open = self
            .live
            .iter()
            .map(|number| &self.bids[number])
            .filter(|bid| bid.state == State::Open);
        // A site's own order gets a number only if it wins.
        let own = self.own_orders(&mut supply, ended).into_iter().map(|order| (None, order));
        let orders: Vec<_> =
            open.map(|bid| (Some(bid.number), bid.order.clone())).chain(own).collect();
        let mut sales = BTreeMap::<String, Sales>::new();
        let (outcomes, is_hurried) = self.decide(&orders, &supply, has_time);
        self.hurried_clearings += u64::from(is_hurried);
        for ((number, order), outcome) in orders.iter().zip(outcomes) {
            let Some((won, premium, mut shares)) = outcome.and_then(|(won, premium)| {
                Some((won, premium, self.floor(order, &order.bundles[won], &supply)?))
            }) else {
                if let Some(number) = number {
                    let reason = self.why_lost(order, &supply).to_owned();
                    self.change(*number, |bid| {
                        (bid.state, bid.credits, bid.reason) = (State::Lost, 0, reason)
                    });
                }
                continue;
            };
            let (nodes, credits) =
                (&order.bundles[won].nodes, premium + shares.values().sum::<i64>());
            let count = nodes.values().sum::<u32>();
            let mut premium_left = premium;
            let mut nodes_left: i128 = nodes.values().map(|count| i128::from(*count)).sum();
            for (seller, nodes) in nodes
                .iter()
                .filter_map(|(name, nodes)| Some((name.split('/').next()?, i128::from(*nodes))))
            {
                let part = (i128::from(premium_left) * nodes / nodes_left) as i64;
                premium_left -= part;
                nodes_left -= nodes;
                shares.entry(seller.into()).and_modify(|total| *total += part);
            }
            shares.retain(|_, _| self.terms.mechanism != Mechanism::Committee);
            let sale = sales
                .entry(nodes.keys().next().map_or("", |resource| pool_of(resource)).into())
                .or_default();
            sale.credits += credits as f64;
            sale.node_hours += node_hours(order, count);
            sale.nodes += count;
            let until = now + micros(self.terms.deliver_within);
            let reason = if is_hurried { HURRIED.into() } else { String::new() };
            let win = |bundle: usize, bid: Bid| Bid {
                state: State::Won,
                bundle: Some(bundle),
                credits,
                shares,
                until,
                reason,
                ..bid
            };
            match number {
                Some(number) => self.change(*number, |bid| *bid = win(won, bid.clone())),
                None => {
                    let number = self.number();
                    let order = Order {
                        account: order.account.clone(),
                        id: format!("{OWN}{number}"),
                        workload: order.workload.clone(),
                        seconds: order.seconds,
                        bundles: vec![order.bundles[won].clone()],
                    };
                    self.enter(win(0, Bid::open(number, order, 0, until)));
                }
            }
        }
        // So that a crash forgets no more than one interval of what sites have vouched for.
        self.dirty.extend(self.live.iter().copied().map(Key::Bid));
        self.note_prices(&orders, &supply, &sales);
    }

    fn note_prices(
        &mut self,
        orders: &[(Option<u64>, Order)],
        supply: &Supply,
        sales: &BTreeMap<String, Sales>,
    ) {
        for pool in supply
            .keys()
            .map(|resource| pool_of(resource))
            .collect::<std::collections::BTreeSet<_>>()
        {
            let on_sale = supply.iter().filter(|(name, on_offer)| {
                pool_of(name) == pool && self.asking(name, on_offer.reserve_price).is_some()
            });
            let (offered, Sales { credits, node_hours: hours, nodes: sold }) = (
                on_sale.map(|(_, on_offer)| on_offer.nodes).sum::<u32>(),
                sales.get(pool).copied().unwrap_or_default(),
            );
            let mut price = (sold > 0).then(|| credits / hours);
            if self.terms.mechanism == Mechanism::Commodity {
                let bank = self
                    .posted
                    .entry(pool.into())
                    .or_insert_with(|| BankOfG::new(self.terms.price));
                let wanted = |order: &Order| {
                    let sizes = order
                        .bundles
                        .iter()
                        .filter(|bundle| bundle.nodes.keys().all(|name| pool_of(name) == pool))
                        .map(|bundle| (bundle.nodes.values().sum::<u32>(), bundle.value));
                    sizes
                        .filter(|(nodes, value)| *value >= bank.price * node_hours(order, *nodes))
                        .map(|(nodes, _)| nodes)
                        .max()
                        .unwrap_or(0)
                };
                let demand: f64 = orders.iter().map(|(_, order)| f64::from(wanted(order))).sum();
                price = Some(bank.price);
                bank.observe(demand, offered.into());
                self.dirty.insert(Key::Posted(pool.into()));
            }
            if let Some(price) = price {
                let number = self.number();
                self.prices.insert(
                    number,
                    PricePoint { time: self.head.now, pool: pool.into(), price, offered, sold },
                );
                self.dirty.insert(Key::Price(number));
            }
        }
    }
}
