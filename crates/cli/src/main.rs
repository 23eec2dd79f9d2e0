//! The `sublet` command: arguments and exit codes.

mod args;
mod failure;
mod history;
mod http;
mod init;
mod jobs;
mod machines;
mod market;
mod operate;
mod output;
mod plan;
mod serve;
mod study;
mod sweep;
mod testbed;
mod validate;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tokio::signal::unix::{SignalKind, signal};

use crate::args::{Cli, Command, Study};
use crate::failure::Failure;
use crate::output::Output;

/// gRPC allocates a great deal, and the allocator of a static build is slow at it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = tokio::runtime::Runtime::new().map_err(Failure::failed).and_then(|runtime| {
        let outcome = runtime.block_on(run(cli.command, Output { json: cli.json }));
        // A prediction that was interrupted is not worth waiting for.
        runtime.shutdown_background();
        outcome
    });
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

async fn run(command: Command, output: Output) -> Result<(), Failure> {
    match command {
        Command::Init { file, logs } => init::init(&file, &logs, output),
        Command::Sacct { days } => {
            let command = sublet_scenario::sacct_command(days);
            output.show(&serde_json::json!({ "command": command }), || format!("{command}\n"))
        }
        Command::Check(source) => plan::check(&source, output),
        Command::Predict { args, sensitivity } => plan::predict(&args, sensitivity, output),
        Command::Study(Study::Capacity(args)) => study::capacity(&args, output),
        Command::Study(Study::Fit(args)) => study::fit(&args, output),
        Command::Study(Study::Compare(args)) => study::compare(&args, output),
        Command::Study(Study::Sweep(args)) => sweep::run(&args, output).await,
        Command::Study(Study::Advise(args)) => study::advise(&args, output),
        Command::Study(Study::Calibrate(args)) => study::calibrate(&args, output),
        Command::Validate(args) => validate::validate(args, output).await,
        Command::Serve(daemon) => serve::run(daemon, output).await,
        Command::Testbed(command) => testbed::run(command, output).await,
        Command::Doctor(args) => machines::doctor(args, output).await,
        Command::BringHome(args) => machines::bring_home(args, output).await,
        Command::Health(args) => serve::health(args, output).await,
        Command::Trade(command) => market::run(command, output).await,
        Command::Jobs(command) => jobs::run(command, output).await,
        Command::Operate(command) => operate::run(command, output).await,
        Command::Export(args) => history::export(args, output).await,
        Command::Review(args) => history::review(args, output).await,
        Command::Certs(args) => serve::certs(args, output),
        Command::Proto { out } => {
            let write =
                |(name, text): &(&str, &str)| output::write_file(&out.join(name), text.as_bytes());
            sublet_proto::FILES.iter().try_for_each(write)?;
            output.files(sublet_proto::FILES.iter().map(|(name, _)| out.join(name)).collect())
        }
        Command::Schema => {
            output::print(format!("{:#}\n", sublet_scenario::json_schema()).as_bytes())
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "sublet", &mut script);
            output::print(&script)
        }
    }
}

/// Ends at the first SIGINT or SIGTERM. They are caught from this call on.
fn interruption() -> Result<impl Future<Output = ()> + use<>, Failure> {
    let signals = [SignalKind::interrupt(), SignalKind::terminate()]
        .map(signal)
        .into_iter()
        .collect::<Result<Vec<_>, _>>();
    let waits = signals.map_err(Failure::failed)?.into_iter();
    let waits = waits.map(|mut signal| Box::pin(async move { signal.recv().await }));
    let first = futures_util::future::select_all(waits);
    Ok(async { drop(first.await) })
}
