//! `validate`, at its usual tolerance. If a test's machine is busy, it slows down by itself.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::Value;

use crate::column;
use crate::lab::{Lab, SUBLET, eventually, signal};

const EXAMPLE: &str = include_str!("../../scenarios/two-sites.toml");
const SHORT_RUN: &str = "validate --duration 1500";

fn leftovers(lab: &Lab) -> usize {
    std::fs::read_dir(lab.path("tmp")).unwrap().count()
}

#[test]
fn a_live_run_agrees_with_the_model_and_runs_no_hook() {
    let lab = Lab::new(&EXAMPLE.replace("nodes = 4", "nodes = 4\nhooks.assign = 'touch ran'"));
    let run = lab.json(&format!("{SHORT_RUN} --report page.html --export out"));
    assert_eq!(run["passed"], true);
    // Real daemons are never quite on time, so an error of 0 would mean that none was measured.
    assert!(run["error"].as_f64().unwrap() > 0.0);
    assert!(run["measured"]["remote"].as_f64().unwrap() > 0.0);
    assert_eq!(run["predicted"]["total"], lab.json("predict")["total"]);
    assert!(lab.read("page.html").contains("east/shop: nodes held"));
    assert!(lab.read("out/holdings.csv").lines().count() > 100);
    assert_eq!(
        column(&run["checks"], "name"),
        ["costs", "workloads", "usable", "safety", "prediction"]
    );
    let borrows = run["exercised"]["borrows"].as_u64().unwrap() as usize;
    let count = |file: &str, part: &str| lab.read(file).matches(part).count();
    assert!(borrows > 0 && count("out/leases.csv", ",borrowed,") == borrows, "{run}");
    assert!(count("out/events.csv", ",lend,") >= borrows);
    assert_eq!(count("out/events.csv", ",load-demand,"), run["events"]);
    assert_eq!((leftovers(&lab), lab.path("ran").exists()), (0, false));
}

#[test]
fn daemons_under_another_policy_fail_and_the_cost_is_named() {
    let lab = Lab::new(EXAMPLE);
    let pair = lab.pair("--testbed --speedup 400 --set policy.max_lend=0");
    let ran = lab.run(&format!("{SHORT_RUN} --json --registry {}", pair.registry.address));
    let run: Value = serde_json::from_str(&ran.out).unwrap();
    assert_eq!(
        (ran.code, &run["passed"], &run["speedup"]),
        (Some(1), &false.into(), &400.0.into())
    );
    assert!(
        run["failures"][0].as_str().unwrap().starts_with("violation differs"),
        "{}",
        run["failures"]
    );
    assert!(ran.err.contains("nothing was borrowed"));
}

/// The failures of daemons that read `served`, where `meant` is validated.
fn failures_of(meant: &str, served: &str, sites: &[&str]) -> String {
    let lab = Lab::new(served);
    lab.write("meant.toml", meant);
    let registry = lab.serve("registry");
    let flags = format!("--testbed --registry {}", registry.address);
    let _sites: Vec<_> = sites.iter().map(|name| lab.site(name, &flags)).collect();
    let ran = lab.run(&format!(
        "validate meant.toml --duration 400 --speedup 100 --registry {}",
        registry.address
    ));
    assert_eq!(ran.code, Some(1), "{ran:?}");
    ran.out.split_once("\nFAILED").unwrap_or_else(|| panic!("{ran:?}")).1.to_owned()
}

/// West always needs two of east's nodes.
const STEADY: &str = "costs.remote_node = 0.2
    demand = { low.nodes = [1], high.nodes = [3] }
    [[site]]
    name = 'east'
    nodes = 3
    workload = [{ name = 'shop', demand = 'low' }]
    [[site]]
    name = 'west'
    nodes = 1
    workload = [{ name = 'batch', demand = 'high' }]
";

#[test]
fn a_fixed_cost_does_not_hide_that_daemons_never_lend() {
    let meant = format!("costs.node = 400\n{STEADY}");
    let failures = failures_of(&meant, &format!("policy.max_lend = 0\n{meant}"), &["east", "west"]);
    assert!(
        failures.contains("violation differs")
            && failures.contains("west/batch: short 2.000 for 0"),
        "{failures}"
    );
}

#[test]
fn daemons_that_serve_the_wrong_workload_fail_though_the_costs_agree() {
    let meant = format!(
        "{STEADY}[[site]]
        name = 'north'
        nodes = 1
        workload = [{{ name = 'batch', demand = 'high', priority = 2, penalty = 1 }}]"
    );
    let failures = failures_of(
        &meant,
        &format!("policy.lend_to = ['west']\n{meant}"),
        &["east", "north", "west"],
    );
    assert!(
        failures.starts_with(" workloads") && failures.contains("north/batch: short 2.000 for 0"),
        "{failures}"
    );
}

#[test]
fn daemons_whose_nodes_never_become_usable_fail() {
    let failures =
        failures_of(STEADY, &format!("{STEADY}hooks.attach = 'sleep 20'"), &["east", "west"]);
    assert!(failures.contains("west/batch: a node is usable after 4"), "{failures}");
}

#[test]
fn a_machine_that_stalls_is_not_blamed_on_the_daemons() {
    let lab = Lab::new(EXAMPLE);
    let pair = lab.pair("--testbed");
    let words = format!(
        "validate --duration 1200 --speedup 600 --json --registry {}",
        pair.registry.address
    );
    let mut command = lab.command(SUBLET, &words);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut errors = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(errors.next().unwrap().unwrap().starts_with("Playing"));
    // Everything but this test stands still for a while, as on a machine that is taken away.
    let everyone = [&child, &pair.east.child, &pair.west.child];
    let (began, mut has_stalled) = (std::time::Instant::now(), false);
    eventually("the stall is over", || {
        if !has_stalled && began.elapsed().as_millis() > 500 {
            everyone.iter().for_each(|process| signal(process, Signal::STOP));
            has_stalled = true;
        }
        began.elapsed().as_millis() > 1200
    });
    everyone.iter().for_each(|process| signal(process, Signal::CONT));
    let run: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert!(run["speedup"].as_f64() < Some(600.0), "{run}");
    assert!(run["passed"] == true || run["fell_behind"] == true, "{}", run["failures"]);
    assert!(run["warnings"][0].as_str().unwrap().starts_with("the machine fell behind"), "{run}");
}

/// East needs west's node for 100 s in every 200.
const TURNS: &str = "demand.none.nodes = [0]
    demand.turns = { nodes = [0, 1], dwell = 100, transitions = [[0, 1], [1, 0]] }
    site = [{ name = 'east', nodes = 0, workload = [{ name = 'shop', demand = 'turns' }] },
            { name = 'west', nodes = 1, workload = [{ name = 'mail', demand = 'none' }] }]";

#[test]
fn live_daemons_meet_the_network_that_virtual_ones_do() {
    let lab = Lab::new(TURNS);
    for kind in ["--virtual", "--speedup 100"] {
        let ran = lab.run(&format!(
            "validate {kind} --duration 600 --delay 10 --set experiment.skew.west=-25% --json"
        ));
        let run: Value = serde_json::from_str(&ran.out).unwrap();
        // Each of three borrowings waits for a round trip, and for a move of 12 s by a slow clock.
        for (cost, seconds) in [("violation", 20.0), ("reallocation", 16.0)] {
            let measured = run["measured"][cost].as_f64().unwrap() * 600.0 / 3.0;
            assert!(
                (seconds - 0.5..seconds + 3.0).contains(&measured),
                "{kind}: {cost} {measured}"
            );
        }
        assert_eq!(
            column(&run["checks"], "passed"),
            [true, true, true, true, false],
            "{}",
            run["checks"]
        );
    }
}

#[test]
fn an_experiment_file_runs_every_seed_with_its_faults() {
    let lab = Lab::new(&format!(
        "{TURNS}
        [experiment]
        duration = '10m'
        speedup = 150
        seeds = [3, 5]
        faults = ['cut:east,west@250+200']"
    ));
    for (flags, runs) in [("", 2), ("--set experiment.run=virtual --set experiment.repeats=2", 4)] {
        let run = lab.json(&format!("validate {flags} --export out"));
        assert_eq!(column(&run["runs"], "seed").len(), runs);
        for measured in column(&run["runs"], "measured") {
            // The second of its three borrowings is lost to the cut. That is 124 s, or a little less if a report is late.
            let seconds = measured.as_f64().unwrap() * 600.0;
            assert!((118.0..170.0).contains(&seconds), "{flags}: {seconds}");
        }
        assert_eq!(lab.read("out/events.csv").matches("fault-cut").count(), runs);
    }
    assert_eq!(leftovers(&lab), 0);
    lab.fails("validate --fault cut:east,wast@1", 2, &["did you mean `west`"]);
    lab.fails("validate --virtual --fault kill:east,west@1", 2, &["only a cut"]);
    lab.fails("validate --set experiment.skew.east=2", 2, &["experiment.skew.east", "50%"]);
    lab.fails("validate --set experiment.repeats=1000", 2, &["2000 runs"]);
}

#[test]
fn a_virtual_run_is_the_same_on_any_number_of_threads() {
    let lab = Lab::new(EXAMPLE);
    let [one, two] = [1, 2]
        .map(|threads| lab.json(&format!("validate --virtual --duration 1d --threads {threads}")));
    assert_eq!(one, two);
    assert_eq!(one["exercised"]["unused_keys"], serde_json::json!(["policy.repatriate"]));
}

#[test]
fn daemons_without_testbed_are_left_alone() {
    let lab = Lab::new(EXAMPLE);
    let pair = lab.pair("");
    lab.tell(&pair.east, "demand shop 2");
    lab.fails(&format!("validate --registry {}", pair.registry.address), 2, &["--testbed"]);
    assert_eq!(lab.status(&pair.east)["workloads"]["east/shop"]["demand"], 2);
}

#[test]
fn an_interruption_or_a_crash_leaves_no_process_or_folder() {
    for (ending, code) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let lab = Lab::new(EXAMPLE);
        let mut child = lab.command(SUBLET, "validate").stderr(Stdio::piped()).spawn().unwrap();
        let (mut errors, mut said) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        errors.read_line(&mut said).unwrap();
        assert_eq!((said.starts_with("Playing"), leftovers(&lab)), (true, 2), "{said}");
        signal(&child, ending);
        assert_eq!(child.wait().unwrap().code(), code);
        // The daemons share this pipe, so it closes only when the last has gone.
        errors.read_to_string(&mut said).unwrap();
        assert_eq!(leftovers(&lab), 0, "{said}");
    }
}
