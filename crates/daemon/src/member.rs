//! Calling a registry or a market for as long as a daemon runs.

use std::time::Duration;

use sublet_client::{Address, Registry, Tls};
use tokio::time::{sleep, timeout};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(5);

/// How long to wait before refreshing an entry that lasts this many seconds.
pub(crate) fn refresh_after(lifetime: f64, longest: Duration) -> Duration {
    Duration::try_from_secs_f64(lifetime / 3.0).unwrap_or(LONGEST_PAUSE).clamp(FIRST_PAUSE, longest)
}

/// `refresh` gives the time until it is due again.
pub(crate) async fn keep<F: Future<Output = Result<Duration, sublet_client::Error>>>(
    address: Address,
    tls: Option<Tls>,
    mut refresh: impl FnMut(Registry) -> F,
) {
    let registry = match Registry::connect_lazily(&address, tls.as_ref()) {
        Ok(registry) => registry,
        Err(error) => return tracing::error!(registry = %address, "{error}"),
    };
    keep_calling("registry", address, || refresh(registry.clone())).await;
}

/// `call` gives the time until it is due again.
pub(crate) async fn keep_calling<F: Future<Output = Result<Duration, sublet_client::Error>>>(
    whom: &str,
    address: Address,
    mut call: impl FnMut() -> F,
) {
    let (mut pause, mut last) = (FIRST_PAUSE, None);
    loop {
        let outcome = match timeout(PATIENCE, call()).await {
            Ok(outcome) => outcome.map_err(|error| error.to_string()),
            Err(_) => Err(format!("no answer in {PATIENCE:?}")),
        };
        pause = *outcome.as_ref().unwrap_or(&(pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE));
        let fault = outcome.err();
        if last.replace(fault.clone()).as_ref() != Some(&fault) {
            match fault {
                None => tracing::info!(%address, "the {whom} answers"),
                Some(cause) => {
                    tracing::warn!(%address, "the {whom} does not take its call, and it will keep trying: {cause}")
                }
            }
        }
        sleep(pause).await;
    }
}
