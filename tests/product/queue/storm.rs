//! Every call repeated and sent to two brokers, while brokers, a registry and sites are killed.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use rand::RngExt;
use sublet_client::internal::Connections;
use sublet_client::{Broker, Site, v1};
use sublet_policy::Seed;
use sublet_proto::message;

use super::{Federation, block_on};
use crate::lab::Daemon;

const SITES: [&str; 4] = ["a", "b", "c", "d"];
const CALLERS: usize = 48;
const RETRY: Duration = Duration::from_millis(20);

/// By id: when it was first taken, which tells one record from another, and where.
type Jobs = Mutex<BTreeMap<String, Vec<(u64, String)>>>;

fn note(all: &Jobs, status: &v1::JobStatus, site: &str) {
    let (mut all, record) = (all.lock().unwrap(), (status.submitted_micros, site.to_owned()));
    let known = all.entry(status.id.clone()).or_default();
    if !known.contains(&record) {
        known.push(record);
    }
}

/// Connects again after a fault.
struct Line(String, tokio::sync::Mutex<Option<Broker>>);

impl Line {
    async fn place(&self, request: v1::PlaceRequest) -> Option<v1::JobStatus> {
        let mut known = self.1.lock().await;
        if known.is_none() {
            *known = Broker::connect(&self.0.parse().unwrap(), None).await.ok();
        }
        let broker = known.clone()?;
        drop(known);
        let status = broker.call(async |mut grpc| grpc.place(request).await).await.ok()?.status?;
        // A job that could not wait is not accepted until its borrowed nodes have come.
        Some(status).filter(|status| status.state != "starting" || status.dispatches > 0)
    }
}

/// Every other job may wait. Once one is accepted, it is sent only once more.
async fn send(brokers: &[Line; 2], number: usize, accepted: &Jobs) {
    let job =
        message!(v1::Job { consumer: format!("org-{}", number % 7), cpus: 1 + number as u32 % 3 });
    let wait_seconds = if number.is_multiple_of(2) { 3600.0 } else { 0.0 };
    let request =
        message!(v1::PlaceRequest { job: Some(job), id: number.to_string(), wait_seconds });
    let mut was_accepted = false;
    loop {
        let (one, other) =
            tokio::join!(brokers[0].place(request.clone()), brokers[1].place(request.clone()));
        one.iter().chain(&other).for_each(|status| note(accepted, status, ""));
        if std::mem::replace(&mut was_accepted, one.or(other).is_some()) {
            return;
        } else if !was_accepted {
            tokio::time::sleep(RETRY).await;
        }
    }
}

/// Finishes whatever runs at a site.
async fn run_jobs(site: Site, name: &str, started: &Jobs) {
    let finish = async |status: v1::JobStatus| {
        let request = message!(v1::FinishJobRequest {
            id: status.id,
            consumer: status.job.unwrap().consumer
        });
        while site.call(async |mut grpc| grpc.finish_job(request.clone()).await).await.is_err() {
            tokio::time::sleep(RETRY).await;
        }
    };
    loop {
        let mut news = site
            .jobs()
            .call(async |mut grpc| grpc.watch_jobs(v1::WatchJobsRequest::default()).await)
            .await;
        while let Ok(stream) = &mut news
            && let Ok(Some(reply)) = stream.message().await
        {
            let running = reply.jobs.into_iter().filter(|job| job.state == "running");
            stream::iter(running.inspect(|job| note(started, job, name)))
                .for_each_concurrent(32, finish)
                .await;
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// Kills one daemon after another, each time `between` more jobs have been accepted.
fn storm(count: usize, between: usize) {
    let sites = SITES.map(|name| format!("{{ name = '{name}', nodes = 8, machine.cpu = 8, workload = [{{ name = 'grid', jobs = true }}] }},"));
    let mut grid = Federation::new(&format!("site = [{}]", String::from_iter(sites)), &SITES, 256);
    let brokers = [0, 1].map(|broker| Line(grid.brokers[broker].address.clone(), None.into()));
    let addresses = Vec::from_iter(grid.sites.iter().map(|site| site.address.clone()));
    let (accepted, started, is_over, began) =
        (Jobs::default(), Jobs::default(), AtomicBool::new(false), Instant::now());
    let load = async {
        let sites = Connections::new(None);
        let running = SITES
            .iter()
            .zip(&addresses)
            .map(|(name, address)| run_jobs(sites.to(name, address).unwrap(), name, &started));
        let sending = async {
            stream::iter(0..count)
                .for_each_concurrent(CALLERS, |number| send(&brokers, number, &accepted))
                .await;
            while started.lock().unwrap().len() < count {
                tokio::time::sleep(RETRY).await;
            }
        };
        // It only turns a lost job into a failure.
        let patience = Duration::from_secs(90 + count as u64 / 50);
        tokio::select! { _ = tokio::time::timeout(patience, sending) => {}, _ = futures_util::future::join_all(running) => {} }
        is_over.store(true, Ordering::Relaxed);
    };
    let (mut kills, rng) = ([0; 3], &mut Seed(1).stream());
    std::thread::scope(|scope| {
        scope.spawn(|| block_on(load));
        for turn in 1..count / between {
            while accepted.lock().unwrap().len() < turn * between
                && !is_over.load(Ordering::Relaxed)
            {
                std::thread::sleep(RETRY);
            }
            let (kind, victim): (usize, &mut Daemon) = match turn % 5 {
                0 => (0, &mut grid.registry),
                1 | 3 => (1, &mut grid.brokers[turn % 5 / 2]),
                _ => (2, &mut grid.sites[rng.random_range(..SITES.len())]),
            };
            victim.kill();
            // Some stay down while the others go on, as far as they can.
            let (until, so_far) = (
                Instant::now() + Duration::from_secs(rng.random_range(0..3)),
                accepted.lock().unwrap().len(),
            );
            while Instant::now() < until && accepted.lock().unwrap().len() < so_far + between / 2 {
                std::thread::sleep(RETRY);
            }
            grid.lab.restart(victim);
            kills[kind] += 1;
        }
    });
    let (accepted, started) = (accepted.into_inner().unwrap(), started.into_inner().unwrap());
    let starts = |site| {
        grid.lab.tell(site, "job statement")["statements"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["jobs"].as_u64().unwrap())
            .sum::<u64>()
    };
    let starts: u64 = grid.sites.iter().map(starts).sum();
    let twice = started.values().filter(|runs| runs.len() > 1).count();
    let is_kept = |(id, records): &(&String, &Vec<(u64, String)>)| {
        records.iter().all(|record| started.get(*id).is_some_and(|runs| runs[0].0 == record.0))
    };
    let lost = accepted.iter().filter(|job| !is_kept(job)).count();
    println!(
        "{} accepted, {starts} starts, {twice} twice, {lost} lost; kills of registry, brokers and sites: {kills:?}; {:.0?}",
        accepted.len(),
        began.elapsed()
    );
    assert_eq!((accepted.len(), starts, twice, lost), (count, count as u64, 0, 0));
}

#[test]
fn no_job_starts_twice_or_is_lost() {
    storm(900, 150);
}

#[test]
#[ignore = "it takes minutes: `cargo xtask storm`"]
fn not_one_of_100_000_jobs_starts_twice_or_is_lost() {
    storm(100_000, 1000);
}
