//! Finding sites.

use sublet_proto::v1::registry_service_client::RegistryServiceClient;
use tonic::transport::Channel;

use crate::address::dial;
use crate::identity::REGISTRY;
use crate::{Address, Error, Tls, v1};

/// A connection to a registry. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Registry {
    address: Address,
    grpc: RegistryServiceClient<Channel>,
}

impl Registry {
    /// Connects, in plain text if there are no certificates.
    ///
    /// # Errors
    /// If nothing answers within 5 s, or its certificate is not a registry's.
    pub async fn connect(address: &Address, tls: Option<&Tls>) -> Result<Self, Error> {
        let grpc = RegistryServiceClient::new(dial(address, tls, REGISTRY).await?);
        Ok(Self { address: address.clone(), grpc })
    }

    /// The sites that are registered now, by name.
    ///
    /// # Errors
    /// If the call fails.
    pub async fn sites(&self) -> Result<Vec<v1::Member>, Error> {
        let reply = self.grpc.clone().list_sites(v1::ListSitesRequest::default()).await;
        let reply = reply.map_err(|status| Error::from_status(&self.address, "a registry", status));
        Ok(reply?.into_inner().sites)
    }
}
