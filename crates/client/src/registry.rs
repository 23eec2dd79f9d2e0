//! Finding sites and brokers.

use sublet_proto::v1::registry_service_client::RegistryServiceClient;
use tonic::transport::Channel;
use tonic::{Response, Status};

use crate::address::{REPLY_BYTES, dial, endpoint};
use crate::identity::REGISTRY;
use crate::{Address, Error, Tls, v1};

/// A connection to a registry. Cheap to clone. Every call fails with an [`Error`].
#[derive(Debug, Clone)]
pub struct Registry {
    address: Address,
    channel: Channel,
}

impl Registry {
    /// Connects, in plain text if there are no certificates.
    ///
    /// # Errors
    /// If nothing answers within 5 s, or its certificate is not a registry's.
    pub async fn connect(address: &Address, tls: Option<&Tls>) -> Result<Self, Error> {
        Ok(Self { address: address.clone(), channel: dial(address, tls, REGISTRY).await? })
    }

    /// Connects at the first call, and again after each break. It needs a Tokio runtime.
    pub fn connect_lazily(address: &Address, tls: Option<&Tls>) -> Result<Self, Error> {
        Ok(Self {
            address: address.clone(),
            channel: endpoint(address, tls, REGISTRY)?.connect_lazy(),
        })
    }

    /// Where it is.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Makes any call of `RegistryService`, as [`Site::call`](crate::Site::call) does.
    pub async fn call<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        call: impl FnOnce(RegistryServiceClient<Channel>) -> F,
    ) -> Result<T, Error> {
        let grpc =
            RegistryServiceClient::new(self.channel.clone()).max_decoding_message_size(REPLY_BYTES);
        let reply = call(grpc).await.map(Response::into_inner);
        reply.map_err(|status| Error::from_status(&self.address, "a registry", status))
    }

    /// Joins, or stays. Gives the seconds that the entry lasts.
    pub async fn register(&self, request: v1::RegisterRequest) -> Result<f64, Error> {
        Ok(self.call(async |mut grpc| grpc.register(request).await).await?.lifetime_seconds)
    }

    /// The sites that are registered now, by name.
    pub async fn sites(&self) -> Result<Vec<v1::Member>, Error> {
        Ok(self
            .call(async |mut grpc| grpc.list_sites(v1::ListSitesRequest::default()).await)
            .await?
            .sites)
    }

    /// The brokers that are registered now, by name.
    pub async fn brokers(&self) -> Result<Vec<v1::Broker>, Error> {
        Ok(self
            .call(async |mut grpc| grpc.list_brokers(v1::ListBrokersRequest::default()).await)
            .await?
            .brokers)
    }

    /// Says that a broker did not answer.
    pub async fn report_fault(&self, broker: &str) -> Result<(), Error> {
        let request = sublet_proto::message!(v1::ReportFaultRequest { broker: broker.into() });
        self.call(async |mut grpc| grpc.report_fault(request).await).await.map(drop)
    }
}
