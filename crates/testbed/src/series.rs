//! Validations that take more than one live run.

use sublet_results::Validation;
use sublet_scenario::Scenario;
use sublet_studies::Source;
use sublet_studies::sweep::{Live, Mean};

use crate::{Daemons, Error, Launch, Options, validate};

/// Validates `runs` times, each with the next seed. Gives `None` if `interrupted` came first.
pub async fn validate_repeatedly(
    scenario: &Scenario,
    daemons: &Daemons,
    options: &Options,
    runs: u16,
    interrupted: impl Future + Clone,
) -> Result<Option<Live>, Error> {
    let (mut replayed, mut measured, mut passed) = (Vec::new(), Vec::new(), 0);
    for number in 0..runs {
        let mut options = options.clone();
        options.prediction.seed = options.prediction.seed.wrapping_add(number.into());
        options.prediction.alone = false;
        let run = validate(scenario, daemons, &options, |_| (), interrupted.clone()).await?;
        let Some(run) = run else { return Ok(None) };
        replayed.push(run.replayed.costs.total);
        measured.push(run.measured.costs.total);
        passed += usize::from(run.passed);
    }
    let (replayed, measured) = (Mean::of(&replayed), Mean::of(&measured));
    Ok(Some(Live { replayed, measured, runs: runs.into(), passed }))
}

/// Makes a run with `play`. What a quorum gains by leaving bad nodes shows only beside a run that
/// stays on them, so if one left any, and the daemons are its own to launch, it plays that run too.
pub async fn validate_with_baseline<E: From<sublet_scenario::Error>>(
    source: &Source,
    scenario: &Scenario,
    daemons: &Daemons,
    play: impl AsyncFn(&Scenario, &Daemons) -> Result<Validation, E>,
) -> Result<Validation, E> {
    let mut run = play(scenario, daemons).await?;
    let moved = run.jobs.iter().filter(|(_, job)| job.placements.len() > 1);
    let staying: Vec<String> = moved
        .filter_map(|(name, _)| name.split_once('/'))
        .map(|(site, workload)| format!("site.{site}.workload.{workload}.quorum.reconfigure=false"))
        .collect();
    if let Daemons::Launch(launch) = daemons
        && !staying.is_empty()
    {
        let settings = [&launch.settings[..], &staying].concat();
        let daemons = Daemons::Launch(Launch { settings, ..launch.clone() });
        let mut baseline = play(&source.load_with(&staying)?, &daemons).await?;
        for (name, job) in &mut run.jobs {
            job.without_reconfiguration = baseline.jobs.remove(name).map(Box::new);
        }
    }
    Ok(run)
}
