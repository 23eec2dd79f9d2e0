//! The jobs that have ended, which `squeue` lists for `MinJobAge`.

use sublet_batch::cpus_taken;
use sublet_proto::{message, v1};
use sublet_scenario::expand_host_list;

use super::jobs::{amount, seconds};
use super::nodes::Node;
use crate::Scope;

pub(super) const FORMAT: &str = "--Format=JobID:|,UserID:|,Partition:|,SubmitTime:|,StartTime:|,EndTime:|,TimeLimit:|,NumCPUs:|,tres-alloc:|,NodeList:|";

/// `size` is that of one of the pool's nodes. A job that was cancelled while it waited has no nodes.
pub(super) fn read(printed: &str, scope: &Scope, size: &Node) -> Vec<v1::EndedJob> {
    let job = |line: &str| {
        let fields: Vec<&str> = line.split('|').map(str::trim).collect();
        let [id, user, partition, submitted, started, ended, limit, cpus, resources, hosts, ..] =
            fields[..]
        else {
            return None;
        };
        let host = expand_host_list(hosts).ok()?.into_iter().next()?;
        // On a borrowed node its partition is WORKLOAD.LENDER.
        let queue = partition.split('.').next()?;
        let is_stray =
            scope.nodes.contains(&host) && !scope.other_workloads.iter().any(|name| name == queue);
        let named = scope.workloads.iter().find(|name| *name == queue);
        let others = [("mem", size.memory), ("gres/gpu", size.gpus)];
        let others = others.map(|(name, whole)| {
            (amount(resources, name), Some(whole).filter(|whole| *whole > 0.0))
        });
        Some(message!(v1::EndedJob {
            workload: named.or(scope.workloads.first().filter(|_| is_stray))?.clone(),
            id: id.into(),
            user: user.parse().unwrap_or(0),
            partition: queue.into(),
            submitted: submitted.parse().ok()?,
            started: started.parse().ok()?,
            ended: ended.parse().ok()?,
            time_limit: Some(seconds(limit)).filter(|limit| limit.is_finite()).unwrap_or(0.0)
                as u64,
            cpus: cpus_taken(cpus.parse().ok()?, others, size.cpus),
            node_cpus: size.cpus,
        }))
    };
    printed.lines().filter_map(job).collect()
}

#[test]
fn a_job_counts_for_its_workload_wherever_it_ran_and_by_its_greatest_share() {
    let scope = Scope {
        nodes: ["n1".into()].into(),
        workloads: vec!["batch".into(), "web".into()],
        other_workloads: vec!["gpu".into()],
        ..Scope::default()
    };
    let printed = "1|7|web.west|10|20|30|1:00|2|cpu=2,mem=1G|west.w1|
        2|7|debug|10|20|30|UNLIMITED|1|cpu=1,mem=4G|n1|
        3|7|batch|10|30|30|1:00|1|cpu=1||
        4|7|gpu|10|20|30|1:00|1|cpu=1|g1|";
    let mut size = Node::default();
    (size.cpus, size.memory) = (8, 8192.0);
    let found = read(printed, &scope, &size);
    let found = Vec::from_iter(
        found.iter().map(|job| (&*job.id, &*job.workload, job.cpus, job.time_limit)),
    );
    assert_eq!(found, [("1", "web", 2, 60), ("2", "batch", 4, 0)]);
}
