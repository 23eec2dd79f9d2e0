//! `BrokerService`: each call's role, and what it asks of the view.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use sublet_brokering::{Candidate, Prospect, Selector, Shortfall, Submission};
use sublet_client::internal as wire;
use sublet_proto::v1::broker_service_server::BrokerService;
use sublet_proto::{message, v1};
use sublet_scenario::units::Name;
use sublet_scenario::{limits, quote};
use tonic::{Request, Response, Status};

use super::Broker;
use crate::registry::CLIENTS_NAMED;
use crate::server::{self, Caller, Outcome, at_most, invalid, invalid_field};

const USUAL_SITES: u32 = 10;
const MOST_SITES: u32 = 1000;
const MOST_AVOIDED: usize = 100;
pub(super) const SITES_ASKED_AT_ONCE: usize = 64;
/// For every site together, well inside a call's deadline.
const PUBLISHING: Duration = Duration::from_secs(15);

fn site_count(field: &str, count: u32) -> Result<usize, Status> {
    match count {
        ..=MOST_SITES => Ok(count as usize),
        _ => Err(invalid(field, format!("{count} is over the limit of {MOST_SITES}"))),
    }
}

pub(super) fn written(
    answer: Result<Vec<Candidate>, Vec<Shortfall>>,
) -> (Vec<v1::Candidate>, Vec<v1::Shortfall>) {
    let site = |candidate: Candidate| {
        let (site, address) = (candidate.site.to_string(), candidate.address.to_string());
        message!(v1::Candidate {
            site,
            address,
            free_cpus: candidate.free,
            capacity_cpus: candidate.capacity,
            borrow_cpus: candidate.fit.borrows,
        })
    };
    let refusal = |Shortfall { sites, site, refusal }| {
        message!(v1::Shortfall {
            rule: refusal.rule().into(),
            sites,
            site: site.to_string(),
            detail: refusal.to_string()
        })
    };
    match answer {
        Ok(sites) => (sites.into_iter().map(site).collect(), Vec::new()),
        Err(refusals) => (Vec::new(), refusals.into_iter().map(refusal).collect()),
    }
}

impl Broker {
    fn selector(&self, name: &str) -> Result<Selector, Status> {
        let selector =
            if name.is_empty() { Some(self.options.selector) } else { Selector::named(name) };
        selector.ok_or_else(|| {
            invalid(
                "selector",
                format!("{} is not one of {}", quote(name), Selector::NAMES.join(", ")),
            )
        })
    }

    pub(super) fn prospect(&self, job: &sublet_brokering::Request) -> v1::Prospect {
        let Prospect { waiting_could_help, wait_seconds } = self.view.lock().prospect(job);
        message!(v1::Prospect { waiting_could_help, wait_seconds })
    }

    fn count_client(&self, client: String) -> Result<(), Status> {
        let mut clients = self.clients.lock();
        if let Some(seen) = clients.get_mut(client.as_str()) {
            *seen = Instant::now();
        } else if !client.is_empty() && clients.len() < CLIENTS_NAMED {
            clients.insert(server::name("client", client)?.into(), Instant::now());
        }
        Ok(())
    }

    async fn tell_site(
        &self,
        address: Option<Name>,
        request: v1::SetAgreementRequest,
    ) -> Result<(), String> {
        let address = address.ok_or("no registry lists it as taking jobs")?;
        let tell = async {
            let site = self.sites.to(&request.site, &address)?;
            site.call(async |mut grpc| grpc.set_agreement(request).await).await
        };
        tell.await.map(drop).map_err(|error| error.to_string())
    }
}

#[tonic::async_trait]
impl BrokerService for Broker {
    async fn query(&self, request: Request<v1::QueryRequest>) -> Outcome<v1::QueryResponse> {
        let (_, request) = Caller::of(request)?;
        let (job, selector) = (
            wire::read_job(request.job).map_err(invalid_field)?,
            self.selector(&request.selector)?,
        );
        let most =
            site_count("limit", if request.limit == 0 { USUAL_SITES } else { request.limit })?;
        let answer = self.view.lock().query(&job, selector, &[], most);
        let (sites, refusals) = written(answer);
        let prospect = sites.is_empty().then(|| self.prospect(&job));
        Ok(Response::new(message!(v1::QueryResponse { sites, refusals, prospect })))
    }

    async fn place(&self, request: Request<v1::PlaceRequest>) -> Outcome<v1::PlaceResponse> {
        let (caller, request) = Caller::of(request)?;
        let (job, selector) = (
            wire::read_job(request.job).map_err(invalid_field)?,
            self.selector(&request.selector)?,
        );
        caller.must_act_for(job.consumer.organisation())?;
        let avoid = at_most("avoid", request.avoid, MOST_AVOIDED)?;
        let most = 1 + site_count("alternatives", request.alternatives)?;
        self.count_client(request.client)?;
        let wait = wire::read_wait(request.wait_seconds).map_err(invalid_field)?;
        if !request.id.is_empty() {
            let new = Submission {
                id: server::name("id", request.id)?.into(),
                request: job,
                wait,
                submitted: 0,
                only_free: false,
            };
            return self.commit(&new, selector, avoid).await.map(Response::new);
        } else if wait > 0 {
            return Err(invalid("id", "a job that is to wait needs one"));
        }
        let answer = self.view.lock().place(self.now(), &job, selector, &avoid, most);
        let (mut alternatives, refusals) = written(answer);
        let site = (!alternatives.is_empty()).then(|| alternatives.remove(0));
        let prospect = site.is_none().then(|| self.prospect(&job));
        Ok(Response::new(message!(v1::PlaceResponse { site, alternatives, refusals, prospect })))
    }

    async fn list_grid_agreements(
        &self,
        request: Request<v1::ListGridAgreementsRequest>,
    ) -> Outcome<v1::ListGridAgreementsResponse> {
        let consumer = server::consumer_if_any(&Caller::of(request)?.1.consumer)?;
        let _turn = self.surveys.acquire().await;
        let list =
            |(site, state): (&Name, _)| wire::write_agreements(site, state, consumer.as_ref());
        let sites = self.view.lock().states().map(list).collect();
        Ok(Response::new(message!(v1::ListGridAgreementsResponse { sites })))
    }

    async fn set_grid_agreement(
        &self,
        request: Request<v1::SetGridAgreementRequest>,
    ) -> Outcome<v1::SetGridAgreementResponse> {
        let (caller, v1::SetGridAgreementRequest { agreement, withdraw, sites, .. }) =
            Caller::of(request)?;
        let read = wire::read_agreement(agreement.clone(), withdraw).map_err(invalid_field)?;
        let own = "that is a site's own agreement, so set it at the site; \
                   an organisation's is for ORG/GROUP, or has `from`";
        caller.must_act_for(read.divider().ok_or_else(|| invalid("agreement", own))?)?;
        let (mut sites, listed) =
            (at_most("sites", sites, limits::MEMBERS)?, self.roster.lock().sites());
        if sites.is_empty() {
            sites = listed.keys().map(Name::to_string).collect();
        }
        let _turn = self.surveys.acquire().await;
        let deadline = tokio::time::Instant::now() + PUBLISHING;
        let tell = |site: String| {
            let request = message!(v1::SetAgreementRequest {
                site: site.clone(),
                agreement: agreement.clone(),
                withdraw
            });
            let told = tokio::time::timeout_at(
                deadline,
                self.tell_site(listed.get(site.as_str()).cloned(), request),
            );
            async { (site, told.await.unwrap_or_else(|_| Err("it did not answer in time".into()))) }
        };
        let mut reply = v1::SetGridAgreementResponse::default();
        for (site, outcome) in stream::iter(sites)
            .map(tell)
            .buffer_unordered(SITES_ASKED_AT_ONCE)
            .collect::<Vec<_>>()
            .await
        {
            match outcome {
                Ok(()) => reply.sites.push(site),
                Err(cause) => _ = reply.failures.insert(site, cause),
            }
        }
        reply.sites.sort();
        Ok(Response::new(reply))
    }

    async fn exchange(
        &self,
        request: Request<v1::ExchangeRequest>,
    ) -> Outcome<v1::ExchangeResponse> {
        let (caller, request) = Caller::of(request)?;
        caller.must_be_broker(None)?;
        let (rumours, more) = self.view.lock().since(self.now(), &request.heard);
        let rumours = rumours.iter().map(|rumour| {
            message!(v1::Rumour {
                origin: rumour.origin,
                sequence: rumour.sequence,
                news: Some(wire::write_news(&rumour.news))
            })
        });
        Ok(Response::new(message!(v1::ExchangeResponse { rumours: rumours.collect(), more })))
    }

    async fn get_broker_status(
        &self,
        request: Request<v1::GetBrokerStatusRequest>,
    ) -> Outcome<v1::GetBrokerStatusResponse> {
        Caller::of(request)?;
        Ok(Response::new(self.status()))
    }
}
