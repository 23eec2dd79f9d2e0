//! `sublet validate`.

use std::io::Write;

use sublet_scenario::{Stage, read_scenario};
use sublet_testbed::{Daemons, Launch, Options, validate_with_baseline};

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
    let daemons = match (testbed, args.registry) {
        (Some(testbed), _) => Daemons::Standing(testbed.into()),
        (_, Some(registry)) => Daemons::Running { registry, tls: args.certificates.load()? },
        _ if args.is_virtual || scenario.experiment.run == Stage::Virtual => Daemons::Virtual,
        _ => Daemons::Launch(Launch {
            program: std::env::current_exe().map_err(Failure::failed)?,
            file: source.file.clone(),
            settings: source.settings.clone(),
        }),
    };
    let keys = loader(&source.settings).policy_keys(&read_scenario(&source.file)?, &source.file)?;
    let Validate { duration, speedup, tolerance, faults, .. } = args;
    let seeds = method.seed.map(|seed| vec![seed]);
    let options = Options { duration, speedup, tolerance, seeds, faults, prediction, keys };

    let (bar, study) = (spinner(), source.for_study());
    let interrupted = futures_util::FutureExt::shared(crate::interruption()?);
    let progress = |progress| show_progress(&bar, progress);
    let outcome =
        validate_with_baseline(&study, &scenario, &daemons, &options, progress, interrupted).await;
    bar.finish_and_clear();
    let mut run = outcome?.ok_or(Failure::silent(130))?;

    warn(&run.warnings);
    run.warnings.splice(..0, scenario.warnings.clone());
    let report = sublet_report::validation(&scenario, &source.name(), &run);
    artifacts.write(&report, &run.warnings)?;
    output.show(&stamped(&run, Some(run.seed), &scenario), || &report)?;
    if output.json {
        run.failures
            .iter()
            .for_each(|failure| _ = writeln!(std::io::stderr(), "failed: {failure}"));
    }
    if run.passed { Ok(()) } else { Err(Failure::silent(1)) }
}
