//! `cargo xtask bench NAME`: sublet and a peer in turn, on this machine.
//! `cargo xtask faults`: a long run of the fault simulation.
//! `cargo xtask slurm`: the long tests beside real Slurm.
//! `cargo xtask storm`: 100,000 jobs, while daemons are killed.
//! `cargo xtask standby`: 100 faults of a site's leader and of etcd.
//! `cargo xtask week`: a model week, reviewed and validated.
//! `cargo xtask starts LOG --cpus N`: each job's start, against AccaSim.
//! `cargo xtask example-logs`: makes up the logs of `scenarios/jobs` again.
//! `cargo xtask validate FILE...`: many validations, none of which should fail.

mod daemons;
mod evaluators;
mod history;
mod jobs;
mod lab;
mod logs;
mod queue;
mod validations;

use std::collections::BTreeMap;

use clap::{Parser, ValueEnum};

use crate::lab::Lab;

/// As in sublet, so that the empty call and the callers have the same advantage.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
/// One round's figures. Those of a comparison include `ratio`, which is above 1 in sublet's favour.
type Figures = BTreeMap<&'static str, f64>;

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Name {
    /// The exact engine against Storm
    Exact,
    /// The simulator against SimPy's bare timeouts
    Simulate,
    /// A million jobs over ten sites, and advice on a year of three, with no peer
    Jobs,
    /// Durable grants against etcd's LeaseGrant
    Lease,
    /// A broker's placements against an empty call
    Place,
    /// A broker with 100,000 waiting jobs, and the refusal of one more, with no peer
    Queue,
    /// A year of one site's history on disk, and a review of a month of 20 sites, with no peer
    History,
    /// Memory, disk, delay and idle CPU, with no peer
    Footprint,
}

#[derive(Debug, Parser)]
enum Task {
    /// Give the median of each figure. Peers are installed under target/peers, by pip and micromamba
    Bench {
        name: Name,
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
        rounds: u8,
        #[arg(long)]
        json: bool,
    },
    /// Run the fault simulation, and count what it exercised
    Faults {
        #[arg(long, default_value_t = 1_000_000)]
        seeds: u64,
        #[arg(long, default_value_t = 0)]
        first: u64,
    },
    /// Validate each scenario with many seeds, and count the false alarms
    Validate {
        #[arg(required = true)]
        files: Vec<std::path::PathBuf>,
        #[arg(long, default_value_t = 50)]
        seeds: u64,
        #[arg(long, default_value_t = 1)]
        first: u64,
        /// Keep every core busy meanwhile
        #[arg(long)]
        busy: bool,
        /// For `sublet validate`
        #[arg(last = true)]
        flags: Vec<String>,
    },
    /// Kill each part of a loan at each step, and count 100,000 waiting jobs, on real Slurm
    Slurm,
    /// Send 100,000 jobs twice to two brokers each, while brokers, the registry and sites are killed
    Storm,
    /// Kill, pause and cut a site's leader and the members of etcd, 100 times. It needs root
    Standby,
    /// Play model weeks, hold each review against its validation, and follow its advice
    Week,
    /// Count the jobs of an SWF log that start when AccaSim starts them
    Starts {
        log: std::path::PathBuf,
        /// Of the one site
        #[arg(long)]
        cpus: u32,
    },
    /// Make up the logs of scenarios/jobs again
    ExampleLogs,
    /// The peer of `place`
    #[command(hide = true)]
    ServeNothing,
}

#[tokio::main]
async fn main() -> Result<()> {
    match Task::parse() {
        Task::Bench { name, rounds, json } => bench(name, rounds, json).await,
        Task::Faults { seeds, first } => faults(first..first.saturating_add(seeds)),
        Task::Validate { files, seeds, first, busy, flags } => {
            lab::build()?;
            validations::false_alarms(&files, first..first.saturating_add(seeds), busy, &flags)
        }
        Task::Slurm => lab::cargo(
            "test --workspace --test outside -- lending:: --ignored --nocapture --test-threads=1",
        ),
        Task::Storm => lab::cargo("test --release --test product -- storm:: --ignored --nocapture"),
        Task::Standby => {
            lab::cargo("test --workspace --test outside -- standby:: --ignored --nocapture")
        }
        Task::Week => {
            lab::cargo("test --workspace --test product -- history:: --ignored --nocapture")
        }
        Task::Starts { log, cpus } => jobs::starts(&log, cpus),
        Task::ExampleLogs => logs::EXAMPLE.iter().try_for_each(|(site, made_up)| {
            Ok(std::fs::write(format!("scenarios/jobs/{site}.swf"), made_up.log())?)
        }),
        Task::ServeNothing => daemons::serve_nothing().await,
    }
}

fn faults(seeds: std::ops::Range<u64>) -> Result<()> {
    let summary = sublet_virtual::faults::run_all(seeds);
    println!("{summary:#?}");
    match summary.faults.keys().next() {
        Some(seed) => Err(format!("replay it with SUBLET_SEED={seed} cargo test no_faults").into()),
        None => Ok(()),
    }
}

async fn bench(name: Name, rounds: u8, json: bool) -> Result<()> {
    lab::build()?;
    let mut all = Vec::new();
    for _ in 0..rounds {
        let lab = Lab::new()?;
        all.push(match name {
            Name::Exact => evaluators::exact(&lab)?,
            Name::Simulate => evaluators::simulate(&lab)?,
            Name::Jobs => jobs::replay(&lab)?,
            Name::Lease => daemons::lease(&lab).await?,
            Name::Place => daemons::place(&lab).await?,
            Name::Queue => queue::fill(&lab).await?,
            Name::History => history::keep_and_review(&lab)?,
            Name::Footprint => daemons::footprint(&lab).await?,
        });
    }
    let medians: Figures = all[0]
        .keys()
        .map(|key| (*key, lab::quantile(all.iter().map(|figures| figures[key]).collect(), 0.5)))
        .collect();
    match json {
        true => println!("{}", serde_json::to_string_pretty(&medians)?),
        false => medians.iter().for_each(|(name, value)| println!("{name:32}{value:16.3}")),
    }
    Ok(())
}
