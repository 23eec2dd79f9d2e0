//! Where a broker's news comes from: the sites that it monitors, and the brokers that it pulls from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use prost::Message;
use sublet_brokering::{Rumour, monitor_of};
use sublet_client::internal::read_news;
use sublet_client::{Error, Site};
use sublet_proto::{message, v1};
use sublet_scenario::units::Name;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Broker;

const RETRY: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(2);
/// A new site's monitor gets this long to pass it on, before another broker asks the site itself.
const GRACE: Duration = Duration::from_millis(500);
const REPLIES_IN_A_ROW: usize = 64;
/// How often foreseen endings are counted, at most.
const TICK: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Link {
    /// An address, and the sites there.
    Monitor(Name, BTreeSet<Name>),
    /// As that, but only until they have been heard of.
    Introduction(Name, BTreeSet<Name>),
    /// A broker, and its address.
    Neighbour(Name, Name),
}

/// Keeps one task for each link that the roster calls for.
pub(super) async fn keep(broker: Arc<Broker>) {
    let (mut tasks, mut known) = (BTreeMap::new(), Default::default());
    let (mut monitored, mut ticks) =
        (Vec::new(), interval(broker.options.real_interval().max(TICK)));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            () = broker.roster_changed.notified() => {}
            _ = ticks.tick() => {
                broker.view.lock().tick(broker.now());
                continue;
            }
        }
        let (listed, neighbours) = {
            let roster = broker.roster.lock();
            ((roster.sites(), roster.brokers(&broker.options)), roster.neighbours(&broker.options))
        };
        let (sites, brokers) = &listed;
        if listed != known {
            let is_own = |site: &&Name| {
                monitor_of(brokers, site).is_some_and(|monitor| **monitor == *broker.options.name)
            };
            monitored = sites.keys().filter(is_own).cloned().collect();
        }
        let unheard: Vec<Name> = {
            let mut view = broker.view.lock();
            view.set_brokers(brokers.len());
            view.set_sites(broker.now(), sites);
            view.unheard().filter(|site| monitored.binary_search(site).is_err()).cloned().collect()
        };
        let by_address = |names: &[Name]| {
            let mut groups = BTreeMap::<Name, BTreeSet<Name>>::new();
            names.iter().for_each(|name| {
                _ = groups.entry(sites[name].clone()).or_default().insert(name.clone())
            });
            groups.into_iter()
        };
        let wanted: BTreeSet<Link> = (by_address(&monitored)
            .map(|(address, sites)| Link::Monitor(address, sites)))
        .chain(by_address(&unheard).map(|(address, sites)| Link::Introduction(address, sites)))
        .chain(neighbours.into_iter().map(|(name, address)| Link::Neighbour(name, address)))
        .collect();
        tasks.retain(|link, _| wanted.contains(link));
        for link in wanted {
            let start = |link: &Link| {
                AbortOnDropHandle::new(tokio::spawn(follow(broker.clone(), link.clone())))
            };
            tasks.entry(link).or_insert_with_key(start);
        }
        known = listed;
    }
}

async fn follow(broker: Arc<Broker>, link: Link) {
    let mut last = String::new();
    loop {
        let (address, outcome) = match &link {
            Link::Monitor(address, sites) => {
                let outcome = monitor(&broker, address, sites, false).await;
                let mut view = broker.view.lock();
                sites.iter().for_each(|site| view.lose(broker.now(), site));
                (address, outcome)
            }
            Link::Introduction(address, sites) => {
                sleep(GRACE).await;
                (address, monitor(&broker, address, sites, true).await)
            }
            Link::Neighbour(name, address) => {
                let outcome = pull(&broker, address).await;
                // So that its sites get another monitor, long before it lapses.
                let reports = broker
                    .registries
                    .iter()
                    .map(|registry| timeout(PATIENCE, registry.report_fault(name)));
                join_all(reports).await;
                (address, outcome)
            }
        };
        if let Some(cause) =
            outcome.err().map(|error| error.to_string()).filter(|cause| *cause != last)
        {
            tracing::warn!(%address, "no news, and will keep trying: {cause}");
            last = cause;
        }
        sleep(RETRY).await;
    }
}

/// It ends when the stream does or, if only to introduce the sites, once all have been heard of.
async fn monitor(
    broker: &Broker,
    address: &str,
    sites: &BTreeSet<Name>,
    introduces: bool,
) -> Result<(), Error> {
    let is_done = || introduces && !broker.view.lock().unheard().any(|site| sites.contains(site));
    let Some(first) = sites.first().filter(|_| !is_done()) else { return Ok(()) };
    let site = Site::connect_to(first, &address.parse()?, broker.tls.as_ref()).await?;
    let request = message!(v1::WatchCapacityRequest {
        sites: sites.iter().map(Name::to_string).collect(),
        interval_seconds: broker.options.real_interval().as_secs_f64(),
    });
    let mut replies = site.call(async |mut grpc| grpc.watch_capacity(request).await).await?;
    // A certificate vouches for one site.
    let may_tell =
        |subject: &Name| sites.contains(subject) && (broker.tls.is_none() || subject == first);
    while !is_done() {
        let Some(reply) = replies.message().await.map_err(|status| site.error(status))? else {
            break;
        };
        broker.traffic.monitored_bytes.fetch_add(reply.encoded_len() as u64, Relaxed);
        let news: Vec<_> = reply
            .news
            .into_iter()
            .filter_map(read_news)
            .filter(|news| may_tell(&news.site))
            .collect();
        let (mut view, now) = (broker.view.lock(), broker.now());
        news.into_iter().for_each(|news| view.learn(now, news));
        broker.view_changed.notify_one();
    }
    Ok(())
}

/// It ends only on a fault.
async fn pull(broker: &Broker, address: &str) -> Result<(), Error> {
    let neighbour = sublet_client::Broker::connect(&address.parse()?, broker.tls.as_ref()).await?;
    let mut ticks = interval(broker.options.real_interval());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        for _ in 0..REPLIES_IN_A_ROW {
            let request = message!(v1::ExchangeRequest { heard: broker.view.lock().digest() });
            let sent = request.encoded_len();
            let reply = neighbour.call(async |mut grpc| grpc.exchange(request).await).await?;
            broker.traffic.exchanges.fetch_add(1, Relaxed);
            broker.traffic.exchanged_bytes.fetch_add((sent + reply.encoded_len()) as u64, Relaxed);
            let read = |rumour: v1::Rumour| {
                Some(Rumour {
                    origin: rumour.origin,
                    sequence: rumour.sequence,
                    news: read_news(rumour.news?)?,
                })
            };
            let rumours: Vec<_> = reply.rumours.into_iter().filter_map(read).collect();
            let (mut view, now) = (broker.view.lock(), broker.now());
            if !rumours.is_empty() {
                broker.view_changed.notify_one();
            }
            rumours.into_iter().for_each(|rumour| view.apply_rumour(now, rumour));
            if !reply.more {
                break;
            }
        }
    }
}
