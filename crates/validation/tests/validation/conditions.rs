//! Networks, faults and slow machines, on loads whose outcome can be worked out by hand.

use sublet_validation::{Conditions, Lag};

use crate::{Meant, TWO_SITES, assert_fails, failed_checks};

/// East needs west's node for 100 s in every 200.
const TURNS: &str = "demand.none.nodes = [0]
    demand.turns = { nodes = [0, 1], dwell = 100, transitions = [[0, 1], [1, 0]] }
    site = [{ name = 'east', nodes = 0, workload = [{ name = 'shop', demand = 'turns' }] },
            { name = 'north', nodes = 0 },
            { name = 'west', nodes = 1, workload = [{ name = 'mail', demand = 'none' }] }]";
/// East always needs it.
const STEADY: &[&str] = &["demand.turns={ nodes = [1] }", "policy.lease=100", "daemon.grace=20"];

fn short(settings: &[&str]) -> f64 {
    Meant::new(TURNS, settings, 20_000.0).run().measured.workloads["east/shop"].short
}

#[track_caller]
fn assert_near(found: f64, right: f64, within: f64) {
    assert!((found - right).abs() <= within, "{found} for {right}");
}

#[test]
fn distance_costs_a_round_trip_for_each_borrowing() {
    let run = Meant::new(TURNS, &["experiment.delay=0.25"], 20_000.0).run();
    assert_near(run.measured.workloads["east/shop"].short, 0.5 / 200.0, 1e-5);
    assert_near(run.long_run.distance.unwrap().violation, 0.5 / 200.0, 1e-4);
    assert!(run.passed, "{:?}", run.checks);
}

#[test]
fn a_network_that_makes_the_prediction_wrong_fails_it_and_is_named() {
    let run = Meant::new(TWO_SITES, &["experiment.delay=10"], 8000.0).run();
    assert_fails(&run, "prediction", &["the model has no network"]);
    assert_eq!(failed_checks(&run), ["prediction"]);
}

#[test]
fn each_pair_has_its_own_delay_jitter_and_loss() {
    let link =
        |pair: &str, keys: &str| format!("experiment.links=[{{ between = [{pair}], {keys} }}]");
    assert_near(short(&[&link("'east', 'north'", "delay = 0.4")]), 0.0, 1e-6);
    assert_near(short(&[&link("'west', 'east'", "delay = 0.4")]), 0.8 / 200.0, 1e-5);
    assert_near(short(&[&link("'west', 'east'", "jitter = 0.4")]), 0.4 / 200.0, 3e-4);
    // A call that is lost on its way out or back is repeated after a second.
    assert_near(short(&[&link("'west', 'east'", "loss = '10%'")]), 0.3 / 200.0, 0.2 / 200.0);
}

#[test]
fn a_cut_costs_only_the_pair_that_trades() {
    let cut = |pair: &str| {
        let fault = format!("experiment.faults=cut:{pair}@1000+1000");
        let run = Meant::new(TURNS, &[STEADY, &[&fault]].concat(), 4000.0).run();
        assert!(run.passed, "{:?}", run.checks);
        (run.measured.workloads["east/shop"].short * 4000.0, run.exercised.expiries)
    };
    assert_eq!(cut("east,north"), (0.0, 0));
    // The lease runs on to the end of its term, and for half the grace.
    for (seconds_short, expiries) in [cut("east,west"), cut("east")] {
        assert_near(seconds_short, 1000.0 - 88.0 - 10.0, 1.0);
        assert_eq!(expiries, 1);
    }
}

#[test]
fn demand_that_a_dead_or_paused_daemon_cannot_hear_is_still_shortage() {
    for kind in ["kill", "pause"] {
        let fault = format!("experiment.faults={kind}:east@1050+1000");
        let run = Meant::new(TURNS, &[&fault], 4000.0).run();
        let harm = run.faults.as_ref().unwrap();
        assert_near(harm.unheard * 4000.0, 500.0, 1.0);
        assert_near(harm.cost * 4000.0, 500.0 - 5.0 * 12.0, 1.0);
        assert!(run.passed && harm.accounts_agree, "{:?}", run.checks);
    }
}

#[test]
fn a_clock_too_slow_for_the_grace_gives_a_node_two_users() {
    let with_skew = |skew: &str| {
        let skew = format!("experiment.skew.east={skew}");
        let owner_needs_it =
            ["demand.none={ nodes = [0, 1], dwell = [1010, 1e6], transitions = [[0, 1], [0, 1]] }"];
        let settings =
            [STEADY, &owner_needs_it, &[&skew, "experiment.faults=cut:east@1000"]].concat();
        Meant::new(TURNS, &settings, 4000.0).run()
    };
    assert!(with_skew("-1%").passed);
    assert_fails(&with_skew("-40%"), "safety", &["east/shop and west/mail could both use west-1"]);
}

#[test]
fn a_slow_machine_is_told_from_wrong_daemons() {
    let mut meant = Meant::new(TWO_SITES, &[], 8000.0);
    meant.plan = sublet_validation::Plan::live(&meant.scenario, 1, 200.0).unwrap();
    let slow = Conditions { speedup: Some(200.0), lag: 0.03, ..Conditions::default() };
    let with_stalls_of = |stall: f64| {
        let steps = vec![Some(0.001); meant.plan.script.steps.len()];
        meant.judge_spoilt(&slow, |seen| seen.lag = Some(Lag { steps, stall }))
    };
    let [busy, quiet] = [with_stalls_of(0.05), with_stalls_of(0.001)];
    assert_eq!(
        [busy.passed, busy.fell_behind, quiet.passed, quiet.fell_behind],
        [false, true, false, false]
    );
}

#[test]
fn the_verdict_counts_what_the_run_exercised() {
    let owner = "demand.none={ nodes = [0, 1], dwell = [950, 50], transitions = [[0, 1], [1, 0]] }";
    let counts = |policy: &[&str]| {
        let it = Meant::new(TURNS, &[STEADY, &[owner], policy].concat(), 2900.0).run().exercised;
        [it.borrows, it.refusals, it.reclaims, it.expiries]
    };
    assert_eq!(counts(&["policy.reclaim=always"]), [3, 2, 2, 0]);
    // The owner waits for the end of a term, and then the guest for the owner.
    assert_eq!(counts(&["policy.lease=35"]), [3, 4, 0, 2]);
}
