//! One run's load written out in advance, to be played both into daemons and into the simulator.

use std::collections::BTreeMap;

use statrs::statistics::{Data, OrderStatistics, Statistics};
use sublet_policy::Seed;
use sublet_scenario::Scenario;

use super::load::Event;
use super::run::Run;
use super::{FEWEST_RUNS, Micros, Plan, Simulator, jobs, micros, seconds};
use crate::federation::Federation;
use crate::figures::Usage;
use crate::{Error, Figures};

const MOST_STEPS: f64 = 2e6;
/// How many gaps an event may be moved to keep it clear of ends of terms.
const MOST_GAPS_MOVED: Micros = 8;

/// What happens at one site.
#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Action {
    Demand { workload: String, nodes: u32 },
    Node { node: String, up: bool },
    Tick { workload: String, jobs: u32 },
}

/// One event of the load.
#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    /// Seconds from the start of the opening.
    pub time: f64,
    /// The site's place in the scenario.
    pub site: usize,
    /// What happens there.
    pub action: Action,
    event: Event,
}

/// A load that starts from no demand at all.
///
/// Its opening reaches the model's first settling one event at a time: each workload first asks
/// for its share of its home, and then, in rank order, for the rest.
#[derive(Debug, Clone, PartialEq)]
pub struct Script {
    /// In order of time.
    pub steps: Vec<Step>,
    /// When the opening and its moves are over, and measuring starts.
    pub start: f64,
    /// When measuring ends.
    pub end: f64,
    /// When the model's last job ends, if that is later. The load goes on for a while beyond it.
    pub last_job_ends: f64,
    /// The seconds kept between events.
    pub gap: f64,
    /// How many events were moved to keep that gap.
    pub spread: usize,
    /// Of its random terms and choices of lender.
    pub seed: u64,
}

/// What one workload needs and has at an instant.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Holding {
    pub demand: u32,
    pub local: u32,
    pub borrowed: u32,
    /// The borrowed nodes, by their owner's place in the scenario.
    pub lenders: BTreeMap<usize, u32>,
}

/// The simulator's account of a script.
#[derive(Debug, Clone, PartialEq)]
pub struct Replay {
    /// From the script's start to its end.
    pub figures: Figures,
    /// The same, before it is priced.
    pub usage: Usage,
    /// By the places of a workload and a lender, the nodes borrowed on average.
    pub lenders: BTreeMap<(usize, usize), f64>,
    /// For each time asked for, every workload in the scenario's order.
    pub holdings: Vec<Vec<Holding>>,
    /// By a workload's place in the scenario, for those that size themselves.
    pub work: BTreeMap<usize, super::sized::Work>,
}

/// Places events at least a gap apart, following the model to know where terms end.
struct Spacer<'a> {
    run: Run<'a>,
    gap: Micros,
    /// The earliest that the next event may be.
    clear: Micros,
}

impl Spacer<'_> {
    fn place(&mut self, due: Micros, event: Event) -> Micros {
        let latest = due.max(self.clear) + MOST_GAPS_MOVED * self.gap;
        let mut time = due.max(self.clear);
        while let Some(end) =
            self.run.next_term_end().filter(|end| *end < time + self.gap && time < latest)
        {
            // The model has the event first, so it goes before the term's end if there is room.
            if end >= due && end >= self.clear + self.gap {
                time = end - self.gap;
                break;
            }
            self.run.end_term();
            self.clear = self.clear.max(end + self.gap);
            time = time.max(self.clear);
        }
        self.run.apply(time, event);
        self.clear = time + self.gap;
        time
    }
}

pub(super) fn opening(federation: &Federation<'_>, first_demands: &[Event]) -> Vec<Event> {
    let mut idle: Vec<Vec<u32>> = federation
        .pools
        .iter()
        .map(|pool| pool.sites.iter().map(|site| site.pool.nodes_in_service() as u32).collect())
        .collect();
    let (mut at_home, mut elsewhere) = (Vec::new(), Vec::new());
    for &event in first_demands {
        let Event::Demand { pool, workload, nodes } = event else {
            at_home.push(event);
            continue;
        };
        let taker = &federation.pools[pool].workloads[workload];
        let idle = &mut idle[pool][taker.home];
        let share =
            if taker.fits(taker.home) && taker.period().is_none() { nodes.min(*idle) } else { 0 };
        *idle -= share;
        at_home.extend((share > 0).then_some(Event::Demand { pool, workload, nodes: share }));
        elsewhere.extend((share < nodes).then_some(event));
    }
    at_home.into_iter().chain(elsewhere).collect()
}

fn step(federation: &Federation<'_>, time: Micros, event: Event) -> Step {
    let (site, action) = match event {
        Event::Demand { pool, workload, nodes } => {
            let (pool, workload) =
                (&federation.pools[pool], &federation.pools[pool].workloads[workload]);
            (
                pool.sites[workload.home].id,
                Action::Demand { workload: workload.name.to_owned(), nodes },
            )
        }
        Event::Tick { pool, workload, jobs } => {
            let (pool, workload) =
                (&federation.pools[pool], &federation.pools[pool].workloads[workload]);
            (
                pool.sites[workload.home].id,
                Action::Tick { workload: workload.name.to_owned(), jobs },
            )
        }
        Event::Node { pool, site, node, up } => {
            let site = &federation.pools[pool].sites[site];
            (site.id, Action::Node { node: site.pool.nodes[node].clone(), up })
        }
    };
    Step { time: seconds(time), site, action, event }
}

/// From the start of the logs, or 0 if there are none.
fn last_job_end(federation: &Federation<'_>, seed: u64) -> Result<Micros, Error> {
    match federation.scenario.has_jobs() {
        true => Ok(jobs::play(federation, &crate::Options { seed, ..Default::default() })?.1),
        false => Ok(0),
    }
}

impl Script {
    /// When a run ends, even if some of its jobs have not.
    pub fn deadline(&self) -> f64 {
        self.last_job_ends + (self.last_job_ends - self.start) / 8.0
    }

    /// The very load that a prediction of a scenario with jobs plays.
    ///
    /// # Errors
    /// If the scenario is incomplete, or the load would have too many events.
    pub fn as_predicted(scenario: &Scenario, seed: u64) -> Result<Self, Error> {
        let federation = Federation::new(scenario)?;
        let simulator = Simulator::new(&federation, Seed(seed));
        let end =
            micros(scenario.recordings.as_ref().map_or(0.0, |recordings| recordings.duration));
        let last_job = last_job_end(&federation, seed)?.max(end);
        simulator.check_length(seconds(last_job), MOST_STEPS)?;
        let mut load = simulator.sources.start(0);
        let events = std::iter::from_fn(|| load.next_before(last_job + last_job / 8));
        let opening = simulator.opening().into_iter().map(|event| (0, event));
        let steps = opening.chain(events.map(|(time, event)| (time + 1, event)));
        let steps = steps.map(|(time, event)| step(&federation, time, event)).collect();
        let [start, end, last_job_ends] = [0, end, last_job].map(|time| seconds(time + 1));
        Ok(Self { steps, start, end, last_job_ends, gap: 0.0, spread: 0, seed })
    }

    /// Draws `duration` seconds of load, keeping events up to `gap` seconds apart.
    ///
    /// # Errors
    /// If the scenario is incomplete, or the load would have too many events.
    pub fn new(scenario: &Scenario, seed: u64, duration: f64, gap: f64) -> Result<Self, Error> {
        let federation = Federation::new(scenario)?;
        let simulator = Simulator::new(&federation, Seed(seed));
        simulator.check_length(duration, MOST_STEPS)?;
        let first_demands: Vec<Event> = simulator.sources.first_demands().collect();
        let mut demands: Vec<Vec<u32>> =
            federation.pools.iter().map(|p| vec![0; p.workloads.len()]).collect();
        let mut changes = |event: &Event| match *event {
            Event::Demand { pool, workload, nodes } => {
                std::mem::replace(&mut demands[pool][workload], nodes) != nodes
            }
            _ => true,
        };
        first_demands.iter().for_each(|event| _ = changes(event));
        let (mut load, last_job) = (simulator.sources.start(0), last_job_end(&federation, seed)?);
        let horizon = micros(duration).max(last_job + last_job / 8);
        simulator.check_length(seconds(horizon), MOST_STEPS)?;
        let events: Vec<(Micros, Event)> = std::iter::from_fn(|| load.next_before(horizon))
            .filter(|(_, event)| changes(event))
            .collect();

        let mut spacer = Spacer {
            run: Run::of_named_nodes(&federation, Seed(seed)),
            gap: micros(gap),
            clear: 0,
        };
        let mut steps: Vec<Step> = (opening(&federation, &first_demands).into_iter())
            .map(|event| step(&federation, spacer.place(0, event), event))
            .collect();
        let moving = micros(scenario.longest_move());
        let start = spacer.clear + moving + MOST_GAPS_MOVED * spacer.gap;
        let end = start + micros(duration);
        // Spreading must stay slight: a dense load gets a smaller gap, not a slower pace.
        spacer.gap = spacer.gap.min(micros(duration) / (4 * events.len() as Micros + 1));
        spacer.clear = start + spacer.gap;
        let mut spread = 0;
        for (due, event) in events {
            let time = spacer.place(start + due, event);
            if time + spacer.gap < start + horizon {
                spread += usize::from(time != start + due);
                steps.push(step(&federation, time, event));
            }
        }
        Ok(Self {
            steps,
            start: seconds(start),
            end: seconds(end),
            last_job_ends: seconds(end.max(start + last_job)),
            gap: seconds(spacer.gap),
            spread,
            seed,
        })
    }

    /// Keeps the load's times, but for a drift of microseconds. With it an event always comes before
    /// a term that ends at the same instant, as in the model, even for ledgers that run timers first.
    pub(super) fn unspaced(
        federation: &Federation<'_>,
        seed: Seed,
        opening: &[Event],
        load: impl Iterator<Item = (Micros, Event)>,
        [start, end]: [Micros; 2],
    ) -> Self {
        let (mut last, mut placed, mut first) = (0, 1, None);
        let mut place = |due: Micros| {
            placed += (due - std::mem::replace(&mut last, due)).saturating_sub(2);
            placed
        };
        let mut steps: Vec<Step> =
            opening.iter().map(|event| step(federation, 0, *event)).collect();
        for (due, event) in load {
            first = first.or_else(|| (due >= start).then(|| place(start)));
            steps.push(step(federation, place(due), event));
        }
        let start = seconds(first.unwrap_or_else(|| place(start)));
        let end = seconds(place(end));
        Self { steps, start, end, last_job_ends: end, gap: 0.0, spread: 0, seed: seed.0 }
    }

    /// A load that was seen, and not drawn: each time with a site's place and what happened there.
    /// What the scenario does not know is left out.
    ///
    /// # Errors
    /// If the scenario is incomplete.
    pub fn of_actions<'a>(
        scenario: &Scenario,
        seed: u64,
        actions: impl Iterator<Item = (f64, usize, &'a Action)>,
        [start, end]: [f64; 2],
    ) -> Result<Self, Error> {
        let federation = Federation::new(scenario)?;
        let (mut workloads, mut nodes) = (BTreeMap::new(), BTreeMap::new());
        for (pool, members) in federation.pools.iter().enumerate() {
            for (index, workload) in members.workloads.iter().enumerate() {
                workloads.insert((members.sites[workload.home].id, workload.name), (pool, index));
            }
            for (index, site) in members.sites.iter().enumerate() {
                let named = site.pool.nodes.iter().enumerate();
                nodes.extend(
                    named.map(|(node, name)| ((site.id, &**name), (pool, index, node, true))),
                );
            }
        }
        let read = |(time, site, action): (f64, usize, &'a Action)| {
            let event = match action {
                Action::Demand { workload, nodes } => {
                    let (pool, workload) = *workloads.get(&(site, &**workload))?;
                    Event::Demand { pool, workload, nodes: *nodes }
                }
                Action::Node { node, up } => {
                    let (pool, site, node, was_up) = nodes.get_mut(&(site, &**node))?;
                    let event = Event::Node { pool: *pool, site: *site, node: *node, up: *up };
                    (std::mem::replace(was_up, *up) != *up).then_some(event)?
                }
                Action::Tick { .. } => return None,
            };
            Some(step(&federation, micros(time), event))
        };
        let steps = actions.filter(|(time, ..)| *time < end).filter_map(read).collect();
        Ok(Self { steps, start, end, last_job_ends: end, gap: 0.0, spread: 0, seed })
    }

    /// Simulates this script, and notes the holdings at each of `times`, which must rise.
    ///
    /// # Errors
    /// If the scenario is incomplete.
    pub fn replay(&self, scenario: &Scenario, times: &[f64]) -> Result<Replay, Error> {
        enum Mark {
            Step(Event),
            Start,
            Look,
        }
        let federation = Federation::new(scenario)?;
        let (during, after) =
            self.steps.split_at(self.steps.partition_point(|step| step.time <= self.end));
        let mut marks: Vec<(f64, Mark)> =
            during.iter().map(|step| (step.time, Mark::Step(step.event))).collect();
        marks.push((self.start, Mark::Start));
        marks.extend(times.iter().map(|time| (time.min(self.end), Mark::Look)));
        marks.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (mut run, mut holdings) =
            (Run::of_named_nodes(&federation, Seed(self.seed)), Vec::new());
        run.work = Some(BTreeMap::new());
        run.meter.follow_lenders();
        run.start_jobs(micros(self.start), false);
        for (time, mark) in marks {
            run.advance(micros(time));
            match mark {
                Mark::Step(event) => run.apply(micros(time), event),
                Mark::Start => drop((run.meter.take_lenders(), run.meter.take())),
                Mark::Look => holdings.push(look(&federation, &run)),
            }
        }
        run.advance(micros(self.end));
        let (lenders, usage) = (run.meter.take_lenders(), run.meter.take());
        let mut after = after.iter().map(|step| (micros(step.time), step.event)).peekable();
        run.finish_jobs(jobs::patience(&federation), |until| {
            after.next_if(|(time, _)| *time < until)
        });
        let (mut figures, records) = (usage.figures(scenario), run.take_records());
        figures.add_jobs(scenario, &jobs::played(&federation, &records), self.seed);
        Ok(Replay { figures, usage, lenders, holdings, work: run.work.unwrap_or_default() })
    }
}

fn look(federation: &Federation<'_>, run: &Run<'_>) -> Vec<Holding> {
    let mut holdings = vec![Holding::default(); federation.workloads];
    for (pool, counts) in federation.pools.iter().zip(&run.counts) {
        for (index, workload) in pool.workloads.iter().enumerate() {
            let (demand, borrowed) = (counts.whole_demand(index), counts.borrowed[index]);
            let elsewhere =
                (0..pool.sites.len()).filter(|site| borrowed > 0 && *site != workload.home);
            let held = elsewhere.map(|site| (pool.sites[site].id, counts.holding(index, site)));
            let lenders = held.filter(|(_, nodes)| *nodes > 0).collect();
            let local = counts.held[index] - borrowed;
            holdings[workload.id] = Holding { demand, local, borrowed, lenders };
        }
    }
    holdings
}

/// The range that holds the total of 99.9% of all runs of this length.
///
/// # Errors
/// If the scenario is incomplete, or a run would have too many events.
pub fn total_range(
    scenario: &Scenario,
    seed: u64,
    warm_up: f64,
    duration: f64,
) -> Result<[f64; 2], Error> {
    /// Enough to see a tail of one in two thousand several times.
    const RUNS_FOR_TAILS: usize = 10_000;
    const EVENTS: f64 = 2e7;
    let federation = Federation::new(scenario)?;
    let simulator = Simulator::new(&federation, Seed(seed).of("range"));
    simulator.check_length(warm_up + duration, MOST_STEPS)?;
    let set_up: usize =
        federation.pools.iter().map(|pool| pool.sites.len() * pool.workloads.len()).sum();
    let affordable =
        EVENTS / ((warm_up + duration) * simulator.pace.events_per_second + set_up as f64);
    let runs = (affordable as usize).clamp(FEWEST_RUNS, RUNS_FOR_TAILS);
    let sample = simulator.sample(Plan { warm_up, length: duration }, runs);
    let totals: Vec<f64> = sample.costs.iter().map(|costs| costs.total).collect();
    let (mean, deviation) = (totals.iter().mean(), totals.iter().std_dev());
    let mut totals = Data::new(totals);
    let [low, high] = [0.0005, 0.9995].map(|share| totals.quantile(share));
    if runs == RUNS_FOR_TAILS {
        return Ok([low, high]);
    }
    // Runs too long to repeat that often have totals that are close to normal.
    let half_width = 3.29 * deviation * (1.0 + 4.0 / runs as f64);
    Ok([low.min(mean - half_width).max(0.0), high.max(mean + half_width)])
}
