//! Logs of jobs that are sent to brokers, and what became of each job. Every kind of run plays these.

use sublet_batch::{Finish, Job, JobRun, Jobs, Record, TooLarge};
use sublet_scenario::{Scenario, Workload};

use crate::{Book, Consumer, Micros, Nodes, Request, Room};

/// A job's limit is this much more than twice what it should take, so that no late call ends it.
const LIMIT_MARGIN: Micros = 3_600_000_000;

fn request(jobs: &Jobs<'_>, job: &Job) -> Option<Request> {
    let (site, logged) = (&jobs.layout.scenario.sites[jobs.home].name, jobs.logged(job));
    let consumer = Consumer::parse(jobs.terms.organisation.as_ref().unwrap_or(site))?;
    Some(Request {
        memory: logged.memory as u64,
        gpus: logged.gpus,
        pool: Some(jobs.workload.pool.as_str().into()),
        ..Request::new(consumer, logged.cpus, 2 * job.expected + LIMIT_MARGIN)
    })
}

/// As [`Jobs::of`]. Of a log for brokers, a job is too large if no site would admit it on its own nodes.
pub fn jobs_of<'a>(
    scenario: &'a Scenario,
    home: usize,
    workload: &'a Workload,
) -> Option<Jobs<'a>> {
    let mut jobs = Jobs::of(scenario, home, workload)?;
    if !scenario.is_brokered(workload) {
        return Some(jobs);
    }
    let taker = |site: &sublet_scenario::Site| {
        let own = site.workloads.iter().find(|own| own.jobs && own.pool == workload.pool)?;
        let pool = site.pool(&own.pool).filter(|pool| own.fits(pool))?;
        let (nodes, mut book) =
            (Nodes { own: pool.nodes_in_service() as u32, ..Nodes::default() }, Book::default());
        book.file(&site.agreements);
        Some((book, [Room::of(pool, own.pool.as_str().into(), nodes)]))
    };
    let takers: Vec<_> = scenario.sites.iter().filter_map(taker).collect();
    let mut all = std::mem::take(&mut jobs.all);
    all.extend(std::mem::take(&mut jobs.too_large).into_iter().map(|it| it.job));
    all.sort_by_key(|job| job.logged);
    let mut last: Option<(Request, bool)> = None;
    for job in all {
        let asked = Request { time_limit: 0, ..request(&jobs, &job)? };
        let fits = |(book, supply): &(Book, [Room; 1])| {
            book.outlook(supply).could_ever_fit(&asked).is_ok()
        };
        let known = last.take().filter(|(before, _)| *before == asked);
        let (_, is_admitted) =
            last.insert(known.unwrap_or_else(|| (asked.clone(), takers.iter().any(fits))));
        match is_admitted {
            true => jobs.all.push(job),
            false => jobs.too_large.push(TooLarge { job, fits_shared: false }),
        }
    }
    Some(jobs)
}

/// One job: the place of its log, and its place there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Played {
    pub log: usize,
    pub job: usize,
}

impl Played {
    pub fn id(self) -> String {
        format!("{}-{}", self.log, self.job)
    }
}

/// Times are model microseconds, on the clock of whoever plays them.
#[derive(Debug)]
pub struct Logs<'a> {
    /// Each with its workload's place in the scenario.
    logs: Vec<(usize, &'a Jobs<'a>, Record)>,
    /// When they begin.
    origin: Micros,
    keeps_every_run: bool,
    finished: usize,
}

impl<'a> Logs<'a> {
    pub fn new(
        logs: impl Iterator<Item = (usize, &'a Jobs<'a>)>,
        origin: Micros,
        keeps_every_run: bool,
    ) -> Self {
        let record =
            |jobs: &Jobs<'_>| Record { finishes: vec![None; jobs.all.len()], runs: Vec::new() };
        let mut logs: Vec<_> = logs.map(|(place, jobs)| (place, jobs, record(jobs))).collect();
        logs.sort_by_key(|(place, ..)| *place);
        Self { logs, origin, keeps_every_run, finished: 0 }
    }

    /// Each with when it is submitted, in that order.
    pub fn submissions(&self) -> Vec<(Micros, Played)> {
        let logs = self.logs.iter().enumerate();
        let mut all = Vec::from_iter(logs.flat_map(|(log, (_, jobs, _))| {
            jobs.all
                .iter()
                .enumerate()
                .map(move |(job, it)| (self.origin + it.submitted, Played { log, job }))
        }));
        all.sort_unstable();
        all
    }

    /// The inverse of [`Played::id`].
    pub fn find(&self, id: &str) -> Option<Played> {
        let (log, job) = id.split_once('-')?;
        let found = Played { log: log.parse().ok()?, job: job.parse().ok()? };
        self.logs.get(found.log)?.1.all.get(found.job).map(|_| found)
    }

    pub fn request(&self, Played { log, job }: Played) -> Option<Request> {
        let jobs = self.logs[log].1;
        request(jobs, &jobs.all[job])
    }

    pub fn run_time(&self, Played { log, job }: Played) -> Micros {
        self.logs[log].1.all[job].run_time
    }

    pub fn note_run(
        &mut self,
        Played { log, job }: Played,
        [start, end]: [Micros; 2],
        is_elsewhere: bool,
    ) {
        let (_, jobs, record) = &mut self.logs[log];
        let [start, end] =
            [start, end].map(|time| time.saturating_sub(self.origin).max(jobs.all[job].submitted));
        self.finished += usize::from(
            record.finishes[job].replace(Finish { start, end, is_elsewhere }).is_none(),
        );
        let run = JobRun { job: job as u32, start, end, nodes: Vec::new(), is_killed: false };
        record.runs.extend(self.keeps_every_run.then_some(run));
    }

    pub fn finished(&self) -> usize {
        self.finished
    }

    pub fn is_done(&self) -> bool {
        self.finished == self.logs.iter().map(|(_, jobs, _)| jobs.all.len()).sum::<usize>()
    }

    /// Each with its workload's place.
    pub fn into_records(self) -> impl Iterator<Item = (usize, Record)> {
        self.logs.into_iter().map(|(place, _, record)| (place, record))
    }
}
