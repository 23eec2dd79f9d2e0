//! What sites say of their nodes, and what that means for the bundles that have been won.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use sublet_policy::{Offer, Shortage};
use sublet_scenario::format_seconds;

use crate::exchange::Key;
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

    /// Whether a word of this time still holds at a later one. Sites call at every change, and five times in a clearing.
    fn still_holds(&self, said: Micros, later: Micros) -> bool {
        said >= self.opened && later <= said + 2 * self.patience()
    }

    /// The last time, up to `end`, at which a bid's nodes are known to have been there.
    pub(crate) fn known_until(&self, bid: &Bid, end: Micros) -> Micros {
        bid.vouched.filter(|said| !self.still_holds(*said, end)).map_or(end, |said| said.min(end))
    }

    /// Ends a delivered bid, which pays for the time up to `end` that sites have vouched for.
    pub(crate) fn end(&mut self, number: u64, end: Micros, state: State) {
        let known = self.known_until(&self.bids[&number], end);
        self.change(number, |bid| {
            let unknown = end.min(bid.until).saturating_sub(known) as f64 / 1e6;
            bid.pay_until(known);
            (bid.state, bid.until) = (state, end);
            if unknown > 0.0 {
                let time = format_seconds(unknown.ceil());
                bid.note(&format!(
                    "its last {time} were free, since no site could say that the nodes were there"
                ));
            }
        });
    }

    pub fn report(&mut self, site: &str, position: Position) {
        self.report_all([(site.to_owned(), position)]);
    }

    /// A bundle is paid for once its buyer and all its owners say that it is there. It is over once one says that it is not.
    pub fn report_all(&mut self, positions: impl IntoIterator<Item = (String, Position)>) {
        let (mut counted, now) = (BTreeMap::<Holding, u32>::new(), self.head.now);
        self.positions
            .extend(positions.into_iter().map(|(site, position)| (site, (now, position))));
        let mut numbers = Vec::from_iter(self.live.iter().copied());
        numbers.retain(|number| self.bids[number].state.has_nodes());
        numbers.sort_by_key(|number| self.bids[number].state != State::Delivered);
        // A bid that is not whole comes round again, for the nodes that the others leave.
        let mut turns = VecDeque::from_iter(numbers.into_iter().map(|number| (number, false)));
        while let Some((number, is_last_turn)) = turns.pop_front() {
            let bid = &self.bids[&number];
            let part = |(seller, pool, nodes)| {
                let holding = Self::holding(bid, seller, pool);
                let says = |site: &str| {
                    let (time, position) = self.positions.get(site)?;
                    let all = *position.holdings.get(&holding).unwrap_or(&0);
                    Some((
                        *time,
                        all.saturating_sub(*counted.get(&holding).unwrap_or(&0)).min(nodes),
                    ))
                };
                Part { words: [says(&holding.buyer), says(seller)], holding, nodes }
            };
            let parts = Vec::from_iter(bid.parts().map(part));
            match bid.state {
                State::Won if parts.iter().all(|part| part.agreed() == part.nodes) => {
                    self.deliver(number)
                }
                State::Won if is_last_turn => self.follow_arrival(number, &parts),
                State::Won => {
                    turns.push_back((number, true));
                    continue;
                }
                _ if parts.iter().any(Part::is_denied) => self.end(number, now, State::CutShort),
                _ => {
                    let vouched = parts.iter().map(Part::last_word).min().flatten();
                    self.bids
                        .entry(number)
                        .and_modify(|bid| bid.vouched = vouched.max(bid.vouched));
                }
            }
            for part in parts.into_iter().filter(|_| self.bids[&number].state.has_nodes()) {
                let nodes =
                    if self.bids[&number].state == State::Won { part.agreed() } else { part.nodes };
                *counted.entry(part.holding).or_default() += nodes;
            }
        }
    }

    fn deliver(&mut self, number: u64) {
        let (bid, now) = (&self.bids[&number], self.head.now);
        let last_clearing = self.head.next_clearing.saturating_sub(micros(self.terms.clear_every));
        let until = if bid.is_own() { last_clearing } else { now } + micros(bid.order.seconds);
        let known = self.known_until(bid, now);
        self.change(number, |bid| {
            bid.count_arrived(known);
            // An own bid's time has run since the clearing.
            if bid.is_own() {
                bid.arrived.clear();
            }
            (bid.state, bid.until, bid.vouched) = (State::Delivered, until, Some(now));
        });
    }

    fn follow_arrival(&mut self, number: u64, parts: &[Part]) {
        let (bid, now) = (&self.bids[&number], self.head.now);
        let here = |part: &Part| {
            part.last_word()
                .filter(|said| self.still_holds(*said, now))
                .map_or(0, |_| part.agreed())
        };
        let (here, known) = (Vec::from_iter(parts.iter().map(here)), self.known_until(bid, now));
        let Some(bid) = self.bids.get_mut(&number) else { return };
        bid.count_arrived(known);
        bid.vouched = Some(now);
        bid.arrived.resize(parts.len(), (0, 0.0));
        for ((nodes, _), here) in bid.arrived.iter_mut().zip(here) {
            if std::mem::replace(nodes, here) != here {
                self.dirty.insert(Key::Bid(number));
            }
        }
    }
}

/// What a bid has won from one owner.
struct Part {
    holding: Holding,
    nodes: u32,
    /// When its buyer and its owner last spoke, and how many of the nodes each has.
    words: [Option<(Micros, u32)>; 2],
}

impl Part {
    fn agreed(&self) -> u32 {
        self.words.iter().map(|word| word.map_or(0, |(_, nodes)| nodes)).min().unwrap_or(0)
    }

    fn is_denied(&self) -> bool {
        self.words.iter().flatten().any(|(_, nodes)| *nodes < self.nodes)
    }

    fn last_word(&self) -> Option<Micros> {
        self.words.iter().flatten().map(|(time, _)| *time).max()
    }
}
