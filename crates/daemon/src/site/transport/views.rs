//! The ledger as `SiteService` shows it.

use sublet_ledger::{Borrowed, Decision, Ledger, Lent, Micros, Name, Workload, seconds};
use sublet_proto::{message, v1};

use super::wire::Wire;
use crate::site::SiteOptions;
use crate::site::commit::audit::Entry;

pub(super) fn full_name(site: &str, workload: &str) -> String {
    format!("{site}/{workload}")
}

pub(super) fn workload(workload: &Workload) -> v1::WorkloadStatus {
    let tasks = workload.spec.quorum.iter().flat_map(|quorum| quorum.tasks.iter().cloned());
    message!(v1::WorkloadStatus {
        demand: workload.demand(),
        local: workload.local,
        borrowed: workload.borrowed,
        short: workload.short(),
        reported: workload.report.nodes.is_some(),
        pool: workload.pool.to_string(),
        priority: workload.rank.priority,
        tasks: tasks.zip(workload.mapping.placement().unwrap_or_default()).collect(),
    })
}

fn if_given(reason: &Name) -> Option<String> {
    (!reason.is_empty()).then(|| reason.to_string())
}

pub(super) fn outages(ledger: &Ledger) -> impl Iterator<Item = v1::Outage> {
    ledger.outages().map(|(cause, fault)| {
        message!(v1::Outage {
            pool: cause.pool.to_string(),
            hook: cause.hook.name().to_owned(),
            workload: cause.workload.as_ref().map(|(site, name)| full_name(site, name)),
            fault: fault.to_string(),
        })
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
            holder: node.holder.as_ref().map(|user| full_name(&user.site, &user.workload)),
            token: node.token,
            ready: node.is_usable(),
            fault: node.fault().map(ToString::to_string),
            drain_reason: node.drained.as_ref().and_then(if_given),
        })
    });
    let pools = ledger.lendable().map(|(name, spare)| {
        let lendable = *spare.as_ref().unwrap_or(&0);
        (name.to_string(), message!(v1::PoolStatus { lendable, refusal: spare.err().write() }))
    });
    let peers = ledger.peers().iter().map(|(name, peer)| {
        let address = peer.contact.address.as_deref().unwrap_or_default().to_owned();
        let offers = peer.heard.iter().flat_map(|heard| &heard.offers);
        let lendable = offers.fold(0, |sum, offer| offer.lendable.saturating_add(sum));
        let connected = peer.heard.is_some();
        (name.to_string(), message!(v1::PeerStatus { address, connected, lendable }))
    });
    let workloads =
        ledger.workloads().map(|own| (full_name(&site.name, &own.rank.workload), workload(own)));
    message!(v1::GetStatusResponse {
        site: site.name.to_string(),
        workloads: workloads.collect(),
        nodes: nodes.collect(),
        pools: pools.collect(),
        peers: peers.collect(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        config_version: site.config_version,
        drained: site.drained,
        drain_reason: if_given(&site.drain_reason),
        outages: outages(ledger).collect(),
        awaited_peers: ledger.awaited_peers().map(ToString::to_string).collect(),
        observe_only: site.observing,
        testbed: options.testbed,
        market: options.markets.first().map(ToString::to_string),
        bids: options.bids,
        speedup: site.speedup,
    })
}

pub(super) fn shortage(ledger: &Ledger, short: &Workload) -> v1::ExplainShortageResponse {
    let reasons = ledger.why(short).into_iter().map(|(site, refusal)| {
        let (rule, detail) = (refusal.rule().to_owned(), refusal.to_string());
        message!(v1::Hindrance { site: site.to_string(), rule, detail })
    });
    message!(v1::ExplainShortageResponse {
        workload: full_name(ledger.name(), &short.rank.workload),
        status: Some(workload(short)),
        reasons: reasons.collect(),
        notes: ledger.sizing_notes(short),
    })
}

pub(super) fn assignments(ledger: &Ledger, only: Option<&Name>) -> Vec<v1::Assignment> {
    let chosen = ledger.assignments().filter(|held| only.is_none_or(|only| *only == held.workload));
    let views = chosen.filter_map(|held| {
        let (address, attributes, pool) = ledger.machine_of(&held)?;
        Some(message!(v1::Assignment {
            workload: full_name(ledger.name(), &held.workload),
            owner: held.owner.to_string(),
            node: held.node.to_string(),
            pool: pool.to_string(),
            token: held.token,
            ready: held.is_usable,
            leaving: held.is_leaving,
            address: address.to_string(),
            attributes: (*attributes).clone(),
        }))
    });
    views.collect()
}

/// Each with the end of its term and the time by which its guest must be gone. Unlike the time that
/// is left, these change only with the lease.
pub(super) fn leases(ledger: &Ledger) -> Vec<(v1::Lease, [Micros; 2])> {
    let site = ledger.name();
    let lent = ledger.lent().map(|lease| {
        let state = match lease.state {
            Lent::Preparing => "preparing",
            Lent::Announcing | Lent::Active => "active",
            Lent::Recalling(_) | Lent::Ending(_) => "recalled",
        };
        let view = message!(v1::Lease {
            owner: site.to_string(),
            node: lease.node.to_string(),
            pool: lease.pool.to_string(),
            holder: full_name(&lease.guest.site, &lease.guest.workload),
            token: lease.token,
            state: state.to_owned(),
            notice_seconds: seconds(lease.notice),
        });
        (view, [lease.term_end, lease.expires])
    });
    let borrowed = ledger.borrowed().map(|lease| {
        let state = match lease.state {
            Borrowed::Detaching { .. } | Borrowed::Returning { .. } => "returning",
            _ if lease.suspended => "suspended",
            _ if lease.is_usable(ledger.now()) => "active",
            _ => "preparing",
        };
        let view = message!(v1::Lease {
            owner: lease.lender.to_string(),
            node: lease.node.to_string(),
            pool: lease.pool.to_string(),
            holder: full_name(site, &lease.workload),
            token: lease.token,
            state: state.to_owned(),
            notice_seconds: seconds(lease.notice),
        });
        (view, [lease.renew_at, ledger.must_leave_by(lease)])
    });
    lent.chain(borrowed).collect()
}

pub(super) fn with_time_left(leases: Vec<(v1::Lease, [Micros; 2])>, now: Micros) -> Vec<v1::Lease> {
    let timed = |(mut lease, ends): (v1::Lease, [Micros; 2])| {
        [lease.seconds_left, lease.seconds_until_gone] =
            ends.map(|end| seconds(end.saturating_sub(now)));
        lease
    };
    leases.into_iter().map(timed).collect()
}

pub(super) fn accounts(ledger: &Ledger) -> v1::GetAccountsResponse {
    let site = ledger.site();
    let (now, speedup) = (ledger.now(), site.speedup);
    let workloads = ledger.workloads().map(|workload| {
        let meters = ledger.usage().meters(&workload.rank.workload);
        message!(v1::WorkloadAccount {
            workload: full_name(&site.name, &workload.rank.workload),
            short_node_seconds: meters.short.read(now, speedup),
            extra_cost: meters.extra.read(now, speedup),
            borrowed_node_seconds: meters.borrowed.read(now, speedup),
        })
    });
    let holders = ledger.usage().tallies().iter().map(|(account, tally)| {
        message!(v1::HolderAccount {
            workload: full_name(&account.site, &account.workload),
            pool: account.pool.to_string(),
            node_seconds: tally.held.read(now, speedup),
            moves: tally.moves,
            moves_ended: tally.moves_ended,
            move_seconds: tally.move_seconds,
        })
    });
    let peers = ledger.peer_accounts().into_iter().map(|((peer, pool), account)| {
        message!(v1::PeerAccount {
            peer: peer.to_string(),
            pool: pool.to_string(),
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
