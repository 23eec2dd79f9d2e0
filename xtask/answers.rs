//! How long ordinary questions take.

use std::path::PathBuf;

use rand::{RngExt, SeedableRng};

use crate::evaluators::federation;
use crate::lab::{Lab, source};
use crate::{Figures, Result};

fn scenarios_in(folder: PathBuf) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        match entry?.path() {
            path if path.is_dir() => found.extend(scenarios_in(path)?),
            path if path.extension().is_some_and(|ending| ending == "toml") => found.push(path),
            _ => {}
        }
    }
    Ok(found)
}

pub fn predict(lab: &Lab) -> Result<Figures> {
    let mut slowest = 0.0_f64;
    for file in scenarios_in(source("scenarios"))? {
        let mut command = lab.sublet("predict");
        command.arg(&file);
        let ran = lab.try_run(command)?;
        let name = file.strip_prefix(source(""))?.display();
        match ran.code {
            Some(0) => eprintln!("{:6.2} s  {name}", ran.seconds),
            _ => eprintln!("refused   {name}: {}", ran.complaint.trim()),
        }
        slowest = slowest.max(ran.seconds);
    }
    let site = |index| {
        format!(
            "[[site]]\nname = 's{index}'\nnodes = 1000\nworkload = [{{ name = 'app', demand = 'swings', priority = {} }}]\n",
            index % 5 + 1
        )
    };
    let swings = "demand.swings = { nodes = [400, 900, 1500], dwell = { exponential = '2h' }, weights = [1, 1, 1] }";
    lab.write("swings.toml", &format!("{swings}\n{}", String::from_iter((0..100).map(site))))?;
    lab.write("walks.toml", &federation(100, 1000, 4, "reclaim = true"))?;
    lab.write("wide.toml", &federation(1000, 100, 4, "reclaim = true"))?;
    let time =
        |file: &str| Result::Ok(lab.run(lab.sublet(&format!("predict {file}.toml")))?.seconds);
    Ok(Figures::from([
        ("slowest_shipped_seconds", slowest),
        ("100_sites_that_swing_seconds", time("swings")?),
        ("100_sites_that_walk_seconds", time("walks")?),
        ("1000_sites_seconds", time("wide")?),
    ]))
}

/// Named by the penalty and the start cost.
pub fn capacity(lab: &Lab) -> Result<Figures> {
    let dice = &mut rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1);
    lab.write(
        "arrivals.csv",
        &String::from_iter((0..10_000).map(|_| format!("{}\n", dice.random_range(0..=100)))),
    )?;
    let time = |(name, penalty, start): (&'static str, f64, f64)| {
        let prices =
            format!("--revenue 50 --cost 30 --max 100 --penalty {penalty} --start-cost {start}");
        Ok((name, lab.run(lab.sublet(&format!("capacity arrivals.csv {prices}")))?.seconds))
    };
    let cases = [
        ("seconds_at_1_and_0", 1.0, 0.0),
        ("seconds_at_1_and_100", 1.0, 100.0),
        ("seconds_at_20_and_20", 20.0, 20.0),
        ("seconds_at_0.1_and_500", 0.1, 500.0),
        ("seconds_at_0_and_100", 0.0, 100.0),
    ];
    cases.into_iter().map(time).collect()
}

pub fn redraw(lab: &Lab) -> Result<Figures> {
    let mut command = lab.command(&source("scenarios/paper/redraw"), "figures");
    command.env("SUBLET", lab.binary());
    match lab.try_run(command)? {
        ran if ran.code == Some(0) => Ok(Figures::from([("seconds", ran.seconds)])),
        ran => Err(ran.complaint.into()),
    }
}
