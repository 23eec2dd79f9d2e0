//! What every daemon shares: its sockets, TLS, limits, health, reflection and metrics.

mod caller;
mod connections;
mod guard;
pub(crate) mod jobs;
mod metrics;
mod renewal;
mod status;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use sublet_client::internal::root_cause;
use sublet_client::{Address, Identity, Tls};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic_health::ServingStatus;

pub(crate) use caller::{Access, Caller, Trace};
pub(crate) use connections::LimitedListener;
pub(crate) use metrics::{Gauges, Metrics};
pub(crate) use status::{
    address, at_most, call_error, consumer_if_any, invalid, invalid_field, name, speedup,
};

use crate::Error;
use crate::error::is_machine_fault;

pub(crate) type Outcome<T> = Result<tonic::Response<T>, tonic::Status>;

/// The largest request.
pub(crate) const REQUEST_BYTES: usize = 2 << 20;
/// How long calls under way get to finish once the daemon is told to stop.
const LAST_CALLS: Duration = Duration::from_secs(2);

/// Where a daemon listens, and how it is protected.
#[derive(Debug, Clone)]
pub struct Network {
    pub listen: Address,
    pub metrics: Option<Address>,
    pub tls: Option<Tls>,
    /// Allows plain text beyond loopback.
    pub insecure: bool,
}

/// Bound sockets, not yet served.
#[derive(Debug)]
pub struct Listener {
    grpc: TcpListener,
    metrics: Option<TcpListener>,
    pub address: SocketAddr,
    pub metrics_address: Option<SocketAddr>,
    pub(crate) tls: Option<Tls>,
}

pub(crate) async fn bind(
    address: &Address,
    remedy: Option<&str>,
) -> Result<(TcpListener, SocketAddr), Error> {
    // A name may not resolve yet, and an address may not be assigned yet, while a machine starts.
    let fault = |error: std::io::Error| {
        let message = match error.kind() {
            std::io::ErrorKind::AddrInUse => {
                format!("the port of {address} is in use; stop what uses it, or choose another")
            }
            _ => format!("cannot listen on {address}: {error}; name an address of this machine"),
        };
        if is_machine_fault(&error) { Error::Machine(message) } else { Error::Usage(message) }
    };
    let candidates: Vec<_> =
        tokio::net::lookup_host(address.to_string()).await.map_err(fault)?.collect();
    if let Some(remedy) =
        remedy.filter(|_| candidates.iter().any(|candidate| !candidate.ip().is_loopback()))
    {
        return Err(Error::Usage(format!("{address} is not a loopback address, and {remedy}")));
    }
    let listener = TcpListener::bind(&candidates[..]).await.map_err(fault)?;
    let bound = listener.local_addr().map_err(fault)?;
    Ok((listener, bound))
}

impl Network {
    /// Binds the sockets of a daemon that is to act as `identity`.
    pub async fn bind(self, identity: &Identity) -> Result<Listener, Error> {
        if let Some(other) = self.tls.as_ref().map(Tls::identity).filter(|own| *own != identity) {
            return Err(Error::Usage(format!(
                "the certificate of --tls is for {other}; make one with `sublet certs {identity}`"
            )));
        }
        let unprotected = "in plain text anyone who reaches it could take nodes; \
                           give --tls (see `sublet certs`), or --insecure on a network that you trust";
        let remedy = (self.tls.is_none() && !self.insecure).then_some(unprotected);
        let (grpc, address) = bind(&self.listen, remedy).await?;
        let remedy =
            (!self.insecure).then_some("metrics are plain text; add --insecure to allow it");
        let (metrics, metrics_address) = match &self.metrics {
            Some(address) => Some(bind(address, remedy).await?),
            None => None,
        }
        .unzip();
        Ok(Listener { grpc, metrics, address, metrics_address, tls: self.tls })
    }
}

impl Listener {
    /// Where others reach it.
    pub fn advertised(&self, given: Option<&Address>) -> Result<Address, Error> {
        match given {
            Some(address) => Ok(address.clone()),
            None if self.address.ip().is_unspecified() => Err(Error::Usage(
                "others cannot dial a wildcard address; add --advertise HOST:PORT".into(),
            )),
            None => Ok(self.address.to_string().parse()?),
        }
    }

    pub(crate) async fn serve<F: Future<Output = Gauges> + Send>(
        self,
        routes: Routes,
        services: &[&'static str],
        metrics: Arc<Metrics>,
        gauges: impl Fn() -> F + Clone + Send + Sync + 'static,
        stop: CancellationToken,
    ) -> Result<(), Error> {
        let halted = |error: &(dyn std::error::Error + 'static)| Error::Halted(root_cause(error));
        let (reporter, health) = tonic_health::server::health_reporter();
        for service in services {
            reporter.set_service_status(service, ServingStatus::Serving).await;
        }
        let reflection = || {
            let known = tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(sublet_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
            let listed = services.iter().chain(&["grpc.health.v1.Health"]);
            listed.fold(known, |known, service| known.with_service_name(*service))
        };
        let routes = routes
            .add_service(health)
            .add_service(reflection().build_v1().map_err(|error| halted(&error))?)
            .add_service(reflection().build_v1alpha().map_err(|error| halted(&error))?);

        let server = Server::builder()
            .max_concurrent_streams(guard::STREAMS_PER_CONNECTION)
            .initial_connection_window_size(256 << 10)
            .http2_keepalive_interval(Some(Duration::from_secs(60)))
            .http2_keepalive_timeout(Some(Duration::from_secs(10)));

        let grpc = server.layer(guard::layer(metrics.clone())).add_routes(routes);
        let stopping = async {
            stop.cancelled().await;
            // The empty name stands for the whole server. Watchers hear this while calls drain.
            for service in services.iter().chain(&[""]) {
                reporter.set_service_status(service, ServingStatus::NotServing).await;
            }
        };
        let grpc = grpc.serve_with_incoming_shutdown(
            connections::LimitedListener::for_grpc(self.grpc).into_stream(self.tls.clone()),
            stopping,
        );
        let cut_off = async {
            stop.cancelled().await;
            tokio::time::sleep(LAST_CALLS).await;
        };
        let tls = self.tls.clone();
        let gauges = move || {
            gauges().map({
                let tls = tls.clone();
                move |all| renewal::with_expiries(all, tls.as_ref())
            })
        };
        tokio::select! {
            Some(never) = renewal::follow(self.tls) => match never {},
            served = grpc => served.map_err(|error| halted(&error)),
            Some(Err(error)) = metrics::serve(self.metrics, metrics, gauges) => Err(halted(&error)),
            () = cut_off => Ok(()),
        }
    }
}
