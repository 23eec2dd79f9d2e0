//! `sublet validate`.

use std::io::Write;

use sublet_scenario::{Stage, read_scenario};
use sublet_testbed::{Daemons, Launch, Options, validate_on_slurm, validate_with_baseline};

use crate::args::{Predict, Validate};
use crate::failure::Failure;
use crate::output::{Output, warn};
use crate::plan::{loader, show_progress, spinner, stamped};

pub async fn validate(args: Validate, output: Output) -> Result<(), Failure> {
    let Predict { mut source, method, artifacts } = args.predict;
    let testbed = args.testbed.then(|| crate::testbed::standing(&source.file)).transpose()?;
    source.settings.splice(..0, testbed.iter().flat_map(|testbed| testbed.settings.clone()));
    let (mut scenario, prediction) = (source.load()?, method.prepare()?);
    args.delay.into_iter().for_each(|delay| scenario.experiment.wiring.set_delay(delay));
    artifacts.check()?;
    let launch = Launch {
        program: std::env::current_exe().map_err(Failure::failed)?,
        file: source.file.clone(),
        settings: source.settings.clone(),
    };
    let daemons = match (testbed, args.registry) {
        (Some(testbed), _) => Daemons::Standing(testbed.into()),
        (_, Some(registry)) => Daemons::Running { registry, tls: args.certificates.load()? },
        _ if args.is_virtual || scenario.experiment.run == Stage::Virtual => Daemons::Virtual,
        _ => Daemons::Launch(launch.clone()),
    };
    let keys = loader(&source.settings).policy_keys(&read_scenario(&source.file)?, &source.file)?;
    let Validate { duration, speedup, tolerance, faults, .. } = args;
    let seeds = method.seed.map(|seed| vec![seed]);
    let options = Options { duration, speedup, tolerance, seeds, faults, prediction, keys };

    let (bar, study) = (spinner(), source.for_study());
    let interrupted = futures_util::FutureExt::shared(crate::interruption()?);
    let progress = |progress| show_progress(&bar, progress);
    let warned = |warnings: &mut Vec<String>| {
        warn(warnings);
        warnings.splice(..0, scenario.warnings.clone());
    };
    let (passed, failures) = if args.slurm {
        let outcome = validate_on_slurm(&scenario, &launch, &options, progress, interrupted).await;
        bar.finish_and_clear();
        let mut run = outcome?.ok_or(Failure::silent(130))?;
        warned(&mut run.warnings);
        let report = sublet_report::slurm_validation(&scenario, &source.name(), &run);
        artifacts.write(&report, &run.warnings)?;
        output.show(&stamped(&run, None, &scenario), || &report)?;
        (run.passed, run.failures)
    } else {
        let outcome =
            validate_with_baseline(&study, &scenario, &daemons, &options, progress, interrupted)
                .await;
        bar.finish_and_clear();
        let mut run = outcome?.ok_or(Failure::silent(130))?;
        warned(&mut run.warnings);
        let report = sublet_report::validation(&scenario, &source.name(), &run);
        artifacts.write(&report, &run.warnings)?;
        output.show(&stamped(&run, Some(run.seed), &scenario), || &report)?;
        (run.passed, run.failures)
    };
    if output.json {
        failures.iter().for_each(|failure| _ = writeln!(std::io::stderr(), "failed: {failure}"));
    }
    if passed { Ok(()) } else { Err(Failure::silent(1)) }
}
