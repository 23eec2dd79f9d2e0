//! An exchange with its store and its clock.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use sublet_market::{Bid, Exchange, Record, State};
use sublet_scenario::Market;
use sublet_scenario::units::Micros;

use crate::Error;
use crate::site::wall_micros;
use crate::store::{Batch, Store, unreadable};

/// Keeps a market's records apart from a site's.
const FOLDER: &str = "market";
const PACE: &str = "market-pace";
/// Every call waits for a clearing, so its search is cut off after this long.
const CLEARING_TIME: Duration = Duration::from_secs(2);
/// In this time every site has called a market's new leader.
const TO_BE_FOUND: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A testbed's clock, which runs `speedup` times as fast as the wall's from `since` on.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Pace {
    since: Micros,
    speedup: f64,
}

pub(super) struct Books {
    pub exchange: Exchange,
    store: Store,
    pace: Option<Pace>,
    /// Made with the next commit, before the exchange's own.
    staged: Batch,
    accounts: Vec<String>,
    /// By live bid, the state that was last logged.
    logged: BTreeMap<u64, State>,
}

impl Pace {
    fn now(pace: Option<Self>) -> Micros {
        let (wall, Self { since, speedup }) =
            (wall_micros(), pace.unwrap_or(Self { since: 0, speedup: 1.0 }));
        since + (wall.saturating_sub(since) as f64 * speedup) as Micros
    }
}

impl Books {
    pub fn open(
        terms: Market,
        accounts: Vec<String>,
        store: Store,
        testbed: bool,
    ) -> Result<Self, Error> {
        let data = store.place();
        let mut keys = store.reader().all().flatten().map(|(key, _)| key);
        if keys.any(|key| !key.starts_with(FOLDER)) {
            let message = "it belongs to a site; give the market a data folder of its own";
            return Err(Error::at(data, message));
        }
        let read = || -> io::Result<(Vec<Record>, Option<Pace>)> {
            let records =
                store.reader().under(FOLDER).map(|entry| Ok(serde_json::from_slice(&entry?.1)?));
            Ok((records.collect::<io::Result<_>>()?, store.reader().parsed(PACE)?))
        };
        let (records, pace) = read().map_err(|error| unreadable(data, error))?;
        if pace.is_some() && !testbed {
            let message =
                "it holds a testbed's credits and time; name a new data folder, or add --testbed";
            return Err(Error::at(data, message));
        }
        let due = records.iter().find_map(|record| {
            if let Record::Head(head) = record { Some(head.next_clearing) } else { None }
        });
        let mut exchange = Exchange::open(terms, records, Pace::now(pace));
        // A whole interval more would let tickets run out, which a takeover must not.
        if let Some(due) = due.filter(|_| store.tenure().may_end()) {
            let heard = Pace::now(pace)
                + (TO_BE_FOUND.as_micros() as f64 * pace.map_or(1.0, |pace| pace.speedup))
                    as Micros;
            exchange.head.next_clearing = exchange.head.next_clearing.min(due.max(heard));
        }
        accounts.iter().for_each(|site| exchange.open_account(site));
        Ok(Self { exchange, store, pace, staged: Batch::new(), accounts, logged: BTreeMap::new() })
    }

    /// Starts afresh, at this pace.
    pub fn reset(&mut self, speedup: f64) -> io::Result<()> {
        let pace = Pace { since: wall_micros(), speedup };
        let stored = self.store.reader().under(FOLDER).map(|entry| Ok((entry?.0, None)));
        self.staged = stored.collect::<io::Result<_>>()?;
        self.staged.insert(PACE.into(), Some(serde_json::to_vec(&pace)?));
        self.pace = Some(pace);
        self.logged.clear();
        self.exchange = Exchange::open(self.exchange.terms.clone(), [], pace.since);
        self.accounts.iter().for_each(|site| self.exchange.open_account(site));
        Ok(())
    }

    /// Does all that is due by now.
    pub fn catch_up(&mut self) {
        let deadline = Instant::now() + CLEARING_TIME;
        self.exchange.advance(Pace::now(self.pace));
        let hurried = self.exchange.hurried_clearings;
        self.exchange.clear(&|| Instant::now() < deadline);
        if self.exchange.hurried_clearings > hurried {
            tracing::warn!(
                "a clearing took over {CLEARING_TIME:?}, so its winners pay their bids, and not Vickrey's payments"
            );
        }
    }

    /// The real time until this time of the exchange's.
    pub fn until(&self, time: Micros) -> Micros {
        (time.saturating_sub(Pace::now(self.pace)) as f64 / self.speedup()) as Micros
    }

    fn speedup(&self) -> f64 {
        self.pace.map_or(1.0, |pace| pace.speedup)
    }

    /// When a site should call again, so that it stays heard of, and hears of each clearing at once.
    pub fn next_call(&self) -> Instant {
        let interval = Duration::from_secs_f64(self.exchange.terms.clear_every / self.speedup());
        let clearing = Duration::from_micros(self.until(self.exchange.head.next_clearing));
        Instant::now()
            + match interval < SHORTEST_PAUSE {
                true => SHORTEST_PAUSE,
                false => (interval / 5).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).min(clearing),
            }
    }

    pub fn commit(&mut self) -> io::Result<()> {
        let mut batch = std::mem::take(&mut self.staged);
        for (key, record) in self.exchange.take_writes() {
            if let Some(Record::Bid(Bid { order, state, credits, reason, number, .. })) = &record
                && self.logged.insert(*number, *state) != Some(*state)
            {
                let (account, id) = (&order.account, &order.id);
                tracing::info!(account, id, credits, reason, "a bid is {}", state.name());
            }
            let value = record.as_ref().map(serde_json::to_vec).transpose()?;
            batch.insert(format!("{FOLDER}/{key}"), value);
        }
        self.logged.retain(|_, state| state.is_live());
        if batch.is_empty() { Ok(()) } else { self.store.commit(batch) }
    }
}
