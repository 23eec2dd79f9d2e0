//! The coalesced engine: merges states that are near each other and cost alike, and solves the rest.
//!
//! A walk through the chain says how a merged state's time is spread over its members. Every way out of
//! each member that it meets is counted, and not only the one that it takes. Walks are
//! independent and each has its own merged chain, so their spread gives the error.
//!
//! Where the whole chain is small enough to be quicker than walks, it is solved instead, just as closely
//! as is asked, and its states are merged afterwards.

use std::collections::BTreeMap;
use std::time::Instant;

use hashbrown::HashMap;
use rand::RngExt;
use rayon::prelude::*;
use serde::Serialize;
use sublet_policy::{Seed, draw_weighted};
use sublet_scenario::Scenario;

use super::chain::Chain;
use super::classes::LongRun;
use super::explore::Space;
use super::packing::{Layout, Unpacked};
use super::rates::Rates;
use super::successors::Expander;
use super::{ACCURACY, classes, count_state};
use crate::distribution::Histogram;
use crate::federation::{Federation, Pool};
use crate::figures::{Costs, Usage};
use crate::simulate::{estimate, intervals};
use crate::{Engine, Options, Prediction};

const WALKS: usize = 16;
const FIRST_STEPS: u64 = 4000;
const MOST_STEPS: u64 = 1_000_000;
/// Fewer visits than this do not say how a merged state is entered.
const FEWEST_VISITS: u32 = 30;
/// Up to about this many states, solving a chain is quicker than walking it.
const MOST_WHOLE_STATES: usize = 5_000_000;
const LISTED: usize = 10;

/// What the coalesced engine has left.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Coalescing {
    /// The distance threshold that was used, which is raised if too many states are left.
    pub distance: f64,
    /// The merged states that add most to the running cost.
    pub important_states: Vec<ImportantState>,
    /// By `site/pool`: the penalties of its own workloads, which are short only while it is full.
    pub bottlenecks: BTreeMap<String, f64>,
    /// If transitions were checked: the merged states whose members lead to different costs, by share of time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inconsistent_states: Option<Vec<ImportantState>>,
}

/// A merged state.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ImportantState {
    /// Its share of time.
    pub share: f64,
    /// Its penalties and prices per second, without moves.
    pub cost: f64,
    /// By `site/workload`: the nodes that it lacks there on average, if any.
    pub short: BTreeMap<String, f64>,
    /// If transitions were checked: the least and the most that a member's next state costs, on average.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_cost: Option<[f64; 2]>,
}

/// A merged state's name: a cell of the distance grid, and a band of cost.
type Cell = u64;

/// Sums over a merged state's members, weighted by time.
#[derive(Clone)]
struct Merged {
    time: f64,
    usage: Usage,
    cost: f64,
    next_cost: [f64; 2],
    visits: u32,
    /// To each other merged state: the moves that were to be expected, and those that the walk made.
    flows: HashMap<Cell, [f64; 2]>,
}

impl Merged {
    fn new(scenario: &Scenario) -> Self {
        Self {
            time: 0.0,
            usage: Usage::zero(scenario),
            cost: 0.0,
            next_cost: [f64::INFINITY, 0.0],
            flows: HashMap::new(),
            visits: 0,
        }
    }

    fn add(&mut self, other: &Self, weight: f64) {
        (self.time, self.cost) = (self.time + weight * other.time, self.cost + weight * other.cost);
        self.usage.add(&other.usage, weight);
        self.see_next(other.next_cost);
    }

    fn see_next(&mut self, [low, high]: [f64; 2]) {
        self.next_cost = [self.next_cost[0].min(low), self.next_cost[1].max(high)];
    }
}

struct Walker<'a> {
    scenario: &'a Scenario,
    pool: &'a Pool<'a>,
    rates: &'a Rates<'a>,
    layout: Layout,
    /// How many nodes one cell spans, by workload and by site.
    widths: [Vec<f64>; 2],
    /// The logarithm of the ratio that one band of cost spans.
    band: f64,
    deadline: Option<Instant>,
}

#[expect(clippy::disallowed_methods, reason = "read only if the caller sets a time limit")]
fn now() -> Instant {
    Instant::now()
}

impl Walker<'_> {
    fn unpacked(&self) -> Unpacked<'_> {
        Unpacked::new(self.pool, self.rates, &self.layout)
    }

    /// Members of one cell differ by under `distance` of each workload's peak in its demand, its
    /// shortage and its borrowing, and of each site's nodes in those that are down.
    /// Gives the cost of its shortages and its nodes too.
    fn cell(&self, key: &[u64]) -> (Cell, f64) {
        let (mut cell, mut cost, mut holdings) =
            (0_u64, 0.0, self.layout.holdings.iter().peekable());
        let mut add = |bin: u64| {
            cell = (cell.rotate_left(23) ^ bin).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1)
        };
        let bin =
            |count: u32, width: f64| if count == 0 { 0 } else { (f64::from(count) / width) as u64 };
        for (index, (workload, demand)) in
            self.pool.workloads.iter().zip(&self.rates.demands).enumerate()
        {
            let (needed, mut held) =
                (demand.nodes[self.layout.levels[index].get(key) as usize], [0; 2]);
            while let Some((_, site, field)) = holdings.next_if(|(holder, ..)| *holder == index) {
                held[usize::from(*site != workload.home)] += field.get(key);
                if field.get(key) > 0 {
                    cost += f64::from(field.get(key))
                        * self.pool.prices(workload, *site).iter().sum::<f64>();
                }
            }
            let short = needed - held[0] - held[1];
            [needed, short, held[1]]
                .into_iter()
                .for_each(|count| add(bin(count, self.widths[0][index])));
            cost += workload.penalty * f64::from(short);
        }
        let downs = self.layout.downs.iter().zip(&self.widths[1]);
        downs.for_each(|(down, width)| add(bin(down.get(key), *width)));
        add((cost.ln() / self.band).floor() as i64 as u64);
        (cell, cost)
    }

    /// Each merged state of a solved chain, with its share of time.
    fn merge(
        &self,
        (space, solved): &(Space, LongRun),
        checks_transitions: bool,
    ) -> Result<Shares, String> {
        const PART: usize = 1 << 13;
        let part = |(part, shares): (usize, &[Option<f64>])| {
            let (mut merged, mut unpacked) = (HashMap::<Cell, Merged>::new(), self.unpacked());
            let mut expander = Expander::new(self.pool, self.rates, &self.layout);
            for (number, share) in (part * PART..).zip(shares) {
                let Some(share) = share.filter(|share| *share > 0.0) else { continue };
                let key = space.keys.get(number);
                let state =
                    merged.entry(self.cell(key).0).or_insert_with(|| Merged::new(self.scenario));
                unpacked.go_to(key);
                state.time += share;
                state.cost += share
                    * count_state(&unpacked.counts, space.moves(number), share, &mut state.usage);
                if checks_transitions {
                    let next = expander.expand_alone(key)?;
                    let costs = next
                        .keys
                        .chunks(key.len())
                        .zip(&next.rates)
                        .map(|(to, rate)| rate * self.cell(to).1);
                    state.see_next(
                        [costs.sum::<f64>() / next.rates.iter().sum::<f64>().max(1e-300); 2],
                    );
                }
            }
            Ok(merged)
        };
        let parts: Result<Vec<_>, String> =
            solved.shares.par_chunks(PART).enumerate().map(part).collect();
        let mut all = BTreeMap::<Cell, Merged>::new();
        for (cell, state) in parts?.into_iter().flatten() {
            all.entry(cell).and_modify(|sum| sum.add(&state, 1.0)).or_insert(state);
        }
        Ok(all.into_iter().map(|(cell, state)| (cell, state.time, state)).collect())
    }

    fn walk(&self, seed: Seed, steps: u64) -> Result<BTreeMap<Cell, Merged>, String> {
        let (words, rng) = (self.layout.words, &mut seed.stream());
        let first = Expander::new(self.pool, self.rates, &self.layout).first_settling()?;
        let mut key =
            first.keys[words * draw_weighted(&first.rates, rng.random())..][..words].to_vec();
        let (mut expander, mut unpacked) =
            (Expander::new(self.pool, self.rates, &self.layout), self.unpacked());
        let (mut merged, mut at_end) = (BTreeMap::<Cell, Merged>::new(), 0);
        // It goes on to a common state, or else the last that it met would have no way out.
        for step in 0..2 * steps {
            if step >= steps
                && merged.get(&at_end).is_some_and(|state| state.visits >= FEWEST_VISITS)
            {
                break;
            }
            if step % 1024 == 0 && self.deadline.is_some_and(|deadline| now() > deadline) {
                return Err("time is up".into());
            }
            let next = expander.expand_alone(&key)?;
            let leaving: f64 = next.rates.iter().sum();
            if leaving == 0.0 {
                merged.clear();
            }
            let taken = draw_weighted(&next.rates, rng.random());
            if step >= steps / 20 || leaving == 0.0 {
                let (time, state) = (
                    if leaving > 0.0 { 1.0 / leaving } else { 1.0 },
                    merged.entry(self.cell(&key).0).or_insert_with(|| Merged::new(self.scenario)),
                );
                unpacked.go_to(&key);
                state.time += time;
                state.cost += time
                    * count_state(
                        &unpacked.counts,
                        next.moves.iter().copied(),
                        time,
                        &mut state.usage,
                    );
                let mut next_cost = 0.0;
                state.visits += 1;
                for (index, (to, rate)) in next.keys.chunks(words).zip(&next.rates).enumerate() {
                    let (to, cost) = self.cell(to);
                    let flow = state.flows.entry(to).or_default();
                    *flow = [flow[0] + time * rate, flow[1] + f64::from(u8::from(index == taken))];
                    next_cost += time * rate * cost;
                }
                state.see_next([next_cost; 2]);
            }
            if leaving == 0.0 {
                break;
            }
            key.copy_from_slice(&next.keys[words * taken..][..words]);
            if step + 1 >= steps {
                at_end = self.cell(&key).0;
            }
        }
        Ok(merged)
    }
}

/// Each merged state with its share of time.
type Shares = Vec<(Cell, f64, Merged)>;

fn solve(merged: BTreeMap<Cell, Merged>) -> Result<Shares, String> {
    let (cells, mut chain): (Vec<Cell>, _) = (merged.keys().copied().collect(), Chain::default());
    for (from, state) in &merged {
        // Rare states count by the moves that were made, so that those met stand in for those missed.
        let mut flows: Vec<_> = state
            .flows
            .iter()
            .filter(|(to, _)| *to != from)
            .filter_map(|(to, flow)| {
                Some((
                    cells.binary_search(to).ok()?,
                    flow[usize::from(merged[to].visits < FEWEST_VISITS)],
                ))
            })
            .collect();
        flows.retain(|(_, flow)| *flow > 0.0);
        flows.sort_by_key(|(to, _)| *to);
        flows.into_iter().for_each(|(to, flow)| chain.push(to as u32, flow / state.time));
        chain.end_state();
    }
    let start = merged
        .values()
        .enumerate()
        .max_by(|a, b| a.1.time.total_cmp(&b.1.time))
        .map_or(0, |(index, _)| index);
    let shares = classes::long_run(chain, &[(start, 1.0)], None, ACCURACY)?.shares;
    Ok(merged
        .into_iter()
        .zip(shares)
        .map(|((cell, state), share)| (cell, share.unwrap_or(0.0), state))
        .collect())
}

/// It stops at the precision, the most steps or the time limit. With too many states it raises the distance.
pub(crate) fn predict(
    federation: &Federation<'_>,
    options: &Options,
) -> Result<Prediction, String> {
    let rates: Vec<Rates<'_>> =
        federation.pools.iter().map(Rates::new).collect::<Result<_, _>>()?;
    if let Some(prediction) = from_whole_chains(federation, &rates, options) {
        return Ok(prediction);
    }
    let attempt = |distance: f64, steps: u64, deadline: Option<Instant>| {
        attempt(federation, &rates, options, distance, deadline, |walker| {
            let seed = Seed(options.seed).of(&walker.pool.sites[0].pool.name);
            (0..WALKS as u64)
                .into_par_iter()
                .map(|walk| solve(walker.walk(seed.nth(walk), steps)?))
                .collect()
        })
    };
    let (mut steps, mut distance) = (FIRST_STEPS, options.distance);
    let most_steps = MOST_STEPS.min(options.max_events / WALKS as u64);
    let deadline = options.time_limit.and_then(|limit| now().checked_add(limit));
    let (mut prediction, mut runs) = attempt(distance, steps, None)?;
    loop {
        let (total, half_width) = estimate(&runs.iter().map(|run| run.total).collect::<Vec<_>>());
        let stopped = |limit: String| {
            format!("stopped at {limit}, with a precision of {:.2e}", half_width / total)
        };
        if prediction.states > Some(options.max_states) && distance <= 1.0 {
            distance = (distance * 1.5).max(0.05);
        } else if half_width <= options.precision * total {
            return Ok(prediction);
        } else if steps < most_steps {
            let needed = steps as f64 * (half_width / (options.precision * total)).powi(2) * 1.3;
            steps = (needed as u64).clamp(2 * steps, 8 * steps).min(most_steps);
        } else {
            prediction.warnings.push(stopped(format!("the limit of {steps} steps in a walk")));
            return Ok(prediction);
        }
        match attempt(distance, steps, deadline) {
            Err(_) if deadline.is_some_and(|deadline| now() > deadline) => {
                prediction.warnings.push(stopped("the time limit".into()));
                return Ok(prediction);
            }
            better => (prediction, runs) = better?,
        }
    }
}

/// `None` if some chain is too large, or if there is a time limit, which a solver could not keep.
fn from_whole_chains(
    federation: &Federation<'_>,
    rates: &[Rates<'_>],
    options: &Options,
) -> Option<Prediction> {
    let (most, accuracy) =
        (options.max_states.min(MOST_WHOLE_STATES), (options.precision / 100.0).min(1e-4));
    if options.time_limit.is_some() || rates.iter().any(|rates| rates.fewest_states() > most as f64)
    {
        return None;
    }
    let merge = |walker: &Walker<'_>| {
        let solved = super::solve(walker.pool, walker.rates, most, accuracy)?;
        Ok(vec![walker.merge(&solved, options.check_transitions)?])
    };
    let (mut prediction, costs) =
        attempt(federation, rates, options, options.distance, None, merge).ok()?;
    let doubt = 10.0 * accuracy.max(ACCURACY);
    prediction.intervals = Some(intervals(&costs, |cost| (cost[0], doubt * cost[0])));
    Some(prediction)
}

/// The states that weigh most, by `weight`.
fn top_states(
    mut states: Vec<ImportantState>,
    weight: impl Fn(&ImportantState) -> f64,
) -> Vec<ImportantState> {
    states.retain(|state| weight(state) > 0.0);
    states.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    states.truncate(LISTED);
    states
}

/// `estimates` gives those of one pool, which are independent, and as many for each pool.
fn attempt(
    federation: &Federation<'_>,
    rates: &[Rates<'_>],
    options: &Options,
    distance: f64,
    deadline: Option<Instant>,
    estimates: impl Fn(&Walker<'_>) -> Result<Vec<Shares>, String>,
) -> Result<(Prediction, Vec<Costs>), String> {
    let (scenario, cost_threshold) = (federation.scenario, options.cost_threshold);
    let (mut usages, mut cost_rates, mut states) =
        (vec![Usage::zero(scenario)], Histogram::certain(0.0), Vec::new());
    for (pool, rates) in federation.pools.iter().zip(rates) {
        let width = |most: u32| (f64::from(most) * distance).max(1.0);
        let walker = Walker {
            scenario,
            pool,
            rates,
            layout: Layout::new(pool, rates),
            widths: [
                rates
                    .demands
                    .iter()
                    .map(|demand| width(demand.nodes.iter().copied().max().unwrap_or(0)))
                    .collect(),
                pool.sites.iter().map(|site| width(site.nodes)).collect(),
            ],
            band: cost_threshold.ln_1p(),
            deadline,
        };
        let walks = estimates(&walker)?;
        let count = walks.len() as f64;
        usages.resize(walks.len(), Usage::zero(scenario));
        let (mut histogram, mut all) = (Histogram::default(), BTreeMap::<Cell, Merged>::new());
        for (walk, usage) in walks.into_iter().zip(&mut usages) {
            for (cell, share, state) in walk {
                let weight = share / state.time;
                all.entry(cell).or_insert_with(|| Merged::new(scenario)).add(&state, weight);
                usage.add(&state.usage, weight);
                histogram.add(state.cost / state.time, share / count);
            }
        }
        cost_rates = cost_rates.convolve(&histogram);
        states.extend(all.into_values().map(|state| {
            let short = pool
                .workloads
                .iter()
                .map(|workload| (workload, state.usage.workloads[workload.id].short))
                .filter(|(_, short)| *short > 0.0);
            let short = short
                .map(|(workload, short)| {
                    (
                        format!("{}/{}", pool.sites[workload.home].name, workload.name),
                        short / state.time,
                    )
                })
                .collect();
            ImportantState {
                share: state.time / count,
                cost: state.cost / state.time,
                short,
                next_cost: options.check_transitions.then_some(state.next_cost),
            }
        }));
    }
    let (mut mean, costs) = (
        Usage::zero(scenario),
        usages.iter().map(|usage| usage.costs(scenario)).collect::<Vec<_>>(),
    );
    usages.iter().for_each(|usage| mean.add(usage, 1.0 / usages.len() as f64));
    let mut bottlenecks = BTreeMap::new();
    for (pool, workload) in federation
        .pools
        .iter()
        .flat_map(|pool| pool.workloads.iter().map(move |workload| (pool, workload)))
    {
        let home = &pool.sites[workload.home];
        *bottlenecks.entry(format!("{}/{}", home.name, home.pool.name)).or_default() +=
            workload.penalty * mean.workloads[workload.id].short;
    }
    let mut prediction = Prediction::new(Engine::Coalesced, scenario, &mean, &cost_rates);
    let total = prediction.figures.costs.total;
    let diverges = |state: &ImportantState| {
        state
            .next_cost
            .filter(|[low, high]| high - low > cost_threshold * high.max(total))
            .map_or(0.0, |_| state.share)
    };
    (prediction.states, prediction.intervals) =
        (Some(states.len()), Some(intervals(&costs, estimate)));
    prediction.coalescing = Some(Coalescing {
        distance,
        bottlenecks,
        inconsistent_states: options
            .check_transitions
            .then(|| top_states(states.clone(), diverges)),
        important_states: top_states(states, |state| state.share * state.cost),
    });
    Ok((prediction, costs))
}
