//! The fault simulation. To replay a failure with its log: `SUBLET_SEED=N cargo test no_faults -- --nocapture`.

use rayon::prelude::*;
use sublet_policy::Seed;
use sublet_virtual::Bug;
use sublet_virtual::faults::{Features, Run, Shape, run, run_all};

use crate::seeds;

/// What the seeds must lead to, or their passing says little.
const EXERCISED: &str = "lend renew recall refuse quarantine repair outage outage-over recover recovered forget \
    create destroy start-job refuse-job free-job reconfigure bid-finished bid-refunded bid-cut-short";

#[test]
fn no_faults_give_a_node_two_users_or_strand_it_or_make_money() {
    let seeds = seeds(400);
    if seeds.end - seeds.start == 1 {
        let Run { scenario, world } = run(seeds.start, None);
        println!("{scenario}");
        world.log.iter().for_each(|line| println!("{line:?}"));
        for ledger in world.ledgers() {
            ledger
                .workloads()
                .for_each(|workload| println!("{:?}: {:?}", workload.rank, ledger.why(workload)));
        }
        return assert_eq!(world.inspector.fault, None, "at {}", world.now);
    }
    let summary = run_all(seeds);
    println!("{summary:#?}");
    assert!(summary.faults.is_empty(), "replay one with SUBLET_SEED");
    for what in EXERCISED.split_whitespace() {
        assert!(summary.counts.contains_key(what), "the faults never led to `{what}`");
    }
}

#[test]
fn random_scenarios_draw_every_policy_key() {
    // These follow the passing of time, and have tests of their own.
    let exempt = ["threshold_decay", "cycle", "max_imbalance", "average_over"];
    let features = Features { rules: true, market: true, ..Features::default() };
    let mut dice = Seed(1).stream();
    let texts: String =
        (0..50).map(|_| Shape::draw(&mut dice, features, 1.0).scenario(&mut dice).0).collect();
    let schema = sublet_scenario::json_schema();
    let definitions = schema.get("definitions").unwrap_or(&schema["$defs"]);
    for key in definitions["Policy"]["properties"].as_object().unwrap().keys() {
        let is_drawn = texts.contains(&format!(" {key} = "));
        assert_ne!(is_drawn, exempt.contains(&key.as_str()), "draw `{key}` in virtual's shape.rs");
    }
}

#[test]
fn a_seed_replays_the_same_run() {
    let log = |seed| run(seed, None).world.log;
    assert_eq!(log(7), log(7));
    assert_ne!(log(7), log(8));
}

#[test]
fn the_inspector_catches_planted_bugs() {
    let bugs = [
        (Bug::ReplyBeforeWrite, "lost"),
        (Bug::ReplyBeforeWrite, "two users"),
        (Bug::SkippedGrace, "two users"),
        (Bug::SkippedNotice, "two users"),
        (Bug::TimedFromTheAnswer, "two users"),
        (Bug::WallClock, "two users"),
        (Bug::SlowClock, "two users"),
        (Bug::RebootIgnored, "two users"),
        (Bug::HooksUnlocked, "two hooks"),
        (Bug::ClaimsHidden, "two users"),
        (Bug::RulesIgnored, "rule broken"),
        (Bug::TicketsIgnored, "unsold"),
        (Bug::TornMarketWrite, "money"),
        (Bug::JobsNotStored, "job twice"),
        (Bug::QuorumNotStored, "forgotten"),
        (Bug::DestroySkipped, "leaked"),
    ];
    bugs.into_par_iter().for_each(|(bug, expected)| {
        let is_caught = |seed: &u64| {
            run(*seed, Some(bug))
                .world
                .inspector
                .fault
                .is_some_and(|fault| fault.starts_with(expected))
                && run(*seed, None).world.inspector.fault.is_none()
        };
        let seed = (0..3000).find(is_caught);
        println!("{bug:?} gives `{expected}` at seed {seed:?}");
        assert!(seed.is_some(), "{bug:?} went unseen");
    });
}
