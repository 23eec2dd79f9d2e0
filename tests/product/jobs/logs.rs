//! Logs as sites have them, and a scenario drafted from them.

use serde_json::json;

use super::made_up::EXAMPLE;
use super::{Run, federation, job, swf};
use crate::lab::Lab;

/// One node of 4 CPUs was in use. Job 13 has not ended, and `11.batch` is a step.
const SACCT: &str = "JobID|User|Partition|Submit|Start|End|Timelimit|AllocCPUS|NNodes|AllocTRES
11|ada|cpu|2026-03-01T08:00:00|2026-03-01T08:00:00|2026-03-01T09:00:00|02:00:00|4|1|cpu=4,mem=8G,node=1
11.batch|||2026-03-01T08:00:00|2026-03-01T08:00:00|2026-03-01T09:00:00||4|1|cpu=4,mem=8G,node=1
12_1|bob|gpu|2026-03-01T08:10:00|2026-03-01T09:01:00|2026-03-01T09:31:00|1-00:00:00|1|1|cpu=1,gres/gpu=2,node=1
13|ada|cpu|2026-03-01T08:20:00|Unknown|Unknown|UNLIMITED|2|1|
14|ada|cpu|2026-03-01T08:30:00|2026-03-01T09:01:00|2026-03-01T09:11:00|30:00|2|1|cpu=2,node=1
";

/// The times at which the jobs end, in a scenario drafted from this log.
fn ends(log: &str, flags: &str) -> Vec<f64> {
    let lab = Lab::new("");
    lab.write("east.txt", log);
    lab.json("init new.toml --from east.txt");
    lab.json(&format!("predict new.toml --set costs.local_move=0 --export out {flags}"));
    let end = |line: &str| line.split(',').nth(4).unwrap().parse().unwrap();
    let mut ends: Vec<f64> = lab.read("out/jobs.csv").lines().skip(1).map(end).collect();
    ends.sort_by(f64::total_cmp);
    ends
}

#[test]
fn a_log_from_sacct_reads_the_same_however_it_was_saved() {
    let quoted = |line: &str| format!("\"{}\"\n", line.replace('|', "\",\""));
    let (header, rows) = SACCT.split_once('\n').unwrap();
    for log in [
        SACCT.to_owned(),
        format!("\u{feff}March, all users\r\n\r\n{}", SACCT.replace('\n', "\r\n")),
        format!("{}\n{rows}|||||||||\n", header.to_uppercase()),
        format!("{header}\n{SACCT}"),
        SACCT.replace('\n', "|\n"),
        SACCT.replace('|', "\t"),
        SACCT
            .replace("JobID", "Job ID")
            .replace("AllocCPUS", "alloc_cpus")
            .replace("|4|1|", "|4.0|1.0|"),
        SACCT.replace('|', ";").replace("2026-03-01T", "01.03.2026 "),
        SACCT.lines().map(quoted).collect(),
    ] {
        assert_eq!(ends(&log, ""), [3600.0, 4200.0, 5400.0], "{log}");
    }
}

#[test]
fn gpus_and_partitions_are_read() {
    assert_eq!(ends(SACCT, "--set site.east.machine.gpu=2"), [3600.0, 5400.0, 6000.0]);
    assert_eq!(ends(SACCT, "--set demand.east.partitions=cpu"), [3600.0, 4200.0]);
}

#[test]
fn a_log_that_cannot_be_read_says_why() {
    let lab = Lab::new("");
    for (log, words) in [
        (&*SACCT.replace("2026-03-01T", "03/01/2026 "), &["log.txt:2", "SLURM_TIME_FORMAT"][..]),
        (&SACCT.replace("|30:00|2|", "|30:00|2K|"), &["log.txt:6", "--noconvert"]),
        ("JobID|State\n1|COMPLETED\n", &["lacks columns", "sacct --allusers"]),
        ("time,load\n0,1\n", &["is no log of jobs"]),
        (SACCT.lines().next().unwrap(), &["has no job that ran"]),
    ] {
        lab.write("log.txt", log);
        lab.fails("init new.toml --from log.txt", 2, words);
        assert!(!lab.path("new.toml").exists());
    }
}

#[test]
fn a_drafted_scenario_has_a_site_for_each_log_and_says_what_it_guessed() {
    let lab = Lab::new("");
    lab.write("Big_One.swf", &format!("; MaxProcs: 32\n; MaxNodes: 8\n{}", swf(&[job(0, 10, 4)])));
    lab.write("march.txt", SACCT);
    let guesses = lab.json("init new.toml --from Big_One.swf march.txt")["guesses"].to_string();
    for words in ["per_node = 4", "big-one has nodes = 8", "march has nodes = 1", "share no dates"]
    {
        assert!(guesses.contains(words), "{guesses}");
    }
    let march = &lab.json("predict new.toml")["sites"]["march"]["jobs"];
    assert_eq!([&march["count"], &march["recorded_wait_mean"]], [&json!(3), &json!(1640.0)]);
}

#[test]
fn the_example_has_the_logs_that_its_generator_writes() {
    for (name, site) in EXAMPLE {
        let path = format!("{}/../../scenarios/jobs/{name}.swf", env!("CARGO_MANIFEST_DIR"));
        assert!(
            std::fs::read_to_string(path).unwrap() == site.log(),
            "run cargo xtask example-logs"
        );
    }
}

#[test]
fn a_job_with_gpus_runs_only_at_lenders_that_have_them() {
    let lab = Lab::new(
        "demand.east = { trace = 'east.txt', per_node = 4, scheduler = 'easy' }
        [[site]]
        name = 'east'
        nodes = 1
        machine.gpu = 2
        workload = [{ name = 'batch', demand = 'east' }]
        [[site]]
        name = 'west'
        nodes = 2",
    );
    lab.write("east.txt", SACCT);
    let is_away = |flags: &str| Vec::from_iter(lab.replay(flags).runs.iter().map(Run::is_away));
    assert_eq!(is_away(""), [false, false, true]);
    assert_eq!(is_away("--set site.west.machine.gpu=2"), [false, true, true]);
}

#[test]
fn one_job_from_long_before_is_warned_of() {
    let month = (0..200).map(|number| job(60 * 86_400 + number * 10_000, 100, 1));
    let jobs = Vec::from_iter([job(0, 100, 1)].into_iter().chain(month));
    let lab = federation("", "", &[("east", 1, &jobs)]);
    assert!(lab.run("predict").err.contains("the first 60d of the log `east`"));
    let cut = lab.run("predict --from 60d");
    assert!(cut.err.is_empty() && cut.out.contains("that is played: 2 jobs"), "{cut:?}");
}
