//! The short form of `validate --slurm`.

use serde_json::json;

use crate::lab::{Lab, SUBLET};

const SCENARIO: &str = r#"
policy.reclaim = "always"
demand.east = { trace = "east.swf", per_node = 2, scheduler = "easy" }
demand.west = { trace = "west.swf", per_node = 2, scheduler = "fcfs" }
site = [
    { name = "east", nodes = 1, workload = [{ name = "batch", demand = "east" }] },
    { name = "west", nodes = 2, hooks.notice = "1m", workload = [{ name = "batch", demand = "west" }] },
]
"#;

/// East has a burst of jobs, and then west, which takes its nodes back.
fn lab() -> Lab {
    let lab = Lab::new(SCENARIO);
    let log = |jobs: Vec<(u32, u32, u32)>| {
        let line = |(id, (submit, run, cpus))| {
            format!("{id} {submit} 0 {run} {cpus} -1 -1 {cpus} {run} -1 1 1 1 -1 1 -1 -1 -1\n")
        };
        String::from_iter((1..).zip(jobs).map(line))
    };
    lab.write(
        "east.swf",
        &log((0..30).map(|id| (id, 420 + 60 * (id % 3), 1)).chain([(1512, 60, 2)]).collect()),
    );
    lab.write(
        "west.swf",
        &log([(0, 600, 2)].into_iter().chain((1..13).map(|id| (1500 + id, 360, 2))).collect()),
    );
    lab
}

#[test]
fn slurm_records_the_waits_that_the_model_predicts() {
    let lab = lab();
    let run: serde_json::Value = serde_json::from_str(
        &lab.sh("$SUBLET validate --slurm --speedup 60 --tolerance 15% --json --export out"),
    )
    .unwrap();
    let [measured, replayed] =
        ["measured", "replayed"].map(|side| &run[side]["sites"]["east"]["jobs"]);
    assert_eq!((&run["passed"], &measured["count"]), (&json!(true), &replayed["count"]));
    assert!(measured["ran_elsewhere"].as_u64() > Some(10), "{measured}");
    assert!(
        lab.read("out/jobs.csv")
            .lines()
            .any(|line| line.starts_with("east/batch") && line.contains("west-1:1"))
    );
    assert_eq!(lab.sh("ls tmp"), "");
}

#[test]
fn what_it_cannot_play_is_refused_at_once() {
    let lab = lab();
    for (setting, words) in [
        ("demand.east.order=fair-share", "no fair share"),
        ("demand.east.per_node=4", "the same `per_node`"),
        ("site.east.nodes=200", "at most 100 nodes"),
    ] {
        let ran = lab.run(&format!("validate --slurm --set {setting}"));
        assert!(ran.code == Some(2) && ran.err.contains(words), "{ran:?}");
    }
    let output = lab.command(SUBLET, "validate --slurm").env("PATH", "").output().unwrap();
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("apt install slurmctld"),
        "{output:?}"
    );
}
