//! The load of one run, and what the model makes of it.

use sublet_engines::replay::{Replay, Script, events_per_second, total_range};
use sublet_scenario::{Scenario, format_seconds};

use crate::Error;

const USUAL_DURATION: f64 = 8000.0;
const USUAL_DURATION_OF_JOBS: f64 = 86_400.0;
const USUAL_SPEEDUP: f64 = 200.0;
/// Any faster, and a hand-over is late by enough seconds to change the turn of jobs.
const USUAL_SPEEDUP_OF_JOBS: f64 = 500.0;
/// Real seconds that a lease should last at the usual pace, so that it can be renewed in time.
const SHORT_LEASE: f64 = 1.0;
/// A virtual run is cheap, so it is long enough for messages that cross to weigh as they do at length.
const USUAL_VIRTUAL_EVENTS: f64 = 12_000.0;
const MOST_VIRTUAL_EVENTS: f64 = 2e6;
/// Model seconds between the events of a virtual run.
const VIRTUAL_GAP: f64 = 0.001;
/// Real seconds between those of a live run, so that each has settled before the next.
const GAP: f64 = 0.005;
/// Likewise, and for the market to have heard of it. News that misses a clearing waits for the next.
const MARKET_GAP: f64 = 0.03;
/// Real seconds between a market's clearings, for its nodes to be delivered in good time.
const CLEARING_GAP: f64 = 0.2;
const SAMPLES: usize = 400;
const LONGEST_LIVE_RUN: f64 = 366.0 * 86_400.0;

#[derive(Debug, Clone)]
pub struct Plan {
    pub script: Script,
    pub duration: f64,
    /// 1 in virtual time.
    pub speedup: f64,
    /// The script's steps, and the jobs' submissions.
    pub(crate) events: usize,
    pub(crate) sample_times: Vec<f64>,
    pub(crate) replay: Replay,
    pub(crate) range: Option<[f64; 2]>,
    pub warnings: Vec<String>,
}

/// The work that a model second gives ledgers, in events of a federation of two sites. They renew
/// leases that the model knows to be safe, and tell every peer of every change.
pub(crate) fn effort_per_second(scenario: &Scenario) -> Result<f64, Error> {
    let pools = || scenario.sites.iter().flat_map(|site| &site.pools);
    let renewals = pools().map(|pool| pool.nodes.len() as f64 / 8.0 / pool.policy.lease.mean());
    let events = events_per_second(scenario)? + renewals.sum::<f64>();
    Ok((events * (scenario.sites.len() as f64 / 4.0).max(1.0)).max(1e-4))
}

impl Plan {
    /// Settles how long the experiment's runs are. Recordings are cut to that, so that the prediction,
    /// too, is for the part that is played. Gives any warning.
    pub fn fix_duration(
        scenario: &mut Scenario,
        is_virtual: bool,
    ) -> Result<Option<String>, Error> {
        let (asked, affordable) =
            (scenario.experiment.duration, USUAL_VIRTUAL_EVENTS / effort_per_second(scenario)?);
        let usual = match &scenario.recordings {
            _ if !is_virtual && scenario.has_jobs() => USUAL_DURATION_OF_JOBS,
            _ if !is_virtual => USUAL_DURATION,
            Some(recordings) => recordings.duration.min(20.0 * affordable),
            None => affordable.max(USUAL_DURATION).round(),
        };
        let (mut duration, mut warning) = (asked.unwrap_or(usual), None);
        if let Some(recordings) = &mut scenario.recordings {
            warning = (asked > Some(recordings.duration)).then(|| {
                let length = format_seconds(recordings.duration);
                format!("the recordings end after {length}, and so does the run")
            });
            duration = duration.min(recordings.duration);
            recordings.duration = duration;
        }
        scenario.experiment.duration = Some(duration);
        // Both sides of a validation start empty, so it leaves out no job.
        scenario.warm_up = 0.0;
        Ok(warning)
    }

    pub fn usual_speedup(scenario: &Scenario) -> f64 {
        let pools = scenario.sites.iter().flat_map(|site| &site.pools);
        let most = if scenario.has_jobs() { USUAL_SPEEDUP_OF_JOBS } else { USUAL_SPEEDUP };
        pools
            .map(|pool| (pool.policy.lease.mean() / SHORT_LEASE).floor())
            .fold(most, f64::min)
            .max(USUAL_SPEEDUP)
    }

    pub fn in_virtual_time(scenario: &Scenario, seed: u64) -> Result<Self, Error> {
        let duration = scenario.experiment.duration.unwrap_or(USUAL_DURATION);
        let longest = MOST_VIRTUAL_EVENTS / effort_per_second(scenario)?;
        if duration > longest {
            return Err(Error::Mismatch(format!(
                "a virtual run of this scenario may last {}; shorten --duration",
                format_seconds(longest.floor())
            )));
        }
        Self::new(scenario, Script::new(scenario, seed, duration, VIRTUAL_GAP)?, duration, 1.0)
    }

    pub fn live(scenario: &Scenario, seed: u64, speedup: f64) -> Result<Self, Error> {
        let duration = scenario.experiment.duration.unwrap_or(USUAL_DURATION);
        let gap = if scenario.market.is_some() { MARKET_GAP } else { GAP };
        let script = Script::new(scenario, seed, duration, gap * speedup)?;
        if script.last_job_ends / speedup > LONGEST_LIVE_RUN {
            return Err(Error::Mismatch("the run would take over a year; raise --speedup".into()));
        }
        let mut plan = Self::new(scenario, script, duration, speedup)?;
        let range = || total_range(scenario, seed, 0.0, duration);
        plan.range = scenario.recordings.is_none().then(range).transpose()?;
        let hurried = scenario.market.iter().filter(|it| it.clear_every / speedup < CLEARING_GAP);
        plan.warnings.extend(hurried.map(|market| {
            let pace = (market.clear_every / CLEARING_GAP).floor().max(1.0);
            format!(
                "at this pace the market has little time between clearings; try --speedup {pace}"
            )
        }));
        Ok(plan)
    }

    fn new(
        scenario: &Scenario,
        script: Script,
        duration: f64,
        speedup: f64,
    ) -> Result<Self, Error> {
        let middle = |index| script.start + duration * (index as f64 + 0.5) / SAMPLES as f64;
        let sample_times: Vec<f64> = (0..SAMPLES).map(middle).collect();
        let replay = script.replay(scenario, &sample_times)?;
        Ok(Self {
            events: script.steps.len()
                + replay.figures.jobs.as_ref().map_or(0, |jobs| jobs.count as usize),
            script,
            duration,
            speedup,
            sample_times,
            replay,
            range: None,
            warnings: Vec::new(),
        })
    }
}
