//! The bids that the market makes for sites, from their workloads' penalties.

use std::collections::BTreeMap;

use crate::bid::OWN;
use crate::clearing::Supply;
use crate::exchange::BID_BYTES;
use crate::{Bid, Bundle, Exchange, Order, Shortage, State};

/// The sellers that a site's own bid names, beside those whose nodes it holds.
const MOST_SELLERS: usize = 6;

/// By account and workload, and then by `site/pool`: nodes that it holds and must win again.
type Released = BTreeMap<(String, String), BTreeMap<String, u32>>;

impl Exchange {
    /// Ends the own bids that would run out before the next clearing while their nodes are still
    /// needed, and puts those nodes on sale. A buyer that wins them again never loses them.
    pub(crate) fn release_for_renewal(&mut self, supply: &mut Supply) -> Released {
        let position = |site: &str| self.recent().find(|it| it.0 == site).map(|it| it.1);
        let is_due = |bid: &&Bid| {
            let resells = |(seller, pool, _)| {
                position(seller)
                    .is_some_and(|it| it.offers.iter().any(|it| it.pool == pool && it.resells))
            };
            let is_needed = |it: &Shortage| {
                it.workload == bid.order.workload && it.surplus < bid.parts().map(|it| it.2).sum()
            };
            bid.state == State::Delivered
                && bid.until <= self.head.next_clearing
                && bid.order.id.starts_with(OWN)
                && position(&bid.order.account).is_some_and(|it| it.shortages.iter().any(is_needed))
                && bid.parts().all(resells)
        };
        let due: Vec<Bid> =
            self.live.iter().map(|it| &self.bids[it]).filter(is_due).cloned().collect();
        let (mut released, now) = (Released::new(), self.head.now);
        for Bid { number, order, .. } in due {
            self.change(number, |bid| bid.end_early(now, State::Finished));
            let held = released.entry((order.account, order.workload)).or_default();
            for (resource, nodes) in order.bundles.into_iter().flat_map(|it| it.nodes) {
                supply.entry(resource.clone()).and_modify(|it| it.0 += nodes);
                *held.entry(resource).or_default() += nodes;
            }
        }
        released
    }

    pub(crate) fn own_orders(&self, supply: &Supply, released: &Released) -> Vec<Order> {
        let (mut orders, none) = (Vec::new(), BTreeMap::new());
        for (site, position) in self.recent() {
            let mut budget = self.available(site);
            for shortage in &position.shortages {
                let held = released.get(&(site.clone(), shortage.workload.clone()));
                let order = self.own_order(site, shortage, held.unwrap_or(&none), supply, budget);
                budget -= order.bundles.iter().map(|it| it.value as i64).max().unwrap_or(0);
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
        budget: i64,
    ) -> Order {
        let coming = self.live.iter().map(|it| &self.bids[it]).filter(|it| {
            it.state == State::Won
                && it.order.account == site
                && it.order.workload == shortage.workload
        });
        let covered = shortage.surplus + coming.flat_map(Bid::parts).map(|it| it.2).sum::<u32>();
        let wanted = (shortage.nodes + held.values().sum::<u32>()).saturating_sub(covered);
        let sellers = shortage
            .sellers
            .iter()
            .filter_map(|seller| supply.get_key_value(&format!("{seller}/{}", shortage.pool)));
        let sellers = sellers.map(|(name, (nodes, price))| {
            (name, nodes.saturating_sub(*held.get(name).unwrap_or(&0)), price)
        });
        let mut sellers: Vec<_> = sellers.filter(|(_, nodes, _)| *nodes > 0).collect();
        sellers.sort_by(|a, b| a.2.total_cmp(b.2).then(b.1.cmp(&a.1)));
        sellers.truncate(MOST_SELLERS);
        let per_node = shortage.penalty * self.terms.bid_duration * self.terms.credits_per_cost;
        let mut bundles = Vec::new();
        for size in
            std::iter::successors(Some(wanted), |size| Some(size / 2)).take_while(|size| *size > 0)
        {
            for first in 0..sellers.len().max(1) {
                let others =
                    sellers[first..].iter().chain(&sellers[..first]).map(|it| (it.0, &it.1));
                let (mut nodes, mut left) = (BTreeMap::<String, u32>::new(), size);
                for (name, has) in held.iter().chain(others) {
                    let taken = left.min(*has);
                    *nodes.entry(name.clone()).or_default() += taken;
                    left -= taken;
                }
                nodes.retain(|_, taken| *taken > 0);
                let bytes: usize = nodes.keys().map(|it| it.len() + 12).sum();
                let value = (f64::from(size - left) * per_node).floor().min(budget as f64);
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
            seconds: self.terms.bid_duration,
            bundles,
        }
    }
}
