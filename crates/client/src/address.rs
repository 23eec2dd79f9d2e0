//! Where a daemon is, and how to dial it.

use std::pin::Pin;
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use http::Uri;
use http::uri::Authority;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};
use tower::util::{ServiceFn, service_fn};

use crate::error::root_cause;
use crate::tls::Secured;
use crate::{Error, Tls};

/// Room for the status of a million nodes.
pub(crate) const REPLY_BYTES: usize = 512 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// `HOST:PORT`. A scheme in front is allowed and means nothing: certificates decide on TLS.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address(Authority);

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bare = text.trim().split_once("://").map_or(text.trim(), |(_, rest)| rest);
        let authority = bare.trim_end_matches('/').parse::<Authority>().ok().filter(|authority| {
            authority.port_u16().is_some()
                && !authority.host().is_empty()
                && !bare.contains('@')
                && bare.len() < 300
        });
        authority.map(Self).ok_or_else(|| Error::Address(text.chars().take(80).collect()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names under `localhost` are loopback (RFC 6761), which not every resolver knows. So one name
/// can serve a testbed's host and, through Docker's resolver, its containers.
pub fn dialled(address: &Address) -> String {
    let is_loopback = address.0.host().ends_with(".localhost")
        && std::env::var_os("SUBLET_IN_CONTAINER").is_none();
    address
        .0
        .port()
        .filter(|_| is_loopback)
        .map_or_else(|| address.to_string(), |port| format!("127.0.0.1:{port}"))
}

/// How to reach one daemon.
#[derive(Debug, Clone)]
pub struct Dialler {
    endpoint: Endpoint,
    /// With the address, and the name that the server's certificate must carry.
    tls: Option<(Tls, String, String)>,
}

/// Under TLS, the server's certificate must carry `server_name`.
///
/// # Errors
/// If the address cannot be dialled.
pub fn endpoint(address: &Address, tls: Option<&Tls>, server_name: &str) -> Result<Dialler, Error> {
    let (dialled, scheme) = (dialled(address), if tls.is_some() { "https" } else { "http" });
    let uri = |scheme| {
        format!("{scheme}://{dialled}")
            .parse::<Uri>()
            .map_err(|_| Error::Address(address.to_string()))
    };
    // tonic's own TLS would keep the certificates that it began with.
    let endpoint = Endpoint::from(uri("http")?)
        .origin(uri(scheme)?)
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(CALL_TIMEOUT)
        // Pings are what ends a stream whose other end has vanished.
        .http2_keep_alive_interval(Duration::from_secs(3))
        .keep_alive_timeout(Duration::from_secs(5));
    Ok(Dialler { endpoint, tls: tls.map(|tls| (tls.clone(), dialled, server_name.into())) })
}

type Connecting = Pin<Box<dyn Future<Output = io::Result<TokioIo<Secured<TcpStream>>>> + Send>>;

impl Dialler {
    /// Sets the time between pings.
    pub fn http2_keep_alive_interval(self, pause: Duration) -> Self {
        Self { endpoint: self.endpoint.http2_keep_alive_interval(pause), ..self }
    }

    fn connector(&self) -> Option<ServiceFn<impl Fn(Uri) -> Connecting + Send + use<>>> {
        let target = self.tls.clone()?;
        Some(service_fn(move |_| -> Connecting {
            let (tls, address, name) = target.clone();
            Box::pin(async move {
                let stream = TcpStream::connect(address).await?;
                stream.set_nodelay(true)?;
                Ok(TokioIo::new(tls.connect(&name, stream).await?))
            })
        }))
    }

    /// The channel connects again after each break.
    pub async fn connect(&self) -> Result<Channel, tonic::transport::Error> {
        match self.connector() {
            Some(connector) => self.endpoint.connect_with_connector(connector).await,
            None => self.endpoint.connect().await,
        }
    }

    /// Likewise, from its first call.
    pub fn connect_lazy(&self) -> Channel {
        match self.connector() {
            Some(connector) => self.endpoint.connect_with_connector_lazy(connector),
            None => self.endpoint.connect_lazy(),
        }
    }
}

pub(crate) async fn dial(
    address: &Address,
    tls: Option<&Tls>,
    name: &str,
) -> Result<Channel, Error> {
    let unreachable = |cause| Error::Unreachable { address: address.clone(), cause };
    match tokio::time::timeout(CONNECT_TIMEOUT, endpoint(address, tls, name)?.connect()).await {
        Ok(connected) => connected.map_err(|error| match (root_cause(&error), tls) {
            // rustls's words. The daemon is there and has the right CA, so the usual advice would mislead.
            (cause, Some(tls)) if cause.contains("not valid for name") => Error::Refused(Status::permission_denied(format!(
                "the daemon at {address} has no certificate for {name}; name another address, or use another role than {}",
                tls.identity()
            ))),
            (cause, _) if cause.contains("revoked") => Error::Refused(Status::permission_denied(format!("the daemon at {address} is not trusted: {cause}"))),
            (cause, _) => unreachable(cause),
        }),
        Err(_) => Err(unreachable(format!("no answer in {} s", CONNECT_TIMEOUT.as_secs()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_and_a_port_with_or_without_a_scheme() {
        let read = |text: &str| text.parse::<Address>().map(|address| address.to_string()).ok();
        for text in ["east:7101", "http://east:7101", " https://east:7101/ ", "grpc://east:7101"] {
            assert_eq!(read(text).as_deref(), Some("east:7101"), "{text}");
        }
        assert_eq!(read("[::1]:7101").as_deref(), Some("[::1]:7101"));
        for text in ["east", "7101", ":7101", "east:99999", "east:1/path", "me@east:1", ""] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
