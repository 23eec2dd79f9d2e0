//! `sublet-proto`. The fields of its messages and the calls of its services are left to `buf breaking`.

use std::fmt::Debug;
use std::sync::Arc;

use serde::Serialize;
use sublet_proto::{DESCRIPTORS, FILES, message, v1};
use tonic::server::NamedService;
use tonic::transport::Channel;

use crate::checks::AutoTraits;

const _: &[u8] = DESCRIPTORS;
const _: &[(&str, &str)] = FILES;
const _: fn(u32) -> v1::SetDemandRequest =
    |nodes| message!(v1::SetDemandRequest { workload: "shop".into(), nodes });
const _: fn(sublet_client::v1::Job) -> v1::Job = |reexported| reexported;

macro_rules! messages {
    ($($message:ident),+ $(,)?) => {$(
        implements! { v1::$message: prost::Message, Clone, Debug, Default, PartialEq, Serialize, AutoTraits }
    )+};
}

messages! {
    AccountUse, Agreement, Assignment, Availability, BackupRequest, BackupResponse, Balance, Bid,
    BorrowRequest, BorrowResponse, Broker, BrokerLoad, Budget, Bundle, CancelBidRequest,
    CancelBidResponse, Candidate, ConfirmReadyRequest, ConfirmReadyResponse, Decision,
    DeclareWantsRequest, DeclareWantsResponse, DonateRequest, DonateResponse, DrainRequest,
    DrainResponse, Envelope, ExchangeRequest, ExchangeResponse, ExplainShortageRequest,
    ExplainShortageResponse, FinishJobRequest, FinishJobResponse, ForgetPeerRequest,
    ForgetPeerResponse, GetAccountsRequest, GetAccountsResponse, GetBrokerStatusRequest,
    GetBrokerStatusResponse, GetMarketRequest, GetMarketResponse, GetStatusRequest,
    GetStatusResponse, Grant, Hindrance, HolderAccount, Job, Lease, LeaseRef, LinkTime,
    ListAgreementsRequest, ListAgreementsResponse, ListBidsRequest, ListBidsResponse,
    ListBrokersRequest, ListBrokersResponse, ListDecisionsRequest, ListDecisionsResponse,
    ListGridAgreementsRequest, ListGridAgreementsResponse, ListLeasesRequest, ListLeasesResponse,
    ListSitesRequest, ListSitesResponse, Load, MarketOffer, Member, News, NodeStatus, Offer,
    PeerAccount, PeerStatus, PickBrokerRequest, PickBrokerResponse, PlaceBidRequest,
    PlaceBidResponse, PlaceRequest, PlaceResponse, PoolStatus, Price, QueryRequest, QueryResponse,
    Reason, Recall, RecallLeaseRequest, RecallLeaseResponse, RegisterRequest, RegisterResponse,
    ReloadRequest, ReloadResponse, RenewLeaseRequest, RenewLeaseResponse, Renewal,
    ReportFaultRequest, ReportFaultResponse, ReportQueueRequest, ReportQueueResponse,
    ReportStepRequest, ReportStepResponse, ResetRequest, ResetResponse, ResumeRequest,
    ResumeResponse, ReturnLeaseRequest, ReturnLeaseResponse, Rumour, SaleLimit, Serial,
    SetAgreementRequest, SetAgreementResponse, SetCutOffRequest, SetCutOffResponse,
    SetDemandRequest, SetDemandResponse, SetGridAgreementRequest, SetGridAgreementResponse,
    SetNodeUpRequest, SetNodeUpResponse, Shortage, Shortfall, SiteAgreements, Standing,
    StartJobRequest, StartJobResponse, Term, Terms, Ticket, TradeRequest, TradeResponse, Usage,
    Want, Wants, WatchAssignmentsRequest, WatchAssignmentsResponse, WatchAvailabilityRequest,
    WatchAvailabilityResponse, WatchCapacityRequest, WatchCapacityResponse, WatchLeasesRequest,
    WatchLeasesResponse, WorkloadAccount, WorkloadStatus,
}

/// A server that implements no call, so that a call which is added must have a default.
struct Stub;

macro_rules! service {
    ($service:ident: $clients:ident::$client:ident, $servers:ident::$server:ident) => {
        impl v1::$servers::$service for Stub {}
        const _: fn(Stub) -> v1::$servers::$server<Stub> = v1::$servers::$server::new;
        const _: fn(Arc<Stub>) -> v1::$servers::$server<Stub> = v1::$servers::$server::from_arc;
        const _: &str = v1::$servers::SERVICE_NAME;
        implements! { v1::$servers::$server<Stub>: Clone, NamedService, Send, Sync }

        const _: fn(Channel) -> v1::$clients::$client<Channel> = v1::$clients::$client::new;
        const _: fn(String) = |address| drop(v1::$clients::$client::connect(address));
        implements! { v1::$clients::$client<Channel>: Clone, Debug, Send, Sync }
    };
}

service! { BrokerService:
    broker_service_client::BrokerServiceClient, broker_service_server::BrokerServiceServer
}
service! { MarketService:
    market_service_client::MarketServiceClient, market_service_server::MarketServiceServer
}
service! { PeerService:
    peer_service_client::PeerServiceClient, peer_service_server::PeerServiceServer
}
service! { RegistryService:
    registry_service_client::RegistryServiceClient, registry_service_server::RegistryServiceServer
}
service! { SiteService:
    site_service_client::SiteServiceClient, site_service_server::SiteServiceServer
}
service! { TestbedService:
    testbed_service_client::TestbedServiceClient, testbed_service_server::TestbedServiceServer
}
