//! Federations that are not the scenario's. Each must fail, with the workload and the figure named.

use std::collections::BTreeSet;

use rayon::prelude::*;
use sublet_validation::{Conditions, Entry};

use crate::{FEDERATION, Meant, assert_fails, failed_checks, load};

const DURATION: f64 = 30_000.0;
const FIGURES: [&str; 5] = ["short", "borrowed", "local moves", "remote moves", "a node is usable"];
const MARKET: &[&str] =
    &["market={ clear_every = 30, bid_duration = 60, allowance = 1e6 }", "policy.reserve_price=36"];

const EQUALS: &[&str] = &[
    "site.east.workload.shop.priority=1",
    "site.north.workload.search.priority=1",
    "site.west.workload.mail.priority=1",
];

/// What the scenario sets besides, and what the daemons read instead.
type Wrong = (&'static [&'static str], &'static str);

const POLICIES: &[Wrong] = &[
    (&[], "policy.preempt_local=false"),
    (&[], "policy.reclaim=false"),
    (&[], "policy.reclaim=always"),
    (&[], "policy.repatriate=true"),
    (&["policy.reclaim=false", "policy.lease=2000"], "policy.break_cycles=true"),
    (&[], "policy.borrow_first=true"),
    (&[], "policy.borrow_threshold=2"),
    (&["policy.borrow_threshold=4"], "policy.threshold_decay=0.5"),
    (&["policy.borrow_threshold=4", "policy.threshold_decay=0.5"], "policy.cycle=1000"),
    (&[], "policy.max_borrow=1"),
    (&[], "site.west.policy.borrow_from=['north']"),
    (&[], "policy.lender=in-order"),
    (&[], "policy.lender=proportional"),
    (&[], "policy.donate_threshold=3"),
    (&[], "policy.reserve=1"),
    (&[], "policy.donate_below=0.5"),
    (&[], "policy.max_lend=0"),
    (&[], "site.north.policy.lend_to=['west']"),
    (&["policy.reclaim=false"], "policy.lease=20"),
    (&["policy.reclaim=false", "policy.lease=50"], "policy.renew=always"),
    (&[], "policy.linger=60"),
    (&[], "policy.reclaim_after=200"),
    (EQUALS, "policy.fair_share=true"),
    (
        &["policy.lend_if=site.utilisation < 0.4", "policy.average_over=10"],
        "policy.average_over=3000",
    ),
    (MARKET, "policy.reserve_price=5000"),
    (&[], "policy.max_imbalance=0.1"),
    (&[], "policy.borrow_if=workload.borrowed < 1"),
    (&[], "policy.lend_if=peer.name != 'east'"),
    (&["policy.lease=50"], "policy.renew_if=false"),
    (&[], "policy.keep=site.lent < 2"),
    (&[], "policy.lender_score=-peer.idle"),
    (&["site.north.nodes=8", "site.east.nodes=1"], "policy.victim_score=workload.priority"),
    (&[], "policy.under_load={ above = 0.2, max_lend = 0 }"),
];

const OTHERS: &[Wrong] = &[
    (&[], "site.east.workload.shop.priority=1;site.east.workload.batch.priority=4"),
    (&[], "site.north.workload.search.priority=2;site.west.workload.mail.priority=3"),
    (&[], "site.west.nodes=3"),
    (&[], "site.north.nodes=5"),
    (&[], "costs.remote_move=15"),
    (&[], "costs.local_move=3"),
    (&[], "costs.busy_move=10"),
    (&[], "costs.remote_move=0"),
    (&[], "costs.remote_move=1d"),
    (&["costs.remote_move=60"], "finish_moves=true"),
];

fn check(catalogue: &[Wrong]) {
    let scenarios: BTreeSet<_> = catalogue.iter().map(|(meant, ..)| *meant).collect();
    let misses = scenarios.into_par_iter().flat_map(|settings| {
        let meant = Meant::new(FEDERATION, settings, DURATION);
        assert_eq!(meant.run().failures, [""; 0], "{settings:?}");
        let miss = |(_, wrong): &Wrong| {
            let served =
                load(FEDERATION, &[settings, &wrong.split(';').collect::<Vec<_>>()].concat());
            let run = meant.judge(&served);
            // The model knows nothing of the verdict, and says whom the change touches.
            let model = meant.plan.script.replay(&served, &[]).unwrap().figures.workloads;
            let touched = model.iter().filter(|(name, own)| run.replayed.workloads[*name] != **own);
            let mut starts =
                touched.flat_map(|(name, _)| FIGURES.map(|figure| format!("{name}: {figure}")));
            let is_named =
                starts.any(|start| run.failures.iter().any(|failure| failure.starts_with(&start)));
            (run.passed || !is_named).then(|| format!("{wrong}: {:?}", run.failures))
        };
        catalogue
            .par_iter()
            .filter(|entry| entry.0 == settings)
            .filter_map(miss)
            .collect::<Vec<_>>()
    });
    assert_eq!(misses.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn daemons_with_any_policy_key_flipped_fail() {
    check(POLICIES);
}

#[test]
fn the_catalogue_flips_every_policy_key() {
    let schema = sublet_scenario::json_schema();
    for key in schema["definitions"]["Policy"]["properties"].as_object().unwrap().keys() {
        let flips = |(_, wrong): &Wrong| wrong.contains(&format!("policy.{key}="));
        assert!(POLICIES.iter().any(flips), "add a federation that has {key} wrong");
    }
}

#[test]
fn daemons_with_other_priorities_nodes_or_hand_overs_fail() {
    check(OTHERS);
}

#[test]
fn accounts_that_lie_fail() {
    let meant = Meant::new(FEDERATION, &[], DURATION);
    let lies = [
        (Entry::Short, 0.8, "have it short"),
        (Entry::Borrowed, 0.8, "its site's accounts have it borrow"),
        (Entry::Lent, 1.1, "its lenders' accounts have it borrow"),
        (Entry::AtHome, 1.1, "hold at home"),
        (Entry::Moves, 0.9, "moves, where"),
        (Entry::Moves, 1.5, "moves, where"),
    ];
    for (entry, factor, words) in lies {
        let run = meant.judge_spoilt(&Conditions::default(), |seen| {
            *seen.books.0.get_mut(&(3, entry)).unwrap() *= factor
        });
        assert_fails(&run, "workloads", &["west/mail", words]);
        assert_eq!(failed_checks(&run), ["workloads"]);
    }
}

#[test]
fn a_guest_that_stays_on_a_node_for_a_moment_fails() {
    let run = Meant::new(FEDERATION, &[], DURATION).judge_spoilt(&Conditions::default(), |seen| {
        let follows = |guest: &sublet_results::Tenure| {
            let mut others =
                seen.tenures.iter().filter(|next| next.node == guest.node && next.workload == 0);
            others.any(|next| {
                next.usable
                    .first()
                    .is_some_and(|[from, _]| (0.0..3.0).contains(&(from - guest.lost)))
            })
        };
        let guest = seen
            .tenures
            .iter()
            .position(|it| it.workload == 3 && !it.usable.is_empty() && follows(it));
        seen.tenures[guest.unwrap()].usable[0][1] += 3.0;
    });
    assert_fails(&run, "safety", &["west/mail and east/batch could both use east-"]);
    assert_eq!(failed_checks(&run), ["safety"]);
}

#[test]
fn a_key_that_decides_nothing_on_this_load_is_not_blamed_and_is_named_as_untested() {
    let idle = [
        "policy.max_lend=50",
        "site.west.policy.preempt_local=true",
        "site.east.policy.preempt_local=true",
    ];
    let meant = Meant::new(FEDERATION, &idle, DURATION);
    let run = meant.judge(&load(FEDERATION, &["policy.max_lend=40"]));
    assert!(run.passed, "{:?}", run.failures);
    assert_eq!(run.exercised.unused_keys, ["policy.max_lend", "site.west.policy.preempt_local"]);
}
