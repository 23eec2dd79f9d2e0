//! The dashboard's HTTP server. It only hands out the latest page, so readers add no load to sites.

use std::net::SocketAddr;

use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request};
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn};
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use axum::serve::IncomingStream;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use sublet_client::{Address, Identity, Tls};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::Error;
use crate::server::{Accepted, LimitedListener, Peer, bind, renewal};

const POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; \
                      style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'";
const MOST_READERS: usize = 256;

pub struct Dashboard {
    listener: TcpListener,
    pub address: SocketAddr,
    is_private: bool,
    https: Option<Tls>,
}

/// Readers whose handshakes are done.
struct Readers(BoxStream<'static, std::io::Result<Accepted>>);

impl axum::serve::Listener for Readers {
    type Io = Accepted;
    type Addr = Peer;

    async fn accept(&mut self) -> (Accepted, Peer) {
        match self.0.next().await {
            Some(Ok(reader)) => {
                let peer = tonic::transport::server::Connected::connect_info(&reader);
                (reader, peer)
            }
            _ => std::future::pending().await,
        }
    }

    fn local_addr(&self) -> std::io::Result<Peer> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}

impl Connected<IncomingStream<'_, Readers>> for Peer {
    fn connect_info(stream: IncomingStream<'_, Readers>) -> Self {
        stream.remote_addr().clone()
    }
}

/// The page shows all that the dashboard itself may read, which is one site or all of them.
fn may_read(peer: &Peer, site: Option<&str>) -> bool {
    match peer {
        Peer::InPlainText => true,
        Peer::Certified(Some(Identity::Reader(own) | Identity::Operator(own))) => {
            own.is_none() || own.as_deref() == site
        }
        Peer::Certified(_) => false,
    }
}

/// A page elsewhere can point its own name at loopback, and would then be let read this one.
fn names_loopback(request: &Request) -> bool {
    let host = request
        .headers()
        .get(header::HOST)
        .and_then(|value| value.to_str().ok()?.parse::<http::uri::Authority>().ok());
    host.is_some_and(|host| {
        host.host() == "localhost"
            || host.host().trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok()
    })
}

impl Dashboard {
    /// With `https`, each reader needs a certificate.
    pub async fn bind(listen: &Address, https: Option<Tls>, insecure: bool) -> Result<Self, Error> {
        if let Some(other) =
            https.as_ref().map(Tls::identity).filter(|own| **own != Identity::Dashboard)
        {
            return Err(Error::Usage(format!(
                "the certificate of --https is for {other}; make one with `sublet certs dashboard --host NAME`"
            )));
        }
        let remedy = "the page is plain HTTP with no login; give --https, put a proxy in front, or add --insecure";
        let is_private = !insecure && https.is_none();
        let (listener, address) = bind(listen, is_private.then_some(remedy)).await?;
        Ok(Self { listener, address, is_private, https })
    }

    /// Serves until it is dropped. `site` is the only one that the page shows, if it is so.
    pub async fn serve(
        self,
        page: watch::Receiver<String>,
        script: &'static str,
        site: Option<String>,
    ) -> Result<(), Error> {
        let is_private = self.is_private;
        let guard = move |ConnectInfo(peer): ConnectInfo<Peer>, request: Request, next: Next| {
            let is_allowed = may_read(&peer, site.as_deref());
            async move {
                if !is_allowed {
                    return (StatusCode::FORBIDDEN, "This page takes the certificate of a reader or an operator of all that it shows.").into_response();
                }
                if is_private && !names_loopback(&request) {
                    return (
                        StatusCode::FORBIDDEN,
                        "Call it localhost, or start it with --insecure.",
                    )
                        .into_response();
                }
                let headers = [
                    (header::CONTENT_SECURITY_POLICY, POLICY),
                    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
                    (header::CACHE_CONTROL, "no-store"),
                ];
                (headers, next.run(request).await).into_response()
            }
        };
        let routes = axum::Router::new()
            .route("/", get(move || std::future::ready(Html(page.borrow().clone()))))
            .route(
                "/refresh.js",
                get(move || async move { ([(header::CONTENT_TYPE, "text/javascript")], script) }),
            )
            .route("/health", get(async || "ok"))
            .layer(from_fn(guard));
        let readers = LimitedListener::for_http(self.listener, MOST_READERS)
            .into_stream(self.https.clone(), "http/1.1");
        tokio::select! {
            Some(never) = renewal::follow(self.https) => match never {},
            served = axum::serve(Readers(readers.boxed()), routes.into_make_service_with_connect_info::<Peer>()) => {
                served.map_err(|error| Error::Halted(error.to_string()))
            }
        }
    }
}
