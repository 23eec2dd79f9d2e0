//! The claims of the policy evaluation paper that hold. docs/paper.md lists them all.

use sublet_evaluator::{Engine, Figures, Options, Prediction, predict};
use sublet_scenario::Loader;

fn run(name: &str, settings: &str, change: impl FnOnce(&mut Options)) -> Prediction {
    let file = format!("{}/../../scenarios/paper/{name}.toml", env!("CARGO_MANIFEST_DIR"));
    let mut options = Options::default();
    options.max_events = 1_000_000;
    change(&mut options);
    predict(
        &settings.split_whitespace().fold(Loader::new(), Loader::set).load(file).unwrap(),
        &options,
    )
    .unwrap()
}

fn figures(name: &str, settings: &str) -> Figures {
    run(name, settings, |_| ()).figures
}

/// The violation that sharing saves.
fn gain(name: &str, settings: &str) -> f64 {
    figures(name, &format!("{settings} policy.max_borrow=0")).costs.violation
        - figures(name, settings).costs.violation
}

#[test]
fn higher_thresholds_leave_fewer_states_and_keep_the_cost() {
    let exact = run("sites-4", "", |_| ());
    let states = [(0.4, 0.02), (0.8, 0.2), (1.1, 1.0)].map(|thresholds| {
        let merged = run("sites-4", "", |options| {
            (options.engine, (options.distance, options.cost_threshold)) =
                (Some(Engine::Coalesced), thresholds)
        });
        assert!(
            (merged.figures.costs.total / exact.figures.costs.total - 1.0).abs() < 0.03,
            "{thresholds:?}: {:?}",
            merged.figures.costs
        );
        merged.states.unwrap()
    });
    assert!(
        states.is_sorted_by(|a, b| a > b) && 100 * states[2] < exact.states.unwrap(),
        "{states:?}"
    );
}

#[test]
fn sharing_gains_most_at_moderate_load_and_more_with_variance() {
    let [light, moderate, heavy] =
        [1.0, 3.0, 3.95].map(|mean| gain("I", &format!("demand.w.mean={mean}")));
    assert!(moderate > 2.0 * light.max(heavy), "{light} {moderate} {heavy}");
    assert!(
        [0.5, 1.0, 2.0, 3.0]
            .map(|variance| gain("I", &format!("demand.w.variance={variance}")))
            .is_sorted()
    );
}

#[test]
fn the_gain_of_an_overloaded_site_is_bounded_by_what_the_other_leaves_idle() {
    let gains = [1.5, 2.5, 3.5, 3.99].map(|mean| gain("II", &format!("demand.w2.mean={mean}")));
    assert!(gains.is_sorted() && gains[3] < 0.6, "{gains:?}");
}

#[test]
fn a_borrow_threshold_hurts_at_moderate_load_and_two_of_them_are_no_sharing() {
    let total = |name, setting: &str| {
        figures(name, &format!("demand.w.mean=0.8 policy.{setting}")).costs.total
    };
    assert!(
        [1, 3, 4]
            .map(|threshold| total("III", &format!("borrow_threshold={threshold}")))
            .is_sorted()
    );
    let [third, fourth, alone] = ["borrow_threshold=3", "borrow_threshold=4", "max_borrow=0"]
        .map(|setting| total("IV", setting));
    assert!(
        [third, fourth].iter().all(|cost| (cost / alone - 1.0).abs() < 0.01),
        "{third} {fourth} {alone}"
    );
}

#[test]
fn a_fifth_more_variance_costs_as_much_as_an_eighth_more_load() {
    let total = |mean: f64, variance: f64| {
        figures("I", &format!("demand.w.mean={mean} demand.w.variance={variance}")).costs.total
    };
    assert!((total(1.6 * 1.12, 1.0)..total(1.6 * 1.14, 1.0)).contains(&total(1.6, 1.2)));
}

#[test]
fn a_borrow_threshold_helps_at_high_load() {
    let total = |threshold| {
        figures("III", &format!("demand.w.mean=1.4 policy.borrow_threshold={threshold}"))
            .costs
            .total
    };
    assert!(total(3) < 0.98 * total(1));
}

#[test]
fn a_slow_decay_does_badly_at_moderate_load_and_a_quick_one_at_high_load() {
    let total = |mean: f64, decay: f64| {
        let decaying = format!("policy.borrow_threshold=4 policy.threshold_decay={decay}");
        figures("III", &format!("demand.w.mean={mean} {decaying}")).costs.total
    };
    assert!(total(0.8, 0.99) > 1.2 * total(0.8, 0.5));
    assert!(total(1.4, 0.1) > 1.015 * total(1.4, 0.9));
}

#[test]
fn breaking_cycles_cuts_the_remote_cost_at_moderate_load_alone() {
    let ratio = |mean| {
        let [with, without] = [true, false].map(|on| {
            figures("V", &format!("demand.w.mean={mean} policy.break_cycles={on}")).costs.remote
        });
        with / without
    };
    assert!(ratio(0.8) < 0.7 && ratio(1.9) > 0.9);
}

#[test]
fn longer_leases_hurt_the_higher_priority_up_to_a_point() {
    let [short, long, longer] = [10, 800, 1600]
        .map(|term| figures("VI", &format!("policy.lease={term}")).sites["s2"].costs.violation);
    assert!(
        long > 1.1 * short && (longer - long).abs() < 0.3 * (long - short),
        "{short} {long} {longer}"
    );
}

#[test]
fn moves_of_over_half_a_burst_make_sharing_worse_than_none() {
    let [quick, slow] = [48, 60].map(|remote| {
        figures("VII", &format!("costs.remote_move={remote} costs.local_move={}", remote / 6))
            .costs
            .total
    });
    assert!((quick..slow).contains(&figures("VII", "policy.max_borrow=0").costs.total));
}

#[test]
fn the_switching_policy_set_is_as_cheap_as_the_eager_one_at_low_load_and_as_the_careful_at_high() {
    let totals = |mean: f64| {
        ["B", "B2", "B3"].map(|name| {
            let rough = |options: &mut Options| options.max_events = 200_000;
            run(name, &format!("demand.w.mean={mean}"), rough).figures.costs.total
        })
    };
    let [eager, careful, switching] = totals(0.5);
    assert!(eager < 0.8 * careful && switching < 1.02 * eager);
    let [_, careful, switching] = totals(1.7);
    assert!(switching < 1.02 * careful);
}
