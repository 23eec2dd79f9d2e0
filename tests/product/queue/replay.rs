//! Logs that go to brokers: predicted, and played through real ledgers and real daemons.

use serde_json::Value;

use crate::lab::Lab;

/// East's users may run at east alone, and west only lends.
const SCENARIO: &str = "align_traces = 'clock'
costs = { local_move = 0, remote_move = 60 }
policy = { lease = '1h', renew = 'always' }
demand.cms = { trace = 'cms.swf', per_node = 1, scheduler = 'brokers', organisation = 'cms' }
[[site]]
name = 'east'
nodes = 2
agreement = [{ to = 'cms', kind = 'unlimited' }]
workload = [{ name = 'grid', demand = 'cms', jobs = true }]
[[site]]
name = 'north'
nodes = 9
policy.max_lend = 0
agreement = [{ to = 'atlas', kind = 'unlimited' }]
workload = [{ name = 'grid', jobs = true }]
[[site]]
name = 'west'
nodes = 1
";

/// Each job is its submission, its run time and its CPUs.
fn with_log(jobs: impl IntoIterator<Item = [u32; 3]>) -> Lab {
    let line = |(id, [submit, run, cpus]): (usize, [u32; 3])| {
        format!("{} {submit} -1 {run} {cpus} -1 -1 -1 -1 -1 1 1 1 -1 -1 -1 -1 -1\n", id + 1)
    };
    let lab = Lab::new(SCENARIO);
    lab.write("cms.swf", &String::from_iter(jobs.into_iter().enumerate().map(line)));
    lab
}

fn figures(jobs: &Value) -> [f64; 4] {
    ["count", "too_large", "wait_mean", "ran_elsewhere"]
        .map(|field| jobs[field].as_f64().unwrap().round())
}

#[test]
fn a_prediction_borrows_for_jobs_and_keeps_to_the_agreements() {
    // The third waits 60 s for west's node, or 1,000 s alone. The fourth gets the first's CPU, and no agreement fits the fifth.
    let lab = with_log([[0, 1000, 1], [0, 2000, 1], [0, 3000, 1], [0, 500, 1], [10, 10, 3]]);
    let predicted = lab.json("predict --alone");
    assert_eq!(figures(&predicted["jobs"]), [4.0, 1.0, (60.0 + 1000.0) / 4.0, 1.0]);
    assert_eq!(figures(&predicted["jobs_alone"]), [4.0, 1.0, (1000.0 + 2000.0) / 4.0, 0.0]);
    let shared =
        lab.json("predict --set site.north.agreement=[{to='cms',kind='fixed',share=0.34}]");
    assert_eq!(figures(&shared["jobs"])[..2], [5.0, 0.0]);
    lab.fails("predict --set demand.cms.per_node=2", 2, &["machine = { cpu = 2 }"]);
    lab.fails("predict --set demand.cms.order=fair-share", 2, &["own queue"]);
    lab.fails("validate --slurm", 2, &["no brokers"]);
}

#[test]
fn the_node_that_goes_back_is_the_one_that_would_come_last() {
    // Zed's node is asked for at 0 s and west's at 30 s. When a job ends at 40 s, the fourth needs only the first of them.
    let lab = with_log([[0, 40, 1], [0, 900, 1], [0, 900, 1], [30, 900, 1]]);
    let lenders = "[[site]]\nname = 'zed'\nnodes = 2\npolicy.max_lend = 1\n";
    lab.write("sublet.toml", &format!("{SCENARIO}{lenders}"));
    let run = lab.json("validate --virtual");
    for side in ["predicted", "measured"] {
        assert_eq!(run[side]["jobs"]["wait_mean"].as_f64(), Some((40.0 + 30.0) / 4.0), "{side}");
    }
}

#[test]
fn real_ledgers_and_real_brokers_give_the_predicted_waits() {
    let lab = with_log((0..24).map(|job| [job * 37, 600 + 131 * (job % 7), 1]));
    for how in ["--virtual", "--speedup 400"] {
        let run = lab.json(&format!("validate {how}"));
        let [predicted, measured] =
            ["predicted", "measured"].map(|side| figures(&run[side]["jobs"]));
        assert!(
            measured[0] == 24.0
                && measured[3] > 0.0
                && (measured[2] / predicted[2] - 1.0).abs() < 0.05,
            "{run}"
        );
    }
}

#[test]
fn a_grid_of_real_sites_places_on_borrowed_nodes_what_emulated_ones_would_refuse() {
    let lab = Lab::new(
        "costs = { local_move = 0, remote_move = 0 }
        grid = { clients = 2, job_time = '1h', brokers = 1, organisations = 1 }
        [[site]]
        name = 'east'
        nodes = 4
        agreement = [{ to = 'cms', kind = 'unlimited' }]
        workload = [{ name = 'grid', jobs = true }]
        [[site]]
        name = 'west'
        nodes = 8",
    );
    let counts = |more: &str| {
        let run = lab.json(&format!("grid --duration 20 --speedup 10 {more}"));
        ["jobs", "placed", "started_twice", "lost"].map(|field| run[field].as_u64().unwrap())
    };
    assert_eq!((counts(""), counts("--real-sites")), ([40, 4, 0, 0], [40, 12, 0, 0]));
}
