//! A site's emulated batch clusters, speaking to its daemon.

use std::collections::BTreeMap;

use sublet_client::{Error, Site, v1};
use sublet_ledger::{Micros, micros, seconds};
use sublet_proto::message;
use sublet_validation::{Clusters, JobRecord, NeedReport};

use super::Run;
use super::listen::assignment;
use super::play::{AWAY_AFTER, RETRY};

/// Ends when its jobs have, or when they should have long ago. Gives each workload's record, by its place.
pub(super) async fn play(
    run: &Run<'_>,
    place: usize,
) -> Result<BTreeMap<usize, JobRecord>, crate::Error> {
    let (script, speedup) = (&run.plan.script, Some(run.plan.speedup));
    let Some(mut clusters) = Clusters::of(run.roster, place, script, speedup) else {
        return Ok(BTreeMap::new());
    };
    while let Err(error) = follow(run, place, &mut clusters).await {
        if !run.may_be_away(place) {
            return Err(run.failure(place, &error));
        }
        tokio::time::sleep(RETRY).await;
        let now = micros(run.clock.now());
        if seconds(now) > script.deadline() {
            break;
        }
        // With its daemon away, a cluster goes on with the nodes that it has.
        while let Some(due) = clusters.next_event().filter(|due| *due <= now) {
            clusters.advance(due);
            clusters.schedule();
        }
        clusters.forget_reports();
    }
    Ok(clusters.into_records().collect())
}

/// Each event is played at the time that it was due, since the testbed's own delay is no wait of a job's.
async fn follow(run: &Run<'_>, place: usize, clusters: &mut Clusters<'_>) -> Result<(), Error> {
    let (site, deadline) = (&run.federation.sites[place], run.plan.script.deadline());
    let mut news = site.watch_assignments(None).await?;
    let mut has_begun = false;
    while !clusters.is_done() && run.clock.now() < deadline {
        tokio::select! {
            () = run.clock.exactly_until(clusters.next_event().map_or(deadline, seconds)) => {}
            told = news.message() => drop(told.map_err(|status| site.error(status))?.ok_or_else(|| hung_up(site))?),
        }
        let now = micros(run.clock.now());
        let time = clusters.next_event().map_or(now, |due| due.min(now));
        if time >= micros(run.plan.script.start) && !std::mem::replace(&mut has_begun, true) {
            // A log's first job comes at the very start, and its nodes must not be in the opening accounts.
            let (mut opened, sites) = (run.opened.subscribe(), run.federation.sites.len());
            _ = tokio::time::timeout(AWAY_AFTER, opened.wait_for(|read| *read == sites)).await;
        }
        settle(run, place, clusters, time).await?;
        if time < now && !run.may_be_away(place) {
            run.job_lateness.lock().push(run.clock.instant(seconds(time)).elapsed().as_secs_f64());
        }
    }
    Ok(())
}

fn hung_up(site: &Site) -> Error {
    site.error(tonic::Status::unavailable("it hung up"))
}

async fn settle(
    run: &Run<'_>,
    place: usize,
    clusters: &mut Clusters<'_>,
    time: Micros,
) -> Result<(), Error> {
    let (site, mut is_current) = (&run.federation.sites[place], false);
    clusters.advance(time);
    loop {
        for report in clusters.reports() {
            let (workload, nodes) = (report.workload.clone(), report.need.nodes);
            let request = request(report);
            site.call(async |mut grpc| grpc.set_demand(request).await).await?;
            run.observer.lock().demand(run.clock.now(), place, &workload, nodes);
            is_current = false;
        }
        if !std::mem::replace(&mut is_current, true) {
            // News that is on its way may be older than the report, so it asks anew.
            let first = site.watch_assignments(None).await?.message().await;
            let all = first
                .map_err(|status| site.error(status))?
                .ok_or_else(|| hung_up(site))?
                .assignments;
            clusters.told(&Vec::from_iter(all.into_iter().map(assignment)));
        } else if !clusters.schedule() {
            return Ok(());
        }
    }
}

fn request(NeedReport { workload, need, work }: NeedReport) -> v1::SetDemandRequest {
    let blocks = need
        .blocks
        .iter()
        .map(|block| message!(v1::Block { nodes: block.nodes, count: block.count }));
    let work = work.into_iter().map(|((owner, node), work)| {
        message!(v1::NodeWork {
            owner: owner.to_string(),
            node: node.to_string(),
            cpus: work.cpus,
            cpu_seconds: work.cpu_seconds
        })
    });
    let batch = message!(v1::BatchDemand {
        home_nodes: need.home,
        blocks: blocks.collect(),
        work: work.collect()
    });
    message!(v1::SetDemandRequest { workload, nodes: need.nodes, batch: Some(batch) })
}
