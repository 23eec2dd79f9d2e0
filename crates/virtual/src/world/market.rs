//! The market's daemon, and each site's calls to it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};

use rand::RngExt;
use sublet_ledger::{Command, Event, Micros, micros};
use sublet_market::{Exchange, Order, Position, Record, Ticket};

use super::{Item, Origin, World};
use crate::Bug;

/// In place of a time limit, which would make a run depend on the machine.
const MOST_SEARCH_STEPS: u32 = 100_000;
const CALLS_IN_A_CLEARING: Micros = 3;

pub(super) struct Market {
    terms: sublet_scenario::Market,
    exchange: Option<Exchange>,
    disk: BTreeMap<String, Record>,
}

/// The stages of one site's call, of which it makes one at a time.
pub(super) enum Trade {
    Due,
    Arrives(Box<Position>),
    Answered(Vec<Ticket>),
}

impl Market {
    pub fn new(terms: sublet_scenario::Market) -> Self {
        Self { terms, exchange: None, disk: BTreeMap::new() }
    }
}

impl World {
    pub fn exchange(&self) -> Option<&Exchange> {
        self.market.as_ref()?.exchange.as_ref()
    }

    /// Does nothing if the scenario has no market, or if it runs already.
    pub fn start_market(&mut self) {
        let Some(market) = self.market.as_mut().filter(|market| market.exchange.is_none()) else {
            return;
        };
        let mut exchange =
            Exchange::open(market.terms.clone(), market.disk.values().cloned(), self.now);
        self.sites.iter().for_each(|site| exchange.open_account(&site.name));
        market.exchange = Some(exchange);
        self.call_market(|_| ());
    }

    pub fn kill_market(&mut self) {
        self.market.iter_mut().for_each(|market| market.exchange = None);
    }

    /// Nothing more gets from a site to the market, or back.
    pub fn cut_from_market(&mut self, site: &str, is_outbound: bool) {
        let (site, market) = (self.index(site), self.sites.len());
        self.cuts.insert(if is_outbound { (site, market) } else { (market, site) });
    }

    /// Says whether the market took the bid.
    pub fn bid(&mut self, order: Order) -> bool {
        self.call_market(|exchange| exchange.place(order).is_ok()).unwrap_or(false)
    }

    /// The market does what is due, and stores every change before it replies.
    fn call_market<T>(&mut self, call: impl FnOnce(&mut Exchange) -> T) -> Option<T> {
        let Market { exchange, disk, .. } = self.market.as_mut()?;
        let (exchange, steps) = (exchange.as_mut()?, AtomicU32::new(0));
        exchange.advance(self.now);
        exchange.clear(&|| steps.fetch_add(1, Ordering::Relaxed) < MOST_SEARCH_STEPS);
        let reply = call(exchange);
        let writes = exchange.take_writes();
        if !writes.is_empty() {
            self.observer.audit(exchange);
        }
        let is_torn = self.bug == Some(Bug::TornMarketWrite) && self.now > 0;
        for (key, record) in writes.into_iter().skip(is_torn.into()) {
            _ = if let Some(record) = record {
                disk.insert(key, record)
            } else {
                disk.remove(&key)
            };
        }
        Some(reply)
    }

    pub(super) fn start_trading(&mut self, site: usize) {
        if self.market.is_some() {
            self.after(0, Item::Trade { site, life: self.sites[site].life, stage: Trade::Due });
        }
    }

    pub(super) fn trade(&mut self, site: usize, life: u64, stage: Trade) {
        let (market, name) = (self.sites.len(), self.sites[site].name.clone());
        let next = match stage {
            Trade::Due => {
                let position = self.sites[site].ledger.as_ref().map(|ledger| ledger.position());
                position.map(|position| ((site, market), Trade::Arrives(position.into())))
            }
            Trade::Arrives(position) => self.call_market(|exchange| {
                exchange.report(&name, *position);
                let mut tickets = exchange.tickets();
                tickets.iter_mut().for_each(|ticket| {
                    ticket.until = ticket.until.saturating_sub(exchange.head.now)
                });
                ((market, site), Trade::Answered(tickets))
            }),
            Trade::Answered(tickets) => {
                self.step(site, Event::Command(Command::SetTickets(tickets)), Origin::Nobody);
                None
            }
        };
        let is_lost = self.dice.random_bool(self.weather.loss);
        let (delay, stage) = match next.filter(|(way, _)| !is_lost && !self.cuts.contains(way)) {
            Some((_, stage)) => (self.up_to(self.weather.latency), stage),
            None => (
                self.market.as_ref().map_or(0, |market| micros(market.terms.clear_every))
                    / CALLS_IN_A_CLEARING
                    + 1,
                Trade::Due,
            ),
        };
        self.after(delay, Item::Trade { site, life, stage });
    }
}
