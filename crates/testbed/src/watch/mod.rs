//! Watching a running federation: what each site says, and its cost beside the model's.

mod accounts;
mod past;
mod queue;
mod seen;

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use sublet_client::{Address, Registry, Site, Tls, v1};
use sublet_evaluator::{Options, predict};
use sublet_proto::message;
use sublet_results::{Cost, Past, SiteView, Snapshot};
use sublet_scenario::Scenario;
use sublet_validation::Roster;
use tokio::time::timeout;

pub(crate) use self::accounts::usage;
use self::seen::{SeenLoad, wall_seconds};

const PATIENCE: Duration = Duration::from_secs(2);
const SITES_AT_ONCE: usize = 32;
const SHORTAGES_EXPLAINED: usize = 20;
/// The lines of its audit log that a site may write between two looks.
const DECISIONS: u32 = 1000;
/// Over less of the window than this, a move or two would decide the comparison.
const LEAST_PART: f64 = 0.0625;
const READINGS_IN_A_WINDOW: f64 = 128.0;
const POINTS: usize = 240;

pub struct Watcher {
    scenario: Scenario,
    window: f64,
    registries: Vec<Registry>,
    tls: Option<Tls>,
    /// Each with its connection, while that works.
    sites: Vec<(v1::Member, Option<Site>)>,
    /// The long-run total, if the scenario has one.
    predicted: Arc<OnceLock<f64>>,
    /// Each with the time on the wall clock.
    readings: VecDeque<(f64, Vec<v1::GetAccountsResponse>)>,
    load: SeenLoad,
    costs: VecDeque<Cost>,
    past: tokio::sync::watch::Receiver<Option<Result<Past, String>>>,
}

/// In model seconds.
fn between(earlier: &[v1::GetAccountsResponse], later: &[v1::GetAccountsResponse]) -> f64 {
    let spans = earlier.iter().zip(later).map(|(a, b)| {
        if a.speedup == b.speedup { (b.clock_seconds - a.clock_seconds) * b.speedup } else { -1.0 }
    });
    spans.fold(f64::INFINITY, f64::min)
}

async fn read(site: &Site) -> Result<SiteView, sublet_client::Error> {
    let leases =
        site.call(async |mut grpc| grpc.list_leases(v1::ListLeasesRequest::default()).await);
    let (status, accounts, leases) = tokio::try_join!(site.status(), site.accounts(), leases)?;
    let (read_at, request) = (
        wall_seconds(jiff::Timestamp::now()),
        message!(v1::ListDecisionsRequest { limit: DECISIONS }),
    );
    let decisions = site.call(async |mut grpc| grpc.list_decisions(request).await).await?.decisions;
    let mut shortages = Vec::new();
    for (name, _) in
        status.workloads.iter().filter(|(_, workload)| workload.short > 0).take(SHORTAGES_EXPLAINED)
    {
        shortages.push(site.why(name).await?);
    }
    Ok(SiteView { status, leases: leases.leases, shortages, accounts, read_at, decisions })
}

impl Watcher {
    /// `window` is in model seconds. The prediction is made in the background.
    pub fn new(
        mut scenario: Scenario,
        window: f64,
        registries: &[Address],
        tls: Option<Tls>,
    ) -> Result<Self, sublet_client::Error> {
        let past = past::follow(registries.into(), tls.clone());
        let registries = registries
            .iter()
            .map(|address| Registry::connect_lazily(address, tls.as_ref()))
            .collect::<Result<_, _>>()?;
        let predicted = Arc::<OnceLock<_>>::default();
        let (model, slot) = (scenario.clone(), predicted.clone());
        std::thread::spawn(move || {
            predict(&model, &Options::default()).map(|it| slot.set(it.figures.costs.total))
        });
        // A replay is given every demand, so it needs no model of any.
        scenario.unpredictable = None;
        for workload in scenario.sites.iter_mut().flat_map(|site| &mut site.workloads) {
            (workload.demand, workload.queue, workload.quorum) = (None, None, None);
        }
        Ok(Self {
            scenario,
            window,
            registries,
            tls,
            sites: Vec::new(),
            predicted,
            load: SeenLoad::default(),
            readings: VecDeque::new(),
            costs: VecDeque::new(),
            past,
        })
    }

    async fn list(&mut self) -> Result<Vec<v1::Broker>, String> {
        let mut fault = String::new();
        for registry in &self.registries {
            match timeout(PATIENCE, async {
                tokio::try_join!(registry.sites(), registry.brokers())
            })
            .await
            {
                Ok(Ok((members, brokers))) => {
                    let mut known = std::mem::take(&mut self.sites);
                    for member in members {
                        let same = known.iter_mut().find(|(listed, _)| {
                            (&listed.name, &listed.address) == (&member.name, &member.address)
                        });
                        self.sites.push((member, same.and_then(|(_, site)| site.take())));
                    }
                    return Ok(brokers);
                }
                Ok(Err(error)) => fault = error.to_string(),
                Err(_) => fault = format!("the registry at {} does not answer", registry.address()),
            }
        }
        Err(fault)
    }

    pub async fn look(&mut self) -> Snapshot {
        let (listed, tls) = (self.list().await, &self.tls);
        let ask = async |(member, link): &mut (v1::Member, Option<Site>)| {
            let ask = async {
                let site = match link.take() {
                    Some(site) => site,
                    None => {
                        Site::connect_to(&member.name, &member.address.parse()?, tls.as_ref())
                            .await?
                    }
                };
                read(&site).await.inspect(|_| *link = Some(site))
            };
            let view =
                timeout(PATIENCE, ask).await.map_err(|_| format!("no answer in {PATIENCE:?}"));
            (member.name.clone(), view.and_then(|view| view.map_err(|error| error.to_string())))
        };
        let mut sites: Vec<_> =
            stream::iter(&mut self.sites).map(ask).buffered(SITES_AT_ONCE).collect().await;
        let unlisted = self
            .scenario
            .sites
            .iter()
            .filter(|site| self.sites.iter().all(|(listed, _)| listed.name != site.name));
        sites.extend(
            unlisted.map(|site| (site.name.clone(), Err("it is not in the registry".into()))),
        );
        sites.sort_by(|a, b| a.0.cmp(&b.0));
        let remark = self.price(&sites).err();
        let broker = listed.iter().flatten().min_by_key(|broker| broker.suspect);
        let queue =
            broker.map(|broker| timeout(PATIENCE, queue::read(&broker.address, self.tls.as_ref())));
        let queue = futures_util::future::OptionFuture::from(queue).await.map(|told| {
            told.map_err(|_| format!("no answer in {PATIENCE:?}"))?
                .map_err(|error| error.to_string())
        });
        Snapshot {
            queue,
            past: self.past.borrow().clone(),
            fault: listed.as_ref().err().cloned(),
            brokers: listed.unwrap_or_default(),
            sites,
            predicted: self.predicted.get().copied(),
            remark,
            costs: self.costs.iter().copied().collect(),
        }
    }

    /// Adds the present cost, or says what it lacks.
    fn price(&mut self, sites: &[(String, Result<SiteView, String>)]) -> Result<(), String> {
        let view = |site: &sublet_scenario::Site| match sites
            .iter()
            .find(|(name, _)| *name == site.name)
        {
            Some((_, Ok(view)))
                if view.status.workloads.values().all(|workload| workload.reported) =>
            {
                Ok(view)
            }
            Some((name, Ok(_))) => Err(format!(
                "Costs are counted once every workload of {name} has reported its demand."
            )),
            _ => Err(format!(
                "The cost cannot be brought up to date while {} does not answer.",
                site.name
            )),
        };
        let views = self.scenario.sites.iter().map(view).collect::<Result<Vec<_>, _>>()?;
        let now: Vec<_> = views.iter().map(|view| view.accounts.clone()).collect();
        let wall = views.iter().map(|view| view.read_at).sum::<f64>() / views.len().max(1) as f64;
        let logs: Vec<_> = views.iter().map(|view| (&view.status, &view.decisions[..])).collect();
        let mut since_last = self.readings.back().map(|(_, last)| between(last, &now));
        if !self.load.follow(&logs) || since_last.is_none_or(|span| span <= 0.0) {
            // Another pace or clock, a new run, or demand that was missed.
            (self.readings, self.costs, since_last) = Default::default();
            self.load = SeenLoad::begin(wall, &logs);
        }
        while self.readings.get(1).is_some_and(|(_, second)| between(second, &now) >= self.window) {
            self.readings.pop_front();
        }
        let cost = self.cost_up_to(wall, &now)?;
        let is_kept = since_last.is_none_or(|span| span >= self.window / READINGS_IN_A_WINDOW);
        // The last point is always the present, and stays only if its reading does.
        self.costs.pop_back();
        self.costs.extend(cost.into_iter().chain(cost.filter(|_| is_kept)));
        self.costs.drain(..self.costs.len().saturating_sub(POINTS));
        self.readings.extend(is_kept.then_some((wall, now)));
        let too_early = || "It is too early to hold the cost against the model.".to_owned();
        cost.and_then(|cost| cost.replayed).map(drop).ok_or_else(too_early)
    }

    fn cost_up_to(
        &mut self,
        wall: f64,
        now: &[v1::GetAccountsResponse],
    ) -> Result<Option<Cost>, String> {
        let Some(((began, start), site)) = self.readings.front().zip(now.first()) else {
            return Ok(None);
        };
        let (scenario, span) = (&self.scenario, between(start, now));
        // The replay starts a window earlier, so that its own start does not show.
        self.load.forget_before(began - self.window / site.speedup);
        let replay = || self.load.replay(scenario, site.speedup, [*began, wall]);
        let replayed = (span >= LEAST_PART * self.window).then(replay).transpose();
        Ok(Some(Cost {
            span,
            measured: usage(&Roster::new(scenario), start, now).costs(scenario),
            fixed: sublet_evaluator::replay::Usage::zero(scenario).costs(scenario).total,
            replayed: replayed
                .map_err(|error| format!("The model cannot be replayed: {error}."))?,
        }))
    }
}
