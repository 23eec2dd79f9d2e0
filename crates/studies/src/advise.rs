//! The search for better settings.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use sublet_engines::{Error, Options, Prediction, predict};
use sublet_scenario::{Axis, Scenario};

use crate::{Difference, compare, with_alone};

/// A grid of up to this many points is searched whole.
const MOST_FOR_ALL: u64 = 512;
/// In a larger one each point is judged roughly, and there are at most this many.
const MOST_TRIES: usize = 120;
const ROUGH_STATES: usize = 30_000;
const ROUGH_EVENTS: u64 = 200_000;
/// The share of the recordings that the search sees.
const SEEN: f64 = 0.7;
const MOST_STEPS_ALONE: u32 = 40;

/// What to make least.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Objective {
    /// The mean cost.
    #[default]
    Mean,
    /// The cost rate that is passed for 5% of the time.
    P95,
    /// And for 1% of it.
    P99,
}

/// What to search. Start from the default and change what you need.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Search {
    /// With none, the keys of `[policy]`.
    pub axes: Vec<Axis>,
    /// What to make least.
    pub objective: Objective,
    /// No site may pay more than it would alone.
    pub fair: bool,
}

/// The best settings that were found, confirmed on load that the search did not see.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Advice {
    /// As given to `--set`. Empty if the scenario is best as it is.
    pub settings: Vec<String>,
    /// The scenario as it is.
    pub baseline: Prediction,
    /// With the settings.
    pub best: Prediction,
    /// Between those two.
    pub difference: Difference,
    /// How many points were tried.
    pub tried: usize,
    /// Whether those were all.
    pub exhaustive: bool,
    /// The nodes that the sites would have to add to pay as little alone, operating costs aside. `None` if no number is enough.
    pub nodes_saved: Option<u32>,
    /// Reasons to trust it less.
    pub warnings: Vec<String>,
}

impl Objective {
    /// Its value in a prediction.
    pub fn of(self, prediction: &Prediction) -> f64 {
        match self {
            Self::Mean => prediction.figures.costs.total,
            Self::P95 => prediction.cost_rate.p95,
            Self::P99 => prediction.cost_rate.p99,
        }
    }
}

fn policy_space(scenario: &Scenario) -> Vec<Axis> {
    let priorities: BTreeSet<u32> = scenario
        .sites
        .iter()
        .flat_map(|site| &site.workloads)
        .map(|workload| workload.priority)
        .collect();
    let largest = scenario
        .sites
        .iter()
        .flat_map(|site| &site.pools)
        .map(|pool| pool.nodes.len() as u32)
        .max()
        .unwrap_or(0);
    let listed =
        |values: BTreeSet<u32>| values.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    let thresholds = listed(
        priorities.iter().skip(1).step_by(1 + priorities.len() / 5).copied().chain([0]).collect(),
    );
    let keys = [
        "reclaim=true,false,always".to_owned(),
        "repatriate=true,false".into(),
        "break_cycles=true,false".into(),
        "preempt_local=true,false".into(),
        "borrow_first=true,false".into(),
        "renew=unless-needed,unless-outranked,always".into(),
        "lender=most-idle,in-order".into(),
        format!("borrow_threshold={thresholds}"),
        format!("reserve={}", listed([0, 1, largest / 20, largest / 5].into())),
        "donate_below=1,0.9,0.7".into(),
        "max_borrow=none,0".into(),
    ];
    keys.iter().flat_map(|key| format!("policy.{key}").parse()).collect()
}

/// Of its recordings, the part from one share of their length to another.
fn part(mut scenario: Scenario, from: f64, to: f64) -> Scenario {
    if let Some(recordings) = &mut scenario.recordings {
        let start = from * recordings.duration;
        for steps in recordings.traces.values_mut().map(|recording| &mut recording.steps) {
            steps.drain(..steps.partition_point(|(time, _)| *time <= start).saturating_sub(1));
            steps.iter_mut().for_each(|(time, _)| *time = (*time - start).max(0.0));
        }
        recordings.duration *= to - from;
    }
    scenario
}

/// For each axis a value, or `None` to leave it as the file has it.
type Point = Vec<Option<usize>>;

fn settings(axes: &[Axis], point: &Point) -> Vec<String> {
    axes.iter().zip(point).filter_map(|(axis, value)| Some(axis.setting((*value)?))).collect()
}

/// What sites pay beyond what they would alone, where that is more than the figures' own error.
fn unfairness(prediction: &Prediction) -> f64 {
    let doubt = prediction
        .intervals
        .map_or(1e-9, |intervals| (intervals.total[1] - intervals.total[0]) / 2.0);
    prediction
        .figures
        .sites
        .values()
        .map(|site| (-site.saving.unwrap_or(0.0) - doubt).max(0.0))
        .sum()
}

/// `load` gives the scenario with these further settings.
///
/// # Errors
/// If a setting is refused, or as [`predict`].
pub fn advise(
    load: impl Fn(&[String]) -> Result<Scenario, sublet_scenario::Error>,
    search: &Search,
    options: &Options,
) -> Result<Advice, Error> {
    let load = |settings: &[String]| load(settings).map_err(Error::Scenario);
    let baseline = load(&[])?;
    let axes = if search.axes.is_empty() { policy_space(&baseline) } else { search.axes.clone() };
    for axis in &axes {
        (0..axis.values.len()).try_for_each(|value| load(&[axis.setting(value)]).map(drop))?;
    }
    let exhaustive = !search.axes.is_empty() && Axis::points(&axes) <= MOST_FOR_ALL;
    let mut judging = with_alone(options, search.fair);
    if !exhaustive {
        (judging.max_states, judging.max_events) =
            (options.max_states.min(ROUGH_STATES), ROUGH_EVENTS);
    }
    // Unfairness first, then the objective. The mean breaks ties between equal percentiles.
    let judge = |point: &Point| -> Result<[f64; 3], Error> {
        let prediction = predict(&part(load(&settings(&axes, point))?, 0.0, SEEN), &judging)?;
        Ok([
            unfairness(&prediction),
            search.objective.of(&prediction),
            prediction.figures.costs.total,
        ])
    };
    let mut best: Point = vec![None; axes.len()];
    let mut scores = BTreeMap::from([(best.clone(), judge(&best)?)]);
    let improves = |point: Point,
                    best: &mut Point,
                    scores: &mut BTreeMap<Point, [f64; 3]>|
     -> Result<bool, Error> {
        if scores.contains_key(&point) || (!exhaustive && scores.len() >= MOST_TRIES) {
            return Ok(false);
        }
        let score = judge(&point)?;
        let decisive =
            score.iter().zip(scores[&*best]).find(|(new, old)| (*new - old).abs() > 1e-9 * old);
        let is_better = decisive.is_some_and(|(new, old)| *new < old);
        scores.insert(point.clone(), score);
        *best = if is_better { point } else { best.clone() };
        Ok(is_better)
    };
    for number in (0..Axis::points(&axes)).take_while(|_| exhaustive) {
        improves(
            Axis::point(&axes, number).into_iter().map(Some).collect(),
            &mut best,
            &mut scores,
        )?;
    }
    // One key at a time, until none helps.
    let mut moved = !exhaustive;
    while std::mem::take(&mut moved) {
        for (index, axis) in axes.iter().enumerate() {
            let present = load(&settings(&axes, &best))?;
            for value in 0..axis.values.len() {
                let mut point = best.clone();
                point[index] = Some(value);
                if load(&settings(&axes, &point))? != present {
                    moved |= improves(point, &mut best, &mut scores)?;
                }
            }
        }
    }

    let mut fresh = with_alone(options, true);
    fresh.seed = options.seed.wrapping_add(1);
    if !exhaustive {
        fresh.max_states = fresh.max_states.min(10 * ROUGH_STATES);
    }
    let (settings, mut warnings) = (settings(&axes, &best), Vec::new());
    let pair = [baseline, load(&settings)?].map(|scenario| part(scenario, SEEN, 1.0));
    let mut confirmed = compare(&pair[..if settings.is_empty() { 1 } else { 2 }], &fresh)?;
    let (baseline, (best, difference)) =
        (confirmed[0].0.clone(), confirmed.swap_remove(confirmed.len() - 1));
    let gains = match search.objective {
        Objective::Mean => difference.real && difference.total < 0.0,
        objective => objective.of(&best) <= objective.of(&baseline),
    };
    if search.fair && unfairness(&best) > 0.0 {
        warnings.push(
            "no setting was found under which every site pays at most what it would alone".into(),
        );
    } else if !(gains || settings.is_empty() || search.fair && unfairness(&baseline) > 0.0) {
        warnings.push("the gain did not hold on load that the search had not seen; keep the scenario as it is".into());
    }
    // A saving that chance could explain is not claimed.
    let highest =
        best.intervals.as_ref().map_or(best.figures.costs.total, |intervals| intervals.total[1]);
    let shares = best.figures.sites.values().any(|site| site.borrowed > 0.0);
    (fresh.alone, fresh.max_events) = (false, 5 * ROUGH_EVENTS);
    let nodes_saved = nodes_saved(
        &pair[1],
        if shares { highest - best.figures.costs.operating } else { f64::INFINITY },
        &fresh,
    )?;
    Ok(Advice {
        settings,
        baseline,
        best,
        difference,
        tried: scores.len(),
        exhaustive,
        nodes_saved,
        warnings,
    })
}

/// With no sharing each pool of each site stands alone, so one prediction prices a step at all of them.
fn nodes_saved(scenario: &Scenario, total: f64, options: &Options) -> Result<Option<u32>, Error> {
    let mut alone = scenario.alone();
    let steps: Vec<u32> = alone
        .sites
        .iter()
        .flat_map(|site| &site.pools)
        .map(|pool| 1.max(pool.nodes.len() as u32 / 40))
        .collect();
    let (mut costs, mut taken) = (Vec::<Vec<f64>>::new(), vec![0; steps.len()]);
    loop {
        while costs.len() <= taken.iter().max().unwrap_or(&0) + 1 {
            let workloads = predict(&alone, options)?.figures.workloads;
            let pools =
                alone.sites.iter().flat_map(|site| site.pools.iter().map(move |pool| (site, pool)));
            let cost = |(site, pool): (&sublet_scenario::Site, &sublet_scenario::Pool)| {
                let own = site.workloads.iter().filter(|workload| workload.pool == pool.name);
                own.map(|workload| {
                    workloads[&format!("{}/{}", site.name, workload.name)].costs.total
                })
                .sum()
            };
            costs.push(pools.map(cost).collect());
            for (pool, step) in alone.sites.iter_mut().flat_map(|site| &mut site.pools).zip(&steps)
            {
                pool.nodes.extend((0..*step).map(|index| format!("added-{}-{index}", costs.len())));
            }
        }
        let pools = 0..steps.len();
        if pools.clone().map(|pool| costs[taken[pool]][pool]).sum::<f64>() <= total * (1.0 + 1e-9) {
            return Ok(Some(
                taken.iter().zip(&steps).map(|(taken, step)| *taken as u32 * step).sum(),
            ));
        }
        let gain = |pool: &usize| {
            (costs[taken[*pool]][*pool] - costs[taken[*pool] + 1][*pool]) / f64::from(steps[*pool])
        };
        match pools
            .max_by(|a, b| gain(a).total_cmp(&gain(b)))
            .filter(|pool| gain(pool) > 0.0 && (taken[*pool] as u32) < MOST_STEPS_ALONE)
        {
            Some(pool) => taken[pool] += 1,
            None => return Ok(None),
        }
    }
}
