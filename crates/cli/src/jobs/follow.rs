//! `sublet job` and `sublet finish`: jobs that have an id, at one site or at all.

use serde_json::json;
use sublet_client::internal::place_of;
use sublet_client::{Jobs, v1};
use sublet_proto::message;
use sublet_report::jobs as report;

use super::SiteOrBroker;
use crate::args::{Job, OneJob, SiteOrGrid, SomeJobs};
use crate::failure::Failure;
use crate::operate::call;
use crate::output::Output;

impl SiteOrGrid {
    async fn jobs(&self) -> Result<Jobs, Failure> {
        Ok(match self.connect().await? {
            SiteOrBroker::Site(site) => site.jobs(),
            SiteOrBroker::Broker(broker) => broker.jobs(),
        })
    }
}

pub async fn finish(OneJob { target, org, id }: OneJob, output: Output) -> Result<(), Failure> {
    if target.site.is_none() {
        let grid = target.grid()?;
        grid.finish(&place_of(&grid.job(&org, &id).await?), &id, &org).await?;
    } else if let SiteOrBroker::Site(site) = target.connect().await? {
        call!(site, finish_job, message!(v1::FinishJobRequest { id: id.clone(), consumer: org }));
    }
    output.show(&json!({ "finished": id }), || format!("{id} is finished."))
}

pub async fn run(command: Job, output: Output) -> Result<(), Failure> {
    let show = |job: v1::JobStatus| output.show(&json!({ "job": job }), || report::job(&job));
    let is_whole = match command {
        Job::Get(OneJob { target, org, id }) if target.site.is_none() => {
            return show(target.grid()?.job(&org, &id).await?);
        }
        Job::Get(OneJob { target, org, id }) => {
            let request = message!(v1::GetJobRequest { consumer: org, id });
            return show(call!(target.jobs().await?, get_job, request).job.unwrap_or_default());
        }
        Job::Cancel(OneJob { target, org, id }) if target.site.is_none() => {
            return show(target.grid()?.cancel(&org, &id).await?);
        }
        Job::Cancel(OneJob { target, org, id }) => {
            let request = message!(v1::CancelJobRequest { consumer: org, id });
            let job = call!(target.jobs().await?, cancel_job, request).job.unwrap_or_default();
            let is_here = job.state != "moved";
            show(job).map(|()| is_here)?
        }
        Job::List { jobs: SomeJobs { target, org }, states, limit, after } => {
            let (consumer, page_token) = (org.unwrap_or_default(), after.unwrap_or_default());
            let request =
                message!(v1::ListJobsRequest { consumer, states, page_size: limit, page_token });
            let page = call!(target.jobs().await?, list_jobs, request);
            output.show(&page, || report::page(&page))?;
            page.unreachable.is_empty()
        }
        Job::Statement(SomeJobs { target, org }) => {
            let request =
                message!(v1::ListStatementsRequest { organisation: org.unwrap_or_default() });
            let reply = call!(target.jobs().await?, list_statements, request);
            output.show(&reply, || report::statements(&reply))?;
            reply.unreachable.is_empty()
        }
        Job::Watch(SomeJobs { target, org }) => {
            let (jobs, request) = (
                target.jobs().await?,
                message!(v1::WatchJobsRequest { consumer: org.unwrap_or_default() }),
            );
            let mut news = call!(jobs, watch_jobs, request);
            while let Some(reply) = news.message().await.map_err(|status| jobs.error(status))? {
                reply
                    .jobs
                    .iter()
                    .try_for_each(|job| output.show_next(job, || report::job_in_words(job)))?;
            }
            true
        }
    };
    if is_whole { Ok(()) } else { Err(Failure::silent(1)) }
}
