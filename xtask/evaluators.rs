//! The exact engine and the simulator.

use crate::lab::{Lab, number};
use crate::{Figures, Result};

const RISE: f64 = 0.45;

/// Site i has one workload of priority i + 1, whose demand walks up and down from 0 to `peak`.
pub fn federation(sites: usize, nodes: usize, peak: usize, policy: &str) -> String {
    let odds = |from: usize, to: usize| {
        f64::from(u8::from(to == (from + 1).min(peak))) * RISE
            + f64::from(u8::from(to == from.saturating_sub(1))) * (1.0 - RISE)
    };
    let rows: Vec<Vec<f64>> =
        (0..=peak).map(|from| (0..=peak).map(|to| odds(from, to)).collect()).collect();
    // A large site's demand moves by one node too, around its size.
    let levels: Vec<usize> =
        (0..=peak).map(|level| level + nodes.saturating_sub(peak / 2)).collect();
    let site = |index: usize| {
        format!(
            "[[site]]\nname = 's{index:03}'\nnodes = {nodes}\nworkload = [{{ name = 'app', demand = 'walk', priority = {} }}]\n",
            index + 1
        )
    };
    format!(
        "policy = {{ {policy} }}\ndemand.walk = {{ nodes = {levels:?}, dwell = {{ exponential = 100 }}, transitions = {rows:?} }}\n{}",
        (0..sites).map(site).collect::<String>()
    )
}

pub fn exact(lab: &Lab) -> Result<Figures> {
    lab.write("sublet.toml", &federation(4, 2, 4, "renew = 'always'"))?;
    let (ours, storm) = (
        lab.run(lab.sublet("predict --engine exact"))?,
        lab.run(lab.python("xtask/storm.py", "4 2 4")?)?,
    );
    let gap =
        (number(&ours.result["violation"])? / number(&storm.result["violation"])? - 1.0).abs();
    if ours.result["states"] != storm.result["states"] || gap > 1e-4 {
        return Err(format!("the two solved different chains: Storm has {}", storm.result).into());
    }
    lab.write("sublet.toml", &federation(4, 2, 7, "renew = 'always'"))?;
    let (large, storm_seconds) = (
        lab.run(lab.sublet("predict --engine exact --max-states 20000000"))?,
        number(&storm.result["seconds"])?,
    );
    Ok(Figures::from([
        ("ratio", storm_seconds / ours.seconds),
        ("sublet_seconds", ours.seconds),
        ("peer_seconds", storm_seconds),
        ("sublet_mb", ours.peak_mb),
        ("peer_mb", storm.peak_mb),
        ("states", number(&ours.result["states"])?),
        ("gap_in_millionths", gap * 1e6),
        ("large_states", number(&large.result["states"])?),
        ("large_seconds", large.seconds),
        ("large_times_the_time", large.seconds / ours.seconds),
        ("large_mb", large.peak_mb),
    ]))
}

/// Each ratio is the exact engine's time over the coalesced one's.
pub fn coalesced(lab: &Lab) -> Result<Figures> {
    let mut figures = Figures::new();
    for (sites, name) in [(2, "ratio_at_2_sites"), (3, "ratio_at_3_sites"), (4, "ratio_at_4_sites")]
    {
        lab.write("sublet.toml", &federation(sites, 2, 4, "renew = 'always'"))?;
        let time = |engine: &str| {
            Result::Ok(lab.run(lab.sublet(&format!("predict --engine {engine}")))?.seconds)
        };
        figures.insert(name, time("exact")? / time("coalesced")?);
    }
    lab.write("sublet.toml", &federation(5, 2, 4, "renew = 'always'"))?;
    figures
        .insert("seconds_at_5_sites", lab.run(lab.sublet("predict --engine coalesced"))?.seconds);
    Ok(figures)
}

pub fn simulate(lab: &Lab) -> Result<Figures> {
    let policy = "reclaim = true, repatriate = true, break_cycles = true";
    lab.write("small.toml", &federation(4, 2, 4, policy))?;
    lab.write("pair.toml", &federation(2, 2, 4, policy))?;
    lab.write("huge.toml", &federation(1000, 100, 4, policy))?;
    lab.write("large.toml", &federation(100, 100, 4, policy))?;
    let rate = |file: &str, threads: u32| -> Result<f64> {
        let ran = lab.run(lab.sublet(&format!(
            "predict {file}.toml --engine simulate --precision 1e-9 --max-events 20000000 --threads {threads}"
        )))?;
        Ok(number(&ran.result["events"])? / ran.seconds)
    };
    let (one, two, large) = (rate("small", 1)?, rate("small", 2)?, rate("large", 1)?);
    let (pair, huge) = (rate("pair", 1)?, rate("huge", 1)?);
    // What two cores of this machine give when nothing is shared.
    let apart = std::thread::scope(|scope| {
        let other = scope.spawn(|| rate("small", 1));
        Result::Ok(rate("small", 1)? + other.join().map_err(|_| "a run panicked")??)
    })?;
    let peer =
        number(&lab.run(lab.python("xtask/timeouts.py", "2000000")?)?.result["events_per_second"])?;
    Ok(Figures::from([
        ("ratio", one / peer),
        ("sublet_per_second", one),
        ("peer_per_second", peer),
        ("gain_of_two_cores", two / one),
        ("gain_of_two_processes", apart / one),
        ("event_cost_at_100_sites_against_2", pair / large),
        ("event_cost_at_100_sites_against_4", one / large),
        ("event_cost_at_1000_sites_against_2", pair / huge),
    ]))
}
