//! The jobs that one workload plays, as its cluster sees them.

use sublet_policy::{may_ask, most_lendable};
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

const RESOURCES: [&str; 2] = ["memory", "gpu"];

/// In the order of `RESOURCES`. `None` where a pool's `machine` does not say.
type OfANode = [Option<f64>; 2];

fn of_a_node(pool: &Pool) -> OfANode {
    RESOURCES.map(|name| match pool.machine.get(name) {
        Some(Attribute::Number(amount)) => Some(*amount),
        _ => None,
    })
}

fn cpus_taken(job: &LoggedJob, node: OfANode, node_cpus: u32) -> u32 {
    let amounts = [job.memory.into(), job.gpus.into()];
    crate::cpus_taken(job.cpus, amounts.into_iter().zip(node), node_cpus)
}

/// The least that any of these lenders has. Where home counts GPUs, a lender that does not has none.
fn poorest<'a>(lenders: impl Iterator<Item = &'a Pool>, [_, gpus_at_home]: OfANode) -> OfANode {
    let least = |one: Option<f64>, other| one.into_iter().chain(other).reduce(f64::min);
    lenders.map(of_a_node).fold([None; 2], |[memory, gpus], [its_memory, its_gpus]| {
        [least(memory, its_memory), least(gpus, its_gpus.or(gpus_at_home.and(Some(0.0))))]
    })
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
        let (lenders, [most_at_a_lender, most_elsewhere]) = reach(&layout, home, workload);
        // A job that the log shows at home has fitted there, whatever the file says.
        let at_home = of_a_node(pool).map(|amount| amount.filter(|amount| *amount > 0.0));
        let elsewhere = poorest(lenders.into_iter(), at_home);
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
                cpus_taken(entry, at_home, node_cpus),
                run_time.max(entry.requested_time * played.stretch),
            );
            let may_leave = cpus <= shared
                && cpus_taken(entry, elsewhere, node_cpus) <= cpus
                && guests.admits(cpus, expected)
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

/// A workload's lenders, with the most nodes that it could ever hold at one and at all of them.
fn reach<'a>(layout: &Layout<'a>, home: usize, workload: &Workload) -> (Vec<&'a Pool>, [u32; 2]) {
    let (sites, Some(own)) = (&layout.scenario.sites, layout.pool(home)) else {
        return Default::default();
    };
    let at = |site: usize| {
        let pool = layout.pool(site).filter(|pool| site != home && workload.fits(pool))?;
        may_ask(&own.policy, &sites[site].name).ok()?;
        let most = most_lendable(&pool.policy, pool.nodes_in_service() as u32, &sites[home].name);
        (most > 0).then_some((pool, most))
    };
    let room = own.policy.variants().map(|policy| policy.max_borrow.unwrap_or(u32::MAX)).max();
    let room = room.unwrap_or(0).min(workload.max_borrow.unwrap_or(u32::MAX));
    let (lenders, lendable): (Vec<_>, Vec<u32>) = (0..sites.len()).filter_map(at).unzip();
    let most = [lendable.iter().copied().max().unwrap_or(0), lendable.iter().sum()];
    (lenders, most.map(|nodes| nodes.min(room)))
}
