//! The commands that work on files, and start any daemons that they need themselves.

use super::transcript::{check, check_in};

const TWO_SITES: &str = "name = 'Two sites'
demand.web = { nodes = [0, 3], dwell = { exponential = 100 }, weights = [2, 1] }
costs.remote_node = 0.25
policy.lease = { exponential = 600 }
site = [
    { name = 'east', nodes = 2, workload = [{ name = 'shop', demand = 'web', priority = 2 }] },
    { name = 'west', nodes = 1, workload = [{ name = 'mail', demand = 'web' }] },
]";

const SELF_SIZING: &str = "demand.jobs = { nodes = [0, 3], dwell = '10m', weights = [1, 1] }
[[site]]
name = 'east'
nodes = 6
[[site.workload]]
name = 'batch'
demand = 'jobs'
queue = { period = '5m', revenue = 50, penalty = 1, cost = 30, max = 3 }
[[site.workload]]
name = 'solver'
quorum = { tasks = ['a', 'b'], compute = '1m' }";

/// Demand never changes, so a slow machine cannot change what happens.
const STEADY: &str = "demand = { none.nodes = 0, some.nodes = 2 }
costs = { remote_node = 0.25, local_move = 0, remote_move = 0 }
policy.lease = { exponential = '1year' }
grid = { sites = 2, nodes = 1000, clients = 2, brokers = 1 }
agreement = [{ to = '*', kind = 'unlimited' }]
site = [
    { name = 'east', nodes = 0, workload = [{ name = 'shop', demand = 'some' }] },
    { name = 'west', nodes = 1, workload = [{ name = 'mail', demand = 'none' }] },
]";

const LOAD: &str = "time,load\n0,1\n60,4\n120,4\n180,1\n240,1\n300,4\n360,1\n420,1\n";

#[test]
fn commands_that_write_or_check_files() {
    check(TWO_SITES, |transcript| {
        let every_table = include_str!("../../../crates/scenario/tests/scenario/every-table.toml");
        transcript.lab.write("every-table.toml", every_table);
        transcript.lab.write("load.csv", LOAD);
        transcript.show("init new.toml");
        transcript.show("sacct --days 7");
        transcript.show("check every-table.toml");
        let replay =
            "site = [{ name = 's', nodes = 9, workload = [{ name = 'w', demand = 'load' }] }]
            demand.load = { trace = 'load.csv', per_node = 1 }";
        transcript.lab.write("load.csv", &format!("{LOAD}Total,17\n"));
        transcript.lab.write("replay.toml", replay);
        transcript.show("check replay.toml");
        transcript.show("certs registry site/east");
        transcript.show("proto --out protos");
        transcript.show_file("schema");
        transcript.show_file("testbed compose");
    });
}

#[test]
fn predictions_and_studies() {
    check(TWO_SITES, |transcript| {
        transcript.lab.write("sizing.toml", SELF_SIZING);
        transcript.lab.write("load.csv", LOAD);
        transcript.show("predict --alone --sensitivity");
        transcript.show("predict --engine coalesced --check-transitions");
        transcript.show("predict sizing.toml --max-events 5000");
        transcript.show("compare --vary policy.reserve=0,1");
        transcript.show("sweep --vary policy.reserve=0,1 --vary costs.remote_node=0,4");
        transcript.show("advise --vary policy.reclaim=false,true");
        transcript.show("fit load.csv --per-node 1");
    });
}

fn log(jobs: &[[u32; 4]]) -> String {
    let line = |(id, [submit, wait, seconds, cpus]): (u32, &[u32; 4])| {
        format!("{id} {submit} {wait} {seconds} {cpus} -1 -1 -1 -1 -1 1 1 1 -1 -1 -1 -1 -1\n")
    };
    format!("; MaxNodes: 2\n; MaxProcs: 8\n{}", (1..).zip(jobs).map(line).collect::<String>())
}

#[test]
fn waits_from_logs_of_jobs() {
    check_in("jobs", "", |transcript| {
        let east =
            [[0, 0, 9000, 8], [600, 8400, 6000, 4], [20_000, 0, 4000, 8], [21_000, 3000, 3000, 2]];
        transcript.lab.write("east.swf", &log(&east));
        transcript
            .lab
            .write("west.swf", &log(&[[0, 0, 60, 1], [3000, 0, 900, 8], [22_000, 0, 2000, 4]]));
        transcript.show("init new.toml --from east.swf west.swf");
        transcript.lab.run("init jobs.toml --from east.swf west.swf");
        transcript.show("predict jobs.toml --alone");
        transcript.show("calibrate jobs.toml");
        transcript.show("compare jobs.toml --vary policy.reclaim=always,false");
        transcript.show(
            "advise jobs.toml --objective wait --max-kills 0 --vary policy.reclaim=always,false",
        );
    });
}

#[test]
fn plans_auctions_and_economies() {
    let economy = "[economy]
        producers = 4
        consumers = 4
        over_demand_consumers = 16
        days = 2
        day_steps = 48";
    check(economy, |transcript| {
        let bids = r#"{ "capacity": { "cpu": 4 }, "bids": [
            { "bidder": "physics", "bundles": [{ "value": 7.5, "units": { "cpu": 4 } }] },
            { "bidder": "biology", "bundles": [{ "value": 5, "units": { "cpu": 2 } }] }] }"#;
        transcript.lab.write("bids.json", bids);
        transcript.lab.write("arrivals.csv", "jobs\n3\n8\n8\n2\n");
        transcript.show("capacity arrivals.csv --revenue 50 --penalty 1 --cost 30 --max 8");
        transcript.show("auction bids.json --payments vickrey");
        transcript.show("economy");
    });
}

#[test]
fn live_runs() {
    check(STEADY, |transcript| {
        transcript.show_measured("validate --duration 100 --speedup 100");
        transcript
            .show("validate --virtual --duration 1000 --delay 20ms --fault cut:east,west@500+100");
        transcript.show_measured("grid --duration 10 --speedup 20");
    });
}

#[test]
fn a_standing_testbed() {
    /// Takes the testbed down even if a command fails.
    struct Cleanup<'a>(&'a crate::lab::Lab);

    impl Drop for Cleanup<'_> {
        fn drop(&mut self) {
            self.0.run("testbed down");
        }
    }

    check(TWO_SITES, |transcript| {
        let _cleanup = Cleanup(transcript.lab);
        transcript.show("testbed up --processes --port 0");
        transcript.show("testbed status");
        transcript.show("testbed break kill west");
        transcript.show("testbed mend west");
        transcript.show("testbed down");
    });
}
