//! Watching a running federation: what each site says, and its cost beside the model's.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use sublet_client::{Address, Registry, Site, Tls, v1};
use sublet_evaluator::replay::total_range;
use sublet_evaluator::{Options, predict};
use sublet_results::{Cost, SiteView, Snapshot};
use sublet_scenario::Scenario;
use tokio::time::timeout;

use crate::measure::{self, Readings};

const PATIENCE: Duration = Duration::from_secs(2);
const SITES_AT_ONCE: usize = 32;
const SHORTAGES_EXPLAINED: usize = 20;
/// Until a whole window has passed, the cost is taken over the longest of these parts that has.
const PARTS: [f64; 4] = [1.0, 0.5, 0.25, 0.0625];
const READINGS_IN_A_WINDOW: f64 = 128.0;
const POINTS: usize = 240;

/// The long-run total, and the range of each part of the window.
type Expectation = Result<(f64, Vec<[f64; 2]>), String>;

pub struct Watcher {
    scenario: Scenario,
    window: f64,
    registries: Vec<Registry>,
    tls: Option<Tls>,
    /// Each with its connection, while that works.
    sites: Vec<(v1::Member, Option<Site>)>,
    expectation: Arc<OnceLock<Expectation>>,
    readings: VecDeque<Vec<v1::GetAccountsResponse>>,
    costs: VecDeque<Cost>,
}

fn expect(scenario: &Scenario, window: f64) -> Expectation {
    let range = |part: &f64| total_range(scenario, 1, window, part * window);
    let all = || {
        Ok((
            predict(scenario, &Options::default())?.figures.costs.total,
            PARTS
                .iter()
                .filter(|_| scenario.recordings.is_none())
                .map(range)
                .collect::<Result<_, _>>()?,
        ))
    };
    all().map_err(|error: sublet_evaluator::Error| format!("There is no prediction: {error}."))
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
    let mut shortages = Vec::new();
    for (name, _) in
        status.workloads.iter().filter(|(_, workload)| workload.short > 0).take(SHORTAGES_EXPLAINED)
    {
        shortages.push(site.why(name).await?);
    }
    Ok(SiteView { status, leases: leases.leases, shortages, accounts })
}

impl Watcher {
    /// `window` is in model seconds. The prediction is made in the background.
    pub fn new(
        scenario: Scenario,
        window: f64,
        registries: &[Address],
        tls: Option<Tls>,
    ) -> Result<Self, sublet_client::Error> {
        let registries = registries
            .iter()
            .map(|address| Registry::connect_lazily(address, tls.as_ref()))
            .collect::<Result<_, _>>()?;
        let expectation = Arc::<OnceLock<_>>::default();
        let (model, slot) = (scenario.clone(), expectation.clone());
        std::thread::spawn(move || slot.set(expect(&model, window)));
        Ok(Self {
            scenario,
            window,
            registries,
            tls,
            sites: Vec::new(),
            expectation,
            readings: VecDeque::new(),
            costs: VecDeque::new(),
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
        Snapshot {
            fault: listed.as_ref().err().cloned(),
            brokers: listed.unwrap_or_default(),
            sites,
            predicted: self
                .expectation
                .get()
                .and_then(|expectation| Some(expectation.as_ref().ok()?.0)),
            remark,
            costs: self.costs.iter().copied().collect(),
        }
    }

    /// Adds the present cost, or says what it lacks.
    fn price(&mut self, sites: &[(String, Result<SiteView, String>)]) -> Result<(), String> {
        let accounts = |site: &sublet_scenario::Site| match sites
            .iter()
            .find(|(name, _)| *name == site.name)
        {
            Some((_, Ok(view)))
                if view.status.workloads.values().all(|workload| workload.reported) =>
            {
                Ok(view.accounts.clone())
            }
            Some((name, Ok(_))) => Err(format!(
                "Costs are counted once every workload of {name} has reported its demand."
            )),
            _ => Err(format!(
                "The cost cannot be brought up to date while {} does not answer.",
                site.name
            )),
        };
        let now = self.scenario.sites.iter().map(accounts).collect::<Result<Vec<_>, _>>()?;
        let since_last = self.readings.back().map(|last| between(last, &now));
        if since_last.is_some_and(|span| span <= 0.0) {
            // Another pace, or another clock: a new run has begun.
            (self.readings, self.costs) = Default::default();
        }
        let step = self.window / READINGS_IN_A_WINDOW;
        let is_kept = since_last.is_none_or(|span| !(0.0..step).contains(&span));
        while self.readings.get(1).is_some_and(|second| between(second, &now) >= self.window) {
            self.readings.pop_front();
        }
        let reaches = |part: usize| {
            Some((
                self.readings
                    .iter()
                    .rfind(|reading| between(reading, &now) >= PARTS[part] * self.window)?,
                Some(part),
            ))
        };
        let start =
            (0..PARTS.len()).find_map(reaches).or(self.readings.front().map(|first| (first, None)));
        let cost = start.map(|(start, part)| {
            let pairs = start.iter().zip(&now).map(|(start, end)| Readings {
                start: start.clone(),
                end: end.clone(),
                after: end.clone(),
            });
            let measured = measure::usage(&self.scenario, &pairs.collect::<Vec<_>>())
                .figures(&self.scenario)
                .costs;
            let range =
                part.and_then(|part| self.expectation.get()?.as_ref().ok()?.1.get(part).copied());
            Cost { span: between(start, &now), measured, range }
        });
        // The last point is always the present, and stays only if its reading does.
        self.costs.pop_back();
        self.costs.extend(cost.into_iter().chain(cost.filter(|_| is_kept)));
        self.costs.drain(..self.costs.len().saturating_sub(POINTS));
        self.readings.extend(is_kept.then_some(now));
        match (self.expectation.get(), cost.and_then(|cost| cost.range)) {
            (Some(Err(why)), _) => Err(why.clone()),
            (None, _) => Err("The prediction is being made.".into()),
            _ if self.scenario.recordings.is_some() => {
                Err("The load is a recording, so the prediction has no range.".into())
            }
            (_, None) => Err("It is too early to hold the cost against the prediction.".into()),
            _ => Ok(()),
        }
    }
}
