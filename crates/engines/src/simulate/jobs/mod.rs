//! A scenario with queues of jobs. It is played once, and each job is followed to its end.

mod brokers;
mod hand_overs;
mod instant;

use std::collections::BTreeMap;

use sublet_batch::Record;
use sublet_policy::Seed;

pub(super) use self::brokers::Brokers;
pub(super) use self::hand_overs::HandOvers;
pub(super) use self::instant::Scratch;
use super::load::Event;
use super::run::Run;
use super::{MOST_EVENTS, Micros, Simulator, micros, seconds};
use crate::federation::Federation;
use crate::figures::Usage;
use crate::waits::{JobDetail, Played};
use crate::{Engine, Error, Options, Prediction};

/// The stretches of time by which lending is told.
const SLICES: Micros = 240;
const HOUR: Micros = 3_600_000_000;
/// With no job finished for this long, and for twice the longest job, the rest never will.
const HOPELESS: Micros = 90 * 24 * HOUR;

/// How long after the last job that finished a run goes on.
pub(super) fn patience(federation: &Federation<'_>) -> Micros {
    let all = federation
        .pools
        .iter()
        .flat_map(|pool| &pool.workloads)
        .flat_map(|workload| workload.log());
    let longest = |jobs: &sublet_batch::Jobs<'_>| {
        let at_home = jobs.all.iter().map(|job| job.run_time).max().unwrap_or(0);
        (at_home as f64 * jobs.terms.guest_jobs.slowdown.max(1.0)) as Micros
    };
    HOPELESS.max(2 * all.map(longest).max().unwrap_or(0))
}

impl Run<'_> {
    /// Goes on until every job has finished, or the rest never can. `load` gives the next event before a time.
    pub(super) fn finish_jobs(
        &mut self,
        patience: Micros,
        mut load: impl FnMut(Micros) -> Option<(Micros, Event)>,
    ) {
        let (mut finished, mut since) = (0, self.meter.now);
        while !(self.clusters().all(|cluster| cluster.is_done())
            && self.logs().all(|logs| logs.is_done()))
            && self.meter.now - since < patience
            && self.events < 2 * MOST_EVENTS
        {
            let until = self.meter.now + HOUR;
            while let Some((time, event)) = load(until) {
                self.apply(time, event);
            }
            self.advance(until);
            let now_finished = self
                .clusters()
                .map(|cluster| cluster.finished())
                .chain(self.logs().map(|logs| logs.finished()))
                .sum();
            since = if std::mem::replace(&mut finished, now_finished) == now_finished {
                since
            } else {
                until
            };
        }
    }

    /// By a workload's place in the scenario.
    pub(super) fn take_records(&mut self) -> BTreeMap<usize, Record> {
        let brokers = std::mem::take(&mut self.brokers).into_values();
        let mut records: BTreeMap<_, _> =
            brokers.flat_map(|it| it.replay.logs.into_records()).collect();
        for (nodes, counts) in self.nodes.iter_mut().zip(&self.counts) {
            let clusters = nodes.jobs.take().into_iter().flat_map(|jobs| jobs.clusters);
            let own = counts.pool.workloads.iter().zip(clusters);
            records.extend(
                own.filter_map(|(workload, cluster)| Some((workload.id, cluster?.into_record()))),
            );
        }
        records
    }
}

pub(super) fn played<'a>(
    federation: &'a Federation<'a>,
    records: &'a BTreeMap<usize, Record>,
) -> Vec<Played<'a>> {
    let workloads = federation.pools.iter().flat_map(|pool| &pool.workloads);
    let mut all: Vec<_> =
        workloads.filter_map(|own| Some((own.id, own.log()?, records.get(&own.id)?))).collect();
    all.sort_by_key(|(id, ..)| *id);
    all.into_iter().map(|(_, jobs, record)| Played { jobs, record }).collect()
}

/// With the time at which its last job ends.
pub(super) fn play(
    federation: &Federation<'_>,
    options: &Options,
) -> Result<(Prediction, Micros), Error> {
    let (scenario, seed) = (federation.scenario, Seed(options.seed));
    let duration = scenario.recordings.as_ref().map_or(0.0, |recordings| recordings.duration);
    let simulator = Simulator::new(federation, seed);
    simulator.check_length(duration, 20.0 * MOST_EVENTS as f64)?;
    let (mut run, mut load, end) = (
        Run::of_named_nodes(federation, seed),
        simulator.sources.start(0),
        micros(duration).max(1),
    );
    run.start_jobs(1, options.keeps_job_runs);
    run.meter.follow_lenders();
    run.open(simulator.opening().into_iter());
    run.meter.follow_rates();

    let workloads: Vec<_> = (scenario.sites.iter().enumerate())
        .flat_map(|(home, site)| site.workloads.iter().map(move |spec| (home, spec)))
        .collect();
    let (mut usage, slices) = (Usage::zero(scenario), SLICES.min(end));
    let mut detail = JobDetail { slice: seconds(end) / slices as f64, ..JobDetail::default() };
    let mut next =
        |until: Micros| load.next_before(until - 1).map(|(time, event)| (time + 1, event));
    for slice in 0..slices {
        let [from, until] = [slice, slice + 1]
            .map(|slice| 1 + (u128::from(end) * u128::from(slice) / u128::from(slices)) as Micros);
        while let Some((time, event)) = next(until) {
            run.apply(time, event);
        }
        run.advance(until);
        for ((workload, lender), nodes) in run.meter.take_lenders() {
            let (home, spec) = workloads[workload];
            *detail.rent.entry(lender).or_default() +=
                nodes * spec.costs.rent(&scenario.sites[lender].name) / slices as f64;
            detail.lending.entry((lender, home)).or_insert_with(|| vec![0.0; slices as usize])
                [slice as usize] += nodes;
        }
        usage.add(&run.meter.take(), (until - from) as f64 / end as f64);
    }
    let rates = run.meter.take_rates();
    run.finish_jobs(patience(federation), next);

    let (events, records) = (run.events, run.take_records());
    let (played, mut prediction) =
        (played(federation, &records), Prediction::new(Engine::Simulate, scenario, &usage, &rates));
    prediction.figures.add_jobs(scenario, &played, options.seed);
    prediction.warnings.extend(crate::waits::warnings(&prediction.figures));
    detail.rows = played.iter().filter(|_| options.keeps_job_runs).flat_map(Played::rows).collect();
    (prediction.events, prediction.runs, prediction.job_detail) =
        (Some(events), Some(1), Some(detail));
    prediction.intervals = Some(super::intervals(&[prediction.figures.costs], super::estimate));
    let last = records
        .values()
        .flat_map(|record| record.finishes.iter().flatten())
        .map(|finish| finish.end)
        .max();
    Ok((prediction, last.unwrap_or(0)))
}
