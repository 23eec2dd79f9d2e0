//! A market in the simulator. Each site tells it what its daemon would, whenever that could matter.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};

use sublet_market::{Exchange, Holding, Limit, Offer, Position, Shortage};
use sublet_policy::{lendable, rules_limit_buyer, rules_limit_offer};

use super::{Micros, micros};
use crate::counts::Counts;
use crate::federation::{Federation, Workload};

/// In place of a time limit, which would make a run depend on the machine.
const MOST_SEARCH_STEPS: u32 = 100_000;

pub(super) struct Trading {
    exchange: Exchange,
    /// By pool, buyer and seller: when each node that it holds under a ticket is ready.
    arrivals: BTreeMap<[usize; 3], Vec<Micros>>,
    /// The first of them that the market has not heard of.
    next_arrival: Option<Micros>,
}

fn offer(counts: &Counts<'_>, seller: usize) -> Option<Offer> {
    let (pool, policy) = (counts.pool.sites[seller].pool, counts.policy(seller));
    let (reserve_price, spare) =
        (pool.policy.reserve_price?, lendable(policy, counts.supply[seller]));
    let buyers = || counts.pool.workloads.iter().enumerate().filter(|(_, it)| it.home != seller);
    let facts = |(at, buyer): (usize, &Workload<'_>)| counts.facts(seller, at, buyer.home);
    let limit = |it @ (_, buyer): (usize, &Workload<'_>)| {
        Some(Limit {
            nodes: rules_limit_buyer(policy, spare, || facts(it))?,
            buyer: counts.pool.sites[buyer.home].name.into(),
            workload: Some(buyer.name.into()),
        })
    };
    Some(Offer {
        pool: pool.name.clone(),
        nodes: rules_limit_offer(policy, spare, buyers().map(facts)),
        limits: buyers().filter_map(limit).collect(),
        reserve_price,
        resells: !counts.short.ones().any(|it| counts.pool.workloads[it].home == seller),
    })
}

impl Trading {
    pub fn new(federation: &Federation<'_>) -> Option<Self> {
        let mut exchange = Exchange::open(federation.scenario.market.clone()?, [], 0);
        federation.scenario.sites.iter().for_each(|site| exchange.open_account(&site.name));
        Some(Self { exchange, arrivals: BTreeMap::new(), next_arrival: None })
    }

    pub fn next_clearing(&self) -> Micros {
        self.exchange.head.next_clearing
    }

    /// Whether a node has become ready, or one that was bought has come or gone, since the last report.
    pub fn has_news(&self, pools: &[Counts<'_>], now: Micros) -> bool {
        self.next_arrival.is_some_and(|it| it < now)
            || self.arrivals.iter().any(|(&[pool, buyer, seller], nodes)| {
                pools[pool].holding(buyer, seller) as usize != nodes.len()
            })
    }

    pub fn report(&mut self, pools: &[Counts<'_>], now: Micros) {
        let mut positions = BTreeMap::<&str, Position>::new();
        let mut earlier = std::mem::take(&mut self.arrivals);
        for (place, counts) in pools.iter().enumerate() {
            let (sites, pool) = (&counts.pool.sites, || counts.pool.sites[0].pool.name.clone());
            for (at, site) in sites.iter().enumerate() {
                positions.entry(site.name).or_default().offers.extend(offer(counts, at));
            }
            for (at, workload) in counts.pool.workloads.iter().enumerate() {
                let (home, nodes) =
                    (&sites[workload.home], counts.demand[at].saturating_sub(counts.held[at]));
                let nodes = if counts.has_room(at) { nodes } else { 0 };
                let idle_at_home = if workload.fits(workload.home) {
                    counts.supply[workload.home].idle
                } else {
                    0
                };
                if nodes > 0 || counts.borrowed[at] > 0 {
                    let takes = |it: &&usize| {
                        workload.fits(**it)
                            && counts.policy(**it).donate_threshold <= workload.priority
                    };
                    let sellers = home
                        .lenders
                        .iter()
                        .filter(takes)
                        .map(|it| sites[*it].name.to_owned())
                        .collect();
                    positions.entry(home.name).or_default().shortages.push(Shortage {
                        workload: workload.name.into(),
                        pool: pool(),
                        nodes,
                        surplus: counts.held[at].saturating_sub(counts.demand[at]),
                        idle_at_home,
                        penalty: workload.penalty,
                        sellers,
                    });
                }
                for (site, seller) in
                    sites.iter().enumerate().filter(|(site, _)| counts.bought(at, *site) > 0)
                {
                    let holding = Holding {
                        buyer: home.name.into(),
                        workload: workload.name.into(),
                        seller: seller.name.into(),
                        pool: pool(),
                    };
                    let mut nodes = earlier.remove(&[place, at, site]).unwrap_or_default();
                    let moving = micros(workload.spec.costs.move_time(true, false));
                    nodes.resize(counts.holding(at, site) as usize, now.saturating_add(moving));
                    let ready = nodes.iter().filter(|it| **it < now).count() as u32;
                    let offers = &mut positions.entry(seller.name).or_default().offers;
                    if let Some(offer) = offers.iter_mut().find(|it| it.pool == holding.pool) {
                        offer.nodes += nodes.len() as u32 - ready;
                    }
                    self.arrivals.insert([place, at, site], nodes);
                    [home.name, seller.name].into_iter().for_each(|name| {
                        _ = positions
                            .entry(name)
                            .or_default()
                            .holdings
                            .insert(holding.clone(), ready)
                    });
                }
            }
        }
        self.next_arrival = self.arrivals.values().flatten().copied().filter(|it| *it >= now).min();
        self.exchange.advance(now);
        positions.into_iter().for_each(|(site, position)| self.exchange.report(site, position));
    }

    pub fn clear(&mut self) {
        let steps = AtomicU32::new(0);
        self.exchange.clear(&|| steps.fetch_add(1, Ordering::Relaxed) < MOST_SEARCH_STEPS);
        self.exchange.take_writes();
    }

    /// Brings a pool's tickets into line with the market's.
    pub fn issue(&self, counts: &mut Counts<'_>) {
        let pool = counts.pool;
        counts.tickets.fill(0);
        for ticket in
            self.exchange.tickets().iter().filter(|it| it.holding.pool == pool.sites[0].pool.name)
        {
            let buyer = pool.workloads.iter().position(|it| {
                it.name == ticket.holding.workload
                    && pool.sites[it.home].name == ticket.holding.buyer
            });
            if let Some((buyer, seller)) =
                buyer.zip(pool.sites.iter().position(|it| it.name == ticket.holding.seller))
            {
                let cell = counts.cell(buyer, seller);
                counts.tickets[cell] += ticket.nodes;
            }
        }
    }
}
