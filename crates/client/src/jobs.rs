//! Asking a site or a broker what has become of jobs.

use sublet_proto::v1::job_service_client::JobServiceClient;
use tonic::transport::Channel;
use tonic::{Response, Status};

use crate::address::REPLY_BYTES;
use crate::{Address, Error};

/// The `JobService` of a [`Site`](crate::Site) or a [`Broker`](crate::Broker). Cheap to clone.
#[derive(Debug, Clone)]
pub struct Jobs {
    pub(crate) address: Address,
    pub(crate) channel: Channel,
}

impl Jobs {
    /// Makes any of its calls, as [`Site::call`](crate::Site::call) does.
    pub async fn call<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        call: impl FnOnce(JobServiceClient<Channel>) -> F,
    ) -> Result<T, Error> {
        let grpc =
            JobServiceClient::new(self.channel.clone()).max_decoding_message_size(REPLY_BYTES);
        call(grpc).await.map(Response::into_inner).map_err(|status| self.error(status))
    }

    /// Reads a status that ended one of its streams.
    pub fn error(&self, status: Status) -> Error {
        Error::from_status(
            &self.address,
            "a site or a broker of a release that keeps track of jobs",
            status,
        )
    }
}
