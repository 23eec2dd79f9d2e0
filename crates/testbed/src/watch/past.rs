//! The federation's history and its savings to date, brought up to date in the background.

use std::time::{Duration, Instant};

use sublet_client::{Address, Tls};
use sublet_results::Past;
use sublet_review::{Error, Period, Questions, Sources};
use tokio::sync::watch;

const DAY: f64 = 86_400.0;
const TIMELINES: [(&str, f64); 3] = [("day", DAY), ("week", 7.0 * DAY), ("month", 30.0 * DAY)];
const MOST_CHANGES: u64 = 200_000;
/// It rests this many times as long as it has worked, within these bounds.
const REST: u32 = 100;
const RESTS: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(900)];

async fn read(registry: &Address, tls: Option<&Tls>) -> Result<Past, Error> {
    let (sources, mut timelines) = (Sources::in_registry(registry, tls).await?, Vec::new());
    for (name, seconds) in TIMELINES {
        timelines.push((name, sources.timeline(seconds).await?));
    }
    let to_date = |days: f64| Period { from: None, to: Some("now".into()), last: Some(days * DAY) };
    let history = match sources.fetch(&to_date(36_500.0), Some(MOST_CHANGES)).await {
        // Years of jobs are too many to replay.
        Err(Error::Input(_)) => sources.fetch(&to_date(30.0), Some(MOST_CHANGES)).await?,
        history => history?,
    };
    let review = tokio::task::spawn_blocking(move || history.review(Questions::default())).await;
    Ok(Past { timelines, review: review.map_err(|error| Error::Failed(error.to_string()))?? })
}

/// It goes on for as long as the receiver is kept.
pub(super) fn follow(
    registries: Vec<Address>,
    tls: Option<Tls>,
) -> watch::Receiver<Option<Result<Past, String>>> {
    let (sender, latest) = watch::channel(None);
    tokio::spawn(async move {
        let mut turn = 0;
        while let Some(registry) = registries.get(turn % registries.len().max(1)) {
            let began = Instant::now();
            let past = read(registry, tls.as_ref()).await.map_err(|error| error.to_string());
            let rest = if past.is_ok() {
                (REST * began.elapsed()).clamp(RESTS[0], RESTS[1])
            } else {
                RESTS[0]
            };
            turn += usize::from(past.is_err());
            if sender.send(Some(past)).is_err() {
                return;
            }
            tokio::time::sleep(rest).await;
        }
    });
    latest
}
