//! What was held and missed, summed over time, in seconds of model time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Key, Ledger, Micros, Name, Offer, User, seconds};

/// A count of nodes or a cost per second, integrated over time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Meter<Level = u32> {
    pub level: Level,
    since: Micros,
    total: f64,
}

impl<Level: Copy + PartialEq + Into<f64>> Meter<Level> {
    pub(crate) fn read(&self, now: Micros, speedup: f64) -> f64 {
        self.total + self.level.into() * seconds(now.saturating_sub(self.since)) * speedup
    }

    fn accrue(&mut self, now: Micros, speedup: f64) {
        (self.total, self.since) = (self.read(now, speedup), self.since.max(now));
    }

    /// Says whether the level changed.
    pub(crate) fn set(&mut self, level: Level, now: Micros, speedup: f64) -> bool {
        if level != self.level {
            self.accrue(now, speedup);
        }
        std::mem::replace(&mut self.level, level) != level
    }
}

impl Meter {
    fn count(&mut self, present: bool, now: Micros, speedup: f64) {
        let level = self.level.saturating_add_signed(if present { 1 } else { -1 });
        self.set(level, now, speedup);
    }
}

/// A workload, from any site, in one of this site's pools.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Account {
    pub site: Name,
    pub pool: Name,
    pub workload: Name,
}

impl Account {
    pub(crate) fn new(user: &User, pool: &Name) -> Self {
        Self { site: user.site.clone(), pool: pool.clone(), workload: user.workload.clone() }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub held: Meter,
    pub moves: u64,
    pub moves_ended: u64,
    pub move_seconds: f64,
}

/// What was borrowed from one pool of one lender.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    /// As the lender last stated it. Its record prevails.
    stated: Meter,
    /// As this site saw it.
    counted: Meter,
}

#[derive(Debug, Clone, PartialEq)]
pub struct WorkloadAccount {
    pub workload: Name,
    pub short_seconds: f64,
    pub extra_cost: f64,
    pub borrowed_seconds: f64,
}

#[derive(Debug, Clone, PartialEq)]
pub struct HolderAccount {
    pub site: Name,
    pub pool: Name,
    pub workload: Name,
    pub node_seconds: f64,
    pub moves: u64,
    pub moves_ended: u64,
    pub move_seconds: f64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct PeerAccount {
    pub peer: Name,
    pub pool: Name,
    pub lent_seconds: f64,
    /// By the lender's statement.
    pub borrowed_seconds: f64,
    /// By this site's own count.
    pub counted_seconds: f64,
}

impl Ledger {
    pub(crate) fn tally(&mut self, account: Account) -> &mut Tally {
        self.store_later(Key::Tally(account.clone()));
        self.tallies.entry(account).or_default()
    }

    pub(crate) fn tally_node(&mut self, account: Account, present: bool) {
        let (now, speedup) = (self.now, self.site.speedup);
        self.tally(account).held.count(present, now, speedup);
    }

    fn statement(&mut self, lender: &Name, pool: &Name) -> &mut Statement {
        self.store_later(Key::Statement(lender.clone(), pool.clone()));
        self.statements.entry((lender.clone(), pool.clone())).or_default()
    }

    pub(crate) fn count_borrowed(&mut self, lender: &Name, pool: &Name, present: bool) {
        let (at, speedup) = (self.decided, self.site.speedup);
        self.statement(lender, pool).counted.count(present, at, speedup);
    }

    pub(crate) fn take_statement(&mut self, lender: &Name, offer: &Offer) {
        let known = self.statements.get(&(lender.clone(), offer.pool.clone()));
        let stated = Meter { level: offer.lent, since: self.now, total: offer.lent_seconds };
        let before = known.map(|statement| statement.stated).unwrap_or_default();
        let is_ours = known.is_some() || self.pools.contains_key(&offer.pool);
        if is_ours && (before.level, before.total) != (stated.level, stated.total) {
            self.statement(lender, &offer.pool).stated = stated;
        }
    }

    /// Stops running on a statement that can no longer be corrected.
    pub(crate) fn close_statements(&mut self, lender: &Name) {
        let (now, speedup) = (self.now, self.site.speedup);
        let open = |((site, _), of): &(&(Name, Name), &Statement)| {
            site == lender && of.stated.level > 0 && of.counted.level == 0
        };
        let pools: Vec<Name> =
            self.statements.iter().filter(open).map(|(k, _)| k.1.clone()).collect();
        for pool in pools {
            self.statement(lender, &pool).stated.set(0, now, speedup);
        }
    }

    /// The nodes that a site holds in a pool, and its node-seconds there so far.
    pub(crate) fn lent_to(&self, site: &Name, pool: &Name) -> (u32, f64) {
        let first = Account { site: site.clone(), pool: pool.clone(), workload: Name::default() };
        (self.tallies.range(first..))
            .take_while(|(account, _)| account.site == *site && account.pool == *pool)
            .fold((0, 0.0), |(nodes, total), (_, Tally { held, .. })| {
                (nodes + held.level, total + held.read(self.now, self.site.speedup))
            })
    }

    /// Likewise what this site has held there, by its own count.
    pub(crate) fn borrowed_from(&self, site: &Name, pool: &Name) -> (u32, f64) {
        let counted = self
            .statements
            .get(&(site.clone(), pool.clone()))
            .map(|it| it.counted)
            .unwrap_or_default();
        (counted.level, counted.read(self.now, self.site.speedup))
    }

    /// Closes every meter at the old speed first.
    pub(crate) fn set_speedup(&mut self, speedup: f64) {
        let (now, old) = (self.now, std::mem::replace(&mut self.site.speedup, speedup));
        if old == speedup {
            return;
        }
        for (name, workload) in &mut self.workloads {
            workload.demand.short.accrue(now, old);
            workload.demand.extra.accrue(now, old);
            workload.demand.borrowed.accrue(now, old);
            self.dirty.insert(Key::Demand(name.clone()));
        }
        for (account, tally) in &mut self.tallies {
            tally.held.accrue(now, old);
            self.dirty.insert(Key::Tally(account.clone()));
        }
        for ((lender, pool), statement) in &mut self.statements {
            statement.stated.accrue(now, old);
            statement.counted.accrue(now, old);
            self.dirty.insert(Key::Statement(lender.clone(), pool.clone()));
        }
        self.store(Key::Site);
    }

    pub fn workload_accounts(&self) -> impl Iterator<Item = WorkloadAccount> {
        self.workloads.iter().map(|(name, workload)| WorkloadAccount {
            workload: name.clone(),
            extra_cost: workload.demand.extra.read(self.now, self.site.speedup),
            short_seconds: workload.demand.short.read(self.now, self.site.speedup),
            borrowed_seconds: workload.demand.borrowed.read(self.now, self.site.speedup),
        })
    }

    pub fn holder_accounts(&self) -> impl Iterator<Item = HolderAccount> {
        self.tallies.iter().map(|(account, tally)| HolderAccount {
            site: account.site.clone(),
            pool: account.pool.clone(),
            workload: account.workload.clone(),
            node_seconds: tally.held.read(self.now, self.site.speedup),
            moves: tally.moves,
            moves_ended: tally.moves_ended,
            move_seconds: tally.move_seconds,
        })
    }

    pub fn peer_accounts(&self) -> Vec<PeerAccount> {
        let mut accounts = BTreeMap::<(Name, Name), PeerAccount>::new();
        for holder in self.holder_accounts().filter(|holder| holder.site != self.site.name) {
            accounts.entry((holder.site, holder.pool)).or_default().lent_seconds +=
                holder.node_seconds;
        }
        for (key, statement) in &self.statements {
            let account = accounts.entry(key.clone()).or_default();
            account.borrowed_seconds = statement.stated.read(self.now, self.site.speedup);
            account.counted_seconds = statement.counted.read(self.now, self.site.speedup);
        }
        let named = |((peer, pool), account)| PeerAccount { peer, pool, ..account };
        accounts.into_iter().map(named).collect()
    }
}
