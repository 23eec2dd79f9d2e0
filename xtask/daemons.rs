//! The daemons under load, and at rest.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use sublet_client::{Site, v1};
use sublet_proto::message;
use tonic::transport::{Channel, Endpoint};
use v1::peer_service_client::PeerServiceClient;
use v1::testbed_service_server::{TestbedService, TestbedServiceServer};

use crate::lab::{Lab, Server, megabytes, number, quantile, source};
use crate::{Figures, Result};

const CALLERS: usize = 64;
const LOAD_TIME: Duration = Duration::from_secs(3);
const NODES: u32 = 100_000;

async fn dial(address: &str) -> Result<Channel> {
    Ok(Endpoint::from_shared(format!("http://{address}"))?.connect().await?)
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds().await.unwrap_or(false) {
        (Instant::now() < deadline)
            .then_some(())
            .ok_or("a daemon did not get there in a minute")?;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

/// Each caller makes one call after another, on one of the connections. Gives the calls a second that
/// succeed, and their 99th percentile in milliseconds.
async fn load<F: Future<Output = Result<bool>> + Send>(
    address: &str,
    [callers, connections]: [usize; 2],
    call: impl Fn(Channel, u64) -> F + Clone + Send + Sync + 'static,
) -> Result<[f64; 2]> {
    let channels = try_join_all((0..connections).map(|_| dial(address))).await?;
    let (made, began) = (Arc::new(AtomicU64::new(1)), Instant::now());
    let caller = |channel: Channel| {
        let (call, made) = (call.clone(), made.clone());
        tokio::spawn(async move {
            let mut waits = Vec::new();
            while began.elapsed() < LOAD_TIME
                && let number = made.fetch_add(1, Ordering::Relaxed)
                && number < NODES.into()
            {
                let sent = Instant::now();
                if call(channel.clone(), number).await? {
                    waits.push(sent.elapsed().as_secs_f64() * 1000.0);
                }
            }
            Result::Ok(waits)
        })
    };
    let waits = try_join_all(channels.into_iter().cycle().take(callers).map(caller))
        .await?
        .into_iter()
        .collect::<Result<Vec<_>>>()?
        .concat();
    Ok([waits.len() as f64 / began.elapsed().as_secs_f64(), quantile(waits, 0.99)])
}

/// A site with idle nodes, to be borrowed from by callers that all speak for one peer.
async fn lender(lab: &Lab, data: &str) -> Result<Server> {
    lab.write(
        "lender.toml",
        &format!("costs.remote_move = 0\nsite = [{{ name = 'west', nodes = {NODES} }}]"),
    )?;
    lab.serve(&format!("site lender.toml --name west --data {data}"))
}

fn envelope() -> Option<v1::Envelope> {
    Some(message!(v1::Envelope { from: "east".into(), to: "west".into() }))
}

async fn borrow(channel: Channel, sequence: u64, nodes: u64) -> Result<Vec<v1::Grant>> {
    let id = Some(message!(v1::Serial { incarnation: 1, sequence }));
    let request = message!(v1::BorrowRequest {
        envelope: envelope(),
        id,
        pool: "default".into(),
        workload: "app".into(),
        priority: 1,
        draws: (0..nodes).collect()
    });
    let reply = PeerServiceClient::new(channel).borrow(request).await?.into_inner();
    // A request that many later ones have overtaken counts as a repeat, and gets nothing.
    match reply.refusal.filter(|why| why.rule != "repeat") {
        Some(why) => Err(why.detail.into()),
        None => Ok(reply.grants),
    }
}

async fn etcd_grant(channel: Channel, _: u64) -> Result<bool> {
    #[derive(prost::Message)]
    struct LeaseGrant {
        #[prost(int64, tag = "1")]
        ttl: i64,
    }
    let (mut grpc, path) =
        (tonic::client::Grpc::new(channel), "/etcdserverpb.Lease/LeaseGrant".try_into()?);
    grpc.ready().await?;
    Ok(grpc
        .unary(
            tonic::Request::new(LeaseGrant { ttl: 600 }),
            path,
            tonic_prost::ProstCodec::<_, ()>::default(),
        )
        .await
        .map(|_| true)?)
}

pub async fn lease(lab: &Lab) -> Result<Figures> {
    let mut found = Vec::new();
    // A site makes all its calls to a peer on one connection, as a client of etcd does.
    for (index, callers) in [[CALLERS, 1], [1, 1], [CALLERS, CALLERS]].into_iter().enumerate() {
        let site = lender(lab, &format!("site-{index}")).await?;
        found.push(
            load(&site.address, callers, |channel, number| async move {
                Ok(!borrow(channel, number, 1).await?.is_empty())
            })
            .await?,
        );
        drop(site);
        let port = || std::net::TcpListener::bind("127.0.0.1:0")?.local_addr();
        let (address, peers) = (port()?.to_string(), port()?);
        let words = format!(
            "--data-dir etcd-{index} --log-level error --listen-client-urls http://{address} --advertise-client-urls http://{address} --listen-peer-urls http://{peers}"
        );
        let etcd = Server {
            child: lab.command(&lab.etcd()?, &words).stderr(std::process::Stdio::null()).spawn()?,
            address,
        };
        eventually(async || etcd_grant(dial(&etcd.address).await?, 0).await).await?;
        found.push(load(&etcd.address, callers, etcd_grant).await?);
    }
    let names = [
        ["sublet_per_second", "sublet_p99_ms"],
        ["peer_per_second", "peer_p99_ms"],
        ["one_caller_sublet_per_second", "one_caller_sublet_p99_ms"],
        ["one_caller_peer_per_second", "one_caller_peer_p99_ms"],
        ["apart_sublet_per_second", "apart_sublet_p99_ms"],
        ["apart_peer_per_second", "apart_peer_p99_ms"],
    ];
    Ok(names
        .concat()
        .into_iter()
        .zip(found.concat())
        .chain([
            ("ratio", found[0][0] / found[1][0]),
            ("one_caller_ratio", found[2][0] / found[3][0]),
        ])
        .collect())
}

struct Nothing;

#[tonic::async_trait]
impl TestbedService for Nothing {
    async fn set_cut_off(
        &self,
        _: tonic::Request<v1::SetCutOffRequest>,
    ) -> tonic::Result<tonic::Response<v1::SetCutOffResponse>> {
        Ok(tonic::Response::new(Default::default()))
    }
}

pub async fn serve_nothing() -> Result<()> {
    let incoming = tonic::transport::server::TcpIncoming::bind(([127, 0, 0, 1], 0).into())?
        .with_nodelay(Some(true));
    println!("{}", serde_json::json!({ "listen": incoming.local_addr()? }));
    Ok(tonic::transport::Server::builder()
        .serve_with_incoming(TestbedServiceServer::new(Nothing), incoming)
        .await?)
}

pub async fn place(lab: &Lab) -> Result<Figures> {
    let mut grid = lab.sublet(&format!(
        "grid --brokers 1 --advice-only --duration 3 --set grid.clients={CALLERS}"
    ));
    grid.arg(source("scenarios/grid/osg.toml"));
    let (ours, peer) = (
        number(&lab.run(grid)?.result["throughput"])?,
        lab.start(lab.command(&std::env::current_exe()?, "serve-nothing"))?,
    );
    let call = |channel, _| async {
        Ok(v1::testbed_service_client::TestbedServiceClient::new(channel)
            .set_cut_off(v1::SetCutOffRequest::default())
            .await
            .map(|_| true)?)
    };
    let [empty, _] = load(&peer.address, [CALLERS; 2], call).await?;
    Ok(Figures::from([
        ("ratio", ours / empty),
        ("sublet_per_second", ours),
        ("peer_per_second", empty),
    ]))
}

fn cpu_seconds(server: &Server) -> Result<f64> {
    let threads = std::fs::read_dir(format!("/proc/{}/task", server.child.id()))?;
    let nanos = threads.filter_map(|thread| {
        std::fs::read_to_string(thread.ok()?.path().join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<f64>()
            .ok()
    });
    Ok(nanos.sum::<f64>() / 1e9)
}

/// Each site has its own nodes and one workload, has reported, and hears all the others.
async fn federation(lab: &Lab, name: &str, nodes: &[u32]) -> Result<(Server, Vec<(Server, Site)>)> {
    let sites = nodes.iter().enumerate().map(|(index, nodes)| {
        format!("[[site]]\nname = 's{index}'\nnodes = {nodes}\nworkload = [{{ name = 'app' }}]\n")
    });
    lab.write("sublet.toml", &format!("costs.remote_move = 0\n{}", sites.collect::<String>()))?;
    let (registry, mut all) = (lab.serve("registry")?, Vec::new());
    for index in 0..nodes.len() {
        let server = lab.serve(&format!(
            "site --name s{index} --data {name}-{index} --registry {}",
            registry.address
        ))?;
        let site = Site::connect(&server.address.parse()?, None).await?;
        site.set_demand("app", 0).await?;
        all.push((server, site));
    }
    for (_, site) in &all {
        eventually(async || {
            Ok(site.status().await?.peers.values().filter(|peer| peer.connected).count() + 1
                == nodes.len())
        })
        .await?;
    }
    Ok((registry, all))
}

/// Gives the milliseconds until it holds that many nodes.
pub async fn reach(site: &Site, nodes: u32) -> Result<f64> {
    let (mut states, began) = (site.watch_assignments(None).await?, Instant::now());
    site.set_demand("app", nodes).await?;
    while tokio::time::timeout(Duration::from_secs(60), states.message())
        .await??
        .ok_or("the daemon has gone")?
        .assignments
        .len()
        != nodes as usize
    {}
    Ok(began.elapsed().as_secs_f64() * 1000.0)
}

pub async fn footprint(lab: &Lab) -> Result<Figures> {
    let (mut figures, memory) = (Figures::new(), |server: &Server| {
        megabytes(&server.child, "VmRSS").ok_or("the daemon has gone")
    });
    let (_registry, pair) = federation(lab, "pair", &[0, 4]).await?;
    figures.insert("idle_mb", memory(&pair[1].0)?);
    let mut waits = Vec::new();
    for _ in 0..100 {
        waits.push(reach(&pair[0].1, 1).await?);
        reach(&pair[0].1, 0).await?;
    }
    figures.insert("demand_to_grant_ms", quantile(waits, 0.5));
    let (_registry, pair) = federation(lab, "large", &[0, 10_000]).await?;
    reach(&pair[0].1, 10_000).await?;
    figures.extend([
        ("borrower_of_10000_mb", memory(&pair[0].0)?),
        ("lender_of_10000_mb", memory(&pair[1].0)?),
    ]);
    drop(pair);

    let (_registry, many) = federation(lab, "many", &[4; 50]).await?;
    let (used, rest) = (
        || many.iter().map(|(server, _)| cpu_seconds(server)).sum::<Result<f64>>(),
        Duration::from_secs(10),
    );
    let before = used()?;
    tokio::time::sleep(rest).await;
    figures.insert(
        "50_idle_daemons_percent_of_a_core",
        100.0 * (used()? - before) / rest.as_secs_f64(),
    );
    drop(many);

    lab.write("lender.toml", "costs.remote_move = 0\nsite = [{ name = 'west', nodes = 1000 }]")?;
    let site = lab.serve("site lender.toml --name west --data cycles")?;
    let channel = dial(&site.address).await?;
    for thousand in 1..=1000 {
        let tokens = borrow(channel.clone(), thousand, 1000)
            .await?
            .iter()
            .map(|grant| grant.token)
            .collect();
        PeerServiceClient::new(channel.clone())
            .return_lease(message!(v1::ReturnLeaseRequest { envelope: envelope(), tokens }))
            .await?;
        if let Some((_, name)) = [
            (250, "data_mb_at_250000_cycles"),
            (500, "data_mb_at_500000_cycles"),
            (1000, "data_mb_at_a_million_cycles"),
        ]
        .iter()
        .find(|mark| mark.0 == thousand)
        {
            let files = std::fs::read_dir(lab.folder.path().join("cycles"))?;
            figures.insert(
                name,
                files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum::<u64>()
                    as f64
                    / 1e6,
            );
        }
    }
    Ok(figures)
}
