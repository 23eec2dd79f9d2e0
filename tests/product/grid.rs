//! `sublet grid`: real brokers and registries over emulated sites.

use serde_json::json;

use crate::lab::Lab;

const GRID: &str = "agreement = [{ to = '*', kind = 'unlimited' }]
grid = { sites = 20, nodes = 2000, skew = 0.5, clients = 12, job_time = 20, brokers = 4 }";

#[test]
fn a_killed_broker_and_registry_cost_no_job() {
    let lab = Lab::new(GRID);
    let run = lab.json(
        "grid --duration 60 --speedup 20 --kill-registry 10 --kill-broker 20 --report run.html",
    );
    let counts = ["jobs", "placed", "started_twice", "lost"].map(|field| run[field].clone());
    assert_eq!(counts, [720, 720, 0, 0]);
    assert_eq!((&run["handled"]["requests"], &run["failover"]["moved"]), (&json!(720), &json!(3)));
    assert!(
        run["brokers"].as_object().unwrap().values().all(|broker| broker["clients"] == 3),
        "{run}"
    );
    assert_eq!(lab.read("run.html").matches("<svg").count(), 4);
}

#[test]
fn with_no_broker_left_clients_fall_back_and_the_result_says_so() {
    let run = Lab::new(GRID).json("grid --brokers 1 --duration 40 --speedup 20 --kill-broker 20");
    assert_eq!((&run["placed"], &run["all"]["requests"]), (&json!(480), &json!(480)));
    assert!(run["handled"]["requests"].as_u64() < Some(400), "{run}");
}

#[test]
fn brokers_that_hear_nothing_of_each_other_are_less_accurate() {
    let lab = Lab::new(GRID);
    let accuracy = |more: &str| {
        let run =
            lab.json(&format!("grid --duration 100 --speedup 25 --set grid.job_time=1h {more}"));
        run["accuracy"].as_f64().unwrap()
    };
    let (relayed, deaf) = (accuracy("--connectivity 0.25"), accuracy("--direct"));
    assert!(relayed > deaf + 0.1, "{relayed} and {deaf}");
}

#[test]
fn each_job_of_a_trace_is_placed_or_counted_under_a_reason() {
    let lab = Lab::new(&GRID.replace("'*'", "'group-1'"));
    let line = |[time, run, cpus, group]: [i32; 4]| {
        format!("1 {time} 0 {run} {cpus} 0 0 -1 0 0 1 1 {group} 0 0 0 0 0\n")
    };
    let jobs = [[0, 5, 1, 1], [1, 5, 1, 2], [2, 0, 1, 1], [3, 5, 9000, 1], [4, 5, -1, 1]];
    lab.write("jobs.swf", &jobs.map(line).concat());
    let run = lab.json("grid --jobs jobs.swf --speedup 10 --brokers 1");
    assert_eq!((&run["jobs"], &run["placed"]), (&json!(5), &json!(1)));
    assert_eq!(
        run["unplaced"],
        json!({ "agreement": 1, "no run time": 1, "full": 1, "no CPUs": 1 })
    );
    let shares = ["accuracy", "accepted_at_first_try", "refused_needlessly"];
    assert_eq!(shares.map(|field| run[field].clone()), [1.0, 1.0 / 3.0, 0.0]);
    lab.write("jobs.swf", "1 2 3");
    lab.fails("grid --jobs jobs.swf", 2, &["jobs.swf:1", "3 columns"]);
}

#[test]
fn a_refusal_is_needless_if_the_broker_has_not_heard_that_a_job_ended() {
    let lab = Lab::new(&GRID.replace("sites = 20, nodes = 2000", "sites = 1, nodes = 4"));
    let jobs = "1 0 0 1 4 0 0 -1 0 0 1 1 1 0 0 0 0 0\n2 5 0 1 4 0 0 -1 0 0 1 1 1 0 0 0 0 0\n";
    lab.write("jobs.swf", jobs);
    let run =
        lab.json("grid --jobs jobs.swf --speedup 5 --brokers 1 --direct --set grid.clients=1");
    assert_eq!([&run["accepted_at_first_try"], &run["refused_needlessly"]], [0.5, 1.0], "{run}");
}

#[test]
fn a_broker_with_a_service_time_serves_no_more_than_that_allows() {
    let run = Lab::new(GRID).json("grid --advice-only --duration 42 --speedup 20 --service-time 4");
    let served = run["brokers"].as_object().unwrap().values().map(|it| it["requests"].as_u64());
    assert!(served.into_iter().all(|count| matches!(count, Some(1..=10))), "{run}");
}
