//! A scenario's jobs on real Slurm clusters, which share machines through real daemons and agents.

mod clusters;
mod play;
mod records;
mod settings;

use sublet_results::SlurmValidation;
use sublet_scenario::Scenario;
use sublet_validation::{Plan, SlurmPlan};

use self::clusters::Clusters;
use crate::processes::Processes;
use crate::validate::compute;
use crate::{Error, Launch, Options, Progress};

/// Gives `None` if `interrupted` came first. All that it started is gone when it returns.
pub async fn validate_on_slurm(
    scenario: &Scenario,
    launch: &Launch,
    options: &Options,
    progress: impl Fn(Progress),
    interrupted: impl Future,
) -> Result<Option<SlurmValidation>, Error> {
    let (mut scenario, mut prediction) = (options.applied_to(scenario), options.prediction.clone());
    let warning = Plan::fix_duration(&mut scenario, false)?;
    prediction.seed = scenario.experiment.seeds.first().copied().unwrap_or(prediction.seed);
    let (seed, repeats) = (prediction.seed, scenario.experiment.repeats);
    let (mut processes, mut folder) = (Processes::default(), None);
    let every_run = async {
        let plan = compute(move || SlurmPlan::new(&scenario, &prediction)).await?;
        let (version, mut all) = (clusters::installed_version().await?, None::<SlurmValidation>);
        for _ in 0..repeats {
            progress(Progress::Starting);
            let made =
                tempfile::Builder::new().prefix("sublet-").tempdir().map_err(Error::broken)?;
            let clusters =
                Clusters::start(&plan, launch, folder.insert(made).path(), &mut processes).await?;
            let run =
                plan.judge(&play::play(&plan, &clusters, version.clone(), &progress).await?, seed);
            processes.stop().await;
            all = Some(match all {
                Some(earlier) => earlier.followed_by(run),
                None => run,
            });
        }
        all.iter_mut().for_each(|run| run.warnings.extend(warning.clone()));
        Ok(all)
    };
    let outcome = tokio::select! {
        outcome = every_run => outcome,
        _ = interrupted => Ok(None),
    };
    processes.stop().await;
    outcome
}
