//! The other commands, on jobs.

use super::made_up::{EXAMPLE, MadeUp};
use super::{federation, job};
use crate::lab::Lab;
use crate::{column, number};

/// The README's example, over fewer or more days.
fn example(days: u32) -> Lab {
    let lab = Lab::new(include_str!("../../../scenarios/jobs/sublet.toml"));
    for (name, site) in EXAMPLE {
        lab.write(&format!("{name}.swf"), &MadeUp { days, ..site }.log());
    }
    lab
}

#[test]
fn intervals_take_three_weeks_and_hold_the_figure() {
    assert!(example(14).json("predict --alone")["jobs"]["wait_mean_interval"].is_null());
    let predicted = example(28).json("predict --alone");
    let (jobs, alone) = (&predicted["jobs"], number(&predicted["jobs_alone"]["wait_mean"]));
    let wait = number(&jobs["wait_mean"]);
    for (interval, figure) in [("wait_mean_interval", wait), ("wait_change_interval", wait - alone)]
    {
        let [low, high] = [0, 1].map(|end| number(&jobs[interval][end]));
        assert!(low < figure && figure < high, "{interval}: {jobs}");
    }
}

#[test]
fn advice_keeps_to_its_limits_and_is_what_the_written_file_predicts() {
    let lab = example(7);
    let grid = "--vary policy.reclaim=always,false --vary policy.reserve=0,2 --vary policy.lease=12h,1h --vary policy.cycle=60,70";
    assert!(number(&lab.json("predict")["jobs"]["killed"]) > 0.0);
    let advice = lab.json(&format!("advise --objective wait --max-kills 0 {grid} --vary policy.renew=unless-needed,always --write better.toml"));
    let written = lab.json("predict better.toml");
    assert_eq!(written["jobs"]["killed"], 0);
    assert_eq!(written["jobs"]["wait_mean"], advice["best"]["jobs"]["wait_mean"]);
    assert!(advice["best"]["settings"]["policy.cycle"].is_null(), "it changes nothing: {advice}");
}

#[test]
fn fair_advice_leaves_no_site_waiting_longer_than_alone() {
    let east = [job(0, 5000, 4), job(10, 1000, 4)];
    let lab = federation(
        "policy.lease = '1d'",
        "",
        &[("east", 1, &east), ("west", 1, &[job(100, 50, 4)])],
    );
    let grid = "advise --objective wait --vary policy.reclaim=false,always";
    assert_eq!(lab.json(grid)["best"]["settings"], serde_json::json!({}));
    let fair = &lab.json(&format!("{grid} --fair"))["best"];
    assert_eq!(fair["settings"]["policy.reclaim"], "always");
    assert_eq!(fair["sites"]["west"]["jobs"]["wait_mean"], 0.0);
}

#[test]
fn the_nodes_to_buy_are_those_with_which_a_site_alone_waits_as_little() {
    let lab = example(28);
    let advice = lab.json("advise --objective wait --vary policy.reserve=0");
    let to_buy = &advice["hardware"]["to_buy"]["east"];
    let nodes = number(&to_buy["nodes"]);
    assert!(number(&to_buy["interval"][0]) <= nodes && nodes <= number(&to_buy["interval"][1]));
    let alone = |added: f64| {
        let larger = lab.json(&format!(
            "predict --set policy.max_borrow=0 --set site.east.nodes={}",
            16.0 + added
        ));
        number(&larger["sites"]["east"]["jobs"]["wait_mean"])
    };
    let shared = number(&advice["best"]["sites"]["east"]["jobs"]["wait_mean"]);
    assert!(alone(nodes) <= shared && shared < alone(nodes - 1.0), "{to_buy}");
}

#[test]
fn calibration_finds_the_cluster_that_made_the_recorded_waits() {
    let lab = Lab::new(
        "costs.local_move = 0
        demand.east = { trace = 'east.swf', per_node = 16, scheduler = 'easy' }
        site = [{ name = 'east', nodes = 20, workload = [{ name = 'batch', demand = 'east' }] }]",
    );
    let log = MadeUp { seed: 4, nodes: 20, load: 0.6, days: 14 }.log();
    lab.write("east.swf", &log);
    lab.fails("calibrate", 2, &["no recorded waits"]);

    let truth = lab.replay("--set site.east.nodes=17 --set demand.east.schedule_every=120");
    let jobs = log.lines().filter(|line| !line.starts_with(';')).zip(&truth.runs);
    let recorded = jobs.map(|(line, run)| {
        line.replacen(" -1 ", &format!(" {} ", run.start - run.submit), 1) + "\n"
    });
    lab.write("east.swf", &recorded.collect::<String>());
    let fit = &lab.json("calibrate --write fitted.toml")["fits"][0];
    assert!((number(&fit["out_of_service"]) - 0.15).abs() < 0.025, "{fit}");
    assert_eq!((number(&fit["schedule_every"]), &fit["holds"]), (120.0, &true.into()));
    lab.fails("calibrate --write fitted.toml", 2, &["fitted.toml exists"]);
    assert_eq!(
        lab.json("predict fitted.toml")["jobs"]["wait_mean"],
        truth.figures["jobs"]["wait_mean"]
    );
}

#[test]
fn a_sweep_of_load_and_policy_advises_on_the_policy_alone() {
    let ran = example(7).run("sweep --vary load.mean=0.5,1 --vary policy.max_borrow=0,none");
    assert_eq!(ran.code, Some(0), "{ran:?}");
    let advice: Vec<&str> =
        ran.out.lines().filter(|line| line.contains("policy.max_borrow=none")).collect();
    assert!(advice.iter().any(|line| line.contains("load.mean=1")), "{}", ran.out);
}

#[test]
fn no_study_prefers_a_cluster_that_is_too_small_for_some_jobs() {
    let lab = federation("", "", &[("east", 2, &[job(0, 1000, 4), job(10, 1000, 8)])]);
    let grid = "--vary site.east.nodes=1,2";
    let advice = lab.json(&format!("advise --objective wait {grid}"));
    assert_eq!(advice["best"]["settings"], serde_json::json!({}));
    for study in ["compare", "sweep"] {
        let out = lab.run(&format!("{study} {grid}")).out;
        assert!(
            out.contains("with site.east.nodes=2") && out.contains("leaving out jobs"),
            "{out}"
        );
    }
}

#[test]
fn a_policy_that_waits_longer_and_still_breaks_the_limits_is_not_advised() {
    let east = [job(0, 5000, 4), job(10, 1000, 4)];
    let sites = [("east", 1, &east[..]), ("west", 1, &[job(100, 50, 4)])];
    let lab = federation("policy.lease = '1d'", "", &sites);
    let flags = "--set site.west.hooks.notice=60 --vary policy.reclaim=always";
    let advice = lab.json(&format!("advise --objective wait --fair {flags}"));
    assert_eq!(advice["best"]["settings"], serde_json::json!({}));
    assert!(advice["warnings"].to_string().contains("breaks them too"), "{advice}");
}

#[test]
fn the_ledgers_start_and_kill_jobs_when_the_model_does() {
    let east = [job(0, 5000, 4), job(10, 1000, 4), job(20, 70, 3), job(2000, 100, 4)];
    let lab = federation(
        "policy.reclaim = 'always'",
        "",
        &[("east", 1, &east), ("west", 2, &[job(100, 50, 8)])],
    );
    let flags = "--set site.west.hooks.notice=60 --set costs.remote_move=5";
    let (model, ledgers) =
        (lab.replay(flags), lab.replay_by(&format!("validate --virtual {flags}")));
    assert_eq!(model.figures["jobs"]["killed"], 1);
    assert_eq!(model.runs, ledgers.runs);
}

#[test]
fn live_daemons_give_jobs_the_waits_that_were_predicted() {
    let east = [job(0, 3000, 4), job(100, 1500, 4), job(1800, 300, 4)];
    let lab = federation(
        "policy.reclaim = 'always'",
        "",
        &[("east", 1, &east), ("west", 1, &[job(700, 500, 4)])],
    );
    let run = lab.json("validate --duration 5000 --speedup 500 --set site.west.hooks.notice=300");
    assert!(column(&run["checks"], "name").contains(&"jobs".into()));
    let jobs = &run["measured"]["jobs"];
    assert_eq!((&jobs["killed"], &jobs["ran_elsewhere"]), (&1.into(), &1.into()));
    assert!((number(&jobs["wait_mean"]) / 800.0 - 1.0).abs() < 0.05, "{jobs}");
}

#[test]
fn the_moves_for_a_job_at_the_very_start_are_in_the_accounts() {
    let lab =
        federation("", "", &[("east", 8, &[job(0, 900, 32)]), ("west", 1, &[job(0, 900, 1)])]);
    assert_eq!(lab.json("validate --duration 1000 --speedup 300")["passed"], true);
}
