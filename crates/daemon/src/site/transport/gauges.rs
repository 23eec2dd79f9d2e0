//! The ledger as Prometheus shows it.

use sublet_ledger::{Ledger, PeerAccount, Workload};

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

    let failing = ledger.nodes().filter(|node| node.in_service() && node.fault().is_some());
    let failing = failing.map(|node| (vec![("pool", node.pool.to_string())], 1.0));
    all.gauge(
        "failing_nodes",
        "Nodes that stay in service though a hook has failed on them",
        failing,
    );
    let outages = super::views::outages(ledger).map(|outage| {
        let workload = outage.workload.unwrap_or_default();
        (vec![("pool", outage.pool), ("hook", outage.hook), ("workload", workload)], 1.0)
    });
    all.gauge("hook_outage", "Hooks that fail on node after node", outages);
    let awaited = ledger.awaited_peers().count() as f64;
    all.gauge(
        "awaited_peers",
        "Peers that have yet to say which nodes they hold",
        [(vec![], awaited)],
    );

    let (book, jobs) = (ledger.book(), |count: u32| [(vec![], count.into())]);
    if ledger.takes_jobs() {
        all.gauge("job_cpus", "CPUs that brokers' jobs hold", jobs(book.used()));
        all.gauge("waiting_jobs", "Waiting jobs that the site stores", jobs(book.backlog().jobs));
    }

    let label = |workload: &Workload| vec![("workload", workload.spec.name.clone())];
    let workloads = |nodes: fn(&Workload) -> u32| {
        ledger.workloads().map(move |own| (label(own), nodes(own).into()))
    };
    all.gauge("demand_nodes", "Nodes that a workload needs", workloads(Workload::demand));
    all.gauge("local_nodes", "Home nodes that a workload holds", workloads(|own| own.local));
    all.gauge(
        "borrowed_nodes",
        "Nodes that a workload holds elsewhere",
        workloads(|own| own.borrowed),
    );
    all.gauge("short_nodes", "Nodes that a workload lacks", workloads(Workload::short));
    let short = ledger.workloads().map(|own| {
        let meter = ledger.usage().meters(&own.rank.workload).short;
        (label(own), meter.read(ledger.now(), ledger.site().speedup))
    });
    all.total("short_node_seconds", "Nodes that a workload has lacked, over time", short);

    let accounts = ledger.peer_accounts();
    let peers = |seconds: fn(&PeerAccount) -> f64| {
        accounts.iter().map(move |((peer, pool), account)| {
            (vec![("peer", peer.to_string()), ("pool", pool.to_string())], seconds(account))
        })
    };
    all.total("lent_node_seconds", "Nodes lent, over time", peers(|account| account.lent_seconds));
    all.total(
        "borrowed_node_seconds",
        "Nodes borrowed, over time",
        peers(|account| account.counted_seconds),
    );
    let lent = ledger.lent().map(|lease| (vec![("peer", lease.guest.site.to_string())], 1.0));
    all.gauge("lent_nodes", "Nodes that a peer may be using", lent);
    let connected = (ledger.peers().iter())
        .map(|(name, peer)| (vec![("peer", name.to_string())], peer.heard.is_some().into()));
    all.gauge("peer_connected", "Whether a peer is heard", connected);

    all.gauge("hooks_running", "Hooks that are running", [(vec![], ledger.hooks_running() as f64)]);
    let version = ledger.site().config_version as f64;
    all.gauge("config_version", "The version of the scenario in force", [(vec![], version)]);
    all
}
