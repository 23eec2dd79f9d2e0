//! The ledger as `SiteService` shows it.

use sublet_ledger::{Decision, Holder, Ledger, Micros, Name, WorkloadView, seconds};
use sublet_proto::{message, v1};

use super::wire::Wire;
use crate::site::SiteOptions;
use crate::site::commit::audit::Entry;

pub(super) fn full_name(site: &str, workload: &str) -> String {
    format!("{site}/{workload}")
}

pub(super) fn workload(view: &WorkloadView) -> v1::WorkloadStatus {
    message!(v1::WorkloadStatus {
        demand: view.demand.unwrap_or(0),
        local: view.local,
        borrowed: view.borrowed,
        short: view.short,
        reported: view.demand.is_some(),
        pool: view.pool.to_string(),
        priority: view.priority,
        tasks: view.tasks.clone(),
    })
}

pub(super) fn status(
    ledger: &Ledger,
    omit_nodes: bool,
    options: &SiteOptions,
) -> v1::GetStatusResponse {
    let site = ledger.site();
    let nodes = ledger.nodes().take_while(|_| !omit_nodes).map(|node| {
        message!(v1::NodeStatus {
            name: node.name.to_string(),
            pool: node.pool.to_string(),
            state: node.state().to_owned(),
            holder: node.user(&site.name).map(|user| full_name(&user.site, &user.workload)),
            token: node.token,
            ready: node.ready,
            fault: node.quarantine.clone(),
        })
    });
    let pools = ledger.lendable().map(|(name, spare)| {
        let lendable = *spare.as_ref().unwrap_or(&0);
        (name.to_string(), message!(v1::PoolStatus { lendable, refusal: spare.err().write() }))
    });
    let peers = ledger.peers().map(|peer| {
        let address = peer.address.unwrap_or_default().to_string();
        let (connected, lendable) = (peer.connected, peer.lendable);
        (peer.name.to_string(), message!(v1::PeerStatus { address, connected, lendable }))
    });
    let workloads = ledger.workloads().map(|it| (full_name(&site.name, &it.name), workload(&it)));
    message!(v1::GetStatusResponse {
        site: site.name.to_string(),
        workloads: workloads.collect(),
        nodes: nodes.collect(),
        pools: pools.collect(),
        peers: peers.collect(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        config_version: site.config_version,
        drained: site.drained,
        observe_only: site.observing,
        testbed: options.testbed,
        market: options.market.as_ref().map(ToString::to_string),
        bids: options.bids,
        speedup: site.speedup,
    })
}

pub(super) fn shortage(ledger: &Ledger, name: &Name) -> v1::ExplainShortageResponse {
    let reasons = ledger.why(name).into_iter().map(|why| {
        let (rule, detail) = (why.reason.rule.to_string(), why.reason.detail.to_string());
        message!(v1::Hindrance { site: why.site.to_string(), rule, detail })
    });
    message!(v1::ExplainShortageResponse {
        workload: full_name(&ledger.site().name, name),
        status: ledger.workload(name).as_ref().map(workload),
        reasons: reasons.collect(),
        notes: ledger.sizing_notes(name),
    })
}

pub(super) fn assignments(ledger: &Ledger, only: Option<&Name>) -> Vec<v1::Assignment> {
    let (site, chosen) = (&ledger.site().name, |name: &Name| only.is_none_or(|only| only == name));
    let home = ledger.nodes().filter_map(|node| match &node.holder {
        Some(Holder::Home(workload)) if chosen(workload) => Some(message!(v1::Assignment {
            workload: full_name(site, workload),
            owner: site.to_string(),
            node: node.name.to_string(),
            pool: node.pool.to_string(),
            token: node.token,
            ready: node.ready,
            address: ledger.address(node).to_string(),
            attributes: (*ledger.attributes(node)).clone(),
        })),
        _ => None,
    });
    let held = ledger.borrowed().filter(|lease| lease.leaving.is_none() && chosen(&lease.workload));
    let borrowed = held.map(|lease| {
        message!(v1::Assignment {
            workload: full_name(site, &lease.workload),
            owner: lease.lender.to_string(),
            node: lease.node.to_string(),
            pool: lease.pool.to_string(),
            token: lease.token,
            ready: lease.is_usable(ledger.now()),
            address: lease.address.to_string(),
            attributes: (*lease.attributes).clone(),
        })
    });
    home.chain(borrowed).collect()
}

/// Each with the end of its term, which changes only when it is renewed.
pub(super) fn leases(ledger: &Ledger) -> Vec<(v1::Lease, Micros)> {
    let site = &ledger.site().name;
    let lent = ledger.lent().filter_map(|node| {
        let lease = node.lease()?;
        let state = match node.guest() {
            None => "recalled",
            Some(_) if node.ready => "active",
            Some(_) => "preparing",
        };
        let view = message!(v1::Lease {
            owner: site.to_string(),
            node: node.name.to_string(),
            pool: node.pool.to_string(),
            holder: full_name(&lease.site, &lease.workload),
            token: lease.token,
            state: state.to_owned(),
        });
        Some((view, lease.term_end))
    });
    let borrowed = ledger.borrowed().map(|lease| {
        let state = match lease.leaving {
            Some(_) => "returning",
            None if lease.suspended => "suspended",
            None if lease.is_usable(ledger.now()) => "active",
            None => "preparing",
        };
        let view = message!(v1::Lease {
            owner: lease.lender.to_string(),
            node: lease.node.to_string(),
            pool: lease.pool.to_string(),
            holder: full_name(site, &lease.workload),
            token: lease.token,
            state: state.to_owned(),
        });
        (view, lease.renew_at)
    });
    lent.chain(borrowed).collect()
}

pub(super) fn with_time_left(leases: Vec<(v1::Lease, Micros)>, now: Micros) -> Vec<v1::Lease> {
    let timed = |(mut lease, end): (v1::Lease, Micros)| {
        lease.seconds_left = seconds(end.saturating_sub(now));
        lease
    };
    leases.into_iter().map(timed).collect()
}

pub(super) fn accounts(ledger: &Ledger) -> v1::GetAccountsResponse {
    let site = ledger.site();
    let workloads = ledger.workload_accounts().map(|account| {
        message!(v1::WorkloadAccount {
            workload: full_name(&site.name, &account.workload),
            short_node_seconds: account.short_seconds,
            extra_cost: account.extra_cost,
            borrowed_node_seconds: account.borrowed_seconds,
        })
    });
    let holders = ledger.holder_accounts().map(|account| {
        message!(v1::HolderAccount {
            workload: full_name(&account.site, &account.workload),
            pool: account.pool.to_string(),
            node_seconds: account.node_seconds,
            moves: account.moves,
            moves_ended: account.moves_ended,
            move_seconds: account.move_seconds,
        })
    });
    let peers = ledger.peer_accounts().into_iter().map(|account| {
        message!(v1::PeerAccount {
            peer: account.peer.to_string(),
            pool: account.pool.to_string(),
            lent_node_seconds: account.lent_seconds,
            borrowed_node_seconds: account.borrowed_seconds,
            counted_node_seconds: account.counted_seconds,
        })
    });
    message!(v1::GetAccountsResponse {
        site: site.name.to_string(),
        clock_seconds: seconds(ledger.now()),
        speedup: site.speedup,
        workloads: workloads.collect(),
        holders: holders.collect(),
        peers: peers.collect(),
    })
}

pub(super) fn decision(
    Decision { action, node, workload, peer, token, reason }: Decision,
) -> v1::Decision {
    let [node, peer] = [node, peer].map(|name| name.as_deref().map(str::to_owned));
    message!(v1::Decision { action, node, workload, peer, token, reason })
}

pub(super) fn entry(entry: Entry) -> v1::Decision {
    let mut view = decision(entry.decision);
    (view.sequence, view.time) = (entry.sequence, format!("{:.3}", entry.time));
    (view.trace, view.caller) = (entry.trace, entry.caller);
    view
}
