//! The market as a state machine: its accounts and its bids.
//!
//! Invariant: the balances and the treasury sum to zero, since only `transfer` changes one. An account's
//! hold is just what its bids and its sales have on hold, and never passes its balance.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sublet_scenario::Market;

use crate::prices::BankOfG;
use crate::{Bid, Micros, Position, State, micros};

/// Of the prices, and of the placed bids that are over.
const KEPT: usize = 1000;
/// Counted apart, so that a stream of them cannot make the market forget a placed bid's id.
const KEPT_OWN_BIDS: usize = 200;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    /// With what is on hold.
    pub balance: i64,
    pub held: i64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PricePoint {
    pub time: Micros,
    pub pool: String,
    /// Credits for a node-hour: posted, or the mean of what was paid.
    pub price: f64,
    pub offered: u32,
    pub sold: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub now: Micros,
    pub next_clearing: Micros,
    pub next_renewal: Micros,
    /// Where allowances come from, and where taxes go.
    pub treasury: i64,
    pub numbered: u64,
}

/// As JSON, the stored format: a new field needs a default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Head(Head),
    Account(String, Account),
    Bid(Bid),
    Price(u64, PricePoint),
    Posted(String, BankOfG),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    Account(String),
    Bid(u64),
    Price(u64),
    Posted(String),
}

#[derive(Debug, Clone)]
pub struct Exchange {
    pub terms: Market,
    pub head: Head,
    pub accounts: BTreeMap<String, Account>,
    pub bids: BTreeMap<u64, Bid>,
    pub prices: BTreeMap<u64, PricePoint>,
    pub(crate) posted: BTreeMap<String, BankOfG>,
    /// By site, with when it came. Not stored: sites say it again.
    pub positions: BTreeMap<String, (Micros, Position)>,
    /// Bids that are open or have nodes.
    pub(crate) live: BTreeSet<u64>,
    pub(crate) dirty: BTreeSet<Key>,
    stored_head: Head,
    /// What sites said before this time, they have had no way to take back.
    pub(crate) opened: Micros,
    /// Since then: the clearings that had no time to work out Vickrey's payments.
    pub hurried_clearings: u64,
}

impl Exchange {
    pub fn open(terms: Market, records: impl IntoIterator<Item = Record>, now: Micros) -> Self {
        let head = Head {
            now,
            next_clearing: now + micros(terms.clear_every),
            next_renewal: now + micros(terms.allowance_every),
            ..Head::default()
        };
        let (accounts, bids, prices, posted, positions, live, dirty, stored_head) =
            Default::default();
        let mut exchange = Self {
            terms,
            head: head.clone(),
            accounts,
            bids,
            prices,
            posted,
            positions,
            live,
            dirty,
            stored_head,
            opened: now,
            hurried_clearings: 0,
        };
        for record in records {
            match record {
                Record::Head(head) => exchange.head = head,
                Record::Account(name, account) => _ = exchange.accounts.insert(name, account),
                Record::Bid(bid) => _ = exchange.bids.insert(bid.number, bid),
                Record::Price(number, point) => _ = exchange.prices.insert(number, point),
                Record::Posted(pool, bank) => _ = exchange.posted.insert(pool, bank),
            }
        }
        exchange.live = exchange
            .bids
            .values()
            .filter(|bid| bid.state.is_live())
            .map(|bid| bid.number)
            .collect();
        // Sites get a whole interval in which to offer again.
        (exchange.head.next_clearing, exchange.head.next_renewal) =
            (head.next_clearing, exchange.head.next_renewal.min(head.next_renewal));
        exchange
    }

    /// Everything that has changed since the last call, to be stored together. `None` deletes.
    pub fn take_writes(&mut self) -> Vec<(String, Option<Record>)> {
        let write = |key| match key {
            Key::Account(name) => (
                format!("account/{name}"),
                self.accounts.get(&name).map(|account| Record::Account(name, *account)),
            ),
            Key::Bid(number) => {
                (format!("bid/{number}"), self.bids.get(&number).cloned().map(Record::Bid))
            }
            Key::Price(number) => (
                format!("price/{number}"),
                self.prices.get(&number).map(|point| Record::Price(number, point.clone())),
            ),
            Key::Posted(pool) => (
                format!("posted/{pool}"),
                self.posted.get(&pool).map(|bank| Record::Posted(pool, bank.clone())),
            ),
        };
        let mut writes: Vec<_> = std::mem::take(&mut self.dirty).into_iter().map(write).collect();
        if !writes.is_empty() || self.head.next_renewal != self.stored_head.next_renewal {
            self.stored_head = self.head.clone();
            writes.push(("head".into(), Some(Record::Head(self.head.clone()))));
        }
        writes
    }

    pub(crate) fn number(&mut self) -> u64 {
        self.head.numbered += 1;
        self.head.numbered
    }

    fn account(&mut self, name: &str) -> &mut Account {
        self.dirty.insert(Key::Account(name.to_owned()));
        self.accounts.entry(name.to_owned()).or_default()
    }

    /// `None` is the treasury.
    fn transfer(&mut self, from: Option<&str>, to: Option<&str>, credits: i64) {
        for (name, by) in [(from, -credits), (to, credits)] {
            match name {
                Some(name) => self.account(name).balance += by,
                None => self.head.treasury += by,
            }
        }
    }

    pub(crate) fn available(&self, name: &str) -> i64 {
        self.accounts.get(name).map_or(0, |account| account.balance - account.held)
    }

    /// Changes a bid, and with it what is on hold and what has been paid.
    pub(crate) fn change(&mut self, number: u64, change: impl FnOnce(&mut Bid)) {
        let Some(before) = self.bids.get(&number).cloned() else { return };
        let mut after = before.clone();
        change(&mut after);
        self.book(&before, -1);
        self.enter(after);
    }

    pub(crate) fn enter(&mut self, bid: Bid) {
        self.book(&bid, 1);
        match bid.state.is_live() {
            true => self.live.insert(bid.number),
            false => self.live.remove(&bid.number),
        };
        self.dirty.insert(Key::Bid(bid.number));
        self.bids.insert(bid.number, bid);
    }

    /// Makes, or with a sign of -1 undoes, all that a bid in its state does to the accounts.
    fn book(&mut self, bid: &Bid, sign: i64) {
        match bid.state {
            State::Open | State::Won => self.account(&bid.order.account).held += sign * bid.credits,
            State::Delivered | State::Finished | State::CutShort | State::Refunded => {
                self.transfer(Some(&bid.order.account), None, sign * bid.credits);
                for (seller, share) in &bid.shares {
                    self.transfer(None, Some(seller), sign * share);
                    self.account(seller).held +=
                        if bid.state == State::Delivered { sign * share } else { 0 };
                }
            }
            State::Lost | State::Cancelled => {}
        }
    }

    fn allowance(&self, name: &str) -> i64 {
        *self.terms.allowances.get(name).unwrap_or(&self.terms.allowance)
    }

    pub fn open_account(&mut self, name: &str) {
        if !self.accounts.contains_key(name) {
            self.transfer(None, Some(name), self.allowance(name));
        }
    }

    /// A clearing ends a site's own bid, so its nodes must last until the site has heard of that.
    pub(crate) fn expiry(&self, bid: &Bid) -> Micros {
        let is_left_to_a_clearing = bid.is_own() && bid.state == State::Delivered;
        bid.until + if is_left_to_a_clearing { micros(self.terms.clear_every) } else { 0 }
    }

    /// Ends what is due, and renews the allowances.
    pub fn advance(&mut self, now: Micros) {
        self.head.now = self.head.now.max(now);
        for number in self.live.clone() {
            match &self.bids[&number] {
                bid if self.expiry(bid) > self.head.now || bid.state == State::Open => {}
                bid if bid.state == State::Won => {
                    let end = self.known_until(bid, bid.until);
                    self.change(number, |bid| {
                        bid.count_arrived(end);
                        bid.refund();
                    });
                }
                bid => self.end(number, bid.until, State::Finished),
            }
        }
        if self.head.now >= self.head.next_renewal {
            self.head.next_renewal = self.head.now + micros(self.terms.allowance_every);
            for name in self.accounts.keys().cloned().collect::<Vec<_>>() {
                // An open bid is no hiding place, though only what is free can be taken.
                let hoard = self.accounts[&name].balance - self.unearned(&name);
                let tax = (self.terms.tax * (hoard - self.terms.tax_above).max(0) as f64) as i64;
                self.transfer(None, Some(&name), self.allowance(&name));
                self.transfer(Some(&name), None, tax.min(self.available(&name)));
            }
        }
        if self.bids.len() > KEPT + KEPT_OWN_BIDS + self.live.len() {
            self.forget_bids(KEPT, |bid| !bid.is_own());
            self.forget_bids(KEPT_OWN_BIDS, Bid::is_own);
        }
        while self.prices.len() > KEPT
            && let Some((oldest, _)) = self.prices.pop_first()
        {
            self.dirty.insert(Key::Price(oldest));
        }
    }

    /// A seller's shares of the bids that still run, which may yet be paid back.
    fn unearned(&self, seller: &str) -> i64 {
        let running = self.live.iter().map(|number| &self.bids[number]);
        let paid = running.filter(|bid| bid.state == State::Delivered);
        paid.filter_map(|bid| bid.shares.get(seller)).sum()
    }

    /// What an account has on hold for bids that are still sealed.
    pub fn held_for_open_bids(&self, account: &str) -> i64 {
        let live = self.live.iter().map(|number| &self.bids[number]);
        let open = live.filter(|bid| bid.state == State::Open && bid.order.account == account);
        open.map(|bid| bid.credits).sum()
    }

    /// Of one kind of bid, keeps those that ended last.
    fn forget_bids(&mut self, kept: usize, is_of_kind: impl Fn(&Bid) -> bool) {
        let over = self.bids.values().filter(|bid| !bid.state.is_live() && is_of_kind(bid));
        let over: BTreeSet<_> = over.map(|bid| (bid.until, bid.number)).collect();
        for (_, number) in over.into_iter().rev().skip(kept) {
            self.bids.remove(&number);
            self.dirty.insert(Key::Bid(number));
        }
    }
}
