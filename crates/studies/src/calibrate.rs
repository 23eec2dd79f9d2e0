//! Bringing a site's predicted waits alone close to those that its log recorded.

use rayon::prelude::*;
use serde::Serialize;
use sublet_engines::{Options, WaitFigures, predict};
use sublet_scenario::{Scenario, Site};

use crate::{InputError, Source, part, with_alone};

/// In percent.
const MOST_OUT_OF_SERVICE: u32 = 40;
const INTERVALS: [u32; 7] = [0, 15, 30, 60, 120, 300, 600];

/// One site's fit.
#[derive(Debug, Clone, Serialize)]
pub struct Calibration {
    /// Its name.
    pub site: String,
    /// The share of its nodes.
    pub out_of_service: f64,
    /// In seconds.
    pub schedule_every: f64,
    /// On the first part of its log.
    pub fitted_on: MeanWaits,
    /// On the rest.
    pub judged_on: MeanWaits,
    /// Whether it came closer on the rest. Only then is it advised.
    pub holds: bool,
    /// As given to `--set`.
    #[serde(skip)]
    pub settings: Vec<String>,
}

/// In seconds.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct MeanWaits {
    /// By the log.
    pub recorded: f64,
    /// Predicted by the scenario as it is.
    pub before: f64,
    /// And with the fit.
    pub after: f64,
}

/// Percent out of service, and seconds between passes.
type Guess = (u32, u32);

/// Nodes out of service show in the mean, and the scheduler's interval in the median.
fn misfit(jobs: &WaitFigures) -> f64 {
    let gap = |ours: f64, recorded: Option<f64>| {
        recorded.map_or(0.0, |wait| ((ours + 30.0) / (wait + 30.0)).ln().powi(2))
    };
    gap(jobs.wait_mean, jobs.recorded_wait_mean) + gap(jobs.wait_p50, jobs.recorded_wait_p50) / 4.0
}

fn settings(scenario: &Scenario, site: &Site, (percent, seconds): Guess) -> Vec<String> {
    let with_jobs = site.workloads.iter().filter(|workload| scenario.batch_of(workload).is_some());
    let every = with_jobs
        .flat_map(|workload| &workload.demand)
        .map(|name| format!("demand.{name}.schedule_every={seconds}"));
    [format!("site.{}.out_of_service={}", site.name, f64::from(percent) / 100.0)]
        .into_iter()
        .chain(every)
        .collect()
}

/// The time by which half of the jobs that count have been submitted.
fn half_time(scenario: &Scenario) -> Option<f64> {
    let recordings = scenario.recordings.as_ref()?;
    let logs = recordings.traces.values().flat_map(|recording| &recording.jobs);
    let submissions = logs.flat_map(|played| {
        let jobs = played.within(scenario.warm_up..recordings.duration);
        jobs.iter().map(|job| job.submitted + played.offset)
    });
    let mut times: Vec<f64> = submissions.collect();
    times.sort_by(f64::total_cmp);
    times.get(times.len() / 2).copied()
}

/// Sites stand alone here, so one prediction tries a guess at each of them.
///
/// # Errors
/// If no log recorded its waits, or the scenario cannot be predicted.
pub fn calibrate(source: &Source, options: &Options) -> Result<Vec<Calibration>, InputError> {
    let fault = |error: &dyn ToString| InputError(error.to_string());
    let (scenario, options) =
        (source.load_with(&[]).map_err(|error| fault(&error))?, with_alone(options, false));
    let middle = half_time(&scenario).unwrap_or(0.0);
    let waits = |settings: &[String], is_seen: bool| {
        let mut alone = source.load_with(settings).map_err(|error| fault(&error))?.alone();
        let duration = alone.recordings.as_ref().map_or(0.0, |recordings| recordings.duration);
        match is_seen {
            true => alone = part(alone, 0.0, middle / duration),
            false => alone.warm_up = middle,
        }
        let sites = predict(&alone, &options).map_err(|error| fault(&error))?.figures.sites;
        Ok::<Vec<_>, InputError>(
            sites.into_values().map(|site| site.jobs.unwrap_or_default()).collect(),
        )
    };
    if scenario.has_brokered_jobs() {
        let remedy = "it fits each site's own queue, so give the logs scheduler = \"easy\"";
        return Err(InputError(format!("jobs that brokers place cannot be calibrated; {remedy}")));
    }
    let before = if scenario.has_jobs() && middle > scenario.warm_up {
        [waits(&[], true)?, waits(&[], false)?]
    } else {
        Default::default()
    };
    let is_recorded =
        |place: &usize| before.iter().all(|sites| sites[*place].recorded_wait_mean.is_some());
    let places: Vec<usize> = (0..before[0].len()).filter(is_recorded).collect();
    if places.is_empty() {
        let remedy = "it takes a [demand] with a `scheduler`, whose log has waits in both its halves: SWF's third column, or sacct's Submit and Start";
        return Err(InputError(format!(
            "there are no recorded waits to calibrate against; {remedy}"
        )));
    }
    let all_settings = |guesses: &[Guess]| -> Vec<String> {
        places
            .iter()
            .zip(guesses)
            .flat_map(|(place, guess)| settings(&scenario, &scenario.sites[*place], *guess))
            .collect()
    };
    let mut best = vec![((0, 0), f64::INFINITY); places.len()];
    let mut try_each = |count: u32, vary: &(dyn Fn(Guess, u32) -> Guess + Sync)| {
        let attempt = |number| {
            let guesses: Vec<Guess> = best.iter().map(|(guess, _)| vary(*guess, number)).collect();
            Ok((waits(&all_settings(&guesses), true)?, guesses))
        };
        for (sites, guesses) in
            (0..count).into_par_iter().map(attempt).collect::<Result<Vec<_>, InputError>>()?
        {
            for ((best, place), guess) in best.iter_mut().zip(&places).zip(guesses) {
                *best = if misfit(&sites[*place]) < best.1 {
                    (guess, misfit(&sites[*place]))
                } else {
                    *best
                };
            }
        }
        Ok(())
    };
    try_each(MOST_OUT_OF_SERVICE / 2 + 1, &|_, step| (2 * step, 0))?;
    for _ in 0..2 {
        try_each(INTERVALS.len() as u32, &|(percent, _), index| {
            (percent, INTERVALS[index as usize])
        })?;
        try_each(8, &|(percent, seconds), step| {
            ((percent + step).saturating_sub(5).min(MOST_OUT_OF_SERVICE), seconds)
        })?;
    }
    let guesses: Vec<Guess> = best.into_iter().map(|(guess, _)| guess).collect();
    let after = [waits(&all_settings(&guesses), true)?, waits(&all_settings(&guesses), false)?];
    let calibration = |(&place, guess): (&usize, Guess)| {
        let [fitted_on, judged_on] = [0, 1].map(|half| {
            let [before, after] = [&before, &after].map(|waits| &waits[half][place]);
            MeanWaits {
                recorded: before.recorded_wait_mean.unwrap_or(0.0),
                before: before.wait_mean,
                after: after.wait_mean,
            }
        });
        Calibration {
            site: scenario.sites[place].name.clone(),
            out_of_service: f64::from(guess.0) / 100.0,
            schedule_every: guess.1.into(),
            fitted_on,
            judged_on,
            holds: misfit(&after[1][place]) < misfit(&before[1][place]),
            settings: settings(&scenario, &scenario.sites[place], guess),
        }
    };
    Ok(places.iter().zip(guesses).map(calibration).collect())
}
