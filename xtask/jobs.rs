//! Replaying logs of jobs.

use crate::lab::{Lab, number};
use crate::logs::MadeUp;
use crate::{Figures, Result};

/// Writes a scenario with a site for each load.
fn federation(lab: &Lab, nodes: u32, loads: &[f64], days: u32) -> Result<()> {
    let mut names = String::new();
    for (seed, &load) in (0..).zip(loads) {
        lab.write(&format!("s{seed}.swf"), &MadeUp { seed, nodes, load, days }.log())?;
        names += &format!(" s{seed}.swf");
    }
    _ = std::fs::remove_file(lab.folder.path().join("sublet.toml"));
    lab.run(lab.sublet(&format!("init --from{names}"))).map(drop)
}

pub fn replay(lab: &Lab) -> Result<Figures> {
    let (mut figures, usual) = (Figures::new(), [0.9, 0.5, 0.8, 0.6, 0.7, 0.9, 0.5, 0.8, 0.6, 0.7]);
    // At the third, two sites get four times the work that they can do, and over 100,000 jobs wait at each.
    let mut overloaded = [0.3; 10];
    overloaded[..2].fill(4.0);
    let cases = [
        (["tenth_jobs", "tenth_seconds", "tenth_mb"], usual, 36),
        (["million_jobs", "million_seconds", "million_mb"], usual, 360),
        (["overloaded_jobs", "overloaded_seconds", "overloaded_mb"], overloaded, 245),
    ];
    for (names, loads, days) in cases {
        federation(lab, 32, &loads, days)?;
        let ran = lab.run(lab.sublet("predict"))?;
        figures.extend(names.into_iter().zip([
            number(&ran.result["jobs"]["count"])?,
            ran.seconds,
            ran.peak_mb,
        ]));
    }
    federation(lab, 32, &usual[..3], 365)?;
    let ran = lab.run(lab.sublet("advise --objective wait --fair"))?;
    let [jobs, tried] = [&ran.result["best"]["jobs"]["count"], &ran.result["tried"]].map(number);
    figures.extend([
        ("advise_jobs", jobs?),
        ("advise_tried", tried?),
        ("advise_seconds", ran.seconds),
    ]);
    Ok(figures)
}

fn by_both(lab: &Lab, log: &std::path::Path, cpus: u32) -> Result<serde_json::Value> {
    let mut peer = lab.python("xtask/starts.py", "")?;
    peer.arg(lab.binary()).arg(log.canonicalize()?).arg(cpus.to_string());
    Ok(lab.run(peer)?.result)
}

pub fn against_accasim(lab: &Lab) -> Result<Figures> {
    let made_up = MadeUp { seed: 1, nodes: 32, load: 0.7, days: 36 };
    lab.write("log.swf", &made_up.log())?;
    let peer = by_both(lab, &lab.folder.path().join("log.swf"), 16 * made_up.nodes)?;
    let mut figures = Figures::from([("jobs", number(&peer["jobs"])?)]);
    figures.insert("fcfs_starts_alike", number(&peer["fcfs_starts_as_accasim"])?);
    for (scheduler, names) in [
        ("fcfs", ["fcfs_ratio", "fcfs_sublet_seconds", "accasim_fcfs_seconds"]),
        ("easy", ["easy_ratio", "easy_sublet_seconds", "accasim_easy_seconds"]),
    ] {
        let ours = lab
            .run(lab.sublet(&format!("predict --set demand.log.scheduler={scheduler}")))?
            .seconds;
        let theirs = number(&peer[names[2]])?;
        figures.extend(names.into_iter().zip([theirs / ours, ours, theirs]));
    }
    Ok(figures)
}

pub fn starts(log: &std::path::Path, cpus: u32) -> Result<()> {
    crate::lab::build()?;
    println!("{:#}", by_both(&Lab::new()?, log, cpus)?);
    Ok(())
}
