//! `validate`. Tolerances are wide here, since a test's machine may be busy with other things.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::Value;

use crate::lab::{Lab, SUBLET, signal};

const EXAMPLE: &str = include_str!("../../scenarios/two-sites.toml");
const SHORT_RUN: &str = "validate --duration 1500 --tolerance 0.4";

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
