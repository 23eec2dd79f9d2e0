//! The ledger as Prometheus shows it.

use sublet_ledger::{Ledger, PeerAccount, WorkloadView};

use crate::server::Gauges;

pub(in crate::site) fn read(ledger: &Ledger) -> Gauges {
    let mut all = Gauges::default();
    let mut states = std::collections::BTreeMap::<_, f64>::new();
    for (pool, _) in ledger.lendable() {
        // An alert needs a zero, not a missing series.
        states.extend(["idle", "held", "down", "quarantined"].map(|state| ((pool, state), 0.0)));
    }
    ledger.nodes().for_each(|node| *states.entry((&node.pool, node.state())).or_default() += 1.0);
    let states = states.into_iter().map(|((pool, state), nodes)| {
        (vec![("pool", pool.to_string()), ("state", state.to_owned())], nodes)
    });
    all.gauge("nodes", "Nodes that the site owns", states);

    let workloads = |nodes: fn(&WorkloadView) -> u32| {
        ledger
            .workloads()
            .map(move |it| (vec![("workload", it.name.to_string())], nodes(&it).into()))
    };
    all.gauge(
        "demand_nodes",
        "Nodes that a workload needs",
        workloads(|it| it.demand.unwrap_or(0)),
    );
    all.gauge("local_nodes", "Home nodes that a workload holds", workloads(|it| it.local));
    all.gauge(
        "borrowed_nodes",
        "Nodes that a workload holds elsewhere",
        workloads(|it| it.borrowed),
    );
    all.gauge("short_nodes", "Nodes that a workload lacks", workloads(|it| it.short));
    let short = ledger
        .workload_accounts()
        .map(|it| (vec![("workload", it.workload.to_string())], it.short_seconds));
    all.total("short_node_seconds", "Nodes that a workload has lacked, over time", short);

    let accounts = ledger.peer_accounts();
    let peers = |seconds: fn(&PeerAccount) -> f64| {
        let labels =
            |it: &PeerAccount| vec![("peer", it.peer.to_string()), ("pool", it.pool.to_string())];
        accounts.iter().map(move |it| (labels(it), seconds(it)))
    };
    all.total("lent_node_seconds", "Nodes lent, over time", peers(|it| it.lent_seconds));
    all.total("borrowed_node_seconds", "Nodes borrowed, over time", peers(|it| it.counted_seconds));
    let lent = ledger
        .lent()
        .filter_map(|node| Some((vec![("peer", node.lease()?.site.to_string())], 1.0)));
    all.gauge("lent_nodes", "Nodes that a peer may be using", lent);
    let connected =
        ledger.peers().map(|it| (vec![("peer", it.name.to_string())], it.connected.into()));
    all.gauge("peer_connected", "Whether a peer is heard", connected);

    all.gauge("hooks_running", "Hooks that are running", [(vec![], ledger.hooks_running() as f64)]);
    let version = ledger.site().config_version as f64;
    all.gauge("config_version", "The version of the scenario in force", [(vec![], version)]);
    all
}
