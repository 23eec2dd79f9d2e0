//! One cluster's queue, with answers worked out by hand.

use super::{Job, federation, job};

fn starts(nodes: u32, terms: &str, flags: &str, jobs: &[Job]) -> Vec<f64> {
    federation("", terms, &[("east", nodes, jobs)]).replay(flags).starts("east")
}

/// On 8 CPUs, the second job reserves 6 of them for 100.
fn behind_a_reservation(later: Job) -> [Job; 3] {
    [job(0, 100, 4), job(1, 100, 6), later]
}

#[test]
fn first_come_first_served_lets_no_job_pass() {
    let jobs = behind_a_reservation(job(2, 10, 1));
    assert_eq!(starts(2, "", "--set demand.east.scheduler=fcfs", &jobs), [0.0, 100.0, 100.0]);
}

#[test]
fn backfill_starts_only_what_cannot_delay_the_head() {
    for (why, later, start) in [
        ("it ends just in time", job(2, 98, 4), 2.0),
        ("it ends too late", job(2, 99, 4), 200.0),
        ("it asked for too long", Job { requested: 99, ..job(2, 10, 4) }, 200.0),
        ("it runs for longer than it asked", Job { requested: 10, ..job(2, 99, 4) }, 200.0),
        ("it fits in the spare CPUs", job(2, 5000, 2), 2.0),
        ("it needs one more than is spare", job(2, 5000, 3), 200.0),
    ] {
        assert_eq!(starts(2, "", "", &behind_a_reservation(later)), [0.0, 100.0, start], "{why}");
    }
}

#[test]
fn the_figures_follow_their_definitions() {
    let jobs = [job(0, 100, 4), job(10, 5, 4), job(20, 200, 4), job(30, 0, 1), job(40, 10, 5)];
    let figures = &federation("", "", &[("east", 1, &jobs)]).replay("").figures["jobs"];
    let slowdown = (1.0 + 95.0 / 10.0 + 285.0 / 200.0) / 3.0;
    for (name, expected) in [
        ("count", 3.0),
        ("too_large", 2.0),
        ("wait_mean", 175.0 / 3.0),
        ("wait_p50", 85.0),
        ("wait_p95", 90.0),
        ("slowdown_mean", slowdown),
    ] {
        assert!((figures[name].as_f64().unwrap() - expected).abs() < 1e-9, "{name}: {figures}");
    }
}

#[test]
fn a_node_is_set_up_once_for_the_workload_that_keeps_using_it() {
    let jobs = [job(0, 100, 4), job(1000, 100, 4)];
    assert_eq!(starts(1, "", "--set costs.local_move=30", &jobs), [30.0, 1000.0]);
}

#[test]
fn a_scheduling_interval_holds_jobs_until_the_next_pass() {
    let jobs = [job(0, 70, 4), job(10, 10, 4), job(301, 10, 4)];
    assert_eq!(starts(1, "schedule_every = 60", "", &jobs), [0.0, 120.0, 360.0]);
}

#[test]
fn fair_share_puts_the_lighter_user_first() {
    let jobs = [job(0, 100, 4), job(1, 100, 4), Job { user: 2, ..job(2, 100, 4) }];
    assert_eq!(starts(1, "", "", &jobs), [0.0, 100.0, 200.0]);
    assert_eq!(starts(1, "order = 'fair-share'", "", &jobs), [0.0, 200.0, 100.0]);
}

#[test]
fn memory_counts_where_the_machine_says_what_it_has() {
    let jobs = [Job { kilobytes_per_cpu: 3 << 20, ..job(0, 100, 1) }, job(1, 100, 2)];
    assert_eq!(starts(1, "", "", &jobs), [0.0, 1.0]);
    assert_eq!(starts(1, "", "--set site.east.machine.memory=4GiB", &jobs), [0.0, 100.0]);
}

#[test]
fn nodes_out_of_service_take_no_job() {
    let jobs = [job(0, 100, 8), job(0, 100, 8)];
    assert_eq!(starts(4, "", "", &jobs), [0.0, 0.0]);
    assert_eq!(starts(4, "", "--set site.east.out_of_service=0.25", &jobs), [0.0, 100.0]);
}

#[test]
fn jobs_of_the_warm_up_fill_the_queue_and_are_not_counted() {
    let lab = federation("warm_up = 50", "", &[("east", 1, &[job(0, 100, 4), job(60, 10, 4)])]);
    let jobs = &lab.replay("").figures["jobs"];
    assert_eq!((&jobs["count"], &jobs["wait_mean"]), (&1.into(), &40.0.into()));
}
