//! Adds up, over time, what workloads lack and borrow.

use super::{Micros, seconds};
use crate::distribution::Histogram;
use crate::federation::{Federation, Pool};
use crate::figures::{Usage, WorkloadUsage};
use crate::settle::Change;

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
    /// Local, then remote.
    moves: [u64; 2],
    /// In the meter's units.
    penalty: i64,
}

pub(super) struct Meter {
    accounts: Vec<Account>,
    lent: Vec<Integral>,
    since: Micros,
    pub now: Micros,
    /// The running cost in whole units, so that it returns to exactly zero when it should.
    rate: i64,
    unit: f64,
    remote_node: i64,
    /// Time by cost rate, while it is wanted.
    pub rates: Option<Histogram>,
}

impl Meter {
    pub fn new(federation: &Federation<'_>) -> Self {
        let workloads = || federation.pools.iter().flat_map(|pool| &pool.workloads);
        let remote_node = federation.scenario.costs.remote_node;
        let per_node: f64 = workloads().map(|workload| workload.penalty + remote_node).sum();
        let highest_rate = (per_node * f64::from(sublet_scenario::limits::DEMAND)).max(1e-30);
        let unit = (highest_rate.log2().ceil() - 61.0).exp2();
        let mut accounts = vec![Account::default(); federation.workloads];
        workloads().for_each(|workload| {
            accounts[workload.id].penalty = (workload.penalty / unit).round() as i64
        });
        Self {
            accounts,
            lent: vec![Integral::default(); federation.scenario.sites.len()],
            since: 0,
            now: 0,
            rate: 0,
            unit,
            remote_node: (remote_node / unit).round() as i64,
            rates: None,
        }
    }

    #[inline]
    pub fn advance(&mut self, now: Micros) {
        if let Some(rates) = self.rates.as_mut().filter(|_| now > self.now) {
            rates.add(self.rate as f64 * self.unit, (now - self.now) as f64);
        }
        self.now = now;
    }

    #[inline]
    pub fn change_short(&mut self, workload_id: usize, by: i64) {
        let account = &mut self.accounts[workload_id];
        account.short.change(by, self.now);
        self.rate += by * account.penalty;
    }

    #[inline]
    pub fn change_holding(&mut self, pool: &Pool<'_>, change: Change) {
        let (workload, by) = (&pool.workloads[change.workload], i64::from(change.by));
        self.change_short(workload.id, -by);
        let (account, remote) = (&mut self.accounts[workload.id], change.site != workload.home);
        account.moves[usize::from(remote)] += by.max(0) as u64;
        if remote {
            account.borrowed.change(by, self.now);
            self.lent[pool.sites[change.site].id].change(by, self.now);
            self.rate += by * self.remote_node;
        }
    }

    /// Gives the means since the last call.
    pub fn take(&mut self) -> Usage {
        let now = self.now;
        let elapsed = (now - std::mem::replace(&mut self.since, now)).max(1);
        let usage = |account: &mut Account| {
            let [local_moves, remote_moves] =
                std::mem::take(&mut account.moves).map(|moves| moves as f64 / seconds(elapsed));
            WorkloadUsage {
                short: account.short.take(now) / elapsed as f64,
                borrowed: account.borrowed.take(now) / elapsed as f64,
                local_moves,
                remote_moves,
                moving: None,
            }
        };
        Usage {
            workloads: self.accounts.iter_mut().map(usage).collect(),
            lent: self.lent.iter_mut().map(|lent| lent.take(now) / elapsed as f64).collect(),
        }
    }
}
