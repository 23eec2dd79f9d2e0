//! The market's daemon, and each site's calls to it.

use std::collections::{BTreeMap, BTreeSet};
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
    /// A testbed's speed-up. With one, sites also call upon each change and clearing, as daemons do.
    pace: Option<f64>,
    /// By site: when its next call is due, or `None` while one is under way.
    calls_due: BTreeMap<usize, Option<Micros>>,
    /// The sites that have changed since their call began.
    changed: BTreeSet<usize>,
}

/// The stages of one site's call, of which it makes one at a time.
pub(super) enum Trade {
    Due,
    Arrives(Box<Position>),
    Answered(Vec<Ticket>),
}

impl Market {
    pub fn new(terms: sublet_scenario::Market) -> Self {
        let (exchange, disk, pace, calls_due, changed) = Default::default();
        Self { terms, exchange, disk, pace, calls_due, changed }
    }

    fn time(&self, now: Micros) -> Micros {
        self.pace.map_or(now, |pace| (now as f64 * pace) as Micros)
    }

    fn real_span(&self, span: Micros) -> Micros {
        self.pace.map_or(span, |pace| (span as f64 / pace).ceil() as Micros)
    }

    /// From one call of a site until its next.
    fn pause(&self, site: usize, now: Micros) -> Micros {
        let usual = micros(self.terms.clear_every) / CALLS_IN_A_CLEARING + 1;
        match self.exchange.as_ref().filter(|_| self.pace.is_some()) {
            Some(_) if self.changed.contains(&site) => 0,
            Some(exchange) if exchange.head.next_clearing > self.time(now) => {
                self.real_span(usual.min(exchange.head.next_clearing - self.time(now)))
            }
            _ => self.real_span(usual),
        }
    }
}

impl World {
    pub fn exchange(&self) -> Option<&Exchange> {
        self.market.as_ref()?.exchange.as_ref()
    }

    /// Before the market starts.
    pub fn pace_market(&mut self, speedup: f64) {
        self.market.iter_mut().for_each(|market| market.pace = Some(speedup));
    }

    pub(super) fn call_market_soon(&mut self, site: usize) {
        let Some(market) = self.market.as_mut().filter(|market| market.pace.is_some()) else {
            return;
        };
        market.changed.insert(site);
        if market.calls_due.get(&site).is_some_and(|due| *due > Some(self.now)) {
            self.call_market_after(0, site);
        }
    }

    fn call_market_after(&mut self, delay: Micros, site: usize) {
        let Some(market) = &mut self.market else { return };
        market.calls_due.insert(site, Some(self.now + delay));
        self.after(delay, Item::Trade { site, life: self.sites[site].life, stage: Trade::Due });
    }

    /// Does nothing if the scenario has no market, or if it runs already.
    pub fn start_market(&mut self) {
        let Some(market) = self.market.as_mut().filter(|market| market.exchange.is_none()) else {
            return;
        };
        let mut exchange = Exchange::open(
            market.terms.clone(),
            market.disk.values().cloned(),
            market.time(self.now),
        );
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
        let now = self.market.as_ref()?.time(self.now);
        let Market { exchange, disk, .. } = self.market.as_mut()?;
        let (exchange, steps) = (exchange.as_mut()?, AtomicU32::new(0));
        exchange.advance(now);
        exchange.clear(&|| steps.fetch_add(1, Ordering::Relaxed) < MOST_SEARCH_STEPS);
        let reply = call(exchange);
        let writes = exchange.take_writes();
        if !writes.is_empty() {
            self.inspector.audit(exchange);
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
        self.call_market_after(0, site);
    }

    pub(super) fn trade(&mut self, site: usize, life: u64, stage: Trade) {
        let (market, name) = (self.sites.len(), self.sites[site].name.clone());
        let next = match stage {
            Trade::Due => {
                let Some(Market { calls_due, changed, .. }) = &mut self.market else { return };
                // A call that was brought forward has taken this one's place.
                if calls_due.entry(site).or_default().take_if(|due| *due <= self.now).is_none() {
                    return;
                }
                changed.remove(&site);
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
            Trade::Answered(mut tickets) => {
                for (ticket, market) in tickets.iter_mut().zip(self.market.iter().cycle()) {
                    ticket.until = market.real_span(ticket.until);
                }
                self.step(site, Event::Command(Command::SetTickets(tickets)), Origin::Nobody);
                None
            }
        };
        let is_lost = self.dice.random_bool(self.weather.loss);
        match next.filter(|(way, _)| !is_lost && !self.cuts.contains(way)) {
            Some((_, stage)) => {
                let delay = self.up_to(self.weather.latency);
                self.after(delay, Item::Trade { site, life, stage });
            }
            None => {
                let pause = self.market.as_ref().map_or(0, |market| market.pause(site, self.now));
                self.call_market_after(pause, site);
            }
        }
    }
}
