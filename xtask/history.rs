//! What a long history costs. Its parts are made up, and stored as a site stores its own.

use std::os::unix::fs::MetadataExt;
use std::time::UNIX_EPOCH;

use rand::{RngExt, SeedableRng};
use sublet_client::v1;
use sublet_proto::message;

use crate::lab::{Lab, number};
use crate::{Figures, Result};

const SITES: u64 = 20;
const NODES: u32 = 100;
const HOUR: u64 = 3_600_000_000;
/// The default of `daemon.history_size`.
const ROOM: u64 = 512 << 20;

/// Up to now, a demand that wanders by a few nodes at a time, at random instants. Every peer is a guest in every hour.
fn parts(site: u64, days: u64, changes_in_an_hour: u32) -> impl Iterator<Item = v1::HistoryPart> {
    let (now, mut nodes) = (UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64, NODES);
    let mut dice = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(site);
    (1..=24 * days).rev().map(move |hours_back| {
        let from_micros = now - hours_back * HOUR;
        let mut instants = Vec::from_iter(
            (1..changes_in_an_hour).map(|_| dice.random_range(0..HOUR / 1000)).chain([0]),
        );
        instants.sort();
        let mut steps = message!(v1::Steps {
            ticks: [0]
                .into_iter()
                .chain(instants.windows(2).map(|pair| pair[1] - pair[0]))
                .collect()
        });
        for _ in instants {
            let by = dice.random_range(1..=4);
            nodes = if dice.random_range(0..160) < nodes {
                nodes.saturating_sub(by)
            } else {
                nodes + by
            };
            steps.nodes.push(nodes + if (hours_back + site) % 24 < 8 { 30 } else { 0 });
        }
        let mut sum = || dice.random_range(0.0..3600.0);
        let own = message!(v1::WorkloadSums {
            demand_node_seconds: 90.0 * sum(),
            short_node_seconds: sum(),
            borrowed_node_seconds: sum()
        });
        let held = |peer| {
            (
                format!("s{peer:02}/batch"),
                message!(v1::HolderSums {
                    pool: "default".into(),
                    node_seconds: sum(),
                    moves: 9.0,
                    moves_ended: 9.0,
                    move_seconds: sum()
                }),
            )
        };
        message!(v1::HistoryPart {
            from_micros,
            to_micros: from_micros + HOUR,
            seconds: 3600.0,
            changes: changes_in_an_hour.into(),
            holders: (0..SITES).map(held).collect(),
            workloads: [("batch".into(), own)].into(),
            detail: Some(message!(v1::HistoryDetail {
                origin_micros: from_micros,
                tick_micros: 1000,
                demand: [("batch".into(), steps)].into()
            })),
        })
    })
}

pub fn keep_and_review(lab: &Lab) -> Result<Figures> {
    let site = |site| {
        format!(
            "[[site]]\nname = 's{site:02}'\nnodes = {NODES}\nworkload = [{{ name = 'batch' }}]\n"
        )
    };
    lab.write("sublet.toml", &String::from_iter((0..SITES).map(site)))?;
    let mut figures = Figures::new();
    for (name, days, room) in
        [("year_on_disk_mb", 365, ROOM), ("year_in_32_mib_on_disk_mb", 365, 32 << 20)]
    {
        let folder = lab.folder.path().join(name);
        sublet_daemon::store_history(&folder, parts(0, days, 3600), room)?;
        let sizes = std::fs::read_dir(&folder)?.map(|entry| Ok(entry?.metadata()?.blocks() * 512));
        figures.insert(name, sizes.sum::<Result<u64>>()? as f64 / 1e6);
    }
    let year = lab.serve("site --name s00 --data year_on_disk_mb")?;
    let kept = lab.run(lab.sublet(&format!("review --site {} --last 400d", year.address)))?;
    figures.insert("year_kept_days", number(&kept.result["seconds"])? / 86_400.0);

    let paces = [
        (60, ["review_each_minute_seconds", "review_each_minute_share"]),
        (3600, ["review_each_second_seconds", "review_each_second_share"]),
    ];
    for (changes, [time, share]) in paces {
        let (registry, mut sites) = (lab.serve("registry")?, Vec::new());
        for site in 0..SITES {
            sublet_daemon::store_history(
                &lab.folder.path().join(format!("{changes}-{site}")),
                parts(site, 31, changes),
                ROOM,
            )?;
        }
        for site in 0..SITES {
            sites.push(lab.serve(&format!(
                "site --name s{site:02} --data {changes}-{site} --registry {}",
                registry.address
            ))?);
        }
        let at = format!("--registry {}", registry.address);
        while lab.run(lab.sublet(&format!("status {at}")))?.result["sites"]
            .as_object()
            .is_none_or(|all| all.len() < sites.len())
        {}
        let review = lab.run(lab.sublet(&format!("review {at}")))?;
        figures
            .extend([(time, review.seconds), (share, number(&review.result["replayed_share"])?)]);
    }
    Ok(figures)
}
