//! The federation's jobs, as one of its brokers has them.

use sublet_client::{Broker, Error, Tls, v1};
use sublet_proto::message;
use sublet_results::Queue;

const JOBS_SHOWN: u32 = 15;

pub(super) async fn read(address: &str, tls: Option<&Tls>) -> Result<Queue, Error> {
    let broker = Broker::connect(&address.parse()?, tls).await?;
    let (status, mut jobs) = (broker.status().await?, Vec::new());
    for states in [&["running", "starting"][..], &["waiting"]] {
        let states = states.iter().map(|state| (*state).to_owned()).collect();
        let request = message!(v1::ListJobsRequest { states, page_size: JOBS_SHOWN });
        jobs.extend(broker.jobs().call(async |mut grpc| grpc.list_jobs(request).await).await?.jobs);
    }
    Ok(Queue { status, jobs })
}
