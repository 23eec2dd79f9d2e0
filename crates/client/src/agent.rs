//! Talking to one machine's agent.

use sublet_proto::v1::agent_service_client::AgentServiceClient;
use sublet_scenario::Pool;
use tonic::transport::Channel;
use tonic::{Response, Status};

use crate::address::dial;
use crate::identity::agent_name;
use crate::{Address, Error, Tls};

/// Where a node's agent is. Calls are rare, so each makes its own connection.
#[derive(Debug, Clone)]
pub struct Agent {
    /// The node's name at its owner.
    pub node: String,
    owner: String,
    address: Address,
    tls: Tls,
}

impl Agent {
    /// `None` unless the pool has a driver.
    pub fn of(owner: &str, pool: &Pool, node: &str, tls: &Tls) -> Option<Result<Self, Error>> {
        let port = pool.hooks.driver.as_ref()?.agent_port;
        let host = pool.addresses.get(node).map_or(node, String::as_str);
        let (node, owner, tls) = (node.to_owned(), owner.to_owned(), tls.clone());
        Some(format!("{host}:{port}").parse().map(|address| Self { node, owner, address, tls }))
    }

    /// Makes any call of `AgentService`.
    pub async fn call<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        call: impl FnOnce(AgentServiceClient<Channel>) -> F,
    ) -> Result<T, Error> {
        let channel = dial(&self.address, Some(&self.tls), &agent_name(&self.owner)).await?;
        let reply = call(AgentServiceClient::new(channel)).await.map(Response::into_inner);
        reply.map_err(|status| Error::from_status(&self.address, "an agent", status))
    }
}
