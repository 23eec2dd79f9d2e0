//! From a ledger's steps to parts of its history. Times are microseconds on the wall clock.

use std::collections::BTreeMap;

use sublet_ledger::{Key, Ledger, Output};
use sublet_proto::{message, v1};

use super::{Note, Saved};

const HOUR: f64 = 3.6e9;
/// A new daemon's parts are this share of its age, so that a short period can be read too.
const OF_AGE: u64 = 4;
const SHORTEST_PART: u64 = 250_000;
/// A crash loses at most this much.
const SAVE_EVERY: u64 = 60_000_000;
/// A part ends early once it has this many changes and jobs.
const MOST_ENTRIES: f64 = 50_000.0;

pub(in crate::site) struct Recorder {
    /// With its detail and its counts. Its other sums are what the ledger's have gained on `base`.
    open: v1::HistoryPart,
    base: v1::HistoryPart,
    /// For each of the open part's series, the tick of its last step.
    last_ticks: [BTreeMap<String, u64>; 2],
    speedup: f64,
    version: u64,
    started: u64,
    saved: u64,
    closes: u64,
}

/// All that the ledger has counted since its store was made.
fn totals(ledger: &Ledger) -> v1::HistoryPart {
    let (now, speedup, mut all) = (ledger.now(), ledger.site().speedup, v1::HistoryPart::default());
    for name in ledger.workloads().map(|workload| &workload.rank.workload) {
        let meters = ledger.usage().meters(name);
        let sums = message!(v1::WorkloadSums {
            short_node_seconds: meters.short.read(now, speedup),
            borrowed_node_seconds: meters.borrowed.read(now, speedup),
            extra_cost: meters.extra.read(now, speedup),
        });
        all.workloads.insert(name.to_string(), sums);
    }
    for (account, tally) in ledger.usage().tallies() {
        let sums = all.holders.entry(format!("{}/{}", account.site, account.workload)).or_default();
        sums.pool = account.pool.to_string();
        sums.node_seconds += tally.held.read(now, speedup);
        sums.moves += tally.moves as f64;
        sums.moves_ended += tally.moves_ended as f64;
        sums.move_seconds += tally.move_seconds;
    }
    for ((lender, _), account) in ledger.peer_accounts() {
        *all.borrowed_node_seconds.entry(lender.to_string()).or_default() +=
            account.counted_seconds;
    }
    all
}

/// Nodes times microseconds, up to `span` after the origin.
fn area(steps: &v1::Steps, tick: u64, span: u64) -> f64 {
    let last = span.saturating_sub(steps.ticks.iter().sum::<u64>() * tick);
    let lengths = steps.ticks.iter().skip(1).map(|ticks| ticks * tick).chain([last]);
    lengths.zip(&steps.nodes).map(|(length, nodes)| length as f64 * f64::from(*nodes)).sum()
}

impl Recorder {
    /// `earlier` is the version of the scenario that the store had. No part begins before `stored_until`.
    pub fn new(ledger: &Ledger, earlier: Option<u64>, stored_until: u64, now: u64) -> Self {
        let now = now.max(stored_until);
        let mut recorder = Self::begin(ledger, now, now);
        if earlier.is_some_and(|version| version != recorder.version) {
            recorder.open.reconfigured_micros = now;
        }
        recorder
    }

    fn begin(ledger: &Ledger, started: u64, now: u64) -> Self {
        let speedup = ledger.site().speedup;
        // Halving keeps the parts of all sites in step.
        let mut length = ((HOUR / speedup) as u64).max(SHORTEST_PART);
        while length > (now - started) / OF_AGE && length >= 2 * SHORTEST_PART {
            length /= 2;
        }
        let detail = message!(v1::HistoryDetail {
            origin_micros: now,
            tick_micros: if speedup > 1.0 { 1 } else { 1000 }
        });
        let mut recorder = Self {
            open: message!(v1::HistoryPart {
                from_micros: now,
                to_micros: now,
                detail: Some(detail)
            }),
            base: totals(ledger),
            last_ticks: Default::default(),
            speedup,
            version: ledger.site().config_version,
            started,
            saved: now,
            closes: (now / length + 1) * length,
        };
        ledger
            .workloads()
            .for_each(|workload| recorder.step(false, &workload.rank.workload, workload.demand()));
        ledger.nodes_out().for_each(|(pool, nodes)| recorder.step(true, pool, nodes));
        recorder
    }

    /// When the open part is due to end.
    pub fn closes(&self) -> u64 {
        self.closes
    }

    fn step(&mut self, is_outage: bool, name: &str, nodes: u32) {
        let (now, detail) = (self.open.to_micros, self.open.detail.get_or_insert_default());
        let tick = (now - detail.origin_micros) / detail.tick_micros;
        let all = if is_outage { &mut detail.down } else { &mut detail.demand };
        if all.get(name).and_then(|steps| steps.nodes.last()) == Some(&nodes) {
            return;
        }
        let last = self.last_ticks[usize::from(is_outage)].insert(name.into(), tick);
        let steps = all.entry(name.into()).or_default();
        steps.ticks.push(tick - last.unwrap_or(0));
        steps.nodes.push(nodes);
        self.open.changes += f64::from(last.is_some());
    }

    /// Takes in one step of the ledger, and gives what is now to be stored.
    pub fn follow(
        &mut self,
        ledger: &Ledger,
        output: &Output,
        note: Option<Note>,
        now: u64,
    ) -> Option<Saved> {
        self.open.to_micros = self.open.to_micros.max(now);
        let (now, site) = (self.open.to_micros, ledger.site());
        for (key, _) in &output.writes {
            if let Key::Demand(name) = key
                && let Ok(workload) = ledger.workload(name)
            {
                self.step(false, name, workload.demand());
            }
        }
        if output.writes.iter().any(|(key, _)| matches!(key, Key::Node(_))) {
            ledger.nodes_out().for_each(|(pool, nodes)| self.step(true, pool, nodes));
        }
        let borrowed = output.decisions.iter().filter(|decision| decision.action == "borrow");
        for (_, name) in borrowed.filter_map(|decision| decision.workload.as_ref()?.split_once('/'))
        {
            self.open.workloads.entry(name.into()).or_default().borrowings += 1.0;
        }
        let (mut saves, mut run_ends) = (now >= self.saved + SAVE_EVERY, None);
        match note {
            None => {}
            Some(Note::Save) => saves = true,
            Some(Note::Run { ends }) => run_ends = Some(ends),
            Some(Note::Jobs(jobs)) => {
                self.open.jobs += jobs.len() as f64;
                self.open.detail.get_or_insert_default().jobs.extend(jobs);
            }
        }
        let is_reconfigured = site.config_version != self.version;
        let closes = now >= self.closes
            || self.open.changes + self.open.jobs >= MOST_ENTRIES
            || site.speedup != self.speedup
            || is_reconfigured
            || run_ends.is_some();
        if !(saves || closes) {
            return None;
        }
        self.saved = now;
        let room = ledger.config().site.daemon.history_size;
        let saved = Saved { part: self.so_far(ledger), speedup: self.speedup, run_ends, room };
        if closes {
            let started = if site.speedup == self.speedup { self.started } else { now };
            *self = Self::begin(ledger, started, now);
            self.open.reconfigured_micros = if is_reconfigured { now } else { 0 };
        }
        Some(saved)
    }

    fn so_far(&self, ledger: &Ledger) -> v1::HistoryPart {
        let (mut part, mut gained) = (self.open.clone(), totals(ledger));
        gained.add(&self.base, -1.0);
        // A workload that has left the file has taken its meters with it.
        gained.workloads.retain(|name, _| ledger.workload(name).is_ok());
        gained.holders.retain(|_, sums| {
            sums.node_seconds > 0.0 || sums.moves != 0.0 || sums.moves_ended != 0.0
        });
        gained.borrowed_node_seconds.retain(|_, seconds| *seconds > 0.0);
        part.add(&gained, 1.0);
        let (span, scale) = (part.to_micros - part.from_micros, self.speedup / 1e6);
        part.seconds = span as f64 * scale;
        part.observed_seconds = if ledger.site().observing { part.seconds } else { 0.0 };
        for (detail, (name, steps)) in self
            .open
            .detail
            .iter()
            .flat_map(|detail| detail.demand.iter().map(move |it| (detail, it)))
        {
            part.workloads.entry(name.clone()).or_default().demand_node_seconds =
                area(steps, detail.tick_micros, span) * scale;
        }
        part
    }
}
