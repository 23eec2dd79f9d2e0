//! The dashboard's HTTP server. It only hands out the latest page, so readers add no load to sites.

use std::net::SocketAddr;

use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn};
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use sublet_client::Address;
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::Error;
use crate::server::{LimitedListener, bind};

const POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; \
                      style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'";
const MOST_READERS: usize = 256;

pub struct Dashboard {
    listener: TcpListener,
    pub address: SocketAddr,
    is_private: bool,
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
    pub async fn bind(listen: &Address, insecure: bool) -> Result<Self, Error> {
        let remedy =
            "the page is plain HTTP with no login; put a proxy in front, or add --insecure";
        let (listener, address) = bind(listen, (!insecure).then_some(remedy)).await?;
        Ok(Self { listener, address, is_private: !insecure })
    }

    /// Serves until it is dropped.
    pub async fn serve(
        self,
        page: watch::Receiver<String>,
        script: &'static str,
    ) -> Result<(), Error> {
        let is_private = self.is_private;
        let guard = move |request: Request, next: Next| async move {
            if is_private && !names_loopback(&request) {
                return (StatusCode::FORBIDDEN, "Call it localhost, or start it with --insecure.")
                    .into_response();
            }
            let headers = [
                (header::CONTENT_SECURITY_POLICY, POLICY),
                (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
                (header::CACHE_CONTROL, "no-store"),
            ];
            (headers, next.run(request).await).into_response()
        };
        let routes = axum::Router::new()
            .route("/", get(move || std::future::ready(Html(page.borrow().clone()))))
            .route(
                "/refresh.js",
                get(move || async move { ([(header::CONTENT_TYPE, "text/javascript")], script) }),
            )
            .route("/health", get(async || "ok"))
            .layer(from_fn(guard));
        axum::serve(LimitedListener::for_http(self.listener, MOST_READERS), routes)
            .await
            .map_err(|error| Error::Halted(error.to_string()))
    }
}
