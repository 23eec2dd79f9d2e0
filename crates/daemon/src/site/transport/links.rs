//! A site's connections to its peers. A call that fails is dropped: the ledger knows when to try
//! again.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt};

use sublet_client::internal::{endpoint, root_cause, server_name};
use sublet_client::{Address, Tls};
use sublet_ledger::{Answer, Availability, Call, Claims, Effect, Event, Micros, Name};
use sublet_proto::v1::peer_service_client::PeerServiceClient;
use sublet_proto::{message, v1};
use tokio::sync::{Notify, Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::wire::{self, Wire};
use super::wiring::Wiring;
use crate::server::Trace;
use crate::site::engine::Engine;

const MOST_CALLS_TO_A_PEER: usize = 64;
const MOST_NEWS_UNDER_WAY: usize = 256;
/// For each other link.
const PING_PAUSE: Duration = Duration::from_secs(1);
/// For each peer past the first few.
const NEWS_PAUSE: Duration = Duration::from_millis(2);
const UNPACED_PEERS: usize = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

type Client = PeerServiceClient<Channel>;
/// The latest availability for one peer. Dropping it ends that peer's stream.
pub(super) type Bulletin = watch::Sender<Option<Availability>>;

struct Link {
    client: Client,
    calls: Arc<Semaphore>,
    /// Cuts short the pause before the next try.
    back: Arc<Notify>,
    _watching: AbortOnDropHandle<()>,
}

pub(in crate::site) struct Links {
    name: Name,
    pub address: Address,
    pub tls: Option<Tls>,
    engine: Engine,
    links: Mutex<BTreeMap<Name, Link>>,
    bulletins: Mutex<BTreeMap<Name, Bulletin>>,
    /// Only in a testbed.
    pub(super) wiring: Wiring,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Links {
    pub fn new(name: Name, address: Address, tls: Option<Tls>, engine: Engine) -> Self {
        let (links, bulletins, wiring) = Default::default();
        Self { name, address, tls, engine, links, bulletins, wiring }
    }

    /// Carries out an effect that is for a peer, decided at `time`.
    pub fn send(self: &Arc<Self>, effect: Effect, time: Micros, trace: Trace) {
        match effect {
            Effect::Link { peer, address } => self.link(peer, address.as_deref()),
            Effect::Call { peer, call } => self.call(peer, call, time, trace),
            Effect::Publish { peer, availability } => {
                lock(&self.bulletins).entry(peer).or_default().send_replace(Some(availability));
            }
            Effect::RunHook(_) => {}
        }
    }

    fn link(self: &Arc<Self>, peer: Name, address: Option<&str>) {
        let Some(address) = address else {
            lock(&self.bulletins).remove(&peer);
            lock(&self.links).remove(&peer);
            return;
        };
        match address
            .parse()
            .and_then(|parsed| endpoint(&parsed, self.tls.as_ref(), &server_name(&peer)))
        {
            Ok(endpoint) => {
                // Every pair of sites has a link, so pings at one pace would grow with the square.
                let pause = PING_PAUSE * lock(&self.links).len().clamp(3, 30) as u32;
                let endpoint = endpoint.http2_keep_alive_interval(pause);
                let (client, back) =
                    (Client::new(endpoint.connect_lazy()), Arc::<Notify>::default());
                let watching = tokio::spawn(self.clone().keep_watching(
                    peer.clone(),
                    client.clone(),
                    back.clone(),
                ));
                let calls = Semaphore::new(MOST_CALLS_TO_A_PEER).into();
                let link =
                    Link { client, calls, back, _watching: AbortOnDropHandle::new(watching) };
                lock(&self.links).insert(peer, link);
            }
            Err(error) => tracing::warn!(peer = &*peer, %error, "cannot link"),
        }
    }

    /// A peer has come to watch this site. Any stream that it had before ends.
    pub fn subscribe(&self, peer: &Name) -> watch::Receiver<Option<Availability>> {
        if let Some(link) = lock(&self.links).get(peer) {
            link.back.notify_one();
        }
        let mut bulletins = lock(&self.bulletins);
        let latest = bulletins.get(peer).and_then(|bulletin| bulletin.borrow().clone());
        let (bulletin, receiver) = watch::channel(latest);
        bulletins.insert(peer.clone(), bulletin);
        receiver
    }

    /// The least time between two offers to one peer. Each change is news to all of them, so with many
    /// it is paced, and only the latest goes. A peer that waits for a node is called at once all the same.
    pub fn news_pause(&self) -> Duration {
        NEWS_PAUSE * lock(&self.bulletins).len().saturating_sub(UNPACED_PEERS) as u32
    }

    fn envelope(&self, peer: &Name, age_micros: Micros) -> Option<v1::Envelope> {
        Some(message!(v1::Envelope {
            from: self.name.to_string(),
            to: peer.to_string(),
            age_micros
        }))
    }

    fn call(&self, peer: Name, call: Call, sent: Micros, trace: Trace) {
        let link = lock(&self.links)
            .get(&peer)
            .filter(|_| !self.wiring.is_cut(&peer))
            .map(|link| (link.client.clone(), link.calls.clone()));
        let Some((client, Ok(place))) =
            link.map(|(client, calls)| (client, calls.try_acquire_owned()))
        else {
            return;
        };
        let (engine, wiring) = (self.engine.clone(), self.wiring.clone());
        let envelope = self.envelope(&peer, engine.clock.now().saturating_sub(sent));
        tokio::spawn(async move {
            let there_and_back = async {
                wiring.cross(&peer, Instant::now()).await?;
                let answer = exchange(client, envelope, call, trace).await?;
                wiring.cross(&peer, Instant::now()).await.map(|()| answer)
            };
            match there_and_back.await {
                Ok((answer, age)) => {
                    engine.tell(trace, Event::Answered { peer, sent, answer, age }).await
                }
                Err(status) => {
                    tracing::debug!(peer = &*peer, %trace, "a call failed: {}", root_cause(&status))
                }
            }
            drop(place);
        });
    }

    async fn keep_watching(self: Arc<Self>, peer: Name, mut client: Client, back: Arc<Notify>) {
        let (mut pause, mut last_cause) = (FIRST_PAUSE, String::new());
        loop {
            let mut heard = false;
            let ended = tokio::select! {
                biased;
                () = self.wiring.until_cut(&peer) => Err(Status::unavailable("a testbed has cut the link")),
                ended = self.watch(&peer, &mut client, &mut heard) => ended,
            };
            let cause = ended.map_or_else(|status| root_cause(&status), |()| "it hung up".into());
            if heard || cause != last_cause {
                tracing::warn!(peer = &*peer, "cannot hear the peer: {cause}");
            }
            self.engine.tell(Trace::new(), Event::Lost { peer: peer.clone() }).await;
            (pause, last_cause) =
                (if heard { FIRST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) }, cause);
            tokio::time::sleep(FIRST_PAUSE).await;
            _ = tokio::time::timeout(pause, back.notified()).await;
        }
    }

    async fn watch(
        &self,
        peer: &Name,
        client: &mut Client,
        heard: &mut bool,
    ) -> Result<(), Status> {
        let (envelope, address) = (self.envelope(peer, 0), self.address.to_string());
        let request = message!(v1::WatchAvailabilityRequest { envelope, address });
        let news = client.watch_availability(request).await?.into_inner();
        let crossing = news.map(|news| {
            let sent = Instant::now();
            async move { self.wiring.cross(peer, sent).await.and(news) }
        });
        let mut news = std::pin::pin!(crossing.buffered(MOST_NEWS_UNDER_WAY));
        while let Some(news) = news.try_next().await? {
            *heard = true;
            let availability = Wire::read(news.availability.unwrap_or_default())?;
            self.engine.tell(Trace::new(), Event::Heard { peer: peer.clone(), availability }).await;
        }
        Ok(())
    }
}

/// Gives the answer and its age.
async fn exchange(
    mut client: Client,
    envelope: Option<v1::Envelope>,
    call: Call,
    trace: Trace,
) -> Result<(Answer, Micros), Status> {
    let answer = match call {
        Call::Borrow(borrow) => {
            let mut request = borrow.write();
            request.envelope = envelope;
            let reply = client.borrow(trace.carry(request)).await?.into_inner();
            let answer = Answer::Granted {
                request: Wire::read(reply.id.unwrap_or_default())?,
                grants: Wire::read(reply.grants)?,
                attributes: wire::attributes(reply.attributes)?.into(),
                refusal: Wire::read(reply.refusal)?,
                availability: Wire::read(reply.availability.unwrap_or_default())?,
            };
            return Ok((answer, reply.age_micros));
        }
        Call::Renew(tokens) => {
            let request = message!(v1::RenewLeaseRequest { envelope, tokens });
            let reply = client.renew_lease(trace.carry(request)).await?.into_inner();
            return Ok((Answer::Renewed(Wire::read(reply.renewals)?), reply.age_micros));
        }
        Call::Declare(wants) => {
            let request =
                message!(v1::DeclareWantsRequest { envelope, wants: Some(wants.write()) });
            client.declare_wants(trace.carry(request)).await?;
            Answer::Declared
        }
        Call::Donate(offer) => {
            let request =
                message!(v1::DonateRequest { envelope, availability: Some(offer.write()) });
            Answer::Donated(Wire::read(
                client.donate(trace.carry(request)).await?.into_inner().wants,
            )?)
        }
        Call::Return(tokens) => {
            let request = message!(v1::ReturnLeaseRequest { envelope, tokens });
            let reply = client.return_lease(trace.carry(request)).await?.into_inner();
            Answer::Returned(Wire::read(reply.tokens)?)
        }
        Call::Recall { leases, returned } => {
            let request =
                message!(v1::RecallLeaseRequest { envelope, recalls: leases.write(), returned });
            let reply = client.recall_lease(trace.carry(request)).await?.into_inner();
            Answer::Recalled {
                stopped: Wire::read(reply.stopped)?,
                stopping: Wire::read(reply.stopping)?,
                returned: Wire::read(reply.returned)?,
                availability: Wire::read(reply.availability.unwrap_or_default())?,
            }
        }
        Call::Roll { after, is_recovering: recovering } => {
            let request = message!(v1::ListClaimsRequest { envelope, after, recovering });
            Answer::Rolled(match client.list_claims(trace.carry(request)).await {
                Err(status) if status.code() == Code::Unimplemented => None,
                reply => {
                    let v1::ListClaimsResponse { claims, has_ever_borrowed, .. } =
                        reply?.into_inner();
                    Some(Claims { leases: Wire::read(claims)?, has_ever_borrowed })
                }
            })
        }
        Call::Ready(leases) => {
            let request = message!(v1::ConfirmReadyRequest { envelope, leases: leases.write() });
            let reply = client.confirm_ready(trace.carry(request)).await?.into_inner();
            Answer::Readied {
                accepted: Wire::read(reply.accepted)?,
                disowned: Wire::read(reply.disowned)?,
            }
        }
    };
    Ok((answer, 0))
}
