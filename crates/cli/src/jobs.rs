//! The commands that are about jobs and agreements.

use serde_json::json;
use sublet_client::{Address, Broker, Grid, GridOptions, Site, v1};
use sublet_proto::message;
use sublet_report::jobs as report;

use crate::args::{Agreement, Certificates, Jobs, Parties, Place, SiteOrGrid};
use crate::failure::Failure;
use crate::operate::call;
use crate::output::Output;

pub async fn run(command: Jobs, output: Output) -> Result<(), Failure> {
    match command {
        Jobs::Place(args) => place(args, output).await,
        Jobs::Finish { target, org, id } => {
            call!(
                target.connect().await?,
                finish_job,
                message!(v1::FinishJobRequest { id: id.clone(), consumer: org })
            );
            output.show(&json!({ "finished": id }), || format!("{id} is finished."))
        }
        Jobs::Grid(args) => crate::plan::grid(*args, output).await,
        Jobs::Agreement(Agreement::List { target, consumer }) => {
            let consumer = consumer.unwrap_or_default();
            let sites = match target.connect().await? {
                SiteOrBroker::Site(site) => {
                    let request = message!(v1::ListAgreementsRequest { consumer });
                    Vec::from_iter(call!(site, list_agreements, request).site)
                }
                SiteOrBroker::Broker(broker) => {
                    call!(
                        broker,
                        list_grid_agreements,
                        message!(v1::ListGridAgreementsRequest { consumer })
                    )
                    .sites
                }
            };
            output.show(&json!({ "sites": sites }), || report::agreements(&sites))
        }
        Jobs::Agreement(Agreement::Set {
            target,
            parties,
            fixed,
            extensible,
            epoch,
            burst,
            lifetime,
            ..
        }) => {
            let (kind, share) = match (fixed, extensible, epoch) {
                (Some(share), ..) => ("fixed", share),
                (_, Some(share), _) => ("extensible", share),
                (.., Some(_)) => ("commitment", 0.0),
                _ => ("unlimited", 0.0),
            };
            let terms = message!(v1::Agreement {
                kind: kind.into(),
                share,
                epoch,
                burst,
                lifetime_seconds: lifetime
            });
            change(&target, parties, Some(terms), output).await
        }
        Jobs::Agreement(Agreement::Withdraw { target, parties }) => {
            change(&target, parties, None, output).await
        }
    }
}

fn grid(
    registries: &[Address],
    certificates: &Certificates,
    selector: String,
) -> Result<Grid, Failure> {
    let mut options = GridOptions::default();
    (options.tls, options.selector) = (certificates.load()?, selector);
    Ok(Grid::new(registries, options)?)
}

async fn place(args: Place, output: Output) -> Result<(), Failure> {
    let (selector, Place { org, cpus, .. }) = (args.selector.clone().unwrap_or_default(), &args);
    let grid = grid(&args.registries, &args.certificates, selector.clone())?;
    let job = message!(v1::Job {
        consumer: org.clone(),
        cpus: *cpus,
        time_limit_seconds: args.time_limit
    });
    let nowhere = |refusals: &[v1::Shortfall]| match refusals {
        [] => {
            "No site takes jobs. A site does once one of its workloads has jobs = true.".to_owned()
        }
        _ => {
            format!("No site admits {org} to {cpus} more CPU{}.", if *cpus == 1 { "" } else { "s" })
        }
    };
    let admitted = if let Some((address, id)) = args.site.as_ref().zip(args.start.clone()) {
        let site = Site::connect(address, args.certificates.load()?.as_ref()).await?;
        let reply = call!(
            site,
            start_job,
            message!(v1::StartJobRequest { id: id.clone(), job: Some(job) })
        );
        output.show(&reply, || match &reply.refusal {
            Some(refusal) => format!("The site refuses {id}: {}.", refusal.detail),
            None if reply.ended => format!("{id} has run there, and has ended."),
            None => format!("{id} has started there."),
        })?;
        reply.started && !reply.ended
    } else if let Some(limit) = args.list {
        let (name, broker) = grid.broker().await?;
        let reply =
            call!(broker, query, message!(v1::QueryRequest { job: Some(job), selector, limit }));
        let title = if reply.sites.is_empty() {
            nowhere(&reply.refusals)
        } else {
            format!("These sites admit it, says {name}.")
        };
        output.show(&reply, || report::placement(title, &reply.sites, &reply.refusals))?;
        !reply.sites.is_empty()
    } else {
        let placement = match &args.start {
            Some(id) => grid.start(id, &job).await?,
            None => grid.place(&job, &[]).await?,
        };
        let adviser =
            placement.broker.as_deref().unwrap_or("the last view, since no broker answers");
        let title = match (&placement.site, &args.start) {
            (None, _) => nowhere(&placement.refusals),
            (Some(candidate), Some(id)) => format!(
                "{id} has started at {} ({}), on the advice of {adviser}.",
                candidate.site, candidate.address
            ),
            (Some(candidate), None) => format!(
                "Run it at {} ({}), which has {} of {} CPUs free, says {adviser}.",
                candidate.site, candidate.address, candidate.free_cpus, candidate.capacity_cpus
            ),
        };
        output.show(&placement, || report::placement(title, &[], &placement.refusals))?;
        placement.site.is_some()
    };
    if admitted { Ok(()) } else { Err(Failure::silent(1)) }
}

enum SiteOrBroker {
    Site(Site),
    Broker(Broker),
}

impl SiteOrGrid {
    async fn connect(&self) -> Result<SiteOrBroker, Failure> {
        Ok(match &self.site {
            Some(address) => SiteOrBroker::Site(
                Site::connect(address, self.certificates.load()?.as_ref()).await?,
            ),
            None => SiteOrBroker::Broker(
                grid(&self.registries, &self.certificates, String::new())?.broker().await?.1,
            ),
        })
    }
}

/// With no terms, it withdraws.
async fn change(
    target: &SiteOrGrid,
    Parties { to, from }: Parties,
    terms: Option<v1::Agreement>,
    output: Output,
) -> Result<(), Failure> {
    let (withdraw, mut agreement) = (terms.is_none(), terms.unwrap_or_default());
    (agreement.to, agreement.from) = (to, from.unwrap_or_default());
    let agreement = Some(agreement);
    let reply = match target.connect().await? {
        SiteOrBroker::Site(site) => {
            let name = call!(site, list_agreements, v1::ListAgreementsRequest::default())
                .site
                .map(|agreements| agreements.site);
            call!(site, set_agreement, message!(v1::SetAgreementRequest { agreement, withdraw }));
            message!(v1::SetGridAgreementResponse { sites: Vec::from_iter(name) })
        }
        SiteOrBroker::Broker(broker) => {
            call!(
                broker,
                set_grid_agreement,
                message!(v1::SetGridAgreementRequest { agreement, withdraw })
            )
        }
    };
    output.show(&reply, || report::change(&reply, withdraw))?;
    if reply.failures.is_empty() && !reply.sites.is_empty() {
        Ok(())
    } else {
        Err(Failure::silent(1))
    }
}
