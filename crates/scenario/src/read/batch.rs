//! The keys of a `[demand]` table that make a log of jobs a queue.

use super::Field;
use crate::{Batch, Error, GuestJobs, QueueOrder, Scenario, Scheduler};

const MOST_CPUS_ON_A_NODE: f64 = 1e6;
const OWN_QUEUES: [&str; 3] = ["order", "schedule_every", "guest_jobs"];

pub(super) fn batch(table: &Field<'_>) -> Result<Option<Batch>, Error> {
    let schedulers = [
        ("easy", Some(Scheduler::Easy)),
        ("fcfs", Some(Scheduler::Fcfs)),
        ("brokers", Some(Scheduler::Brokers)),
        ("none", None),
    ];
    let scheduler = table.optional("scheduler", |field| field.choice(&schedulers))?;
    let is_brokered = scheduler == Some(Some(Scheduler::Brokers));
    if let Some(field) =
        table.get("organisation").filter(|_| !is_brokered && scheduler != Some(None))
    {
        return Err(
            field.error("this key is for jobs that brokers place; set scheduler = \"brokers\"")
        );
    }
    if let Some(field) = OWN_QUEUES.iter().find_map(|key| table.get(key)).filter(|_| is_brokered) {
        return Err(
            field.error("this key is for a site's own queue, and not the brokers'; remove it")
        );
    }
    let Some(scheduler) = scheduler else {
        return match OWN_QUEUES.iter().find_map(|key| table.get(key)) {
            Some(field) => {
                Err(field.error("this key is for a queue of jobs; add scheduler = \"easy\""))
            }
            None => Ok(None),
        };
    };
    let Some(scheduler) = scheduler else { return Ok(None) };
    if let Some(field) = table.get("count_every") {
        return Err(
            field.error("a `scheduler` replays the jobs themselves; remove one or the other")
        );
    }
    let per_node = table.require("per_node", "16")?;
    if !per_node.number().is_ok_and(|cpus| cpus.fract() == 0.0 && cpus <= MOST_CPUS_ON_A_NODE) {
        return Err(per_node.expected("the CPUs of one node, as a whole number"));
    }
    let orders = [("submission", QueueOrder::Submission), ("fair-share", QueueOrder::FairShare)];
    Ok(Some(Batch {
        scheduler,
        order: table
            .optional("order", |field| field.choice(&orders))?
            .unwrap_or(QueueOrder::Submission),
        schedule_every: table.optional("schedule_every", Field::seconds_or_zero)?.unwrap_or(0.0),
        guest_jobs: table.optional("guest_jobs", guest_jobs)?.unwrap_or_default(),
        organisation: table.optional("organisation", consumer)?,
    }))
}

fn consumer(field: &Field<'_>) -> Result<String, Error> {
    let text = field.text().ok().filter(|text| text.splitn(2, '/').all(crate::is_name));
    text.ok_or_else(|| field.expected("ORG or ORG/GROUP, in letters, digits, - and _"))
}

/// Names or numbers, or `"all"`.
pub(super) fn partitions(field: &Field<'_>) -> Result<Option<Vec<String>>, Error> {
    let name = |field: &Field<'_>| {
        field.count().map(|number| number.to_string()).or_else(|_| field.text())
    };
    (!field.is_word("all")).then(|| field.one_or_many().iter().map(name).collect()).transpose()
}

fn guest_jobs(table: &Field<'_>) -> Result<GuestJobs, Error> {
    table.allow_keys(&["max_cpus", "max_time", "partitions", "span_sites", "slowdown"])?;
    let mut guests = GuestJobs::default();
    table.update("max_cpus", &mut guests.max_cpus, Field::limit)?;
    table.update("max_time", &mut guests.max_time, |field| {
        (!field.is_word("none")).then(|| field.seconds_or_zero()).transpose()
    })?;
    table.update("partitions", &mut guests.partitions, partitions)?;
    table.update("span_sites", &mut guests.span_sites, Field::flag)?;
    table.update("slowdown", &mut guests.slowdown, |field| {
        let factor = field.number().ok().filter(|factor| (0.01..=100.0).contains(factor));
        factor
            .ok_or_else(|| field.expected("a factor from 0.01 to 100, such as 1.2 for 20% longer"))
    })?;
    Ok(guests)
}

/// Refuses what a queue of jobs cannot be combined with.
pub(super) fn check(scenario: &Scenario, root: &Field<'_>) -> Result<(), Error> {
    let excluded = [("market", scenario.market.is_some()), ("finish_moves", scenario.finish_moves)];
    if let Some(field) = excluded
        .iter()
        .filter(|(_, is_on)| *is_on && scenario.has_jobs())
        .find_map(|(key, _)| root.get(key))
    {
        return Err(
            field.error("this cannot be combined with a `scheduler`; remove one or the other")
        );
    }
    if let Some(field) =
        root.get("warm_up").filter(|_| scenario.warm_up > 0.0 && !scenario.has_jobs())
    {
        return Err(field.error(
            "this is for a queue of jobs; add a `scheduler`, or skip the start with --from",
        ));
    }
    for site in &scenario.sites {
        let mut twice = (site.workloads.iter())
            .filter(|own| own.queue.is_some() || (own.jobs && !scenario.is_brokered(own)));
        if let Some(workload) = twice.find(|own| scenario.batch_of(own).is_some()) {
            let name = format!("{}/{}", site.name, workload.name);
            return Err(root.error(format!(
                "{name} has a `scheduler`, so it cannot have `queue` or `jobs` too"
            )));
        }
    }
    check_brokered(scenario).map_err(|fault| root.error(fault))
}

/// In a replay through brokers, their jobs are all that a workload with `jobs = true` needs nodes for.
fn check_brokered(scenario: &Scenario) -> Result<(), String> {
    for site in scenario.sites.iter().filter(|_| scenario.has_brokered_jobs()) {
        for own in &site.workloads {
            let stated = site.pool(&own.pool).map_or(1, crate::Pool::node_cpus);
            let fault = match scenario.batch_of(own).filter(|_| scenario.is_brokered(own)) {
                Some(_) if !own.jobs => "sends its log to the brokers, so give it jobs = true".into(),
                Some((_, cpus)) if cpus != stated => format!(
                    "has per_node = {cpus}, and its site offers brokers {stated} on a node; give its pool machine = {{ cpu = {cpus} }}"
                ),
                None if own.jobs && own.demand.is_some() => {
                    "takes the jobs of the brokers' logs, so it cannot have a `demand` of its own; give that to another workload".into()
                }
                _ if own.jobs && site.workloads.iter().filter(|it| it.jobs).count() > 1 => {
                    "is not its site's only workload with jobs = true, which a replay through brokers needs".into()
                }
                _ => continue,
            };
            return Err(format!("{}/{} {fault}", site.name, own.name));
        }
    }
    Ok(())
}

/// What a replay of jobs takes to be so, where the file says otherwise.
pub(super) fn warnings(scenario: &Scenario) -> Vec<String> {
    let workloads =
        scenario.sites.iter().flat_map(|site| site.workloads.iter().map(move |own| (site, own)));
    let queues: Vec<_> =
        workloads.filter_map(|(site, own)| Some((site, own, scenario.batch_of(own)?.1))).collect();
    let mut warnings = Vec::new();
    for (site, own, cpus) in &queues {
        let mut pools =
            scenario.sites.iter().filter_map(|other| Some((other, other.pool(&own.pool)?)));
        let stated = pools.find(|(_, pool)| {
            pool.machine.contains_key("cpu") && pool.node_cpus() != *cpus && own.fits(pool)
        });
        let stated = stated.map(|(other, pool)| (&other.name, pool.node_cpus()));
        let others =
            queues.iter().find(|(_, other, theirs)| other.pool == own.pool && theirs < cpus);
        warnings.extend(stated.or(others.map(|(other, _, theirs)| (&other.name, *theirs))).map(|(other, theirs)| {
            format!(
                "{}/{} counts {cpus} CPUs on every node, also on those of {other}, which have {theirs}; \
                 give both the same per_node, or pools of different names",
                site.name, own.name
            )
        }));
    }
    warnings
}
