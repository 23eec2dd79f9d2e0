//! What running daemons say.

use sublet_proto::v1;
use sublet_scenario::format_seconds;

use crate::table::{Cell, Table, row};
use crate::{Report, counted};

/// With more, only the nodes that need attention are listed.
const MOST_NODES: usize = 64;

fn yes_or_no(yes: bool) -> &'static str {
    if yes { "yes" } else { "no" }
}

/// Just this table, or these words if it is empty.
fn listing(table: Table, if_empty: &str) -> Report {
    let title = if table.rows.is_empty() { if_empty.to_owned() } else { String::new() };
    Report { title, tables: vec![table], ..Report::default() }
}

fn workloads<'a>(all: impl Iterator<Item = (&'a String, &'a v1::WorkloadStatus)>) -> Table {
    let rows = all.map(|(name, it)| {
        let demand = if it.reported { Cell::from(it.demand) } else { "unreported".into() };
        row![name, &it.pool, it.priority, demand, it.local, it.borrowed, it.short]
    });
    let header = ["workload", "pool", "priority", "demand", "local", "borrowed", "short"];
    Table::new("workloads", "Workloads", &header, rows)
}

fn modes(status: &v1::GetStatusResponse) -> Vec<String> {
    let testbed = format!("a testbed at a speed-up of {}", status.speedup);
    let modes = [
        (status.drained, "drained".into()),
        (status.observe_only, "only observing".into()),
        (status.testbed, testbed),
    ];
    modes.into_iter().filter(|(on, _)| *on).map(|(_, mode)| mode).collect()
}

pub fn status(status: &v1::GetStatusResponse) -> Report {
    let brief = status.nodes.len() > MOST_NODES;
    let listed = status
        .nodes
        .iter()
        .filter(|it| !brief || !["idle", "held", "absent"].contains(&&*it.state));
    let nodes = listed.map(|it| {
        let ready = it.holder.is_some().then(|| yes_or_no(it.ready));
        row![&it.name, &it.pool, &it.state, it.holder.as_ref(), ready, it.token, it.fault.as_ref()]
    });
    let pools = status.pools.iter().map(|(name, pool)| {
        let count = |chosen: &dyn Fn(&v1::NodeStatus) -> bool| {
            status.nodes.iter().filter(|node| node.pool == *name && chosen(node)).count() as u64
        };
        let (idle, lent) = (
            count(&|it| ["idle", "absent"].contains(&&*it.state)),
            count(&|it| is_lent(status, it)),
        );
        row![
            name,
            count(&|_| true),
            idle,
            lent,
            pool.lendable,
            pool.refusal.as_ref().map(|it| &it.detail)
        ]
    });
    let peers = status
        .peers
        .iter()
        .map(|(name, it)| row![name, &it.address, yes_or_no(it.connected), it.lendable]);
    let version = format!("scenario version {}", status.config_version);
    let caption =
        if brief { "Nodes that are neither idle nor held (--json lists all)" } else { "Nodes" };
    Report {
        title: format!(
            "Site {}: {}",
            status.site,
            [vec![version], modes(status)].concat().join(", ")
        ),
        tables: vec![
            workloads(status.workloads.iter()),
            Table::new(
                "tasks",
                "Tasks",
                &["workload", "task", "node"],
                status.workloads.iter().flat_map(|(name, it)| {
                    it.tasks.iter().map(move |(task, node)| row![name, task, node])
                }),
            ),
            Table::new(
                "pools",
                "Pools",
                &["pool", "nodes", "idle", "lent", "lendable", "why not"],
                pools,
            )
            .tidy(),
            Table::new(
                "nodes",
                caption,
                &["node", "pool", "state", "holder", "ready", "token", "fault"],
                nodes,
            )
            .tidy(),
            Table::new("peers", "Peers", &["peer", "address", "heard", "would lend"], peers),
        ],
        ..Report::default()
    }
}

fn is_lent(status: &v1::GetStatusResponse, node: &v1::NodeStatus) -> bool {
    node.holder.as_ref().is_some_and(|holder| !status.workloads.contains_key(holder))
}

/// Each member with its status, or with why that could not be read.
pub fn federation(
    members: &[(v1::Member, Result<v1::GetStatusResponse, String>)],
    brokers: &[v1::Broker],
) -> Report {
    let sites = members.iter().map(|(member, status)| {
        let note = status.as_ref().map_or_else(Clone::clone, |status| modes(status).join(", "));
        let status = status.as_ref().ok();
        let nodes = |chosen: fn(&v1::GetStatusResponse, &v1::NodeStatus) -> bool| {
            status.map(|status| {
                status.nodes.iter().filter(|node| chosen(status, node)).count() as u64
            })
        };
        let sum = |of: fn(&v1::WorkloadStatus) -> u32| {
            status.map(|it| it.workloads.values().map(|w| u64::from(of(w))).sum::<u64>())
        };
        let (all, idle) = (nodes(|_, _| true), nodes(|_, node| node.state == "idle"));
        let note = (!note.is_empty()).then_some(note);
        row![
            &member.name,
            &member.address,
            all,
            idle,
            nodes(is_lent),
            sum(|it| it.borrowed),
            sum(|it| it.short),
            note
        ]
    });
    let header = ["site", "address", "nodes", "idle", "lent", "borrowed", "short", "note"];
    let statuses = members.iter().flat_map(|(_, status)| status);
    Report {
        title: format!("The registry has {}.", counted(members.len(), "site")),
        tables: vec![
            Table::new("sites", "Sites", &header, sites).tidy(),
            workloads(statuses.flat_map(|it| &it.workloads)),
            crate::jobs::brokers(brokers),
        ],
        ..Report::default()
    }
}

fn standing(name: &str, status: Option<&v1::WorkloadStatus>) -> String {
    let Some(v1::WorkloadStatus { demand, local, borrowed, short, reported: true, .. }) = status
    else {
        return format!(
            "{name} has not reported its demand; tell it with `sublet demand`, or for a queue `sublet queue`."
        );
    };
    let short = if *short > 0 { format!("is {short} short") } else { "is not short".into() };
    let needs = counted(*demand as usize, "node");
    format!("{name} needs {needs}, holds {local} at home and {borrowed} elsewhere, and {short}.")
}

/// The answer to a report of a queue or a step.
pub fn sized(name: &str, status: Option<&v1::WorkloadStatus>) -> Report {
    let tasks = status.iter().flat_map(|it| &it.tasks).map(|(task, node)| row![task, node]);
    Report {
        title: standing(name, status),
        tables: vec![Table::new("tasks", "Tasks", &["task", "node"], tasks)],
        ..Report::default()
    }
}

pub fn demand(reply: &v1::SetDemandResponse, dry_run: bool) -> Report {
    let standing = standing(&reply.workload, reply.status.as_ref());
    let mut report = Report { title: standing, ..Report::default() };
    if dry_run {
        report.title = format!("Nothing was changed. With this report, {}", report.title);
        report.tables.push(decision_table("The site would decide", &reply.decisions));
    }
    if reply.status.as_ref().is_some_and(|status| status.short > 0) && !dry_run {
        report
            .about
            .push("Borrowed nodes come a moment later; `sublet why` says if none can.".into());
    }
    report
}

pub fn shortage(reply: &v1::ExplainShortageResponse) -> Report {
    let rows = reply.reasons.iter().map(|it| row![&it.site, &it.rule, &it.detail]);
    Report {
        about: reply.notes.iter().map(|it| format!("- {it}")).collect(),
        title: standing(&reply.workload, reply.status.as_ref()),
        tables: vec![Table::new(
            "reasons",
            "What stands in the way",
            &["site", "rule", "why"],
            rows,
        )],
        ..Report::default()
    }
}

pub fn assignments(assignments: &[v1::Assignment]) -> Report {
    let rows = assignments.iter().map(|it| {
        row![&it.workload, &it.owner, &it.node, &it.address, yes_or_no(it.ready), it.token]
    });
    let header = ["workload", "owner", "node", "address", "ready", "token"];
    listing(Table::new("assignments", "Assignments", &header, rows), "No node is held.")
}

pub fn leases(leases: &[v1::Lease]) -> Report {
    let rows = leases.iter().map(|it| {
        row![
            &it.owner,
            &it.node,
            &it.pool,
            &it.holder,
            &it.state,
            it.token,
            format_seconds(it.seconds_left.round())
        ]
    });
    let header = ["owner", "node", "pool", "holder", "state", "token", "term ends in"];
    listing(Table::new("leases", "Leases", &header, rows), "There are no leases.")
}

pub fn node_hours(accounts: &v1::GetAccountsResponse) -> Table {
    let rows = accounts.peers.iter().map(|it| {
        let [lent, borrowed, counted] =
            [it.lent_node_seconds, it.borrowed_node_seconds, it.counted_node_seconds]
                .map(|it| it / 3600.0);
        row![&accounts.site, &it.peer, &it.pool, lent, borrowed, counted]
    });
    let header =
        ["site", "peer", "pool", "lent node-hours", "borrowed node-hours", "counted node-hours"];
    Table::new(
        "accounts",
        "Borrowed is as the peer states it, and counted as this site saw it",
        &header,
        rows,
    )
}

pub fn accounts(accounts: &v1::GetAccountsResponse) -> Report {
    listing(node_hours(accounts), "Nothing has been lent or borrowed.")
}

fn decision_table(caption: &str, decisions: &[v1::Decision]) -> Table {
    let rows = decisions.iter().map(|it| {
        let (sequence, time) = (it.sequence > 0).then_some((it.sequence, &it.time)).unzip();
        let (node, workload, peer) = (it.node.as_ref(), it.workload.as_ref(), it.peer.as_ref());
        row![
            sequence,
            time,
            &it.action,
            node,
            workload,
            peer,
            it.token,
            it.caller.as_ref(),
            &it.reason
        ]
    });
    let header =
        ["line", "time", "action", "node", "workload", "peer", "token", "caller", "reason"];
    Table::new("decisions", caption, &header, rows).tidy()
}

pub fn decisions(decisions: &[v1::Decision]) -> Report {
    listing(decision_table("Decisions", decisions), "The audit log has no such lines.")
}
