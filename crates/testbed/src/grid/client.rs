//! One submission host: sends its jobs in turn, each when it is due and the last has been served.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sublet_client::{Error, Grid, Placement};

use super::jobs::Job;
use super::sites::Sites;
use super::tally::{Fate, Served, Tally};

/// Advice that is never followed counts at its broker until its time limit, so that is short.
const ADVICE_SECONDS: f64 = 0.05;

pub(super) struct Shared {
    pub sites: Sites,
    pub began: Instant,
    pub speedup: f64,
    pub tally: Mutex<Tally>,
    /// Until then clients ask as fast as they can, and start nothing.
    pub advice_until: Option<Instant>,
    /// The broker that was killed, and when.
    pub killed: OnceLock<(String, Instant)>,
    pub service_time: Option<Duration>,
    /// By broker, when it will have served all who have asked.
    pub busy_until: Mutex<BTreeMap<String, Instant>>,
}

impl Shared {
    /// The wait comes before the call, so that the advice is as fresh as a slow broker's would be.
    /// Says whether the turn comes before the run ends.
    async fn await_turn(&self, broker: &str) -> bool {
        let Some(service_time) = self.service_time else { return true };
        let served = {
            let (mut all, now) = (self.busy_until.lock(), Instant::now());
            let until = all.entry(broker.to_owned()).or_insert(now);
            *until = now.max(*until) + service_time;
            *until
        };
        let end = self.advice_until.filter(|end| *end < served);
        tokio::time::sleep_until(end.unwrap_or(served).into()).await;
        end.is_none()
    }
}

fn reason(outcome: Result<Placement, Error>) -> String {
    match outcome {
        Ok(placement) => placement
            .refusals
            .into_iter()
            .max_by_key(|shortfall| shortfall.sites)
            .map_or("no site".into(), |shortfall| shortfall.rule),
        Err(Error::NoBroker(_)) => "no broker".into(),
        Err(Error::Undecided { .. }) => "undecided".into(),
        Err(_) => "failed".into(),
    }
}

pub(super) async fn send(
    shared: Arc<Shared>,
    grid: Grid,
    mut broker: String,
    jobs: impl Iterator<Item = Job>,
) {
    let (began, speedup) = (shared.began, shared.speedup);
    let mut stranded = None;
    for mut job in jobs {
        let due = began + Duration::from_secs_f64(job.due / speedup);
        match shared.advice_until {
            Some(until) if Instant::now() >= until => return,
            Some(_) => job.request.time_limit_seconds = (ADVICE_SECONDS * speedup).max(0.001),
            None if due > Instant::now() => tokio::time::sleep_until(due.into()).await,
            None => {}
        }
        let asked = Instant::now();
        if !shared.await_turn(&broker).await {
            return;
        }
        let advice = grid.place(&job.request, &[]).await;
        let response = asked.elapsed();
        let adviser = advice.as_ref().ok().and_then(|placement| placement.broker.clone());
        let mut failover = None;
        if let Some((dead, when)) = shared.killed.get().filter(|(dead, _)| *dead == broker) {
            let since = *stranded.get_or_insert(asked.max(*when));
            failover = adviser.as_ref().filter(|name| *name != dead).map(|_| since.elapsed());
        }
        adviser.iter().for_each(|adviser| broker.clone_from(adviser));

        let mut served = Served { adviser, response, failover, ..Served::default() };
        match advice {
            Ok(advice) if shared.advice_until.is_none() => {
                commit(&shared, &grid, &job, advice, &mut served).await;
            }
            Ok(Placement { site: Some(_), .. }) => {}
            advice => served.fate = Fate::Unplaced(reason(advice)),
        }
        if matches!(served.fate, Fate::Unplaced(_)) && shared.advice_until.is_none() {
            served.had_room = shared.sites.score(None, &job).is_some();
        }
        shared.tally.lock().count(began.elapsed().as_secs_f64() * speedup, served);
    }
}

async fn commit(shared: &Shared, grid: &Grid, job: &Job, advice: Placement, served: &mut Served) {
    let (sites, advised) = (&shared.sites, advice.site.clone().map(|candidate| candidate.site));
    (served.score, served.utilisation) =
        (sites.score(advised.as_deref(), job), sites.utilisation());
    served.fate = match grid.follow(advice, &job.number.to_string(), &job.request).await {
        Ok(Placement { site: Some(site), .. }) if sites.run(grid, &site, job, shared.speedup) => {
            let (cpus, run_time) = (job.request.cpus, job.run_time);
            Fate::Started { cpus, run_time, elsewhere: advised != Some(site.site) }
        }
        Ok(Placement { site: Some(_), .. }) => Fate::Lost,
        outcome => Fate::Unplaced(reason(outcome)),
    };
}
