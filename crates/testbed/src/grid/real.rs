//! Real site daemons behind a grid's brokers. What they report first-hand is the truth that placements are judged against.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sublet_brokering::{Candidate, Request, SHORTEST_INTERVAL, Selector, View};
use sublet_client::internal::read_news;
use sublet_client::{Address, Grid, Registry, v1};
use sublet_proto::message;
use sublet_scenario::units::Name;
use sublet_scenario::{Loader, Scenario, read_scenario};
use tokio::task::JoinSet;

use super::emulator::Score;
use super::layout;
use crate::federation::Federation;
use crate::processes::Processes;
use crate::{Error, Launch};

pub(super) struct RealSites {
    federation: Federation,
    view: Arc<Mutex<View>>,
    /// The sites that take jobs.
    pub takers: usize,
    /// The CPUs of all, with those that only lend.
    pub capacity: u64,
    tasks: Mutex<JoinSet<()>>,
}

/// A file that has the sites which a `[grid]` table makes up.
fn with_made_up(
    launch: &Launch,
    sites: &[layout::Site<'_>],
) -> Result<(tempfile::NamedTempFile, Scenario), Error> {
    let mut text = read_scenario(&launch.file).map_err(Error::broken)?;
    for layout::Site { name, cpus, .. } in sites {
        text += &format!(
            "\n[[site]]\nname = '{name}'\nnodes = {cpus}\nworkload = [{{ name = 'grid', jobs = true }}]\n"
        );
    }
    let file = tempfile::Builder::new()
        .prefix("sublet-")
        .suffix(".toml")
        .tempfile()
        .map_err(Error::broken)?;
    std::fs::write(&file, text).map_err(Error::broken)?;
    let scenario = launch.settings.iter().fold(Loader::new().for_daemon(), Loader::set).load(&file);
    let remedy = |error| {
        Error::Mismatch(format!(
            "no daemon can run the made-up sites: {error}; describe them with [[site]]"
        ))
    };
    Ok((file, scenario.map_err(remedy)?))
}

impl RealSites {
    pub async fn start(
        processes: &mut Processes,
        options: &super::Options,
        scenario: &Scenario,
        sites: &[layout::Site<'_>],
        registries: &[Address],
        speedup: f64,
    ) -> Result<Self, Error> {
        let is_made_up = scenario.grid.as_ref().is_some_and(|grid| grid.sites.is_some());
        let made_up = is_made_up.then(|| with_made_up(&options.launch, sites)).transpose()?;
        let mut launch = options.launch.clone();
        made_up.iter().for_each(|(file, _)| launch.file = file.path().to_owned());
        let scenario = made_up.as_ref().map_or(scenario, |(_, scenario)| scenario);
        Launch::check(scenario)?;
        if !scenario.sites.iter().flat_map(|site| &site.workloads).any(|workload| workload.jobs) {
            return Err(Error::Mismatch(
                "no site would take a job; give a workload jobs = true".into(),
            ));
        }
        processes.start_sites(&launch, scenario, registries).await?;
        let federation = Federation::find(&registries[0], None, scenario).await?.without_brokers();
        federation.reset(options.seed, speedup).await?;

        let members = Registry::connect(&registries[0], None).await?.sites().await?;
        let takers = members.iter().zip(&federation.sites).filter(|(member, _)| member.takes_jobs);
        let listed: BTreeMap<Name, Name> = takers
            .clone()
            .map(|(it, _)| (it.name.as_str().into(), it.address.as_str().into()))
            .collect();
        let (view, mut tasks) = (Arc::new(Mutex::new(View::new(0, false, 0))), JoinSet::new());
        view.lock().set_sites(0, &listed);
        for (_, site) in takers {
            let request =
                message!(v1::WatchCapacityRequest { interval_seconds: SHORTEST_INTERVAL });
            let (mut replies, view) = (
                site.call(async |mut grpc| grpc.watch_capacity(request).await).await?,
                view.clone(),
            );
            tasks.spawn(async move {
                while let Ok(Some(reply)) = replies.message().await {
                    reply
                        .news
                        .into_iter()
                        .filter_map(read_news)
                        .for_each(|news| view.lock().learn(0, news));
                }
            });
        }
        let capacity = sites.iter().map(|site| u64::from(site.cpus)).sum();
        Ok(Self { federation, view, takers: listed.len(), capacity, tasks: tasks.into() })
    }

    /// As the emulator scores. A site that must borrow counts as having just the job's CPUs free.
    pub fn score(&self, advised: Option<&str>, job: &Request) -> Option<Score> {
        let view = self.view.lock();
        let admitting = view.query(job, Selector::MostFree, &[], usize::MAX).ok()?;
        let free = |site: &Candidate| f64::from(site.free.max(job.cpus));
        let own = admitting.iter().find(|it| Some(&*it.site) == advised).map_or(0.0, free);
        let (best, all) = (
            admitting.iter().map(free).fold(1.0, f64::max),
            view.states().map(|(_, state)| f64::from(state.free)).sum::<f64>(),
        );
        Some(Score { of_best: own / best, of_all: own / all.max(best) })
    }

    pub fn utilisation(&self) -> f64 {
        let used: f64 = self
            .view
            .lock()
            .states()
            .map(|(_, state)| f64::from(state.capacity - state.free))
            .sum();
        used / self.capacity as f64
    }

    /// Ends a job in due course, as the site's batch system would.
    pub fn run(
        &self,
        grid: &Grid,
        site: v1::Candidate,
        id: String,
        consumer: String,
        run_time: Duration,
    ) {
        let (grid, mut tasks) = (grid.clone(), self.tasks.lock());
        while tasks.try_join_next().is_some() {}
        tasks.spawn(async move {
            tokio::time::sleep(run_time).await;
            _ = grid.finish(&site, &id, &consumer).await;
        });
    }

    /// By the sites' own books: the jobs that have started, and how many of those that they remember did so at two.
    pub async fn starts(&self) -> Result<[u64; 2], Error> {
        let (mut ids, mut started, mut twice) = (BTreeSet::new(), 0, 0);
        for jobs in self.federation.sites.iter().map(|site| site.jobs()) {
            let all = jobs
                .call(async |mut grpc| {
                    grpc.list_statements(v1::ListStatementsRequest::default()).await
                })
                .await?;
            started += all.statements.iter().map(|statement| statement.jobs).sum::<u64>();
            let states = ["running", "finished", "timed-out"].map(Into::into).into();
            let mut request = message!(v1::ListJobsRequest { states, page_size: 1000 });
            loop {
                let page =
                    jobs.call(async |mut grpc| grpc.list_jobs(request.clone()).await).await?;
                twice +=
                    page.jobs.into_iter().filter(|job| !ids.insert(job.id.clone())).count() as u64;
                request.page_token = page.next_page_token;
                if request.page_token.is_empty() {
                    break;
                }
            }
        }
        Ok([started.saturating_sub(twice), twice])
    }
}
