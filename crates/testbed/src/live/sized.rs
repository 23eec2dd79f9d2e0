//! A workload that sizes itself, speaking to its daemon.

use std::collections::BTreeMap;

use sublet_client::{Error, v1};
use sublet_proto::message;
use sublet_validation::{Emulated, Report};

use super::Run;

/// By `site/workload`. The observer learns from them what each has been decided to need.
pub(super) async fn statuses(
    run: &Run<'_>,
    site: usize,
) -> Result<BTreeMap<String, v1::WorkloadStatus>, Error> {
    let request = message!(v1::GetStatusRequest { omit_nodes: true });
    let status = run.federation.sites[site].call(async |mut grpc| grpc.get_status(request).await);
    let all = status.await?.workloads;
    all.iter().for_each(|(name, status)| note_demand(run, name, status));
    Ok(all)
}

fn note_demand(run: &Run<'_>, name: &str, status: &v1::WorkloadStatus) {
    if let Some(member) = run.roster.workload(name).map(|place| &run.roster.workloads[place]) {
        let now = run.clock.now();
        run.observer.lock().decided_demand(now, member.home, &member.spec.name, status.demand);
    }
}

pub(super) async fn tick(
    run: &Run<'_>,
    place: usize,
    emulated: &mut Emulated<'_>,
    jobs: u32,
) -> Result<(), Error> {
    let member = &run.roster.workloads[place];
    let (site, workload) = (&run.federation.sites[member.home], member.name.clone());
    let ask = async || {
        Ok::<_, Error>(statuses(run, member.home).await?.remove(&member.name).unwrap_or_default())
    };
    let before = if member.spec.queue.is_some() { ask().await? } else { Default::default() };
    let told = match emulated.tick(jobs.into(), before.local + before.borrowed) {
        None => Ok(None),
        Some(Report::Queue(report)) => {
            let (period, arrivals, waiting) = (report.period, report.arrivals, report.waiting);
            let request = message!(v1::ReportQueueRequest { workload, period, arrivals, waiting });
            site.call(async |mut grpc| grpc.report_queue(request).await)
                .await
                .map(|reply| reply.status)
        }
        Some(Report::Step(report)) => {
            let link = |([from, to], seconds): ([String; 2], f64)| {
                message!(v1::LinkTime { from, to, seconds })
            };
            let (step, compute_seconds) = (report.step, report.compute);
            let links = report.communicate.into_iter().map(link).collect();
            let request =
                message!(v1::ReportStepRequest { workload, step, compute_seconds, links });
            site.call(async |mut grpc| grpc.report_step(request).await)
                .await
                .map(|reply| reply.status)
        }
    };
    let told = match told {
        // The job has lost a node in this step.
        Err(Error::Refused(status)) if status.code() == tonic::Code::FailedPrecondition => None,
        told => told?,
    };
    told.iter().for_each(|status| note_demand(run, &member.name, status));
    if let Some(quorum) = member.spec.quorum.as_ref().filter(|_| emulated.awaits_nodes()) {
        let status = if let Some(status) = told { status } else { ask().await? };
        emulated.place(quorum.tasks.iter().map(|task| status.tasks.get(task).cloned()).collect());
    }
    Ok(())
}
