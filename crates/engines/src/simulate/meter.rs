//! Adds up, over time, what workloads lack and borrow.

use std::collections::BTreeMap;

use super::sized::Done;
use super::{Micros, seconds};
use crate::distribution::Histogram;

use crate::counts::{Change, Counts};
use crate::federation::{Federation, Pool, Workload};
use crate::figures::{Usage, WorkRates, WorkloadUsage};

const RECENT_BITS: u32 = 9;

/// A count and its integral over time, kept without rounding.
#[derive(Debug, Clone, Copy, Default)]
struct Integral {
    count: i64,
    moment: i128,
}

impl Integral {
    fn change(&mut self, by: i64, now: Micros) {
        self.count += by;
        self.moment += i128::from(by) * i128::from(now);
    }

    /// Gives the integral since the last call.
    fn take(&mut self, now: Micros) -> f64 {
        let moment = i128::from(self.count) * i128::from(now);
        (moment - std::mem::replace(&mut self.moment, moment)) as f64
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct Account {
    short: Integral,
    borrowed: Integral,
    /// Local, remote and busy.
    moves: [u64; 3],
    /// In microseconds.
    overrun: f64,
    work: WorkRates,
    /// These two are in the meter's units.
    penalty: i64,
    rent: Integral,
    /// Its rate, and its integral less that rate times the present.
    extra: [f64; 2],
}

pub(super) struct Meter {
    accounts: Vec<Account>,
    /// For each site: its lent nodes, and what its busy ones cost.
    sites: Vec<[Integral; 2]>,
    since: Micros,
    pub now: Micros,
    /// The running cost in whole units, so that it returns to exactly zero when it should.
    rate: i64,
    per_unit: f64,
    /// The part of the running cost that rules give, which no scale is sure to fit.
    extra: f64,
    /// Time by cost rate, while it is wanted.
    rates: Option<Histogram>,
    /// Running costs, each with time that has yet to be added to `rates`. Most events find theirs here.
    recent_rates: Vec<(i64, Micros)>,
    /// Likewise, borrowed nodes by workload and lender.
    lenders: Option<BTreeMap<(usize, usize), Integral>>,
}

impl Meter {
    /// Units in a cost of 1, as fine as leaves room for the highest rate.
    fn scale(federation: &Federation<'_>) -> f64 {
        let highest = |pool: &Pool<'_>| -> f64 {
            let running =
                pool.sites.iter().map(|site| site.pool.costs.busy_node).fold(0.0, f64::max);
            let worst_of = |workload: &Workload<'_>| {
                let rent = workload
                    .spec
                    .costs
                    .remote_node_from
                    .values()
                    .fold(workload.spec.costs.remote_node, |a, b| a.max(*b));
                (workload.penalty + rent + running) * f64::from(sublet_scenario::limits::DEMAND)
            };
            pool.workloads.iter().map(worst_of).sum()
        };
        (60.0 - federation.pools.iter().map(highest).sum::<f64>().max(1e-30).log2().ceil()).exp2()
    }

    pub fn new(federation: &Federation<'_>) -> Self {
        let (mut accounts, per_unit) =
            (vec![Account::default(); federation.workloads], Self::scale(federation));
        for workload in federation.pools.iter().flat_map(|pool| &pool.workloads) {
            accounts[workload.id].penalty = (workload.penalty * per_unit).round() as i64;
        }
        let sites = vec![Default::default(); federation.scenario.sites.len()];
        Self {
            accounts,
            sites,
            since: 0,
            now: 0,
            rate: 0,
            per_unit,
            extra: 0.0,
            rates: None,
            recent_rates: Vec::new(),
            lenders: None,
        }
    }

    pub fn follow_lenders(&mut self) {
        self.lenders = Some(BTreeMap::new());
    }

    /// Gives the means since the last `take`, which must follow at once.
    pub fn take_lenders(&mut self) -> BTreeMap<(usize, usize), f64> {
        let (now, elapsed) = (self.now, (self.now - self.since).max(1) as f64);
        let all = self.lenders.iter_mut().flatten();
        all.map(|(pair, nodes)| (*pair, nodes.take(now) / elapsed)).collect()
    }

    pub fn follow_rates(&mut self) {
        (self.rates, self.recent_rates) =
            (Some(Histogram::default()), vec![(0, 0); 1 << RECENT_BITS]);
    }

    pub fn take_rates(&mut self) -> Histogram {
        for (rate, time) in std::mem::take(&mut self.recent_rates) {
            self.count_rate(rate, 0.0, time);
        }
        self.rates.take().unwrap_or_default()
    }

    fn count_rate(&mut self, rate: i64, extra: f64, time: Micros) {
        if let Some(rates) = self.rates.as_mut().filter(|_| time > 0) {
            rates.add(rate as f64 / self.per_unit + extra.max(0.0), time as f64);
        }
    }

    #[inline(always)]
    pub fn advance(&mut self, now: Micros) {
        let time = now.saturating_sub(std::mem::replace(&mut self.now, now));
        let rate = self.rate as u64;
        let place = (rate ^ rate >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT_BITS);
        match self.recent_rates.get_mut(place as usize) {
            None => {}
            Some(_) if self.extra != 0.0 => self.count_rate(self.rate, self.extra, time),
            Some((rate, sum)) if *rate == self.rate => *sum += time,
            Some(other) => {
                let (rate, sum) = std::mem::replace(other, (self.rate, time));
                self.count_rate(rate, 0.0, sum);
            }
        }
    }

    /// Follows a change in a workload's demand or holdings.
    #[inline(always)]
    pub fn review(&mut self, counts: &Counts<'_>, index: usize) {
        let workload = &counts.pool.workloads[index];
        let account = &mut self.accounts[workload.id];
        let by = i64::from(counts.whole_demand(index).saturating_sub(counts.held[index]))
            - account.short.count;
        account.short.change(by, self.now);
        self.rate += by * account.penalty;
        if workload.spec.costs.extra.is_some() {
            self.review_extra(counts, index);
        }
    }

    #[inline(never)]
    fn review_extra(&mut self, counts: &Counts<'_>, index: usize) {
        let workload = &counts.pool.workloads[index];
        let rate = workload.spec.costs.extra_rate(counts.workload_facts(index));
        let account = &mut self.accounts[workload.id];
        let by = rate - account.extra[0];
        account.extra = [rate, account.extra[1] - by * (self.now - self.since) as f64];
        self.extra += by;
    }

    #[inline]
    pub fn change_holding(&mut self, counts: &Counts<'_>, change: Change) {
        self.review(counts, change.workload);
        let (pool, by) = (counts.pool, i64::from(change.by));
        let workload = &pool.workloads[change.workload];
        let (account, remote) = (&mut self.accounts[workload.id], change.site != workload.home);
        let [rent, running] = pool.prices(workload, change.site);
        let (rent, running) =
            (by * (rent * self.per_unit) as i64, by * (running * self.per_unit) as i64);
        let [lent, busy] = &mut self.sites[pool.sites[change.site].id];
        account.moves[usize::from(remote)] += by.max(0) as u64;
        self.rate += rent + running;
        if running != 0 {
            busy.change(running, self.now);
        }
        if remote {
            account.borrowed.change(by, self.now);
            account.rent.change(rent, self.now);
            lent.change(by, self.now);
            if let Some(lenders) = &mut self.lenders {
                let pair = (workload.id, pool.sites[change.site].id);
                lenders.entry(pair).or_default().change(by, self.now);
            }
        }
    }

    pub fn count_work(&mut self, workload_id: usize, done: &Done) {
        let work = &mut self.accounts[workload_id].work;
        match done {
            Done::Period(period) => work.add(&WorkRates::of_period(period), 1.0),
            Done::Step(_, moved) => work.add(
                &WorkRates {
                    steps: 1.0,
                    replacements: u8::from(*moved).into(),
                    ..WorkRates::default()
                },
                1.0,
            ),
        }
    }

    pub fn count_overrun(&mut self, workload_id: usize, micros: f64) {
        self.accounts[workload_id].overrun += micros;
    }

    pub fn count_busy_move(&mut self, workload_id: usize) {
        self.accounts[workload_id].moves[2] += 1;
    }

    /// Gives the means since the last call.
    pub fn take(&mut self) -> Usage {
        let now = self.now;
        let elapsed = (now - std::mem::replace(&mut self.since, now)).max(1);
        let priced = |cost: &mut Integral| cost.take(now) / elapsed as f64 / self.per_unit;
        let usage = |account: &mut Account| {
            let [local_moves, remote_moves, busy_moves] =
                std::mem::take(&mut account.moves).map(|moves| moves as f64 / seconds(elapsed));
            let mut work = WorkRates::default();
            work.add(&std::mem::take(&mut account.work), 1.0 / seconds(elapsed));
            WorkloadUsage {
                work,
                short: account.short.take(now) / elapsed as f64,
                borrowed: account.borrowed.take(now) / elapsed as f64,
                local_moves,
                remote_moves,
                overrun: std::mem::take(&mut account.overrun) / elapsed as f64,
                busy_moves,
                rent: priced(&mut account.rent),
                extra: (account.extra[0] + std::mem::take(&mut account.extra[1]) / elapsed as f64)
                    .max(0.0),
            }
        };
        Usage {
            workloads: self.accounts.iter_mut().map(usage).collect(),
            lent: self.sites.iter_mut().map(|[lent, _]| lent.take(now) / elapsed as f64).collect(),
            running: self.sites.iter_mut().map(|[_, busy]| priced(busy)).collect(),
        }
    }
}
