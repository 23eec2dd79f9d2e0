//! Plays a script into the daemons in real time.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use sublet_client::{Site, v1};
use sublet_evaluator::replay::{Action, Script};
use sublet_proto::message;
use tokio::sync::mpsc;

use crate::Error;
use crate::federation::Federation;

/// Cues that one site may be behind by before the whole run waits for it.
const BACKLOG: usize = 256;

#[derive(Debug, Clone)]
enum Cue {
    Act(Action),
    ReadAccounts,
    Sample,
}

/// What one site said during the run.
#[derive(Debug, Default)]
pub(crate) struct Heard {
    /// At the script's start, then at its end.
    pub accounts: Vec<v1::GetAccountsResponse>,
    pub samples: Vec<v1::GetStatusResponse>,
    /// For each event, real seconds from when it was due until it was acknowledged.
    pub delays: Vec<f64>,
}

/// `progress` is told the model seconds played so far.
pub(crate) async fn play(
    federation: &Federation,
    script: &Script,
    sample_times: &[f64],
    speedup: f64,
    progress: &impl Fn(f64),
) -> Result<Vec<Heard>, Error> {
    let acts =
        script.steps.iter().map(|step| (step.time, Some(step.site), Cue::Act(step.action.clone())));
    let readings = [script.start, script.end].map(|time| (time, None, Cue::ReadAccounts));
    let samples = sample_times.iter().map(|time| (*time, None, Cue::Sample));
    let mut cues: Vec<_> = readings.into_iter().chain(acts).chain(samples).collect();
    cues.sort_by(|a, b| a.0.total_cmp(&b.0));

    let (senders, receivers): (Vec<_>, Vec<_>) =
        federation.sites.iter().map(|_| mpsc::channel(BACKLOG)).unzip();
    let began = Instant::now();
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
    let sites = federation.names.iter().zip(&federation.sites).zip(receivers);
    let followers = sites.map(async |((name, site), cues)| {
        follow(site, cues).await.map_err(|error| Error::at_site(name, &error))
    });
    let mut followers = std::pin::pin!(try_join_all(followers));
    loop {
        progress(began.elapsed().as_secs_f64() * speedup);
        if let Ok(heard) = tokio::time::timeout(Duration::from_millis(250), &mut followers).await {
            return heard;
        }
    }
}

/// One cue at a time, so that a site's events keep their order.
async fn follow(
    site: &Site,
    mut cues: mpsc::Receiver<(Instant, Cue)>,
) -> Result<Heard, sublet_client::Error> {
    let mut heard = Heard::default();
    while let Some((due, cue)) = cues.recv().await {
        match cue {
            Cue::Act(action) => {
                match action {
                    Action::Demand { workload, nodes } => {
                        drop(site.set_demand(&workload, nodes).await?)
                    }
                    Action::Node { node, up } => site.set_node_up(&node, up).await?,
                }
                heard.delays.push(due.elapsed().as_secs_f64());
            }
            Cue::ReadAccounts => heard.accounts.push(site.accounts().await?),
            Cue::Sample => {
                let request = message!(v1::GetStatusRequest { omit_nodes: true });
                heard
                    .samples
                    .push(site.call(async |mut grpc| grpc.get_status(request).await).await?);
            }
        }
    }
    Ok(heard)
}
