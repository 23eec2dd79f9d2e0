//! The events that no policy affects: changes of demand, and nodes that fail and return.
//!
//! Each workload and node has a random stream of its own, found by name. So the same seed gives
//! the same load under any policy, and whatever the order of the file.

use std::collections::BTreeMap;

use rand::RngExt;
use rand_distr::weighted::WeightedIndex;
use rand_xoshiro::Xoshiro256PlusPlus;
use sublet_policy::{Sampler, Seed, rank};
use sublet_scenario::{Demand, Levels};

use super::{Micros, micros, span};
use crate::federation::Federation;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Event {
    Demand {
        pool: usize,
        workload: usize,
        nodes: u32,
    },
    Node {
        pool: usize,
        site: usize,
        node: usize,
        up: bool,
    },
    /// A period of a workload that sizes itself begins. A queue gets these jobs.
    Tick {
        pool: usize,
        workload: usize,
        jobs: u32,
    },
}

/// The order of events at one instant.
#[derive(Debug, Clone, Copy)]
enum Kind {
    Return,
    Failure,
    Fall,
    Rise,
    Tick,
}

struct LevelDraws<'a> {
    nodes: &'a [u32],
    dwell: Vec<Sampler>,
    /// `None` for a level that is never left.
    next: Vec<Option<WeightedIndex<f64>>>,
}

impl<'a> LevelDraws<'a> {
    fn new(levels: &'a Levels) -> Self {
        let next = levels.transitions.iter().enumerate();
        Self {
            nodes: &levels.nodes,
            dwell: levels.dwell.iter().map(|dwell| Sampler::from(*dwell)).collect(),
            next: next
                .map(|(level, row)| WeightedIndex::new(row).ok().filter(|_| row[level] < 1.0))
                .collect(),
        }
    }
}

enum Pattern<'a> {
    /// An index into `Sources::levels`.
    Levels(usize),
    Steps(&'a [(f64, u32)]),
    Ticks(Micros),
    /// A node that is up and down by turns. `first` is its first time up, if that differs.
    Failures {
        up: Sampler,
        down: Sampler,
        first: Option<f64>,
    },
    /// When a node went down and came back, by turns.
    Outages(Vec<Micros>),
}

/// From how many of `nodes` are down, when each is, with the first to go first.
fn outages(steps: &[(f64, u32)], nodes: usize) -> Vec<Vec<Micros>> {
    let (mut all, mut before) = (Vec::new(), 0);
    for &(time, count) in steps {
        let down = nodes.min(count as usize);
        all.resize_with(all.len().max(down), Vec::new);
        all[down.min(before)..down.max(before)]
            .iter_mut()
            .for_each(|times| times.push(micros(time)));
        before = down;
    }
    all
}

struct Source<'a> {
    /// What holds at the start.
    first: Event,
    pattern: Pattern<'a>,
    seed: Seed,
    /// How far off its partner is, if it has one: the other source that takes the same node down, or a
    /// queue's ticks and the model that gives their jobs.
    twin: isize,
}

/// Everything that makes events, with workloads in rank order. Shared by all runs.
pub(super) struct Sources<'a> {
    sources: Vec<Source<'a>>,
    levels: Vec<LevelDraws<'a>>,
    /// By pool and workload: the first demand of one that sizes itself.
    opening: BTreeMap<(usize, usize), u32>,
    out_of_service: Vec<Event>,
}

impl<'a> Sources<'a> {
    pub fn new(federation: &Federation<'a>, seed: Seed) -> Self {
        let (mut ranked, mut levels, mut known) = (Vec::new(), Vec::new(), BTreeMap::new());
        let (mut nodes, mut opening, mut out_of_service) =
            (Vec::new(), BTreeMap::new(), Vec::new());
        for (pool, members) in federation.pools.iter().enumerate() {
            for (workload_index, workload) in
                members.workloads.iter().enumerate().filter(|(_, it)| it.log().is_none())
            {
                let (pattern, first) = if let Some(Demand::Levels(model)) = workload.demand {
                    let index = *known.entry(workload.demand_name).or_insert_with(|| {
                        levels.push(LevelDraws::new(model));
                        levels.len() - 1
                    });
                    (Pattern::Levels(index), model.nodes[0])
                } else {
                    let recordings = federation.scenario.recordings.as_ref();
                    let recording = recordings.and_then(|all| all.traces.get(workload.demand_name));
                    let steps = recording.map_or(&[][..], |recording| &recording.steps);
                    (Pattern::Steps(steps), steps.first().map_or(0, |(_, nodes)| *nodes))
                };
                let site = members.sites[workload.home].name;
                let first = Event::Demand { pool, workload: workload_index, nodes: first };
                let seed = seed.of("demand").of(site).of(workload.name);
                let (rank, twin) = (
                    rank(workload.priority, site, workload.name),
                    isize::from(workload.period().is_some()),
                );
                ranked.push((rank, Source { first, pattern, seed, twin }));
                if let Some(period) = workload.period() {
                    let first = Event::Tick { pool, workload: workload_index, jobs: 0 };
                    ranked.push((
                        rank,
                        Source { first, pattern: Pattern::Ticks(span(period)), seed, twin: -1 },
                    ));
                    opening.insert(
                        (pool, workload_index),
                        workload.spec.quorum.as_ref().map_or(1, |quorum| quorum.tasks.len() as u32),
                    );
                }
            }
            for (index, site) in members.sites.iter().enumerate() {
                let seed = seed.of("failures").of(site.name);
                let in_service = site.pool.nodes_in_service();
                let out = in_service..site.pool.nodes.len();
                out_of_service.extend(out.map(|node| Event::Node {
                    pool,
                    site: index,
                    node,
                    up: false,
                }));
                let recordings = federation.scenario.recordings.as_ref();
                let down = site.pool.down.as_ref().and_then(|name| recordings?.traces.get(name));
                let outages = down.map(|down| outages(&down.steps, in_service)).unwrap_or_default();
                nodes.extend((0..in_service).rev().zip(outages).map(|(node, times)| Source {
                    first: Event::Node { pool, site: index, node, up: true },
                    pattern: Pattern::Outages(times),
                    seed,
                    twin: 0,
                }));
                for (node, name) in site.pool.nodes.iter().enumerate().take(in_service) {
                    let failures = site.pool.failures.map(|failures| Pattern::Failures {
                        up: failures.up.into(),
                        down: failures.down.into(),
                        first: None,
                    });
                    let windows = site.pool.maintenance.filter(|window| {
                        window.nodes.is_none_or(|count| site.nodes - node as u32 <= count)
                    });
                    let windows = windows.map(|window| Pattern::Failures {
                        up: Sampler::Fixed(window.every - window.lasts),
                        down: Sampler::Fixed(window.lasts),
                        first: Some(window.first),
                    });
                    let (first, paired) = (
                        Event::Node { pool, site: index, node, up: true },
                        failures.is_some() && windows.is_some(),
                    );
                    for (twin, pattern) in [(1, failures), (-1, windows)] {
                        nodes.extend(pattern.map(|pattern| Source {
                            first,
                            pattern,
                            seed: seed.of(name),
                            twin: if paired { twin } else { 0 },
                        }));
                    }
                }
            }
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        Self {
            sources: ranked.into_iter().map(|(_, source)| source).chain(nodes).collect(),
            levels,
            opening,
            out_of_service,
        }
    }

    /// The nodes that are out of service, and then each workload's first demand, in rank order.
    pub fn first_demands(&self) -> impl Iterator<Item = Event> {
        let demands = self.sources.iter().filter_map(|source| match source.first {
            Event::Demand { pool, workload, nodes } => Some(Event::Demand {
                pool,
                workload,
                nodes: *self.opening.get(&(pool, workload)).unwrap_or(&nodes),
            }),
            _ => None,
        });
        self.out_of_service.iter().copied().chain(demands)
    }

    pub fn start(&self, run: u64) -> Load<'_> {
        let mut cursors: Vec<Cursor> = (self.sources.iter())
            .map(|source| Cursor {
                event: source.first,
                place: 0,
                level: if let Event::Demand { nodes, .. } = source.first { nodes } else { 0 },
                stream: source.seed.nth(run).stream(),
            })
            .collect();
        let mut queue = Tournament::new(cursors.len());
        for (index, cursor) in cursors.iter_mut().enumerate() {
            queue.set(index, cursor.advance(self, index, 0));
        }
        Load { sources: self, cursors, queue }
    }
}

/// When a source is next due: its time, and then its kind and number as one integer.
type Due = (Micros, u64);
const NEVER: Due = (Micros::MAX, u64::MAX);

/// A complete tree over the sources, each of whose nodes has the first of its two. Unlike in a heap,
/// the way from a source to the top is known beforehand, so the processor has nothing to guess.
struct Tournament(Vec<Due>);

impl Tournament {
    fn new(sources: usize) -> Self {
        Self(vec![NEVER; 2 * sources.next_power_of_two()])
    }

    #[inline]
    fn first(&self) -> Due {
        self.0[1]
    }

    #[inline]
    fn set(&mut self, source: usize, due: Option<Due>) {
        let (mut place, (mut time, mut turn)) = (self.0.len() / 2 + source, due.unwrap_or(NEVER));
        while place > 1 {
            let rival = self.0[place ^ 1];
            self.0[place] = (time, turn);
            if rival.0 == time {
                std::hint::cold_path();
                turn = turn.min(rival.1);
            }
            turn = std::hint::select_unpredictable(rival.0 < time, rival.1, turn);
            (place, time) = (place / 2, time.min(rival.0));
        }
        self.0[1] = (time, turn);
    }
}

struct Cursor {
    /// The next event, drawn ahead since its kind decides its turn.
    event: Event,
    /// The level or the step of that event.
    place: usize,
    /// For a queue's model, the jobs that a period now gets.
    level: u32,
    stream: Xoshiro256PlusPlus,
}

impl Cursor {
    #[inline(always)]
    fn advance(&mut self, sources: &Sources<'_>, source: usize, now: Micros) -> Option<Due> {
        let (time, next_nodes) = match &sources.sources[source].pattern {
            Pattern::Levels(index) => {
                let levels = &sources.levels[*index];
                let dwell = levels.dwell[self.place].sample(&mut self.stream);
                self.place = self.stream.sample(levels.next[self.place].as_ref()?);
                (now.saturating_add(span(dwell)), levels.nodes[self.place])
            }
            Pattern::Ticks(period) => {
                self.place += 1;
                (if self.place == 1 { now } else { now.saturating_add(*period) }, 0)
            }
            Pattern::Steps(steps) => {
                self.place += 1;
                steps.get(self.place).map(|(time, nodes)| (micros(*time), *nodes))?
            }
            Pattern::Outages(times) => {
                self.place += 1;
                (*times.get(self.place - 1)?, 0)
            }
            Pattern::Failures { up, down, first } => {
                let lasting =
                    if matches!(self.event, Event::Node { up: true, .. }) { up } else { down };
                let first = first.filter(|_| now == 0);
                (
                    now.saturating_add(span(
                        first.unwrap_or_else(|| lasting.sample(&mut self.stream)),
                    )),
                    0,
                )
            }
        };
        let kind = match &mut self.event {
            Event::Demand { nodes, .. } => {
                if next_nodes < std::mem::replace(nodes, next_nodes) {
                    Kind::Fall
                } else {
                    Kind::Rise
                }
            }
            Event::Tick { .. } => Kind::Tick,
            Event::Node { up, .. } => {
                *up = !*up;
                if *up { Kind::Return } else { Kind::Failure }
            }
        };
        Some((time, (kind as u64) << 32 | source as u64))
    }
}

/// The events of one run, in order.
pub(super) struct Load<'a> {
    sources: &'a Sources<'a>,
    cursors: Vec<Cursor>,
    queue: Tournament,
}

impl Load<'_> {
    /// What a source has drawn, with its number, whether or not that comes to anything.
    #[inline(always)]
    pub fn next_draw(&mut self, end: Micros) -> Option<(Micros, usize, Event)> {
        let (time, turn) = Some(self.queue.first()).filter(|(time, _)| *time < end)?;
        let index = turn as u32 as usize;
        let cursor = &mut self.cursors[index];
        let event = cursor.event;
        self.queue.set(index, cursor.advance(self.sources, index, time));
        Some((time, index, event))
    }

    #[inline]
    pub fn next_before(&mut self, end: Micros) -> Option<(Micros, Event)> {
        loop {
            let (time, index, event) = self.next_draw(end)?;
            let twin = self.sources.sources[index].twin;
            if twin == 0 {
                return Some((time, event));
            }
            match (event, &self.cursors[index.wrapping_add_signed(twin)]) {
                (Event::Demand { nodes, .. }, _) => self.cursors[index].level = nodes,
                (Event::Tick { pool, workload, .. }, model) => {
                    return Some((time, Event::Tick { pool, workload, jobs: model.level }));
                }
                // A node that has failed and is in maintenance is down for as long as either lasts.
                (_, Cursor { event: Event::Node { up: true, .. }, .. }) => {}
                _ => return Some((time, event)),
            }
        }
    }
}
