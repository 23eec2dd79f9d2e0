//! What holds for any jobs, on seeded random ones.

use std::collections::BTreeMap;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Dice;

use super::{CPUS_PER_NODE, Job, Replay, Run, SPAN, federation, job};
use crate::lab::Lab;

const NAMES: [&str; 3] = ["east", "north", "west"];

fn seeds() -> impl Iterator<Item = (u64, Dice)> {
    let count = std::env::var("SUBLET_SEEDS").map_or(25, |seeds| seeds.parse().unwrap());
    (0..count).map(|seed| (seed, Dice::seed_from_u64(seed)))
}

/// Times are multiples of ten, so that many events fall on one instant.
fn random_jobs(dice: &mut Dice, nodes: u32) -> Vec<Job> {
    let mut submit = 0;
    let next = |_| {
        submit += 10 * dice.random_range(0..30) + if dice.random_bool(0.04) { 4000 } else { 0 };
        let seconds = 10 * dice.random_range(1..80);
        let most = if dice.random_bool(0.3) { nodes * CPUS_PER_NODE } else { CPUS_PER_NODE };
        let requested = seconds / 2 + 5 * dice.random_range(0..200);
        Job { requested, ..job(submit, seconds, dice.random_range(1..=most)) }
    };
    (0..80).map(next).collect()
}

/// The rules as they are written, with no thought for speed.
fn plain_scheduler(jobs: &[Job], cpus: u32, backfills: bool) -> Vec<f64> {
    let mut starts: Vec<Option<u32>> = vec![None; jobs.len()];
    let expected = |job: &Job| job.seconds.max(job.requested);
    let mut instant = Some(0);
    while let Some(now) = instant {
        let mut reservation: Option<(u32, u32)> = None;
        for (index, job) in jobs.iter().enumerate() {
            if job.submit > now || starts[index].is_some() {
                continue;
            }
            let started =
                jobs.iter().zip(&starts).filter_map(|(job, start)| Some((job, (*start)?)));
            let running: Vec<(u32, u32)> = started
                .filter(|(job, start)| start + job.seconds > now)
                .map(|(job, start)| (start + expected(job), job.cpus))
                .collect();
            let free_at = |time: u32| {
                cpus - running.iter().filter(|run| run.0 > time).map(|run| run.1).sum::<u32>()
            };
            match (&mut reservation, job.cpus <= free_at(now)) {
                (None, true) => starts[index] = Some(now),
                (None, false) if backfills => {
                    let ends = running.iter().map(|run| run.0);
                    let time = ends.filter(|end| free_at(*end) >= job.cpus).min().unwrap();
                    reservation = Some((time, free_at(time) - job.cpus));
                }
                (None, false) => break,
                (Some((time, _)), true) if now + expected(job) <= *time => {
                    starts[index] = Some(now)
                }
                (Some((_, spare)), true) if job.cpus <= *spare => {
                    *spare -= job.cpus;
                    starts[index] = Some(now);
                }
                _ => {}
            }
        }
        let next = jobs
            .iter()
            .zip(&starts)
            .map(|(job, start)| start.map_or(job.submit, |start| start + job.seconds));
        instant = next.filter(|time| *time > now).min();
    }
    starts.into_iter().map(|start| f64::from(start.unwrap())).collect()
}

#[test]
fn one_site_starts_each_job_when_the_written_rules_do() {
    for (seed, mut dice) in seeds() {
        let nodes = dice.random_range(1..=5);
        let jobs = random_jobs(&mut dice, nodes);
        let lab = federation("", "", &[("east", nodes, &jobs)]);
        for scheduler in ["easy", "fcfs"] {
            let starts =
                lab.replay(&format!("--set demand.east.scheduler={scheduler}")).starts("east");
            assert_eq!(
                starts,
                plain_scheduler(&jobs, nodes * CPUS_PER_NODE, scheduler == "easy"),
                "seed {seed}, {scheduler}"
            );
        }
    }
}

#[test]
fn a_site_beside_an_empty_lender_waits_as_one_cluster_of_both_sizes() {
    for (seed, mut dice) in seeds() {
        let (own, lent) = (dice.random_range(2..=4), dice.random_range(1..=3));
        let jobs = random_jobs(&mut dice, own);
        let lab = federation(
            "",
            "guest_jobs.span_sites = true",
            &[("east", own, &jobs), ("west", lent, &[])],
        );
        for scheduler in ["easy", "fcfs"] {
            let starts =
                lab.replay(&format!("--set demand.east.scheduler={scheduler}")).starts("east");
            let as_one = plain_scheduler(&jobs, (own + lent) * CPUS_PER_NODE, scheduler == "easy");
            assert_eq!(starts, as_one, "seed {seed}, {scheduler}");
        }
    }
}

/// Three sites, with the nodes and jobs of each.
fn random_federation(dice: &mut Dice, terms: &str) -> (Lab, [(u32, Vec<Job>); 3]) {
    let sites = NAMES.map(|_| {
        let nodes = dice.random_range(1..=4);
        (nodes, random_jobs(dice, nodes))
    });
    let named: Vec<_> =
        NAMES.iter().zip(&sites).map(|(name, (nodes, jobs))| (*name, *nodes, &jobs[..])).collect();
    (federation("", terms, &named), sites)
}

fn random_settings(dice: &mut Dice) -> String {
    let choices: [(&str, &[&str]); 13] = [
        ("policy.reclaim", &["false", "always"]),
        ("policy.lease", &["60", "600", "1d"]),
        ("policy.renew", &["always", "unless-needed"]),
        ("policy.repatriate", &["false", "true"]),
        ("policy.break_cycles", &["false", "true"]),
        ("policy.borrow_first", &["false", "true"]),
        ("policy.fair_share", &["false", "true"]),
        ("policy.reserve", &["0", "0", "1"]),
        ("policy.linger", &["0", "100"]),
        ("policy.reclaim_after", &["0", "200"]),
        ("costs.local_move", &["0", "7"]),
        ("costs.remote_move", &["0", "33"]),
        ("site.west.hooks.notice", &["0", "120"]),
    ];
    choices.map(|(key, values)| format!("--set {key}={}", values.choose(dice).unwrap())).join(" ")
}

fn assert_each_job_runs_whole_and_not_early(replay: &Replay, home: &str, jobs: &[Job], case: &str) {
    for (number, job) in (1..).zip(jobs) {
        let runs: Vec<&Run> =
            replay.runs.iter().filter(|run| run.home == home && run.job == number).collect();
        let (last, earlier) =
            runs.split_last().unwrap_or_else(|| panic!("{case}: {home} {number} never ran"));
        assert!(!last.is_killed && earlier.iter().all(|run| run.is_killed), "{case}: {runs:?}");
        assert_eq!(last.end - last.start, f64::from(job.seconds), "{case}: {runs:?}");
        assert!(
            runs[0].submit == f64::from(job.submit) && runs[0].start >= runs[0].submit,
            "{case}: {runs:?}"
        );
        assert!(runs.windows(2).all(|pair| pair[0].end <= pair[1].start), "{case}: {runs:?}");
        assert!(
            runs.iter().all(|run| run.nodes.iter().map(|node| node.1).sum::<u32>() == job.cpus),
            "{case}: {runs:?}"
        );
        assert!(earlier.len() <= 1 && earlier.iter().all(|run| run.is_away()), "{case}: {runs:?}");
    }
}

fn assert_no_cpu_has_two_jobs(replay: &Replay, case: &str) {
    for run in &replay.runs {
        for (node, _) in &run.nodes {
            let beside = replay
                .runs
                .iter()
                .filter(|other| other.start <= run.start && run.start < other.end);
            let here: Vec<(&str, u32)> = beside
                .flat_map(|other| {
                    other
                        .nodes
                        .iter()
                        .filter(|(name, _)| name == node)
                        .map(|(_, cpus)| (&*other.home, *cpus))
                })
                .collect();
            assert!(
                here.iter().all(|(home, _)| *home == run.home),
                "{case}: {node} at {}",
                run.start
            );
            assert!(
                here.iter().map(|(_, cpus)| cpus).sum::<u32>() <= CPUS_PER_NODE,
                "{case}: {node} at {}",
                run.start
            );
        }
    }
}

#[test]
fn under_any_policy_each_job_finishes_on_cpus_of_its_own() {
    let (mut killed, mut away) = (0, 0);
    for (seed, mut dice) in seeds() {
        let spans = dice.random_bool(0.3);
        let (lab, sites) =
            random_federation(&mut dice, &format!("guest_jobs.span_sites = {spans}"));
        let settings = random_settings(&mut dice);
        let (replay, case) = (lab.replay(&settings), format!("seed {seed}, {settings}"));
        for (home, (_, jobs)) in NAMES.iter().zip(&sites) {
            assert_each_job_runs_whole_and_not_early(&replay, home, jobs, &case);
        }
        assert_no_cpu_has_two_jobs(&replay, &case);
        assert!(spans || replay.runs.iter().all(|run| run.sites().len() == 1), "{case}");
        killed += replay.runs.iter().filter(|run| run.is_killed).count();
        away += replay.runs.iter().filter(|run| run.is_away()).count();
    }
    assert!(killed > 20 && away > 500, "the cases show little: {killed} killed, {away} away");
}

#[test]
fn sharing_switched_off_equals_alone() {
    for (seed, mut dice) in seeds() {
        let (lab, sites) = random_federation(&mut dice, "");
        let alone = &lab.json("predict --alone")["jobs_alone"];
        let replay =
            lab.replay(["--set policy.max_borrow=0", "--set policy.max_lend=0"][seed as usize % 2]);
        assert_eq!(replay.figures["jobs"]["wait_mean"], alone["wait_mean"], "seed {seed}");
        for (home, (nodes, jobs)) in NAMES.iter().zip(&sites) {
            assert_eq!(
                replay.starts(home),
                plain_scheduler(jobs, nodes * CPUS_PER_NODE, true),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn coming_home_kills_nothing_and_a_borrowed_node_never_stands_empty() {
    for (seed, mut dice) in seeds() {
        let (lab, _) = random_federation(&mut dice, "");
        let replay = lab.replay(
            "--set policy.repatriate=true --set policy.break_cycles=true --set policy.renew=always",
        );
        assert_eq!(replay.figures["jobs"]["killed"], 0, "seed {seed}");

        let mut away: Vec<&Run> = replay.runs.iter().filter(|run| run.is_away()).collect();
        away.sort_by(|a, b| a.start.total_cmp(&b.start));
        let (mut busy_until, mut used) = (BTreeMap::new(), 0.0);
        for run in away {
            for (node, _) in &run.nodes {
                let until: &mut f64 = busy_until.entry(node).or_default();
                let end = run.end.min(f64::from(SPAN));
                used += (end - run.start.max(*until)).max(0.0);
                *until = until.max(end);
            }
        }
        let borrowed: f64 = NAMES
            .iter()
            .map(|name| replay.figures["sites"][name]["borrowed"].as_f64().unwrap())
            .sum();
        assert!(
            (borrowed * f64::from(SPAN) - used).abs() < 0.01,
            "seed {seed}: {borrowed} for {used}"
        );
    }
}
