//! Whether a daemon serves.

use std::time::Duration;

use sublet_client::internal::{ANY_SITE, BROKER, REGISTRY, endpoint, root_cause};
use sublet_client::{Address, Broker, Tls};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

const PATIENCE: Duration = Duration::from_secs(3);

async fn in_time(check: impl Future<Output = Result<(), String>>) -> Result<(), String> {
    timeout(PATIENCE, check).await.unwrap_or_else(|_| Err(format!("no answer in {PATIENCE:?}")))
}

/// For a site, a broker or a registry.
pub async fn daemon_health(address: &Address, tls: Option<&Tls>) -> Result<(), String> {
    let ask = async |server_name: &str| {
        let endpoint = endpoint(address, tls, server_name).map_err(|error| error.to_string())?;
        let mut client =
            HealthClient::new(endpoint.connect().await.map_err(|error| root_cause(&error))?);
        match client
            .check(HealthCheckRequest::default())
            .await
            .map_err(|error| root_cause(&error))?
            .get_ref()
            .status()
        {
            ServingStatus::Serving => Ok(()),
            status => Err(status.as_str_name().to_owned()),
        }
    };
    let any_kind = async {
        let Err(cause) = ask(ANY_SITE).await else { return Ok(()) };
        for other in [REGISTRY, BROKER, sublet_client::internal::MARKET]
            .into_iter()
            .filter(|_| tls.is_some())
        {
            if ask(other).await.is_ok() {
                return Ok(());
            }
        }
        Err(cause)
    };
    in_time(any_kind).await
}

/// A broker that started before a site refuses the jobs that only that site can run, until it has heard of it.
pub(crate) async fn broker_health(
    address: &Address,
    tls: &Tls,
    sites: usize,
) -> Result<(), String> {
    let ask = async { Broker::connect(address, Some(tls)).await?.status().await };
    in_time(async {
        match ask.await.map_err(|error| error.to_string())?.sites as usize {
            heard if heard < sites => Err(format!("it has heard of {heard} of {sites} sites")),
            _ => Ok(()),
        }
    })
    .await
}

pub async fn dashboard_health(address: &Address) -> Result<(), String> {
    let ask = async {
        let (mut stream, mut status) =
            (tokio::net::TcpStream::connect(address.to_string()).await?, [0; 12]);
        stream.write_all(b"GET /health HTTP/1.0\r\nHost: localhost\r\n\r\n").await?;
        stream.read_exact(&mut status).await?;
        if status.ends_with(b" 200") {
            Ok(())
        } else {
            Err(std::io::Error::other("it is not a dashboard"))
        }
    };
    in_time(async { ask.await.map_err(|error| error.to_string()) }).await
}
