//! The jobs of many sites in one stream.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sublet_client::Error;
use sublet_client::internal::Connections;
use sublet_proto::v1;
use sublet_scenario::units::Name;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::Broker;

const RETRY: Duration = Duration::from_millis(500);
/// Replies that may wait for the reader. Beyond them the sites are left to wait.
const BUFFERED: usize = 4;

/// With no reply, the site is lost, and will begin again with all its jobs.
type Told = (Name, Option<v1::WatchJobsResponse>);

pub(super) struct Feed {
    broker: Arc<Broker>,
    request: v1::WatchJobsRequest,
    /// Its own, since a stream that nobody reads holds up the rest of its connection.
    sites: Arc<Connections>,
    /// By site, with its address.
    tasks: BTreeMap<Name, (Name, AbortOnDropHandle<()>)>,
    sender: mpsc::Sender<Told>,
    receiver: mpsc::Receiver<Told>,
}

impl Feed {
    pub fn new(broker: Arc<Broker>, request: v1::WatchJobsRequest) -> Self {
        let (sender, receiver) = mpsc::channel(BUFFERED);
        let sites = Connections::new(broker.tls.clone()).into();
        Self { broker, request, sites, tasks: BTreeMap::new(), sender, receiver }
    }

    /// Follows the sites that keep jobs now, or none. Gives those that it has dropped, and those that are new.
    pub fn refresh(&mut self, follows: bool) -> [Vec<Name>; 2] {
        let view = self.broker.view.lock();
        let wanted: BTreeMap<_, _> = view.queues().filter(|_| follows).collect();
        let dropped =
            self.tasks.extract_if(.., |site, (address, _)| wanted.get(site) != Some(&&*address));
        let dropped = dropped.map(|(site, _)| site).collect();
        let mut new = Vec::new();
        for (site, address) in wanted {
            self.tasks.entry(site.clone()).or_insert_with(|| {
                new.push(site.clone());
                let (sites, request, sender) =
                    (self.sites.clone(), self.request.clone(), self.sender.clone());
                let task =
                    tokio::spawn(follow(sites, site.clone(), address.clone(), request, sender));
                (address.clone(), AbortOnDropHandle::new(task))
            });
        }
        [dropped, new]
    }

    pub async fn next(&mut self) -> Option<Told> {
        loop {
            let told = self.receiver.recv().await?;
            if self.tasks.contains_key(&told.0) {
                return Some(told);
            }
        }
    }
}

async fn follow(
    sites: Arc<Connections>,
    site: Name,
    address: Name,
    request: v1::WatchJobsRequest,
    sender: mpsc::Sender<Told>,
) {
    loop {
        let stream = async {
            let (jobs, request) = (sites.to(&site, &address)?.jobs(), request.clone());
            let mut replies = jobs.call(async |mut grpc| grpc.watch_jobs(request).await).await?;
            while let Some(reply) = replies.message().await.map_err(|status| jobs.error(status))? {
                _ = sender.send((site.clone(), Some(reply))).await;
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = stream.await {
            tracing::debug!(%site, "no news of its jobs, and will keep trying: {error}");
        }
        _ = sender.send((site.clone(), None)).await;
        tokio::time::sleep(RETRY).await;
    }
}
