//! The tower layer in front of every service: load shedding, a deadline, the end of a tenure, and counting.
//!
//! Peers have places of their own, so that a flood from clients cannot make a lease lapse. So have
//! the claims that such a flood sets off.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sublet_client::Identity;
use tokio::sync::Semaphore;
use tonic::body::Body;
use tonic::{Code, Status};
use tower::{Layer, Service};

use super::connections::Peer;
use super::{Metrics, call_error};
use crate::standby::Tenure;

/// Calls under way about leases, as many about claims, and as many again of every other kind.
const MOST_CALLS: usize = 256;
/// Above `MOST_CALLS`, so that a flood is refused and not queued.
pub(super) const STREAMS_PER_CONNECTION: u32 = 512;
/// For a stream, this is the time to its first reply.
const DEADLINE: Duration = Duration::from_secs(25);

#[derive(Clone)]
pub(super) struct Guard<S> {
    inner: S,
    peers: Arc<Semaphore>,
    claims: Arc<Semaphore>,
    clients: Arc<Semaphore>,
    metrics: Arc<Metrics>,
    tenure: Tenure,
}

pub(super) fn layer<S>(
    metrics: Arc<Metrics>,
    tenure: Tenure,
) -> impl Layer<S, Service = Guard<S>> + Clone {
    let [peers, claims, clients] = [(); 3].map(|()| Arc::new(Semaphore::new(MOST_CALLS)));
    tower::layer::layer_fn(move |inner| Guard {
        inner,
        peers: peers.clone(),
        claims: claims.clone(),
        clients: clients.clone(),
        metrics: metrics.clone(),
        tenure: tenure.clone(),
    })
}

impl<S> Service<http::Request<Body>> for Guard<S>
where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let (uri, started, metrics) = (request.uri().clone(), Instant::now(), self.metrics.clone());
        let places = match uri.path().split('/').nth(1) {
            Some("sublet.v1.PeerService") if may_be_a_site(&request) => &self.peers,
            Some("sublet.v1.ClaimService") if may_be_a_site(&request) => &self.claims,
            _ => &self.clients,
        };
        let Ok(place) = places.clone().try_acquire_owned() else {
            metrics.count_shed();
            let message =
                format!("{MOST_CALLS} calls are under way, which is the limit; try again");
            let status = call_error(Code::ResourceExhausted, "OVERLOADED", message);
            return Box::pin(async { Ok(status.into_http()) });
        };
        let (call, tenure) =
            (tokio::time::timeout(DEADLINE, self.inner.call(request)), self.tenure.clone());
        Box::pin(async move {
            let call = tenure.guard(call).map(|outcome| {
                outcome.unwrap_or_else(|cause| Ok(Ok(leaderless(&cause).into_http())))
            });
            let response = call.await.unwrap_or_else(|_| {
                let message = format!("no result within {DEADLINE:?}; the call is safe to repeat");
                Ok(call_error(Code::DeadlineExceeded, "DEADLINE", message).into_http())
            })?;
            drop(place);
            let code = Status::from_header_map(response.headers())
                .map_or(Code::Ok, |status| status.code());
            // Anyone can make up a path, and each would become a label.
            let method = uri.path().rsplit('/').next().filter(|_| code != Code::Unimplemented);
            metrics.count_call(method.unwrap_or("unknown"), code, started.elapsed());
            Ok(response)
        })
    }
}

/// In plain text there is no telling.
fn may_be_a_site(request: &http::Request<Body>) -> bool {
    matches!(
        request.extensions().get(),
        Some(Peer::InPlainText | Peer::Certified(Some(Identity::Site(_))))
    )
}

fn leaderless(cause: &str) -> Status {
    let message = format!(
        "the daemon does not lead now: {cause}; every node stays where it is, and the call is safe to repeat"
    );
    call_error(Code::Unavailable, "NO_LEADER", message)
}
