//! The prediction, held against the ledgers' long run.

use rayon::prelude::*;
use sublet_engines::{Options, predict};
use sublet_validation::Forecast;

use crate::{Meant, TWO_SITES, assert_fails, failed_checks, load};

/// Judges the exact prediction for the README's scenario, times a factor, against ledgers that read `served`.
fn judge(seed: u64, settings: &[&str], factor: f64, served: &[&str]) -> sublet_results::Validation {
    let (mut meant, mut options) = (Meant::new(TWO_SITES, settings, 1000.0), Options::default());
    options.seed = seed;
    let mut predicted = predict(&meant.scenario, &options).unwrap();
    let costs = &mut predicted.figures.costs;
    costs.total = costs.operating + factor * (costs.total - costs.operating);
    let served = load(TWO_SITES, &[settings, served].concat());
    meant.forecast = Forecast::against(&meant.scenario, &served, predicted, &options).unwrap();
    meant.run()
}

#[test]
fn a_prediction_that_is_off_by_three_percent_fails_and_the_right_one_passes() {
    (1..=3).into_par_iter().for_each(|seed| {
        let right = judge(seed, &[], 1.0, &[]);
        let [low, high] = right.long_run.interval;
        assert!(
            right.passed && high - low <= 0.0201 * right.long_run.figures.costs.total,
            "{:?}",
            right.checks
        );
        for factor in [0.97, 1.03] {
            assert_eq!(
                failed_checks(&judge(seed, &[], factor, &[])),
                ["prediction"],
                "{seed} {factor}"
            );
        }
    });
}

#[test]
fn a_fixed_cost_does_not_hide_that() {
    assert_eq!(failed_checks(&judge(1, &["costs.node=4"], 1.03, &[])), ["prediction"]);
}

#[test]
fn the_long_run_is_the_ledgers_own() {
    let slow = ["costs.remote_move=24"];
    let run = judge(1, &[], 1.0, &slow);
    assert_fails(&run, "prediction", &["predicted 0.5840", "most of all for east/shop"]);
    // A node that is lost before it is ready is charged only the scenario's time, so they cost a little less.
    let exact = predict(&load(TWO_SITES, &slow), &Options::default()).unwrap().figures.costs.total;
    assert!(
        (0.96..1.01).contains(&(run.long_run.figures.costs.total / exact)),
        "{:?} {exact}",
        run.long_run
    );
}
