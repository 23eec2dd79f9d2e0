//! Whether a step kept to the scenario: its rules, its market, its CPUs and its quorums.

use std::collections::BTreeSet;

use sublet_ledger::{Config, Ledger, LentLease, Node, Output};
use sublet_market::Holding;
use sublet_scenario::{Facts, PeerFacts, SiteFacts, WorkloadFacts};

use super::promises::Promises;

/// A step's last loan, where nothing else moved, must have been sold and have passed `lend_if`.
pub(super) fn bad_loan(
    ledger: &Ledger,
    config: &Config,
    output: &Output,
    promises: &Promises,
) -> Option<String> {
    let only_lends =
        output.decisions.iter().all(|decision| ["lend", "refuse"].contains(&&*decision.action));
    let token =
        output.decisions.iter().rev().find_map(|decision| decision.token).filter(|_| only_lends)?;
    let LentLease { guest, pool, node, .. } = ledger.lent().find(|lease| lease.token == token)?;
    let policy = &config.site.pool(pool)?.policy;

    let nodes = || ledger.nodes().filter(|node| node.pool == *pool && node.in_service());
    let count = |chosen: &dyn Fn(&Node) -> bool| nodes().filter(|node| chosen(node)).count() as u32;
    let before = |chosen: &dyn Fn(&LentLease) -> bool| {
        let earlier = ledger
            .lent()
            .filter(|lease| lease.is_held() && lease.pool == *pool && lease.token != token);
        earlier.filter(|lease| chosen(lease)).count() as u32
    };
    let borrowed = || ledger.borrowed().filter(|lease| lease.is_held() && lease.pool == *pool);
    let facts = Facts {
        site: SiteFacts {
            name: ledger.name(),
            up: count(&|_| true),
            idle: count(&|node| node.holder.is_none()) + 1,
            lent: before(&|_| true),
            borrowed: borrowed().count() as u32,
            demand: ledger
                .workloads()
                .filter(|own| own.pool == *pool)
                .map(|own| own.demand())
                .sum(),
            utilisation: 0.0,
        },
        workload: WorkloadFacts {
            site: &guest.site,
            name: &guest.workload,
            priority: guest.priority,
            held: before(&|lease| lease.guest == *guest),
            ..WorkloadFacts::default()
        },
        peer: PeerFacts {
            name: &guest.site,
            lent: before(&|lease| lease.guest.site == guest.site),
            borrowed: borrowed().filter(|lease| lease.lender == guest.site).count() as u32,
            ..PeerFacts::default()
        },
    };
    // The inspector keeps no history, so it cannot judge a rule that reads one.
    if !policy.remembers() && policy.rules.lend_if.as_ref().is_some_and(|rule| !rule.holds(&facts))
    {
        return Some(format!("rule broken: {node} is lent against lend_if"));
    }
    policy.reserve_price?;
    let [buyer, workload, seller, pool] =
        [&guest.site, &guest.workload, ledger.name(), pool].map(ToString::to_string);
    let sold = promises.sold.get(&Holding { buyer, workload, seller, pool });
    (sold <= Some(&facts.workload.held)).then(|| format!("unsold: {node} is lent with no ticket"))
}

/// A job starts only if the nodes that its site has not lent, and the borrowed ones that it can use, hold every running job.
pub(super) fn bad_job(ledger: &Ledger, output: &Output) -> Option<String> {
    output.decisions.iter().find(|decision| decision.action == "start-job")?;
    let cpus_of = |workload: &sublet_ledger::Workload| {
        let own = ledger.nodes().filter(|node| node.pool == workload.pool && node.in_service());
        let own = own
            .filter(|node| node.holder.as_ref().is_none_or(|holder| holder.site == *ledger.name()));
        let borrowed = ledger.borrowed().filter(|lease| lease.workload == workload.rank.workload);
        let nodes = own.count() + borrowed.filter(|lease| lease.is_usable(ledger.now())).count();
        Some(nodes as u32 * ledger.config().site.pool(&workload.pool)?.node_cpus())
    };
    let cpus: u32 =
        ledger.workloads().filter(|workload| workload.spec.jobs).filter_map(cpus_of).sum();
    (ledger.book().running() > cpus)
        .then(|| format!("overbooked: {} has too many jobs", ledger.name()))
}

/// Each task of a quorum has a node to itself, which its workload holds.
pub(super) fn bad_placement(ledger: &Ledger) -> Option<String> {
    ledger.workloads().filter(|workload| workload.demand() > 0).find_map(|workload| {
        let (name, tasks) = (&workload.rank.workload, workload.mapping.nodes.iter().flatten());
        let holds = |task: &String| {
            task.split_once('/').is_some_and(|(owner, node)| match **ledger.name() == *owner {
                true => ledger
                    .node(node)
                    .is_some_and(|node| node.home_workload(ledger.name()) == Some(name)),
                false => ledger.borrowed().any(|lease| {
                    lease.is_held()
                        && lease.workload == *name
                        && (&*lease.lender, &*lease.node) == (owner, node)
                }),
            })
        };
        let mut seen = BTreeSet::new();
        let bad = tasks.into_iter().find(|task| !holds(task) || !seen.insert(*task))?;
        Some(format!("misplaced: a task of {name} is on {bad}"))
    })
}
