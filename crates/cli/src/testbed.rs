//! The commands that work on a standing testbed.

use std::path::Path;

use serde_json::json;
use sublet_testbed::Launch;
use sublet_testbed::standing::{Options, Testbed};

use crate::args::{self, Layout, TestbedFile};
use crate::failure::Failure;
use crate::output::{Output, print, warn};

/// A remedy for a user who has a testbed up, and has not named its file.
fn others() -> Option<String> {
    let all = Testbed::all();
    let first = all.first()?;
    Some(format!("that of {} is up, so name its file, as in {first}.toml", all.join(", ")))
}

pub fn standing(file: &Path) -> Result<Testbed, Failure> {
    Testbed::of(file)?.ok_or_else(|| {
        let file = file.display();
        let remedy = others().unwrap_or_else(|| format!("run `sublet testbed up {file}`"));
        Failure::input(format!("no testbed of {file} was started from this folder; {remedy}"))
    })
}

fn plan(layout: &Layout, processes: bool, image: Option<String>) -> Result<Testbed, Failure> {
    let scenario = crate::plan::loader(&layout.settings).for_daemon().load(&layout.file)?;
    let program = std::env::current_exe().map_err(Failure::failed)?;
    let options = Options {
        launch: Launch { program, file: layout.file.clone(), settings: layout.settings.clone() },
        processes,
        brokers: layout.brokers,
        first_port: layout.port,
        image,
    };
    Ok(Testbed::plan(&scenario, &options)?)
}

pub async fn run(command: args::Testbed, output: Output) -> Result<(), Failure> {
    match command {
        args::Testbed::Up { layout, processes, image } => {
            let (testbed, interrupted) = (plan(&layout, processes, image)?, crate::interruption()?);
            let bar = crate::plan::spinner().with_message("Starting the testbed");
            testbed.up(&layout.file, interrupted).await?;
            bar.finish_and_clear();
            status(&testbed, &layout.file, output).await
        }
        args::Testbed::Status(TestbedFile { file }) => {
            status(&standing(&file)?, &file, output).await
        }
        args::Testbed::Down(TestbedFile { file }) => {
            let testbed = Testbed::of(&file)?;
            if let Some(testbed) = &testbed {
                testbed.down().await?;
            } else {
                warn(&Vec::from_iter(
                    others().map(|remedy| format!("nothing was taken down; {remedy}")),
                ));
            }
            let words = if testbed.is_some() {
                "The testbed is gone."
            } else {
                "No such testbed was started from this folder."
            };
            output.show(&json!({ "removed": testbed.is_some() }), || words)
        }
        args::Testbed::Break { kind, service, scenario } => {
            standing(&scenario.file)?.inflict(kind, &service).await?;
            output.show(&json!({ "service": service, "fault": kind }), || {
                format!("Done: {kind} {service}.")
            })
        }
        args::Testbed::Mend { service, scenario } => {
            standing(&scenario.file)?.mend(&service).await?;
            output.show(&json!({ "service": service, "fault": null }), || {
                format!("{service} is back.")
            })
        }
        args::Testbed::Compose { layout, image } => {
            print(plan(&layout, false, Some(image))?.as_compose_file(&layout.file)?.as_bytes())
        }
    }
}

async fn status(testbed: &Testbed, file: &Path, output: Output) -> Result<(), Failure> {
    let status = testbed.status().await?;
    let services = status.services.iter().map(|service| {
        json!({
            "name": service.name,
            "role": service.role,
            "address": service.address,
            "healthy": service.health.is_ok(),
            "fault": service.health.as_ref().err(),
        })
    });
    let result = json!({
        "healthy": status.is_healthy(),
        "project": testbed.project,
        "processes": status.processes,
        "tls": status.tls.to_string_lossy(),
        "services": services.collect::<Vec<_>>(),
    });
    output.show(&result, || sublet_report::testbed(&status, &file.display().to_string()))?;
    if status.is_healthy() { Ok(()) } else { Err(Failure::silent(1)) }
}
