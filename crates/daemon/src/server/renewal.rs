//! Taking a daemon's new certificates as they come, and telling when they expire.

use std::convert::Infallible;
use std::time::Duration;

use sublet_client::Tls;

use super::Gauges;

const EVERY: Duration = Duration::from_secs(1);

/// Ends only if there are no certificates.
pub(crate) async fn follow(tls: Option<Tls>) -> Option<Infallible> {
    let (tls, mut expiries, mut faults) = (tls?, None, [None, None]);
    loop {
        tokio::time::sleep(EVERY).await;
        let own = tls.clone();
        let fault = tokio::task::spawn_blocking(move || own.refresh())
            .await
            .ok()?
            .err()
            .map(|error| error.to_string());
        // Files are replaced one by one, so a fault is told when it is met a second time.
        if let Some(cause) = fault.as_ref().filter(|_| fault == faults[1] && fault != faults[0]) {
            tracing::error!("the old certificates stay in use: {cause}");
        }
        faults = [faults[1].take(), fault];
        if expiries.replace(tls.expiries()).is_some_and(|before| before != tls.expiries()) {
            tracing::info!("new certificates are in use");
        }
    }
}

pub(super) fn with_expiries(mut all: Gauges, tls: Option<&Tls>) -> Gauges {
    let expiries = ["ca", "own"].into_iter().zip(tls.into_iter().flat_map(Tls::expiries));
    let expiries =
        expiries.map(|(whose, time)| (vec![("certificate", whose.to_owned())], time as f64));
    all.gauge(
        "certificate_expiry_timestamp_seconds",
        "When a certificate in use expires",
        expiries,
    );
    all
}
