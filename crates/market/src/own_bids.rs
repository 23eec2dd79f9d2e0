//! The bids that the market makes for sites, from their workloads' penalties.

use std::collections::BTreeMap;

use crate::clearing::Supply;
use crate::orders::BID_BYTES;
use crate::{Bid, Bundle, Exchange, Order, Shortage, State, micros};

/// The sellers that a site's own bid names, beside those whose nodes it holds.
const MOST_SELLERS: usize = 6;

/// The nodes of the own bids that a clearing has ended. Sites have yet to hear of it.
#[derive(Default)]
pub(crate) struct Ended {
    /// By account and workload, and then by `site/pool`: those that are on sale again.
    resold: BTreeMap<(String, String), BTreeMap<String, u32>>,
    /// By account and workload: those that their owners take back.
    lost: BTreeMap<(String, String), u32>,
    /// The same nodes, by `site/pool`.
    coming_home: BTreeMap<String, u32>,
}

/// A pool that an own bid names.
struct Seller<'a> {
    /// As `site/pool`.
    resource: &'a String,
    /// The most that the buyer could add there.
    nodes: u32,
    reserve_price: f64,
}

/// The credits for one workload's bid.
#[derive(Clone, Copy)]
struct Budget {
    /// All that its site has left.
    free: f64,
    /// Its part of that, in proportion to what the site's workloads lose by being short.
    share: f64,
}

impl Budget {
    /// How many of these nodes to bid for, and with how much. Spread too thin, it would win none.
    fn spread(self, nodes: u32, price: f64) -> (u32, f64) {
        let credits = self.share.max(price).min(self.free);
        (if price > 0.0 { nodes.min((credits / price) as u32) } else { nodes }, credits)
    }
}

impl Exchange {
    /// Ends the own bids that would run out before the next clearing, and puts their nodes on
    /// sale. A buyer that wins them again never loses them.
    pub(crate) fn end_own_bids(&mut self, supply: &mut Supply) -> Ended {
        let is_due = |bid: &&Bid| {
            bid.is_own() && bid.state == State::Delivered && bid.until < self.head.next_clearing
        };
        let due: Vec<Bid> =
            self.live.iter().map(|number| &self.bids[number]).filter(is_due).cloned().collect();
        let (mut ended, now) = (Ended::default(), self.head.now);
        for bid in due {
            self.end(bid.number, now, State::Finished);
            for (seller, pool, nodes) in bid.parts() {
                let buyer = (bid.order.account.clone(), bid.order.workload.clone());
                let resource = format!("{seller}/{pool}");
                let mut offers = self
                    .recent()
                    .filter(|(site, _)| *site == seller)
                    .flat_map(|(_, position)| &position.offers);
                if offers.any(|offer| offer.pool == pool && offer.resells) {
                    supply.entry(resource.clone()).and_modify(|on_offer| on_offer.nodes += nodes);
                    *ended.resold.entry(buyer).or_default().entry(resource).or_default() += nodes;
                } else {
                    *ended.lost.entry(buyer).or_default() += nodes;
                    *ended.coming_home.entry(resource).or_default() += nodes;
                }
            }
        }
        ended
    }

    /// Each shortage as it will be without the nodes that have `ended`. Idle nodes that must make
    /// up for those are taken off sale.
    fn shortages_after(&self, ended: &mut Ended, supply: &mut Supply) -> Vec<(&String, Shortage)> {
        let (mut all, mut claimed) = (Vec::new(), BTreeMap::<String, u32>::new());
        for (site, position) in self.recent() {
            for shortage in &position.shortages {
                let buyer = (site.clone(), shortage.workload.clone());
                let resold: u32 =
                    ended.resold.get(&buyer).into_iter().flat_map(BTreeMap::values).sum();
                let gone = resold + ended.lost.get(&buyer).unwrap_or(&0);
                let coming = self.live.iter().map(|number| &self.bids[number]).filter(|bid| {
                    bid.state == State::Won
                        && (&bid.order.account, &bid.order.workload) == (site, &shortage.workload)
                });
                let coming: u32 = coming.flat_map(Bid::parts).map(|(_, _, nodes)| nodes).sum();
                let mut nodes = (shortage.nodes + gone).saturating_sub(shortage.surplus + coming);

                let home = format!("{site}/{}", shortage.pool);
                let returning = ended.coming_home.entry(home.clone()).or_default();
                let returned = nodes.min(*returning);
                let claimed = claimed.entry(home.clone()).or_default();
                let idle = (nodes - returned).min(shortage.idle_at_home.saturating_sub(*claimed));
                (*returning, *claimed) = (*returning - returned, *claimed + idle);
                supply
                    .entry(home)
                    .and_modify(|on_offer| on_offer.nodes = on_offer.nodes.saturating_sub(idle));
                nodes -= returned + idle;
                all.push((site, Shortage { nodes, ..shortage.clone() }));
            }
        }
        all
    }

    pub(crate) fn own_orders(&self, supply: &mut Supply, mut ended: Ended) -> Vec<Order> {
        let (mut orders, mut all) = (Vec::new(), self.shortages_after(&mut ended, supply));
        all.sort_by(|(site, shortage), (other_site, other)| {
            site.cmp(other_site).then(other.penalty.total_cmp(&shortage.penalty))
        });
        let loss =
            |(_, shortage): &(&String, Shortage)| shortage.penalty * f64::from(shortage.nodes);
        for of_site in all.chunk_by(|(site, _), (next, _)| site == next) {
            let mut free = self.available(of_site[0].0) as f64;
            for (index, need @ (site, shortage)) in of_site.iter().enumerate() {
                let share = loss(need) / of_site[index..].iter().map(loss).sum::<f64>();
                let budget = Budget { free, share: (free * share).floor().min(free) };
                let held = ended.resold.remove(&((*site).clone(), shortage.workload.clone()));
                let order =
                    self.own_order(site, shortage, &held.unwrap_or_default(), supply, budget);
                free -= order.bundles.iter().map(|bundle| bundle.value).fold(0.0, f64::max);
                orders.extend((!order.bundles.is_empty()).then_some(order));
            }
        }
        orders
    }

    /// Each node is worth the penalty that it saves, as far as the budget goes. Every bundle begins
    /// with the nodes that are `held`, since any others cost a move.
    fn own_order(
        &self,
        site: &str,
        shortage: &Shortage,
        held: &BTreeMap<String, u32>,
        supply: &Supply,
        budget: Budget,
    ) -> Order {
        let sellers = shortage
            .sellers
            .iter()
            .filter_map(|seller| supply.get_key_value(&format!("{seller}/{}", shortage.pool)));
        let sellers = sellers.map(|(name, on_sale)| {
            let more = on_sale.nodes.saturating_sub(*held.get(name).unwrap_or(&0));
            let nodes = more.min(self.limit(site, &shortage.workload, name));
            Seller { resource: name, nodes, reserve_price: on_sale.reserve_price }
        });
        let mut sellers: Vec<_> = sellers.filter(|seller| seller.nodes > 0).collect();
        sellers.sort_by(|a, b| {
            a.reserve_price.total_cmp(&b.reserve_price).then(b.nodes.cmp(&a.nodes))
        });
        sellers.truncate(MOST_SELLERS);
        let clearings =
            micros(self.terms.bid_duration).div_ceil(micros(self.terms.clear_every).max(1));
        let seconds = (clearings.max(1) * micros(self.terms.clear_every)) as f64 / 1e6;
        let prices = (sellers.iter().map(|seller| seller.resource).chain(held.keys()))
            .filter_map(|name| self.asking(name, supply.get(name)?.reserve_price));
        let cheapest = (prices.fold(f64::MAX, f64::min) / 3600.0 * seconds - 1e-9).ceil();
        let on_sale = held.values().chain(sellers.iter().map(|seller| &seller.nodes));
        let on_sale = on_sale.fold(0, |sum, nodes| nodes.saturating_add(sum));
        let (most, credits) = budget.spread(shortage.nodes.min(on_sale), cheapest);
        let worth = shortage.penalty * seconds * self.terms.credits_per_cost;
        let mut bundles = Vec::new();
        for size in
            std::iter::successors(Some(most), |size| Some(size / 2)).take_while(|size| *size > 0)
        {
            for first in 0..sellers.len().max(1) {
                let others = sellers[first..]
                    .iter()
                    .chain(&sellers[..first])
                    .map(|seller| (seller.resource, &seller.nodes));
                let (mut nodes, mut left) = (BTreeMap::<String, u32>::new(), size);
                for (name, has) in held.iter().chain(others) {
                    let taken = left.min(*has);
                    *nodes.entry(name.clone()).or_default() += taken;
                    left -= taken;
                }
                nodes.retain(|_, taken| *taken > 0);
                let bytes: usize = nodes.keys().map(|resource| resource.len() + 12).sum();
                let size = f64::from(size - left);
                let value = (size * worth).min(credits * size / f64::from(most)).floor();
                let bundle = Bundle { value, nodes };
                if (1..BID_BYTES / 2).contains(&bytes) && !bundles.contains(&bundle) {
                    bundles.push(bundle);
                }
            }
        }
        Order {
            account: site.into(),
            id: String::new(),
            workload: shortage.workload.clone(),
            seconds,
            bundles,
        }
    }
}
