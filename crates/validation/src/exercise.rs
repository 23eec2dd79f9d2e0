//! What a run put to the test, and what it did not.

use rayon::prelude::*;
use sublet_engines::replay::Action;
use sublet_ledger::Gist;
use sublet_results::{Exercised, Happening};
use sublet_scenario::PolicyKey;

use crate::measure::Standing;
use crate::{Observation, Plan, Roster};

/// The keys without which the model does just the same on this load.
fn unused(roster: &Roster<'_>, plan: &Plan, keys: &[PolicyKey]) -> Vec<String> {
    let is_unused = |key: &&PolicyKey| {
        let undone = plan.script.replay(&key.undone_in(roster.scenario), &[]);
        undone.is_ok_and(|undone| undone.usage == plan.replay.usage)
    };
    keys.par_iter().filter(is_unused).map(|key| key.name.clone()).collect()
}

/// A workload was refused if it went short and stayed so for longer than `asking` takes.
fn refusals(standings: &[Standing], asking: f64, end: f64) -> usize {
    let mut changes = standings.to_vec();
    changes.dedup_by_key(|standing| standing.short() > 0);
    let ends = changes.iter().skip(1).map(|next| next.since.min(end)).chain([end]);
    changes
        .iter()
        .zip(ends)
        .filter(|(it, until)| it.short() > 0 && until - it.since > asking)
        .count()
}

pub(crate) fn exercised(
    roster: &Roster<'_>,
    plan: &Plan,
    keys: &[PolicyKey],
    (seen, standings): (&Observation, &[Vec<Standing>]),
    asking: f64,
) -> Exercised {
    let count = |gist| {
        let during = seen.decisions.iter().filter(|line| line.time < plan.script.end);
        during.filter(|line| Gist::of(&line.action, &line.detail) == Some(gist)).count()
    };
    Exercised {
        borrows: seen
            .tenures
            .iter()
            .filter(|it| it.owner != roster.workloads[it.workload].home)
            .count(),
        refusals: standings.iter().map(|all| refusals(all, asking, plan.script.end)).sum(),
        reclaims: count(Gist::Reclaim),
        renewals: count(Gist::Renewal),
        expiries: count(Gist::Expiry),
        unused_keys: unused(roster, plan, keys),
    }
}

/// The load, the faults and the daemons' decisions, in order of time.
pub(crate) fn happenings(roster: &Roster<'_>, plan: &Plan, seen: &Observation) -> Vec<Happening> {
    let line = |time, site: &str, action: String| Happening {
        time,
        site: site.into(),
        action,
        ..Happening::default()
    };
    let load = plan.script.steps.iter().map(|step| {
        let site = roster.site_name(step.site);
        let (action, workload, node, detail) = match &step.action {
            Action::Demand { workload, nodes } => {
                ("demand", Some(workload), None, nodes.to_string())
            }
            Action::Tick { workload, jobs } => ("period", Some(workload), None, jobs.to_string()),
            Action::Node { node, up } => {
                (if *up { "up" } else { "down" }, None, Some(node.clone()), String::new())
            }
        };
        let workload = workload.map(|name| format!("{site}/{name}"));
        Happening { workload, node, detail, ..line(step.time, site, format!("load-{action}")) }
    });
    let faults = seen.outages.iter().flat_map(|outage| {
        let fault = &outage.fault;
        [(outage.from, format!("fault-{}", fault.kind)), (outage.until, "fault-mended".into())].map(
            |(time, action)| Happening {
                peer: fault.peer.clone(),
                ..line(time, &fault.service, action)
            },
        )
    });
    let decided = seen.decisions.iter().filter(|line| line.time <= plan.script.end).cloned();
    let mut all: Vec<_> = load.chain(faults).chain(decided).collect();
    all.sort_by(|a, b| a.time.total_cmp(&b.time));
    all
}
