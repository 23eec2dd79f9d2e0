//! The search for better settings.

mod descent;
mod hardware;
mod nodes_saved;
mod space;

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::Serialize;
use sublet_engines::replay::{Resampling, events_per_second};
use sublet_engines::{Error, Options, Prediction, WaitFigures, predict};
use sublet_scenario::{Axis, Scenario};

use self::descent::{Descent, Point, Score};
pub use self::hardware::{Hardware, NodeCount};
use crate::sweep::is_circumstance;
use crate::{Difference, compare, part, with_alone};

/// A grid of up to this many points is searched whole.
const MOST_FOR_ALL: u64 = 512;
/// In a larger one each point is judged roughly, and there are at most this many.
const MOST_TRIES: usize = 120;
/// Logs are played whole, so with long ones it tries what these events pay for, or the fewest.
const MOST_JOB_EVENTS: f64 = 2.5e7;
const FEWEST_TRIES: usize = 24;
const ROUGH_STATES: usize = 30_000;
const ROUGH_EVENTS: u64 = 200_000;
/// The share of the recordings that the search sees, unless they are played as jobs.
const SEEN: f64 = 0.7;
/// A site's mean wait may rise by this many seconds, and still count as no worse.
const UNNOTICED_WAIT: f64 = 1.0;
/// No unfairness is as bad as a job that cannot run.
const LOST_JOB: f64 = 1e6;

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
    /// The mean wait of all jobs.
    Wait,
}

/// What to search. Start from the default and change what you need.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Search {
    /// With none, the keys of `[policy]`.
    pub axes: Vec<Axis>,
    /// What to make least.
    pub objective: Objective,
    /// No site may pay more than it would alone or, if waits are the objective, wait longer.
    pub fair: bool,
    /// The most runs of jobs that may be killed, over the whole of the logs.
    pub max_kills: Option<u64>,
}

/// The best settings that were found, confirmed on load that the search did not see.
///
/// Logs of jobs are searched whole, and a gain is judged by drawing their weeks again.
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
    /// The nodes that the sites would have to add to pay as little alone, operating costs aside, or with jobs to wait as little.
    /// `None` if no number is enough.
    pub nodes_saved: Option<u32>,
    /// Where there are jobs, what sharing is worth in nodes.
    pub hardware: Option<Hardware>,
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
            Self::Wait => prediction.figures.jobs.as_ref().map_or(0.0, |jobs| jobs.wait_mean),
        }
    }
}

impl Search {
    /// What sites pay or wait beyond what they would alone, where that is more than the figures' own error.
    fn unfairness(&self, prediction: &Prediction) -> f64 {
        let doubt = prediction
            .intervals
            .map_or(0.0, |intervals| (intervals.total[1] - intervals.total[0]) / 2.0);
        let excess = |site: &sublet_engines::SiteFigures| match (
            self.objective,
            &site.jobs,
            &site.jobs_alone,
        ) {
            (Objective::Wait, Some(shared), Some(alone)) => {
                (shared.wait_mean - alone.wait_mean - UNNOTICED_WAIT) / alone.wait_mean.max(60.0)
            }
            _ => -site.saving.unwrap_or(0.0) - doubt.max(1e-9),
        };
        prediction
            .figures
            .sites
            .values()
            .filter(|_| self.fair)
            .map(|site| excess(site).max(0.0))
            .sum()
    }

    fn excess_kills(&self, prediction: &Prediction) -> f64 {
        let (killed, most) = (
            prediction.figures.jobs.as_ref().map_or(0, |jobs| jobs.killed),
            self.max_kills.unwrap_or(u64::MAX),
        );
        killed.saturating_sub(most) as f64 / killed.max(1) as f64
    }

    /// `too_large` is how many jobs the scenario leaves out as it is.
    fn score(&self, prediction: &Prediction, too_large: u64) -> Score {
        // A job that never runs is in no wait, which must not make its policy look good.
        let lost = prediction
            .figures
            .jobs
            .as_ref()
            .map_or(0, |jobs| jobs.unfinished + jobs.too_large.saturating_sub(too_large));
        Score {
            breach: self.unfairness(prediction)
                + self.excess_kills(prediction)
                + lost as f64 * LOST_JOB,
            objective: self.objective.of(prediction),
            total: if self.objective == Objective::Wait {
                0.0
            } else {
                prediction.figures.costs.total
            },
            shares: shares(prediction),
        }
    }
}

fn too_large(prediction: &Prediction) -> u64 {
    prediction.figures.jobs.as_ref().map_or(0, |jobs| jobs.too_large)
}

fn shares(prediction: &Prediction) -> bool {
    prediction.figures.sites.values().any(|site| site.borrowed > 0.0)
}

fn settings(axes: &[Axis], point: &Point) -> Vec<String> {
    axes.iter().zip(point).filter_map(|(axis, value)| Some(axis.setting((*value)?))).collect()
}

fn recalled(known: &[(Scenario, Score)], scenario: &Scenario) -> Option<Score> {
    known.iter().find(|(other, _)| other == scenario).map(|(_, score)| *score)
}

/// Scores points. It predicts no scenario twice, and drops a clear loser after a few runs.
struct Scorer<'a, Load> {
    load: Load,
    axes: &'a [Axis],
    search: &'a Search,
    options: Options,
    known: Vec<(Scenario, Score)>,
    /// By the settings that bear on it.
    alone: BTreeMap<Vec<String>, Prediction>,
    /// At the first point, which is the scenario as it is.
    too_large: Option<u64>,
    /// The cheapest so far, where the mean cost alone decides.
    leader: Option<Prediction>,
}

impl<Load: Fn(&[String]) -> Result<Scenario, Error>> Scorer<'_, Load> {
    /// Recordings make a scenario large, so only this many are remembered.
    const MOST_KNOWN: usize = 16;

    fn scores(&mut self, points: &[Point]) -> Result<Vec<Score>, Error> {
        let mut scores = Vec::new();
        for points in points.chunks(rayon::current_num_threads().max(4)) {
            let loaded = points.iter().map(|point| {
                let scenario = (self.load)(&settings(self.axes, point))?;
                Ok(if scenario.has_jobs() { scenario } else { part(scenario, 0.0, SEEN) })
            });
            let scenarios = loaded.collect::<Result<Vec<_>, Error>>()?;
            // A replay of jobs keeps only one core busy.
            let (known, options) = (&self.known, &self.options);
            let replay = |scenario: &Scenario| {
                (scenario.has_jobs() && recalled(known, scenario).is_none())
                    .then(|| predict(scenario, options))
            };
            let replays: Vec<_> = scenarios.par_iter().map(replay).collect();
            for ((point, scenario), replay) in points.iter().zip(scenarios).zip(replays) {
                let score = match recalled(&self.known, &scenario)
                    .or_else(|| self.as_clear_loser(&scenario))
                {
                    Some(score) => score,
                    None => {
                        let prediction =
                            replay.unwrap_or_else(|| predict(&scenario, &self.options))?;
                        self.score(point, &scenario, prediction)?
                    }
                };
                self.known.drain(..(self.known.len() + 1).saturating_sub(Self::MOST_KNOWN));
                self.known.push((scenario, *scores.push_mut(score)));
            }
        }
        Ok(scores)
    }

    fn as_clear_loser(&self, scenario: &Scenario) -> Option<Score> {
        let leader = self.leader.as_ref()?;
        let total = leader.figures.costs.total + leader.clearly_beats(scenario, &self.options)?;
        Some(Score { breach: 0.0, objective: total, total, shares: true })
    }

    fn score(
        &mut self,
        point: &Point,
        scenario: &Scenario,
        mut prediction: Prediction,
    ) -> Result<Score, Error> {
        if self.search.fair {
            let mut key = settings(self.axes, point);
            let has_rivals_at_home = scenario.sites.iter().any(|site| site.workloads.len() > 1);
            key.retain(|setting| {
                !space::is_only_about_lending(setting)
                    && (has_rivals_at_home || !setting.contains("fair_share"))
            });
            let alone = match self.alone.get(&key) {
                Some(alone) => alone.clone(),
                None => predict(&scenario.alone(), &self.options)?,
            };
            prediction.add_alone(self.alone.entry(key).or_insert(alone).clone(), self.options.seed);
        }
        let score =
            self.search.score(&prediction, *self.too_large.get_or_insert(too_large(&prediction)));
        let is_race =
            self.search.objective == Objective::Mean && !self.search.fair && !scenario.has_jobs();
        if is_race
            && self.leader.as_ref().is_none_or(|leader| score.total < leader.figures.costs.total)
        {
            self.leader = Some(prediction);
        }
        Ok(score)
    }
}

/// `load` gives the scenario with these further settings.
///
/// # Errors
/// If a setting is refused, if it asks about jobs where there are none, or as [`predict`].
pub fn advise(
    load: impl Fn(&[String]) -> Result<Scenario, sublet_scenario::Error>,
    search: &Search,
    options: &Options,
) -> Result<Advice, Error> {
    let load = |settings: &[String]| load(settings).map_err(Error::Scenario);
    let baseline = load(&[])?;
    if !baseline.has_jobs() && (search.objective == Objective::Wait || search.max_kills.is_some()) {
        let message = "only jobs wait or are killed, and the scenario has none; give a log's [demand] a `scheduler`";
        return Err(Error::Scenario(sublet_scenario::Error::new("advise", message)));
    }
    let axes = if search.axes.is_empty() {
        space::usual_axes(&baseline, search.fair)
    } else {
        search.axes.clone()
    };
    for axis in &axes {
        (0..axis.values.len()).try_for_each(|value| load(&[axis.setting(value)]).map(drop))?;
    }
    let exhaustive = !search.axes.is_empty() && Axis::points(&axes) <= MOST_FOR_ALL;
    let (mut judging, mut fresh) = (with_alone(options, false), with_alone(options, true));
    if !exhaustive {
        (judging.max_states, judging.max_events) =
            (options.max_states.min(ROUGH_STATES), ROUGH_EVENTS);
        fresh.max_states = fresh.max_states.min(10 * ROUGH_STATES);
    }
    let has_limits = search.fair || search.max_kills.is_some();
    let most_tries = match baseline.recordings.as_ref().filter(|_| baseline.has_jobs()) {
        Some(logs) => ((MOST_JOB_EVENTS / (events_per_second(&baseline)? * logs.duration))
            as usize)
            .clamp(FEWEST_TRIES, 2 * MOST_TRIES),
        None if has_limits => 2 * MOST_TRIES,
        None => MOST_TRIES,
    };
    let grid = (0..Axis::points(&axes)).take_while(|_| exhaustive);
    let grid: Vec<Point> =
        grid.map(|number| Axis::point(&axes, number).into_iter().map(Some).collect()).collect();
    let mut scorer = Scorer {
        load,
        axes: &axes,
        search,
        options: judging,
        known: Vec::new(),
        alone: BTreeMap::new(),
        too_large: None,
        leader: None,
    };
    let judge = |points: &[Point]| scorer.scores(points);
    let mut descent = Descent { axes: &axes, most_tries, judge, scores: BTreeMap::new() };
    let settings = settings(&axes, &descent.search(&grid, has_limits)?);
    let tried = if exhaustive { grid.len() + 1 } else { descent.scores.len() };

    let mut pair = [baseline, load(&settings)?];
    if !pair[0].has_jobs() {
        (pair, fresh.seed) =
            (pair.map(|scenario| part(scenario, SEEN, 1.0)), options.seed.wrapping_add(1));
    }
    let advice = confirm(&pair, settings, search, &fresh)?;
    Ok(Advice { tried, exhaustive, ..advice })
}

/// Holds the scenario with the settings against that without, and withdraws them unless they gain.
fn confirm(
    pair: &[Scenario; 2],
    mut settings: Vec<String>,
    search: &Search,
    options: &Options,
) -> Result<Advice, Error> {
    let (confirmed, mut warnings) =
        (compare(&pair[..if settings.is_empty() { 1 } else { 2 }], options)?, Vec::new());
    let (baseline, (found, difference)) = (confirmed[0].0.clone(), &confirmed[confirmed.len() - 1]);
    let [before, after] =
        [&baseline, found].map(|prediction| search.score(prediction, too_large(&baseline)));
    let gains = match search.objective {
        Objective::Mean => difference.real && difference.total < 0.0,
        _ => [after.objective, after.total] < [before.objective, before.total],
    };
    // Only keeping the limits is worth paying for, and coming closer to them is not.
    let is_better = match after.breach < before.breach {
        true => after.breach == 0.0 || after.objective <= before.objective,
        false => gains && after.breach == before.breach,
    };
    if !(settings.is_empty() || is_better) {
        let withdrawn = std::mem::take(&mut settings).join(" ");
        let fault = match after.breach < before.breach {
            true => "comes closer to the limits, but breaks them too and does worse",
            false => "gained in the search, but that did not hold on load that it had not seen",
        };
        warnings.push(format!("{withdrawn} {fault}; keep the scenario as it is"));
    }
    let keys = settings.iter().filter_map(|setting| setting.split('=').next());
    warnings.extend(keys.filter(|key| is_circumstance(key)).map(|key| {
        format!("{key} is a circumstance and no policy, so the gain from it is not one that you can choose")
    }));
    let chosen = usize::from(!settings.is_empty());
    let ((best, difference), scenario) = (confirmed[chosen].clone(), &pair[chosen]);
    let limit = if search.objective == Objective::Wait { "waits" } else { "pays" };
    warnings.extend((search.unfairness(&best) > 0.0).then(|| {
        format!("no setting was found under which every site {limit} at most what it would alone")
    }));
    warnings.extend(
        (search.excess_kills(&best) > 0.0)
            .then(|| "no setting was found that kills so few jobs".into()),
    );
    if let Some((after, before)) = best.figures.jobs.as_ref().zip(baseline.figures.jobs.as_ref()) {
        warnings.extend(
            doubt(after, before, options.seed)
                .filter(|_| chosen == 1 && search.objective == Objective::Wait),
        );
    }

    let mut options = with_alone(options, false);
    options.max_events = 5 * ROUGH_EVENTS;
    let hardware =
        scenario.has_jobs().then(|| Hardware::of(scenario, &best, &options)).transpose()?;
    // A saving that chance could explain is not claimed.
    let highest =
        best.intervals.as_ref().map_or(best.figures.costs.total, |intervals| intervals.total[1]);
    let nodes_saved = match &hardware {
        Some(hardware) => hardware.to_buy.values().map(|count| count.nodes).sum(),
        None if shares(&best) => {
            nodes_saved::nodes_saved(scenario, highest - best.figures.costs.operating, &options)?
        }
        None => Some(0),
    };
    Ok(Advice {
        settings,
        baseline,
        best,
        difference,
        tried: 0,
        exhaustive: false,
        nodes_saved,
        hardware,
        warnings,
    })
}

fn doubt(after: &WaitFigures, before: &WaitFigures, seed: u64) -> Option<String> {
    match after.change_from(before, &Resampling::new(after.weeks.len(), seed)) {
        _ if after.wait_mean > before.wait_mean => None,
        Some([_, most]) => (most >= 0.0).then(|| "the gain rests on few of the weeks, and may not hold in others".into()),
        None => Some("the logs are too short to tell whether the gain would hold in other weeks; give three weeks or more".into()),
    }
}
