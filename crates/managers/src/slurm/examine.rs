//! Whether a Slurm cluster is set up to lend and to borrow.

use std::collections::BTreeMap;

use sublet_proto::v1::Finding;

use super::nodes::Node;
use super::{Slurm, guest_partition};
use crate::Scope;
use crate::findings::{FAILED, WARNING, finding, required, some_of};

/// The first release with dynamic nodes.
const OLDEST: &str = "22.05";

pub(super) async fn examine(slurm: &Slurm, scope: &Scope) -> Vec<Finding> {
    let asked = async {
        let partitions =
            slurm.run("scontrol", &["--oneliner", "--all", "show", "partition"]).await?;
        Ok::<_, String>((slurm.settings().await?, slurm.nodes(None).await?, partitions))
    };
    let (settings, nodes, partitions) = match asked.await {
        Ok(answers) => answers,
        Err(fault) => return vec![finding("cluster", FAILED, fault)],
    };
    let setting = |key: &str| settings.get(key).map_or("", String::as_str);
    let version = match setting("SLURM_VERSION") {
        version if version >= OLDEST => Ok(format!("Slurm {version}")),
        version => Err(format!("Slurm {version} has no dynamic nodes; they came with {OLDEST}")),
    };
    // The controller looks at who asks before it looks for the node.
    let rights = match slurm.update("sublet.probe", &["State=UNDRAIN"]).await {
        Err(refusal) if !refusal.contains("Invalid node name") => Err(format!(
            "{refusal}; run the daemon as root, as SlurmUser or as a Slurm administrator"
        )),
        _ => Ok("this user may change nodes".into()),
    };
    let mut all = vec![required("versions", version), required("rights", rights)];
    all.push(required("nodes", own_nodes(scope, &nodes)));
    all.push(required("partitions", guest_partitions(scope, &partitions)));
    all.extend(unread_partitions(scope, &partitions));
    if scope.lenders.is_empty() {
        return all;
    }
    let own = nodes.values().filter(|node| !node.state().is_borrowed).count();
    let room = match setting("MaxNodeCount").parse::<usize>().unwrap_or(0).saturating_sub(own) {
        _ if setting("SelectType") != "select/cons_tres" => {
            Err("borrowed nodes need SelectType=select/cons_tres".into())
        }
        0 => Err(format!("there is no room for a borrowed node; raise MaxNodeCount above {own}")),
        room => Ok(format!("there is room for {room} borrowed nodes")),
    };
    all.push(required("settings", room));
    let warnings = [
        (
            setting("JobRequeue") != "1",
            "JobRequeue is off, so only jobs submitted with --requeue run elsewhere",
        ),
        (
            setting("EnforcePartLimits") != "NO",
            "EnforcePartLimits is on, so Slurm may refuse to offer a job to borrowed nodes",
        ),
    ];
    all.extend(warnings.into_iter().filter(|it| it.0).map(|it| finding("settings", WARNING, it.1)));
    all
}

fn own_nodes(scope: &Scope, nodes: &BTreeMap<String, Node>) -> Result<String, String> {
    match Vec::from_iter(scope.nodes.iter().filter(|name| !nodes.contains_key(*name))) {
        missing if missing.is_empty() => Ok(format!("Slurm knows all {}", scope.nodes.len())),
        missing => Err(format!(
            "Slurm has {} in no partition, or as FUTURE; correct `nodes`",
            some_of(missing)
        )),
    }
}

fn names<'a>(partitions: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    partitions.filter_map(|line| line.strip_prefix("PartitionName=")?.split(' ').next()).collect()
}

fn unread_partitions(scope: &Scope, printed: &str) -> Option<Finding> {
    let (mut unread, workloads) =
        (names(printed.lines()), || scope.workloads.iter().chain(&scope.other_workloads));
    unread.retain(|name| {
        !workloads().any(|own| own == name || name.starts_with(&guest_partition(own, "")))
    });
    let words = |names| {
        format!(
            "jobs that wait in {names} neither borrow nor bring a node home; add a workload of each name"
        )
    };
    (!unread.is_empty()).then(|| finding("partitions", WARNING, words(some_of(unread))))
}

fn guest_partitions(scope: &Scope, printed: &str) -> Result<String, String> {
    let line_of = |name: &str| {
        printed.lines().find(|line| line.starts_with(&format!("PartitionName={name} ")))
    };
    let open = names(printed.lines().filter(|line| line.contains(" NodeSets=ALL ")));
    if !scope.lenders.is_empty() && !open.is_empty() {
        return Err(format!(
            "Nodes=ALL in {} would let any job onto borrowed nodes; list the cluster's own",
            some_of(open)
        ));
    }
    let mut lacking = Vec::new();
    for workload in &scope.workloads {
        line_of(workload).ok_or(format!("the workload {workload} has no partition of its name"))?;
        let names = scope.lenders.iter().map(|lender| guest_partition(workload, lender));
        let has_its_set =
            |name: &String| line_of(name).is_some_and(|line| line.contains(" NodeSets="));
        lacking.extend(names.filter(|name| !has_its_set(name)));
    }
    match lacking.first() {
        None => Ok("each workload has its own, and one for each lender".into()),
        Some(name) => Err(format!(
            "slurm.conf lacks {}; add lines such as `NodeSet={name} Feature={name}` and `PartitionName={name} Nodes={name}`",
            some_of(&lacking)
        )),
    }
}

#[test]
fn every_partition_is_examined_and_not_only_those_of_workloads() {
    let (workloads, lenders) = (vec!["batch".into()], vec!["west".into()]);
    let scope = Scope { workloads, lenders, ..Scope::default() };
    let sound = "PartitionName=batch Nodes=e1 \nPartitionName=batch.west NodeSets=batch.west \n";
    assert!(guest_partitions(&scope, sound).is_ok() && unread_partitions(&scope, sound).is_none());
    let open = format!("{sound}PartitionName=debug NodeSets=ALL Nodes=e1");
    assert!(guest_partitions(&scope, &open).unwrap_err().contains("in debug"));
    assert!(unread_partitions(&scope, &open).unwrap().detail.contains("wait in debug neither"));
}
