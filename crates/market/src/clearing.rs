//! One clearing: who wins which nodes, and at what price.

use std::collections::BTreeMap;

use sublet_scenario::Mechanism;

use crate::auction::{Auction, Choice, Patience};
use crate::exchange::{BID_BYTES, Key};
use crate::prices::BankOfG;
use crate::{Bid, Bundle, Exchange, Micros, Order, PricePoint, Shortage, State, micros};

/// The sellers that a site's own bid names.
const MOST_SELLERS: usize = 6;

/// By `site/pool`: the nodes for sale, and their reserve price.
type Supply = BTreeMap<String, (u32, f64)>;

fn pool_of(resource: &str) -> &str {
    resource.split_once('/').map_or("", |it| it.1)
}

fn node_hours(order: &Order, nodes: u32) -> f64 {
    f64::from(nodes) * order.seconds / 3600.0
}

impl Exchange {
    /// What sites have offered lately, less what has been sold and not yet taken.
    pub fn supply(&self) -> Supply {
        let (mut supply, mut sold) = (Supply::new(), BTreeMap::new());
        self.tickets().into_iter().for_each(|it| *sold.entry(it.holding).or_insert(0) += it.nodes);
        for (site, position) in self.recent() {
            for offer in &position.offers {
                let owed = sold
                    .iter()
                    .filter(|(it, _)| it.seller == *site && it.pool == offer.pool)
                    .map(|(it, nodes)| {
                        nodes.saturating_sub(*position.holdings.get(it).unwrap_or(&0))
                    });
                supply.insert(
                    format!("{site}/{}", offer.pool),
                    (offer.nodes.saturating_sub(owed.sum()), offer.reserve_price),
                );
            }
        }
        supply
    }

    fn recent(&self) -> impl Iterator<Item = (&String, &crate::Position)> {
        let oldest: Micros = self.head.now.saturating_sub(micros(self.terms.clear_every.max(5.0)));
        self.positions
            .iter()
            .filter(move |(_, (time, _))| *time >= oldest)
            .map(|(site, (_, position))| (site, position))
    }

    /// Each node is worth the penalty that it saves, as far as the budget goes.
    fn own_order(&self, site: &str, shortage: &Shortage, supply: &Supply, budget: i64) -> Order {
        let coming = self.live.iter().map(|it| &self.bids[it]).filter(|it| {
            it.state == State::Won
                && it.order.account == site
                && it.order.workload == shortage.workload
        });
        let wanted =
            shortage.nodes.saturating_sub(coming.flat_map(Bid::parts).map(|it| it.2).sum());
        let sellers = shortage
            .sellers
            .iter()
            .filter_map(|seller| supply.get_key_value(&format!("{seller}/{}", shortage.pool)));
        let mut sellers: Vec<_> = sellers.filter(|(_, (nodes, _))| *nodes > 0).collect();
        sellers.sort_by(|a, b| a.1.1.total_cmp(&b.1.1).then(b.1.0.cmp(&a.1.0)));
        sellers.truncate(MOST_SELLERS);
        let mut bundles = Vec::new();
        for size in
            std::iter::successors(Some(wanted), |size| Some(size / 2)).take_while(|size| *size > 0)
        {
            for first in 0..sellers.len() {
                let take = |left: &mut u32, (name, (has, _)): &(&String, &(u32, f64))| {
                    Some(((*name).clone(), *has.min(left)))
                        .filter(|it| it.1 > 0)
                        .inspect(|it| *left -= it.1)
                };
                let nodes: BTreeMap<String, u32> =
                    sellers[first..].iter().chain(&sellers[..first]).scan(size, take).collect();
                let worth = f64::from(nodes.values().sum::<u32>())
                    * shortage.penalty
                    * self.terms.term
                    * self.terms.credits_per_cost;
                let bundle = Bundle { value: worth.floor().min(budget as f64), nodes };
                if !bundles.contains(&bundle)
                    && bundle.nodes.keys().map(|it| it.len() + 12).sum::<usize>() < BID_BYTES / 2
                {
                    bundles.push(bundle);
                }
            }
        }
        Order {
            account: site.into(),
            id: String::new(),
            workload: shortage.workload.clone(),
            seconds: self.terms.term,
            bundles,
        }
    }

    /// Open bids by their numbers, and then the sites' own, which get a number only if they win.
    fn orders(&self, supply: &Supply) -> Vec<(Option<u64>, Order)> {
        let open = self.live.iter().map(|it| &self.bids[it]).filter(|it| it.state == State::Open);
        let mut orders: Vec<_> = open.map(|it| (Some(it.number), it.order.clone())).collect();
        for (site, position) in self.recent() {
            let mut budget = self.available(site);
            for shortage in &position.shortages {
                let order = self.own_order(site, shortage, supply, budget);
                budget -= order.bundles.iter().map(|it| it.value as i64).max().unwrap_or(0);
                orders.extend((!order.bundles.is_empty()).then_some((None, order)));
            }
        }
        orders
    }

    /// Credits for a node-hour, if the owner sells at the price that the mechanism sets.
    fn asking(&self, resource: &str, reserve: f64) -> Option<f64> {
        match self.terms.mechanism {
            Mechanism::Commodity => {
                Some(self.posted.get(pool_of(resource)).map_or(self.terms.price, |it| it.price))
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
            let price = self.asking(resource, supply.get(resource)?.1)? * node_hours(order, *nodes);
            Some((resource.split('/').next()?.to_owned(), (price - 1e-9).ceil().min(1e16) as i64))
        };
        bundle
            .nodes
            .iter()
            .map(part)
            .collect::<Option<BTreeMap<_, _>>>()
            .filter(|parts| parts.values().map(|it| *it as f64).sum::<f64>() <= bundle.value)
    }

    /// For each order, the bundle that it wins and what it pays above that bundle's floor.
    fn decide(
        &self,
        orders: &[(Option<u64>, Order)],
        supply: &Supply,
        go_on: Patience<'_>,
    ) -> Vec<Option<(usize, i64)>> {
        let names: Vec<&String> = supply.keys().collect();
        let choice = |order: &Order, bundle: &Bundle| match self.floor(order, bundle, supply) {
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
            .map(|(_, order)| order.bundles.iter().map(|it| choice(order, it)).collect())
            .collect();
        let auction = Auction { capacity: supply.values().map(|it| it.0.into()).collect(), bids };
        if !matches!(self.terms.mechanism, Mechanism::Vickrey | Mechanism::PayAsBid) {
            return auction.in_turn().into_iter().map(|won| Some((won?, 0))).collect();
        }
        let clearing = auction.clear(go_on);
        let vickrey = (self.terms.mechanism == Mechanism::Vickrey)
            .then(|| auction.vickrey(&clearing, go_on))
            .flatten();
        let pays = |bidder: usize, won: usize| {
            vickrey
                .as_ref()
                .map_or(f64::MAX, |it| it[bidder].round())
                .min(auction.bids[bidder][won].value.floor()) as i64
        };
        let sound = |bidder: usize| {
            clearing.won[bidder].filter(|won| auction.bids[bidder][*won].value > 0.0)
        };
        (0..orders.len()).map(|bidder| sound(bidder).map(|won| (won, pays(bidder, won)))).collect()
    }

    /// Clears, if that is due.
    pub fn clear(&mut self, go_on: Patience<'_>) {
        let now = self.head.now;
        if now < self.head.next_clearing {
            return;
        }
        self.head.next_clearing = now + micros(self.terms.clear_every);
        let supply = self.supply();
        let orders = self.orders(&supply);
        let mut sales = BTreeMap::<String, (f64, f64, u32)>::new();
        for ((number, order), outcome) in orders.iter().zip(self.decide(&orders, &supply, go_on)) {
            let Some((won, premium, mut shares)) = outcome.and_then(|(won, premium)| {
                Some((won, premium, self.floor(order, &order.bundles[won], &supply)?))
            }) else {
                number.inspect(|it| {
                    self.change(*it, |bid| (bid.state, bid.credits) = (State::Lost, 0))
                });
                continue;
            };
            let (nodes, credits) =
                (&order.bundles[won].nodes, premium + shares.values().sum::<i64>());
            let (count, mut left) = (
                nodes.values().sum::<u32>(),
                (premium, nodes.values().map(|it| i128::from(*it)).sum::<i128>()),
            );
            for (share, nodes) in nodes
                .iter()
                .filter_map(|(name, nodes)| Some((name.split('/').next()?, i128::from(*nodes))))
            {
                let part = (i128::from(left.0) * nodes / left.1) as i64;
                left = (left.0 - part, left.1 - nodes);
                shares.entry(share.into()).and_modify(|it| *it += part);
            }
            shares.retain(|_, _| self.terms.mechanism != Mechanism::Committee);
            let sale =
                sales.entry(nodes.keys().next().map_or("", |it| pool_of(it)).into()).or_default();
            *sale = (sale.0 + credits as f64, sale.1 + node_hours(order, count), sale.2 + count);
            let until = now + micros(self.terms.delivery);
            match number {
                Some(number) => self.change(*number, |bid| {
                    *bid = Bid {
                        state: State::Won,
                        bundle: Some(won),
                        credits,
                        shares,
                        until,
                        ..bid.clone()
                    }
                }),
                None => {
                    let number = self.number();
                    let order = Order {
                        id: format!("own.{number}"),
                        bundles: vec![order.bundles[won].clone()],
                        ..order.clone()
                    };
                    self.enter(Bid {
                        number,
                        order,
                        state: State::Won,
                        bundle: Some(0),
                        credits,
                        shares,
                        until,
                    });
                }
            }
        }
        self.note_prices(&orders, &supply, &sales);
    }

    fn note_prices(
        &mut self,
        orders: &[(Option<u64>, Order)],
        supply: &Supply,
        sales: &BTreeMap<String, (f64, f64, u32)>,
    ) {
        for pool in supply.keys().map(|it| pool_of(it)).collect::<std::collections::BTreeSet<_>>() {
            let on_sale = supply
                .iter()
                .filter(|(name, it)| pool_of(name) == pool && self.asking(name, it.1).is_some());
            let (offered, (credits, hours, sold)) = (
                on_sale.map(|(_, it)| it.0).sum::<u32>(),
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
                        .filter(|it| it.nodes.keys().all(|name| pool_of(name) == pool))
                        .map(|it| (it.nodes.values().sum::<u32>(), it.value));
                    sizes
                        .filter(|(nodes, value)| *value >= bank.price * node_hours(order, *nodes))
                        .map(|it| it.0)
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
