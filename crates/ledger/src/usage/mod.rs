//! What was held and missed, summed over time, in seconds of model time.

mod moves;

use std::collections::BTreeMap;

pub(crate) use moves::Moves;
use sublet_scenario::PeerFacts;

use crate::context::Context;
use crate::stored::{Account, Meter, Meters, Statement, Tally};
use crate::{Key, Micros, Name, Offer, Record, seconds};

impl<Level: Copy + PartialEq + Into<f64>> Meter<Level> {
    pub fn read(&self, now: Micros, speedup: f64) -> f64 {
        self.total + self.level.into() * seconds(now.saturating_sub(self.since)) * speedup
    }

    fn accrue(&mut self, now: Micros, speedup: f64) {
        (self.total, self.since) = (self.read(now, speedup), self.since.max(now));
    }

    /// Says whether the level changed.
    fn set(&mut self, level: Level, now: Micros, speedup: f64) -> bool {
        if level != self.level {
            self.accrue(now, speedup);
        }
        std::mem::replace(&mut self.level, level) != level
    }
}

impl Meter {
    fn count(&mut self, present: bool, now: Micros, speedup: f64) {
        self.set(self.level.saturating_add_signed(if present { 1 } else { -1 }), now, speedup);
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct PeerAccount {
    pub lent_seconds: f64,
    /// By the lender's statement.
    pub borrowed_seconds: f64,
    /// By this site's own count.
    pub counted_seconds: f64,
}

#[derive(Debug, Clone, Default)]
pub struct Usage {
    workloads: BTreeMap<Name, Meters>,
    tallies: BTreeMap<Account, Tally>,
    /// These two are by peer and pool.
    statements: BTreeMap<(Name, Name), Statement>,
    before_testbed: BTreeMap<(Name, Name), PeerAccount>,
}

impl Usage {
    pub fn meters(&self, workload: &Name) -> Meters {
        self.workloads.get(workload).copied().unwrap_or_default()
    }

    pub fn tallies(&self) -> &BTreeMap<Account, Tally> {
        &self.tallies
    }

    pub(crate) fn statements(&self) -> &BTreeMap<(Name, Name), Statement> {
        &self.statements
    }

    pub(crate) fn load(&mut self, record: Record) {
        match record {
            Record::Demand(name, demand) => _ = self.workloads.insert(name, demand.meters),
            Record::Tally(account, tally) => _ = self.tallies.insert(account, tally),
            Record::Statement(lender, pool, statement) => {
                _ = self.statements.insert((lender, pool), statement)
            }
            _ => {}
        }
    }

    pub(crate) fn keep_workloads(&mut self, is_kept: impl Fn(&Name) -> bool) {
        self.workloads.retain(|name, _| is_kept(name));
    }

    pub(crate) fn meter_workload(
        &mut self,
        context: &mut Context,
        name: &Name,
        short: u32,
        borrowed: u32,
        extra: f64,
    ) {
        let (time, speedup) = (context.decided, context.site.speedup);
        let meters = self.workloads.entry(name.clone()).or_default();
        if meters.extra.set(extra, time, speedup)
            | meters.short.set(short, time, speedup)
            | meters.borrowed.set(borrowed, time, speedup)
        {
            context.dirty.insert(Key::Demand(name.clone()));
        }
    }

    fn tally(&mut self, context: &mut Context, account: Account) -> &mut Tally {
        context.dirty.insert(Key::Tally(account.clone()));
        self.tallies.entry(account).or_default()
    }

    pub(crate) fn count_held(&mut self, context: &mut Context, account: Account, present: bool) {
        self.tally(context, account).held.count(present, context.now, context.site.speedup);
    }

    fn statement(&mut self, context: &mut Context, lender: &Name, pool: &Name) -> &mut Statement {
        context.dirty.insert(Key::Statement(lender.clone(), pool.clone()));
        self.statements.entry((lender.clone(), pool.clone())).or_default()
    }

    pub(crate) fn count_borrowed(
        &mut self,
        context: &mut Context,
        lender: &Name,
        pool: &Name,
        present: bool,
    ) {
        let counted = &mut self.statement(context, lender, pool).counted;
        counted.count(present, context.decided, context.site.speedup);
    }

    /// A statement is opened only for a pool that the site has too.
    pub(crate) fn take_statement(
        &mut self,
        context: &mut Context,
        lender: &Name,
        offer: &Offer,
        has_pool: bool,
    ) {
        let known = self.statements.get(&(lender.clone(), offer.pool.clone()));
        let before = known.map(|statement| statement.stated).unwrap_or_default();
        if (has_pool || known.is_some())
            && (before.level, before.total) != (offer.lent, offer.lent_seconds)
        {
            let stated = Meter { level: offer.lent, since: context.now, total: offer.lent_seconds };
            self.statement(context, lender, &offer.pool).stated = stated;
        }
    }

    /// Stops running on statements that can no longer be corrected.
    pub(crate) fn close_statements(&mut self, context: &mut Context, lender: &Name) {
        for ((site, pool), statement) in &mut self.statements {
            let is_over = site == lender && statement.counted.level == 0;
            if is_over && statement.stated.set(0, context.now, context.site.speedup) {
                context.dirty.insert(Key::Statement(site.clone(), pool.clone()));
            }
        }
    }

    /// The nodes that a site holds in a pool, and its node-seconds there so far.
    pub(crate) fn lent_to(&self, context: &Context, site: &Name, pool: &Name) -> (u32, f64) {
        let first = Account { site: site.clone(), pool: pool.clone(), workload: Name::default() };
        (self.tallies.range(first..))
            .take_while(|(account, _)| account.site == *site && account.pool == *pool)
            .fold((0, 0.0), |(nodes, total), (_, Tally { held, .. })| {
                (nodes + held.level, total + held.read(context.now, context.site.speedup))
            })
    }

    /// What rules know of the trade with a peer.
    pub(crate) fn trade<'a>(
        &self,
        context: &Context,
        peer: &'a Name,
        pool: &Name,
    ) -> PeerFacts<'a> {
        let (key, (lent, lent_seconds)) =
            ((peer.clone(), pool.clone()), self.lent_to(context, peer, pool));
        let counted =
            self.statements.get(&key).map(|statement| statement.counted).unwrap_or_default();
        let before = self.before_testbed.get(&key).cloned().unwrap_or_default();
        let borrowed_seconds = counted.read(context.now, context.site.speedup);
        PeerFacts {
            name: peer,
            idle: 0,
            lent,
            borrowed: counted.level,
            lent_hours: (lent_seconds - before.lent_seconds) / 3600.0,
            borrowed_hours: (borrowed_seconds - before.counted_seconds) / 3600.0,
        }
    }

    /// For a testbed's run, which like the model's starts with no history.
    pub(crate) fn hide_history_from_rules(&mut self, context: &Context) {
        self.before_testbed = self.peer_accounts(context);
    }

    /// Closes every meter at the old speed first.
    pub(crate) fn set_speedup(&mut self, context: &mut Context, speedup: f64) {
        let (now, old) = (context.now, std::mem::replace(&mut context.site.speedup, speedup));
        if old == speedup {
            return;
        }
        for (name, Meters { short, borrowed, extra }) in &mut self.workloads {
            [short, borrowed].into_iter().for_each(|meter| meter.accrue(now, old));
            extra.accrue(now, old);
            context.store(Key::Demand(name.clone()));
        }
        for (account, tally) in &mut self.tallies {
            tally.held.accrue(now, old);
            context.store(Key::Tally(account.clone()));
        }
        for ((lender, pool), Statement { stated, counted }) in &mut self.statements {
            [stated, counted].into_iter().for_each(|meter| meter.accrue(now, old));
            context.store(Key::Statement(lender.clone(), pool.clone()));
        }
    }

    pub(crate) fn peer_accounts(&self, context: &Context) -> BTreeMap<(Name, Name), PeerAccount> {
        let read = |meter: &Meter| meter.read(context.now, context.site.speedup);
        let mut accounts = BTreeMap::<_, PeerAccount>::new();
        for (Account { site, pool, .. }, tally) in &self.tallies {
            if *site != context.site.name {
                accounts.entry((site.clone(), pool.clone())).or_default().lent_seconds +=
                    read(&tally.held);
            }
        }
        for (key, Statement { stated, counted }) in &self.statements {
            let account = accounts.entry(key.clone()).or_default();
            (account.borrowed_seconds, account.counted_seconds) = (read(stated), read(counted));
        }
        accounts
    }
}
