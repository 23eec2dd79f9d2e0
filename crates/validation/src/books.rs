//! What the daemons' own accounts say of each workload.

use std::collections::BTreeMap;

use sublet_ledger::{Ledger, Micros};

use crate::Roster;

/// Each is in node-seconds, but for `Moves`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Entry {
    Short,
    /// As its home counts it.
    Borrowed,
    /// The same, as the owners count it.
    Lent,
    AtHome,
    Moves,
}

/// By a workload's place. The sites' accounts are summed.
#[derive(Debug, Clone, Default)]
pub struct Books(pub BTreeMap<(usize, Entry), f64>);

impl Books {
    pub fn get(&self, workload: usize, entry: Entry) -> f64 {
        self.0.get(&(workload, entry)).copied().unwrap_or(0.0)
    }

    /// With a `sign` of -1 for a reading at the start, and of 1 for one at the end.
    pub fn add_own(&mut self, workload: usize, sign: f64, short: f64, borrowed: f64) {
        self.add(workload, Entry::Short, sign * short);
        self.add(workload, Entry::Borrowed, sign * borrowed);
    }

    /// Likewise, for what an owner says of a holder.
    pub fn add_holder(&mut self, workload: usize, sign: f64, is_home: bool, held: f64, moves: u64) {
        self.add(workload, if is_home { Entry::AtHome } else { Entry::Lent }, sign * held);
        self.add(workload, Entry::Moves, sign * moves as f64);
    }

    fn add(&mut self, workload: usize, entry: Entry, amount: f64) {
        *self.0.entry((workload, entry)).or_default() += amount;
    }

    pub(crate) fn add_ledger(
        &mut self,
        roster: &Roster<'_>,
        sign: f64,
        ledger: &Ledger,
        now: Micros,
    ) {
        let (speedup, place) =
            (ledger.site().speedup, |site, name| roster.workload_at(roster.site(site)?, name));
        for name in ledger.workloads().map(|own| &own.rank.workload) {
            let Some(workload) = place(ledger.name(), name) else { continue };
            let meters = ledger.usage().meters(name);
            let [short, borrowed] = [meters.short, meters.borrowed].map(|it| it.read(now, speedup));
            self.add_own(workload, sign, short, borrowed);
        }
        for (account, tally) in ledger.usage().tallies() {
            let Some(workload) = place(&account.site, &account.workload) else { continue };
            let (is_home, held) = (account.site == *ledger.name(), tally.held.read(now, speedup));
            self.add_holder(workload, sign, is_home, held, tally.moves);
        }
    }
}
