//! The one HTTP client, which fetches recordings from Prometheus.

use std::sync::Arc;
use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};

/// A little over the two minutes after which Prometheus gives a query up.
const TIME_LIMIT: Duration = Duration::from_secs(150);

/// Gives the status and the body.
pub fn get(
    url: &str,
    parameters: &[(&str, String)],
    most_bytes: u64,
) -> Result<(u16, String), String> {
    #[expect(deprecated, reason = "it lacks post-quantum exchanges, but sublet has only ring")]
    let ring = tokio_rustls::rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(ring));
    let settings = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_global(Some(TIME_LIMIT))
        .http_status_as_error(false);
    let mut request = settings.build().new_agent().get(url).query_pairs(parameters.iter().cloned());
    if let Ok(credentials) = std::env::var("SUBLET_PROMETHEUS_AUTH") {
        request = request.header("Authorization", credentials);
    }
    let fault = |error: ureq::Error| match error {
        ureq::Error::BodyExceedsLimit(_) => format!(
            "its answers are over the limit of {} MiB; sum the series in the `query`, or give a longer `step`",
            sublet_scenario::limits::TRACE_BYTES >> 20
        ),
        error => format!("cannot be asked: {error}"),
    };
    let mut response = request.call().map_err(fault)?;
    let body =
        response.body_mut().with_config().limit(most_bytes).read_to_string().map_err(fault)?;
    Ok((response.status().as_u16(), body))
}
