//! Talking to one broker.

use sublet_proto::v1::broker_service_client::BrokerServiceClient;
use tonic::transport::Channel;
use tonic::{Response, Status};

use crate::address::{REPLY_BYTES, dial};
use crate::identity::BROKER;
use crate::{Address, Error, Jobs, Tls, v1};

/// A connection to one broker. Cheap to clone. A [`Grid`](crate::Grid) finds brokers by itself.
#[derive(Debug, Clone)]
pub struct Broker {
    address: Address,
    channel: Channel,
}

impl Broker {
    /// Connects, in plain text if there are no certificates.
    pub async fn connect(address: &Address, tls: Option<&Tls>) -> Result<Self, Error> {
        Ok(Self { address: address.clone(), channel: dial(address, tls, BROKER).await? })
    }

    /// Makes any call of `BrokerService`, as [`Site::call`](crate::Site::call) does.
    pub async fn call<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        call: impl FnOnce(BrokerServiceClient<Channel>) -> F,
    ) -> Result<T, Error> {
        let grpc =
            BrokerServiceClient::new(self.channel.clone()).max_decoding_message_size(REPLY_BYTES);
        let reply = call(grpc).await.map(Response::into_inner);
        reply.map_err(|status| Error::from_status(&self.address, "a broker", status))
    }

    /// The jobs of every site.
    pub fn jobs(&self) -> Jobs {
        Jobs { address: self.address.clone(), channel: self.channel.clone() }
    }

    /// Its view of the grid in sum, its neighbours and its counts.
    pub async fn status(&self) -> Result<v1::GetBrokerStatusResponse, Error> {
        self.call(async |mut grpc| {
            grpc.get_broker_status(v1::GetBrokerStatusRequest::default()).await
        })
        .await
    }
}
