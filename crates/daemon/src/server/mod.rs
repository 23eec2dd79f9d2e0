//! What every daemon shares: its sockets, TLS, limits, health, reflection and metrics.

mod caller;
mod connections;
mod guard;
pub(crate) mod jobs;
mod metrics;
pub(crate) mod renewal;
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
pub(crate) use connections::{Accepted, LimitedListener, Peer};
pub(crate) use metrics::{Gauges, Metrics};
pub(crate) use status::{
    address, at_most, call_error, consumer_if_any, invalid, invalid_field, name, speedup,
};

use crate::Error;
use crate::error::is_machine_fault;
use crate::standby::Tenure;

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
    grpc: std::net::TcpListener,
    metrics: Option<std::net::TcpListener>,
    tenure: Tenure,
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

fn lacking(error: std::io::Error) -> Error {
    Error::Machine(format!("cannot use its sockets: {error}"))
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
        let (grpc, metrics) = (
            grpc.into_std().map_err(lacking)?,
            metrics.map(TcpListener::into_std).transpose().map_err(lacking)?,
        );
        Ok(Listener {
            grpc,
            metrics,
            tenure: Tenure::default(),
            address,
            metrics_address,
            tls: self.tls,
        })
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

    /// The same sockets, whose calls are refused once the tenure has ended.
    pub(crate) fn for_term(&self, tenure: Tenure) -> Result<Self, Error> {
        let metrics = self
            .metrics
            .as_ref()
            .map(std::net::TcpListener::try_clone)
            .transpose()
            .map_err(lacking)?;
        Ok(Self {
            grpc: self.grpc.try_clone().map_err(lacking)?,
            metrics,
            tenure,
            tls: self.tls.clone(),
            ..*self
        })
    }

    /// Its callers, and the work of serving metrics and following certificates, which ends only if it fails.
    pub(crate) fn into_parts<F: Future<Output = Gauges> + Send>(
        self,
        metrics: Arc<Metrics>,
        gauges: impl Fn() -> F + Clone + Send + Sync + 'static,
    ) -> Result<(LimitedListener, impl Future<Output = Error>), Error> {
        let callers = LimitedListener::for_grpc(TcpListener::from_std(self.grpc).map_err(lacking)?);
        let scrapers = self.metrics.map(TcpListener::from_std).transpose().map_err(lacking)?;
        let (tls, tenure) = (self.tls.clone(), self.tenure);
        let gauges = move || {
            let (tls, leads) =
                (tls.clone(), tenure.may_end().then(|| (Vec::new(), f64::from(tenure.holds()))));
            gauges().map(move |mut all| {
                all.gauge("leader", "Whether it leads the daemons that share its store", leads);
                renewal::with_expiries(all, tls.as_ref())
            })
        };
        let upkeep = async move {
            tokio::select! {
                Some(never) = renewal::follow(self.tls) => match never {},
                Some(Err(error)) = metrics::serve(scrapers, metrics, gauges) => Error::Halted(root_cause(&error)),
                else => std::future::pending().await,
            }
        };
        Ok((callers, upkeep))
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

        let grpc =
            server.layer(guard::layer(metrics.clone(), self.tenure.clone())).add_routes(routes);
        let stopping = async {
            stop.cancelled().await;
            // The empty name stands for the whole server. Watchers hear this while calls drain.
            for service in services.iter().chain(&[""]) {
                reporter.set_service_status(service, ServingStatus::NotServing).await;
            }
        };
        let (tls, (callers, upkeep)) = (self.tls.clone(), self.into_parts(metrics, gauges)?);
        let grpc = grpc.serve_with_incoming_shutdown(callers.into_stream(tls, "h2"), stopping);
        let cut_off = async {
            stop.cancelled().await;
            tokio::time::sleep(LAST_CALLS).await;
        };
        tokio::select! {
            served = grpc => served.map_err(|error| halted(&error)),
            failed = upkeep => Err(failed),
            () = cut_off => Ok(()),
        }
    }
}
