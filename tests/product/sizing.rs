//! Queues, quorums and elastic pools.

use serde_json::json;
use sublet_client::{Site, v1};

use crate::column;
use crate::lab::{Lab, eventually};

const QUORUM: &str = include_str!("../../scenarios/quorum.toml");
const PRICES: &str = "--revenue 50 --penalty 1 --cost 30 --max 8";

#[test]
fn capacity_reads_the_last_column_however_it_was_saved() {
    let lab = Lab::new("");
    for text in [
        "3\n10\n0\n",
        "date,hour,jobs\n2026-01-01,0,3\n2026-01-01,1,10\n2026-01-01,2,0\n",
        "time,jobs\n22,3\n23,10\n0,0\n",
        "10am,3\n11am,10\nnoon,0\n",
        "3.000\n10.000\n0.000\n",
        ",0\n0,3\n1,10\n2,0\n",
        "day,jobs\n2026-01-01,3\n2026-02-01,10\n2026-03-01,0\n",
        "Jobs\n\nperiod;new jobs;\r\n1;3,0;\r\n2;10;\r\n\r\n3;0;\r\n",
        "\u{feff}time,jobs\n10:00,3\n10:05,\"10\"\n10:10,0",
    ] {
        lab.write("in.csv", text);
        let plan = lab.json(&format!("capacity in.csv {PRICES}"));
        assert_eq!(
            (&plan["capacity"], &plan["utility"]),
            (&json!([3, 8, 2]), &json!(13.0 * 20.0 - 2.0)),
            "{text}"
        );
    }
    for (text, cause) in [
        ("period,jobs\n1,#N/A\n2,5\n", "in.csv:2"),
        ("period,jobs\n1,3\nTotal,3\n", "no period"),
        ("jobs,period\n3,1\n", "last"),
        ("period;jobs\n1;1.000\n", "two ways"),
        ("period,jobs\n1,2.500\n", "two ways"),
        ("3\n1.200\n", "two ways"),
        ("1 120\n2 130\n", "two ways"),
        ("n/a\n10\n", "in.csv:1"),
        ("３\n10\n", "in.csv:1"),
        ("Mon,3\nTue,4\nAll,7\n", "no period"),
        ("1,3\n2,4\nSumme,7\n", "no period"),
        ("12,9,3,0,5\n", "one row"),
        ("Period,10,20\njobs,12,9\n", "a row of its own"),
        ("queue,1,2,3\nce,12,9,3\n", "a row of its own"),
        ("3\n10\n1,200\n", "in.csv:2"),
        ("1,3\n2,10\nTotal jobs,13\n", "no period"),
        ("1,3\n2,10\n,13\n", "no period"),
        ("period,jobs\n3,0\n2,10\n1,3\n", "oldest first"),
        ("2026-01-01 10:00,3\n2026-01-01 10:05,10\n2026-01-01 10:15,1\n", "in.csv:3"),
    ] {
        lab.write("in.csv", text);
        lab.fails(&format!("capacity in.csv {PRICES} --period 5m"), 2, &[cause]);
    }
    for cell in ["-1", "NaN", "2.5", ""] {
        lab.write("in.csv", &format!("period,jobs\n1,3\n2,{cell}\n"));
        lab.fails(&format!("capacity in.csv {PRICES}"), 2, &["in.csv:3", "whole number"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queue_sizes_itself_and_a_bad_report_moves_nothing() {
    let lab = Lab::new(
        "site = [{ name = 'east', nodes = 8, workload = [{ name = 'ce', queue = { period = '1m', revenue = 50, penalty = 1, cost = 30, max = 6 } }] }]",
    );
    let mut east = lab.site("east", "");
    assert_eq!(
        lab.tell(&east, "queue ce --arrivals 4 --waiting 4 --period 7")["status"]["local"],
        4
    );
    lab.restart(&mut east);
    for (report, cause) in [
        ("-1 --waiting 9", "arrivals: -1"),
        ("1 --waiting NaN", "waiting: NaN"),
        ("9 --waiting 9 --period 6", "late"),
    ] {
        lab.fails(&format!("queue ce --site {} --arrivals {report}", east.address), 2, &[cause]);
    }
    let site = Site::connect(&east.address.parse().unwrap(), None).await.unwrap();
    for (period, arrivals, cause) in [(Some(8), None, "arrivals"), (None, Some(9.0), "period")] {
        let (workload, waiting) = ("ce".into(), Some(9.0));
        let part =
            sublet_proto::message!(v1::ReportQueueRequest { workload, period, arrivals, waiting });
        let error = site.call(async |mut grpc| grpc.report_queue(part).await).await.unwrap_err();
        assert!(error.to_string().contains(&format!("{cause}: it is missing")), "{error}");
    }
    assert_eq!(
        lab.tell(&east, "queue ce --arrivals 9 --waiting 9 --period 7")["status"]["demand"],
        4
    );
    assert_eq!(
        lab.tell(&east, "queue ce --arrivals 9 --waiting 9 --period 8")["status"]["demand"],
        6
    );
}

#[test]
fn a_quorum_takes_its_replacement_first_and_does_not_go_back() {
    let lab = Lab::new(
        "costs = { local_move = 0, remote_move = 0 }
        [[site]]
        name = 'east'
        nodes = 2
        workload = [{ name = 'job', quorum = { tasks = ['a', 'b'], compute = 10, node.free = 0.5, credit = 1 } }]
        [[site]]
        name = 'west'
        nodes = 1
        workload = [{ name = 'mail' }]",
    );
    let mut pair = lab.pair("");
    let tasks = |east: &_| lab.status(east)["workloads"]["east/job"]["tasks"].clone();
    let site_flag = format!("--site {}", pair.east.address);
    lab.fails(&format!("step job 1 a=10 b=10 {site_flag}"), 2, &["start the job"]);
    lab.tell(&pair.east, "demand job 2");
    eventually("the tasks are placed", || {
        tasks(&pair.east) == json!({ "a": "east/east-1", "b": "east/east-2" })
    });
    lab.tell(&pair.east, "step job 5 a=1000 b=10");
    for (times, cause) in [
        ("6 a=1000", "task b is missing"),
        ("6 a=1000 b=-1", "above zero"),
        ("6 a=NaN b=1", "NaN"),
        ("4 a=1000 b=10", "late"),
    ] {
        lab.fails(&format!("step job {times} {site_flag}"), 2, &[cause]);
    }
    assert_eq!(lab.tell(&pair.east, "step job 5 a=1000 b=10")["status"]["demand"], 2);
    assert_eq!(lab.tell(&pair.east, "step job 6 a=1000 b=10")["status"]["demand"], 3);
    lab.await_borrowed(&pair.east, 1);
    assert_eq!(lab.status(&pair.east)["workloads"]["east/job"]["local"], 2);
    let moved = lab.tell(&pair.east, "step job 7 a=1000 b=10")["status"].clone();
    assert_eq!(
        (&moved["tasks"]["a"], &moved["local"], &moved["demand"]),
        (&"west/west-1".into(), &1.into(), &2.into())
    );

    for step in 8..12 {
        lab.tell(&pair.east, &format!("step job {step} a=10 b=1000"));
    }
    let why = lab.tell(&pair.east, "why job");
    assert_eq!(
        (&why["status"]["short"], &why["reasons"][0]["rule"]),
        (&1.into(), &"quorum".into()),
        "{why}"
    );
    for part in ["moved from east/east-1 to west/west-1", "task b stays", "east/east-1 is avoided"]
    {
        assert!(why["notes"].to_string().contains(part), "{why}");
    }
    lab.restart(&mut pair.east);
    assert_eq!(tasks(&pair.east), json!({ "a": "west/west-1", "b": "east/east-2" }));
}

#[test]
fn a_quorum_does_not_take_back_a_bad_node_from_a_weaker_workload() {
    let lab = Lab::new(
        "costs.local_move = 0
        demand.all.nodes = [3]
        [[site]]
        name = 'east'
        nodes = 3
        policy.preempt_local = true
        workload = [{ name = 'filler', demand = 'all' }, { name = 'job', priority = 9, quorum = { tasks = ['a'], compute = 10, node.free = 0.5, credit = 1, noise = 0, disturbances = [{ step = 1, node = 'east/east-1', free = 0.1 }, { step = 1, node = 'east/east-3', free = 0.1 }] } }]",
    );
    let run = lab.json("validate --duration 900 --speedup 200 --max-events 100000");
    let used = column(&run["jobs"]["east/job"]["placements"], "nodes");
    assert_eq!((used.last(), used.len() <= 3), (Some(&json!(["east/east-2"])), true), "{used:?}");
}

#[test]
fn an_elastic_pool_creates_and_destroys_its_nodes_up_to_its_maximum() {
    let lab = Lab::new(
        "[[site]]
        name = 'east'
        elastic = { max = 2, price = '1/h' }
        hooks = { create = 'echo +$SUBLET_NODE >> log', assign = 'echo =$SUBLET_NODE >> log', destroy = 'echo -$SUBLET_NODE >> log' }
        daemon.parallel_hooks = 1
        workload = [{ name = 'shop' }]",
    );
    let east = lab.site("east", "");
    let nodes = |field| column(&lab.status(&east)["nodes"], field);
    assert_eq!(nodes("state"), ["absent"; 2]);
    assert_eq!(lab.tell(&east, "demand shop 3")["status"]["short"], 1);
    eventually("both are ready", || nodes("ready") == [true; 2]);
    lab.tell(&east, "demand shop 1");
    eventually("one is gone", || nodes("state") == ["held", "absent"]);
    assert_eq!(lab.read("log"), "+east-1\n+east-2\n=east-1\n=east-2\n-east-2\n");
}

#[test]
fn a_live_job_leaves_a_loaded_node_and_a_slow_link_and_finishes_sooner() {
    let job = "site.daejeon.workload.heart.quorum";
    let short = QUORUM.replace("step = 50", "step = 5").replace("step = 100", "step = 20");
    let run = Lab::new(&short)
        .json(&format!("validate --set {job}.steps=40 --duration 2400 --speedup 300"));
    let run = &run["jobs"]["daejeon/heart"];
    let used = column(&run["placements"], "nodes");
    assert_eq!(
        used[..3],
        [
            json!(["daejeon/s1", "daejeon/s2", "seoul/s3"]),
            json!(["seoul/s4", "daejeon/s2", "seoul/s3"]),
            json!(["seoul/s4", "daejeon/s2", "urbana/s5"])
        ]
    );
    assert!(
        run["finished_after"].as_f64().unwrap()
            < run["without_reconfiguration"]["finished_after"].as_f64().unwrap(),
        "{run}"
    );
}

#[test]
fn a_live_queue_runs_the_jobs_that_the_simulator_does() {
    let run = Lab::new(include_str!("../../scenarios/queue.toml"))
        .json("validate --duration 2400 --speedup 200 --precision 0.2 --max-events 100000");
    let [measured, replayed] = ["measured", "replayed"]
        .map(|kind| run[kind]["workloads"]["campus/grid"]["queue"]["run"].as_f64().unwrap());
    assert!((measured / replayed - 1.0).abs() < 0.15, "{measured} against {replayed}");
    assert!(
        run["queues"]["campus/grid"]["utility"].as_f64()
            <= run["queues"]["campus/grid"]["best_plan"]["utility"].as_f64()
    );
}
