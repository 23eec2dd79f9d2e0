//! Every site of a grid in one gRPC server. Each admits jobs by the same book as a real site.
//!
//! It is also the truth that placements are judged against.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashSet};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use parking_lot::{Mutex, MutexGuard};
use sublet_brokering::{Book, Consumer, Ending, Reporter, Room, Submission};
use sublet_client::internal as wire;
use sublet_proto::v1::site_service_server::SiteService;
use sublet_proto::{message, v1};
use sublet_scenario::units::{Micros, Name, micros};
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status};

use super::layout;

/// In real seconds: at a high speed-up, unchanged sites are reported no more often than this.
const SHORTEST_HEARTBEAT: f64 = 3.0;

struct Site {
    name: Name,
    supply: [Room; 1],
    book: Book,
}

impl Site {
    fn free(&self) -> u32 {
        self.book.state(self.supply[0].capacity).free
    }
}

/// How the site that was advised compares with what there was, each from 0 to 1.
#[derive(Debug, Clone, Copy)]
pub(super) struct Score {
    /// Its free CPUs, over those of the best site that admits the job.
    pub of_best: f64,
    /// Over those of the whole grid.
    pub of_all: f64,
}

#[derive(Default)]
pub(super) struct Truth {
    now: Micros,
    sites: Vec<Site>,
    by_name: BTreeMap<Name, usize>,
    by_free: BTreeSet<(u32, usize)>,
    endings: BinaryHeap<Reverse<(Micros, usize, Name, Name)>>,
    pub capacity: u64,
    pub free: u64,
    pub started: HashSet<Name>,
    pub started_twice: u64,
}

impl Truth {
    fn change<T>(&mut self, index: usize, change: impl FnOnce(&mut Site) -> T) -> T {
        let site = &mut self.sites[index];
        let before = site.free();
        site.book.advance(self.now);
        let (outcome, after) = (change(site), site.free());
        site.book.take_changes();
        if before != after {
            self.by_free.remove(&(before, index));
            self.by_free.insert((after, index));
            self.free = self.free + u64::from(after) - u64::from(before);
        }
        outcome
    }

    fn advance(&mut self, now: Micros) {
        while self.endings.peek().is_some_and(|Reverse((time, ..))| *time <= now) {
            let Some(Reverse((time, index, organisation, id))) = self.endings.pop() else { break };
            self.now = self.now.max(time);
            self.change(index, |site| _ = site.book.end(&(organisation, id), Ending::Finished));
        }
        self.now = self.now.max(now);
    }

    /// The free CPUs of a site, if it admits the job.
    fn admits(&mut self, index: usize, consumer: &Consumer, cpus: u32) -> Option<u32> {
        self.change(index, |site| {
            site.book.state(site.supply[0].capacity).admit(consumer, cpus).ok().map(|_| site.free())
        })
    }

    /// A site that would refuse the job, or none, scores 0. `None` if no site admits the job.
    pub fn score(
        &mut self,
        advised: Option<&str>,
        consumer: &Consumer,
        cpus: u32,
    ) -> Option<Score> {
        let mut below = (u32::MAX, usize::MAX);
        let best = loop {
            below = *self.by_free.range(..below).next_back().filter(|(free, _)| *free >= cpus)?;
            if let Some(free) = self.admits(below.1, consumer, cpus) {
                break free;
            }
        };
        let index = advised.and_then(|name| self.by_name.get(name).copied());
        let free =
            f64::from(index.and_then(|index| self.admits(index, consumer, cpus)).unwrap_or(0));
        Some(Score { of_best: (free / f64::from(best)).min(1.0), of_all: free / self.free as f64 })
    }

    /// Ends a job in due course, as the site's batch system would. Says whether the site has it.
    pub fn run(&mut self, site: &str, organisation: &str, id: &str, run_time: f64) -> bool {
        let index = self.by_name.get(site).filter(|index| {
            self.sites[**index].book.job(&(organisation.into(), id.into())).is_some()
        });
        self.endings.extend(index.map(|index| {
            Reverse((self.now + micros(run_time), *index, organisation.into(), id.into()))
        }));
        index.is_some() || self.started.contains(id)
    }
}

#[derive(Clone)]
pub(super) struct Emulator {
    truth: Arc<Mutex<Truth>>,
    /// Model time stands at 0 until then.
    began: Arc<OnceLock<Instant>>,
    pub speedup: f64,
}

impl Emulator {
    pub fn new(sites: &[layout::Site<'_>], speedup: f64) -> Self {
        let mut truth = Truth::default();
        for (index, site) in sites.iter().enumerate() {
            let (name, mut book) = (Name::from(site.name.as_str()), Book::default());
            book.file(site.agreements);
            truth.by_name.insert(name.clone(), index);
            truth.by_free.insert((site.cpus, index));
            truth.sites.push(Site { name, supply: [Room::plain(site.cpus)], book });
            truth.capacity += u64::from(site.cpus);
        }
        truth.free = truth.capacity;
        Self { truth: Arc::new(truth.into()), began: Arc::default(), speedup }
    }

    pub fn begin(&self) -> Instant {
        *self.began.get_or_init(Instant::now)
    }

    /// As of now.
    pub fn truth(&self) -> MutexGuard<'_, Truth> {
        let mut truth = self.truth.lock();
        truth.advance(
            self.began
                .get()
                .map_or(0, |began| 1 + micros(began.elapsed().as_secs_f64() * self.speedup)),
        );
        truth
    }

    fn report(&self, reporters: &mut [(usize, Reporter)]) -> Vec<v1::News> {
        let (mut truth, mut news) = (self.truth(), Vec::new());
        let version = (1, truth.now);
        for (index, reporter) in reporters {
            news.extend(truth.change(*index, |site| {
                reporter.report(&site.name, version, &site.book, &site.supply)
            }));
        }
        drop(truth);
        news.iter().map(wire::write_news).collect()
    }
}

#[tonic::async_trait]
impl SiteService for Emulator {
    async fn start_job(
        &self,
        request: Request<v1::StartJobRequest>,
    ) -> Result<Response<v1::StartJobResponse>, Status> {
        let v1::StartJobRequest { site, id, job, .. } = request.into_inner();
        let job = wire::read_job(job).map_err(|(_, fault)| Status::invalid_argument(fault))?;
        let (mut truth, id) = (self.truth(), Name::from(id));
        let index = *truth
            .by_name
            .get(site.as_str())
            .ok_or_else(|| Status::failed_precondition("no such site"))?;
        let outcome = truth
            .change(index, |site| site.book.submit(&site.supply, Submission::at_once(&id, job)));
        if outcome == Ok(true) && !truth.started.insert(id) {
            truth.started_twice += 1;
        }
        Ok(Response::new(wire::write_start(outcome, None)))
    }

    async fn watch_capacity(
        &self,
        request: Request<v1::WatchCapacityRequest>,
    ) -> Result<Response<BoxStream<v1::WatchCapacityResponse>>, Status> {
        let request = request.into_inner();
        let interval = Duration::try_from_secs_f64(request.interval_seconds.max(0.001))
            .unwrap_or(Duration::MAX);
        let reporter = Reporter::emulated(micros(SHORTEST_HEARTBEAT * self.speedup));
        let truth = self.truth();
        let known = request
            .sites
            .iter()
            .filter_map(|name| Some((*truth.by_name.get(name.as_str())?, reporter.clone())));
        let state = (self.clone(), known.collect::<Vec<_>>(), Duration::ZERO);
        let replies =
            stream::unfold(state, move |(emulator, mut reporters, mut pause)| async move {
                loop {
                    tokio::time::sleep(std::mem::replace(&mut pause, interval)).await;
                    let news = emulator.report(&mut reporters);
                    if !news.is_empty() {
                        return Some((
                            Ok(message!(v1::WatchCapacityResponse { news })),
                            (emulator, reporters, pause),
                        ));
                    }
                }
            });
        Ok(Response::new(replies.boxed()))
    }
}
