//! Too much of anything gets a refusal that states the limit, and the daemon carries on.

use futures_util::stream;
use sublet_proto::v1::peer_service_client::PeerServiceClient;
use sublet_proto::v1::site_service_client::SiteServiceClient;
use sublet_proto::{message, v1};
use tonic::{Code, Request, Status};
use tonic_types::StatusExt;

use crate::lab::Lab;
use crate::{PAIR, connect};

#[track_caller]
fn check<T>(reply: Result<T, Status>, code: Code, limit: &str) {
    let status = reply.map(drop).unwrap_err();
    assert!(status.code() == code && status.message().contains(limit), "{status:?}");
}

fn envelope(to: &str) -> Option<v1::Envelope> {
    Some(message!(v1::Envelope { from: "west".into(), to: to.into() }))
}

#[tokio::test]
async fn oversized_messages_and_absurd_counts_are_refused() {
    let lab = Lab::new(PAIR);
    let east = lab.site("east", "");
    let channel = connect(&east).await;
    let (mut site, mut peer) =
        (SiteServiceClient::new(channel.clone()), PeerServiceClient::new(channel));
    let demand = |nodes, busy_nodes| {
        message!(v1::SetDemandRequest { workload: "shop".into(), nodes, busy_nodes })
    };
    check(site.set_demand(demand(1, vec!["n".repeat(3 << 20)])).await, Code::OutOfRange, "2097152");
    check(
        site.set_demand(demand(1, vec![String::new(); 100_001])).await,
        Code::InvalidArgument,
        "100000",
    );
    let absurd = site.set_demand(demand(u32::MAX, Vec::new())).await;
    let details = absurd.as_ref().unwrap_err().get_details_bad_request().unwrap();
    assert_eq!(details.field_violations[0].field, "nodes");
    check(absurd, Code::InvalidArgument, "1000000");

    let borrow = |to, workload: &str, count| {
        let (pool, workload, draws) = ("default".into(), workload.into(), vec![0; count]);
        message!(v1::BorrowRequest { envelope: envelope(to), pool, workload, draws })
    };
    check(peer.borrow(borrow("east", "mail", 1001)).await, Code::InvalidArgument, "1000");
    check(peer.borrow(borrow("east", "a; b", 1)).await, Code::InvalidArgument, "letters");
    check(peer.borrow(borrow("north", "mail", 1)).await, Code::FailedPrecondition, "not north");
    assert_eq!(
        site.set_demand(demand(1_000_000, Vec::new()))
            .await
            .unwrap()
            .into_inner()
            .status
            .unwrap()
            .local,
        1
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_is_shed_and_peers_still_get_through() {
    let lab = Lab::new(PAIR);
    let east = lab.site("east", "");
    let (flood, calm) = (connect(&east).await, connect(&east).await);
    // These calls never send their message, so each keeps its place.
    let stall = |_| {
        let mut grpc = tonic::client::Grpc::new(flood.clone());
        Box::pin(async move {
            let codec =
                tonic_prost::ProstCodec::<v1::GetStatusRequest, v1::GetStatusResponse>::default();
            let path = "/sublet.v1.SiteService/GetStatus".parse().unwrap();
            grpc.ready().await.unwrap();
            grpc.client_streaming(Request::new(stream::pending()), path, codec).await
        })
    };
    let (first, _, _stalled) = futures_util::future::select_all((0..257).map(stall)).await;
    assert!(first.as_ref().unwrap_err().get_details_retry_info().is_some());
    check(first, Code::ResourceExhausted, "256");
    let request = message!(v1::RenewLeaseRequest { envelope: envelope("east"), tokens: vec![7] });
    let reply = PeerServiceClient::new(calm).renew_lease(request).await.unwrap().into_inner();
    assert_eq!(reply.renewals[0].term, None);
}

#[tokio::test]
async fn only_so_many_streams_are_open_at_once() {
    let lab = Lab::new(PAIR);
    let east = lab.site("east", "");
    let (mut site, mut open) = (SiteServiceClient::new(connect(&east).await), Vec::new());
    for _ in 0..256 {
        open.push(site.watch_leases(v1::WatchLeasesRequest::default()).await.unwrap());
    }
    check(
        site.watch_leases(v1::WatchLeasesRequest::default()).await,
        Code::ResourceExhausted,
        "256",
    );
    assert_eq!(lab.status(&east)["site"], "east");
}
