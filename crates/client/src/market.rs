//! Talking to a market.

use sublet_proto::v1::market_service_client::MarketServiceClient;
use sublet_proto::v1::testbed_service_client::TestbedServiceClient;
use sublet_proto::{message, v1};
use tonic::transport::Channel;
use tonic::{Response, Status};

use crate::address::{REPLY_BYTES, endpoint};
use crate::identity::MARKET;
use crate::{Address, Error, Tls};

/// A connection to a market. Cheap to clone. Every call fails with an [`Error`].
#[derive(Debug, Clone)]
pub struct Market {
    address: Address,
    channel: Channel,
}

impl Market {
    /// Connects at the first call, and again after each break. It needs a Tokio runtime.
    pub fn connect_lazily(address: &Address, tls: Option<&Tls>) -> Result<Self, Error> {
        Ok(Self {
            address: address.clone(),
            channel: endpoint(address, tls, MARKET)?.connect_lazy(),
        })
    }

    /// Readies a market that was started with `--testbed` for a run: no bids, and new accounts.
    pub async fn reset_testbed(&self, seed: u64, speedup: f64) -> Result<(), Error> {
        let request = message!(v1::ResetRequest { seed, speedup });
        let reply = TestbedServiceClient::new(self.channel.clone()).reset(request).await;
        reply
            .map(drop)
            .map_err(|status| Error::from_status(&self.address, "running with --testbed", status))
    }

    /// Makes any call of `MarketService`, as [`Site::call`](crate::Site::call) does.
    pub async fn call<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        call: impl FnOnce(MarketServiceClient<Channel>) -> F,
    ) -> Result<T, Error> {
        let reply = call(
            MarketServiceClient::new(self.channel.clone()).max_decoding_message_size(REPLY_BYTES),
        )
        .await;
        reply
            .map(Response::into_inner)
            .map_err(|status| Error::from_status(&self.address, "a market", status))
    }
}
