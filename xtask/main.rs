//! `cargo xtask bench NAME`: sublet and a peer in turn, on this machine.
//! `cargo xtask churn`: an hour of changes at a large site.
//! `cargo xtask foresight LOG --period S --max N`: the queue controller against the best plan, and a bound.
//! `cargo xtask faults`: a long run of the fault simulation.
//! `cargo xtask slurm`: the long tests beside real Slurm.
//! `cargo xtask storm`: 100,000 jobs, while daemons are killed.
//! `cargo xtask standby`: 100 faults of a site's leader and of etcd.
//! `cargo xtask week`: a model week, reviewed and validated.
//! `cargo xtask starts LOG --cpus N`: each job's start, against AccaSim.
//! `cargo xtask example-logs`: makes up the logs of `scenarios/jobs` again.
//! `cargo xtask validate FILE...`: many validations, none of which should fail.

mod answers;
mod daemons;
mod evaluators;
mod foresight;
mod history;
mod jobs;
mod lab;
mod limits;
mod logs;
mod queue;
mod scale;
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
    /// The coalesced engine against the exact one
    Coalesced,
    /// Every shipped scenario, and some large ones, with no peer
    Predict,
    /// The best plan for 10,000 periods, with no peer
    Capacity,
    /// The paper's figures, with no peer
    Redraw,
    /// Peak memory on input at the stated limits, with no peer
    Limits,
    /// One log of jobs, against AccaSim
    Replay,
    /// A site of 10,000 nodes and a registry of 1,000 sites, against a tenth of each
    Scale,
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
        /// With none, all of them
        names: Vec<Name>,
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
        rounds: u8,
        #[arg(long)]
        json: bool,
    },
    /// Keep changing demand at a site of 10,000 nodes, and follow its memory and disk
    Churn {
        #[arg(long, default_value_t = 60)]
        minutes: u32,
    },
    /// Hold the queue controller against the best plan on a log's first 864 periods, and against a bound
    Foresight {
        log: std::path::PathBuf,
        /// In seconds
        #[arg(long)]
        period: f64,
        /// The most nodes
        #[arg(long)]
        max: u32,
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
        Task::Bench { names, rounds, json } => {
            lab::build()?;
            for name in if names.is_empty() { Name::value_variants() } else { &names } {
                eprintln!("{name:?}");
                bench(*name, rounds, json).await?;
            }
            Ok(())
        }
        Task::Churn { minutes } => {
            lab::build()?;
            scale::churn(minutes).await
        }
        Task::Foresight { log, period, max } => foresight::run(&log, period, max),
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
    let mut all = Vec::new();
    for _ in 0..rounds {
        let lab = Lab::new()?;
        all.push(match name {
            Name::Exact => evaluators::exact(&lab)?,
            Name::Coalesced => evaluators::coalesced(&lab)?,
            Name::Predict => answers::predict(&lab)?,
            Name::Capacity => answers::capacity(&lab)?,
            Name::Redraw => answers::redraw(&lab)?,
            Name::Limits => limits::under_a_cap(&lab)?,
            Name::Replay => jobs::against_accasim(&lab)?,
            Name::Scale => scale::measure(&lab).await?,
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
        false => medians.iter().for_each(|(name, value)| println!("{name:36}{value:16.3}")),
    }
    Ok(())
}
