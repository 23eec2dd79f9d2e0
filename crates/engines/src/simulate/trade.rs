//! A market in the simulator. Each site tells it what its daemon would, whenever that could matter.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};

use sublet_market::{Exchange, Holding, Offer, Position};
use sublet_policy::{self as policy, lendable};

use super::{Micros, micros};
use crate::counts::Counts;
use crate::federation::Federation;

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
    let (pool, spare) = (counts.pool, lendable(counts.policy(seller), counts.supply[seller]));
    let buyers = (0..pool.workloads.len()).filter(|buyer| pool.workloads[*buyer].home != seller);
    policy::offer(&counts.view(seller, &()), &pool.sites[seller].pool.name, spare, buyers)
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

    pub fn hurried_clearings(&self) -> u64 {
        self.exchange.hurried_clearings
    }

    /// Whether a node has become ready, or one that was bought has come or gone, since the last report.
    pub fn has_news(&self, pools: &[Counts<'_>], now: Micros) -> bool {
        self.next_arrival.is_some_and(|arrival| arrival < now) || self.has_moved(pools)
    }

    fn has_moved(&self, pools: &[Counts<'_>]) -> bool {
        self.arrivals.iter().any(|(&[pool, buyer, seller], nodes)| {
            pools[pool].holding(buyer, seller) as usize != nodes.len()
        })
    }

    /// A daemon tells of a node when it arrives. Here that is put off until the next event, so it
    /// must be made up for before a bid that was delivered in time is refunded.
    pub fn report_late_arrivals(&mut self, pools: &[Counts<'_>], now: Micros) {
        while let Some(arrival) = self.next_arrival.filter(|arrival| *arrival < now)
            && !self.has_moved(pools)
            && self.exchange.tickets().iter().any(|ticket| ticket.until <= now)
        {
            self.report(pools, arrival + 1);
        }
    }

    pub fn report(&mut self, pools: &[Counts<'_>], now: Micros) {
        let mut positions = BTreeMap::<&str, Position>::new();
        let mut earlier = std::mem::take(&mut self.arrivals);
        for (place, counts) in pools.iter().enumerate() {
            let (sites, pool) = (&counts.pool.sites, || counts.pool.sites[0].pool.name.clone());
            for (index, site) in sites.iter().enumerate() {
                positions.entry(site.name).or_default().offers.extend(offer(counts, index));
            }
            for (index, workload) in counts.pool.workloads.iter().enumerate() {
                let (home, view) = (&sites[workload.home], counts.view(workload.home, &()));
                let shortage = policy::shortage(&view, index, &home.pool.name, workload.penalty);
                positions.entry(home.name).or_default().shortages.extend(shortage);
                for (site, seller) in
                    sites.iter().enumerate().filter(|(site, _)| counts.bought(index, *site) > 0)
                {
                    let holding = Holding {
                        buyer: home.name.into(),
                        workload: workload.name.into(),
                        seller: seller.name.into(),
                        pool: pool(),
                    };
                    let mut nodes = earlier.remove(&[place, index, site]).unwrap_or_default();
                    let moving = micros(workload.spec.costs.move_time(true, false));
                    nodes.resize(counts.holding(index, site) as usize, now.saturating_add(moving));
                    let ready = nodes.iter().filter(|ready| **ready < now).count() as u32;
                    let offers = &mut positions.entry(seller.name).or_default().offers;
                    if let Some(offer) = offers.iter_mut().find(|offer| offer.pool == holding.pool)
                    {
                        offer.nodes += nodes.len() as u32 - ready;
                    }
                    self.arrivals.insert([place, index, site], nodes);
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
        self.next_arrival =
            self.arrivals.values().flatten().copied().filter(|ready| *ready >= now).min();
        self.exchange.advance(now);
        self.exchange
            .report_all(positions.into_iter().map(|(site, position)| (site.into(), position)));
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
        for ticket in self
            .exchange
            .tickets()
            .iter()
            .filter(|ticket| ticket.holding.pool == pool.sites[0].pool.name)
        {
            let buyer = pool.workloads.iter().position(|workload| {
                workload.name == ticket.holding.workload
                    && pool.sites[workload.home].name == ticket.holding.buyer
            });
            if let Some((buyer, seller)) =
                buyer.zip(pool.sites.iter().position(|site| site.name == ticket.holding.seller))
            {
                let cell = counts.cell(buyer, seller);
                counts.tickets[cell] += ticket.nodes;
            }
        }
    }
}
