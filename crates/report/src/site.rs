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
    let rows = all.map(|(name, workload)| {
        let demand =
            if workload.reported { Cell::from(workload.demand) } else { "unreported".into() };
        row![
            name,
            &workload.pool,
            workload.priority,
            demand,
            workload.local,
            workload.borrowed,
            workload.short
        ]
    });
    let header = ["workload", "pool", "priority", "demand", "local", "borrowed", "short"];
    Table::new("workloads", "Workloads", &header, rows)
}

fn modes(status: &v1::GetStatusResponse) -> Vec<String> {
    let testbed = format!("a testbed at a speed-up of {}", status.speedup);
    let drained =
        status.drain_reason.as_ref().map_or("drained".into(), |why| format!("drained ({why})"));
    let modes = [
        (status.drained, drained),
        (status.observe_only, "only observing".into()),
        (status.testbed, testbed),
        (!status.outages.is_empty(), "a hook is failing".into()),
        (!status.awaited_peers.is_empty(), "waiting for peers".into()),
    ];
    modes.into_iter().filter(|(on, _)| *on).map(|(_, mode)| mode).collect()
}

/// What is wrong at the site, and what to do about it.
fn alerts(status: &v1::GetStatusResponse) -> Vec<String> {
    let outages = status.outages.iter().map(|outage| {
        let whom = outage.workload.as_ref().map(|name| format!(" for {name}")).unwrap_or_default();
        format!(
            "OUTAGE in the pool {}: on node after node{whom}, {}. No more nodes are quarantined for it.",
            outage.pool, outage.fault
        )
    });
    let awaited = (!status.awaited_peers.is_empty()).then(|| {
        format!(
            "The data folder is new or restored, and these peers have yet to say which nodes they hold: {}. \
             If one is gone for good, use `sublet forget`.",
            status.awaited_peers.join(", ")
        )
    });
    outages.chain(awaited).collect()
}

pub fn status(status: &v1::GetStatusResponse) -> Report {
    let brief = status.nodes.len() > MOST_NODES;
    let listed = status.nodes.iter().filter(|node| {
        !brief || !["idle", "held", "absent"].contains(&&*node.state) || node.fault.is_some()
    });
    let nodes = listed.map(|node| {
        let ready = node.holder.is_some().then(|| yes_or_no(node.ready));
        row![
            &node.name,
            &node.pool,
            &node.state,
            node.holder.as_ref(),
            ready,
            node.token,
            node.fault.as_ref(),
            node.drain_reason.as_ref()
        ]
    });
    let pools = status.pools.iter().map(|(name, pool)| {
        let count = |chosen: &dyn Fn(&v1::NodeStatus) -> bool| {
            status.nodes.iter().filter(|node| node.pool == *name && chosen(node)).count() as u64
        };
        let (idle, lent) = (
            count(&|node| ["idle", "absent"].contains(&&*node.state)),
            count(&|node| is_lent(status, node)),
        );
        row![
            name,
            count(&|_| true),
            idle,
            lent,
            pool.lendable,
            pool.refusal.as_ref().map(|refusal| &refusal.detail)
        ]
    });
    let peers = status
        .peers
        .iter()
        .map(|(name, peer)| row![name, &peer.address, yes_or_no(peer.connected), peer.lendable]);
    let version = format!("scenario version {}", status.config_version);
    let caption = if brief { "Nodes that need attention (--json lists all)" } else { "Nodes" };
    Report {
        title: format!(
            "Site {}: {}",
            status.site,
            [vec![version], modes(status)].concat().join(", ")
        ),
        about: alerts(status),
        tables: vec![
            workloads(status.workloads.iter()),
            Table::new(
                "tasks",
                "Tasks",
                &["workload", "task", "node"],
                status.workloads.iter().flat_map(|(name, workload)| {
                    workload.tasks.iter().map(move |(task, node)| row![name, task, node])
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
                &["node", "pool", "state", "holder", "ready", "token", "fault", "drained for"],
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
        let sum = |figure: fn(&v1::WorkloadStatus) -> u32| {
            status
                .map(|status| status.workloads.values().map(|w| u64::from(figure(w))).sum::<u64>())
        };
        let (all, idle) = (nodes(|_, _| true), nodes(|_, node| node.state == "idle"));
        let note = (!note.is_empty()).then_some(note);
        row![
            &member.name,
            &member.address,
            all,
            idle,
            nodes(is_lent),
            sum(|workload| workload.borrowed),
            sum(|workload| workload.short),
            note
        ]
    });
    let header = ["site", "address", "nodes", "idle", "lent", "borrowed", "short", "note"];
    let statuses = members.iter().flat_map(|(_, status)| status);
    Report {
        title: format!("The registry has {}.", counted(members.len(), "site")),
        tables: vec![
            Table::new("sites", "Sites", &header, sites).tidy(),
            workloads(statuses.flat_map(|status| &status.workloads)),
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
    let tasks = status.iter().flat_map(|status| &status.tasks).map(|(task, node)| row![task, node]);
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
    let rows = reply.reasons.iter().map(|reason| row![&reason.site, &reason.rule, &reason.detail]);
    Report {
        about: reply.notes.iter().map(|note| format!("- {note}")).collect(),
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
    let rows = assignments.iter().map(|held| {
        row![
            &held.workload,
            &held.owner,
            &held.node,
            &held.address,
            yes_or_no(held.ready),
            held.token
        ]
    });
    let header = ["workload", "owner", "node", "address", "ready", "token"];
    listing(Table::new("assignments", "Assignments", &header, rows), "No node is held.")
}

pub fn leases(leases: &[v1::Lease]) -> Report {
    let rows = leases.iter().map(|lease| {
        row![
            &lease.owner,
            &lease.node,
            &lease.pool,
            &lease.holder,
            &lease.state,
            lease.token,
            format_seconds(lease.seconds_left.round()),
            format_seconds(lease.notice_seconds.round()),
            format_seconds(lease.seconds_until_gone.round())
        ]
    });
    let header =
        ["owner", "node", "pool", "holder", "state", "token", "term ends in", "notice", "gone in"];
    listing(Table::new("leases", "Leases", &header, rows), "There are no leases.")
}

pub fn node_hours(accounts: &v1::GetAccountsResponse) -> Table {
    let rows = accounts.peers.iter().map(|account| {
        let [lent, borrowed, counted] = [
            account.lent_node_seconds,
            account.borrowed_node_seconds,
            account.counted_node_seconds,
        ]
        .map(|seconds| seconds / 3600.0);
        row![&accounts.site, &account.peer, &account.pool, lent, borrowed, counted]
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
    let rows = decisions.iter().map(|decision| {
        let (sequence, time) =
            (decision.sequence > 0).then_some((decision.sequence, &decision.time)).unzip();
        let (node, workload, peer) =
            (decision.node.as_ref(), decision.workload.as_ref(), decision.peer.as_ref());
        row![
            sequence,
            time,
            &decision.action,
            node,
            workload,
            peer,
            decision.token,
            decision.caller.as_ref(),
            &decision.reason
        ]
    });
    let header =
        ["line", "time", "action", "node", "workload", "peer", "token", "caller", "reason"];
    Table::new("decisions", caption, &header, rows).tidy()
}

pub fn decisions(decisions: &[v1::Decision]) -> Report {
    listing(decision_table("Decisions", decisions), "The audit log has no such lines.")
}
