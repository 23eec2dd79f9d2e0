//! `sublet place`: advice, a start, or a wait in the queue.

use std::io::Write;
use std::time::Duration;

use rand::RngExt;
use sublet_client::internal::{is_pending, keeps_id, place_of};
use sublet_client::{Address, Error, Grid, Placement, Site, v1};
use sublet_proto::message;
use sublet_report::jobs as report;
use sublet_scenario::format_seconds;

use crate::args::Place;
use crate::failure::Failure;
use crate::operate::call;
use crate::output::Output;

fn new_id() -> String {
    format!("job-{:012x}", rand::make_rng::<rand_xoshiro::SplitMix64>().random::<u64>() >> 16)
}

pub async fn run(args: Place, output: Output) -> Result<(), Failure> {
    let selector = args.selector.clone().unwrap_or_default();
    let grid = super::grid(&args.registries, &args.certificates, selector.clone())?;
    let job = message!(v1::Job {
        consumer: args.org.clone(),
        cpus: args.cpus,
        time_limit_seconds: args.time_limit,
        memory_bytes: args.memory.unwrap_or(0),
        gpus: args.gpus,
        pool: args.pool.clone().unwrap_or_default(),
    });
    let id = (args.start.is_some() || args.wait.is_some())
        .then(|| args.start.clone().flatten().unwrap_or_else(new_id));
    let admitted = match (&args.site, id, args.list) {
        (Some(address), Some(id), _) => start_at(&args, address, id, job, output).await?,
        (.., Some(limit)) => {
            let ((name, broker), asked) = (grid.broker().await?, Some(job.clone()));
            let reply =
                call!(broker, query, message!(v1::QueryRequest { job: asked, selector, limit }));
            let title = match reply.sites.is_empty() {
                true => report::nowhere(&job, &reply.refusals),
                false => format!("These sites admit it, says {name}."),
            };
            output.show(&reply, || {
                report::placement(title, &reply.sites, &reply.refusals, reply.prospect.as_ref())
            })?;
            !reply.sites.is_empty()
        }
        (_, id, _) => {
            let placement = match (&id, args.wait) {
                (Some(id), Some(wait)) => queue(&grid, id, &job, wait, args.detach).await?,
                (Some(id), None) => grid.start(id, &job).await?,
                (None, _) => grid.place(&job, &[]).await?,
            };
            let title = title(&placement, &job, id.as_deref());
            output.show(&placement, || {
                report::placement(title, &[], &placement.refusals, placement.prospect.as_ref())
            })?;
            placement.site.is_some()
                || (args.detach && placement.status.as_ref().is_some_and(is_pending))
        }
    };
    if admitted { Ok(()) } else { Err(Failure::silent(1)) }
}

async fn start_at(
    args: &Place,
    address: &Address,
    id: String,
    job: v1::Job,
    output: Output,
) -> Result<bool, Failure> {
    let site = Site::connect(address, args.certificates.load()?.as_ref()).await?;
    let reply =
        call!(site, start_job, message!(v1::StartJobRequest { id: id.clone(), job: Some(job) }));
    output.show(&reply, || match &reply.refusal {
        Some(refusal) => format!("The site refuses {id}: {}.", refusal.detail),
        None if reply.ended => format!("{id} has run there, and has ended."),
        None => format!("{id} has started there."),
    })?;
    Ok(reply.started && !reply.ended)
}

async fn queue(
    grid: &Grid,
    id: &str,
    job: &v1::Job,
    wait: f64,
    detach: bool,
) -> Result<Placement, Failure> {
    let mut placement =
        grid.queue(id, job, Duration::try_from_secs_f64(wait).unwrap_or(Duration::MAX)).await?;
    let Some(mut status) = placement.status.take() else { return Ok(placement) };
    let is_repeat = !is_pending(&status);
    if !(detach || is_repeat) {
        let notice = async {
            tokio::time::sleep(Duration::from_secs(2)).await;
            _ = writeln!(
                std::io::stderr(),
                "{id} is queued, and stays so if this is interrupted; see `sublet job cancel`"
            );
            std::future::pending().await
        };
        status =
            tokio::select! { decided = grid.wait(&status) => decided?, never = notice => never };
        placement.prospect = None;
    }
    if keeps_id(&status) && !is_pending(&status) && status.state != "running" && is_repeat {
        return Err(Error::Ended(status.site).into());
    }
    placement.site = (status.state == "running").then(|| place_of(&status));
    placement.status = Some(status);
    Ok(placement)
}

fn title(placement: &Placement, job: &v1::Job, id: Option<&str>) -> String {
    let adviser = placement.broker.as_deref().unwrap_or("the last view, since no broker answers");
    let status = placement.status.clone().unwrap_or_default();
    let waited = format_seconds(status.waited_seconds.round());
    match (&placement.site, id) {
        (Some(v1::Candidate { site, address, .. }), Some(id)) => {
            let borrowed = if status.borrowed { ", on borrowed CPUs" } else { "" };
            match status.waited_seconds >= 1.0 {
                true => {
                    format!("{id} has started at {site} ({address}){borrowed}, after {waited}.")
                }
                false => format!(
                    "{id} has started at {site} ({address}){borrowed}, on the advice of {adviser}."
                ),
            }
        }
        (
            Some(v1::Candidate { site, address, free_cpus, capacity_cpus, borrow_cpus, .. }),
            None,
        ) => {
            let more = if *borrow_cpus > 0 {
                format!(" and can borrow the other {borrow_cpus}")
            } else {
                String::new()
            };
            format!(
                "Run it at {site} ({address}), which has {free_cpus} of {capacity_cpus} CPUs free{more}, says {adviser}."
            )
        }
        (None, Some(id)) if is_pending(&status) => format!("{id} is in the queue."),
        (None, Some(id)) if status.state == "expired" => {
            format!("{id} did not start in {waited}, and has left the queue.")
        }
        (None, Some(id)) if !status.state.is_empty() => format!("{id} is {}.", status.state),
        (None, _) => report::nowhere(job, &placement.refusals),
    }
}
