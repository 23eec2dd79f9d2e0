//! `fit`, `compare`, `sweep`, `advise` and the coalesced engine.

use std::fmt::Write;

use rand::RngExt;
use rustix::process::Signal;
use serde_json::{Value, json};
use sublet_policy::{Sampler, Seed};
use sublet_scenario::Time;

use crate::lab::{Lab, eventually, signal};
use crate::{column, number};

const EAGER: &str = include_str!("../reference/13-eager-policy.toml");
const PAIR: &str = include_str!("../../scenarios/paper/I.toml");

#[test]
fn fit_recovers_a_known_model_and_its_table_can_be_used() {
    let dwells = [
        Time::Exponential(300.0),
        Time::Weibull { mean: 600.0, shape: 0.6 },
        Time::Pareto { mean: 200.0, shape: 2.5 },
    ];
    let (rng, mut text, mut time, mut level) =
        (&mut Seed(7).stream(), "time,load\n".to_owned(), 1.7e9, 0);
    for _ in 0..30_000 {
        writeln!(text, "{time:.3},{}", [100, 400, 900][level]).unwrap();
        time += Sampler::from(dwells[level]).sample(rng).max(0.002);
        level = (level + if rng.random_bool(0.7) { 1 } else { 2 }) % 3;
    }
    let lab = Lab::new("");
    lab.write("load.csv", &text);
    let result = lab.json("fit load.csv --per-node 100");
    let levels = &result["demands"]["fitted"]["levels"];
    assert_eq!(column(levels, "nodes"), [1, 4, 9]);
    for (pointer, expected) in [
        ("/0/dwell/exponential", 300.0),
        ("/1/dwell/weibull/mean", 600.0),
        ("/1/dwell/weibull/shape", 0.6),
        ("/2/dwell/pareto/mean", 200.0),
        ("/2/dwell/pareto/shape", 2.5),
        ("/0/transitions/1", 0.7),
        ("/2/transitions/1", 0.3),
    ] {
        let found = levels.pointer(pointer).and_then(Value::as_f64);
        assert!(
            found.is_some_and(|found| (found / expected - 1.0).abs() < 0.05),
            "{pointer} in {levels}"
        );
    }
    let site = "site = [{ name = 'a', nodes = 0, workload = [{ name = 'w', demand = 'fitted' }] }]";
    lab.write("sublet.toml", &format!("{site}\n{}", lab.run("fit load.csv --per-node 100").out));
    let mean = (300.0 + 4.0 * 600.0 + 9.0 * 200.0) / 1100.0;
    assert!((number(&lab.json("predict")["total"]) / mean - 1.0).abs() < 0.03);
}

#[test]
fn fit_reads_each_format_and_names_the_flag_that_is_missing() {
    let lab = Lab::new("");
    let series = |job: &str| json!({ "metric": { "job": job }, "values": [[0, "2"], [60, "4"]] });
    lab.write(
        "q.json",
        &json!({ "data": { "result": [series("web"), series("db")] } }).to_string(),
    );
    lab.write("jobs.txt", "JobID|Submit|Start|End|AllocCPUS\n1|2024-01-01T00:00:00|2024-01-01T00:00:00|2024-01-01T00:02:00|2\n1.batch|2024-01-01T00:00:00|2024-01-01T00:00:00|2024-01-01T00:02:00|2\n2|2024-01-01T00:01:00|2024-01-01T00:02:00|2024-01-01T00:03:00|2\n");
    let rest = "-1 -1 2 -1 -1 1 -1 -1 -1 -1 -1 -1 -1";
    lab.write("jobs.swf", &format!("1 0 0 120 2 {rest}\n2 60 60 60 2 {rest}\n"));
    lab.write(
        "two.csv",
        "time,a,b\n2024-01-01 00:00,2,9\n2024-01-01 00:01,4,9\n2024-01-01 00:02,4,9\n",
    );
    lab.write("bare.csv", "load\n2\n4\n4\n");
    for (file, flag, value) in [
        ("q.json", "--series", "job=web"),
        ("two.csv", "--value-column", "a"),
        ("bare.csv", "--step", "1m"),
        ("jobs.txt", "", ""),
        ("jobs.swf", "", ""),
    ] {
        let fit = lab.json(&format!("fit {file} --per-node 1 {flag} {value}"));
        assert_eq!(fit["demands"]["fitted"]["recorded"][0], 3.0, "{file}");
        if !flag.is_empty() {
            lab.fails(&format!("fit {file} --per-node 1"), 2, &[file, flag]);
        }
    }
}

/// Twenty days of hours, with a peak each day.
fn daily(peak_at: usize) -> String {
    (0..480).fold("time,load\n".into(), |text, hour| {
        format!(
            "{text}{},{}\n",
            1_700_000_000 + 3600 * hour,
            if (hour + 24 - peak_at) % 24 < 8 { 6 } else { 1 }
        )
    })
}

#[test]
fn fit_warns_of_what_a_model_misses_and_advice_on_recordings_can_be_used() {
    let lab = Lab::new(
        "demand = { a = { trace = 'a.csv', per_node = 1 }, b = { trace = 'c.csv', per_node = 1 } }
        [policy]
        max_borrow = 0 # for now
        [[site]]
        name = 'east'
        nodes = 4
        workload = [{ name = 'w', demand = 'a' }]
        [[site]]
        name = 'west'
        nodes = 4
        workload = [{ name = 'w', demand = 'b' }]",
    );
    [("a.csv", 0), ("b.csv", 1), ("c.csv", 12)]
        .into_iter()
        .for_each(|(file, hour)| lab.write(file, &daily(hour)));
    lab.fails("fit a.csv b.csv --per-node 1", 0, &["daily cycle", "peak together"]);
    let advice = lab.json("advise --fair --write new/better.toml");
    assert_eq!(
        (&advice["best"]["settings"]["policy.max_borrow"], &advice["nodes_saved"]),
        (&"none".into(), &4.into())
    );
    assert_eq!(lab.json("predict new/better.toml")["violation"], 0.0);
}

#[test]
fn advice_is_the_optimum_of_an_exact_sweep() {
    let lab = Lab::new(include_str!("../reference/05-reclaim.toml"));
    let grid = "--vary policy.reclaim=false,true,always --vary policy.borrow_threshold=1..3 --vary policy.repatriate=true,false";
    let rows = lab.json(&format!("sweep {grid} --engine exact"))["rows"].clone();
    let least = |field| column(&rows, field).iter().map(number).fold(f64::MAX, f64::min);
    assert_eq!(lab.json(&format!("advise {grid}"))["best"]["total"], least("total"));
    assert_eq!(
        lab.json(&format!("advise {grid} --objective p99"))["best"]["cost_rate"]["p99"],
        least("p99")
    );
    let fair = lab.json(&format!("advise {grid} --vary policy.max_borrow=0,none --fair"));
    assert!(
        fair["best"]["sites"]
            .as_object()
            .unwrap()
            .values()
            .all(|site| number(&site["saving"]) > -1e-9),
        "{fair}"
    );
}

#[test]
fn common_load_shows_a_difference_that_is_smaller_than_either_interval() {
    let lab = Lab::new(PAIR);
    let compare = |more: &str| {
        lab.json(&format!("compare --vary costs.remote_move=12,12,12.1 {more}"))["results"].clone()
    };
    let (exact, simulated) = (compare(""), compare("--engine simulate --precision 5%"));
    assert_eq!(column(&json!(column(&simulated, "difference")), "real"), [false, false, true]);
    let (gap, interval) =
        (number(&exact[2]["difference"]["total"]), &simulated[2]["intervals"]["total"]);
    assert!((number(&simulated[2]["difference"]["total"]) / gap - 1.0).abs() < 0.1);
    assert!(10.0 * gap < number(&interval[1]) - number(&interval[0]));
}

#[test]
fn a_sweep_finds_a_crossing_and_its_shards_cover_it() {
    let lab = Lab::new(PAIR);
    let sweep = "sweep --vary costs.remote_node=0,0.5,1,2 --vary policy.max_borrow=0,none";
    let whole = lab.json(&format!("{sweep} --csv all.csv"));
    let (crossing, [alone, free, priced]) =
        (&whole["crossings"][0], [0, 4, 6].map(|index| number(&whole["rows"][index]["total"])));
    assert!((number(&crossing["at"]) - (alone - free) / (priced - free)).abs() < 1e-9);
    assert_eq!(
        (&crossing["cheaper_below"], lab.read("all.csv").lines().count()),
        (&"max_borrow=none".into(), 9)
    );
    let points = |shard| column(&lab.json(&format!("{sweep} --shard {shard}/3"))["rows"], "point");
    assert_eq!([0, 1, 2, 3].map(points), [vec![0, 3, 6], vec![1, 4, 7], vec![2, 5], vec![0, 3, 6]]);
    lab.fails("sweep --vary policy.reserv=0,1", 2, &["--vary policy.reserv=0", "`reserve`"]);
    lab.fails("sweep --vary policy.reserve=0,x", 2, &["--vary policy.reserve=x", "whole number"]);
    lab.fails(
        "sweep --vary policy.reserve=0..999 --vary policy.max_lend=0..999",
        2,
        &["1000000 points", "--shard"],
    );
    lab.fails("sweep --vary policy.reserve=0 --csv sublet.toml", 2, &["not a table"]);
}

#[test]
fn an_interrupted_sweep_keeps_its_rows() {
    let lab = Lab::new(PAIR);
    lab.write("rows.csv", "");
    let words = "sweep --vary policy.reserve=0..99 --vary policy.max_lend=1..100 --engine simulate --csv rows.csv --json";
    let child = lab
        .command(env!("CARGO_BIN_EXE_sublet"), words)
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    eventually("rows are written", || lab.read("rows.csv").lines().count() > 2);
    signal(&child, Signal::INT);
    let ended = child.wait_with_output().unwrap();
    let result: Value = serde_json::from_slice(&ended.stdout).unwrap();
    assert_eq!((ended.status.code(), &result["complete"]), (Some(130), &false.into()));
    assert_eq!(column(&result["rows"], "total").len() + 1, lab.read("rows.csv").lines().count());
}

#[test]
fn a_live_sweep_holds_predicted_replayed_and_measured_costs() {
    // Under a lighter load, so short a run costs little more than a busy machine's delays.
    let result = Lab::new(PAIR)
        .json("sweep --vary demand.w.mean=3.4 --live --runs 2 --duration 800 --speedup 100");
    let row = &result["rows"][0];
    assert_eq!(row["runs"], 2);
    assert!(
        number(&row["measured"]["total"]) > 0.0
            && row["replayed"]["interval"][0] != row["replayed"]["interval"][1],
        "{row}"
    );
}

#[test]
fn coalescing_keeps_the_cost_with_few_states_and_finds_the_bottleneck() {
    let lab = Lab::new(EAGER);
    let (exact, merged) = (
        lab.json("predict --engine exact"),
        lab.json("predict --engine coalesced --check-transitions"),
    );
    assert!((number(&merged["total"]) / number(&exact["total"]) - 1.0).abs() < 0.02);
    assert!(
        number(&merged["states"]) < number(&exact["states"]) / 2.0,
        "{} of {}",
        merged["states"],
        exact["states"]
    );
    for (site, figures) in exact["sites"].as_object().unwrap() {
        let found = number(&merged["coalescing"]["bottlenecks"][format!("{site}/default")]);
        assert!((found / number(&figures["violation"]) - 1.0).abs() < 0.05, "{site}");
    }
    assert!(merged["coalescing"]["inconsistent_states"][0]["next_cost"].is_array());
    lab.fails(
        "predict --engine coalesced --precision 0.00001 --time-limit 1ms",
        0,
        &["the time limit"],
    );
}

#[test]
fn a_grid_too_large_to_count_is_refused_by_its_limit() {
    let keys = ["reserve", "max_lend", "max_borrow", "borrow_threshold", "donate_threshold"];
    let axes = keys.map(|key| format!("--vary policy.{key}=1..10000")).join(" ");
    for (command, limit) in [("sweep", "over the limit of"), ("compare", "limit of 64")] {
        Lab::new(EAGER).fails(&format!("{command} {axes}"), 2, &["more than 10^19", limit]);
    }
}

#[test]
fn sensitivity_is_what_making_the_change_shows() {
    let lab = Lab::new(PAIR);
    let base = lab.json("predict --sensitivity --set costs.remote_node=1");
    for (change, setting) in [
        ("10% more load", "load.mean=1.1"),
        ("10% more variance", "load.variance=1.1"),
        ("one more node at s2/default", "site.s2.nodes=4"),
        ("10% dearer borrowed nodes", "costs.remote_node=1.1"),
    ] {
        let row = base["sensitivity"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["change"] == change)
            .unwrap();
        let gap = number(
            &lab.json(&format!("predict --set costs.remote_node=1 --set {setting}"))["total"],
        ) - number(&base["total"]);
        assert!(
            gap.abs() > 1e-4 && (number(&row["difference"]["total"]) - gap).abs() < 1e-8,
            "{row}"
        );
    }
}

#[test]
fn advice_claims_no_saving_where_nothing_is_shared() {
    let lab = Lab::new("");
    lab.json("init starter.toml");
    let advice = lab.json("advise starter.toml --vary policy.reserve=0,4 --objective p99");
    assert_eq!(advice["best"]["settings"]["policy.reserve"], 4);
    assert_eq!(advice["nodes_saved"], 0);
}
