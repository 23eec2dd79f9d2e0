//! The commands that are about jobs and agreements.

mod follow;
mod place;

use serde_json::json;
use sublet_client::{Address, Broker, Grid, GridOptions, Site, v1};
use sublet_proto::message;
use sublet_report::jobs as report;

use crate::args::{Agreement, Certificates, Jobs, Parties, SiteOrGrid};
use crate::failure::Failure;
use crate::operate::call;
use crate::output::Output;

pub async fn run(command: Jobs, output: Output) -> Result<(), Failure> {
    match command {
        Jobs::Place(args) => place::run(args, output).await,
        Jobs::Finish { job } => follow::finish(job, output).await,
        Jobs::Job(command) => follow::run(command, output).await,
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

enum SiteOrBroker {
    Site(Site),
    Broker(Broker),
}

impl SiteOrGrid {
    fn grid(&self) -> Result<Grid, Failure> {
        grid(&self.registries, &self.certificates, String::new())
    }

    async fn connect(&self) -> Result<SiteOrBroker, Failure> {
        Ok(match &self.site {
            Some(address) => SiteOrBroker::Site(
                Site::connect(address, self.certificates.load()?.as_ref()).await?,
            ),
            None => SiteOrBroker::Broker(self.grid()?.broker().await?.1),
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
