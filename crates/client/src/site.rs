//! Talking to one site.

use sublet_proto::message;
use sublet_proto::v1::claim_service_client::ClaimServiceClient;
use sublet_proto::v1::history_service_client::HistoryServiceClient;
use sublet_proto::v1::site_service_client::SiteServiceClient;
use sublet_proto::v1::testbed_service_client::TestbedServiceClient;
use tonic::transport::Channel;
use tonic::{Response, Status, Streaming};

use crate::address::{REPLY_BYTES, dial, endpoint};
use crate::identity::{ANY_SITE, server_name};
use crate::{Address, Error, Jobs, Tls, v1};

/// A connection to a site's daemon. Cheap to clone. Every call fails with an [`Error`].
#[derive(Debug, Clone)]
pub struct Site {
    address: Address,
    channel: Channel,
}

impl Site {
    /// Connects, in plain text if there are no certificates. A certificate that belongs to one
    /// site connects to that site alone.
    pub async fn connect(address: &Address, tls: Option<&Tls>) -> Result<Self, Error> {
        let name = tls.and_then(|tls| tls.identity().site()).map_or(ANY_SITE.into(), server_name);
        Ok(Self { address: address.clone(), channel: dial(address, tls, &name).await? })
    }

    /// As [`Self::connect`], but under TLS only the site of this name will do.
    pub async fn connect_to(
        site: &str,
        address: &Address,
        tls: Option<&Tls>,
    ) -> Result<Self, Error> {
        Ok(Self {
            address: address.clone(),
            channel: dial(address, tls, &server_name(site)).await?,
        })
    }

    pub(crate) fn connect_lazily(
        site: &str,
        address: &Address,
        tls: Option<&Tls>,
    ) -> Result<Self, Error> {
        Ok(Self {
            address: address.clone(),
            channel: endpoint(address, tls, &server_name(site))?.connect_lazy(),
        })
    }

    /// Its own jobs.
    pub fn jobs(&self) -> Jobs {
        Jobs { address: self.address.clone(), channel: self.channel.clone() }
    }

    /// Makes any call of `ClaimService`.
    #[doc(hidden)]
    pub async fn claims<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        call: impl FnOnce(ClaimServiceClient<Channel>) -> F,
    ) -> Result<T, Error> {
        let reply = call(ClaimServiceClient::new(self.channel.clone())).await;
        reply.map(Response::into_inner).map_err(|status| self.error(status))
    }

    /// Makes any call of `HistoryService`.
    #[doc(hidden)]
    pub async fn history<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        call: impl FnOnce(HistoryServiceClient<Channel>) -> F,
    ) -> Result<T, Error> {
        let grpc =
            HistoryServiceClient::new(self.channel.clone()).max_decoding_message_size(REPLY_BYTES);
        let reply = call(grpc).await.map(Response::into_inner);
        reply.map_err(|status| {
            Error::from_status(&self.address, "a site of a release that keeps a history", status)
        })
    }

    /// Makes any call of `SiteService`.
    ///
    /// ```no_run
    /// # async fn example(site: sublet_client::Site) -> Result<(), sublet_client::Error> {
    /// let request = sublet_client::v1::ListLeasesRequest::default();
    /// let reply = site.call(async |mut grpc| grpc.list_leases(request).await).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn call<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        call: impl FnOnce(SiteServiceClient<Channel>) -> F,
    ) -> Result<T, Error> {
        let grpc =
            SiteServiceClient::new(self.channel.clone()).max_decoding_message_size(REPLY_BYTES);
        call(grpc).await.map(Response::into_inner).map_err(|status| self.error(status))
    }

    /// Reads a status that ended one of this site's streams.
    pub fn error(&self, status: Status) -> Error {
        Error::from_status(&self.address, "a site", status)
    }

    /// Says what a workload needs now.
    pub async fn set_demand(
        &self,
        workload: &str,
        nodes: u32,
    ) -> Result<v1::SetDemandResponse, Error> {
        let request = message!(v1::SetDemandRequest { workload: workload.into(), nodes });
        self.call(async |mut grpc| grpc.set_demand(request).await).await
    }

    /// Says that a node has failed, or is back.
    pub async fn set_node_up(&self, node: &str, up: bool) -> Result<(), Error> {
        let request = message!(v1::SetNodeUpRequest { node: node.into(), up });
        self.call(async |mut grpc| grpc.set_node_up(request).await).await.map(drop)
    }

    /// The site's workloads, nodes, pools and peers.
    pub async fn status(&self) -> Result<v1::GetStatusResponse, Error> {
        self.call(async |mut grpc| grpc.get_status(v1::GetStatusRequest::default()).await).await
    }

    /// Every rule that keeps a workload short.
    pub async fn why(&self, workload: &str) -> Result<v1::ExplainShortageResponse, Error> {
        let request = message!(v1::ExplainShortageRequest { workload: workload.into() });
        self.call(async |mut grpc| grpc.explain_shortage(request).await).await
    }

    /// What was held, missed, lent and borrowed.
    pub async fn accounts(&self) -> Result<v1::GetAccountsResponse, Error> {
        self.call(async |mut grpc| grpc.get_accounts(v1::GetAccountsRequest::default()).await).await
    }

    /// The nodes that one workload holds, or all of them: at once, and again after each change.
    pub async fn watch_assignments(
        &self,
        workload: Option<&str>,
    ) -> Result<Streaming<v1::WatchAssignmentsResponse>, Error> {
        let request =
            message!(v1::WatchAssignmentsRequest { workload: workload.unwrap_or("").into() });
        self.call(async |mut grpc| grpc.watch_assignments(request).await).await
    }

    /// Readies a daemon that was started with `--testbed` for a run: no demand, every node up.
    pub async fn reset_testbed(&self, seed: u64, speedup: f64) -> Result<(), Error> {
        let request = message!(v1::ResetRequest { seed, speedup });
        self.driven(TestbedServiceClient::new(self.channel.clone()).reset(request).await)
    }

    /// Has such a daemon drop all traffic with other sites, or let it through again.
    pub async fn set_cut_off(&self, cut_off: bool) -> Result<(), Error> {
        let request = message!(v1::SetCutOffRequest { cut_off });
        self.driven(TestbedServiceClient::new(self.channel.clone()).set_cut_off(request).await)
    }

    /// Has such a daemon emulate a network.
    #[doc(hidden)]
    pub async fn set_network(&self, request: v1::SetNetworkRequest) -> Result<(), Error> {
        self.driven(TestbedServiceClient::new(self.channel.clone()).set_network(request).await)
    }

    /// Tells such a daemon that the measured part of a run begins or ends. An old one need not know.
    #[doc(hidden)]
    pub async fn mark_run(&self, ends: bool) -> Result<(), Error> {
        match TestbedServiceClient::new(self.channel.clone())
            .mark_run(message!(v1::MarkRunRequest { ends }))
            .await
        {
            Err(status) if status.code() == tonic::Code::Unimplemented => Ok(()),
            reply => self.driven(reply),
        }
    }

    fn driven<T>(&self, reply: Result<T, Status>) -> Result<(), Error> {
        reply
            .map(drop)
            .map_err(|status| Error::from_status(&self.address, "running with --testbed", status))
    }
}
