//! What sites say of their nodes, and what that means for the bundles that have been won.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sublet_policy::{Offer, Shortage};

use crate::{Bid, Exchange, Micros, State, micros};

/// One workload's nodes at one owner.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Holding {
    pub buyer: String,
    pub workload: String,
    pub seller: String,
    pub pool: String,
}

/// All that a site tells the market.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Position {
    pub offers: Vec<Offer>,
    pub shortages: Vec<Shortage>,
    /// By workload, its pool.
    pub workloads: BTreeMap<String, String>,
    /// The ready nodes that it has lent or borrowed.
    pub holdings: BTreeMap<Holding, u32>,
}

/// Lets a workload hold nodes at an owner.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub holding: Holding,
    pub nodes: u32,
    pub until: Micros,
}

impl Exchange {
    fn holding(bid: &Bid, seller: &str, pool: &str) -> Holding {
        Holding {
            buyer: bid.order.account.clone(),
            workload: bid.order.workload.clone(),
            seller: seller.into(),
            pool: pool.into(),
        }
    }

    pub fn tickets(&self) -> Vec<Ticket> {
        let bids =
            self.live.iter().map(|number| &self.bids[number]).filter(|bid| bid.state.has_nodes());
        bids.flat_map(|bid| {
            bid.parts().map(|(seller, pool, nodes)| Ticket {
                holding: Self::holding(bid, seller, pool),
                nodes,
                until: self.expiry(bid),
            })
        })
        .collect()
    }

    /// A bundle is paid for once its buyer and all its owners say that it is there. It is over once one says that it is not.
    pub fn report(&mut self, site: &str, position: Position) {
        self.positions.insert(site.to_owned(), (self.head.now, position));
        let (mut counted, now) = (BTreeMap::<Holding, u32>::new(), self.head.now);
        let mut numbers: Vec<u64> = self
            .live
            .iter()
            .copied()
            .filter(|number| self.bids[number].state.has_nodes())
            .collect();
        numbers.sort_by_key(|number| self.bids[number].state != State::Delivered);
        for number in numbers {
            let bid = &self.bids[&number];
            let parts: Vec<(Holding, u32)> = bid
                .parts()
                .map(|(seller, pool, nodes)| (Self::holding(bid, seller, pool), nodes))
                .collect();
            let says = |site: &str, (holding, nodes): &(Holding, u32)| {
                Some(
                    *self.positions.get(site)?.1.holdings.get(holding).unwrap_or(&0)
                        >= counted.get(holding).unwrap_or(&0) + nodes,
                )
            };
            let words: Vec<Option<bool>> = parts
                .iter()
                .flat_map(|part| [says(&part.0.buyer, part), says(&part.0.seller, part)])
                .collect();
            let last_clearing =
                self.head.next_clearing.saturating_sub(micros(self.terms.clear_every));
            let until = if bid.is_own() { last_clearing } else { now } + micros(bid.order.seconds);
            match bid.state {
                State::Won if words.iter().all(|word| *word == Some(true)) => {
                    self.change(number, |bid| (bid.state, bid.until) = (State::Delivered, until))
                }
                State::Delivered if words.contains(&Some(false)) => {
                    self.change(number, |bid| bid.end_early(now, State::CutShort))
                }
                _ => {}
            }
            if self.bids[&number].state == State::Delivered {
                parts
                    .into_iter()
                    .for_each(|(holding, nodes)| *counted.entry(holding).or_default() += nodes);
            }
        }
    }
}
