//! Leading the federation's queue. Sites store the waiting jobs, so a new leader only reads them again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sublet_brokering::{Dispatch, Line, Version};
use sublet_client::internal as wire;
use sublet_proto::{message, v1};
use sublet_scenario::units::Name;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::Broker;
use super::feed::Feed;

const REVIEW_EVERY: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(5);
/// A job that a site has not been heard to take counts against it for this long.
const UNHEARD_FOR: Duration = Duration::from_secs(1);
/// A site that takes no job is passed over for a while, so that others get the chance.
const FIRST_PAUSE: Duration = Duration::from_millis(4);
const MOST_DOUBLINGS: u32 = 9;
/// Jobs on their way at once, which is well within what a site serves at once, and those that loads may lack.
const MOST_SENDING: usize = 64;
const MOST_UNHEARD: usize = 4096;

/// A job that a site's load may not include yet.
struct Sent {
    site: Name,
    dispatch: Dispatch,
    /// Once the call is over: when, and the version of the load that will tell.
    answered: Option<(Instant, Option<Version>)>,
}

struct Leader {
    broker: Arc<Broker>,
    line: Line,
    /// The sites whose jobs are still coming in, and those of which that is over.
    loading: BTreeSet<Name>,
    loaded: BTreeSet<Name>,
    sent: BTreeMap<u64, Sent>,
    sending: JoinSet<(u64, Option<v1::TakeJobResponse>)>,
    count: u64,
    /// By site: how many jobs in a row it has not taken, and until when it is sent no more.
    failures: BTreeMap<Name, (u32, Instant)>,
}

pub(super) async fn lead(broker: Arc<Broker>) {
    let mut feed = Feed::new(broker.clone(), message!(v1::WatchJobsRequest { for_leader: true }));
    let (line, loading, loaded, sent, sending, failures) = Default::default();
    let mut leader =
        Leader { broker: broker.clone(), line, loading, loaded, sent, sending, failures, count: 0 };
    let mut reviews = interval(REVIEW_EVERY);
    reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = reviews.tick() => {
                let is_known = broker.roster.lock().is_known();
                let [dropped, new] = feed.refresh(is_known && broker.leads_queue());
                dropped.iter().for_each(|site| leader.lose(site));
                leader.loading.extend(new);
            }
            Some((site, reply)) = feed.next() => match reply {
                Some(reply) => leader.hear(site, reply),
                None => leader.lose(&site),
            },
            Some(Ok((number, reply))) = leader.sending.join_next() => leader.take_answer(number, reply),
            () = broker.view_changed.notified() => {}
        }
        leader.serve();
    }
}

impl Leader {
    fn lose(&mut self, site: &Name) {
        self.failures.remove(site);
        if self.loading.remove(site) | self.loaded.remove(site) {
            self.line.forget_site(site);
        }
    }

    fn hear(&mut self, site: Name, reply: v1::WatchJobsResponse) {
        for status in reply.jobs {
            let is_waiting = status.state == "waiting";
            let Ok(mut job) = wire::read_waiting(Some(status)) else { continue };
            job.site = site.clone();
            if is_waiting { self.line.insert(job) } else { self.line.remove(&job) }
        }
        if reply.current {
            self.loading.remove(&site);
            self.loaded.insert(site);
        } else if !self.loaded.contains(&site) {
            self.loading.insert(site);
        }
    }

    /// A job that was taken leaves the line when the site that stored it says so.
    fn take_answer(&mut self, number: u64, reply: Option<v1::TakeJobResponse>) {
        let Some(sent) = self.sent.get_mut(&number) else { return };
        if reply.is_none_or(|reply| reply.refused) {
            self.line.put_back(&sent.dispatch);
            let (count, until) =
                self.failures.entry(sent.site.clone()).or_insert((0, Instant::now()));
            *count = count.saturating_add(u32::from(*until <= Instant::now()));
            *until = Instant::now() + FIRST_PAUSE * (1 << (*count).min(MOST_DOUBLINGS));
        } else {
            self.failures.remove(&sent.site);
        }
        sent.answered =
            Some((Instant::now(), reply.map(|reply| (reply.incarnation, reply.sequence))));
    }

    /// Nothing is sent while a site's jobs are coming in, since the first in line may be among them.
    fn serve(&mut self) {
        if self.sent.is_empty() && self.line.is_empty() {
            return;
        }
        let mut view = self.broker.view.lock();
        let longest = UNHEARD_FOR + 4 * self.broker.options.real_interval();
        self.sent.retain(|_, sent| match sent.answered {
            Some((when, Some(version))) => {
                when.elapsed() < longest && !view.has_heard(&sent.site, version)
            }
            Some((when, None)) => when.elapsed() < UNHEARD_FOR,
            None => true,
        });
        let most = (MOST_SENDING - self.sending.len()).min(MOST_UNHEARD - self.sent.len());
        // Counting what was sent takes a while, so a busy leader sends several at a time.
        if !self.loading.is_empty() || most < MOST_SENDING / 2 || self.line.is_empty() {
            return;
        }
        let unheard = self.sent.values().map(|sent| (&sent.site, &sent.dispatch.fit));
        let is_open =
            |site: &Name| self.failures.get(site).is_none_or(|(_, until)| *until <= Instant::now());
        for (site, address, dispatch) in
            view.serve(self.broker.now(), &mut self.line, unheard, is_open, most)
        {
            self.count += 1;
            let request =
                message!(v1::TakeJobRequest { job: Some(wire::write_waiting(&dispatch.job)) });
            let (number, taker) = (self.count, self.broker.sites.to(&site, &address));
            self.sending.spawn(async move {
                let take =
                    async { taker?.claims(async |mut grpc| grpc.take_job(request).await).await };
                (number, timeout(PATIENCE, take).await.ok().and_then(Result::ok))
            });
            self.sent.insert(number, Sent { site, dispatch, answered: None });
        }
    }
}
