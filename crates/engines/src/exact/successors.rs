//! Every event that can happen in a state, and the states that it settles into.

use std::collections::BTreeMap;

use super::packing::{Field, Layout, Unpacked};
use super::rates::Rates;
use crate::counts::Change;
use crate::federation::Pool;
use crate::settle::Observer;
use crate::view::Avoidance;

/// The most partial outcomes followed for one event, where lenders are drawn by lot.
const MOST_DRAWS: usize = 100_000;

/// The transitions out of a run of states.
#[derive(Default)]
pub(super) struct Successors {
    pub keys: Vec<u64>,
    pub rates: Vec<f64>,
    pub per_state: Vec<usize>,
    /// By state, then workload: the rates of its local, remote and busy moves.
    pub moves: Vec<[f64; 3]>,
}

/// Makes one given pick, then suspends the settling at the next lot and notes its odds.
#[derive(Default)]
struct Fork {
    pick: Option<usize>,
    odds: Vec<u32>,
    /// The workloads that took a node from another, if that costs them more.
    takers: Option<Vec<usize>>,
}

impl Avoidance for Fork {}

impl Observer for Fork {
    fn gained(&mut self, workload: usize, _site: usize, _nodes: u32, busy: bool) {
        self.takers.iter_mut().filter(|_| busy).for_each(|takers| takers.push(workload));
    }

    fn draw_lot(&mut self, _workload: usize, idle: &[u32]) -> Option<usize> {
        idle.clone_into(&mut self.odds);
        self.pick.take()
    }
}

pub(super) struct Expander<'a> {
    pool: &'a Pool<'a>,
    rates: &'a Rates<'a>,
    layout: &'a Layout,
    state: Unpacked<'a>,
    /// The state after the event and before the settling.
    before: Vec<u64>,
    changes: Vec<Change>,
    /// The thresholds that the settling restores.
    restored: Vec<Field>,
    prices_busy_moves: bool,
    found: Successors,
}

impl<'a> Expander<'a> {
    pub fn new(pool: &'a Pool<'a>, rates: &'a Rates<'a>, layout: &'a Layout) -> Self {
        let (state, before) = (Unpacked::new(pool, rates, layout), vec![0; layout.words]);
        Self {
            pool,
            rates,
            layout,
            state,
            before,
            changes: Vec::new(),
            found: Successors::default(),
            restored: Vec::new(),
            prices_busy_moves: pool
                .workloads
                .iter()
                .any(|workload| workload.spec.costs.busy_move > 0.0),
        }
    }

    pub fn finish(self) -> Successors {
        self.found
    }

    /// The states that the federation can start in. Their rates are probabilities.
    pub fn first_settling(mut self) -> Result<Successors, String> {
        self.found.moves.resize(self.pool.workloads.len(), [0.0; 3]);
        self.settle(1.0)?;
        Ok(self.found)
    }

    /// Forgets the states that were expanded before.
    pub fn expand_alone(&mut self, key: &[u64]) -> Result<&Successors, String> {
        let Successors { keys, rates, per_state, moves } = &mut self.found;
        keys.clear();
        rates.clear();
        per_state.clear();
        moves.clear();
        self.expand(key)?;
        Ok(&self.found)
    }

    pub fn expand(&mut self, key: &[u64]) -> Result<(), String> {
        let (layout, rates, found_before) = (self.layout, self.rates, self.found.rates.len());
        self.state.go_to(key);
        self.found.moves.resize(self.found.moves.len() + self.pool.workloads.len(), [0.0; 3]);

        for (workload, (field, demand)) in layout.levels.iter().zip(&rates.demands).enumerate() {
            let level = field.get(key) as usize;
            for (next, rate) in demand.changes.row(level) {
                self.begin_event(key);
                field.add(&mut self.before, next as i32 - level as i32);
                self.state.counts.set_demand(workload, demand.nodes[next]);
                self.settle(rate)?;
            }
            self.state.counts.set_demand(workload, demand.nodes[level]);
        }
        for &(site, field) in layout
            .decays
            .iter()
            .filter(|(site, field)| field.get(key) < self.pool.sites[*site].decay_steps)
        {
            self.begin_event(key);
            field.add(&mut self.before, 1);
            self.state.counts.decayed[site] += 1;
            self.settle(rates.sites[site].cycle_end)?;
            self.state.counts.decayed[site] -= 1;
        }
        for (site, rates) in rates.sites.iter().enumerate() {
            self.node_event(
                key,
                site,
                None,
                1,
                rates.repair * f64::from(self.state.counts.down(site)),
            )?;
            self.node_event(
                key,
                site,
                None,
                -1,
                rates.failure * f64::from(self.state.counts.supply[site].idle),
            )?;
        }
        for &(workload, site, field) in &layout.exposed {
            let (held, rates) = (f64::from(field.get(key)), &rates.sites[site]);
            self.node_event(key, site, Some(workload), -1, rates.failure * held)?;
            let leased = held * rates.term_end > 0.0 && site != self.pool.workloads[workload].home;
            if leased && !self.state.counts.renews(workload, site) {
                self.node_event(key, site, Some(workload), 0, rates.term_end * held)?;
            }
        }
        self.found.per_state.push(self.found.rates.len() - found_before);
        Ok(())
    }

    #[inline]
    fn begin_event(&mut self, key: &[u64]) {
        self.before.iter_mut().zip(key).for_each(|(before, word)| *before = *word);
        self.state.counts.mark_settled();
    }

    /// A node is taken from its holder, if it has one, and the site's working nodes change by `up`.
    #[inline]
    fn node_event(
        &mut self,
        key: &[u64],
        site: usize,
        holder: Option<usize>,
        up: i32,
        rate: f64,
    ) -> Result<(), String> {
        if rate == 0.0 {
            return Ok(());
        }
        let loss = holder.map(|workload| Change { workload, site, by: -1 });
        self.begin_event(key);
        self.layout.downs[site].add(&mut self.before, -up);
        if let Some(loss) = loss {
            self.layout.apply(&mut self.before, loss);
            self.state.counts.shift(loss);
        }
        self.state.counts.change_up(site, up);
        self.settle(rate)?;
        self.state.counts.change_up(site, -up);
        if let Some(loss) = loss {
            self.state.counts.shift(Change { by: 1, ..loss });
        }
        Ok(())
    }

    /// Settles as far as `fork` allows, leaves the net changes in `changes`, and undoes them.
    #[inline]
    fn try_settling(&mut self, fork: &mut Fork, rate: f64) -> bool {
        fork.takers = self.prices_busy_moves.then(Vec::new);
        let settled = self.state.counts.settle(fork);
        if let Some(takers) = &fork.takers {
            let first_move = self.found.moves.len() - self.pool.workloads.len();
            takers.iter().for_each(|taker| self.found.moves[first_move + taker][2] += rate);
        }
        self.restored.clear();
        let failed =
            self.layout.decays.iter().filter(|(site, _)| self.state.counts.failed_to_borrow(*site));
        self.restored.extend(failed.map(|(_, field)| *field));
        self.state.counts.take_changes(&mut self.changes);
        for change in &self.changes {
            self.state.counts.shift(Change { by: -change.by, ..*change });
        }
        settled
    }

    /// Notes every way in which the event can settle, and leaves the counts as they were.
    fn settle(&mut self, rate: f64) -> Result<(), String> {
        let mut fork = Fork::default();
        if self.try_settling(&mut fork, rate) {
            self.note(rate);
            return Ok(());
        }
        self.draw_lots(rate, fork.odds)
    }

    /// Orders of drawing that lead to the same holdings are merged, lot by lot.
    #[inline(never)]
    fn draw_lots(&mut self, rate: f64, odds: Vec<u32>) -> Result<(), String> {
        let mut open = BTreeMap::from([(self.changes.clone(), (rate, odds))]);
        let mut draws = 0;
        while !open.is_empty() {
            for (so_far, (rate, odds)) in std::mem::take(&mut open) {
                draws += odds.len();
                if draws > MOST_DRAWS {
                    return Err(format!("one event can draw lenders in over {MOST_DRAWS} ways"));
                }
                let rate_per_node = rate / f64::from(odds.iter().sum::<u32>());
                for (pick, idle) in odds.iter().enumerate() {
                    let rate = rate_per_node * f64::from(*idle);
                    let mut fork = Fork { pick: Some(pick), ..Fork::default() };
                    so_far.iter().for_each(|change| self.state.counts.record(*change));
                    if self.try_settling(&mut fork, rate) {
                        self.note(rate);
                    } else {
                        self.changes.sort_unstable();
                        open.entry(self.changes.clone()).or_insert((0.0, fork.odds)).0 += rate;
                    }
                }
            }
        }
        Ok(())
    }

    fn note(&mut self, rate: f64) {
        let (first_word, first_move) =
            (self.found.keys.len(), self.found.moves.len() - self.pool.workloads.len());
        // A key is too short to be worth a call to memcpy.
        self.before.iter().for_each(|word| self.found.keys.push(*word));
        self.found.rates.push(rate);
        for field in &self.restored {
            field.add(&mut self.found.keys[first_word..], -(field.get(&self.before) as i32));
        }
        for change in &self.changes {
            self.layout.apply(&mut self.found.keys[first_word..], *change);
            let remote = change.site != self.pool.workloads[change.workload].home;
            self.found.moves[first_move + change.workload][usize::from(remote)] +=
                rate * f64::from(change.by.max(0));
        }
    }
}
