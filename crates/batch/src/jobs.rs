//! The jobs that one workload plays, as its cluster sees them.

use sublet_policy::{lends_to, may_ask};
use sublet_scenario::units::{Micros, micros};
use sublet_scenario::{Attribute, Batch, JobLog, LoggedJob, Pool, Workload};

use crate::Layout;

#[derive(Debug, Clone, Copy)]
pub struct Job {
    pub submitted: Micros,
    /// At home.
    pub run_time: Micros,
    pub expected: Micros,
    /// Its CPUs, or more where its memory or its GPUs take a greater share of a node.
    pub cpus: u32,
    /// Its place in the log.
    pub logged: u32,
    pub may_leave: bool,
}

/// A job that its home pool could never run.
#[derive(Debug, Clone, Copy)]
pub struct TooLarge {
    pub job: Job,
    /// Whether the nodes that its site may borrow would be enough.
    pub fits_shared: bool,
}

#[derive(Debug, Clone)]
pub struct Jobs<'a> {
    pub layout: Layout<'a>,
    /// The place of its site.
    pub home: usize,
    pub workload: &'a Workload,
    pub terms: &'a Batch,
    pub log: &'a JobLog,
    pub node_cpus: u32,
    /// In order of submission.
    pub all: Vec<Job>,
    pub too_large: Vec<TooLarge>,
    /// The most nodes that it could have at one lender, and at all of them.
    pub(crate) most_at_a_lender: u32,
    pub(crate) most_elsewhere: u32,
}

/// Memory and GPUs count only where the pool's `machine` says how much a node has.
fn cpus_taken(job: &LoggedJob, pool: &Pool, node_cpus: u32) -> u32 {
    let share = |amount: f64, attribute: &str| match pool.machine.get(attribute) {
        // The log's memory is rounded, which must not make a whole node need one more CPU.
        Some(Attribute::Number(of_a_node)) if *of_a_node > 0.0 => {
            (amount / of_a_node * f64::from(node_cpus) * (1.0 - 1e-6)).ceil() as u32
        }
        _ => 0,
    };
    job.cpus.max(share(job.memory.into(), "memory")).max(share(job.gpus.into(), "gpu"))
}

impl<'a> Jobs<'a> {
    /// `None` unless the workload's demand is a queue of jobs.
    pub fn of(
        scenario: &'a sublet_scenario::Scenario,
        home: usize,
        workload: &'a Workload,
    ) -> Option<Self> {
        let ((terms, node_cpus), recordings) =
            (scenario.batch_of(workload)?, scenario.recordings.as_ref()?);
        let played = recordings.traces.get(workload.demand.as_ref()?)?.jobs.as_ref()?;
        let (layout, log, guests) =
            (Layout::new(scenario, &workload.pool), &*played.log, &terms.guest_jobs);
        let pool = layout.pool(home)?;
        let [most_at_a_lender, most_elsewhere] = reach(&layout, home, workload);
        let cpus_of = |nodes: usize| (nodes as u32).saturating_mul(node_cpus);
        let own = |nodes| if workload.fits(pool) { cpus_of(nodes) } else { 0 };
        let (whole, in_service) = (own(pool.nodes_in_file()), own(pool.nodes_in_service()));
        let shared = match guests.span_sites {
            true => whole.saturating_add(cpus_of(most_elsewhere as usize)),
            false => cpus_of(most_at_a_lender as usize),
        };
        let partitions = guests
            .partitions
            .as_ref()
            .map(|names| log.partition_numbers(names).unwrap_or_default());
        let (mut all, mut too_large) = (Vec::new(), Vec::new());
        for (logged, entry) in (0..).zip(&log.jobs) {
            let (submitted, run_time) =
                (entry.submitted + played.offset, entry.run_time * played.stretch);
            if !(0.0..recordings.duration).contains(&submitted)
                || run_time <= 0.0
                || entry.cpus == 0
            {
                continue;
            }
            let (cpus, expected) = (
                cpus_taken(entry, pool, node_cpus),
                run_time.max(entry.requested_time * played.stretch),
            );
            let may_leave = cpus <= shared.min(guests.max_cpus.unwrap_or(u32::MAX))
                && guests.max_time.is_none_or(|most| expected <= most)
                && partitions.as_ref().is_none_or(|chosen| chosen.contains(&entry.partition));
            let [run_time, expected] = [run_time, expected]
                .map(|time| micros(time.min(sublet_scenario::limits::LONGEST_TIME)).max(1));
            let job =
                Job { submitted: micros(submitted), run_time, expected, cpus, logged, may_leave };
            match cpus > whole {
                true => too_large.push(TooLarge { job, fits_shared: may_leave }),
                false => all.push(Job { cpus: cpus.min(in_service), ..job }),
            }
        }
        Some(Self {
            layout,
            home,
            workload,
            terms,
            log,
            node_cpus,
            all,
            too_large,
            most_at_a_lender,
            most_elsewhere,
        })
    }

    pub fn logged(&self, job: &Job) -> &'a LoggedJob {
        &self.log.jobs[job.logged as usize]
    }
}

/// The most nodes that a workload could ever hold at one lender, and at all of them.
fn reach(layout: &Layout<'_>, home: usize, workload: &Workload) -> [u32; 2] {
    let (sites, Some(own)) = (&layout.scenario.sites, layout.pool(home)) else { return [0; 2] };
    let at = |site: usize| {
        let pool = layout.pool(site).filter(|pool| site != home && workload.fits(pool))?;
        may_ask(&own.policy, &sites[site].name)
            .and(lends_to(&pool.policy, &sites[home].name))
            .ok()?;
        let nodes = pool.nodes_in_service() as u32;
        let all_idle = sublet_policy::Supply { up: nodes, idle: nodes, lent: 0 };
        pool.policy.variants().map(|policy| sublet_policy::lendable(policy, all_idle)).max()
    };
    let room = own.policy.variants().map(|policy| policy.max_borrow.unwrap_or(u32::MAX)).max();
    let room = room.unwrap_or(0).min(workload.max_borrow.unwrap_or(u32::MAX));
    let lendable = || (0..sites.len()).filter_map(at);
    [lendable().max().unwrap_or(0), lendable().sum()].map(|nodes| nodes.min(room))
}
