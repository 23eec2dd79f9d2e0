//! Jobs across sites, with answers worked out by hand.

use super::{Job, Replay, federation, job};

const RECLAIM: &str = "policy = { reclaim = 'always', lease = '1d' }";

/// The start, end and sites of each run of one of east's jobs.
fn runs_of(replay: &Replay, job: usize) -> Vec<(f64, f64, String)> {
    let runs = replay.runs.iter().filter(|run| run.home == "east" && run.job == job);
    runs.map(|run| (run.start, run.end, run.sites().join("+"))).collect()
}

#[test]
fn a_job_runs_at_a_lender_after_the_move_and_at_its_pace() {
    let jobs = [job(0, 1000, 4), job(10, 100, 4)];
    let sites = [("east", 1, &jobs[..]), ("west", 1, &[])];
    let replay =
        federation("", "guest_jobs.slowdown = 1.5", &sites).replay("--set costs.remote_move=20");
    assert_eq!(runs_of(&replay, 2), [(30.0, 180.0, "west".into())]);
    assert_eq!(replay.figures["jobs"]["ran_elsewhere"], 1);
}

#[test]
fn only_the_jobs_that_may_leave_do() {
    let jobs = [job(0, 1000, 4), Job { requested: 600, partition: 2, ..job(10, 100, 4) }];
    for (limit, start) in [
        ("max_cpus = 4", 10.0),
        ("max_cpus = 3", 1000.0),
        ("max_time = '10m'", 10.0),
        ("max_time = '9m'", 1000.0),
        ("partitions = ['2']", 10.0),
        ("partitions = ['1']", 1000.0),
    ] {
        let terms = format!("guest_jobs.{limit}");
        let replay = federation("", &terms, &[("east", 1, &jobs), ("west", 1, &[])]).replay("");
        assert_eq!(replay.starts("east"), [0.0, start], "{limit}");
    }
}

#[test]
fn a_job_mixes_sites_only_if_it_may() {
    let jobs = [job(0, 1000, 4), job(10, 100, 8)];
    let sites = [("east", 2, &jobs[..]), ("west", 1, &[])];
    let apart = federation("", "", &sites).replay("");
    assert_eq!(runs_of(&apart, 2), [(1000.0, 1100.0, "east".into())]);
    let mixed = federation("", "guest_jobs.span_sites = true", &sites).replay("");
    assert_eq!(runs_of(&mixed, 2), [(10.0, 110.0, "east+west".into())]);
}

#[test]
fn a_job_borrows_all_that_it_lacks_from_one_lender_or_nothing() {
    let jobs = [job(0, 1000, 12), job(10, 100, 12)];
    let replay =
        federation("", "", &[("east", 4, &jobs), ("north", 2, &[]), ("west", 2, &[])]).replay("");
    assert_eq!(replay.starts("east"), [0.0, 1000.0]);
    assert_eq!(replay.figures["sites"]["east"]["borrowed"], 0.0);

    let replay =
        federation("", "", &[("east", 4, &jobs), ("north", 2, &[]), ("west", 3, &[])]).replay("");
    assert_eq!(runs_of(&replay, 2), [(10.0, 110.0, "west".into())]);
}

#[test]
fn lending_does_not_cost_a_wide_job_its_turn() {
    // West has east's third node until 310. The wide job waits for it, and the long job must not pass.
    let east = [job(0, 200, 4), job(20, 100, 12), job(30, 50_000, 4)];
    let west = [job(0, 90_000, 4), job(10, 300, 4)];
    let replay =
        federation("policy.lease = 300", "", &[("east", 3, &east), ("west", 1, &west)]).replay("");
    assert_eq!(replay.starts("west"), [0.0, 10.0]);
    assert_eq!(replay.starts("east"), [0.0, 310.0, 410.0]);
}

/// East's second job is at west from 10, and west wants its node at 100.
fn reclaimed(seconds: u32, flags: &str) -> Replay {
    let east = [job(0, 5000, 4), job(10, seconds, 4)];
    federation(RECLAIM, "", &[("east", 1, &east), ("west", 1, &[job(100, 50, 4)])]).replay(flags)
}

#[test]
fn a_reclaim_kills_when_notice_ends_and_the_job_then_waits_for_home() {
    let replay = reclaimed(1000, "--set site.west.hooks.notice=60");
    assert_eq!(
        runs_of(&replay, 2),
        [(10.0, 160.0, "west".into()), (5000.0, 6000.0, "east".into())]
    );
    assert_eq!(replay.starts("west"), [160.0]);
    let jobs = &replay.figures["jobs"];
    assert_eq!((&jobs["killed"], &jobs["lost_cpu_seconds"]), (&1.into(), &600.0.into()));
}

#[test]
fn a_job_that_ends_within_the_notice_frees_its_node_then() {
    let replay = reclaimed(120, "--set site.west.hooks.notice=60");
    assert_eq!(runs_of(&replay, 2), [(10.0, 130.0, "west".into())]);
    assert_eq!(replay.starts("west"), [130.0]);
}

#[test]
fn a_lease_has_its_least_run_before_it_is_reclaimed() {
    assert_eq!(reclaimed(1000, "").starts("west"), [100.0]);
    assert_eq!(reclaimed(1000, "--set policy.reclaim_after=300").starts("west"), [310.0]);
}

#[test]
fn a_reclaim_takes_the_node_with_the_least_work() {
    let east = [job(0, 5000, 4), job(10, 1000, 4), job(50, 1000, 4), job(20, 1000, 4)];
    let replay =
        federation(RECLAIM, "", &[("east", 1, &east), ("west", 3, &[job(100, 50, 4)])]).replay("");
    let killed: Vec<_> =
        replay.runs.iter().filter(|run| run.is_killed).map(|run| run.job).collect();
    assert_eq!(killed, [3]);
}

#[test]
fn a_node_that_lingers_saves_the_next_job_its_move() {
    let jobs = [job(0, 5000, 4), job(10, 100, 4), job(200, 100, 4)];
    let west = [job(150, 10, 4)];
    let lab = federation("", "", &[("east", 1, &jobs), ("west", 1, &west)]);
    assert_eq!(lab.replay("--set costs.remote_move=20").starts("east"), [0.0, 30.0, 220.0]);
    let replay = lab.replay("--set costs.remote_move=20 --set policy.linger=100");
    assert_eq!(replay.starts("east"), [0.0, 30.0, 200.0]);
    assert_eq!(replay.starts("west"), [400.0]);
}

#[test]
fn jobs_too_large_at_home_are_listed_with_whether_sharing_could_run_them() {
    let lab = federation(
        "",
        "",
        &[("east", 1, &[job(0, 10, 1), job(5, 10, 8), job(6, 10, 12)]), ("west", 2, &[])],
    );
    let jobs = &lab.replay("").figures["jobs"];
    assert_eq!((&jobs["too_large"], &jobs["too_large_but_fit_shared"]), (&3.into(), &1.into()));
    let listed = lab.read("out/too-large.csv");
    let answer =
        |job: &str| listed.lines().find(|line| line.starts_with(job)).unwrap().rsplit(',').next();
    assert_eq!([answer("east/batch,2,"), answer("east/batch,3,")], [Some("yes"), Some("no")]);
}

#[test]
fn when_the_first_in_line_starts_elsewhere_the_next_starts_at_home() {
    let east = [job(0, 5000, 2), job(100, 1000, 4), job(110, 300, 2)];
    let lab = federation("", "", &[("east", 1, &east), ("west", 1, &[])]);
    let flags = "--set demand.east.scheduler=fcfs --set demand.east.schedule_every=60 \
        --set costs.remote_move=30 --set policy.max_borrow=1";
    for words in ["predict", "validate --virtual"] {
        assert_eq!(lab.replay_by(&format!("{words} {flags}")).starts("east"), [0.0, 180.0, 180.0]);
    }
}

#[test]
fn nothing_is_borrowed_for_a_job_that_fits_at_home_in_that_instant() {
    let east = [job(0, 300, 4), job(50, 1000, 1)];
    let lab = federation("", "", &[("east", 1, &east), ("west", 1, &[job(0, 300, 4)])]);
    assert_eq!(lab.json("predict --set costs.remote_move=60")["reallocation"], 0.0);
}

#[test]
fn a_job_stays_home_if_a_lender_has_too_little_memory_for_it() {
    let hungry = Job { kilobytes_per_cpu: 4 << 20, ..job(10, 100, 4) };
    let east = [job(0, 1000, 4), hungry, job(20, 100, 4)];
    let lab = federation("", "", &[("east", 1, &east), ("west", 2, &[])]);
    let starts = |memory: &str| {
        let machines =
            format!("--set site.east.machine.memory=16GiB --set site.west.machine.memory={memory}");
        lab.replay(&machines).starts("east")
    };
    assert_eq!(starts("16GiB"), [0.0, 10.0, 20.0]);
    assert_eq!(starts("8GiB"), [0.0, 1000.0, 20.0]);
}
