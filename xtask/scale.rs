//! A large site with its peers, and a registry, at full size and at a tenth of it.

use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};
use sublet_client::{Registry, Site, v1};
use sublet_proto::message;

use crate::daemons::{eventually, reach};
use crate::lab::{Lab, Server, megabytes, quantile};
use crate::{Figures, Result};

const FULL_SIZE: u32 = 10_000;
const NODES_A_WORKLOAD: u32 = 10;
const NODES_A_PEER: u32 = 200;
const CHANGES_A_SECOND: u32 = 10;

/// One site with all the nodes, and peers that have none.
struct Star {
    nodes: u32,
    registry: Server,
    hub: (Server, Site),
    peers: Vec<(Server, Site)>,
}

fn millis_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1000.0
}

fn resident_mb(server: &Server) -> Result<f64> {
    Ok(megabytes(&server.child, "VmRSS").ok_or("a daemon has gone")?)
}

/// A counter of `/proc/PID/io`.
fn written_mb(server: &Server, counter: &str) -> Result<f64> {
    let text = std::fs::read_to_string(format!("/proc/{}/io", server.child.id()))?;
    let bytes = text.lines().find_map(|line| line.strip_prefix(counter)?.strip_prefix(": "));
    Ok(bytes.ok_or("the kernel counts no writes")?.parse::<f64>()? / 1e6)
}

async fn site(lab: &Lab, name: &str, nodes: u32, registry: &Server) -> Result<(Server, Site)> {
    let server = lab.serve(&format!(
        "site {nodes}.toml --name {name} --data {name}-{nodes} --registry {}",
        registry.address
    ))?;
    let site = Site::connect(&server.address.parse()?, None).await?;
    Ok((server, site))
}

impl Star {
    async fn start(lab: &Lab, nodes: u32) -> Result<Self> {
        let workloads = String::from_iter(
            (0..nodes / NODES_A_WORKLOAD).map(|one| format!("{{ name = 'w{one}' }},")),
        );
        let peer = |one| {
            format!("[[site]]\nname = 'p{one}'\nnodes = 0\nworkload = [{{ name = 'app' }}]\n")
        };
        let peers = String::from_iter((0..nodes / NODES_A_PEER).map(peer));
        let hub = format!("[[site]]\nname = 'hub'\nnodes = {nodes}\nworkload = [{workloads}]");
        lab.write(
            &format!("{nodes}.toml"),
            &format!("costs = {{ local_move = 0, remote_move = 0 }}\n{hub}\n{peers}"),
        )?;
        let (registry, mut peers) = (lab.serve("registry")?, Vec::new());
        for one in 0..nodes / NODES_A_PEER {
            peers.push(site(lab, &format!("p{one}"), nodes, &registry).await?);
        }
        let hub = site(lab, "hub", nodes, &registry).await?;
        let has_met_all = async || {
            Ok(hub.1.status().await?.peers.values().filter(|it| it.connected).count()
                == peers.len())
        };
        eventually(has_met_all).await?;
        Ok(Self { nodes, registry, hub, peers })
    }

    /// Its own workloads take a fifth of its nodes, and its peers half. Gives each report's milliseconds.
    async fn load(&self) -> Result<Vec<f64>> {
        let mut waits = Vec::new();
        for one in 0..self.nodes / NODES_A_WORKLOAD {
            let sent = Instant::now();
            self.hub.1.set_demand(&format!("w{one}"), NODES_A_WORKLOAD / 5).await?;
            waits.push(millis_since(sent));
        }
        for (_, peer) in &self.peers {
            reach(peer, NODES_A_PEER / 2).await?;
        }
        Ok(waits)
    }

    fn disk_mb(&self, lab: &Lab) -> Result<f64> {
        let files = std::fs::read_dir(lab.folder.path().join(format!("hub-{}", self.nodes)))?;
        Ok(files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum::<u64>() as f64
            / 1e6)
    }
}

async fn of_a_site(lab: &Lab, nodes: u32) -> Result<Vec<(&'static str, f64)>> {
    let star = Star::start(lab, nodes).await?;
    let written =
        || Result::Ok([written_mb(&star.hub.0, "write_bytes")?, written_mb(&star.hub.0, "wchar")?]);
    let (before, reports, after) = (written()?, star.load().await?, written()?);
    let mut grants = Vec::new();
    for (_, peer) in star.peers.iter().cycle().take(100) {
        grants.push(reach(peer, NODES_A_PEER / 2 + 1).await?);
        reach(peer, NODES_A_PEER / 2).await?;
    }
    let mut figures = vec![
        ("site_report_ms", quantile(reports.clone(), 0.5)),
        ("site_report_p99_ms", quantile(reports, 0.99)),
        ("site_demand_to_grant_ms", quantile(grants, 0.5)),
        ("site_memory_mb", resident_mb(&star.hub.0)?),
        ("site_disk_mb", star.disk_mb(lab)?),
        ("site_write_bytes_mb", after[0] - before[0]),
        ("site_wchar_mb", after[1] - before[1]),
    ];
    drop(star.hub);
    let killed = Instant::now();
    let (_server, hub) = site(lab, "hub", nodes, &star.registry).await?;
    hub.set_demand("w0", 1).await?;
    figures.push(("site_restart_ms", millis_since(killed)));
    Ok(figures)
}

async fn of_a_registry(lab: &Lab, sites: u32) -> Result<Vec<(&'static str, f64)>> {
    let began = Instant::now();
    let server = lab.serve("registry")?;
    let registry = Registry::connect(&server.address.parse()?, None).await?;
    let (started, mut joins, mut lists) = (millis_since(began), Vec::new(), Vec::new());
    for one in 0..sites {
        let (name, sent) = (format!("s{one}"), Instant::now());
        // Nothing dials it, since no site uses this registry.
        let address = server.address.clone();
        registry
            .register(message!(v1::RegisterRequest { instance: name.clone(), name, address }))
            .await?;
        joins.push(millis_since(sent));
    }
    for _ in 0..20 {
        let sent = Instant::now();
        (registry.sites().await?.len() == sites as usize)
            .then_some(())
            .ok_or("a site has lapsed")?;
        lists.push(millis_since(sent));
    }
    Ok(vec![
        ("registry_start_ms", started),
        ("registry_register_ms", quantile(joins, 0.5)),
        ("registry_list_ms", quantile(lists, 0.5)),
        ("registry_memory_mb", resident_mb(&server)?),
    ])
}

pub async fn measure(lab: &Lab) -> Result<Figures> {
    let mut figures = Figures::new();
    for (size, nodes) in [("tenth", FULL_SIZE / 10), ("whole", FULL_SIZE)] {
        let all = [of_a_site(lab, nodes).await?, of_a_registry(lab, nodes / 10).await?].concat();
        figures.extend(
            all.into_iter().map(|(name, value)| (&*format!("{name}_{size}").leak(), value)),
        );
    }
    Ok(figures)
}

/// Changes demand at the large site and its peers, and prints a line every five minutes.
pub async fn churn(minutes: u32) -> Result<()> {
    let lab = Lab::new()?;
    let (star, dice) = (
        Star::start(&lab, FULL_SIZE).await?,
        &mut rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1),
    );
    star.load().await?;
    let mut pace = tokio::time::interval(Duration::from_secs(1) / CHANGES_A_SECOND);
    println!("minute  memory MB  disk MB  written MB  registry MB");
    for change in 0..=minutes * 60 * CHANGES_A_SECOND {
        pace.tick().await;
        if change % 2 == 0 {
            let workload = format!("w{}", dice.random_range(0..FULL_SIZE / NODES_A_WORKLOAD));
            star.hub.1.set_demand(&workload, dice.random_range(0..NODES_A_WORKLOAD / 2)).await?;
        } else {
            let (_, peer) = &star.peers[dice.random_range(0..star.peers.len())];
            peer.set_demand("app", NODES_A_PEER / 2 + dice.random_range(0..10)).await?;
        }
        if change % (300 * CHANGES_A_SECOND) == 0 {
            let (minute, hub) = (change / 60 / CHANGES_A_SECOND, &star.hub.0);
            let [memory, disk, written, registry] = [
                resident_mb(hub)?,
                star.disk_mb(&lab)?,
                written_mb(hub, "write_bytes")?,
                resident_mb(&star.registry)?,
            ];
            println!("{minute:6} {memory:10.0} {disk:8.0} {written:11.0} {registry:12.0}");
        }
    }
    Ok(())
}
