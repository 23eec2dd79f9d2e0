//! Plays a script into the daemons in real time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use sublet_client::{Site, v1};
use sublet_evaluator::replay::{Action, Script};
use sublet_proto::message;
use tokio::sync::mpsc;

use crate::Error;
use crate::federation::Federation;
use crate::sized::Emulated;

/// A site that has faults counts as away once a cue is this late.
const AWAY_AFTER: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(20);
/// After the end of the run, when every fault has been mended.
const COMING_BACK: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
enum Cue {
    Act(Action),
    ReadAccounts,
    Sample,
}

/// What one site said during the run.
#[derive(Debug, Default)]
pub(crate) struct SiteReadings {
    /// At the script's start, then at its end.
    pub accounts: Vec<v1::GetAccountsResponse>,
    /// Empty where the site was away.
    pub samples: Vec<v1::GetStatusResponse>,
    /// For each event, real seconds from when it was due until it was acknowledged.
    pub delays: Vec<f64>,
    /// By workload: real node-seconds of demand above what the site had been told, while it was away.
    pub unheard: BTreeMap<String, f64>,
    /// Its workloads that size themselves.
    pub emulated: BTreeMap<String, Emulated>,
}

/// `progress` is told the model seconds played so far. The `faulty` sites may be away for a while.
pub(crate) async fn play(
    (federation, emulated): (&Federation, Vec<BTreeMap<String, Emulated>>),
    script: &Script,
    sample_times: &[f64],
    speedup: f64,
    faulty: &[&str],
    began: Instant,
    progress: &impl Fn(f64),
) -> Result<Vec<SiteReadings>, Error> {
    let acts =
        script.steps.iter().map(|step| (step.time, Some(step.site), Cue::Act(step.action.clone())));
    let account_readings = [script.start, script.end].map(|time| (time, None, Cue::ReadAccounts));
    let samples = sample_times.iter().map(|time| (*time, None, Cue::Sample));
    let mut cues: Vec<_> = account_readings.into_iter().chain(acts).chain(samples).collect();
    cues.sort_by(|a, b| a.0.total_cmp(&b.0));

    let (senders, receivers): (Vec<_>, Vec<_>) =
        federation.sites.iter().map(|_| mpsc::channel(cues.len())).unzip();
    let ends = began + Duration::from_secs_f64(script.end / speedup);
    // A thread, since tokio's timers round up to a millisecond.
    std::thread::spawn(move || {
        for (time, only, cue) in cues {
            let due = began + Duration::from_secs_f64(time / speedup);
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let sites = only.map_or(&senders[..], |site| &senders[site..=site]);
            if sites.iter().any(|site| site.blocking_send((due, cue.clone())).is_err()) {
                return;
            }
        }
    });
    let sites = federation.names.iter().zip(&federation.sites).zip(receivers).zip(emulated);
    let followers = sites.map(async |(((name, site), cues), emulated)| {
        let back_by = faulty.contains(&name.as_str()).then_some(ends + COMING_BACK);
        follow(site, cues, back_by, SiteReadings { emulated, ..SiteReadings::default() })
            .await
            .map_err(|error| Error::at_site(name, &error))
    });
    let mut followers = std::pin::pin!(try_join_all(followers));
    loop {
        progress(began.elapsed().as_secs_f64() * speedup);
        if let Ok(readings) = tokio::time::timeout(Duration::from_millis(250), &mut followers).await
        {
            return readings;
        }
    }
}

/// One cue at a time, so that a site's events keep their order. A site that was away, which only one
/// with `back_by` may be, is then told the present demand and not each that it missed.
async fn follow(
    site: &Site,
    mut cues: mpsc::Receiver<(Instant, Cue)>,
    back_by: Option<Instant>,
    mut readings: SiteReadings,
) -> Result<SiteReadings, sublet_client::Error> {
    let mut told = BTreeMap::new();
    let (mut missed, mut next) = (BTreeMap::<String, (Instant, u32)>::new(), None);
    loop {
        let Some((due, cue)) = (if next.is_some() { next.take() } else { cues.recv().await })
        else {
            return Ok(readings);
        };
        let is_away = || back_by.is_some() && due.elapsed() > AWAY_AFTER;
        match cue {
            Cue::Sample if is_away() => readings.samples.push(Default::default()),
            Cue::Act(Action::Demand { workload, nodes }) if is_away() => {
                readings.count_unheard(
                    &workload,
                    missed.insert(workload.clone(), (due, nodes)),
                    &told,
                    due,
                );
            }
            cue => {
                until_back(back_by, async || readings.perform(site, &cue).await).await?;
                if let Cue::Act(Action::Demand { workload, nodes }) = &cue {
                    let before = missed.remove(workload);
                    readings.count_unheard(workload, before, &told, due);
                    readings.count_unheard(
                        workload,
                        is_away().then_some((due, *nodes)),
                        &told,
                        Instant::now(),
                    );
                    told.insert(workload.clone(), *nodes);
                }
                readings.delays.extend(
                    (matches!(cue, Cue::Act(_)) && !is_away()).then(|| due.elapsed().as_secs_f64()),
                );
            }
        }
        next = cues.try_recv().ok();
        if next.is_none() {
            for (workload, (due, nodes)) in std::mem::take(&mut missed) {
                until_back(back_by, async || site.set_demand(&workload, nodes).await.map(drop))
                    .await?;
                readings.count_unheard(&workload, Some((due, nodes)), &told, Instant::now());
                told.insert(workload, nodes);
            }
        }
    }
}

async fn until_back(
    back_by: Option<Instant>,
    mut call: impl AsyncFnMut() -> Result<(), sublet_client::Error>,
) -> Result<(), sublet_client::Error> {
    loop {
        match call().await {
            Err(_) if back_by.is_some_and(|deadline| Instant::now() < deadline) => {
                tokio::time::sleep(RETRY).await
            }
            outcome => return outcome,
        }
    }
}

impl SiteReadings {
    async fn perform(&mut self, site: &Site, cue: &Cue) -> Result<(), sublet_client::Error> {
        match cue {
            Cue::Act(Action::Demand { workload, nodes }) => {
                drop(site.set_demand(workload, *nodes).await?)
            }
            Cue::Act(Action::Node { node, up }) => site.set_node_up(node, *up).await?,
            Cue::Act(Action::Tick { workload, jobs }) => {
                if let Some(emulated) = self.emulated.get_mut(workload) {
                    emulated.tick(site, (*jobs).into()).await?;
                }
            }
            Cue::ReadAccounts => self.accounts.push(site.accounts().await?),
            Cue::Sample => {
                let request = message!(v1::GetStatusRequest { omit_nodes: true });
                self.samples
                    .push(site.call(async |mut grpc| grpc.get_status(request).await).await?);
            }
        }
        Ok(())
    }

    /// `untold` is a demand, and since when it has held.
    fn count_unheard(
        &mut self,
        workload: &str,
        untold: Option<(Instant, u32)>,
        told: &BTreeMap<String, u32>,
        until: Instant,
    ) {
        let Some((since, nodes)) = untold else { return };
        let more = nodes.saturating_sub(told.get(workload).copied().unwrap_or(0));
        *self.unheard.entry(workload.to_owned()).or_default() +=
            f64::from(more) * (until - since).as_secs_f64();
    }
}
