//! `PeerService`: other sites' calls, each checked and handed to the ledger.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use sublet_ledger::{Answer, Call, Event, Micros, Name, Reply};
use sublet_proto::v1::peer_service_server::PeerService;
use sublet_proto::{message, v1};
use tokio::time::Instant;
use tokio_stream::wrappers::WatchStream;
use tonic::codegen::BoxStream;
use tonic::{Code, Request, Response, Status};

use super::wire::Wire;
use crate::server::Outcome;
use crate::server::{self, Caller, Trace, call_error};
use crate::site::Site;
use crate::site::engine::Engine;

/// A peer's word on how long ago it decided can shift accounts by no more than this.
const OLDEST: Micros = 1_000_000;

pub(in crate::site) struct Service(pub Arc<Site>);

impl Service {
    /// Gives the calling site.
    fn open(
        &self,
        caller: &Caller,
        envelope: Option<v1::Envelope>,
    ) -> Result<(Name, Micros), Status> {
        let envelope = envelope.unwrap_or_default();
        let from = server::name("envelope.from", envelope.from)?;
        caller.must_be_site(&from)?;
        if self.0.links.wiring.is_cut(&from) {
            return Err(call_error(
                Code::Unavailable,
                "CUT_OFF",
                "a testbed has cut this site off",
            ));
        }
        let to = server::name("envelope.to", envelope.to)?;
        if to != *self.0.name {
            let message = format!("this is the site {}, not {to}", self.0.name);
            return Err(call_error(Code::FailedPrecondition, "WRONG_SITE", message));
        }
        Ok((from.into(), envelope.age_micros.min(OLDEST)))
    }

    async fn ask(
        &self,
        caller: Caller,
        envelope: Option<v1::Envelope>,
        call: Call,
    ) -> Result<(Answer, Micros), Status> {
        let (peer, age) = self.open(&caller, envelope)?;
        let done = self.0.engine.submit(caller, Event::Called { peer, call, age }, |_| ()).await?;
        match done.reply {
            Some(Reply::Answer(answer)) => Ok((answer, done.age)),
            _ => Err(mismatch()),
        }
    }
}

fn mismatch() -> Status {
    Status::internal("the ledger answered another call than was made")
}

/// Tells the ledger when a peer's stream is dropped.
struct Watcher(Engine, Name);

impl Drop for Watcher {
    fn drop(&mut self) {
        let (engine, peer) = (self.0.clone(), self.1.clone());
        tokio::spawn(async move { engine.tell(Trace::new(), Event::Unwatched { peer }).await });
    }
}

#[tonic::async_trait]
impl PeerService for Service {
    async fn borrow(&self, request: Request<v1::BorrowRequest>) -> Outcome<v1::BorrowResponse> {
        let (caller, mut request) = Caller::of(request)?;
        let (envelope, call) = (request.envelope.take(), Call::Borrow(Wire::read(request)?));
        let (answer, age_micros) = self.ask(caller, envelope, call).await?;
        let Answer::Granted { request, grants, attributes, refusal, availability } = answer else {
            return Err(mismatch());
        };
        Ok(Response::new(message!(v1::BorrowResponse {
            id: Some(request.write()),
            grants: grants.write(),
            attributes: Arc::unwrap_or_clone(attributes),
            refusal: refusal.write(),
            availability: Some(availability.write()),
            age_micros,
        })))
    }

    async fn declare_wants(
        &self,
        request: Request<v1::DeclareWantsRequest>,
    ) -> Outcome<v1::DeclareWantsResponse> {
        let (caller, request) = Caller::of(request)?;
        let call = Call::Declare(Wire::read(request.wants.unwrap_or_default())?);
        self.ask(caller, request.envelope, call).await?;
        Ok(Response::new(Default::default()))
    }

    async fn donate(&self, request: Request<v1::DonateRequest>) -> Outcome<v1::DonateResponse> {
        let (caller, request) = Caller::of(request)?;
        let call = Call::Donate(Wire::read(request.availability.unwrap_or_default())?);
        let (Answer::Donated(wants), _) = self.ask(caller, request.envelope, call).await? else {
            return Err(mismatch());
        };
        Ok(Response::new(message!(v1::DonateResponse { wants: wants.write() })))
    }

    async fn renew_lease(
        &self,
        request: Request<v1::RenewLeaseRequest>,
    ) -> Outcome<v1::RenewLeaseResponse> {
        let (caller, request) = Caller::of(request)?;
        let call = Call::Renew(Wire::read(request.tokens)?);
        let (Answer::Renewed(renewals), age_micros) =
            self.ask(caller, request.envelope, call).await?
        else {
            return Err(mismatch());
        };
        Ok(Response::new(message!(v1::RenewLeaseResponse {
            renewals: renewals.write(),
            age_micros
        })))
    }

    async fn return_lease(
        &self,
        request: Request<v1::ReturnLeaseRequest>,
    ) -> Outcome<v1::ReturnLeaseResponse> {
        let (caller, request) = Caller::of(request)?;
        let call = Call::Return(Wire::read(request.tokens)?);
        let (Answer::Returned(tokens), _) = self.ask(caller, request.envelope, call).await? else {
            return Err(mismatch());
        };
        Ok(Response::new(message!(v1::ReturnLeaseResponse { tokens })))
    }

    async fn recall_lease(
        &self,
        request: Request<v1::RecallLeaseRequest>,
    ) -> Outcome<v1::RecallLeaseResponse> {
        let (caller, request) = Caller::of(request)?;
        let (leases, returned) = (Wire::read(request.recalls)?, Wire::read(request.returned)?);
        let (answer, _) =
            self.ask(caller, request.envelope, Call::Recall { leases, returned }).await?;
        let Answer::Recalled { stopped, stopping, returned, availability } = answer else {
            return Err(mismatch());
        };
        let availability = Some(availability.write());
        Ok(Response::new(message!(v1::RecallLeaseResponse {
            stopped,
            stopping,
            returned,
            availability
        })))
    }

    async fn confirm_ready(
        &self,
        request: Request<v1::ConfirmReadyRequest>,
    ) -> Outcome<v1::ConfirmReadyResponse> {
        let (caller, request) = Caller::of(request)?;
        let call = Call::Ready(Wire::read(request.leases)?);
        let (Answer::Readied { accepted, disowned }, _) =
            self.ask(caller, request.envelope, call).await?
        else {
            return Err(mismatch());
        };
        Ok(Response::new(message!(v1::ConfirmReadyResponse { accepted, disowned })))
    }

    async fn list_claims(
        &self,
        request: Request<v1::ListClaimsRequest>,
    ) -> Outcome<v1::ListClaimsResponse> {
        let (caller, request) = Caller::of(request)?;
        let call = Call::Roll { after: request.after, is_recovering: request.recovering };
        let (Answer::Rolled(Some(claims)), _) = self.ask(caller, request.envelope, call).await?
        else {
            return Err(mismatch());
        };
        Ok(Response::new(message!(v1::ListClaimsResponse {
            claims: claims.leases.write(),
            has_ever_borrowed: claims.has_ever_borrowed,
        })))
    }

    async fn watch_availability(
        &self,
        request: Request<v1::WatchAvailabilityRequest>,
    ) -> Outcome<BoxStream<v1::WatchAvailabilityResponse>> {
        let (caller, request) = Caller::of(request)?;
        let (peer, _) = self.open(&caller, request.envelope)?;
        let address = server::address(&request.address)?.to_string().into();
        self.0
            .engine
            .submit(caller, Event::Introduced { peer: peer.clone(), address }, |_| ())
            .await?;
        let news = WatchStream::new(self.0.links.subscribe(&peer));
        // A testbed's time runs faster than any pause allows for.
        let links = Some(self.0.links.clone()).filter(|_| !self.0.options.testbed);
        let news =
            stream::unfold((news, links, Instant::now()), async |(mut news, links, sent)| {
                let due = sent + links.as_ref().map_or(Duration::ZERO, |links| links.news_pause());
                if due > Instant::now() {
                    tokio::time::sleep_until(due).await;
                }
                Some((news.next().await?, (news, links, Instant::now())))
            });
        let cut = self.0.links.wiring.until_cut(&peer);
        let watcher = Watcher(self.0.engine.clone(), peer);
        let news = news.filter_map(std::future::ready).map(move |availability| {
            let _until_dropped = &watcher;
            Ok(message!(v1::WatchAvailabilityResponse { availability: Some(availability.write()) }))
        });
        let news = news.take_until(cut);
        Ok(Response::new(Box::pin(news.take_until(self.0.stop.clone().cancelled_owned()))))
    }
}
