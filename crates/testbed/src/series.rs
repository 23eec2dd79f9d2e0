//! Validations that are made for more than their verdict.

use sublet_results::Validation;
use sublet_scenario::Scenario;
use sublet_studies::Source;
use sublet_studies::sweep::{Live, Mean};

use crate::{Daemons, Error, Launch, Options, Progress, validate};

/// Validates `runs` times, each with the next seed. Gives `None` if `interrupted` came first.
pub async fn validate_repeatedly(
    scenario: &Scenario,
    daemons: &Daemons,
    options: &Options,
    runs: u16,
    interrupted: impl Future,
) -> Result<Option<Live>, Error> {
    let mut options = options.clone();
    let seeds = (0..runs).map(|number| options.prediction.seed.wrapping_add(number.into()));
    (options.seeds, options.prediction.alone) = (Some(seeds.collect()), false);
    let all = validate(scenario, daemons, &options, |_| (), interrupted).await?;
    Ok(all.map(|Validation { runs, .. }| Live {
        replayed: Mean::of(&runs.iter().map(|run| run.replayed).collect::<Vec<_>>()),
        measured: Mean::of(&runs.iter().map(|run| run.measured).collect::<Vec<_>>()),
        runs: runs.len(),
        passed: runs.iter().filter(|run| run.passed).count(),
    }))
}

/// What a quorum gains by leaving bad nodes shows only beside a run that stays on them. So if one left
/// any, and the daemons are not somebody else's, this plays that run too.
pub async fn validate_with_baseline(
    source: &Source,
    scenario: &Scenario,
    daemons: &Daemons,
    options: &Options,
    progress: impl Fn(Progress),
    interrupted: impl Future + Clone,
) -> Result<Option<Validation>, Error> {
    let run = validate(scenario, daemons, options, &progress, interrupted.clone()).await?;
    let Some(mut run) = run else { return Ok(None) };
    let moved = run.jobs.iter().filter(|(_, job)| job.placements.len() > 1);
    let staying: Vec<String> = moved
        .filter_map(|(name, _)| name.split_once('/'))
        .map(|(site, workload)| format!("site.{site}.workload.{workload}.quorum.reconfigure=false"))
        .collect();
    let daemons = match daemons {
        _ if staying.is_empty() => return Ok(Some(run)),
        Daemons::Virtual => Daemons::Virtual,
        Daemons::Launch(launch) => Daemons::Launch(Launch {
            settings: [&launch.settings[..], &staying].concat(),
            ..launch.clone()
        }),
        _ => return Ok(Some(run)),
    };
    let mut stays = source.load_with(&staying).map_err(sublet_evaluator::Error::Scenario)?;
    stays.experiment = scenario.experiment.clone();
    let (seeds, duration) = (Some(vec![run.seed]), Some(run.duration));
    let options = Options { seeds, duration, keys: Vec::new(), ..options.clone() };
    let baseline = validate(&stays, &daemons, &options, progress, interrupted).await?;
    Ok(baseline.map(|mut baseline| {
        for (name, job) in &mut run.jobs {
            job.without_reconfiguration = baseline.jobs.remove(name).map(Box::new);
        }
        run
    }))
}
