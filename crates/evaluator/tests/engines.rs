//! Both engines against the reference answers, and against each other.

use std::path::{Path, PathBuf};

use serde_json::Value;
use sublet_evaluator::replay::Runs;
use sublet_evaluator::{Engine, Error, Options, Prediction, predict};
use sublet_scenario::{Loader, Scenario};

fn reference_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/reference")
}

fn reference(name: &str) -> Scenario {
    Scenario::load(reference_folder().join(format!("{name}.toml"))).unwrap()
}

fn references() -> Vec<(String, Scenario, Value)> {
    let paths = std::fs::read_dir(reference_folder()).unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = (paths
        .filter(|path| path.extension().is_some_and(|ending| ending == "json")))
    .map(|path| {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let answer = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        (name.clone(), reference(&name), answer)
    })
    .collect();
    assert_eq!(cases.len(), 21);
    cases
}

fn parse(text: &str) -> Scenario {
    Loader::new().parse(text, "test.toml").unwrap()
}

fn run(scenario: &Scenario, change: impl FnOnce(&mut Options)) -> Result<Prediction, Error> {
    let mut options = Options::default();
    change(&mut options);
    predict(scenario, &options)
}

fn simulated(scenario: &Scenario, seed: u64, precision: f64) -> Prediction {
    run(scenario, |o| (o.engine, o.seed, o.precision) = (Some(Engine::Simulate), seed, precision))
        .unwrap()
}

fn assert_close(place: &str, got: &Value, wanted: &Value, tolerance: f64) {
    match wanted {
        Value::Object(fields) => {
            for (key, wanted) in fields.iter().filter(|(key, _)| *key != "tolerance") {
                assert_close(&format!("{place}.{key}"), &got[key], wanted, tolerance);
            }
        }
        _ => {
            let (got, wanted) = (got.as_f64().expect(place), wanted.as_f64().unwrap());
            assert!(
                (got - wanted).abs() <= tolerance * wanted + 1e-14,
                "{place}: {got}, not {wanted}"
            );
        }
    }
}

#[test]
fn every_reference_scenario_gives_its_answer() {
    for (name, scenario, answer) in references() {
        let prediction = run(&scenario, |_| ()).unwrap();
        let tolerance = answer["tolerance"].as_f64();
        assert_eq!(prediction.engine == Engine::Simulate, tolerance.is_some(), "{name}");
        assert_eq!(prediction.why_simulated.is_some(), tolerance.is_some(), "{name}");
        assert_close(
            &name,
            &serde_json::to_value(prediction).unwrap(),
            &answer,
            tolerance.unwrap_or(1e-6),
        );
    }
}

#[test]
fn the_simulator_agrees_with_every_exact_answer() {
    for (name, scenario, _) in references().iter().filter(|case| case.2["tolerance"].is_null()) {
        let (exact, simulated) = (run(scenario, |_| ()).unwrap(), simulated(scenario, 7, 0.01));
        let intervals = simulated.intervals.unwrap();
        let ranges = [intervals.violation, intervals.remote, intervals.reallocation];
        for ((cost, exact), [low, high]) in exact.figures.costs.parts().into_iter().zip(ranges) {
            let slack = (high - low) / 2.0 + 1e-9;
            assert!(
                low - slack <= exact && exact <= high + slack,
                "{name} {cost}: {exact}, {low}..{high}"
            );
        }
        let [low, high] = intervals.total;
        assert!((high - low) / 2.0 <= 0.01 * simulated.figures.costs.total, "{name}");
        let (a, b) = (exact.cost_rate.deviation, simulated.cost_rate.deviation);
        assert!((a - b).abs() <= 0.05 * a, "{name}: deviations {a} and {b}");
    }
}

/// `SUBLET_SEEDS` raises the number of seeds for each scenario.
fn check_coverage(change: impl Fn(&str) -> Option<Scenario>) {
    let seeds = std::env::var("SUBLET_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    let (mut held, mut tried) = (0, 0);
    for (name, _, answer) in references().iter().filter(|case| case.2["tolerance"].is_null()) {
        let Some(scenario) = &change(name) else { continue };
        for seed in 0..seeds {
            let [low, high] =
                simulated(scenario, 1000 * tried + seed, 0.01).intervals.unwrap().total;
            held += u64::from((low..=high).contains(&answer["total"].as_f64().unwrap()));
            tried += 1;
        }
    }
    let share = held as f64 / tried as f64;
    println!("{held} of {tried} intervals hold the exact total");
    assert!((share - 0.95).abs() <= 2.7 * (0.95 * 0.05 / tried as f64).sqrt(), "{held} of {tried}");
}

#[test]
fn intervals_hold_the_exact_total_about_95_times_in_100() {
    check_coverage(|name| Some(reference(name)));
}

/// A rule makes events slow, so runs are weighted by their luck. This one changes no decision.
fn with_a_rule(name: &str) -> Scenario {
    let file = reference_folder().join(format!("{name}.toml"));
    Loader::new().set("policy.lend_if=true").load(file).unwrap()
}

#[test]
fn intervals_of_weighted_runs_hold_it_as_often_with_fewer_events() {
    check_coverage(|name| (name < "12").then(|| with_a_rule(name)));
    let events = |scenario| simulated(&scenario, 1, 0.003).events.unwrap();
    assert!(5 * events(with_a_rule("03-sharing")) < events(reference("03-sharing")));
}

#[test]
fn only_a_clear_loser_is_dropped_and_its_loss_is_about_right() {
    let (sharing, alone, options) =
        (reference("03-sharing"), reference("02-alone"), Options::default());
    let loss = simulated(&sharing, options.seed, 0.01).clearly_beats(&alone, &options).unwrap();
    assert!((loss / (0.7271 - 0.5402913043) - 1.0).abs() < 0.15, "{loss}");
    for winner in [&sharing, &alone] {
        assert_eq!(simulated(&alone, options.seed, 0.01).clearly_beats(winner, &options), None);
    }
}

#[test]
fn a_coalesced_interval_holds_the_exact_total_whether_it_walks_or_solves_the_whole() {
    for (name, scenario, answer) in references().iter().filter(|case| case.2["tolerance"].is_null())
    {
        let (total, merged) = (answer["total"].as_f64().unwrap(), |limit| {
            run(scenario, |o| (o.engine, o.time_limit) = (Some(Engine::Coalesced), limit)).unwrap()
        });
        let [low, high] = merged(None).intervals.unwrap().total;
        assert!((low..=high).contains(&total) && high - low < 0.003 * total, "{name}");
        if name.ends_with("reclaim") || name.ends_with("failures") {
            let walked = merged(Some(std::time::Duration::from_secs(3600))).figures.costs.total;
            assert!((1e-9..0.02).contains(&(walked / total - 1.0).abs()), "{name}: {walked}");
        }
    }
}

/// With any rule each node is followed and moved on its own.
#[test]
fn moving_nodes_in_bulk_changes_no_figure() {
    let site = |index| {
        format!(
            "{{ name = 's{index:02}', nodes = 6, workload = [{{ name = 'w', demand = 'd', priority = {} }}] }},",
            index % 3 + 1
        )
    };
    let text = format!(
        "policy = {{ reclaim = true, repatriate = true, break_cycles = true, lease = 60 }}
        demand.d = {{ nodes = [0, 5, 13], dwell = {{ exponential = 100 }}, weights = [1, 1, 1] }}
        site = [{}]",
        String::from_iter((0..70).map(site))
    );
    let one_run = |text: &str| {
        let mut rough = Options::default();
        (rough.max_events, rough.precision) = (1000, 0.5);
        Runs::with(&parse(text), &rough, |runs| runs.simulate(0, 20_000.0)).unwrap()
    };
    assert_eq!(
        one_run(&text),
        one_run(&text.replace("lease = 60", "lease = 60, lend_if = 'true'"))
    );
}

#[test]
fn a_seed_gives_one_prediction_on_any_number_of_threads() {
    let on = |threads, name| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| run(&reference(name), |_| ()).unwrap())
    };
    for name in ["15-fixed-lease", "12-failures"] {
        assert_eq!(on(1, name), on(3, name), "{name}");
    }
}

#[test]
fn alone_is_the_same_federation_without_sharing() {
    let sharing = run(&reference("03-sharing"), |options| options.alone = true).unwrap();
    let east = &sharing.figures.sites["east"];
    assert!((east.alone.unwrap() - 0.7271 / 2.0).abs() < 1e-9);
    assert!((east.saving.unwrap() - (0.7271 - 0.5402913043) / 2.0).abs() < 1e-9);
    assert!((east.lent - 0.2510869565).abs() < 1e-9);
}

#[test]
fn pools_add_up_and_their_cost_rates_combine() {
    // Each workload lacks one node a fifth of the time, so both do for 4% of it.
    let scenario = parse(
        "costs = { local_move = 0 }
         demand.d = { nodes = [1, 2], dwell = { exponential = 10 }, weights = [4, 1] }
         [[site]]
         name = 's'
         pool = [{ name = 'cpu', nodes = 1 }, { name = 'gpu', nodes = 1 }, { name = 'spare', nodes = 9 }]
         workload = [{ name = 'a', demand = 'd', pool = 'cpu' }, { name = 'b', demand = 'd', pool = 'gpu', penalty = 3 }]",
    );
    for (prediction, tolerance) in
        [(run(&scenario, |_| ()).unwrap(), 1e-9), (simulated(&scenario, 1, 0.01), 0.02)]
    {
        let rate = prediction.cost_rate;
        assert!(
            (rate.mean - 0.8).abs() < tolerance
                && (rate.deviation - 1.6_f64.sqrt()).abs() < tolerance
        );
        assert_eq!((rate.p95, rate.p99, rate.worst), (3.0, 4.0, 4.0));
    }
}

#[test]
fn rare_failures_beside_quick_changes_still_solve() {
    let text = std::fs::read_to_string(reference_folder().join("12-failures.toml")).unwrap();
    let text =
        text.replace("= 2000", "= '2y'").replace("= 300", "= '30d'").replace("= 100 ", "= 1 ");
    let prediction = run(&parse(&text), |options| options.engine = Some(Engine::Exact)).unwrap();
    // Every idle node is lent, so the shortfall is that of the two demands on one pool of six.
    let down: f64 = 30.0 / (730.5 + 30.0);
    let weights = [0.25, 0.15, 0.10, 0.15, 0.35];
    let mut short = 0.0;
    for (up, ways) in [1.0, 6.0, 15.0, 20.0, 15.0, 6.0, 1.0].into_iter().enumerate() {
        let odds = ways * (1.0 - down).powi(up as i32) * down.powi(6 - up as i32);
        for (a, b) in (0..25).map(|pair| (pair / 5, pair % 5)) {
            short += odds * weights[a] * weights[b] * (a + b).saturating_sub(up) as f64;
        }
    }
    assert!((prediction.figures.costs.violation - short).abs() < 1e-8, "{prediction:?}");
}

#[test]
fn a_large_chain_has_one_answer_on_any_number_of_threads_whichever_way_its_levels_move() {
    let ring = |levels: usize, back: f64| -> Vec<Vec<f64>> {
        let odds = |from: usize, to: usize| match (to + levels - from) % levels {
            1 => 1.0 - back,
            by if by == levels - 1 => back,
            _ => 0.0,
        };
        (0..levels).map(|from| (0..levels).map(|to| odds(from, to)).collect()).collect()
    };
    for (levels, back, renew) in [(6, 0.5, "always"), (6, 0.0, "always"), (5, 0.0, "unless-needed")]
    {
        let site = |name| {
            format!(
                "{{ name = '{name}', nodes = 2, workload = [{{ name = 'app', demand = 'ring' }}] }}"
            )
        };
        let scenario = parse(&format!(
            "policy = {{ renew = '{renew}', lease = {{ exponential = 70 }} }}
             demand.ring = {{ nodes = {:?}, dwell = {{ exponential = 100 }}, transitions = {:?} }}
             site = [{}]",
            Vec::from_iter(0..levels),
            ring(levels, back),
            ["a", "b", "c"].map(site).join(", "),
        ));
        let [one, three] = [1, 3].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| run(&scenario, |options| options.engine = Some(Engine::Exact)).unwrap())
        });
        assert!(one == three && one.states > Some(2000), "{:?} states", one.states);
        // No node idles while a workload is short, so the shortage follows from the demands alone.
        let loads = (0..levels.pow(3)).map(|combination| {
            combination % levels + combination / levels % levels + combination / levels.pow(2)
        });
        let wanted =
            loads.map(|load| load.saturating_sub(6) as f64).sum::<f64>() / levels.pow(3) as f64;
        let short: f64 = one.figures.workloads.values().map(|workload| workload.short).sum();
        assert!((short - wanted).abs() < 1e-9, "{short} against {wanted}");
    }
}

#[test]
fn events_of_one_instant_put_falls_before_rises() {
    // The two swap their needs every 100 s. Were the rise first, `a` would borrow.
    let scenario = parse(
        "demand.up = { nodes = [0, 1], dwell = 100, transitions = [[0, 1], [1, 0]] }
         demand.down = { nodes = [1, 0], dwell = 100, transitions = [[0, 1], [1, 0]] }
         site = [{ name = 'spare', nodes = 1 },
                 { name = 's', nodes = 1, workload = [{ name = 'a', demand = 'up' }, { name = 'b', demand = 'down' }] }]",
    );
    let costs = run(&scenario, |_| ()).unwrap().figures.costs;
    assert!((costs.total - 0.02).abs() < 1e-4 && costs.violation == 0.0, "{costs:?}");
}

#[test]
fn too_many_states_stop_the_exact_engine_and_make_auto_simulate() {
    let scenario = reference("12-failures");
    for limit in [100, 1000] {
        let error = run(&scenario, |o| (o.engine, o.max_states) = (Some(Engine::Exact), limit))
            .unwrap_err();
        let message = error.to_string();
        assert!(
            message.contains(&format!("{limit} states")) && message.contains("simulate"),
            "{message}"
        );
    }
    let prediction = run(&scenario, |options| options.max_states = 1000).unwrap();
    assert!(prediction.why_simulated.unwrap().contains("1000 states"));
}
