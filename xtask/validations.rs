//! How often `validate` fails federations that are right.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use serde_json::Value;

use crate::Result;
use crate::lab::{Lab, number};

/// Keeps every core busy until `work` is done.
fn while_busy<T>(work: impl FnOnce() -> T) -> T {
    let (is_done, cores) = (AtomicBool::new(false), std::thread::available_parallelism());
    std::thread::scope(|scope| {
        for _ in 0..cores.map_or(1, usize::from) {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let outcome = work();
        is_done.store(true, Ordering::Relaxed);
        outcome
    })
}

/// Validates each file with each seed, and fails if any run does.
pub fn false_alarms(
    files: &[PathBuf],
    seeds: std::ops::Range<u64>,
    is_busy: bool,
    flags: &[String],
) -> Result<()> {
    let (lab, mut alarms) = (Lab::new()?, 0);
    println!(
        "{:44}{:>6}{:>8}{:>8}{:>13}{:>13}",
        "scenario", "runs", "failed", "slowed", "worst error", "longest, s"
    );
    for file in files {
        let (mut failed, mut slowed, mut worst, mut longest) = (0, 0, 0.0_f64, 0.0_f64);
        for seed in seeds.clone() {
            let mut command = lab.sublet(&format!("validate --seed {seed}"));
            command.arg(std::path::absolute(file)?).args(flags);
            let began = Instant::now();
            let output = if is_busy { while_busy(|| command.output()) } else { command.output() }?;
            let complaint = String::from_utf8_lossy(&output.stderr);
            let run: Value =
                serde_json::from_slice(&output.stdout).map_err(|_| complaint.to_string())?;
            if run["passed"] != true {
                eprintln!("{} --seed {seed}: {}", file.display(), run["failures"]);
                failed += 1;
            }
            slowed += usize::from(complaint.contains("fell behind"));
            (worst, longest) =
                (worst.max(number(&run["error"])?), longest.max(began.elapsed().as_secs_f64()));
        }
        let (name, runs) = (file.display().to_string(), seeds.end - seeds.start);
        println!("{name:44}{runs:6}{failed:8}{slowed:8}{worst:13.4}{longest:13.1}");
        alarms += failed;
    }
    if alarms == 0 { Ok(()) } else { Err(format!("{alarms} runs failed").into()) }
}
