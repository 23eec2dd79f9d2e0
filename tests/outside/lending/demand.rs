//! What each kind of waiting job adds to a site's demand, on a real controller.

use std::time::Instant;

use super::slurm::{Cluster, Tidy};
use crate::lab::{Daemon, Lab};

const SCENARIO: &str = r#"
[[site]]
name = "east"
nodes = ["e1", "e2", "e3"]
daemon.poll_every = 0.2
driver = { kind = "slurm", config = "guests/east/slurm.conf" }
workload = [{ name = "batch" }, { name = "debug" }]
"#;
/// Only e1 runs. The second is reserved, and the third is yet to be bought.
const NODES: &str = "CPUs=4 RealMemory=4000
NodeName=e2 NodeAddr=127.0.0.1 NodeHostname=e2 Port=1 CPUs=4 RealMemory=4000 State=DOWN
NodeName=e3 CPUs=4 RealMemory=4000 State=FUTURE
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
Licenses=solver:2
MaxArraySize=200000
MaxJobCount=300000
PartitionName=batch Nodes=e[1-3] Default=YES
PartitionName=debug Nodes=e[1-3]";

struct Full<'a> {
    lab: &'a Lab,
    site: Daemon,
    cluster: Cluster,
    _tidy: Tidy<'a>,
}

impl<'a> Full<'a> {
    /// One job has all of the one node that runs.
    fn start(lab: &'a Lab) -> Self {
        let (_tidy, cluster) = (Tidy(lab), Cluster::start(lab, "east", 1, NODES));
        lab.sh(&cluster.with(
            "sbatch -n4 -J full -o /dev/null --wrap 'while [ -e sublet.toml ]; do sleep 0.2; done'",
        ));
        lab.await_output(&cluster.with("squeue -h -o %T"), "RUNNING");
        Self { lab, site: lab.site("east", "--observe-only"), cluster, _tidy }
    }

    fn slurm(&self, line: &str) {
        self.lab.sh(&self
            .cluster
            .with(&format!("s() {{ sbatch -o /dev/null --wrap true \"$@\"; }}; {line}")));
    }

    #[track_caller]
    fn await_demand(&self, nodes: u32) {
        let all = format!(
            "$SUBLET status --site {} --json | jq '[.workloads[].demand] | add'",
            self.site.address
        );
        self.lab.await_output(&all, &nodes.to_string());
    }
}

#[test]
fn only_jobs_that_a_node_could_start_count_and_each_for_what_it_takes() {
    let lab = Lab::new(SCENARIO);
    let east = Full::start(&lab);
    east.slurm("scontrol create reservation Reservation=later StartTime=now+1hour Duration=60 Users=root Nodes=e1 Flags=ignore_jobs");
    let cases = [
        ("s -n2; s -n2; s -n1", 2),
        ("s -n4 --array=1-50%3", 3),
        ("s -n4 --array=1-50", 50),
        ("s -n4 -L solver --array=1-9", 2),
        ("s -n4 -L solver:2; s -n4 -L solver", 1),
        ("s -n4 --reservation later", 0),
        ("s -n4 --hold", 0),
        ("s -n4 --begin now+1day", 0),
        ("s -n4 --dependency afterok:1", 0),
        ("s -N9", 0),
        ("s -n4 -p batch,debug", 1),
        ("s --exclusive; s --exclusive", 2),
        ("s --mem 0; s --mem 4000", 2),
        ("s --mem 2000; s --mem 2000; s --mem 2000", 2),
        ("s -n4 --mem-per-cpu 2000", 2),
        ("s -c3; s -c3; s -c3; s -c3", 4),
    ];
    for (jobs, nodes) in cases {
        println!("{jobs}");
        // A last job, which asks for more than any case, shows that a survey has seen the others.
        east.slurm(&format!("{jobs}; s -n4 --array=1-100 --nice=100"));
        east.await_demand(101 + nodes);
        east.slurm("scancel -t pending -u root");
        east.await_demand(1);
    }
    let states: Vec<_> = lab.status(&east.site)["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node["state"] == "down")
        .collect();
    assert_eq!(states, [false, true, true]);
    east.slurm("s --array=1-100000");
    east.await_demand(25_001);
}

#[test]
#[ignore = "long; `cargo xtask slurm` runs it"]
fn a_hundred_thousand_jobs_are_counted() {
    let lab = Lab::new(SCENARIO);
    let mut east = Full::start(&lab);
    east.site.kill();
    // A change to a part of an array makes each of those tasks a job of its own.
    for _ in 0..20 {
        east.slurm("scontrol update JobId=$(s --parsable --array=1-5000)_2-5000 Comment=apart");
    }
    assert_eq!(lab.sh(&east.cluster.with("squeue -h -t pending -o %A | wc -l")), "100000");
    let began = Instant::now();
    east.site = lab.serve("site --name east --data anew --observe-only");
    east.await_demand(25_001);
    println!("100,000 waiting jobs were counted in {:.1} s", began.elapsed().as_secs_f64());
}
